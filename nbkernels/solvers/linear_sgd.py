"""Linear models by averaged, implicit stochastic gradient descent, on all rows or on batches.

Minimise  sum_i C_i loss(y_i, x_i . w + b) + |w|^2 / 2,  where C = weight / lam, for any loss. Each
of the N rows bears 1 / N of the penalty.

Step: take the next row i, in a random order, and move against the gradient of its part:

    w = (w + step c_i x_i) / (1 + step / N),     b = b + intercept_step c_i,

where c_i is minus the slope of the row's term. The step is implicit: that slope is the one at the
point where it lands, which `Loss.dual_step` gives in closed form. So no step size can diverge or
flip a sign. Step number t has the size

    1 / (sqrt(1 + t / (10 d)) / first_step + t / (2 N)),

which ends as that of Pegasos. The model is the mean of the iterates, weighted by t^2.

The penalty and the mean would each change every weight at every step. So the weights are held as
w = scale z, and their weighted sum as lag z + rest. A step then changes the two numbers scale and
lag, and touches only the row's non-zeros in z and rest.

Stop: after the given epochs. The duality gap is then measured, against a mean of each row's c_i.

Cost: three passes over a row's non-zeros for each step; memory for n + 2 d numbers for each target.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import models, solvers
from nbkernels._compile import (
    InputError,
    Queue,
    borrowed,
    entry_point,
    jitable,
    njit,
    parallel_for,
    worker,
)
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    as_rows,
    as_targets,
    check_integer,
    check_positive,
    fits_table,
    is_wide,
    unchecked_shape,
)
from nbkernels._iteration import (
    ITERATION_LIMIT,
    RUNNING,
    Control,
    Monitor,
    Progress,
    Report,
    Result,
    new_control,
    new_stream,
    shuffle,
    warn_unless_converged,
)
from nbkernels.features.feature_matrix import as_source
from nbkernels.solvers._centered_rows import (
    LOOKAHEAD,
    CenteredRows,
    Source,
    as_lazy_weights,
    centred_about,
    choose_centre,
    predictions,
    slices,
    weights_of,
)
from nbkernels.solvers._convergence import check_primal, final_result, new_convergence_state
from nbkernels.solvers._problem import (
    Problem,
    as_fit,
    batch_problem,
    best_constants,
    failed_linear_fit,
    loss_if_named,
    typical_curvature,
)
from nbkernels.solvers._sgd import SGD_TOLERANCE, is_unexpected, newest_share, sum_of_weights

if TYPE_CHECKING:
    from nbkernels.features.base import FeatureMap
    from nbkernels.losses.base import Loss
    from nbkernels.models.linear import LinearClassifier, LinearRegressor

_LEAST_SCALE = 1e-4  # Below this, lag z + rest would cancel.

# The intercept's step, as a share of the one that would fit a typical row by itself. Every row
# moves the intercept, so a longer step would mostly add noise.
_INTERCEPT_SHARE = 0.1

# Steps stay near their first size for so many steps for each column. Long ones leave the start
# behind sooner, and short ones add less noise.
_LONG_STEPS_PER_COLUMN = 10.0


class SgdState(NamedTuple):
    """All that the next batch needs. The first four have a row, or an entry, for each target.

    Attributes:
        w: The weights after the last step.
        b: The intercept after the last step, on the centred rows.
        mean_w: The weighted mean of all the iterates of w. These are the model's weights.
        mean_b: The weighted mean of all the iterates of b.
        centre: What is subtracted from every row. The first batch fixes it.
        weights: The sum of the sample weights of the rows seen.
        norms: The weighted sum of their squared distances from the centre.
        flatness: The sum, over those rows, of one over the loss's typical curvature.
        rows: The number of those rows, not counting any without a weight.
        steps: The number of steps taken.
    """

    w: Doubles
    b: Doubles
    mean_w: Doubles
    mean_b: Doubles
    centre: Doubles
    weights: float
    norms: float
    flatness: float
    rows: int
    steps: int


class SgdFit(NamedTuple):
    """What `solve_linear_sgd` returns.

    Attributes:
        coef: A row for each column of X, and a column for each of y. If y is a vector, so is this.
        intercept: An entry for each column of y, or one number if y is a vector.
        converged: Whether the relative duality gap is within the tolerance.
        gap: The duality gap of this batch with its share of the penalty, summed over y's columns.
        report: How the solver ended.
        state: What to pass as `start`, to go on with another batch.
    """

    coef: Doubles
    intercept: Any
    converged: bool
    gap: float
    report: Report
    state: SgdState


class _Iterates(NamedTuple):
    """What the steps work on. Arrays have a row, or an entry, for each target."""

    z: Doubles  # Lazy weights, as `CenteredRows` works on them,
    rest: Doubles  # and so are these.
    scale: Doubles
    lag: Doubles
    b: Doubles
    b_sum: Doubles  # The weighted sum of the iterates of b.
    mean_c: Doubles  # For each row, the weighted mean of c_i over this batch's epochs.


class _Schedule(NamedTuple):
    """What sets the size of each step."""

    first_step: float
    first_intercept_step: float
    penalty_share: float  # 1 / N.
    long_steps: float  # The number of steps after which their size begins to fall.


@njit
def _flush(z: Doubles, rest: Doubles, scale: float, lag: float) -> None:
    """Overwrite z with the weights, and `rest` with their sum, for a scale of 1 and a lag of 0."""
    for k in range(len(z)):
        rest[k] += lag * z[k]
        z[k] *= scale


@worker
def _gradient_steps(
    queue: Queue,
    window: CenteredRows,
    loss: Loss,
    problem: Problem,
    iterates: _Iterates,
    schedule: _Schedule,
    order: Integers,
    steps_before: int,
    epoch_share: float,
) -> int:
    """Step at each of these rows for each target in the queue, and update the iterates in place.

    `epoch_share` is the share of this epoch in `mean_c`.
    """
    X = borrowed(window)
    borrowed_loss = borrowed(loss)
    C = problem.C
    for t in queue:
        y = problem.y[t]
        z = iterates.z[t]
        rest = iterates.rest[t]
        scale = iterates.scale[t]
        lag = iterates.lag[t]
        b = iterates.b[t]
        b_sum = iterates.b_sum[t]
        mean_c = iterates.mean_c[t]

        for k, i in enumerate(order):
            place = X.place(order, k)
            X.prefetch(X.place(order, min(k + LOOKAHEAD, len(order) - 1)))
            number = steps_before + k + 1.0
            slowing = math.sqrt(1 + number / schedule.long_steps)
            step = 1 / (slowing / schedule.first_step + number * schedule.penalty_share / 2)
            intercept_step = schedule.first_intercept_step / slowing

            # The penalty's part of the step.
            shrinkage = 1 / (1 + step * schedule.penalty_share)
            scale *= shrinkage

            # The row's part. It moves the row's own prediction from f by q c / C.
            q = C[i] * (step * shrinkage * X.norms[i] + intercept_step)
            f = scale * X.dot(place, z) + b
            c = C[i] * borrowed_loss.dual_step(y[i], f, 0.0, q)
            if c != 0:
                change = step * shrinkage * c / scale
                X.add(place, change, z)
                X.add(place, -lag * change, rest)  # The sum of the earlier iterates must not move.
            b += intercept_step * c

            # Add the new iterate to the means.
            mean_c[i] += epoch_share * (c - mean_c[i])
            b_sum += number**2 * b
            lag += number**2 * scale

            if scale < _LEAST_SCALE:
                _flush(z, rest, scale, lag)
                scale = 1.0
                lag = 0.0

        iterates.scale[t] = scale
        iterates.lag[t] = lag
        iterates.b[t] = b
        iterates.b_sum[t] = b_sum
    return 0


@njit
def _step_on_slice(
    X: CenteredRows,
    loss: Loss,
    problem: Problem,
    iterates: _Iterates,
    schedule: _Schedule,
    order: Integers,
    steps_before: int,
    epoch_share: float,
    parallel: bool,
) -> None:
    """Step at the window's rows for every target. The threads share out the targets."""
    n_targets = len(iterates.z)
    threaded = X.is_threaded(n_targets * len(order), parallel)
    job = (X, loss, problem, iterates, schedule, order, steps_before, epoch_share)
    parallel_for(_gradient_steps, 0, n_targets, job, threaded)


