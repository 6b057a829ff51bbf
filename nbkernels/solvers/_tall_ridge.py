"""Ridge regression on a tall matrix of features that is only ever multiplied.

Minimise sum_i w_i (y_i - z_i . v - b)^2 / 2 + lam |L' v|^2 / 2. L is the Cholesky factor of the
penalty's matrix: the centres' Gram matrix for Nystrom, and the identity for explicit features.

With u = L' v, and Z centred if there is an intercept, conjugate gradients solve

    (inv(L) Z' W Z inv(L)' + lam I) u = inv(L) Z' W y.

The preconditioner is the same matrix with a sketch S W^1/2 Z in place of W^1/2 Z, as in KRILL (Diaz
and others, 2023). Its s rows leave an error of about sqrt(m / s), by which each iteration gains.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.memory import require_budget
from nbkernels.linalg import cg, cholesky
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import RUNNING, Monitor, Report, new_report, observe
from nbkernels.linalg.structured import Limits
from nbkernels.linalg.vectors import dots
from nbkernels.operators.feature_matrix import (
    FeatureRows,
    backward_product,
    normal_product,
    write_features,
)
from nbkernels.operators.sketch import SKETCH_UNIT, sketch

_BAND = 2048  # Rows of the sketch between two chances for Python to answer Ctrl-C.
_SKETCH_ENTRIES = 1 << 24  # Beyond this, the sketch has only its least height.
_LEAST_HEIGHT = 4  # Times the features.
_SINGLE_ERROR = 2e-4  # Of lam: the most that float32 features may add to the matrix.


class Options(NamedTuple):
    """The caller's settings, checked."""

    lam: float
    fit_intercept: bool
    tol: float
    max_iter: int
    budget: float
    parallel: bool


@jitable
def _whitened(lower: Doubles, vectors: Doubles, transposed: bool) -> Doubles:
    """inv(L), or its transpose, times each row. An empty L is the identity."""
    result = vectors.copy()
    if len(lower):
        cholesky.substitute(lower, result, transposed)
    return result


@dataclass(frozen=True, eq=False)
class NormalMatrix(Operator):
    """inv(L) Z' W Z inv(L)', where Z is the features less `mean`."""

    size: int
    features: FeatureRows
    weights: Doubles
    mean: Doubles
    lower: Doubles
    single: bool

    def op_has_fast_product(self) -> bool:
        return self.single

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        v = _whitened(self.lower, vectors, True)
        shifts = -dots(v, self.mean.reshape(1, self.size))
        if self.single and not exact:
            sums = normal_product(
                self.features, v.astype(np.float32), shifts, self.weights, parallel
            )
        else:
            sums = normal_product(self.features, v, shifts, self.weights, parallel)
        return _whitened(self.lower, _centred(sums, self.mean), False)


@jit
def _centred(sums: Doubles, mean: Doubles) -> Doubles:
    """Z' u for the centred Z, from [Z, 1]' u for the uncentred."""
    out = np.empty((len(sums), len(mean)))
    for t in range(len(out)):
        for j in range(len(mean)):
            out[t, j] = sums[t, j] - mean[j] * sums[t, -1]
    return out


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
def _sketched_gram(
    A: NormalMatrix, height: int, dtype: Any, monitor: Monitor | None, parallel: bool
) -> Doubles:
    m, rows = A.size, np.zeros((height, A.size), dtype)
    ones = sketch(A.features, np.sqrt(A.weights), rows, parallel)
    _centre_rows(rows, ones, A.mean)
    gram, lower = np.zeros((m, m), dtype), np.asarray(A.lower, dtype)
    for top in range(0, height, _BAND):
        band = rows[top : top + _BAND]
        if len(lower):
            lapack.solve_from_right(band, lower, True)
        lapack.add_column_gram(gram, band)
        if observe(monitor, "factoring", top + len(band), math.nan, top / height) != RUNNING:
            break
    return gram


@jitable
def _inverse(gram: Floats, lam: float) -> cholesky.CholeskyInverse:
    """inv(gram + lam I), with lam raised if rounding would outweigh it."""
    diagonal = np.diag(gram) * np.float64(1e-7 if gram.itemsize == 4 else 1e-14)
    shift = diagonal + np.float64(lam or diagonal.max() or 1.0)
    while np.isfinite(shift.sum()):
        matrix = gram.astype(np.float64)
        for j in range(len(matrix)):
            matrix[j, j] += shift[j]
        if cholesky.factor(matrix, None) == RUNNING:
            return cholesky.CholeskyInverse(len(matrix), matrix)
        shift = 4 * shift + diagonal.max()
    raise InputError("The features overflow: scale down X or sample_weight.")


@jitable
def _single_error(Z: FeatureRows, lower: Doubles, parallel: bool) -> float:
    """The mean square error of a whitened float32 feature, on a few rows."""
    rows = np.arange(0, Z.count, Z.count // 12 + 1)
    sample = FeatureRows(Z.source.take(rows), Z.encoder, len(rows), Z.width)
    rough, true = np.empty((sample.count, Z.width), np.float32), np.empty((sample.count, Z.width))
    write_features(sample, rough, parallel)
    write_features(sample, true, parallel)
    # A product rounds its terms even where float32 holds the entries exactly.
    errors = _whitened(lower, rough - true * (1 + 3e-8 * np.sin(np.arange(Z.width) ** 2)), False)
    return float(dots(errors, errors).mean()) / Z.width


@shared
def solve_tall(
    Z: FeatureRows,
    lower: Doubles,
    y: Doubles,
    weights: Doubles,
    options: Options,
    method: str,
    monitor: Monitor | None,
) -> tuple[Doubles, Doubles, Report]:
    """v, b and the report. Targets are rows; y is overwritten."""
    n, m, lam, parallel, total = Z.count, Z.width, options.lam, options.parallel, weights.sum()
    height = sketch_height(n, m, Z.encoder.cost)
    single = height < n and total * _single_error(Z, lower, parallel) < _SINGLE_ERROR * lam
    size = (4.0 if single else 8.0) * height * m + 8.0 * m * (3 * m + 40 * len(y))
    require_budget(size, options.budget, "The preconditioner")

    levels = dots(y, weights.reshape(1, n)) / total * options.fit_intercept
    for t in range(len(y)):
        np.subtract(y[t], levels[t], y[t])
    sums = backward_product(Z, np.concatenate((y, np.ones((1, n)))), weights, parallel)
    mean = sums[-1, :m] / total * options.fit_intercept
    A = NormalMatrix(m, Z, weights, mean, lower, single)
    b = _whitened(lower, _centred(sums[:-1], mean), False)
    if single:
        inverse = _inverse(_sketched_gram(A, height, np.float32, monitor, parallel), lam)
    else:
        inverse = _inverse(_sketched_gram(A, height, np.float64, monitor, parallel), lam)
    limits = Limits(options.tol, options.max_iter, monitor, parallel)
    if height == n:
        outcome = cg.iterate(
            A, inverse, lam, b, inverse.op_multiply(b, True, parallel), True, limits
        )
    else:
        outcome = cg.iterate(A, inverse, lam, b, np.zeros(b.shape), False, limits)
    v = _whitened(lower, outcome.x, True)
    report = new_report(outcome.stop, outcome.iterations, outcome.residual, method)
    return v, levels - dots(v, mean.reshape(1, m)), report
