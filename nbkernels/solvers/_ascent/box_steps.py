"""Steps on a piecewise linear loss's dual, within one stored block of the Gram matrix.

Greedy steps on one or two variables do nearly all the work. On a block so badly conditioned that
they crawl, Newton steps on the free variables take over, as in an active-set method.
"""

import math

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.options import jit, jitable
from nbkernels._compile.pointers import address, aligned_bytes, call, keep_alive
from nbkernels._compile.scans import PADDING, scans
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels.solvers._dual import Box, kkt, offsets

_STEPS_EACH = 4  # The most steps for each variable.
_LEAST_STEPS = 2000
# A floor on a step's curvature, so that equal points step to a bound. It is a share of the least
# diagonal entry: with the largest, one far row would shorten every step.
_LEAST_CURVATURE = 1e-12
_WIDEST_DIAGONAL = 1e15  # The largest entry over the least that counts, so that float32 holds it.
_MOST_FREE = 200  # Variables for Newton's method, which takes their cube in operations.
_NEWTON_JITTER = 1e-13


@jitable
def _room(box: Box, i: int, c: float, step: float) -> float:
    """Where a step in this direction must stop: at a bound, or at zero, where the slope changes."""
    if step > 0:
        return 0.0 if c < 0 else box.high[i]
    return 0.0 if c > 0 else box.low[i]


@jit
def solve_box(
    box: Box, K: Floats, c: Doubles, f: Doubles, paired: bool, share: float, least: float
) -> bool:
    """Step until the violation has fallen to a share of what it is at f = K c, or to `least`.

    If `paired`, steps move two variables and keep sum(c); the second is the one that gains most
    (Fan, Chen and Lin, 2005). Slopes are held in K's float type, in units of the violation and
    about the intercept, so that float32 resolves them however far the solver has come.

    Returns whether the steps crawled: they ran out before they had halved the violation.
    """
    size, padded = len(c), -(-len(c) // PADDING) * PADDING
    unit, centre = kkt(box, c, f, paired)
    if not least < unit < math.inf:
        return False
    work = aligned_bytes(5 * padded * K.itemsize).view(K.dtype).reshape(5, padded)
    errors, up, down, diagonal, numbers = work[0], work[1], work[2], work[3], work[4]
    smallest, largest = math.inf, 0.0
    for k in range(padded):
        errors[k], up[k], down[k], diagonal[k], numbers[k] = 0.0, -math.inf, -math.inf, 0.0, 0.0
    for k in range(size):
        rise, fall = offsets(box, k, c[k])
        errors[k], up[k], down[k] = (box.y[k] - f[k] - centre) / unit, rise / unit, fall / unit
        diagonal[k], largest = K[k, k], max(largest, abs(K[k, k]))
        smallest = min(smallest, abs(K[k, k]) or math.inf)
    flattest = _LEAST_CURVATURE * (max(smallest, largest / _WIDEST_DIAGONAL) if largest else 1.0)
    goal = max(share, least / unit)
    update_pair, update_one, partner = scans(K.dtype)
    update, stride = update_pair if paired else update_one, size * K.itemsize

    i = j = 0
    crawled = False
    for _ in range(max(_STEPS_EACH * size, _LEAST_STEPS)):
        rows = address(K) + i * stride, address(K) + j * stride
        i = j = call(update, (size, errors, up, down, rows[0], rows[1], numbers))
        rise, fall, curvature = up[i] + errors[i], down[i] - errors[i], np.float64(diagonal[i])
        if paired:
            numbers[0], numbers[1], numbers[2] = rise, curvature, flattest
            j = call(partner, (size, errors, down, diagonal, address(K) + i * stride, numbers))
            violation, slope = numbers[0], rise + down[j] - errors[j]
            curvature += diagonal[j] - 2.0 * K[i, j]
        else:
            violation, slope = max(rise, fall), rise if rise > fall else -fall
        if not violation > goal or (paired and not slope > 0):
            crawled = False
            break
        crawled = violation > 0.5
        step = unit * slope / max(curvature, flattest)
        stop_i, stop_j = _room(box, i, c[i], step), _room(box, j, c[j], -step)
        step = math.copysign(min(abs(step), abs(stop_i - c[i])), step)
        if paired:
            step = min(step, c[j] - stop_j)
            c[j] = stop_j if step == c[j] - stop_j else c[j] - step
        c[i] = stop_i if step == stop_i - c[i] else c[i] + step
        for k in i, j:
            rise, fall = offsets(box, k, c[k])
            up[k], down[k] = rise / unit, fall / unit
        numbers[0], numbers[1] = step / unit, -step / unit
    keep_alive(K)
    return crawled


@jitable
def _newton_direction(
    box: Box, K: Doubles, c: Doubles, f: Doubles, free: Integers, paired: bool
) -> Doubles:
    """The change of the free variables that zeroes their slopes; zeros if rounding prevents it.

    If `paired`, the last of them makes up for the sum of the others. Along a direction with no
    curvature the change is huge, so that a bound is met.
    """
    count, last = len(free) - paired, free[-1]
    hessian, change = np.empty((count, count)), np.zeros(len(free))
    for a in range(count):
        i = free[a]
        change[a] = box.y[i] - f[i] - math.copysign(box.epsilon, c[i])
        if paired:
            change[a] -= box.y[last] - f[last] - math.copysign(box.epsilon, c[last])
        for b in range(a + 1):
            j = free[b]
            hessian[a, b] = K[i, j] + paired * (K[last, last] - K[i, last] - K[last, j])
        hessian[a, a] += _NEWTON_JITTER * (K[i, i] + paired * K[last, last]) + 1e-100
    if not lapack.factor_block(hessian):
        return np.zeros(len(free))
    row = change[:count].reshape(1, count)
    lapack.solve_from_right(row, hessian, True)
    lapack.solve_from_right(row, hessian, False)
    if paired:
        change[-1] = -change.sum()
    return change


@jit
def newton_steps(
    box: Box, K: Doubles, c: Doubles, start: Doubles, f: Doubles, paired: bool
) -> None:
    """Improve c in place, where f = K start, until the variables still free have no slope."""
    free = np.empty(len(c), np.int64)
    scores, previous = f.copy(), start.copy()
    for _ in range(_MOST_FREE):
        count = 0
        for i in range(len(c)):
            for j in range(len(c) if c[i] != previous[i] else 0):
                scores[j] += (c[i] - previous[i]) * K[i, j]
            previous[i] = c[i]
            if c[i] != 0 and box.low[i] < c[i] < box.high[i]:
                free[count] = i
                count += 1
                # The last enters the whole Hessian, so it should have the smallest K[i, i].
                if count > 1 and K[i, i] > K[free[count - 2], free[count - 2]]:
                    free[count - 2], free[count - 1] = i, free[count - 2]
        if not paired < count <= _MOST_FREE:
            return
        change = _newton_direction(box, K, c, scores, free[:count], paired)
        length, blocking = 1.0, -1
        for a in range(count):
            room = _room(box, free[a], c[free[a]], change[a]) - c[free[a]]
            if abs(room) < length * abs(change[a]):
                length, blocking = room / change[a], a
        for a in range(count):
            i = free[a]
            c[i] = _room(box, i, c[i], change[a]) if a == blocking else c[i] + length * change[a]
        if blocking < 0:
            return