@jitable(cache=True)
def linear_sgd(
    rows: Source,
    loss: Loss,
    problem: Problem,
    start: SgdState,
    step: float,
    total_rows: int,
    n_columns: int,
    control: Control,
) -> tuple[Result, SgdState]:
    """Take `control.max_iter` epochs on a batch. Returns the mean model, and the new state.

    `step` and `total_rows` are 0 to ask for their defaults. `n_columns` is the data's width, of
    which `rows` may hold only a part. `start` is not changed.
    """
    C = problem.C
    lam = problem.lam
    n_targets = len(problem.y)
    parallel = control.parallel
    X = centred_about(rows, start.centre, parallel)
    order = np.flatnonzero(C)

    # The step sizes come from sums over all the batches so far, so that no one batch fixes them.
    rows_seen = start.rows + len(order)
    weights = start.weights + lam * C.sum()
    norms = start.norms + lam * (C * X.norms).sum()
    flatness = start.flatness + len(order) / typical_curvature(loss, problem.y, C, start.b)
    scaled_flatness = lam * flatness
    first_step = lam * step  # The user's step is for the objective before its division by lam.
    if first_step == 0:  # One over the curvature of a typical row's term.
        first_step = scaled_flatness / (norms if norms != 0 else weights)
    intercept_step = _INTERCEPT_SHARE * scaled_flatness / weights if problem.fit_intercept else 0.0
    schedule = _Schedule(
        first_step=first_step,
        first_intercept_step=intercept_step,
        penalty_share=1 / (total_rows if total_rows != 0 else rows_seen),
        long_steps=_LONG_STEPS_PER_COLUMN * n_columns,
    )
    iterates = _Iterates(
        z=as_lazy_weights(X, start.w),
        rest=as_lazy_weights(X, sum_of_weights(start.steps) * start.mean_w),
        scale=np.ones(n_targets),
        lag=np.zeros(n_targets),
        b=start.b.copy(),
        b_sum=sum_of_weights(start.steps) * start.mean_b,
        mean_c=np.zeros(problem.y.shape),
    )

    stream = new_stream(control.seed + start.steps)  # So each batch has an order of its own.
    steps = start.steps
    epochs = 0
    stop = RUNNING
    while stop == RUNNING:
        shuffle(stream, order)
        epochs += 1
        share = newest_share(epochs)
        for chosen in slices(rows, order, n_targets):
            window = X.window(chosen, parallel)
            _step_on_slice(
                window, loss, problem, iterates, schedule, chosen, steps, share, parallel
            )
            steps += len(chosen)
            if control.poll() != RUNNING:
                break
        stop = control.show_stage("epochs", epochs, epochs / control.max_iter)
        if stop == RUNNING and epochs == control.max_iter:
            stop = ITERATION_LIMIT

    for t in range(n_targets):
        _flush(iterates.z[t], iterates.rest[t], iterates.scale[t], iterates.lag[t])
    w = weights_of(X, iterates.rest) / sum_of_weights(steps)
    b = iterates.b_sum / sum_of_weights(steps)
    state = SgdState(
        w=weights_of(X, iterates.z),
        b=iterates.b,
        mean_w=w,
        mean_b=b,
        centre=start.centre,
        weights=weights,
        norms=norms,
        flatness=flatness,
        rows=rows_seen,
        steps=steps,
    )

    # Measure the gap of this batch alone, whose lam is only its rows' share of the whole.
    batch_share = len(order) * schedule.penalty_share
    batch = Problem(problem.y, C / batch_share, lam * batch_share, problem.fit_intercept)
    convergence = new_convergence_state(X, n_targets, control.tol)
    f = predictions(X, w, parallel)
    c = iterates.mean_c / batch_share
    check_primal(convergence, X, loss, batch, np.arange(n_targets), w, b, f, c, parallel)
    np.multiply(convergence.gap, batch_share, convergence.gap)  # Now it is over the whole lam.
    return final_result(convergence, X, stop, epochs), state


