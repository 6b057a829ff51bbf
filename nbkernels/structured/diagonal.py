"""A diagonal matrix: the Gram matrix of the identity kernel on distinct rows.

Cost: n operations, for a product or a solve.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import IndefiniteError, jitable
from nbkernels._inputs import Doubles, copied_vector
from nbkernels._iteration import Control, Result
from nbkernels.linalg.refinement import Structured, directly
from nbkernels.linalg.vectors import scale_columns


@dataclass(frozen=True, eq=False, init=False)
class Diagonal(Structured):
    """The matrix `np.diag(values)`. `solve_cg` solves it by division.

    Args:
        values: One or more finite numbers. They are copied.

    Attributes:
        size: The number of rows and of columns.
        values: The diagonal, in float64.
    """

    size: int
    values: Doubles

    def __init__(self, values: Any) -> None:
        self._assign(self._fields_from(values))

    @staticmethod
    @jitable
    def _fields_from(values: Any) -> tuple[int, Doubles]:
        entries = copied_vector(values, "values")
        return len(entries), entries

    def method_name(self) -> str:
        return "diagonal"

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        result = vectors.copy()
        scale_columns(result, self.values)
        return result

    def solve(self, roots: Doubles, lam: float, b: Doubles, control: Control) -> Result:
        entries = roots * roots * self.values + lam
        if entries.min() < 0:
            raise IndefiniteError("the diagonal matrix")
        scale_columns(b, 1 / np.where(entries > 0, entries, np.inf))  # As the pseudo-inverse does.
        return directly(b)
