"""A sparse symmetric matrix: the Gram matrix of a compactly supported kernel.

M = R A R + lam I is solved by conjugate gradients, preconditioned by a factorised sparse
approximate inverse G' G (Kolotilina and Yeremin, 1993).

G is lower triangular. For its row i, take the small block of M on i and on the earlier rows to
which i is most strongly coupled. Row i of G is the last row of the inverse of that block's Cholesky
factor. Unlike an incomplete factorisation this cannot break down, and the rows are independent.

Cost: two operations for each non-zero in a product; about 250 bytes a row for G.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    REORDER_SUMS,
    IndefiniteError,
    InputError,
    Queue,
    borrowed,
    jitable,
    njit,
    run_in_slices,
    worker,
)
from nbkernels._inputs import Doubles, Integers, SparseRows, as_sparse_doubles, require_memory
from nbkernels._iteration import Control, Result
from nbkernels.linalg.cg import conjugate_gradients
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.products import row_dots
from nbkernels.linalg.refinement import NEGATIVE, Structured, continued
from nbkernels.linalg.vectors import dots
from nbkernels.linalg.weighted import WeightedOperator

# The non-zeros in a row of G. More would save iterations, but a row costs the cube of this to make.
_BLOCK = 20
_NEIGHBOURS = _BLOCK - 1
_LEAST_PIVOT = 1e-10  # As a share of the diagonal entry. It keeps G finite if a block is singular.
_ENTRY_BYTES = 12.0  # A non-zero of G is a float64 value and a uint32 column.
_ROWS_PER_TASK = 512  # Enough to outweigh the drawing of a task.
_FIRST_SLICE = 16  # Tasks before Python's first chance to answer Ctrl-C.
# A curvature below minus this share of the largest entry shows an indefinite matrix. It is looser
# than `NEGATIVE`, because that entry may be far below the largest eigenvalue.
_INDEFINITE = 100 * NEGATIVE
# The test of symmetry probes with sin(k ** this), for k = 0, 1, 2... The frequency of that sequence
# keeps rising, so it passes for noise with no random generator. Plain sin(k) has one frequency.
_PROBE_POWER = 1.5


@jitable
def _choose_block(A: SparseRows, i: int, roots: Doubles, chosen: Any, strengths: Doubles) -> int:
    """Write row i's strongest earlier neighbours to `chosen`, and then i. Returns their number.

    `strengths` is scratch space, in which they are kept sorted by insertion, the strongest first.
    """
    columns, values = A.entries(i)
    count = 0
    for e in range(len(columns)):
        strength = abs(values[e]) * roots[columns[e]]
        to_beat = strengths[count - 1] if count == _NEIGHBOURS else 0.0
        if columns[e] < i and strength > to_beat:
            count = min(count + 1, _NEIGHBOURS)
            k = count - 1
            while k > 0 and strengths[k - 1] < strength:
                chosen[k] = chosen[k - 1]
                strengths[k] = strengths[k - 1]
                k -= 1
            chosen[k] = columns[e]
            strengths[k] = strength
    chosen[count] = i
    return count + 1


@njit(fastmath=REORDER_SUMS)
def _last_inverse_row(block: Doubles, count: int, out: Doubles) -> None:
    """Write the last row of inv(L) to `out`, which must come in as zeros.

    L L' is the leading count x count part of `block`, whose lower triangle this overwrites.
    """
    # Cholesky's factorisation, by rows. The diagonal is kept as its reciprocal.
    for a in range(count):
        least_pivot = _LEAST_PIVOT * abs(block[a, a])
        for c in range(a + 1):
            entry = block[a, c]
            for k in range(c):
                entry -= block[a, k] * block[c, k]
            if c < a:
                block[a, c] = entry * block[c, c]
            else:
                pivot = max(entry, least_pivot)
                block[a, a] = 1 / math.sqrt(pivot) if pivot != 0 else 1.0

    # Back substitution, for L' out = (0, ..., 0, 1).
    out[count - 1] = 1.0
    for a in range(count - 1, -1, -1):
        out[a] *= block[a, a]
        for k in range(a):
            out[k] -= out[a] * block[a, k]


@worker
def _factor_tasks(
    queue: Queue, shared_A: SparseRows, roots: Doubles, lam: float, columns: Any, values: Doubles
) -> int:
    """Write the `columns` and `values` of G, for each task's rows."""
    A = borrowed(shared_A)  # Avoids reference counting, by which threads slow each other.
    strengths = np.empty(_BLOCK)
    block = np.empty((_BLOCK, _BLOCK))
    # A column of A goes to this slot of `row`. Those outside the block all go to slot 0, which is
    # never read. That saves a branch.
    slots = np.zeros(len(roots), np.uint8)
    row = np.empty(_BLOCK + 1)
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, A.count)):
            chosen = columns[i]
            count = _choose_block(A, i, roots, chosen, strengths)
            for a in range(count):
                slots[chosen[a]] = a + 1
            for a in range(count):
                row.fill(0.0)
                others, entries = A.entries(chosen[a])
                for e in range(len(others)):
                    row[slots[np.uint32(others[e])]] = entries[e]
                for c in range(a + 1):
                    block[a, c] = roots[chosen[a]] * row[c + 1] * roots[chosen[c]]
                block[a, a] += lam
            for a in range(count):
                slots[chosen[a]] = 0
            _last_inverse_row(block, count, values[i])
    return 0


