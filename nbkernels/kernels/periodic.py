"""The periodic kernel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs import check_positive
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point, squared_distance


@dataclass(frozen=True)
class Periodic(Kernel):
    """Definition: k(x, y) = exp(-2 sum_k sin^2(pi (x_k - y_k) / period) / length_scale^2).

    It is a product over coordinates: the sine of the Euclidean distance would not be a kernel.

    Args:
        period: The distance after which the kernel repeats, in each coordinate. It must be
            positive.
        length_scale: The smoothness within one period: the smaller, the narrower each peak. It has
            no units, and must be positive.
    """

    period: float = 1.0
    length_scale: float = 1.0

    def __post_init__(self) -> None:
        self._check(check_positive, "period", "length_scale")

    def value(self, x: Point, y: Point) -> Any:
        # Whole periods are taken off first, which is exact however large the points are.
        angle_per_unit = math.pi / self.period
        a = np.fmod(as_point(x), self.period) * angle_per_unit
        b = np.fmod(as_point(y), self.period) * angle_per_unit
        # sin^2(a - b) is the squared distance between (sin a cos a, sin^2 a) and the like point
        # for b. So sines are needed only for each point, and not for each pair.
        horizontal = squared_distance(np.sin(a) * np.cos(a), np.sin(b) * np.cos(b))
        vertical = squared_distance(np.sin(a) ** 2, np.sin(b) ** 2)
        return np.exp(-2 / self.length_scale**2 * (horizontal + vertical))
