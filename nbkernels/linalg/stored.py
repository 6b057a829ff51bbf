"""Products with a matrix held in memory, in float64 whatever its float type.

They run on the package's threads rather than BLAS's: two pools that take turns in one loop each
spin while the other works.
"""

from dataclasses import dataclass

import numpy as np

from nbkernels._compile.block_routines import BlockRoutines, block_routines
from nbkernels._compile.options import jit, replaceable
from nbkernels._compile.pointers import address, call, read_real
from nbkernels._compile.records import Record
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Bytes, Doubles, Floats, Integers

_ROWS = 8  # Rows read together, and kept in cache while they meet every vector.
_ROWS_PER_TASK = 32
_COLUMNS_PER_TASK = 2048
_THREADED_ENTRIES = 1 << 17
COST_PER_BYTE = 5.0  # Of reading memory, in float32 vector operations per lane.


@worker
def _forward_tasks(queue: Queue, matrix: "Stored", vectors: Doubles, out: Doubles) -> int:
    n, m = matrix.n_rows, matrix.n_columns
    for task in queue:
        bottom = min((task + 1) * _ROWS_PER_TASK, n)
        for i in range(task * _ROWS_PER_TASK, bottom, _ROWS):
            block = matrix.place(i, 0), m, min(_ROWS, bottom - i), m
            for r in range(len(vectors)):
                v, sums = address(vectors) + 8 * r * m, address(out) + 8 * (r * n + i)
                call(matrix.routines.forward, block + (v, sums, 0, 0))
    return 0


@worker
def _backward_tasks(queue: Queue, matrix: "Stored", vectors: Doubles, out: Doubles) -> int:
    n, m = matrix.n_rows, matrix.n_columns
    for task in queue:
        j = task * _COLUMNS_PER_TASK
        for i in range(0, n, _ROWS):
            block = matrix.place(i, j), m, min(_ROWS, n - i), min(_COLUMNS_PER_TASK, m - j)
            for r in range(len(vectors)):
                u, sums = address(vectors) + 8 * (r * n + i), address(out) + 8 * (r * m + j)
                call(matrix.routines.backward, block + (0, 0, u, sums))
    return 0


@dataclass(frozen=True, eq=False)
class Stored(Record):
    """A C-ordered matrix as bytes, so that its users compile once for both float types."""

    data: Bytes
    n_rows: int
    n_columns: int
    itemsize: int
    routines: BlockRoutines

    def place(self, i: int, j: int) -> int:
        """The address of an entry."""
        return address(self.data) + (i * self.n_columns + j) * self.itemsize


@replaceable
def stored(matrix: Floats) -> Stored:
    """A view of a C-ordered matrix."""
    n, m = matrix.shape
    routines = block_routines(matrix.dtype, np.float64)
    return Stored(matrix.reshape(n * m).view(np.uint8), n, m, matrix.itemsize, routines)


@jit
def multiply(matrix: Stored, transposed: bool, vectors: Doubles, parallel: bool) -> Doubles:
    """The matrix, or its transpose, times each row of `vectors`."""
    n, m = matrix.n_rows, matrix.n_columns
    out = np.zeros((len(vectors), m if transposed else n))
    threaded = parallel and n * m > _THREADED_ENTRIES
    if transposed:
        spread(_backward_tasks, 0, -(-m // _COLUMNS_PER_TASK), (matrix, vectors, out), threaded)
    else:
        spread(_forward_tasks, 0, -(-n // _ROWS_PER_TASK), (matrix, vectors, out), threaded)
    return out


@jit
def gather(matrix: Stored, rows: Integers, columns: Integers, out: Floats) -> None:
    """`out = matrix[rows][:, columns]`."""
    for i in range(len(rows)):
        for j in range(len(columns)):
            out[i, j] = read_real(matrix.place(rows[i], columns[j]), matrix.itemsize)


@jit
def diagonal(matrix: Stored) -> Doubles:
    """The diagonal of a square matrix."""
    out = np.empty(matrix.n_rows)
    for i in range(len(out)):
        out[i] = read_real(matrix.place(i, i), matrix.itemsize)
    return out


@worker
def _combine_tasks(
    queue: Queue, matrix: Stored, rows: Integers, weights: Doubles, out: Doubles
) -> int:
    for task in queue:
        j = task * _COLUMNS_PER_TASK
        columns, sums = min(_COLUMNS_PER_TASK, len(out) - j), address(out) + 8 * j
        for k in range(len(rows)):
            row = matrix.place(rows[k], j), 0, 1, columns
            call(matrix.routines.backward, row + (0, 0, address(weights) + 8 * k, sums))
    return 0


@jit
def combine_rows(matrix: Stored, rows: Integers, weights: Doubles, parallel: bool) -> Doubles:
    """`weights @ matrix[rows]`."""
    out = np.zeros(matrix.n_columns)
    threaded = parallel and len(rows) * len(out) > _THREADED_ENTRIES
    job = matrix, rows, weights, out
    spread(_combine_tasks, 0, -(-len(out) // _COLUMNS_PER_TASK), job, threaded)
    return out


@worker
def _row_tasks(queue: Queue, matrix: Stored, rows: Integers, vectors: Doubles, out: Doubles) -> int:
    n, m = len(rows), matrix.n_columns
    for k in queue:
        for r in range(len(vectors)):
            v, total = address(vectors) + 8 * r * m, address(out) + 8 * (r * n + k)
            call(matrix.routines.forward, (matrix.place(rows[k], 0), m, 1, m, v, total, 0, 0))
    return 0


@jit
def multiply_rows(matrix: Stored, rows: Integers, vectors: Doubles, parallel: bool) -> Doubles:
    """`matrix[rows]` times each row of `vectors`."""
    out = np.zeros((len(vectors), len(rows)))
    threaded = parallel and len(rows) * matrix.n_columns > _THREADED_ENTRIES
    spread(_row_tasks, 0, len(rows), (matrix, rows, vectors, out), threaded)
    return out
