"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), for the SVM and any `Loss`.

Minimise  sum_i C_i loss(y_i, f_i + b) + c' K c / 2,  where f = K c and C = weight / lam.

K is the Gram matrix, c holds a coefficient for each row, and b is the intercept. The dual of this
problem has the variable c_i / C_i for row i; `duality` states it. An intercept adds the constraint
sum(c) = 0, which is met by an augmented Lagrangian: b is its multiplier, and its penalty acts as a
constant added to every entry of K.

Step: pick a random row i, and maximise the dual in c_i alone. `Loss.dual_step` solves that problem
in one variable. Rows are drawn in batches: the steps need only the batch's own block of K, and one
product then brings all of f up to date. Each step still sees all earlier ones. b moves once a
batch.

Stop: when the duality gap, on a freshly computed f, is at most tol times the primal objective.

That is `sdca`, and `uniform=True` runs it. By default one of three faster relatives runs instead,
on the same problem:

- `smo.py`, for the hinge, epsilon-insensitive and quantile losses, which leave most of c at a
  bound. It picks the rows that most violate optimality, and stops as LIBSVM does. With several
  classes, `one_vs_one.py` runs it on each pair.
  Below a thousand rows, `small_svm.py` takes its steps on the whole matrix, with no set-up.
- `accelerated_sdca.py`, for any other loss. It takes its steps on a low-rank model of K.
- `newton.py`, for a smooth loss at a lam so small that coordinate steps would crawl, and for the
  multinomial loss.

Cost: n kernel values a step, and memory linear in n.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import kernels, pairwise, solvers
from nbkernels._compile import InputError, by_type, entry_point, jitable, njit
from nbkernels._inputs import (
    Access,
    Doubles,
    Floats,
    Integers,
    as_rows,
    as_start,
    as_targets,
    backend_for,
    budget_bytes,
    check_integer,
    fits_table,
)
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Control,
    Monitor,
    Progress,
    Result,
    count_stalls,
    draws,
    new_control,
    new_result,
    new_stall_counter,
    new_stream,
    warn_unless_converged,
)
from nbkernels.linalg.vectors import gathered, scattered
from nbkernels.solvers import small_svm
from nbkernels.solvers._dual import (
    balance,
    box_of,
    choose_intercept_penalty,
    dual_gram,
    dual_gram_on,
    is_piecewise_linear,
    iteration_limit,
    make_feasible,
    tolerance,
    worst_gap,
)
from nbkernels.solvers._problem import (
    Fit,
    Problem,
    as_fit,
    best_constants,
    checked_problem,
    costs,
    failed_kernel_fit,
    failed_kernel_model,
    greatest_curvature,
    weighted_rows,
)
from nbkernels.solvers._task import Task, as_task, kernel_model, warm_start

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.linalg.operator import GramOperator
    from nbkernels.losses.base import Loss
    from nbkernels.models.kernel import KernelClassifier, KernelRegressor

_BATCH = 512  # Rows drawn at a time: enough for a fast product, and their block stays in cache.
_STALL_GAIN = 0.9  # A check improves on the best if its gap is below this share of that one.
_MOST_STALLS = 6  # After more checks in a row without improvement, the solver has stalled.
# Beyond this mean of C K[i, i] times the loss's curvature, Newton's method is the faster on one
# target. It cannot share its products among several, so for those this grows as their root.
_NEWTON_STIFFNESS = 100.0
_LEAST_GAP = 1e-15  # No relative gap below this can be measured.


@njit
def _coordinate_steps(
    loss: Loss,
    y: Doubles,
    C: Doubles,
    c: Doubles,
    rows: Integers,
    block: Doubles,
    scores: Doubles,
    intercept_penalty: float,
) -> Doubles:
    """Update c at each of the rows, in turn. Returns the changes.

    `block` is K on those rows, and `scores` holds their predictions, which it overwrites.
    """
    changes = np.empty(len(rows))
    for k, i in enumerate(rows):
        curvature = block[k, k] + intercept_penalty
        best = C[i] * loss.dual_step(y[i], scores[k], c[i] / C[i], C[i] * curvature)
        changes[k] = best - c[i]
        c[i] = best
        for later in range(k + 1, len(rows)):  # Later steps must see this one.
            scores[later] += changes[k] * (block[k, later] + intercept_penalty)
    return changes


