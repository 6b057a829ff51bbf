"""Rules that choose a bandwidth from the data, so that its units do not matter."""

import math
from typing import Any

import numpy as np

from nbkernels._compile import (
    InputError,
    add_in_any_order,
    all_finite,
    entry_point,
    is_array,
    jitable,
    njit,
    shortcut,
)
from nbkernels._inputs import (
    Doubles,
    as_doubles,
    as_rows,
    check_integer,
    is_sparse,
    no_number,
)

# These rows give half a million distances, which put the median within about 2%.
_SAMPLE_ROWS = 1000
# The variance is summed over chunks of this many entries, so that X is never copied whole.
_CHUNK_ENTRIES = 1 << 20


def _as_matrix(X: Any) -> Any:
    """Return X as a dense or CSR matrix with at least one row."""
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    return rows.matrix()


# Shortcuts for a dense X of no more rows than the sample. Each returns NaN for an X that is not
# sound, which the general function then refuses.


@njit
def _variance_of_entries(X: Doubles) -> float:
    total = 0.0
    for k in range(X.size):  # About the first entry, so that equal entries give exactly 0.
        total += X.flat[k] - X[0, 0]
    mean = total / X.size
    squares = 0.0
    for k in range(X.size):
        squares += (X.flat[k] - X[0, 0] - mean) ** 2
    return squares / X.size


@jitable
def _select(values: Doubles, count: int, rank: int) -> float:
    """Return the value of this rank among the first `count`, which it reorders (Hoare's FIND)."""
    low = 0
    high = count - 1
    while low < high:
        pivot = values[rank]
        i = low
        j = high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i += 1
                j -= 1
        if j < rank:
            low = i
        if rank < i:
            high = j
    return values[rank]


@njit
def _median_of_pairs(X: Doubles, norm: int) -> float:
    n, width = X.shape
    if X.size == 0 or not all_finite(X):
        return math.nan
    sums = np.empty(n * (n - 1) // 2)  # Each is a distance to the power `norm`.
    count = 0
    for i in range(n):
        for j in range(i):
            total = 0.0
            for k in range(width):
                difference = abs(X[i, k] - X[j, k])
                total = add_in_any_order(
                    total, difference if norm == 1 else difference * difference
                )
            sums[count] = total
            count += total > 0
    if count == 0:
        return 1.0
    upper = _select(sums, count, count // 2)
    lower = _select(sums, count // 2 + 1, (count - 1) // 2)
    return (lower + upper) / 2 if norm == 1 else (math.sqrt(lower) + math.sqrt(upper)) / 2


@shortcut(_SAMPLE_ROWS, X=is_array(2))
def _small_scale_gamma(X: Any) -> float | None:
    variance = _variance_of_entries(as_doubles(X))
    if not variance < math.inf:
        return None
    return 1 / (X.shape[1] * variance) if variance > 0 else 1.0


@shortcut(_SAMPLE_ROWS, X=is_array(2))
def _small_median_distance(X: Any, norm: int) -> float | None:
    if norm != 1 and norm != 2:
        return None
    median = _median_of_pairs(as_doubles(X), int(norm))
    return median if median < math.inf else None


@shortcut(_SAMPLE_ROWS, X=is_array(2))
def _small_median_gamma(X: Any) -> float | None:
    squared = _median_of_pairs(as_doubles(X), 2) ** 2
    return 0.5 / squared if 0 < squared < math.inf else None


@entry_point(no_number, _small_scale_gamma)
def scale_gamma(X: Any) -> float:
    """Choose `gamma` for `RBF` by the rule that scikit-learn calls `gamma="scale"`.

    Args:
        X: The points, one a row, dense or sparse.

    Returns:
        1 / (number of columns * variance of all entries), or 1 if all entries are equal.
    """
    matrix = _as_matrix(X)
    if matrix.min() == matrix.max():
        return 1.0
    n_rows, n_columns = matrix.shape
    n_entries = n_rows * n_columns
    stored = matrix.data if is_sparse(matrix) else matrix.reshape(-1)
    mean = stored.sum(dtype=np.float64) / n_entries

    sum_of_squares = 0.0
    for start in range(0, len(stored), _CHUNK_ENTRIES):
        deviations = stored[start : start + _CHUNK_ENTRIES] - mean
        sum_of_squares += (deviations**2).sum()
    n_implicit_zeros = n_entries - len(stored)
    sum_of_squares += n_implicit_zeros * mean**2
    if not 0 < sum_of_squares < np.inf:
        raise InputError("X is on so extreme a scale that its variance is out of range: rescale it")
    return float(n_entries / (n_columns * sum_of_squares))


def _distances_from_row(matrix: Any, i: int, others: Any, norm: int) -> Doubles:
    """Return the L1 or L2 distance from row i of the matrix to each row of `others`."""
    # A sparse row does not broadcast, so it is repeated.
    row = matrix[[i] * others.shape[0]] if is_sparse(matrix) else matrix[i]
    return (abs(others - row) ** norm).sum(axis=1) ** (1 / norm)


@entry_point(no_number, _small_median_distance)
def median_distance(X: Any, *, norm: int = 2, seed: int = 0) -> float:
    """Find the median distance between unequal rows: a length scale, for `Matern` for example.

    Above 1,000 rows, it is the median within a random sample of that many.

    Args:
        X: The points, one a row, dense or sparse.
        norm: 2 for the Euclidean distance, or 1 for the L1 distance that `Laplacian` uses.
        seed: Seeds the choice of the sample.

    Returns:
        A positive distance, since pairs of equal rows are left out. It is 1 if all rows are equal.
    """
    if norm not in (1, 2):
        raise InputError(f"norm must be 1 or 2, not {norm!r}")
    matrix = _as_matrix(X)
    n_rows = matrix.shape[0]
    rng = np.random.default_rng(check_integer(seed, "seed", least=0))
    sampled_rows = np.sort(rng.permutation(n_rows)[:_SAMPLE_ROWS])
    sample = matrix[sampled_rows].astype(np.float64)
    distances = np.concatenate(
        [_distances_from_row(sample, i, sample[i:], norm) for i in range(len(sampled_rows))]
    )
    if not distances.any():
        # The sampled rows are all equal, but X may hold a few others. Compare one with all of X.
        chunks = (matrix[start : start + _SAMPLE_ROWS] for start in range(0, n_rows, _SAMPLE_ROWS))
        distances = np.concatenate([_distances_from_row(sample, 0, rows, norm) for rows in chunks])
    if not distances.any():
        return 1.0
    return float(np.median(distances[distances > 0]))


@entry_point(no_number, _small_median_gamma)
def median_gamma(X: Any, *, seed: int = 0) -> float:
    """Choose `gamma` for `RBF` by the median heuristic: the width is the median distance.

    Args:
        X: The points, one a row, dense or sparse.
        seed: Seeds the sample that stands for X if it has over 1,000 rows.

    Returns:
        1 / (2 median_distance(X)^2).
    """
    return 0.5 / median_distance(X, seed=seed) ** 2
