"""The nu SVMs (Scholkopf and others, 2000 and 2001), in which nu is the share of support vectors.

Each is a `Box` problem for `smo.py`, whose steps keep sum(c) as it starts. With `keeps_norm`, they
keep |c|_1 too. So all that is special to these problems is their first c. With the weights w:

    problem     maximise        within                  sum(c)       |c|_1
    one class   -c'Kc / 2       0 <= c <= w             nu sum(w)
    nu-SVC      -c'Kc / 2       0 <= y c <= w           0            nu sum(w)
    nu-SVR      y'c - c'Kc / 2  |c| <= C = w / lam      0            at most nu sum(C)

The multiplier of |c|_1 is the box's epsilon. In nu-SVR it is the tube's half width. In nu-SVC it is
minus the margin, and c over the margin is the ordinary SVM whose lam is that margin.

Start: most coefficients end at a bound, so a rough guess of which ones saves most of the steps.

Stop: when the violation of the KKT conditions is at most tol. Python only.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nbkernels import kernels, losses, models
from nbkernels._compile import CALLER_WARNS, InputError, entry_point, warn
from nbkernels._inputs import (
    Access,
    Backend,
    Doubles,
    Rows,
    as_rows,
    backend_for,
    budget_bytes,
    check_positive,
    fits_table,
    sample_weights,
)
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    STALLED,
    Control,
    Monitor,
    Progress,
    Result,
    new_control,
    warn_unless_converged,
)
from nbkernels._iteration.report import ConvergenceWarning
from nbkernels.linalg.vectors import scattered
from nbkernels.solvers._dual import (
    KKT_TOLERANCE,
    Box,
    box_of,
    dual_gram_on,
    epsilon_of,
    gap_and_primal,
    iteration_limit,
    tolerance,
)
from nbkernels.solvers._problem import Fit, as_fit, costs
from nbkernels.solvers._task import Task, as_task, kernel_model
from nbkernels.solvers.one_vs_one import smo_each_pair
from nbkernels.solvers.smo import smo

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.linalg.operator import GramOperator
    from nbkernels.models.kernel import KernelClassifier, KernelRegressor

_GUESS_COLUMNS = 512  # Of K, from which the first guess is made.
_GUESS_LAM = 1e-3  # Of that guess's ridge regression, over the mean of K's diagonal.
_ROUNDING = 1e-12  # A relative excess below this is rounding.
_TIGHTENING = 0.01  # A nu-SVC's tolerance falls by at most this factor before its margin is read.
_TIGHTENING_EFFORT = 5  # Times the first solve's iterations,
_LEAST_EFFORT = 10  # plus these.
_LEAST_MARGIN = 1e-9  # Over the mean of K's diagonal. Below it, rounding decides the classifier.
_MOST_RESTARTS = 5
_NO_MARGIN = "The solver stalled, since the classes overlap too much to leave a margin. Raise nu."


# The first coefficients


def _filled(priorities: Doubles, room: Doubles, total: float) -> Doubles:
    """Share out a total: each row in turn, from the highest priority down, gets all its room."""
    order = np.argsort(-priorities, kind="stable")
    left = total - (np.cumsum(room[order]) - room[order])
    shares = np.empty(len(room))
    shares[order] = np.clip(left, 0.0, room[order])
    shares[shares < _ROUNDING * room] = 0.0
    return shares


def _sample_of(K: GramOperator) -> Any:
    return np.random.default_rng(0).permutation(K.size)[:_GUESS_COLUMNS]


def _rough_fit(K: GramOperator, y: Doubles) -> Doubles:
    """Return the predictions of ridge regression on a sample of the rows."""
    sample = _sample_of(K)
    block = np.empty((len(sample), len(sample)))
    K.fill_square(sample, block)
    penalty = _GUESS_LAM * len(sample) * (np.abs(block.diagonal()).mean() or 1.0)
    coef = np.linalg.solve(block + penalty * np.eye(len(sample)), y[sample] - y.mean())
    return K.multiply_columns(sample, coef, exact=False) + y.mean()


def _by_residuals(residuals: Doubles, C: Doubles, norm: float) -> Doubles:
    """Return a c that sums to zero: positive at the high residuals, and negative at the low."""
    ranks = residuals.argsort(kind="stable").argsort().astype(np.float64)  # These have no ties.
    return _filled(ranks, C, norm / 2) - _filled(-ranks, C, norm / 2)


# The three problems


def one_class(K: GramOperator, w: Doubles, nu: float, shrinking: bool, control: Control) -> Result:
    """Solve the one-class problem, from a guess that the loneliest rows are the outliers."""
    sample = _sample_of(K)
    density = K.multiply_columns(sample, w[sample], exact=False)
    c = _filled(-density, w, nu * w.sum())
    zeros = np.zeros(K.size)
    result, f = smo(K, Box(zeros, zeros.copy(), w, 0.0, False), c, True, shrinking, control)
    scores = f + result.intercept[0]
    return result._replace(gap=float(w @ np.maximum(-scores, 0.0) + c @ scores))


def nu_svc(
    K: GramOperator, y: Doubles, w: Doubles, nu: float, shrinking: bool, control: Control
) -> tuple[Result, Doubles, float]:
    """Solve for two classes. Returns the equal ordinary SVM's result, its f = K c, and its lam."""
    half = nu * w.sum() / 2
    margins = y * _rough_fit(K, y)
    c = _filled(-margins, w * (y > 0), half) - _filled(-margins, w * (y < 0), half)
    box = box_of(losses.Hinge(), y, w)._replace(y=np.zeros(K.size), keeps_norm=True)
    least_margin = _LEAST_MARGIN * float(np.abs(K.diagonal()).mean() * w.mean() or 1.0)

    # Dividing by a small margin magnifies the violation, so the tolerance must follow the margin.
    result, f = smo(K, box, c, True, shrinking, control)
    iterations = result.iterations
    patience = min(_TIGHTENING_EFFORT * (iterations + _LEAST_EFFORT), control.max_iter)
    margin = -epsilon_of(box, c, f)
    while result.stop == CONVERGED and result.residual > control.tol * max(margin, least_margin):
        tol = max(control.tol * max(margin, least_margin) / 2, _TIGHTENING * result.residual)
        result, f = smo(K, box, c, True, shrinking, control.until(tol, patience - iterations))
        iterations += result.iterations
        margin = -epsilon_of(box, c, f)

    stop = result.stop
    is_out_of_patience = stop == ITERATION_LIMIT and patience < control.max_iter
    if is_out_of_patience or (stop == CONVERGED and margin < least_margin):
        stop = STALLED
    lam = max(margin, result.residual, least_margin)  # A margin below those is not to be trusted.
    scaled = result._replace(
        x=result.x / lam,
        stop=stop,
        iterations=iterations,
        residual=result.residual / lam if lam == margin else 1.0,
        intercept=result.intercept / lam,
    )
    return scaled, f / lam, lam


