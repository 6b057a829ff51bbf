"""S A S, for a diagonal matrix S: a matrix whose rows and columns carry weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import jitable
from nbkernels._inputs import Doubles, Floats, Integers
from nbkernels.linalg.operator import GramOperator, Operator
from nbkernels.linalg.vectors import dots, gathered, scale_both_ways, scale_columns


@jitable
def multiply_scaled(A: Operator, scales: Doubles, vectors: Doubles, exact: bool) -> Doubles:
    """Return S A S times each row of `vectors`, where S = diag(scales)."""
    scaled = vectors.copy()
    scale_columns(scaled, scales)
    product = A.multiply(scaled, exact)
    scale_columns(product, scales)
    return product


@dataclass(frozen=True, eq=False)
class WeightedOperator(Operator):
    """S A S, for any operator."""

    size: int
    inner: Operator
    scales: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return multiply_scaled(self.inner, self.scales, vectors, exact)


@dataclass(frozen=True, eq=False)
class WeightedGram(GramOperator):
    """S K S, with its entries."""

    size: int
    gram: GramOperator
    scales: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return multiply_scaled(self.gram, self.scales, vectors, exact)

    def diagonal(self) -> Doubles:
        diagonal = self.gram.diagonal()
        as_row = diagonal.reshape(1, self.size)
        scale_columns(as_row, self.scales)
        scale_columns(as_row, self.scales)
        return diagonal

    def trace(self) -> float:
        """The sum of the diagonal."""
        return float(dots(self.diagonal().reshape(1, self.size), np.ones((1, self.size)))[0])

    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        self.gram.fill_block(rows, columns, out)
        scale_both_ways(out, self._scales_of(rows), self._scales_of(columns))

    def fill_square(self, rows: Integers, out: Floats) -> None:
        self.gram.fill_square(rows, out)
        scale_both_ways(out, self._scales_of(rows), self._scales_of(rows))

    def fill_rows(self, rows: Integers, out: Floats) -> None:
        self.gram.fill_rows(rows, out)
        scale_both_ways(out, self._scales_of(rows), self.scales.copy())

    def dense(self) -> Doubles:
        matrix = self.gram.dense()
        if self.scales.min() != 1 or self.scales.max() != 1:
            scale_both_ways(matrix, self.scales.copy(), self.scales.copy())
        return matrix

    def cost(self) -> float:
        return self.gram.cost()

    def new_rows(self, count: int, dtype: Any) -> Floats:
        return self.gram.new_rows(count, dtype)

    def _scales_of(self, rows: Integers) -> Doubles:
        """`scales[rows]`, which Numba would take longer to compile."""
        return gathered(self.scales.reshape(1, self.size), rows)[0]
