"""The linear kernel."""

from dataclasses import dataclass
from typing import Any

from nbkernels.kernels.isotropic import Isotropic
from nbkernels.kernels.points import Point, dot


@dataclass(frozen=True)
class Linear(Isotropic):
    """Definition: k(x, y) = x . y, the inner product."""

    def value(self, x: Point, y: Point) -> Any:
        return dot(x, y)

    def _squared_distance_at(self, t: Any) -> Any:
        return t
