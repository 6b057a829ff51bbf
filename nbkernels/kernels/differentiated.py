"""Kernels between observations of a function and of its derivatives.

An *observation* of f is the number a f(x) + u . grad f(x). It is held as the row [x, a, u], of
2 d + 1 entries. Applying one to an argument of k(x, y) gives the covariance of that observation
with a value of f. Applying one to each argument gives the covariance of the two observations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._compile.formula.adjoints import is_differentiable
from nbkernels._compile.formula.tangents import derivative_along
from nbkernels._inputs import Doubles
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point

_CHECKED_POINTS = 4
_STEPS = 2.0 ** np.arange(-70, 30)  # Times the columns' ranges.
_VISIBLE_SHARE = 1e-9  # Of k(x, x): a difference this large is well above rounding error.
_AGREEMENT = 0.02
_NOT_SMOOTH = (
    "the kernel is not smooth enough for gradients: it needs a second derivative at x = y. "
    "RBF and Matern with nu of 1.5 or 2.5 have one; Laplacian and Matern(0.5) do not."
)


def _observed(value: Any, point: Any, row: Any, width: int) -> Any:
    """Apply the observation in a row, whose x is this point, to a traced value."""
    weight = np.sum(row[np.array([width])])
    direction = row[np.arange(width + 1, 2 * width + 1)]
    return weight * value + derivative_along(value, point, direction)


@dataclass(frozen=True)
class ToObservation(Kernel):
    """The covariance of f(x) with the observation y. It reads only the first `width` entries of x.

    It is not symmetric, and serves only for sums over centres. It can only be traced.
    """

    kernel: Kernel
    width: int

    def value(self, x: Point, y: Point) -> Any:
        columns = np.arange(self.width)
        return _observed(self.kernel.value(x[columns], y[columns]), y[columns], y, self.width)


@dataclass(frozen=True)
class BetweenObservations(Kernel):
    """The covariance of the observations x and y. It can only be traced."""

    kernel: Kernel
    width: int

    def value(self, x: Point, y: Point) -> Any:
        columns = np.arange(self.width)
        with_y = _observed(self.kernel.value(x[columns], y[columns]), y[columns], y, self.width)
        return _observed(with_y, x[columns], x, self.width)


def _curvature_by_differences(kernel: Kernel, x: Doubles, u: Doubles) -> float:
    """Return the variance of u . grad f(x), from the shortest step whose effect is visible."""
    for step in _STEPS:
        ahead = x + step * u
        behind = x - step * u
        peaks = kernel.value(ahead, ahead) + kernel.value(behind, behind)
        variance = peaks - 2 * kernel.value(ahead, behind)
        if variance > _VISIBLE_SHARE * peaks:
            return float(variance / (2 * step) ** 2)
    return 0.0


def require_smooth(kernel: Kernel, X: Doubles) -> None:
    """Refuse a kernel unless its second derivative agrees with differences, at some of the rows."""
    formula = kernel._formula
    if not is_differentiable(formula.graph.value):
        causes = "; ".join(formula.obstacles) or "it calls code that cannot be traced"
        raise InputError(f"gradients need a kernel whose formula can be differentiated: {causes}")
    width = X.shape[1]
    between = BetweenObservations(kernel, width)
    ranges = np.ptp(X, axis=0)
    generator = np.random.default_rng(0)
    for x in X[generator.integers(len(X), size=_CHECKED_POINTS)]:
        u = generator.standard_normal(width) * np.where(ranges > 0, ranges, 1.0)
        row = np.concatenate([x, [0.0], u])
        traced = between.value_and_gradient(row, row, np.empty(len(row)))
        expected = _curvature_by_differences(kernel, x, u)
        if not abs(traced - expected) <= _AGREEMENT * expected:
            raise InputError(_NOT_SMOOTH)
