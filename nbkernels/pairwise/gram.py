"""The Gram matrix K[i, j] = k(X[i], Y[j]), and its diagonal.

Prepare: whatever the kernel's formula needs of one point alone, its *features*, is computed once.
    The result is a `TiledGram`, whose `fill` writes any block of K. That is the inner loop:
    generated vector code, which works in *tiles* that fit the registers (see `dense_tiles.py`).
Cut: K is cut into rectangles, which the threads take from a queue (see `scheduling.py`). A thread
    goes through its rectangle one *group* of columns at a time, as many as keep their features in
    the cache, and calls `fill` for each. That loop is `_fill_tasks`.
Mirror: for X against itself the rectangles are squares, and only one of each pair (I, J) and
    (J, I) is computed. It is made in *strips*, a few rows of one group, and each strip is copied
    to its place and transposed while it is in the cache. A square on the diagonal is computed
    whole, and its lower triangle is copied over the upper. So K is exactly symmetric.

If the output is not C-ordered, or a value might overflow its float type, K is instead computed in
float64 and copied out, one *band* of whole rows at a time. For X against itself this path computes
every entry, and then stores the lower triangle in both halves.

A few rows against very many go to `lopsided.py`.

Generated code and worker threads cannot raise. They return a *fault*, which is 0 or the code of an
error (`_compile/faults.py`), and their caller raises it as a `KernelInputError`. Nor can compiled
code answer Ctrl-C, so Python runs a long loop in *slices*: compiled calls of about 0.2 s each.

Cost: n m kernel values, or about half of that when mirrored. Bands always cost n m.
"""

from typing import Any

import numpy as np

from nbkernels import pairwise
from nbkernels._compile import (
    FAULT_KINDS,
    InputError,
    KernelInputError,
    Queue,
    address,
    aligned_bytes,
    call,
    entry_point,
    is_array,
    is_number,
    jitable,
    njit,
    parallel_for,
    present,
    shortcut,
    slices,
    worker,
)
from nbkernels._compile.formula.routines import CompiledKernel
from nbkernels._inputs import (
    Bytes,
    Doubles,
    Floats,
    Rows,
    as_doubles,
    as_rows,
    checked_out,
    compact_if_wide,
    float_type,
    is_same,
    narrowed,
    on_any_backend,
    pairs_tables,
    require_memory,
    unchecked_floats,
    unchecked_shape,
)
from nbkernels.kernels.base import Kernel, is_formula
from nbkernels.pairwise.float_range import OUT_OF_RANGE, may_leave_range, refuse_out_of_range
from nbkernels.pairwise.scheduling import SMALL_ROWS, Schedule, schedule
from nbkernels.pairwise.tiled import (
    ROW_PADDING,
    TiledGram,
    as_row_pair,
    chunk_height,
    compile_kernel,
    is_lopsided,
    tile_columns,
)

NEVER_STORED = "`matvec` multiplies by it without storing it."
# The rows of a mirrored strip: whole tiles, and whole squares for the transposition in registers.
_MIRROR_ROWS = 24
_WRITE_COST = 16.0  # The cost of writing an entry to memory, in the units of `TiledGram.cost`.
_BAND_ENTRIES = 1 << 20  # A band is large enough to share among threads, and takes only 8 MB.
_FIRST_SLICE_ROWS = 4096  # Values of the diagonal before Python first checks for Ctrl-C.


