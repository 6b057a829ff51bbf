"""Linear models by the stochastic average gradient (Schmidt, Le Roux and Bach, 2017).

Minimise  sum_i C_i loss(y_i, x_i . w + b) + |w|^2 / 2,  where C = weight / lam, for a smooth loss.

SAG remembers the slope g_i that each row's term had when the row was last visited. The sum
G = sum_i g_i x_i then stands in for the gradient of the losses.

Step: draw a row i, renew g_i and with it G, and move against G:

    w = (w - step G) / (1 + step),     b = b - intercept_step sum(g).

The division is the penalty's step. It is implicit, so it never overshoots. Rows are drawn in
proportion to their curvature, so that a few long ones do not shorten every step.

G is dense even if the rows are sparse. So the weights are held as w = scale (z - lag G): the move
then changes only the two numbers scale and lag, and renewing G touches only the row's non-zeros.

Stop: when the duality gap, freshly computed, is at most tol times the primal objective.

If that would take many epochs, as at a small lam, Newton's method takes over: see `_handover`.

Cost: four passes over a row's non-zeros for each step; memory for n + 2 d numbers for each target.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import solvers
from nbkernels._compile import Queue, borrowed, entry_point, jitable, njit, parallel_for, worker
from nbkernels._inputs import Doubles, Integers, as_start, as_targets, fits_table
from nbkernels._iteration import (
    RUNNING,
    Control,
    Progress,
    Result,
    checked_control,
    draws,
    new_stream,
)
from nbkernels.features.feature_matrix import as_source
from nbkernels.solvers._centered_rows import (
    LOOKAHEAD,
    CenteredRows,
    Source,
    as_lazy_weights,
    centred,
    lazy_weights_of,
    predictions,
    slices,
    weights_of,
)
from nbkernels.solvers._convergence import (
    check_smooth,
    new_convergence_state,
    require_smooth,
    running_targets,
    slopes_at,
    worst_residual,
)
from nbkernels.solvers._dual import choose_intercept_penalty, tolerance
from nbkernels.solvers._handover import RELUCTANCE, by_newton_alone, epochs_before_newton, finish
from nbkernels.solvers._problem import (
    Fit,
    Problem,
    as_fit,
    best_constants,
    checked_problem,
    failed_linear_fit,
    failed_linear_model,
    greatest_curvature,
)

if TYPE_CHECKING:
    from nbkernels.features.base import FeatureMap
    from nbkernels.losses.base import Loss
    from nbkernels.models.linear import LinearClassifier, LinearRegressor

_LEAST_SCALE = 1e-6  # Below this, z - lag G would cancel.
_LEAST_DRAWS = 256  # In an epoch, so that one on very few rows is still worth its calls.

# A row is drawn more often only if its curvature exceeds the mean by more than this share. Without
# the slack, about half of a set of similar rows would be drawn twice as often as the others.
_CURVATURE_SLACK = 0.25
_PENALTY_CURVATURE = 8  # Counted for the penalty, so that the step stays short if losses are flat.

# A check costs about an epoch. The epochs between two are these few, and a share of those so far.
_LEAST_CHECK_INTERVAL = 3
_CHECK_INTERVAL_DIVISOR = 6


class _State(NamedTuple):
    """What the steps work on. Arrays have a row, or an entry, for each target."""

    slopes: Doubles  # g.
    z: Doubles  # Lazy weights, as `CenteredRows` works on them,
    G: Doubles  # and so are these, which therefore hold sum(g) too.
    scale: Doubles
    lag: Doubles
    b: Doubles
    step: float
    intercept_step: float


@njit
def _flush(state: _State, t: int) -> None:
    """Apply target t's scale and lag to z, which then holds the weights themselves."""
    z = state.z[t]
    G = state.G[t]
    scale = state.scale[t]
    lag = state.lag[t]
    for k in range(len(z)):
        z[k] = scale * (z[k] - lag * G[k])
    state.scale[t] = 1.0
    state.lag[t] = 0.0


