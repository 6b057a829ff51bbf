"""Wendland's kernels: polynomials of the distance within a radius, and exactly 0 beyond it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.formula import symbols
from nbkernels._inputs.parameters import positive, whole
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point, squared_distance


@dataclass(frozen=True)
class Wendland(Kernel):
    """Definition: with r = min(|x - y| / radius, 1) and p = dimension // 2 + 2 smoothness + 1,

    (1 - r)^p                                       for smoothness 0,
    (1 - r)^p (1 + p r)                             for smoothness 1,
    (1 - r)^p (1 + p r + (p^2 - 1) r^2 / 3)         for smoothness 2.

    It has 2 `smoothness` continuous derivatives. It is positive definite in up to `dimension`
    columns, rounded up to an odd number, and refuses more.
    """

    radius: float = 1.0
    smoothness: int = 1
    dimension: int = 3

    def __post_init__(self) -> None:
        self._check(positive, "radius")
        self._check(lambda value, name: whole(value, name, 0), "smoothness")
        self._check(lambda value, name: whole(value, name, 1), "dimension")
        if self.smoothness > 2:
            raise ValueError(f"smoothness must be 0, 1 or 2, not {self.smoothness}")

    def value(self, x: Point, y: Point) -> Any:
        x, y = (symbols.narrow(as_point(point), self.dimension | 1) for point in (x, y))
        r = np.minimum(np.sqrt(squared_distance(x, y)) / self.radius, 1.0)
        p = self.dimension // 2 + 2 * self.smoothness + 1
        if self.smoothness == 0:
            return (1 - r) ** p
        slope = p if self.smoothness == 1 else p + (p * p - 1) / 3 * r
        return (1 - r) ** p * (1 + slope * r)
