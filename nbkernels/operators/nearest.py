"""The fused reductions: each row's k nearest columns, those within a radius, and the nearest row.

Ties go to the lower number.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._compile.options import inlined, jit, jitable, shared
from nbkernels._compile.pointers import address, keep_alive, writable
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.rows import Rows
from nbkernels.operators._blocks import Blocks
from nbkernels.operators.search import Searchable, Sink, search
from nbkernels.operators.sweep import STRIP, THREADED_COST


@jitable
@inlined
def _is_after(key: float, j: int, other_key: float, other: int) -> bool:
    return (key > other_key) | ((key == other_key) & (j > other))


@jitable
@inlined
def _sink_into(keys: Doubles, indices: Integers, i: int, size: int, key: float, j: int) -> None:
    """Replace the top of row i's heap, which is its farthest."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _is_after(
                keys[i, child + 1], indices[i, child + 1], keys[i, child], indices[i, child]
            )
        if not _is_after(keys[i, child], indices[i, child], key, j):
            break
        keys[i, place], indices[i, place], place = keys[i, child], indices[i, child], child
    keys[i, place], indices[i, place] = key, j


@jitable
@inlined
def offer(keys: Doubles, indices: Integers, i: int, key: float, j: int) -> None:
    """Keep j in row i's heap, if it is among the nearest so far. For compiled code."""
    if _is_after(keys[i, 0], indices[i, 0], key, j):
        _sink_into(keys, indices, i, keys.shape[1], key, j)


@jit
def sort_heaps(keys: Doubles, indices: Integers, rows: Integers) -> None:
    """Put each of these heaps in rising order."""
    for i in rows:
        for last in range(keys.shape[1] - 1, -1, -1):
            key, j = keys[i, 0], indices[i, 0]
            _sink_into(keys, indices, i, last, keys[i, last], indices[i, last])
            keys[i, last], indices[i, last] = key, j


@jit
def _to_gaps(keys: Doubles, rows: Integers, shifts: Doubles) -> None:
    for i in rows:
        for place in range(keys.shape[1]):
            keys[i, place] = max(keys[i, place] + shifts[i], 0.0)


@dataclass(frozen=True, eq=False)
class Nearest(Sink):
    """A heap for each row. If there are `groups`, a row passes over the columns of its own.

    `run_ends` says, for each place in the tree's `order`, where its group's run ends.
    """

    keys: Doubles
    indices: Integers
    groups: Integers
    order: Integers
    run_ends: Integers

    @inlined
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        if not (len(self.groups) and self.groups[i] == self.groups[j]):
            offer(writable(self.keys), writable(self.indices), i, key, j)
        return min(bound, self.keys[i, 0])

    @inlined
    def ignores(self, rows: Integers, left: int, right: int) -> bool:
        alike = len(self.groups) > 0 and self.run_ends[left] >= right
        for r in range(len(rows) if alike else 0):
            alike &= self.groups[rows[r]] == self.groups[self.order[left]]
        return alike


@jit
def _run_ends(groups: Integers, order: Integers) -> Integers:
    ends = np.arange(1, len(groups) + 1)
    for place in range(len(groups) - 2, -1, -1):
        if groups[order[place]] == groups[order[place + 1]]:
            ends[place] = ends[place + 1]
    return ends


class Found(NamedTuple):
    """A row of rising gaps for each row, and whose they are. A missing one is inf, and -1."""

    gaps: Doubles
    indices: Integers


@jitable
def new_heaps(count: int, k: int) -> Found:
    """Empty heaps, or a prompt refusal."""
    require_memory(24.0 * count * k, "The table of neighbours", "Lower k, or use fewer rows.")
    return Found(np.full((count, k), math.inf), np.full((count, k), -1))


@shared
def top_k(
    index: Searchable, X: Rows, rows: Integers, groups: Integers, out: Found, parallel: bool
) -> None:
    """Fill the empty heaps of these rows. With `groups`, X must be the index's own points."""
    shifts, order = index.shifts(X, "X"), index.tree.order
    sink = Nearest(out.gaps, out.indices, groups, order, _run_ends(groups, order))
    search(index, X, rows, np.full(X.count, math.inf), sink, parallel)
    sort_heaps(out.gaps, out.indices, rows)
    _to_gaps(out.gaps, rows, shifts)


