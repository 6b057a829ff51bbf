"""A Gram matrix that keeps only the rows themselves, for a tight memory budget. Python only.

`KernelGram` keeps every point's features in two precisions and two layouts, which takes many times
the memory of the data. `StreamedGram` prepares a band of them whenever it is needed.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.formula.routines import CompiledKernel
from nbkernels._inputs import Doubles, Floats, Integers, Rows, budget_bytes
from nbkernels.kernels.base import Kernel
from nbkernels.pairwise import gram, matvec
from nbkernels.pairwise.float_range import may_leave_range
from nbkernels.pairwise.operator import RemoteGram, as_gram, fast_gram, finite_diagonal
from nbkernels.pairwise.tiled import TiledGram, compile_kernel, tile_columns

# What `KernelGram` takes for each entry of X: itself and a centred copy, in float32 and float64, as
# rows and in panels. That is 48 bytes, and a solver that sets rows aside makes a second set.
_PREPARED_BYTES = 2 * 48
# A fit may exceed its budget by so many copies of the data, or by so many bytes if that is more.
_DATA_COPIES = 3
_LEAST_ALLOWANCE = 1 << 26
_BAND_BYTES = 1 << 24  # Of features in a band. Preparing them is then cheap beside using them.
_LEAST_BAND = 96  # Rows. Fewer would not fill the tiles.
_ERROR_SAMPLE = 256  # Rows on which the error of float32 is measured.


@dataclass(frozen=True, eq=False)
class StreamedGram(RemoteGram):
    """The Gram matrix of the rows of X that `indices` lists."""

    X: Rows
    indices: Integers
    float32: CompiledKernel
    float64: CompiledKernel
    diagonal_entries: Doubles  # For all of X.
    entry_cost: float
    parallel: bool

    def _bands(
        self, rows: Integers, columns: Integers, exact: bool
    ) -> Iterator[tuple[slice, slice, TiledGram]]:
        """Cut K[rows, columns] into squares. Yields the rows, the columns and the tiles of each."""
        compiled = self.float64 if exact or not self.has_fast_product() else self.float32
        row_bytes = 2 * compiled.itemsize * self.X.entries_per_row() + 64
        side = max(int(_BAND_BYTES / row_bytes), _LEAST_BAND)
        for left in range(0, len(columns), side):
            across = slice(left, left + side)
            points = self.X.take(self.indices[columns[across]])
            band = tile_columns(compiled, points, "X", self.parallel)
            for top in range(0, len(rows), side):
                down = slice(top, top + side)
                tiles = band.with_chosen(self.X, self.indices[rows[down]], "X", self.parallel)
                yield down, across, tiles

    def _product(self, rows: Integers, columns: Integers, vectors: Doubles, exact: bool) -> Doubles:
        result = np.zeros((len(vectors), len(rows)))
        for down, across, tiles in self._bands(rows, columns, exact):
            part = vectors[:, across].copy()
            result[:, down] += matvec.multiply(tiles, False, part, self.parallel)
        return result

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return self.multiply_rows(np.arange(self.size), vectors, exact)

    def multiply_rows(self, rows: Integers, vectors: Doubles, exact: bool) -> Doubles:
        return self._product(rows, np.arange(self.size), vectors, exact)

    def multiply_columns(self, columns: Integers, weights: Doubles, exact: bool) -> Doubles:
        return self._product(np.arange(self.size), columns, weights[None], exact)[0]

    def diagonal(self) -> Doubles:
        return self.diagonal_entries[self.indices]

    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        for down, across, tiles in self._bands(rows, columns, exact=out.itemsize == 8):
            dtype = np.float32 if tiles.compiled().itemsize == 4 else np.float64
            part = np.empty((tiles.n_rows, tiles.n_columns), dtype)
            gram.fill(tiles, False, part, self.parallel)
            out[down, across] = part

    def restricted(self, rows: Integers) -> "StreamedGram":
        return dataclasses.replace(self, size=len(rows), indices=self.indices[rows])

    def cost(self) -> float:
        return self.entry_cost


def _streamed_gram(kernel: Kernel, X: Rows, parallel: bool) -> StreamedGram:
    float32 = compile_kernel(kernel, X, np.float32)
    float64 = compile_kernel(kernel, X, np.float64)
    diagonal = finite_diagonal(float64, X)
    sample = X.take(np.arange(0, X.count, X.count // _ERROR_SAMPLE + 1))
    small = fast_gram(kernel, sample, parallel)
    is_float32_safe = small.has_fast_product() and not may_leave_range(float32, X, X)
    return StreamedGram(
        size=X.count,
        error=small.float32_error() if is_float32_safe else math.inf,
        X=X,
        indices=np.arange(X.count),
        float32=float32,
        float64=float64,
        diagonal_entries=diagonal,
        entry_cost=small.cost(),
        parallel=parallel,
    )


def _excess_bytes(X: Rows) -> float:
    """What the features of a `KernelGram` would take beyond a fit's allowance; 0 if they fit it."""
    allowance = max(_DATA_COPIES * X.values.nbytes, _LEAST_ALLOWANCE)
    return max(float(_PREPARED_BYTES * X.values.size - allowance), 0.0)


def budget_for_cache(X: Rows, cache_bytes: float) -> float:
    """A budget for a cache of this size and, if the machine has room, for the features too."""
    excess = _excess_bytes(X)
    if excess == 0:
        return cache_bytes
    wanted = excess + max(cache_bytes, excess)  # The features may take half of a budget at most.
    return max(min(wanted, budget_bytes(None)), cache_bytes)


def gram_within_budget(kernel: Any, X: Any, budget: float, parallel: bool) -> tuple[Any, float]:
    """`as_gram`, with the points' features charged to the budget. Also returns what is left of it.

    If the features would take more than half of the budget, the operator is a `StreamedGram`.
    """
    excess = _excess_bytes(X) if isinstance(kernel, Kernel) and isinstance(X, Rows) else 0.0
    if excess > budget / 2:
        return _streamed_gram(kernel, X, parallel), budget
    return as_gram(kernel, X, parallel), budget - excess