def nu_svr(
    K: GramOperator, y: Doubles, C: Doubles, nu: float, shrinking: bool, control: Control
) -> tuple[Result, float]:
    """Solve the regression. Returns the result, and the half width of the tube."""
    norm = nu * C.sum()
    c = _by_residuals(y - _rough_fit(K, y), C, norm)
    plain = Box(y, -C, C, 0.0, False)
    is_tight = nu < 1 and np.abs(c).sum() >= (1 - _ROUNDING * K.size) * norm
    iterations = 0
    for _ in range(_MOST_RESTARTS):
        box = plain._replace(keeps_norm=bool(is_tight))
        rest = control.until(control.tol, control.max_iter - iterations)
        result, f = smo(K, box, c, True, shrinking, rest)
        iterations += result.iterations
        epsilon = epsilon_of(box, c, f)
        excess = np.abs(c).sum() / norm
        if result.stop != CONVERGED or (epsilon >= 0 if is_tight else excess <= 1 + _ROUNDING):
            break
        # A negative width means that the bound on |c|_1 is slack, and an excess that it is tight.
        is_tight = not is_tight
        c /= max(excess, 1.0)
    else:
        result = result._replace(stop=STALLED)
    epsilon = max(epsilon, 0.0)
    gap, _ = gap_and_primal(losses.EpsilonInsensitive(epsilon), y, C, c, f, result.intercept[0])
    return result._replace(iterations=iterations, gap=gap), epsilon


# What users call


def _check_nu(nu: float) -> float:
    if check_positive(nu, "nu") > 1:
        raise InputError("nu must be at most 1, not {}", nu)
    return float(nu)


