"""The derivatives of a linear model's objective, and the solve for Newton's step.

The symbols are those of `linear_newton`. The Hessian is X1' H X1 + (I, 0), where X1 = [X, 1]. Rows
on which H is nearly zero are left out of it.

With few columns, each output's diagonal block is formed and factored. With one output that is the
Hessian itself, and with several it preconditions CG. With many columns, a diagonal does.

Cost: to form a block, the sum of the squares of the rows' lengths; to factor it, d^3 / 3.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    REORDER_SUMS,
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
from nbkernels._inputs import Doubles, Integers, SparseRows, column_at, copied_into
from nbkernels._iteration import RUNNING, Control
from nbkernels.linalg import cholesky
from nbkernels.linalg.cg import truncated_cg
from nbkernels.linalg.operator import Operator
from nbkernels.solvers._centered_rows import (
    CenteredRows,
    lazy_weights_of,
    lazy_weights_on,
    predictions_on,
    share_of,
    slices,
)
from nbkernels.solvers._handover import (
    MOST_FACTORED_COLUMNS,
    MOST_FACTORING_PASSES,
    factoring_passes,
)
from nbkernels.solvers._terms import Hessian, inner

_FLAT = 0.2  # A row is left out if it adds less to the Hessian than this, beside the identity,
_FLAT_SHARE = 0.05  # and less than this share of the mean row.
_FORCING = 0.2  # CG lowers its residual to this share. The next step mends the rest.
_MOST_CG_ITERATIONS = 500  # If that is not enough, the Hessian is factored after all.
_MANY_OUTPUTS = 4  # From here on, products with dense rows are faster by BLAS.
_BLOCK_ROWS = 1024  # Dense rows that are scaled for one call of BLAS.
_DIAGONAL_SHARE = 0.01  # The whole diagonal would overrate columns that vary together (Hsia, 2018).


# Products with X1


@jitable
def _scores_on(X: CenteredRows, rows: Integers, x: Doubles, parallel: bool) -> Doubles:
    z = predictions_on(X, rows, x[:, :-1].copy(), parallel)
    z += x[:, -1:]
    return z


@jitable
def scores_of(X: CenteredRows, x: Doubles, parallel: bool) -> Doubles:
    """Return X1 x."""
    return _scores_on(X, np.arange(X.rows.count), x, parallel)


@njit
def _with_penalty(X: CenteredRows, sums: Doubles, x: Doubles, fit_intercept: bool) -> Doubles:
    """Return X1' c + (w, 0), given the lazy weights of X' c."""
    result = np.empty(x.shape)
    for t in range(len(x)):
        total = X.factor_sum(sums[t])
        for k, centre in enumerate(X.deferred):
            result[t, k] = sums[t, k] - total * centre + x[t, k]
        result[t, -1] = total if fit_intercept else 0.0
    return result


@jitable
def gradient(
    X: CenteredRows, slopes: Doubles, x: Doubles, fit_intercept: bool, parallel: bool
) -> Doubles:
    """Return X1' slopes + (w, 0). Without an intercept, the entry for b is zero."""
    return _with_penalty(X, lazy_weights_of(X, slopes, parallel), x, fit_intercept)


@njit
def _scaled_block(X: CenteredRows, h: Doubles, chosen: Integers, first: int) -> Doubles:
    """Return sqrt(h) times a block of a window's dense rows of X1, from `chosen[first]` on."""
    window = borrowed(X)
    centre = X.centre
    block = np.empty((min(_BLOCK_ROWS, len(chosen) - first), len(centre) + 1))
    for k in range(len(block)):
        scale = math.sqrt(h[chosen[first + k]])
        _, values = window.entries(window.place(chosen, first + k))
        row = block[k]
        for j in range(len(centre)):
            row[j] = scale * (values[j] - centre[j])
        row[-1] = scale
    keep_alive(X)
    return block


@dataclass(frozen=True, eq=False)
class _FullHessian(Operator):
    """The objective's Hessian, on some rows. Its vectors are iterates, laid out in one row."""

    size: int
    X: CenteredRows
    H: Hessian
    rows: Integers
    fit_intercept: bool
    parallel: bool

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        x = vectors.reshape(len(self.H.h), -1)
        if len(x) >= _MANY_OUTPUTS and not self.X.layout().is_sparse:
            return self._by_blocks(x).reshape(1, self.size)
        slopes = self.H.multiply(_scores_on(self.X, self.rows, x, self.parallel))
        sums = lazy_weights_on(self.X, self.rows, slopes, self.parallel)
        return _with_penalty(self.X, sums, x, self.fit_intercept).reshape(1, self.size)

    def _by_blocks(self, x: Doubles) -> Doubles:
        ones = np.ones(self.X.rows.count)
        product = x.copy()
        for chosen in slices(self.X.rows, self.rows, n_targets=1):
            window = self.X.window(chosen, self.parallel)
            for first in range(0, len(chosen), _BLOCK_ROWS):
                block = _scaled_block(window, ones, chosen, first)
                H = self.H.on_rows(chosen[first : first + _BLOCK_ROWS])
                product += H.multiply(x @ block.T) @ block
        product[:, -1] = (product[:, -1] - x[:, -1]) * self.fit_intercept
        return product


