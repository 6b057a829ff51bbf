"""Kernel SGD's preconditioner, and the step size that goes with it.

Randomly pivoted Cholesky gives K = F' F + R, where F's rows are an orthonormal basis for the span
of the pivots. In those coordinates, and the intercept's, the objective's curvature is at
most H = F D F' + I, where D is each row's curvature. Gradients there are multiplied by
(1 + level) inv(H + level I), which leaves no eigenvalue above 1 + level. The level is R's largest
eigenvalue, from a sample, since the step can be no longer than R allows anyway.
"""

import math
from typing import NamedTuple

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jitable, shared
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.linalg import cholesky, stored
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.random import new_stream, shuffle
from nbkernels.linalg.report import RUNNING, Monitor
from nbkernels.linalg.vectors import dots, gathered, scattered
from nbkernels.solvers._ascent.settings import Settings
from nbkernels.solvers._low_rank import leading_part

_RANK = 256
_POWER_STEPS = 12
_BAND = 4096


class Flattening(NamedTuple):
    """`features` is F, then a row of ones for the intercept, or of zeros."""

    features: Doubles
    pivots: Integers
    inverse: stored.Stored
    step: float


@jitable
def _top_eigenvalue(
    K: Operator, F: Doubles, roots: Doubles, sample: Integers, parallel: bool
) -> float:
    """Of D^1/2 R D^1/2 on the sample, by power iteration."""
    block, part, scales = np.empty((len(sample), len(sample))), gathered(F, sample), roots[sample]
    K.op_block(sample, block, parallel)
    lapack.subtract_product(block, part, part, True, False)
    v, value = np.sin(np.arange(1.0, len(sample) + 1) ** 2).reshape(1, len(sample)), 1.0
    for _ in range(_POWER_STEPS):
        v = stored.multiply(stored.stored(block), False, v * (scales / value), parallel) * scales
        value = math.sqrt(dots(v, v)[0])
        if value == 0:
            break
    return value


@jitable
def _curvature_factor(features: Doubles, roots: Doubles, level: float) -> Doubles:
    """The Cholesky factor of H + level I, with no penalty or level on the intercept."""
    size = len(features)
    H = np.zeros((size, size))
    for left in range(0, len(roots), _BAND):
        lapack.add_gram(H, 1.0, features[:, left : left + _BAND] * roots[left : left + _BAND])
    for k in range(size):
        H[k, k] += 1e-12 * H[k, k] + (1 + level if k < size - 1 or H[k, k] == 0 else 0.0)
    if cholesky.factor(H, None) != RUNNING:
        raise InputError("The weighted kernel matrix overflows: scale down X, or raise lam.")
    return H


@jitable
def _steepest_row(
    features: Doubles, lower: Doubles, gain: float, remainder: Doubles, D: Doubles
) -> float:
    """The largest curvature that one row has after flattening."""
    steepest = 0.0
    for left in range(0, len(D), _BAND):
        part, band = features[:, left : left + _BAND].copy(), slice(left, left + _BAND)
        lapack.solve_from_left(lower, part)
        steepest = max(
            steepest, (D[band] * (remainder[band] + gain * (part * part).sum(axis=0))).max()
        )
    return steepest


@shared
def flattening(
    K: Operator, D: Doubles, batch: int, settings: Settings, monitor: Monitor | None
) -> Flattening:
    """For rows with the curvatures D, taken `batch` at a time."""
    n, parallel, roots = K.size, settings.parallel, np.sqrt(D)
    most = int(min(n, _RANK, settings.budget / (16 * n)))
    least_level = n / batch / 2  # Keeps late steps long where the loss is flatter than its bound.
    negligible = least_level / D.mean() / 10
    work, rank = leading_part(K, most, negligible, settings.seed, np.float64, monitor, parallel)
    features = np.concatenate((work.rows[:rank], np.full((1, n), 1.0 * settings.fit_intercept)))
    rows, size = np.arange(n), min(n, max(2 * batch, 512))
    shuffle(new_stream(settings.seed), rows)
    left = n / size * _top_eigenvalue(K, features[:rank], roots, rows[:size], parallel)
    level = max(left, least_level)
    lower = _curvature_factor(features, roots, level)
    steepest = _steepest_row(features, lower, 1 + level, work.remainder, D)
    inverse = np.eye(rank + 1) * (1 + level)
    lapack.solve_from_right(inverse, lower, True)
    lapack.solve_from_right(inverse, lower, False)
    step = 1 / (steepest + batch / n * (1 + level + left))
    return Flattening(features, work.pivots[:rank], stored.stored(inverse), step)


@jitable
def with_pivots(flat: Flattening, c: Doubles, u: Doubles) -> Doubles:
    """The coefficients of K c + F' u. F is inv(L) K[pivots], where L is F's block on the pivots."""
    rank = len(flat.pivots)
    on_pivots = u[:, :rank].copy()
    if rank:
        lower = np.ascontiguousarray(gathered(flat.features[:rank], flat.pivots).T)
        lapack.solve_from_right(on_pivots, lower, False)
    return c + scattered(on_pivots, flat.pivots, c.shape[1])