@jitable
def _fill_and_mirror(
    tiles: TiledGram,
    workspace: Any,
    top: int,
    bottom: int,
    j: int,
    n_columns: int,
    strip: Bytes,
    mirror: Bytes,
    out: int,
) -> int:
    """Write K[top:bottom, j : j + n_columns] and its transpose to the matrix at address `out`.

    The block passes through `strip`, and its transpose collects in `mirror`. Neither destination
    is in the cache, so both are written by streaming stores. Returns a fault, or 0.
    """
    itemsize = tiles.compiled().itemsize
    routines = tiles.compiled().blocks
    out_stride = tiles.n_columns
    strip_stride = tiles.group() + ROW_PADDING
    mirror_stride = bottom - top + ROW_PADDING
    for i in range(top, bottom, _MIRROR_ROWS):
        n_rows = min(_MIRROR_ROWS, bottom - i)
        fault = tiles.fill(workspace, i, n_rows, j, n_columns, address(strip), strip_stride)
        if fault:
            return fault
        in_out = out + (i * out_stride + j) * itemsize
        in_mirror = address(mirror) + (i - top) * itemsize
        call(routines.stream, (strip, strip_stride, n_rows, n_columns, in_out, out_stride))
        call(routines.transpose, (strip, strip_stride, n_rows, n_columns, in_mirror, mirror_stride))
    opposite = out + (j * out_stride + top) * itemsize
    height = bottom - top
    return call(routines.stream, (mirror, mirror_stride, n_columns, height, opposite, out_stride))


@worker
def _fill_tasks(queue: Queue, tiles: TiledGram, plan: Schedule, out: int) -> int:
    """Write each task's rectangle, and any mirror image of it, to the matrix at address `out`."""
    workspace = tiles.workspace()
    group = tiles.group()
    stride = tiles.n_columns
    itemsize = tiles.compiled().itemsize
    transpose = tiles.compiled().blocks.transpose
    strip_entries = _MIRROR_ROWS * (group + ROW_PADDING) if plan.symmetric else 0
    mirror_entries = group * (plan.height + ROW_PADDING) if plan.symmetric else 0
    strip = np.empty(strip_entries * itemsize, np.uint8)
    mirror = np.empty(mirror_entries * itemsize, np.uint8)
    for task in queue:
        top, bottom, left, right = plan.rectangle(task)
        for j in range(left, right, group):
            n_columns = min(group, right - j)
            tiles.select(workspace, j, n_columns)
            if plan.symmetric and top != left:
                fault = _fill_and_mirror(
                    tiles, workspace, top, bottom, j, n_columns, strip, mirror, out
                )
            else:
                corner = out + (top * stride + j) * itemsize
                fault = tiles.fill(workspace, top, bottom - top, j, n_columns, corner, stride)
            if fault:
                return fault
        if plan.symmetric and top == left:
            # The two triangles could have rounded differently, so K[left:i, i] = K[i, left:i].
            for i in range(top, bottom):
                row = out + (i * stride + left) * itemsize
                column = out + (left * stride + i) * itemsize
                call(transpose, (row, stride, 1, i - left, column, stride))
    return 0


@njit(hot=False)
def _fill_slice(tiles: TiledGram, plan: Schedule, first: int, last: int, out: int) -> int:
    """Run the tasks from `first` to `last` on the threads. Returns a fault, or 0."""
    job = (tiles, plan, np.int64(out))
    return parallel_for(_fill_tasks, first, last, job, plan.threaded)


@jitable(cache=True)
def fill(tiles: TiledGram, symmetric: bool, out: Floats, parallel: bool) -> None:
    """Overwrite `out` with the whole matrix. It must be C-ordered, of K's shape and float type.

    `symmetric` promises that the rows and the columns are the same points. Only one of each pair of
    squares (I, J) and (J, I) is then computed, and the other is written as its transpose.
    """
    plan = schedule(tiles, symmetric, _WRITE_COST, parallel)
    for first, last in slices(plan.tasks, plan.first_slice):
        fault = _fill_slice(tiles, plan, first, last, out.ctypes.data)
        if fault:
            raise KernelInputError("X or Y", fault, False)  # False: the fault names no row.


@jitable
def new_matrix(n: int, m: int, dtype: Any) -> Floats:
    """Allocate an n x m matrix on a cache line, or raise at once if memory cannot hold it."""
    itemsize = np.empty(0, dtype).itemsize
    require_memory(float(n) * m * itemsize, "The Gram matrix", NEVER_STORED)
    return aligned_bytes(n * m * itemsize).view(dtype).reshape(n, m)


