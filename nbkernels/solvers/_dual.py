"""Keeping dual coefficients feasible, and measuring how far they are from the best.

`_problem` defines the symbols. The dual variable of row i is c_i / C_i.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.rebinding import is_ours
from nbkernels._compile.options import by_type, inlined, jit, jit_extremes, jitable
from nbkernels._compile.record_layout import RecordType
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import Doubles, Floats, Integers, as_vectors, stacked
from nbkernels._inputs.parameters import positive
from nbkernels.losses.base import Loss
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.losses.hinge import Hinge
from nbkernels.solvers.duality import INSIDE, fenchel_young, relative

_SNAP = 1e-12  # A coefficient this near to a bound has been moved off it by rounding.


class Box(NamedTuple):
    """A piecewise linear loss's dual: minimise c'Kc / 2 - y'c + epsilon |c|_1 within bounds."""

    y: Doubles
    low: Doubles
    high: Doubles
    epsilon: float


def is_piecewise_linear(loss: Any) -> bool:
    """Whether this loss, or Numba type, has a `Box`. A user's subclass may be any loss."""
    ours = isinstance(loss, RecordType) or is_ours(type(loss))
    return ours and (is_a(loss, Hinge) or is_a(loss, EpsilonInsensitive))


def _hinge_box(loss: Loss, y: Doubles, C: Doubles) -> Box:
    return Box(y, C * np.minimum(y, 0.0), C * np.maximum(y, 0.0), 0.0)


def _tube_box(loss: EpsilonInsensitive, y: Doubles, C: Doubles) -> Box:
    return Box(y, -C, C, loss.epsilon)


def _no_box(loss: Loss, y: Doubles, C: Doubles) -> Box:
    return Box(y, np.full(len(y), -math.inf), np.full(len(y), math.inf), math.nan)


@by_type
def box_of(loss: Any, y: Doubles, C: Doubles) -> Callable[..., Box]:
    """The loss's box. For any other loss, the bounds are infinite and epsilon is NaN."""
    if not is_piecewise_linear(loss):
        return _no_box
    return _hinge_box if is_a(loss, Hinge) else _tube_box


@by_type
def has_box(loss: Any) -> Callable[..., bool]:
    """`is_piecewise_linear`, for both worlds."""
    return _yes if is_piecewise_linear(loss) else _no


def _yes(loss: Loss) -> bool:
    return True


def _no(loss: Loss) -> bool:
    return False


@jitable
def tolerance(tol: float | None, loss: Loss, y: Floats) -> float:
    """The user's tolerance, or the default. A KKT violation is in y's units, which may be small."""
    if tol is None:
        return 1e-3 * (min(float(y.max() - y.min()), 1.0) or 1.0) if has_box(loss) else 1e-5
    return positive(tol, "tol")


@jitable
def part_of(box: Box, rows: Integers) -> Box:
    """The box of some rows."""
    return Box(box.y[rows], box.low[rows], box.high[rows], box.epsilon)


@jitable
@inlined
def offsets(box: Box, i: int, c: float) -> tuple[float, float]:
    """What to add to y - f, and to f - y, for the dual's slope as c rises, and as it falls."""
    up = -box.epsilon if c >= 0 else box.epsilon
    down = -box.epsilon if c <= 0 else box.epsilon
    return up if c < box.high[i] else -math.inf, down if c > box.low[i] else -math.inf


@jit_extremes
def slopes(box: Box, c: Doubles, f: Doubles, rise: Doubles, fall: Doubles) -> tuple[float, float]:
    """How fast the dual grows as each c rises, and as it falls; and the largest of each."""
    most_rise = most_fall = -math.inf
    for i in range(len(c)):
        up, down = offsets(box, i, c[i])
        rise[i], fall[i] = up + (box.y[i] - f[i]), down - (box.y[i] - f[i])
        most_rise, most_fall = max(most_rise, rise[i]), max(most_fall, fall[i])
    return most_rise, most_fall


