"""Lloyd's iteration, in a space that can find the nearest mean, and its greedy k-means++ start."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jit_sums, jitable, shared
from nbkernels._compile.pointers import writable
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.rows import DenseRows, Rows, add_row
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.random import Stream, new_stream, uniforms
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    Report,
    new_report,
    observe,
    share_done,
)
from nbkernels.linalg.structured import Limits
from nbkernels.operators import gram
from nbkernels.operators._blocks import Blocks, column_blocks
from nbkernels.operators.metric import OVERFLOW, euclidean_metric
from nbkernels.operators.nearest import arg_min

_TOO_FEW = "n_clusters is {}, and X has fewer distinct rows than that, in the kernel's distance"


class Space(Record):
    """`sums` has a row for each cluster, for the rows that `members` puts in it; -1 is in none."""

    sums: Doubles
    members: Integers
    noise: float  # Of a squared distance.

    def nearest_means(self, members: Integers, parallel: bool) -> tuple[Doubles, Integers]:
        """Take these members. Give each row's least squared distance to a mean, and its cluster."""
        raise TypeError(f"{type(self).__name__} has no means")


@jit
def _move_rows(space: "Coordinates", members: Integers) -> None:
    rows, held, sums = borrowed(space).rows, space.members, writable(space.sums)
    for i, cluster in enumerate(members):
        if cluster != held[i]:
            add_row(rows, i, 1.0, sums[cluster])
            if held[i] >= 0:
                add_row(rows, i, -1.0, sums[held[i]])


@jit
def _hold(space: Space, members: Integers) -> Doubles:
    """Note the members, and give each cluster's count."""
    held, counts = writable(space.members), np.zeros(len(space.sums))
    for i, cluster in enumerate(members):
        held[i] = cluster
        counts[cluster] += 1
    return counts


@dataclass(frozen=True, eq=False)
class Coordinates(Space):
    """Plain rows, which are also the columns of `blocks`."""

    sums: Doubles
    members: Integers
    noise: float
    rows: Rows
    blocks: Blocks

    def nearest_means(self, members: Integers, parallel: bool) -> tuple[Doubles, Integers]:
        _move_rows(self, members)
        means = self.sums / _hold(self, members).reshape(len(self.sums), 1)
        centres = DenseRows(means, len(means), self.rows.width)
        return arg_min(self.blocks.with_rows(centres, 0, len(means), "X", False), parallel)


@jit
def _add_to(space: Space, cluster: int, step: Doubles) -> None:
    sums = writable(space.sums)[cluster]
    for i in range(len(step)):
        sums[i] += step[i]


@jit_sums
def squared_means(sums: Doubles, members: Integers) -> Doubles:
    """Each mean's squared norm, from the sums of the kernel's values."""
    totals, counts = np.zeros(len(sums)), np.zeros(len(sums))
    for i, cluster in enumerate(members):
        totals[cluster] += sums[cluster, i]
        counts[cluster] += 1
    return totals / counts**2


@jit
def _nearest_by_values(
    sums: Doubles, counts: Doubles, norms: Doubles, diagonal: Doubles
) -> tuple[Doubles, Integers]:
    least, places = np.full(len(diagonal), math.inf), np.zeros(len(diagonal), np.int64)
    for cluster, row in enumerate(sums):
        norm, factor = norms[cluster], 2 / counts[cluster]
        for i in range(len(row)):
            key = norm - factor * row[i]
            places[i], least[i] = (cluster, key) if key < least[i] else (places[i], least[i])
    return np.maximum(least + diagonal, 0.0), places


@dataclass(frozen=True, eq=False)
class Implicit(Space):
    """A kernel's own space. `sums[c]` is K times the indicator of cluster c."""

    sums: Doubles
    members: Integers
    noise: float
    K: Operator

    def nearest_means(self, members: Integers, parallel: bool) -> tuple[Doubles, Integers]:
        moved = np.flatnonzero(members != self.members)
        into, out_of = members[moved], self.members[moved]
        for cluster in range(len(self.sums)):
            own = np.flatnonzero((into == cluster) | (out_of == cluster))
            if len(own):
                signs = np.where(into[own] == cluster, 1.0, -1.0)
                _add_to(self, cluster, self.K.op_partial(moved[own], signs, True, parallel))
        counts, norms = _hold(self, members), squared_means(self.sums, members)
        return _nearest_by_values(self.sums, counts, norms, self.K.op_diagonal())