@jitable
def _state_before_steps(w: Doubles, b: Doubles, centre: Doubles) -> SgdState:
    """Make the state of a model that has seen no rows."""
    return SgdState(w, b, w, b, centre, weights=0.0, norms=0.0, flatness=0.0, rows=0, steps=0)


@jitable(cache=True)
def _first_state(X: Source, loss: Loss, problem: Problem, parallel: bool) -> SgdState:
    """Make the state from which the first batch starts."""
    n_targets = len(problem.y)
    centre = choose_centre(X, problem.C, problem.fit_intercept, parallel)
    # A first batch may lack a class, and then has no best constant.
    b = np.zeros(n_targets) if loss.classifies else best_constants(loss, problem)
    return _state_before_steps(np.zeros((n_targets, X.width)), b, centre)


@jitable
def _checked_state(
    start: SgdState | None, X: Source, loss: Loss, problem: Problem, parallel: bool
) -> SgdState:
    """Return the user's state if it suits this batch, or a first state if there is none."""
    if start is None:
        return _first_state(X, loss, problem, parallel)
    n_targets, width = start.w.shape
    if width != X.width:
        raise InputError("X has {} columns, and start was fitted for {}", X.width, width)
    if n_targets != len(problem.y):
        raise InputError("y has {} columns, and start was fitted for {}", len(problem.y), n_targets)
    lengths = (len(start.b), len(start.mean_b), len(start.centre))
    if start.mean_w.shape != start.w.shape or lengths != (n_targets, n_targets, width):
        raise InputError("start is not a state that solve_linear_sgd returned")
    if not problem.fit_intercept and (start.centre.any() or start.b.any()):
        raise InputError("fit_intercept is False, and start was fitted with an intercept")
    return start


