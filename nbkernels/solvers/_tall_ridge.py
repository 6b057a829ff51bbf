"""Ridge regression on a tall matrix of features that is only ever multiplied.

Minimise sum_i w_i (y_i - z_i . v - b)^2 / 2 + lam |L' v|^2 / 2. L is the Cholesky factor of the
penalty's matrix: the centres' Gram matrix for Nystrom, and the identity for explicit features.

With u = L' v, and Z centred if there is an intercept, conjugate gradients solve

    (inv(L) Z' W Z inv(L)' + lam I) u = inv(L) Z' W y.

`_sketched` gives the preconditioner. The data is met only through the sums of a `Shard`.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.memory import require_budget
from nbkernels.linalg import cg
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import Monitor, Report, new_report
from nbkernels.linalg.structured import Limits
from nbkernels.linalg.vectors import dots
from nbkernels.operators.feature_matrix import (
    FeatureRows,
    write_features,
)
from nbkernels.operators.shard import Shard
from nbkernels.solvers._sketched import sketch_height, sketched_inverse, whiten

_SINGLE_ERROR = 2e-4  # Of lam: the most that float32 features may add to the matrix.


class Options(NamedTuple):
    """The caller's settings, checked."""

    lam: float
    fit_intercept: bool
    tol: float
    max_iter: int
    budget: float
    parallel: bool


@dataclass(frozen=True, eq=False)
class NormalMatrix(Operator):
    """inv(L) Z' W Z inv(L)', where Z is the features less `mean`."""

    size: int
    data: Shard
    mean: Doubles
    lower: Doubles
    single: bool

    def op_placed(self, array: Floats) -> Floats:
        return self.data.placed(array)

    def op_fetched(self, array: Floats) -> Floats:
        return self.data.fetched(array)

    def op_has_fast_product(self) -> bool:
        return self.single

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        v = whiten(self.lower, vectors, True)
        shifts = -dots(v, self.mean.reshape(1, self.size))
        if self.single and not exact:
            sums = self.data.normal(v.astype(np.float32), shifts, parallel)
        else:
            sums = self.data.normal(v, shifts, parallel)
        return whiten(self.lower, _centred(sums, self.mean), False)


@jit
def _centred(sums: Doubles, mean: Doubles) -> Doubles:
    """Z' u for the centred Z, from [Z, 1]' u for the uncentred."""
    out = np.empty((len(sums), len(mean)))
    for t in range(len(out)):
        for j in range(len(mean)):
            out[t, j] = sums[t, j] - mean[j] * sums[t, -1]
    return out


@jitable
def _single_error(Z: FeatureRows, lower: Doubles, parallel: bool) -> float:
    """The mean square error of a whitened float32 feature."""
    rough, true = np.empty((Z.count, Z.width), np.float32), np.empty((Z.count, Z.width))
    write_features(Z, rough, parallel)
    write_features(Z, true, parallel)
    # A product rounds its terms even where float32 holds the entries exactly.
    errors = whiten(lower, rough - true * (1 + 3e-8 * np.sin(np.arange(Z.width) ** 2)), False)
    return float(dots(errors, errors).mean()) / Z.width


@jitable
def _preconditioner(
    A: NormalMatrix, height: int, dtype: Any, lam: float, monitor: Monitor | None, parallel: bool
) -> Operator:
    rows, ones = A.data.sketched(height, height == A.data.sizes()[0], dtype, parallel)
    return sketched_inverse(rows, ones, A.mean, A.lower, lam, monitor)


@shared
def solve_tall(
    data: Shard, lower: Doubles, options: Options, method: str, monitor: Monitor | None
) -> tuple[Doubles, Doubles, Report]:
    """v, b and the report, with a row for each target."""
    (n, m, cost), lam, parallel, totals = data.sizes(), options.lam, options.parallel, data.totals()
    height, total = sketch_height(n, m, cost), totals[-1]
    error = total * _single_error(data.sample(), lower, parallel) if height < n else math.inf
    single = bool(error < _SINGLE_ERROR * lam)
    size = (4.0 if single else 8.0) * height * m + 8.0 * m * (3 * m + 40 * len(totals))
    require_budget(size, options.budget, "The preconditioner")

    levels = totals[:-1] / total * options.fit_intercept
    sums = data.moments(levels, parallel)
    mean = sums[-1, :m] / total * options.fit_intercept
    A = NormalMatrix(m, data, data.placed(mean), data.placed(lower), single)
    b = whiten(lower, _centred(sums[:-1], mean), False)
    if single:
        inverse = _preconditioner(A, height, np.float32, lam, monitor, parallel)
    else:
        inverse = _preconditioner(A, height, np.float64, lam, monitor, parallel)
    limits = Limits(options.tol, options.max_iter, monitor, parallel)
    if height == n:
        outcome = cg.iterate(
            A, inverse, lam, b, inverse.op_multiply(b, True, parallel), True, limits
        )
    else:
        outcome = cg.iterate(A, inverse, lam, b, np.zeros(b.shape), False, limits)
    v = whiten(lower, outcome.x, True)
    report = new_report(outcome.stop, outcome.iterations, outcome.residual, method)
    return v, levels - dots(v, mean.reshape(1, m)), report
