"""Classification and regression by the k nearest neighbours in a kernel's distance.

Regression predicts the mean of the neighbours' targets, and classification their most common class.
A tied vote goes to the lower class.

Each neighbour has the same share in the mean or the vote. If `weighted`, its share is proportional
to 1 / distance; and if some neighbours are at a distance of 0, only those count.

Cost: one search for each prediction.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile import PYTHON_ONLY, InputError, jitable, njit
from nbkernels._inputs import (
    Doubles,
    Fitted,
    FittedToTargets,
    Floats,
    Integers,
    as_class_indices,
    as_rows,
    as_targets,
    by_name,
    check_integer,
    class_labels,
    encode_labels,
    fits_table,
    float_type,
    no_class,
    on_any_backend,
    one_result,
    require_memory,
    unstacked,
)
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

_BYTES_PER_VOTE = 16.0  # The float64 table of votes, and its copy in the float type of X.


@njit
def _shares(distances: Doubles, weighted: bool) -> Doubles:
    """Return each neighbour's share in its query's prediction. Each row sums to 1."""
    shares = np.ones(distances.shape)
    for i, row in enumerate(shares):
        if weighted:
            # Relative to the nearest, so that nothing overflows and a distance of 0 takes all.
            for rank in range(len(row)):
                distance = distances[i, rank]
                row[rank] = distances[i, 0] / distance if distance > 0 else 1.0
        total = row.sum()
        for rank in range(len(row)):
            row[rank] /= total
    return shares


@njit
def _weighted_means(indices: Integers, shares: Doubles, targets: Doubles) -> Doubles:
    """Return the mean of the neighbours' targets, with a row for each column of `targets`."""
    out = np.zeros((targets.shape[1], len(indices)))
    for i, row in enumerate(indices):
        for rank, j in enumerate(row):
            for t in range(len(out)):
                out[t, i] += shares[i, rank] * targets[j, t]
    return out


@njit
def _votes(indices: Integers, shares: Doubles, labels: Integers, n_classes: int) -> Doubles:
    """Return the sum of the neighbours' shares, for each query and class."""
    out = np.zeros((len(indices), n_classes))
    for i, row in enumerate(indices):
        for rank, j in enumerate(row):
            out[i, labels[j]] += shares[i, rank]
    return out


@njit
def _winners(indices: Integers, shares: Doubles, labels: Integers, n_classes: int) -> Integers:
    """Return the class with the most votes for each query, without a table of all the votes."""
    winners = np.empty(len(indices), np.int64)
    votes = np.zeros(n_classes)
    for i, row in enumerate(indices):
        best = labels[row[0]]
        for rank, j in enumerate(row):
            label = labels[j]
            votes[label] += shares[i, rank]
            if votes[label] > votes[best] or (votes[label] == votes[best] and label < best):
                best = label
        winners[i] = best
        for j in row:  # There may be far more classes than neighbours.
            votes[labels[j]] = 0.0
    return winners


