"""Linear models by cyclic coordinate descent on the primal, with Anderson extrapolation.

Minimise  sum_i C_i loss(y_i, x_i . w + b) + |w|^2 / 2,  where C = weight / lam, for a smooth loss.

Step: move one weight against its gradient, and keep the predictions f = X w up to date:

    gradient = w_j + sum_i C_i loss'(y_i, f_i + b) X_ij,     w_j = w_j - gradient / curvature.

The curvature is the one that the column's last step met, measured by the change in the gradient. A
step that may have raised the objective is taken again, shorter, so the objective never rises. For
the squared loss every step is exact.

An epoch sets the intercept to its best value, and then takes the columns in a random order, which
is the same in every epoch. Every few epochs, Anderson extrapolation proposes a longer move, which
is kept if it is better (Bertrand and Massias, 2021).

Stop: when the duality gap, freshly computed, is at most tol times the primal objective.

If that would take many epochs, as at a small lam, Newton's method takes over: see `_handover`.

Cost: two passes over a column's non-zeros for each step; memory for a transposed copy of X.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import linalg, solvers
from nbkernels._compile import (
    REORDER_SUMS,
    Queue,
    add_in_any_order,
    borrowed,
    by_type,
    entry_point,
    is_a,
    jitable,
    njit,
    parallel_for,
    worker,
)
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Integers,
    Rows,
    SparseRows,
    add_row,
    as_rows,
    as_start,
    as_targets,
    column_at,
    fits_table,
    require_memory,
    row_dot,
)
from nbkernels._iteration import (
    RUNNING,
    Control,
    Progress,
    Result,
    checked_control,
    new_stream,
    shuffle,
)
from nbkernels.linalg.vectors import dots, put
from nbkernels.solvers._centered_rows import centred, slices
from nbkernels.solvers._convergence import (
    check_smooth,
    new_convergence_state,
    require_smooth,
    running_targets,
    worst_residual,
)
from nbkernels.solvers._dual import tolerance
from nbkernels.solvers._handover import RELUCTANCE, by_newton_alone, epochs_before_newton, finish
from nbkernels.solvers._problem import (
    Fit,
    Problem,
    as_fit,
    best_constants,
    best_intercept,
    checked_problem,
    failed_linear_fit,
    failed_linear_model,
    greatest_curvature,
    loss_slopes,
)
from nbkernels.solvers.duality import fenchel_young

if TYPE_CHECKING:
    from nbkernels.features.base import FeatureMap
    from nbkernels.losses.base import Loss
    from nbkernels.models.linear import LinearClassifier, LinearRegressor

# How a column's curvature follows the one that its steps meet.
_CAUTION = 1.2  # It is kept this much higher, so that few steps are taken twice.
_MOST_FALL = 4  # It falls by no larger factor at a time, since a flat stretch may end soon.
_LEAST_RISE = 1.5  # It rises by at least this factor for a retry, so that retries are few.
_PENALTY_CURVATURE = 1.0  # It is never below that of the penalty alone.

_SAFE_STEP = 1.9  # Any step shorter than 2 gradient / ceiling descends. This leaves some room.
_HISTORY = 6  # Epochs between extrapolations, and between checks. More would make both staler.
_BAND = 64  # Dense rows to transpose at a time, so that they stay in the cache.


class _State(NamedTuple):
    """What the steps work on. Arrays have a row, or an entry, for each target, except `ceiling`."""

    w: Doubles
    b: Doubles
    f: Doubles  # The predictions, without the intercept.
    slopes: Doubles  # Of each row's term, at f + b.
    curvature: Doubles  # What each column's next step divides by.
    ceiling: Doubles  # The most that each column's curvature can be.


@jitable
def _coordinate_steps(
    columns: Rows, loss: Loss, problem: Problem, state: _State, t: int, order: Integers
) -> None:
    """Step at each of these columns for target t, and update the state in place."""
    y = problem.y[t]
    C = problem.C
    w = state.w[t]
    b = state.b[t]
    f = state.f[t]
    slopes = state.slopes[t]

    for j in order:
        rows, values = columns.entries(j)
        ceiling = state.ceiling[j]
        curvature = state.curvature[t, j]
        gradient = row_dot(columns, j, slopes) + w[j]
        rejected_step = 0.0  # f still includes it.
        while gradient != 0:
            # Try a step. One loop updates f and the slopes, and finds the gradient after it.
            step = -gradient / curvature
            new_gradient = w[j] + step
            for k in range(len(values)):
                i = column_at(rows, k)
                f[i] += (step - rejected_step) * values[k]
                slope = C[i] * loss.derivative(y[i], f[i] + b)
                slopes[i] = slope
                new_gradient = add_in_any_order(new_gradient, slope * values[k])
            estimate = _CAUTION * curvature * (1 - new_gradient / gradient)  # From the secant.

            # A step descends if it stops short of the minimum, or if it is short enough anyway.
            has_overshot = new_gradient * gradient < 0
            may_ascend = has_overshot and _SAFE_STEP * curvature < ceiling
            if not may_ascend:
                w[j] += step
                estimate = max(estimate, curvature / _MOST_FALL, _PENALTY_CURVATURE)
                state.curvature[t, j] = min(estimate, ceiling)
                break
            rejected_step = step
            curvature = min(max(estimate, _LEAST_RISE * curvature), ceiling)


@worker
def _step_tasks(
    queue: Queue,
    columns: Rows,
    loss: Loss,
    problem: Problem,
    state: _State,
    targets: Integers,
    order: Integers,
) -> int:
    for task in queue:
        _coordinate_steps(borrowed(columns), borrowed(loss), problem, state, targets[task], order)
    return 0


@njit
def _step_on_slice(
    columns: Rows,
    loss: Loss,
    problem: Problem,
    state: _State,
    targets: Integers,
    order: Integers,
    threaded: bool,
) -> None:
    """Step at these columns for each of these targets, which the threads share out."""
    job = (columns, loss, problem, state, targets, order)
    parallel_for(_step_tasks, 0, len(targets), job, threaded)


# Extrapolation.


@njit
def _predict(columns: Rows, w: Doubles) -> Doubles:
    """Return X w."""
    f = np.zeros(columns.width)
    for j in range(len(w)):
        add_row(columns, j, w[j], f)
    return f


@jitable
def _objective(loss: Loss, y: Doubles, C: Doubles, w: Doubles, f: Doubles, b: float) -> float:
    """Return the primal objective of the model (w, b), given f = X w."""
    _, losses = fenchel_young(loss, y, C, np.zeros(len(y)), f, b)
    return losses + float((w * w).sum()) / 2


@jitable
def _extrapolate(
    columns: Rows, loss: Loss, problem: Problem, state: _State, t: int, history: Doubles
) -> None:
    """Move target t to the limit that its last weights point to, if that lowers the objective."""
    y = problem.y[t]
    C = problem.C
    w = linalg.anderson_extrapolation(history)
    f = _predict(columns, w)
    b = best_intercept(loss, y, C, f, state.b[t]) if problem.fit_intercept else 0.0
    proposed = _objective(loss, y, C, w, f, b)
    current = _objective(loss, y, C, state.w[t], state.f[t], state.b[t])
    if proposed < current:
        put(state.w[t], np.arange(len(w)), w)
        put(state.f[t], np.arange(len(f)), f)
        state.b[t] = b


# The columns of X, held as the rows of its transpose.


@njit
def _transpose_dense(X: DenseRows, centre: Doubles) -> DenseRows:
    """Return the transpose of X - centre. It is float64, since centring would round float32."""
    out = np.empty((X.width, X.count))
    for top in range(0, X.count, _BAND):
        for k in range(X.width):
            for i in range(top, min(top + _BAND, X.count)):
                out[k, i] = X.values[i, k] - centre[k]
    return DenseRows(out, X.width, X.count)


@njit
def _transpose_sparse(X: SparseRows) -> SparseRows:
    """Return the transpose of X, by a counting sort of its entries."""
    # Counts are stored two places on, so that after the sums, ends[j + 1] is where column j starts.
    # Filling the column then moves that on to where it ends, as the result needs.
    ends = np.zeros(X.width + 2, np.int64)
    for column in X.columns:
        ends[column + 2] += 1
    ends = np.cumsum(ends)

    values = np.empty_like(X.values)
    rows = np.empty_like(X.columns)
    for i in range(X.count):
        for entry in range(X.ends[i], X.ends[i + 1]):
            j = X.columns[entry]
            place = ends[j + 1]
            values[place] = X.values[entry]
            rows[place] = i
            ends[j + 1] = place + 1
    return SparseRows(values, rows, ends[:-1], X.width, X.count)


@by_type
def _columns(X: Any, centre: Doubles) -> Callable[..., tuple[Rows, bool]]:
    """Return the columns of X, and whether they are centred. Centring would fill sparse ones."""
    return _dense_columns if is_a(X, DenseRows) else _sparse_columns


def _dense_columns(X: DenseRows, centre: Doubles) -> tuple[Rows, bool]:
    return _transpose_dense(X, centre), True


def _sparse_columns(X: SparseRows, centre: Doubles) -> tuple[Rows, bool]:
    return _transpose_sparse(X), False


@njit(fastmath=REORDER_SUMS)
def _ceilings(columns: Rows, C: Doubles, smoothness: float) -> Doubles:
    """Return the most that the objective's curvature can be along each weight."""
    ceilings = np.empty(columns.count)
    for j in range(len(ceilings)):
        rows, values = columns.entries(j)
        squares = 0.0
        for k in range(len(values)):
            value = np.float64(values[k])
            squares += C[column_at(rows, k)] * (value * value)
        ceilings[j] = _PENALTY_CURVATURE + smoothness * squares
    return ceilings


