"""Agglomerative clustering in a kernel's distance, with the result in SciPy's linkage format.

Start with each row as a cluster, and merge the two nearest clusters until one is left. The
*linkage* says how far apart two clusters are:

    single      the least distance between a row of one and a row of the other
    complete    the greatest such distance
    average     the mean of those distances
    ward        the root of twice what their merger adds to the squared distances from the means

Both algorithms below find the n - 1 merges in no particular order, as *edges*: a row of one
cluster, a row of the other, and the *gap* between the clusters, which grows with their distance
(`pairwise/metric.py`). Sorting the edges by their gaps then gives the hierarchy.

Single linkage is the minimum spanning tree, found by Boruvka's method. In each round, every
component takes its shortest edge to another. A row remembers its few nearest rows in other
components, and searches again only when those have all joined its own and it could still do better.
Copies of a row are joined to it beforehand, and take no further part.

The other linkages use the nearest-neighbour chain (Muellner, 2011) on a table of all gaps. Go from
a cluster to its nearest, and on from there, until two are each other's nearest. Merge those, update
the table by Lance and Williams' formula, and go on with the rest of the chain.

Cost: single linkage takes a few searches of all pairs, at most log2(n), and memory linear in n. The
others take about n^2 operations, and 4 n^2 bytes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import neighbors, pairwise
from nbkernels._compile import (
    InputError,
    Record,
    add_in_any_order,
    jitable,
    njit,
    prefetch,
    slices,
    writable,
)
from nbkernels._inputs import Doubles, Integers, Rows, as_rows, check_nonnegative, require_memory
from nbkernels.cluster._n_clusters import check_n_clusters
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.linear import Linear
from nbkernels.linalg.forest import join, root_of, set_labels
from nbkernels.pairwise.sweep import Reader, sweep

if TYPE_CHECKING:
    from nbkernels.neighbors.nearest import NearestPoints
    from nbkernels.neighbors.search import Searchable
    from nbkernels.pairwise.metric import Metric

_EUCLIDEAN = Linear()  # The kernel whose distance is the Euclidean one.
_COMPLETE, _AVERAGE, _WARD = range(3)  # The linkages that follow chains.
_REMEMBERED = 8  # Neighbours kept for each row. More would save searches, and slow each of them.
# Each entry in a column of the table lies on its own cache line, so it is asked for this many
# entries before it is read.
_PREFETCH_AHEAD = 16
_LARGEST_SUM = 1e300  # The updates of the table must stay below this, so as not to overflow.
_FIRST_SLICE_MERGES = 64  # Merges before Python first checks for Ctrl-C.


# Single linkage: Boruvka's minimum spanning tree.


@njit
def _shortest_known_edges(nearest: NearestPoints, components: Integers) -> Doubles:
    """Return, for each component, the shortest edge out of it that any of its rows remembers."""
    edges = np.full((components.max() + 1, 3), math.inf)
    for i, remembered in enumerate(nearest.indices):
        edge = edges[components[i]]
        for rank, j in enumerate(remembered):
            if j >= 0 and components[j] != components[i] and nearest.gaps[i, rank] < edge[2]:
                edge[0] = i
                edge[1] = j
                edge[2] = nearest.gaps[i, rank]
    return edges


@njit
def _clear_stale_rows(nearest: NearestPoints, components: Integers, order: Integers) -> Integers:
    """Empty the neighbours of each row that must search again. Returns those rows, in this order.

    They are the rows whose farthest remembered neighbour is nearer than their component's shortest
    known edge. Only they can have a shorter edge that is not yet known.
    """
    shortest = _shortest_known_edges(nearest, components)
    stale = np.empty(len(order), np.int64)
    n_stale = 0
    for i in order:
        if nearest.gaps[i, -1] < shortest[components[i], 2]:
            nearest.gaps[i].fill(math.inf)
            nearest.indices[i].fill(-1)
            stale[n_stale] = i
            n_stale += 1
    return stale[:n_stale]


@njit
def _add_edges(candidates: Doubles, parents: Integers, edges: Doubles, n_edges: int) -> int:
    """Append to `edges` each candidate that closes no cycle, and join its ends in `parents`.

    Returns the new number of edges.
    """
    for i, j, gap in candidates:
        if join(parents, int(i), int(j)):
            edges[n_edges, 0] = i
            edges[n_edges, 1] = j
            edges[n_edges, 2] = gap
            n_edges += 1
    return n_edges


@njit(late_returns=0)
def _join_copies(next_copy: Integers, parents: Integers, edges: Doubles) -> int:
    """Start `edges` with one from each row to its next copy, and return their number."""
    n_edges = 0
    for i, j in enumerate(next_copy):
        if j >= 0:
            parents[j] = parents[i]
            edges[n_edges, 0] = i
            edges[n_edges, 1] = j
            edges[n_edges, 2] = 0.0
            n_edges += 1
    return n_edges


@jitable(cache=True)
def minimum_spanning_tree(index: Searchable, X: Rows, parallel: bool) -> Doubles:
    """Return the edges of single linkage, for the rows X, which are the points of `index`."""
    nearest = neighbors.new_heaps(X.count, _REMEMBERED)
    order = index.tree.order.copy()
    parents = np.arange(X.count)
    edges = np.empty((X.count - 1, 3))
    n_copies = _join_copies(index.next_copy, parents, edges) if len(index.next_copy) else 0
    n_edges = n_copies
    while n_edges < len(edges):
        components = set_labels(parents)
        stale = order if n_edges == n_copies else _clear_stale_rows(nearest, components, order)
        neighbors.top_k(index, X, stale, components, nearest, finds_copies=False, parallel=parallel)
        shortest = _shortest_known_edges(nearest, components)
        n_edges = _add_edges(shortest, parents, edges, n_edges)
    return edges


# The other linkages: the nearest-neighbour chain.


@jitable(inline=True)
def _pair_index(n: int, i: int, j: int) -> int:
    """Return where the pair i < j lies in the table, which holds the upper triangle row by row."""
    return i * (2 * n - i - 3) // 2 + j - 1


@dataclass(frozen=True, eq=False)
class _FillTable(Reader):
    """Turns a metric's values into gaps, and writes them to the table."""

    factor: int  # With `offsets`, what the `Metric` needs to make a gap from a value.
    offsets: Doubles
    take_roots: bool  # Whether to store the roots of the gaps.
    table: Doubles
    totals: Doubles  # The sum of each row's gaps, which shows whether any of them is not finite.

    @jitable(inline=True)
    def read(self, i: int, j: int, values: Doubles, scratch: Doubles) -> None:
        out = writable(self.table)[_pair_index(len(self.offsets), i, j) :]
        row_offset = self.offsets[i]
        column_offsets = self.offsets[j:]
        factor = float(self.factor)
        take_roots = self.take_roots
        total = 0.0
        for c in range(len(values)):
            gap = row_offset + column_offsets[c] + factor * values[c]
            total = add_in_any_order(total, gap)
            gap = 0.0 if gap < 0 else gap  # Rounding may have made it negative.
            out[c] = math.sqrt(gap) if take_roots else gap
        writable(self.totals)[i] += total


