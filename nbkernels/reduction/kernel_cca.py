"""Kernel canonical correlation: functions of two views of the same rows that agree most.

Each pair maximises

    f(X) . g(Y) / sqrt((|f(X)|^2 + lam |f|^2) (|g(Y)|^2 + lam |g|^2))

over centred f and g, orthogonal to the pairs before it in those two norms. Each function lies in
the span of some centres, as in Bach and Jordan (2002). With S the scatter of both views' Nystrom
features and L L' = S_xx + lam I, the pairs are the singular vectors of inv(L_x) S_xy inv(L_y)'.

Cost: 6 n m^2 operations for m centres a view; memory for 8 m^2 numbers.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jitable, shared
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, first_not_finite
from nbkernels._inputs.fitted import remember_table
from nbkernels._inputs.frames import column_names
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.remote import paired
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels.features._centers import choose_centers
from nbkernels.features._resolution import refuse_swamping
from nbkernels.features.nystrom import Whitened, nystrom_encoder
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.linalg import cholesky
from nbkernels.linalg.lanczos import fix_signs
from nbkernels.linalg.moments import BLOCK, absorb, completed, new_moments
from nbkernels.linalg.report import RUNNING
from nbkernels.linalg.vectors import dots, scale_columns
from nbkernels.operators.encoder import fill_features
from nbkernels.operators.metric import about_mean
from nbkernels.reduction.base import Embedding, effect_of_offset

_LEAST_CORRELATION = 1e-7


class Pairs(NamedTuple):
    """Each view's coefficients have a row for each of its centres, and a column for each pair."""

    correlations: Doubles
    x_coef: Doubles
    x_intercept: Doubles
    y_coef: Doubles
    y_intercept: Doubles


@jitable
def _penalized_factor(S: Doubles, lam: float) -> Doubles:
    matrix = S + lam * np.eye(len(S))
    if lam < 1e-14 * np.trace(S) or cholesky.factor(matrix, None) != RUNNING:
        raise InputError("lam is {}, which rounding outweighs: raise it, or scale the data", lam)
    return matrix


@jitable
def _functions(
    turns: Doubles, lower: Doubles, S: Doubles, mean: Doubles, encoder: Whitened, n: int
) -> tuple[Doubles, Doubles]:
    """From singular vectors, as rows, to expansions of variance 1."""
    cholesky.substitute(lower, turns, True)
    scale_columns(turns.T, math.sqrt(n - 1) / np.sqrt(np.maximum(dots(turns @ S, turns), 1e-300)))
    intercept = -dots(turns, mean.reshape(1, len(mean)))
    cholesky.substitute(encoder.double, turns, True)
    return turns.T.copy(), intercept


@shared
def _pairs(X: Rows, Y: Rows, first: Whitened, second: Whitened, k: int, lam: float) -> Pairs:
    n, m, moments = X.count, first.count, new_moments(first.count + second.count)
    for top in range(0, n, BLOCK):
        height = min(BLOCK, n - top)
        left, right = np.empty((height, m)), np.empty((height, second.count))
        fill_features(first, X, top, left)
        fill_features(second, Y, top, right)
        absorb(moments, top, np.hstack((left, right)))
    mean, S = completed(moments)
    if first_not_finite(S) >= 0:
        raise InputError("kernel has a value that is not finite: scale the columns of X and Y")
    Sx, Sy, cross = S[:m, :m].copy(), S[m:, m:].copy(), S[:m, m:].copy()
    Lx, Ly = _penalized_factor(Sx, lam), _penalized_factor(Sy, lam)
    lapack.solve_from_left(Lx, cross)
    lapack.solve_from_right(cross, Ly, True)
    left, values, _ = np.linalg.svd(cross, full_matrices=False)
    u, correlations = np.zeros((k, m)), np.zeros(k)
    for c in range((values[:k] > _LEAST_CORRELATION).sum()):
        correlations[c] = values[c]
        for j in range(m):
            u[c, j] = left[j, c]
    fix_signs(u)
    v = u @ cross
    x_coef, x_intercept = _functions(u, Lx, Sx, mean[:m], first, n)
    y_coef, y_intercept = _functions(v, Ly, Sy, mean[m:], second, n)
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
    """The core. Pairs past the rank of either view are 0."""
    left, right, k = as_rows(X, "X"), as_rows(Y, "Y"), whole(n_components, "n_components", 1)
    if left.count != right.count:
        raise InputError("X has {} rows and Y has {}", left.count, right.count)
    if k >= left.count:
        raise InputError("n_components is {}, and must be below the {} rows of X", k, left.count)
    first = nystrom_encoder(kernel, as_rows(x_centers, "x_centers"), parallel)
    second = nystrom_encoder(y_kernel, as_rows(y_centers, "y_centers"), parallel)
    if first.width != left.width or second.width != right.width:
        raise InputError("x_centers and y_centers must have the columns of X and of Y")
    return _pairs(left, right, first, second, k, positive(lam, "lam"))


@dataclass(frozen=True, eq=False)
class KernelCCA(Record):
    """`x.transform(X)` and `y.transform(Y)` have mean 0 and variance 1 on the fitted rows.

    `correlations` are the maxima reached. The penalty keeps them below those columns' correlations.
    """

    x: Embedding
    y: Embedding
    correlations: Doubles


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
    """Find the functions of X and of Y that correlate most. `y_kernel` is `kernel` unless given.

    The result is exact if `n_centers` is at least the number of rows.
    """
    X, Y = paired(X, Y)
    kernels = kernel, kernel if y_kernel is None else as_kernel(y_kernel, "y_kernel")
    left, x_offset = about_mean(kernels[0], as_rows(X, "X"))
    right, y_offset = about_mean(kernels[1], as_rows(Y, "Y"))
    refuse_swamping(kernels[0], left)
    refuse_swamping(kernels[1], right)
    points = [
        choose_centers(rows, own, n_centers, "cholesky", seed, None, parallel)
        for rows, own in zip((left, right), kernels, strict=True)
    ]
    fit = solve_kernel_cca(left, right, *kernels, n_components, lam, points[0], points[1], parallel)
    x_intercept = fit.x_intercept - effect_of_offset(kernels[0], x_offset, points[0], fit.x_coef)
    y_intercept = fit.y_intercept - effect_of_offset(kernels[1], y_offset, points[1], fit.y_coef)
    x = Embedding(copy.deepcopy(kernels[0]), points[0], fit.x_coef, x_intercept)
    y = Embedding(copy.deepcopy(kernels[1]), points[1], fit.y_coef, y_intercept)
    remember_table(x, column_names(X))
    remember_table(y, column_names(Y))
    return KernelCCA(x._packed(), y._packed(), fit.correlations)
