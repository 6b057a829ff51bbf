"""The polynomial kernel."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from nbkernels._inputs import check_integer, check_nonnegative, check_positive
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, dot


@dataclass(frozen=True)
class Polynomial(Kernel):
    """Definition: k(x, y) = (gamma x . y + coef0) ** degree.

    A negative `coef0` or a fractional degree would not give a kernel, and is refused.

    Args:
        degree: The degree of the polynomial, a whole number of at least 1.
        gamma: The factor on the inner product. It must be positive.
        coef0: The weight of the terms of lower degree. With 0 there are none.
    """

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 1.0

    _literal_fields = ("degree",)

    def __post_init__(self) -> None:
        self._check(partial(check_integer, least=1), "degree")
        self._check(check_positive, "gamma")
        self._check(check_nonnegative, "coef0")

    def value(self, x: Point, y: Point) -> Any:
        return (self.gamma * dot(x, y) + self.coef0) ** self.degree
