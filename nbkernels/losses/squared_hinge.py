"""The squared hinge loss."""

import math
from dataclasses import dataclass

from nbkernels.losses.base import Loss


@dataclass(frozen=True)
class SquaredHinge(Loss):
    """Definition: max(0, 1 - y f)^2, for y of -1 or +1.

    As in LIBLINEAR, it has no factor 1/2. Its dual variable a has y a >= 0, with no upper bound.
    """

    classifies = True
    smoothness = 2.0

    def value(self, y: float, f: float) -> float:
        return max(0.0, 1.0 - y * f) ** 2

    def derivative(self, y: float, f: float) -> float:
        return -2.0 * y * max(0.0, 1.0 - y * f)

    def conjugate(self, y: float, u: float) -> float:
        return y * u + u * u / 4 if y * u <= 0 else math.inf

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        return y * max((1.0 - y * f + q * y * a) / (q + 0.5), 0.0)
