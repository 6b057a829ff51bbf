"""Exact kernel ridge regression.

Minimise sum_i w_i (y_i - f(x_i) - b)^2 / 2 + lam |f|^2 / 2, where f = sum_i coef_i k(., x_i).

Symbols: K is the Gram matrix and S = diag(sqrt(w)). With an intercept the coefficients sum to
zero, and P projects out the direction of sqrt(w); without one, P = I. Then coef = S u, where

    (P S K S P + lam I) u = P S y,

and b is the weighted mean of y - K coef. Conjugate gradients solve this, preconditioned by a full
Cholesky factor (then the first guess is usually the answer) or by a randomly pivoted partial one.
A `Structured` K has its own solver, and `fit_ridge` looks for one.

Cost: n^3 / 3 operations and 8 n^2 bytes by Cholesky. Otherwise n^2 / 2 kernel values an iteration,
n k^2 operations and 4 n k or 8 n k bytes, for a rank k of at most 30 sqrt(n).

Stopping: the residual of that system, freshly computed in float64, is at most tol |P S y|.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.formula.routines import Program
from nbkernels._compile.options import by_type, jitable, shared
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import Doubles, Floats, stacked
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels._inputs.remote import cuda_part, dask_part, fetched, is_dask, on_gpu
from nbkernels._inputs.rows import (
    Rows,
    as_rows,
    dense_values,
    unchecked_shape,
)
from nbkernels._inputs.targets import as_targets, sample_weights
from nbkernels.features._resolution import refuse_swamping
from nbkernels.kernels.base import Kernel, Precomputed, as_kernel
from nbkernels.linalg import cg
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import (
    RUNNING,
    Monitor,
    Progress,
    Report,
    warn_unless_converged,
)
from nbkernels.linalg.structured import Limits, Outcome, Structured, refine
from nbkernels.linalg.weighted import WeightedGram
from nbkernels.linalg.wrappers import KERNEL_MATRIX, matrix_operator
from nbkernels.operators._blocks import program_for
from nbkernels.operators.operator import Supplied, exact_operator
from nbkernels.operators.streamed import within_budget
from nbkernels.solvers import _ridge_plan as plan
from nbkernels.solvers._ridge_structure import FEWEST_ROWS, Request, solve_best
from nbkernels.solvers._ridge_system import (
    direct_inverse,
    low_rank_inverse,
    ridge_solution,
    ridge_system,
)
from nbkernels.solvers._ridge_trends import large_trends, solve_in_parts
from nbkernels.solvers.linear_models import LinearRegressor
from nbkernels.solvers.ridge_model import (
    RidgeFit,
    RidgeModel,
    failed_ridge_fit,
    ridge_fit,
    ridge_model,
)
from nbkernels.solvers.variance import fit_variance, variance_rank
from nbkernels.structure._grids import on_even_grid


@shared
def _solve(
    gram: Operator,
    spent: float,
    direct: bool,
    single: bool,
    y: Doubles,
    scales: Doubles,
    options: plan.Options,
    monitor: Monitor | None,
) -> tuple[Doubles, Doubles, Report]:
    """The coefficients, the intercepts and the report. Targets are rows; y is overwritten."""
    n, lam, parallel = gram.size, options.lam, options.parallel
    A, b = ridge_system(gram, y, scales, options.fit_intercept)
    limits = Limits(options.tol, options.max_iter, monitor, parallel)
    if direct:
        inverse, stop = direct_inverse(A, lam, monitor, parallel)
        if stop == RUNNING:
            outcome = cg.iterate(
                A.placed(), inverse, lam, b, inverse.op_multiply(b, True, parallel), True, limits
            )
        else:
            outcome = Outcome(np.zeros(b.shape), stop, 0, 1.0, 0.0)
    else:
        most = plan.most_rank(n, len(y), 4 if single else 8, spent, options)
        if single:
            low_rank = low_rank_inverse(A, lam, most, np.float32, monitor, parallel)
        else:
            low_rank = low_rank_inverse(A, lam, most, np.float64, monitor, parallel)
        outcome = cg.iterate(A.placed(), low_rank, lam, b, np.zeros(b.shape), False, limits)
    if outcome.curvature < 0 and outcome.curvature < -1e-4 * A.weighted.op_diagonal().max():
        raise IndefiniteError(KERNEL_MATRIX)
    return ridge_solution(A, y, outcome, "cholesky" if direct else gram.op_method(), parallel)


@shared
def _solve_structured(
    gram: Structured, y: Doubles, scales: Doubles, options: plan.Options, monitor: Monitor | None
) -> tuple[Doubles, Doubles, Report]:
    if options.method != plan.AUTO or options.store >= 0:
        raise InputError("X is a structured operator, with its own solver: drop method and store")
    A, b = ridge_system(gram, y, scales, options.fit_intercept)
    limits = Limits(options.tol, options.max_iter, monitor, options.parallel)
    outcome = refine(gram, scales, A.direction, options.lam, b, np.zeros(b.shape), limits)
    return ridge_solution(A, y, outcome, gram.op_method(), options.parallel)


@shared
def _solve_programs(
    single: Program,
    double: Program,
    X: Rows,
    y: Doubles,
    scales: Doubles,
    options: plan.Options,
    monitor: Monitor | None,
) -> tuple[Doubles, Doubles, Report]:
    gram = exact_operator(double, X, options.parallel)
    trace = WeightedGram(X.count, gram, scales).trace()
    direct = plan.is_direct(X.count, len(y), trace, options)
    if not direct:
        noise = plan.allowed_noise(trace, scales, options)
        if noise:
            gram = plan.with_single(gram, single, X, noise, options.parallel)
        gram = gram.op_stored(options.store, options.budget, options.parallel)
    spent = float(len(gram.matrix.data))
    return _solve(gram, spent, direct, gram.op_has_fast_product(), y, scales, options, monitor)


def _from_kernel(
    kernel: Kernel, X: Rows, y: Doubles, scales: Doubles, options: plan.Options, monitor: Any
) -> Any:
    programs = program_for(kernel, X, np.float32), program_for(kernel, X, np.float64)
    return _solve_programs(programs[0], programs[1], X, y, scales, options, monitor)


def _from_matrix(
    kernel: Precomputed, X: Rows, y: Doubles, scales: Doubles, options: plan.Options, monitor: Any
) -> Any:
    return _from_operator(
        kernel, matrix_operator(dense_values(X), "X"), y, scales, options, monitor
    )


@jitable
def _from_operator(
    kernel: Precomputed,
    X: Operator,
    y: Doubles,
    scales: Doubles,
    options: plan.Options,
    monitor: Any,
) -> Any:
    trace = WeightedGram(X.size, X, scales).trace()
    direct = plan.is_direct(X.size, len(y), trace, options)
    gram = X.op_within(plan.allowed_noise(trace, scales, options))
    single = plan.allows_single(trace, options) and gram.op_has_single_entries()
    return _solve(gram, 0.0, direct, single, y, scales, options, monitor)


def _from_structure(
    kernel: Precomputed,
    X: Structured,
    y: Doubles,
    scales: Doubles,
    options: plan.Options,
    monitor: Any,
) -> Any:
    return _solve_structured(X, y, scales, options, monitor)


@by_type
def _solve_for(kernel: Any, X: Any, *_: Any) -> Callable[..., Any]:
    if not is_a(kernel, Precomputed):
        if is_a(X, Operator):
            raise InputError("X is an operator, so kernel must be Precomputed()")
        return _from_kernel
    if is_a(X, Operator):
        return _from_structure if is_a(X, Structured) else _from_operator
    return _from_matrix


@by_type
def _counted(X: Any) -> Callable[..., tuple[Any, int]]:
    """X as an operator or as rows, and their number."""
    return _operator_and_size if is_a(X, Operator) else _rows_and_count


def _operator_and_size(X: Operator) -> tuple[Operator, int]:
    return X, X.size


def _rows_and_count(X: Any) -> tuple[Rows, int]:
    rows = as_rows(X, "X")
    return rows, rows.count


def _failed(reason: str, X: Any, y: Floats) -> RidgeFit:
    return failed_ridge_fit(reason, unchecked_shape(X)[0], y)


@jitable
@on_failure(_failed)
def solve_ridge(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    method: str = "auto",
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> RidgeFit:
    """The core of `fit_ridge`, for Python and compiled code. It does not warn: read `converged`."""
    rows, count = _counted(X)
    targets = as_targets(y, count)
    options = plan.Options(
        nonnegative(lam, "lam"),
        bool(fit_intercept),
        nonnegative(tol, "tol"),
        whole(max_iter, "max_iter", 0),
        plan.method_code(method),
        -1 if store is None else int(store),
        budget_bytes(memory_budget),
        bool(parallel),
    )
    scales = np.sqrt(sample_weights(sample_weight, count))
    coef, intercept, report = _solve_for(kernel, rows, stacked(targets), scales, options, _monitor)
    return ridge_fit(coef, intercept, targets, report)


def _likeliest_scale(y: Floats, fit: RidgeFit, weights: Doubles, fit_intercept: bool) -> Any:
    """y' inv(K + lam / w) y over the degrees of freedom, for each target."""
    energy = ((y.astype(np.float64) - fit.intercept) * fit.coef).sum(axis=0)
    freedom = np.count_nonzero(weights) - bool(fit_intercept)
    scale = np.maximum(energy, 0) / freedom if freedom else np.full_like(energy, np.inf)
    return scale if y.ndim > 1 else float(scale)


