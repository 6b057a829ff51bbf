"""Kernel machines by averaged stochastic gradient descent, preconditioned as in EigenPro.

Minimise  sum_i C_i loss(y_i, f(x_i) + b) + |f|^2 / 2,  where C = weight / lam.

Step: predict a batch of rows, move their coefficients against the slopes of their losses, and
shrink all the others for the penalty.

Plain steps must be tiny, because the Gram matrix K has a few very large eigenvalues. So those are
flattened (Ma and Belkin, 2019). Randomly pivoted Cholesky gives K = F' F + R, and the model is held
in two parts:

    f = R c + F' u.

c takes plain steps. In u and the intercept, the curvature of the objective is at most
H = F D F' + I, where D holds each row's curvature. Their gradient is multiplied by
(1 + level) inv(H + level I), which leaves no eigenvalue above 1 + level. The level is an
estimate of the largest eigenvalue of D^1/2 R D^1/2, since that limits the step size anyway.

The first step size follows from the curvature that is left. After e epochs it is
1 / (1 / first + e / 2), which tends to the 2 / e of Pegasos, and it tapers off towards the last
epoch. The answer is a weighted mean of the iterates, in which the k-th has the weight k^2.

Stop: after the given epochs. The duality gap is then measured, against the mean of the slopes.

Cost: n^2 kernel values an epoch, or n^2 / 2 once if K is stored; and 2 kB for each row.

Vectors are the rows of an array, one for each target. `combine(a, u, b, v)` sets u = a u + b v.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import kernels, linalg, pairwise
from nbkernels._compile import InputError, entry_point, jitable, lapack, njit
from nbkernels._inputs import (
    Access,
    Doubles,
    Floats,
    Integers,
    Rows,
    as_rows,
    as_start,
    as_targets,
    backend_for,
    budget_bytes,
    check_integer,
    check_positive,
    first_not_finite,
    fits_table,
)
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    Control,
    Monitor,
    Progress,
    Result,
    new_control,
    new_result,
    new_stream,
    shuffle,
    warn_unless_converged,
)
from nbkernels.linalg import stored
from nbkernels.linalg.vectors import combine, dots, gathered, scattered
from nbkernels.solvers._dual import balance, box_of, dual_gram, gap_and_primal, product_error
from nbkernels.solvers._problem import (
    Fit,
    Problem,
    as_fit,
    best_constants,
    best_intercept,
    checked_problem,
    failed_kernel_fit,
    failed_kernel_model,
    typical_curvature,
    weighted_rows,
)
from nbkernels.solvers._sgd import SGD_TOLERANCE, is_unexpected, newest_share
from nbkernels.solvers._task import as_task, kernel_model, warm_start
from nbkernels.solvers.duality import relative, two_point_gap

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.linalg.operator import GramOperator
    from nbkernels.losses.base import Loss
    from nbkernels.models.kernel import KernelClassifier, KernelRegressor

_BATCHES = 64  # In an epoch: enough steps for the mean to settle, each still a fast product.
_LARGEST_BATCH = 1024  # Beyond this, a larger batch does not permit a larger step.
_RANK = 256  # The most rows of F. Each costs 8 bytes for each row of X, and a little of each step.
_POWER_STEPS = 12  # For the level, which need only be rough.
_LEAST_SAMPLE = 512  # Rows from which the level is estimated.
_JITTER = 1e-12  # Added to the diagonal of H as a share of itself, against rounding.
_BAND = 4096  # Columns of F taken at a time, which bounds the temporary arrays.
_FLOAT32_ERROR = 0.02  # Of the spread of y. A larger error in f calls for exact products.
_HEAD_START = 10  # Epochs that a warm start counts for. The first, long steps would undo it.
_DIVERGED = 100.0  # An objective of so many times that of the best constant is an error.


# The preconditioner


class EigenProPreconditioner(NamedTuple):
    """What flattens the top eigenvalues, and the step size that this allows."""

    features: Doubles  # F, and then a row of ones for the intercept, or of zeros if there is none.
    pivots: Integers  # The rows of K from which F was made.
    inverse: stored.Stored  # (1 + level) inv(H + level I)
    first_step: float


@jitable
def _top_eigenvalue(
    K: GramOperator, F: Doubles, roots: Doubles, sample: Integers, parallel: bool
) -> float:
    """The largest eigenvalue of D^1/2 R D^1/2 on a sample of rows, by the power method."""
    size = len(sample)
    R = np.empty((size, size))
    K.fill_square(sample, R)
    part = gathered(F, sample)
    lapack.subtract_product(R, part, part, True, False)
    scales = roots[sample]
    v = np.sin(np.arange(1.0, size + 1) ** 2).reshape(1, size)  # Any irregular start will do.
    eigenvalue = 1.0
    for _ in range(_POWER_STEPS):
        v = stored.multiply(stored.stored(R), False, v * (scales / eigenvalue), parallel) * scales
        eigenvalue = math.sqrt(dots(v, v)[0])
        if eigenvalue == 0:
            break
    return eigenvalue


@jitable
def _curvature_factor(features: Doubles, roots: Doubles, level: float) -> Doubles:
    """The Cholesky factor of H + level I. The intercept gets neither the penalty nor the level."""
    size = len(features)
    H = np.zeros((size, size))
    for left in range(0, len(roots), _BAND):
        lapack.add_gram(H, 1.0, features[:, left : left + _BAND] * roots[left : left + _BAND])
    for k in range(size):
        is_intercept = k == size - 1 and H[k, k] != 0
        H[k, k] += _JITTER * H[k, k] + (0.0 if is_intercept else 1 + level)
    if not lapack.factor_block(H):
        raise InputError("The weighted kernel matrix overflows: scale down X, or raise lam.")
    return H


@jitable
def _steepest_row(
    features: Doubles, lower: Doubles, level: float, remainder: Doubles, D: Doubles
) -> float:
    """The largest curvature that any one row has under the preconditioner."""
    steepest = 0.0
    for left in range(0, len(D), _BAND):
        band = slice(left, left + _BAND)
        whitened = features[:, left : left + _BAND].copy()
        lapack.solve_from_left(lower, whitened)
        flattened = (1 + level) * (whitened * whitened).sum(axis=0)
        steepest = max(steepest, (D[band] * (remainder[band] + flattened)).max())
    return steepest


@jitable(cache=True)
def _preconditioner(
    K: GramOperator, D: Doubles, batch: int, fit_intercept: bool, control: Control
) -> EigenProPreconditioner:
    """Make the preconditioner for rows with the curvatures D, taken `batch` at a time."""
    n = K.size
    roots = np.sqrt(D)
    least_level = n / batch / 2  # Keeps late steps long where the loss is flatter than its bound.
    most = int(min(n, _RANK, control.budget / (16 * n)))  # F is held twice, in float64.
    negligible = least_level / D.mean() / 10  # Eigenvalues a tenth of the level need no flattening.
    work, rank = linalg.leading_part(K, most, negligible, np.float64, control)
    features = np.concatenate((work.rows[:rank], np.full((1, n), 1.0 if fit_intercept else 0.0)))

    order = np.arange(n)
    shuffle(new_stream(control.seed), order)
    sample = order[: min(n, max(2 * batch, _LEAST_SAMPLE))]
    on_sample = _top_eigenvalue(K, features[:rank], roots, sample, control.parallel)
    eigenvalue = n / len(sample) * on_sample
    level = max(eigenvalue, least_level)

    lower = _curvature_factor(features, roots, level)
    inverse = np.eye(rank + 1) * (1 + level)
    lapack.solve_from_right(inverse, lower, True)
    lapack.solve_from_right(inverse, lower, False)
    # A batch's curvature is about that of its steepest row, plus batch / n times the largest
    # eigenvalue of the whole problem, which is 1 + level in u and `eigenvalue` in c.
    steepest = _steepest_row(features, lower, level, work.remainder, D)
    first_step = 1 / (steepest + batch / n * (1 + level + eigenvalue))
    return EigenProPreconditioner(features, work.pivots[:rank], stored.stored(inverse), first_step)


# The step


class _Iterate(NamedTuple):
    """f = R c + F' u = K c + F' (u - F c). Each array has a row for each target."""

    c: Doubles
    Fc: Doubles  # Kept up to date, since computing it would take a pass over F.
    u: Doubles  # The intercept is its last entry.


@jitable
def _zero_iterate(targets: int, n: int, rank: int) -> _Iterate:
    small = targets, rank + 1
    return _Iterate(c=np.zeros((targets, n)), Fc=np.zeros(small), u=np.zeros(small))


@jitable
def _iterate_at(
    K: GramOperator,
    loss: Loss,
    problem: Problem,
    preconditioner: EigenProPreconditioner,
    coef: Doubles,
) -> _Iterate:
    """Return the iterate for which f = K coef, with the best intercepts for that."""
    Fc = stored.multiply(stored.stored(preconditioner.features), False, coef, False)
    u = Fc.copy()
    f = K.multiply(coef, exact=True)
    for t in range(len(coef)):
        Fc[t, -1] = 0.0
        if problem.fit_intercept:
            u[t, -1] = best_intercept(loss, problem.y[t], problem.C, f[t], 0.0)
    return _Iterate(coef, Fc, u)


@njit(hot=False)
def _batch_slopes(
    loss: Loss, problem: Problem, batch: Integers, f: Doubles, dual: Doubles, newest: float
) -> Doubles:
    """Return the slopes of the batch's losses at its predictions f.

    -C_i loss'(y_i, f_i) is a feasible dual coefficient for row i. `dual` holds the running mean of
    those, in which this one has the share `newest`.
    """
    slopes = np.empty(f.shape)
    for t in range(len(f)):
        for k, i in enumerate(batch):
            slopes[t, k] = problem.C[i] * loss.derivative(problem.y[t, i], f[t, k])
            dual[t, i] -= newest * (slopes[t, k] + dual[t, i])
    return slopes


@njit(hot=False)
def _gradient_step(
    now: _Iterate,
    preconditioner: EigenProPreconditioner,
    batch: Integers,
    slopes: Doubles,
    along_features: Doubles,
    step: float,
    penalty: float,
) -> None:
    """Take one step, in place.

    `along_features` is the batch's features times its slopes, and `penalty` is the batch's share of
    |f|^2 / 2.
    """
    gradient = np.empty(along_features.shape)  # In u.
    rank = along_features.shape[1] - 1
    for t in range(len(slopes)):
        c = now.c[t]
        for i in range(len(c)):
            c[i] *= 1 - step * penalty
        for k, i in enumerate(batch):
            c[i] -= step * slopes[t, k]
        for k in range(rank):
            now.Fc[t, k] -= step * (along_features[t, k] + penalty * now.Fc[t, k])
            gradient[t, k] = along_features[t, k] + penalty * now.u[t, k]
        gradient[t, rank] = along_features[t, rank]  # The intercept has no penalty.
    combine(1.0, now.u, -step, stored.multiply(preconditioner.inverse, False, gradient, False))


@jitable
def _step_size(first_step: float, time: float, epochs: int, head_start: int) -> float:
    """The step size after `time` epochs.

    Over the last two thirds of the run, the taper falls from 1 to 0.03, so that the last iterates
    have little noise and yet still move.
    """
    taper = min(1.0, 1.5 * (1.02 - time / epochs))
    return taper / (1 / first_step + (head_start + time) / 2)


# The loop


@jitable
def _kernel_coefficients(preconditioner: EigenProPreconditioner, iterate: _Iterate) -> Doubles:
    """Write f as K coef. F is inv(L) K[pivots], where L' is F's block on the pivots."""
    pivots = preconditioner.pivots
    on_pivots = (iterate.u - iterate.Fc)[:, : len(pivots)].copy()
    if len(pivots):
        lower = np.ascontiguousarray(gathered(preconditioner.features[: len(pivots)], pivots).T)
        lapack.solve_from_right(on_pivots, lower, False)
    return iterate.c + scattered(on_pivots, pivots, iterate.c.shape[1])


@jitable
def _duality_gap(
    K: GramOperator, loss: Loss, problem: Problem, coef: Doubles, b: Doubles, dual: Doubles
) -> tuple[float, float]:
    """Return the largest relative gap and the sum of the gaps. It refits the intercepts b first."""
    y = problem.y
    C = problem.C
    count = len(coef)
    if problem.fit_intercept:
        for t in range(count):
            balance(box_of(loss, y[t], C), dual[t])
    both = np.concatenate((coef, coef - dual))  # One product serves f, and its distance from dual.
    products = K.multiply(both, exact=True)
    squares = dots(both, products)
    zeros = np.zeros(len(C))
    worst = 0.0
    total = 0.0
    for t in range(count):
        f = products[t]
        constant = 0.0
        if problem.fit_intercept:
            b[t] = best_intercept(loss, y[t], C, f, b[t])
            constant = best_intercept(loss, y[t], C, zeros, 0.0)
        gap, primal = two_point_gap(loss, y[t], C, dual[t], f, b[t], squares[t], squares[count + t])
        baseline = gap_and_primal(loss, y[t], C, zeros, zeros, constant)[
            1
        ]  # The constant's primal.
        if baseline > 0 and primal > _DIVERGED * baseline:
            raise InputError("SGD ended far worse than a constant would: scale the columns of X.")
        worst = max(worst, relative(gap, primal))
        total += gap
    return worst, total


@jitable(cache=True)
def kernel_sgd(
    K: GramOperator, loss: Loss, problem: Problem, start: Doubles, control: Control
) -> Result:
    """Run `control.max_iter` epochs from the coefficients `start`, or else the best constant."""
    n = K.size
    count = len(problem.y)
    epochs = control.max_iter
    batch_size = min(max(n // _BATCHES, 1), _LARGEST_BATCH)
    constants = best_constants(loss, problem)
    curvatures = problem.C * typical_curvature(loss, problem.y, problem.C, constants)
    preconditioner = _preconditioner(K, curvatures, batch_size, problem.fit_intercept, control)
    rank = len(preconditioner.pivots)

    now = _zero_iterate(count, n, rank)
    for t in range(count):
        now.u[t, rank] = constants[t]
    head_start = 0
    if len(start):
        now = _iterate_at(K, loss, problem, preconditioner, start)
        head_start = _HEAD_START
    mean = _zero_iterate(count, n, rank)
    dual = np.zeros((count, n))
    most_error = _FLOAT32_ERROR * np.abs(problem.y - constants.reshape(count, 1)).mean()
    exact = False
    stream = new_stream(control.seed)
    order = np.arange(n)
    steps = 0
    epoch = 0
    stop = RUNNING
    while epoch < epochs and stop == RUNNING:
        shuffle(stream, order)
        epoch += 1
        for top in range(0, n, batch_size):
            batch = order[top : top + batch_size]
            features = stored.stored(gathered(preconditioner.features, batch))
            exact = exact or product_error(now.c, K.float32_error()) > most_error
            f = K.multiply_rows(batch, now.c, exact)
            combine(1.0, f, 1.0, stored.multiply(features, True, now.u - now.Fc, False))

            slopes = _batch_slopes(loss, problem, batch, f, dual, newest_share(epoch))
            along_features = stored.multiply(features, False, slopes, False)
            step = _step_size(preconditioner.first_step, epoch - 1 + top / n, epochs, head_start)
            _gradient_step(now, preconditioner, batch, slopes, along_features, step, len(batch) / n)

            steps += 1
            newest = newest_share(steps)
            for part in range(len(now)):
                combine(1 - newest, mean[part], newest, now[part])
            if control.poll() != RUNNING:
                break
        stop = control.show_stage("epochs", epoch, epoch / epochs)

    if first_not_finite(mean.c) >= 0 or first_not_finite(mean.u) >= 0:
        raise InputError("loss: SGD diverged. It needs a bounded slope or a finite smoothness.")
    coef = _kernel_coefficients(preconditioner, mean)
    b = mean.u[:, rank].copy()
    relative_gap, gap = _duality_gap(K, loss, problem, coef, b, dual)
    if relative_gap <= control.tol:
        stop = CONVERGED
    elif stop == RUNNING:
        stop = ITERATION_LIMIT
    return new_result(coef, stop, epoch, relative_gap, intercept=b, gap=gap)


# What users call


@jitable
def _fit_targets(
    K: GramOperator,
    kernel: Kernel | Precomputed,
    X: Rows,
    targets: Floats,
    loss: Loss,
    whole_problem: Problem,
    start: Any,
    store: bool | None,
    control: Control,
) -> Fit:
    """Solve for each column of the targets, given the kernel's exact Gram operator on X."""
    weighted, problem = weighted_rows(whole_problem)
    may_store = store is None and control.max_iter > 1  # One epoch reads each entry only once.
    part = dual_gram(K, kernel, X, whole_problem.C)
    part, stored_bytes = pairwise.with_storage(part, kernel, bool(store), may_store, control.budget)
    first = as_start(start, X.count, targets)
    first = gathered(first, weighted) if len(first) else first
    result = kernel_sgd(part, loss, problem, first, control.within(control.budget - stored_bytes))
    coef = scattered(result.x, weighted, X.count)
    return as_fit(coef, result, targets, problem.lam, "kernel sgd")


