"""The predictive variance of ridge regression, read as a Gaussian process with noise lam / w.

Symbols: A = S K S + lam I, with S = diag(sqrt(w)); k holds the kernel's values between x and the
rows. The variance is the least mean square error of any predictor that is linear in y:

    k(x, x) - |z|^2 + (1 - u . z)^2 / |u|^2,    z = B k,  u = B 1,  B = inv(L) S,  L L' = A.

The last term is the variance that estimating the intercept adds, and is absent without one.

Where L does not fit in memory, the predictors are restricted to the row space of a partial Cholesky
factor of S K S, for which V is an orthonormal basis. Then L L' = V A V' and B = inv(L) V S. A
minimum over fewer predictors is never smaller, so this is an upper bound on the variance. It is
tight where the eigenvalues that V leaves out are below lam.

Cost: n^3 / 3 operations and 8 n^2 bytes, then n^2 operations for each point. For a bound of rank r,
2 n^2 r operations and 8 n r bytes, then 2 n r for each point.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels import linalg, pairwise
from nbkernels._compile import (
    REORDER_SUMS,
    STACK_DOUBLES,
    IndefiniteError,
    InputError,
    KernelInputError,
    Record,
    jitable,
    keep_alive,
    lapack,
    njit,
    stack_doubles,
)
from nbkernels._inputs import Doubles, Floats, Rows, check_integer, check_point, require_budget
from nbkernels._iteration import RUNNING
from nbkernels.kernels.base import Kernel
from nbkernels.linalg import cholesky
from nbkernels.linalg.matrix import KERNEL_MATRIX
from nbkernels.linalg.weighted import WeightedGram
from nbkernels.pairwise import gram
from nbkernels.pairwise.tiled import TiledGram
from nbkernels.prediction.one_point import (
    kernel_values,
    point_scratch,
    prepare_point,
    self_kernel_value,
)

_STRIP_ENTRIES = 1 << 22  # Kernel values to hold in memory at a time.
_LEAST_STRIP_ROWS = 96  # With fewer rows, BLAS would spend its time reading the factor.
_EXACT_ENTRY_BYTES = 8.0  # L is factored in place.
_BOUND_ENTRY_BYTES = 32.0  # Room for four float64 arrays in the shape of B, while it is made.
# A bound's default rank is the larger of a constant and a multiple of sqrt(n), if the budget
# allows. A higher rank is tighter, and costs time and memory in proportion.
_DEFAULT_RANK = 1024
_RANK_PER_ROOT = 4
_LEAST_RANK = 16  # A budget that cannot hold this rank is refused, as the bound would say little.
# Jitter is a share of the mean diagonal entry. It starts near a factorisation's rounding error,
# which grows as sqrt(n). A matrix that needs the most is taken to be indefinite.
_LEAST_JITTER = 1e-15
_MOST_JITTER = 1e-3
_JITTER_GROWTH = 10


@dataclass(frozen=True, eq=False)
class Variance(Record):
    """What a `RidgeModel` keeps for its error bars. `fit_ridge(..., variance=True)` makes one.

    Below, K is the Gram matrix of the n fitted rows, and S = diag(roots).

    Attributes:
        exact: Whether the model's variances are exact. Otherwise they are upper bounds.
        rank: n if they are exact, and otherwise the rank of the bound.
        scale: The maximum-likelihood estimate of the factor that converts the kernel and the noise
            to the units of y. It is a number, or a vector if y had columns.
        factor: If exact, the lower Cholesky factor of S K S + lam I. Otherwise the rank x n matrix
            that whitens a point's kernel values against the rows.
        roots: The square root of each row's weight.
        ones: A vector of ones, whitened in the same way, from which the intercept's variance is
            found. It is empty if there is no intercept.
    """

    exact: bool
    rank: int
    scale: Any
    factor: Doubles = field(repr=False)
    roots: Doubles = field(repr=False)
    ones: Doubles = field(repr=False)

    def _check_rows(self, n: int) -> None:
        """Raise an error unless the fields have the shapes for a model of n rows."""
        factor_fits = self.factor.shape == (self.rank, n) and (self.rank == n or not self.exact)
        ones_fit = len(self.ones) == 0 or len(self.ones) == self.rank
        if not (factor_fits and ones_fit and len(self.roots) == n):
            raise InputError("the parts of variance do not fit the model's centers")


@jitable
def _strip_height(n: int, rank: int) -> int:
    """Return how many rows of n kernel values to multiply by a factor of this rank at a time."""
    rows_in_memory = _STRIP_ENTRIES // n
    rows_in_one_call = int(lapack.CALL_OPERATIONS / (2.0 * n * rank))
    return max(min(rows_in_memory, rows_in_one_call), _LEAST_STRIP_ROWS)


# Prediction.


@njit(fastmath=REORDER_SUMS)
def _posterior_variance(prior: float, z: Doubles, u: Doubles) -> float:
    """Return the variance at one point, where `prior` is k(x, x). Without intercept, u is empty."""
    variance = prior
    for j in range(len(z)):
        variance -= z[j] * z[j]
    u_dot_z = 0.0
    u_dot_u = 0.0
    for j in range(len(u)):
        u_dot_z += u[j] * z[j]
        u_dot_u += u[j] * u[j]
    intercept_variance = (1 - u_dot_z) * (1 - u_dot_z) / u_dot_u if len(u) else 0.0
    return max(variance + intercept_variance, 0.0)  # Rounding may take it below 0.


@njit
def _to_posterior(priors: Doubles, z: Doubles, u: Doubles) -> None:
    """Overwrite each point's k(x, x) with its variance. z has a row for each point."""
    for i in range(len(priors)):
        priors[i] = _posterior_variance(priors[i], z[i], u)


