"""Kernel canonical correlation analysis: the functions of two views of the rows that agree most.

Each pair of functions maximises

    f(X) . g(Y) / sqrt((|f(X)|^2 + lam |f|^2) (|g(Y)|^2 + lam |g|^2))

over centred f and g, orthogonal to the pairs before it in those two norms. Each function lies in
the span of some centres, as in Bach and Jordan (2002). Let S be the scatter matrix of both views'
Nystrom features, with Lx Lx' = Sxx + lam I and Ly Ly' = Syy + lam I. The maxima are the singular
values of inv(Lx) Sxy inv(Ly)'. For its singular vectors u and v, the weights of the features in f
and g are inv(Lx') u and inv(Ly') v.

Cost: 6 n m^2 operations for m centres a view; memory for 8 m^2 numbers.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import features, kernels, pairwise
from nbkernels._compile import InputError, Record, jitable, lapack
from nbkernels._inputs import (
    Doubles,
    Rows,
    as_rows,
    check_integer,
    check_positive,
    column_names,
    first_not_finite,
    paired,
    remember_table,
)
from nbkernels._iteration import RUNNING
from nbkernels.linalg import cholesky
from nbkernels.linalg.lanczos import fix_signs
from nbkernels.linalg.moments import BLOCK_ROWS, add_block, new_moments, symmetrized
from nbkernels.linalg.vectors import dots, scale_columns
from nbkernels.reduction.base import Embedding, effect_of_offset

if TYPE_CHECKING:
    from nbkernels.features.nystrom import NystromEncoder
    from nbkernels.kernels.base import Kernel

_LEAST_CORRELATION = 1e-7  # A smaller one is taken for rounding error, past the rank of a view.
_LEAST_LAM = 1e-14  # Of the trace of a view's scatter matrix, whose rounding outweighs any less.
_TINY = 1e-300  # Stands in for a divisor of zero.


class Pairs(NamedTuple):
    """What `solve_kernel_cca` returns. Past the rank of either view, a pair is all zeros.

    Attributes:
        correlations: The maximum that each pair reaches, in falling order.
        x_coef: A row for each centre of X, and a column for each pair. The functions of a point x
            are `k(x, x_centers) @ x_coef + x_intercept`.
        x_intercept: One for each pair.
        y_coef: A row for each centre of Y, and a column for each pair.
        y_intercept: One for each pair.
    """

    correlations: Doubles
    x_coef: Doubles
    x_intercept: Doubles
    y_coef: Doubles
    y_intercept: Doubles


@jitable
def _penalized_factor(S: Doubles, lam: float) -> Doubles:
    """Return a matrix whose lower triangle is the Cholesky factor of S + lam I."""
    matrix = S + lam * np.eye(len(S))
    if lam < _LEAST_LAM * np.trace(S) or cholesky.factor(matrix, control=None) != RUNNING:
        raise InputError("lam is {}, which rounding outweighs: raise it, or scale the data", lam)
    return matrix


@jitable
def _as_expansions(
    vectors: Doubles, L: Doubles, S: Doubles, mean: Doubles, encoder: NystromEncoder, n: int
) -> tuple[Doubles, Doubles]:
    """Turn one view's singular vectors, as rows, into functions of mean 0 and variance 1.

    Returns their coefficients on the centres, and their intercepts. Overwrites `vectors`.
    """
    transposed = True
    cholesky.substitute(L, vectors, transposed)  # Now they are weights of the features.
    squares = np.maximum(dots(vectors @ S, vectors), _TINY)
    scale_columns(vectors.T, math.sqrt(n - 1) / np.sqrt(squares))
    intercept = -dots(vectors, mean.reshape(1, len(mean)))
    cholesky.substitute(encoder.factor64, vectors, transposed)  # Now, of the kernel's values.
    return vectors.T.copy(), intercept


@jitable(cache=True)
def _canonical_pairs(
    X: Rows, Y: Rows, x_encoder: NystromEncoder, y_encoder: NystromEncoder, k: int, lam: float
) -> Pairs:
    """Find the top k pairs in the span of the encoders' features."""
    n = X.count
    m = x_encoder.count
    moments = new_moments(m + y_encoder.count)
    for top in range(0, n, BLOCK_ROWS):
        height = min(BLOCK_ROWS, n - top)
        x_features = np.empty((height, m))
        y_features = np.empty((height, y_encoder.count))
        features.fill_features(x_encoder, X, top, x_features)
        features.fill_features(y_encoder, Y, top, y_features)
        add_block(moments, top, np.hstack((x_features, y_features)))
    mean, S = symmetrized(moments)
    if first_not_finite(S) >= 0:
        raise InputError("kernel has a value that is not finite: scale the columns of X and Y")

    Sxx = S[:m, :m].copy()
    Syy = S[m:, m:].copy()
    Lx = _penalized_factor(Sxx, lam)
    Ly = _penalized_factor(Syy, lam)
    cross = S[:m, m:].copy()
    lapack.solve_from_left(Lx, cross)
    lapack.solve_from_right(cross, Ly, transposed=True)

    left_vectors, singular_values, _ = np.linalg.svd(cross, full_matrices=False)
    rank = (singular_values[:k] > _LEAST_CORRELATION).sum()
    correlations = np.zeros(k)
    u = np.zeros((k, m))
    for c in range(rank):
        correlations[c] = singular_values[c]
        for j in range(m):
            u[c, j] = left_vectors[j, c]
    fix_signs(u)
    v = u @ cross  # The right singular vectors, with signs that match. Their lengths do not matter.

    x_coef, x_intercept = _as_expansions(u, Lx, Sxx, mean[:m], x_encoder, n)
    y_coef, y_intercept = _as_expansions(v, Ly, Syy, mean[m:], y_encoder, n)
    return Pairs(correlations, x_coef, x_intercept, y_coef, y_intercept)


