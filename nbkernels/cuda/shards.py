"""`Examples` and `Shard` for Nystrom ridge on the GPU. Rows that it cannot hold are streamed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Floats, stacked
from nbkernels._inputs.remote import fetched
from nbkernels._inputs.rows import Rows
from nbkernels._inputs.targets import as_targets, sample_weights
from nbkernels.cuda.arrays import (
    CHUNK_ENTRIES,
    Array,
    DeviceRows,
    cupy,
    floats,
    free_bytes,
    on_device,
    require_room,
    runs,
    to_host,
)
from nbkernels.cuda.operator import BUDGET_SHARE
from nbkernels.cuda.tiles import Tiles
from nbkernels.kernels.base import Kernel
from nbkernels.operators.feature_matrix import FeatureRows
from nbkernels.operators.shard import Examples, Shard, dozen_rows

_KEPT_SHARE = 0.2  # Of the card's free memory.
_STACKS = 2


@dataclass(frozen=True, eq=False)
class DeviceExamples(Examples):
    """`rows` are `DeviceRows`."""

    def budget(self) -> float:
        return (BUDGET_SHARE - _KEPT_SHARE) * free_bytes()

    def shards(self, make: Callable[..., Shard], args: tuple[Any, ...]) -> "DeviceShards":
        """`args` are a kernel, the centres, any factor that whitens, and `parallel`."""
        rows = dozen_rows(self.rows)
        sample = make(Examples(rows, self.y, self.weights, self.like, 0), *args).Z
        return DeviceShards(self, sample, *args[:-1])


def device_examples(X: Any, y: Any, sample_weight: Any) -> DeviceExamples:
    """The checked data."""
    rows, (y, sample_weight) = DeviceRows(X), fetched(y, sample_weight)
    targets, weights = as_targets(y, rows.count), sample_weights(sample_weight, rows.count)
    return DeviceExamples(rows, stacked(targets), weights, targets[:0], 0)


class DeviceShards:
    """The methods of `Shard` that ridge calls."""

    def __init__(
        self, data: Examples, sample: FeatureRows, kernel: Kernel, points: Rows, lower: Any = None
    ) -> None:
        self._data, self._sample, centers = data, sample, on_device(floats(points, "centers"))
        self._lower = None if lower is None else on_device(lower)
        self._tiles = [Tiles(kernel, centers, "centers", real) for real in (np.float32, np.float64)]
        self._centers = [tiles.features(centers, "centers") for tiles in self._tiles]
        parts = data.rows.values, data.weights
        fits = sum(part.nbytes for part in parts) <= _KEPT_SHARE * free_bytes()
        self._X: Any = on_device(parts[0]) if fits else parts[0]
        self._weights: Any = on_device(parts[1]) if fits else parts[1]

    placed, fetched = staticmethod(on_device), staticmethod(to_host)

    def sizes(self) -> tuple[int, int, float]:
        return len(self._X), self._sample.width, self._sample.encoder.cost

    def sample(self) -> FeatureRows:
        return self._sample

    def stored(self, budget: float, parallel: bool) -> Shard:
        raise InputError("store=True is for the CPU only")

    def totals(self) -> Doubles:
        return np.append(self._data.y @ self._data.weights, self._data.weights.sum())

    def _chunks(self, kind: int, width: int) -> Iterator[tuple[slice, Array, Array]]:
        """Runs of rows, with their points' features in float32 or float64, and their weights."""
        for run in runs(len(self._X), max(width, self._X.shape[1])):
            points = self._tiles[kind].features(on_device(self._X[run]), "X", run.start)
            yield run, points, on_device(self._weights[run])

    def _matrix(self, kind: int, points: Array) -> Array:
        Z = self._tiles[kind].fill(points, self._centers[kind])
        if self._lower is not None:
            lapack.solve_from_right(Z, self._lower, True)
        return Z

    def _sums(self, kind: int, count: int, scores: Callable[[slice, Any], Array]) -> Array:
        """[Z, 1]' W u, where `scores` gives u from a run and the product with its part of Z."""
        m, whitened = self._sample.width, self._lower is not None
        kind = 1 if whitened else kind
        tiles, centers, sums = self._tiles[kind], self._centers[kind], cupy.zeros((count, m + 1))
        for run, points, weights in self._chunks(kind, m if whitened else count):
            Z = self._matrix(kind, points) if whitened else None
            u = weights * scores(
                run, lambda v, Z=Z, A=points: v @ Z.T if whitened else tiles.multiply(A, centers, v)
            )
            sums[:, :m] += u @ Z if whitened else tiles.multiply(centers, points, u)
            sums[:, m] += u.sum(axis=1)
        return sums

    def moments(self, levels: Doubles, parallel: bool) -> Doubles:
        def targets(run: slice, times: Any) -> Array:
            y = self._data.y[:, run]
            return on_device(np.vstack((y - levels[:, None], np.ones(y.shape[1]))))

        return to_host(self._sums(1, len(levels) + 1, targets))

    def normal(self, v: Floats, shifts: Doubles, parallel: bool) -> Doubles:
        offsets = on_device(shifts)[:, None]
        return self._sums(v.itemsize // 8, len(v), lambda run, times: times(v) + offsets)

    def sketched(self, height: int, whole: bool, dtype: Any, parallel: bool) -> Any:
        """A run goes, with random signs, to distinct rows of each stack: no sum is atomic."""
        m, stacks = self._sample.width, 1 if whole else _STACKS
        require_room(float(height) * m * np.dtype(dtype).itemsize, "The sketch", "Lower n_centers.")
        rows, ones = cupy.zeros((height, m), dtype), cupy.zeros(height)
        kind, depth = int(dtype == np.float64 or self._lower is not None), height // stacks
        generator = np.random.default_rng(0)
        for run, points, weights in self._chunks(kind, max(m, -(-CHUNK_ENTRIES // depth))):
            Z, roots = self._matrix(kind, points), cupy.sqrt(weights / stacks)
            for stack in range(stacks):
                drawn = stack * depth + generator.choice(depth, len(Z), replace=False)
                places = run if whole else on_device(drawn)
                factors = roots * on_device(generator.choice([-1.0, 1.0], len(Z)))
                rows[places] += factors.astype(dtype)[:, None] * Z
                ones[places] += factors
        return rows, ones