@fits_table
def fit_ridge(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    *,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    variance: bool | int = False,
    tol: float = 1e-6,
    max_iter: int = 1000,
    method: str = "auto",
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> RidgeModel:
    """Fit exact kernel ridge regression. It warns if the solver stops short of `tol`.

    Args:
        X: Rows: dense, sparse or Dask's. With `Precomputed()`, their Gram matrix or an operator.
        y: A target for each row, or several as columns.
        kernel: Any kernel, or `Precomputed()`.
        lam: The penalty, as in `(K + lam I) coef = y`. It is scikit-learn's `alpha`.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        variance: Whether to prepare for error bars: exact ones if they fit the budget, and else
            upper bounds. A number asks for bounds of that rank.
        tol: The relative residual to reach.
        max_iter: The most iterations of conjugate gradients.
        method: "cholesky", "cg", a structure as in `structured_operator`, or "auto" to choose by
            structure, size, lam and memory.
        store: Whether "cg" keeps the Gram matrix in memory. By default, where that is faster.
        memory_budget: Bytes for the solver's matrices. By default, half of the machine's memory
            or of its container's limit.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a bar. By default, at a terminal once two seconds have passed.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.
        device: "cpu", or "cuda", which an X on a GPU implies.
    """
    elsewhere = None
    if on_gpu(device, X):
        elsewhere = cuda_part("operator").device_gram(kernel, X, True)
        X, y, sample_weight = fetched(X, y, sample_weight)
        if variance or store or method not in ("auto", "cholesky", "cg"):
            raise InputError("variance, store and the structured methods are for the CPU only")
        memory_budget = elsewhere.budget() if memory_budget is None else memory_budget
    elif is_dask(X):
        if store or method not in ("auto", "cholesky", "cg"):
            raise InputError("store and the structured methods are not for Dask: compute X first")
        X, y, sample_weight = dask_part("rows").remote_data(X, y, sample_weight).gathered()
        elsewhere = dask_part("gram").spread_gram(as_kernel(kernel, "kernel"), X, parallel)
    (rows, count), rank = _counted(X), 0
    if variance and count:
        as_kernel(kernel, "kernel, with variance,")
        rank = variance_rank(count, variance, budget_bytes(memory_budget))
    with Monitor(progress, callback, time_limit) as monitor:
        weights = sample_weights(sample_weight, count) if count else None

        def solve(request: Request, way: str) -> RidgeFit:
            data, of, budget = request.X, request.kernel, memory_budget
            if not store:
                of, budget = within_budget(of, data, budget, parallel)
            if isinstance(of, Supplied):
                data, of = of.operator, Precomputed()
            problem = data, request.y, of, lam, fit_intercept, weights, request.tol
            return solve_ridge(*problem, max_iter, way, store, budget, parallel, monitor)

        if elsewhere is None and method in ("auto", "toeplitz") and store is None:
            rows = on_even_grid(kernel, rows, FEWEST_ROWS if method == "auto" else 0)
        request = Request(rows, y, kernel, weights, fit_intercept, tol, memory_budget, parallel)
        trends: tuple[LinearRegressor, ...] = ()
        if elsewhere is not None:
            fit = solve(request._replace(X=elsewhere, kernel=Precomputed()), method)
        elif method == "auto" and store is None and not variance:
            split = large_trends(kernel, rows, nonnegative(lam, "lam"), weights, memory_budget)
            fit, trends = solve_in_parts(request, split, lam, solve)
        else:
            fit = solve_best(request, method, store, solve)
    if not fit.converged and not trends and not isinstance(rows, Operator):
        refuse_swamping(kernel, rows)
    warn_unless_converged(fit.report, tol)
    if isinstance(kernel, Precomputed):
        return ridge_model(kernel, None, lam, fit)
    prepared = None
    if rank:
        assert weights is not None
        scale = _likeliest_scale(as_targets(y, rows.count), fit, weights, fit_intercept)
        prepared = fit_variance(rows, kernel, lam, weights, fit_intercept, rank, scale, parallel)
    return ridge_model(kernel, rows.matrix().copy(), lam, fit, prepared, trends)