@jitable
def _sgd_control(
    epochs: int, tol: float | None, seed: int, parallel: bool, monitor: Monitor | None
) -> Control:
    """Make a `Control` from the user's arguments. Its `max_iter` is the number of epochs."""
    return new_control(
        max_iter=check_integer(epochs, "epochs", 1),
        tol=SGD_TOLERANCE if tol is None else check_positive(tol, "tol"),
        seed=check_integer(seed, "seed", 0),
        parallel=parallel,
        monitor=monitor,
    )


@jitable
def _fit_batch(
    rows: Source,
    targets: Floats,
    loss: Loss,
    problem: Problem,
    start: SgdState | None,
    step: float | None,
    total_rows: int | None,
    n_columns: int,
    control: Control,
) -> SgdFit:
    """Check the arguments that only SGD has, and solve for each column of the targets."""
    state = _checked_state(start, rows, loss, problem, control.parallel)
    # A default goes on as 0 and not as None, so that the solver is compiled only once.
    given_step = 0.0 if step is None else check_positive(step, "step")
    given_rows = 0 if total_rows is None else check_integer(total_rows, "total_rows", 1)
    result, state = linear_sgd(
        rows, loss, problem, state, given_step, given_rows, n_columns, control
    )
    fit = as_fit(result.x, result, targets, problem.lam, "linear sgd")
    return SgdFit(fit.coef, fit.intercept, fit.converged, fit.gap, fit.report, state)


def _failed(reason: str, X: Any, y: Floats) -> SgdFit:
    """Make the result, filled with NaN, of a call that met an error inside `prange`."""
    fit = failed_linear_fit(reason, X, y)
    n_targets = 1 if y.ndim == 1 else y.shape[-1]
    width = unchecked_shape(X)[1]
    w = np.full((n_targets, width), np.nan)
    b = np.full(n_targets, np.nan)
    state = _state_before_steps(w, b, np.zeros(width))
    return SgdFit(fit.coef, fit.intercept, fit.converged, fit.gap, fit.report, state)


@entry_point(_failed, is_compilable=True)
def solve_linear_sgd(
    X: Any,
    y: Any,
    loss: Loss,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    epochs: int = 10,
    step: float | None = None,
    start: SgdState | None = None,
    total_rows: int | None = None,
    tol: float | None = None,
    seed: int = 0,
    parallel: bool = True,
) -> SgdFit:
    """Run SGD for a linear model on one batch, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, `sparse_rows`, or a feature map's `rows(X)`.
        y: A target for each row; -1 or +1 for a loss that classifies. Each column is a problem of
            its own.
        loss: A `Loss`.
        lam: The penalty. LIBLINEAR's C is 1 / lam.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        epochs: The number of passes over these rows.
        step: The first step size. By default, one over the curvature of a typical row.
        start: The `state` of an earlier result, to go on from. It is not changed.
        total_rows: How many rows share the penalty. By default, all those given so far. Give it if
            batches come round again.
        tol: The relative duality gap that counts as converged, by default 1e-3. It is measured only
            after the last epoch.
        seed: For the order of the rows.
        parallel: Whether to use Numba's threads, which share out the columns of y.

    Returns:
        A named tuple of `coef`, with a row for each column of X, `intercept`, `converged`, the
        duality `gap` of this batch, a `report`, and the `state` from which to go on.
    """
    rows = as_source(X)
    targets = as_targets(y, rows.count)
    problem = batch_problem(targets, loss, lam, fit_intercept, sample_weight)
    control = _sgd_control(epochs, tol, seed, parallel, monitor=None)
    return _fit_batch(rows, targets, loss, problem, start, step, total_rows, rows.width, control)


def _check_start(start: Any, loss: Loss | str, classes: Any, features: FeatureMap | None) -> None:
    """Refuse a model that SGD cannot go on from, with these arguments."""
    if getattr(start, "sgd_state", None) is None or start.loss != solvers.named_loss(loss):
        raise InputError("start must be a model from fit_linear_sgd, with the same loss")
    earlier_classes = getattr(start, "classes", ())
    if classes is not None and not np.array_equal(np.unique(classes), earlier_classes):
        raise InputError("classes differ from those of start")
    if features is not None and features is not start.features:
        raise InputError("features differ from those of start")


