"""The search behind every neighbour method: report each pair that is within its row's bound.

Pairs are compared by *gaps*, which rank them as the kernel's distance does (`pairwise/metric.py`).
A gap is handled as a *key*: the gap less a *shift* that all the gaps of one row share. Adding the
shift would round away the differences between small kernel values.

Step: a thread takes a band of rows. It computes a *strip* of values, a few rows by a run of
    columns, that fits its first-level cache, and sieves it in vector registers for keys within
    their rows' bounds. The few that pass go to a `Sink`, which may tighten the bound.
Prune: for a plain distance in a few columns, the points are put in the order of a k-d tree
    (`pairwise/kd_tree.py`). The band descends it, nearer child first, and skips each node whose box
    lies beyond all of the band's bounds. Each leaf is one run of columns.
Copies: of equal points only the first, their *original*, is searched (`pairwise/copies.py`). A sink
    that wants the others follows `next_copy`.

Cost: n m kernel values, or about n log m with a tree. Memory: the points' features.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    REORDER_SUMS,
    InputError,
    KernelInputError,
    Queue,
    Record,
    address,
    aligned_bytes,
    borrowed,
    by_type,
    call,
    is_a,
    jitable,
    keep_alive,
    njit,
    read_real,
    run_in_slices,
    worker,
)
from nbkernels._compile.simd.sieve import COLUMN_BITS, sieve
from nbkernels._inputs import DenseRows, Doubles, Integers, Rows
from nbkernels.pairwise.copies import find_copies, original_rows, pooled_weights, with_copies
from nbkernels.pairwise.kd_tree import LEAF_SIZE, Tree, build_tree, sort_by_leaf, split_position
from nbkernels.pairwise.metric import OVERFLOW, Metric
from nbkernels.pairwise.sweep import THREADED_COST
from nbkernels.pairwise.tiled import STRIP_ROWS, TiledGram, chunk_height, tile_columns

_LEAST_TREE_POINTS = 4 * LEAF_SIZE  # With no more points than this, a tree would skip little.
_MOST_AXES = 16  # In more dimensions than this, boxes seldom rule out a leaf.
_MOST_DEPTH = 64  # A descent keeps one node waiting at each level, and no tree is this deep.
_BOX_SLACK = 1 - 1e-5  # A box's gap is exact, and a tile's may be rounded to below it.
_LOWEST_KEY = -1e308  # Only a row that wants no more pairs has a bound below this.
# The relative rounding error allowed for in a key, for each float type.
_KEY_SLACK_32 = 2e-6
_KEY_SLACK_64 = 1e-14
# If all the data are smaller than this, the squares of their differences may underflow.
_LEAST_SCALE_32 = 1e-14
_LEAST_SCALE_64 = 1e-140
# Wide points need tall bands, to repay reading the columns. Beyond this, threads balance worse.
_MOST_BAND_ROWS = 384
# Bands before Python first checks for Ctrl-C. With a tree, each band is short and skips most work.
_FIRST_SLICE_TASKS = 4
_FIRST_SLICE_TASKS_WITH_TREE = 256
_NOT_FINITE = 2**40  # What a worker returns for a key that is not finite. No fault has this code.


@njit
def _coordinates(X: Rows, chosen: Integers, n_axes: int) -> Doubles:
    """Return the chosen rows as a dense float64 array. `n_axes` is their width, or 0 for none."""
    points = np.zeros((len(chosen), n_axes))
    if n_axes:
        for position in range(len(chosen)):
            X.load(chosen[position], points[position])
    return points


@dataclass(frozen=True, eq=False)
class Searchable(Record):
    """The points Y, prepared to be searched.

    For a query x, key(x, Y[j]) = offsets[j] + metric.factor() * (the metric's value on the pair).

    Attributes:
        metric: How gaps are computed.
        tiles: The originals as the columns of a matrix with no rows yet, in the tree's order.
        tree: Their k-d tree, which has no axes if it would not help. Its order counts rows of Y.
        offsets: The metric's offset for each original, less `base`. With a tree they are all 0.
        base: The least of the metric's offsets. It belongs to every row's shift.
        next_copy: For each point, the next that equals it, or -1. Empty if all are originals.
    """

    metric: Metric
    tiles: TiledGram
    tree: Tree
    offsets: Doubles
    base: float
    next_copy: Integers

    def count(self) -> int:
        """Return the number of points, with their copies."""
        return max(self.tiles.n_columns, len(self.next_copy))

    def own_order(self) -> Integers:
        """Return the indices of all the points, with near ones together."""
        originals = self.tree.order.copy()
        return with_copies(originals, self.next_copy) if len(self.next_copy) else originals

    def pooled(self, weights: Doubles) -> Doubles:
        """Return the points' weights, with those of its copies added to each original's."""
        own_weights = weights.copy()
        return pooled_weights(own_weights, self.next_copy) if len(self.next_copy) else own_weights

    def n_axes(self) -> int:
        """Return the number of dimensions of the tree, or 0 if the search uses none."""
        return self.tree.boxes.shape[2]

    def check_width(self, X: Rows) -> None:
        """Raise an error unless X has as many columns as the points."""
        if X.width != self.tiles.width():
            template = "X has {} columns, and the points to search have {}"
            raise InputError(template, X.width, self.tiles.width())

    def shifts(self, X: Rows, name: str) -> Doubles:
        """Return, for each row of X, what must be added to its keys to give its gaps."""
        self.check_width(X)
        return self.metric.offsets(X, name) + self.base

    def bounds(self, shifts: Doubles, gap: float) -> Doubles:
        """Return each row's key for `gap`, raised so that rounding loses no point on the radius."""
        slack = _KEY_SLACK_32 if self.metric.compiled.itemsize == 4 else _KEY_SLACK_64
        return gap * (1 + slack) - shifts + slack * np.abs(shifts)

    def search_order(self, X: Rows) -> Integers:
        """Return the indices of X's rows with near ones together, so that a band prunes well."""
        order = np.arange(X.count)
        if self.n_axes() and X.count > STRIP_ROWS:
            return sort_by_leaf(self.tree, _coordinates(X, order, X.width))
        return order


@by_type
def _tree_axes(Y: Any) -> Any:
    """Return the width of Y if it is dense and narrow enough for a tree, and otherwise 0."""
    if is_a(Y, DenseRows):
        return lambda Y: Y.width if Y.width <= _MOST_AXES else 0
    return lambda Y: 0


@jitable(cache=True)
def searchable(metric: Metric, Y: Rows, name: str, parallel: bool) -> Searchable:
    """Prepare the points Y to be searched in a metric. Errors refer to Y as `name`."""
    if metric.power == 2 and metric.on_columns and Y.values.size:
        scale = max(Y.values.max(), -Y.values.min())
        least_scale = _LEAST_SCALE_32 if metric.compiled.itemsize == 4 else _LEAST_SCALE_64
        if 0 < scale < least_scale:
            raise InputError("{} is so small that its distances underflow: scale it", name)
    next_copy = find_copies(Y)
    originals = original_rows(next_copy) if len(next_copy) else np.arange(Y.count)
    n_axes = _tree_axes(Y) if metric.on_columns and len(originals) > _LEAST_TREE_POINTS else 0
    tree = build_tree(_coordinates(Y, originals, n_axes))
    tree = Tree(originals[tree.order], tree.boxes, tree.axes)
    offsets = metric.offsets(Y, name)[originals]
    if n_axes:
        tiles = tile_columns(metric.compiled, Y.take(tree.order), name, parallel)
    else:
        # All of Y is prepared even if it has copies, so that an error names the user's row.
        tiles = tile_columns(metric.compiled, Y, name, parallel)
        if len(next_copy):
            tiles = tile_columns(metric.compiled, Y.take(originals), name, parallel)
    # Subtracting a larger offset than the least would round away the digits of the smaller ones.
    base = offsets.min() if Y.count else 0.0
    return Searchable(metric, tiles, tree, offsets - base, float(base), next_copy)


class Sink(Record):
    """What a search reports to. All the pairs of one row come from one thread."""

    def take(self, i: int, j: int, key: float, bound: float) -> float:
        """Take the pair of X[i] and Y[j], whose key is within row i's current `bound`.

        i and j count rows as the user gave them, whatever the order of the search, and Y[j] is an
        original. Returns the row's new bound, which is -inf if it wants no more pairs.
        """
        raise TypeError(f"{type(self).__name__} takes nothing")

    @jitable(inline=True)
    def ignores(self, rows: Integers, left: int, right: int) -> bool:
        """Return True if no pair of these rows and the points `tree.order[left:right]` matters."""
        return False


@njit(fastmath=REORDER_SUMS)
def _reaches(points: Doubles, bounds: Doubles, boxes: Doubles, node: int, power: int) -> bool:
    """Return whether the node's box is within the bound of any of the points.

    With no tree the points have no coordinates, and this tells whether any wants more pairs.
    """
    for r in range(len(bounds)):
        gap = 0.0
        for k in range(points.shape[1]):
            outside = max(boxes[node, 0, k] - points[r, k], points[r, k] - boxes[node, 1, k], 0.0)
            gap += outside * outside if power == 2 else outside
        least_key = _BOX_SLACK * gap if power else _LOWEST_KEY
        if bounds[r] >= least_key:
            return True
    return False


@worker
def _search_tasks(
    queue: Queue,
    counted_index: Searchable,
    counted_tiles: TiledGram,
    counted_sink: Sink,
    rows: Integers,
    points: Doubles,
    bounds: Doubles,
    height: int,
) -> int:
    """Search for one band of `height` rows for each task. Overwrites `bounds` as they tighten.

    Row i of the tiles is row `rows[i]` of X, with the coordinates `points[i]` and the bound
    `bounds[i]`. Returns a fault, `_NOT_FINITE`, or 0.
    """
    index = borrowed(counted_index)
    tiles = borrowed(counted_tiles)
    sink = borrowed(counted_sink)
    tree = index.tree
    offsets = index.offsets
    factor = index.metric.factor()
    itemsize = index.metric.compiled.itemsize
    has_tree = index.n_axes() > 0
    # With no tree, the same descent visits each group of columns from left to right.
    leaf_size = LEAF_SIZE if has_tree else tiles.group()
    workspace = tiles.workspace()
    sieve_strip = sieve(itemsize)
    strip = aligned_bytes(STRIP_ROWS * leaf_size * itemsize)
    hits = np.empty(STRIP_ROWS * leaf_size, np.int64)
    stack = np.empty((_MOST_DEPTH, 3), np.int64)  # The waiting nodes, each with its run of columns.
    for task in queue:
        top = task * height
        bottom = min(top + height, len(rows))
        band_rows = rows[top:bottom]
        band_points = points[top:bottom]
        band_bounds = bounds[top:bottom]
        stack[0, 0] = 1
        stack[0, 1] = 0
        stack[0, 2] = tiles.n_columns
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth, 0]
            left = stack[depth, 1]
            right = stack[depth, 2]
            if sink.ignores(band_rows, left, right):
                continue
            if not _reaches(band_points, band_bounds, tree.boxes, node, index.metric.power):
                continue

            n_columns = right - left
            if n_columns > leaf_size:
                # The child nearer to the band's middle point goes on top, to tighten the bounds.
                split = split_position(left, right, leaf_size)
                middle = len(band_points) // 2
                go_right = has_tree and tree.goes_right(node, band_points[middle, tree.axes[node]])
                left_child = stack[depth + (not go_right)]  # No branch, which would be missed.
                right_child = stack[depth + go_right]
                left_child[0] = 2 * node
                left_child[1] = left
                left_child[2] = split
                right_child[0] = 2 * node + 1
                right_child[1] = split
                right_child[2] = right
                depth += 2
                continue

            tiles.select(workspace, left, n_columns)
            for i in range(top, bottom, STRIP_ROWS):
                n_rows = min(STRIP_ROWS, bottom - i)
                fault = tiles.fill(workspace, i, n_rows, left, n_columns, address(strip), leaf_size)
                if fault:
                    return fault
                # The sieve reads the offsets in the strip's float type. That is float32 only for a
                # plain distance, whose offsets are all 0, and so read the same in either type.
                leaf_offsets = address(offsets) + left * itemsize
                strip_bounds = address(bounds) + 8 * i
                n_hits = call(
                    sieve_strip,
                    (strip, leaf_size, n_rows, n_columns, leaf_offsets, factor, strip_bounds, hits),
                )
                for hit in range(n_hits):
                    r = hits[hit] >> COLUMN_BITS
                    c = hits[hit] & ((1 << COLUMN_BITS) - 1)
                    value = read_real(address(strip) + (r * leaf_size + c) * itemsize, itemsize)
                    key = offsets[left + c] + factor * value
                    bound = bounds[i + r]  # An earlier hit may have tightened it since the sieve.
                    if key <= bound and math.isfinite(key):
                        bounds[i + r] = sink.take(rows[i + r], tree.order[left + c], key, bound)
                    elif not key > bound:
                        return _NOT_FINITE
    keep_alive((counted_index, counted_tiles, counted_sink, strip))
    return 0


