"""What a finder is given, and what it gives back.

A finder is a function from a `ImplicitGram` to a `Structure`, which looks for one kind of
structure. It raises `MissingError` if the matrix lacks it. Finders run in Python only.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbkernels._inputs import Doubles, Integers, Rows, SparseRows, as_dense_doubles
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.columns import Columns
from nbkernels.linalg.operator import Operator
from nbkernels.structured._forms import columns_read

# The widest sparse rows that are made dense, and the widest rows whose kernel is split by columns.
# It bounds the cost of a search that would almost surely find nothing.
MOST_COLUMNS = 64
_FIRST_ROWS = 8  # A column that varies usually does so among these, which saves reading the rest.


class MissingError(Exception):
    """Says what the kernel or the rows lack, for one structure."""


class Structure(NamedTuple):
    """A structure that a Gram matrix has, with estimates made before its operator is built.

    Costs are rough, and serve only to rank the ways to solve. Their unit is that of
    `GramOperator.cost`: one float32 operation on one lane of a vector.

    Attributes:
        name: What a `Report` will call the method.
        product: The cost of building the operator and taking one product.
        solve: The cost of building it and fitting ridge regression.
        bytes: The memory that this fit takes.
        build: Makes the operator, in the order of X's rows.
        suspects: The rows that were moved much farther than the rest, to put them on a grid.
        rounding: The farthest that a row was moved, in steps of the grid, if only the rounding of
            its coordinates allowed that. Otherwise 0.
    """

    name: str
    product: float
    solve: float
    bytes: float
    build: Callable[[], Operator]
    suspects: tuple[int, ...] = ()
    rounding: float = 0.0


class Grouping(NamedTuple):
    """A partition of the rows into groups, which are numbered from 0."""

    labels: Integers  # The group of each row.
    representatives: Integers  # One row of each group.

    @property
    def n_groups(self) -> int:
        return len(self.representatives)

    def split_by(self, other_labels: Integers) -> "Grouping":
        """Return the finer partition, in which the rows of a group also share their other label."""
        if self.n_groups == 1:
            labels = other_labels
        else:
            pairs = self.labels * (other_labels.max() + 1) + other_labels
            labels = np.unique(pairs, return_inverse=True)[1]
        representatives = np.empty(labels.max() + 1, np.int64)
        representatives[labels] = np.arange(len(labels))
        return Grouping(labels, representatives)


@dataclass(frozen=True)
class ImplicitGram:
    """The Gram matrix under study, which is never computed, and what the finders share about it."""

    kernel: Kernel
    X: Rows
    weighted: bool  # Whether the rows will have unequal weights, which some solvers pay for.
    budget: float  # In bytes.
    parallel: bool  # Whether to use threads while an operator is built.

    @cached_property
    def columns(self) -> Columns:
        """All the columns of X, as the kernel is given them."""
        return Columns.every(self.X.width)

    @cached_property
    def points(self) -> Doubles:
        """X as a dense float64 array."""
        if isinstance(self.X, SparseRows) and self.X.width > MOST_COLUMNS:
            raise MissingError(f"X is sparse, with more than {MOST_COLUMNS} columns")
        return as_dense_doubles(self.X).values

    @cached_property
    def varying_columns(self) -> list[int]:
        """The columns that the kernel reads, and in which the rows differ."""
        first = self.points[0]
        varies_early = (self.points[:_FIRST_ROWS] != first).any(axis=0)
        read = self.columns_read_by(self.kernel)
        return [k for k in read if varies_early[k] or (self.points[:, k] != first[k]).any()]

    def columns_read_by(self, kernel: Kernel) -> list[int]:
        """Return the columns of X on which a kernel may depend, in order."""
        return sorted(columns_read(kernel, self.columns))

    def group_by(self, columns: Iterable[int]) -> Grouping:
        """Group the rows that are equal in these columns."""
        grouping = Grouping(np.zeros(self.X.count, np.int64), np.zeros(1, np.int64))
        for column in columns:
            if grouping.n_groups == self.X.count:
                break
            labels = np.unique(self.points[:, column], return_inverse=True)[1]
            grouping = grouping.split_by(labels)
        return grouping
