"""Each row's k nearest points, the points within a radius, and each column's nearest row.

These reductions are fused with the kernel's evaluation, so the matrix of distances is never stored.
The first two are sinks for `search`, whose file explains gaps, keys, shifts and bounds.

k nearest: each row keeps a max-heap of its k least keys so far. The top of the heap is the row's
    bound, which tightens as the search goes on.
Within a radius: the bounds are fixed. One search counts the pairs, and a second lists them.
Nearest row: a running minimum for each column, as k-means needs for a few centres.

Ties go to the lower index.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbkernels._compile import (
    InputError,
    KernelInputError,
    Queue,
    address,
    borrowed,
    jitable,
    keep_alive,
    njit,
    parallel_for,
    worker,
    writable,
)
from nbkernels._inputs import Doubles, Integers, Rows, require_memory
from nbkernels.neighbors.search import Searchable, Sink, search
from nbkernels.pairwise.sweep import THREADED_COST
from nbkernels.pairwise.tiled import STRIP_ROWS, TiledGram

# Memory for each neighbour found: a key and an index, and room to turn the keys into distances.
_HEAP_ENTRY_BYTES = 24.0
_LIST_ENTRY_BYTES = 32.0


class NearestPoints(NamedTuple):
    """The k nearest points to each row. During a search, each row is a heap of keys.

    Attributes:
        gaps: The gaps for each row, in rising order. A missing neighbour has inf.
        indices: The indices of those points. A missing neighbour has -1.
    """

    gaps: Doubles
    indices: Integers


@jitable
def new_heaps(count: int, k: int) -> NearestPoints:
    """Return `count` empty heaps of k entries, or raise at once if memory cannot hold them."""
    n_bytes = _HEAP_ENTRY_BYTES * count * k
    require_memory(n_bytes, "The table of neighbours", "Lower k, or use fewer rows.")
    return NearestPoints(np.full((count, k), math.inf), np.full((count, k), -1))


@jitable(inline=True)
def _is_farther(key: float, j: int, other_key: float, other_j: int) -> bool:
    """Return whether (key, j) sorts after (other_key, other_j), without a branch to mispredict."""
    return (key > other_key) | ((key == other_key) & (j > other_j))


@jitable(inline=True)
def _replace_top(keys: Doubles, indices: Integers, i: int, size: int, key: float, j: int) -> None:
    """Put (key, j) in place of the farthest of the `size` entries in heap i, and sift it down."""
    # Positions are unsigned, so that Numba does not test each for a negative index.
    row = np.uint64(i)
    one = np.uint64(1)
    end = np.uint64(size)
    parent = np.uint64(0)
    child = one
    while child < end:
        if child + one < end:
            # Take the farther child. Adding the comparison avoids an unpredictable branch.
            next_key = keys[row, child + one]
            next_index = indices[row, child + one]
            is_next = _is_farther(next_key, next_index, keys[row, child], indices[row, child])
            child += np.uint64(is_next)
        child_key = keys[row, child]
        child_index = indices[row, child]
        if not _is_farther(child_key, child_index, key, j):
            break
        keys[row, parent] = child_key
        indices[row, parent] = child_index
        parent = child
        child = parent + parent + one
    keys[row, parent] = key
    indices[row, parent] = j


@jitable(inline=True)
def offer(keys: Doubles, indices: Integers, i: int, key: float, j: int) -> bool:
    """Put point j in row i's heap, if it is nearer than the farthest there. For compiled code.

    Returns whether it was.
    """
    is_nearer = _is_farther(keys[i, 0], indices[i, 0], key, j)
    if is_nearer:
        _replace_top(keys, indices, i, keys.shape[1], key, j)
    return is_nearer


@njit
def sort_heaps(keys: Doubles, indices: Integers, rows: Integers) -> None:
    """Sort the heap of each of `rows` into rising order, in place, by heapsort."""
    for i in rows:
        for last in range(keys.shape[1] - 1, -1, -1):
            farthest_key = keys[i, 0]
            farthest_index = indices[i, 0]
            _replace_top(keys, indices, i, last, keys[i, last], indices[i, last])
            keys[i, last] = farthest_key
            indices[i, last] = farthest_index


@njit
def _keys_to_gaps(keys: Doubles, rows: Integers, shifts: Doubles) -> None:
    """Overwrite the keys of each of `rows` with their gaps. Rounding could make one negative."""
    for i in rows:
        for position in range(keys.shape[1]):
            keys[i, position] = max(keys[i, position] + shifts[i], 0.0)


@dataclass(frozen=True, eq=False)
class Nearest(Sink):
    """A sink that keeps the nearest points to each row in a heap.

    Attributes:
        keys: The keys of each row's heap.
        indices: The points that those keys belong to.
        groups: Empty; or, if the rows are the points themselves, a label for each. A row then
            passes over the points that share its label.
        order: The tree's order of the points.
        run_ends: For each position in `order`, where the run of points with its label ends.
        next_copy: The links from each point to its copies, or empty to keep only originals.
    """

    keys: Doubles
    indices: Integers
    groups: Integers
    order: Integers
    run_ends: Integers
    next_copy: Integers

    @jitable(inline=True)
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        while j >= 0:
            same_group = len(self.groups) > 0 and self.groups[i] == self.groups[j]
            if not same_group and not offer(writable(self.keys), writable(self.indices), i, key, j):
                break  # Later copies have higher indices, so they would lose the tie as well.
            j = self.next_copy[j] if len(self.next_copy) else -1
        return min(bound, self.keys[i, 0])

    @jitable(inline=True)
    def ignores(self, rows: Integers, left: int, right: int) -> bool:
        """Return whether all of these rows and points have one label."""
        is_labeled = len(self.groups) > 0 and len(self.next_copy) == 0  # Copies have other labels.
        one_group = is_labeled and self.run_ends[left] >= right
        if one_group:
            for r in range(len(rows)):
                one_group &= self.groups[rows[r]] == self.groups[self.order[left]]
        return one_group


@njit
def _run_ends(groups: Integers, order: Integers) -> Integers:
    """Return, for each position of `groups[order]`, where its run of equal labels ends."""
    count = len(order) if len(groups) else 0
    ends = np.arange(1, count + 1)
    for position in range(count - 2, -1, -1):
        if groups[order[position]] == groups[order[position + 1]]:
            ends[position] = ends[position + 1]
    return ends


@jitable(cache=True)
def top_k(
    index: Searchable,
    X: Rows,
    rows: Integers,
    groups: Integers,
    out: NearestPoints,
    finds_copies: bool,
    parallel: bool,
) -> None:
    """Write the nearest points to each of `rows` of X into its row of `out`, an empty heap.

    Unless `groups` is empty, X must be the index's own points, with a label each in `groups`. A row
    then finds only points with other labels than its own. Unless `finds_copies`, it finds only
    originals.
    """
    shifts = index.shifts(X, "X")
    order = index.tree.order
    next_copy = index.next_copy if finds_copies else index.next_copy[:0]
    sink = Nearest(out.gaps, out.indices, groups, order, _run_ends(groups, order), next_copy)
    bounds = np.full(X.count, math.inf)
    search(index, X, rows, bounds, sink, parallel)
    sort_heaps(out.gaps, out.indices, rows)
    _keys_to_gaps(out.gaps, rows, shifts)


@jitable
def nearest_to(index: Searchable, X: Rows, k: int, parallel: bool) -> NearestPoints:
    """Return the k points of the index that are nearest to each row of X."""
    n_points = index.count()
    if k > n_points:
        raise InputError("k is {}, and there are only {} rows to search", k, n_points)
    index.check_width(X)
    found = new_heaps(X.count, k)
    no_groups = np.empty(0, np.int64)
    top_k(index, X, index.search_order(X), no_groups, found, finds_copies=True, parallel=parallel)
    return found


@jitable
def nearest_others(index: Searchable, X: Rows, k: int, parallel: bool) -> NearestPoints:
    """Return the k nearest other points to each of the index's own points, which X must be."""
    if k >= X.count:
        raise InputError("k is {}, and each row has only {} others", k, max(X.count - 1, 0))
    found = new_heaps(X.count, k)
    own_groups = np.arange(X.count)  # Each point passes over itself, and nothing else.
    top_k(index, X, index.own_order(), own_groups, found, finds_copies=True, parallel=parallel)
    return found


