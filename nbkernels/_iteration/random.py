"""Random numbers by SplitMix64: one stream in Python and compiled code, and no global state."""

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile import jitable, njit
from nbkernels._inputs import Doubles, Integers

Stream = NDArray[np.uint64]
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # The step between states: 2^64 over the golden ratio.


@jitable
def new_stream(seed: int) -> Stream:
    """Make the state that the other functions advance in place."""
    return np.full(1, seed, np.uint64)


@jitable(inline=True)
def mixed(number: np.uint64) -> np.uint64:
    """Hash a number to 64 well-mixed bits, in compiled code.

    This is SplitMix64's output function. Saved hashed projections depend on it, to the bit.
    """
    z = number + _GOLDEN
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@njit
def uniforms(stream: Stream, count: int) -> Doubles:
    """Draw so many numbers uniformly from [0, 1)."""
    out = np.empty(count)
    for i in range(count):
        out[i] = (mixed(stream[0]) >> np.uint64(11)) * 2.0**-53
        stream[0] += _GOLDEN
    return out


@njit
def draws(stream: Stream, pool: Integers, count: int) -> Integers:
    """Draw so many members of the pool, with replacement."""
    out = np.empty(count, np.int64)
    for i, uniform in enumerate(uniforms(stream, count)):
        out[i] = pool[int(uniform * len(pool))]
    return out


@njit
def shuffle(stream: Stream, items: Integers) -> None:
    """Put the items in a random order, in place (Fisher and Yates)."""
    for i, uniform in enumerate(uniforms(stream, len(items))):
        j = int(uniform * (i + 1))
        items[i], items[j] = items[j], items[i]
