"""A sparse symmetric matrix: the Gram matrix of a compactly supported kernel.

It is solved by conjugate gradients, preconditioned by a factorised sparse approximate inverse G' G
(Kolotilina and Yeremin, 1993). Row i of G is the last row of the inverse Cholesky factor of a small
block: that of i and its strongest earlier neighbours. Unlike an incomplete factorisation, it cannot
break down.

Cost: two operations for each non-zero in a product; about 250 bytes a row for G.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.options import jit_sums, jitable
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.slices import run_in_slices
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.rows import SparseRows, as_sparse_doubles
from nbkernels.linalg import cg
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.structured import NEGATIVE, Limits, Outcome, Structured, continued
from nbkernels.linalg.vectors import dots
from nbkernels.linalg.weighted import WeightedGram
from nbkernels.operators.linear_map import row_products

_BLOCK = 20  # A row and its neighbours.
_ROWS_PER_TASK = 512
_LEAST_PIVOT = 1e-10  # Of the diagonal entry.


@dataclass(frozen=True, eq=False)
class ApproximateInverse(Operator):
    """G' G. Each row of G has `values` at `columns`."""

    size: int
    columns: Any
    values: Doubles

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return _both_ways(self.columns, self.values, vectors)


@jit_sums
def _both_ways(columns: Any, values: Doubles, vectors: Doubles) -> Doubles:
    out = np.zeros(vectors.shape)
    for r in range(len(vectors)):
        for i in range(len(values)):
            total = 0.0
            for k in range(values.shape[1]):
                total += values[i, k] * vectors[r, columns[i, k]]
            for k in range(values.shape[1]):
                out[r, columns[i, k]] += total * values[i, k]
    return out


@jitable
def _strongest(A: SparseRows, i: int, roots: Doubles, chosen: Any, sizes: Doubles) -> int:
    """Write row i's strongest earlier neighbours to `chosen`, then i itself; give their count."""
    (columns, values), count = A.entries(i), 0
    for e in range(len(columns)):
        size = abs(values[e]) * roots[columns[e]]
        if columns[e] < i and size > (sizes[count - 1] if count == _BLOCK - 1 else 0.0):
            k, count = min(count, _BLOCK - 2), min(count + 1, _BLOCK - 1)
            while k and sizes[k - 1] < size:
                chosen[k], sizes[k], k = chosen[k - 1], sizes[k - 1], k - 1
            chosen[k], sizes[k] = columns[e], size
    chosen[count] = i
    return count + 1


@jit_sums
def _last_inverse_row(block: Doubles, count: int, out: Doubles) -> None:
    for a in range(count):
        own = abs(block[a, a])
        for c in range(a + 1):
            entry = block[a, c]
            for k in range(c):
                entry -= block[a, k] * block[c, k]
            if c < a:
                block[a, c] = entry * block[c, c]
            else:  # Kept as its reciprocal.
                block[a, a] = 1 / math.sqrt(max(entry, _LEAST_PIVOT * own) or 1.0)
    out[count - 1] = 1.0
    for a in range(count - 1, -1, -1):
        out[a] *= block[a, a]
        for k in range(a):
            out[k] -= out[a] * block[a, k]


@worker
def _tasks(
    queue: Queue, matrix: SparseRows, roots: Doubles, lam: float, columns: Any, values: Doubles
) -> int:
    A, places = borrowed(matrix), np.zeros(len(roots), np.uint8)  # In the block, from 1.
    sizes, row, block = np.empty(_BLOCK), np.empty(_BLOCK + 1), np.empty((_BLOCK, _BLOCK))
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, A.count)):
            chosen = columns[i]
            count = _strongest(A, i, roots, chosen, sizes)
            for a in range(count):
                places[chosen[a]] = a + 1
            for a in range(count):
                row.fill(0.0)
                others, entries = A.entries(chosen[a])
                for e in range(len(others)):
                    row[places[np.uint32(others[e])]] = entries[e]
                for c in range(a + 1):
                    block[a, c] = roots[chosen[a]] * row[c + 1] * roots[chosen[c]]
                block[a, a] += lam
            for a in range(count):
                places[chosen[a]] = 0
            _last_inverse_row(block, count, values[i])
    return 0


@jitable
def _approximate_inverse(A: SparseRows, roots: Doubles, lam: float, parallel: bool) -> Operator:
    require_memory(12.0 * _BLOCK * A.count, "The sparse preconditioner", "")
    columns, values = np.zeros((A.count, _BLOCK), np.uint32), np.zeros((A.count, _BLOCK))
    job = A, roots, lam, columns, values
    if run_in_slices(_tasks, -(-A.count // _ROWS_PER_TASK), 16, job, parallel):
        raise MemoryError("memory ran out in the sparse preconditioner")
    return ApproximateInverse(A.count, columns, values)


@dataclass(frozen=True, eq=False, init=False)
class SparseSymmetric(Structured):
    """A SciPy sparse `matrix` that holds both triangles; in compiled code, its `sparse_rows`."""

    size: int
    _rows: SparseRows

    def __init__(self, matrix: Any) -> None:
        self._assign(self._fields_from(matrix))

    @staticmethod
    @jitable
    def _fields_from(matrix: Any) -> tuple[int, SparseRows]:
        A = as_sparse_doubles(matrix, "matrix")
        if A.count != A.width or A.count == 0:
            raise InputError("matrix must be square, not {} x {}", A.count, A.width)
        probes: Integers = np.arange(2 * A.count).reshape(2, A.count)
        waves = np.sin(probes**1.5)
        products = row_products(A, waves, False)
        one_way, other = dots(products, waves[::-1].copy())
        if abs(one_way - other) > NEGATIVE * math.sqrt(dots(products, products).sum()):
            raise InputError("matrix is not symmetric")
        return A.count, A

    def op_method(self) -> str:
        return "sparse"

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return row_products(self._rows, vectors, parallel)

    def op_solve(self, roots: Doubles, lam: float, b: Doubles, limits: Limits) -> Outcome:
        inverse = _approximate_inverse(self._rows, roots, lam, limits.parallel)
        A = WeightedGram(self.size, self, roots)
        outcome = cg.iterate(A, inverse, lam, b, np.zeros(b.shape), False, limits)
        values = self._rows.values
        if outcome.curvature < 0 and len(values):
            largest = max(values.max(), -values.min()) * roots.max() ** 2
            if outcome.curvature < -100 * NEGATIVE * largest:
                raise IndefiniteError("the sparse matrix")
        return continued(outcome, outcome.x, 0)
