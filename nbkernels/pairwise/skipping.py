"""A product K @ v that skips the blocks of K whose entries are all negligible.

Under a narrow kernel, most pairs of points are too far apart to matter. The kernel's formula gives
a bound on its values between two *boxes* of features (`_compile/formula/bound.py`), so this works
for any formula on tiles, a user's included.

Sample: unless most of a few random pairs are negligible, take the plain product.
Order: find the entries of the features along which the kernel dies out. Put the rows and columns
    in the order of k-d trees on those, so that each *leaf* of 64 points has a small box.
Multiply: as `matvec` does, but only the pairs of leaves whose bound is above the tolerance. Whole
    *branches* of 16 leaves are tested first.

Error: each skipped entry is at most 1e-14 of a small diagonal entry k(y, y), or 1e-8 in float32,
which is about the rounding error of the entries that are kept. A row whose sum is so small that the
skipped entries could show in it, such as that of a point far from all others, is computed in full.

Cost: about n log n, and the kernel values of the pairs of leaves that are near each other.
"""

import math
from dataclasses import dataclass

import numpy as np

from nbkernels._compile import (
    Record,
    address,
    borrowed,
    call,
    jitable,
    keep_alive,
    njit,
    read_real,
    stack_doubles,
    write_real,
)
from nbkernels._inputs import Bytes, Doubles, Integers, first_not_finite
from nbkernels.linalg.vectors import gathered, scattered
from nbkernels.pairwise.dense_tiles import DenseTiledGram, Layout
from nbkernels.pairwise.kd_tree import LEAF_SIZE, build_tree
from nbkernels.pairwise.matvec import multiply_all, multiply_tasks
from nbkernels.pairwise.scheduling import Schedule

# An entry may be skipped if it is below this share of the diagonal, in float32 and in float64.
_TOLERANCE_32 = 1e-8
_TOLERANCE_64 = 1e-14
# A row is redone in full if its sum is below this, times the diagonal and the largest entry of v.
_LEAST_SUM_32 = 1e-3
_LEAST_SUM_64 = 1e-6

_SAMPLE = 256  # Pairs of points, or of leaves.
_GOLDEN = 0.6180339887  # Its multiples, modulo 1, spread a sample without any period.
_MOST_NEAR_POINTS = 0.2  # With a larger share of near pairs, a leaf would be near most others.
_MOST_NEAR_LEAVES = 0.7  # With a larger share, long runs of columns save more than skipping does.
_MOST_ENTRIES = 256  # Of a point's features. Finding the axes costs the square of their number.
_MOST_AXES = 8  # A tree cannot split along more.
_MOST_HALVINGS = 60  # Of an entry's range, in the search for the kernel's reach along it.
_BRANCH_LEAVES = 16
_BRANCH_SIZE = _BRANCH_LEAVES * LEAF_SIZE
_FIRST_SLICE_TASKS = 4  # Tasks before Python first checks for Ctrl-C.


# Boxes


@dataclass(frozen=True, eq=False)
class _Test(Record):
    """Tells whether all the entries between two boxes are negligible."""

    layout: Layout
    tolerance: float

    def bound(self, x_box: Doubles, y_box: Doubles) -> float:
        compiled = self.layout.compiled
        out = stack_doubles(1)
        fault = call(compiled.bound, (compiled.constants, self.layout.starts, x_box, y_box, out))
        return math.inf if fault else out[0]

    def is_far(self, x_box: Doubles, y_box: Doubles) -> bool:
        return self.bound(x_box, y_box) <= self.tolerance


@jitable(inline=True)
def _entry(layout: Layout, features: Bytes, lanes: int, i: int, k: int) -> float:
    """Return entry k of point i. Points that are not in panels have one lane."""
    itemsize = layout.compiled.itemsize
    lane = i % lanes
    place = (i - lane) * layout.point_bytes + (k * lanes + lane) * itemsize
    return read_real(address(features) + place, itemsize)


