"""Ridge regression on the features of any map, stored or recomputed.

Minimise sum_i w_i (y_i - z(x_i) . v - b)^2 / 2 + lam |v|^2 / 2. `_tall_ridge` gives the method.

Cost: about ten passes over the n x m features, and 4 m^3 operations or more. Memory is about
50 m^2 bytes and a few numbers for each row, so X may be a memory map, or on a Dask cluster.

Stopping: the residual of the normal equations, freshly computed in float64, is at most tol times
their right-hand side.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.options import jitable
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels._inputs.rows import as_rows, unchecked_shape
from nbkernels.features.base import FeatureMap, as_feature_map
from nbkernels.linalg.report import Monitor, Progress, warn_unless_converged
from nbkernels.losses.squared import Squared
from nbkernels.operators.shard import Examples, Shard, as_examples, at_each_chunk, shard_of
from nbkernels.solvers._feeding import fed_rows
from nbkernels.solvers._tall_ridge import Options, solve_tall
from nbkernels.solvers.linear_models import LinearRegressor, linear_model
from nbkernels.solvers.ridge_model import RidgeFit, failed_ridge_fit, ridge_fit

_WORTH_STORING = 60.0  # A feature that costs less is computed as fast as it is read.
# For each row. Below it, the rounding of stored float32 features would act as a larger lam.
_LEAST_SINGLE_LAM = 1e-7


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
def _solve(shard: Shard, like: Doubles, options: Options, monitor: Monitor | None) -> RidgeFit:
    v, b, report = solve_tall(shard, np.empty((0, 0)), options, "sketched cg", monitor)
    return ridge_fit(v, b, like, report)


@at_each_chunk
def _mapped(data: Examples, features: FeatureMap, store: bool | None, options: Options) -> Shard:
    settings = store, options.budget, _WORTH_STORING, options.parallel
    rows = data.rows
    may_store = store or (store is None and features._encoder.cost > _WORTH_STORING)
    if may_store and options.lam < _LEAST_SINGLE_LAM * data.weights.sum():
        rows = as_rows(rows.matrix().astype(np.float64, copy=False), "X")
    return shard_of(data, fed_rows(rows, features, *settings))


def failed_feature_fit(reason: str, X: Any, y: Floats) -> RidgeFit:
    """What a core on features gives for an error inside `prange`."""
    return failed_ridge_fit(reason, unchecked_shape(X)[1], y)


@jitable
@on_failure(failed_feature_fit)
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
    data = as_examples(X, y, sample_weight)
    options = tall_options(lam, fit_intercept, tol, max_iter, memory_budget, parallel)
    return _solve(shard_of(data, data.rows), data.like, options, _monitor)


@fits_table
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
        options = tall_options(lam, fit_intercept, tol, max_iter, memory_budget, parallel)
        data = as_examples(X, y, sample_weight)
        shard = _mapped(data, as_feature_map(features), data.may_store(store), options)
        fit = _solve(shard, data.like, options, monitor)
    warn_unless_converged(fit.report, tol)
    return cast(LinearRegressor, linear_model(Squared(), None, features, lam, fit))
