"""Each point's nearest *predecessors*: its neighbours among the points that come before it.

Vecchia's approximation conditions a point on those. Early points have few, and far ones, so one
search over all points would prune little for them. The points are therefore taken in *levels* that
double in size, and each level searches only up to its own end.

Cost: a third of n^2 kernel values, or about n log n with a tree. Memory is that of one batch.
"""

import math
from dataclasses import dataclass

import numpy as np

from nbkernels._compile import jitable, writable
from nbkernels._inputs import Doubles, Integers, Rows
from nbkernels.neighbors.nearest import new_heaps, offer
from nbkernels.neighbors.search import Searchable, Sink, search, searchable
from nbkernels.pairwise.metric import Metric

_FIRST_LEVEL = 1024


@dataclass(frozen=True, eq=False)
class _Predecessors(Sink):
    """A sink that keeps a heap of the nearest points before `places[i]`, for each row i."""

    keys: Doubles
    indices: Integers
    places: Integers
    next_copy: Integers

    @jitable(inline=True)
    def take(self, i: int, j: int, key: float, bound: float) -> float:
        while 0 <= j < self.places[i] and key < self.keys[i, 0]:
            offer(writable(self.keys), writable(self.indices), i, key, j)
            j = self.next_copy[j] if len(self.next_copy) else -1
        # A tie gains nothing, and copies of a row, or values that underflow, would all tie.
        return np.nextafter(self.keys[i, 0], -math.inf)


@jitable
def next_level(metric: Metric, X: Rows, start: int, parallel: bool) -> tuple[Searchable, Integers]:
    """Prepare the level of points from `start` on. Returns its index, and its points.

    The points come with near ones together, so any run of them makes a good batch.
    """
    stop = min(max(2 * start, _FIRST_LEVEL), X.count)
    index = searchable(metric, X.take(np.arange(stop)), "X", parallel)
    order = index.own_order()
    return index, order[order >= start]


@jitable(cache=True)
def nearest_predecessors(
    index: Searchable, X: Rows, points: Integers, k: int, parallel: bool
) -> Integers:
    """Return the k nearest predecessors of some points of a level, unsorted. -1 stands for none."""
    found = new_heaps(len(points), k)
    sink = _Predecessors(found.gaps, found.indices, points, index.next_copy)
    bounds = np.full(len(points), math.inf)
    search(index, X.take(points), np.arange(len(points)), bounds, sink, parallel)
    return found.indices