@jitable
def _step_on_batch(
    K: GramOperator,
    loss: Loss,
    problem: Problem,
    rows: Integers,
    c: Doubles,
    f: Doubles,
    b: Doubles,
    intercept_penalty: float,
) -> None:
    """Step at these rows for each target, and update c, f = K c and the intercepts b in place."""
    block = np.empty((len(rows), len(rows)))
    K.fill_square(rows, block)
    for t in range(len(c)):
        scores = f[t][rows] + (b[t] + intercept_penalty * c[t].sum())
        y = problem.y[t]
        changes = _coordinate_steps(
            loss, y, problem.C, c[t], rows, block, scores, intercept_penalty
        )
        np.add(f[t], K.multiply_columns(rows, changes, exact=True), f[t])
        b[t] += intercept_penalty * c[t].sum()  # The multiplier's step towards sum(c) = 0.


@jitable(cache=True)
def sdca(K: GramOperator, loss: Loss, problem: Problem, c: Doubles, control: Control) -> Result:
    """Solve from the feasible coefficients c, in place. c has a row for each target."""
    y = problem.y
    C = problem.C
    all_rows = np.arange(K.size)
    stream = new_stream(control.seed)
    b = best_constants(loss, problem)
    intercept_penalty = choose_intercept_penalty(K.diagonal(), C) if problem.fit_intercept else 0.0
    stalls = new_stall_counter(1, _STALL_GAIN)
    batches = 0
    stop = RUNNING
    while True:
        # Check. The gap is a true bound only if c sums to zero, so `balance` makes it do so within
        # the loss's bounds on c, its *box*. And f is recomputed, since its updates add up rounding.
        if problem.fit_intercept:
            for t in range(len(c)):
                balance(box_of(loss, y[t], C), c[t])
        f = K.multiply(c, exact=True)
        relative_gap, gap = worst_gap(loss, y, C, c, f, b)
        failures = count_stalls(stalls, 0, relative_gap, has_gained=False)
        if relative_gap <= control.tol:
            stop = CONVERGED
        elif stop == RUNNING and failures > _MOST_STALLS:
            stop = STALLED
        if stop != RUNNING:
            return new_result(c, stop, batches, relative_gap, intercept=b, gap=gap)

        # Step until the gap seems to be well within tol; and further, the more checks have failed.
        goal = max(min(control.tol, stalls.best[0]) / 2 ** (1 + failures), _LEAST_GAP)
        while relative_gap > goal and stop == RUNNING:
            if batches == control.max_iter:
                stop = ITERATION_LIMIT
                break
            rows = draws(stream, all_rows, _BATCH)
            _step_on_batch(K, loss, problem, rows, c, f, b, intercept_penalty)
            relative_gap = worst_gap(loss, y, C, c, f, b)[0]
            batches += 1
            stop = control.show_iteration(batches, relative_gap)


def _by_smo(
    K: GramOperator, loss: Loss, problem: Problem, c: Doubles, shrinking: bool, control: Control
) -> tuple[Result, str]:
    return solvers.smo_each_target(K, loss, problem, c, shrinking, control), "sdca"


def _by_acceleration_or_newton(
    K: GramOperator, loss: Loss, problem: Problem, c: Doubles, shrinking: bool, control: Control
) -> tuple[Result, str]:
    stiffness = greatest_curvature(loss, problem.y) * (problem.C * K.diagonal()).mean()
    if _NEWTON_STIFFNESS * math.sqrt(len(c)) < stiffness < math.inf:
        return solvers.newton_each_target(K, loss, problem, c, control), "newton"
    return solvers.accelerated_ascent(K, loss, problem, c, control), "sdca"


@by_type
def _faster_relative(K: GramOperator, loss: Any, *_: Any) -> Callable[..., tuple[Result, str]]:
    return _by_smo if is_piecewise_linear(loss) else _by_acceleration_or_newton


