"""Whether a solver's features are stored or recomputed. Python only."""

from typing import Any

from nbkernels._inputs.memory import budget_bytes, require_budget
from nbkernels._inputs.rows import DenseRows, Rows
from nbkernels.features.base import FeatureMap, as_feature_map
from nbkernels.operators.feature_matrix import FeatureRows


def fed_rows(
    X: Rows,
    features: FeatureMap | None,
    store: bool | None,
    memory_budget: float | None,
    worth: float,
    parallel: bool,
) -> Any:
    """What a core takes as X. By default, features are stored if each costs more than `worth`."""
    budget = budget_bytes(memory_budget)
    if features is None:
        return X
    Z: FeatureRows = as_feature_map(features).rows(X)
    size = float(Z.count) * Z.width * X.values.itemsize
    if store:
        require_budget(size, budget, "Storing the features")
    if store or (store is None and Z.encoder.cost > worth and size <= 0.7 * budget):
        return DenseRows(features.transform(X, parallel=parallel), Z.count, Z.width)
    return Z
