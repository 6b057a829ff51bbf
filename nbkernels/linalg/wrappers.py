"""A user's own matrix as an operator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.options import by_type, jit, jitable
from nbkernels._compile.pointers import read_real
from nbkernels._compile.records import PYTHON_ONLY, is_a
from nbkernels._inputs.arrays import Doubles, Floats, Integers, as_finite
from nbkernels._inputs.rows import is_sparse, sparse_matrix
from nbkernels.linalg import stored
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.vectors import scattered

KERNEL_MATRIX = "the kernel matrix of X"
_NOT_SQUARE = "{} must be a square matrix, not {} x {}"
_SLACK = 1e-5  # Matrices made elsewhere are often made in float32.
_SQUARE = 64
_BAND = 2048  # Rows checked between two chances for Python to answer Ctrl-C.


@dataclass(frozen=True, eq=False)
class MatrixOperator(Operator):
    """A matrix in memory."""

    size: int
    matrix: stored.Stored

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return stored.multiply(self.matrix, False, vectors, parallel)

    def op_dense(self, parallel: bool) -> Doubles:
        matrix = np.empty((self.size, self.size))
        self.op_block(np.arange(self.size), matrix, parallel)
        return matrix

    def op_has_single_entries(self) -> bool:
        return True

    def op_cost(self) -> float:
        return stored.COST_PER_BYTE * self.matrix.itemsize

    def op_diagonal(self) -> Doubles:
        return stored.diagonal(self.matrix)

    def op_rows(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        stored.gather(self.matrix, chosen, np.arange(self.size), out)

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.op_cross(chosen, chosen, out, parallel)

    def op_cross(self, rows: Integers, columns: Integers, out: Floats, parallel: bool) -> None:
        stored.gather(self.matrix, rows, columns, out)

    def op_partial(
        self, chosen: Integers, weights: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        return stored.combine_rows(self.matrix, chosen, weights, parallel)

    def op_restricted(self, chosen: Integers) -> "MatrixPart":
        return MatrixPart(len(chosen), self.matrix, chosen)


@dataclass(frozen=True, eq=False)
class MatrixPart(Operator):
    """Some rows of a matrix in memory, and the same columns."""

    size: int
    matrix: stored.Stored
    rows: Integers

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return self.op_multiply_rows(np.arange(self.size), vectors, exact, parallel)

    def op_diagonal(self) -> Doubles:
        return stored.diagonal(self.matrix)[self.rows]

    def op_rows(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        stored.gather(self.matrix, self.rows[chosen], self.rows, out)

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.op_cross(chosen, chosen, out, parallel)

    def op_cross(self, rows: Integers, columns: Integers, out: Floats, parallel: bool) -> None:
        stored.gather(self.matrix, self.rows[rows], self.rows[columns], out)

    def op_partial(
        self, chosen: Integers, weights: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        return stored.combine_rows(self.matrix, self.rows[chosen], weights, parallel)[self.rows]

    def op_multiply_rows(
        self, chosen: Integers, vectors: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        padded = scattered(vectors, self.rows, self.matrix.n_columns)
        return stored.multiply_rows(self.matrix, self.rows[chosen], padded, parallel)

    def op_restricted(self, chosen: Integers) -> "MatrixPart":
        return MatrixPart(len(chosen), self.matrix, self.rows[chosen])


@jit
def _first_flaw(
    matrix: stored.Stored, diagonal: Doubles, top: int, definite: bool
) -> tuple[int, int, bool]:
    """In a band of rows, an entry that is not symmetric (True), or too large for its diagonal."""
    floor, roots = 0.0, np.empty(len(diagonal))
    for i, entry in enumerate(diagonal):
        floor, roots[i] = max(floor, _SLACK**2 * abs(entry)), math.sqrt(max(entry, 0.0))
    for first in range(top, min(top + _BAND, len(diagonal)), _SQUARE):
        for left in range(0, first + 1, _SQUARE):
            for i in range(first, min(first + _SQUARE, len(diagonal))):
                for j in range(left, min(left + _SQUARE, i + 1)):
                    entry = read_real(matrix.place(i, j), matrix.itemsize)
                    gap = abs(entry - read_real(matrix.place(j, i), matrix.itemsize))
                    bound = roots[i] * roots[j]
                    if gap > _SLACK * max(bound, abs(entry)) + floor:
                        return i, j, True
                    if definite and abs(entry) > (1 + 100 * _SLACK) * bound + floor:
                        return i, j, False
    return -1, -1, False


@jitable
def matrix_operator(values: Any, name: str, definite: bool = True) -> MatrixOperator:
    """A dense matrix, checked for what one pass can show: symmetry, and its 2 x 2 minors."""
    array = as_finite(values, name)
    if array.ndim != 2:
        raise InputError("{} must have 2 dimensions, not {}", name, array.ndim)
    if len(array) != array.shape[-1]:
        raise InputError(_NOT_SQUARE, name, len(array), array.shape[-1])
    operator = MatrixOperator(len(array), stored.stored(array.reshape(len(array), len(array))))
    for top in range(0, operator.size, _BAND):
        i, j, asymmetric = _first_flaw(operator.matrix, operator.op_diagonal(), top, bool(definite))
        if asymmetric:
            raise InputError("{0} is not symmetric: [{1}, {2}] differs from [{2}, {1}]", name, i, j)
        if i >= 0:
            raise IndefiniteError(name, ": see its entry [{}, {}] and its diagonal", i, j)
    return operator


@dataclass(frozen=True, eq=False)
class ScipyOperator(Operator):
    """A SciPy sparse matrix or `LinearOperator`. Python only."""

    size: int
    matrix: Any = field(metadata=PYTHON_ONLY)

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return np.array((self.matrix @ vectors.T).T, np.float64, order="C")


def _scipy_operator(values: Any, name: str) -> ScipyOperator:
    matrix = sparse_matrix(values, name) if is_sparse(values) else values
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(_NOT_SQUARE, name, *matrix.shape)
    if np.dtype(matrix.dtype).kind == "c":
        raise InputError(f"{name} must hold real numbers, not {matrix.dtype}")
    return ScipyOperator(int(matrix.shape[0]), matrix)


def _dense_operator(values: Any, name: str) -> MatrixOperator:
    return matrix_operator(values, name)


def _unchanged(values: Operator, name: str) -> Operator:
    return values


@by_type
def as_operator(values: Any, name: str) -> Callable[..., Operator]:
    """Anything that stands for a symmetric matrix, as an `Operator`."""
    if is_a(values, Operator):
        return _unchanged
    from_scipy = is_sparse(values) or hasattr(values, "matmat")
    return _scipy_operator if from_scipy else _dense_operator


def _any_dense(values: Any, name: str) -> MatrixOperator:
    return matrix_operator(values, name, False)


@by_type
def as_symmetric(values: Any, name: str) -> Callable[..., Operator]:
    """`as_operator`, for a matrix that need not be definite."""
    if is_a(values, Operator):
        return _unchanged
    return _scipy_operator if is_sparse(values) or hasattr(values, "matmat") else _any_dense
