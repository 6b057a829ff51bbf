"""The distance that a kernel induces: that between the points' images in its feature space."""

from typing import Any

import numpy as np

from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.fitted import pairs_tables
from nbkernels._inputs.rows import Rows, as_rows, float_type, is_same
from nbkernels.kernels.base import Kernel
from nbkernels.operators._blocks import check_widths, column_blocks
from nbkernels.operators.gram import band_height, fill, new_matrix, store_band
from nbkernels.operators.metric import ranking_metric, to_distances


@jit
def _to_gaps(values: Doubles, factor: int, left: Doubles, right: Doubles) -> None:
    for i in range(len(values)):
        for j in range(values.shape[1]):
            values[i, j] = max(left[i] + right[j] + factor * values[i, j], 0.0)


@jitable
def _distances(kernel: Kernel, X: Rows, Y: Rows, symmetric: bool, parallel: bool) -> Floats:
    check_widths(X, Y)
    result = new_matrix(X.count, Y.count, float_type(X, Y, Y))
    metric = ranking_metric(kernel, Y, np.float64)
    if result.size == 0:
        return result
    name = "X" if symmetric else "Y"
    left = metric.offsets(X, "X")
    right = metric.offsets(Y, name)
    columns = column_blocks(metric.program, Y, name, parallel)
    height = band_height(columns)
    for top in range(0, X.count, height):
        bottom = min(top + height, X.count)
        gaps = np.empty((bottom - top, Y.count))
        fill(columns.with_rows(X, top, bottom, "X", parallel), False, gaps, parallel)
        _to_gaps(gaps, metric.factor(), left[top:], right)
        store_band(to_distances(kernel, gaps), result, top, symmetric, True)
    if symmetric:
        np.fill_diagonal(result, 0)
    return result


@pairs_tables
def kernel_distances(kernel: Kernel, X: Any, Y: Any = None, *, parallel: bool = True) -> Floats:
    """The matrix of sqrt(k(x, x) + k(y, y) - 2 k(x, y)), for X against Y or against itself.

    These are the distances by which neighbours are found. They are computed in float64, and
    returned as float32 if X and Y both are.
    """
    rows = as_rows(X, "X")
    if Y is None:
        return _distances(kernel, rows, rows, True, parallel)
    return _distances(kernel, rows, as_rows(Y, "Y"), is_same(X, Y), parallel)
