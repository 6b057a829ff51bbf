"""Random numbers by SplitMix64: one stream in Python and compiled code, and no global state."""

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile.options import inlined, jit, jitable
from nbkernels._inputs.arrays import Doubles, Integers

Stream = NDArray[np.uint64]
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@jitable
def new_stream(seed: int) -> Stream:
    """The state that the other functions advance."""
    return np.full(1, seed, np.uint64)


@jitable
@inlined
def mixed(number: np.uint64) -> np.uint64:
    """64 well-mixed bits from any number. For compiled code. Saved hashed maps depend on it."""
    z = number + _GOLDEN
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@jit
def uniforms(stream: Stream, count: int) -> Doubles:
    """Numbers from [0, 1)."""
    out = np.empty(count)
    for i in range(count):
        out[i] = (mixed(stream[0]) >> np.uint64(11)) * 2.0**-53
        stream[0] += _GOLDEN
    return out


@jit
def draws(stream: Stream, pool: Integers, count: int) -> Integers:
    """Members of the pool, drawn with replacement."""
    out = np.empty(count, np.int64)
    for i, uniform in enumerate(uniforms(stream, count)):
        out[i] = pool[int(uniform * len(pool))]
    return out


@jit
def shuffle(stream: Stream, items: Integers) -> None:
    """Put the items in a random order."""
    for i, uniform in enumerate(uniforms(stream, len(items))):
        j = int(uniform * (i + 1))
        items[i], items[j] = items[j], items[i]