@jitable
def _fit_targets(
    K: GramOperator,
    targets: Floats,
    loss: Loss,
    whole_problem: Problem,
    start: Any,
    uniform: bool,
    shrinking: bool,
    control: Control,
) -> Fit:
    """Solve for each column of the targets. K has only the rows that have a weight."""
    weighted, problem = weighted_rows(whole_problem)
    first = as_start(start, len(targets), targets)
    c = gathered(first, weighted) if len(first) else np.zeros(problem.y.shape)
    for t in range(len(c)):
        box = box_of(loss, problem.y[t], problem.C)
        make_feasible(loss, box, problem.C, c[t], problem.fit_intercept)
    if uniform:
        result = sdca(K, loss, problem, c, control)
        method = "sdca"
    else:
        result, method = _faster_relative(K, loss, problem, c, bool(shrinking), control)
    coef = scattered(result.x, weighted, len(targets))
    return as_fit(coef, result, targets, problem.lam, method)


@entry_point(failed_kernel_fit, small_svm.core, is_compilable=True)
def solve_sdca(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    loss: Loss,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    uniform: bool = False,
    seed: int = 0,
    start: Any = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    shrinking: bool = True,
) -> Fit:
    """Solve a kernel machine's dual, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`. With `Precomputed()`, their Gram matrix.
        y: A target for each row; -1 or +1 for a loss that classifies. Each column is a problem of
            its own.
        kernel: Any kernel, or `Precomputed()`.
        loss: A `Loss`.
        lam: The penalty. LIBSVM's C is 1 / lam.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: For a piecewise linear loss, such as the hinge, the largest violation of the optimality
            conditions: by default 1e-3, times the range of y if that is below 1. Otherwise the
            relative duality gap, by default 1e-5.
        max_iter: The most iterations, each of which is a batch of steps. By default 10,000 + 2 n.
        uniform: Whether to step at uniformly random rows, and stop on the relative gap.
        seed: For whatever the solver draws at random.
        start: Coefficients to start from, in the shape of y.
        memory_budget: Bytes for cached rows of the Gram matrix, or for the low-rank model of it.
        parallel: Whether to use Numba's threads.
        shrinking: Whether to set aside rows that are far from violating, until the last check.

    Returns:
        A named tuple of `coef`, with an entry for every row, `intercept`, `converged`, the duality
        `gap`, and a `report`.
    """
    rows = as_rows(X, "X")
    targets = as_targets(y, rows.count)
    problem = checked_problem(targets, loss, lam, fit_intercept, sample_weight)
    control = new_control(
        tol=tolerance(tol, loss, targets),
        max_iter=iteration_limit(max_iter, rows.count),
        seed=check_integer(seed, "seed", 0),
        budget=budget_bytes(memory_budget),
        parallel=parallel,
    )
    exact = pairwise.as_gram(kernel, rows, control.parallel)
    K = dual_gram(exact, kernel, rows, problem.C)  # Without rows of weight 0, and with float32.
    return _fit_targets(K, targets, loss, problem, start, uniform, shrinking, control)


def _fit_pairs(
    K: GramOperator,
    task: Task,
    lam: float,
    fit_intercept: bool,
    start: Doubles | None,
    shrinking: bool,
    control: Control,
) -> Fit:
    """Fit an SVM for each pair of classes. K has only the rows that have a weight."""
    C = costs(task.weights, lam)
    weighted = np.flatnonzero(C)  # As in `dual_gram`. A tiny weight over lam may be zero.
    c = np.zeros((len(task.classes) - 1, len(weighted))) if start is None else start[weighted].T
    labels = task.y[weighted]
    result = solvers.smo_each_pair(
        K, labels, C[weighted], c, bool(fit_intercept), bool(shrinking), control
    )
    return as_fit(scattered(result.x, weighted, len(task.y)), result, c, lam, "sdca")


def _fit_multinomial(
    K: GramOperator, targets: Floats, whole_problem: Problem, start: Any, control: Control
) -> Fit:
    """Fit all the classes together. K has only the rows that have a weight."""
    weighted, problem = weighted_rows(whole_problem)
    c = np.zeros(problem.y.shape) if start is None else start[weighted].T.copy()
    result = solvers.multinomial_newton(K, problem, c, control)
    coef = scattered(result.x, weighted, len(targets))
    return as_fit(coef, result, targets, problem.lam, "newton")