# Forming a block. Only its lower triangle is valid.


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


@njit(fastmath=REORDER_SUMS)
def _curved_rows(X: CenteredRows, h: Doubles) -> Integers:
    """Return the rows that matter in the Hessian, given their curvatures."""
    least = 0.0
    for i in range(len(h)):
        least += _FLAT_SHARE / len(h) * h[i]
    norms = X.norms
    rows = np.empty(len(h), np.int64)
    count = 0
    for i in range(len(h)):
        rows[count] = i
        count += (h[i] > least) | (h[i] * norms[i] > _FLAT)  # A branch could not be predicted.
    return rows[:count]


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
class _FactoredInverse(Operator):
    """The inverse of each output's block. A vector has the outputs' iterates in one row."""

    size: int
    factors: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        x = vectors.reshape(len(self.factors), -1).copy()
        for t, lower in enumerate(self.factors):
            cholesky.substitute(lower, x[t : t + 1], False)
            cholesky.substitute(lower, x[t : t + 1], True)
        return _between_classes(x).reshape(1, self.size)


@njit
def _add_penalty(block: Doubles, fit_intercept: bool) -> None:
    """Add (I, 0) to X1' D X1. If b is fixed or has no curvature, its row becomes the identity's."""
    d = len(block) - 1
    for j in range(d):
        block[j, j] += 1.0
        block[d, j] *= fit_intercept
    if block[d, d] == 0 or not fit_intercept:
        block[d, d] = 1.0


@jitable
def _factored_inverse(
    X: CenteredRows, curvatures: Doubles, fit_intercept: bool, parallel: bool
) -> _FactoredInverse:
    """Form and factor each output's block, given the diagonal of H."""
    size = X.rows.width + 1
    factors = np.zeros((len(curvatures), size, size))
    for t, h in enumerate(curvatures):
        sums = np.zeros((size, size))
        for chosen in slices(X.rows, _curved_rows(X, h), n_targets=1):
            window = X.window(chosen, parallel)
            _add_rows(window, h, chosen, sums, parallel)
        _add_penalty(sums, fit_intercept)
        copied_into(factors[t], cholesky.raised_inverse(sums).lower)
    return _FactoredInverse(len(factors) * size, factors)


@dataclass(frozen=True, eq=False)
class _DiagonalInverse(Operator):
    """The inverse of a diagonal that stands in for the blocks."""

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
            columns, values = window.entries(window.place(chosen, position))
            for k in range(len(values)):
                value = values[k] - shift[column_at(columns, k)]
                diagonal[column_at(columns, k)] += curvatures[t, i] * value * value
            diagonal[-1] += curvatures[t, i]
    keep_alive(X)


@jitable
def _diagonal_inverse(
    X: CenteredRows, rows: Integers, curvatures: Doubles, parallel: bool
) -> _DiagonalInverse:
    """Take only the diagonal of each block, on these rows."""
    sums = np.zeros((len(curvatures), X.rows.width + 1))
    for chosen in slices(X.rows, rows, n_targets=len(curvatures)):
        _add_squares(X.window(chosen, parallel), curvatures, chosen, sums)
    return _DiagonalInverse(sums.size, 1 / (1 + _DIAGONAL_SHARE * sums))


# The solve


@jitable
def solve_hessian(
    X: CenteredRows,
    H: Hessian,
    b: Doubles,
    most_curvature: float,
    fit_intercept: bool,
    control: Control,
) -> Doubles:
    """Return roughly the Hessian's inverse times b, which has a row for each output. Overwrites b.

    Where no row is curved, the intercept takes `most_curvature`, the most that one row can have.
    """
    parallel = control.parallel
    curvatures = H.diagonal()
    rows = _curved_rows(X, curvatures.sum(axis=0))
    if len(rows) == 0:
        b[:, -1] /= most_curvature
        return b
    A = _FullHessian(b.size, X, H, rows, fit_intercept, parallel)
    flat_b = b.reshape(1, b.size)
    goal = _FORCING * math.sqrt(inner(b, b))
    factor_bytes = 8.0 * (len(b) + 1) * float(b.shape[1]) ** 2
    is_costly = factoring_passes(X, len(rows) / X.rows.count) > MOST_FACTORING_PASSES
    can_factor = factor_bytes <= control.budget and X.rows.width <= MOST_FACTORED_COLUMNS
    if is_costly or factor_bytes > control.budget:
        D = _diagonal_inverse(X, rows, curvatures, parallel)
        residual = flat_b.copy()
        x = truncated_cg(A, D, 0.0, residual, goal, _MOST_CG_ITERATIONS, True, control)
        has_failed = inner(residual, residual) > goal * goal and control.poll() == RUNNING
        if not (has_failed and can_factor):
            return x.reshape(b.shape)
    if len(b) > 1:
        M = _factored_inverse(X, curvatures, fit_intercept, parallel)
        x = truncated_cg(A, M, 0.0, flat_b, goal, _MOST_CG_ITERATIONS, True, control)
    else:
        x = _factored_inverse(X, curvatures, fit_intercept, parallel).multiply(flat_b, True)
    return x.reshape(b.shape)
