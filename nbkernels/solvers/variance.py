"""The predictive variance of ridge regression, read as a Gaussian process with noise lam / w.

Symbols: A = S K S + lam I, with S = diag(sqrt(w)); k holds the kernel's values between x and the
rows. The variance is the least mean square error of any predictor that is linear in y:

    k(x, x) - |z|^2 + (1 - u . z)^2 / |u|^2,    z = B k,  u = B 1,  B = inv(L) S,  L L' = A.

The last term is the price of an intercept, and is absent without one.

Where L does not fit in memory, only predictors within the row space of a partial Cholesky factor V
are allowed. Then L L' = V A V' and B = inv(L) V S. The least of fewer errors is never smaller, so
this is an upper bound. It is tight where the eigenvalues that V leaves out are below lam.

Cost: n^3 / 3 operations and 8 n^2 bytes, then n^2 operations for each point. For a bound of rank r,
2 n^2 r operations and 8 n r bytes, then 2 n r for each point.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import IndefiniteError, InputError, KernelInputError
from nbkernels._compile.options import jit, jit_sums, jitable, shared
from nbkernels._compile.pointers import STACK_DOUBLES, keep_alive, stack_doubles
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.memory import require_budget
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.points import check_point
from nbkernels._inputs.rows import Rows
from nbkernels.kernels.base import Kernel
from nbkernels.linalg import cholesky, rpcholesky
from nbkernels.linalg.report import RUNNING
from nbkernels.linalg.weighted import WeightedGram
from nbkernels.linalg.wrappers import KERNEL_MATRIX
from nbkernels.operators import gram
from nbkernels.operators._blocks import Blocks, program_for
from nbkernels.operators.one_point import kernel_values, own_value, point_scratch, prepare_point
from nbkernels.operators.operator import exact_operator

_STRIP_ENTRIES = 1 << 22
_LEAST_RANK = 16


@dataclass(frozen=True, eq=False)
class Variance(Record):
    """What a `RidgeModel` keeps for its variance. If it is not `exact`, it gives an upper bound.

    `scale` is the variance of the process that makes y most likely, for each target. `factor` is L
    if exact, and else B. `ones` is u, and is empty if there is no intercept.
    """

    exact: bool
    rank: int
    scale: Any
    factor: Doubles = field(repr=False)
    roots: Doubles = field(repr=False)
    ones: Doubles = field(repr=False)

    def _check_rows(self, n: int) -> None:
        """Refuse parts that are not those of n rows."""
        shape = n if self.exact else self.rank, n
        fits = self.factor.shape == shape and shape[0] == self.rank and len(self.roots) == n
        if not fits or (len(self.ones) != 0 and len(self.ones) != self.rank):
            raise InputError("the parts of variance do not fit the model's centers")


@jitable
def _strip_height(n: int, rank: int) -> int:
    """Rows to multiply at a time: enough for BLAS, and few enough for memory and Ctrl-C."""
    return max(min(_STRIP_ENTRIES // n, int(lapack.CALL_OPERATIONS / (2.0 * n * rank))), 96)


@jit_sums
def _remainder(own: float, z: Doubles, ones: Doubles) -> float:
    along = size = 0.0
    for j in range(len(z)):
        own -= z[j] * z[j]
    for j in range(len(ones)):
        along, size = along + ones[j] * z[j], size + ones[j] * ones[j]
    return max(own + ((1 - along) ** 2 / size if len(ones) else 0.0), 0.0)


@jit
def _finish(own: Doubles, z: Doubles, ones: Doubles) -> None:
    for i in range(len(own)):
        own[i] = _remainder(own[i], z[i], ones)


@shared
def variances(variance: Variance, centres: Blocks, X: Rows, parallel: bool) -> Doubles:
    """The variance at each row of X."""
    n = centres.n_columns
    variance._check_rows(n)
    result, height = gram.diagonal(centres.program(), X, "X"), _strip_height(n, variance.rank)
    space = np.empty((min(height, X.count), n))
    for top in range(0, X.count, height):
        k = space[: X.count - top]
        gram.fill(centres.with_rows(X, top, top + len(k), "X", parallel), False, k, parallel)
        if variance.exact:
            z = np.multiply(k, variance.roots, k)
            lapack.solve_from_right(z, variance.factor, True)
        else:
            z = np.zeros((len(k), variance.rank))
            lapack.subtract_product(z, np.negative(k, k), variance.factor, False, True)
        _finish(result[top : top + len(k)], z, variance.ones)
    return result


@jit_sums
def _whiten(variance: Variance, k: Doubles, z: Doubles) -> None:
    factor, roots, exact = variance.factor, variance.roots, variance.exact
    for i in range(len(z)):
        row, known, total = factor[i], z[:i] if exact else k, 0.0
        for j in range(len(known)):
            total += row[j] * known[j]
        z[i] = (roots[i] * k[i] - total) / row[i] if exact else total


@jit
def variance_at(variance: Variance, centres: Blocks, x: Floats) -> float:
    """The variance at one point, on one thread."""
    n, start = centres.n_columns, point_scratch(centres)
    variance._check_rows(n)
    check_point(x, centres.width())
    needed = start + n + variance.rank + 1
    work = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    k, z, own = work[start : start + n], work[start + n : needed - 1], work[needed - 1 :]
    fault = prepare_point(centres, x, work) or kernel_values(centres, work, k)
    fault = fault or own_value(centres, work, own)
    if fault:
        raise KernelInputError("x", fault, False)
    _whiten(variance, k, z)
    keep_alive(centres)
    return _remainder(own[0], z, variance.ones)


def _factored(matrix: Doubles, lam: float) -> Doubles:
    """L for `matrix + lam I`, in its place. If rounding needs lam raised, variances only grow."""
    diagonal, jitter = matrix.diagonal().copy(), 0.0
    while jitter < 1e-3:
        np.fill_diagonal(matrix, diagonal + lam + jitter * (diagonal.mean() or 1.0))
        factored = cholesky.factor(matrix, None) == RUNNING
        for i in range(len(matrix)):  # The upper triangle has kept the matrix.
            if factored:
                matrix[i, i + 1 :] = 0.0
            else:
                matrix[i + 1 :, i] = matrix[i, i + 1 :]
        if factored:
            return matrix
        jitter = max(10 * jitter, 1e-15 * math.sqrt(len(matrix)))
    raise IndefiniteError(KERNEL_MATRIX)


def _bound_factor(A: WeightedGram, rank: int, lam: float, parallel: bool) -> Doubles:
    """B, from an orthonormal basis V that holds the direction of the intercept too."""
    from scipy.linalg import qr

    partial = rpcholesky.pivoted_cholesky(A, rank - 1, parallel=parallel).factor
    spanning = np.vstack([A.scales, partial]).T
    V = qr(spanning, mode="economic", overwrite_a=True, check_finite=False)[0].T
    del partial, spanning
    core, height = np.zeros((len(V), len(V))), _strip_height(A.size, len(V))
    space = np.empty((height, A.size))
    for top in range(0, A.size, height):
        rows = np.arange(top, min(top + height, A.size))
        A.op_rows(rows, space[: len(rows)], parallel)
        core += V[:, top : top + height] @ (space[: len(rows)] @ V.T)
    B = np.ascontiguousarray(V, np.float64)
    lapack.solve_from_left(_factored((core + core.T) / 2, lam), B)
    B *= A.scales
    return B


def variance_rank(n: int, wanted: bool | int, budget: float) -> int:
    """n for an exact variance, else the rank of a bound. Work that cannot fit is refused."""
    if isinstance(wanted, bool | np.bool_):
        affordable = int(budget / (32.0 * n))
        rank = n if 8.0 * n * n <= budget else min(max(1024, 4 * math.isqrt(n)), affordable)
        rank = min(max(rank, _LEAST_RANK), n)
    else:
        rank = min(whole(wanted, "variance", 2), n)
    require_budget((8.0 if rank == n else 32.0) * n * rank, budget, "The variance")
    return rank


def fit_variance(
    X: Rows,
    kernel: Kernel,
    lam: float,
    weights: Doubles,
    fit_intercept: bool,
    rank: int,
    scale: Any,
    parallel: bool,
) -> Variance:
    """The variance for these rows: exact if the rank is their number."""
    n, roots = X.count, np.sqrt(weights)
    A = WeightedGram(n, exact_operator(program_for(kernel, X, np.float64), X, parallel), roots)
    if rank == n:
        factor, ones = gram.new_matrix(n, n, np.float64), roots.reshape(1, n).copy()
        A.op_block(np.arange(n), factor, parallel)
        cholesky.substitute(_factored(factor, lam), ones, False)
    else:
        factor = _bound_factor(A, rank, lam, parallel)
        ones = factor.sum(axis=1)
    factor.setflags(write=False)
    kept = ones.ravel() if fit_intercept else np.empty(0)
    return Variance(rank == n, len(factor), scale, factor, roots, kept)
