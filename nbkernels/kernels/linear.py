"""The linear kernel."""

from dataclasses import dataclass
from typing import Any

from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, dot


@dataclass(frozen=True)
class Linear(Kernel):
    """Definition: k(x, y) = x . y"""

    def value(self, x: Point, y: Point) -> Any:
        return dot(x, y)
