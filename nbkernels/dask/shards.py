"""`Examples` and `Shard` for rows on a cluster: each sum is that of an ordinary shard a chunk."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Floats, stacked
from nbkernels._inputs.labels import encode_labels
from nbkernels._inputs.targets import as_targets
from nbkernels.dask import tasks
from nbkernels.dask.rows import Chunk, RemoteRows, remote_data
from nbkernels.operators.feature_matrix import FeatureRows
from nbkernels.operators.shard import Examples, Shard, dozen_rows
from nbkernels.operators.sketch import SKETCH_UNIT

_SHARING = 4  # Chunks to a slab, which lends a varied one the room of the others.
_NO_STORE = "store=True is not for Dask collections, whose features are always recomputed"
Sketches = dict[int, tuple[Floats, Doubles]]


def _regression(chunk: Chunk) -> Examples:
    y = stacked(as_targets(chunk.y, chunk.rows.count))
    return Examples(chunk.rows, y, chunk.weights, y[:0], chunk.origin)


def _classification(classes: Any, signs: Doubles, factors: Doubles, chunk: Chunk) -> Examples:
    indices = encode_labels(chunk.y, chunk.rows.count, classes)[1]
    y = stacked(signs[indices])
    return Examples(chunk.rows, y, chunk.weights * factors[indices], y[:0], chunk.origin)


@dataclass(frozen=True, eq=False)
class RemoteExamples(Examples):
    """Only `rows` and `like` are here. `reader` makes the examples of a chunk."""

    reader: Callable[[Chunk], Examples]

    def may_store(self, store: bool | None) -> bool:
        if store:
            raise InputError(_NO_STORE)
        return False

    def shards(self, make: Callable[..., Shard], args: tuple[Any, ...]) -> "RemoteShards":
        """As `make(examples, *args)` at each chunk. A sample meets any error here, and at once."""
        rows = dozen_rows(self.rows)
        local = make(Examples(rows, self.y, self.weights, self.like, 0), *args)
        return RemoteShards(self.rows, local.Z, tasks.sent((self.reader, make, args)))


def _remote(rows: RemoteRows, like: Doubles, reader: Callable[[Chunk], Examples]) -> Examples:
    return RemoteExamples(rows, np.empty((0, 0)), np.empty(0), like, 0, reader)


def remote_examples(X: Any, y: Any, sample_weight: Any) -> Examples:
    """For regression."""
    rows = remote_data(X, y, sample_weight)
    return _remote(rows, np.empty((0, *rows.arrays[1].shape[1:])), _regression)


def classified(rows: RemoteRows, classes: Any, signs: Doubles, factors: Doubles) -> Examples:
    """For classification, given each class's targets and the factor of its weights."""
    return _remote(rows, signs[:0], functools.partial(_classification, classes, signs, factors))


def _shard(chunk: Chunk, recipe: Any, curved: Any = None) -> Shard:
    reader, make, args = recipe
    shard = make(reader(chunk), *args)
    return shard if curved is None else shard.curved(*curved, False)


def _sum(chunk: Chunk, recipe: Any, method: str, args: tuple[Any, ...]) -> Doubles:
    return getattr(_shard(chunk, recipe), method)(*args)


def _sketch(chunk: Chunk, recipe: Any, curved: Any, slabs: int, args: Any) -> Sketches:
    return {chunk.number % slabs: _shard(chunk, recipe, curved).sketched(*args)}


def _merged(*parts: Sketches) -> Sketches:
    merged = {}
    for slab in sorted({slab for part in parts for slab in part}):
        rows, ones = zip(*(part[slab] for part in parts if slab in part), strict=True)
        merged[slab] = (tasks.added(*rows), tasks.added(*ones)) if rows[1:] else (rows[0], ones[0])
    return merged


@dataclass(frozen=True)
class RemoteShards:
    """The methods of `Shard`, where `parallel` means nothing: each task has one thread."""

    rows: RemoteRows
    local: FeatureRows
    recipe: Any
    curved_at: Any = None

    placed, fetched = Shard.placed, Shard.fetched

    def _total(self, method: str, *args: Any) -> Doubles:
        return self.rows.reduced(_sum, tasks.added, self.recipe, method, tasks.Parcel(args))

    def sizes(self) -> tuple[int, int, float]:
        return self.rows.count, self.local.width, self.local.encoder.cost

    def sample(self) -> FeatureRows:
        return self.local

    def stored(self, budget: float, parallel: bool) -> Shard:
        raise InputError(_NO_STORE)

    def totals(self) -> Doubles:
        totals = self._total("totals")
        if totals[-1] == 0:
            raise InputError("sample_weight is zero in every row")
        return totals

    def moments(self, levels: Doubles, parallel: bool) -> Doubles:
        return self._total("moments", levels, False)

    def normal(self, v: Floats, shifts: Doubles, parallel: bool) -> Doubles:
        return self._total("normal", v, shifts, False)

    def logistic(self, t: int, x: Doubles, parallel: bool) -> Doubles:
        return self._total("logistic", t, x, False)

    def curved(self, t: int, x: Doubles, parallel: bool) -> "RemoteShards":
        return RemoteShards(self.rows, self.local, self.recipe, (t, x))

    def sketched(self, height: int, whole: bool, dtype: Any, parallel: bool) -> Any:
        """Chunks take turns among slabs of the sketch, so that each sends only a slab."""
        heights = self.rows.heights
        chunks = round(self.rows.count / max(heights))
        slabs = min(max(chunks // _SHARING, min(chunks, _SHARING)), height // SKETCH_UNIT) or 1
        depth = -(-height // (slabs * SKETCH_UNIT)) * SKETCH_UNIT
        args = tasks.Parcel(self.curved_at), len(heights) if whole else slabs
        found = self.rows.reduced(
            _sketch, _merged, self.recipe, *args, tasks.Parcel((depth, whole, dtype, False))
        )
        return tuple(map(np.concatenate, zip(*found.values(), strict=True)))
