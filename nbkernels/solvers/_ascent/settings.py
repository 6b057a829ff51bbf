"""What all three ways of ascent are told."""

import math
from typing import NamedTuple

from nbkernels._compile.options import jit_sums, jitable
from nbkernels._inputs.arrays import Doubles
from nbkernels.losses.base import Loss


class Settings(NamedTuple):
    """The caller's settings, checked. `noise` is the typical error of a float32 kernel value."""

    fit_intercept: bool
    tol: float
    max_iter: int
    seed: int
    noise: float
    budget: float
    parallel: bool
    shrinking: bool


@jit_sums
def single_error(c: Doubles, noise: float) -> float:
    """A generous bound on the error of K c in float32, whose parts add up like a random walk."""
    squares = 0.0
    for value in c.flat:
        squares += value * value
    return 20 * noise * math.sqrt(squares)


@jitable
def is_coarse(loss: Loss, C: Doubles, c: Doubles, gap: float, noise: float) -> bool:
    """Whether the error of K c in float32 could be more than a small part of this gap."""
    error = single_error(c, noise)
    return bool(C.sum() * error * min(1.0, loss.smoothness * error) > gap / 10) if error else False
