"""Dual ascent within one working set, on its Gram block alone. `sdca` defines the symbols."""

import math
from typing import NamedTuple

import numpy as np

from nbkernels._compile.options import jit, jit_extremes, jitable
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels.losses.base import Loss

_SHRINKAGE = 0.1  # A working set is left once its violation has fallen to this share.
_STEPS_EACH = 2  # Or after this many steps for each of its variables.
_LEAST_STEPS = 2000
_LEAST_CURVATURE = 1e-12  # Between equal points there is none; the step then runs to a bound.


class Box(NamedTuple):
    """A piecewise linear loss's dual: minimise c'Kc / 2 - y'c + epsilon |c|_1 within bounds."""

    y: Doubles
    low: Doubles
    high: Doubles
    epsilon: float


@jit_extremes
def slopes(box: Box, c: Doubles, f: Doubles, rise: Doubles, fall: Doubles) -> tuple[float, float]:
    """How fast the objective falls as each c rises, and as it falls; and the largest of each."""
    y, low, high, epsilon = box
    most_rise = most_fall = -math.inf
    for i in range(len(c)):
        now, error = c[i], y[i] - f[i]
        up = error - (epsilon if now >= 0 else -epsilon) if now < high[i] else -math.inf
        down = -error - (epsilon if now <= 0 else -epsilon) if now > low[i] else -math.inf
        rise[i], fall[i] = up, down
        most_rise, most_fall = max(most_rise, up), max(most_fall, down)
    return most_rise, most_fall


@jit_extremes
def _merits(
    rise: float, fall: Doubles, diagonal: Doubles, row: Floats, i: int, out: Doubles
) -> float:
    """What pairing each variable with variable i would gain, and the most."""
    best, own = 0.0, diagonal[i]
    for k in range(len(out)):
        slope = max(rise + fall[k], 0.0)
        merit = slope * slope / max(own + diagonal[k] - 2.0 * row[k], _LEAST_CURVATURE)
        out[k], best = merit, max(best, merit)
    return best


@jitable
def _position(values: Doubles, wanted: float) -> int:
    for k in range(len(values)):
        if values[k] == wanted:
            return k
    return 0


@jit
def solve_box(box: Box, K: Floats, c: Doubles, f: Doubles, paired: bool, tol: float) -> None:
    """Greedy steps on c and f = K c: in pairs that keep sum(c), if `paired`.

    The second of a pair is the one that gains most (Fan, Chen and Lin, 2005). A step stops at a
    bound, and at zero, where the slope changes.
    """
    size = len(c)
    rise, fall, diagonal, goal = np.empty(size), np.empty(size), np.empty(size), -1.0
    merits = np.empty(size)
    for k in range(size):
        diagonal[k] = K[k, k]
    for _ in range(max(_STEPS_EACH * size, _LEAST_STEPS)):
        most_rise, most_fall = slopes(box, c, f, rise, fall)
        violation = most_rise + most_fall if paired else max(most_rise, most_fall)
        goal = max(_SHRINKAGE * violation, tol / 2) if goal < 0 else goal
        if not violation > goal:
            return
        rising, falling = paired or most_rise >= most_fall, paired or most_rise < most_fall
        i = _position(rise, most_rise) if rising else 0
        if paired:
            j = _position(merits, _merits(most_rise, fall, diagonal, K[i], i, merits))
            slope, curvature = most_rise + fall[j], diagonal[i] + diagonal[j] - 2.0 * K[i, j]
        else:
            j = 0 if rising else _position(fall, most_fall)
            slope, curvature = violation, diagonal[i if rising else j]
        curvature = max(curvature, _LEAST_CURVATURE)
        ceiling, floor = 0.0 if c[i] < 0 else box.high[i], 0.0 if c[j] > 0 else box.low[j]
        step = min(
            slope / curvature,
            ceiling - c[i] if rising else math.inf,
            c[j] - floor if falling else math.inf,
        )
        if rising:
            c[i] = ceiling if step == ceiling - c[i] else c[i] + step
        if falling:
            c[j] = floor if step == c[j] - floor else c[j] - step
        up, down = step * rising, step * falling
        first, second = K[i], K[j]
        for k in range(size):
            f[k] += up * first[k] - down * second[k]


@jit
def gaps(
    loss: Loss, y: Doubles, C: Doubles, c: Doubles, f: Doubles, b: float
) -> tuple[float, float]:
    """The duality gap and the primal objective, both over lam."""
    gap = primal = 0.0
    for i in range(len(y)):
        value, dual = loss.value(y[i], f[i] + b), (1 - 1e-15) * c[i] / C[i]
        gap += C[i] * (value + loss.conjugate(y[i], -dual)) + c[i] * (f[i] + b)
        primal += C[i] * value + c[i] * f[i] / 2
    return gap, primal


@jit
def sweep(
    loss: Loss,
    y: Doubles,
    C: Doubles,
    K: Doubles,
    c: Doubles,
    f: Doubles,
    stiffness: float,
    order: Integers,
    sweeps: int,
) -> None:
    """Coordinate steps in the given order, on K + `stiffness`. f includes the intercept."""
    first = 0.0
    for _ in range(sweeps):
        moved = 0.0
        for i in order:
            curvature = K[i, i] + stiffness
            new = C[i] * loss.dual_step(y[i], f[i], c[i] / C[i], C[i] * curvature)
            change, c[i] = new - c[i], new
            moved += change * change * (curvature + 1 / C[i])
            for k in range(len(f) if change else 0):
                f[k] += change * (K[i, k] + stiffness)
        first = first or moved
        if moved <= _SHRINKAGE**2 * first:
            return
