"""`Examples` and a `Shard` for Nystrom ridge on the GPU.

Each pass takes the rows a run at a time. They stay on the device if there is room, and are
otherwise sent again in each pass.
"""

import abc
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import IndefiniteError, InputError
from nbkernels._inputs import Doubles, Floats, Rows, as_targets, sample_weights, stacked
from nbkernels._iteration import RUNNING
from nbkernels.backends.cuda.arrays import (
    Array,
    DeviceRows,
    cupy,
    dense_floats,
    free_bytes,
    new_matrix,
    on_device,
    require_room,
    runs,
    to_host,
)
from nbkernels.backends.cuda.tiles import Tiles
from nbkernels.features import nystrom
from nbkernels.features.base import FeatureMap
from nbkernels.features.feature_matrix import FeatureRows
from nbkernels.features.shard import Examples, LogisticShard, Shard, sample_rows, squared_deviations
from nbkernels.kernels.base import Kernel
from nbkernels.linalg import cholesky, dense

NO_MAPS = "X is on a GPU, and the solvers on a map's features are for the CPU only"
_KEPT_SHARE = 0.2  # Of the device's free memory. The rest is for the sketch and for temporaries.
_STACKS = 2  # Rows of the sketch that each row of Z is added to, as in `features.sketch`.


class _Strip(abc.ABC):
    """The features of a run of rows, as a matrix Z on the device."""

    @abc.abstractmethod
    def matrix(self) -> Array:
        """Return Z."""

    @abc.abstractmethod
    def forward(self, v: Array) -> Array:
        """Return Z times each row of v."""

    @abc.abstractmethod
    def backward(self, u: Array) -> Array:
        """Return Z' times each row of u."""

    @abc.abstractmethod
    def group_sums(self, members: Array, factors: Array) -> Array:
        """Return a row for each row g of `members`: the sum of factors[g, k] Z[members[g, k]]."""


@dataclass(frozen=True)
class _KernelStrip(_Strip):
    """Kernel values between prepared points. A product computes them, and stores none."""

    tiles: Tiles
    rows: Array
    centers: Array

    def matrix(self) -> Array:
        return self.tiles.fill(self.rows, self.centers)

    def forward(self, v: Array) -> Array:
        return self.tiles.multiply(self.rows, self.centers, v)

    def backward(self, u: Array) -> Array:
        return self.tiles.multiply(self.centers, self.rows, u)

    def group_sums(self, members: Array, factors: Array) -> Array:
        return self.tiles.multiply_groups(self.centers, self.rows, members, factors)


@dataclass(frozen=True)
class _StoredStrip(_Strip):
    """Features that have been written out."""

    Z: Array

    def matrix(self) -> Array:
        return self.Z

    def forward(self, v: Array) -> Array:
        return v @ self.Z.T

    def backward(self, u: Array) -> Array:
        return u @ self.Z

    def group_sums(self, members: Array, factors: Array) -> Array:
        return (self.Z[members] * factors[:, :, None]).sum(axis=1)


