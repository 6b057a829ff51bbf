"""A matrix with its rows and its columns scaled alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.options import jit_sums
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.vectors import dots, scale_columns


@dataclass(frozen=True, eq=False)
class WeightedGram(Operator):
    """S K S, where S is the diagonal matrix of `scales`."""

    size: int
    gram: Operator
    scales: Doubles

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        scaled = vectors.copy()
        scale_columns(scaled, self.scales)
        product = self.gram.op_multiply(scaled, exact, parallel)
        scale_columns(product, self.scales)
        return product

    def op_diagonal(self) -> Doubles:
        diagonal = self.gram.op_diagonal()
        for _ in range(2):
            scale_columns(diagonal.reshape(1, self.size), self.scales)
        return diagonal

    def op_empty(self, rows: int, dtype: Any) -> Floats:
        return self.gram.op_empty(rows, dtype)

    def trace(self) -> float:
        return dots(self.op_diagonal().reshape(1, self.size), np.ones((1, self.size)))[0]

    def op_rows(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.gram.op_rows(chosen, out, parallel)
        _scale(out, self.scales, chosen, np.arange(self.size))

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.gram.op_block(chosen, out, parallel)
        _scale(out, self.scales, chosen, chosen)


@jit_sums
def _scale(block: Floats, scales: Doubles, rows: Integers, columns: Integers) -> None:
    factors, uniform = np.empty(len(columns)), True
    for j in range(len(columns)):
        factors[j] = scales[columns[j]]
        uniform &= factors[j] == 1
    for i in range(len(rows)):
        for j in range(0 if uniform and scales[rows[i]] == 1 else len(columns)):
            block[i, j] *= scales[rows[i]] * factors[j]
