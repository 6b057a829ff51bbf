"""The Gram matrix K[i, j] = k(X[i], Y[j]), and its diagonal.

Cost: n m kernel values; half of that for X against itself, where the rest is mirrored.
"""

from typing import Any

import numpy as np

from nbkernels._compile.faults import FAULT_KINDS, InputError, KernelInputError
from nbkernels._compile.formula.routines import Program
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.pointers import address, aligned_bytes, call
from nbkernels._compile.slices import slices
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Bytes, Doubles, Floats
from nbkernels._inputs.fitted import pairs_tables
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.outputs import checked_out
from nbkernels._inputs.remote import anywhere
from nbkernels._inputs.rows import Rows, as_rows, float_type, is_same
from nbkernels.kernels.base import Kernel
from nbkernels.operators._blocks import (
    Blocks,
    check_widths,
    chunk_height,
    column_blocks,
    program_for,
)
from nbkernels.operators._schedule import Schedule, schedule
from nbkernels.operators.float_range import OUT_OF_RANGE, may_leave_range, refuse_out_of_range

NEVER_STORED = "`matvec` multiplies by it without storing it."
_STRIP = 24  # Rows mirrored at a time: whole tiles, and whole squares for the transposition.
_BAND_ENTRIES = 1 << 20
_PADDING = 16  # Keeps the rows of a buffer from competing for the same cache sets.


@jitable
def _fill_and_mirror(
    blocks: Blocks,
    workspace: Any,
    area: tuple[int, int, int, int],
    buffers: tuple[Bytes, Bytes],
    out: int,
) -> int:
    """Write a block and its transpose. Neither place is cached, so both are streamed to."""
    (top, bottom, j, columns), (strip, mirror) = area, buffers
    size, routines, stride = blocks.program().itemsize, blocks.program().blocks, blocks.n_columns
    height, width = bottom - top + _PADDING, blocks.group() + _PADDING
    for i in range(top, bottom, _STRIP):
        rows, turned = min(_STRIP, bottom - i), address(mirror) + (i - top) * size
        fault = blocks.fill(workspace, i, rows, j, columns, address(strip), width)
        if fault:
            return fault
        call(routines.stream, (strip, width, rows, columns, out + (i * stride + j) * size, stride))
        call(routines.transpose, (strip, width, rows, columns, turned, height))
    opposite = out + (j * stride + top) * size
    return call(routines.stream, (mirror, height, columns, bottom - top, opposite, stride))


@worker
def _fill_tasks(queue: Queue, blocks: Blocks, plan: Schedule, out: int) -> int:
    workspace, group, stride = blocks.workspace(), blocks.group(), blocks.n_columns
    size, transpose = blocks.program().itemsize, blocks.program().blocks.transpose
    strip = aligned_bytes(_STRIP * (group + _PADDING) * size * plan.symmetric)
    mirror = aligned_bytes(group * (plan.height + _PADDING) * size * plan.symmetric)
    for task in queue:
        top, bottom, left, right = plan.rectangle(task)
        for j in range(left, right, group):
            columns, place = min(group, right - j), out + (top * stride + j) * size
            blocks.select(workspace, j, columns)
            if plan.symmetric and top != left:
                area = top, bottom, j, columns
                fault = _fill_and_mirror(blocks, workspace, area, (strip, mirror), out)
            else:
                fault = blocks.fill(workspace, top, bottom - top, j, columns, place, stride)
            if fault:
                return fault
        # A square on the diagonal is mirrored too: rounding could differ between its halves.
        for i in range(top, bottom if plan.symmetric and top == left else top):
            row, column = out + (i * stride + left) * size, out + (left * stride + i) * size
            call(transpose, (row, stride, 1, i - left, column, stride))
    return 0


@jit
def _fill_slice(blocks: Blocks, plan: Schedule, first: int, last: int, out: int) -> int:
    return spread(_fill_tasks, first, last, (blocks, plan, np.int64(out)), plan.threaded)


@shared
def fill(blocks: Blocks, symmetric: bool, out: Floats, parallel: bool) -> None:
    """Write all of the blocks to `out`, which is C-ordered and has their shape and float type."""
    plan = schedule(blocks, symmetric, 16.0, parallel)
    for first, last in slices(plan.tasks, plan.slice):
        fault = _fill_slice(blocks, plan, first, last, out.ctypes.data)
        if fault:
            raise KernelInputError("X or Y", fault, False)


@jitable
def new_matrix(n: int, m: int, dtype: Any) -> Floats:
    """Room for a Gram matrix, or a prompt refusal."""
    itemsize = np.empty(0, dtype).itemsize
    require_memory(float(n) * m * itemsize, "The Gram matrix", NEVER_STORED)
    return aligned_bytes(n * m * itemsize).view(dtype).reshape(n, m)