def _deal(count: int, most_groups: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Deal so many rows at random into groups. Returns each group's members, and their signs.

    Where a group is one short, its last sign is zero.
    """
    n_groups = min(count, most_groups)
    members = np.zeros((math.ceil(count / n_groups), n_groups), np.int64)
    signs = np.zeros(members.shape)
    members.reshape(-1)[:count] = generator.permutation(count)
    signs.reshape(-1)[:count] = generator.choice([-1.0, 1.0], count)
    return on_device(members).T, on_device(signs).T


class DeviceShard(Shard):
    """The kernel's values at the centres; or, given `lower`, the Nystrom features."""

    def __init__(
        self,
        examples: "DeviceExamples",
        sample: FeatureRows,
        kernel: Kernel,
        centers: Rows,
        lower: Doubles | None,
    ) -> None:
        self._examples = examples
        self._sample = sample
        self._lower = None if lower is None else on_device(lower)
        points = on_device(dense_floats(centers, "centers"))
        self._centers: dict[np.dtype[Any], tuple[Tiles, Array]] = {}
        for dtype in np.float32, np.float64:
            tiles = Tiles(kernel, points, "centers", dtype)
            self._centers[tiles.dtype] = tiles, tiles.prepare(points, "centers")

    def sizes(self) -> tuple[int, int, float]:
        return self._examples.rows.count, self._sample.width, self._sample.encoder.cost

    def sample(self) -> FeatureRows:
        return self._sample

    def resident(self, array: Floats) -> Floats:
        return on_device(array)

    def totals(self) -> Doubles:
        weights = self._examples.weights
        return np.append(self._examples.y @ weights, weights.sum())

    def squared_deviations(self, y_mean: Doubles) -> Doubles:
        return squared_deviations(self._examples.y, y_mean, self._examples.weights)

    def moments(self, y_mean: Doubles) -> Doubles:
        def centered_targets(run: slice, strip: _Strip) -> Array:
            y = self._examples.y[:, run]
            return on_device(np.vstack((y - y_mean[:, None], np.ones(y.shape[1]))))

        return to_host(self._backward_product(len(y_mean) + 1, np.float64, centered_targets))

    def normal_product(self, v: Floats, shifts: Doubles) -> Doubles:
        offsets = on_device(shifts)[:, None]

        def scores(run: slice, strip: _Strip) -> Array:
            return strip.forward(v) + offsets

        return self._backward_product(len(v), v.dtype, scores)

    def sketch(self, height: int, whole: bool, dtype: Any) -> tuple[Floats, Doubles]:
        """Deal a run's rows into groups, and add each group to its own row of each stack.

        The rows have random signs. No two threads add to one entry, so the result is repeatable.
        """
        m = self._sample.width
        require_room(float(height) * m * np.dtype(dtype).itemsize, "The sketch", "Lower n_centers.")
        rows = cupy.zeros((height, m), dtype)
        ones = cupy.zeros(height)
        if whole:
            for run, strip, weights in self._strips(dtype, m):
                ones[run] = cupy.sqrt(weights)
                rows[run] = ones[run, None] * strip.matrix()
            return rows, ones

        depth = height // _STACKS
        generator = np.random.default_rng(0)
        for _, strip, weights in self._strips(dtype, 1):
            roots = cupy.sqrt(weights / _STACKS)
            for stack in range(_STACKS):
                members, signs = _deal(len(weights), depth, generator)
                factors = signs * roots[members]
                places = on_device(stack * depth + generator.permutation(depth)[: len(members)])
                ones[places] += factors.sum(axis=1)
                for part in runs(len(members), m):
                    rows[places[part]] += strip.group_sums(members[part], factors[part])
        return rows, ones

    def _strips(self, dtype: Any, width: int) -> Iterator[tuple[slice, _Strip, Array]]:
        """Yield runs of rows, with their features in this float type and their weights.

        The runs are short enough for the caller to make an array of this width from each.
        """
        if self._lower is not None:  # inv(L) would amplify the errors of float32.
            dtype = np.float64
            width = max(width, self._sample.width)
        tiles, centers = self._centers[np.dtype(dtype)]
        X = self._examples.rows.values
        for run in runs(len(X), max(width, X.shape[1])):
            rows = tiles.prepare(on_device(X[run]), "X", run.start)
            strip: _Strip = _KernelStrip(tiles, rows, centers)
            if self._lower is not None:
                Z = strip.matrix()
                dense.solve_from_right(Z, self._lower, True)
                strip = _StoredStrip(Z)
            yield run, strip, on_device(self._examples.weights_for_passes[run])

    def _backward_product(
        self, count: int, dtype: Any, part_of_u: Callable[[slice, _Strip], Array]
    ) -> Array:
        """Return the rows [Z, 1]' W u[t], for `count` vectors that are made a run at a time."""
        m = self._sample.width
        sums = cupy.zeros((count, m + 1))
        for run, strip, weights in self._strips(dtype, count):
            weighted = weights * part_of_u(run, strip)
            sums[:, :m] += strip.backward(weighted)
            sums[:, m] += weighted.sum(axis=1)
        return sums


@dataclass(frozen=True, eq=False)
class DeviceExamples(Examples):
    """`rows` are `DeviceRows`. The targets and `weights` are on the host."""

    weights_for_passes: Any  # The same weights, on the device if they have room there.

    def factor_centers(self, kernel: Kernel, centers: Rows, parallel: bool) -> Array:
        points = on_device(dense_floats(centers, "centers"))
        tiles = Tiles(kernel, points, "centers", np.float64)
        prepared = tiles.prepare(points, "centers")
        m = centers.count
        matrix = new_matrix((m, m), np.float64, "The Gram matrix of the centers")
        diagonal = matrix.reshape(-1)[:: m + 1]
        jitter = nystrom.FIRST_JITTER
        while jitter < nystrom.JITTER_LIMIT:
            tiles.fill(prepared, prepared, matrix)
            diagonal += jitter * cupy.where(diagonal == 0, 1.0, abs(diagonal))
            if cholesky.factor(matrix, None) == RUNNING:
                return matrix
            jitter *= 10
        raise IndefiniteError(nystrom.CENTERS_MATRIX, ", or overflows")

    def kernel_shard(self, kernel: Kernel, centers: Rows, parallel: bool) -> DeviceShard:
        sample = self._few_on_host().kernel_shard(kernel, centers, parallel).sample()
        return DeviceShard(self, sample, kernel, centers, lower=None)

    def nystrom_shard(
        self, kernel: Kernel, centers: Rows, lower: Doubles, parallel: bool
    ) -> DeviceShard:
        sample = (
            self._few_on_host().nystrom_shard(kernel, centers, to_host(lower), parallel).sample()
        )
        return DeviceShard(self, sample, kernel, centers, lower)

    def map_shard(self, feature_map: FeatureMap, whiten: bool, parallel: bool) -> LogisticShard:
        raise InputError(NO_MAPS)

    def _few_on_host(self) -> Examples:
        """Return a few rows as ordinary examples, of which only the features are to be used."""
        return Examples(sample_rows(self.rows), self.y, self.weights, self.like, origin=0)


def device_examples(X: Any, y: Any, sample_weight: Any) -> DeviceExamples:
    """Check data on either side, and move the rows and weights to the device if they fit."""
    rows = DeviceRows(X)
    targets = as_targets(to_host(y), rows.count)
    weights = sample_weights(to_host(sample_weight), rows.count)
    weights_for_passes = weights
    if rows.values.nbytes + weights.nbytes <= _KEPT_SHARE * free_bytes():
        rows.values = on_device(rows.values)
        weights_for_passes = on_device(weights)
    return DeviceExamples(
        rows=rows,
        y=stacked(targets),
        weights=weights,
        like=targets[:0],
        origin=0,
        weights_for_passes=weights_for_passes,
    )
