"""One-against-one classification: an SVM for each pair of k classes, and their votes.

The pairs are in the order (0, 1), (0, 2), ..., (k - 2, k - 1), and a pair's score is positive for
its later class. As in LIBSVM, a support vector has k - 1 coefficients, one against each other
class, so that each kernel value is computed once.

The centres are grouped by class. Each group's kernel values times its coefficients give k - 1 group
sums, and those of all the groups lie end to end in a vector of k (k - 1). A pair's score is its
intercept plus one sum from each of its two groups.

With many small classes, a point has more group sums than kernel values. A batch then keeps the
kernel values instead, and computes each pair's score from them as it is needed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    InputError,
    Queue,
    Record,
    address,
    addresses,
    call,
    jitable,
    njit,
    read_real,
    run_tasks,
    worker,
)
from nbkernels._compile.simd.tally import TALLIES, TALLY_LANES
from nbkernels._inputs import Bytes, Doubles, Floats, Integers, Rows, add_into
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.vectors import gathered
from nbkernels.pairwise.gram import band_height, fill
from nbkernels.pairwise.matvec import multiply
from nbkernels.pairwise.tiled import chunk_height
from nbkernels.prediction.expansion import Expansion, kernel_expansion
from nbkernels.prediction.one_point import add_terms, kernel_values, prepare_point
from nbkernels.prediction.predictor import Predictor

_GROUP_ALIGNMENT = 64  # A multiple of every panel's width, so that each group starts a panel.
_CHUNK_SUMS = 1 << 21  # About the most group sums to hold at a time, which take 16 MiB.
_MIN_CHUNK_ROWS = 96  # With very many classes, a chunk must still be tall enough for the tiles.
_THREADED_TERMS = 1 << 22  # Fewer multiplications than this do not repay waking the threads.
_PRECOMPUTED_CHUNK_ROWS = 256  # These rows are summed one by one, so a tall chunk gains nothing.


@jitable
def _pair_score(sums: Doubles, k: int, a: int, b: int, intercept: float) -> float:
    """Return the score of the classes a < b out of k, from a point's group sums."""
    return sums[a * (k - 1) + b - 1] + sums[b * (k - 1) + a] + intercept


@njit
def _vote(sums: Doubles, intercept: Doubles, scores: Doubles) -> None:
    """Overwrite `scores` with each class's wins, from a point's group sums.

    The sum of a class's margins breaks ties. It is squashed into (-1/3, 1/3), so that it can never
    outweigh a win.
    """
    k = len(scores)
    for own in range(k):
        wins = 0.0
        margins = 0.0
        for other in range(k):
            if other == own:
                continue
            a = min(own, other)
            b = max(own, other)
            pair = a * (2 * k - a - 1) // 2 + b - a - 1
            score = _pair_score(sums, k, a, b, intercept[pair])
            is_later = own == b
            has_won = (score > 0) == is_later
            wins += has_won
            margins += score if is_later else -score
        scores[own] = wins + margins / (3 * (abs(margins) + 1))


@njit
def combine_groups(
    sums: Doubles, intercept: Doubles, k: int, by_pair: bool, out: Doubles, left: int
) -> None:
    """Turn each column of group sums into a column of `out`, starting at the column `left`.

    `out` has a row for each pair's score if `by_pair`, and otherwise for each of k classes' votes.
    """
    point_sums = np.empty(len(sums))
    scores = np.empty(len(out))
    for i in range(sums.shape[1]):
        for r in range(len(sums)):
            point_sums[r] = sums[r, i]
        if by_pair:
            pair = 0
            for a in range(k):
                for b in range(a + 1, k):
                    scores[pair] = _pair_score(point_sums, k, a, b, intercept[pair])
                    pair += 1
        else:
            _vote(point_sums, intercept, scores)
        for r in range(len(out)):
            out[r, left + i] = scores[r]


