"""The Matern kernels of half-integer order."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.formula.symbols import with_slope
from nbkernels._inputs import check_positive
from nbkernels.kernels.isotropic import Radial
from nbkernels.kernels.points import Point, squared_distance

# The value has underflowed to 0 well before this r. Without a cap, p(r) exp(-r) could be inf * 0.
_MAX_R = 1000.0
# The logarithm does not underflow, so there r is capped only to keep r^2 finite.
_MAX_R_IN_LOG = 1e150


@dataclass(frozen=True)
class Matern(Radial):
    """Definition: k(x, y) = p(r) exp(-r), with r = sqrt(2 nu) |x - y| / length_scale.

    The polynomial p depends on the order nu:

        1                    for nu = 0.5,
        1 + r                for nu = 1.5,
        1 + r + r^2 / 3      for nu = 2.5.

    Args:
        nu: The smoothness: 0.5, 1.5 or 2.5. A Gaussian process with this covariance has nu - 0.5
            derivatives. `RBF` is the limit as nu grows.
        length_scale: The distance over which points are correlated. It must be positive.
    """

    nu: float = 1.5
    length_scale: float = 1.0

    _literal_fields = ("nu",)

    def __post_init__(self) -> None:
        self._check(check_positive, "nu", "length_scale")
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu}; RBF is the limit")

    def value(self, x: Point, y: Point) -> Any:
        rate = math.sqrt(2 * self.nu) / self.length_scale
        t = squared_distance(x, y)
        r = rate * np.sqrt(t)
        if self.nu == 0.5:
            return np.exp(-r)
        r = np.minimum(r, _MAX_R)
        decay = np.exp(-r)
        if self.nu == 1.5:
            return with_slope((1 + r) * decay, t, lambda: -rate * rate / 2 * decay)
        value = (1 + r * (1 + r / 3)) * decay
        return with_slope(value, t, lambda: -rate * rate / 6 * ((1 + r) * decay))

    def _log_value(self, t: Any) -> Any:
        r = np.minimum(math.sqrt(2 * self.nu) / self.length_scale * np.sqrt(t), _MAX_R_IN_LOG)
        # p(r) = 1 + linear r + quadratic r^2 / 3, so that one array expression serves every order.
        linear = 1.0 if self.nu >= 1.5 else 0.0
        quadratic = 1.0 if self.nu == 2.5 else 0.0
        return np.log1p(r * (linear + r * quadratic / 3)) - r
