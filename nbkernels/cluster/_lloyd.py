"""k-means by Lloyd's iteration (Lloyd, 1982), for kernel k-means and spectral clustering.

Minimise the *inertia*: the sum of each row's squared distance to the mean of its cluster.

Step: take the mean of each cluster, and move every row to its nearest mean. A `Space` does that,
so one loop serves both plain rows and a kernel's feature space. A cluster that is left empty is
given the row that is farthest from its mean.

Stop: when no row moves, or a step lowers the inertia by at most the share tol.

Plain rows start from greedy k-means++ (Arthur and Vassilvitskii, 2007), several times over.

Cost: n k d operations a step, for k clusters of n plain rows with d columns.
"""

from __future__ import annotations

import abc
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbkernels import neighbors, pairwise
from nbkernels._compile import REORDER_SUMS, InputError, Record, borrowed, jitable, njit, writable
from nbkernels._inputs import DenseRows, Doubles, Integers, Rows, add_row
from nbkernels._iteration import (
    CONVERGED,
    RUNNING,
    Control,
    Report,
    Stream,
    new_report,
    new_stream,
    uniforms,
)

if TYPE_CHECKING:
    from nbkernels.pairwise.tiled import TiledGram

_TOO_FEW = "n_clusters is {}, and X has fewer distinct rows than that, in the kernel's distance"
_FAR = 1e300  # A row's squared distance before it has any seed. One that stays so has overflowed.
_TINY = 1e-300  # Takes the place of an inertia of 0, as a divisor.
# A restart must lower the inertia by this share. Otherwise rounding would choose between two
# numberings of one partition.
_LEAST_IMPROVEMENT = 1e-10


class Space(Record, abc.ABC):
    """Where the means lie. It keeps a sum for each cluster, and updates it as rows move.

    Attributes:
        sums: A row for each cluster: the sum over its members, in the space's own form.
        members: The cluster in whose sum each row is now counted, or -1 for none.
        noise: The rounding error of a squared distance.
    """

    sums: Doubles
    members: Integers
    noise: float

    @abc.abstractmethod
    def nearest_means(self, members: Integers) -> tuple[Doubles, Integers]:
        """Move the rows to these clusters, of which none may be empty.

        Returns each row's squared distance to the nearest of the new means, and that mean's number.
        """


@njit
def record_members(space: Space, members: Integers) -> Doubles:
    """Overwrite `space.members`, once the sums are up to date. Returns the clusters' sizes."""
    recorded = writable(space.members)
    sizes = np.zeros(len(space.sums))
    for i, cluster in enumerate(members):
        recorded[i] = cluster
        sizes[cluster] += 1
    return sizes


@njit
def _move_rows(space: EuclideanSpace, members: Integers) -> None:
    """Update the sums, for each row whose cluster differs from the one in `space.members`."""
    rows = borrowed(space).rows
    old_members = space.members
    sums = writable(space.sums)
    for i, cluster in enumerate(members):
        if cluster != old_members[i]:
            add_row(rows, i, 1.0, sums[cluster])
            if old_members[i] >= 0:
                add_row(rows, i, -1.0, sums[old_members[i]])


@dataclass(frozen=True, eq=False)
class EuclideanSpace(Space):
    """The space of plain rows. `tiles` gives squared distances, with those rows as its columns."""

    sums: Doubles
    members: Integers
    noise: float
    rows: Rows
    tiles: TiledGram
    parallel: bool

    def nearest_means(self, members: Integers) -> tuple[Doubles, Integers]:
        k = len(self.sums)
        _move_rows(self, members)
        sizes = record_members(self, members)
        means = DenseRows(self.sums / sizes.reshape(k, 1), k, self.rows.width)
        distances = self.tiles.with_rows(means, 0, k, "X", parallel=False)
        return neighbors.column_argmin(distances, self.parallel)


@njit
def _refill_empty(labels: Integers, distances: Doubles, k: int, noise: float) -> bool:
    """Give each empty cluster the row farthest from its mean, among those that are not alone.

    `distances` are squared. Overwrites `labels`, and returns whether any cluster was empty.
    """
    sizes = np.zeros(k, np.int64)
    for cluster in labels:
        sizes[cluster] += 1
    empty = np.flatnonzero(sizes == 0)
    for cluster in empty:
        farthest = -1
        largest = noise  # A row that lies on its mean would only make a second copy of that mean.
        for i, distance in enumerate(distances):
            if distance > largest and sizes[labels[i]] > 1:
                farthest = i
                largest = distance
        if farthest < 0:
            raise InputError(_TOO_FEW, k)
        sizes[labels[farthest]] -= 1
        labels[farthest] = cluster
        sizes[cluster] = 1
    return len(empty) > 0


