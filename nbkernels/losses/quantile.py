"""The quantile, or pinball, loss (Koenker and Bassett, 1978)."""

import math
from dataclasses import dataclass

from nbkernels._compile import InputError, jitable
from nbkernels._inputs import check_positive
from nbkernels.losses.base import Loss


@jitable
def _check_share(value: float, name: str) -> float:
    if check_positive(value, name) >= 1:
        raise InputError("{} must be below 1, not {}", name, value)
    return check_positive(value, name)


@dataclass(frozen=True)
class Quantile(Loss):
    """Definition: quantile (y - f) where y is above f, and (1 - quantile) (f - y) where it is not.

    Its dual variable lies between quantile - 1 and quantile.

    Args:
        quantile: The share of the targets that should lie below the prediction. It must be between
            0 and 1. With 0.5, the fit is the median.
    """

    quantile: float = 0.5

    def __post_init__(self) -> None:
        self._check(_check_share, "quantile")

    def value(self, y: float, f: float) -> float:
        return max(self.quantile * (y - f), (1.0 - self.quantile) * (f - y))

    def derivative(self, y: float, f: float) -> float:
        if f == y:
            return 0.0
        return 1.0 - self.quantile if f > y else -self.quantile

    def conjugate(self, y: float, u: float) -> float:
        return y * u if -self.quantile <= u <= 1.0 - self.quantile else math.inf

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        # Divide the residual that the row would have with a = 0 by q, and clip.
        residual = y - f + q * a
        if residual >= q * self.quantile:  # The bounds are tried first, since q may be 0.
            return self.quantile
        if residual <= q * (self.quantile - 1.0):
            return self.quantile - 1.0
        return residual / q
