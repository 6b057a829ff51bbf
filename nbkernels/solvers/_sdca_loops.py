"""The outer loops of dual coordinate ascent. `sdca` defines the symbols."""

import math
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles, Floats, Integers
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
from nbkernels.linalg.rpcholesky import uniforms
from nbkernels.losses.base import Loss
from nbkernels.solvers._sdca_steps import Box, gaps, slopes, solve_box, sweep
from nbkernels.solvers._working_sets import add_highest, from_draws, keep_half

_WORKING_SET = 1024
_RANDOM_SET = 512
_SHRINK_EVERY = 5
_SWEEPS = 10
_STALL_CHECKS = 6  # Fresh checks in a row that may fail to improve on the best.


class Settings(NamedTuple):
    """The caller's settings, checked. `noise` is the typical error of a float32 kernel value."""

    fit_intercept: bool
    tol: float
    max_iter: int
    uniform: bool
    seed: int
    noise: float
    parallel: bool


class Ascent(NamedTuple):
    """How a loop ended. f = K c is freshly computed; `measure` is what was compared with tol."""

    f: Doubles
    intercept: float
    stop: int
    iterations: int
    measure: float


@jitable
def _times(K: Operator, rows: Integers, weights: Doubles, exact: bool, parallel: bool) -> Doubles:
    """K[:, rows] @ weights, skipping zeros."""
    used = np.flatnonzero(weights)
    return (
        K.op_partial(rows[used], weights[used], exact, parallel) if len(used) else np.zeros(K.size)
    )


@jit
def _needs_exact(c: Doubles, noise: float, allowed: float) -> bool:
    """Whether the float32 errors in K c, which add up like a random walk, could reach `allowed`."""
    squares = 0.0
    for value in c:
        squares += value * value
    return 20 * noise * math.sqrt(squares) > allowed


@jitable
def _block(K: Operator, rows: Integers, dtype: Any, parallel: bool) -> Floats:
    block = np.empty((len(rows), len(rows)), dtype)
    K.op_block(rows, block, parallel)
    return block


@jitable
def _part(box: Box, rows: Integers) -> Box:
    return Box(box.y[rows], box.low[rows], box.high[rows], box.epsilon)


@jit
def _put(target: Doubles, rows: Integers, values: Doubles) -> None:
    for k in range(len(rows)):
        target[rows[k]] = values[k]


@jitable
def _box_round(
    K: Operator,
    box: Box,
    c: Doubles,
    f: Doubles,
    exact: bool,
    steps: int,
    settings: Settings,
    monitor: Monitor | None,
) -> tuple[int, int]:
    """Work until the variables still in play meet the tolerance. Returns a stop, and the steps."""
    paired, parallel, last = settings.fit_intercept, settings.parallel, np.empty(0, np.int64)
    active, live = np.arange(len(c)), c.copy()
    stop = RUNNING
    while stop == RUNNING:
        rise, fall = np.empty(len(live)), np.empty(len(live))
        most_rise, most_fall = slopes(box, live, f, rise, fall)
        violation = most_rise + most_fall if paired else max(most_rise, most_fall)
        if not violation > 0.9 * settings.tol:
            break
        if steps == settings.max_iter:
            stop = ITERATION_LIMIT
            break
        if len(last) and steps % _SHRINK_EVERY == 0 and len(live) > 4 * _WORKING_SET:
            # A variable that could not now be half of any violating pair is set aside.
            in_play = (rise + (most_fall if paired else violation) > 0) | (
                fall + (most_rise if paired else violation) > 0
            )
            kept = np.flatnonzero(in_play)
            if len(kept) < 0.75 * len(live):
                _put(c, active, live)
                last = (np.cumsum(in_play) - 1)[last[np.flatnonzero(in_play[last])]]
                K, box, active = K.op_restricted(kept), _part(box, kept), active[kept]
                live, f, rise, fall = live[kept], f[kept], rise[kept], fall[kept]
        chosen = np.empty(min(_WORKING_SET, len(live)), np.int64)
        used = keep_half(last, live, box.low, box.high, chosen) if len(live) > len(chosen) else 0
        used = add_highest(
            rise,
            (len(chosen) - used + 1) // 2 if len(live) > len(chosen) else len(chosen),
            chosen,
            used,
        )
        last = chosen[: add_highest(fall, len(chosen) - used, chosen, used)]
        new, part = live[last], _part(box, last)
        if (
            exact
            or not K.op_has_fast_product()
            or _needs_exact(part.high - part.low, settings.noise, settings.tol)
        ):
            solve_box(
                part, _block(K, last, np.float64, parallel), new, f[last], paired, settings.tol
            )
        else:
            solve_box(
                part, _block(K, last, np.float32, parallel), new, f[last], paired, settings.tol
            )
        change = new - live[last]
        if not change.any():
            break
        _put(live, last, new)
        f = f + _times(K, last, change, exact, parallel)
        steps += 1
        stop = observe(monitor, "iterating", steps, violation, share_done(violation, settings.tol))
        if not exact and _needs_exact(live, settings.noise, settings.tol):
            break
    _put(c, active, live)
    return stop, steps


