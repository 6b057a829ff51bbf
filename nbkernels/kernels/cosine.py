"""The cosine kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point, dot, where


def _normalized(x: Point) -> Point:
    """Return x / |x|, or x itself if it is 0."""
    length = np.sqrt(dot(x, x))
    return as_point(x) / where(length > 0, length, 1.0)


@dataclass(frozen=True)
class Cosine(Kernel):
    """Definition: k(x, y) = x . y / (|x| |y|), and 0 if either point is 0."""

    def value(self, x: Point, y: Point) -> Any:
        return dot(_normalized(x), _normalized(y))
