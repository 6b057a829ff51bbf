"""The identity, or white noise, kernel."""

from dataclasses import dataclass
from typing import Any

from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, l1_distance, where


@dataclass(frozen=True)
class Identity(Kernel):
    """Definition: k(x, y) = 1 if x equals y in every coordinate, else 0.

    It compares the points and not their row numbers, so its Gram matrix is the identity only if no
    row is repeated.
    """

    def value(self, x: Point, y: Point) -> Any:
        return where(l1_distance(x, y) == 0, 1.0, 0.0)
