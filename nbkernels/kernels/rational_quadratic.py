"""The rational quadratic kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs import check_positive
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, squared_distance


@dataclass(frozen=True)
class RationalQuadratic(Radial):
    """Definition: k(x, y) = (1 + |x - y|^2 / (2 alpha length_scale^2)) ** -alpha.

    It is a mixture of `RBF` kernels of all widths.

    Args:
        alpha: How narrow that mixture is. A small alpha gives heavy tails, and a large one
            approaches the `RBF` of width `length_scale`. It must be positive.
        length_scale: The distance over which points are correlated. It must be positive.
    """

    alpha: float = 1.0
    length_scale: float = 1.0

    def __post_init__(self) -> None:
        self._check(check_positive, "alpha", "length_scale")

    def value(self, x: Point, y: Point) -> Any:
        squared_scale = 2 * self.alpha * self.length_scale**2
        return np.exp(-self.alpha * np.log1p(squared_distance(x, y) / squared_scale))

    def _log_value(self, t: Any) -> Any:
        squared_scale = 2 * self.alpha * self.length_scale**2
        return -self.alpha * np.log1p(t / squared_scale)
