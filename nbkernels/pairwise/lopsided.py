"""Gram matrices and products of a few dense rows against very many, in one pass over the many.

Each of the many rows meets so few others that checking and preparing it is most of the work, and
storing its features would cost more than using them. So a thread takes one *group* of those rows at
a time, checks them and computes their features in the vector registers
(`_compile/formula/panel_code.py`), and uses the result while it is in the cache.

The many rows always lie along the lanes of a tile, which a few could not fill. So if they are X,
the blocks are those of the transposed matrix, and come from the formula with its points swapped.

If anything is amiss, the functions here give way to the general path, which names the row.

Cost: one reading of the many rows. Memory: a group's features for each thread.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    Queue,
    Record,
    Static,
    address,
    addresses,
    aligned_bytes,
    borrowed,
    by_type,
    call,
    field_of,
    itemsize_of,
    jitable,
    keep_alive,
    njit,
    processor,
    request,
    run_in_slices,
    worker,
)
from nbkernels._compile.formula import panel_code
from nbkernels._compile.formula.nodes import Node
from nbkernels._compile.formula.point_code import Variant
from nbkernels._compile.formula.routines import Formula, compile_for_dense
from nbkernels._inputs import Bytes, DenseRows, Doubles, Floats, as_finite, copied_into
from nbkernels.pairwise.dense_tiles import DenseTiledGram, Layout, measure_and_centre
from nbkernels.pairwise.float_range import may_leave_range

_GROUPS_PER_TASK = 8  # Enough to outweigh taking a task, and to let the prefetcher get ahead.
_FIRST_SLICE_TASKS = 512  # Tasks before Python first checks for Ctrl-C. Each is short.
_MOST_VECTORS = 16  # With more, the products outweigh preparing the rows.
_TILE_ROWS = processor.SHAPE.rows
_MOST_SINGLE_ROWS = 2  # So many rows beyond whole tiles cost less one by one than as another tile.


# The routines


@by_type
def _swapped(formula: Formula) -> Callable[..., Formula]:
    """Return the formula of k(y, x)."""
    graph = _swapped_graph(field_of(formula, "graph").value)
    return lambda formula: Formula(graph, formula.constants)


@functools.cache
def _swapped_graph(root: Node) -> Static:
    return Static(panel_code.with_points_swapped(root))


@by_type
def _panel_routine(formula: Formula, rows: Floats, out: Floats) -> Callable[..., int]:
    """Return the address of `prepare_panels` for such rows, and tiles in the type of `out`.

    It is 0 for a formula that has no such routine.
    """
    root = field_of(formula, "graph").value
    if not panel_code.runs_on_panels(root):
        return lambda formula, rows, out: 0
    variant = Variant(root, itemsize_of(out.dtype), sparse=False, shape=processor.SHAPE)
    source = panel_code.Source(variant, itemsize_of(rows.dtype))
    wanted = request((panel_code.prepare_panels, source))
    return lambda formula, rows, out: addresses(wanted)[0]


# Blocks of the matrix


@jitable
def _write_panels(layout: Layout, routine: int, rows: Floats, scratch: Bytes, out: Bytes) -> int:
    """Write the features of unchecked rows to `out`, in panels. Returns 0 unless that fails."""
    places = (layout.starts, layout.centre, scratch, out)
    return call(routine, (layout.compiled.constants, rows, len(rows), layout.width) + places)


@jitable
def _new_scratch(layout: Layout) -> Bytes:
    """Make room for one panel of rows, in either float type."""
    return aligned_bytes(8 * layout.compiled.lanes * layout.width)


@dataclass(frozen=True, eq=False)
class _Blocks(Record):
    """K(few, many), from which a block of all its rows and one group of columns can be computed.

    Attributes:
        layout: The compiled kernel, and where the features lie.
        routine: The address of `prepare_panels` for the many rows.
        few: The features of the few rows, point after point.
        n_few: Their number.
        many: The many rows, unchecked.
        group: The most columns in a block.
    """

    layout: Layout
    routine: int
    few: Bytes
    n_few: int
    many: Floats
    group: int

    def n_tasks(self) -> int:
        return math.ceil(len(self.many) / (_GROUPS_PER_TASK * self.group))

    def firsts(self, task: int) -> range:
        """Return the first column of each group in a task."""
        start = task * _GROUPS_PER_TASK * self.group
        return range(start, min(start + _GROUPS_PER_TASK * self.group, len(self.many)), self.group)

    def workspace(self) -> tuple[Bytes, Bytes]:
        """Return one thread's buffers for `fill`."""
        return _new_scratch(self.layout), aligned_bytes(self.group * self.layout.point_bytes)

    def new_block(self) -> Bytes:
        """Return room for a block whose stride is `group`."""
        return aligned_bytes(self.n_few * self.group * self.layout.compiled.itemsize)

    def fill(
        self, workspace: tuple[Bytes, Bytes], j: int, count: int, out: int, stride: int
    ) -> int:
        """Write K[:, j : j + count] at the address `out`. Returns 0 unless that fails."""
        scratch, panels = workspace
        layout = self.layout
        compiled = layout.compiled
        fault = _write_panels(layout, self.routine, self.many[j : j + count], scratch, panels)
        n_single = self.n_few % _TILE_ROWS
        if n_single > _MOST_SINGLE_ROWS:
            n_single = 0
        n_tiled = self.n_few - n_single
        for routine, i, n_rows in (
            (compiled.fill, 0, n_tiled),
            (compiled.fill_one, n_tiled, n_single),
        ):
            if not fault:
                points = address(self.few) + i * layout.point_bytes
                corner = out + i * stride * compiled.itemsize
                block = (points, n_rows, panels, count, corner, stride)
                fault = call(routine, (compiled.constants, layout.starts) + block)
        return fault


