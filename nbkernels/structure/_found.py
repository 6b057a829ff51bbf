"""What a detector is given, and what it gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.rows import Rows, SparseRows, as_dense_doubles
from nbkernels.features._columns import Columns
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.structured import Structured
from nbkernels.operators.placed import Placed
from nbkernels.structure._forms import columns_read

MOST_COLUMNS = 64  # Of sparse rows that are made dense, or of a kernel that is split by columns.


class MissingError(Exception):
    """What the kernel or the rows lack, for one structure."""


class Found(NamedTuple):
    """A structure. Costs are rough, in the operations of `Operator.op_cost`.

    `product` and `solve` both include building the operator. `suspects` are the rows that were
    moved much farther than the rest, to give the structure. `rounding` is the farthest that a
    row was moved, in steps of a grid, if only the rounding of its coordinates allowed that.
    """

    name: str
    product: float
    solve: float
    bytes: float
    build: Callable[[], Operator]
    suspects: tuple[int, ...] = ()
    rounding: float = 0.0


@dataclass(frozen=True)
class Gram:
    """The matrix under study. `weighted` says whether the rows will have unequal weights."""

    kernel: Kernel
    X: Rows
    weighted: bool
    budget: float
    parallel: bool

    @cached_property
    def columns(self) -> Columns:
        return Columns.every(self.X.width)

    @cached_property
    def points(self) -> Doubles:
        if isinstance(self.X, SparseRows) and self.X.width > MOST_COLUMNS:
            raise MissingError(f"X is sparse, with more than {MOST_COLUMNS} columns")
        return as_dense_doubles(self.X).values

    def read_by(self, kernel: Kernel) -> list[int]:
        """The columns on which a kernel may depend."""
        return sorted(columns_read(kernel, self.columns))

    @cached_property
    def varying(self) -> list[int]:
        """The columns that the kernel reads, and in which the rows differ."""
        early, read = self.points[:8], self.read_by(self.kernel)
        differs = (early != early[0]).any(axis=0)
        return [k for k in read if differs[k] or (self.points[:, k] != early[0, k]).any()]

    def distinct(self, columns: Iterable[int]) -> tuple[Integers, Integers]:
        """A row for each distinct point in these columns, and each row's number among them."""
        numbers = np.zeros(self.X.count, np.int64)
        firsts: Integers = np.zeros(1, np.int64)
        for column in columns:
            if len(firsts) < self.X.count:
                own = np.unique(self.points[:, column], return_inverse=True)[1]
                firsts, numbers = joined(numbers, own)
        return firsts, numbers


def joined(left: Integers, right: Integers) -> tuple[Integers, Integers]:
    """`Gram.distinct` for two numberings together."""
    pairs = left * (right.max() + 1) + right
    numbers = np.unique(pairs, return_inverse=True)[1] if left.any() else right
    firsts = np.empty(numbers.max() + 1, np.int64)
    firsts[numbers] = np.arange(len(numbers))
    return firsts, numbers


def placed(inner: Structured, cells: Integers) -> Structured:
    """The matrix whose row i is that of `cells[i]`."""
    in_order = len(cells) == inner.size and np.array_equal(cells, np.arange(inner.size))
    return inner if in_order else Placed(len(cells), inner, cells)


def placed_in_order(inner: Structured, order: Integers) -> Structured:
    """The matrix of the rows, given that of the rows in this order."""
    cells = np.empty_like(order)
    cells[order] = np.arange(len(order))
    return placed(inner, cells)
