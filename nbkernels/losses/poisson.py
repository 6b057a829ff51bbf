"""The Poisson loss, for counts.

Its dual step has no closed form. The dual variable is y - m, where m > 0 is the expected count. The
step moves log m to the root t of  t + q exp(t) = f + q (y - a),  which Newton's method finds.
"""

import math
from dataclasses import dataclass

from nbkernels._compile import jitable
from nbkernels.losses.base import Loss

_MOST_NEWTON_STEPS = 100
# Convergence is quadratic, so the error after a step of this size is at rounding level.
_NEWTON_TOLERANCE = 1e-9
_LARGEST_LOG = 300.0  # A wild step is held here, so that its slope and its square stay finite.


@jitable
def _expected(f: float) -> float:
    return math.exp(min(f, _LARGEST_LOG))


@jitable
def _entropy(m: float) -> float:
    """Return m log m - m, whose limit at 0 is 0."""
    return m * (math.log(m) - 1.0) if m > 0 else 0.0


@jitable
def _root(s: float, q: float) -> float:
    """Return the root t of t + q exp(t) = s.

    The left side is increasing and convex, so from the right Newton's method never overshoots.
    """
    if q == 0:
        return s
    t = min(s, math.log(max(s + math.log(q), 1.0) / q))
    for _ in range(_MOST_NEWTON_STEPS):
        pull = q * math.exp(t)
        step = (t + pull - s) / (1.0 + pull)
        t -= step
        if abs(step) < _NEWTON_TOLERANCE:
            break
    return t


@dataclass(frozen=True)
class Poisson(Loss):
    """Definition: exp(f) - y f + y log y - y, for a count or a rate y that is not negative.

    That is half of the Poisson deviance. f is the logarithm of the expected count, and a model with
    this loss predicts exp(f). Its dual variable is at most y.
    """

    def value(self, y: float, f: float) -> float:
        if y == 0:
            return _expected(f)
        log_ratio = min(f, _LARGEST_LOG) - math.log(y)
        return y * (math.expm1(log_ratio) - log_ratio)  # This form does not cancel at large y.

    def derivative(self, y: float, f: float) -> float:
        return _expected(f) - y

    def conjugate(self, y: float, u: float) -> float:
        if y + u < 0:
            return math.inf
        if y == 0 or abs(u) > y / 2:
            return _entropy(y + u) - _entropy(y)
        return (y + u) * math.log1p(u / y) + u * (math.log(y) - 1.0)  # The same, not cancelling.

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        return y - _expected(_root(f + q * (y - a), q))
