"""Linear models by coordinate descent on the primal.

Minimise sum_i w_i loss(y_i, x_i . v + b) + lam |v|^2 / 2, for a smooth loss.

Each step moves one weight against its gradient, and keeps the predictions up to date. An epoch
takes the intercept, and then the columns in one random order. The step divides by the curvature
that the column's last step met. One that may have overshot is taken again, shorter, so the
objective never rises. For the squared loss every step is exact. Every few epochs, Anderson
extrapolation proposes a longer move, which is kept if it is better (Bertrand and Massias, 2021).

Cost: two passes over a column's non-zeros for each step; memory for a transposed copy of X.

Stopping: the duality gap, freshly computed, is at most tol times the primal objective.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.options import by_type, jit, jit_sums, jitable, shared
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import is_a
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import DenseRows, Rows, SparseRows, add_row, as_rows, column_at, row_dot
from nbkernels._inputs.targets import as_targets
from nbkernels.features.base import FeatureMap
from nbkernels.linalg.anderson import anderson_mixture
from nbkernels.linalg.random import Stream, new_stream, shuffle
from nbkernels.linalg.report import RUNNING, Monitor, Progress, warn_unless_converged
from nbkernels.linalg.vectors import dots, put
from nbkernels.losses.base import Loss
from nbkernels.solvers._design import (
    centred,
    pieces,
)
from nbkernels.solvers._dual import tolerance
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
    loss_slopes,
)
from nbkernels.solvers._task import as_task
from nbkernels.solvers._verdicts import (
    after_epoch,
    conclusion,
    judge_smooth,
    new_verdicts,
    require_smooth,
    running,
)
from nbkernels.solvers.duality import fenchel_young
from nbkernels.solvers.linear_models import LinearClassifier, LinearRegressor, linear_model

_CAUTION = 1.2  # On the last curvature met, so that few steps are taken twice.
_HISTORY = 6  # Epochs between extrapolations, and between checks.


class _State(NamedTuple):
    """Arrays have a row, or an entry, for each target, except `ceiling`."""

    w: Doubles
    b: Doubles
    f: Doubles  # Without the intercept.
    slopes: Doubles  # Of the losses at f + b.
    curvature: Doubles
    ceiling: Doubles  # The most that each column's curvature can be.


@jit
def _transposed_dense(X: DenseRows, centre: Doubles) -> DenseRows:
    """Centred, since that fills no zeros; and in float64, which that would otherwise round."""
    out = np.empty((X.width, X.count))
    for top in range(0, X.count, 64):
        for k in range(X.width):
            for i in range(top, min(top + 64, X.count)):
                out[k, i] = X.values[i, k] - centre[k]
    return DenseRows(out, X.width, X.count)


@jit
def _transposed_sparse(X: SparseRows, centre: Doubles) -> SparseRows:
    ends = np.zeros(X.width + 2, np.int64)
    for column in X.columns:
        ends[column + 2] += 1
    ends = np.cumsum(ends)
    values, rows = np.empty_like(X.values), np.empty_like(X.columns)
    for i in range(X.count):
        for entry in range(X.ends[i], X.ends[i + 1]):
            place = ends[X.columns[entry] + 1]
            values[place], rows[place], ends[X.columns[entry] + 1] = X.values[entry], i, place + 1
    return SparseRows(values, rows, ends[:-1], X.width, X.count)


@by_type
def _columns(X: Any, centre: Doubles) -> Callable[..., tuple[Rows, bool]]:
    """X's columns as rows, and whether they are centred."""
    return _dense_columns if is_a(X, DenseRows) else _sparse_columns


def _dense_columns(X: DenseRows, centre: Doubles) -> tuple[Rows, bool]:
    return _transposed_dense(X, centre), True


def _sparse_columns(X: SparseRows, centre: Doubles) -> tuple[Rows, bool]:
    return _transposed_sparse(X, centre), False


@jit_sums
def _ceilings(columns: Rows, C: Doubles, smoothness: float) -> Doubles:
    out = np.empty(columns.count)
    for j in range(len(out)):
        (rows, values), total = columns.entries(j), 0.0
        for k in range(len(values)):
            total += C[column_at(rows, k)] * np.float64(values[k]) ** 2
        out[j] = 1 + smoothness * total
    return out


@jitable
def _steps(
    columns: Rows, loss: Loss, problem: Problem, state: _State, t: int, order: Integers
) -> None:
    y, C, b = problem.y[t], problem.C, state.b[t]
    w, f, slopes = state.w[t], state.f[t], state.slopes[t]
    for j in order:
        (rows, values), ceiling = columns.entries(j), state.ceiling[j]
        gradient, curvature, taken = row_dot(columns, j, slopes) + w[j], state.curvature[t, j], 0.0
        while gradient != 0:
            step = -gradient / curvature
            after = w[j] + step
            for k in range(len(values)):
                i = column_at(rows, k)
                f[i] += (step - taken) * values[k]
                slopes[i] = slope = C[i] * loss.derivative(y[i], f[i] + b)
                after = add_in_any_order(after, slope * values[k])
            met = _CAUTION * curvature * (1 - after / gradient)
            # A step that stops short of the minimum descends, as does any of under 2 / ceiling.
            if not (after * gradient < 0 and 1.9 * curvature < ceiling):
                w[j] += step
                state.curvature[t, j] = min(max(met, curvature / 4, 1.0), ceiling)
                break
            taken, curvature = step, min(max(met, 1.5 * curvature), ceiling)


