"""The epsilon-insensitive loss, of support vector regression."""

import math
from dataclasses import dataclass

from nbkernels._inputs import check_nonnegative
from nbkernels.losses.base import Loss


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """Definition: max(0, |y - f| - epsilon).

    It is the loss of support vector regression. Its dual variable lies between -1 and 1.

    Args:
        epsilon: The largest error that costs nothing, in the units of y. It must not be negative.
            With 0, this is the absolute loss.
    """

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        self._check(check_nonnegative, "epsilon")

    def value(self, y: float, f: float) -> float:
        return max(0.0, abs(y - f) - self.epsilon)

    def derivative(self, y: float, f: float) -> float:
        return math.copysign(1.0, f - y) if abs(y - f) > self.epsilon else 0.0

    def conjugate(self, y: float, u: float) -> float:
        return y * u + self.epsilon * abs(u) if abs(u) <= 1 else math.inf

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        # Soft-threshold the residual that the row would have with a = 0, divide by q, and clip.
        residual = y - f + q * a
        excess = abs(residual) - self.epsilon
        if excess <= 0:
            return 0.0
        magnitude = excess / q if excess < q else 1.0  # Compared first, since q may be 0.
        return math.copysign(magnitude, residual)