@jit
def _refill(labels: Integers, gaps: Doubles, k: int, noise: float) -> bool:
    """Give each empty cluster the farthest row that another can spare. Returns whether any was."""
    counts = np.zeros(k, np.int64)
    for cluster in labels:
        counts[cluster] += 1
    empty = np.flatnonzero(counts == 0)
    for cluster in empty:
        farthest, most = -1, noise
        for i, gap in enumerate(gaps):
            if gap > most and counts[labels[i]] > 1:
                farthest, most = i, gap
        if farthest < 0:
            raise InputError(_TOO_FEW, k)
        counts[labels[farthest]] -= 1
        labels[farthest], counts[cluster] = cluster, 1
    return len(empty) > 0


class Partition(NamedTuple):
    """The means are those of `members`. `labels` has each row's nearest; `inertia` is for those."""

    labels: Integers
    members: Integers
    inertia: float
    report: Report


@shared
def lloyd(space: Space, start: Integers, limits: Limits) -> Partition:
    """Iterate from clusters of which none is empty."""
    tol, max_iter, monitor, parallel = limits
    members, previous, iterations = start, math.inf, 0
    while True:
        gaps, labels = space.nearest_means(members, parallel)
        inertia, iterations, following = gaps.sum(), iterations + 1, labels.copy()
        if not math.isfinite(inertia):
            raise InputError(OVERFLOW, "kernel")
        refilled = _refill(following, gaps, len(space.sums), space.noise)
        gain = max(previous - inertia, 0.0) / max(inertia, 1e-300)
        gain = 1.0 if refilled else min(gain, 1.0) if (labels != members).any() else 0.0
        stop = observe(monitor, "iterating", iterations, gain, share_done(gain, tol))
        stop = CONVERGED if gain <= tol else ITERATION_LIMIT if iterations == max_iter else stop
        if stop != RUNNING:
            return Partition(labels, members, inertia, new_report(stop, iterations, gain, "lloyd"))
        members, previous = following, inertia


@jit
def _drawn(weights: Doubles, draws: Doubles) -> Integers:
    cumulative = np.cumsum(weights)
    places = np.searchsorted(cumulative, draws * cumulative[-1], side="right")
    return np.minimum(places, len(weights) - 1)


@jit_sums
def _adopt_best(trials: Doubles, cluster: int, gaps: Doubles, labels: Integers) -> None:
    totals = np.zeros(len(trials))
    for t, row in enumerate(trials):
        total = 0.0
        for i in range(len(row)):
            total += row[i] if row[i] < gaps[i] else gaps[i]
        totals[t] = total
    best = trials[totals.argmin()]
    for i in range(len(best)):
        labels[i], gaps[i] = (cluster, best[i]) if best[i] < gaps[i] else (labels[i], gaps[i])


@jitable
def _seeded(space: Coordinates, stream: Stream, parallel: bool) -> Integers:
    """Clusters around seeds, each the best of a few drawn by their squared distances."""
    n, k = space.rows.count, len(space.sums)
    gaps, labels = np.full(n, 1e300), np.zeros(n, np.int64)
    for cluster in range(k):
        if not gaps.max() > 0:
            raise InputError(_TOO_FEW, k)
        draws = uniforms(stream, 2 + int(math.log(k)) if cluster else 1)
        chosen, trials = _drawn(gaps if cluster else np.ones(n), draws), np.empty((len(draws), n))
        gram.fill(space.blocks.with_chosen(space.rows, chosen, "X", False), False, trials, parallel)
        _adopt_best(trials, cluster, gaps, labels)
        if gaps.max() >= 1e300:
            raise InputError(OVERFLOW, "kernel")
    return labels


@shared
def best_partition(X: Rows, k: int, n_init: int, seed: int, limits: Limits) -> Partition:
    """The best of several runs on plain rows."""
    blocks = column_blocks(euclidean_metric(None, X, np.float64).program, X, "X", limits.parallel)
    stream, none = new_stream(seed), np.empty(0, np.int64)
    best = Partition(none, none, math.inf, new_report(RUNNING, 0, 0.0, "lloyd"))
    for _ in range(n_init):
        space = Coordinates(np.zeros((k, X.width)), np.full(X.count, -1), 0.0, X, blocks)
        run = lloyd(space, _seeded(space, stream, limits.parallel), limits)
        # Rounding must not choose between two numberings of one partition.
        best = run if run.inertia < (1 - 1e-10) * best.inertia else best
    return best


@jit
def cluster_means(X: Rows, members: Integers, k: int) -> Doubles:
    """The mean of each cluster's rows."""
    rows, sums, counts = borrowed(X), np.zeros((k, X.width)), np.zeros((k, 1))
    for i, cluster in enumerate(members):
        add_row(rows, i, 1.0, sums[cluster])
        counts[cluster, 0] += 1
    return sums / counts