@njit
def _boxes(layout: Layout, features: Bytes, lanes: int, points: Integers, size: int) -> Doubles:
    """Return the box of each run of `size` of these points. A NaN makes its box NaN."""
    boxes = np.empty(((len(points) + size - 1) // size, 2, len(layout.centre)))
    for position, i in enumerate(points):
        low, high = boxes[position // size]
        is_first = position % size == 0
        for k in range(len(low)):
            value = _entry(layout, features, lanes, i, k)
            low[k] = value if is_first or value < low[k] or math.isnan(value) else low[k]
            high[k] = value if is_first or value > high[k] else high[k]
    keep_alive(features)
    return boxes


@jitable
def _spread_sample(count: int, step: float) -> Integers:
    return (np.arange(1, _SAMPLE + 1) * step % 1.0 * count).astype(np.int64)


@njit(hot=False)
def _bounds(test: _Test, x_boxes: Doubles, y_boxes: Doubles) -> Doubles:
    """Return the bound between each box and its partner."""
    bounds = np.empty(len(x_boxes))
    for k in range(len(bounds)):
        bounds[k] = test.bound(x_boxes[k], y_boxes[k])
    return bounds


@jitable
def _near_share(test: _Test, x_boxes: Doubles, y_boxes: Doubles) -> float:
    return 1 - float((_bounds(test, x_boxes, y_boxes) <= test.tolerance).mean())


# The order


@njit(hot=False)
def _reaches(test: _Test, whole: Doubles, typical: Doubles) -> Doubles:
    """For each entry, return roughly how far apart points must be in it alone to be negligible.

    `whole` is the box of some points, and `typical` that of one. If no such distance is within the
    box, the result is infinite.
    """
    reaches = np.full(whole.shape[1], math.inf)
    for k in range(len(reaches)):
        x_box = whole.copy()
        y_box = whole.copy()
        x_box[:, k] = typical[0, k]
        distance = whole[1, k] - whole[0, k]
        for _ in range(_MOST_HALVINGS):
            y_box[:, k] = typical[0, k] + distance
            if not (distance > 0 and test.is_far(x_box, y_box)):
                break
            reaches[k] = distance
            distance /= 2
    return reaches


@njit
def _coordinates(
    layout: Layout, features: Bytes, lanes: int, count: int, axes: Integers, units: Doubles
) -> Doubles:
    """Return these entries of each point, in these units."""
    coordinates = np.empty((count, len(axes)))
    for i in range(count):
        for a, k in enumerate(axes):
            coordinates[i, a] = _entry(layout, features, lanes, i, k) / units[k]
    keep_alive(features)
    return coordinates


@njit
def _unpacked(tiles: DenseTiledGram) -> Bytes:
    """Return the features of the columns, point after point."""
    layout = tiles.layout
    itemsize = layout.compiled.itemsize
    points = np.empty(tiles.n_columns * layout.point_bytes, np.uint8)
    for j in range(tiles.n_columns):
        for k in range(len(layout.centre)):
            value = _entry(layout, tiles.panels, layout.compiled.lanes, j, k)
            write_real(address(points) + j * layout.point_bytes + k * itemsize, itemsize, value)
    keep_alive(tiles)
    return points


@jitable
def _tree_order(
    layout: Layout, points: Bytes, count: int, axes: Integers, units: Doubles
) -> Integers:
    return build_tree(_coordinates(layout, points, 1, count, axes, units)).order


# The product


@dataclass(frozen=True)
class _NearSchedule(Schedule):
    """A schedule whose rectangles are one branch tall, and whose pieces are the near leaves."""

    test: _Test
    row_leaves: Doubles
    row_branches: Doubles
    column_leaves: Doubles
    column_branches: Doubles

    def pieces(self, task: int) -> list[tuple[int, int, int, int]]:
        top, bottom, left, right = self.rectangle(task)
        test = borrowed(self.test)
        pieces = [(top, top, left, left)][:0]  # Empty, and of a type that Numba can infer.
        for first in range(left, right, _BRANCH_SIZE):
            branch = self.column_branches[first // _BRANCH_SIZE]
            if test.is_far(self.row_branches[top // _BRANCH_SIZE], branch):
                continue
            last = min(first + _BRANCH_SIZE, right)
            for i in range(top, bottom, LEAF_SIZE):
                leaf = self.row_leaves[i // LEAF_SIZE]
                if test.is_far(leaf, branch):
                    continue
                end = min(i + LEAF_SIZE, bottom)
                start = first  # Of the run of near leaves so far.
                if self.symmetric and top == left:  # Mirror the leaves beside the diagonal too.
                    pieces.append((i, end, i, end))
                    start = end
                for j in range(start, last, LEAF_SIZE):
                    if test.is_far(leaf, self.column_leaves[j // LEAF_SIZE]):
                        if start < j:
                            pieces.append((i, end, start, j))
                        start = j + LEAF_SIZE
                if start < last:
                    pieces.append((i, end, start, last))
        return pieces


@jitable
def _near_schedule(
    test: _Test, tiles: DenseTiledGram, symmetric: bool, parallel: bool
) -> _NearSchedule:
    """Cut a matrix whose rows and columns are in the order of their trees."""
    layout = tiles.layout
    lanes = layout.compiled.lanes
    rows = np.arange(tiles.n_rows)
    columns = np.arange(tiles.n_columns)
    n_branches = (tiles.n_rows + _BRANCH_SIZE - 1) // _BRANCH_SIZE
    return _NearSchedule(
        tiles.n_rows,
        tiles.n_columns,
        _BRANCH_SIZE,  # height
        _BRANCH_SIZE if symmetric else tiles.n_columns,  # width
        symmetric,
        n_branches,  # wave_size
        n_branches * (n_branches + 1) // 2 if symmetric else n_branches,  # tasks
        _FIRST_SLICE_TASKS,
        parallel,  # threaded
        test,
        _boxes(layout, tiles.points, 1, rows, LEAF_SIZE),  # row_leaves
        _boxes(layout, tiles.points, 1, rows, _BRANCH_SIZE),  # row_branches
        _boxes(layout, tiles.panels, lanes, columns, LEAF_SIZE),  # column_leaves
        _boxes(layout, tiles.panels, lanes, columns, _BRANCH_SIZE),  # column_branches
    )


@jitable
def _mend_small_sums(
    tiles: DenseTiledGram,
    symmetric: bool,
    vectors: Doubles,
    least: float,
    product: Doubles,
    parallel: bool,
) -> Doubles:
    """Return the product, redone in full on each row with a sum below `least` times its vector."""
    is_doubtful = np.zeros(tiles.n_rows, np.bool_)
    for t in range(len(vectors)):
        is_doubtful |= np.abs(product[t]) < least * np.abs(vectors[t]).max()
    rows = np.flatnonzero(is_doubtful)
    if symmetric and 2 * len(rows) > tiles.n_rows:
        return multiply_all(tiles, symmetric, vectors, parallel)
    if len(rows) == 0:
        return product
    sums = multiply_all(tiles.take(rows, False), False, vectors, parallel)
    return np.where(is_doubtful, scattered(sums, rows, tiles.n_rows), product)


@jitable(late_returns=np.empty((0, 0)))
def multiply_skipping(
    tiles: DenseTiledGram, symmetric: bool, vectors: Doubles, parallel: bool
) -> Doubles:
    """Return K times each row of `vectors`, as `matvec.multiply` does."""
    layout = tiles.layout
    n = tiles.n_rows
    m = tiles.n_columns
    is_float32 = layout.compiled.itemsize == 4
    if len(layout.centre) > _MOST_ENTRIES:
        return multiply_all(tiles, symmetric, vectors, parallel)

    # Sample.
    some_rows = _spread_sample(n, _GOLDEN)
    some_columns = _spread_sample(m, math.sqrt(2))
    xs = _boxes(layout, tiles.points, 1, some_rows, 1)
    ys = _boxes(layout, tiles.panels, layout.compiled.lanes, some_columns, 1)
    diagonal = _bounds(_Test(layout, 0.0), ys, ys).min()
    test = _Test(layout, (_TOLERANCE_32 if is_float32 else _TOLERANCE_64) * diagonal)
    is_bounded = diagonal < math.inf and first_not_finite(vectors) < 0
    if not is_bounded or _near_share(test, xs, ys) > _MOST_NEAR_POINTS:
        return multiply_all(tiles, symmetric, vectors, parallel)

    # Order.
    whole = _boxes(layout, tiles.panels, layout.compiled.lanes, some_columns, _SAMPLE)[0]
    reaches = _reaches(test, whole, ys[0])
    axes = np.argsort(reaches / (whole[1] - whole[0] + 1e-300))[:_MOST_AXES]
    axes = axes[reaches[axes] < math.inf]
    if len(axes) == 0:
        return multiply_all(tiles, symmetric, vectors, parallel)
    row_order = _tree_order(layout, tiles.points, n, axes, reaches)
    column_order = row_order
    ordered = tiles.take(row_order, symmetric)
    if not symmetric:
        columns = DenseTiledGram(layout, _unpacked(tiles), tiles.panels, m, m)
        column_order = _tree_order(layout, columns.points, m, axes, reaches)
        ordered = DenseTiledGram(
            layout, ordered.points, columns.take(column_order, True).panels, n, m
        )

    # Multiply.
    plan = _near_schedule(test, ordered, symmetric, parallel)
    x_leaves = plan.row_leaves[some_rows // LEAF_SIZE]
    y_leaves = plan.column_leaves[some_columns // LEAF_SIZE]
    if _near_share(test, x_leaves, y_leaves) > _MOST_NEAR_LEAVES:
        return multiply_all(tiles, symmetric, vectors, parallel)
    sums = multiply_tasks(ordered, plan, 0, plan.tasks, False, gathered(vectors, column_order))
    least = (_LEAST_SUM_32 if is_float32 else _LEAST_SUM_64) * diagonal
    product = scattered(sums, row_order, n)
    return _mend_small_sums(tiles, symmetric, vectors, least, product, parallel)
