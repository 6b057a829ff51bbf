"""The mean and the scatter of rows, computed so that an offset in the data costs no digits.

The scatter matrix is the sum of (x - mean) (x - mean)' over the rows. It is built from dense blocks
of rows, each centred on its own mean and merged by the update of Chan, Golub and LeVeque (1979).
`column_moments` gives only its diagonal, in two passes over dense or sparse rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import REORDER_SUMS, borrowed, by_type, is_a, jitable, lapack, njit
from nbkernels._inputs import DenseRows, Doubles, Floats, Rows, add_row, column_at, require_memory
from nbkernels.linalg import stored

# Rows in a block: enough for BLAS to outweigh the merge, and whole groups of an encoder's rows.
BLOCK_ROWS = 2040


class Moments(NamedTuple):
    """The mean row and the scatter matrix, which is only a lower triangle until `symmetrized`."""

    mean: Doubles
    scatter: Doubles


@jitable
def new_moments(width: int) -> Moments:
    """Return the moments of no rows, to which `add_block` adds."""
    n_bytes = 16.0 * width * (width + BLOCK_ROWS)  # Two scatter matrices and two blocks.
    require_memory(n_bytes, "The covariance matrix", "Use fewer centers.")
    return Moments(np.zeros(width), np.zeros((width, width)))


@njit(fastmath=REORDER_SUMS)
def center_columns(block: Floats, out: Floats) -> Doubles:
    """Write the block, less its mean row, to `out`. Returns that mean."""
    # Summing differences from the first row makes the mean of a constant column exact.
    mean = np.zeros(block.shape[1])
    for i in range(len(block)):
        for j in range(len(mean)):
            mean[j] += np.float64(block[i, j]) - block[0, j]
    for j in range(len(mean)):
        mean[j] = mean[j] / len(block) + block[0, j]
    for i in range(len(block)):
        for j in range(len(mean)):
            out[i, j] = block[i, j] - mean[j]
    return mean


@njit
def merge(moments: Moments, n_seen: int, n_new: int, mean: Doubles, scatter: Floats) -> None:
    """Update the moments of `n_seen` rows with the mean and the scatter of `n_new` others."""
    delta = mean - moments.mean
    share = n_new / (n_seen + n_new)
    for i in range(len(delta)):
        moments.mean[i] += share * delta[i]
        for j in range(i + 1):
            moments.scatter[i, j] += scatter[i, j] + n_seen * share * delta[i] * delta[j]


@jitable(cache=True)
def add_block(moments: Moments, n_seen: int, block: Floats) -> None:
    """Add a block to the moments of `n_seen` rows. Its products are taken in its own float type."""
    centred = np.empty_like(block)
    mean = center_columns(block, centred)
    scatter = np.zeros(moments.scatter.shape, block.dtype)
    lapack.add_column_gram(scatter, centred)
    merge(moments, n_seen, len(block), mean, scatter)


@njit
def symmetrized(moments: Moments) -> Moments:
    """Fill in the upper triangle of the scatter matrix, in place, and return `moments`."""
    for i in range(len(moments.mean)):
        for j in range(i):
            moments.scatter[j, i] = moments.scatter[i, j]
    return moments


def _dense_row_sums(X: DenseRows, weights: Doubles, parallel: bool) -> Doubles:
    transposed = True
    return stored.multiply(stored.stored(X.values), transposed, weights, parallel)


@njit
def _sparse_row_sums(X: Rows, weights: Doubles) -> Doubles:
    rows = borrowed(X)
    sums = np.zeros((len(weights), X.width))
    for t, total in enumerate(sums):
        for i in range(X.count):
            add_row(rows, i, weights[t, i], total)
    return sums


@by_type
def weighted_row_sums(X: Any, weights: Doubles, parallel: bool) -> Callable[..., Doubles]:
    """Return `weights @ X`, for dense or sparse rows."""
    if is_a(X, DenseRows):
        return _dense_row_sums
    return lambda X, weights, parallel: _sparse_row_sums(X, weights)


@njit
def _squared_deviations(X: Rows, mean: Doubles) -> Doubles:
    """Return each column's sum of squared deviations from its mean."""
    rows = borrowed(X)
    squares = np.zeros(X.width)
    n_absent = np.full(X.width, float(X.count))  # The zeros that a sparse column does not store.
    for i in range(X.count):
        columns, values = rows.entries(i)
        for k in range(len(values)):
            j = column_at(columns, k)
            squares[j] += (values[k] - mean[j]) ** 2
            n_absent[j] -= 1
    return squares + n_absent * mean**2


@jitable
def column_moments(X: Rows, parallel: bool) -> tuple[Doubles, Doubles]:
    """Return each column's mean, and its sum of squared deviations from that."""
    mean = weighted_row_sums(X, np.full((1, X.count), 1 / X.count), parallel)[0]
    return mean, _squared_deviations(X, mean)
