"""The polynomial kernel."""

from dataclasses import dataclass
from typing import Any

from nbkernels._inputs.parameters import nonnegative, positive, whole
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, dot


@dataclass(frozen=True)
class Polynomial(Kernel):
    """Definition: k(x, y) = (gamma x . y + coef0) ** degree.

    A negative `coef0` or a fractional degree would not give a kernel, and is refused.
    """

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        self._check(lambda value, name: whole(value, name, 1), "degree")
        self._check(positive, "gamma")
        self._check(nonnegative, "coef0")

    def value(self, x: Point, y: Point) -> Any:
        return (self.gamma * dot(x, y) + self.coef0) ** self.degree
