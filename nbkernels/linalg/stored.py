"""Products with a matrix held in memory, in float64 whatever its float type.

They run on the package's threads rather than BLAS's: two pools that take turns in one loop each
spin while the other works.

All of them call two generated routines on blocks of the matrix. A block is given by its address,
its stride, and its numbers of rows and of columns. Each routine then takes four addresses:

    forward(block, v, sums, unused, unused)     sums += block @ v
    backward(block, unused, unused, u, sums)    sums += u @ block

Each entry of a product is summed by one task, so the result does not depend on the threads.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nbkernels import linalg
from nbkernels._compile import (
    Queue,
    Record,
    address,
    call,
    jitable,
    njit,
    parallel_for,
    read_real,
    worker,
)
from nbkernels._inputs import Bytes, Doubles, Floats, Integers, backend_for

if TYPE_CHECKING:
    from nbkernels._compile.simd.block_routines import BlockRoutines
from nbkernels.linalg.vectors import array_expression

COST_PER_BYTE = 5.0  # Of reading memory, in float32 vector operations per lane.
_BLOCK_ROWS = 8  # Rows read together, and kept in cache while they meet every vector.
_ROWS_PER_TASK = 32  # Taller tasks visit the queue less often, and balance the threads worse.
_COLUMNS_PER_TASK = 2048  # Long runs to read from each row, whose sums still stay in cache.
_THREADED_ENTRIES = 1 << 17  # A product with fewer entries does not repay waking the threads.
_DOUBLE_BYTES = 8
_UNUSED = 0  # In place of an address that a routine ignores.


@dataclass(frozen=True, eq=False)
class Stored(Record):
    """A C-ordered matrix as bytes, so that its users compile once for both float types.

    Attributes:
        data: The entries, row after row.
        n_rows: The number of rows.
        n_columns: The number of columns.
        itemsize: The bytes in an entry: 4 or 8.
        routines: The generated routines for that float type.
    """

    data: Bytes
    n_rows: int
    n_columns: int
    itemsize: int
    routines: "BlockRoutines"

    def place(self, i: int, j: int) -> int:
        """Return the address of entry [i, j]."""
        return address(self.data) + (i * self.n_columns + j) * self.itemsize


@jitable
def _stored(matrix: Floats) -> Stored:
    n, m = matrix.shape
    data = matrix.reshape(n * m).view(np.uint8)
    return Stored(data, n, m, matrix.itemsize, linalg.block_routines(matrix.dtype, np.float64))


@array_expression(_stored)
def stored(matrix: Floats) -> Stored:
    """Return a C-ordered matrix, without a copy, in the form that this module's functions take."""
    return cast(Stored, matrix)  # Another library's array needs no routines of ours.


@njit
def gather(matrix: Stored, rows: Integers, columns: Integers, out: Floats) -> None:
    """Write `matrix[rows][:, columns]` to `out`."""
    for i in range(len(rows)):
        for j in range(len(columns)):
            out[i, j] = read_real(matrix.place(rows[i], columns[j]), matrix.itemsize)


@njit(hot=False)
def diagonal(matrix: Stored) -> Doubles:
    """Return a new array with the diagonal of a square matrix."""
    out = np.empty(matrix.n_rows)
    for i in range(len(out)):
        out[i] = read_real(matrix.place(i, i), matrix.itemsize)
    return out


@worker
def _forward_tasks(queue: Queue, matrix: Stored, vectors: Doubles, out: Doubles) -> int:
    """For each task, add the products of a band of rows with the vectors to `out`."""
    n = matrix.n_rows
    m = matrix.n_columns
    for task in queue:
        top = task * _ROWS_PER_TASK
        bottom = min(top + _ROWS_PER_TASK, n)
        for i in range(top, bottom, _BLOCK_ROWS):
            height = min(_BLOCK_ROWS, bottom - i)
            block = (matrix.place(i, 0), m, height, m)
            for r in range(len(vectors)):
                v = address(vectors) + _DOUBLE_BYTES * r * m
                sums = address(out) + _DOUBLE_BYTES * (r * n + i)
                call(matrix.routines.forward, block + (v, sums, _UNUSED, _UNUSED))
    return 0


