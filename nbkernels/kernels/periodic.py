"""The periodic kernel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs.parameters import positive
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point, squared_distance


@dataclass(frozen=True)
class Periodic(Kernel):
    """Definition: k(x, y) = exp(-2 sum_k sin^2(pi (x_k - y_k) / period) / length_scale^2).

    It is a product over coordinates: the sine of the Euclidean distance would not be a kernel.
    """

    period: float = 1.0
    length_scale: float = 1.0

    def __post_init__(self) -> None:
        self._check(positive, "period", "length_scale")

    def value(self, x: Point, y: Point) -> Any:
        # The sum is a squared distance between points on circles, so no pair needs a sine.
        # Whole periods are taken off first, which is exact however large the points are.
        a, b = (np.fmod(as_point(p), self.period) * (math.pi / self.period) for p in (x, y))
        across = squared_distance(np.sin(a) * np.cos(a), np.sin(b) * np.cos(b))
        along = squared_distance(np.sin(a) ** 2, np.sin(b) ** 2)
        return np.exp(-2 / self.length_scale**2 * (across + along))
