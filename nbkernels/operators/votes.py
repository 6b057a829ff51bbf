"""The scores of one SVM for each pair of classes, and their votes.

Each kernel value is computed once. The centres are grouped by class, and each group is multiplied
by its k - 1 coefficients. A pair's score is then the sum of one number from each of its two groups.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Floats, Integers, add_into
from nbkernels._inputs.rows import Rows
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.vectors import gathered
from nbkernels.operators._blocks import chunk_height
from nbkernels.operators.expansion import Expansion, kernel_expansion
from nbkernels.operators.matvec import multiply
from nbkernels.operators.one_point import add_range, prepare_point
from nbkernels.operators.predictor import Predictor

_ALIGNMENT = 64  # A multiple of every panel's width.
_CHUNK_SUMS = 1 << 21


@jitable
def _pair_score(sums: Doubles, k: int, a: int, b: int, intercept: float) -> float:
    return sums[a * (k - 1) + b - 1] + sums[b * (k - 1) + a] + intercept


@jit
def _vote(sums: Doubles, intercept: Doubles, scores: Doubles) -> None:
    """Each class's wins, plus less than a third of a win that grows with the sum of its margins."""
    k = len(scores)
    for own in range(k):
        wins = margins = 0.0
        for other in range(k):
            if other != own:
                a, b = min(own, other), max(own, other)
                score = _pair_score(sums, k, a, b, intercept[a * (2 * k - a - 1) // 2 + b - a - 1])
                wins += (score > 0) == (own == b)
                margins += score if own == b else -score
        scores[own] = wins + margins / (3 * (abs(margins) + 1))


@jit
def combine_groups(
    sums: Doubles, intercept: Doubles, k: int, by_pair: bool, out: Doubles, left: int
) -> None:
    """From the groups' sums for some rows, a column of `out` for each: its votes, or its pairs."""
    column, scores = np.empty(len(sums)), np.empty(len(out))
    for i in range(sums.shape[1]):
        for r in range(len(sums)):
            column[r] = sums[r, i]
        pair = 0
        for a in range(k if by_pair else 0):
            for b in range(a + 1, k):
                scores[pair], pair = _pair_score(column, k, a, b, intercept[pair]), pair + 1
        if not by_pair:
            _vote(column, intercept, scores)
        for r in range(len(out)):
            out[r, left + i] = scores[r]


@dataclass(frozen=True, eq=False)
class KernelGroups(Record):
    """Group g is the centres from `starts[g]`, which starts a panel, to `stops[g]`."""

    whole: Expansion
    starts: Integers
    stops: Integers

    def height(self) -> int:
        return chunk_height(self.whole.centres)

    def sum_rows(self, X: Rows, top: int, sums: Doubles, parallel: bool) -> None:
        whole, others = self.whole, len(self.starts) - 1
        centres = whole.single if X.values.itemsize == 4 else whole.centres
        if centres.n_columns == 0:
            return
        blocks = centres.with_rows(X, top, top + sums.shape[1], "X", parallel)
        for g in np.flatnonzero(self.stops - self.starts):
            coef = gathered(whole.coef, np.arange(self.starts[g], self.stops[g]))
            part = multiply(blocks.columns(self.starts[g], self.stops[g]), False, coef, parallel)
            add_into(sums[g * others : (g + 1) * others], 0, part)

    def sum_one(self, x: Floats, scratch: Doubles, sums: Doubles) -> int:
        centres, others = self.whole.centres, len(self.starts) - 1
        fault = prepare_point(centres, x, scratch)
        for g in range(len(self.starts)):
            bounds, part = (self.starts[g], self.stops[g]), sums[g * others : (g + 1) * others]
            fault = fault or add_range(
                centres, self.whole.coef, bounds[0], bounds[1], scratch, part
            )
        return fault


@dataclass(frozen=True, eq=False)
class GivenGroups(Record):
    """For `Precomputed()`: centre j is the column `columns[j]`, and of class `groups[j]`."""

    columns: Integers
    groups: Integers
    coef: Doubles  # A row for each centre.

    def height(self) -> int:
        return 256

    def sum_rows(self, X: Rows, top: int, sums: Doubles, parallel: bool) -> None:
        _given_rows(self, X, top, sums)

    def sum_one(self, x: Floats, scratch: Doubles, sums: Doubles) -> int:
        coef, others = self.coef, self.coef.shape[1]
        for j, column in enumerate(self.columns):
            part = sums[self.groups[j] * others :]
            for r in range(others):
                part[r] += coef[j, r] * x[column]
        return 0


@jit
def _given_rows(given: GivenGroups, X: Rows, top: int, sums: Doubles) -> None:
    x = np.zeros(X.width)
    for i in range(sums.shape[1]):
        column = np.zeros(len(sums))
        X.load(top + i, x)
        given.sum_one(x, x, column)
        X.unload(top + i, x)
        for r in range(len(sums)):
            sums[r, i] = column[r]


@dataclass(frozen=True, eq=False)
class Votes(Predictor):
    """A score for each class. `intercept` has an entry for each pair."""

    width: int
    outputs: int
    scratch: int
    groups: KernelGroups | GivenGroups
    intercept: Doubles

    def sum_rows(self, X: Rows, parallel: bool) -> Doubles:
        return self.tabulate(X, False, parallel)

    def tabulate(self, X: Rows, by_pair: bool, parallel: bool) -> Doubles:
        """A row of results for each class, or for each pair."""
        k = self.outputs
        out = np.empty((len(self.intercept) if by_pair else k, X.count))
        height = min(self.groups.height(), _CHUNK_SUMS // k**2 + 96)
        for top in range(0, X.count, height):
            sums = np.zeros((k * (k - 1), min(height, X.count - top)))
            self.groups.sum_rows(X, top, sums, parallel)
            combine_groups(sums, self.intercept, k, by_pair, out, top)
        return out

    def sum_one(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        sums = scratch[self.scratch - 2 * len(self.intercept) : self.scratch]
        for r in range(len(sums)):
            sums[r] = 0.0
        fault = self.groups.sum_one(x, scratch, sums)
        _vote(sums, self.intercept, scores)
        return fault

    def check_differentiable(self) -> None:
        raise InputError("votes between pairs of classes have no gradient: fit another loss")


def _kernel_groups(kernel: Kernel, centers: Any, labels: Integers, coef: Doubles) -> KernelGroups:
    members = [np.flatnonzero(labels == label) for label in range(coef.shape[1] + 1)]
    sizes = np.array([len(rows) for rows in members])
    padded = -(-sizes // _ALIGNMENT) * _ALIGNMENT  # By repeating rows, with coefficients of zero.
    order = np.concatenate(
        [np.resize(rows, size) for rows, size in zip(members, padded, strict=True)]
    )
    real = np.concatenate(
        [np.arange(size) < count for size, count in zip(padded, sizes, strict=True)]
    )
    whole = kernel_expansion(
        kernel, centers[order], coef[order] * real[:, None], np.zeros(len(sizes) - 1)
    )
    starts = np.cumsum(padded) - padded
    return KernelGroups(whole, starts, starts + sizes)


def votes(
    kernel: Kernel | Precomputed,
    centers: Any,
    support: Integers,
    labels: Integers,
    coef: Doubles,
    intercept: Doubles,
    n_rows: int,
) -> Votes:
    """Pack a model whose centres are the rows `support` of `n_rows`, with these class indices."""
    k, sums = coef.shape[1] + 1, coef.shape[1] * (coef.shape[1] + 1)
    consistent = len(support) == len(labels) == len(coef) and 2 * len(intercept) == sums
    if (
        not consistent
        or not ((labels >= 0) & (labels < k) & (support >= 0) & (support < n_rows)).all()
    ):
        raise InputError("support, support_classes, coef and intercept do not fit together")
    if isinstance(kernel, Precomputed):
        return Votes(n_rows, k, sums, GivenGroups(support, labels, coef), intercept)
    groups = _kernel_groups(kernel, centers, labels, coef)
    return Votes(groups.whole.width, k, groups.whole.scratch + sums, groups, intercept)
