"""Ridge's exact leave-one-out error for many values of lam, from one eigendecomposition.

Let S = diag(s), where s = sqrt(w), and decompose S K S = Q E Q'. For each lam, define

    G = inv(S K S + lam I) = Q inv(E + lam I) Q'.

The residual of row i under the model fitted without it, times s_i, is then (G S y)_i / G_ii.

An intercept is the limit of a huge constant in the kernel. By the Sherman-Morrison formula, that
replaces G with G - G s s' G / (s' G s).

Cost: about 5 n^3 operations and 32 n^2 bytes, and then 2 n^2 operations for each lam and target.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import pairwise
from nbkernels._compile import IndefiniteError, InputError, jitable, njit
from nbkernels._inputs import (
    Doubles,
    as_finite,
    as_rows,
    as_targets,
    budget_bytes,
    first_not_finite,
    paired,
    require_budget,
    sample_weights,
    stacked,
    unstacked,
)
from nbkernels.linalg.lanczos import all_eigenpairs
from nbkernels.linalg.matrix import KERNEL_MATRIX
from nbkernels.linalg.operator import GramOperator
from nbkernels.linalg.vectors import dots, project_out, scale_columns
from nbkernels.linalg.weighted import WeightedGram

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed

# These three are relative to the largest eigenvalue.
_DEFAULT_LAMS = np.geomspace(1e-13, 1.0, 40)  # Three to a decade, from just above the rounding.
_ROUNDING = 2e-15  # The error of the other eigenvalues.
_INDEFINITE = 1e-5  # An eigenvalue further below zero is not rounding, even from float32.

_NEGATIVE_MARGIN = 4  # lam must outweigh a negative eigenvalue so many times, to be trusted.
TINY_ERROR = 1e-300  # Added to an error, so that a perfect fit has a finite logarithm.


class LeaveOneOut(NamedTuple):
    """What `leave_one_out` returns.

    Attributes:
        lams: The penalties that were tried.
        errors: The weighted mean square error for each of `lams`, with a column for each column of
            y. It is NaN where lam is below the Gram matrix's rounding error.
        lam: The best of `lams`. For several targets it has the least product of their errors, so
            that their units do not matter.
    """

    lams: Doubles
    errors: Doubles
    lam: float


@njit
def _mean_square_errors(
    solved: Doubles, diagonal: Doubles, scales: Doubles, fit_intercept: bool
) -> Doubles:
    """Return each target's leave-one-out error, for one lam.

    `solved` has a row G S y for each target, and then the row G s. `diagonal` is that of G.
    """
    Gs = solved[-1]
    sGs = 0.0
    total_weight = 0.0
    for i in range(len(scales)):
        sGs += scales[i] * Gs[i]
        total_weight += scales[i] ** 2
    correction = 1 / sGs if fit_intercept else 0.0  # G is replaced by G - correction G s s' G.

    errors = np.zeros(len(solved) - 1)
    for t in range(len(errors)):
        intercept = 0.0
        for i in range(len(scales)):
            intercept += correction * scales[i] * solved[t, i]
        for i in range(len(scales)):
            if scales[i] > 0:
                G_ii = diagonal[i] - correction * Gs[i] ** 2
                residual = (solved[t, i] - intercept * Gs[i]) / G_ii
                errors[t] += residual**2 / total_weight
    return errors


@jitable(cache=True)
def _errors_for_lams(
    K: GramOperator, y: Doubles, scales: Doubles, lams: Doubles, fit_intercept: bool
) -> tuple[Doubles, Doubles]:
    """Return the lams, and a row of their errors for each row of y. Overwrites y.

    If `lams` is empty, the default ones are used.
    """
    n = K.size
    matrix = WeightedGram(n, K, scales).dense()
    if first_not_finite(matrix) >= 0:
        raise InputError("The weighted kernel matrix overflows: scale down X or sample_weight.")
    eigenvalues, Q = all_eigenpairs(matrix)
    largest = max(eigenvalues[-1], 0.0)
    if eigenvalues[0] < -_INDEFINITE * largest:
        raise IndefiniteError(KERNEL_MATRIX)
    least_lam = max(_ROUNDING * largest, -_NEGATIVE_MARGIN * eigenvalues[0])
    unit = largest if largest > 0 else 1.0
    tried = lams if len(lams) > 0 else _DEFAULT_LAMS * unit

    # With an intercept the errors do not depend on the mean of y, so it is taken off S y at once.
    scale_columns(y, scales)
    direction = scales * (1 / np.sqrt(scales @ scales) if fit_intercept else 0.0)
    squares_before = dots(y, y)
    project_out(y, direction)
    project_out(y, direction)  # Again, since the mean may dwarf the rest.
    # A constant target is set to zero. What rounding leaves of it would sway the choice of lam.
    varies = dots(y, y) > _ROUNDING**2 * squares_before
    scale_columns(y.T, varies.astype(np.float64))

    rotated = np.concatenate((y, scales.reshape(1, n))) @ Q
    inverses = 1 / (tried.reshape(len(tried), 1) + eigenvalues)  # G's eigenvalues, for each lam.
    diagonals = inverses @ np.square(Q, matrix).T  # The squares reuse the matrix's memory.
    errors = np.empty((len(y), len(tried)))
    for k, lam in enumerate(tried):
        solved = (rotated * inverses[k]) @ Q.T
        of_lam = _mean_square_errors(solved, diagonals[k], scales, fit_intercept)
        for t in range(len(y)):
            errors[t, k] = of_lam[t] if lam > least_lam else np.nan
    return tried, errors


@njit
def _best_lam(errors: Doubles, lams: Doubles) -> float:
    """Return the lam with the least product of errors, or NaN. A tie goes to the largest."""
    best = np.nan
    least = np.inf
    for k, lam in enumerate(lams):
        log_product = 0.0
        for error in errors[:, k]:
            log_product += np.log(error + TINY_ERROR)
        if log_product < least or (log_product == least and lam > best):
            best = lam
            least = log_product
    return best


@jitable
def checked_lams(lams: Any) -> Doubles:
    """Return a user's sequence of one or more positive penalties as a float64 vector."""
    values = as_finite(lams, "lams")
    if values.ndim != 1 or values.size == 0 or values.min() <= 0:
        raise InputError("lams must be a sequence of one or more positive numbers")
    return values.astype(np.float64).reshape(values.size)