@jitable
def _gradient_steps(
    X: CenteredRows, loss: Loss, problem: Problem, state: _State, t: int, order: Integers
) -> None:
    """Step at each of these rows for target t, and update the state in place."""
    y = problem.y[t]
    C = problem.C
    slopes = state.slopes[t]
    z = state.z[t]
    G = state.G[t]
    scale = state.scale[t]
    lag = state.lag[t]
    b = state.b[t]

    for k, i in enumerate(order):
        place = X.place(order, k)
        X.prefetch(X.place(order, min(k + LOOKAHEAD, len(order) - 1)))

        # Renew the row's part of G. z changes with it, so that w stays as it is.
        f = scale * (X.dot(place, z) - lag * X.dot(place, G)) + b
        slope = C[i] * loss.derivative(y[i], f)
        change = slope - slopes[i]
        slopes[i] = slope
        X.add(place, change, G)
        X.add(place, lag * change, z)

        # Move against G.
        lag += state.step / scale
        scale /= 1 + state.step
        b -= state.intercept_step * X.factor_sum(G)

        if scale < _LEAST_SCALE:
            state.scale[t] = scale
            state.lag[t] = lag
            _flush(state, t)
            scale = 1.0
            lag = 0.0

    state.scale[t] = scale
    state.lag[t] = lag
    state.b[t] = b


@worker
def _step_tasks(
    queue: Queue,
    X: CenteredRows,
    loss: Loss,
    problem: Problem,
    state: _State,
    targets: Integers,
    order: Integers,
) -> int:
    for task in queue:
        _gradient_steps(borrowed(X), borrowed(loss), problem, state, targets[task], order)
    return 0


@njit
def _step_on_slice(
    X: CenteredRows,
    loss: Loss,
    problem: Problem,
    state: _State,
    targets: Integers,
    order: Integers,
    parallel: bool,
) -> None:
    """Step at the window's rows for each of these targets, which the threads share out."""
    threaded = X.is_threaded(len(targets) * len(order), parallel)
    parallel_for(_step_tasks, 0, len(targets), (X, loss, problem, state, targets, order), threaded)


@jitable
def _pool_and_step(curvatures: Doubles, C: Doubles) -> tuple[Integers, float]:
    """Return the pool from which to draw rows uniformly, and the step size that this allows.

    A row is in the pool once for each multiple of the mean curvature that it has, and at least once
    if it has a weight. That is as if a long row were split into several typical ones.
    """
    mean_curvature = float(curvatures.sum() / np.count_nonzero(C))
    if mean_curvature == 0:
        mean_curvature = 1.0
    multiples = np.ceil(curvatures / mean_curvature - _CURVATURE_SLACK)
    copies = np.maximum(multiples, C > 0).astype(np.int64)
    pool = np.repeat(np.arange(len(C)), copies)

    # This is SAG's usual step, 1 / (n L), for n terms whose curvatures are each at most L.
    most_curvature = (1 + _CURVATURE_SLACK) * mean_curvature
    return pool, 1 / (len(pool) * most_curvature + _PENALTY_CURVATURE)


