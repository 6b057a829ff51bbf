"""What dual solvers share: keeping coefficients feasible, and measuring how far they are from best.

`_problem` defines the symbols, and `duality` states the dual. Row i's dual variable is c_i / C_i.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import losses, pairwise
from nbkernels._compile import (
    REORDER_MAXIMA,
    REORDER_SUMS,
    RecordType,
    by_type,
    is_a,
    is_ours,
    jitable,
    njit,
)
from nbkernels._inputs import Doubles, Floats, Rows, check_integer, check_positive
from nbkernels.solvers.duality import INSIDE, fenchel_young, relative

if TYPE_CHECKING:
    from nbkernels._inputs import Access, Backend
    from nbkernels._iteration import Control
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.linalg.operator import GramOperator
    from nbkernels.losses.base import Loss
    from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
    from nbkernels.losses.huber import Huber
    from nbkernels.losses.quantile import Quantile

SMALL_ROWS = 999  # With more rows, an SVM gains from float32 blocks and from threads.
KKT_TOLERANCE = 1e-3  # The default for a violation of the KKT conditions. It is LIBSVM's.
_GAP_TOLERANCE = 1e-5  # The default for a relative gap, which goes as the square of the error in f.
_LEAST_GAP_TOLERANCE = 1e-14
_OUTLIER_SPREADS = 10.0  # A gross outlier is this many times further from the median than most are.
_FLOAT32_COST = 2e6  # A product that costs less takes microseconds, in float64 too.
_ROUNDING = 1e-12  # A relative difference below this, from a bound or a zero sum, is rounding.
_STIFF_CURVATURE = 1e3  # With it, a dual step moves little further than to the nearest bound.
_ERROR_MARGIN = 20  # So many typical errors of a product should cover the worst of its entries.
# The intercept's penalty is a compromise, and these say what "small" and "large" mean for it.
_PENALTY_SHARE = 0.1  # Its share of one coordinate's curvature. More would shorten every step.
_PENALTY_CAP = 10.0  # Its loss term is at most this many times the curvature along sum(c).


# The dual of a piecewise linear loss


class Box(NamedTuple):
    """A piecewise linear loss's dual: maximise y'c - epsilon |c|_1 - c'Kc / 2 within bounds.

    If it `keeps_norm`, |c|_1 and sum(c) must stay as they are. Epsilon is then the multiplier of
    the first, which `epsilon_of` finds.
    """

    y: Doubles
    low: Doubles
    high: Doubles
    epsilon: float
    keeps_norm: bool


def is_piecewise_linear(loss: Any) -> bool:
    """Whether this loss, or its Numba type, is the hinge, epsilon-insensitive or quantile loss.

    A user's subclass of one does not count, since it may define any loss.
    """
    is_built_in = isinstance(loss, RecordType) or is_ours(type(loss))
    kinds = losses.Hinge, losses.EpsilonInsensitive, losses.Quantile
    return is_built_in and any(is_a(loss, kind) for kind in kinds)


def _yes(loss: Loss) -> bool:
    return True


def _no(loss: Loss) -> bool:
    return False


@by_type
def has_box(loss: Any) -> Callable[..., bool]:
    """`is_piecewise_linear`, for a function that may be compiled."""
    return _yes if is_piecewise_linear(loss) else _no


def _hinge_box(loss: Loss, y: Doubles, C: Doubles) -> Box:
    return Box(y, C * np.minimum(y, 0.0), C * np.maximum(y, 0.0), epsilon=0.0, keeps_norm=False)


def _tube_box(loss: EpsilonInsensitive, y: Doubles, C: Doubles) -> Box:
    return Box(y, -C, C, epsilon=loss.epsilon, keeps_norm=False)


def _quantile_box(loss: Quantile, y: Doubles, C: Doubles) -> Box:
    return Box(y, (loss.quantile - 1.0) * C, loss.quantile * C, epsilon=0.0, keeps_norm=False)


def _no_box(loss: Loss, y: Doubles, C: Doubles) -> Box:
    unbounded = np.full(len(y), math.inf)
    return Box(y, -unbounded, unbounded, epsilon=math.nan, keeps_norm=False)


@by_type
def box_of(loss: Any, y: Doubles, C: Doubles) -> Callable[..., Box]:
    """Make the loss's box. If it is not piecewise linear, bounds are infinite and epsilon NaN."""
    if not is_piecewise_linear(loss):
        return _no_box
    if is_a(loss, losses.Quantile):
        return _quantile_box
    return _hinge_box if is_a(loss, losses.Hinge) else _tube_box


@jitable(inline=True)
def slope_offsets(c: float, low: float, high: float, epsilon: float) -> tuple[float, float]:
    """What to add to y - f for the dual's slope as c_i rises, and to f - y for that as it falls.

    It is the slope of -epsilon |c_i|, or minus infinity if a bound forbids the move.
    """
    up = -epsilon if c >= 0 else epsilon
    down = -epsilon if c <= 0 else epsilon
    up = up if c < high else -math.inf
    down = down if c > low else -math.inf
    return up, down


