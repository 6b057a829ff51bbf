"""A diagonal matrix: the Gram matrix of the identity kernel on distinct rows.

Cost: n operations, for a product or a solve.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import IndefiniteError
from nbkernels._compile.options import jitable
from nbkernels._inputs.arrays import Doubles, copied_vector
from nbkernels.linalg.structured import Limits, Outcome, Structured, directly
from nbkernels.linalg.vectors import scale_columns


@dataclass(frozen=True, eq=False, init=False)
class Diagonal(Structured):
    """The matrix with these `values` on its diagonal."""

    size: int
    values: Doubles

    def __init__(self, values: Any) -> None:
        self._assign(self._fields_from(values))

    @staticmethod
    @jitable
    def _fields_from(values: Any) -> tuple[int, Doubles]:
        entries = copied_vector(values, "values")
        return len(entries), entries

    def op_method(self) -> str:
        return "diagonal"

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        result = vectors.copy()
        scale_columns(result, self.values)
        return result

    def op_solve(self, roots: Doubles, lam: float, b: Doubles, limits: Limits) -> Outcome:
        entries = roots * roots * self.values + lam
        if entries.min() < 0:
            raise IndefiniteError("the diagonal matrix")
        scale_columns(b, 1 / np.where(entries > 0, entries, np.inf))
        return directly(b)
