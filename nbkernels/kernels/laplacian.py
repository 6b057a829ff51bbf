"""The Laplacian kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs.parameters import positive
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, l1_distance


@dataclass(frozen=True)
class Laplacian(Radial):
    """Definition: k(x, y) = exp(-gamma sum_k |x_k - y_k|).

    The same with the Euclidean distance is `Matern(nu=0.5)`.
    """

    gamma: float = 1.0
    _power = 1

    def __post_init__(self) -> None:
        self._check(positive, "gamma")

    def value(self, x: Point, y: Point) -> Any:
        return np.exp(-self.gamma * l1_distance(x, y))

    def _log_value(self, t: Any) -> Any:
        return -self.gamma * t
