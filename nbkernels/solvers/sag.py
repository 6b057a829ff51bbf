"""Linear models by the stochastic average gradient (Schmidt, Le Roux and Bach, 2017).

Minimise sum_i w_i loss(y_i, x_i . v + b) + lam |v|^2 / 2, for a smooth loss.

Each step renews the loss's slope at one random row, and moves against G, the gradient made of every
row's latest slope. Rows are drawn in proportion to their curvature, so that a few long ones do not
shorten every step. The weights are held as v = scale (z - lag G): the dense part of a step then
changes two numbers, and the rest touches only the row's non-zeros.

Cost: four passes over a row's non-zeros for each step; memory for n + 2 d numbers for each target.

Stopping: the duality gap, freshly computed, is at most tol times the primal objective.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import as_rows
from nbkernels._inputs.targets import as_targets
from nbkernels.features.base import FeatureMap
from nbkernels.linalg.random import Stream, draws, new_stream
from nbkernels.linalg.report import RUNNING, Monitor, Progress, warn_unless_converged
from nbkernels.losses.base import Loss
from nbkernels.operators.feature_matrix import as_source
from nbkernels.solvers._design import (
    LOOKAHEAD,
    Design,
    Source,
    centred,
    pieces,
)
from nbkernels.solvers._dual import intercept_stiffness, tolerance
from nbkernels.solvers._feeding import fed_rows
from nbkernels.solvers._problem import (
    Fit,
    Problem,
    Solved,
    as_fit,
    best_constants,
    checked_problem,
    failed_linear_fit,
)
from nbkernels.solvers._tallies import weights_of
from nbkernels.solvers._task import as_task
from nbkernels.solvers._verdicts import (
    after_epoch,
    conclusion,
    judge_smooth,
    new_verdicts,
    require_smooth,
    running,
)
from nbkernels.solvers.linear_models import LinearClassifier, LinearRegressor, linear_model

_LEAST_SCALE = 1e-6  # Below this, z - lag G would cancel.


class _State(NamedTuple):
    """Arrays have a row, or an entry, for each target."""

    slopes: Doubles
    z: Doubles
    G: Doubles
    b: Doubles
    scale: Doubles
    lag: Doubles
    step: float
    intercept_step: float


@jit
def _settle(state: _State, t: Any) -> None:
    """Make z the weights."""
    z, G, scale, lag = state.z[t], state.G[t], state.scale[t], state.lag[t]
    for k in range(len(z)):
        z[k] = scale * (z[k] - lag * G[k])
    state.scale[t], state.lag[t] = 1.0, 0.0


@jitable
def _steps(X: Design, loss: Loss, problem: Problem, state: _State, t: int, order: Integers) -> None:
    y, C, slopes, z, G = problem.y[t], problem.C, state.slopes[t], state.z[t], state.G[t]
    b, scale, lag = state.b[t], state.scale[t], state.lag[t]
    for k, i in enumerate(order):
        row = X.place(order, k)
        X.prefetch(X.place(order, min(k + LOOKAHEAD, len(order) - 1)))
        slope = C[i] * loss.derivative(y[i], scale * (X.dot(row, z) - lag * X.dot(row, G)) + b)
        change, slopes[i] = slope - slopes[i], slope
        X.add(row, change, G)
        X.add(row, lag * change, z)
        lag += state.step / scale
        scale /= 1 + state.step  # The penalty's step is implicit, so it never overshoots.
        b -= state.intercept_step * X.total(G)
        if scale < _LEAST_SCALE:
            state.scale[t], state.lag[t] = scale, lag
            _settle(state, t)
            scale, lag = 1.0, 0.0
    state.b[t], state.scale[t], state.lag[t] = b, scale, lag


@worker
def _tasks(
    queue: Queue,
    X: Design,
    loss: Loss,
    problem: Problem,
    state: _State,
    targets: Integers,
    order: Integers,
) -> int:
    for task in queue:
        _steps(borrowed(X), borrowed(loss), problem, state, targets[task], order)
    return 0


@jit
def _slice(
    X: Design,
    loss: Loss,
    problem: Problem,
    state: _State,
    targets: Integers,
    order: Integers,
    parallel: bool,
) -> None:
    threaded = X.is_threaded(len(targets) * len(order), parallel)
    spread(_tasks, 0, len(targets), (X, loss, problem, state, targets, order), threaded)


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
    C, count = problem.C, len(problem.y)
    X = centred(rows, C, problem.fit_intercept, parallel)
    stiffness = intercept_stiffness(X.norms, C) if problem.fit_intercept else 0.0
    curvatures = loss.smoothness * C * (X.norms + stiffness)
    typical = float(curvatures.sum()) / np.count_nonzero(C) or 1.0
    # A row stands in the pool once for each share of the typical curvature that it has.
    copies = np.maximum(np.ceil(curvatures / typical - 0.25), C > 0).astype(np.int64)
    pool = np.repeat(np.arange(len(C)), copies)
    step = 1 / (len(pool) * (1.25 * typical) + 8)
    z, G, b = X.zeros(count), X.zeros(count), best_constants(loss, problem)
    state = _State(
        np.zeros(problem.y.shape), z, G, b, np.ones(count), np.zeros(count), step, step * stiffness
    )
    verdicts, targets = new_verdicts(X, count, tol), np.arange(count)
    stop, epochs, due = RUNNING, 0, 1
    while len(targets) and stop == RUNNING:
        order = draws(stream, pool, max(len(pool), 256))
        for chosen in pieces(rows, order, len(targets)):
            _slice(X.window(chosen, parallel), loss, problem, state, targets, chosen, parallel)
        for t in targets:
            _settle(state, t)
        epochs += 1
        stop = after_epoch(verdicts, epochs, max_iter, monitor)
        if epochs >= due or stop != RUNNING:
            judge_smooth(
                verdicts, X, loss, problem, targets, weights_of(X, z[targets]), b[targets], parallel
            )
            targets, due = running(verdicts), epochs + 3 + epochs // 6
    return conclusion(verdicts, X, stop, epochs)


@jitable
@on_failure(failed_linear_fit)
def solve_sag(
    X: Any,
    y: Any,
    loss: Loss,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float | None = None,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> Fit:
    """The core of `fit_sag`, for Python and compiled code. It does not warn."""
    rows = as_source(X)
    targets = as_targets(y, rows.count)
    problem = checked_problem(targets, loss, lam, fit_intercept, sample_weight)
    require_smooth(loss, "SAG")
    goal, limit = tolerance(tol, loss, targets), whole(max_iter, "max_iter", 1)
    stream = new_stream(whole(seed, "seed", 0))
    solved = _solve(rows, loss, problem, goal, limit, stream, bool(parallel), _monitor)
    return as_fit(solved.coef, solved, targets, problem.lam, "sag")


@fits_table
def fit_sag(
    X: Any,
    y: Any,
    *,
    loss: Loss | str = "logistic",
    lam: float,
    features: FeatureMap | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: float | None = None,
    max_iter: int = 1000,
    seed: int = 0,
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> LinearClassifier | LinearRegressor:
    """Fit a linear model by SAG, for a smooth loss. It warns if the solver stops short.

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
        fit = task.solved(Z.width, lambda: solve_sag(Z, task.targets(), task.loss, lam, *settings))
    warn_unless_converged(fit.report, tolerance(tol, task.loss, task.y))
    return linear_model(task.loss, task.classes, features, lam, fit)