@dataclass(frozen=True, eq=False)
class Tally(Sink):
    """A sink that adds up the weights of the points within each row's bound.

    Attributes:
        totals: The sum for each row, which the search adds to.
        weights: The weight of each original with its copies, from `Searchable.pooled`.
        enough: A row stops searching once its total reaches this.
    """

    totals: Doubles
    weights: Doubles
    enough: float

    @jitable(inline=True)
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        writable(self.totals)[i] += self.weights[j]
        return -math.inf if self.totals[i] >= self.enough else bound


@dataclass(frozen=True, eq=False)
class _Lists(Sink):
    """A sink that lists every pair. Row i's next one goes at `next_positions[i]`."""

    next_positions: Integers
    keys: Doubles
    indices: Integers
    next_copy: Integers

    @jitable(inline=True)
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        while j >= 0:
            position = self.next_positions[i]
            writable(self.keys)[position] = key
            writable(self.indices)[position] = j
            writable(self.next_positions)[i] += 1
            j = self.next_copy[j] if len(self.next_copy) else -1
        return bound


@njit
def _sort_lists(starts: Integers, keys: Doubles, indices: Integers, shifts: Doubles) -> None:
    """Sort each row's list in place, through a heap, and overwrite its keys with their gaps."""
    only_row = np.zeros(1, np.int64)
    for i in range(len(shifts)):
        count = starts[i + 1] - starts[i]
        row_keys = keys[starts[i] : starts[i + 1]]
        row_indices = indices[starts[i] : starts[i + 1]]
        heap_keys = np.full((1, count), math.inf)
        heap_indices = np.full((1, count), -1)
        for position in range(count):
            offer(heap_keys, heap_indices, 0, row_keys[position], row_indices[position])
        sort_heaps(heap_keys, heap_indices, only_row)
        _keys_to_gaps(heap_keys, only_row, shifts[i : i + 1])
        for position in range(count):
            row_keys[position] = heap_keys[0, position]
            row_indices[position] = heap_indices[0, position]