class _Chains(NamedTuple):
    """The state of the nearest-neighbour chain. A cluster goes by the number of its last row."""

    gaps: Doubles  # The table.
    sizes: Doubles  # The rows in each cluster.
    alive: Integers  # It starts with the clusters that remain, in rising order.
    chain: Integers  # It starts with a chain, in which each cluster is nearest to the one before.
    edges: Doubles  # The merges so far.


@jitable(inline=True)
def _nearest_cluster(
    gaps: Doubles, n: int, alive: Integers, x: int, preferred: int
) -> tuple[int, float]:
    """Return the cluster nearest to x, and its gap. `preferred` wins any tie that it is in."""
    nearest = preferred
    least = gaps[_pair_index(n, min(x, preferred), max(x, preferred))]
    n_before = int(np.searchsorted(alive, x))
    for a in range(n_before):  # Down x's column of the table.
        ahead = _pair_index(n, alive[min(a + _PREFETCH_AHEAD, n_before - 1)], x)
        prefetch(gaps, ahead, ahead + 1)
        gap = gaps[_pair_index(n, alive[a], x)]
        if gap < least:
            nearest = alive[a]
            least = gap
    row_start = _pair_index(n, x, 0)
    for j in alive[n_before + 1 :]:  # Along its row.
        gap = gaps[row_start + j]
        if gap < least:
            nearest = j
            least = gap
    return nearest, least


