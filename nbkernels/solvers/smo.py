"""Sequential minimal optimisation (Platt, 1998), in working sets and with shrinking.

The dual of the hinge loss, and that of the epsilon-insensitive loss, is a quadratic in a `Box`:

    maximise  y' c - epsilon |c|_1 - c' K c / 2,  where low <= c <= high.

An intercept adds the constraint sum(c) = 0. With f = K c, the dual's slope as c_i rises is
rise_i = y_i - f_i -+ epsilon, and as it falls, fall_i = f_i - y_i -+ epsilon. A slope is minus
infinity where a bound forbids the move. The *violation* of the KKT conditions is
max(rise) + max(fall) with an intercept, and otherwise the larger of the two.

Step: raise the c_i with the steepest slope, and lower by as much the c_j with which that gains most
(Fan, Chen and Lin, 2005). Without an intercept, move c_i alone, in either direction. If the box
keeps |c|_1, as in `nu_svm.py`, the pair must lie on one *side* of zero, and the sides take turns.

Iteration: choose a *working set* of the worst violators (Joachims, 1999), compute its block of K,
and take many steps within that. On a block so badly conditioned that they crawl, Newton steps on
the free variables take over, as in an active-set method. One product then updates all of f.

Round: iterations run on the *active* variables until those meet the tolerance. Now and then,
variables that are far from violating are set aside, which is called shrinking. A fresh f then shows
whether they meet the tolerance too; if not, the next round starts with every variable active.
Blocks and products are in float32 while their error is below the tolerance. A small problem is in
float64, and stops at the very step where `small_svm.py` would. So its answer does not depend on
whether the form of its input lets it take that shortcut.

Pool: with many variables, the iterations run on a few thousand of the worst violators at a time,
and only then does one product update the rest of f. So a variable that moves several times costs
one column of K. f is then always up to date, but for a bounded *drift* from rounding. The check
computes it afresh for those variables alone that could violate, given the drift.

Stop: when the violation, on a freshly computed f, is at most tol, as in LIBSVM.

Cost: up to 1,024 n kernel values an iteration. Memory is linear in n, but for a cache of rows if
the kernel is costly.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbkernels._compile import address, aligned_bytes, call, jitable, keep_alive, lapack, njit
from nbkernels._compile.simd.scans import PADDING, scans
from nbkernels._inputs import Bytes, Doubles, Floats, Integers
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Control,
    Result,
    count_stalls,
    new_result,
    new_stall_counter,
)
from nbkernels.linalg.vectors import put
from nbkernels.pairwise.row_cache import RowCache, multiply_cached_columns, row_cache
from nbkernels.solvers._dual import (
    SMALL_ROWS,
    Box,
    box_of,
    dual_slopes,
    epsilon_of,
    gap_and_primal,
    kkt_violation,
    product_error,
    slope_offsets,
)

if TYPE_CHECKING:
    from nbkernels.linalg.operator import GramOperator
    from nbkernels.losses.base import Loss
    from nbkernels.solvers._problem import Problem

# Steps. A block is given so many for each variable, or the least number if that is more. Beyond
# that, a new working set or Newton's method is likely to gain more.
_STEPS_PER_VARIABLE = 4
_LEAST_STEPS = 2000
# A single variable that has had a step, and violates again, is coupled to others. Its step then
# overshoots by this factor, as in successive over-relaxation, which saves a third of all steps.
_OVER_RELAXATION = 1.45
_CRAWL = 0.5  # The steps have crawled if they run out with this share of the violation still left.
# A floor on a step's curvature, so that equal points step to a bound. It is a share of the least
# diagonal entry: with the largest, one far row would shorten every step.
_LEAST_CURVATURE = 1e-12
_WIDEST_DIAGONAL = 1e15  # The largest entry over the least that counts, so that float32 holds it.
_MOST_FREE = 200  # Variables for Newton's method, which takes their cube in operations.
# Added to the Hessian's diagonal, so that a singular one has a factor: a share of K's diagonal, and
# a constant in case that is zero.
_RELATIVE_JITTER = 1e-13
_LEAST_JITTER = 1e-100

# Working sets.
_WORKING_SET = 1024  # Variables: enough for a fast product, while their block stays in cache.
_SET_GAIN = 0.1  # A set is left at this share of its violation, since others are then worse off.
_BLOCK_ERROR = 4  # In tols: the worst error allowed of a float32 block. Steps seldom come near it.
# Shrinking copies the rows' features. So it is tried only every few iterations, and done only if it
# leaves less than this share of the variables.
_SHRINK_EVERY = 3
_SHRINK_TO = 0.8

# Pools. A larger one takes fewer iterations, each of which costs more.
_POOL_SHARE = 1 / 24  # Of the variables, within these two limits.
_LEAST_POOL = 4 * _WORKING_SET
_MOST_POOL = 32 * _WORKING_SET
_POOLED_FROM = 3 * _LEAST_POOL  # Variables.
_POOL_GAIN = 0.4  # A pool is left at this share of the violation,
_POOL_TURNS = 2  # or once its working sets could have held each variable so many times.
_FLOAT64_ERROR = 1e-15  # Of an entry of K, as a share of the largest.

# Checks on a fresh f.
MARGIN = 0.9  # Steps aim at this share of tol, so that the check usually passes at once.
_STALL_GAIN = 0.9  # A check improves on the best if its violation is below this share of that one.
_FLOAT32_STALLS = 1  # Checks in a row that may fail to, before float32 is blamed.
_MOST_STALLS = 6  # The same, before rounding is taken to allow no more.


# Steps within a block


@jitable(inline=True)
def _step_limit(c: float, low: float, high: float, direction: float) -> float:
    """Where c must stop in this direction: at a bound, or at zero, where the slope changes."""
    if direction > 0:
        return 0.0 if c < 0 else high
    return 0.0 if c > 0 else low


@jitable
def _curvature_floor(block: Floats) -> float:
    """The least curvature that a step is taken to have."""
    smallest = math.inf
    largest = 0.0
    for k in range(len(block)):
        entry = abs(block[k, k])
        if entry != 0:
            smallest = min(smallest, entry)
            largest = max(largest, entry)
    if largest == 0:
        return _LEAST_CURVATURE
    return _LEAST_CURVATURE * max(smallest, largest / _WIDEST_DIAGONAL)


@jitable(inline=True)
def _set_offsets(
    offsets: Floats,
    k: int,
    c: float,
    low: float,
    high: float,
    epsilon: float,
    scale: float,
    has_sides: bool,
) -> None:
    """Write variable k's `slope_offsets`. With sides, a move below zero belongs to the second."""
    up, down = slope_offsets(c, low, high, epsilon)
    rises_below = has_sides and c < 0
    falls_below = has_sides and c <= 0
    offsets[0, k] = -math.inf if rises_below else up * scale
    offsets[1, k] = -math.inf if falls_below else down * scale
    offsets[2, k] = up * scale if rises_below else -math.inf
    offsets[3, k] = down * scale if falls_below else -math.inf


