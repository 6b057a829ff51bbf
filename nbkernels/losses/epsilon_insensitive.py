"""The epsilon-insensitive loss, of support vector regression."""

import math
from dataclasses import dataclass

from nbkernels._inputs.parameters import nonnegative
from nbkernels.losses.base import Loss


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """Definition: max(0, |y - f| - epsilon)."""

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        self._check(nonnegative, "epsilon")

    def value(self, y: float, f: float) -> float:
        return max(0.0, abs(y - f) - self.epsilon)

    def derivative(self, y: float, f: float) -> float:
        return math.copysign(1.0, f - y) if abs(y - f) > self.epsilon else 0.0

    def conjugate(self, y: float, u: float) -> float:
        return y * u + self.epsilon * abs(u) if abs(u) <= 1 else math.inf

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        pull = y - f + q * a
        excess = abs(pull) - self.epsilon
        if excess <= 0:
            return 0.0
        return math.copysign(excess / q if excess < q else 1.0, pull)
