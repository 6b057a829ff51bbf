"""The hinge loss, of the support vector machine."""

import math
from dataclasses import dataclass

from nbkernels.losses.base import Loss


@dataclass(frozen=True)
class Hinge(Loss):
    """Definition: max(0, 1 - y f), for y of -1 or +1.

    It is the loss of the support vector machine. Its dual variable a has y a between 0 and 1.
    """

    classifies = True

    def value(self, y: float, f: float) -> float:
        return max(0.0, 1.0 - y * f)

    def derivative(self, y: float, f: float) -> float:
        return -y if y * f < 1 else 0.0

    def conjugate(self, y: float, u: float) -> float:
        return y * u if -1 <= y * u <= 0 else math.inf

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        # In y b, the dual is a parabola on [0, 1] with this slope at y a; if q is 0, a line.
        slope = 1.0 - y * f
        if q == 0:
            return y if slope > 0 else 0.0
        return y * min(max(y * a + slope / q, 0.0), 1.0)
