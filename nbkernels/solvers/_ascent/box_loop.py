"""Greedy working sets with shrinking, for the hinge and epsilon-insensitive losses.

A round starts from a fresh K c and works on the variables still in play until they meet the
tolerance. The next fresh K c shows whether those that were set aside do too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.options import jitable, shared
from nbkernels._compile.pointers import aligned_bytes
from nbkernels._inputs.arrays import Bytes, Doubles, Integers
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Monitor,
    observe,
    share_done,
)
from nbkernels.linalg.vectors import put
from nbkernels.operators.row_cache import RowCache, cached_partial, row_cache
from nbkernels.solvers._ascent.box_steps import newton_steps, solve_box
from nbkernels.solvers._ascent.settings import Settings, single_error
from nbkernels.solvers._ascent.working_sets import WORKING_SET, in_play, next_set, renumbered
from nbkernels.solvers._dual import Box, kkt, part_of, slopes

_SHARE = 0.1  # A working set is left once its violation has fallen to this share.
_SHRINK_EVERY = 3
_STALL_CHECKS = 6  # Fresh checks in a row that may fail to improve on the best.


class _Products(NamedTuple):
    """The whole matrix, and how it is multiplied."""

    K: Operator
    cache: RowCache
    exact: bool
    parallel: bool


class _Active(NamedTuple):
    """The problem on the rows still in play."""

    rows: Integers
    K: Operator
    box: Box
    c: Doubles
    f: Doubles


class BoxEnd(NamedTuple):
    """How the ascent ended. f = K c is freshly computed."""

    f: Doubles
    intercept: float
    stop: int
    iterations: int
    violation: float


@jitable
def _times(
    products: _Products, K: Operator, within: Integers, chosen: Integers, weights: Doubles
) -> Doubles:
    """K[:, chosen] @ weights, skipping zeros, where K is the rows `within` of the whole."""
    used = np.flatnonzero(weights)
    if len(used) == 0:
        return np.zeros(K.size)
    whole, cache, exact, parallel = products
    return cached_partial(cache, whole, K, within, weights[used], chosen[used], exact, parallel)


@jitable
def _restricted(active: _Active, kept: Integers) -> _Active:
    K, box = active.K.op_restricted(kept), part_of(active.box, kept)
    return _Active(active.rows[kept], K, box, active.c[kept], active.f[kept])


@jitable
def _solved_in(
    active: _Active, chosen: Integers, space: Any, settings: Settings
) -> tuple[Doubles, bool]:
    """New values for the chosen variables, and whether the greedy steps crawled."""
    new, size = active.c[chosen], len(chosen)
    block = space[: size * size].reshape(size, size)
    active.K.op_block(chosen, block, settings.parallel)
    box, f = part_of(active.box, chosen), active.f[chosen]
    crawled = solve_box(box, block, new, f, settings.fit_intercept, _SHARE, settings.tol / 2)
    return new, crawled


@jitable
def needs_doubles(K: Operator, box: Box, settings: Settings) -> bool:
    """Whether steps across this box could be misled by a float32 block."""
    error = single_error(box.high - box.low, settings.noise)
    return not K.op_has_fast_product() or error > 4 * settings.tol


@jitable
def _solved(
    active: _Active, chosen: Integers, space: Bytes, exact: bool, settings: Settings
) -> Doubles:
    """New values for the chosen variables. `space` is room for their block."""
    box, size = part_of(active.box, chosen), len(chosen)
    if not (exact or needs_doubles(active.K, box, settings)):
        return _solved_in(active, chosen, space.view(np.float32), settings)[0]
    doubles = space.view(np.float64)
    new, crawled = _solved_in(active, chosen, doubles, settings)
    if crawled:
        block = doubles[: size * size].reshape(size, size)
        newton_steps(box, block, new, active.c[chosen], active.f[chosen], settings.fit_intercept)
    return new


@jitable
def _round(
    products: _Products,
    active: _Active,
    space: Bytes,
    steps: int,
    settings: Settings,
    monitor: Monitor | None,
) -> tuple[int, int]:
    """Improve `active.c` in place. Returns the code of a stop, and the new count of steps."""
    c, chosen, stop = active.c, np.empty(0, np.int64), RUNNING
    while stop == RUNNING:
        rise, fall = np.empty(len(active.c)), np.empty(len(active.c))
        most_rise, most_fall = slopes(active.box, active.c, active.f, rise, fall)
        if settings.fit_intercept:
            violation = most_rise + most_fall
        else:
            violation = most_rise = most_fall = max(most_rise, most_fall)
        if not violation > 0.9 * settings.tol:
            break
        if steps == settings.max_iter:
            return ITERATION_LIMIT, steps
        due = settings.shrinking and steps > 0 and steps % _SHRINK_EVERY == 0
        if due and len(rise) > 2 * WORKING_SET:
            kept = in_play(rise, fall, most_rise, most_fall)
            if len(kept) < 0.8 * len(rise):
                active, chosen = _restricted(active, kept), renumbered(chosen, kept)
                rise, fall = rise[kept], fall[kept]
        chosen = next_set(chosen, active.box, active.c, rise, fall)
        new = _solved(active, chosen, space, products.exact, settings)
        change = new - active.c[chosen]
        if not change.any():
            break
        put(active.c, chosen, new)
        put(c, active.rows[chosen], new)
        np.add(active.f, _times(products, active.K, active.rows, chosen, change), active.f)
        steps += 1
        stop = observe(monitor, "iterating", steps, violation, share_done(violation, settings.tol))
        if not products.exact and single_error(c, settings.noise) > settings.tol:
            break
    return stop, steps


@shared
def ascend_box(
    K: Operator, box: Box, c: Doubles, settings: Settings, monitor: Monitor | None
) -> BoxEnd:
    """Solve in place, from a feasible c, until no KKT condition is off by more than tol."""
    rows, space = np.arange(len(c)), aligned_bytes(8 * min(len(c), WORKING_SET) ** 2)
    products = _Products(K, row_cache(K, settings.budget, False), False, settings.parallel)
    stop, steps, best, failures = RUNNING, 0, math.inf, 0
    while True:
        if not products.exact and (failures > 1 or single_error(c, settings.noise) > settings.tol):
            products = _Products(K, row_cache(K, settings.budget, True), True, settings.parallel)
        f = _times(products, K, rows, rows, c)
        violation, intercept = kkt(box, c, f, settings.fit_intercept)
        failures = 0 if violation < 0.9 * best else failures + 1
        best = min(best, violation)
        if violation <= settings.tol:
            return BoxEnd(f, intercept, CONVERGED, steps, violation)
        if stop != RUNNING or failures > _STALL_CHECKS:
            return BoxEnd(f, intercept, stop or STALLED, steps, violation)
        stop, steps = _round(products, _Active(rows, K, box, c, f), space, steps, settings, monitor)
