"""Ridge's exact leave-one-out error for many values of lam, from one eigendecomposition.

Symbols: S = diag(sqrt(w)) and s its diagonal; S K S = Q E Q'. For each lam, G = Q inv(E + lam) Q'.
An intercept is the limit of a huge constant in the kernel, which takes G s s' G / (s' G s) off G.
The residual of row i under the model fitted without it, times s_i, is then (G S y)_i / G_ii.

Cost: about 5 n^3 operations and 32 n^2 bytes, and then 2 n^2 operations for each lam and target.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.options import by_type, jit, jitable, shared
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import Doubles, as_finite, first_not_finite, stacked, unstacked
from nbkernels._inputs.memory import budget_bytes, require_budget
from nbkernels._inputs.remote import paired
from nbkernels._inputs.rows import Rows, as_rows, dense_values
from nbkernels._inputs.targets import as_targets, sample_weights
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.lanczos import all_eigenpairs
from nbkernels.linalg.vectors import dots, project_out, scale_columns
from nbkernels.linalg.weighted import WeightedGram
from nbkernels.linalg.wrappers import KERNEL_MATRIX, matrix_operator
from nbkernels.operators._blocks import program_for
from nbkernels.operators.operator import exact_operator

_DEFAULT_LAMS = np.geomspace(1e-13, 1.0, 40)  # Of the largest eigenvalue.
_ROUNDING = 2e-15  # Of the largest eigenvalue: the error of the others.
_INDEFINITE = 1e-5  # The same, for a matrix that may have been made in float32.


class LeaveOneOut(NamedTuple):
    """`errors` holds the weighted mean square error for each of `lams`, with y's columns.

    It is NaN where lam is lost in the rounding of the matrix. `lam` is the best of `lams`: that
    with the least product of the targets' errors, in which their units do not matter.
    """

    lams: Doubles
    errors: Doubles
    lam: float


@by_type
def _exact_gram(kernel: Any, X: Rows, parallel: bool) -> Callable[..., Operator]:
    if not is_a(kernel, Precomputed):
        return _from_kernel
    return _from_matrix


def _from_kernel(kernel: Kernel, X: Rows, parallel: bool) -> Operator:
    return exact_operator(program_for(kernel, X, np.float64), X, parallel)


def _from_matrix(kernel: Precomputed, X: Rows, parallel: bool) -> Operator:
    return matrix_operator(dense_values(X), "X")


@jit
def _mean_squares(solved: Doubles, diagonal: Doubles, roots: Doubles, intercept: bool) -> Doubles:
    """For one lam, from G times each target and then times s, and from the diagonal of G."""
    errors, ones, size, weight = np.zeros(len(solved) - 1), solved[-1], 0.0, 0.0
    for i in range(len(roots)):
        size, weight = size + roots[i] * ones[i], weight + roots[i] ** 2
    share = 1 / size if intercept else 0.0
    for t in range(len(errors)):
        level = 0.0
        for i in range(len(roots)):
            level += share * roots[i] * solved[t, i]
        for i in range(len(roots)):
            residual = (solved[t, i] - level * ones[i]) / (diagonal[i] - share * ones[i] ** 2)
            errors[t] += residual**2 / weight if roots[i] else 0.0
    return errors


@jit
def _best(errors: Doubles, lams: Doubles) -> float:
    """The lam with the least product of errors, and the largest such; NaN if there is none."""
    best, least = np.nan, np.inf
    for k, lam in enumerate(lams):
        total = 0.0
        for error in errors[:, k]:
            total += np.log(error + 1e-300)
        if total < least or (total == least and lam > best):
            best, least = lam, total
    return best


@shared
def _path(
    K: Operator, y: Doubles, roots: Doubles, lams: Doubles, intercept: bool, parallel: bool
) -> tuple[Doubles, Doubles]:
    """The lams, which are chosen here if there are none, and a row of errors for each target."""
    n, matrix = K.size, np.empty((K.size, K.size))
    WeightedGram(n, K, roots).op_block(np.arange(n), matrix, parallel)
    if first_not_finite(matrix) >= 0:
        raise InputError("The weighted kernel matrix overflows: scale down X or sample_weight.")
    values, vectors = all_eigenpairs(matrix)
    largest = max(values[-1], 0.0)
    if values[0] < -_INDEFINITE * largest:
        raise IndefiniteError(KERNEL_MATRIX)
    tried = lams if len(lams) else _DEFAULT_LAMS * (largest or 1.0)

    scale_columns(y, roots)
    direction = roots * (intercept / np.sqrt(roots @ roots))
    before = dots(y, y)
    for _ in range(2):  # The mean of y may dwarf the rest.
        project_out(y, direction)
    # What rounding leaves of a constant target would have as much say as any other.
    scale_columns(y.T, (dots(y, y) > _ROUNDING**2 * before).astype(np.float64))
    rotated = np.concatenate((y, roots.reshape(1, n))) @ vectors
    inverses = 1 / (tried.reshape(len(tried), 1) + values)
    diagonals, errors = inverses @ np.square(vectors, matrix).T, np.empty((len(y), len(tried)))
    for k, lam in enumerate(tried):
        found = _mean_squares((rotated * inverses[k]) @ vectors.T, diagonals[k], roots, intercept)
        for t in range(len(y)):
            errors[t, k] = found[t] if lam > max(_ROUNDING * largest, -4 * values[0]) else np.nan
    return tried, errors


@jitable
def checked_lams(lams: Any) -> Doubles:
    """One or more positive numbers."""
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
    """The errors of `fit_ridge` on each row when fitted on the others. Also for compiled code.

    `lams` defaults to 40 values, from 1e-13 of the Gram matrix's largest eigenvalue up to it.
    """
    data = paired(X, y, sample_weight)
    rows = as_rows(data[0], "X")
    targets, weights = as_targets(data[1], rows.count), sample_weights(data[2], rows.count)
    given = np.empty(0) if lams is None else checked_lams(lams)
    if np.count_nonzero(weights) < 2:
        raise InputError("X needs two rows with a weight, to leave one out")
    require_budget(32.0 * rows.count**2, budget_bytes(memory_budget), "Leave-one-out on all of X")
    K = _exact_gram(kernel, rows, parallel)
    tried, errors = _path(
        K, stacked(targets), np.sqrt(weights), given, bool(fit_intercept), parallel
    )
    best = _best(errors, tried)
    if np.isnan(best):
        raise InputError("lams are all lost in the rounding of the kernel matrix: raise them")
    return LeaveOneOut(tried, unstacked(errors, targets, np.float64), best)
