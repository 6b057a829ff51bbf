"""Linear SGD on very wide sparse rows, where each batch may bring new columns. Python only.

The solver sees only the columns in use (`_inputs/used_columns.py`). The model has the true ones.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._inputs import (
    Doubles,
    Integers,
    SparseRows,
    compacted,
    compacted_after,
    on_all_columns,
)
from nbkernels.prediction.linear_map import on_true_columns


def compact_batch(rows: SparseRows, start: Any) -> tuple[SparseRows, Any, Integers]:
    """Keep the columns that this batch or the model `start` uses.

    Returns the rows and the model's state on those columns, and their true numbers.
    """
    if start is None:
        compact, used = compacted(rows)
        return compact, None, used
    state = start.sgd_state
    earlier = getattr(start, "_used_columns", None)
    if earlier is None:
        is_in_use = state.w.any(axis=0) | state.mean_w.any(axis=0) | (state.centre != 0)
        is_in_use[0] = True  # Rows must have a column.
        earlier = np.flatnonzero(is_in_use)
    compact, used = compacted_after(rows, np.arange(rows.count), earlier)
    return compact, _with_columns(state, lambda values: values.take(used, axis=-1)), used


def _with_columns(state: Any, change: Callable[[Doubles], Doubles]) -> Any:
    """Return the state with a change made to each array whose last axis is the columns."""
    return state._replace(
        w=change(state.w), mean_w=change(state.mean_w), centre=change(state.centre)
    )


def widened_sgd_model(compact: Any, used: Integers, width: int) -> Any:
    """Turn the model of a `compact_batch` into one on the true columns."""
    coef = on_all_columns(compact.coef, used, width, axis=0)
    state = _with_columns(
        compact.sgd_state, lambda values: on_all_columns(values, used, width, axis=-1)
    )
    return on_true_columns(compact, used, width, coef=coef, sgd_state=state)