@jitable(cache=True)
def search(
    index: Searchable, X: Rows, rows: Integers, bounds: Doubles, sink: Sink, parallel: bool
) -> None:
    """Give the sink each pair of a row of X and an original of the index within the bound.

    Args:
        index: The points to search.
        X: The queries.
        rows: The rows of X to search for. Consecutive ones share a band, so with a tree they should
            be near each other.
        bounds: The first bound on the keys of every row of X. It is not overwritten.
        sink: What takes the pairs.
        parallel: Whether to use several threads.
    """
    columns = index.tiles
    if columns.n_columns == 0:
        return
    if index.n_axes():
        height = STRIP_ROWS  # The shorter a band, the more nodes lie beyond all of its bounds.
        first_slice = _FIRST_SLICE_TASKS_WITH_TREE
    else:
        wanted_height = max(columns.min_task_rows(), min(columns.width(), _MOST_BAND_ROWS))
        height = (wanted_height + STRIP_ROWS - 1) // STRIP_ROWS * STRIP_ROWS
        first_slice = _FIRST_SLICE_TASKS
    chunk_rows = chunk_height(columns)
    for top in range(0, len(rows), chunk_rows):
        chosen = rows[top : top + chunk_rows].copy()
        tiles = columns.with_chosen(X, chosen, "X", parallel)
        points = _coordinates(X, chosen, index.n_axes())
        job = (index, tiles, sink, chosen, points, bounds[chosen], height)
        threaded = parallel and tiles.cost() * len(chosen) * tiles.n_columns > THREADED_COST
        n_tasks = (len(chosen) + height - 1) // height
        fault = run_in_slices(_search_tasks, n_tasks, first_slice, job, threaded)
        if fault == _NOT_FINITE:
            raise InputError(OVERFLOW, "kernel")
        if fault:
            raise KernelInputError("X", fault, False)