@njit
def greedy_steps(
    box: Box, block: Floats, c: Doubles, f: Doubles, fit_intercept: bool, gain: float, tol: float
) -> bool:
    """Step until the violation has fallen to the share `gain` of its first value, or to `tol`.

    `block` is K on the variables c, which are updated in place. f holds their predictions at the
    start, and is not changed. Returns whether the steps crawled.
    """
    unit, intercept = kkt_violation(box, c, f, fit_intercept)
    if not tol < unit < math.inf:
        return False
    low = box.low
    high = box.high
    epsilon = epsilon_of(box, c, f)
    n_sides = 2 if box.keeps_norm else 1
    per_unit = 1 / unit
    goal = max(gain, tol / unit)
    least_curvature = _curvature_floor(block)

    # The slopes are rise = up + errors and fall = down - errors. They are held in the block's float
    # type, about the intercept and in units of the first violation, so that float32 resolves them
    # however far the solver has come.
    size = len(c)
    padded = (size + PADDING - 1) // PADDING * PADDING
    work = np.empty((7, padded), block.dtype)
    errors = work[0]
    diagonal = work[1]
    scalars = work[2]  # The arguments and results of the scans, which take only addresses.
    offsets = work[3:]  # `up` and `down` for the first side, and then for the second.
    for k in range(padded):
        errors[k] = 0.0
        for row in range(4):
            offsets[row, k] = -math.inf  # So that the padding is never chosen.
        diagonal[k] = 0.0
        scalars[k] = 0.0
    for k in range(size):
        errors[k] = (box.y[k] - f[k] - intercept) / unit
        _set_offsets(offsets, k, c[k], low[k], high[k], epsilon, per_unit, box.keeps_norm)
        diagonal[k] = block[k, k]

    update_pair, update_one, find_partner = scans(block.dtype)
    update = update_pair if fit_intercept else update_one
    row_bytes = size * block.itemsize
    i = 0
    j = 0
    side = 0
    n_settled = 0  # Of the sides, in a row.
    crawled = False
    for _ in range(max(_STEPS_PER_VARIABLE * size, _LEAST_STEPS)):
        side = n_sides - 1 - side
        up = address(offsets) + 2 * side * padded * work.itemsize
        down = up + padded * work.itemsize
        # One scan subtracts the last step from the errors, and finds the steepest variable.
        row_i = address(block) + i * row_bytes
        row_j = address(block) + j * row_bytes
        i = call(update, (size, errors, up, down, row_i, row_j, scalars))
        rise = offsets[2 * side, i] + errors[i]
        curvature = np.float64(diagonal[i])
        if fit_intercept:
            scalars[0] = rise
            scalars[1] = curvature
            scalars[2] = least_curvature
            row_i = address(block) + i * row_bytes
            j = call(find_partner, (size, errors, down, diagonal, row_i, scalars))
            violation = scalars[0]
            slope = rise + offsets[2 * side + 1, j] - errors[j]
            curvature += diagonal[j] - 2.0 * block[i, j]
        else:
            j = i
            fall = offsets[1, i] - errors[i]
            violation = max(rise, fall)
            slope = rise if rise > fall else -fall
        if not violation > goal or (fit_intercept and not slope > 0):
            n_settled += 1
            if n_settled == n_sides:
                crawled = False
                break
            scalars[0] = 0.0
            scalars[1] = 0.0
            continue
        n_settled = 0
        crawled = violation > _CRAWL

        # Go to the top of the parabola, or to a limit. That is assigned, so as to meet it exactly.
        step = unit * slope / max(curvature, least_curvature)
        if not fit_intercept and c[i] != 0:
            step *= _OVER_RELAXATION
        limit_i = _step_limit(c[i], low[i], high[i], step)
        step = math.copysign(min(abs(step), abs(limit_i - c[i])), step)
        if fit_intercept:
            limit_j = _step_limit(c[j], low[j], high[j], -step)
            step = min(step, c[j] - limit_j)
            c[j] = limit_j if step == c[j] - limit_j else c[j] - step
        c[i] = limit_i if step == limit_i - c[i] else c[i] + step

        for k in (i, j):
            _set_offsets(offsets, k, c[k], low[k], high[k], epsilon, per_unit, box.keeps_norm)
        scalars[0] = step * per_unit
        scalars[1] = -step * per_unit
    keep_alive((block, work))
    return crawled


