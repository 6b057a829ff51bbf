"""A kernel on a finite set, given by its table of values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.formula import symbols
from nbkernels._inputs import Doubles, as_finite
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point

# Asymmetry and negative eigenvalues are put down to rounding up to this many roundings of the
# largest entry for each row. A table that was itself computed is seldom exact.
_ROUNDINGS_ALLOWED = 16


def _as_table(values: Any, name: str) -> Doubles:
    """Return a read-only, exactly symmetric float64 copy of a positive semi-definite matrix."""
    given = as_finite(values, name)
    if given.ndim != 2 or given.shape[0] != given.shape[1] or given.size == 0:
        raise ValueError(f"{name} must be a square matrix, not of shape {given.shape}")
    tolerance = _ROUNDINGS_ALLOWED * len(given) * np.finfo(given.dtype).eps * np.abs(given).max()
    if np.abs(given - given.T).max() > tolerance:
        raise ValueError(f"{name} must be symmetric")
    table: Doubles = (given.astype(np.float64) + given.T) / 2
    least = np.linalg.eigvalsh(table)[0]
    if least < -tolerance:
        raise ValueError(f"{name} is not positive semi-definite: it has the eigenvalue {least:.3g}")
    table.setflags(write=False)
    return table


@dataclass(frozen=True, eq=False)
class Table(Kernel):
    """Definition: k(x, y) = values[x, y], for points that are one whole number from 0.

    It suits a categorical column. If X has other columns too, pick this one with `OnColumns`.

    Args:
        values: A symmetric, positive semi-definite matrix, with a row and a column for each
            category. It is copied.
    """

    values: Doubles

    def __post_init__(self) -> None:
        self._check(_as_table, "values")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash((self.values + 0.0).tobytes())  # Adding 0 turns -0.0 into 0.0.

    def value(self, x: Point, y: Point) -> Any:
        return symbols.lookup(self.values, as_point(x), as_point(y))