@jitable
def _mean_targets(found: Neighbors, weighted: bool, y: Doubles) -> Doubles:
    """Return the predictions from these neighbours, with a row for each target in y."""
    targets = y.reshape(len(y), y.size // len(y))
    return _weighted_means(found.indices, _shares(found.distances, weighted), targets)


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
    """Predict the mean target of the k nearest rows, from Python or from compiled code.

    Args:
        X: The rows: an array, or `sparse_rows`.
        y: A target for each row, or several as columns.
        kernel: Any kernel. `Linear()` gives the Euclidean distance.
        k: How many neighbours to use.
        queries: The points to predict for, as rows. By default, each row of X is predicted from
            the others.
        weighted: Whether to weigh each neighbour by 1 / distance.
        parallel: Whether to use Numba's threads.

    Returns:
        A float64 prediction for each query, with a column for each target if y has columns.
    """
    rows = as_rows(X, "X")
    targets = as_targets(y, rows.count).astype(np.float64)
    found = solve_neighbors(rows, kernel, k, queries, parallel)
    return unstacked(_mean_targets(found, weighted, targets), targets, np.float64)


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
    """Predict the most common class of the k nearest rows, from Python or from compiled code.

    Args:
        X: The rows: an array, or `sparse_rows`.
        y: The class of each row, numbered from 0.
        kernel: Any kernel. `Linear()` gives the Euclidean distance.
        k: How many neighbours to use.
        queries: The points to predict for, as rows. By default, each row of X is predicted from
            the others.
        weighted: Whether to weigh each neighbour by 1 / distance.
        parallel: Whether to use Numba's threads.

    Returns:
        The class of each query. A tie goes to the lower class.
    """
    rows = as_rows(X, "X")
    labels = as_class_indices(y, rows.count, least=0)
    n_classes = labels.max() + 1
    found = solve_neighbors(rows, kernel, k, queries, parallel)
    return _winners(found.indices, _shares(found.distances, weighted), labels, n_classes)


@dataclass(frozen=True, eq=False)
class NeighborRegressor(FittedToTargets):
    """Predicts the mean target of the k nearest rows. `fit_knn_regressor` makes one.

    Attributes:
        index: The `NeighborIndex` of the fitted rows.
        k: How many neighbours a prediction uses.
        weighted: Whether each is weighed by 1 / distance.
        y: The targets of the fitted rows, in float64.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
        float32_targets: Whether y was float32. Only then does float32 X give float32 predictions.
    """

    index: NeighborIndex
    k: int
    weighted: bool
    y: Doubles = field(repr=False)

    _derived = ("_like_targets",)

    @by_name
    @on_any_backend
    def predict(self, X: Any, *, parallel: bool = True) -> Floats:
        """Predict the targets of each row of X, as the mean over its k nearest neighbours.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. A Dask
                collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            A vector of n predictions, or an n x t matrix if y had t columns. They are float32 if
            both X and y are, and otherwise float64.
        """
        rows = as_rows(X, "X")
        found = self.index.query(rows, self.k, parallel=parallel)
        means = _mean_targets(found, self.weighted, self.y)
        return unstacked(means, self.y, float_type(rows, rows, self._like_targets))

    @by_name
    @jitable(on_failure=no_mean)
    def predict_one(self, x: Any, out: Floats | None = None) -> Any:
        """Predict the targets of one point, on one thread.

        Args:
            x: The point, as a vector of the d columns that a row of X has.
            out: A float vector with an entry for each target, to be overwritten.

        Returns:
            `out`, if it is given. Otherwise a number, or a vector if y had columns. Inside
            `prange`, an error gives NaN instead of raising.
        """
        row = one_row(x, self.index._rows.width)
        return one_result(self.predict(row, parallel=False), out)


@dataclass(frozen=True, eq=False)
class NeighborClassifier(Fitted):
    """Predicts the most common label of the k nearest rows. `fit_knn_classifier` makes one.

    Attributes:
        index: The `NeighborIndex` of the fitted rows.
        k: How many neighbours a prediction uses.
        weighted: Whether each is weighed by 1 / distance.
        labels: The index in `classes` of each fitted row's label.
        classes: The sorted labels. Compiled code cannot read them, and gets indices into them.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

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
    @on_any_backend
    def predict(self, X: Any, *, parallel: bool = True) -> Any:
        """Predict the class of each row of X, by a vote among its k nearest neighbours.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. A Dask
                collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            A vector of n labels from `classes`. Compiled code gets their indices instead.
        """
        distances, indices = self.index.query(as_rows(X, "X"), self.k, parallel=parallel)
        winners = _winners(indices, _shares(distances, self.weighted), self.labels, self._n_classes)
        return class_labels(self, winners)

    @by_name
    @jitable(on_failure=no_class)
    def predict_one(self, x: Any) -> Any:
        """Predict the class of one point, on one thread.

        Args:
            x: The point, as a vector of the d columns that a row of X has.

        Returns:
            A label from `classes`. Compiled code gets its index instead, and inside `prange` an
            error gives -1 instead of raising.
        """
        row = one_row(x, self.index._rows.width)
        return self.predict(row, parallel=False)[0]

    @by_name
    @on_any_backend
    def predict_proba(self, X: Any, *, parallel: bool = True) -> Floats:
        """Compute each class's share of the vote, for each row of X.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. A Dask
                collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            A matrix of X's float type, with n rows that sum to 1 and a column for each of
            `classes`.
        """
        rows = as_rows(X, "X")
        n_bytes = _BYTES_PER_VOTE * rows.count * self._n_classes
        require_memory(n_bytes, "The table of votes", "Use fewer rows.")
        distances, indices = self.index.query(rows, self.k, parallel=parallel)
        votes = _votes(indices, _shares(distances, self.weighted), self.labels, self._n_classes)
        return votes.astype(float_type(rows, rows, rows))


def _checked_index(X: Any, kernel: Kernel, k: int) -> tuple[NeighborIndex, int]:
    """Return the index of a user's rows, and k as an integer that it can serve."""
    index = fit_neighbors(X, kernel)
    count = check_integer(k, "k", 1)
    if count > index._rows.count:
        raise InputError(f"k is {count}, and X has only {index._rows.count} rows")
    return index, count


@fits_table
def fit_knn_regressor(
    X: Any, y: Any, kernel: Kernel = EUCLIDEAN, *, k: int = 5, weighted: bool = False
) -> NeighborRegressor:
    """Fit a model that predicts the mean target of the k nearest rows.

    Args:
        X: The rows: dense, sparse or a frame.
        y: A target for each row, or several as columns.
        kernel: Any kernel, but not `Precomputed()`. The default gives the Euclidean distance.
        k: How many neighbours a prediction uses.
        weighted: Whether to weigh each neighbour by 1 / distance.

    Returns:
        A `NeighborRegressor`, which keeps a copy of the rows.
    """
    index, count = _checked_index(X, kernel, k)
    targets = as_targets(y, index._rows.count).astype(np.float64)
    return NeighborRegressor(index, count, bool(weighted), targets)


@fits_table
def fit_knn_classifier(
    X: Any, y: Any, kernel: Kernel = EUCLIDEAN, *, k: int = 5, weighted: bool = False
) -> NeighborClassifier:
    """Fit a model that predicts the most common label of the k nearest rows.

    Args:
        X: The rows: dense, sparse or a frame.
        y: A label for each row. A tied vote goes to the label that sorts first.
        kernel: Any kernel, but not `Precomputed()`. The default gives the Euclidean distance.
        k: How many neighbours a prediction uses.
        weighted: Whether to weigh each neighbour by 1 / distance.

    Returns:
        A `NeighborClassifier`, which keeps a copy of the rows.
    """
    index, count = _checked_index(X, kernel, k)
    classes, labels = encode_labels(y, index._rows.count)
    return NeighborClassifier(index, count, bool(weighted), labels, classes)