@jitable(inline=True)
def _midpoint(most_rise: float, most_fall: float) -> float:
    """The multiplier of a fixed sum: between the two extreme slopes, of which one may be absent."""
    top = most_rise if math.isfinite(most_rise) else -most_fall
    bottom = -most_fall if math.isfinite(most_fall) else top
    return (top + bottom) / 2


@njit(late_returns=0.0)
def _norm_multiplier(box: Box, c: Doubles, f: Doubles) -> float:
    """The positive and the negative c each keep their sum. This is half their multipliers' gap."""
    rise_above = -math.inf
    fall_above = -math.inf
    rise_below = -math.inf
    fall_below = -math.inf
    for i in range(len(c)):
        slope = box.y[i] - f[i]
        rise = slope if c[i] < box.high[i] else -math.inf
        fall = -slope if c[i] > box.low[i] else -math.inf
        rise_above = max(rise_above, rise if c[i] >= 0 else -math.inf)
        fall_above = max(fall_above, fall if c[i] > 0 else -math.inf)
        rise_below = max(rise_below, rise if c[i] < 0 else -math.inf)
        fall_below = max(fall_below, fall if c[i] <= 0 else -math.inf)
    epsilon = (_midpoint(rise_above, fall_above) - _midpoint(rise_below, fall_below)) / 2
    return epsilon if math.isfinite(epsilon) else 0.0


@jitable(inline=True)
def epsilon_of(box: Box, c: Doubles, f: Doubles) -> float:
    """Return the box's epsilon; or if it keeps |c|_1, the one with which c is nearest optimal."""
    return _norm_multiplier(box, c, f) if box.keeps_norm else box.epsilon


@njit(fastmath=REORDER_MAXIMA)
def dual_slopes(
    box: Box, c: Doubles, f: Doubles, rise: Doubles, fall: Doubles
) -> tuple[float, float]:
    """Write the dual's slope as each c_i rises, and as it falls. Returns the largest of each."""
    epsilon = epsilon_of(box, c, f)
    most_rise = -math.inf
    most_fall = -math.inf
    for i in range(len(c)):
        up, down = slope_offsets(c[i], box.low[i], box.high[i], epsilon)
        rise[i] = up + box.y[i] - f[i]
        fall[i] = down - box.y[i] + f[i]
        most_rise = max(most_rise, rise[i])
        most_fall = max(most_fall, fall[i])
    return most_rise, most_fall


@njit(hot=False)
def kkt_violation(box: Box, c: Doubles, f: Doubles, fit_intercept: bool) -> tuple[float, float]:
    """Return the largest violation of the KKT conditions, as in LIBSVM, and the intercept."""
    y, low, high, _, _ = box
    epsilon = epsilon_of(box, c, f)
    most_rise = -math.inf
    most_fall = -math.inf
    for i in range(len(c)):
        if not math.isfinite(f[i]):
            return math.inf, 0.0
        up, down = slope_offsets(c[i], low[i], high[i], epsilon)
        most_rise = max(most_rise, up + y[i] - f[i])
        most_fall = max(most_fall, down - y[i] + f[i])
    if not fit_intercept:
        return max(most_rise, most_fall, 0.0), 0.0
    return max(most_rise + most_fall, 0.0), _midpoint(most_rise, most_fall)


# When to stop


@jitable
def iteration_limit(max_iter: int | None, n: int) -> int:
    """The user's limit; or one so generous that only a problem that makes no progress meets it."""
    return 10_000 + 2 * n if max_iter is None else check_integer(max_iter, "max_iter", 0)


def _among_outliers(loss: Huber, y: Floats) -> float:
    """Gross outliers add a constant to the objective, beside which any gap would look small."""
    errors = np.abs(y - np.median(y))
    reach = max(_OUTLIER_SPREADS * np.median(errors), loss.delta)
    constant = loss.delta * np.maximum(errors - reach, 0.0).sum()
    ordinary = y.size * loss.delta * loss.delta
    return float(max(_GAP_TOLERANCE * ordinary / (ordinary + constant), _LEAST_GAP_TOLERANCE))


@by_type
def _gap_tolerance(loss: Any, y: Floats) -> Callable[..., float]:
    return _among_outliers if is_a(loss, losses.Huber) else lambda loss, y: _GAP_TOLERANCE


@jitable
def tolerance(tol: float | None, loss: Loss, y: Floats) -> float:
    """Return the user's tolerance, checked, or the default for this loss and these targets."""
    if tol is not None:
        return check_positive(tol, "tol")
    if not has_box(loss):
        return _gap_tolerance(loss, y)
    return kkt_tolerance(float(y.max() - y.min()))


@jitable
def kkt_tolerance(spread: float) -> float:
    """Return the default for targets with this range. A violation is in their units."""
    return KKT_TOLERANCE * spread if 0 < spread < 1 else KKT_TOLERANCE


@njit
def gap_and_primal(
    loss: Loss, y: Doubles, C: Doubles, c: Doubles, f: Doubles, b: float
) -> tuple[float, float]:
    """Return the duality gap and the primal objective, both divided by lam, given f = K c."""
    gap, primal = fenchel_young(loss, y, C, c, f, b)
    for i in range(len(c)):
        primal += c[i] * f[i] / 2
    return gap, primal


