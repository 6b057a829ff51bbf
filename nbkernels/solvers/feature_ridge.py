"""Ridge regression on the features of any map, stored or recomputed.

Minimise sum_i w_i (y_i - z(x_i) . v - b)^2 / 2 + lam |v|^2 / 2. `_tall_ridge` gives the method.

Cost: about ten passes over the n x m features, and 4 m^3 operations or more. Memory is about
50 m^2 bytes and a few numbers for each row, so X may be a memory map.

Stopping: the residual of the normal equations, freshly computed in float64, is at most tol times
their right-hand side.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile.options import by_type, jitable
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import stacked, unstacked
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels._inputs.rows import as_rows
from nbkernels._inputs.targets import as_targets, one_for_each_target, sample_weights
from nbkernels.features.base import FeatureMap, as_feature_map
from nbkernels.linalg.report import Monitor, Progress, warn_unless_converged
from nbkernels.losses.squared import Squared
from nbkernels.operators.encoder import Unchanged
from nbkernels.operators.feature_matrix import FeatureRows
from nbkernels.solvers._feeding import fed_rows
from nbkernels.solvers._tall_ridge import Options, solve_tall
from nbkernels.solvers.linear_models import LinearRegressor
from nbkernels.solvers.ridge_model import RidgeFit

_WORTH_STORING = 60.0  # A feature that costs less is computed as fast as it is read.


def _already(X: FeatureRows) -> FeatureRows:
    return X


@jitable
def unchanged_features(X: Any) -> FeatureRows:
    """A matrix whose columns are the features."""
    rows = as_rows(X, "X")
    return FeatureRows(rows, Unchanged(rows.width, rows.width, 0, 12.0), rows.count, rows.width)


@by_type
def _as_features(X: Any) -> Callable[..., FeatureRows]:
    return _already if is_a(X, FeatureRows) else unchanged_features


@jitable
def tall_options(
    lam: float,
    fit_intercept: bool,
    tol: float,
    max_iter: int,
    memory_budget: float | None,
    parallel: bool,
) -> Options:
    """The settings, checked."""
    limits = nonnegative(tol, "tol"), whole(max_iter, "max_iter", 0), budget_bytes(memory_budget)
    return Options(
        nonnegative(lam, "lam"),
        bool(fit_intercept),
        limits[0],
        limits[1],
        limits[2],
        bool(parallel),
    )


@jitable
def solve_feature_ridge(
    X: Any,
    y: Any,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-6,
    max_iter: int = 200,
    memory_budget: float | None = None,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> RidgeFit:
    """The core of `fit_feature_ridge`. X is a matrix of features, or a map's `rows(X)`."""
    Z = _as_features(X)
    targets, weights = as_targets(y, Z.count), sample_weights(sample_weight, Z.count)
    options = tall_options(lam, fit_intercept, tol, max_iter, memory_budget, parallel)
    v, b, report = solve_tall(
        Z, np.empty((0, 0)), stacked(targets), weights, options, "sketched cg", _monitor
    )
    coef = unstacked(v, targets, np.float64)
    return RidgeFit(coef, one_for_each_target(b, targets), report.converged, report)


def fit_feature_ridge(
    X: Any,
    y: Any,
    features: FeatureMap,
    *,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-6,
    max_iter: int = 200,
    store: bool | None = None,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> LinearRegressor:
    """Fit ridge regression on a fitted map's features. It warns if the solver stops short.

    `store` says whether to keep the features in memory: by default, where they fit and that is
    faster. The other arguments are those of `fit_ridge`.
    """
    with Monitor(progress, callback, time_limit) as monitor:
        rows = as_rows(X, "X")
        as_targets(y, rows.count)
        Z = fed_rows(rows, as_feature_map(features), store, memory_budget, _WORTH_STORING, parallel)
        settings = fit_intercept, sample_weight, tol, max_iter, memory_budget, parallel
        fit = solve_feature_ridge(Z, y, lam, *settings, monitor)
    warn_unless_converged(fit.report, tol)
    fit.coef.setflags(write=False)  # The model packs a copy, which an edit would not reach.
    parts = Squared(), features, fit.coef, fit.intercept, float(lam), np.nan, fit.report, None
    return LinearRegressor(*parts)
