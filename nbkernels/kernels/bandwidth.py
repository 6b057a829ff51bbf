"""Rules that choose a bandwidth from the data, so that its units do not matter."""

from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import as_rows, is_sparse

_SAMPLE = 1000  # Half a million distances put the median within about 2%.
_SCAN = 1 << 20


def _as_matrix(X: Any) -> Any:
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    return rows.matrix()


def scale_gamma(X: Any) -> float:
    """1 / (columns * variance of all entries): scikit-learn's `gamma="scale"`, for `RBF`.

    It is 1 if all entries are equal.
    """
    matrix = _as_matrix(X)
    stored = matrix.data if is_sparse(matrix) else matrix.reshape(-1)
    size = matrix.shape[0] * matrix.shape[1]
    if matrix.min() == matrix.max():
        return 1.0
    mean = stored.sum(dtype=np.float64) / size
    parts = (stored[start : start + _SCAN] - mean for start in range(0, len(stored), _SCAN))
    squares = sum((part**2).sum() for part in parts) + (size - len(stored)) * mean**2
    return float(size / (matrix.shape[1] * squares))


def median_distance(X: Any, *, norm: int = 2, seed: int = 0) -> float:
    """The median distance between unequal rows: a length scale, for `Matern` for example.

    Equal rows are left out, so the result is positive; it is 1 if all rows are equal. `norm=1`
    gives the distance that `Laplacian` uses. Above 1,000 rows, a seeded sample stands for them.
    """
    if norm not in (1, 2):
        raise InputError(f"norm must be 1 or 2, not {norm!r}")
    matrix = _as_matrix(X)
    order = np.random.default_rng(whole(seed, "seed", 0)).permutation(matrix.shape[0])
    sample = matrix[np.sort(order[:_SAMPLE])].astype(np.float64)
    distances = np.concatenate([_gaps(sample, i, sample[i:], norm) for i in range(sample.shape[0])])
    if not distances.any():  # The rows that differ may be too rare for the sample.
        starts = range(0, matrix.shape[0], _SAMPLE)
        distances = np.concatenate(
            [_gaps(sample, 0, matrix[s : s + _SAMPLE], norm) for s in starts]
        )
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _gaps(sample: Any, i: int, others: Any, norm: int) -> Any:
    row = sample[[i] * others.shape[0]] if is_sparse(sample) else sample[i]
    return (abs(others - row) ** norm).sum(axis=1) ** (1 / norm)


def median_gamma(X: Any, *, seed: int = 0) -> float:
    """1 / (2 median_distance(X)^2): the median rule, for `RBF`."""
    return 0.5 / median_distance(X, seed=seed) ** 2
