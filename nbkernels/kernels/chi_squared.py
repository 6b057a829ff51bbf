"""The exponential chi-squared kernel, for histograms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.formula import symbols
from nbkernels._inputs import check_positive
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point, where


def chi_squared_distance(x: Point, y: Point) -> Any:
    """Return sum_k (x_k - y_k)^2 / (x_k + y_k), with 0 / 0 as 0. Refuse a negative coordinate."""
    x = symbols.nonnegative(as_point(x))
    y = symbols.nonnegative(as_point(y))
    return np.sum((x - y) ** 2 / where(x + y > 0, x + y, 1.0))


@dataclass(frozen=True)
class ChiSquared(Kernel):
    """Definition: k(x, y) = exp(-gamma sum_k (x_k - y_k)^2 / (x_k + y_k)), with 0 / 0 as 0.

    It compares histograms, and refuses a point with a negative coordinate.

    Args:
        gamma: How fast the value falls with the chi-squared distance. It must be positive.
    """

    gamma: float = 1.0

    def __post_init__(self) -> None:
        self._check(check_positive, "gamma")

    def value(self, x: Point, y: Point) -> Any:
        return np.exp(-self.gamma * chi_squared_distance(x, y))