@jitable(cache=True)
def within_gap(
    index: Searchable, X: Rows, gap: float, parallel: bool
) -> tuple[Integers, Doubles, Integers]:
    """Find the points of the index that are within `gap` of each row of X.

    Returns:
        `starts`, `gaps` and `indices`, as in a CSR matrix: row i has the entries from `starts[i]`
        to `starts[i + 1]`, in order of rising gap.
    """
    shifts = index.shifts(X, "X")
    bounds = index.bounds(shifts, gap)
    rows = index.search_order(X)

    counts = np.zeros(X.count + 1)
    tally = Tally(counts[1:], index.pooled(np.ones(index.count())), math.inf)
    search(index, X, rows, bounds, tally, parallel)
    starts = np.cumsum(counts).astype(np.int64)
    n_pairs = starts[-1]

    require_memory(_LIST_ENTRY_BYTES * n_pairs, "The list of neighbours", "Lower the radius.")
    gaps = np.empty(n_pairs)
    indices = np.empty(n_pairs, np.int64)
    lists = _Lists(starts.copy(), gaps, indices, index.next_copy)
    search(index, X, rows, bounds, lists, parallel)
    _sort_lists(starts, gaps, indices, shifts)
    return starts, gaps, indices


@worker
def _arg_min_tasks(
    queue: Queue, counted_tiles: TiledGram, minima: Doubles, arg_minima: Integers
) -> int:
    """For each task, take one group of columns through all the rows, and lower their minima."""
    tiles = borrowed(counted_tiles)
    workspace = tiles.workspace()
    group = tiles.group()
    strip = np.empty((STRIP_ROWS, group))
    for task in queue:
        j = task * group
        n_columns = min(group, len(minima) - j)
        best = minima[j:]
        best_rows = arg_minima[j:]
        tiles.select(workspace, j, n_columns)
        for i in range(0, tiles.n_rows, STRIP_ROWS):
            n_rows = min(STRIP_ROWS, tiles.n_rows - i)
            fault = tiles.fill(workspace, i, n_rows, j, n_columns, address(strip), group)
            if fault:
                return fault
            for r in range(n_rows):
                for c in range(n_columns):
                    # Both stores are unconditional, so that the loop vectorises.
                    is_less = strip[r, c] < best[c]
                    best_rows[c] = i + r if is_less else best_rows[c]
                    best[c] = strip[r, c] if is_less else best[c]
    keep_alive(counted_tiles)
    return 0


@njit
def column_argmin(tiles: TiledGram, parallel: bool) -> tuple[Doubles, Integers]:
    """Return the least entry of each column of a float64 matrix, and the row that it is in.

    The threads share the columns, so this suits a matrix with few rows and many columns.
    """
    n_columns = tiles.n_columns
    minima = np.full(n_columns, math.inf)
    arg_minima = np.zeros(n_columns, np.int64)
    threaded = parallel and tiles.cost() * tiles.n_rows * n_columns > THREADED_COST
    group = tiles.group()
    n_tasks = (n_columns + group - 1) // group
    fault = parallel_for(_arg_min_tasks, 0, n_tasks, (tiles, minima, arg_minima), threaded)
    if fault:
        raise KernelInputError("X", fault, False)
    return minima, arg_minima