@shared
def ascend_box(
    K: Operator, box: Box, c: Doubles, settings: Settings, monitor: Monitor | None
) -> Ascent:
    """Solve a piecewise linear loss's dual in place, until no KKT condition is off by over tol."""
    rows, rise, fall = np.arange(len(c)), np.empty(len(c)), np.empty(len(c))
    stop, steps, best, failures, exact = RUNNING, 0, math.inf, 0, False
    while True:
        exact = exact or failures > 1 or _needs_exact(c, settings.noise, settings.tol)
        f = _times(K, rows, c, exact, settings.parallel)
        most_rise, most_fall = slopes(box, c, f, rise, fall)
        violation = max(
            most_rise + most_fall if settings.fit_intercept else max(most_rise, most_fall), 0.0
        )
        failures = 0 if violation < 0.9 * best else failures + 1
        best = min(best, violation)
        if violation <= settings.tol or stop != RUNNING or failures > _STALL_CHECKS:
            break
        stop, steps = _box_round(K, box, c, f, exact, steps, settings, monitor)
    # The intercept lies between the two extreme slopes. One is infinite if all c are at one bound.
    top = most_rise if math.isfinite(most_rise) else -most_fall
    bottom = -most_fall if math.isfinite(most_fall) else top
    intercept = (top + bottom) / 2 if settings.fit_intercept else 0.0
    return Ascent(
        f, intercept, CONVERGED if violation <= settings.tol else stop or STALLED, steps, violation
    )


@jit
def balance(c: Doubles) -> None:
    """Make the coefficients sum to zero by shrinking one sign, which keeps them within bounds."""
    above = below = 0.0
    for value in c:
        above, below = above + max(value, 0.0), below + max(-value, 0.0)
    for i in range(len(c)):
        if c[i] != 0:
            c[i] *= min(below / above if c[i] > 0 else above / below, 1.0)


@shared
def ascend(
    K: Operator,
    loss: Loss,
    y: Doubles,
    C: Doubles,
    c: Doubles,
    b: float,
    settings: Settings,
    monitor: Monitor | None,
) -> Ascent:
    """Solve any loss's dual in place, until the relative gap is at most tol.

    The intercept is the multiplier of sum(c) = 0 in an augmented Lagrangian, whose penalty is a
    constant added to the kernel.
    """
    n, parallel, state = len(c), settings.parallel, np.full(1, settings.seed, np.uint64)
    rows, size = np.arange(n), min(_RANDOM_SET, n)
    stiffness = (0.1 * K.op_diagonal().mean() or 1 / C.mean()) if settings.fit_intercept else 0.0
    stop, steps, best, failures, exact = RUNNING, 0, math.inf, 0, False
    while True:
        if settings.fit_intercept:
            balance(c)
        exact = (
            exact or failures > 1 or _needs_exact(c, settings.noise, math.sqrt(settings.tol) / 10)
        )
        f = _times(K, rows, c, exact, parallel)
        gap, primal = gaps(loss, y, C, c, f, b)
        measure = estimate = max(gap, 0.0) / primal if primal > 0 else 0.0 if gap <= 0 else math.inf
        failures = 0 if measure < 0.9 * best else failures + 1
        best = min(best, measure)
        if measure <= settings.tol or stop != RUNNING or failures > _STALL_CHECKS:
            break
        goal, imbalance = max(min(settings.tol, best) / 2 ** (1 + failures), 1e-15), 0.0
        while estimate > goal and stop == RUNNING:
            if steps == settings.max_iter:
                stop = ITERATION_LIMIT
                break
            chosen, order = from_draws(uniforms(state, size), n)
            if n <= size and not settings.uniform:
                chosen = rows
            if not settings.uniform:  # Worst violators would be alike, and overshoot together.
                order = np.arange(len(chosen))
            new, sweeps = c[chosen], 1 if settings.uniform else _SWEEPS
            shifted = f[chosen] + (b + stiffness * imbalance)
            sweep(
                loss,
                y[chosen],
                C[chosen],
                _block(K, chosen, np.float64, parallel),
                new,
                shifted,
                stiffness,
                order,
                sweeps,
            )
            change = new - c[chosen]
            _put(c, chosen, new)
            f, imbalance = f + _times(K, chosen, change, exact, parallel), c.sum()
            b += stiffness * imbalance
            gap, primal = gaps(loss, y, C, c, f, b)
            estimate, steps = (
                (gap + stiffness * imbalance**2) / primal if primal > 0 else 0.0,
                steps + 1,
            )
            stop = observe(
                monitor, "iterating", steps, estimate, share_done(estimate, settings.tol)
            )
            if not exact and _needs_exact(c, settings.noise, math.sqrt(settings.tol) / 10):
                break
    return Ascent(f, b, CONVERGED if measure <= settings.tol else stop or STALLED, steps, measure)