@worker
def _backward_tasks(queue: Queue, matrix: Stored, vectors: Doubles, out: Doubles) -> int:
    """For each task, add the products of the vectors with a band of columns to `out`."""
    n = matrix.n_rows
    m = matrix.n_columns
    for task in queue:
        j = task * _COLUMNS_PER_TASK
        width = min(_COLUMNS_PER_TASK, m - j)
        for i in range(0, n, _BLOCK_ROWS):
            height = min(_BLOCK_ROWS, n - i)
            block = (matrix.place(i, j), m, height, width)
            for r in range(len(vectors)):
                u = address(vectors) + _DOUBLE_BYTES * (r * n + i)
                sums = address(out) + _DOUBLE_BYTES * (r * m + j)
                call(matrix.routines.backward, block + (_UNUSED, _UNUSED, u, sums))
    return 0


@njit(hot=False)
def _multiply(matrix: Stored, transposed: bool, vectors: Doubles, parallel: bool) -> Doubles:
    n = matrix.n_rows
    m = matrix.n_columns
    out = np.zeros((len(vectors), m if transposed else n))
    threaded = parallel and n * m > _THREADED_ENTRIES
    job = (matrix, vectors, out)
    if transposed:
        n_tasks = (m + _COLUMNS_PER_TASK - 1) // _COLUMNS_PER_TASK
        parallel_for(_backward_tasks, 0, n_tasks, job, threaded)
    else:
        n_tasks = (n + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
        parallel_for(_forward_tasks, 0, n_tasks, job, threaded)
    return out


@array_expression(_multiply)
def multiply(matrix: Any, transposed: bool, vectors: Doubles, parallel: bool) -> Doubles:
    """Return the `stored` matrix, or its transpose, times each row of `vectors`."""
    # Woodbury's identity cancels, and so needs float64.
    return backend_for(matrix).multiply_in_float64(matrix, transposed, vectors)


@worker
def _combine_tasks(
    queue: Queue, matrix: Stored, rows: Integers, weights: Doubles, out: Doubles
) -> int:
    """For each task, add the weighted rows to `out`, on one band of columns."""
    for task in queue:
        j = task * _COLUMNS_PER_TASK
        width = min(_COLUMNS_PER_TASK, len(out) - j)
        sums = address(out) + _DOUBLE_BYTES * j
        for k in range(len(rows)):
            one_row = (matrix.place(rows[k], j), matrix.n_columns, 1, width)
            u = address(weights) + _DOUBLE_BYTES * k
            call(matrix.routines.backward, one_row + (_UNUSED, _UNUSED, u, sums))
    return 0


@njit
def combine_rows(matrix: Stored, rows: Integers, weights: Doubles, parallel: bool) -> Doubles:
    """Return `weights @ matrix[rows]`, for one vector of weights."""
    m = matrix.n_columns
    out = np.zeros(m)
    threaded = parallel and len(rows) * m > _THREADED_ENTRIES
    n_tasks = (m + _COLUMNS_PER_TASK - 1) // _COLUMNS_PER_TASK
    parallel_for(_combine_tasks, 0, n_tasks, (matrix, rows, weights, out), threaded)
    return out


@worker
def _row_tasks(queue: Queue, matrix: Stored, rows: Integers, vectors: Doubles, out: Doubles) -> int:
    """For each task k, add the products of row `rows[k]` with the vectors to `out`."""
    n = len(rows)
    m = matrix.n_columns
    for k in queue:
        one_row = (matrix.place(rows[k], 0), m, 1, m)
        for r in range(len(vectors)):
            v = address(vectors) + _DOUBLE_BYTES * r * m
            sums = address(out) + _DOUBLE_BYTES * (r * n + k)
            call(matrix.routines.forward, one_row + (v, sums, _UNUSED, _UNUSED))
    return 0


@njit
def multiply_rows(matrix: Stored, rows: Integers, vectors: Doubles, parallel: bool) -> Doubles:
    """Return `matrix[rows]` times each row of `vectors`."""
    out = np.zeros((len(vectors), len(rows)))
    threaded = parallel and len(rows) * matrix.n_columns > _THREADED_ENTRIES
    parallel_for(_row_tasks, 0, len(rows), (matrix, rows, vectors, out), threaded)
    return out
