"""The damped cosine kernel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.formula import symbols
from nbkernels._inputs import check_positive
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point, dot, l1_distance


@dataclass(frozen=True)
class DampedCosine(Kernel):
    """Definition: k(x, y) = exp(-|x - y| / length_scale) cos(2 pi (x - y) / period), on one column.

    It describes an oscillation whose phase drifts.

    Args:
        period: The distance from one peak to the next. It must be positive.
        length_scale: The distance over which the oscillation keeps its phase. It must be positive.
    """

    period: float = 1.0
    length_scale: float = 1.0

    def __post_init__(self) -> None:
        self._check(check_positive, "period", "length_scale")

    def value(self, x: Point, y: Point) -> Any:
        x = symbols.narrow(as_point(x), 1)
        y = symbols.narrow(as_point(y), 1)
        # As in `Periodic`, whole periods are taken off first, and each point has its own sines.
        angle_per_unit = 2 * math.pi / self.period
        a = np.fmod(x, self.period) * angle_per_unit
        b = np.fmod(y, self.period) * angle_per_unit
        cosine = dot(np.cos(a), np.cos(b)) + dot(np.sin(a), np.sin(b))
        return np.exp(-l1_distance(x, y) / self.length_scale) * cosine
