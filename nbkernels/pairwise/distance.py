"""The distance that a kernel induces: that between the points' images in its feature space.

    d(x, y) = sqrt(k(x, x) + k(y, y) - 2 k(x, y))

That formula cancels for near points. So the matrix is computed as the gaps of `metric.py`, in
float64 and one band of rows at a time, and each band is then converted to distances.
"""

from typing import Any

import numpy as np

from nbkernels._compile import jitable, njit
from nbkernels._inputs import Doubles, Floats, Rows, as_rows, float_type, is_same, pairs_tables
from nbkernels.kernels.base import Kernel
from nbkernels.pairwise.gram import band_height, fill, new_matrix, store_band
from nbkernels.pairwise.metric import ranking_metric, to_distances
from nbkernels.pairwise.tiled import check_widths, tile_columns


@njit
def _values_to_gaps(values: Doubles, factor: int, x_offsets: Doubles, y_offsets: Doubles) -> None:
    """Overwrite the values of a `Metric` with its gaps. Rounding could make one negative."""
    for i in range(len(values)):
        for j in range(values.shape[1]):
            values[i, j] = max(x_offsets[i] + y_offsets[j] + factor * values[i, j], 0.0)


@jitable
def _distances(kernel: Kernel, X: Rows, Y: Rows, symmetric: bool, parallel: bool) -> Floats:
    """Return the matrix of distances between checked rows."""
    check_widths(X, Y)
    distances = new_matrix(X.count, Y.count, float_type(X, Y, Y))
    metric = ranking_metric(kernel, Y, np.float64)
    if distances.size == 0:
        return distances
    y_name = "X" if symmetric else "Y"
    x_offsets = metric.offsets(X, "X")
    y_offsets = metric.offsets(Y, y_name)
    columns = tile_columns(metric.compiled, Y, y_name, parallel)
    height = band_height(columns)
    check_range = True
    for top in range(0, X.count, height):
        bottom = min(top + height, X.count)
        band = np.empty((bottom - top, Y.count))
        tiles = columns.with_rows(X, top, bottom, "X", parallel)
        fill(tiles, symmetric=False, out=band, parallel=parallel)
        _values_to_gaps(band, metric.factor(), x_offsets[top:], y_offsets)
        store_band(to_distances(kernel, band), distances, top, symmetric, check_range)
    if symmetric:
        np.fill_diagonal(distances, 0)
    return distances


@pairs_tables
def kernel_distances(kernel: Kernel, X: Any, Y: Any = None, *, parallel: bool = True) -> Floats:
    """The matrix of sqrt(k(x, x) + k(y, y) - 2 k(x, y)), for X against Y or against itself.

    These are the distances by which neighbours are found.

    Args:
        kernel: The kernel k. `Linear()` gives Euclidean distances.
        X: n points, as the rows of a dense or sparse matrix or of a DataFrame.
        Y: m points with the same columns as X. If it is None or X itself, the matrix is exactly
            symmetric and its diagonal is 0.
        parallel: Whether to use several threads. The result is the same either way.

    Returns:
        The n x m matrix. It is computed in float64, and returned as float32 if X and Y both are.
    """
    rows = as_rows(X, "X")
    if Y is None:
        return _distances(kernel, rows, rows, symmetric=True, parallel=parallel)
    return _distances(kernel, rows, as_rows(Y, "Y"), symmetric=is_same(X, Y), parallel=parallel)
