"""Linear models by stochastic dual coordinate ascent, for any `Loss`.

The method is that of Hsieh and others (2008), and of Shalev-Shwartz and Zhang (2013).

Minimise  sum_i C_i loss(y_i, x_i . w + b) + |w|^2 / 2,  where C = weight / lam.

The weights are w = sum_i c_i x_i, with a coefficient for each row, and the dual problem has the
variable c_i / C_i; `duality` states it. The intercept b adds the constraint sum(c) = 0, which is
met by an augmented Lagrangian: b is its multiplier, and takes a step after each pass over the rows.

Step: maximise the dual in one c_i, which `Loss.dual_step` does in closed form, and add the change
times x_i to w. The step sees the prediction

    f_i = x_i . w + b + intercept_penalty sum(c)  [+ offset_i + damping_i c_i].

Only `accelerated_sdca`, which takes these steps on a low-rank model of a kernel, uses the terms in
brackets.

Each pass takes the rows in a new random order. A variable that is stuck at a bound is put to sleep,
and is skipped until a check finds that it could move. LIBLINEAR calls this shrinking.

Stop: on all rows and a freshly computed w. For the hinge and epsilon-insensitive losses, when no
optimality (KKT) condition is violated by more than tol. Otherwise, when the duality gap is at most
tol times the primal objective.

If that would take many epochs, as at a small lam, Newton's method takes over: see `_handover`.

Cost: two passes over a row's non-zeros for each step; memory for n + d numbers for each target.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbkernels import solvers
from nbkernels._compile import Queue, borrowed, entry_point, jitable, njit, parallel_for, worker
from nbkernels._inputs import Doubles, Integers, as_start, as_targets, fits_table
from nbkernels._iteration import (
    RUNNING,
    Control,
    Progress,
    Result,
    checked_control,
    new_stream,
    shuffle,
)
from nbkernels.features.feature_matrix import as_source
from nbkernels.linalg.vectors import put
from nbkernels.solvers._centered_rows import (
    LOOKAHEAD,
    CenteredRows,
    Source,
    centred,
    lazy_weights_of,
    predictions,
    slices,
    weights_of,
)
from nbkernels.solvers._convergence import (
    ConvergenceState,
    new_convergence_state,
    record_check,
    running_targets,
    slopes_at,
    worst_residual,
)
from nbkernels.solvers._dual import (
    balance,
    box_of,
    choose_intercept_penalty,
    gap_and_primal,
    has_box,
    kkt_violation,
    tolerance,
)
from nbkernels.solvers._handover import by_newton_alone, epochs_before_newton, finish
from nbkernels.solvers._problem import (
    Fit,
    Problem,
    as_fit,
    best_constants,
    best_intercept,
    checked_problem,
    failed_linear_fit,
    failed_linear_model,
)
from nbkernels.solvers.duality import relative

if TYPE_CHECKING:
    from nbkernels.features.base import FeatureMap
    from nbkernels.losses.base import Loss
    from nbkernels.models.linear import LinearClassifier, LinearRegressor

# A variable sleeps if a change in f of this share of the last pass's violation would not move it.
# A smaller share skips more rows, and more of them wrongly.
_SLEEP_MARGIN = 0.5
_LEAST_EPOCH = 1 / 64  # Every pass counts as so much of an epoch, so that max_iter bounds passes.

# A check costs two epochs. So the next waits until the steps have shrunk as much as the residual
# still has to.
_CHECK_MARGIN = 0.7  # It aims at this share of tol, so that it is likely to be the last.
_LEAST_SHRINKAGE = 0.05  # It waits for no smaller share than this, since it also wakes variables.
_CHECK_PATIENCE = 20  # Whatever the steps do, it comes after twice the passes so far, plus these.


class DualState(NamedTuple):
    """What the steps work on. Arrays have a row, or an entry, for each target, except as noted."""

    y: Doubles
    C: Doubles  # An entry for each row.
    c: Doubles
    lazy_weights: Doubles  # w, in the form that `CenteredRows` works on. They hold sum(c) too.
    b: Doubles
    intercept_penalty: float
    offsets: Doubles  # Unused if `damping` is empty.
    damping: Doubles  # An entry for each row, or none at all.
    awake: NDArray[np.bool_]  # Whether each variable is still visited.
    margin: Doubles  # A variable that so large a change in f would not move is put to sleep.
    violation: Doubles  # The most that a step of the last pass changed its own prediction.
    movement: Doubles  # The sum over that pass of change^2 (curvature + 1 / C).


@jitable
def dual_state(
    y: Doubles,
    C: Doubles,
    c: Doubles,
    lazy_weights: Doubles,
    b: Doubles,
    intercept_penalty: float,
    offsets: Doubles,
    damping: Doubles,
) -> DualState:
    """Make a state in which no variable sleeps. Passes overwrite c, `lazy_weights` and b."""
    n_targets = len(c)
    return DualState(
        y=y,
        C=C,
        c=c,
        lazy_weights=lazy_weights,
        b=b,
        intercept_penalty=intercept_penalty,
        offsets=offsets,
        damping=damping,
        awake=np.ones(c.shape, np.bool_),
        margin=np.full(n_targets, math.inf),
        violation=np.zeros(n_targets),
        movement=np.zeros(n_targets),
    )


@jitable(inline=True)
def _is_stuck(loss: Loss, y: float, f: float, dual: float, q: float, margin: float) -> bool:
    """Whether no prediction within the margin of f would move this dual variable."""
    below = loss.dual_step(y, f - margin, dual, q)
    above = loss.dual_step(y, f + margin, dual, q)
    return below == dual and above == dual


@jitable
def _coordinate_steps(
    X: CenteredRows, loss: Loss, state: DualState, t: int, order: Integers
) -> None:
    """Step at each of these rows that is awake for target t, and update the state in place."""
    y = state.y[t]
    C = state.C
    c = state.c[t]
    w = state.lazy_weights[t]
    b = state.b[t]
    intercept_penalty = state.intercept_penalty
    offsets = state.offsets[t]
    damping = state.damping
    awake = state.awake[t]
    margin = state.margin[t]
    violation = state.violation[t]
    movement = state.movement[t]

    # List the positions of the rows that are awake first, so that only those are prefetched.
    visits = np.empty(len(order), np.int64)
    n_visits = 0
    for position, i in enumerate(order):
        visits[n_visits] = position
        n_visits += awake[i]  # A branch here could not be predicted.

    for k in range(n_visits):
        i = order[visits[k]]
        place = X.place(order, visits[k])
        X.prefetch(X.place(order, visits[min(k + LOOKAHEAD, n_visits - 1)]))
        f = X.dot(place, w) + b + intercept_penalty * X.factor_sum(w)
        curvature = X.norms[i] + intercept_penalty
        if len(damping):
            f = f + offsets[i] + damping[i] * c[i]
            curvature += damping[i]
        dual = c[i] / C[i]
        q = C[i] * curvature
        best = loss.dual_step(y[i], f, dual, q)
        if best != dual:
            change = C[i] * best - c[i]
            c[i] = C[i] * best
            X.add(place, change, w)
            violation = max(violation, abs(change) * curvature)
            movement += change * change * (curvature + 1 / C[i])
        elif margin < math.inf:
            awake[i] = not _is_stuck(loss, y[i], f, dual, q, margin)

    state.violation[t] = violation
    state.movement[t] = movement


@worker
def _step_tasks(
    queue: Queue, X: CenteredRows, loss: Loss, state: DualState, targets: Integers, order: Integers
) -> int:
    for task in queue:
        _coordinate_steps(borrowed(X), borrowed(loss), state, targets[task], order)
    return 0


@njit
def _step_on_slice(
    X: CenteredRows,
    loss: Loss,
    state: DualState,
    targets: Integers,
    order: Integers,
    parallel: bool,
) -> None:
    """Step at the window's rows for each of these targets, which the threads share out."""
    threaded = X.is_threaded(len(targets) * len(order), parallel)
    parallel_for(_step_tasks, 0, len(targets), (X, loss, state, targets, order), threaded)


