"""The one interface between solvers and matrices."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Floats, Integers, as_vectors, stacked, unstacked
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.rows import float_type

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_NO_ENTRIES = "this operator offers products only, not entries"


class Operator(Record):
    """A symmetric n x n matrix, known by what it does. `gram_operator` makes one.

    Solvers call the methods whose names start with `op_`. Only `op_multiply` is required. They
    hold vectors as the rows of a float64 array. An operator may have a fast product in float32
    beside its exact one; solvers iterate with the first and check with the second.
    """

    size: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    def matvec(self, v: Any, *, parallel: bool = True) -> Floats:
        """The matrix times one vector, or several as columns, in their float type."""
        vectors = as_vectors(v, "v", self.size)
        product = self.op_multiply(stacked(vectors), vectors.itemsize == 8, parallel)
        return unstacked(product, vectors, float_type(vectors, vectors, vectors))

    def __matmul__(self, v: Any) -> Floats:
        return self.matvec(v)

    def as_linear_operator(self) -> "LinearOperator[np.float64]":
        """The same matrix for SciPy's iterative solvers."""
        from scipy.sparse.linalg import LinearOperator

        products = dict.fromkeys(("matvec", "rmatvec", "matmat", "rmatmat"), self.matvec)
        return LinearOperator(self.shape, dtype=np.float64, **products)

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        """A new array with the matrix times each row of `vectors`."""
        raise TypeError(f"{type(self).__name__} has no product")

    def op_dense(self, parallel: bool) -> Doubles:
        """A new array with the whole matrix."""
        return self.op_multiply(np.eye(self.size), True, parallel)

    def op_method(self) -> str:
        """What a report calls the way in which this matrix is solved."""
        return "cg"

    def op_has_fast_product(self) -> bool:
        """Whether `exact=False` gives up accuracy."""
        return False

    def op_has_single_entries(self) -> bool:
        """Whether `op_rows` and its kin can write float32."""
        return self.op_has_fast_product()

    def op_cost(self) -> float:
        """The cost of a fast product for each entry, in float32 vector operations per lane."""
        return 1.0

    def op_diagonal(self) -> Doubles:
        """A new array with the diagonal."""
        raise TypeError(_NO_ENTRIES)

    def op_rows(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        """Write the chosen rows to `out`."""
        raise TypeError(_NO_ENTRIES)

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        """Write the square block of the chosen rows and columns to `out`."""
        raise TypeError(_NO_ENTRIES)

    def op_cross(self, rows: Integers, columns: Integers, out: Floats, parallel: bool) -> None:
        """Write the block of these rows and these columns to `out`."""
        raise TypeError(_NO_ENTRIES)

    def op_partial(
        self, chosen: Integers, weights: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        """The chosen columns times their weights."""
        raise TypeError(_NO_ENTRIES)

    def op_multiply_rows(
        self, chosen: Integers, vectors: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        """The chosen rows times each row of `vectors`."""
        raise TypeError(_NO_ENTRIES)

    def op_restricted(self, chosen: Integers) -> "Operator":
        """The chosen rows and columns. If all are chosen, they must be in order."""
        raise TypeError(_NO_ENTRIES)

    def op_placed(self, array: Floats) -> Floats:
        """The array, where a solver should keep it between products: on a GPU, for one there."""
        return array

    def op_fetched(self, array: Floats) -> Floats:
        """Undo `op_placed`."""
        return array

    def op_require_room(self, size: float, what: str, advice: str) -> None:
        """Refuse to put so many bytes in that place, if they are not there."""
        require_memory(size, what, advice)

    def op_empty(self, rows: int, dtype: Any) -> Floats:
        """Room in that place for so many rows of the matrix."""
        return np.empty((rows, self.size), dtype)

    def op_within(self, noise: float) -> Self:
        """The same matrix, without its fast product if that is known to be noisier than this."""
        return self

    def op_stored(self, store: int, budget: float, parallel: bool) -> Self:
        """The same matrix, kept in memory if `store` is 1, or if it is -1 and that is faster."""
        return self


@dataclass(frozen=True, eq=False)
class RemoteOperator(Operator):
    """One that only Python can call. `noise` is that of its float32 product; infinite if none."""

    size: int
    noise: float

    def op_has_fast_product(self) -> bool:
        return self.noise < np.inf

    def op_within(self, noise: float) -> Self:
        return self if self.noise < noise else replace(self, noise=np.inf)
