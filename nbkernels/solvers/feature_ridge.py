"""Ridge regression on the features of any map, stored or recomputed.

Minimise  sum_i w_i (y_i - z(x_i) . v - b)^2 / 2 + lam |v|^2 / 2.

Let Z be the n x m matrix of the features z(x_i). Without weights or an intercept b, v solves the
normal equations (Z' Z + lam I) v = Z' y.

Method: conjugate gradients, preconditioned by a sketch of Z (`_sketched_ridge`). An iteration
computes a strip of Z, multiplies by it both ways, and drops it. So Z is stored only where computing
a feature takes longer than reading it, and the budget has room.

Stop: when the residual of the normal equations, computed afresh in float64, is at most tol |Z' y|.

Cost: about ten passes over Z, and 4 m^3 operations or more. Memory is about 50 m^2 bytes and a few
numbers for each row, so X may be a memory map, or on a Dask cluster.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nbkernels import features, losses, models, solvers
from nbkernels._compile import entry_point, jitable
from nbkernels._inputs import (
    Floats,
    as_rows,
    backend_for,
    budget_bytes,
    check_nonnegative,
    fits_table,
)
from nbkernels._iteration import Control, Monitor, Progress, warn_unless_converged
from nbkernels.solvers._sketched_ridge import (
    failed_feature_fit,
    feature_control,
    feature_fit,
    sketched_ridge,
)
from nbkernels.solvers.ridge_model import RidgeFit

if TYPE_CHECKING:
    from nbkernels._inputs import Doubles
    from nbkernels.features.base import FeatureMap
    from nbkernels.features.shard import Examples, Shard
    from nbkernels.models.linear import LinearRegressor

_WORTH_STORING = 60.0  # A feature that costs less is computed as fast as it is read.
# Of the total weight. Below it, the rounding of stored float32 features would act as a larger lam.
_FLOAT32_LAM = 1e-7


@jitable
def _feature_ridge(
    shard: Shard, like: Doubles, lam: float, fit_intercept: bool, control: Control
) -> RidgeFit:
    identity = np.empty((0, 0))  # The penalty's matrix.
    result = sketched_ridge(shard, identity, lam, bool(fit_intercept), control)
    return feature_fit(result, like, "sketched cg")


@entry_point(failed_feature_fit, is_compilable=True)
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
) -> RidgeFit:
    """Solve ridge regression on features, from Python or from compiled code. It does not warn.

    Args:
        X: The features: a matrix with a row for each example, or a map's `rows(X)`.
        y: A target for each row, or several as columns.
        lam: The penalty, as in `(Z' Z + lam I) coef = Z' y`.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: The relative residual to reach.
        max_iter: The most iterations of conjugate gradients.
        memory_budget: Bytes for the preconditioner. By default, half of the memory.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of `coef`, with a row for each feature, `intercept`, `converged`, and a
        `report`.
    """
    examples = features.as_examples(X, y, sample_weight)
    control = feature_control(tol, max_iter, budget_bytes(memory_budget), parallel, None)
    penalty = check_nonnegative(lam, "lam")
    shard = examples.local_shard(examples.rows, control.parallel)
    return _feature_ridge(shard, examples.like, penalty, fit_intercept, control)


def _make_shard(
    examples: Examples, feature_map: FeatureMap, store: bool | None, lam: float, control: Control
) -> Shard:
    """Store the features if `store` is true; or if it is None, and they are costly and fit."""
    is_costly = features.as_feature_map(feature_map)._encoder.cost > _WORTH_STORING
    if not (store or (store is None and is_costly)):
        return examples.map_shard(feature_map, whiten=True, parallel=control.parallel)
    rows = examples.rows
    if lam < _FLOAT32_LAM * examples.weights.sum():  # Stored features have the rows' float type.
        rows = as_rows(rows.matrix().astype(np.float64, copy=False), "X")
    Z = solvers.rows_or_features(
        rows, feature_map, store, control.budget, _WORTH_STORING, control.parallel
    )
    return examples.local_shard(Z, control.parallel)


def _failed_model(reason: str, X: Any, y: Floats, features: Any) -> Any:
    return models.failed_linear_model(reason, X, y, features, losses.Squared(), labels=None)


@entry_point(_failed_model)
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

    Args:
        X: The rows: dense, sparse, a frame, a memory map or Dask's.
        y: A target for each row, or several as columns.
        features: A fitted map, as from `fit_kitchen_sinks` or `fit_nystrom`.
        lam: The penalty, as in `(Z' Z + lam I) coef = Z' y`. It is scikit-learn's `alpha`.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: The relative residual to reach.
        max_iter: The most iterations of conjugate gradients.
        store: Whether to keep the features in memory. By default, where they fit and that is
            faster. On a cluster, they are always recomputed.
        memory_budget: Bytes for the preconditioner, and for stored features. By default, half of
            the memory.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.

    Returns:
        A `LinearRegressor`, which applies the map to the rows that it is given.
    """
    backend = backend_for(X)
    backend.check_options(store_features=store)
    store = backend.resolve_store(store)
    lam = check_nonnegative(lam, "lam")
    with Monitor(progress, callback, time_limit) as monitor:
        control = feature_control(tol, max_iter, backend.budget(memory_budget), parallel, monitor)
        examples = backend.examples(X, y, sample_weight)
        shard = _make_shard(examples, features, store, lam, control)
        fit = _feature_ridge(shard, examples.like, lam, fit_intercept, control)
    warn_unless_converged(fit.report, tol)
    return cast("LinearRegressor", models.linear_model(losses.Squared(), None, features, lam, fit))
