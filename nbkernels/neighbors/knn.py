"""Classification and regression by the k nearest neighbours in a kernel's distance.

Each neighbour counts the same or, if `weighted`, by 1 / distance. Neighbours at a distance of 0
then count alone. A tied vote goes to the lower class.

Cost: one search for each prediction.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats, Integers, unstacked
from nbkernels._inputs.fitted import Fitted, FittedToTargets, by_name, fits_table
from nbkernels._inputs.labels import as_indices, encode_labels
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.points import no_class, one_result
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import as_rows, float_type
from nbkernels._inputs.targets import as_targets
from nbkernels.kernels.base import Kernel
from nbkernels.neighbors.index import (
    EUCLIDEAN,
    NeighborIndex,
    Neighbors,
    fit_neighbors,
    no_mean,
    one_row,
    solve_neighbors,
)


@jit
def _shares(distances: Doubles, weighted: bool) -> Doubles:
    shares = np.ones(distances.shape)
    for i, row in enumerate(shares):
        for place in range(len(row) if weighted else 0):
            distance = distances[i, place]
            row[place] = distances[i, 0] / distance if distance > 0 else 1.0
        total = row.sum()
        for place in range(len(row)):
            row[place] /= total
    return shares


@jit
def _averages(indices: Integers, shares: Doubles, targets: Doubles) -> Doubles:
    out = np.zeros((targets.shape[1], len(indices)))
    for i, row in enumerate(indices):
        for place, j in enumerate(row):
            for t in range(len(out)):
                out[t, i] += shares[i, place] * targets[j, t]
    return out


@jit
def _votes(indices: Integers, shares: Doubles, labels: Integers, n_classes: int) -> Doubles:
    out = np.zeros((len(indices), n_classes))
    for i, row in enumerate(indices):
        for place, j in enumerate(row):
            out[i, labels[j]] += shares[i, place]
    return out


@jit
def _winners(indices: Integers, shares: Doubles, labels: Integers, n_classes: int) -> Integers:
    out, votes = np.empty(len(indices), np.int64), np.zeros(n_classes)
    for i, row in enumerate(indices):
        best = labels[row[0]]
        for place, j in enumerate(row):
            label = labels[j]
            votes[label] += shares[i, place]
            if votes[label] > votes[best] or (votes[label] == votes[best] and label < best):
                best = label
        out[i] = best
        for j in row:
            votes[labels[j]] = 0.0
    return out


@jitable
def _average(found: Neighbors, weighted: bool, y: Doubles) -> Doubles:
    targets = y.reshape(len(y), y.size // len(y))
    return _averages(found.indices, _shares(found.distances, weighted), targets)


@jitable
def solve_knn_regression(
    X: Any,
    y: Any,
    kernel: Kernel,
    k: int,
    queries: Any = None,
    weighted: bool = False,
    parallel: bool = True,
) -> Doubles:
    """The core: a prediction for each query; without queries, for each row from the others."""
    rows = as_rows(X, "X")
    targets = as_targets(y, rows.count).astype(np.float64)
    found = solve_neighbors(rows, kernel, k, queries, parallel)
    return unstacked(_average(found, weighted, targets), targets, np.float64)


@jitable
def solve_knn_classification(
    X: Any,
    y: Any,
    kernel: Kernel,
    k: int,
    queries: Any = None,
    weighted: bool = False,
    parallel: bool = True,
) -> Integers:
    """Likewise, for classes that are numbered from 0."""
    rows = as_rows(X, "X")
    labels, found = (
        as_indices(y, rows.count, 0),
        solve_neighbors(rows, kernel, k, queries, parallel),
    )
    return _winners(found.indices, _shares(found.distances, weighted), labels, labels.max() + 1)


@dataclass(frozen=True, eq=False)
class NeighborRegressor(FittedToTargets):
    """`y` has the targets of the points in `index`."""

    index: NeighborIndex
    k: int
    weighted: bool
    y: Doubles = field(repr=False)

    _derived = ("_like_targets",)

    @by_name
    @row_by_row
    def predict(self, X: Any, *, parallel: bool = True) -> Floats:
        """The prediction for each row of X; a column for each of y's."""
        rows = as_rows(X, "X")
        values = _average(self.index.query(rows, self.k, parallel=parallel), self.weighted, self.y)
        return unstacked(values, self.y, float_type(rows, rows, self._like_targets))

    @by_name
    @on_failure(no_mean)
    def predict_one(self, x: Any, out: Floats | None = None) -> Any:
        """The prediction for one point, on one thread. Several targets go to `out`, if given."""
        row = one_row(x, self.index._rows.width)
        return one_result(self.predict(row, parallel=False), out)


@dataclass(frozen=True, eq=False)
class NeighborClassifier(Fitted):
    """`labels` has, for each point in `index`, its place among the sorted `classes`."""

    index: NeighborIndex
    k: int
    weighted: bool
    labels: Integers = field(repr=False)
    classes: Any = field(metadata=PYTHON_ONLY)

    _derived = ("_n_classes",)

    @property
    def _n_classes(self) -> int:
        return len(self.classes)

    @by_name
    @row_by_row
    def predict(self, X: Any, *, parallel: bool = True) -> Any:
        """The label of each row of X; in compiled code, its index."""
        return self.classes[self._compiled_predict(X, parallel=parallel)]

    def _compiled_predict(self, X: Any, *, parallel: bool = True) -> Integers:
        distances, indices = self.index.query(as_rows(X, "X"), self.k, parallel=parallel)
        return _winners(indices, _shares(distances, self.weighted), self.labels, self._n_classes)

    @by_name
    @on_failure(no_class)
    def predict_one(self, x: Any) -> Any:
        """That of one point, on one thread."""
        return self.predict(one_row(x, self.index._rows.width), parallel=False)[0]

    @by_name
    @row_by_row
    def predict_proba(self, X: Any, *, parallel: bool = True) -> Floats:
        """Each class's share of the vote, in X's float type."""
        rows = as_rows(X, "X")
        require_memory(16.0 * rows.count * self._n_classes, "The table of votes", "Use fewer rows.")
        distances, indices = self.index.query(rows, self.k, parallel=parallel)
        votes = _votes(indices, _shares(distances, self.weighted), self.labels, self._n_classes)
        return votes.astype(float_type(rows, rows, rows))


def _index(X: Any, kernel: Kernel, k: int) -> tuple[NeighborIndex, int]:
    index, count = fit_neighbors(X, kernel), whole(k, "k", 1)
    if count > index._rows.count:
        raise InputError(f"k is {count}, and X has only {index._rows.count} rows")
    return index, count


@fits_table
def fit_knn_regressor(
    X: Any, y: Any, kernel: Kernel = EUCLIDEAN, *, k: int = 5, weighted: bool = False
) -> NeighborRegressor:
    """Predict the mean target of the k nearest rows. y has one target, or several as columns."""
    index, count = _index(X, kernel, k)
    targets = as_targets(y, index._rows.count).astype(np.float64)
    return NeighborRegressor(index, count, bool(weighted), targets)


@fits_table
def fit_knn_classifier(
    X: Any, y: Any, kernel: Kernel = EUCLIDEAN, *, k: int = 5, weighted: bool = False
) -> NeighborClassifier:
    """Predict the most common label among the k nearest rows."""
    index, count = _index(X, kernel, k)
    classes, labels = encode_labels(y, index._rows.count)
    return NeighborClassifier(index, count, bool(weighted), labels, classes)