@jitable(inline=True)
def _is_free(box: Box, i: int, c: float) -> bool:
    """Whether the dual is smooth at c_i: it is not at a bound, nor at the kink at zero."""
    return c != 0 and box.low[i] < c < box.high[i]


@jitable
def _anchors(box: Box, block: Doubles, c: Doubles, free: Integers) -> Integers:
    """For each free variable, the place in `free` of the one that makes up for its change.

    That enters the whole Hessian, so it is the one on its side with the smallest diagonal.
    """
    anchors = np.empty(len(free), np.int64)
    for a, i in enumerate(free):
        anchors[a] = -1
        for b, j in enumerate(free):
            if box.keeps_norm and (c[i] > 0) != (c[j] > 0):
                continue
            if anchors[a] < 0 or block[j, j] < block[free[anchors[a]], free[anchors[a]]]:
                anchors[a] = b
    return anchors


@jitable
def _newton_direction(
    box: Box, block: Doubles, c: Doubles, f: Doubles, free: Integers, fit_intercept: bool
) -> Doubles:
    """The change of the free variables that zeroes their slopes; zeros if rounding prevents it.

    With an intercept, each moves against its *anchor*, whose own row of the system is empty.
    Along a direction with no curvature the change is huge, so that a bound is met.
    """
    count = len(free)
    anchors = _anchors(box, block, c, free)
    hessian = np.empty((count, count))
    change = np.zeros(count)  # It holds the gradient until the solve.
    for a, i in enumerate(free):
        p = free[anchors[a]]
        change[a] = box.y[i] - f[i] - math.copysign(box.epsilon, c[i])
        scale = block[i, i]
        if fit_intercept:
            change[a] -= box.y[p] - f[p] - math.copysign(box.epsilon, c[p])
            scale += block[p, p]
        for b in range(a + 1):
            j = free[b]
            q = free[anchors[b]]
            hessian[a, b] = block[i, j]
            if fit_intercept:
                hessian[a, b] = (block[i, j] - block[p, j]) - (block[i, q] - block[p, q])
        hessian[a, a] += _RELATIVE_JITTER * scale + _LEAST_JITTER
    if not lapack.factor_block(hessian):
        return np.zeros(count)
    row = change.reshape(1, count)
    lapack.solve_from_right(row, hessian, True)
    lapack.solve_from_right(row, hessian, False)
    if fit_intercept:
        for a in range(count):
            if anchors[a] != a:
                change[anchors[a]] -= change[a]
    return change


