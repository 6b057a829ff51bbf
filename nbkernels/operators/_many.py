"""A Gram matrix times many vectors, as a product of matrices.

A thread computes a block of K and turns it into a panel. The linear kernel's tile then multiplies
the vectors by that panel in registers, where `matvec` would read a strip again for each vector.
"""

import numpy as np

from nbkernels._compile.faults import KernelInputError
from nbkernels._compile.formula.routines import Formula, Program, dense_program
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.pointers import address, aligned_bytes, call, keep_alive, write_real
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.slices import run_in_slices
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Bytes, Doubles
from nbkernels.kernels.linear import Linear
from nbkernels.operators._blocks import Blocks

_LINEAR = Linear()._formula.graph
_VECTORS_AT_ONCE = 48  # Whole tiles.
_LEAST_ENTRIES = 1 << 20
# For each entry, in float32 vector operations per lane: a vector by strips, by tiles, and the turn.
_BY_STRIPS, _BY_TILES, _TURN = 2.0, 1.3, 16.0


@jitable
def suits_tiles(blocks: Blocks, symmetric: bool, count: int) -> bool:
    """Whether this way is the faster for so many vectors. It makes no use of symmetry."""
    saved = ((_BY_STRIPS - _BY_TILES) * count - _TURN) * blocks.program().itemsize / 4
    large = blocks.n_rows >= 256 and blocks.n_rows * blocks.n_columns >= _LEAST_ENTRIES
    return large and saved > (blocks.cost() / 2 if symmetric else 0.0)


@jit
def _by_groups(vectors: Doubles, group: int, itemsize: int, out: Bytes) -> None:
    """For each group of columns in turn, its part of every vector."""
    place = address(out)
    for j in range(0, vectors.shape[1], group):
        for vector in vectors:
            for value in vector[j : j + group]:
                write_real(place, itemsize, value)
                place += itemsize


@worker
def _tasks(
    queue: Queue, counted: tuple[Blocks, Program], height: int, vectors: Bytes, out: Doubles
) -> int:
    blocks, linear = borrowed(counted[0]), borrowed(counted[1])
    workspace, group, routines = blocks.workspace(), blocks.group(), linear.blocks
    (count, n), size, lanes = out.shape, linear.itemsize, linear.lanes
    stride, starts = group + 16, np.zeros(2, np.int64)  # Padded, to spread over cache sets.
    block, panel = aligned_bytes(lanes * stride * size), aligned_bytes(lanes * group * size)
    partial = aligned_bytes(_VECTORS_AT_ONCE * lanes * size)
    panel[:] = 0
    for task in queue:
        for j in range(0, blocks.n_columns, group):
            starts[1] = columns = min(group, blocks.n_columns - j)
            blocks.select(workspace, j, columns)
            for i in range(task * height, min((task + 1) * height, n), lanes):
                rows = min(lanes, n - i)
                fault = blocks.fill(workspace, i, rows, j, columns, address(block), stride)
                if fault:
                    return fault
                call(routines.transpose, (block, stride, rows, columns, panel, lanes))
                for first in range(0, count, _VECTORS_AT_ONCE):
                    some = min(_VECTORS_AT_ONCE, count - first)
                    v = address(vectors) + (j * count + first * columns) * size
                    call(
                        linear.fill,
                        (linear.constants, starts, v, some, panel, rows, partial, lanes),
                    )
                    for r in range(some):
                        sums = address(out) + 8 * ((first + r) * n + i)
                        call(routines.flush, (address(partial) + r * lanes * size, sums, rows))
    keep_alive((counted, block, partial))
    return 0


@shared
def multiply_by_tiles(blocks: Blocks, vectors: Doubles, parallel: bool) -> Doubles:
    """The blocks times each row of `vectors`, as the rows of the result."""
    formula, size = Formula(_LINEAR, np.zeros(1)), blocks.program().itemsize
    linear = dense_program(formula, np.float32) if size == 4 else dense_program(formula, np.float64)
    grouped, out = aligned_bytes(vectors.size * size), np.zeros((len(vectors), blocks.n_rows))
    _by_groups(vectors, blocks.group(), size, grouped)
    height = -(-blocks.least_height() // linear.lanes) * linear.lanes
    job = (blocks, linear), height, grouped, out
    fault = run_in_slices(_tasks, -(-blocks.n_rows // height), 2, job, parallel)
    if fault:
        raise KernelInputError("X or Y", fault, False)
    return out
