"""The rational quadratic kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs.parameters import positive
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, squared_distance


@dataclass(frozen=True)
class RationalQuadratic(Radial):
    """Definition: k(x, y) = (1 + |x - y|^2 / (2 alpha length_scale^2)) ** -alpha."""

    alpha: float = 1.0
    length_scale: float = 1.0

    def __post_init__(self) -> None:
        self._check(positive, "alpha", "length_scale")

    def value(self, x: Point, y: Point) -> Any:
        spread = 2 * self.alpha * self.length_scale**2
        return np.exp(-self.alpha * np.log1p(squared_distance(x, y) / spread))

    def _log_value(self, t: Any) -> Any:
        return -self.alpha * np.log1p(t / (2 * self.alpha * self.length_scale**2))
