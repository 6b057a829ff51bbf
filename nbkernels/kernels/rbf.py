"""The Gaussian, or radial basis function, kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs import check_positive
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, squared_distance


@dataclass(frozen=True)
class RBF(Radial):
    """Definition: k(x, y) = exp(-gamma |x - y|^2).

    Args:
        gamma: How fast the value falls with the squared distance: 1 / (2 sigma^2) for a width
            sigma. It must be positive. `median_gamma` and `scale_gamma` choose it from the data.
    """

    gamma: float = 1.0

    def __post_init__(self) -> None:
        self._check(check_positive, "gamma")

    def value(self, x: Point, y: Point) -> Any:
        return np.exp(-self.gamma * squared_distance(x, y))

    def _log_value(self, t: Any) -> Any:
        return -self.gamma * t