def _refuse_infeasible(task: Task, nu: float) -> None:
    """Each class of a pair must be able to hold half of nu times the pair's weight."""
    totals = np.bincount(task.y, task.weights, len(task.classes))
    present = np.flatnonzero(totals)
    smallest, largest = present[totals[present].argsort()[[0, -1]]]
    most = 2 * totals[smallest] / (totals[smallest] + totals[largest])
    if nu > most * (1 + _ROUNDING):
        raise InputError(
            f"specified nu is infeasible: it must be at most {most:.4g}, which is twice the share "
            f"of the class {task.classes.tolist()[smallest]!r} in a pair, and not {nu}"
        )


def _gram_and_control(
    backend: Backend,
    rows: Rows,
    kernel: Kernel | Precomputed,
    C: Doubles,
    tol: float,
    max_iter: int | None,
    memory_budget: float | None,
    parallel: bool,
    monitor: Monitor,
) -> tuple[GramOperator, Control]:
    """Return the Gram operator of the rows that have a weight, and the solver's limits."""
    kernels.check_linear_term(kernel, rows)
    control = new_control(
        tol=tol,
        max_iter=iteration_limit(max_iter, rows.count),
        budget=budget_bytes(memory_budget),
        parallel=parallel,
        monitor=monitor,
    )
    return dual_gram_on(backend, Access.BLOCKS, kernel, rows, C, control)


def _on_all_rows(result: Result, C: Doubles, lam: float) -> Fit:
    """Make the fit of one target, from a result on the rows that have a weight."""
    return as_fit(scattered(result.x, np.flatnonzero(C), len(C)), result, C, lam, "sdca")


def _failed_one_class(reason: str, X: Any, kernel: Any) -> Any:
    return models.failed_kernel_model(reason, X, np.zeros(0, np.int64), kernel, losses.Hinge())


def _failed_classifier(reason: str, X: Any, y: Any, kernel: Any) -> Any:
    return models.failed_kernel_model(reason, X, y, kernel, losses.Hinge())


def _failed_regressor(reason: str, X: Any, y: Any, kernel: Any) -> Any:
    return models.failed_kernel_model(reason, X, y, kernel, losses.EpsilonInsensitive())


