"""Similarities that scikit-learn calls kernels, but that are not positive semi-definite.

Only the estimators make them. An SVM on one stops at a KKT point, and has no duality gap.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs.parameters import nonnegative, real
from nbkernels.kernels.base import Kernel, Precomputed, as_kernel
from nbkernels.kernels.chi_squared import chi_squared_distance
from nbkernels.kernels.points import Point, dot


class Indefinite:
    """Marks a similarity whose matrices may have negative eigenvalues."""


@dataclass(frozen=True)
class AnyMatrix(Precomputed, Indefinite):
    """As `Precomputed`, for a matrix that need only be symmetric."""


@dataclass(frozen=True)
class AnyKernel(Kernel, Indefinite):
    """A user's kernel that has turned out not to be positive semi-definite."""

    kernel: Kernel

    def __post_init__(self) -> None:
        self._check(as_kernel, "kernel")

    def value(self, x: Point, y: Point) -> Any:
        return self.kernel.value(x, y)


@dataclass(frozen=True)
class Sigmoid(Kernel, Indefinite):
    """Definition: k(x, y) = tanh(gamma x . y + coef0)."""

    gamma: float
    coef0: float

    def __post_init__(self) -> None:
        self._check(real, "gamma", "coef0")

    def value(self, x: Point, y: Point) -> Any:
        # A tile has a vector exp, and no vector tanh. The cap keeps out an overflow.
        twice = np.minimum(2 * self.gamma * dot(x, y) + 2 * self.coef0, 80.0)
        return 1 - 2 / (np.exp(twice) + 1)


@dataclass(frozen=True)
class AnyPower(Kernel, Indefinite):
    """Definition: k(x, y) = (gamma x . y + coef0) ** degree, for what `Polynomial` refuses."""

    degree: float
    gamma: float
    coef0: float

    def __post_init__(self) -> None:
        self._check(nonnegative, "degree")
        self._check(real, "gamma", "coef0")

    def value(self, x: Point, y: Point) -> Any:
        return (self.gamma * dot(x, y) + self.coef0) ** self.degree


@dataclass(frozen=True)
class AdditiveChiSquared(Kernel, Indefinite):
    """Definition: k(x, y) = -sum_k (x_k - y_k)^2 / (x_k + y_k), with 0 / 0 as 0."""

    def value(self, x: Point, y: Point) -> Any:
        return -chi_squared_distance(x, y)
