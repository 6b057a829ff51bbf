"""Whether a solver's features are stored, or recomputed whenever they are read. Python only."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nbkernels._inputs import DenseRows, Rows, budget_bytes, require_budget

if TYPE_CHECKING:
    from nbkernels.features.base import FeatureMap

_BUDGET_SHARE = 0.7  # Unless asked, features take no more of the budget, to leave the solver room.


def rows_or_features(
    X: Rows,
    features: FeatureMap | None,
    store: bool | None,
    memory_budget: float | None,
    worth: float,
    parallel: bool,
) -> Any:
    """Return the rows that a solver should read: X itself, or its features.

    Args:
        X: The checked rows.
        features: A map, or None for the columns of X.
        store: Whether to compute the features once and keep them. By default they are kept if they
            are costly, and fit well within the budget.
        memory_budget: The user's limit on bytes, or None for the default.
        worth: The `Encoder.cost` above which a feature counts as costly.
        parallel: Whether to use Numba's threads.

    Returns:
        X if there is no map, `DenseRows` of stored features, or else `FeatureRows`.
    """
    budget = budget_bytes(memory_budget)
    if features is None:
        return X
    from nbkernels.features.base import as_feature_map  # Here, since it loads the kernel engine.

    Z = as_feature_map(features).rows(X)
    n_bytes = float(Z.count) * Z.width * X.values.itemsize
    if store is None:
        store = Z.encoder.cost > worth and n_bytes <= _BUDGET_SHARE * budget
    elif store:
        require_budget(n_bytes, budget, "Storing the features")
    if store:
        return DenseRows(features.transform(X, parallel=parallel), Z.count, Z.width)
    return Z
