"""The product K(X, Y) @ v, with K never stored.

A thread computes a strip of K that fits its first-level cache, multiplies it by every vector, and
moves on. For X against itself each strip also serves as its own transpose. Sums run in the tile's
precision over at most about a thousand terms, and in float64 beyond.

Cost: n m kernel values, or half of that; memory for the points' features.
"""

from typing import Any

import numpy as np

from nbkernels._compile.faults import KernelInputError
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.pointers import address, aligned_bytes, call, keep_alive, write_real
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.slices import slices
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import (
    Bytes,
    Doubles,
    Floats,
    add_into,
    as_vectors,
    stacked,
    unstacked,
)
from nbkernels._inputs.fitted import pairs_tables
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
from nbkernels.operators._many import multiply_by_tiles, suits_tiles
from nbkernels.operators._schedule import Schedule, schedule
from nbkernels.operators.float_range import may_leave_range, refuse_out_of_range

_STRIP = 12  # A multiple of the rows of every tile, and of the rows multiplied at once.


@worker
def _multiply_tasks(
    queue: Queue,
    counted: Blocks,
    plan: Schedule,
    hollow: bool,
    vectors: Bytes,
    forward: Doubles,
    backward: Doubles,
) -> int:
    blocks = borrowed(counted)
    workspace, group, program = blocks.workspace(), blocks.group(), blocks.program()
    size, routines = program.itemsize, program.blocks
    strip, partial = (
        aligned_bytes(_STRIP * group * size),
        aligned_bytes(len(vectors) * group * size),
    )
    partial[:] = 0
    for task in queue:
        top, bottom, left, right = plan.rectangle(task)
        mirrored = plan.symmetric and top != left
        routine = routines.both if mirrored else routines.forward
        for j in range(left, right, group):
            columns = min(group, right - j)
            blocks.select(workspace, j, columns)
            for i in range(top, bottom, _STRIP):
                rows = min(_STRIP, bottom - i)
                fault = blocks.fill(workspace, i, rows, j, columns, address(strip), group)
                if fault:
                    return fault
                if hollow and not mirrored:
                    for own in range(max(i, j), min(i + rows, j + columns)):
                        write_real(address(strip) + ((own - i) * group + own - j) * size, size, 0.0)
                for r in range(len(vectors)):
                    v = address(vectors) + r * vectors.shape[1]
                    sums = address(forward) + (r * plan.n_rows + i) * 8
                    back = address(partial) + r * group * size
                    call(
                        routine,
                        (strip, group, rows, columns, v + j * size, sums, v + i * size, back),
                    )
            for r in range(len(vectors) if mirrored else 0):
                sums = address(backward) + (r * plan.n_rows + j) * 8
                call(routines.flush, (address(partial) + r * group * size, sums, columns))
    keep_alive((counted, strip, partial))
    return 0


@jit
def _multiply_slice(
    blocks: Blocks,
    plan: Schedule,
    hollow: bool,
    first: int,
    last: int,
    vectors: Bytes,
    forward: Doubles,
    backward: Doubles,
) -> int:
    fault = 0
    while first < last and not fault:
        stop = min((first // plan.wave + 1) * plan.wave, last)
        job = blocks, plan, hollow, vectors, forward, backward
        fault, first = spread(_multiply_tasks, first, stop, job, plan.threaded), stop
    return fault


@jitable
def _in_precision(vectors: Doubles, itemsize: int) -> Bytes:
    count, length = vectors.shape
    stride = (length * itemsize + 63) // 64 * 64
    result = aligned_bytes(count * stride).reshape(count, stride)
    _convert(vectors, itemsize, result)
    return result


@jit
def _convert(vectors: Doubles, itemsize: int, out: Bytes) -> None:
    for r in range(len(vectors)):
        for j in range(vectors.shape[1]):
            write_real(address(out) + r * out.shape[1] + j * itemsize, itemsize, vectors[r, j])


@jitable
def product_schedule(blocks: Blocks, symmetric: bool, count: int, parallel: bool) -> Schedule:
    """The cut for a product with so many vectors."""
    return schedule(blocks, symmetric, count * blocks.program().itemsize / 2, parallel)


@shared
def multiply_tasks(
    blocks: Blocks, plan: Schedule, start: int, stop: int, hollow: bool, vectors: Doubles
) -> Doubles:
    """What these tasks add to the product."""
    converted, symmetric = _in_precision(vectors, blocks.program().itemsize), plan.symmetric
    forward = np.zeros((len(vectors), blocks.n_rows))
    backward = np.zeros((len(vectors), blocks.n_rows if symmetric else 0))
    for first, last in slices(stop - start, plan.slice):
        tasks = start + first, start + last
        fault = _multiply_slice(blocks, plan, hollow, *tasks, converted, forward, backward)
        if fault:
            raise KernelInputError("X or Y", fault, False)
    if symmetric:
        add_into(forward, 0, backward)
    return forward


@jitable
def multiply(blocks: Blocks, symmetric: bool, vectors: Doubles, parallel: bool) -> Doubles:
    """The blocks times each row of `vectors`, as the rows of the result."""
    if suits_tiles(blocks, symmetric, len(vectors)):
        return multiply_by_tiles(blocks, vectors, parallel)
    plan = product_schedule(blocks, symmetric, len(vectors), parallel)
    return multiply_tasks(blocks, plan, 0, plan.tasks, False, vectors)


@jitable
def multiply_hollow(blocks: Blocks, vectors: Doubles, parallel: bool) -> Doubles:
    """The same for symmetric blocks without their diagonal, which could swamp the rest."""
    plan = product_schedule(blocks, True, len(vectors), parallel)
    return multiply_tasks(blocks, plan, 0, plan.tasks, True, vectors)


@shared
def multiply_rows(columns: Blocks, X: Rows, vectors: Doubles, parallel: bool) -> Doubles:
    """`multiply` for the rows of X against these columns, a chunk of rows at a time."""
    result, height = np.zeros((len(vectors), X.count)), chunk_height(columns)
    for top in range(0, X.count if columns.n_columns else 0, height):
        blocks = columns.with_rows(X, top, min(top + height, X.count), "X", parallel)
        add_into(result, top, multiply(blocks, False, vectors, parallel))
    return result


@pairs_tables
@anywhere
def matvec(kernel: Kernel, X: Any, Y: Any, v: Any, *, parallel: bool = True) -> Floats:
    """`gram(kernel, X, Y) @ v` without storing the matrix; v is one vector, or several as columns.

    X and Y may be dense or sparse; passing the same object for both halves the work. The result
    is float32 if X, Y and v all are, else float64. It is a lazy Dask array if any of them is one.
    """
    left, right = as_rows(X, "X"), as_rows(Y, "Y")
    check_widths(left, right)
    vectors = as_vectors(v, "v", right.count)
    dtype, symmetric = float_type(left, right, vectors), is_same(X, Y)
    program = program_for(kernel, right, dtype)
    itemsize = program.itemsize
    is_extreme = may_leave_range(program, left, right)
    if is_extreme:
        program = program_for(kernel, right, np.float64)
    columns = column_blocks(program, right, "X" if symmetric else "Y", parallel)
    if symmetric:
        blocks = columns.with_rows(left, 0, left.count, "X", parallel)
        product = multiply(blocks, True, stacked(vectors), parallel)
    else:
        product = multiply_rows(columns, left, stacked(vectors), parallel)
    if is_extreme:
        refuse_out_of_range(product, itemsize)
    return unstacked(product, vectors, dtype)