@njit(fastmath=REORDER_SUMS)
def _multiply_by_both_factors(columns: Any, values: Doubles, vectors: Doubles) -> Doubles:
    """Return G' G times each row of `vectors`, in one pass over G for each."""
    out = np.zeros(vectors.shape)
    for r in range(len(vectors)):
        for i in range(len(values)):
            total = 0.0
            for k in range(values.shape[1]):
                total += values[i, k] * vectors[r, columns[i, k]]
            for k in range(values.shape[1]):
                out[r, columns[i, k]] += total * values[i, k]
    return out


@dataclass(frozen=True, eq=False)
class ApproximateInverse(Operator):
    """G' G. Row i of G has `values[i]` at `columns[i]`. Short rows are padded with zeros."""

    size: int
    columns: Any
    values: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return _multiply_by_both_factors(self.columns, self.values, vectors)


@jitable
def _approximate_inverse(A: SparseRows, roots: Doubles, lam: float, parallel: bool) -> Operator:
    """Make the preconditioner of R A R + lam I."""
    n = A.count
    require_memory(_ENTRY_BYTES * _BLOCK * n, "The sparse preconditioner", "")
    columns = np.zeros((n, _BLOCK), np.uint32)
    values = np.zeros((n, _BLOCK))
    n_tasks = -(-n // _ROWS_PER_TASK)
    job = (A, roots, lam, columns, values)
    if run_in_slices(_factor_tasks, n_tasks, _FIRST_SLICE, job, parallel):
        raise MemoryError("memory ran out in the sparse preconditioner")
    return ApproximateInverse(n, columns, values)


@dataclass(frozen=True, eq=False, init=False)
class SparseSymmetric(Structured):
    """A sparse symmetric matrix.

    `solve_cg` solves it with a sparse approximate inverse as the preconditioner.

    Args:
        matrix: A square SciPy sparse matrix that holds both triangles. In compiled code, pass its
            `sparse_rows`.

    Attributes:
        size: The number of rows and of columns.
        parallel: Whether its products use threads. Each function that takes the operator sets this
            from its own `parallel` argument.
    """

    size: int
    _rows: SparseRows
    parallel: bool

    def __init__(self, matrix: Any) -> None:
        self._assign(self._fields_from(matrix))

    @staticmethod
    @jitable
    def _fields_from(matrix: Any) -> tuple[int, SparseRows, bool]:
        A = as_sparse_doubles(matrix, "matrix")
        if A.count != A.width or A.count == 0:
            raise InputError("matrix must be square, not {} x {}", A.count, A.width)

        # Test that v' A u = u' A v for two fixed, irregular vectors. That needs no transpose.
        indices: Integers = np.arange(2 * A.count).reshape(2, A.count)
        probes = np.sin(indices**_PROBE_POWER)
        products = row_dots(A, probes, False)
        vAu, uAv = dots(products, probes[::-1].copy())
        if abs(vAu - uAv) > NEGATIVE * math.sqrt(dots(products, products).sum()):
            raise InputError("matrix is not symmetric")
        parallel = True
        return A.count, A, parallel

    def method_name(self) -> str:
        return "sparse"

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return row_dots(self._rows, vectors, self.parallel)

    def solve(self, roots: Doubles, lam: float, b: Doubles, control: Control) -> Result:
        preconditioner = _approximate_inverse(self._rows, roots, lam, self.parallel)
        weighted = WeightedOperator(self.size, self, roots)
        result = conjugate_gradients(weighted, preconditioner, lam, b, np.zeros(b.shape), control)
        values = self._rows.values
        if result.curvature < 0 and len(values) > 0:
            largest_entry = max(values.max(), -values.min()) * roots.max() ** 2
            if result.curvature < -_INDEFINITE * largest_entry:
                raise IndefiniteError("the sparse matrix")
        return continued(result, result.x, 0)  # Without the curvature, which is judged here.
