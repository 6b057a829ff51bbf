"""Long compiled work in slices, between which Python can answer Ctrl-C."""

import time
from collections.abc import Iterator

from numba import config

from nbkernels._compile.options import compiled_as

_SECONDS = 0.2


def slices(count: int, guess: int) -> Iterator[tuple[int, int]]:
    """Ranges that cover `count` tasks, of about 0.2 s each; `guess` is the length of the first.

    Their lengths follow the clock, so a result must not depend on them. Compiled code gets one.
    """
    first, length = 0, guess
    while first < count:
        length = max(length, config.NUMBA_NUM_THREADS)
        started = time.perf_counter()
        yield first, min(first + length, count)
        seconds = time.perf_counter() - started
        first, length = first + length, int(length * _SECONDS / max(seconds, _SECONDS / 4))


compiled_as(slices)(lambda *_: lambda count, guess: ((0, count),))
