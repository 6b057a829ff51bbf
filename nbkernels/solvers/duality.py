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

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.parameters import positive, real
from nbkernels._inputs.targets import as_column, sample_weights
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.losses.base import Loss, check_targets
from nbkernels.operators.operator import gram_operator

_INSIDE = 1 - 1e-15  # Keeps a coefficient at its bound from being rounded past it.


class Objectives(NamedTuple):
    """`gap` is `primal - dual`. The dual is minus infinity where a coefficient is out of bounds."""

    primal: float
    dual: float
    gap: float


@jit
def from_predictions(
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
            conjugates += weights[i] * loss.conjugate(y[i], -_INSIDE * lam * coef[i] / weights[i])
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
    return from_predictions(loss, targets, weights, c, f, offset, penalty)
