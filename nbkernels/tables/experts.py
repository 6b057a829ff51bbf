"""Local experts: many rows, fitted in time proportional to their number.

A k-d tree cuts the space into cells. Each cell's *expert* is an exact fit on a fixed number of
rows: those in the cell, and the nearest outside it. A point is scored by the expert of its cell.

Unlike a low-rank approximation, this keeps the fine detail that more rows bring, which is what a
rough kernel gains from them. Neighbouring experts share the rows near their border, so they nearly
agree there. And a table just too long for one fit loses almost nothing by having two.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbkernels._compile import Record, njit
from nbkernels._inputs import Doubles, Floats, Integers, Rows, as_dense_doubles
from nbkernels._iteration import Report
from nbkernels.gp.data import dense_rows
from nbkernels.kernels.base import Kernel
from nbkernels.models.base import Regressor
from nbkernels.pairwise.dense_tiles import DenseTiledGram
from nbkernels.pairwise.matvec import multiply_rows
from nbkernels.pairwise.tiled import compile_kernel, tile_columns
from nbkernels.prediction.linear_map import stack_by_output
from nbkernels.prediction.one_point import add_terms, point_scratch, prepare_point
from nbkernels.prediction.predictor import Predictor

ROW_MULTIPLE = 64  # An expert's rows are whole panels of the tiles, on any processor.
CELL_SHARE = 0.6  # At most this share of an expert's rows lie in its own cell.
_SAMPLE_ROWS = 2000  # For finding a cell's widest feature.


class Cells(NamedTuple):
    """A k-d tree. Node 0 is the root, and a child c below 0 stands for the expert -c - 1."""

    split_features: Integers
    thresholds: Doubles
    children: Integers  # For each node: the one below its threshold, and the one above.
    members: Integers  # For each expert, its rows.


def _best_split(
    points: Doubles, rows: Integers, stretch: Doubles, share: float
) -> tuple[int, float]:
    """Return the rows' widest feature, and a threshold with about this share of them below it.

    The threshold is NaN if the rows are all alike.
    """
    sample = points[rows[:: len(rows) // _SAMPLE_ROWS + 1]]
    feature = int((sample.std(axis=0) * stretch).argmax())
    values, counts = np.unique(points[rows, feature], return_counts=True)
    if len(values) == 1:
        return feature, math.nan
    last = np.abs(counts.cumsum()[:-1] - share * len(rows)).argmin()
    return feature, float(values[last] + values[last + 1]) / 2


def cut_into_cells(points: Doubles, stretch: Doubles, size: int) -> Cells:
    """Make cells for experts of `size` rows. Distances are those of the points times `stretch`."""
    features: list[int] = []
    thresholds: list[float] = []
    children: list[list[int]] = []
    members: list[Integers] = []

    def grow(rows: Integers, distances: Doubles) -> int:
        """Return the node of a cell, given some rows and their squared distances from it."""
        inside = rows[distances == 0]
        most = 2 * (len(inside) + size)  # No expert in this cell needs further rows than these.
        if len(rows) > most:
            kept = np.argpartition(distances, most)[:most]
            rows = rows[kept]
            distances = distances[kept]
        n_cells = math.ceil(len(inside) / (CELL_SHARE * size))
        threshold = math.nan
        if n_cells > 1:
            feature, threshold = _best_split(points, inside, stretch, n_cells // 2 / n_cells)
        if math.isnan(threshold):
            members.append(rows[np.argsort(distances, kind="stable")[:size]])
            return -len(members)
        node = len(features)
        features.append(feature)
        thresholds.append(threshold)
        children.append([])
        beyond = (points[rows, feature] - threshold) * stretch[feature]
        for side in np.maximum(beyond, 0), np.minimum(beyond, 0):
            children[node].append(grow(rows, distances + side**2))
        return node

    grow(np.arange(len(points)), np.zeros(len(points)))
    return Cells(
        split_features=np.array(features, np.int64),
        thresholds=np.array(thresholds, np.float64),
        children=np.array(children, np.int64).reshape(-1, 2),
        members=np.array(members),
    )


@dataclass(frozen=True, eq=False)
class _Tree(Record):
    """The nodes of `Cells`, for compiled code."""

    split_features: Integers
    thresholds: Doubles
    children: Integers

    def expert_of(self, x: Floats) -> int:
        node = 0 if len(self.thresholds) else -1
        while node >= 0:
            is_above = x[self.split_features[node]] > self.thresholds[node]
            node = self.children[node, int(is_above)]
        return -node - 1


@njit
def _experts_of(tree: _Tree, points: Doubles) -> Integers:
    experts = np.empty(len(points), np.int64)
    for i in range(len(points)):
        experts[i] = tree.expert_of(points[i])
    return experts


@dataclass(frozen=True, eq=False)
class _ByCell(Predictor):
    """The experts' centres and coefficients stand end to end, `size` of them for each."""

    width: int
    outputs: int
    scratch: int
    tree: _Tree
    size: int
    centres: DenseTiledGram
    coef: Doubles
    intercept: Doubles

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        points = as_dense_doubles(X)
        experts = _experts_of(self.tree, points.values)
        scores = np.empty((self.outputs, X.count))
        layout = self.centres.layout
        for expert in np.unique(experts):
            start = expert * self.size
            stop = start + self.size
            panels = self.centres.panels[start * layout.point_bytes : stop * layout.point_bytes]
            own = DenseTiledGram(layout, self.centres.points, panels, 0, self.size)
            rows = np.flatnonzero(experts == expert)
            sums = multiply_rows(own, points.take(rows), self.coef[:, start:stop].copy(), parallel)
            scores[:, rows] = sums + self.intercept[expert].reshape(-1, 1)
        return scores

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        expert = self.tree.expert_of(x)
        for output in range(len(scores)):
            scores[output] = self.intercept[expert, output]
        fault = prepare_point(self.centres, x, scratch)
        if fault:
            return fault
        start = expert * self.size
        return add_terms(self.centres, self.coef, start, start + self.size, scratch, scores)


