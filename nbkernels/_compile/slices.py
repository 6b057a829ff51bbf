"""Long compiled work in slices, between which Python can answer Ctrl-C."""

import time
from collections.abc import Iterator
from typing import Any

from numba import config

from nbkernels._compile.options import compiled_as, jit, jitable
from nbkernels._compile.threads import spread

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


@jit
def run_tasks(tasks: Any, first: int, last: int, job: Any, parallel: bool) -> int:
    """`spread`, for a loop that may run in Python."""
    return spread(tasks, first, last, job, parallel)


@jitable
def run_in_slices(tasks: Any, count: int, guess: int, job: Any, parallel: bool) -> int:
    """Have a worker do so many tasks. Returns a fault as soon as there is one, or 0."""
    for first, last in slices(count, guess):
        fault = run_tasks(tasks, first, last, job, parallel)
        if fault:
            return fault
    return 0
