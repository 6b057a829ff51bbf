"""Linear models by stochastic dual coordinate ascent, for any `Loss`.

Minimise sum_i w_i loss(y_i, x_i . v + b) + lam |v|^2 / 2, where v = sum_i c_i x_i.

Each step maximises the dual over one c_i, and keeps v up to date (Hsieh and others, 2008;
Shalev-Shwartz and Zhang, 2013). An epoch takes the rows in a new random order. It skips those whose
c_i is stuck at a bound, until the next check wakes them.

Cost: two passes over a row's non-zeros for each step; memory for n + d numbers for each target.

Stopping, on all rows and a freshly computed v: for the hinge and epsilon-insensitive losses, no KKT
condition is off by more than tol. Otherwise the duality gap is at most tol times the primal.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import as_rows
from nbkernels._inputs.targets import as_targets
from nbkernels.features.base import FeatureMap
from nbkernels.linalg.random import Stream, new_stream, shuffle
from nbkernels.linalg.report import (
    RUNNING,
    Monitor,
    Progress,
    warn_unless_converged,
)
from nbkernels.linalg.vectors import put
from nbkernels.losses.base import Loss
from nbkernels.operators.feature_matrix import as_source
from nbkernels.solvers._design import (
    Design,
    Source,
    centred,
)
from nbkernels.solvers._dual import (
    balance,
    box_of,
    gap_and_primal,
    has_box,
    intercept_stiffness,
    kkt,
    tolerance,
)
from nbkernels.solvers._dual_pass import DualState, dual_pass, dual_state, is_stuck
from nbkernels.solvers._feeding import fed_rows
from nbkernels.solvers._problem import (
    Fit,
    Problem,
    Solved,
    as_fit,
    best_constants,
    best_intercept,
    checked_problem,
    failed_linear_fit,
)
from nbkernels.solvers._tallies import predictions, tallies_of, weights_of
from nbkernels.solvers._task import as_task
from nbkernels.solvers._verdicts import (
    Verdicts,
    after_epoch,
    conclusion,
    judge,
    new_verdicts,
    running,
)
from nbkernels.solvers.duality import relative
from nbkernels.solvers.linear_models import LinearClassifier, LinearRegressor, linear_model

_MARGIN = 0.5  # Of the last epoch's violation: how firmly a variable must be stuck, to sleep.
_LEAST_EPOCH = 1 / 64  # A pass over fewer rows than this still counts as so much of an epoch.


@jit
def _awake_rows(awake: Any, targets: Integers, among: Integers) -> Integers:
    rows, count = np.empty(len(among), np.int64), 0
    for i in among:
        rows[count] = i
        for t in targets:
            if awake[t, i]:
                count += 1
                break
    return rows[:count]


@jit
def _wake(X: Design, loss: Loss, state: DualState, t: int, f: Doubles, b: float) -> None:
    margin = state.margin[t] + abs(b - state.b[t])
    for i, C in enumerate(state.C):
        if C > 0:
            dual, q = state.c[t, i] / C, C * (X.norms[i] + state.stiffness)
            state.awake[t, i] = not is_stuck(loss, state.y[t, i], f[i] + b, dual, q, margin)


@jitable
def _check(
    verdicts: Verdicts,
    X: Design,
    loss: Loss,
    problem: Problem,
    state: DualState,
    targets: Integers,
    parallel: bool,
) -> None:
    """Judge a balanced copy of these targets' coefficients, and wake those that could move."""
    c, C = state.c[targets], problem.C
    for k in range(len(targets) if problem.fit_intercept else 0):
        balance(box_of(loss, problem.y[targets[k]], C), c[k])
    w = weights_of(X, tallies_of(X, c, parallel))
    f = predictions(X, w, parallel)
    for k, t in enumerate(targets):
        y, b, violation = problem.y[t], 0.0, 0.0
        if has_box(loss):
            violation, b = kkt(box_of(loss, y, C), c[k], f[k], problem.fit_intercept)
        elif problem.fit_intercept:
            b = best_intercept(loss, y, C, f[k], state.b[t])
        gap, primal = gap_and_primal(loss, y, C, c[k], f[k], b)
        measure = violation if has_box(loss) else relative(gap, primal)
        judge(verdicts, t, w[k], b, measure, gap, gap - primal)
        _wake(X, loss, state, t, f[k], b)