@jitable(cache=True)
def dual_pass(
    X: CenteredRows,
    loss: Loss,
    state: DualState,
    targets: Integers,
    order: Integers,
    parallel: bool,
) -> None:
    """Step at these rows in turn for each of these targets, and then update their intercepts."""
    for t in targets:
        state.violation[t] = 0.0
        state.movement[t] = 0.0
    for chosen in slices(X.rows, order, n_targets=len(targets)):
        _step_on_slice(X.window(chosen, parallel), loss, state, targets, chosen, parallel)
    for t in targets:
        coef_sum = state.lazy_weights[t, X.rows.width]
        shift = state.intercept_penalty * coef_sum  # The multiplier's step towards sum(c) = 0.
        state.b[t] += shift
        state.violation[t] = max(state.violation[t], abs(shift))


@njit
def _awake_rows(awake: NDArray[np.bool_], targets: Integers, candidates: Integers) -> Integers:
    """Return those of the candidate rows that are awake for any of these targets."""
    rows = np.empty(len(candidates), np.int64)
    count = 0
    for i in candidates:
        rows[count] = i
        for t in targets:
            if awake[t, i]:
                count += 1
                break
    return rows[:count]


@njit
def _reset_awake(
    X: CenteredRows, loss: Loss, state: DualState, t: int, f: Doubles, b: float
) -> None:
    """Decide afresh which of target t's variables are awake, from a check's predictions f + b."""
    margin = state.margin[t] + abs(b - state.b[t])  # The steps use the state's intercept, not b.
    for i, C in enumerate(state.C):
        if C > 0:
            dual = state.c[t, i] / C
            q = C * (X.norms[i] + state.intercept_penalty)
            state.awake[t, i] = not _is_stuck(loss, state.y[t, i], f[i] + b, dual, q, margin)


