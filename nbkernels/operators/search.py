"""The one search: every pair whose gap is within its row's bound goes to a `Sink`.

A thread takes a band of rows, computes strips of values that stay in its first-level cache, and
sieves them at vector speed. The sink sees the few that pass, and may tighten the bound. With a
plain distance in a few columns, a tree skips the tiles that lie beyond every bound of the band.

Gaps travel as keys, which leave out what all of a row's gaps share. That keeps the order of small
kernel values.

Cost: n m kernel values; with a tree, about n log m. Memory for the points' features.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._compile.options import by_type, inlined, jit, jit_sums, shared
from nbkernels._compile.pointers import address, aligned_bytes, call, keep_alive, read_real
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record, is_a
from nbkernels._compile.sieve import COLUMN_BITS, sieve
from nbkernels._compile.slices import run_in_slices
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.rows import DenseRows, Rows
from nbkernels.operators._blocks import Blocks, chunk_height, column_blocks
from nbkernels.operators._tree import DEPTH, LEAF, Tree, by_leaf, grown, middle
from nbkernels.operators.metric import OVERFLOW, Metric
from nbkernels.operators.sweep import STRIP, THREADED_COST

_MOST_AXES = 16
_BOX_SLACK = 1 - 1e-5  # A box's gap is exact, and a tile's is rounded.
_NOT_FINITE = 2**40  # In place of a fault.


class Sink(Record):
    """What a search reports to. One thread has all of a row. Points keep their numbers."""

    def take(self, i: int, j: int, key: float, bound: float) -> float:
        """Note a pair within the bound, and return row i's new bound: -inf, if it wants no more."""
        raise TypeError(f"{type(self).__name__} takes nothing")

    @inlined
    def ignores(self, rows: Integers, left: int, right: int) -> bool:
        """Whether it would take nothing of these rows and `order[left:right]`."""
        return False


@jit
def _coordinates(X: Rows, chosen: Integers, d: int) -> Doubles:
    points = np.zeros((len(chosen), d))
    for place in range(len(chosen) if d else 0):
        X.load(chosen[place], points[place])
    return points


@dataclass(frozen=True, eq=False)
class Searchable(Record):
    """Points made ready, in the tree's order. `offsets` are theirs, less the least, `base`."""

    metric: Metric
    blocks: Blocks
    tree: Tree
    offsets: Doubles
    base: float

    def axes(self) -> int:
        return self.tree.boxes.shape[2]

    def check_width(self, X: Rows) -> None:
        if X.width != self.blocks.width():
            template = "X has {} columns, and the points to search have {}"
            raise InputError(template, X.width, self.blocks.width())

    def shifts(self, X: Rows, name: str) -> Doubles:
        """What turns the keys of each row into gaps."""
        self.check_width(X)
        return self.metric.offsets(X, name) + self.base

    def bounds(self, shifts: Doubles, gap: float) -> Doubles:
        """The keys for one gap, with room for rounding: a point on the radius is within it."""
        slack = 2e-6 if self.metric.program.itemsize == 4 else 1e-14
        return gap * (1 + slack) - shifts + slack * np.abs(shifts)

    def arranged(self, X: Rows) -> Integers:
        """The rows of X in a good order for `search`."""
        order = np.arange(X.count)
        if self.axes() and X.count > STRIP:
            return by_leaf(self.tree, _coordinates(X, order, X.width))
        return order


@by_type
def _tree_axes(Y: Any) -> Any:
    return (lambda Y: Y.width * (Y.width <= _MOST_AXES)) if is_a(Y, DenseRows) else lambda Y: 0


@shared
def searchable(metric: Metric, Y: Rows, name: str, parallel: bool) -> Searchable:
    """The points Y, made ready."""
    if metric.power == 2 and metric.on_columns and Y.values.size:
        largest = max(Y.values.max(), -Y.values.min())
        if 0 < largest < (1e-14 if metric.program.itemsize == 4 else 1e-140):
            raise InputError("{} is so small that its distances underflow: scale it", name)
    d = _tree_axes(Y) if metric.on_columns and Y.count > 4 * LEAF else 0
    tree, offsets = grown(_coordinates(Y, np.arange(Y.count), d)), metric.offsets(Y, name)
    if d:
        blocks = column_blocks(metric.program, Y.take(tree.order), name, parallel)
    else:
        blocks = column_blocks(metric.program, Y, name, parallel)
    base = offsets.min() if Y.count else 0.0  # Any larger one would round away the others' digits.
    return Searchable(metric, blocks, tree, offsets - base, float(base))


