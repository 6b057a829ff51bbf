"""The primal and dual objectives of a kernel machine, and the gap between them.

For f = sum_i coef_i k(., x_i), an intercept b and weights w:

    primal = sum_i w_i loss(y_i, f(x_i) + b)             + lam coef' K coef / 2
    dual   = -sum_i w_i conjugate(y_i, -lam coef_i / w_i) - lam coef' K coef / 2

The dual is a lower bound on the least primal without an intercept, and, if the coefficients sum
to zero, on that with one. So the gap bounds how far a model is from the best.

Cost: one product with K, in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.parameters import positive, real
from nbkernels._inputs.targets import as_column, sample_weights
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.losses.base import Loss, check_targets
from nbkernels.operators.operator import gram_operator

INSIDE = 1 - 1e-15  # Keeps a coefficient at its bound from being rounded past it.
_BLUR = 1e-12  # Of the intercept. It gives a perfect fit a primal, for its gap to be relative to.


class Objectives(NamedTuple):
    """`gap` is `primal - dual`. The dual is minus infinity where a coefficient is out of bounds."""

    primal: float
    dual: float
    gap: float


@jit
def fenchel_young(
    loss: Loss, y: Doubles, C: Doubles, c: Doubles, f: Doubles, b: float
) -> tuple[float, float]:
    """For C = w / lam: the slack in the Fenchel-Young inequalities, and the losses, over lam.

    If f = K c, the slack is the duality gap. It is a sum of terms that are not negative, so an
    error in f changes it only to second order.
    """
    slack = losses = 0.0
    for i in range(len(y)):
        if C[i] > 0:
            value = loss.value(y[i], f[i] + b)
            slack += C[i] * (value + loss.conjugate(y[i], -INSIDE * c[i] / C[i])) + c[i] * (
                f[i] + b
            )
            losses += C[i] * (value + (_BLUR * b) ** 2)
    return slack, losses


@jit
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
    """The gap and the primal objective, over lam, of a model f that is not built from the dual a.

    `norm` is |f|^2, and `distance` the squared distance from f to the function that a gives. The
    dual point 0 is used instead if it is better.
    """
    slack, losses = fenchel_young(loss, y, C, a, f, b)
    gap_at_zero = fenchel_young(loss, y, C, np.zeros(len(a)), f, b)[0] + norm / 2
    return min(gap_at_zero, slack + distance / 2), losses + norm / 2


@jitable
def relative(gap: float, primal: float) -> float:
    """The gap over the size of the primal objective; infinite if either is not a number."""
    if gap <= 0:
        return 0.0
    return gap / abs(primal) if 0 < abs(primal) < math.inf and gap < math.inf else math.inf


@jit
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
    losses, conjugates, penalty = 0.0, 0.0, 0.0
    for i in range(len(y)):
        penalty += lam * coef[i] * f[i] / 2
        if weights[i] > 0:
            losses += weights[i] * loss.value(y[i], f[i] + intercept)
            conjugates += weights[i] * loss.conjugate(y[i], -INSIDE * lam * coef[i] / weights[i])
        elif coef[i] != 0:
            conjugates = math.inf
    return Objectives(losses + penalty, -conjugates - penalty, losses + conjugates + 2 * penalty)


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
    """The primal objective, the dual objective and the gap, for a coefficient for each row of X.

    With a loss that classifies, y is -1 or +1.
    """
    gram = gram_operator(kernel, X, parallel=parallel)
    if gram.size == 0:
        raise InputError("X has no rows")
    targets, weights = as_column(y, "y", gram.size), sample_weights(sample_weight, gram.size)
    check_targets(loss, targets)
    c, offset, penalty = (
        as_column(coef, "coef", gram.size),
        real(intercept, "intercept"),
        positive(lam, "lam"),
    )
    f = gram.op_multiply(c.reshape(1, gram.size), True, parallel)[0]
    return _from_predictions(loss, targets, weights, c, f, offset, penalty)
