"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), in a kernel's distance.

A core row has a weight of at least `min_samples` within `eps`, its own included. Core rows within
`eps` of each other share a cluster. Any other row joins the first cluster that has a core row
within `eps` of it, or is noise.

Cost: up to two searches of all pairs. Memory is linear in n: no list of neighbours is kept.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile.options import inlined, jitable, shared
from nbkernels._compile.pointers import writable
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.parameters import positive
from nbkernels._inputs.remote import paired
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels._inputs.targets import sample_weights
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.forest import join, numbered
from nbkernels.neighbors.index import EUCLIDEAN, prepared
from nbkernels.operators.metric import kernel_and_rows, to_gap
from nbkernels.operators.nearest import Tally
from nbkernels.operators.search import Searchable, Sink, search, searchable


@dataclass(frozen=True, eq=False)
class _Links(Sink):
    """`places` has each row's place in the tree's order. A pair is taken from its later row."""

    parents: Integers
    places: Integers

    @inlined
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        if self.parents[i] != self.parents[j]:
            join(writable(self.parents), i, j)
        return bound

    @inlined
    def ignores(self, rows: Integers, left: int, right: int) -> bool:
        return left > self.places[rows[-1]]


@dataclass(frozen=True, eq=False)
class _Borders(Sink):
    labels: Integers
    core_labels: Integers

    @inlined
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        if not 0 <= self.labels[i] <= self.core_labels[j]:
            writable(self.labels)[i] = self.core_labels[j]
        return bound


@dataclass(frozen=True, eq=False)
class DensityClusters(Record):
    """`labels` numbers the clusters in the order of their first core rows; noise has -1."""

    labels: Integers = field(repr=False)
    is_core: Any = field(repr=False)
    n_clusters: int


@shared
def _clusters(
    index: Searchable, X: Rows, gap: float, least: float, weights: Doubles, parallel: bool
) -> DensityClusters:
    totals, labels, order = np.zeros(X.count), np.full(X.count, -1), index.tree.order.copy()
    bounds = index.bounds(index.shifts(X, "X"), gap)
    search(index, X, order, bounds, Tally(totals, weights, least), parallel)
    is_core = totals >= least
    cores = np.flatnonzero(is_core)
    if len(cores) == 0:
        return DensityClusters(labels, is_core, 0)
    dense = X.take(cores)
    inner, parents = searchable(index.metric, dense, "X", parallel), np.arange(len(cores))
    ranked, bounds = inner.tree.order.copy(), inner.bounds(inner.shifts(X, "X"), gap)
    search(inner, dense, ranked, bounds[cores], _Links(parents, np.argsort(ranked)), parallel)
    core_labels = numbered(parents)
    labels[cores] = core_labels
    search(inner, X, order[~is_core[order]], bounds, _Borders(labels, core_labels), parallel)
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
    """The core."""
    rows, gap = as_rows(X, "X"), to_gap(kernel, positive(eps, "eps"))
    index, least = prepared(kernel, rows, parallel), positive(min_samples, "min_samples")
    return _clusters(index, rows, gap, least, sample_weights(sample_weight, rows.count), parallel)


def fit_dbscan(
    X: Any,
    kernel: Kernel | Precomputed = EUCLIDEAN,
    *,
    eps: float,
    min_samples: float = 5,
    sample_weight: Any = None,
    parallel: bool = True,
) -> DensityClusters:
    """Find the dense regions of the rows. The default kernel's distance is the Euclidean one."""
    X, sample_weight = paired(X, sample_weight)
    formula, rows = kernel_and_rows(kernel, X)
    return solve_dbscan(rows, formula, eps, min_samples, sample_weight, parallel)
