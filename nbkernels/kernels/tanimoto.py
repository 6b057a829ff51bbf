"""The Tanimoto kernel, for fingerprints and sets."""

from dataclasses import dataclass
from typing import Any

from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, dot, where


@dataclass(frozen=True)
class Tanimoto(Kernel):
    """Definition: k(x, y) = x . y / (|x|^2 + |y|^2 - x . y), and 1 if both points are 0.

    On zeros and ones, this is the size of the intersection over the size of the union.
    """

    def value(self, x: Point, y: Point) -> Any:
        intersection = dot(x, y)
        union = dot(x, x) + dot(y, y) - intersection
        both_empty = union == 0
        return where(both_empty, 1.0, intersection) / where(both_empty, 1.0, union)
