"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), in a kernel's distance.

A *core* row has a weight of at least `min_samples` within the distance `eps`, its own included.
Core rows within `eps` of each other share a cluster. Any other row joins the first cluster that has
a core row within `eps` of it, or else is noise.

That takes three searches (`neighbors/search.py`), each of which hands its pairs to a `Sink`:

1. All rows against all, to find the core rows. A row stops as soon as it has enough weight.
2. Core rows against core rows, to join them in disjoint sets.
3. The other rows against core rows, to find their clusters.

Cost: at most that of two searches of all pairs. Memory is linear in n, since no list of neighbours
is kept.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbkernels import neighbors, pairwise
from nbkernels._compile import Record, jitable, writable
from nbkernels._inputs import (
    Doubles,
    Integers,
    Rows,
    as_rows,
    check_positive,
    paired,
    sample_weights,
)
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.linear import Linear
from nbkernels.linalg.forest import join, set_labels
from nbkernels.neighbors.search import Searchable, Sink, search, searchable
from nbkernels.pairwise.copies import original_of_each

_EUCLIDEAN = Linear()  # The kernel whose distance is the Euclidean one.


@dataclass(frozen=True, eq=False)
class _JoinCores(Sink):
    """Joins the sets of each pair of core rows. The rows must be searched in the tree's order."""

    parents: Integers  # The disjoint sets.
    positions: Integers  # Each original's position in the tree's order.

    @jitable(inline=True)
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        if self.parents[i] != self.parents[j]:  # Siblings are in one set already.
            join(writable(self.parents), i, j)
        return bound

    @jitable(inline=True)
    def ignores(self, rows: Integers, left: int, right: int) -> bool:
        # A pair need only be met once, so it is left to the later of its two rows.
        return left > self.positions[rows[-1]]


@dataclass(frozen=True, eq=False)
class _LabelBorders(Sink):
    """Gives row i the lowest label among the core rows j that are near it."""

    labels: Integers  # For every row; -1 until it meets a core row.
    core_labels: Integers

    @jitable(inline=True)
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        if self.labels[i] < 0 or self.core_labels[j] < self.labels[i]:
            writable(self.labels)[i] = self.core_labels[j]
        return bound


@dataclass(frozen=True, eq=False)
class DensityClusters(Record):
    """The clusters that `fit_dbscan` found.

    Attributes:
        labels: The cluster of each row, or -1 for noise. Clusters are numbered from 0, in the order
            of their first core rows.
        is_core: For each row, whether it has a weight of at least `min_samples` within `eps`.
        n_clusters: The number of clusters. Noise is not one of them.
    """

    labels: Integers = field(repr=False)
    is_core: NDArray[np.bool_] = field(repr=False)
    n_clusters: int


@jitable(cache=True)
def dbscan(
    index: Searchable, X: Rows, radius: float, min_weight: float, weights: Doubles, parallel: bool
) -> DensityClusters:
    """Cluster the rows X, which are the points of `index`. `radius` is `eps` as a gap."""
    labels = np.full(X.count, -1)

    # Find the core rows.
    order = index.own_order()
    totals = np.zeros(X.count)
    bounds = index.bounds(index.shifts(X, "X"), radius)
    tally = neighbors.Tally(totals, index.pooled(weights), min_weight)
    search(index, X, order, bounds, tally, parallel)
    is_core = totals >= min_weight
    cores = np.flatnonzero(is_core)
    if len(cores) == 0:
        return DensityClusters(labels, is_core, 0)

    # Join them into clusters.
    core_rows = X.take(cores)
    core_index = searchable(index.metric, core_rows, "X", parallel)
    core_order = core_index.tree.order.copy()
    bounds = core_index.bounds(core_index.shifts(X, "X"), radius)  # Keys depend on the index.
    next_copy = core_index.next_copy  # A copy starts in the set of its original.
    parents = original_of_each(next_copy) if len(next_copy) else np.arange(len(cores))
    positions = np.zeros(len(cores), np.int64)
    positions[core_order] = np.arange(len(core_order))
    join_cores = _JoinCores(parents, positions)
    search(core_index, core_rows, core_order, bounds[cores], join_cores, parallel)
    core_labels = set_labels(parents)
    labels[cores] = core_labels

    # Attach the rows on their borders.
    others = order[~is_core[order]]
    search(core_index, X, others, bounds, _LabelBorders(labels, core_labels), parallel)
    return DensityClusters(labels, is_core, int(core_labels.max()) + 1)


@jitable
def solve_dbscan(
    X: Any,
    kernel: Kernel,
    eps: float,
    min_samples: float = 5,
    sample_weight: Any = None,
    parallel: bool = True,
) -> DensityClusters:
    """Run DBSCAN, from Python or from compiled code.

    Args:
        X: The rows: an array, or `sparse_rows`.
        kernel: Any kernel. Distances are those of its feature space, so `Linear()` gives Euclidean
            ones.
        eps: The distance within which two rows are neighbours. A row at exactly `eps` counts.
        min_samples: The weight that a core row must have among its neighbours, itself included.
        sample_weight: A weight, not negative, for each row. By default, 1.
        parallel: Whether to use Numba's threads.

    Returns:
        A `DensityClusters`, with each row's cluster in `labels`, or -1 for noise.
    """
    rows = as_rows(X, "X")
    radius = pairwise.to_gap(kernel, check_positive(eps, "eps"))
    min_weight = check_positive(min_samples, "min_samples")
    index = neighbors.prepare_search(kernel, rows, parallel)
    weights = sample_weights(sample_weight, rows.count)
    return dbscan(index, rows, radius, min_weight, weights, parallel)


def fit_dbscan(
    X: Any,
    kernel: Kernel | Precomputed = _EUCLIDEAN,
    *,
    eps: float,
    min_samples: float = 5,
    sample_weight: Any = None,
    parallel: bool = True,
) -> DensityClusters:
    """Cluster the rows that lie in dense regions, by DBSCAN, and mark the others as noise.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix. For a matrix
            D of distances, pass `-D**2 / 2`.
        kernel: Any kernel, or `Precomputed()`. Distances are those of its feature space. By default
            they are Euclidean.
        eps: The distance within which two rows are neighbours. A row at exactly `eps` counts.
        min_samples: The weight that a core row must have among its neighbours, itself included.
        sample_weight: A weight, not negative, for each row. By default, 1.
        parallel: Whether to use Numba's threads.

    Returns:
        A `DensityClusters`, with each row's cluster in `labels`, or -1 for noise.
    """
    X, sample_weight = paired(X, sample_weight)
    kernel, rows = pairwise.kernel_and_rows(kernel, X)
    return solve_dbscan(rows, kernel, eps, min_samples, sample_weight, parallel)