@jit_sums
def _reaches(points: Doubles, bounds: Doubles, boxes: Doubles, node: int, power: int) -> bool:
    """Whether any row's bound reaches the node."""
    for r in range(len(bounds)):
        gap = 0.0
        for k in range(points.shape[1]):
            step = max(boxes[node, 0, k] - points[r, k], points[r, k] - boxes[node, 1, k], 0.0)
            gap += step * step if power == 2 else step
        if bounds[r] >= (_BOX_SLACK * gap if power else -1e308):
            return True
    return False


@worker
def _tasks(
    queue: Queue,
    counted: tuple[Searchable, Blocks, Sink],
    rows: Integers,
    points: Doubles,
    bounds: Doubles,
    height: int,
) -> int:
    index, blocks, sink = borrowed(counted[0]), borrowed(counted[1]), borrowed(counted[2])
    tree, offsets, factor = index.tree, index.offsets, index.metric.factor()
    size, leaf = index.metric.program.itemsize, LEAF if index.axes() else blocks.group()
    workspace, sift, strip = blocks.workspace(), sieve(size), aligned_bytes(STRIP * leaf * size)
    hits, stack = np.empty(STRIP * leaf, np.int64), np.empty((DEPTH, 3), np.int64)
    for task in queue:
        top, bottom = task * height, min((task + 1) * height, len(rows))
        band, near, limits = rows[top:bottom], points[top:bottom], bounds[top:bottom]
        stack[0, 0], stack[0, 1], stack[0, 2], depth = 1, 0, blocks.n_columns, 1
        while depth:
            depth -= 1
            node, left, right = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            if sink.ignores(band, left, right):
                continue
            if not _reaches(near, limits, tree.boxes, node, index.metric.power):
                continue
            if right - left > leaf:  # The nearer child goes on top.
                split = middle(left, right, leaf)
                flip = index.axes() and tree.goes_right(node, near[len(near) // 2, tree.axes[node]])
                first, second = stack[depth + (not flip)], stack[depth + bool(flip)]
                first[0], first[1], first[2] = 2 * node, left, split
                second[0], second[1], second[2] = 2 * node + 1, split, right
                depth += 2
                continue
            blocks.select(workspace, left, right - left)
            for i in range(top, bottom, STRIP):
                count, own = min(STRIP, bottom - i), address(offsets) + left * size
                fault = blocks.fill(workspace, i, count, left, right - left, address(strip), leaf)
                if fault:
                    return fault
                limit = address(bounds) + 8 * i
                found = call(sift, (strip, leaf, count, right - left, own, factor, limit, hits))
                for hit in range(found):
                    r, c = hits[hit] >> COLUMN_BITS, hits[hit] & ((1 << COLUMN_BITS) - 1)
                    value = read_real(address(strip) + (r * leaf + c) * size, size)
                    key, bound = offsets[left + c] + factor * value, bounds[i + r]
                    if key <= bound and math.isfinite(key):
                        bounds[i + r] = sink.take(rows[i + r], tree.order[left + c], key, bound)
                    elif not key > bound:
                        return _NOT_FINITE
    keep_alive((counted, strip))
    return 0


@shared
def search(
    index: Searchable, X: Rows, rows: Integers, bounds: Doubles, sink: Sink, parallel: bool
) -> None:
    """Search for these rows of X, in this order. `bounds` has a first key for every row of X."""
    columns, step = index.blocks, chunk_height(index.blocks)
    height = STRIP if index.axes() else max(columns.least_height(), min(columns.width(), 384))
    for top in range(0, len(rows) if columns.n_columns else 0, step):
        chosen = rows[top : top + step].copy()
        blocks = columns.with_chosen(X, chosen, "X", parallel)
        points, tall = _coordinates(X, chosen, index.axes()), -(-height // STRIP) * STRIP
        job = (index, blocks, sink), chosen, points, bounds[chosen], tall
        threaded = parallel and blocks.cost() * len(chosen) * blocks.n_columns > THREADED_COST
        count, guess = -(-len(chosen) // tall), 256 if index.axes() else 4
        fault = run_in_slices(_tasks, count, guess, job, threaded)
        if fault == _NOT_FINITE:
            raise InputError(OVERFLOW, "kernel")
        if fault:
            raise KernelInputError("X", fault, False)