@dataclass(frozen=True, eq=False)
class Experts(Regressor):
    """The scores of a long table's features. It is the `model` inside what `fit` returns.

    Attributes:
        kernel: The kernel of every expert.
        centers: The features of the training rows.
        split_features: The feature that each node of the tree compares with its threshold.
        thresholds: Those thresholds.
        children: For each node, the one below its threshold and the one above. A number c below 0
            stands for the expert -c - 1.
        members: For each expert, the numbers of its rows.
        coef: The coefficient of each entry of `members`, with a column for each of several scores.
        intercept: A row for each expert, and a column for each score.
        report: How the solver ended, for the expert that was furthest from converging.
    """

    kernel: Kernel
    centers: Doubles = field(repr=False)
    split_features: Integers = field(repr=False)
    thresholds: Doubles = field(repr=False)
    children: Integers = field(repr=False)
    members: Integers = field(repr=False)
    coef: Doubles = field(repr=False)
    intercept: Doubles = field(repr=False)
    report: Report

    def experts_of(self, features: Doubles) -> Integers:
        """Return the number of the expert that scores each row."""
        return _experts_of(self._tree, np.ascontiguousarray(features))

    @cached_property
    def _tree(self) -> _Tree:
        return _Tree(self.split_features, self.thresholds, self.children)

    @cached_property
    def _predictor(self) -> _ByCell:
        rows = dense_rows(self.centers[self.members.ravel()])
        centres = tile_columns(compile_kernel(self.kernel, rows, np.float64), rows, "centers", True)
        coef, _ = stack_by_output(self.coef, self.intercept[0].reshape(self.coef.shape[1:]))
        return _ByCell(
            width=rows.width,
            outputs=len(coef),
            scratch=point_scratch(centres),
            tree=self._tree,
            size=self.members.shape[1],
            centres=centres,
            coef=coef,
            intercept=self.intercept,
        )