@dataclass(frozen=True, eq=False)
class KernelGroups(Record):
    """The group sums of a kernel.

    Attributes:
        expansion: All the centres, in order of class, with k - 1 outputs.
        starts: The first centre of each group, which is also the first of a panel.
        stops: Where each group ends. Centres from there to the next start are only padding.
    """

    expansion: Expansion
    starts: Integers
    stops: Integers

    def chunk_rows(self) -> int:
        """Return the most rows to pass to `add_rows` at a time."""
        return chunk_height(self.expansion.centres)

    def add_rows(self, X: Rows, top: int, sums: Doubles, parallel: bool) -> None:
        """Add the group sums of row `top + i` of X to each column i of `sums`."""
        expansion = self.expansion
        n_others = len(self.starts) - 1
        centres = expansion.single if X.values.itemsize == 4 else expansion.centres
        if centres.n_columns == 0:
            return
        K = centres.with_rows(X, top, top + sums.shape[1], "X", parallel)
        for group in np.flatnonzero(self.stops - self.starts):  # A class may have no centres.
            start = self.starts[group]
            stop = self.stops[group]
            coef = gathered(expansion.coef, np.arange(start, stop))
            symmetric = False
            product = multiply(K.columns(start, stop), symmetric, coef, parallel)
            add_into(sums[group * n_others : (group + 1) * n_others], 0, product)

    def add_one(self, x: Floats, scratch: Doubles, sums: Doubles) -> int:
        """Add the group sums of x to `sums`. Return a fault, or 0."""
        centres = self.expansion.centres
        n_others = len(self.starts) - 1
        fault = prepare_point(centres, x, scratch)
        for group in range(len(self.starts)):
            if fault:
                break
            start = self.starts[group]
            stop = self.stops[group]
            group_sums = sums[group * n_others : (group + 1) * n_others]
            fault = add_terms(centres, self.expansion.coef, start, stop, scratch, group_sums)
        return fault


@dataclass(frozen=True, eq=False)
class PrecomputedGroups(Record):
    """The group sums of rows that hold kernel values. It has the methods of `KernelGroups`.

    Attributes:
        columns: For each centre, the column of a row that holds the kernel's value against it.
        groups: The class index of each centre.
        coef: A row of k - 1 coefficients for each centre.
    """

    columns: Integers
    groups: Integers
    coef: Doubles

    def chunk_rows(self) -> int:
        return _PRECOMPUTED_CHUNK_ROWS

    def add_rows(self, X: Rows, top: int, sums: Doubles, parallel: bool) -> None:
        _add_precomputed_rows(self, X, top, sums)

    def add_one(self, x: Floats, scratch: Doubles, sums: Doubles) -> int:
        coef = self.coef
        n_others = coef.shape[1]
        for j, column in enumerate(self.columns):
            group_sums = sums[self.groups[j] * n_others :]
            for r in range(n_others):
                group_sums[r] += coef[j, r] * x[column]
        return 0


@njit
def _add_precomputed_rows(groups: PrecomputedGroups, X: Rows, top: int, sums: Doubles) -> None:
    """The loop of `PrecomputedGroups.add_rows`, which must be compiled even if Python calls it."""
    x = np.zeros(X.width)
    unused_scratch = x
    for i in range(sums.shape[1]):
        point_sums = np.zeros(len(sums))
        X.load(top + i, x)
        groups.add_one(x, unused_scratch, point_sums)
        X.unload(top + i, x)
        for r in range(len(sums)):
            sums[r, i] += point_sums[r]


