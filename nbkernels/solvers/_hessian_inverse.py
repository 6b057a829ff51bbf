"""Inverses of X1' D X1 + (I, 0), for `linear_newton`. X1 = [X, 1], and D is diagonal.

There is one such matrix for each output. With one output it is the Hessian. With several, the
Hessian has them as its diagonal blocks, so their inverses make a preconditioner.

Cost: to form a matrix, the sum of the squares of the rows' lengths; to factor it, d^3 / 3.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    Queue,
    borrowed,
    by_type,
    field_of,
    is_a,
    jitable,
    keep_alive,
    lapack,
    njit,
    parallel_for,
    worker,
)
from nbkernels._inputs import Doubles, Integers, SparseRows, column_at
from nbkernels._iteration import RUNNING, new_control
from nbkernels.linalg import cholesky
from nbkernels.linalg.operator import Operator
from nbkernels.solvers._centered_rows import CenteredRows, share_of, slices

_BLOCK_ROWS = 1024  # Dense rows that are scaled for one call of BLAS.
_FIRST_JITTER = 1e-14  # The share of the diagonal that is added to it, against rounding errors.
_JITTER_GROWTH = 100.0
_DIAGONAL_SHARE = 0.01  # The whole diagonal would overrate columns that vary together (Hsia, 2018).


# Forming the matrix. Only its lower triangle is valid.


@worker
def _sparse_tasks(queue: Queue, X: SparseRows, h: Doubles, chosen: Integers, sums: Doubles) -> int:
    """For each share of the rows, add h x x' for each uncentred row x to a sum of its own.

    A product goes to either side of the diagonal, since a row's columns may be in any order.
    """
    rows = borrowed(X)
    for share in queue:
        matrix = sums[share]
        border = matrix[-1]
        for position in share_of(len(chosen), share, len(sums)):
            i = chosen[position]
            columns, values = rows.entries(i)
            for k in range(len(values)):
                scaled = h[i] * values[k]
                border[column_at(columns, k)] += scaled
                line = matrix[column_at(columns, k)]
                for earlier in range(k + 1):
                    line[column_at(columns, earlier)] += scaled * values[earlier]
            border[-1] += h[i]
    return 0


@njit
def _add_sparse(
    X: CenteredRows, h: Doubles, chosen: Integers, matrix: Doubles, parallel: bool
) -> None:
    d = X.rows.width
    sums = np.zeros((X.share_count(len(chosen), 1, d * d), d + 1, d + 1))
    threaded = X.is_threaded(len(chosen), parallel)
    parallel_for(_sparse_tasks, 0, len(sums), (X.rows, h, chosen, sums), threaded)
    centre = X.centre
    for raw in sums:
        border = raw[d]
        for j in range(d):
            centred_border = border[j] - border[d] * centre[j]
            for k in range(j + 1):
                pairs = raw[j, k] + raw[k, j] if k < j else raw[j, j]
                matrix[j, k] += pairs - centred_border * centre[k] - centre[j] * border[k]
            matrix[d, j] += centred_border
        matrix[d, d] += border[d]


@njit
def _scaled_block(X: CenteredRows, h: Doubles, chosen: Integers, first: int) -> Doubles:
    """Return sqrt(h) times some centred rows of X1, from the position `first` on."""
    window = borrowed(X)
    centre = X.centre
    block = np.empty((min(_BLOCK_ROWS, len(chosen) - first), len(centre) + 1))
    for k, row in enumerate(block):
        scale = np.sqrt(h[chosen[first + k]])
        values = window.rows.values[window.place(chosen, first + k)]  # type: ignore[union-attr]
        for j in range(len(centre)):
            row[j] = scale * (values[j] - centre[j])
        row[-1] = scale
    keep_alive(X)
    return block


def _by_blas(X: CenteredRows, h: Doubles, chosen: Integers, sums: Doubles, parallel: bool) -> None:
    for first in range(0, len(chosen), _BLOCK_ROWS):
        lapack.add_column_gram(sums, _scaled_block(X, h, chosen, first))


def _by_pairs(X: CenteredRows, h: Doubles, chosen: Integers, sums: Doubles, parallel: bool) -> None:
    _add_sparse(X, h, chosen, sums, parallel)


@by_type
def _add_rows(X: Any, *_: Any) -> Callable[..., None]:
    """Add the window's chosen rows to X1' D X1."""
    return _by_pairs if is_a(field_of(X, "rows"), SparseRows) else _by_blas


# The inverses


@jitable
def _between_classes(x: Doubles) -> Doubles:
    """Remove from several outputs, in place, what they have in common. Returns x.

    That changes no probability, so it is zero at the optimum. But its curvature is far less than
    the blocks suggest, so CG would be slow to remove it.
    """
    if len(x) > 1:
        x -= x.sum(axis=0) / len(x)
    return x


@dataclass(frozen=True, eq=False)
class FactoredInverse(Operator):
    """The inverse of each output's matrix. A vector has the outputs' iterates in one row."""

    size: int
    factors: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        x = vectors.reshape(len(self.factors), -1).copy()
        for t, lower in enumerate(self.factors):
            cholesky.substitute(lower, x[t : t + 1], False)
            cholesky.substitute(lower, x[t : t + 1], True)
        return _between_classes(x).reshape(1, self.size)


@njit
def _complete(sums: Doubles, fit_intercept: bool, jitter: float, out: Doubles) -> None:
    """Write the matrix, given X1' D X1. Without an intercept, its last row is the identity's."""
    d = len(out) - 1
    for j in range(d + 1):
        for k in range(j + 1):
            out[j, k] = sums[j, k] if fit_intercept or j < d else 0.0
        out[j, j] = (1 + jitter) * max(out[j, j], 0.0) + (j < d)
    if out[d, d] == 0:
        out[d, d] = 1.0


@jitable
def factored_inverse(
    X: CenteredRows,
    rows: Integers,
    curvatures: Doubles,
    fit_intercept: bool,
    parallel: bool,
) -> FactoredInverse:
    """Form and factor each matrix, on these rows."""
    size = X.rows.width + 1
    factors = np.zeros((len(curvatures), size, size))
    for t, h in enumerate(curvatures):
        sums = np.zeros((size, size))
        for chosen in slices(X.rows, rows, n_targets=1):
            window = X.window(chosen, parallel)
            _add_rows(window, h, chosen, sums, parallel)
        jitter = _FIRST_JITTER
        _complete(sums, fit_intercept, jitter, factors[t])
        while cholesky.factor(factors[t], new_control()) != RUNNING and np.isfinite(jitter):
            jitter *= _JITTER_GROWTH
            _complete(sums, fit_intercept, jitter, factors[t])
    return FactoredInverse(len(factors) * size, factors)


@dataclass(frozen=True, eq=False)
class DiagonalInverse(Operator):
    """The inverse of a diagonal that stands in for the matrices."""

    size: int
    entries: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        x = vectors.reshape(self.entries.shape) * self.entries
        return _between_classes(x).reshape(1, self.size)


@njit
def _add_squares(X: CenteredRows, curvatures: Doubles, chosen: Integers, sums: Doubles) -> None:
    """Add the window's chosen rows to the diagonals. Sparse rows are left uncentred."""
    window = borrowed(X)
    shift = X.centre - X.deferred
    for t in range(len(sums)):
        diagonal = sums[t]
        for position, i in enumerate(chosen):
            columns, values = window.rows.entries(window.place(chosen, position))  # type: ignore[union-attr]
            for k in range(len(values)):
                value = values[k] - shift[column_at(columns, k)]
                diagonal[column_at(columns, k)] += curvatures[t, i] * value * value
            diagonal[-1] += curvatures[t, i]
    keep_alive(X)


@jitable
def diagonal_inverse(
    X: CenteredRows, rows: Integers, curvatures: Doubles, parallel: bool
) -> DiagonalInverse:
    """Take only the diagonal of each matrix, on these rows."""
    sums = np.zeros((len(curvatures), X.rows.width + 1))
    for chosen in slices(X.rows, rows, n_targets=len(curvatures)):
        _add_squares(X.window(chosen, parallel), curvatures, chosen, sums)
    return DiagonalInverse(sums.size, 1 / (1 + _DIAGONAL_SHARE * sums))