@entry_point(failed_kernel_model, small_svm.fit)
@fits_table
def fit_sdca(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    *,
    loss: Loss | str = "hinge",
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    uniform: bool = False,
    shrinking: bool = True,
    seed: int = 0,
    start: KernelClassifier | KernelRegressor | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> KernelClassifier | KernelRegressor:
    """Fit an SVM, or a kernel machine with another loss. It warns if the solver stops short.

    Several classes are fitted one against one for the hinge loss, all together for the multinomial
    loss, and otherwise one against the rest. `report.method` says whether SDCA or Newton's method
    solved the problem.

    Args:
        X: The rows: dense, sparse, a frame or Dask's. With `Precomputed()`, their Gram matrix.
        y: A label for each row, if the loss classifies. Otherwise a target, or several as columns.
        kernel: Any kernel, or `Precomputed()`.
        loss: A `Loss`, or "hinge", "squared_hinge", "logistic", "multinomial", "squared",
            "epsilon_insensitive", "huber", "quantile" or "poisson".
        lam: The penalty. LIBSVM's C is 1 / lam.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        class_weight: A mapping from labels to weights, or "balanced".
        tol: For a piecewise linear loss, such as the hinge, the largest violation of the optimality
            conditions: by default 1e-3, times the range of y if that is below 1. Otherwise the
            relative duality gap, by default 1e-5.
        max_iter: The most iterations for one problem, each of which is a batch of steps. By default
            10,000 + 2 n.
        uniform: Whether to step at uniformly random rows, and stop on the relative gap. That is the
            textbook method, and is slower.
        shrinking: Whether to set aside rows that are far from violating, until the last check.
        seed: For whatever the solver draws at random.
        start: A model to start from, fitted on the same rows or on the first of them.
        memory_budget: Bytes for cached rows of the Gram matrix, or for the low-rank model of it.
            By default, half of the memory.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.
        device: "cpu" or "cuda". An X that is on a GPU implies "cuda".

    Returns:
        A `KernelClassifier` or a `KernelRegressor`, as the loss decides. It keeps only the rows
        whose coefficients are not zero.
    """
    backend, (X, y, sample_weight) = backend_for(X, device=device).gather(X, y, sample_weight)
    rows = as_rows(X, "X")
    task = as_task(y, rows.count, loss, sample_weight, class_weight, may_be_multinomial=True)
    kernels.check_linear_term(kernel, rows)
    has_many_classes = task.classes is not None and len(task.classes) > 2
    by_pairs = has_many_classes and is_piecewise_linear(task.loss)
    if uniform and (by_pairs or task.is_multinomial):
        raise InputError("uniform=True with the hinge or multinomial loss takes two classes only")
    coef = warm_start(start, task, by_pairs, lam)

    with Monitor(progress, callback, time_limit) as monitor:
        control = new_control(
            tol=tolerance(tol, task.loss, task.y),
            max_iter=iteration_limit(max_iter, rows.count),
            seed=check_integer(seed, "seed", 0),
            budget=budget_bytes(memory_budget),
            parallel=parallel,
            monitor=monitor,
        )
        access = Access.BLOCKS if uniform or is_piecewise_linear(task.loss) else Access.PRODUCTS
        C = costs(task.weights, lam)
        K: Any  # It is dropped below.
        K, control = dual_gram_on(backend, access, kernel, rows, C, control)

        def fit_targets() -> Fit:
            targets = task.targets()
            problem = checked_problem(targets, task.loss, lam, fit_intercept, task.weights)
            if task.is_multinomial:
                return _fit_multinomial(K, targets, problem, coef, control)
            return _fit_targets(K, targets, task.loss, problem, coef, uniform, shrinking, control)

        if by_pairs:
            fit = _fit_pairs(K, task, lam, fit_intercept, coef, shrinking, control)
        else:
            fit = task.fit_present_classes(rows.count, fit_targets)
        K = None  # Frees its copies of the rows, before the model makes its own.

    warn_unless_converged(fit.report, control.tol)
    return kernel_model(rows, kernel, task, lam, fit, by_pairs=by_pairs)
