"""The textbook rule: one dual coordinate step at each of a stream of uniformly random rows.

The rows are drawn a few hundred at a time. Their steps need only their own block of K, and one
fused product then brings every prediction up to date, so the iterates are those of the plain rule.
"""

import math

import numpy as np

from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.random import draws, new_stream
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Monitor,
    observe,
    share_done,
)
from nbkernels.losses.base import Loss
from nbkernels.solvers._ascent.settings import Settings
from nbkernels.solvers._dual import balance, box_of, intercept_stiffness, worst_gap
from nbkernels.solvers._problem import Problem, Solved, best_constants

_DRAWS = 512
_STALL_CHECKS = 6  # Fresh checks in a row that may fail to improve on the best.


@jit
def _steps(
    loss: Loss,
    y: Doubles,
    C: Doubles,
    c: Doubles,
    rows: Integers,
    block: Doubles,
    f: Doubles,
    stiffness: float,
) -> Doubles:
    """Step at these rows, whose predictions are f, on block + stiffness. Returns the steps."""
    changes = np.empty(len(rows))
    for k, i in enumerate(rows):
        new = C[i] * loss.dual_step(y[i], f[k], c[i] / C[i], C[i] * (block[k, k] + stiffness))
        changes[k], c[i] = new - c[i], new
        for later in range(k + 1, len(rows)):
            f[later] += changes[k] * (block[k, later] + stiffness)
    return changes


@jitable
def _visit(
    K: Operator,
    loss: Loss,
    problem: Problem,
    rows: Integers,
    c: Doubles,
    f: Doubles,
    b: Doubles,
    stiffness: float,
    parallel: bool,
) -> None:
    """Update c, f = K c and b, the multiplier of sum(c) = 0, for steps at these rows."""
    block = np.empty((len(rows), len(rows)))
    K.op_block(rows, block, parallel)
    for t in range(len(c)):
        shifted = f[t][rows] + (b[t] + stiffness * c[t].sum())
        changes = _steps(loss, problem.y[t], problem.C, c[t], rows, block, shifted, stiffness)
        np.add(f[t], K.op_partial(rows, changes, True, parallel), f[t])
        b[t] += stiffness * c[t].sum()


@shared
def ascend_uniform(
    K: Operator,
    loss: Loss,
    problem: Problem,
    c: Doubles,
    settings: Settings,
    monitor: Monitor | None,
) -> Solved:
    """Solve in place, from a feasible c, until every target's relative gap is at most tol."""
    y, C, tol, parallel = problem.y, problem.C, settings.tol, settings.parallel
    everyone, stream, b = (
        np.arange(K.size),
        new_stream(settings.seed),
        best_constants(loss, problem),
    )
    stiffness = intercept_stiffness(K.op_diagonal(), C) if problem.fit_intercept else 0.0
    stop, steps, best, failures = RUNNING, 0, math.inf, 0
    while True:
        for t in range(len(c) if problem.fit_intercept else 0):
            balance(box_of(loss, y[t], C), c[t])
        f = K.op_multiply(c, True, parallel)
        measure, gap = worst_gap(loss, y, C, c, f, b)
        failures = 0 if measure < 0.9 * best else failures + 1
        best, estimate = min(best, measure), measure
        if measure <= tol:
            return Solved(c, b, CONVERGED, steps, measure, gap)
        if stop != RUNNING or failures > _STALL_CHECKS:
            return Solved(c, b, stop or STALLED, steps, measure, gap)
        while estimate > max(min(tol, best) / 2 ** (1 + failures), 1e-15) and stop == RUNNING:
            if steps == settings.max_iter:
                stop = ITERATION_LIMIT
                break
            _visit(K, loss, problem, draws(stream, everyone, _DRAWS), c, f, b, stiffness, parallel)
            estimate, steps = worst_gap(loss, y, C, c, f, b)[0], steps + 1
            stop = observe(monitor, "iterating", steps, estimate, share_done(estimate, tol))
