"""The logistic loss.

Its dual step has no closed form. Write p = y a for the dual variable, which lies between 0 and 1.
The step moves p to the root s of  logit(s) + y f + q (s - p),  which Newton's method finds.
"""

import math
from dataclasses import dataclass

from nbkernels._compile import jitable
from nbkernels.losses.base import Loss

# Far from the root a step gains only about 1 in logit(s), and float64 holds logits down to -745.
_MAX_NEWTON_STEPS = 1000
# Convergence is quadratic, so the error after a step of this relative size is at rounding level.
_NEWTON_TOLERANCE = 1e-9


@jitable
def _sigmoid(t: float) -> float:
    """Return 1 / (1 + exp(-t)), without overflow for either sign of t."""
    decay = math.exp(-abs(t))
    numerator = 1.0 if t > 0 else decay
    return numerator / (1.0 + decay)


@jitable
def _root_below_half(margin: float, p: float, q: float) -> float:
    """Return the root s of logit(s) + margin + q (s - p), which must be at most 1/2.

    In t = logit(s) the function is increasing and, for t <= 0, convex. So Newton's method lands
    right of the root after one step, and then descends to it without overshooting.
    """
    # At the root, t = q p - margin - q s, and s lies between 0 and 1/2.
    upper_bound = min(q * p - margin, 0.0)
    t = upper_bound
    if 0 < p < 0.5:  # Late in a fit, the old value is already close.
        t = min(math.log(p / (1.0 - p)), upper_bound)
    for _ in range(_MAX_NEWTON_STEPS):
        s = _sigmoid(t)
        residual = t + margin + q * (s - p)
        slope = 1.0 + q * s * (1.0 - s)
        step = residual / slope
        t = min(t - step, upper_bound)
        if abs(step) < _NEWTON_TOLERANCE * max(1.0, abs(t)):
            break
    return _sigmoid(t)


@dataclass(frozen=True)
class Logistic(Loss):
    """Definition: log(1 + exp(-y f)), for y of -1 or +1.

    It is the loss of logistic regression, in which f is the log-odds that y is +1. Its dual
    variable a has y a between 0 and 1.
    """

    classifies = True
    smoothness = 0.25

    def value(self, y: float, f: float) -> float:
        # In this form, exp cannot overflow.
        return max(-y * f, 0.0) + math.log1p(math.exp(-abs(f)))

    def derivative(self, y: float, f: float) -> float:
        return -y * _sigmoid(-y * f)

    def conjugate(self, y: float, u: float) -> float:
        p = -y * u
        if not 0 <= p <= 1:
            return math.inf
        if p == 0 or p == 1:  # The limit of p log p at 0 is 0.
            return 0.0
        return p * math.log(p) + (1 - p) * math.log1p(-p)

    def dual_step(self, y: float, f: float, a: float, q: float) -> float:
        margin = y * f
        p = y * a
        # Solve for whichever of s and 1 - s is nearer zero, where floats are densest. The sign of
        # the function at s = 1/2 says which that is.
        if margin + q * (0.5 - p) >= 0:
            return y * _root_below_half(margin, p, q)
        return y * (1.0 - _root_below_half(-margin, 1.0 - p, q))