@worker
def _tasks(
    queue: Queue,
    columns: Rows,
    loss: Loss,
    problem: Problem,
    state: _State,
    targets: Integers,
    order: Integers,
) -> int:
    for task in queue:
        _steps(borrowed(columns), borrowed(loss), problem, state, targets[task], order)
    return 0


@jit
def _slice(
    columns: Rows,
    loss: Loss,
    problem: Problem,
    state: _State,
    targets: Integers,
    order: Integers,
    threaded: bool,
) -> None:
    spread(_tasks, 0, len(targets), (columns, loss, problem, state, targets, order), threaded)


@jit
def _times(columns: Rows, w: Doubles) -> Doubles:
    f = np.zeros(columns.width)
    for j in range(len(w)):
        add_row(columns, j, w[j], f)
    return f


@jitable
def _objective(loss: Loss, y: Doubles, C: Doubles, w: Doubles, f: Doubles, b: float) -> float:
    return fenchel_young(loss, y, C, np.zeros(len(y)), f, b)[1] + float((w * w).sum()) / 2


@jitable
def _extrapolate(
    columns: Rows, loss: Loss, problem: Problem, state: _State, t: int, history: Doubles
) -> None:
    """Move to the mixture of these iterates whose steps most nearly cancel, if that is better."""
    y, C, b = problem.y[t], problem.C, state.b[t]
    w = anderson_mixture(history)
    f = _times(columns, w)
    moved = best_intercept(loss, y, C, f, b) if problem.fit_intercept else 0.0
    if _objective(loss, y, C, w, f, moved) < _objective(loss, y, C, state.w[t], state.f[t], b):
        put(state.w[t], np.arange(len(w)), w)
        put(state.f[t], np.arange(len(f)), f)
        state.b[t] = moved


@shared
def _solve(
    rows: Rows,
    loss: Loss,
    problem: Problem,
    tol: float,
    max_iter: int,
    stream: Stream,
    parallel: bool,
    monitor: Monitor | None,
) -> Solved:
    y, C, count = problem.y, problem.C, len(problem.y)
    X = centred(rows, C, problem.fit_intercept, parallel)
    require_memory(8.0 * rows.values.size, "The columns of X", "Linear SDCA and SAG copy nothing.")
    columns, is_centred = _columns(rows, X.centre)
    ceiling = _ceilings(columns, C, loss.smoothness)
    w, b, f = np.zeros((count, rows.width)), best_constants(loss, problem), np.zeros(y.shape)
    state = _State(w, b, f, np.empty(y.shape), np.ones((count, 1)) * ceiling, ceiling)
    verdicts, targets, order = new_verdicts(X, count, tol), np.arange(count), np.arange(rows.width)
    shuffle(stream, order)
    history, stop, epochs = np.zeros((count, _HISTORY, rows.width)), RUNNING, 0
    while len(targets) and stop == RUNNING:
        for t in targets:
            if problem.fit_intercept:
                b[t] = best_intercept(loss, y[t], C, f[t], b[t])
            loss_slopes(loss, y[t], C, f[t], b[t], state.slopes[t])
        threaded = X.is_threaded(len(targets) * rows.count, parallel)
        for chosen in pieces(columns, order, len(targets)):
            _slice(columns, loss, problem, state, targets, chosen, threaded)
        for t in targets:
            put(history[t, epochs % _HISTORY], np.arange(rows.width), w[t])
        epochs += 1
        for t in targets[: 0 if epochs % _HISTORY else count]:
            _extrapolate(columns, loss, problem, state, t, history[t])
        stop = after_epoch(verdicts, epochs, max_iter, monitor)
        if epochs % _HISTORY == 1 or stop != RUNNING:
            shift = dots(w[targets], X.centre.reshape(1, rows.width)) * (not is_centred)
            judge_smooth(
                verdicts, X, loss, problem, targets, w[targets], b[targets] + shift, parallel
            )
            targets = running(verdicts)
    return conclusion(verdicts, X, stop, epochs)


@jitable
@on_failure(failed_linear_fit)
def solve_coordinate_descent(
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
    """The core of `fit_coordinate_descent`, for Python and compiled code. It does not warn."""
    rows = as_rows(X, "X")
    targets = as_targets(y, rows.count)
    problem = checked_problem(targets, loss, lam, fit_intercept, sample_weight)
    require_smooth(loss, "coordinate descent")
    goal, limit = tolerance(tol, loss, targets), whole(max_iter, "max_iter", 1)
    stream = new_stream(whole(seed, "seed", 0))
    solved = _solve(rows, loss, problem, goal, limit, stream, bool(parallel), _monitor)
    return as_fit(solved.coef, solved, targets, problem.lam, "coordinate descent")


@fits_table
def fit_coordinate_descent(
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
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> LinearClassifier | LinearRegressor:
    """Fit a linear model by coordinate descent, for a smooth loss. It warns if it stops short.

    `max_iter` counts epochs. Several classes are one against the rest, and threads share out the
    classes or targets. With `features`, the model is linear in that map's features,
    which are stored within `memory_budget`.
    The other arguments are those of `fit_sdca`.
    """
    rows = as_rows(X, "X")
    task = as_task(y, rows.count, loss, sample_weight, class_weight)
    with Monitor(progress, callback, time_limit) as monitor:
        Z = fed_rows(rows, features, True, memory_budget, 0.0, parallel)
        settings = fit_intercept, task.weights, tol, max_iter, seed, parallel, monitor
        fit = task.solved(
            Z.width, lambda: solve_coordinate_descent(Z, task.targets(), task.loss, lam, *settings)
        )
    warn_unless_converged(fit.report, tolerance(tol, task.loss, task.y))
    return linear_model(task.loss, task.classes, features, lam, fit)
