"""Greedy steps on a piecewise linear loss's dual, within one stored block of the Gram matrix."""

import math

import numpy as np

from nbkernels._compile.options import jit, jitable
from nbkernels._compile.pointers import address, aligned_bytes, call, keep_alive
from nbkernels._compile.scans import PADDING, scans
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels.solvers._dual import Box, kkt, offsets

_STEPS_EACH = 4  # The most steps for each variable.
_LEAST_STEPS = 2000
_LEAST_CURVATURE = 1e-12  # Of the diagonal. Equal points have none, and then step to a bound.


@jitable
def _room(box: Box, i: int, c: float, step: float) -> float:
    """Where a step in this direction must stop: at a bound, or at zero, where the slope changes."""
    if step > 0:
        return 0.0 if c < 0 else box.high[i]
    return 0.0 if c > 0 else box.low[i]


@jit
def solve_box(
    box: Box, K: Floats, c: Doubles, f: Doubles, paired: bool, share: float, least: float
) -> None:
    """Step until the violation has fallen to a share of what it is at f = K c, or to `least`.

    If `paired`, steps move two variables and keep sum(c); the second is the one that gains most
    (Fan, Chen and Lin, 2005). Slopes are held in K's float type, in units of the violation and
    about the intercept, so that float32 resolves them however far the solver has come.
    """
    size, padded = len(c), -(-len(c) // PADDING) * PADDING
    unit, centre = kkt(box, c, f, paired)
    if not least < unit < math.inf:
        return
    work = aligned_bytes(5 * padded * K.itemsize).view(K.dtype).reshape(5, padded)
    errors, up, down, diagonal, numbers = work[0], work[1], work[2], work[3], work[4]
    largest = 0.0
    for k in range(padded):
        errors[k], up[k], down[k], diagonal[k], numbers[k] = 0.0, -math.inf, -math.inf, 0.0, 0.0
    for k in range(size):
        rise, fall = offsets(box, k, c[k])
        errors[k], up[k], down[k] = (box.y[k] - f[k] - centre) / unit, rise / unit, fall / unit
        diagonal[k], largest = K[k, k], max(largest, abs(K[k, k]))
    flattest, goal = _LEAST_CURVATURE * (largest or 1.0), max(share, least / unit)
    update_pair, update_one, partner = scans(K.dtype)
    update, stride = update_pair if paired else update_one, size * K.itemsize

    i = j = 0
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
            break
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