@jitable
def band_height(columns: Blocks) -> int:
    """How many rows of a Gram matrix to compute at a time, on their way to somewhere else."""
    return min(max(_BAND_ENTRIES // columns.n_columns, _STRIP), chunk_height(columns))


@jit
def store_band(band: Floats, out: Floats, top: int, symmetric: bool, checked: bool) -> None:
    """Copy rows to `out` from the row `top`, whatever its layout and float type.

    If `symmetric`, the lower triangle is written to both halves. If `checked`, a value that is not
    finite in `out` is an error.
    """
    for r in range(len(band)):
        i = top + r
        for j in range(i + 1 if symmetric else band.shape[1]):
            out[i, j] = band[r, j]
            if symmetric:
                out[j, i] = band[r, j]
            if checked and not np.isfinite(out[i, j]):
                raise InputError(OUT_OF_RANGE, i, 8 * out.itemsize)


@shared
def _fill_by_bands(
    columns: Blocks, X: Rows, symmetric: bool, out: Floats, checked: bool, parallel: bool
) -> None:
    """The slow way: in float64, through a buffer."""
    height = band_height(columns)
    for top in range(0, X.count, height):
        bottom = min(top + height, X.count)
        band = np.empty((bottom - top, columns.n_columns))
        fill(columns.with_rows(X, top, bottom, "X", parallel), False, band, parallel)
        store_band(band, out, top, symmetric, checked)


@jitable
def _gram(kernel: Kernel, X: Rows, Y: Rows, symmetric: bool, out: Any, parallel: bool) -> Floats:
    check_widths(X, Y)
    dtype = float_type(X, Y, Y)
    program = program_for(kernel, Y, dtype)
    if out is None:
        result = new_matrix(X.count, Y.count, dtype)
    else:
        result = checked_out(out, (X.count, Y.count), dtype, X.values)
    if result.size == 0:
        return result
    name = "X" if symmetric else "Y"
    is_extreme = may_leave_range(program, X, Y)
    if is_extreme or not result.flags.c_contiguous:
        columns = column_blocks(program_for(kernel, Y, np.float64), Y, name, parallel)
        _fill_by_bands(columns, X, symmetric, result, is_extreme, parallel)
        return result
    columns = column_blocks(program, Y, name, parallel)
    height = X.count if symmetric else chunk_height(columns)
    for top in range(0, X.count, height):
        bottom = min(top + height, X.count)
        blocks = columns.with_rows(X, top, bottom, "X", parallel)
        fill(blocks, symmetric, result[top:bottom], parallel)
    return result


@pairs_tables
@anywhere
def gram(
    kernel: Kernel, X: Any, Y: Any = None, *, out: Any = None, parallel: bool = True
) -> Floats:
    """The matrix of `kernel.value(X[i], Y[j])`; without Y, the exactly symmetric one of X.

    X and Y may be dense or sparse. The result is float32 if both are, else float64. `out`, if
    given, must have that type; it may be a memory map, or a part of a larger matrix.
    """
    rows = as_rows(X, "X")
    if Y is None:
        return _gram(kernel, rows, rows, True, out, parallel)
    return _gram(kernel, rows, as_rows(Y, "Y"), is_same(X, Y), out, parallel)


@jit
def _diagonal_slice(program: Program, X: Rows, start: int, stop: int, out: Doubles) -> int:
    row, support = np.zeros(X.width), np.empty(X.width, np.int64)
    for i in range(start, stop):
        X.load(i, row)
        found = X.support(i, support, 0)
        fault = call(program.value, (program.constants, row, row, X.width, support, found, out[i:]))
        X.unload(i, row)
        if fault:
            return i * FAULT_KINDS + fault
    return 0


@shared
def diagonal(program: Program, X: Rows, name: str) -> Doubles:
    """k(x, x) for each row, in float64."""
    result = np.empty(X.count)
    for start, stop in slices(X.count, 4096):
        fault = _diagonal_slice(program, X, start, stop, result)
        if fault:
            raise KernelInputError(name, fault, True)
    return result


@jitable
def gram_diagonal(kernel: Kernel, X: Any) -> Floats:
    """The diagonal of `gram(kernel, X)`, without the rest."""
    rows = as_rows(X, "X")
    dtype = float_type(rows, rows, rows)
    program = program_for(kernel, rows, dtype)
    values = diagonal(program, rows, "X")
    if np.abs(values).sum() > np.finfo(dtype).max:
        refuse_out_of_range(values.reshape(1, rows.count), program.itemsize)
    return values.astype(dtype)