@jitable
def band_height(columns: TiledGram) -> int:
    """Return how many whole rows of a Gram matrix to compute at a time into a buffer."""
    rows_that_fit = max(_BAND_ENTRIES // columns.n_columns, _MIRROR_ROWS)
    return min(rows_that_fit, chunk_height(columns))


@njit
def store_band(band: Floats, out: Floats, top: int, symmetric: bool, checked: bool) -> None:
    """Copy `band` to the rows of `out` from `top` on, whatever the layout and type of `out`.

    If `symmetric`, only the lower triangle is read, and it is written to both halves. If `checked`,
    a value that is not finite in the type of `out` raises an error.
    """
    for r in range(len(band)):
        i = top + r
        n_columns = i + 1 if symmetric else band.shape[1]
        for j in range(n_columns):
            out[i, j] = band[r, j]
            if symmetric:
                out[j, i] = band[r, j]
            if checked and not np.isfinite(out[i, j]):
                raise InputError(OUT_OF_RANGE, i, 8 * out.itemsize)


@jitable(cache=True)
def _fill_by_bands(
    columns: TiledGram, X: Rows, symmetric: bool, out: Floats, checked: bool, parallel: bool
) -> None:
    """Overwrite `out` with the matrix of X against float64 columns, through a buffer."""
    height = band_height(columns)
    for top in range(0, X.count, height):
        bottom = min(top + height, X.count)
        band = np.empty((bottom - top, columns.n_columns))
        tiles = columns.with_rows(X, top, bottom, "X", parallel)
        fill(tiles, symmetric=False, out=band, parallel=parallel)
        store_band(band, out, top, symmetric, checked)


@jitable
def _gram(kernel: Kernel, X: Rows, Y: Rows, symmetric: bool, out: Any, parallel: bool) -> Floats:
    """Return the Gram matrix of rows from `as_row_pair`, in `out` unless that is None."""
    dtype = float_type(X, Y, Y)  # float32 only if both are. It always takes three operands.
    compiled = compile_kernel(kernel, Y, dtype)
    if out is None:
        K = new_matrix(X.count, Y.count, dtype)
    else:
        K = checked_out(out, (X.count, Y.count), dtype, X.values)
    if K.size == 0:
        return K
    if is_lopsided(X, Y) and pairwise.fill_lopsided(kernel._formula, X, Y, K, parallel):
        return K

    y_name = "X" if symmetric else "Y"
    is_extreme = may_leave_range(compiled, X, Y)
    if is_extreme or not K.flags.c_contiguous:
        in_float64 = compile_kernel(kernel, Y, np.float64)
        columns = tile_columns(in_float64, Y, y_name, parallel)
        _fill_by_bands(columns, X, symmetric, K, checked=is_extreme, parallel=parallel)
        return K

    columns = tile_columns(compiled, Y, y_name, parallel)
    # Mirroring needs all the rows at once. Otherwise X is prepared in chunks, to save memory.
    height = X.count if symmetric else chunk_height(columns)
    for top in range(0, X.count, height):
        bottom = min(top + height, X.count)
        tiles = columns.with_rows(X, top, bottom, "X", parallel)
        fill(tiles, symmetric, K[top:bottom], parallel)
    return K


@shortcut(
    SMALL_ROWS, kernel=is_formula, X=is_array(2), Y=is_array(2, optional=True), parallel=is_number
)
def _small(kernel: Kernel, X: Any, Y: Any) -> Any:
    compiled = pairwise.compile_small(kernel)
    rows = as_doubles(X)
    if Y is None:
        K = pairwise.small_gram(compiled, rows, rows, True)
        return None if K is None else narrowed(present(K), X, X, X)
    K = pairwise.small_gram(compiled, rows, as_doubles(Y), is_same(X, Y))
    return None if K is None else narrowed(present(K), X, Y, Y)


def _failed(X: Any, Y: Any, out: Any) -> Floats:
    if out is not None:
        out.fill(np.nan)
        return out
    Y = X if Y is None else Y
    dtype = float_type(unchecked_floats(X), unchecked_floats(Y), unchecked_floats(Y))
    return np.full((unchecked_shape(X)[0], unchecked_shape(Y)[0]), np.nan, dtype)


@entry_point(_failed, _small, is_compilable=True)
@pairs_tables
@on_any_backend
def gram(
    kernel: Kernel, X: Any, Y: Any = None, *, out: Any = None, parallel: bool = True
) -> Floats:
    """The matrix of `kernel.value(X[i], Y[j])`; without Y, the exactly symmetric one of X.

    Args:
        kernel: The kernel to evaluate.
        X: n points, as the rows of a dense or sparse matrix or of a DataFrame.
        Y: m points with the same columns as X. If it is None or X itself, the result is exactly
            symmetric. On the CPU that saves up to half of the kernel values, unless `out` is not
            C-ordered or a value might overflow the float type.
        out: An n x m array of the result's float type to overwrite, in place of a new one. It may
            be a memory map or a part of a larger matrix, and must not overlap X.
        parallel: Whether to use several threads. The result is the same either way.
        device: "cpu", or "cuda" to compute on a GPU. An array that is on a GPU implies "cuda".
            Compiled callers cannot pass it.

    Returns:
        The n x m matrix, which is `out` if that is given. It is float32 if X and Y both are, and
        float64 otherwise.

    Raises:
        MemoryError: The matrix does not fit in free memory. `matvec` multiplies by it without
            storing it.
    """
    if Y is None:
        rows = as_rows(X, "X")
        return _gram(kernel, rows, rows, symmetric=True, out=out, parallel=parallel)
    x_rows, y_rows = as_row_pair(X, Y)
    return _gram(kernel, x_rows, y_rows, symmetric=is_same(X, Y), out=out, parallel=parallel)


@njit(hot=False)
def _diagonal_slice(compiled: CompiledKernel, X: Rows, start: int, stop: int, out: Doubles) -> int:
    """Write k(X[i], X[i]) to `out[i]`, for i from `start` to `stop`.

    Returns 0, or the first row that fails and its fault, packed as `row * FAULT_KINDS + fault`.
    Every fault is below `FAULT_KINDS`, so `KernelInputError` can recover both.
    """
    row = np.zeros(X.width)
    support = np.empty(X.width, np.int64)
    for i in range(start, stop):
        X.load(i, row)
        n_nonzero = X.support(i, support, 0)
        arguments = (compiled.constants, row, row, X.width, support, n_nonzero, out[i:])
        fault = call(compiled.value, arguments)
        X.unload(i, row)
        if fault:
            return i * FAULT_KINDS + fault
    return 0


@jitable(cache=True)
def diagonal(compiled: CompiledKernel, X: Rows, name: str) -> Doubles:
    """Return k(x, x) for each row x, in float64. Error messages refer to X as `name`."""
    values = np.empty(X.count)
    rows = compact_if_wide(X) if compiled.is_compactable else X
    for start, stop in slices(X.count, _FIRST_SLICE_ROWS):
        fault = _diagonal_slice(compiled, rows, start, stop, values)
        if fault:
            raise KernelInputError(name, fault, True)  # True: the fault names its row.
    return values


@jitable
def gram_diagonal(kernel: Kernel, X: Any) -> Floats:
    """The diagonal of `gram(kernel, X)`, without the rest.

    Args:
        kernel: The kernel to evaluate.
        X: n points, as the rows of a dense or sparse matrix or of a DataFrame.

    Returns:
        The n values `kernel.value(X[i], X[i])`: float32 if X is, and float64 otherwise.
    """
    rows = as_rows(X, "X")
    dtype = float_type(rows, rows, rows)  # float32 only if X is. It always takes three operands.
    compiled = compile_kernel(kernel, rows, dtype)
    values = diagonal(compiled, rows, "X")
    if np.abs(values).sum() > np.finfo(dtype).max:  # Otherwise no single value can be too large.
        refuse_out_of_range(values.reshape(1, rows.count), compiled.itemsize)
    return values.astype(dtype)
