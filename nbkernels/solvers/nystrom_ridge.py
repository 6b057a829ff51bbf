"""Nystrom ridge regression, or subset of regressors: kernel ridge within the span of m centres.

Minimise  sum_i w_i (y_i - f(x_i) - b)^2 / 2 + lam |f|^2 / 2,  where f = sum_j coef_j k(., c_j).

K_nm holds the kernel between the rows and the centres c_j, and K_mm = L L' that between the
centres. Without weights or an intercept b,

    (K_nm' K_nm + lam K_mm) coef = K_nm' y.

That is ridge regression on the features K_nm, with the penalty |L' coef|^2.

Method: factor K_mm, and run conjugate gradients, preconditioned by a sketch of K_nm
(`_sketched_ridge`). An iteration computes a strip of K_nm, multiplies by it both ways, and drops
it. Only the vectors are multiplied by inv(L). Where the kernel's values span so many orders of
magnitude that rounding stalls this, the solver starts again on the Nystrom features K_nm inv(L)',
which cost m^2 more operations a row.

Stop: when the residual, computed afresh in float64 and multiplied by inv(L), is at most
tol |inv(L) K_nm' y|. Unless tol is below 1e-6, a large fit also stops when that residual shows the
objective to be within a relative 1e-6 of its minimum.

Cost: 10 to 20 n m kernel values, and 8 m^3 operations or more. Memory is about 50 m^2 bytes and a
few numbers for each row, so X may be a memory map, or on a Dask cluster.

From Python, a term such as `Linear` that is too large to add to the rest of the kernel is solved
for separately (`_ridge_trends`).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import features, kernels, models, solvers
from nbkernels._compile import InputError, entry_point, jitable
from nbkernels._inputs import (
    Floats,
    Rows,
    as_rows,
    backend_for,
    budget_bytes,
    check_nonnegative,
    fits_table,
    require_budget,
    stacked,
    unchecked_shape,
)
from nbkernels._iteration import STALLED, Control, Monitor, Progress, warn_unless_converged
from nbkernels.linalg import cholesky
from nbkernels.solvers._sketched_ridge import feature_control, feature_fit, sketched_ridge
from nbkernels.solvers.ridge_model import RidgeFit, failed_ridge_fit, ridge_model

if TYPE_CHECKING:
    from nbkernels.features.shard import Examples
    from nbkernels.kernels.base import Kernel
    from nbkernels.models.linear import LinearRegressor
    from nbkernels.models.ridge import RidgeModel

_WORTH_WHITENING = 1e-6  # A stall below this residual is not worth the slower way.


@jitable
def _nystrom_ridge(
    examples: Examples,
    kernel: Kernel,
    centers: Rows,
    lam: float,
    fit_intercept: bool,
    store: bool,
    control: Control,
    for_prediction: bool = True,
) -> RidgeFit:
    parallel = control.parallel
    # Four m x m matrices are needed at the least, so a hopeless fit is refused before any is made.
    require_budget(32.0 * centers.count**2, control.budget, "The preconditioner")
    lower = examples.factor_centers(kernel, centers, parallel)

    K_nm = examples.kernel_shard(kernel, centers, parallel)
    if store:
        result = sketched_ridge(
            K_nm.stored(control.budget), lower, lam, fit_intercept, control, for_prediction
        )
    else:
        result = sketched_ridge(K_nm, lower, lam, fit_intercept, control, for_prediction)

    if result.stop == STALLED and result.residual > _WORTH_WHITENING:
        whitened = examples.nystrom_shard(kernel, centers, lower, parallel)
        identity = np.empty((0, 0))  # The penalty's matrix, for those features.
        second = sketched_ridge(whitened, identity, lam, fit_intercept, control, for_prediction)
        if second.residual < result.residual:
            cholesky.substitute(lower, second.x, True)  # Their coefficients are L' coef.
            result = second
    return feature_fit(result, examples.like, "nystrom cg")


def _failed(reason: str, centers: Any, y: Floats) -> RidgeFit:
    return failed_ridge_fit(reason, unchecked_shape(centers)[0], y)


@entry_point(_failed, is_compilable=True)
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
) -> RidgeFit:
    """Solve Nystrom ridge on given centres, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`.
        y: A target for each row, or several as columns.
        kernel: Any positive semi-definite kernel.
        centers: The centres, as rows with the columns of X.
        lam: The penalty, which means what it does in `solve_ridge`.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: The relative residual to reach. Unless it is below 1e-6, a large fit has also
            converged once its objective is within a relative 1e-6 of the minimum.
        max_iter: The most iterations of conjugate gradients.
        store: Whether to keep the n x m kernel values, which pays only for a costly kernel.
        memory_budget: Bytes for the preconditioner, and for stored values. By default, half of the
            memory.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of `coef`, with a row for each centre, `intercept`, `converged`, and a
        `report`.
    """
    examples = features.as_examples(X, y, sample_weight)
    points = as_rows(centers, "centers")
    control = feature_control(tol, max_iter, budget_bytes(memory_budget), parallel, None)
    penalty = check_nonnegative(lam, "lam")
    width = examples.rows.width
    if points.count == 0 or points.width != width:
        raise InputError("centers must have one row or more, and the {} columns of X", width)
    return _nystrom_ridge(examples, kernel, points, penalty, bool(fit_intercept), store, control)


def _fit_with_trends(
    trends: solvers.Trends,
    examples: Examples,
    centers: Rows,
    lam: float,
    fit_intercept: bool,
    store: bool,
    control: Control,
) -> tuple[RidgeFit, tuple[LinearRegressor, ...]]:
    """Fit the rest of the kernel to y and to the trends' features, and then eliminate those."""
    from nbkernels.pairwise.matvec import matvec  # Here, since few fits have trends.

    basis = trends.basis(examples.rows, examples.weights, fit_intercept, control.parallel)
    targets = basis.beside(examples.y.T)
    extended = dataclasses.replace(examples, y=stacked(targets), like=targets[:0])
    finer = control.until(basis.tolerance(control.tol), control.max_iter)
    kernel = kernels.Constant(0.0) if trends.rest is None else trends.rest
    # The elimination magnifies the error of these solutions, so each is held to its residual.
    rest = _nystrom_ridge(
        extended, kernel, centers, lam, fit_intercept, store, finer, for_prediction=False
    )

    # A row's dual coefficient is its weighted residual over lam.
    scores = matvec(kernel, examples.rows, centers, rest.coef, parallel=control.parallel)
    residuals = targets - (scores + rest.intercept)
    duals = examples.weights[:, None] * residuals / lam
    return basis.eliminate(rest, duals, examples.like, lam)


def _failed_model(reason: str, X: Any, y: Floats, kernel: Any) -> Any:
    return models.failed_ridge_model(reason, X, y, kernel, has_variance=False)


@entry_point(_failed_model)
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

    It warns if the solver stops short of `tol`.

    Args:
        X: The rows: dense, sparse, a frame, a memory map or Dask's.
        y: A target for each row, or several as columns.
        kernel: Any positive semi-definite kernel.
        lam: The penalty. With every row as a centre, the model is `fit_ridge`'s for the same lam.
        n_centers: The most centres. There are fewer if X has fewer rows, or if a rule other than
            "uniform" finds that fewer reproduce the kernel.
        seed: For the choice of centres.
        centers: The rule that chooses them among the rows: "uniform", "cholesky" (randomly
            pivoted), "greedy" (completely pivoted) or "farthest". Or a matrix of your own.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: The relative residual to reach. Unless it is below 1e-6, a large fit has also
            converged once its objective is within a relative 1e-6 of the minimum.
        max_iter: The most iterations of conjugate gradients.
        store: Whether to keep the n x m kernel values, which pays only for a costly kernel.
        memory_budget: Bytes for choosing the centres, for the preconditioner, and for stored
            values. By default, half of the memory; on a GPU, most of what is free there.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.
        device: "cpu" or "cuda". An X that is on a GPU implies "cuda".

    Returns:
        A `RidgeModel` on the centres.
    """
    backend = backend_for(X, device=device)
    backend.check_options(store_features=store)
    lam = check_nonnegative(lam, "lam")
    fit_intercept = bool(fit_intercept)

    with Monitor(progress, callback, time_limit) as monitor:
        examples = backend.examples(X, y, sample_weight)
        control = feature_control(tol, max_iter, backend.budget(memory_budget), parallel, monitor)
        chosen = features.choose_centers(
            examples.rows, kernel, n_centers, centers, seed, control.budget, control.parallel
        )
        points = as_rows(chosen, "centers")
        trends = solvers.large_trends(kernel, examples.rows, lam, examples.weights, control.budget)
        if trends is None:
            kernels.check_linear_term(kernel, points)
            fit = _nystrom_ridge(examples, kernel, points, lam, fit_intercept, store, control)
            linear_parts: tuple[LinearRegressor, ...] = ()
        else:
            fit, linear_parts = _fit_with_trends(
                trends, examples, points, lam, fit_intercept, store, control
            )

    warn_unless_converged(fit.report, tol)
    return ridge_model(kernel, chosen, lam, fit, trends=linear_parts)