@njit
def worst_gap(
    loss: Loss, y: Doubles, C: Doubles, c: Doubles, f: Doubles, b: Doubles
) -> tuple[float, float]:
    """Return the largest relative gap of several targets, and the sum of their gaps."""
    worst = 0.0
    total = 0.0
    for t in range(len(y)):
        gap, primal = gap_and_primal(loss, y[t], C, c[t], f[t], b[t])
        worst = max(worst, relative(gap, primal))
        total += gap
    return worst, total


# Feasible coefficients


@njit(hot=False)
def balance(box: Box, c: Doubles) -> None:
    """Make c sum to zero, in place, by shrinking the coefficients that have the sign of the sum.

    Those between their bounds are all scaled by one factor. Only if that is not enough are others
    moved off their bounds, one at a time.
    """
    excess = 0.0
    magnitude = 0.0
    for value in c:
        excess += value
        magnitude += abs(value)
    inside = 0.0
    for i in range(len(c)):
        if c[i] * excess > 0 and box.low[i] < c[i] < box.high[i]:
            inside += c[i]
    share = min(excess / inside, 1.0) if inside != 0 else 0.0
    left = excess - share * inside
    negligible = _ROUNDING * magnitude / math.sqrt(len(c))
    for i in range(len(c)):
        if not c[i] * excess > 0:
            continue
        if box.low[i] < c[i] < box.high[i]:
            c[i] *= 1 - share
        elif abs(left) > negligible:
            taken = math.copysign(min(abs(left), abs(c[i])), excess)
            c[i] -= taken
            left -= taken


@njit(hot=False, late_returns=None)
def make_feasible(loss: Loss, box: Box, C: Doubles, c: Doubles, fit_intercept: bool) -> None:
    """Move c, in place, to a nearby point that meets the constraints and has a finite dual."""
    for i in range(len(c)):
        if C[i] == 0:
            c[i] = 0.0
        elif c[i] >= (1 - _ROUNDING) * box.high[i]:
            c[i] = box.high[i]
        elif c[i] <= (1 - _ROUNDING) * box.low[i]:
            c[i] = box.low[i]
        elif loss.conjugate(box.y[i], -INSIDE * c[i] / C[i]) == math.inf:
            # The loss has bounds that the box lacks, and any dual step ends within them.
            c[i] = C[i] * loss.dual_step(box.y[i], 0.0, c[i] / C[i], _STIFF_CURVATURE)
    if fit_intercept:
        balance(box, c)


@jitable
def choose_intercept_penalty(diagonal: Doubles, C: Doubles) -> float:
    """Choose the penalty of an augmented Lagrangian on sum(c) = 0, given the diagonal of K.

    It acts as a constant added to every entry of K. It should be small beside each coordinate's own
    curvature, so that steps stay long, and large beside that of their sum, so that the intercept
    converges.

    A coordinate's curvature is K[i, i] from the kernel, plus about 1 / C_i from the loss. The
    penalty takes a share of each, at the mean of the diagonal and of C. The loss's curvature along
    sum(c) is only about 1 / sum(C), so with many rows the second term is capped.
    """
    weighted = np.flatnonzero(C)
    kernel_term = _PENALTY_SHARE * diagonal[weighted].mean()
    loss_term = min(_PENALTY_CAP, _PENALTY_SHARE * len(weighted)) / C.sum()
    return float(kernel_term + loss_term)


# The Gram matrix


@njit(fastmath=REORDER_SUMS)
def product_error(c: Doubles, float32_error: float) -> float:
    """A generous bound on the error of K c in float32, given the typical error of an entry of K.

    The errors of the terms are taken to add up like a random walk.
    """
    squares = 0.0
    for value in c.flat:
        squares += value * value
    return _ERROR_MARGIN * float32_error * math.sqrt(squares)


@jitable
def dual_gram(K: GramOperator, kernel: Kernel | Precomputed, X: Rows, C: Doubles) -> GramOperator:
    """Make the kernel's exact Gram operator on X ready for a solver that certifies a duality gap.

    The result has only the rows that have a weight, and a float32 product if it can. A matrix that
    is not positive semi-definite would void the gap, and the solver might never notice, so one that
    comes from the user is probed first.
    """
    pairwise.refuse_indefinite_matrix(kernel, K)
    is_small = K.cost() * K.size**2 < _FLOAT32_COST
    most_error = 0.0 if is_small else math.inf
    weighted = pairwise.with_float32(K, kernel, X, most_error).restricted(np.flatnonzero(C))
    pairwise.refuse_indefinite_kernel(kernel, weighted)
    return weighted


def dual_gram_on(
    backend: Backend,
    access: Access,
    kernel: Kernel | Precomputed,
    X: Rows,
    C: Doubles,
    control: Control,
) -> tuple[GramOperator, Control]:
    """Return `dual_gram` on a backend, and the control with the memory that this leaves."""
    K, budget = backend.gram_operator(
        kernel, X, control.budget, parallel=control.parallel, access=access, store=None
    )
    return dual_gram(K, kernel, X, C), control.within(budget)
