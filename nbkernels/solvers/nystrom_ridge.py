"""Nystrom ridge regression, or subset of regressors: kernel ridge within the span of m centres.

Minimise sum_i w_i (y_i - f(x_i) - b)^2 / 2 + lam |f|^2 / 2, where f = sum_j coef_j k(., centre_j).

Symbols: K_nm holds the kernel between rows and centres, and K_mm = L L' that between the centres.
Without weights or an intercept, (K_nm' K_nm + lam K_mm) coef = K_nm' y. `_tall_ridge` solves that
by preconditioned CG. Each iteration computes a strip of K_nm, multiplies by it both ways, and drops
it. Where the kernel's values span so many orders that rounding stalls this, each strip is
multiplied by inv(L) first, at m^2 operations a row.

Cost: about 15 n m kernel values, and 8 m^3 operations or more. Memory is about 50 m^2 bytes and a
few numbers for each row, so X may be a memory map.

Stopping: the residual, freshly computed in float64 and times inv(L), is at most
tol |inv(L) K_nm' y|.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jitable
from nbkernels._inputs.arrays import stacked, unstacked
from nbkernels._inputs.memory import require_budget
from nbkernels._inputs.rows import as_rows
from nbkernels._inputs.targets import as_targets, one_for_each_target, sample_weights
from nbkernels.features._centers import choose_centers
from nbkernels.features.nystrom import DOUBLE_JITTER, centre_factor, whitened
from nbkernels.kernels.base import Kernel
from nbkernels.linalg import cholesky
from nbkernels.linalg.report import Monitor, Progress, warn_unless_converged
from nbkernels.operators.encoder import kernel_columns
from nbkernels.operators.feature_matrix import feature_rows, new_features, write_features
from nbkernels.solvers._tall_ridge import solve_tall
from nbkernels.solvers.feature_ridge import tall_options, unchanged_features
from nbkernels.solvers.ridge_model import RidgeFit, RidgeModel, ridge_model

_WORTH_WHITENING = 1e-6  # A stall below this residual is not worth the slower way.


@jitable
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
    rows, points = as_rows(X, "X"), as_rows(centers, "centers")
    targets, weights = as_targets(y, rows.count), sample_weights(sample_weight, rows.count)
    options = tall_options(lam, fit_intercept, tol, max_iter, memory_budget, parallel)
    if points.count == 0 or points.width != rows.width:
        raise InputError("centers must have one row or more, and the {} columns of X", rows.width)
    require_budget(32.0 * points.count**2, options.budget, "The preconditioner")
    columns = kernel_columns(kernel, points, parallel)
    K_nm, lower = (
        feature_rows(columns, rows),
        centre_factor(columns, points, DOUBLE_JITTER, parallel),
    )
    given = weights, options, "nystrom cg", _monitor
    if store:
        require_budget(8.0 * rows.count * points.count, options.budget, "store=True")
        matrix = new_features(K_nm, np.float64)
        write_features(K_nm, matrix, parallel)
        v, b, report = solve_tall(unchanged_features(matrix), lower, stacked(targets), *given)
    else:
        v, b, report = solve_tall(K_nm, lower, stacked(targets), *given)
    if report.reason == "stalled" and report.residual > _WORTH_WHITENING:
        Z = feature_rows(whitened(columns, points, lower), rows)
        u, levels, outcome = solve_tall(Z, np.empty((0, 0)), stacked(targets), *given)
        if outcome.residual < report.residual:
            cholesky.substitute(lower, u, True)
            v, b, report = u, levels, outcome
    coef = unstacked(v, targets, np.float64)
    return RidgeFit(coef, one_for_each_target(b, targets), report.converged, report)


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
) -> RidgeModel:
    """Fit kernel ridge regression on a few centres, in time linear in the rows.

    `n_centers`, `centers` and `seed` are as in `fit_nystrom`. `store` keeps the n x m kernel
    values, which pays only for a costly kernel. The other arguments are those of `fit_ridge`.
    """
    with Monitor(progress, callback, time_limit) as monitor:
        rows = as_rows(X, "X")
        as_targets(y, rows.count)  # Checked now, since the choice of centres may be slow.
        sample_weights(sample_weight, rows.count)
        budget = tall_options(lam, fit_intercept, tol, max_iter, memory_budget, parallel).budget
        chosen = choose_centers(rows, kernel, n_centers, centers, seed, budget, parallel)
        settings = fit_intercept, sample_weight, tol, max_iter, store, memory_budget, parallel
        fit = solve_nystrom_ridge(rows, y, kernel, chosen, lam, *settings, monitor)
    warn_unless_converged(fit.report, tol)
    return ridge_model(kernel, chosen, lam, fit)
