"""Kernel machines by dual coordinate ascent: the SVM, logistic regression, SVR, and any `Loss`.

Minimise sum_i w_i loss(y_i, f(x_i) + b) + lam |f|^2 / 2, where f = sum_i c_i k(., x_i).

Symbols: K is the Gram matrix and C = w / lam. The dual variable of row i is c_i / C_i. With an
intercept b, the coefficients c sum to zero. `duality` states the dual.

The hinge and epsilon-insensitive losses leave most c at a bound. Each iteration takes the 1,024
worst violators, steps greedily within their block of K, and updates K c by one fused product over
the coefficients that changed: up to 1,024 n kernel values, and memory linear in n.

Any other loss moves every c. Each iteration steps on a low-rank model of K, and corrects that by
one product: n^2 / 2 kernel values, and 8 n k bytes for a rank k of at most max(1024, 4 sqrt(n)).

Stopping, on a freshly computed K c: for the first kind, no KKT condition is off by more than tol,
as in LIBSVM. Otherwise the duality gap is at most tol times the primal objective.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, jitable
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.remote import fetched
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels._inputs.targets import as_targets
from nbkernels.features._resolution import refuse_swamping
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import CONVERGED, Monitor, Progress, warn_unless_converged
from nbkernels.linalg.vectors import gathered, put, scattered
from nbkernels.losses.base import Loss
from nbkernels.operators.operator import kernel_on, mixed_operator, refuse_indefinite_kernel
from nbkernels.operators.streamed import within_budget
from nbkernels.solvers._ascent.accelerated import ascend_accelerated
from nbkernels.solvers._ascent.box_loop import ascend_box
from nbkernels.solvers._ascent.pairs import ascend_pairs
from nbkernels.solvers._ascent.settings import Settings
from nbkernels.solvers._ascent.uniform import ascend_uniform
from nbkernels.solvers._dual import (
    box_of,
    is_piecewise_linear,
    make_feasible,
    starting_point,
    tolerance,
    worst_gap,
)
from nbkernels.solvers._problem import (
    Fit,
    Problem,
    Solved,
    as_fit,
    checked_problem,
    costs,
    failed_kernel_fit,
    weighed_rows,
)
from nbkernels.solvers._task import Task, as_task
from nbkernels.solvers.kernel_models import KernelClassifier, KernelRegressor, kernel_model


def _ascend_boxes(
    K: Operator,
    loss: Loss,
    problem: Problem,
    c: Doubles,
    settings: Settings,
    monitor: Monitor | None,
) -> Solved:
    f, b = np.empty(c.shape), np.empty(len(c))
    stop, iterations, violation = CONVERGED, 0, 0.0
    for t in range(len(c)):
        end = ascend_box(K, box_of(loss, problem.y[t], problem.C), c[t], settings, monitor)
        put(f[t], np.arange(K.size), end.f)
        b[t], stop = end.intercept, stop if end.stop == CONVERGED else end.stop
        iterations, violation = max(iterations, end.iterations), max(violation, end.violation)
    gap = worst_gap(loss, problem.y, problem.C, c, f, b)[1]
    return Solved(c, b, stop, iterations, violation, gap)


@by_type
def _ascend(K: Operator, loss: Any, *_: Any) -> Callable[..., Solved]:
    return _ascend_boxes if is_piecewise_linear(loss) else _ascend_any


def _ascend_any(
    K: Operator, loss: Loss, problem: Problem, c: Doubles, settings: Settings, monitor: Any
) -> Solved:
    return ascend_accelerated(K, loss, problem, c, settings, monitor)


@jitable
def _operator_and_settings(
    X: Rows,
    kernel: Kernel | Precomputed,
    counted: Integers,
    fit_intercept: bool,
    tol: float,
    max_iter: int | None,
    seed: int,
    memory_budget: float | None,
    parallel: bool,
    shrinking: bool,
) -> tuple[Operator, Settings]:
    limit = 10_000 + 2 * X.count if max_iter is None else whole(max_iter, "max_iter", 0)
    seed, budget = whole(seed, "seed", 0), budget_bytes(memory_budget)
    whole_matrix, noise = mixed_operator(kernel, X, parallel)
    K = whole_matrix.op_restricted(counted)
    refuse_indefinite_kernel(kernel, K, parallel)
    settings = Settings(
        bool(fit_intercept), tol, limit, seed, noise, budget, bool(parallel), bool(shrinking)
    )
    return K, settings


@jitable
@on_failure(failed_kernel_fit)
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
    _monitor: Monitor | None = None,
) -> Fit:
    """The core of `fit_sdca`, for Python and compiled code. It does not warn: read `converged`.

    With a loss that classifies, y is -1 or +1. Each column of y is a problem of its own. `start`
    holds coefficients to start from, in the shape of y.
    """
    rows = as_rows(X, "X")
    targets = as_targets(y, rows.count)
    whole_problem = checked_problem(targets, loss, lam, fit_intercept, sample_weight)
    counted, problem = weighed_rows(whole_problem)
    c = gathered(starting_point(start, whole_problem.y), counted)
    for t in range(len(c)):
        make_feasible(
            loss, box_of(loss, problem.y[t], problem.C), problem.C, c[t], problem.fit_intercept
        )
    K, settings = _operator_and_settings(
        rows,
        kernel,
        counted,
        fit_intercept,
        tolerance(tol, loss, targets),
        max_iter,
        seed,
        memory_budget,
        parallel,
        shrinking,
    )
    if uniform:
        solved = ascend_uniform(K, loss, problem, c, settings, _monitor)
    else:
        solved = _ascend(K, loss, problem, c, settings, _monitor)
    return as_fit(scattered(solved.coef, counted, rows.count), solved, targets, problem.lam, "sdca")


def _start_from(model: Any, task: Task, pairwise: bool, lam: float) -> Doubles | None:
    """An earlier model's coefficients, on every row, and scaled for the new lam."""
    if model is None:
        return None
    if not isinstance(model, KernelClassifier | KernelRegressor):
        raise TypeError(f"start must be a model from fit_sdca, not {type(model).__name__}")
    shape = (len(task.y), len(task.classes) - 1) if pairwise else task.targets(True).shape
    classes = getattr(model, "classes", None)
    if model.coef.shape[1:] != shape[1:] or not np.array_equal(classes, task.classes):  # type: ignore[arg-type]
        raise InputError(
            "start was fitted for other classes or targets, or with another kind of loss"
        )
    if model.n_rows > shape[0]:
        raise InputError(f"start was fitted on {model.n_rows} rows, and X has only {shape[0]}")
    coef, ratio = np.zeros(shape), model.lam / positive(lam, "lam")
    # Scaling keeps a coefficient at its bound there. Where there are no bounds, it only scales f.
    coef[model.support] = model.coef * (ratio if is_piecewise_linear(task.loss) else min(ratio, 1))
    if task.classes is not None and coef.ndim == 2 and not pairwise:
        return coef[:, task.present()]
    return coef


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
    """Fit a classifier or a regressor, as the loss decides. It warns if the solver stops short.

    Several classes are one against one for the hinge loss, and otherwise one against the rest.

    Args:
        loss: A `Loss`, or "hinge", "squared_hinge", "logistic", "squared" or "epsilon_insensitive".
        lam: The penalty. LIBSVM's C is 1 / lam.
        class_weight: A mapping from labels to weights, or "balanced".
        tol: By default 1e-3 for the hinge and epsilon-insensitive losses, and otherwise 1e-5.
        max_iter: The most iterations for one problem. By default 10,000 + 2 n.
        uniform: Whether to step at uniformly random rows, and stop on the relative gap.
        shrinking: Whether to set aside rows that are far from violating, until the last check.
        seed: For whatever the solver draws at random.
        start: A model to start from, fitted on the same rows or on the first of them.
        memory_budget: Bytes for cached rows, or for the low-rank model.

    The other arguments are those of `fit_ridge`.
    """
    placed = kernel_on(device, kernel, X)
    X, y, sample_weight = fetched(X, y, sample_weight)
    rows = as_rows(X, "X")
    task = as_task(y, rows.count, loss, sample_weight, class_weight)
    refuse_swamping(kernel, rows)
    placed, memory_budget = within_budget(placed, rows, memory_budget, parallel)
    several = task.classes is not None and len(task.classes) > 2
    pairwise, goal = several and is_piecewise_linear(task.loss), tolerance(tol, task.loss, task.y)
    coef = _start_from(start, task, pairwise, lam)
    with Monitor(progress, callback, time_limit) as monitor:
        if pairwise:
            if uniform:
                raise InputError("uniform=True with the hinge loss takes two classes only")
            counted, C = np.flatnonzero(task.weights), costs(task.weights, lam)
            limits = goal, max_iter, seed, memory_budget, parallel, shrinking
            K, settings = _operator_and_settings(rows, placed, counted, fit_intercept, *limits)
            c = np.zeros((len(task.classes) - 1, len(counted))) if coef is None else coef[counted].T
            solved = ascend_pairs(K, task.y[counted], C[counted], c, settings, monitor)
            fit = as_fit(scattered(solved.coef, counted, rows.count), solved, c, lam, "sdca")
        else:
            given = rows, task.targets(), placed, task.loss, lam, fit_intercept, task.weights
            options = tol, max_iter, uniform, seed, coef, memory_budget, parallel, shrinking
            arguments = *given, *options, monitor
            fit = task.solved(rows.count, lambda: solve_sdca(*arguments))
    warn_unless_converged(fit.report, goal)
    return kernel_model(rows, kernel, task, lam, fit, pairwise)