@jitable(cache=True)
def sag(
    rows: Source, loss: Loss, problem: Problem, control: Control, start: Doubles
) -> tuple[Result, str]:
    """Solve for each target. Returns the result, with a row of weights for each, and its method.

    `start` has such rows to start from, or none.
    """
    require_smooth(greatest_curvature(loss, problem.y), "SAG")
    C = problem.C
    n_targets = len(problem.y)
    parallel = control.parallel
    X = centred(rows, C, problem.fit_intercept, parallel)
    patience = epochs_before_newton(X, loss, problem, reluctance=RELUCTANCE)
    if patience == 0:
        return by_newton_alone(X, loss, problem, control, start)

    # The intercept moves as the weight of a constant column would, whose entries have this square.
    intercept_scale = choose_intercept_penalty(X.norms, C) if problem.fit_intercept else 0.0
    curvatures = greatest_curvature(loss, problem.y) * C * (X.norms + intercept_scale)
    pool, step = _pool_and_step(curvatures, C)
    b = best_constants(loss, problem)
    if len(start):  # A warm start: remember every row's slope there.
        f = predictions(X, start, parallel)
        slopes = slopes_at(loss, problem, np.arange(n_targets), f, b)
        z = as_lazy_weights(X, start)
        G = lazy_weights_of(X, slopes, parallel)
    else:
        slopes = np.zeros(problem.y.shape)
        z = X.new_lazy_weights(n_targets)
        G = X.new_lazy_weights(n_targets)
    state = _State(
        slopes=slopes,
        z=z,
        G=G,
        scale=np.ones(n_targets),
        lag=np.zeros(n_targets),
        b=b,
        step=step,
        intercept_step=step * intercept_scale,
    )
    convergence = new_convergence_state(X, n_targets, control.tol)
    stream = new_stream(control.seed)

    targets: Integers = np.arange(n_targets)
    epochs = 0
    next_check = 1
    stop = RUNNING
    while len(targets) and stop == RUNNING and epochs < patience:
        order = draws(stream, pool, max(len(pool), _LEAST_DRAWS))
        for chosen in slices(rows, order, n_targets=len(targets)):
            window = X.window(chosen, parallel)
            _step_on_slice(window, loss, problem, state, targets, chosen, parallel)
        for t in targets:
            _flush(state, t)
        epochs += 1
        stop = control.after_iteration(epochs, worst_residual(convergence))

        if epochs >= next_check or stop != RUNNING:
            w = weights_of(X, state.z[targets])
            check_smooth(convergence, X, loss, problem, targets, w, state.b[targets], parallel)
            targets = running_targets(convergence)
            next_check = epochs + _LEAST_CHECK_INTERVAL + epochs // _CHECK_INTERVAL_DIVISOR
    return finish(convergence, X, loss, problem, control, stop, epochs, "sag")


@entry_point(failed_linear_fit, is_compilable=True)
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
    start: Any = None,
) -> Fit:
    """Solve a linear model by SAG, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, `sparse_rows`, or a feature map's `rows(X)`.
        y: A target for each row; -1 or +1 for a loss that classifies. Each column is a problem of
            its own.
        loss: A `Loss` without a kink.
        lam: The penalty. LIBLINEAR's C is 1 / lam.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: The duality gap to reach, relative to the primal objective. By default 1e-5.
        max_iter: The most epochs.
        seed: For the choice of rows.
        parallel: Whether to use Numba's threads, which share out the columns of y.
        start: Coefficients to start from, as in the `coef` of an earlier result.

    Returns:
        A named tuple of `coef`, with a row for each column of X, `intercept`, `converged`, the
        duality `gap`, and a `report`.
    """
    rows = as_source(X)
    targets = as_targets(y, rows.count)
    problem = checked_problem(targets, loss, lam, fit_intercept, sample_weight)
    control = checked_control(tolerance(tol, loss, targets), max_iter, seed, parallel, monitor=None)
    result, method = sag(rows, loss, problem, control, as_start(start, rows.width, targets))
    return as_fit(result.x, result, targets, problem.lam, method)


@entry_point(failed_linear_model)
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
    start: LinearClassifier | LinearRegressor | None = None,
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> LinearClassifier | LinearRegressor:
    """Fit a linear model by SAG, for a smooth loss. It warns if it stops short.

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
        max_iter: The most epochs.
        seed: For the choice of rows.
        start: A linear model to start from, with the same columns or features, and classes.
        store: Whether to keep the features in memory, or compute them again in each epoch. By
            default they are kept if they fit the budget.
        memory_budget: Bytes for stored features. By default, half of the memory.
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
        sag,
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
        store=store,
        memory_budget=memory_budget,
        parallel=parallel,
        progress=progress,
        callback=callback,
        time_limit=time_limit,
    )
