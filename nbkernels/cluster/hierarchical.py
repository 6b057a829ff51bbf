"""Agglomerative clustering in a kernel's distance, with the result in SciPy's linkage format.

Single linkage is the minimum spanning tree. The others follow chains of nearest neighbours
(Muellner, 2011), and update the distances between clusters by Lance and Williams' formulas.

Cost: about n^2 operations. Single linkage takes linear memory, and the others 4 n^2 bytes.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import inlined, jit, jitable, shared
from nbkernels._compile.pointers import prefetch, writable
from nbkernels._compile.records import Record
from nbkernels._compile.slices import slices
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import nonnegative
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels.cluster._spanning_tree import spanning_edges
from nbkernels.cluster.kernel_kmeans import cluster_count
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.forest import join, numbered, root_of
from nbkernels.neighbors.index import EUCLIDEAN
from nbkernels.operators.metric import (
    OVERFLOW,
    Metric,
    kernel_and_rows,
    ranking_metric,
    squared_metric,
    squared_unit,
    to_distances,
)
from nbkernels.operators.operator import square_blocks
from nbkernels.operators.search import searchable
from nbkernels.operators.sweep import Reader, sweep

_COMPLETE, _AVERAGE, _WARD = range(3)
_AHEAD = 16  # Entries of a column, each on its own cache line, that are asked for early.


@jitable
@inlined
def _place(n: int, i: int, j: int) -> int:
    """Of the pair i < j, in the upper triangle."""
    return i * (2 * n - i - 3) // 2 + j - 1


@dataclass(frozen=True, eq=False)
class _Triangle(Reader):
    """`totals` shows a row whose gaps are not finite."""

    factor: int
    offsets: Doubles
    roots: bool
    gaps: Doubles
    totals: Doubles

    @inlined
    def read(self, i: int, j: int, values: Doubles, scratch: Doubles) -> None:
        out, offsets = writable(self.gaps)[_place(len(self.offsets), i, j) :], self.offsets[j:]
        own, factor, roots, total = self.offsets[i], float(self.factor), self.roots, 0.0
        for c in range(len(values)):
            gap = own + offsets[c] + factor * values[c]
            total, gap = add_in_any_order(total, gap), 0.0 if gap < 0 else gap
            out[c] = math.sqrt(gap) if roots else gap
        writable(self.totals)[i] += total


class _Chains(NamedTuple):
    gaps: Doubles
    sizes: Doubles
    alive: Integers  # The clusters that remain, each named by its last row; in order.
    chain: Integers  # Its last entry is its length.
    edges: Doubles


@jitable
@inlined
def _nearest(gaps: Doubles, n: int, alive: Integers, x: int, best: int) -> tuple[int, float]:
    """The cluster nearest to x, which is `best` if there is a tie."""
    least = gaps[_place(n, min(x, best), max(x, best))]
    own, row = int(np.searchsorted(alive, x)), _place(n, x, 0)
    for a in range(own):
        ahead = _place(n, alive[min(a + _AHEAD, own - 1)], x)
        prefetch(gaps, ahead, ahead + 1)
        if gaps[_place(n, alive[a], x)] < least:
            best, least = alive[a], gaps[_place(n, alive[a], x)]
    for j in alive[own + 1 :]:
        if gaps[row + j] < least:
            best, least = j, gaps[row + j]
    return best, least


@jitable
@inlined
def _merge(work: _Chains, alive: Integers, x: int, y: int, gap: float, rule: int) -> None:
    """Move cluster x into y."""
    gaps, sizes, n, kept = work.gaps, work.sizes, len(work.sizes), 0
    m, p = sizes[x], sizes[y]
    for a, i in enumerate(alive):
        later = alive[min(a + _AHEAD, len(alive) - 1)]
        for column in x, y:
            prefetch(gaps, _place(n, later, column), _place(n, later, column) + (later < column))
        if i != x and i != y:
            target = _place(n, min(i, y), max(i, y))
            to_x, to_y, q = gaps[_place(n, min(i, x), max(i, x))], gaps[target], sizes[i]
            if rule == _WARD:
                gaps[target] = max(((m + q) * to_x + (p + q) * to_y - q * gap) / (m + p + q), gap)
            elif rule == _AVERAGE:
                gaps[target] = max((m * to_x + p * to_y) / (m + p), gap)
            else:
                gaps[target] = max(to_x, to_y)
        alive[kept], kept = i, kept + (i != x)
    sizes[y] = m + p


@jit
def _follow_chains(work: _Chains, rule: int, first: int, last: int) -> None:
    n, chain, length = len(work.sizes), work.chain, work.chain[-1]
    for step in range(first, last):
        alive = work.alive[: n - step]
        if length == 0:
            chain[0], length = alive[0], 1
        while True:
            x, before = chain[length - 1], chain[length - 2] if length > 1 else -1
            y, gap = _nearest(
                work.gaps, n, alive, x, before if length > 1 else alive[int(x == alive[0])]
            )
            if y == before:
                break
            chain[length], length = y, length + 1
        _merge(work, alive, min(x, y), max(x, y), gap, rule)
        work.edges[step, 0], work.edges[step, 1], work.edges[step, 2] = x, y, gap
        length -= 2
    chain[-1] = length


@shared
def _chained_edges(metric: Metric, X: Rows, rule: int, parallel: bool) -> Doubles:
    n = X.count
    require_memory(4.0 * n * n, "The table of distances", 'linkage="single" needs none.')
    gaps, totals = np.empty(n * (n - 1) // 2), np.zeros(n)
    reader = _Triangle(metric.factor(), metric.offsets(X, "X"), rule == _AVERAGE, gaps, totals)
    sweep(square_blocks(metric.program, X, parallel), reader, True, parallel)
    if not np.abs(totals).max() < 1e300 / n**2:
        raise InputError(OVERFLOW, "kernel")
    work = _Chains(gaps, np.ones(n), np.arange(n), np.zeros(n + 1, np.int64), np.empty((n - 1, 3)))
    for first, last in slices(n - 1, 64):
        _follow_chains(work, rule, first, last)
    return work.edges


@jit
def _as_linkage(edges: Doubles, heights: Doubles) -> Doubles:
    n = len(edges) + 1
    parents, names, sizes, out = np.arange(n), np.arange(n), np.ones(n), np.empty((n - 1, 4))
    for step, edge in enumerate(np.argsort(edges[:, 2].copy(), kind="mergesort")):
        i, j = root_of(parents, int(edges[edge, 0])), root_of(parents, int(edges[edge, 1]))
        row = out[step]
        row[0], row[1] = min(names[i], names[j]), max(names[i], names[j])
        row[2], row[3] = heights[edge], sizes[i] + sizes[j]
        join(parents, i, j)
        names[min(i, j)], sizes[min(i, j)] = n + step, row[3]
    return out


@jit
def _labels_after(linkage: Doubles, steps: int) -> Integers:
    n = len(linkage) + 1
    parents, firsts = np.arange(n), np.arange(2 * n)
    for step in range(steps):
        firsts[n + step] = firsts[int(linkage[step, 0])]
        join(parents, firsts[n + step], firsts[int(linkage[step, 1])])
    return numbered(parents)


@dataclass(frozen=True, eq=False)
class Hierarchy(Record):
    """Row s of `linkage` has two clusters, their distance, and the size of their union, n + s."""

    linkage: Doubles = field(repr=False)

    def cut(self, n_clusters: int) -> Integers:
        """Each row's cluster, when so many remain. They are numbered by their first rows."""
        n = len(self.linkage) + 1
        return _labels_after(self.linkage, n - cluster_count(n_clusters, n))

    def cut_at(self, height: float) -> Integers:
        """The same, after every merge at a distance of at most `height`."""
        steps = (self.linkage[:, 2] <= nonnegative(height, "height")).sum()
        return _labels_after(self.linkage, steps)