@jitable(cache=True)
def variances(variance: Variance, centres: TiledGram, X: Rows, parallel: bool) -> Doubles:
    """Return the variance at each row of X. `centres` has the fitted rows as its columns."""
    n = centres.n_columns
    variance._check_rows(n)
    result = gram.diagonal(centres.compiled(), X, "X")
    height = _strip_height(n, variance.rank)
    strip = np.empty((min(height, X.count), n))
    for top in range(0, X.count, height):
        k = strip[: X.count - top]
        bottom = top + len(k)
        tiles = centres.with_rows(X, top, bottom, "X", parallel)
        gram.fill(tiles, symmetric=False, out=k, parallel=parallel)
        if variance.exact:
            z = np.multiply(k, variance.roots, k)
            lapack.solve_from_right(z, variance.factor, transposed=True)
        else:
            # z = k B'. Only the routine that subtracts a product can transpose a factor.
            z = np.zeros((len(k), variance.rank))
            minus_k = np.negative(k, k)
            lapack.subtract_product(
                z, minus_k, variance.factor, a_transposed=False, b_transposed=True
            )
        _to_posterior(result[top:bottom], z, variance.ones)
    return result


@njit(fastmath=REORDER_SUMS)
def _whiten(variance: Variance, k: Doubles, z: Doubles) -> None:
    """Write B k to z: by forward substitution with L if it is exact, and else by a product."""
    factor = variance.factor
    roots = variance.roots
    exact = variance.exact
    for i in range(len(z)):
        row = factor[i]
        known = z[:i] if exact else k
        total = 0.0
        for j in range(len(known)):
            total += row[j] * known[j]
        z[i] = (roots[i] * k[i] - total) / row[i] if exact else total


@jitable(cache=True)
def variance_at(variance: Variance, centres: TiledGram, x: Floats) -> float:
    """Return the variance at one point, on one thread. For a small model it allocates nothing."""
    n = centres.n_columns
    variance._check_rows(n)
    check_point(x, centres.width())

    # One array holds the prepared point, then k, z and k(x, x).
    k_start = point_scratch(centres)
    z_start = k_start + n
    z_end = z_start + variance.rank
    needed = z_end + 1
    scratch = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    k = scratch[k_start:z_start]
    z = scratch[z_start:z_end]
    prior = scratch[z_end:]

    fault = prepare_point(centres, x, scratch)
    if not fault:
        fault = kernel_values(centres, scratch, k)
    if not fault:
        fault = self_kernel_value(centres, scratch, prior)
    if fault:
        raise KernelInputError("x", fault, False)
    _whiten(variance, k, z)
    keep_alive(centres)
    return _posterior_variance(prior[0], z, variance.ones)


