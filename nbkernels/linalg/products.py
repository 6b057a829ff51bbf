"""The products of a data matrix X, dense or sparse, with a few vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile import Queue, borrowed, by_type, is_a, njit, parallel_for, worker
from nbkernels._inputs import DenseRows, Doubles, Rows, row_dot
from nbkernels.linalg import stored

_ROWS_PER_TASK = 1024  # A sparse row may have few entries, so a task needs many to repay its start.


@worker
def _dot_tasks(queue: Queue, X: Rows, coef: Doubles, out: Doubles) -> int:
    """For each task, write the products of a band of rows with each row of `coef` to `out`."""
    rows = borrowed(X)
    for task in queue:
        top = task * _ROWS_PER_TASK
        bottom = min(top + _ROWS_PER_TASK, rows.count)
        for t, weights in enumerate(coef):
            for i in range(top, bottom):
                out[t, i] = row_dot(rows, i, weights)
    return 0


@njit
def row_dots(X: Rows, coef: Doubles, parallel: bool) -> Doubles:
    """Return X times each row of `coef`, by one dot product for each row of X, in any format."""
    out = np.empty((len(coef), X.count))
    n_tasks = (X.count + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    parallel_for(_dot_tasks, 0, n_tasks, (X, coef, out), parallel)
    return out


def _dense_products(X: DenseRows, coef: Doubles, parallel: bool) -> Doubles:
    transposed = False
    return stored.multiply(stored.stored(X.values), transposed, coef, parallel)


def _sparse_products(X: Rows, coef: Doubles, parallel: bool) -> Doubles:
    return row_dots(X, coef, parallel)


@by_type
def row_products(X: Any, coef: Doubles, parallel: bool) -> Callable[..., Doubles]:
    """Return X times each row of `coef`, in the fastest way for the format of X."""
    return _dense_products if is_a(X, DenseRows) else _sparse_products