@jit
def kkt(box: Box, c: Doubles, f: Doubles, fit_intercept: bool) -> tuple[float, float]:
    """The largest violation of the KKT conditions, as LIBSVM measures it, and the intercept."""
    for value in f:
        if not math.isfinite(value):
            return math.inf, 0.0
    most_rise, most_fall = slopes(box, c, f, np.empty(len(c)), np.empty(len(c)))
    if not fit_intercept:
        return max(most_rise, most_fall, 0.0), 0.0
    # The intercept lies between the two extreme slopes. One is infinite if all c are at one bound.
    top = most_rise if math.isfinite(most_rise) else -most_fall
    bottom = -most_fall if math.isfinite(most_fall) else top
    return max(most_rise + most_fall, 0.0), (top + bottom) / 2


@jit
def gap_and_primal(
    loss: Loss, y: Doubles, C: Doubles, c: Doubles, f: Doubles, b: float
) -> tuple[float, float]:
    """Both over lam, given f = K c."""
    gap, primal = fenchel_young(loss, y, C, c, f, b)
    for i in range(len(c)):
        primal += c[i] * f[i] / 2
    return gap, primal


@jit
def worst_gap(
    loss: Loss, y: Doubles, C: Doubles, c: Doubles, f: Doubles, b: Doubles
) -> tuple[float, float]:
    """Over several targets: the largest relative gap, and the sum of the gaps."""
    worst = total = 0.0
    for t in range(len(y)):
        gap, primal = gap_and_primal(loss, y[t], C, c[t], f[t], b[t])
        worst, total = max(worst, relative(gap, primal)), total + gap
    return worst, total


@jit
def balance(box: Box, c: Doubles) -> None:
    """Make c sum to zero by shrinking its heavier sign. Bounds are left only if they must be."""
    excess = size = 0.0
    for value in c:
        excess, size = excess + value, size + abs(value)
    free = 0.0
    for i in range(len(c)):
        free += c[i] if c[i] * excess > 0 and box.low[i] < c[i] < box.high[i] else 0.0
    share = min(excess / free, 1.0) if free else 0.0
    left = excess - share * free
    for i in range(len(c)):
        if c[i] * excess > 0 and box.low[i] < c[i] < box.high[i]:
            c[i] *= 1 - share
        elif c[i] * excess > 0 and abs(left) > _SNAP * size / math.sqrt(len(c)):
            taken = math.copysign(min(abs(left), abs(c[i])), excess)
            c[i], left = c[i] - taken, left - taken


@jit
def make_feasible(loss: Loss, box: Box, C: Doubles, c: Doubles, fit_intercept: bool) -> None:
    """Move any coefficients to nearby ones at which the dual is finite."""
    for i in range(len(c)):
        if C[i] == 0:
            c[i] = 0.0
        elif c[i] >= (1 - _SNAP) * box.high[i]:
            c[i] = box.high[i]
        elif c[i] <= (1 - _SNAP) * box.low[i]:
            c[i] = box.low[i]
        elif loss.conjugate(box.y[i], -INSIDE * c[i] / C[i]) == math.inf:
            c[i] = C[i] * loss.dual_step(box.y[i], 0.0, c[i] / C[i], 1e3)
    if fit_intercept:
        balance(box, c)


@jitable
def starting_point(start: Any, y: Doubles) -> Doubles:
    """The user's coefficients, in the shape of y; zeros if there are none."""
    if start is None:
        return np.zeros(y.shape)
    c = stacked(as_vectors(start, "start", y.shape[1]))
    if len(c) != len(y):
        raise InputError("start has {} columns and y has {}", len(c), len(y))
    return c


@jitable
def intercept_stiffness(diagonal: Doubles, C: Doubles) -> float:
    """The constant added to the kernel, as the penalty of an augmented Lagrangian on sum(c) = 0.

    It is small beside each coordinate's own curvature, and large beside that of their sum.
    """
    counted = np.flatnonzero(C)
    return float(0.1 * diagonal[counted].mean() + min(10.0, 0.1 * len(counted)) / C.sum())