@entry_point(_failed_one_class)
@fits_table
def fit_one_class_svm(
    X: Any,
    kernel: Kernel | Precomputed,
    *,
    nu: float = 0.5,
    sample_weight: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    shrinking: bool = True,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> KernelClassifier:
    """Fit a one-class SVM, which tells rows like these from novel ones.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix.
        kernel: Any kernel, or `Precomputed()`.
        nu: Above 0 and at most 1. At most this share of the rows are left outside, and at least
            this share are support vectors.
        sample_weight: A weight, not negative, for each row.
        tol: The largest violation of the optimality conditions, by default as in `fit_sdca`.
        max_iter: The most working sets for one problem. By default 10,000 + 2 n.
        shrinking: Whether to set aside rows that are far from violating, until the last check.
        memory_budget: Bytes for cached rows of the Gram matrix. By default, half of the memory.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal after two seconds.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.
        device: "cpu" or "cuda". An X that is on a GPU implies "cuda".

    Returns:
        A `KernelClassifier` whose `classes` are -1, for a novel row, and 1. Its scores are those of
        LIBSVM.
    """
    backend, (X, sample_weight) = backend_for(X, device=device).gather(X, sample_weight)
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    share = _check_nu(nu)
    w = costs(sample_weights(sample_weight, rows.count), 1.0)
    goal = KKT_TOLERANCE if tol is None else check_positive(tol, "tol")
    with Monitor(progress, callback, time_limit) as monitor:
        K, control = _gram_and_control(
            backend, rows, kernel, w, goal, max_iter, memory_budget, parallel, monitor
        )
        fit = _on_all_rows(one_class(K, w[w > 0], share, shrinking, control), w, 1.0)
    warn_unless_converged(fit.report, goal)
    task = Task(losses.Hinge(), np.ones(rows.count, np.int64), w, classes=np.array([-1, 1]))
    return cast("KernelClassifier", kernel_model(rows, kernel, task, 1.0, fit, by_pairs=False))


@entry_point(_failed_classifier)
@fits_table
def fit_nu_svc(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    *,
    nu: float = 0.5,
    class_weight: Any = None,
    sample_weight: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    shrinking: bool = True,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> KernelClassifier:
    """Fit an SVM whose penalty is set by its share of support vectors, for each pair of classes.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix.
        y: A label for each row.
        kernel: Any kernel, or `Precomputed()`.
        nu: At most this share of the rows violate the margin, and at least this share are support
            vectors. It must be above 0, and at most twice the rarer class's share of any pair.
        class_weight: A mapping from labels to weights, or "balanced".
        sample_weight: A weight, not negative, for each row.
        tol: The largest violation of the optimality conditions, by default as in `fit_sdca`.
        max_iter: The most working sets for one problem. By default 10,000 + 2 n.
        shrinking: Whether to set aside rows that are far from violating, until the last check.
        memory_budget: Bytes for cached rows of the Gram matrix. By default, half of the memory.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal after two seconds.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.
        device: "cpu" or "cuda". An X that is on a GPU implies "cuda".

    Returns:
        A `KernelClassifier`. Its `lam` is that with which `fit_sdca` gives the same model; or NaN
        for more than two classes, since each pair has its own.
    """
    backend, (X, y, sample_weight) = backend_for(X, device=device).gather(X, y, sample_weight)
    rows = as_rows(X, "X")
    task = as_task(y, rows.count, "hinge", sample_weight, class_weight)
    share = _check_nu(nu)
    _refuse_infeasible(task, share)
    w = costs(task.weights, 1.0)
    weighted = np.flatnonzero(w)
    goal = tolerance(tol, task.loss, task.y)
    lams = []

    def solve_pair(K: GramOperator, signs: Doubles, weights: Doubles, control: Control) -> Any:
        result, f, lam = nu_svc(K, signs, weights, share, shrinking, control)
        lams.append(lam)
        return result, f, lam

    zeros = np.zeros((len(task.classes) - 1, len(weighted)))
    with Monitor(progress, callback, time_limit) as monitor:
        K, control = _gram_and_control(
            backend, rows, kernel, w, goal, max_iter, memory_budget, parallel, monitor
        )
        labels = task.y[weighted]
        result = smo_each_pair(K, labels, w[weighted], zeros, True, shrinking, control, solve_pair)
    by_pairs = len(task.classes) > 2
    lam = math.nan if by_pairs or not lams else lams[0]
    coef = scattered(result.x, weighted, rows.count)
    fit = as_fit(coef, result, zeros if by_pairs else w, lam, "sdca")
    if result.stop == STALLED and not CALLER_WARNS.get():
        warn(_NO_MARGIN, ConvergenceWarning)
    else:
        warn_unless_converged(fit.report, goal, has_lam=False)
    return cast("KernelClassifier", kernel_model(rows, kernel, task, lam, fit, by_pairs=by_pairs))


@entry_point(_failed_regressor)
@fits_table
def fit_nu_svr(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    *,
    nu: float = 0.5,
    lam: float,
    sample_weight: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    shrinking: bool = True,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> KernelRegressor:
    """Fit support vector regression whose tube is set by its share of support vectors.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix.
        y: A target for each row.
        kernel: Any kernel, or `Precomputed()`.
        nu: Above 0 and at most 1. At most this share of the rows lie outside the tube.
        lam: The penalty. LIBSVM's C is 1 / lam.
        sample_weight: A weight, not negative, for each row.
        tol: The largest violation of the optimality conditions, by default as in `fit_sdca`.
        max_iter: The most working sets for one problem. By default 10,000 + 2 n.
        shrinking: Whether to set aside rows that are far from violating, until the last check.
        memory_budget: Bytes for cached rows of the Gram matrix. By default, half of the memory.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal after two seconds.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.
        device: "cpu" or "cuda". An X that is on a GPU implies "cuda".

    Returns:
        A `KernelRegressor`, whose `loss.epsilon` is the half width of the tube.
    """
    backend, (X, y, sample_weight) = backend_for(X, device=device).gather(X, y, sample_weight)
    rows = as_rows(X, "X")
    task = as_task(y, rows.count, "epsilon_insensitive", sample_weight, None)
    if task.y.ndim > 1:
        raise InputError("y must be a vector: each target has a tube of its own")
    share = _check_nu(nu)
    C = costs(task.weights, lam)
    goal = tolerance(tol, task.loss, task.y)
    with Monitor(progress, callback, time_limit) as monitor:
        K, control = _gram_and_control(
            backend, rows, kernel, C, goal, max_iter, memory_budget, parallel, monitor
        )
        targets = task.y[C > 0].astype(np.float64)
        result, epsilon = nu_svr(K, targets, C[C > 0], share, shrinking, control)
    fit = _on_all_rows(result, C, lam)
    warn_unless_converged(fit.report, goal)
    found = task._replace(loss=losses.EpsilonInsensitive(epsilon))
    return cast("KernelRegressor", kernel_model(rows, kernel, found, lam, fit, by_pairs=False))
