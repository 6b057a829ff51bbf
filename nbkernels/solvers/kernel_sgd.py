"""Kernel machines by preconditioned, averaged stochastic gradient descent.

Minimise sum_i w_i loss(y_i, f(x_i) + b) + lam |f|^2 / 2, where f = sum_i c_i k(., x_i).

A step predicts a batch of rows by one product, moves their coefficients against their slopes, and
shrinks the rest. Plain steps must be tiny, because of K's few large eigenvalues. So, as in EigenPro
(Ma and Belkin, 2019), those are flattened, and the step size follows from what is left: see
`_flattening`. After t epochs it is 1 / (1 / step + t / 2), which ends as Pegasos's, and it is
tapered over the run. The model is the mean of the iterates, weighted by t^2.

Cost: n^2 kernel values an epoch, or n^2 / 2 once if K is stored; 2 kB for each row besides.

Stopping: after the given epochs. The duality gap is then measured, against the mean of the slopes.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles, Integers, first_not_finite
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.remote import fetched
from nbkernels._inputs.rows import as_rows
from nbkernels._inputs.targets import as_targets
from nbkernels.features._resolution import refuse_swamping
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg import stored
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.random import new_stream, shuffle
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    Monitor,
    Progress,
    observe,
    stop_requested,
    warn_unless_converged,
)
from nbkernels.linalg.vectors import combine, dots, gathered, scattered
from nbkernels.losses.base import Loss
from nbkernels.operators.operator import kernel_on, mixed_operator, refuse_indefinite_kernel
from nbkernels.operators.streamed import within_budget
from nbkernels.solvers._ascent.settings import Settings, single_error
from nbkernels.solvers._dual import (
    balance,
    box_of,
    gap_and_primal,
)
from nbkernels.solvers._flattening import Flattening, flattening, with_pivots
from nbkernels.solvers._problem import (
    Fit,
    Problem,
    Solved,
    as_fit,
    best_constants,
    best_intercept,
    checked_problem,
    failed_kernel_fit,
    typical_curvature,
    weighed_rows,
)
from nbkernels.solvers._sgd import SGD_TOLERANCE, is_unexpected, newest_share
from nbkernels.solvers._task import as_task
from nbkernels.solvers.duality import relative, two_point_gap
from nbkernels.solvers.kernel_models import KernelClassifier, KernelRegressor, kernel_model

_DIVERGED = 100.0  # An objective of so many times the best constant's.
_BATCHES = 64  # In an epoch, unless they would be larger than:
_LARGEST_BATCH = 1024


class _Iterate(NamedTuple):
    """f = (K - F' F) c + F' u, with the intercept after u. There is a row for each target."""

    c: Doubles
    Fc: Doubles
    u: Doubles


@jitable
def _zeros(targets: int, n: int, rank: int) -> _Iterate:
    return _Iterate(
        np.zeros((targets, n)), np.zeros((targets, rank + 1)), np.zeros((targets, rank + 1))
    )


@jit
def _batch_slopes(
    loss: Loss, problem: Problem, batch: Integers, f: Doubles, dual: Doubles, newest: float
) -> Doubles:
    """The slopes at the batch's predictions. The mean of the dual points takes them in."""
    slopes = np.empty(f.shape)
    for t in range(len(f)):
        for k, i in enumerate(batch):
            slopes[t, k] = problem.C[i] * loss.derivative(problem.y[t, i], f[t, k])
            dual[t, i] -= newest * (slopes[t, k] + dual[t, i])
    return slopes


@jit
def _descend(
    now: _Iterate,
    flat: Flattening,
    batch: Integers,
    slopes: Doubles,
    along: Doubles,
    step: float,
    share: float,
) -> None:
    """One step. `along` is the features times the slopes; the batch bears `share` of lam."""
    gradient, rank = np.empty(along.shape), along.shape[1] - 1
    for t in range(len(slopes)):
        c = now.c[t]
        for i in range(len(c)):
            c[i] *= 1 - step * share
        for k, i in enumerate(batch):
            c[i] -= step * slopes[t, k]
        for k in range(rank):
            now.Fc[t, k] -= step * (along[t, k] + share * now.Fc[t, k])
            gradient[t, k] = along[t, k] + share * now.u[t, k]
        gradient[t, rank] = along[t, rank]
    combine(1.0, now.u, -step, stored.multiply(flat.inverse, False, gradient, False))


@jitable
def _step_at(flat: Flattening, time: float, epochs: int) -> float:
    return min(1.0, 1.5 * (1.02 - time / epochs)) / (1 / flat.step + time / 2)


@shared
def _solve(
    K: Operator,
    loss: Loss,
    problem: Problem,
    epochs: int,
    settings: Settings,
    monitor: Monitor | None,
) -> Solved:
    n, count, parallel = K.size, len(problem.y), settings.parallel
    size, stream = min(max(n // _BATCHES, 1), _LARGEST_BATCH), new_stream(settings.seed)
    constants = best_constants(loss, problem)
    curvatures = problem.C * typical_curvature(loss, problem.y, problem.C, constants)
    flat = flattening(K, curvatures, size, settings, monitor)
    rank = len(flat.pivots)
    now, mean, dual = _zeros(count, n, rank), _zeros(count, n, rank), np.zeros((count, n))
    for t in range(count):
        now.u[t, rank] = constants[t]
    spread_of_y = np.abs(problem.y - constants.reshape(count, 1)).mean()
    order, stop, steps, epoch, exact = np.arange(n), RUNNING, 0, 0, False
    while epoch < epochs and stop == RUNNING:
        shuffle(stream, order)
        epoch += 1
        for top in range(0, n, size):
            batch = order[top : top + size]
            features = stored.stored(gathered(flat.features, batch))
            exact = exact or single_error(now.c, settings.noise) > 0.02 * spread_of_y
            f = K.op_multiply_rows(batch, now.c, exact, parallel)
            combine(1.0, f, 1.0, stored.multiply(features, True, now.u - now.Fc, False))
            slopes = _batch_slopes(loss, problem, batch, f, dual, newest_share(epoch))
            along = stored.multiply(features, False, slopes, False)
            step = _step_at(flat, epoch - 1 + top / n, epochs)
            _descend(now, flat, batch, slopes, along, step, len(batch) / n)
            steps += 1
            for k in range(3):
                combine(1 - newest_share(steps), mean[k], newest_share(steps), now[k])
            if stop_requested(monitor):
                break
        stop = observe(monitor, "epochs", epoch, math.nan, epoch / epochs)
    if first_not_finite(mean.c) >= 0 or first_not_finite(mean.u) >= 0:
        raise InputError("loss: SGD diverged. It needs a bounded slope or a finite smoothness.")
    coef = with_pivots(flat, mean.c, mean.u - mean.Fc)
    b = mean.u[:, rank].copy()
    measure, gap = _measure(K, loss, problem, coef, b, dual, parallel)
    return Solved(
        coef,
        b,
        CONVERGED if measure <= settings.tol else stop or ITERATION_LIMIT,
        epoch,
        measure,
        gap,
    )


@jitable
def _measure(
    K: Operator,
    loss: Loss,
    problem: Problem,
    coef: Doubles,
    b: Doubles,
    dual: Doubles,
    parallel: bool,
) -> tuple[float, float]:
    """The largest relative gap and the sum of the gaps, after refitting the intercepts."""
    y, C, count = problem.y, problem.C, len(coef)
    for t in range(count if problem.fit_intercept else 0):
        balance(box_of(loss, y[t], C), dual[t])
    both = np.concatenate((coef, coef - dual))
    products = K.op_multiply(both, True, parallel)
    squares, worst, total = dots(both, products), 0.0, 0.0
    for t in range(count):
        if problem.fit_intercept:
            b[t] = best_intercept(loss, y[t], C, products[t], b[t])
        gap, primal = two_point_gap(
            loss, y[t], C, dual[t], products[t], b[t], squares[t], squares[count + t]
        )
        zeros = np.zeros(len(C))
        constant = best_intercept(loss, y[t], C, zeros, 0.0) if problem.fit_intercept else 0.0
        if primal > _DIVERGED * gap_and_primal(loss, y[t], C, zeros, zeros, constant)[1] > 0:
            raise InputError("SGD ended far worse than a constant would: scale the columns of X.")
        worst, total = max(worst, relative(gap, primal)), total + gap
    return worst, total


@jitable
@on_failure(failed_kernel_fit)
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
    _monitor: Monitor | None = None,
) -> Fit:
    """The core of `fit_kernel_sgd`, for Python and compiled code. It does not warn."""
    rows = as_rows(X, "X")
    targets = as_targets(y, rows.count)
    counted, problem = weighed_rows(
        checked_problem(targets, loss, lam, fit_intercept, sample_weight)
    )
    passes, seed = whole(epochs, "epochs", 1), whole(seed, "seed", 0)
    goal = SGD_TOLERANCE if tol is None else positive(tol, "tol")
    budget, keep = (
        budget_bytes(memory_budget),
        (-1 if passes > 1 else 0) if store is None else int(store),
    )
    whole_matrix, noise = mixed_operator(kernel, rows, parallel)
    K = whole_matrix.op_restricted(counted).op_stored(keep, budget, parallel)
    refuse_indefinite_kernel(kernel, K, parallel)
    settings = Settings(
        problem.fit_intercept, goal, passes, seed, noise, budget, bool(parallel), False
    )
    solved = _solve(K, loss, problem, passes, settings, _monitor)
    return as_fit(
        scattered(solved.coef, counted, rows.count), solved, targets, problem.lam, "kernel sgd"
    )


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
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> KernelClassifier | KernelRegressor:
    """Fit a classifier or a regressor by SGD, with no step size to choose.

    Args:
        epochs: Passes over the rows.
        tol: The relative duality gap that counts as converged, by default 1e-3. Missing it raises a
            warning only if it is given.
        store: Whether to keep the Gram matrix in memory. By default, where that is faster.

    Several classes are one against the rest. The other arguments are those of `fit_sdca`.
    """
    placed = kernel_on(device, kernel, X)
    X, y, sample_weight = fetched(X, y, sample_weight)
    rows = as_rows(X, "X")
    task = as_task(y, rows.count, loss, sample_weight, class_weight)
    refuse_swamping(kernel, rows)
    if not store:
        placed, memory_budget = within_budget(placed, rows, memory_budget, parallel)
    with Monitor(progress, callback, time_limit) as monitor:
        settings = epochs, seed, fit_intercept, task.weights, tol, store, memory_budget, parallel
        arguments = rows, task.targets(), placed, task.loss, lam, *settings, monitor
        fit = task.solved(rows.count, lambda: solve_kernel_sgd(*arguments))
    if is_unexpected(fit.report, tol):
        warn_unless_converged(fit.report, tol or SGD_TOLERANCE, "epochs")
    return kernel_model(rows, kernel, task, lam, fit, False)
