"""What the solvers on features need of the data: a few sums over the rows.

`Examples` are checked rows with their targets and weights. They make a `Shard`, which has the rows'
features Z in place of the rows, and which a solver meets only through sums whose size does not
depend on n. So the rows may lie anywhere: a back end overrides the methods that make a shard, and
computes the same sums in its own way.

Symbols: Z is n x m, y has a row for each target, and W = diag(weights). [Z, 1] is Z with a column
of ones beside it, for the intercept.
"""

import abc
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import REORDER_SUMS, Record, jitable, njit
from nbkernels._inputs import (
    Doubles,
    Floats,
    Rows,
    as_targets,
    require_budget,
    sample_weights,
    stacked,
)
from nbkernels.features.base import FeatureMap
from nbkernels.features.feature_matrix import (
    FeatureRows,
    as_features,
    as_source,
    backward_product,
    feature_rows,
    forward_product,
    matrix_as_features,
    new_features,
    normal_product,
    write_features,
)
from nbkernels.features.nystrom import factor_centers, kernel_columns, whitened
from nbkernels.features.sketch import sketch
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.vectors import dots

_SAMPLE = 12  # Rows on which the error of float32 is measured. Only its order of magnitude matters.


# The interfaces


class Shard(Record, abc.ABC):
    """Features, targets and weights, known by the sums that ridge regression needs."""

    @abc.abstractmethod
    def sizes(self) -> tuple[int, int, float]:
        """Return n, m, and the cost of one feature in float32 vector operations per lane."""

    @abc.abstractmethod
    def sample(self) -> FeatureRows:
        """Return a few rows of Z, in this process."""

    @abc.abstractmethod
    def totals(self) -> Doubles:
        """Return the weighted sum of each target, and then the sum of the weights."""

    @abc.abstractmethod
    def squared_deviations(self, y_mean: Doubles) -> Doubles:
        """Return the weighted sum of (y[t] - y_mean[t])^2, for each target t."""

    @abc.abstractmethod
    def moments(self, y_mean: Doubles) -> Doubles:
        """Return [Z, 1]' W u as a row: for each u = y[t] - y_mean[t], and then for u = 1."""

    @abc.abstractmethod
    def normal_product(self, v: Floats, shifts: Doubles) -> Doubles:
        """Return the rows [Z, 1]' W (Z v[t] + shifts[t]), with Z computed in v's float type.

        v and the result are `resident`.
        """

    @abc.abstractmethod
    def sketch(self, height: int, whole: bool, dtype: Any) -> tuple[Floats, Doubles]:
        """Return S W^1/2 Z in this float type, and S W^1/2 1. Both are `resident`.

        S is a random matrix of about this height, with S' S close to the identity. If `whole`, it
        is the identity, but for the signs of its rows.
        """

    def resident(self, array: Floats) -> Floats:
        """Return the array in the memory where products are taken. `fetch` brings it back."""
        return array

    def stored(self, budget: float) -> "Shard":
        """Return the shard with Z computed once and kept, if it has a way to keep it.

        A back end whose shards have none refuses the user's wish in `Backend.check_options`.
        """
        return self


class LogisticShard(Shard):
    """A shard that also has the sums of the logistic loss. Its targets must then be -1 or +1."""

    @abc.abstractmethod
    def logistic_sums(self, t: int, x: Doubles) -> Doubles:
        """Return the gradient in x of target t's loss at the scores [Z, 1] x, and then the loss."""

    @abc.abstractmethod
    def with_hessian_weights(self, t: int, x: Doubles) -> Shard:
        """Return the shard with the weights for which [Z, 1]' W [Z, 1] is that loss's Hessian."""


# Rows in this process


@njit(fastmath=REORDER_SUMS)
def _logistic_loss(scores: Doubles, signs: Doubles, weights: Doubles, slopes: Doubles) -> float:
    """Return the weighted sum of the losses.

    Overwrites `slopes` with each loss's derivative, and `scores` with its weighted second one.
    """
    total = 0.0
    for i, sign in enumerate(signs):
        margin = sign * scores[i]
        tail = np.exp(-abs(margin))  # It cannot overflow.
        total += weights[i] * (np.log1p(tail) + max(-margin, 0.0))
        slopes[i] = -sign * (tail if margin > 0 else 1.0) / (1 + tail)
        scores[i] = weights[i] * tail / ((1 + tail) * (1 + tail))
    return total


@jitable
def squared_deviations(y: Doubles, y_mean: Doubles, weights: Doubles) -> Doubles:
    """Return the weighted sum of (y[t] - y_mean[t])^2, for each row t. It may be infinite."""
    deviations = y - y_mean.reshape(len(y), 1)
    return dots(deviations * weights, deviations)


