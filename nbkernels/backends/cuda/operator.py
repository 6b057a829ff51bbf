"""A Gram matrix whose entries and products are computed on the GPU."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles, Floats, Integers, is_on_gpu
from nbkernels.backends.cuda.arrays import (
    Array,
    cupy,
    dense_floats,
    finite_on_device,
    new_matrix,
    on_device,
    runs,
    to_host,
    write,
)
from nbkernels.backends.cuda.tiles import Tiles
from nbkernels.kernels.base import Kernel
from nbkernels.pairwise.gram import gram_diagonal
from nbkernels.pairwise.operator import ERROR_SAMPLE, NOT_FINITE_DIAGONAL, RemoteGram, typical_error

# Values of `GramOperator.cost`. The first is low, so that a solver that works on the host neither
# caches rows nor builds much of a low-rank model. The second is against the GPU's own matrix
# products, in which a solver that keeps its vectors there builds its preconditioner.
_COST = 0.25
_RESIDENT_COST = 8.0
_EVERY = slice(None)


class _Prepared(NamedTuple):
    """The kernel, and the rows of X as it takes them, in one float type."""

    tiles: Tiles
    points: Array

    def take(self, rows: Integers) -> "_Prepared":
        return _Prepared(self.tiles, cupy.ascontiguousarray(self.points[:, rows]))


@dataclass(frozen=True, eq=False)
class DeviceGram(RemoteGram):
    """K(X, X). Vectors and `out` may be on either side, and a product is where its vectors were."""

    fast: _Prepared  # In float32.
    exact: _Prepared
    diagonal_entries: Doubles
    keeps_vectors: bool  # Whether a solver is to hold its vectors and factors on the device.

    def _product(self, rows: Any, columns: Any, vectors: Any, exact: bool) -> Any:
        """Return K[rows, columns] times each row of `vectors`."""
        tiles, points = self.fast if self.has_fast_product() and not exact else self.exact
        A = points if rows is _EVERY else points[:, rows]
        B = points if columns is _EVERY else points[:, columns]
        product = tiles.multiply(A, B, on_device(vectors))
        return product if is_on_gpu(vectors) else to_host(product)

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return self._product(_EVERY, _EVERY, vectors, exact)

    def multiply_columns(self, columns: Integers, weights: Doubles, exact: bool) -> Doubles:
        return self._product(_EVERY, columns, weights[None], exact)[0]

    def multiply_rows(self, rows: Integers, vectors: Doubles, exact: bool) -> Doubles:
        return self._product(rows, _EVERY, vectors, exact)

    def diagonal(self) -> Doubles:
        return self.diagonal_entries.copy()

    def fill_block(self, rows: Integers, columns: Any, out: Floats) -> None:
        tiles, points = self.fast if out.itemsize == 4 else self.exact
        column_points = points[:, columns]
        if is_on_gpu(out):
            tiles.fill(points[:, rows], column_points, out)
            return
        for run in runs(*out.shape):
            write(out[run], tiles.fill(points[:, rows[run]], column_points))

    def fill_rows(self, rows: Integers, out: Floats) -> None:
        self.fill_block(rows, _EVERY, out)

    def dense(self) -> Doubles:
        matrix = self.new_rows(self.size, np.float64)
        self.fill_square(np.arange(self.size), matrix)
        return matrix

    def restricted(self, rows: Integers) -> Self:
        if len(rows) == self.size:
            return self
        return dataclasses.replace(
            self,
            size=len(rows),
            fast=self.fast.take(rows),
            exact=self.exact.take(rows),
            diagonal_entries=self.diagonal_entries[rows],
        )

    def cost(self) -> float:
        return _RESIDENT_COST if self.keeps_vectors else _COST

    def resident(self, array: Floats) -> Floats:
        return on_device(array) if self.keeps_vectors else array

    def new_rows(self, count: int, dtype: Any) -> Floats:
        if not self.keeps_vectors:
            return super().new_rows(count, dtype)
        return new_matrix((count, self.size), dtype, "The preconditioner")


def _prepare(kernel: Kernel, X: Array, dtype: Any) -> _Prepared:
    tiles = Tiles(kernel, X, "X", dtype)
    return _Prepared(tiles, tiles.prepare(X, "X"))


def _sample_rows(prepared: _Prepared) -> Floats:
    """Return a few evenly spaced rows of the matrix, on the host."""
    tiles, points = prepared
    step = points.shape[1] // ERROR_SAMPLE + 1
    return to_host(tiles.fill(points[:, ::step], points))


def device_gram(kernel: Kernel, X: Any, keeps_vectors: bool) -> DeviceGram:
    """Make K(X, X) on the GPU, from rows on the host."""
    host_rows = dense_floats(X, "X")
    rows = finite_on_device(host_rows, "X")
    fast = _prepare(kernel, rows, np.float32)
    exact = _prepare(kernel, rows, np.float64)
    diagonal = gram_diagonal(kernel, host_rows.astype(np.float64))
    if not np.isfinite(diagonal).all():
        raise InputError(NOT_FINITE_DIAGONAL, np.isfinite(diagonal).argmin())
    error = typical_error(_sample_rows(fast), _sample_rows(exact))
    return DeviceGram(len(rows), error, fast, exact, diagonal, keeps_vectors)