@jitable(cache=True)
def coordinate_descent(
    rows: Rows, loss: Loss, problem: Problem, control: Control, start: Doubles
) -> tuple[Result, str]:
    """Solve for each target. Returns the result, with a row of weights for each, and its method.

    `start` has such rows to start from, or none.
    """
    require_smooth(greatest_curvature(loss, problem.y), "coordinate descent")
    y = problem.y
    C = problem.C
    n_targets = len(y)
    parallel = control.parallel
    # The checks read the rows, and the steps read the columns.
    X = centred(rows, C, problem.fit_intercept, parallel)
    patience = epochs_before_newton(X, loss, problem, reluctance=RELUCTANCE)
    if patience == 0:
        return by_newton_alone(X, loss, problem, control, start)
    require_memory(8.0 * rows.values.size, "The columns of X", "Linear SDCA and SAG copy nothing.")
    columns, is_centred = _columns(rows, X.centre)

    w = np.zeros((n_targets, rows.width))
    b = best_constants(loss, problem)
    f = np.zeros(y.shape)
    for t in range(len(start)):  # It has no rows, unless this is a warm start.
        put(w[t], np.arange(rows.width), start[t])
        put(f[t], np.arange(rows.count), _predict(columns, w[t]))
    ceiling = _ceilings(columns, C, greatest_curvature(loss, problem.y))
    curvature = np.ones((n_targets, 1)) * ceiling  # Every target starts with the safest steps.
    state = _State(w, b, f, slopes=np.empty(y.shape), curvature=curvature, ceiling=ceiling)
    history = np.zeros((n_targets, _HISTORY, rows.width))
    convergence = new_convergence_state(X, n_targets, control.tol)

    # Extrapolation needs every epoch to apply the same map, so the order is drawn only once.
    order = np.arange(rows.width)
    shuffle(new_stream(control.seed), order)

    targets: Integers = np.arange(n_targets)
    epochs = 0
    stop = RUNNING
    while len(targets) and stop == RUNNING and epochs < patience:
        for t in targets:
            if problem.fit_intercept:
                b[t] = best_intercept(loss, y[t], C, f[t], b[t])
            loss_slopes(loss, y[t], C, f[t], b[t], state.slopes[t])
        threaded = X.is_threaded(len(targets) * rows.count, parallel)
        for chosen in slices(columns, order, n_targets=len(targets)):
            _step_on_slice(columns, loss, problem, state, targets, chosen, threaded)

        for t in targets:
            put(history[t, epochs % _HISTORY], np.arange(rows.width), w[t])
        epochs += 1
        if epochs % _HISTORY == 0:
            for t in targets:
                _extrapolate(columns, loss, problem, state, t, history[t])
        stop = control.after_iteration(epochs, worst_residual(convergence))

        # Check after the first epoch, and after the one that follows each extrapolation.
        if epochs % _HISTORY == 1 or stop != RUNNING:
            weights = w[targets]
            intercepts = b[targets]
            if not is_centred:  # The check takes the intercepts on the centred rows.
                intercepts = intercepts + dots(weights, X.centre.reshape(1, rows.width))
            check_smooth(convergence, X, loss, problem, targets, weights, intercepts, parallel)
            targets = running_targets(convergence)
    return finish(convergence, X, loss, problem, control, stop, epochs, "coordinate descent")