@njit(late_returns=None)
def newton_steps(
    box: Box, block: Doubles, c: Doubles, c_before: Doubles, f_before: Doubles, fit_intercept: bool
) -> None:
    """Improve c in place, until the variables that are still free have no slope.

    `f_before` holds the predictions at the coefficients `c_before`. A step that meets a limit stops
    there, and so leaves the next with one free variable fewer.
    """
    free = np.empty(len(c), np.int64)
    f = f_before.copy()
    previous = c_before.copy()
    for _ in range(_MOST_FREE):
        # Bring f up to date, and list the free variables.
        count = 0
        for i in range(len(c)):
            if c[i] != previous[i]:
                for j in range(len(c)):
                    f[j] += (c[i] - previous[i]) * block[i, j]
                previous[i] = c[i]
            if _is_free(box, i, c[i]):
                free[count] = i
                count += 1
        if not 0 < count <= _MOST_FREE:
            return

        change = _newton_direction(box, block, c, f, free[:count], fit_intercept)
        length = 1.0
        blocking = -1
        for a in range(count):
            i = free[a]
            room = _step_limit(c[i], box.low[i], box.high[i], change[a]) - c[i]
            if abs(room) < length * abs(change[a]):
                length = room / change[a]
                blocking = a
        for a in range(count):
            i = free[a]
            if a == blocking:
                c[i] = _step_limit(c[i], box.low[i], box.high[i], change[a])
            else:
                c[i] += length * change[a]
        if blocking < 0:
            return


# Working sets


@njit
def _keep_half(last_set: Integers, box: Box, c: Doubles, chosen: Integers) -> int:
    """Fill up to half of `chosen` from the last set, and return how many entries that took.

    Free variables are preferred, and then the newest. Without this overlap, successive sets would
    undo each other's work.
    """
    is_kept = np.zeros(len(last_set), np.bool_)
    room = len(chosen) // 2
    for wants_free in (True, False):
        for k in range(len(last_set) - 1, -1, -1):
            i = last_set[k]
            if room > 0 and _is_free(box, i, c[i]) == wants_free:
                is_kept[k] = True
                room -= 1
    used = 0
    for k in range(len(last_set)):  # In the same order, so that position still tells age.
        if is_kept[k]:
            chosen[used] = last_set[k]
            used += 1
    return used