@jitable
def _check(
    convergence: ConvergenceState,
    X: CenteredRows,
    loss: Loss,
    problem: Problem,
    state: DualState,
    targets: Integers,
    parallel: bool,
) -> None:
    """Record how far these targets are from the optimum, and wake the variables that could move."""
    C = problem.C
    c = state.c[targets]  # A copy, since the gap is a true bound only for a c that sums to zero.
    if problem.fit_intercept:
        for k, t in enumerate(targets):
            balance(box_of(loss, problem.y[t], C), c[k])
    w = weights_of(X, lazy_weights_of(X, c, parallel))
    f = predictions(X, w, parallel)

    for k, t in enumerate(targets):
        y = problem.y[t]
        b = 0.0
        violation = 0.0
        if has_box(loss):
            violation, b = kkt_violation(box_of(loss, y, C), c[k], f[k], problem.fit_intercept)
        elif problem.fit_intercept:
            b = best_intercept(loss, y, C, f[k], state.b[t])
        gap, primal = gap_and_primal(loss, y, C, c[k], f[k], b)
        residual = violation if has_box(loss) else relative(gap, primal)
        minus_dual = gap - primal
        record_check(convergence, t, w[k], b, residual, gap, minus_dual)
        _reset_awake(X, loss, state, t, f[k], b)