@jitable(inline=True)
def _merge(work: _Chains, alive: Integers, x: int, y: int, gap: float, rule: int) -> None:
    """Merge cluster x into the later cluster y, update y's gaps, and remove x from `alive`.

    No new gap is less than `gap`, which is that of x and y. That is enforced against rounding, so
    that the merges still form a tree when they are sorted.
    """
    gaps = work.gaps
    sizes = work.sizes
    n = len(sizes)
    size_x = sizes[x]
    size_y = sizes[y]
    n_kept = 0
    for a, i in enumerate(alive):
        later = alive[min(a + _PREFETCH_AHEAD, len(alive) - 1)]
        for column in x, y:
            if later < column:
                ahead = _pair_index(n, later, column)
                prefetch(gaps, ahead, ahead + 1)
        if i == x:
            continue
        alive[n_kept] = i
        n_kept += 1
        if i == y:
            continue
        target = _pair_index(n, min(i, y), max(i, y))
        to_x = gaps[_pair_index(n, min(i, x), max(i, x))]
        to_y = gaps[target]
        if rule == _WARD:
            size_i = sizes[i]
            weighted = (size_x + size_i) * to_x + (size_y + size_i) * to_y - size_i * gap
            gaps[target] = max(weighted / (size_x + size_y + size_i), gap)
        elif rule == _AVERAGE:
            gaps[target] = max((size_x * to_x + size_y * to_y) / (size_x + size_y), gap)
        else:
            gaps[target] = max(to_x, to_y)
    sizes[y] = size_x + size_y


@njit
def _follow_chain(work: _Chains, length: int, rule: int, first: int, last: int) -> int:
    """Make the merges from `first` up to `last`. Returns the new `length` of the chain."""
    n = len(work.sizes)
    chain = work.chain
    for step in range(first, last):
        alive = work.alive[: n - step]
        if length == 0:
            chain[0] = alive[0]
            length = 1
        while True:
            x = chain[length - 1]
            if length > 1:  # A tie must go back along the chain, or it could run in a circle.
                preferred = chain[length - 2]
            elif x == alive[0]:  # At the start of a chain, any cluster but x will do.
                preferred = alive[1]
            else:
                preferred = alive[0]
            y, gap = _nearest_cluster(work.gaps, n, alive, x, preferred)
            if length > 1 and y == preferred:
                break
            chain[length] = y
            length += 1
        _merge(work, alive, min(x, y), max(x, y), gap, rule)
        work.edges[step, 0] = x
        work.edges[step, 1] = y
        work.edges[step, 2] = gap
        length -= 2
    return length


