"""Linear models by averaged stochastic gradient descent, which can go on with new batches.

Minimise sum_i w_i loss(y_i, x_i . v + b) + lam |v|^2 / 2, for any loss. Each of the N rows bears
1 / N of the penalty.

Steps are implicit: each takes the slope at the point where it lands, which `Loss.dual_step` gives
in closed form. So no step size can diverge or flip a sign. After t steps the size is

    1 / (sqrt(1 + t / (10 d)) / step + t lam / (2 N)),

which ends as Pegasos's. The model is the mean of the iterates, weighted by t^2. A step touches only
the row's non-zeros.

Cost: three passes over a row's non-zeros for each step; memory for n + 2 d numbers for each target.

Stopping: after the given epochs. The duality gap is then measured, against the mean of the slopes.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jitable, shared
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.rows import as_rows, unchecked_shape
from nbkernels._inputs.targets import as_targets
from nbkernels.features.base import FeatureMap
from nbkernels.linalg.random import Stream, new_stream, shuffle
from nbkernels.linalg.report import (
    ITERATION_LIMIT,
    RUNNING,
    Monitor,
    Progress,
    Report,
    observe,
    stop_requested,
    warn_unless_converged,
)
from nbkernels.losses.base import Loss
from nbkernels.operators.feature_matrix import as_source
from nbkernels.solvers._design import (
    Source,
    design,
    mean_row,
    pieces,
)
from nbkernels.solvers._feeding import fed_rows
from nbkernels.solvers._linear_sgd_steps import Run, settle, take_steps
from nbkernels.solvers._problem import (
    Problem,
    Solved,
    as_fit,
    best_constants,
    failed_linear_fit,
    partial_problem,
    typical_curvature,
)
from nbkernels.solvers._sgd import SGD_TOLERANCE, is_unexpected, mass, newest_share
from nbkernels.solvers._tallies import as_tallies, predictions, weights_of
from nbkernels.solvers._task import NEVER_PREDICTED, as_task, named_loss
from nbkernels.solvers._verdicts import (
    conclusion,
    judge_primal,
    new_verdicts,
)
from nbkernels.solvers.linear_models import LinearClassifier, LinearRegressor, linear_model

_INTERCEPT_SHARE = 0.1  # Of a typical row's squared norm: the intercept's, as a column.


class SgdState(NamedTuple):
    """All that the next batch needs. Arrays have a row, or an entry, for each target."""

    w: Doubles
    b: Doubles
    mean_w: Doubles
    mean_b: Doubles
    centre: Doubles
    weights: float  # Summed over the rows seen,
    norms: float  # as are their weighted squared norms,
    flatness: float  # and one over the loss's typical curvature.
    rows: int
    steps: int


class SgdFit(NamedTuple):
    """What the other cores return, and the state from which to go on."""

    coef: Doubles
    intercept: Any
    converged: bool
    gap: float
    report: Report
    state: SgdState


@shared
def _first_state(X: Source, loss: Loss, problem: Problem, parallel: bool) -> SgdState:
    shape, centre = (
        (len(problem.y), X.width),
        mean_row(X, problem.C, problem.fit_intercept, parallel),
    )
    # A first batch may lack a class, and then has no best constant.
    b = np.zeros(len(problem.y)) if loss.classifies else best_constants(loss, problem)
    return SgdState(np.zeros(shape), b, np.zeros(shape), b, centre, 0.0, 0.0, 0.0, 0, 0)


@jitable
def _checked_state(
    start: SgdState | None, X: Source, loss: Loss, problem: Problem, parallel: bool
) -> SgdState:
    if start is None:
        return _first_state(X, loss, problem, parallel)
    targets, width = start.w.shape
    if width != X.width:
        raise InputError("X has {} columns, and start was fitted for {}", X.width, width)
    if targets != len(problem.y):
        raise InputError("y has {} columns, and start was fitted for {}", len(problem.y), targets)
    sizes = len(start.b), len(start.mean_b), len(start.centre)
    if start.mean_w.shape != start.w.shape or sizes != (targets, targets, width):
        raise InputError("start is not a state that solve_linear_sgd returned")
    if not problem.fit_intercept and (start.centre.any() or start.b.any()):
        raise InputError("fit_intercept is False, and start was fitted with an intercept")
    return start


@shared
def _solve(
    rows: Source,
    loss: Loss,
    problem: Problem,
    start: SgdState,
    epochs: int,
    step: float,
    total_rows: int,
    tol: float,
    stream: Stream,
    parallel: bool,
    monitor: Monitor | None,
) -> tuple[Solved, SgdState]:
    X, order, count = (
        design(rows, start.centre, parallel),
        np.flatnonzero(problem.C),
        len(problem.y),
    )
    weights, seen = start.weights + problem.lam * problem.C.sum(), start.rows + len(order)
    norms = start.norms + problem.lam * (problem.C * X.norms).sum()
    flatness = start.flatness + len(order) / typical_curvature(loss, problem.y, problem.C, start.b)
    natural = problem.lam * flatness  # Steps are over lam, like the objective.
    scalars = np.zeros((count, 4))
    for t in range(count):
        scalars[t, 0], scalars[t, 2] = start.b[t], 1.0
        scalars[t, 1] = mass(start.steps) * start.mean_b[t]
    run = Run(
        as_tallies(X, start.w),
        as_tallies(X, mass(start.steps) * start.mean_w),
        scalars,
        np.zeros(problem.y.shape),
        problem.lam * step or natural / (norms or weights),
        _INTERCEPT_SHARE * natural / weights * problem.fit_intercept,
        1 / (total_rows or seen),
        10.0 * rows.width,
    )
    stop, done, epoch = RUNNING, start.steps, 0
    while epoch < epochs and stop == RUNNING:
        shuffle(stream, order)
        epoch += 1
        for chosen in pieces(rows, order, count):
            window = X.window(chosen, parallel)
            take_steps(window, loss, problem, run, chosen, done, newest_share(epoch), parallel)
            done += len(chosen)
            if stop_requested(monitor):
                break
        stop = observe(monitor, "epochs", epoch, math.nan, epoch / epochs)
    for t in range(count):
        settle(run.z[t], run.rest[t], scalars[t, 2], scalars[t, 3])
    w, b = weights_of(X, run.rest) / mass(done), scalars[:, 1] / mass(done)
    last_w, last_b = weights_of(X, run.z), scalars[:, 0].copy()
    state = SgdState(last_w, last_b, w, b, start.centre, weights, norms, flatness, seen, done)
    # The gap is that of this batch, with its share of the penalty.
    share = len(order) * run.penalty
    batch = Problem(problem.y, problem.C / share, problem.lam * share, problem.fit_intercept)
    verdicts, f = new_verdicts(X, count, tol), predictions(X, w, parallel)
    judge_primal(verdicts, X, loss, batch, np.arange(count), w, b, f, run.dual / share, parallel)
    np.multiply(verdicts.gap, share, verdicts.gap)
    return conclusion(verdicts, X, stop or ITERATION_LIMIT, epoch), state


def _failed(reason: str, X: Any, y: Floats) -> SgdFit:
    fit = failed_linear_fit(reason, X, y)
    width = unchecked_shape(X)[1]
    w = np.full((1 if y.ndim == 1 else y.shape[-1], width), np.nan)
    b = np.full(len(w), np.nan)
    state = SgdState(w, b, w, b, np.zeros(width), 0.0, 0.0, 0.0, 0, 0)
    return SgdFit(fit.coef, fit.intercept, False, fit.gap, fit.report, state)


@jitable
@on_failure(_failed)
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
    _monitor: Monitor | None = None,
) -> SgdFit:
    """The core of `fit_linear_sgd`, for Python and compiled code. `start` is an earlier `state`."""
    rows = as_source(X)
    targets = as_targets(y, rows.count)
    problem = partial_problem(targets, loss, lam, fit_intercept, sample_weight)
    state = _checked_state(start, rows, loss, problem, bool(parallel))
    solved, state = _solve(
        rows,
        loss,
        problem,
        state,
        whole(epochs, "epochs", 1),
        0.0 if step is None else positive(step, "step"),
        0 if total_rows is None else whole(total_rows, "total_rows", 1),
        SGD_TOLERANCE if tol is None else positive(tol, "tol"),
        new_stream(whole(seed, "seed", 0) + state.steps),
        bool(parallel),
        _monitor,
    )
    fit = as_fit(solved.coef, solved, targets, problem.lam, "linear sgd")
    return SgdFit(fit.coef, fit.intercept, fit.converged, fit.gap, fit.report, state)


def _classes_seen(model: Any) -> Any:
    """For each class, whether the batches before this one had it."""
    if model is None:
        return False
    if len(model.classes) > 2:
        return model.intercept != NEVER_PREDICTED
    is_constant = not model.coef.any() and abs(model.intercept) in (1.0, -NEVER_PREDICTED)
    return np.array([model.intercept < 0, model.intercept > 0]) | (not is_constant)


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
    """Fit a linear model by SGD, or go on with one on a new batch.

    Args:
        epochs: Passes over these rows.
        step: The first step size. By default, one over the curvature of a typical row.
        start: A model from this function to go on from. It is not changed.
        classes: Every label, where the first batch may lack some.
        total_rows: The rows that share the penalty. By default, all those given so far; give it
            if batches come round again.
        tol: The relative duality gap that counts as converged, by default 1e-3. Missing it raises a
            warning only if it is given.

    The other arguments are those of `fit_linear_sdca`.
    """
    rows, state = as_rows(X, "X"), getattr(start, "sgd_state", None)
    if start is not None:
        if state is None or start.loss != named_loss(loss):
            raise InputError("start must be a model from fit_linear_sgd, with the same loss")
        if classes is not None and not np.array_equal(
            np.unique(classes), getattr(start, "classes", ())
        ):
            raise InputError("classes differ from those of start")
        if features is not None and features is not start.features:
            raise InputError("features differ from those of start")
        classes, features = getattr(start, "classes", None), start.features
    if isinstance(class_weight, str) and classes is not None:
        raise InputError("class_weight must be a mapping for batches: one batch cannot balance all")
    task = as_task(y, rows.count, loss, sample_weight, class_weight, classes)
    with Monitor(progress, callback, time_limit) as monitor:
        Z = fed_rows(rows, features, store, memory_budget, 0.0, parallel)
        settings = task.weights, epochs, step, state, total_rows, tol, seed, parallel, monitor
        targets = task.targets(every_class=True)  # A later batch may have the others.
        fit = solve_linear_sgd(Z, targets, task.loss, lam, fit_intercept, *settings)
    if task.classes is not None:
        fit = task.without_absent(fit, task.present() | _classes_seen(start))
    if is_unexpected(fit.report, tol):
        warn_unless_converged(fit.report, tol or SGD_TOLERANCE, "epochs")
    return linear_model(task.loss, task.classes, features, lam, fit, fit.state)
