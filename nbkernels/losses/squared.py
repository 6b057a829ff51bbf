"""The squared loss, of ridge regression."""

from dataclasses import dataclass

from nbkernels.losses.base import Loss


@dataclass(frozen=True)
class Squared(Loss):
    """Definition: (y - f)^2 / 2.

    It is the loss of ridge regression. Its dual variable is unbounded.
    """

    smoothness = 1.0

    def value(self, y: float, f: float) -> float:
        return (y - f) ** 2 / 2

    def derivative(self, y: float, f: float) -> float:
        return f - y

    def conjugate(self, y: float, u: float) -> float:
        return y * u + u * u / 2

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        return (y - f + q * a) / (1.0 + q)