@entry_point(failed_linear_fit, is_compilable=True)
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
    start: Any = None,
) -> Fit:
    """Solve a linear model by coordinate descent, from Python or compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`.
        y: A target for each row; -1 or +1 for a loss that classifies. Each column is a problem of
            its own.
        loss: A `Loss` without a kink.
        lam: The penalty. LIBLINEAR's C is 1 / lam.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: The duality gap to reach, relative to the primal objective. By default 1e-5.
        max_iter: The most epochs, each of which is a pass over the columns.
        seed: For the order of the columns.
        parallel: Whether to use Numba's threads, which share out the columns of y.
        start: Coefficients to start from, as in the `coef` of an earlier result.

    Returns:
        A named tuple of `coef`, with a row for each column of X, `intercept`, `converged`, the
        duality `gap`, and a `report`.
    """
    rows = as_rows(X, "X")
    targets = as_targets(y, rows.count)
    problem = checked_problem(targets, loss, lam, fit_intercept, sample_weight)
    control = checked_control(tolerance(tol, loss, targets), max_iter, seed, parallel, monitor=None)
    result, method = coordinate_descent(
        rows, loss, problem, control, as_start(start, rows.width, targets)
    )
    return as_fit(result.x, result, targets, problem.lam, method)


@entry_point(failed_linear_model)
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
    start: LinearClassifier | LinearRegressor | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> LinearClassifier | LinearRegressor:
    """Fit a linear model by coordinate descent, for a smooth loss. It warns if it stops short.

    Several classes are each fitted against the rest.

    Args:
        X: The rows: dense, sparse or a frame.
        y: A label for each row, if the loss classifies. Otherwise a target, or several as columns.
        loss: A `Loss` without a kink, or "logistic", "multinomial", "squared_hinge" or "squared".
        lam: The penalty. LIBLINEAR's C is 1 / lam.
        features: A fitted feature map. The model is then linear in its features of X.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        class_weight: A mapping from labels to weights, or "balanced".
        tol: The duality gap to reach, relative to the primal objective. By default 1e-5.
        max_iter: The most epochs, each of which is a pass over the columns.
        seed: For the order of the columns.
        start: A linear model to start from, with the same columns or features, and classes.
        memory_budget: Bytes for the features, which must be stored. By default, half of the memory.
        parallel: Whether to use Numba's threads. They share out the classes or targets, and compute
            the features.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each epoch, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the epoch under way.

    Returns:
        A `LinearClassifier` or a `LinearRegressor`, as the loss decides.
    """
    return solvers.fit_linear_model(
        coordinate_descent,
        X,
        y,
        loss=loss,
        lam=lam,
        features=features,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        class_weight=class_weight,
        tol=tol,
        max_iter=max_iter,
        seed=seed,
        start=start,
        store=True,  # Only stored features can be read by column.
        memory_budget=memory_budget,
        parallel=parallel,
        progress=progress,
        callback=callback,
        time_limit=time_limit,
    )