@shared
def _solve(
    rows: Source,
    loss: Loss,
    problem: Problem,
    tol: float,
    max_iter: int,
    stream: Stream,
    parallel: bool,
    monitor: Monitor | None,
) -> Solved:
    y, C = problem.y, problem.C
    X, count = centred(rows, C, problem.fit_intercept, parallel), len(y)
    stiffness = intercept_stiffness(X.norms, C) if problem.fit_intercept else 0.0
    start = np.zeros(y.shape), X.zeros(count), best_constants(loss, problem)
    state = dual_state(
        y, C, start[0], start[1], start[2], stiffness, np.empty((count, 0)), np.empty(0)
    )
    verdicts, weighed = new_verdicts(X, count, tol), np.flatnonzero(C)
    # A check costs two epochs, so it waits until the steps have shrunk by what is left to gain.
    due_size, due_pass = np.full(count, math.inf), np.zeros(count, np.int64)
    order, targets, stop, passes, epochs = weighed.copy(), np.arange(count), RUNNING, 0, 0.0
    while len(targets) and stop == RUNNING:
        shuffle(stream, order)
        dual_pass(X, loss, state, targets, order, parallel)
        put(state.margin, targets, _MARGIN * state.violation[targets])
        passes, epochs = passes + 1, epochs + max(len(order) / len(weighed), _LEAST_EPOCH)
        stop = after_epoch(verdicts, int(epochs), max_iter, monitor)
        size = state.violation if has_box(loss) else state.movement
        due = targets[((size <= due_size) | (passes >= due_pass) | (stop != RUNNING))[targets]]
        if len(due):
            _check(verdicts, X, loss, problem, state, due, parallel)
            targets = running(verdicts)
        for t in due:
            shortfall = 0.7 * tol / max(verdicts.measure[t], tol)
            due_size[t], due_pass[t] = size[t] * max(shortfall, 0.05), 2 * passes + 20
        order = _awake_rows(state.awake, targets, weighed if len(due) else order)
    return conclusion(verdicts, X, stop, int(epochs))


@jitable
@on_failure(failed_linear_fit)
def solve_linear_sdca(
    X: Any,
    y: Any,
    loss: Loss,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float | None = None,
    max_iter: int = 10_000,
    seed: int = 0,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> Fit:
    """The core of `fit_linear_sdca`, for Python and compiled code. It does not warn."""
    rows = as_source(X)
    targets = as_targets(y, rows.count)
    problem = checked_problem(targets, loss, lam, fit_intercept, sample_weight)
    goal, limit = tolerance(tol, loss, targets), whole(max_iter, "max_iter", 1)
    stream = new_stream(whole(seed, "seed", 0))
    solved = _solve(rows, loss, problem, goal, limit, stream, bool(parallel), _monitor)
    return as_fit(solved.coef, solved, targets, problem.lam, "linear sdca")


@fits_table
def fit_linear_sdca(
    X: Any,
    y: Any,
    *,
    loss: Loss | str = "hinge",
    lam: float,
    features: FeatureMap | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: float | None = None,
    max_iter: int = 10_000,
    seed: int = 0,
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> LinearClassifier | LinearRegressor:
    """Fit a linear model by dual coordinate ascent. It warns if the solver stops short.

    `max_iter` counts epochs. Several classes are one against the rest, and threads share out the
    classes or targets. With `features`, the model is linear in that map's features; `store` says
    whether to keep them in memory, by default if they fit `memory_budget`.
    The other arguments are those of `fit_sdca`.
    """
    rows = as_rows(X, "X")
    task = as_task(y, rows.count, loss, sample_weight, class_weight)
    with Monitor(progress, callback, time_limit) as monitor:
        Z = fed_rows(rows, features, store, memory_budget, 0.0, parallel)
        settings = fit_intercept, task.weights, tol, max_iter, seed, parallel, monitor
        fit = task.solved(
            Z.width, lambda: solve_linear_sdca(Z, task.targets(), task.loss, lam, *settings)
        )
    warn_unless_converged(fit.report, tolerance(tol, task.loss, task.y))
    return linear_model(task.loss, task.classes, features, lam, fit)