@jitable
def leave_one_out(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    lams: Any = None,
    *,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    memory_budget: float | None = None,
    parallel: bool = True,
) -> LeaveOneOut:
    """Compute the exact leave-one-out error of `fit_ridge`, from Python or from compiled code.

    That is the error on each row of the model fitted on all the others. One eigendecomposition
    serves every lam. It takes about 5 n^3 operations and 32 n^2 bytes.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix.
        y: A target for each row, or several as columns.
        kernel: Any kernel, or `Precomputed()`.
        lams: The positive penalties to try. By default 40 values, from 1e-13 to 1 times the largest
            eigenvalue of the Gram matrix.
        fit_intercept: Whether the models have an unpenalised constant.
        sample_weight: A weight, not negative, for each row: in the fits, and in the mean error.
        memory_budget: The most bytes that it may take. By default, half of the memory.
        parallel: Whether to use Numba's threads.

    Returns:
        A `LeaveOneOut`: a named tuple of the `lams`, their `errors`, and the best `lam`.
    """
    paired_X, paired_y, paired_weight = paired(X, y, sample_weight)
    rows = as_rows(paired_X, "X")
    targets = as_targets(paired_y, rows.count)
    weights = sample_weights(paired_weight, rows.count)
    given = np.empty(0) if lams is None else checked_lams(lams)
    if np.count_nonzero(weights) < 2:
        raise InputError("X needs two rows with a weight, to leave one out")
    # Four n x n matrices: the Gram matrix, its eigenvectors, and two for LAPACK to work in.
    require_budget(32.0 * rows.count**2, budget_bytes(memory_budget), "Leave-one-out on all of X")

    K = pairwise.as_gram(kernel, rows, parallel)
    scales = np.sqrt(weights)
    tried, errors = _errors_for_lams(K, stacked(targets), scales, given, bool(fit_intercept))
    best = _best_lam(errors, tried)
    if np.isnan(best):
        raise InputError("lams are all lost in the rounding of the kernel matrix: raise them")
    return LeaveOneOut(tried, unstacked(errors, targets, np.float64), best)