@jitable(cache=True)
def linear_sdca(
    rows: Source, loss: Loss, problem: Problem, control: Control, start: Doubles
) -> tuple[Result, str]:
    """Solve for each target. Returns the result, with a row of weights for each, and its method.

    `start` has such rows to start from, or none.
    """
    C = problem.C
    n_targets = len(problem.y)
    parallel = control.parallel
    X = centred(rows, C, problem.fit_intercept, parallel)
    patience = epochs_before_newton(X, loss, problem, reluctance=1.0)
    if patience == 0:
        return by_newton_alone(X, loss, problem, control, start)
    intercept_penalty = choose_intercept_penalty(X.norms, C) if problem.fit_intercept else 0.0
    b = best_constants(loss, problem)
    if len(start):  # A warm start: the optimal c is minus the slopes at the optimal weights.
        f = predictions(X, start, parallel)
        c = -slopes_at(loss, problem, np.arange(n_targets), f, b)
        lazy_weights = lazy_weights_of(X, c, parallel)
    else:
        c = np.zeros(problem.y.shape)
        lazy_weights = X.new_lazy_weights(n_targets)
    state = dual_state(
        y=problem.y,
        C=C,
        c=c,
        lazy_weights=lazy_weights,
        b=b,
        intercept_penalty=intercept_penalty,
        offsets=np.empty((n_targets, 0)),
        damping=np.empty(0),
    )
    convergence = new_convergence_state(X, n_targets, control.tol)
    stream = new_stream(control.seed)

    # A target's next check is due when its steps are this small, or at this pass.
    due_size = np.full(n_targets, math.inf)
    due_pass = np.zeros(n_targets, np.int64)

    weighted_rows = np.flatnonzero(C)
    order = weighted_rows.copy()
    targets = np.arange(n_targets)
    passes = 0
    epochs = 0.0
    stop = RUNNING
    while len(targets) and stop == RUNNING and epochs < patience:
        shuffle(stream, order)
        dual_pass(X, loss, state, targets, order, parallel)
        put(state.margin, targets, _SLEEP_MARGIN * state.violation[targets])
        passes += 1
        epochs += max(len(order) / len(weighted_rows), _LEAST_EPOCH)
        stop = control.after_iteration(int(epochs), worst_residual(convergence))

        # Of the two sizes of the steps, take the one that falls in proportion to the residual.
        step_size = state.violation if has_box(loss) else state.movement
        is_due = (step_size <= due_size) | (passes >= due_pass) | (stop != RUNNING)
        due = targets[is_due[targets]]
        candidates = order
        if len(due):
            _check(convergence, X, loss, problem, state, due, parallel)
            for t in due:
                shrinkage = _CHECK_MARGIN * control.tol / max(convergence.residual[t], control.tol)
                due_size[t] = step_size[t] * max(shrinkage, _LEAST_SHRINKAGE)
                due_pass[t] = 2 * passes + _CHECK_PATIENCE
            targets = running_targets(convergence)
            candidates = weighted_rows  # The check may have woken any row.
        order = _awake_rows(state.awake, targets, candidates)
    return finish(convergence, X, loss, problem, control, stop, int(epochs), "linear sdca")


@entry_point(failed_linear_fit, is_compilable=True)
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
    start: Any = None,
) -> Fit:
    """Solve a linear model by SDCA, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, `sparse_rows`, or a feature map's `rows(X)`.
        y: A target for each row; -1 or +1 for a loss that classifies. Each column is a problem of
            its own.
        loss: A `Loss`.
        lam: The penalty. LIBLINEAR's C is 1 / lam.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: For a piecewise linear loss, such as the hinge, the largest violation of the optimality
            conditions, by default 1e-3. Otherwise the relative duality gap, by default 1e-5.
        max_iter: The most epochs. A pass over only some of the rows counts as part of one.
        seed: For the order of the rows.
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
    result, method = linear_sdca(rows, loss, problem, control, as_start(start, rows.width, targets))
    return as_fit(result.x, result, targets, problem.lam, method)


@entry_point(failed_linear_model)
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
    start: LinearClassifier | LinearRegressor | None = None,
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> LinearClassifier | LinearRegressor:
    """Fit a linear model by SDCA, for any loss. It warns if it stops short.

    Several classes are each fitted against the rest.

    Args:
        X: The rows: dense, sparse or a frame.
        y: A label for each row, if the loss classifies. Otherwise a target, or several as columns.
        loss: A `Loss`, or "hinge", "squared_hinge", "logistic", "multinomial", "squared",
            "epsilon_insensitive", "huber", "quantile" or "poisson".
        lam: The penalty. LIBLINEAR's C is 1 / lam.
        features: A fitted feature map. The model is then linear in its features of X.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        class_weight: A mapping from labels to weights, or "balanced".
        tol: For a piecewise linear loss, such as the hinge, the largest violation of the optimality
            conditions, by default 1e-3. Otherwise the relative duality gap, by default 1e-5.
        max_iter: The most epochs. A pass over only some of the rows counts as part of one.
        seed: For the order of the rows.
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
        linear_sdca,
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