@njit(hot=False)
def _prepare_few(layout: Layout, routine: int, few: Floats) -> tuple[Bytes, int]:
    """Return the features of the rows, point after point; and 0 unless that has failed.

    They take the same route as the many, so that equal rows get exactly equal features.
    """
    compiled = layout.compiled
    lanes = compiled.lanes
    length = layout.point_bytes // compiled.itemsize
    scratch = _new_scratch(layout)
    panel = aligned_bytes(lanes * layout.point_bytes)
    points = aligned_bytes(len(few) * layout.point_bytes)
    fault = 0
    for first in range(0, len(few), lanes):
        rows = few[first : first + lanes]
        fault |= _write_panels(layout, routine, rows, scratch, panel)
        target = address(points) + first * layout.point_bytes
        call(compiled.blocks.transpose, (panel, lanes, length, len(rows), target, length))
    keep_alive((scratch, panel))
    return points, fault


@jitable
def _blocks(
    formula: Formula, few: DenseRows, many: DenseRows, Y: DenseRows, out: Floats
) -> tuple[_Blocks, bool]:
    """Return K(few, many) in the float type of `out`, and whether it can be used.

    Y is one of the two. The features are centred on it, as on the general path.
    """
    compiled = compile_for_dense(formula, out.dtype)
    starts, centre, fault = measure_and_centre(compiled, Y)
    layout = Layout(compiled, starts, centre, Y.width, len(centre) * compiled.itemsize)
    points = np.empty(0, np.uint8)
    routine = _panel_routine(formula, many.values, out)
    is_sound = routine != 0 and not fault
    if is_sound:
        points, fault = _prepare_few(layout, _panel_routine(formula, few.values, out), few.values)
        is_sound = not (fault or may_leave_range(compiled, few, many))
    group = DenseTiledGram(layout, points, points, few.count, many.count).group()
    blocks = _Blocks(layout, routine, points, few.count, many.values, group)
    return blocks, is_sound


@jitable
def _run(tasks: Any, blocks: _Blocks, job: Any, parallel: bool) -> bool:
    """Have the worker `tasks(queue, *job)` do all the tasks. Returns whether they succeeded."""
    return not run_in_slices(tasks, blocks.n_tasks(), _FIRST_SLICE_TASKS, job, parallel)


@jitable
def _refuse_not_finite(X: DenseRows, Y: DenseRows) -> None:
    """Make the check that `as_row_pair` left out, before the general path takes over."""
    as_finite(X.values, "X")
    as_finite(Y.values, "Y")


# The Gram matrix


@worker
def _fill_tasks(queue: Queue, counted_blocks: _Blocks, transposed: bool, out: int) -> int:
    """Write each task's blocks to the matrix at address `out`: K(few, many), or its transpose."""
    blocks = borrowed(counted_blocks)
    workspace = blocks.workspace()
    block = blocks.new_block()
    compiled = blocks.layout.compiled
    n_few = blocks.n_few
    n_many = len(blocks.many)
    for task in queue:
        for j in blocks.firsts(task):
            count = min(blocks.group, n_many - j)
            if transposed and n_few > 1:
                fault = blocks.fill(workspace, j, count, address(block), blocks.group)
                corner = out + j * n_few * compiled.itemsize
                call(compiled.blocks.transpose, (block, blocks.group, n_few, count, corner, n_few))
            else:
                fault = blocks.fill(workspace, j, count, out + j * compiled.itemsize, n_many)
            if fault:
                return fault
    keep_alive((counted_blocks, workspace, block))
    return 0


@jitable
def _fill(
    formula: Formula, few: DenseRows, many: DenseRows, Y: DenseRows, out: Floats, parallel: bool
) -> bool:
    blocks, is_sound = _blocks(formula, few, many, Y, out)
    transposed = len(out) == many.count
    job = (blocks, transposed, np.int64(out.ctypes.data))
    return is_sound and _run(_fill_tasks, blocks, job, parallel)


