"""The logistic loss."""

import math
from dataclasses import dataclass

from nbkernels._compile.options import jitable
from nbkernels.losses.base import Loss


@jitable
def _sigmoid(t: float) -> float:
    small = math.exp(-abs(t))
    return (1.0 if t > 0 else small) / (1.0 + small)


@jitable
def _small_share(margin: float, share: float, q: float) -> float:
    """The root s <= 1/2 of logit(s) + margin + q (s - share).

    In t = logit(s) the function is increasing and, for t <= 0, convex. So Newton's method lands
    right of the root after one step, and then descends to it without overshooting.
    """
    ceiling = min(q * share - margin, 0.0)
    t = min(math.log(share / (1.0 - share)), ceiling) if 0 < share < 0.5 else ceiling
    for _ in range(1000):  # Far from the root, a step gains about 1 in t.
        s = _sigmoid(t)
        step = (t + margin + q * (s - share)) / (1.0 + q * s * (1.0 - s))
        t = min(t - step, ceiling)
        if abs(step) < 1e-9 * max(1.0, abs(t)):
            break
    return _sigmoid(t)


@dataclass(frozen=True)
class Logistic(Loss):
    """Definition: log(1 + exp(-y f)), for y of -1 or +1."""

    classifies = True
    smoothness = 0.25

    def value(self, y: float, f: float) -> float:
        return max(-y * f, 0.0) + math.log1p(math.exp(-abs(f)))

    def derivative(self, y: float, f: float) -> float:
        return -y * _sigmoid(-y * f)

    def conjugate(self, y: float, u: float) -> float:
        p = -y * u
        if not 0 <= p <= 1:
            return math.inf
        return p * math.log(p) + (1 - p) * math.log1p(-p) if 0 < p < 1 else 0.0

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        # The new share s = y b solves logit(s) + y f + q (s - y a) = 0. Solve for whichever of s
        # and 1 - s is nearer zero, where floats are densest.
        margin, share = y * f, y * a
        if margin + q * (0.5 - share) >= 0:
            return y * _small_share(margin, share, q)
        return y * (1.0 - _small_share(-margin, 1.0 - share, q))