@jitable
def _checked_control(
    epochs: int,
    tol: float | None,
    seed: int,
    memory_budget: float | None,
    parallel: bool,
    monitor: Monitor | None,
) -> Control:
    return new_control(
        tol=SGD_TOLERANCE if tol is None else check_positive(tol, "tol"),
        max_iter=check_integer(epochs, "epochs", 1),
        seed=check_integer(seed, "seed", 0),
        budget=budget_bytes(memory_budget),
        parallel=parallel,
        monitor=monitor,
    )


@entry_point(failed_kernel_fit, is_compilable=True)
def solve_kernel_sgd(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    loss: Loss,
    lam: float,
    epochs: int = 10,
    seed: int = 0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float | None = None,
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    start: Any = None,
) -> Fit:
    """Run kernel SGD, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`. With `Precomputed()`, their Gram matrix.
        y: A target for each row; -1 or +1 for a loss that classifies. Each column is a problem of
            its own.
        kernel: Any kernel, or `Precomputed()`.
        loss: A `Loss`.
        lam: The penalty. LIBSVM's C is 1 / lam.
        epochs: Passes over the rows.
        seed: For the order of the rows, and for the preconditioner.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: The relative duality gap that counts as converged, by default 1e-3. It does not end the
            run early.
        store: Whether to keep the Gram matrix in memory. By default, where that is faster.
        memory_budget: Bytes for that matrix and the preconditioner. By default, half of the memory.
        parallel: Whether to use Numba's threads.
        start: Coefficients to start from, in the shape of y. The steps are then shorter.

    Returns:
        A named tuple of `coef`, with an entry for every row, `intercept`, `converged`, the duality
        `gap`, and a `report`.
    """
    rows = as_rows(X, "X")
    targets = as_targets(y, rows.count)
    problem = checked_problem(targets, loss, lam, fit_intercept, sample_weight)
    control = _checked_control(epochs, tol, seed, memory_budget, parallel, None)
    K = pairwise.as_gram(kernel, rows, control.parallel)
    return _fit_targets(K, kernel, rows, targets, loss, problem, start, store, control)


