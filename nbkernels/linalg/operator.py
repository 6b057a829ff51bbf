"""The two interfaces between solvers and matrices.

An `Operator` has a size and a product, which is all that conjugate gradients and Lanczos need. A
`GramOperator` also gives entries, for the solvers that work on rows and blocks.

Solvers hold several vectors as the rows of a float64 array. Whether a matrix is stored, has a
float32 product and uses threads are fields of its operator, which are settled before a solver's
loop starts.
"""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels._compile import Record, by_type, is_a, with_threads
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    as_vectors,
    float_type,
    require_memory,
    stacked,
    unstacked,
)
from nbkernels.linalg.vectors import gathered, scattered

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


class Operator(Record, abc.ABC):
    """A symmetric n x n matrix, known by its products. `gram_operator` makes one.

    Attributes:
        size: n, the number of rows and of columns.
    """

    size: int

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the columns."""
        return self.size, self.size

    def matvec(self, v: Any, *, parallel: bool = True) -> Floats:
        """Multiply the matrix by a vector. From Python, `operator @ v` does the same.

        Args:
            v: One vector of n entries, or several as the columns of a matrix.
            parallel: Whether to use Numba's threads.

        Returns:
            The product, in the shape and the float type of v.
        """
        vectors = as_vectors(v, "v", self.size)
        exact = vectors.itemsize == 8
        product = with_threads(self, parallel).multiply(stacked(vectors), exact)
        return unstacked(product, vectors, float_type(vectors, vectors, vectors))

    def __matmul__(self, v: Any) -> Floats:
        return self.matvec(v)

    def as_linear_operator(self) -> "LinearOperator[np.float64]":
        """Wrap the matrix for SciPy's iterative solvers.

        Returns:
            A `scipy.sparse.linalg.LinearOperator` whose products are this operator's.
        """
        from scipy.sparse.linalg import LinearOperator

        products = dict.fromkeys(("matvec", "rmatvec", "matmat", "rmatmat"), self.matvec)
        return LinearOperator(self.shape, dtype=np.float64, **products)

    # What solvers call. A subclass must write `multiply`.

    @abc.abstractmethod
    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        """Return a new array with the matrix times each row of `vectors`.

        Unless `exact`, the product may be a faster one in float32. Solvers iterate with that, and
        check their answer with the exact one.
        """

    def has_fast_product(self) -> bool:
        """Whether `multiply` is faster, and less accurate, when `exact` is false."""
        return False

    def dense(self) -> Doubles:
        """Return a new array with the whole matrix."""
        return self.multiply(np.eye(self.size), True)

    def method_name(self) -> str:
        """What a `Report` calls the way in which this matrix is solved."""
        return "cg"


class GramOperator(Operator):
    """An operator whose entries can be read, as those of a Gram matrix can.

    A subclass must write `multiply`, `diagonal` and `fill_block`. The rest follows from those, and
    is worth overriding only for speed. `rows` and `columns` are arrays of indices. The float type
    of `out` chooses the precision in which entries are computed.
    """

    @abc.abstractmethod
    def diagonal(self) -> Doubles:
        """Return a new array with the diagonal."""

    @abc.abstractmethod
    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        """Write K[rows, columns] to `out`."""

    def fill_square(self, rows: Integers, out: Floats) -> None:
        """Write K[rows, rows] to `out`."""
        self.fill_block(rows, rows, out)

    def fill_rows(self, rows: Integers, out: Floats) -> None:
        """Write K[rows, :] to `out`."""
        self.fill_block(rows, np.arange(self.size), out)

    def dense(self) -> Doubles:
        require_memory(8.0 * self.size**2, "The dense matrix", 'method="cg" needs far less.')
        matrix = np.empty((self.size, self.size))
        self.fill_square(np.arange(self.size), matrix)
        return matrix

    def multiply_columns(self, columns: Integers, weights: Doubles, exact: bool) -> Doubles:
        """Return K[:, columns] @ weights, for one vector of weights. Columns may repeat."""
        vector = np.zeros((1, self.size))
        for k in range(len(columns)):
            vector[0, columns[k]] += weights[k]
        return self.multiply(vector, exact)[0]

    def multiply_rows(self, rows: Integers, vectors: Doubles, exact: bool) -> Doubles:
        """Return K[rows, :] times each row of `vectors`."""
        return gathered(self.multiply(vectors, exact), rows)

    def restricted(self, rows: Integers) -> "GramOperator":
        """Return K[rows, rows] as an operator. Rows are distinct, and in order if they are all."""
        return Submatrix(len(rows), self, rows)

    def n_with_intercept(self) -> int:
        """How many equations, from the first on, an intercept enters. It enters no derivative."""
        return self.size

    def cost(self) -> float:
        """What an entry costs in the fastest product, in float32 vector operations per lane."""
        return 1.0

    def float32_error(self) -> float:
        """The typical error of an entry in the fast product, or 0 if there is no such product."""
        return 0.0

    def has_float32_entries(self) -> bool:
        """Whether `out` may be float32."""
        return self.has_fast_product()

    def resident(self, array: Floats) -> Floats:
        """Return the array in the memory where products are taken. `fetch` brings it back."""
        return array

    def new_rows(self, count: int, dtype: Any) -> Floats:
        """Return room in that memory for so many rows of the matrix."""
        return np.empty((count, self.size), dtype)


@dataclass(frozen=True, eq=False)
class Submatrix(GramOperator):
    """Some rows of another matrix, and the same columns."""

    size: int
    whole: GramOperator
    indices: Integers

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return self.multiply_rows(np.arange(self.size), vectors, exact)

    def diagonal(self) -> Doubles:
        return self.whole.diagonal()[self.indices]

    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        self.whole.fill_block(self.indices[rows], self.indices[columns], out)

    def multiply_columns(self, columns: Integers, weights: Doubles, exact: bool) -> Doubles:
        return self.whole.multiply_columns(self.indices[columns], weights, exact)[self.indices]

    def multiply_rows(self, rows: Integers, vectors: Doubles, exact: bool) -> Doubles:
        padded = scattered(vectors, self.indices, self.whole.size)
        return self.whole.multiply_rows(self.indices[rows], padded, exact)

    def restricted(self, rows: Integers) -> "Submatrix":
        # Not nested, so that a loop which shrinks a matrix keeps one Numba type.
        return Submatrix(len(rows), self.whole, self.indices[rows])


@by_type
def with_entries(A: Any) -> Callable[..., GramOperator]:
    """Return the operator, if it is a `GramOperator`."""
    if not is_a(A, GramOperator):
        raise TypeError("this operator offers products only, not entries")
    return lambda A: A