@njit
def _add_steepest(slopes: Doubles, count: int, chosen: Integers, used: int) -> int:
    """Append to `chosen[:used]` up to `count` other variables, of the highest finite slopes.

    Returns the new length. Overwrites the slopes of those already chosen with minus infinity.
    """
    if count == 0:
        return used
    for i in chosen[:used]:
        slopes[i] = -math.inf
    heap = chosen[used : used + count]  # The steepest so far, with the least of them at the root.
    size = 0
    for i in range(len(slopes)):
        slope = slopes[i]
        if size < count and slope > -math.inf:  # Add it as a leaf, and sift it up.
            place = size
            size += 1
            while place > 0:
                parent = (place - 1) // 2
                if slopes[heap[parent]] <= slope:
                    break
                heap[place] = heap[parent]
                place = parent
            heap[place] = i
        elif size == count and slope > slopes[heap[0]]:  # Replace the root, and sift it down.
            place = 0
            while 2 * place + 1 < size:
                child = 2 * place + 1
                if child + 1 < size and slopes[heap[child + 1]] < slopes[heap[child]]:
                    child += 1
                if slopes[heap[child]] >= slope:
                    break
                heap[place] = heap[child]
                place = child
            heap[place] = i
    return used + size


@njit
def _next_working_set(
    last_set: Integers, box: Box, c: Doubles, rise: Doubles, fall: Doubles, size: int
) -> Integers:
    """Choose `size` variables: half from the last set, and the steepest others each way.

    Overwrites some entries of `rise` and `fall` with minus infinity.
    """
    if len(c) <= size:
        return np.arange(len(c))
    chosen = np.empty(size, np.int64)
    used = _keep_half(last_set, box, c, chosen)
    used = _add_steepest(rise, (size - used) // 2, chosen, used)
    used = _add_steepest(fall, size - used, chosen, used)
    return chosen[:used]


@njit
def _may_violate(rise: Doubles, fall: Doubles, most_rise: float, most_fall: float) -> Integers:
    """The variables that could now be half of a violating pair. Shrinking keeps only these."""
    kept = np.empty(len(rise), np.int64)
    count = 0
    for i in range(len(rise)):
        if rise[i] + most_fall > 0 or fall[i] + most_rise > 0:
            kept[count] = i
            count += 1
    return kept[:count]


@njit
def _renumbered(chosen: Integers, kept: Integers, size: int) -> Integers:
    """The places of the chosen variables among those `kept` out of `size`, leaving out the rest."""
    place = np.full(size, -1)
    for k in range(len(kept)):
        place[kept[k]] = k
    result = np.empty(len(chosen), np.int64)
    count = 0
    for i in chosen:
        if place[i] >= 0:
            result[count] = place[i]
            count += 1
    return result[:count]


# The loop


class _CachedGram(NamedTuple):
    """The whole matrix, a cache of its rows, and whether its products must be exact."""

    K: GramOperator
    cache: RowCache
    exact: bool


class _Active(NamedTuple):
    """The problem on the variables that have not been set aside."""

    rows: Integers  # Their places in the whole problem.
    K: GramOperator
    box: Box
    c: Doubles
    f: Doubles


@jitable
def _part_of(box: Box, rows: Integers) -> Box:
    return Box(box.y[rows], box.low[rows], box.high[rows], box.epsilon, box.keeps_norm)


@jitable
def _shrunk(active: _Active, kept: Integers) -> _Active:
    return _Active(
        rows=active.rows[kept],
        K=active.K.restricted(kept),
        box=_part_of(active.box, kept),
        c=active.c[kept],
        f=active.f[kept],
    )


@jitable
def _multiply_columns(
    whole: _CachedGram,
    part: GramOperator,
    rows: Integers,
    columns: Integers,
    weights: Doubles,
    parallel: bool,
) -> Doubles:
    """Return part[:, columns] @ weights, where `part` is these rows and columns of the whole."""
    used = np.flatnonzero(weights)
    if len(used) == 0:
        return np.zeros(part.size)
    return multiply_cached_columns(
        whole.cache, whole.K, part, rows, weights[used], columns[used], whole.exact, parallel
    )


@jitable
def needs_float64(K: GramOperator, widths: Doubles, tol: float) -> bool:
    """Whether a float32 block could mislead steps across a box whose sides have these widths."""
    error = product_error(widths, K.float32_error())
    return not K.has_fast_product() or error > _BLOCK_ERROR * tol


@jitable
def _filled_block(K: GramOperator, rows: Integers, space: Floats) -> Floats:
    """Compute K[rows, rows] at the start of `space`, and in its float type."""
    size = len(rows)
    block = space[: size * size].reshape(size, size)
    K.fill_square(rows, block)
    return block


@jitable
def _solve_working_set(
    active: _Active, chosen: Integers, space: Bytes, exact: bool, fit_intercept: bool, tol: float
) -> Doubles:
    """Return better values for the chosen variables. `space` is room for their block."""
    box = _part_of(active.box, chosen)
    c = active.c[chosen]
    f = active.f[chosen]
    if exact or needs_float64(active.K, box.high - box.low, tol):
        block = _filled_block(active.K, chosen, space.view(np.float64))
        goal = MARGIN * tol if len(active.c) <= SMALL_ROWS else tol / 2
        has_crawled = greedy_steps(box, block, c, f, fit_intercept, _SET_GAIN, goal)
        if has_crawled:
            newton_steps(box, block, c, active.c[chosen], f, fit_intercept)
    else:
        float32_block = _filled_block(active.K, chosen, space.view(np.float32))
        greedy_steps(box, float32_block, c, f, fit_intercept, _SET_GAIN, tol / 2)
    return c


@jitable
def _is_too_rough(whole: _CachedGram, c: Doubles, tol: float) -> bool:
    """Whether products are in float32, and that may put an error of more than tol into K c."""
    return not whole.exact and product_error(c, whole.K.float32_error()) > tol


@jitable
def _slopes(active: _Active, fit_intercept: bool) -> tuple[Doubles, Doubles, float, float, float]:
    """Return `rise` and `fall`; the slope that a partner could add to each; and the violation."""
    rise = np.empty(len(active.c))
    fall = np.empty(len(active.c))
    most_rise, most_fall = dual_slopes(active.box, active.c, active.f, rise, fall)
    if fit_intercept:
        return rise, fall, most_rise, most_fall, most_rise + most_fall
    # Shrinking then keeps each variable whose slope is above minus the violation.
    violation = max(most_rise, most_fall)
    return rise, fall, violation, violation, violation


@jitable
def _round(
    whole: _CachedGram,
    active: _Active,
    space: Bytes,
    iterations: int,
    goal: float,
    fit_intercept: bool,
    shrinking: bool,
    control: Control,
) -> tuple[int, int]:
    """Iterate until the violation is at most `goal`, or until f should be computed afresh.

    `active` is the whole problem at first. Its c is improved in place, and its f is overwritten.
    Returns the code of a reason to stop, or `RUNNING`; and the new count of iterations.
    """
    c = active.c
    chosen = np.empty(0, np.int64)
    stop = RUNNING
    while stop == RUNNING:
        size = len(active.c)
        rise, fall, most_rise, most_fall, violation = _slopes(active, fit_intercept)
        if not violation > goal:
            break
        if iterations == control.max_iter:
            return ITERATION_LIMIT, iterations

        is_due = iterations > 0 and iterations % _SHRINK_EVERY == 0
        if shrinking and is_due and size > 2 * _WORKING_SET:
            kept = _may_violate(rise, fall, most_rise, most_fall)
            if len(kept) < _SHRINK_TO * size:
                active = _shrunk(active, kept)
                chosen = _renumbered(chosen, kept, size)
                rise = rise[kept]
                fall = fall[kept]

        chosen = _next_working_set(chosen, active.box, active.c, rise, fall, _WORKING_SET)
        new = _solve_working_set(active, chosen, space, whole.exact, fit_intercept, control.tol)
        change = new - active.c[chosen]
        if not change.any():
            break
        put(active.c, chosen, new)
        put(c, active.rows[chosen], new)  # After shrinking, `active.c` is a copy.
        f_change = _multiply_columns(whole, active.K, active.rows, chosen, change, control.parallel)
        np.add(active.f, f_change, active.f)

        iterations += 1
        stop = control.show_iteration(iterations, violation)
        if _is_too_rough(whole, c, control.tol):
            break
    return stop, iterations


@jitable
def _by_rounds(
    gram: _CachedGram,
    whole: _Active,
    space: Bytes,
    fit_intercept: bool,
    shrinking: bool,
    control: Control,
) -> tuple[int, int]:
    """Solve by rounds. Improves c, and fills f. Returns why it ended, and the iterations."""
    K = whole.K
    goal = MARGIN * control.tol
    stalls = new_stall_counter(1, _STALL_GAIN)
    failures = 0
    iterations = 0
    stop = RUNNING
    while True:
        is_float32_to_blame = not gram.exact and failures > _FLOAT32_STALLS
        if is_float32_to_blame or _is_too_rough(gram, whole.c, control.tol):
            gram = _CachedGram(K, row_cache(K, control.budget, exact=True), exact=True)
        f = _multiply_columns(gram, K, whole.rows, whole.rows, whole.c, control.parallel)
        put(whole.f, whole.rows, f)
        violation, _ = kkt_violation(whole.box, whole.c, f, fit_intercept)
        failures = count_stalls(stalls, 0, violation, has_gained=False)
        if violation <= control.tol:
            return CONVERGED, iterations
        if stop != RUNNING:
            return stop, iterations
        if failures > _MOST_STALLS:
            return STALLED, iterations
        stop, iterations = _round(
            gram, whole, space, iterations, goal, fit_intercept, shrinking, control
        )


# Pools


@jitable
def _solve_pool(
    part: _Active,
    space: Bytes,
    iterations: int,
    goal: float,
    exact: bool,
    fit_intercept: bool,
    control: Control,
) -> tuple[int, int]:
    """As `_round`, on a pool's own problem. It also ends once each variable has had a few turns."""
    K = part.K
    is_rough = product_error(part.c, K.float32_error()) > control.tol
    gram = _CachedGram(K, row_cache(K, 0.0, exact=True), exact or is_rough)
    own = _Active(np.arange(K.size), K, part.box, part.c, part.f)
    limit = min(iterations + _POOL_TURNS * K.size // _WORKING_SET + 1, control.max_iter)
    stop, iterations = _round(
        gram, own, space, iterations, goal, fit_intercept, True, control.until(control.tol, limit)
    )
    if stop == ITERATION_LIMIT and iterations < control.max_iter:
        stop = RUNNING
    return stop, iterations


@jitable
def _refresh(whole: _Active, rows: Integers) -> None:
    """Compute f afresh on these rows, in float64."""
    if len(rows) == 0:
        return
    is_used = whole.c != 0
    is_used[rows] = True
    used = np.flatnonzero(is_used)
    weights = whole.c[used].reshape(1, len(used))
    places = _renumbered(rows, used, len(whole.c))
    put(whole.f, rows, whole.K.restricted(used).multiply_rows(places, weights, exact=True)[0])


@jitable(late_returns=(RUNNING, 0))
def _by_pools(
    whole: _Active, space: Bytes, fit_intercept: bool, control: Control
) -> tuple[int, int]:
    """Solve by pools. Improves c, and fills f. Returns why it ended, and the iterations."""
    K = whole.K
    support = np.flatnonzero(whole.c)
    if len(support):
        put(whole.f, whole.rows, K.multiply_columns(support, whole.c[support], exact=True))
    size = min(max(int(_POOL_SHARE * K.size), _LEAST_POOL), _MOST_POOL)
    entry_error = max(K.float32_error(), _FLOAT64_ERROR * K.diagonal().max())
    drift = product_error(whole.c, entry_error)  # A bound on the error of any entry of f.
    pool = np.empty(0, np.int64)
    stalls = new_stall_counter(1, _STALL_GAIN)
    exact = False
    has_moved = True
    iterations = 0
    stop = RUNNING
    while True:
        rise, fall, most_rise, most_fall, violation = _slopes(whole, fit_intercept)
        if stop != RUNNING or not has_moved or not violation > MARGIN * control.tol:
            # Check. A variable counts only if it may violate, or be the steepest, given the drift.
            rise_bound = max(most_rise, -most_fall) + 2 * drift
            fall_bound = max(most_fall, -most_rise) + 2 * drift
            _refresh(whole, _may_violate(rise, fall, rise_bound, fall_bound))
            rise, fall, most_rise, most_fall, _ = _slopes(whole, fit_intercept)
            violation, _ = kkt_violation(whole.box, whole.c, whole.f, fit_intercept)
            failures = count_stalls(stalls, 0, violation, has_gained=False)
            exact = exact or failures > _FLOAT32_STALLS
            if violation <= control.tol:
                return CONVERGED, iterations
            if stop != RUNNING:
                return stop, iterations
            if failures > _MOST_STALLS:
                return STALLED, iterations

        goal = MARGIN * control.tol  # A pool that holds every possible violator is the last.
        if len(_may_violate(rise, fall, most_rise, most_fall)) > size:
            goal = max(goal, _POOL_GAIN * violation)
        pool = _next_working_set(pool, whole.box, whole.c, rise, fall, size)
        part = _shrunk(whole, pool)
        stop, iterations = _solve_pool(part, space, iterations, goal, exact, fit_intercept, control)

        change = part.c - whole.c[pool]
        moved = np.flatnonzero(change)
        has_moved = len(moved) > 0
        if has_moved:
            put(whole.c, pool, part.c)
            error = product_error(change, entry_error)
            f_change = K.multiply_columns(pool[moved], change[moved], exact or error > control.tol)
            np.add(whole.f, f_change, whole.f)
            drift += error


# The solver


@jitable(cache=True)
def smo(
    K: GramOperator, box: Box, c: Doubles, fit_intercept: bool, shrinking: bool, control: Control
) -> tuple[Result, Doubles]:
    """Solve for one target, from the feasible vector c, in place.

    Returns the result and f = K c. The result's `residual` is the violation. It has no duality gap,
    which takes the loss as well as f.
    """
    space = aligned_bytes(8 * min(K.size, _WORKING_SET) ** 2)  # For a block, even in float64.
    is_small = K.size <= SMALL_ROWS
    gram = _CachedGram(K, row_cache(K, control.budget, exact=is_small), exact=is_small)
    whole = _Active(np.arange(K.size), K, box, c, np.zeros(K.size))
    # A cache with room for a pool already computes each column only once.
    if shrinking and K.size > _POOLED_FROM and len(gram.cache.owners) < _LEAST_POOL:
        stop, iterations = _by_pools(whole, space, fit_intercept, control)
    else:
        stop, iterations = _by_rounds(gram, whole, space, fit_intercept, shrinking, control)
    violation, intercept = kkt_violation(box, c, whole.f, fit_intercept)
    x = c.reshape(1, K.size)
    return new_result(x, stop, iterations, violation, intercept=np.full(1, intercept)), whole.f


@jitable
def smo_each_target(
    K: GramOperator, loss: Loss, problem: Problem, c: Doubles, shrinking: bool, control: Control
) -> Result:
    """Solve from the feasible coefficients c, in place. c has a row for each target.

    The result has the most iterations, and the largest violation, of any target.
    """
    b = np.empty(len(c))
    stop = CONVERGED
    iterations = 0
    violation = 0.0
    gap = 0.0
    for t in range(len(c)):
        y = problem.y[t]
        box = box_of(loss, y, problem.C)
        result, f = smo(K, box, c[t], problem.fit_intercept, shrinking, control)
        b[t] = result.intercept[0]
        if result.stop != CONVERGED:
            stop = result.stop
        iterations = max(iterations, result.iterations)
        violation = max(violation, result.residual)
        gap += gap_and_primal(loss, y, problem.C, c[t], f, b[t])[0]
    return new_result(c, stop, iterations, violation, intercept=b, gap=gap)
