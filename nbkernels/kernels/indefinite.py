"""Similarities that scikit-learn calls kernels, but that are not positive semi-definite.

Only the scikit-learn estimators create them. An SVM's problem is then not convex, so its solver
stops where the KKT conditions hold, and reports no duality gap.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs import check_nonnegative, check_real
from nbkernels.kernels.base import Kernel, Precomputed, as_kernel
from nbkernels.kernels.chi_squared import chi_squared_distance
from nbkernels.kernels.points import Point, dot

# The cap on the argument of exp: tanh has rounded to 1 long before, and exp(80) fits in float32.
_MAX_EXPONENT = 80.0


class Indefinite:
    """Marks a similarity whose matrices may have negative eigenvalues."""


@dataclass(frozen=True)
class AnyMatrix(Precomputed, Indefinite):
    """Says that X holds the similarities already, and that they need only be symmetric."""


@dataclass(frozen=True)
class AnyKernel(Kernel, Indefinite):
    """Definition: k(x, y) = kernel(x, y), marked as indefinite.

    Args:
        kernel: A user's kernel that has turned out not to be positive semi-definite.
    """

    kernel: Kernel

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")

    def value(self, x: Point, y: Point) -> Any:
        return self.kernel.value(x, y)


@dataclass(frozen=True)
class Sigmoid(Kernel, Indefinite):
    """Definition: k(x, y) = tanh(gamma x . y + coef0).

    Args:
        gamma: The factor on the inner product, of either sign.
        coef0: The offset, of either sign.
    """

    gamma: float
    coef0: float

    def __post_init__(self) -> None:
        self._check(check_real, "gamma", "coef0")

    def value(self, x: Point, y: Point) -> Any:
        # tanh(z) = 1 - 2 / (exp(2 z) + 1). This form is faster, since only exp is vectorised.
        exponent = np.minimum(2 * self.gamma * dot(x, y) + 2 * self.coef0, _MAX_EXPONENT)
        return 1 - 2 / (np.exp(exponent) + 1)


@dataclass(frozen=True)
class AnyPower(Kernel, Indefinite):
    """Definition: k(x, y) = (gamma x . y + coef0) ** degree, for what `Polynomial` refuses.

    Args:
        degree: The exponent. It may be fractional, but not negative.
        gamma: The factor on the inner product, of either sign.
        coef0: The offset, of either sign.
    """

    degree: float
    gamma: float
    coef0: float

    def __post_init__(self) -> None:
        self._check(check_nonnegative, "degree")
        self._check(check_real, "gamma", "coef0")

    def value(self, x: Point, y: Point) -> Any:
        return (self.gamma * dot(x, y) + self.coef0) ** self.degree


@dataclass(frozen=True)
class AdditiveChiSquared(Kernel, Indefinite):
    """Definition: k(x, y) = -sum_k (x_k - y_k)^2 / (x_k + y_k), with 0 / 0 as 0."""

    def value(self, x: Point, y: Point) -> Any:
        return -chi_squared_distance(x, y)