@jitable(cache=True)
def nearest_neighbor_chain(metric: Metric, X: Rows, rule: int, parallel: bool) -> Doubles:
    """Return the edges of the linkage `rule`. For average linkage, they hold roots of gaps."""
    n = X.count
    require_memory(4.0 * n * n, "The table of distances", 'linkage="single" needs none.')
    table = np.empty(n * (n - 1) // 2)
    totals = np.zeros(n)
    take_roots = rule == _AVERAGE  # It averages distances, where Ward's formula takes squares.
    reader = _FillTable(metric.factor(), metric.offsets(X, "X"), take_roots, table, totals)
    tiles = pairwise.tile_square(metric.compiled, X, parallel)
    sweep(tiles, reader, above=True, parallel=parallel)
    if not np.abs(totals).max() < _LARGEST_SUM / n**2:  # Updates multiply gaps by clusters' sizes.
        raise InputError(pairwise.OVERFLOW, "kernel")

    work = _Chains(
        gaps=table,
        sizes=np.ones(n),
        alive=np.arange(n),
        chain=np.zeros(n, np.int64),
        edges=np.empty((n - 1, 3)),
    )
    length = 0
    for first, last in slices(n - 1, _FIRST_SLICE_MERGES):
        length = _follow_chain(work, length, rule, first, last)
    return work.edges


# From edges to a hierarchy.


@njit
def _linkage_matrix(edges: Doubles, heights: Doubles) -> Doubles:
    """Return SciPy's linkage matrix, given the edges and the distance that each stands for."""
    n = len(edges) + 1
    parents = np.arange(n)
    ids = np.arange(n)  # At each root, SciPy's number for its cluster.
    sizes = np.ones(n)
    linkage = np.empty((n - 1, 4))
    # The sort is stable, so that among equal gaps a cluster is made before it is merged again.
    for step, edge in enumerate(np.argsort(edges[:, 2].copy(), kind="mergesort")):
        i = root_of(parents, int(edges[edge, 0]))
        j = root_of(parents, int(edges[edge, 1]))
        size = sizes[i] + sizes[j]
        linkage[step, 0] = min(ids[i], ids[j])
        linkage[step, 1] = max(ids[i], ids[j])
        linkage[step, 2] = heights[edge]
        linkage[step, 3] = size
        join(parents, i, j)
        root = min(i, j)
        ids[root] = n + step
        sizes[root] = size
    return linkage


@jitable
def solve_hierarchical(
    X: Any, kernel: Kernel, linkage: str = "ward", parallel: bool = True
) -> Hierarchy:
    """Run agglomerative clustering, from Python or from compiled code.

    Args:
        X: The rows: an array, or `sparse_rows`.
        kernel: Any kernel. Distances are those of its feature space, so `Linear()` gives Euclidean
            ones.
        linkage: The distance between two clusters: "ward", "average", "complete" or "single", as
            in SciPy. Single linkage takes memory linear in n, and the others 4 n^2 bytes.
        parallel: Whether to use Numba's threads.

    Returns:
        A `Hierarchy`, whose `cut` and `cut_at` give each row a cluster.
    """
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    if linkage in ("single", "complete"):  # Only the order of the distances counts.
        metric = pairwise.ranking_metric(kernel, rows, np.float64)
        if linkage == "single":
            index = neighbors.searchable(metric, rows, "X", parallel)
            edges = minimum_spanning_tree(index, rows, parallel)
        else:
            edges = nearest_neighbor_chain(metric, rows, _COMPLETE, parallel)
        heights = pairwise.to_distances(kernel, edges[:, 2].copy())
    elif linkage in ("average", "ward"):  # These need gaps in proportion to squared distances.
        rule = _WARD if linkage == "ward" else _AVERAGE
        squared = pairwise.squared_metric(kernel, rows, np.float64)
        edges = nearest_neighbor_chain(squared, rows, rule, parallel)
        roots = np.sqrt(edges[:, 2]) if rule == _WARD else edges[:, 2].copy()
        heights = math.sqrt(pairwise.squared_unit(kernel)) * roots
    else:
        raise InputError("linkage must be single, complete, average or ward, not {!r}", linkage)
    return Hierarchy(_linkage_matrix(edges, heights))


def fit_hierarchical(
    X: Any,
    kernel: Kernel | Precomputed = _EUCLIDEAN,
    *,
    linkage: str = "ward",
    parallel: bool = True,
) -> Hierarchy:
    """Build a hierarchy of clusters, by merging the two nearest until one is left.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix. For a matrix
            D of distances, pass `-D**2 / 2`.
        kernel: Any kernel, or `Precomputed()`. Distances are those of its feature space. By default
            they are Euclidean.
        linkage: The distance between two clusters: "ward", "average", "complete" or "single", as
            in SciPy. Single linkage takes memory linear in n, and the others 4 n^2 bytes.
        parallel: Whether to use Numba's threads.

    Returns:
        A `Hierarchy`, whose `cut` and `cut_at` give each row a cluster.
    """
    kernel, rows = pairwise.kernel_and_rows(kernel, X)
    return solve_hierarchical(rows, kernel, linkage, parallel)


@njit
def _labels_after(linkage: Doubles, n_merges: int) -> Integers:
    """Return each row's cluster, after the first so many merges of a linkage matrix."""
    n = len(linkage) + 1
    parents = np.arange(n)
    some_row = np.arange(2 * n)  # For each of SciPy's numbers, a row in that cluster.
    for step in range(n_merges):
        i = some_row[int(linkage[step, 0])]
        j = some_row[int(linkage[step, 1])]
        join(parents, i, j)
        some_row[n + step] = i
    return set_labels(parents)


@dataclass(frozen=True, eq=False)
class Hierarchy(Record):
    """The tree of merges that `fit_hierarchical` found.

    Attributes:
        linkage: SciPy's linkage matrix, of (n - 1) x 4, in order of distance. Row s has the numbers
            of two clusters, their distance, and the size of their union, which becomes cluster
            n + s. Clusters 0 to n - 1 are the rows of X.
    """

    linkage: Doubles = field(repr=False)

    def cut(self, n_clusters: int) -> Integers:
        """Cut the tree into a given number of clusters.

        Args:
            n_clusters: How many clusters to leave, from 1 to the number of rows.

        Returns:
            The cluster of each row. Clusters are numbered from 0, in the order of their first rows.
        """
        n = len(self.linkage) + 1
        return _labels_after(self.linkage, n - check_n_clusters(n_clusters, n))

    def cut_at(self, height: float) -> Integers:
        """Cut the tree at a given distance.

        Args:
            height: Every merge at a distance of at most this is made, and no other.

        Returns:
            The cluster of each row. Clusters are numbered from 0, in the order of their first rows.
        """
        n_merges = (self.linkage[:, 2] <= check_nonnegative(height, "height")).sum()
        return _labels_after(self.linkage, n_merges)
