"""The Laplacian kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs import check_positive
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, l1_distance


@dataclass(frozen=True)
class Laplacian(Radial):
    """Definition: k(x, y) = exp(-gamma sum_k |x_k - y_k|).

    It uses the L1 distance. For the exponential of the Euclidean distance, use `Matern(nu=0.5)`.

    Args:
        gamma: The reciprocal of the length scale. It must be positive.
    """

    gamma: float = 1.0

    _power = 1  # The plain distance is L1.

    def __post_init__(self) -> None:
        self._check(check_positive, "gamma")

    def value(self, x: Point, y: Point) -> Any:
        return np.exp(-self.gamma * l1_distance(x, y))

    def _log_value(self, t: Any) -> Any:
        return -self.gamma * t
