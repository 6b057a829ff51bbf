"""Huber's loss, for regression with outliers."""

import math
from dataclasses import dataclass

from nbkernels._inputs import check_positive
from nbkernels.losses.base import Loss


@dataclass(frozen=True)
class Huber(Loss):
    """Definition: r^2 / 2 where r = |y - f| is at most delta, and delta (r - delta / 2) beyond.

    No row pulls on the fit harder than one whose error is delta. Its dual variable lies between
    -delta and delta.

    Args:
        delta: The error beyond which a row counts as an outlier, in the units of y. It must be
            positive. 1.35 times the noise's standard deviation is the usual choice.
    """

    delta: float = 1.35

    smoothness = 1.0

    def __post_init__(self) -> None:
        self._check(check_positive, "delta")

    def value(self, y: float, f: float) -> float:
        error = abs(y - f)
        clipped = min(error, self.delta)
        return clipped * (error - clipped / 2)

    def derivative(self, y: float, f: float) -> float:
        return min(max(f - y, -self.delta), self.delta)

    def conjugate(self, y: float, u: float) -> float:
        return y * u + u * u / 2 if abs(u) <= self.delta else math.inf

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        # The squared loss's step, clipped.
        return min(max((y - f + q * a) / (1.0 + q), -self.delta), self.delta)