@dataclass(frozen=True, eq=False)
class Votes(Predictor):
    """The predictor whose scores are each class's votes. `intercept` has an entry for each pair."""

    width: int
    outputs: int
    scratch: int
    groups: Any  # `KernelGroups`, `PrecomputedGroups` or `SmallGroups`.
    intercept: Doubles

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        return self.tabulate(X, by_pair=False, parallel=parallel)

    def tabulate(self, X: Rows, by_pair: bool, parallel: bool) -> Doubles:
        """Return a column for each row of X: each pair's score if `by_pair`, else the votes."""
        k = self.outputs
        n_scores = len(self.intercept) if by_pair else k
        out = np.empty((n_scores, X.count))
        height = min(self.groups.chunk_rows(), _CHUNK_SUMS // k**2 + _MIN_CHUNK_ROWS)
        for top in range(0, X.count, height):
            sums = np.zeros((k * (k - 1), min(height, X.count - top)))
            self.groups.add_rows(X, top, sums, parallel)
            combine_groups(sums, self.intercept, k, by_pair, out, top)
        return out

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        n_sums = 2 * len(self.intercept)
        sums = scratch[self.scratch - n_sums : self.scratch]
        for r in range(len(sums)):
            sums[r] = 0.0
        fault = self.groups.add_one(x, scratch, sums)
        _vote(sums, self.intercept, scores)
        return fault

    def check_differentiable(self) -> None:
        raise InputError("votes between pairs of classes have no gradient: fit another loss")


# Many small classes


@dataclass(frozen=True, eq=False)
class SmallGroups(Record):
    """The centres of many small classes, with no padding between them.

    Attributes:
        expansion: All the centres, in order of class, with k - 1 outputs.
        bounds: Class a has the centres from `bounds[a]` to `bounds[a + 1]`.
    """

    expansion: Expansion
    bounds: Integers

    def add_one(self, x: Floats, scratch: Doubles, sums: Doubles) -> int:
        """Add the group sums of x to `sums`. Return a fault, or 0."""
        centres = self.expansion.centres
        coef = self.expansion.coef
        n_others, n_centres = coef.shape
        values = scratch[self.expansion.scratch : self.expansion.scratch + n_centres]
        fault = prepare_point(centres, x, scratch)
        if not fault:
            fault = kernel_values(centres, scratch, values)
        if fault:
            return fault
        for group in range(n_others + 1):
            start = self.bounds[group]
            size = self.bounds[group + 1] - start
            block = (address(coef) + 8 * start, n_centres, n_others, size)
            vectors = (values[start:], sums[group * n_others :], 0, 0)  # No backward product.
            call(centres.compiled().blocks.forward, block + vectors)
        return 0


@worker
def _tally_tasks(
    queue: Queue,
    routine: int,
    band: Bytes,
    itemsize: int,
    coef: Doubles,
    bounds: Integers,
    intercept: Doubles,
    out: Doubles,
    left: int,
) -> int:
    """For each task, turn `TALLY_LANES` rows of kernel values into columns of `out`, after `left`.

    `band` has a row of floats of `itemsize` bytes for each point.
    """
    k = len(bounds) - 1
    n_centres = bounds[k]
    values = np.zeros((n_centres, TALLY_LANES))
    for task in queue:
        top = task * TALLY_LANES
        count = min(TALLY_LANES, len(band) - top)
        for j in range(n_centres):
            for lane in range(count):
                place = address(band) + ((top + lane) * n_centres + j) * itemsize
                values[j, lane] = read_real(place, itemsize)
        totals = np.zeros(2 * k * TALLY_LANES)
        target = (address(out) + 8 * (left + top), out.shape[1], count)
        call(routine, (values, coef, bounds, k, intercept, totals) + target)
    return 0


@dataclass(frozen=True, eq=False)
class SmallClassVotes(Votes):
    """The votes of many small classes, whose `groups` are `SmallGroups`."""

    def tabulate(self, X: Rows, by_pair: bool, parallel: bool) -> Doubles:
        groups = self.groups
        expansion = groups.expansion
        centres = expansion.single if X.values.itemsize == 4 else expansion.centres
        itemsize = centres.compiled().itemsize
        routine = addresses(TALLIES)[1 if by_pair else 0]
        out = np.empty((len(self.intercept) if by_pair else self.outputs, X.count))
        height = max(band_height(centres), _MIN_CHUNK_ROWS)
        for top in range(0, X.count, height):
            n_rows = min(height, X.count - top)
            band = np.empty((n_rows, centres.n_columns * itemsize), np.uint8)
            tiles = centres.with_rows(X, top, top + n_rows, "X", parallel)
            fill(tiles, symmetric=False, out=band, parallel=parallel)
            job = (routine, band, itemsize, expansion.coef, groups.bounds, self.intercept, out, top)
            n_tasks = (n_rows + TALLY_LANES - 1) // TALLY_LANES
            threaded = parallel and n_rows * expansion.coef.size > _THREADED_TERMS
            if run_tasks(_tally_tasks, 0, n_tasks, job, threaded):
                raise MemoryError("memory ran out in counting votes")
        return out


# Packing a model


def _small_groups(kernel: Kernel, centers: Any, labels: Integers, coef: Doubles) -> SmallGroups:
    """Pack the centres by class."""
    n_others = coef.shape[1]
    order = np.argsort(labels, kind="stable")
    bounds = np.searchsorted(labels[order], np.arange(n_others + 2))
    expansion = kernel_expansion(kernel, centers[order], coef[order], intercept=np.zeros(n_others))
    return SmallGroups(expansion, bounds)


def _kernel_groups(kernel: Kernel, centers: Any, labels: Integers, coef: Doubles) -> KernelGroups:
    """Pack the centres by class, and pad each group with its own centres at coefficients of 0."""
    n_others = coef.shape[1]
    members = [np.flatnonzero(labels == label) for label in range(n_others + 1)]
    sizes = np.array([len(rows) for rows in members])
    padded_sizes = (sizes + _GROUP_ALIGNMENT - 1) // _GROUP_ALIGNMENT * _GROUP_ALIGNMENT
    starts = np.cumsum(padded_sizes) - padded_sizes
    stops = starts + sizes

    order = np.empty(padded_sizes.sum(), np.int64)
    padded_coef = np.zeros((len(order), n_others))
    for rows, start, padded_size in zip(members, starts, padded_sizes, strict=True):
        order[start : start + padded_size] = np.resize(rows, padded_size)
        padded_coef[start : start + len(rows)] = coef[rows]
    expansion = kernel_expansion(kernel, centers[order], padded_coef, intercept=np.zeros(n_others))
    return KernelGroups(expansion, starts, stops)


def votes(
    kernel: Kernel | Precomputed,
    centers: Any,
    support: Integers,
    labels: Integers,
    coef: Doubles,
    intercept: Doubles,
    n_rows: int,
) -> Votes:
    """Pack a one-against-one model's parts, after checking that they fit together.

    Args:
        kernel: The kernel, or `Precomputed()`.
        centers: The support vectors. They are not used with `Precomputed()`.
        support: The index of each support vector among the training rows.
        labels: The class index of each support vector.
        coef: A row of k - 1 coefficients for each support vector.
        intercept: One for each pair of classes.
        n_rows: The number of training rows.
    """
    k = coef.shape[1] + 1
    n_sums = k * (k - 1)
    sizes_agree = len(support) == len(labels) == len(coef) and 2 * len(intercept) == n_sums
    labels_in_range = ((labels >= 0) & (labels < k)).all()
    support_in_range = ((support >= 0) & (support < n_rows)).all()
    if not (sizes_agree and labels_in_range and support_in_range):
        raise InputError("support, support_classes, coef and intercept do not fit together")
    if isinstance(kernel, Precomputed):
        precomputed = PrecomputedGroups(support, labels, coef)
        return Votes(n_rows, outputs=k, scratch=n_sums, groups=precomputed, intercept=intercept)
    if 0 < len(coef) <= n_sums:
        small = _small_groups(kernel, centers, labels, coef)
        scratch = small.expansion.scratch + len(coef) + n_sums
        return SmallClassVotes(small.expansion.width, k, scratch, small, intercept)
    groups = _kernel_groups(kernel, centers, labels, coef)
    scratch = groups.expansion.scratch + n_sums
    return Votes(
        groups.expansion.width, outputs=k, scratch=scratch, groups=groups, intercept=intercept
    )
