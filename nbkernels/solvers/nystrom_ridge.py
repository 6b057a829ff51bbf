"""Nystrom ridge regression, or subset of regressors: kernel ridge within the span of m centres.

Minimise sum_i w_i (y_i - f(x_i) - b)^2 / 2 + lam |f|^2 / 2, where f = sum_j coef_j k(., centre_j).

Symbols: K_nm holds the kernel between rows and centres, and K_mm = L L' that between the centres.
Without weights or an intercept, (K_nm' K_nm + lam K_mm) coef = K_nm' y. `_tall_ridge` solves that
by preconditioned CG. Each iteration computes a strip of K_nm, multiplies by it both ways, and drops
it. Where the kernel's values span so many orders that rounding stalls this, each strip is
multiplied by inv(L) first, at m^2 operations a row.

Cost: about 15 n m kernel values, and 8 m^3 operations or more. Memory is about 50 m^2 bytes and a
few numbers for each row, so X may be a memory map, or on a Dask cluster.

Stopping: the residual, freshly computed in float64 and times inv(L), is at most
tol |inv(L) K_nm' y|.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jitable
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import require_budget
from nbkernels._inputs.remote import cuda_part, on_gpu
from nbkernels._inputs.rows import Rows, as_rows, unchecked_shape
from nbkernels.features._centers import choose_centers
from nbkernels.features._resolution import refuse_swamping
from nbkernels.features.nystrom import centre_factor, whitened
from nbkernels.kernels.base import Constant, Kernel
from nbkernels.linalg import cholesky
from nbkernels.linalg.report import Monitor, Progress, warn_unless_converged
from nbkernels.operators.encoder import kernel_columns
from nbkernels.operators.feature_matrix import feature_rows
from nbkernels.operators.matvec import matvec
from nbkernels.operators.shard import Examples, Shard, as_examples, at_each_chunk, shard_of
from nbkernels.solvers._ridge_structure import Request
from nbkernels.solvers._ridge_trends import large_trends, with_trends
from nbkernels.solvers._tall_ridge import solve_tall
from nbkernels.solvers.feature_ridge import tall_options
from nbkernels.solvers.linear_models import LinearRegressor
from nbkernels.solvers.ridge_model import (
    RidgeFit,
    RidgeModel,
    failed_ridge_fit,
    ridge_fit,
    ridge_model,
)

_WORTH_WHITENING = 1e-6  # A stall below this residual is not worth the slower way.


@at_each_chunk
def _kernel_values(data: Examples, kernel: Kernel, points: Rows, parallel: bool) -> Shard:
    return shard_of(data, feature_rows(kernel_columns(kernel, points, parallel), data.rows))


@at_each_chunk
def _features(
    data: Examples, kernel: Kernel, points: Rows, lower: Doubles, parallel: bool
) -> Shard:
    encoder = whitened(kernel_columns(kernel, points, parallel), points, lower)
    return shard_of(data, feature_rows(encoder, data.rows))


def _failed(reason: str, centers: Any, y: Floats) -> RidgeFit:
    return failed_ridge_fit(reason, unchecked_shape(centers)[0], y)


@jitable
@on_failure(_failed)
def solve_nystrom_ridge(
    X: Any,
    y: Any,
    kernel: Kernel,
    centers: Any,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-6,
    max_iter: int = 200,
    store: bool = False,
    memory_budget: float | None = None,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> RidgeFit:
    """The core of `fit_nystrom_ridge`, given the centres. `coef` has a row for each of them."""
    data, points = as_examples(X, y, sample_weight), as_rows(centers, "centers")
    rows = data.rows
    options = tall_options(lam, fit_intercept, tol, max_iter, memory_budget, parallel)
    if points.count == 0 or points.width != rows.width:
        raise InputError("centers must have one row or more, and the {} columns of X", rows.width)
    require_budget(32.0 * points.count**2, options.budget, "The preconditioner")
    lower = centre_factor(kernel_columns(kernel, points, parallel), points, parallel)
    K_nm, given = _kernel_values(data, kernel, points, parallel), (options, "nystrom cg", _monitor)
    if store:
        v, b, report = solve_tall(K_nm.stored(options.budget, parallel), lower, *given)
    else:
        v, b, report = solve_tall(K_nm, lower, *given)
    if report.reason == "stalled" and report.residual > _WORTH_WHITENING:
        Z = _features(data, kernel, points, lower, parallel)
        u, levels, outcome = solve_tall(Z, np.empty((0, 0)), *given)
        if outcome.residual < report.residual:
            cholesky.substitute(lower, u, True)
            v, b, report = u, levels, outcome
    return ridge_fit(v, b, data.like, report)


def _fit_and_duals(
    kernel: Kernel, centers: Any, lam: float, limits: tuple[Any, ...], request: Request
) -> tuple[RidgeFit, Doubles]:
    """The fit, and each row's dual coefficients: its weighted residuals over lam."""
    X, y, weights = request.X, request.y, request.weights
    fit = solve_nystrom_ridge(
        X, y, kernel, centers, lam, request.fit_intercept, weights, request.tol, *limits
    )
    scores = matvec(kernel, X, centers, fit.coef, parallel=request.parallel) + fit.intercept
    return fit, weights[:, None] * (y - scores) / lam


@fits_table
def fit_nystrom_ridge(
    X: Any,
    y: Any,
    kernel: Kernel,
    *,
    lam: float,
    n_centers: int | None = None,
    seed: int = 0,
    centers: Any = "uniform",
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-6,
    max_iter: int = 200,
    store: bool = False,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> RidgeModel:
    """Fit kernel ridge regression on a few centres, in time linear in the rows.

    `n_centers`, `centers` and `seed` are as in `fit_nystrom`. `store` keeps the n x m kernel
    values, which pays only for a costly kernel. The other arguments are those of `fit_ridge`.
    """
    with Monitor(progress, callback, time_limit) as monitor:
        if on_gpu(device, X):
            data = cuda_part("shards").device_examples(X, y, sample_weight)
            memory_budget = data.budget() if memory_budget is None else memory_budget
        else:
            data = as_examples(X, y, sample_weight)
        budget = tall_options(lam, fit_intercept, tol, max_iter, memory_budget, parallel).budget
        chosen = choose_centers(data.rows, kernel, n_centers, centers, seed, budget, parallel)
        limits = max_iter, store, memory_budget, parallel, monitor
        split = None
        if type(data) is Examples:  # The rows are in this process.
            split = large_trends(kernel, data.rows, lam, data.weights, memory_budget)
        trends: tuple[LinearRegressor, ...] = ()
        if split is None:
            refuse_swamping(kernel, as_rows(chosen, "centers"))
            fit = solve_nystrom_ridge(
                data, None, kernel, chosen, lam, fit_intercept, None, tol, *limits
            )
        else:
            settings = data.weights, fit_intercept, tol, memory_budget, parallel
            request = Request(data.rows, y, kernel, *settings)
            rest = split.rest or Constant(0.0)
            solve_rest = functools.partial(_fit_and_duals, rest, chosen, lam, limits)
            fit, trends = with_trends(split, request, lam, solve_rest)
    warn_unless_converged(fit.report, tol)
    return ridge_model(kernel, chosen, lam, fit, None, trends)