@entry_point(failed_kernel_model)
@fits_table
def fit_kernel_sgd(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    *,
    loss: Loss | str = "hinge",
    lam: float,
    epochs: int = 10,
    seed: int = 0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: float | None = None,
    start: KernelClassifier | KernelRegressor | None = None,
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> KernelClassifier | KernelRegressor:
    """Fit a kernel classifier or regressor by SGD, with no step size to choose.

    Several classes are fitted one against the rest.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix.
        y: A label for each row, if the loss classifies. Otherwise a target, or several as columns.
        kernel: Any kernel, or `Precomputed()`.
        loss: A `Loss`, or "hinge", "squared_hinge", "logistic", "squared", "epsilon_insensitive",
            "huber", "quantile" or "poisson".
        lam: The penalty. LIBSVM's C is 1 / lam.
        epochs: Passes over the rows.
        seed: For the order of the rows, and for the preconditioner.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        class_weight: A mapping from labels to weights, or "balanced".
        tol: The relative duality gap that counts as converged, by default 1e-3. It does not end the
            run early, and missing it raises a warning only if it is given.
        start: A model to start from, fitted on the same rows or on the first of them.
        store: Whether to keep the Gram matrix in memory. By default, where that is faster.
        memory_budget: Bytes for that matrix and the preconditioner. By default, half of the memory.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.
        device: "cpu" or "cuda". An X that is on a GPU implies "cuda".

    Returns:
        A `KernelClassifier` or a `KernelRegressor`, as the loss decides.
    """
    backend = backend_for(X, device=device)
    backend.check_options(store=store)
    backend, (X, y, sample_weight) = backend.gather(X, y, sample_weight)
    rows = as_rows(X, "X")
    task = as_task(y, rows.count, loss, sample_weight, class_weight)
    kernels.check_linear_term(kernel, rows)
    coef = warm_start(start, task, by_pairs=False, lam=lam)

    with Monitor(progress, callback, time_limit) as monitor:
        control = _checked_control(epochs, tol, seed, memory_budget, parallel, monitor)

        def fit_targets() -> Fit:
            targets = task.targets()
            problem = checked_problem(targets, task.loss, lam, fit_intercept, task.weights)
            K, budget = backend.gram_operator(
                kernel, rows, control.budget, parallel=parallel, access=Access.BLOCKS, store=store
            )
            within = control.within(budget)
            return _fit_targets(K, kernel, rows, targets, task.loss, problem, coef, store, within)

        fit = task.fit_present_classes(rows.count, fit_targets)

    if is_unexpected(fit.report, tol):
        warn_unless_converged(fit.report, control.tol, "epochs")
    return kernel_model(rows, kernel, task, lam, fit, by_pairs=False)