@jitable(late_returns=False)
def fill_lopsided(formula: Formula, X: Any, Y: Any, out: Floats, parallel: bool) -> bool:
    """Try to overwrite `out` with K(X, Y), for rows from `as_row_pair` that are lopsided.

    Returns whether it has. If not, the rows are finite, and are left to the general path.
    """
    is_done = False
    if out.flags.c_contiguous:
        if X.count < Y.count:
            is_done = _fill(formula, X, Y, Y, out, parallel)
        else:
            is_done = _fill(_swapped(formula), Y, X, Y, out, parallel)
    if not is_done:
        _refuse_not_finite(X, Y)
    return is_done


# Products


@worker
def _few_sums_tasks(
    queue: Queue, counted_blocks: _Blocks, vectors: Floats, out: Floats, sums: Doubles
) -> int:
    """Add each task's part of K(few, many) times vector t to `sums[task, t]`.

    The vectors are columns. `out` gives only the float type.
    """
    blocks = borrowed(counted_blocks)
    workspace = blocks.workspace()
    block = blocks.new_block()
    forward = blocks.layout.compiled.blocks.forward
    weights = np.empty(blocks.group, out.dtype)
    for task in queue:
        for j in blocks.firsts(task):
            count = min(blocks.group, len(vectors) - j)
            fault = blocks.fill(workspace, j, count, address(block), blocks.group)
            if fault:
                return fault
            part = vectors[j : j + count]
            for t in range(vectors.shape[1]):
                for k in range(count):
                    weights[k] = part[k, t]
                operands = (weights, sums[task, t], 0, 0)  # No backward product.
                call(forward, (block, blocks.group, blocks.n_few, count) + operands)
    keep_alive((counted_blocks, workspace, block, weights))
    return 0


@worker
def _many_sums_tasks(queue: Queue, counted_blocks: _Blocks, vectors: Floats, out: Floats) -> int:
    """Write each task's rows of K(many, few) times the vectors to `out`.

    The vectors are rows, in the float type of `out`.
    """
    blocks = borrowed(counted_blocks)
    workspace = blocks.workspace()
    block = blocks.new_block()
    backward = blocks.layout.compiled.blocks.backward
    sums = np.empty(blocks.group, out.dtype)
    for task in queue:
        for j in blocks.firsts(task):
            count = min(blocks.group, len(out) - j)
            fault = blocks.fill(workspace, j, count, address(block), blocks.group)
            if fault:
                return fault
            part = out[j : j + count]
            for t, vector in enumerate(vectors):
                for k in range(count):
                    sums[k] = 0
                operands = (0, 0, vector, sums)  # No forward product.
                call(backward, (block, blocks.group, blocks.n_few, count) + operands)
                for k in range(count):
                    part[k, t] = sums[k]
    keep_alive((counted_blocks, workspace, block, sums))
    return 0


@jitable
def _multiply_few_by_many(
    formula: Formula, X: DenseRows, Y: DenseRows, vectors: Floats, out: Floats, parallel: bool
) -> bool:
    blocks, is_sound = _blocks(formula, X, Y, Y, out)
    # Each task has sums of its own, so that the result does not depend on the threads.
    sums = np.zeros((blocks.n_tasks(), vectors.shape[1], X.count))
    if not (is_sound and _run(_few_sums_tasks, blocks, (blocks, vectors, out, sums), parallel)):
        return False
    copied_into(out, sums.sum(axis=0).T)
    return True


@jitable
def _multiply_many_by_few(
    formula: Formula, X: DenseRows, Y: DenseRows, vectors: Floats, out: Floats, parallel: bool
) -> bool:
    blocks, is_sound = _blocks(_swapped(formula), Y, X, Y, out)
    as_rows = copied_into(np.empty((vectors.shape[1], Y.count), out.dtype), vectors.T)
    return is_sound and _run(_many_sums_tasks, blocks, (blocks, as_rows, out), parallel)


@jitable(late_returns=False)
def multiply_lopsided(
    formula: Formula, X: Any, Y: Any, v: Floats, out: Floats, parallel: bool
) -> bool:
    """Try to overwrite `out` with K(X, Y) @ v, as `fill_lopsided` tries for K itself."""
    n_vectors = v.size // Y.count
    vectors = v.reshape(Y.count, n_vectors)
    product = out.reshape(X.count, n_vectors)
    is_done = False
    if n_vectors <= _MOST_VECTORS:
        if X.count < Y.count:
            is_done = _multiply_few_by_many(formula, X, Y, vectors, product, parallel)
        else:
            is_done = _multiply_many_by_few(formula, X, Y, vectors, product, parallel)
    if not is_done:
        _refuse_not_finite(X, Y)
    return is_done