class Partition(NamedTuple):
    """Where Lloyd's iteration ended. `labels` and `members` agree if no row would move again."""

    labels: Integers  # The nearest mean to each row.
    members: Integers  # The clusters from which those means were taken.
    inertia: float  # The sum of the squared distances to the nearest means.
    report: Report


@jitable(cache=True)
def lloyd(space: Space, start: Integers, control: Control) -> Partition:
    """Iterate from `start`, which has a cluster for each row and leaves no cluster empty."""
    members = start
    previous_inertia = math.inf
    iterations = 0
    while True:
        distances, labels = space.nearest_means(members)
        inertia = distances.sum()
        if not math.isfinite(inertia):
            raise InputError(pairwise.OVERFLOW, "kernel")
        iterations += 1

        next_members = labels.copy()
        if _refill_empty(next_members, distances, len(space.sums), space.noise):
            gain = 1.0  # The new cluster's gain is still to come.
        elif (labels != members).any():
            decrease = max(previous_inertia - inertia, 0.0)
            gain = min(decrease / max(inertia, _TINY), 1.0)
        else:
            gain = 0.0

        stop = control.after_iteration(iterations, gain)
        if gain <= control.tol:
            stop = CONVERGED
        if stop != RUNNING:
            return Partition(labels, members, inertia, new_report(stop, iterations, gain, "lloyd"))
        members = next_members
        previous_inertia = inertia


@njit
def _draw_in_proportion(weights: Doubles, draws: Doubles) -> Integers:
    """Turn uniform draws into rows, each with a chance in proportion to its weight."""
    cumulative = np.cumsum(weights)
    rows = np.searchsorted(cumulative, draws * cumulative[-1], side="right")
    return np.minimum(rows, len(weights) - 1)


@njit(fastmath=REORDER_SUMS)
def _add_best_seed(trials: Doubles, cluster: int, distances: Doubles, labels: Integers) -> None:
    """Make the candidate that leaves the least inertia the seed of this cluster.

    `trials` has the squared distances from each candidate to every row. `distances` and `labels`
    describe each row's nearest seed, and are updated in place.
    """
    inertias = np.zeros(len(trials))
    for t, trial in enumerate(trials):
        inertia = 0.0
        for i in range(len(trial)):
            inertia += trial[i] if trial[i] < distances[i] else distances[i]
        inertias[t] = inertia
    best = trials[inertias.argmin()]
    for i in range(len(best)):
        is_nearer = best[i] < distances[i]  # Two selections vectorise, where a branch would not.
        labels[i] = cluster if is_nearer else labels[i]
        distances[i] = best[i] if is_nearer else distances[i]


@jitable
def _kmeans_plus_plus(space: EuclideanSpace, stream: Stream) -> Integers:
    """Choose a row as the seed of each cluster, and return the cluster of each row's nearest seed.

    The first seed is drawn uniformly. Each later one is the best of 2 + log(k) candidates, drawn in
    proportion to their squared distances from the seeds so far.
    """
    n = space.rows.count
    k = len(space.sums)
    distances = np.full(n, _FAR)
    labels = np.zeros(n, np.int64)
    for cluster in range(k):
        if not distances.max() > 0:
            raise InputError(_TOO_FEW, k)
        if cluster == 0:
            weights = np.ones(n)
            n_candidates = 1
        else:
            weights = distances
            n_candidates = 2 + int(math.log(k))
        candidates = _draw_in_proportion(weights, uniforms(stream, n_candidates))
        tiles = space.tiles.with_chosen(space.rows, candidates, "X", parallel=False)
        trials = np.empty((n_candidates, n))
        pairwise.fill(tiles, symmetric=False, out=trials, parallel=space.parallel)
        _add_best_seed(trials, cluster, distances, labels)
        if distances.max() >= _FAR:
            raise InputError(pairwise.OVERFLOW, "kernel")
    return labels


@jitable(cache=True)
def kmeans(X: Rows, k: int, n_init: int, control: Control) -> Partition:
    """Cluster plain rows `n_init` times, and return the partition with the least inertia."""
    metric = pairwise.euclidean_metric(None, X, np.float64)
    tiles = pairwise.tile_columns(metric.compiled, X, "X", control.parallel)
    stream = new_stream(control.seed)
    no_rows = np.empty(0, np.int64)
    no_report = new_report(RUNNING, iterations=0, residual=0.0, method="lloyd")
    best = Partition(no_rows, no_rows, math.inf, no_report)
    for _ in range(n_init):
        sums = np.zeros((k, X.width))
        members = np.full(X.count, -1)
        noise = 0.0  # These distances are sums of squares, in which nothing cancels.
        space = EuclideanSpace(sums, members, noise, X, tiles, control.parallel)
        partition = lloyd(space, _kmeans_plus_plus(space, stream), control)
        if partition.inertia < (1 - _LEAST_IMPROVEMENT) * best.inertia:
            best = partition
    return best
