"""The squared epsilon-insensitive loss."""

import math
from dataclasses import dataclass

from nbkernels._inputs import check_nonnegative
from nbkernels.losses.base import Loss


@dataclass(frozen=True)
class SquaredEpsilonInsensitive(Loss):
    """Definition: max(0, |y - f| - epsilon)^2.

    As in LIBLINEAR, it has no factor 1/2. Its dual variable has no bounds.

    Args:
        epsilon: The largest error that costs nothing, in the units of y. It must not be negative.
    """

    epsilon: float = 0.1

    smoothness = 2.0

    def __post_init__(self) -> None:
        self._check(check_nonnegative, "epsilon")

    def value(self, y: float, f: float) -> float:
        return max(0.0, abs(y - f) - self.epsilon) ** 2

    def derivative(self, y: float, f: float) -> float:
        return math.copysign(2.0 * max(0.0, abs(y - f) - self.epsilon), f - y)

    def conjugate(self, y: float, u: float) -> float:
        return y * u + self.epsilon * abs(u) + u * u / 4

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        # Soft-threshold the residual that the row would have with a = 0.
        residual = y - f + q * a
        return math.copysign(max(0.0, abs(residual) - self.epsilon) / (q + 0.5), residual)
