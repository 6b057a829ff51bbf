"""Wendland's kernels: polynomials of the distance within a radius, and exactly 0 beyond it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nbkernels._compile.formula import symbols
from nbkernels._inputs import check_integer, check_positive
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point, squared_distance


@dataclass(frozen=True)
class Wendland(Kernel):
    """Definition: k(x, y) = (1 - r)^p q(r), with r = min(|x - y| / radius, 1).

    Here p = dimension // 2 + 2 smoothness + 1, and the polynomial q is

        1                                for smoothness 0,
        1 + p r                          for smoothness 1,
        1 + p r + (p^2 - 1) r^2 / 3      for smoothness 2.

    Args:
        radius: The distance beyond which the kernel is exactly 0. It must be positive.
        smoothness: 0, 1 or 2. The kernel has twice that many continuous derivatives.
        dimension: The most columns that X may have, rounded up to an odd number. The kernel is not
            positive definite in more, and refuses them.
    """

    radius: float = 1.0
    smoothness: int = 1
    dimension: int = 3

    _literal_fields = "smoothness", "dimension"

    def __post_init__(self) -> None:
        self._check(check_positive, "radius")
        self._check(partial(check_integer, least=0), "smoothness")
        self._check(partial(check_integer, least=1), "dimension")
        if self.smoothness > 2:
            raise ValueError(f"smoothness must be 0, 1 or 2, not {self.smoothness}")

    def value(self, x: Point, y: Point) -> Any:
        max_columns = 2 * (self.dimension // 2) + 1
        x = symbols.narrow(as_point(x), max_columns)
        y = symbols.narrow(as_point(y), max_columns)
        t = squared_distance(x, y)
        r = np.minimum(np.sqrt(t) / self.radius, 1.0)
        p = self.dimension // 2 + 2 * self.smoothness + 1
        if self.smoothness == 0:
            return (1 - r) ** p
        if self.smoothness == 1:
            value = (1 - r) ** p * (1 + p * r)
        else:
            value = (1 - r) ** p * (1 + (p + (p * p - 1) / 3 * r) * r)

        def slope_in_t() -> Any:
            rest = p if self.smoothness == 1 else (p + 2) / 3 * (1 + (p - 1) * r)
            return -(p + 1) / (2 * self.radius * self.radius) * (1 - r) ** (p - 1) * rest

        return symbols.with_slope(value, t, slope_in_t)
