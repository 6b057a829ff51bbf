"""`Examples` and a `Shard` for rows on a cluster.

Each task makes the ordinary shard of one chunk, on one thread, and takes the sum that is asked for.
The chunks' sums add up to that of the whole.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles, Floats, Rows, as_targets, encode_labels, stacked
from nbkernels.backends.dask import tasks
from nbkernels.backends.dask.rows import Chunk, ClusterRows
from nbkernels.features.base import FeatureMap
from nbkernels.features.feature_matrix import FeatureRows
from nbkernels.features.shard import (
    Examples,
    LabeledRows,
    LocalShard,
    LogisticShard,
    sample_rows,
)
from nbkernels.features.sketch import SKETCH_UNIT
from nbkernels.kernels.base import Kernel

# A slab of the sketch is shared by this many chunks, so that a varied one can use the others' room.
_CHUNKS_PER_SLAB = 4
_LEAST_SLABS = 4  # With fewer, each chunk would send back too large a part of the sketch.

Slabs = dict[int, tuple[Floats, Doubles]]  # Parts of what `Shard.sketch` returns, by their number.


# What runs on the workers


class _Recipe(NamedTuple):
    """How a worker makes the shard of a chunk."""

    make_examples: Callable[[Chunk], Examples]
    make_shard: Callable[[Examples], LocalShard]

    def shard_of(self, chunk: Chunk) -> LocalShard:
        return self.make_shard(self.make_examples(chunk))


def _with_targets(chunk: Chunk) -> Examples:
    y = stacked(as_targets(chunk.y, chunk.rows.count))
    return Examples(chunk.rows, y, chunk.weights, y[:0], chunk.origin)


def _with_labels(classes: Any, targets: Floats, factors: Doubles, chunk: Chunk) -> Examples:
    """Give each row the targets of its class, and multiply its weight by that class's factor."""
    _, indices = encode_labels(chunk.y, chunk.rows.count, classes)
    y = stacked(targets[indices])
    return Examples(chunk.rows, y, chunk.weights * factors[indices], y[:0], chunk.origin)


def _sum(chunk: Chunk, recipe: _Recipe, method: str, args: tuple[Any, ...]) -> Doubles:
    """Return what the method of this name gives for the chunk's shard."""
    return getattr(recipe.shard_of(chunk), method)(*args)


def _sketch(
    chunk: Chunk,
    recipe: _Recipe,
    hessian_at: tuple[int, Doubles] | None,
    n_slabs: int,
    height: int,
    whole: bool,
    dtype: Any,
) -> Slabs:
    """Return the chunk's sketch, as its share of one slab."""
    shard = recipe.shard_of(chunk)
    if hessian_at is not None:
        shard = shard.with_hessian_weights(*hessian_at)
    return {chunk.number % n_slabs: shard.sketch(height, whole, dtype)}


def _add_slabs(*parts: Slabs) -> Slabs:
    """Add up the shares of each slab. The result is in the order of the slabs' numbers."""
    totals = {}
    for number in sorted({number for part in parts for number in part}):
        shares = [part[number] for part in parts if number in part]
        if len(shares) == 1:  # A slab is large, and adding would copy it.
            totals[number] = shares[0]
        else:
            rows, ones = zip(*shares, strict=True)
            totals[number] = tasks.add(*rows), tasks.add(*ones)
    return totals


# What runs here


