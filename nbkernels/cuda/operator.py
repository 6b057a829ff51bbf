"""A Gram matrix whose entries and products are computed on the GPU."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.remote import is_on_gpu
from nbkernels.cuda import steps  # noqa: F401  The solvers' steps, for arrays on the GPU.
from nbkernels.cuda.arrays import (
    Array,
    cupy,
    finite,
    floats,
    free_bytes,
    on_device,
    require_room,
    runs,
    to_host,
    write,
)
from nbkernels.cuda.tiles import Tiles
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.interface import RemoteOperator
from nbkernels.operators.gram import gram_diagonal
from nbkernels.operators.operator import NOT_FINITE_DIAGONAL, typical_gap

_COST = 0.25  # Low, so that a solver on the host neither caches rows nor builds much of a model.
_RESIDENT_COST = 8.0  # Against the GPU's own matrix products.
BUDGET_SHARE = 0.7


@dataclass(frozen=True, eq=False)
class DeviceGram(RemoteOperator):
    """`tiles` and `points` are in float32, and then in float64.

    If it is `resident`, a solver keeps its vectors and factors on the GPU too.
    """

    tiles: tuple[Tiles, ...]
    points: tuple[Array, ...]
    diagonal: Doubles
    resident: bool

    def budget(self) -> float:
        return BUDGET_SHARE * free_bytes()

    def _times(self, rows: Any, columns: Any, vectors: Any, exact: bool) -> Any:
        kind = int(exact or not self.op_has_fast_product())
        points = self.points[kind]
        out = self.tiles[kind].multiply(points[:, rows], points[:, columns], on_device(vectors))
        return out if is_on_gpu(vectors) else to_host(out)

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return self._times(slice(None), slice(None), vectors, exact)

    def op_partial(
        self, chosen: Integers, weights: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        return self._times(slice(None), chosen, weights[None], exact)[0]

    def op_multiply_rows(
        self, chosen: Integers, vectors: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        return self._times(chosen, slice(None), vectors, exact)

    def op_cross(self, rows: Integers, columns: Any, out: Floats, parallel: bool) -> None:
        tiles, points = self.tiles[out.itemsize // 8], self.points[out.itemsize // 8]
        right = points[:, columns]
        if is_on_gpu(out):
            tiles.fill(points[:, rows], right, out)
        for run in () if is_on_gpu(out) else runs(*out.shape):
            write(out[run], tiles.fill(points[:, rows[run]], right))

    def op_rows(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.op_cross(chosen, slice(None), out, parallel)

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.op_cross(chosen, chosen, out, parallel)

    def op_diagonal(self) -> Doubles:
        return self.diagonal.copy()

    def op_stored(self, store: int, budget: float, parallel: bool) -> Self:
        if store == 1:
            raise InputError("store=True is for the CPU only")
        return self

    def op_restricted(self, chosen: Integers) -> Self:
        if len(chosen) == self.size:
            return self
        points = tuple(cupy.ascontiguousarray(part[:, chosen]) for part in self.points)
        return dataclasses.replace(
            self, size=len(chosen), points=points, diagonal=self.diagonal[chosen]
        )

    def op_cost(self) -> float:
        return _RESIDENT_COST if self.resident else _COST

    def op_placed(self, array: Floats) -> Floats:
        return on_device(array) if self.resident else array

    def op_fetched(self, array: Floats) -> Floats:
        return to_host(array)

    def op_require_room(self, size: float, what: str, advice: str) -> None:
        (require_room if self.resident else super().op_require_room)(size, what, advice)

    def op_empty(self, rows: int, dtype: Any) -> Floats:
        if not self.resident:
            return super().op_empty(rows, dtype)
        require_room(float(rows) * self.size * np.dtype(dtype).itemsize, "The preconditioner")
        return cupy.empty((rows, self.size), dtype)


def device_gram(kernel: Kernel, X: Any, resident: bool) -> DeviceGram:
    """K(X, X)."""
    rows = finite(floats(X, "X"), "X")
    if (n := len(rows)) == 0:
        raise InputError("X has no rows")
    tiles = tuple(Tiles(kernel, rows, "X", dtype) for dtype in (np.float32, np.float64))
    points = tuple(own.features(rows, "X") for own in tiles)
    diagonal = gram_diagonal(kernel, to_host(rows).astype(np.float64))
    if not np.isfinite(diagonal).all():
        raise InputError(NOT_FINITE_DIAGONAL, np.isfinite(diagonal).argmin())
    samples = (
        own.fill(part[:, :: n // 16 + 1], part) for own, part in zip(tiles, points, strict=True)
    )
    return DeviceGram(n, typical_gap(*map(to_host, samples)), tiles, points, diagonal, resident)
