"""The primal and dual objectives of a kernel machine, and the gap between them.

For f = sum_i coef_i k(., x_i), an intercept b and weights w:

    primal = sum_i w_i loss(y_i, f(x_i) + b)             + lam coef' K coef / 2
    dual   = -sum_i w_i conjugate(y_i, -lam coef_i / w_i) - lam coef' K coef / 2

The dual is a lower bound on the least primal without an intercept, and, if the coefficients sum
to zero, on that with one. So the gap bounds how far a model is from the best.

Cost: one product with K, in float64.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import pairwise
from nbkernels._compile import InputError, jitable, njit
from nbkernels._inputs import (
    Doubles,
    as_column,
    as_rows,
    check_positive,
    check_real,
    sample_weights,
)
from nbkernels.losses.base import Loss, check_targets

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed

INSIDE = 1 - 1e-15  # Keeps a coefficient at its bound from being rounded past it.
# Each loss is raised by the square of this share of the intercept, which is about its rounding
# error. A perfect fit by a constant then has a primal above 0, for its gap to be relative to.
_INTERCEPT_ERROR = 1e-12


class Objectives(NamedTuple):
    """What `objectives` returns.

    Attributes:
        primal: The weighted losses plus the penalty.
        dual: A lower bound on the least primal; with an intercept, only if the coefficients sum to
            zero. It is minus infinity if a coefficient is out of the loss's bounds.
        gap: `primal - dual`.
    """

    primal: float
    dual: float
    gap: float


@njit
def fenchel_young(
    loss: Loss, y: Doubles, C: Doubles, c: Doubles, f: Doubles, b: float
) -> tuple[float, float]:
    """Return the total slack in the rows' Fenchel-Young inequalities, and the sum of their losses.

    Both are divided by lam, since C = w / lam. If f = K c, the slack is the duality gap. It is a
    sum of terms that are not negative, so an error in f changes it only to second order.
    """
    slack = 0.0
    losses = 0.0
    for i in range(len(y)):
        if C[i] > 0:
            prediction = f[i] + b
            value = loss.value(y[i], prediction)
            conjugate = loss.conjugate(y[i], -INSIDE * c[i] / C[i])
            slack += C[i] * (value + conjugate) + c[i] * prediction
            losses += C[i] * (value + (_INTERCEPT_ERROR * b) ** 2)
    return slack, losses


@njit
def two_point_gap(
    loss: Loss,
    y: Doubles,
    C: Doubles,
    a: Doubles,
    f: Doubles,
    b: float,
    norm: float,
    distance: float,
) -> tuple[float, float]:
    """Return the gap and the primal, over lam, between a model and an unrelated dual point a.

    f holds the model's values on the rows, without the intercept b. `norm` is the model's squared
    norm, and `distance` its squared distance from the function whose coefficients are a. The dual
    point 0 is used instead of a if it gives a smaller gap.
    """
    slack, losses = fenchel_young(loss, y, C, a, f, b)
    gap_at_zero = fenchel_young(loss, y, C, np.zeros(len(a)), f, b)[0] + norm / 2
    return min(gap_at_zero, slack + distance / 2), losses + norm / 2


@jitable
def relative(gap: float, primal: float) -> float:
    """The gap over the size of the primal objective. It is infinite if either is not finite."""
    if gap <= 0:
        return 0.0
    if gap < math.inf and 0 < abs(primal) < math.inf:
        return gap / abs(primal)
    return math.inf


@njit
def _from_predictions(
    loss: Loss,
    y: Doubles,
    weights: Doubles,
    coef: Doubles,
    f: Doubles,
    intercept: float,
    lam: float,
) -> Objectives:
    """The objectives, given f = K coef."""
    losses = 0.0
    conjugates = 0.0
    penalty = 0.0
    for i in range(len(y)):
        penalty += lam * coef[i] * f[i] / 2
        if weights[i] > 0:
            losses += weights[i] * loss.value(y[i], f[i] + intercept)
            conjugates += weights[i] * loss.conjugate(y[i], -INSIDE * lam * coef[i] / weights[i])
        elif coef[i] != 0:  # A row with no weight allows no coefficient.
            conjugates = math.inf
    return Objectives(
        primal=losses + penalty, dual=-conjugates - penalty, gap=losses + conjugates + 2 * penalty
    )


@jitable
def objectives(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    loss: Loss,
    coef: Any,
    lam: float,
    *,
    intercept: float = 0.0,
    sample_weight: Any = None,
    parallel: bool = True,
) -> Objectives:
    """Compute a kernel machine's primal and dual objectives, and the gap between them.

    Args:
        X: The training rows, dense or sparse. With `Precomputed()`, their Gram matrix.
        y: A target for each row; -1 or +1 for a loss that classifies.
        kernel: Any kernel, or `Precomputed()`.
        loss: A `Loss`.
        coef: A coefficient for every row of X, including those that are zero.
        lam: The penalty.
        intercept: The constant that the model adds to each prediction.
        sample_weight: A weight, not negative, for each row.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of `primal`, `dual` and `gap`.
    """
    K = pairwise.as_gram(kernel, as_rows(X, "X"), parallel)
    n = K.size
    if n == 0:
        raise InputError("X has no rows")
    targets = as_column(y, "y", n)
    weights = sample_weights(sample_weight, n)
    check_targets(loss, targets)
    c = as_column(coef, "coef", n)
    b = check_real(intercept, "intercept")
    penalty = check_positive(lam, "lam")
    f = K.multiply(c.reshape(1, n), exact=True)[0]
    return _from_predictions(loss, targets, weights, c, f, b, penalty)
