"""The Gaussian, or radial basis function, kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs.parameters import positive
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, squared_distance


@dataclass(frozen=True)
class RBF(Radial):
    """Definition: k(x, y) = exp(-gamma |x - y|^2). For a width sigma, gamma is 1 / (2 sigma^2)."""

    gamma: float = 1.0

    def __post_init__(self) -> None:
        self._check(positive, "gamma")

    def value(self, x: Point, y: Point) -> Any:
        return np.exp(-self.gamma * squared_distance(x, y))

    def _log_value(self, t: Any) -> Any:
        return -self.gamma * t