# Fitting.


def _factor_in_place(matrix: Doubles, lam: float) -> Doubles:
    """Overwrite a symmetric matrix with the Cholesky factor of `matrix + lam I`, and return it.

    If rounding leaves that without a factor, jitter is added to lam. Variances then only grow.
    """
    n = len(matrix)
    diagonal = matrix.diagonal().copy()
    jitter_unit = diagonal.mean()
    if jitter_unit == 0:
        jitter_unit = 1.0
    jitter = 0.0
    while jitter < _MOST_JITTER:
        np.fill_diagonal(matrix, diagonal + lam + jitter * jitter_unit)
        if cholesky.factor(matrix, None) == RUNNING:
            for i in range(n):
                matrix[i, i + 1 :] = 0.0
            return matrix
        for i in range(n):  # Restore the lower triangle from the upper one, which is unchanged.
            matrix[i + 1 :, i] = matrix[i, i + 1 :]
        jitter = max(_JITTER_GROWTH * jitter, _LEAST_JITTER * math.sqrt(n))
    raise IndefiniteError(KERNEL_MATRIX)


def _bound_factor(SKS: WeightedGram, rank: int, lam: float, parallel: bool) -> Doubles:
    """Return B for an upper bound of at most this rank."""
    from scipy.linalg import qr

    # V spans S 1 as well, so that the restricted predictors can still estimate the intercept.
    partial = linalg.pivoted_cholesky(SKS, rank - 1, parallel=parallel).factor
    spanning = np.vstack([SKS.scales, partial]).T
    V = qr(spanning, mode="economic", overwrite_a=True, check_finite=False)[0].T
    del partial, spanning  # Each is as large as V.

    # V S K S V', from a strip of rows at a time.
    n = SKS.size
    projected = np.zeros((len(V), len(V)))
    height = _strip_height(n, len(V))
    buffer = np.empty((height, n))
    for top in range(0, n, height):
        bottom = min(top + height, n)
        strip = buffer[: bottom - top]
        SKS.fill_rows(np.arange(top, bottom), strip)
        projected += V[:, top:bottom] @ (strip @ V.T)

    L = _factor_in_place((projected + projected.T) / 2, lam)
    B = np.ascontiguousarray(V, np.float64)
    lapack.solve_from_left(L, B)
    B *= SKS.scales
    return B


def variance_rank(n: int, wanted: bool | int, budget: float) -> int:
    """Return n for an exact variance, or the rank of a bound. Raises if that exceeds the budget.

    `wanted` is the user's `variance`: a rank, or True to choose one for a budget of so many bytes.
    """
    if not isinstance(wanted, bool | np.bool_):
        rank = check_integer(wanted, "variance", 2)
    elif _EXACT_ENTRY_BYTES * n * n <= budget:
        rank = n
    else:
        default_rank = max(_DEFAULT_RANK, _RANK_PER_ROOT * math.isqrt(n))
        affordable_rank = int(budget / (_BOUND_ENTRY_BYTES * n))
        rank = max(min(default_rank, affordable_rank), _LEAST_RANK)
    rank = min(rank, n)
    entry_bytes = _EXACT_ENTRY_BYTES if rank == n else _BOUND_ENTRY_BYTES
    require_budget(entry_bytes * n * rank, budget, "The variance")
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
    """Make the `Variance` of a ridge fit on checked rows, with the `scale` that the fit estimated.

    It is exact if the rank, which comes from `variance_rank`, is the number of rows.
    """
    n = X.count
    exact = rank == n
    roots = np.sqrt(weights)
    SKS = WeightedGram(n, pairwise.as_gram(kernel, X, parallel), roots)
    if exact:
        matrix = gram.new_matrix(n, n, np.float64)
        SKS.fill_square(np.arange(n), matrix)
        factor = _factor_in_place(matrix, lam)
        u = roots.copy()
        cholesky.substitute(factor, u.reshape(1, n), False)
    else:
        factor = _bound_factor(SKS, rank, lam, parallel)
        u = factor.sum(axis=1)
    factor.setflags(write=False)
    ones = u if fit_intercept else np.empty(0)
    return Variance(exact, len(factor), scale, factor, roots, ones)