@jitable
def sample_rows(rows: Any) -> Rows:
    """Return a few evenly spaced rows, in this process, wherever the rest are."""
    return rows.take(np.arange(0, rows.count, rows.count // _SAMPLE + 1))


@dataclass(frozen=True, eq=False)
class LocalShard(LogisticShard):
    """A shard in this process: all of the rows, or one chunk of them on a cluster's worker."""

    Z: FeatureRows
    y: Doubles
    weights: Doubles
    origin: int  # The number of the first row in the whole data.
    parallel: bool

    def sizes(self) -> tuple[int, int, float]:
        return self.Z.count, self.Z.width, self.Z.encoder.cost

    def sample(self) -> FeatureRows:
        rows = sample_rows(self.Z.source)
        return FeatureRows(rows, self.Z.encoder, rows.count, self.Z.width)

    def totals(self) -> Doubles:
        sums = dots(self.y, self.weights.reshape(1, self.Z.count))
        return np.concatenate((sums, np.full(1, self.weights.sum())))

    def squared_deviations(self, y_mean: Doubles) -> Doubles:
        return squared_deviations(self.y, y_mean, self.weights)

    def moments(self, y_mean: Doubles) -> Doubles:
        u = np.ones((len(self.y) + 1, self.Z.count))
        for t, mean in enumerate(y_mean):
            np.subtract(self.y[t], mean, u[t])
        return backward_product(self.Z, u, self.weights, self.parallel)

    def normal_product(self, v: Floats, shifts: Doubles) -> Doubles:
        return normal_product(self.Z, v, shifts, self.weights, self.parallel)

    def sketch(self, height: int, whole: bool, dtype: Any) -> tuple[Floats, Doubles]:
        rows = np.zeros((self.Z.count if whole else height, self.Z.width), dtype)
        origin = -1 if whole else self.origin
        ones = sketch(self.Z, origin, np.sqrt(self.weights), rows, self.parallel)
        return rows, ones

    def stored(self, budget: float) -> "LocalShard":
        require_budget(8.0 * self.Z.count * self.Z.width, budget, "store=True")
        matrix = new_features(self.Z, np.float64)
        write_features(self.Z, matrix, self.parallel)
        Z = matrix_as_features(matrix)
        return LocalShard(Z, self.y, self.weights, self.origin, self.parallel)

    def logistic_sums(self, t: int, x: Doubles) -> Doubles:
        loss, slopes, _ = self._logistic_terms(t, x)
        gradient = backward_product(self.Z, slopes, self.weights, self.parallel)[0]
        return np.concatenate((gradient, np.full(1, loss)))

    def with_hessian_weights(self, t: int, x: Doubles) -> "LocalShard":
        _, _, curvatures = self._logistic_terms(t, x)
        return LocalShard(self.Z, self.y, curvatures, self.origin, self.parallel)

    def _logistic_terms(self, t: int, x: Doubles) -> tuple[float, Doubles, Doubles]:
        """Return the loss, its derivatives in the scores as one row, and the Hessian's weights."""
        v = x[:-1].copy().reshape(1, len(x) - 1)
        intercept = x[-1:].copy()
        scores = forward_product(self.Z, v, intercept, self.parallel)
        slopes = np.empty(scores.shape)
        loss = _logistic_loss(scores[0], self.y[t], self.weights, slopes[0])
        return loss, slopes, scores[0]


@dataclass(frozen=True, eq=False)
class Examples(Record):
    """Checked rows, with their targets and weights. `Backend.examples` makes them.

    A back end overrides `kernel_shard`, `nystrom_shard` and `map_shard`. They take what defines the
    features, and not an `Encoder`, whose machine code could run only here.
    """

    rows: Any  # Unless they are in this process, they offer only their sizes and `take`.
    y: Doubles  # A row for each target.
    weights: Doubles
    like: Doubles  # It has no rows, and otherwise the shape of the user's y.
    origin: int  # The number of the first row in the whole data.

    def factor_centers(self, kernel: Kernel, centers: Rows, parallel: bool) -> Doubles:
        """Return `nystrom.factor_centers`, in the memory where the shards take their products."""
        return factor_centers(kernel_columns(kernel, centers, parallel), centers, parallel)

    def kernel_shard(self, kernel: Kernel, centers: Rows, parallel: bool) -> Shard:
        """Make the shard of the kernel's values at the centres."""
        encoder = kernel_columns(kernel, centers, parallel)
        return self.local_shard(feature_rows(encoder, self.rows), parallel)

    def nystrom_shard(self, kernel: Kernel, centers: Rows, lower: Doubles, parallel: bool) -> Shard:
        """Make the shard of Nystrom features: inv(lower) times the kernel's values."""
        encoder = whitened(kernel_columns(kernel, centers, parallel), centers, lower)
        return self.local_shard(feature_rows(encoder, self.rows), parallel)

    def map_shard(self, feature_map: FeatureMap, whiten: bool, parallel: bool) -> LogisticShard:
        """Make the shard of a map's features.

        Unless `whiten`, the map's last step is left out if that is a product with some inv(L), as
        for Nystrom features. A solver does that far more cheaply to its own vectors.
        """
        encoder = feature_map._encoder if whiten else feature_map._unwhitened()[0]
        return self.local_shard(feature_rows(encoder, self.rows), parallel)

    def local_shard(self, Z: Any, parallel: bool) -> LocalShard:
        """Make the shard of features in this process: a matrix of them, or a map's `rows(X)`."""
        return LocalShard(as_features(Z), self.y, self.weights, self.origin, parallel)


@jitable
def as_examples(X: Any, y: Any, sample_weight: Any) -> Examples:
    """Check data in this process. X is a matrix, or a map's `rows(X)`."""
    rows = as_source(X)
    targets = as_targets(y, rows.count)
    weights = sample_weights(sample_weight, rows.count)
    return Examples(rows, stacked(targets), weights, targets[:0].astype(np.float64), 0)


@dataclass(frozen=True)
class LabeledRows:
    """Rows whose labels are not yet targets. `Backend.labeled_rows` makes them.

    A classifier sees `count` *groups* of rows, each with one label and a total weight. In this
    process, every row is a group of its own. A back end may make one group of each class, so that
    nothing of size n has to come here.
    """

    rows: Any
    count: int
    labels: Any
    weights: Any  # None means ones.
    classes: Any  # None leaves them to be found from the labels.

    def examples(self, targets: Floats, weights: Doubles) -> Examples:
        """Make the examples, given the targets and the new total weight of each group."""
        return as_examples(self.rows, targets, weights)