@jitable
def solve_hierarchical(
    X: Any, kernel: Kernel, linkage: str = "ward", parallel: bool = True
) -> Hierarchy:
    """The core."""
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    if linkage in ("single", "complete"):  # Only the order of the distances counts.
        metric = ranking_metric(kernel, rows, np.float64)
        if linkage == "single":
            edges = spanning_edges(searchable(metric, rows, "X", parallel), rows, parallel)
        else:
            edges = _chained_edges(metric, rows, _COMPLETE, parallel)
        return Hierarchy(_as_linkage(edges, to_distances(kernel, edges[:, 2].copy())))
    if linkage not in ("average", "ward"):
        raise InputError("linkage must be single, complete, average or ward, not {!r}", linkage)
    rule = _WARD if linkage == "ward" else _AVERAGE
    edges = _chained_edges(squared_metric(kernel, rows, np.float64), rows, rule, parallel)
    heights = np.sqrt(edges[:, 2]) if rule == _WARD else edges[:, 2].copy()
    return Hierarchy(_as_linkage(edges, math.sqrt(squared_unit(kernel)) * heights))


def fit_hierarchical(
    X: Any,
    kernel: Kernel | Precomputed = EUCLIDEAN,
    *,
    linkage: str = "ward",
    parallel: bool = True,
) -> Hierarchy:
    """Merge the nearest clusters in turn, by single, complete, average or ward linkage."""
    formula, rows = kernel_and_rows(kernel, X)
    return solve_hierarchical(rows, formula, linkage, parallel)
