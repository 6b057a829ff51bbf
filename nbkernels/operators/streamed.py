"""A Gram matrix that keeps only the rows themselves, for a tight memory budget. Python only.

`GramOperator` keeps every point's features in two precisions and two layouts, which takes many
times the data. This one prepares a band of them whenever it is needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbkernels._compile.formula.routines import Program
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.rows import Rows
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.interface import RemoteOperator
from nbkernels.operators import gram, matvec
from nbkernels.operators._blocks import Blocks, column_blocks, program_for
from nbkernels.operators.float_range import may_leave_range
from nbkernels.operators.operator import Supplied, finite_diagonal, mixed_operator

# For each entry of X: itself and a centred copy, in float32 and float64, as rows and in panels.
# A solver that sets rows aside makes a second set.
_PREPARED_BYTES = 2 * 48
_DATA_COPIES, _LEAST_ALLOWANCE = 3, 1 << 26  # What a fit may take beyond its budget.
_BAND_BYTES = 1 << 24
_NOISE_SAMPLE = 256


@dataclass(frozen=True, eq=False)
class StreamedGram(RemoteOperator):
    """K on the chosen `rows` of X. `cost` is that of `op_cost`."""

    X: Rows
    rows: Integers
    single: Program
    double: Program
    diagonal: Doubles
    cost: float

    def _tiles(
        self, rows: Integers, columns: Integers, exact: bool, parallel: bool
    ) -> Iterator[tuple[slice, slice, Blocks]]:
        """The block of these rows and columns, in parts: the place of each, and its points."""
        program = self.double if exact or not self.op_has_fast_product() else self.single
        side = max(int(_BAND_BYTES / (2 * program.itemsize * self.X.entries_per_row() + 64)), 96)
        for left in range(0, len(columns), side):
            across = slice(left, left + side)
            band = column_blocks(program, self.X.take(self.rows[columns[across]]), "X", parallel)
            for top in range(0, len(rows), side):
                down = slice(top, top + side)
                yield down, across, band.with_chosen(self.X, self.rows[rows[down]], "X", parallel)

    def _product(
        self, rows: Integers, columns: Integers, vectors: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        result = np.zeros((len(vectors), len(rows)))
        for down, across, blocks in self._tiles(rows, columns, exact, parallel):
            result[:, down] += matvec.multiply(blocks, False, vectors[:, across].copy(), parallel)
        return result

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return self.op_multiply_rows(np.arange(self.size), vectors, exact, parallel)

    def op_multiply_rows(
        self, chosen: Integers, vectors: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        return self._product(chosen, np.arange(self.size), vectors, exact, parallel)

    def op_partial(
        self, chosen: Integers, weights: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        return self._product(np.arange(self.size), chosen, weights[None], exact, parallel)[0]

    def op_cross(self, rows: Integers, columns: Integers, out: Floats, parallel: bool) -> None:
        for down, across, blocks in self._tiles(rows, columns, out.itemsize == 8, parallel):
            part = np.empty((blocks.n_rows, blocks.n_columns), f"f{blocks.program().itemsize}")
            gram.fill(blocks, False, part, parallel)
            out[down, across] = part

    def op_rows(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.op_cross(chosen, np.arange(self.size), out, parallel)

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.op_cross(chosen, chosen, out, parallel)

    def op_diagonal(self) -> Doubles:
        return self.diagonal[self.rows]

    def op_cost(self) -> float:
        return self.cost

    def op_restricted(self, chosen: Integers) -> "StreamedGram":
        return replace(self, size=len(chosen), rows=self.rows[chosen])


def _streamed(kernel: Kernel, X: Rows, parallel: bool) -> StreamedGram:
    single, double = program_for(kernel, X, np.float32), program_for(kernel, X, np.float64)
    diagonal = finite_diagonal(double, X)
    sample = X.take(np.arange(0, X.count, X.count // _NOISE_SAMPLE + 1))
    small, noise = mixed_operator(kernel, sample, parallel)
    if not small.op_has_fast_product() or may_leave_range(single, X, X):
        noise = np.inf
    rows = np.arange(X.count)
    return StreamedGram(X.count, noise, X, rows, single, double, diagonal, small.op_cost())


def _excess_bytes(X: Rows) -> float:
    """What prepared features would take beyond a fit's allowance."""
    allowance = max(_DATA_COPIES * X.values.nbytes, _LEAST_ALLOWANCE)
    return float(_PREPARED_BYTES * X.values.size - allowance)


def budget_for_cache(X: Rows, cache_bytes: float) -> float:
    """A budget for a cache of this size and, if the machine has room, for the features too."""
    excess = _excess_bytes(X)
    if excess <= 0:
        return cache_bytes
    return max(min(excess + max(cache_bytes, excess), budget_bytes(None)), cache_bytes)


def within_budget(
    kernel: Any, X: Any, memory_budget: float | None, parallel: bool
) -> tuple[Any, float | None]:
    """What a core takes as its kernel and its budget, if the points' features are to count too.

    The kernel is `Supplied` with a `StreamedGram` if they would take over half of the budget.
    """
    if not isinstance(kernel, Kernel) or not isinstance(X, Rows):
        return kernel, memory_budget
    excess = _excess_bytes(X)
    if excess <= 0:
        return kernel, memory_budget
    budget = budget_bytes(memory_budget)
    if excess <= budget / 2:
        return kernel, budget - excess
    K = _streamed(kernel, X, parallel)
    return Supplied(kernel, K, K.noise if K.op_has_fast_product() else 0.0), budget