@dataclass(frozen=True, eq=False)
class ClusterShard(LogisticShard):
    """The shards of all the chunks together."""

    rows: ClusterRows
    recipe: Any  # The future of a `_Recipe`.
    local_sample: FeatureRows
    hessian_at: tuple[int, Doubles] | None = None  # The arguments of `with_hessian_weights`.

    def _add_up(self, method: str, *args: Any) -> Doubles:
        return self.rows.map_reduce(_sum, tasks.add, self.recipe, method, tasks.Parcel(args))

    def sizes(self) -> tuple[int, int, float]:
        return self.rows.count, self.local_sample.width, self.local_sample.encoder.cost

    def sample(self) -> FeatureRows:
        return self.local_sample

    def totals(self) -> Doubles:
        totals = self._add_up("totals")
        if totals[-1] == 0:  # No single chunk could tell.
            raise InputError("sample_weight is zero in every row")
        return totals

    def squared_deviations(self, y_mean: Doubles) -> Doubles:
        return self._add_up("squared_deviations", y_mean)

    def moments(self, y_mean: Doubles) -> Doubles:
        return self._add_up("moments", y_mean)

    def normal_product(self, v: Floats, shifts: Doubles) -> Doubles:
        return self._add_up("normal_product", v, shifts)

    def logistic_sums(self, t: int, x: Doubles) -> Doubles:
        return self._add_up("logistic_sums", t, x)

    def with_hessian_weights(self, t: int, x: Doubles) -> "ClusterShard":
        return dataclasses.replace(self, hessian_at=(t, x))

    def sketch(self, height: int, whole: bool, dtype: Any) -> tuple[Floats, Doubles]:
        """The sketch is cut into slabs of rows. Each chunk adds to one, and sends only that."""
        n_slabs = len(self.rows.heights) if whole else self._slab_count(height)
        slab_height = SKETCH_UNIT * math.ceil(height / (n_slabs * SKETCH_UNIT))
        hessian_at = tasks.Parcel(self.hessian_at)
        slabs = self.rows.map_reduce(
            _sketch, _add_slabs, self.recipe, hessian_at, n_slabs, slab_height, whole, dtype
        )
        rows, ones = zip(*slabs.values(), strict=True)
        return np.concatenate(rows), np.concatenate(ones)

    def _slab_count(self, height: int) -> int:
        # Small chunks count for less, or the largest would have too short a slab.
        n_chunks = round(self.rows.count / max(self.rows.heights))
        wanted = max(n_chunks // _CHUNKS_PER_SLAB, min(n_chunks, _LEAST_SLABS))
        return max(min(wanted, height // SKETCH_UNIT), 1)


@dataclass(frozen=True, eq=False)
class ClusterExamples(Examples):
    """`rows` are `ClusterRows`, which hold the targets and weights too, so those here are empty."""

    make_examples: Callable[[Chunk], Examples]

    def kernel_shard(self, kernel: Kernel, centers: Rows, parallel: bool) -> ClusterShard:
        return self._at_each_chunk("kernel_shard", kernel, centers)

    def nystrom_shard(
        self, kernel: Kernel, centers: Rows, lower: Doubles, parallel: bool
    ) -> ClusterShard:
        return self._at_each_chunk("nystrom_shard", kernel, centers, lower)

    def map_shard(self, feature_map: FeatureMap, whiten: bool, parallel: bool) -> ClusterShard:
        return self._at_each_chunk("map_shard", feature_map, whiten)

    def _at_each_chunk(self, method: str, *args: Any) -> ClusterShard:
        """Have each chunk's own `Examples` make a shard, by the method of this name."""
        make_shard = methodcaller(method, *args, parallel=False)
        # Doing the same to a few rows here gives the sizes, and meets most errors at once.
        few = Examples(sample_rows(self.rows), self.y, self.weights, self.like, origin=0)
        local_sample = make_shard(few).Z
        recipe = tasks.send(_Recipe(self.make_examples, make_shard))
        return ClusterShard(self.rows, recipe, local_sample)


def _examples(
    rows: ClusterRows, like: Doubles, make_examples: Callable[[Chunk], Examples]
) -> ClusterExamples:
    return ClusterExamples(
        rows=rows,
        y=np.empty((0, 0)),
        weights=np.empty(0),
        like=like,
        origin=0,
        make_examples=make_examples,
    )


def cluster_examples(rows: ClusterRows) -> ClusterExamples:
    """Make the examples of rows whose y holds targets."""
    return _examples(rows, np.empty((0, *rows.y.shape[1:])), _with_targets)


@dataclass(frozen=True)
class ClusterClasses(LabeledRows):
    """`ClusterRows` whose y holds labels, as one group for each class."""

    def examples(self, targets: Floats, weights: Doubles) -> ClusterExamples:
        factors = weights / np.where(self.weights > 0, self.weights, 1.0)
        make_examples = functools.partial(_with_labels, self.classes, targets, factors)
        return _examples(self.rows, targets[:0], make_examples)


def cluster_classes(rows: ClusterRows) -> ClusterClasses:
    """Find the classes of rows whose y holds labels, which takes a pass."""
    classes, weights = rows.classes()
    return ClusterClasses(rows, len(classes), labels=classes, weights=weights, classes=classes)