@jitable
def nearest_to(index: Searchable, X: Rows, k: int, parallel: bool) -> Found:
    """The k nearest to each row of X."""
    if k > index.blocks.n_columns:
        raise InputError("k is {}, and there are only {} rows to search", k, index.blocks.n_columns)
    index.check_width(X)
    found = new_heaps(X.count, k)
    top_k(index, X, index.arranged(X), np.empty(0, np.int64), found, parallel)
    return found


@jitable
def nearest_others(index: Searchable, X: Rows, k: int, parallel: bool) -> Found:
    """The k nearest to each of the index's own points X, but for itself."""
    if k >= X.count:
        raise InputError("k is {}, and each row has only {} others", k, max(X.count - 1, 0))
    found = new_heaps(X.count, k)
    top_k(index, X, index.tree.order.copy(), np.arange(X.count), found, parallel)
    return found


@dataclass(frozen=True, eq=False)
class Tally(Sink):
    """Each row's total of the columns' weights. A row stops once that is `enough`."""

    totals: Doubles
    weights: Doubles
    enough: float

    @inlined
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        writable(self.totals)[i] += self.weights[j]
        return -math.inf if self.totals[i] >= self.enough else bound


@dataclass(frozen=True, eq=False)
class _Lists(Sink):
    """Row i's next pair goes at `places[i]`."""

    places: Integers
    keys: Doubles
    indices: Integers

    @inlined
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        place = self.places[i]
        writable(self.keys)[place], writable(self.indices)[place] = key, j
        writable(self.places)[i] += 1
        return bound


@jit
def _sort_lists(ends: Integers, keys: Doubles, indices: Integers, shifts: Doubles) -> None:
    only = np.zeros(1, np.int64)
    for i in range(len(shifts)):
        count = ends[i + 1] - ends[i]
        own, whose = keys[ends[i] : ends[i + 1]], indices[ends[i] : ends[i + 1]]
        heap, members = np.full((1, count), math.inf), np.full((1, count), -1)
        for place in range(count):
            offer(heap, members, 0, own[place], whose[place])
        sort_heaps(heap, members, only)
        _to_gaps(heap, only, shifts[i : i + 1])
        for place in range(count):
            own[place], whose[place] = heap[0, place], members[0, place]


@shared
def within_gap(
    index: Searchable, X: Rows, gap: float, parallel: bool
) -> tuple[Integers, Doubles, Integers]:
    """Where each row's list ends, after a 0; and the lists of gaps and indices. It counts first."""
    shifts = index.shifts(X, "X")
    bounds, rows, counts = index.bounds(shifts, gap), index.arranged(X), np.zeros(X.count + 1)
    tally = Tally(counts[1:], np.ones(index.blocks.n_columns), math.inf)
    search(index, X, rows, bounds, tally, parallel)
    ends = np.cumsum(counts).astype(np.int64)
    require_memory(32.0 * ends[-1], "The list of neighbours", "Lower the radius.")
    keys, indices = np.empty(ends[-1]), np.empty(ends[-1], np.int64)
    search(index, X, rows, bounds, _Lists(ends.copy(), keys, indices), parallel)
    _sort_lists(ends, keys, indices, shifts)
    return ends, keys, indices


@worker
def _arg_min_tasks(queue: Queue, counted: Blocks, least: Doubles, places: Integers) -> int:
    blocks = borrowed(counted)
    workspace, group = blocks.workspace(), blocks.group()
    strip = np.empty((STRIP, group))
    for task in queue:
        j = task * group
        columns, best, winners = min(group, len(least) - j), least[j:], places[j:]
        blocks.select(workspace, j, columns)
        for i in range(0, blocks.n_rows, STRIP):
            rows = min(STRIP, blocks.n_rows - i)
            fault = blocks.fill(workspace, i, rows, j, columns, address(strip), group)
            if fault:
                return fault
            for r in range(rows):
                for c in range(columns):
                    better = strip[r, c] < best[c]
                    winners[c] = i + r if better else winners[c]
                    best[c] = strip[r, c] if better else best[c]
    keep_alive(counted)
    return 0


@jit
def arg_min(blocks: Blocks, parallel: bool) -> tuple[Doubles, Integers]:
    """The least entry of each column of float64 blocks, and its row. It suits few rows."""
    n = blocks.n_columns
    least, places = np.full(n, math.inf), np.zeros(n, np.int64)
    threaded = parallel and blocks.cost() * blocks.n_rows * n > THREADED_COST
    fault = spread(_arg_min_tasks, 0, -(-n // blocks.group()), (blocks, least, places), threaded)
    if fault:
        raise KernelInputError("X", fault, False)
    return least, places
