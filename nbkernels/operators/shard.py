"""What the solvers on features need of the data: a few sums over the rows.

`Examples` are rows with their targets and weights, and a `Shard` has their features in place of the
rows. Every sum has a size that does not depend on n. So rows on a cluster have the same methods,
which add up those of a shard for each chunk.
"""

import functools
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from nbkernels._compile.options import Function, by_type, compiled_as, jit_sums, jitable
from nbkernels._compile.records import Record, is_a
from nbkernels._inputs.arrays import Doubles, Floats, stacked
from nbkernels._inputs.memory import require_budget
from nbkernels._inputs.remote import dask_part, is_dask
from nbkernels._inputs.targets import as_targets, sample_weights
from nbkernels.linalg.vectors import dots
from nbkernels.operators.feature_matrix import (
    FeatureRows,
    as_features,
    as_source,
    backward_product,
    forward_product,
    new_features,
    normal_product,
    unchanged_features,
    write_features,
)
from nbkernels.operators.sketch import sketch


@dataclass(frozen=True, eq=False)
class Examples(Record):
    """`y` has a row for each target. `like` has no rows, and the dimensions of the user's y."""

    rows: Any
    y: Doubles
    weights: Doubles
    like: Doubles
    origin: int  # The number of the first row.

    def may_store(self, store: bool | None) -> bool | None:
        """What the user's `store` comes to here."""
        return store


@jitable
def _checked(X: Any, y: Any, sample_weight: Any) -> Examples:
    rows = as_source(X)
    targets, weights = as_targets(y, rows.count), sample_weights(sample_weight, rows.count)
    return Examples(rows, stacked(targets), weights, targets[:0].astype(np.float64), 0)


@by_type
def as_examples(X: Any, y: Any, sample_weight: Any) -> Any:
    """The checked data, in memory or on a cluster. X may be that already."""
    if is_a(X, Examples):
        return lambda X, y, sample_weight: X
    return dask_part("shards").remote_examples if is_dask(X) else _checked


def at_each_chunk(function: Function) -> Function:
    """As `jitable`, for one that makes a shard of examples. On a cluster it runs at each chunk."""

    @functools.wraps(function)
    def route(data: Any, *args: Any) -> Any:
        return function(data, *args) if type(data) is Examples else data.shards(route, args)

    compiled_as(route)(lambda *args: function)
    return cast(Function, route)


@jit_sums
def _logistic_terms(scores: Doubles, signs: Doubles, weights: Doubles, slopes: Doubles) -> float:
    """The summed loss. `slopes` gets its derivatives, and `scores` the weighted second ones."""
    total = 0.0
    for i, sign in enumerate(signs):
        margin = sign * scores[i]
        tail = np.exp(-abs(margin))
        total += weights[i] * (np.log1p(tail) + max(-margin, 0.0))
        slopes[i] = -sign * (tail if margin > 0 else 1.0) / (1 + tail)
        scores[i] = weights[i] * tail / (1 + tail) ** 2
    return total


@jitable
def dozen_rows(rows: Any) -> Any:
    """An evenly spaced sample, in this process."""
    return rows.take(np.arange(0, rows.count, rows.count // 12 + 1))


@dataclass(frozen=True, eq=False)
class Shard(Record):
    """The features Z, the targets y as rows, and the weights W. Rows are numbered from `origin`."""

    Z: FeatureRows
    y: Doubles
    weights: Doubles
    origin: int

    def sizes(self) -> tuple[int, int, float]:
        """The rows, the features, and the cost of one."""
        return self.Z.count, self.Z.width, self.Z.encoder.cost

    def placed(self, array: Floats) -> Floats:
        """As `Operator.op_placed`."""
        return array

    def fetched(self, array: Floats) -> Floats:
        return array

    def sample(self) -> FeatureRows:
        """A dozen rows of Z, in this process."""
        rows = dozen_rows(self.Z.source)
        return FeatureRows(rows, self.Z.encoder, rows.count, self.Z.width)

    def stored(self, budget: float, parallel: bool) -> "Shard":
        """The same, with Z computed once and kept."""
        require_budget(8.0 * self.Z.count * self.Z.width, budget, "store=True")
        matrix = new_features(self.Z, np.float64)
        write_features(self.Z, matrix, parallel)
        return Shard(unchanged_features(matrix), self.y, self.weights, self.origin)

    def totals(self) -> Doubles:
        """[y, 1] W 1."""
        sums = dots(self.y, self.weights.reshape(1, self.Z.count))
        return np.concatenate((sums, np.full(1, self.weights.sum())))

    def moments(self, levels: Doubles, parallel: bool) -> Doubles:
        """[Z, 1]' W u, for each row u of [y - levels, 1]."""
        u = np.ones((len(self.y) + 1, self.Z.count))
        for t, level in enumerate(levels):
            np.subtract(self.y[t], level, u[t])
        return backward_product(self.Z, u, self.weights, parallel)

    def normal(self, v: Floats, shifts: Doubles, parallel: bool) -> Doubles:
        """[Z, 1]' W (Z v + shift), for each row of v, computed in its float type."""
        return normal_product(self.Z, v, shifts, self.weights, parallel)

    def sketched(self, height: int, whole: bool, dtype: Any, parallel: bool) -> Any:
        """S W^1/2 Z and S W^1/2 1. With `whole`, S is the identity; else it has this height."""
        rows = np.zeros((self.Z.count if whole else height, self.Z.width), dtype)
        origin = -1 if whole else self.origin
        return rows, sketch(self.Z, origin, np.sqrt(self.weights), rows, parallel)

    def logistic_terms(self, t: int, x: Doubles, parallel: bool) -> tuple[float, Doubles, Doubles]:
        scores = forward_product(
            self.Z, x[:-1].copy().reshape(1, len(x) - 1), x[-1:].copy(), parallel
        )
        slopes = np.empty(scores.shape)
        return _logistic_terms(scores[0], self.y[t], self.weights, slopes[0]), slopes, scores[0]

    def logistic(self, t: int, x: Doubles, parallel: bool) -> Doubles:
        """The gradient of target t's logistic loss at the scores [Z, 1] x, and then that loss."""
        loss, slopes, _ = self.logistic_terms(t, x, parallel)
        gradient = backward_product(self.Z, slopes, self.weights, parallel)[0]
        return np.concatenate((gradient, np.full(1, loss)))

    def curved(self, t: int, x: Doubles, parallel: bool) -> "Shard":
        """This shard, with the weights of that loss's Hessian."""
        return Shard(self.Z, self.y, self.logistic_terms(t, x, parallel)[2], self.origin)


@jitable
def shard_of(data: Examples, Z: Any) -> Shard:
    """These examples, with these features."""
    return Shard(as_features(Z), data.y, data.weights, data.origin)