def _predictable_classes(model: LinearClassifier) -> Any:
    """For each class, whether the model can predict it: that is, whether any batch has had it.

    A model has no field for this, so it is read from what `Task.without_absent` did to the model.
    """
    if len(model.classes) > 2:
        return model.intercept != solvers.NEVER_PREDICTED
    # With only one of two classes, the model was replaced by one of these constants, of its sign.
    constants = (1.0, abs(solvers.NEVER_PREDICTED))
    if not model.coef.any() and abs(model.intercept) in constants:
        return np.array([model.intercept < 0, model.intercept > 0])
    return np.array([True, True])


def _failed_model(
    reason: str, X: Any, y: Floats, features: Any, loss: Any, start: Any, classes: Any
) -> Any:
    labels = y if classes is None else classes
    if start is not None:
        features = start.features
        labels = getattr(start, "classes", labels)
    return models.failed_linear_model(reason, X, y, features, loss_if_named(loss), labels)


@entry_point(_failed_model)
@fits_table
def fit_linear_sgd(
    X: Any,
    y: Any,
    *,
    loss: Loss | str = "hinge",
    lam: float,
    features: FeatureMap | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    epochs: int = 10,
    step: float | None = None,
    start: LinearClassifier | LinearRegressor | None = None,
    classes: Any = None,
    total_rows: int | None = None,
    tol: float | None = None,
    seed: int = 0,
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> LinearClassifier | LinearRegressor:
    """Fit a linear model by SGD, for any loss, or go on with one on a new batch.

    Several classes are each fitted against the rest. Batches should come in a random order, since
    the first fixes the centre of the columns, and the model favours recent steps.

    Args:
        X: The rows: dense, sparse or a frame.
        y: A label for each row, if the loss classifies. Otherwise a target, or several as columns.
        loss: A `Loss`, or "hinge", "squared_hinge", "logistic", "squared", "epsilon_insensitive",
            "huber", "quantile" or "poisson".
        lam: The penalty. LIBLINEAR's C is 1 / lam.
        features: A fitted feature map. The model is then linear in its features of X. With `start`,
            it is that model's map.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        class_weight: A mapping from labels to weights. Without `start` or `classes`, it may be
            "balanced".
        epochs: The number of passes over these rows.
        step: The first step size. By default, one over the curvature of a typical row.
        start: A model from this function, to go on from. It is not changed.
        classes: Every label, where the first batch may lack some. A class is not predicted until a
            batch has had it.
        total_rows: How many rows share the penalty. By default, all those given so far. Give it if
            batches come round again.
        tol: The relative duality gap that counts as converged, by default 1e-3. It is measured only
            after the last epoch, and missing it gives a warning only if `tol` is given.
        seed: For the order of the rows.
        store: Whether to keep the features in memory, or compute them again in each epoch. By
            default they are kept if they fit the budget.
        memory_budget: Bytes for stored features. By default, half of the memory.
        parallel: Whether to use Numba's threads. They share out the classes or targets, and compute
            the features.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each epoch, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, which may be within an epoch.

    Returns:
        A `LinearClassifier` or a `LinearRegressor`, as the loss decides. Its `gap` is that of this
        batch, with its share of the penalty.
    """
    rows = as_rows(X, "X")
    state = None
    if start is not None:
        _check_start(start, loss, classes, features)
        state = start.sgd_state
        classes = getattr(start, "classes", None)
        features = start.features
    if isinstance(class_weight, str) and classes is not None:
        raise InputError("class_weight must be a mapping for batches: one batch cannot balance all")
    task = solvers.as_task(y, rows.count, loss, sample_weight, class_weight, classes)

    with Monitor(progress, callback, time_limit) as monitor:
        control = _sgd_control(epochs, tol, seed, parallel, monitor)
        Z = solvers.rows_or_features(
            rows, features, store, memory_budget, worth=0.0, parallel=parallel
        )
        targets = task.targets(every_class=True)  # A later batch may have the others.
        problem = batch_problem(targets, task.loss, lam, fit_intercept, task.weights)
        width = Z.width
        used = None
        if is_wide(Z) and (state is None or len(state.centre) == width):
            Z, state, used = solvers.compact_batch(Z, start)
        fit = _fit_batch(Z, targets, task.loss, problem, state, step, total_rows, width, control)

    if task.classes is not None:
        seen = task.present()
        if isinstance(start, models.LinearClassifier):
            seen = seen | _predictable_classes(start)
        fit = task.without_absent(fit, seen)
    if is_unexpected(fit.report, tol):
        warn_unless_converged(fit.report, control.tol, effort="epochs")
    model = models.linear_model(task.loss, task.classes, features, lam, fit, fit.state)
    return model if used is None else solvers.widened_sgd_model(model, used, width)