@jitable
def solve_kernel_cca(
    X: Any,
    Y: Any,
    kernel: Kernel,
    y_kernel: Kernel,
    n_components: int,
    lam: float,
    x_centers: Any,
    y_centers: Any,
    parallel: bool = True,
) -> Pairs:
    """Solve kernel CCA in the span of given centres, from Python or from compiled code.

    Args:
        X: The first view of the rows: an array, or `sparse_rows`.
        Y: The second view, with a row for each row of X.
        kernel: The kernel on X.
        y_kernel: The kernel on Y.
        n_components: The number of pairs of functions, which must be below that of the rows.
        lam: The penalty on each function's squared norm. It must be positive.
        x_centers: The centres of the functions of X, as rows with its columns.
        y_centers: The centres of the functions of Y, as rows with its columns.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of `correlations`, `x_coef`, `x_intercept`, `y_coef` and `y_intercept`. The
        functions of a point x are `k(x, x_centers) @ x_coef + x_intercept`, and likewise for y.
        Past the rank of either view, a pair is all zeros.
    """
    x_rows = as_rows(X, "X")
    y_rows = as_rows(Y, "Y")
    k = check_integer(n_components, "n_components", 1)
    if x_rows.count != y_rows.count:
        raise InputError("X has {} rows and Y has {}", x_rows.count, y_rows.count)
    if k >= x_rows.count:
        raise InputError("n_components is {}, and must be below the {} rows of X", k, x_rows.count)
    x_encoder = features.nystrom_encoder(kernel, as_rows(x_centers, "x_centers"), parallel)
    y_encoder = features.nystrom_encoder(y_kernel, as_rows(y_centers, "y_centers"), parallel)
    if x_encoder.width != x_rows.width or y_encoder.width != y_rows.width:
        raise InputError("x_centers and y_centers must have the columns of X and of Y")
    return _canonical_pairs(x_rows, y_rows, x_encoder, y_encoder, k, check_positive(lam, "lam"))


def _view_model(
    kernel: Kernel, centers: Any, coef: Doubles, intercept: Doubles, offset: Doubles, table: Any
) -> Embedding:
    """Make the model of one view, from functions that were fitted to `table` less `offset`."""
    intercept = intercept - effect_of_offset(kernel, offset, centers, coef)
    model = Embedding(copy.deepcopy(kernel), centers, coef, intercept)
    remember_table(model, column_names(table))
    return model._with_derived_fields()


def fit_kernel_cca(
    X: Any,
    Y: Any,
    kernel: Kernel,
    y_kernel: Kernel | None = None,
    *,
    n_components: int,
    lam: float,
    n_centers: int = 1000,
    seed: int = 0,
    parallel: bool = True,
) -> KernelCCA:
    """Find the pairs of functions, one of X and one of Y, that correlate most.

    Args:
        X: The first view of the rows: dense, sparse or a frame.
        Y: The second view, with a row for each row of X.
        kernel: The kernel on X.
        y_kernel: The kernel on Y. By default, `kernel`.
        n_components: The number of pairs, which must be below that of the rows. Those past the
            rank of either view are 0.
        lam: The penalty on each function's squared norm. It must be positive.
        n_centers: The most Nystrom centres for each view, chosen by randomly pivoted Cholesky. The
            result is exact if this is at least the number of rows.
        seed: For the choice of centres.
        parallel: Whether to use Numba's threads.

    Returns:
        A `KernelCCA`, with the `correlations`, and a map for each view.
    """
    X, Y = paired(X, Y)
    y_kernel = kernel if y_kernel is None else kernels.as_kernel(y_kernel, "y_kernel")
    x_rows, x_offset = pairwise.rows_about_mean(kernel, as_rows(X, "X"))
    y_rows, y_offset = pairwise.rows_about_mean(y_kernel, as_rows(Y, "Y"))
    kernels.check_linear_term(kernel, x_rows)
    kernels.check_linear_term(y_kernel, y_rows)

    def choose_centers(rows: Rows, kernel: Kernel) -> Any:
        return features.choose_centers(
            rows, kernel, n_centers, "cholesky", seed, memory_budget=None, parallel=parallel
        )

    x_centers = choose_centers(x_rows, kernel)
    y_centers = choose_centers(y_rows, y_kernel)
    fit = solve_kernel_cca(
        x_rows, y_rows, kernel, y_kernel, n_components, lam, x_centers, y_centers, parallel
    )
    return KernelCCA(
        x=_view_model(kernel, x_centers, fit.x_coef, fit.x_intercept, x_offset, X),
        y=_view_model(y_kernel, y_centers, fit.y_coef, fit.y_intercept, y_offset, Y),
        correlations=fit.correlations,
    )


@dataclass(frozen=True, eq=False)
class KernelCCA(Record):
    """Pairs of functions of two views. Each has mean 0 and variance 1 on the fitted rows.

    Attributes:
        x: The functions of the first view. `x.transform(X)` has a column for each pair.
        y: The functions of the second view. `y.transform(Y)` has the matching columns.
        correlations: The penalised correlation that each pair reaches, in falling order. The
            penalty keeps it below the plain correlation of the pair's two columns.
    """

    x: Embedding
    y: Embedding
    correlations: Doubles
