"""The Matern kernels of half-integer order."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs.parameters import positive
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, squared_distance


@dataclass(frozen=True)
class Matern(Radial):
    """Definition: with r = sqrt(2 nu) |x - y| / length_scale, k(x, y) is

    exp(-r)                      for nu = 0.5,
    (1 + r) exp(-r)              for nu = 1.5,
    (1 + r + r^2 / 3) exp(-r)    for nu = 2.5.
    """

    nu: float = 1.5
    length_scale: float = 1.0

    def __post_init__(self) -> None:
        self._check(positive, "nu", "length_scale")
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu}; RBF is the limit")

    def value(self, x: Point, y: Point) -> Any:
        r = math.sqrt(2 * self.nu) / self.length_scale * np.sqrt(squared_distance(x, y))
        if self.nu == 0.5:
            return np.exp(-r)
        r = np.minimum(r, 1000.0)  # The value is 0 long before; this keeps out infinity times 0.
        return (1 + r if self.nu == 1.5 else 1 + r * (1 + r / 3)) * np.exp(-r)

    def _log_value(self, t: Any) -> Any:
        r = np.minimum(math.sqrt(2 * self.nu) / self.length_scale * np.sqrt(t), 1e150)
        return np.log1p(r * ((self.nu > 1) + r * (self.nu > 2) / 3)) - r
