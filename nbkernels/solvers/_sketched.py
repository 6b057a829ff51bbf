"""The preconditioner of the solvers on features: Z' W Z, from a sketch of W^1/2 Z.

A sketch of s rows leaves an error of about sqrt(m / s) for m features, as in KRILL (Diaz and
others, 2023). L is the Cholesky factor of the penalty's matrix; an empty L is the identity.
"""

import math

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels.linalg import cholesky
from nbkernels.linalg.report import RUNNING, Monitor, observe
from nbkernels.linalg.vectors import in_type, zeros_beside
from nbkernels.operators.sketch import SKETCH_UNIT

_BAND = 2048  # Rows of the sketch between two chances for Python to answer Ctrl-C.
_SKETCH_ENTRIES = 1 << 24  # Beyond this, the sketch has only its least height.
_LEAST_HEIGHT = 4  # Times the features.


@jitable
def whiten(lower: Doubles, vectors: Doubles, transposed: bool) -> Doubles:
    """inv(L), or its transpose, times each row. An empty L is the identity."""
    result = vectors.copy()
    if len(lower):
        cholesky.substitute(lower, result, transposed)
    return result


@jit
def _centre_rows(rows: Floats, ones: Doubles, mean: Doubles) -> None:
    for i in range(len(rows)):
        for j in range(len(mean)):
            rows[i, j] -= ones[i] * mean[j]


@jitable
def sketch_height(n: int, m: int, cost: float) -> int:
    """As many rows as take about three passes over the features to factor."""
    affordable = min(3 * n * (cost + 8) / m, _SKETCH_ENTRIES / m, 64.0 * m)
    height = SKETCH_UNIT * math.ceil(max(affordable, _LEAST_HEIGHT * m, 2048.0) / SKETCH_UNIT)
    return n if n <= 2 * height else height


@jitable
def _inverse(gram: Floats, lam: float) -> cholesky.CholeskyInverse:
    """inv(gram + lam I), with lam raised if rounding would outweigh it."""
    diagonal = np.diag(gram) * np.float64(1e-7 if gram.itemsize == 4 else 1e-14)
    shift = diagonal + np.float64(lam or float(diagonal.max()) or 1.0)
    while np.isfinite(shift.sum()):
        matrix = gram.astype(np.float64)
        entries = matrix.reshape(matrix.size)[:: len(matrix) + 1]
        entries += shift
        if cholesky.factor(matrix, None) == RUNNING:
            return cholesky.CholeskyInverse(len(matrix), matrix)
        shift = 4 * shift + diagonal.max()
    raise InputError("The features overflow: scale down X or sample_weight.")


@jitable
def sketched_inverse(
    rows: Floats, ones: Doubles, mean: Doubles, lower: Doubles, lam: float, monitor: Monitor | None
) -> cholesky.CholeskyInverse:
    """Roughly inv(inv(L) Z' W Z inv(L)' + lam I), for Z less `mean`. The sketch is spent."""
    _centre_rows(rows, ones, mean)
    gram, factor = zeros_beside(rows, (len(mean), len(mean))), in_type(lower, rows.dtype)
    for top in range(0, len(rows), _BAND):
        band = rows[top : top + _BAND]
        if len(factor):
            lapack.solve_from_right(band, factor, True)
        lapack.add_column_gram(gram, band)
        if observe(monitor, "factoring", top + len(band), math.nan, top / len(rows)) != RUNNING:
            break
    return _inverse(gram, lam)
