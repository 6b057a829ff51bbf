"""A user's own matrix as an operator: an array, one of SciPy's, or a function for its product."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile import (
    PYTHON_ONLY,
    Fault,
    IndefiniteError,
    InputError,
    VectorFunction,
    by_type,
    call,
    is_a,
    is_numba_type,
    jitable,
    njit,
    read_real,
    with_threads,
)
from nbkernels._inputs import Doubles, Floats, Integers, as_finite, is_sparse, sparse_matrix
from nbkernels.linalg import stored
from nbkernels.linalg.operator import GramOperator, Operator

KERNEL_MATRIX = "the kernel matrix of X"  # What an error calls a matrix that the user never sees.
_NOT_SQUARE = "{} must be a square matrix, not {} x {}"
_NOT_A_PRODUCT = "the function for a product must return a vector of {} real numbers"
_WRONG_LENGTH = int(Fault.WIDTHS)
_SLACK = 1e-5  # The relative error allowed in an entry. Matrices are often made in float32.
_MINOR_SLACK = 100 * _SLACK  # The same for a 2 x 2 minor, in which such errors cancel less.
_SQUARE = 64  # A square of this side and its mirror image stay in cache while they are compared.
_BAND = 2048  # Rows checked between two chances for Python to answer Ctrl-C.


@dataclass(frozen=True, eq=False)
class MatrixOperator(GramOperator):
    """A dense matrix in memory."""

    size: int
    matrix: stored.Stored
    parallel: bool

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return stored.multiply(self.matrix, False, vectors, self.parallel)

    def diagonal(self) -> Doubles:
        return stored.diagonal(self.matrix)

    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        stored.gather(self.matrix, rows, columns, out)

    def multiply_columns(self, columns: Integers, weights: Doubles, exact: bool) -> Doubles:
        return stored.combine_rows(self.matrix, columns, weights, self.parallel)  # By symmetry.

    def multiply_rows(self, rows: Integers, vectors: Doubles, exact: bool) -> Doubles:
        return stored.multiply_rows(self.matrix, rows, vectors, self.parallel)

    def cost(self) -> float:
        return stored.COST_PER_BYTE * self.matrix.itemsize

    def has_float32_entries(self) -> bool:
        return True


@njit(hot=False)
def _first_flaw(
    matrix: stored.Stored, diagonal: Doubles, top: int, definite: bool
) -> tuple[int, int, bool]:
    """Search the band of rows from `top` for an entry that no Gram matrix could have.

    Returns its row and column, or -1 for both; and whether it differs from its mirror image, as
    opposed to exceeding sqrt(a_ii a_jj), which counts only if the matrix must be `definite`.
    """
    n = len(diagonal)
    floor = 0.0  # An absolute allowance, for rows whose own diagonal entry is 0.
    roots = np.empty(n)
    for i, entry in enumerate(diagonal):
        floor = max(floor, _SLACK**2 * abs(entry))
        roots[i] = math.sqrt(max(entry, 0.0))
    for first in range(top, min(top + _BAND, n), _SQUARE):
        for left in range(0, first + 1, _SQUARE):
            for i in range(first, min(first + _SQUARE, n)):
                for j in range(left, min(left + _SQUARE, i + 1)):
                    entry = read_real(matrix.place(i, j), matrix.itemsize)
                    mirrored = read_real(matrix.place(j, i), matrix.itemsize)
                    bound = roots[i] * roots[j]
                    if abs(entry - mirrored) > _SLACK * max(bound, abs(entry)) + floor:
                        return i, j, True
                    if definite and abs(entry) > (1 + _MINOR_SLACK) * bound + floor:
                        return i, j, False
    return -1, -1, False


@jitable
def matrix_operator(values: Any, name: str, definite: bool, parallel: bool) -> MatrixOperator:
    """Wrap a dense matrix, after the checks that one pass over it allows.

    Those are its symmetry and, if it must be positive semi-`definite`, its 2 x 2 minors.
    """
    array = as_finite(values, name)
    if array.ndim != 2:
        raise InputError("{} must have 2 dimensions, not {}", name, array.ndim)
    n = len(array)
    if n != array.shape[-1]:
        raise InputError(_NOT_SQUARE, name, n, array.shape[-1])
    A = MatrixOperator(n, stored.stored(array.reshape(n, n)), bool(parallel))
    for top in range(0, n, _BAND):
        i, j, is_asymmetric = _first_flaw(A.matrix, A.diagonal(), top, bool(definite))
        if is_asymmetric:
            raise InputError("{0} is not symmetric: [{1}, {2}] differs from [{2}, {1}]", name, i, j)
        if i >= 0:
            raise IndefiniteError(name, ": see its entry [{}, {}] and its diagonal", i, j)
    return A


@dataclass(frozen=True, eq=False)
class ScipyOperator(Operator):
    """A SciPy sparse matrix or `LinearOperator`. Python only."""

    size: int
    matrix: Any = field(metadata=PYTHON_ONLY)

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return np.array((self.matrix @ vectors.T).T, np.float64, order="C")


def _from_scipy(values: Any, name: str, definite: bool, parallel: bool) -> ScipyOperator:
    matrix = sparse_matrix(values, name) if is_sparse(values) else values
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(_NOT_SQUARE, name, *matrix.shape)
    if np.dtype(matrix.dtype).kind == "c":
        raise InputError(f"{name} must hold real numbers, not {matrix.dtype}")
    return ScipyOperator(int(matrix.shape[0]), matrix)


@dataclass(frozen=True, eq=False)
class FunctionOperator(Operator):
    """A matrix known by a user's function, which takes a vector and returns the product."""

    size: int
    function: Any  # From compiled code, a `VectorFunction`.

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        product = np.empty(vectors.shape)
        for r in range(len(vectors)):
            _apply(self.function, vectors[r], product[r])
        return product


@njit
def _apply_by_address(function: VectorFunction, v: Doubles, out: Doubles) -> int:
    return call(function.address, (function.args, v, out, len(v)))


def _apply_compiled(function: VectorFunction, v: Doubles, out: Doubles) -> None:
    fault = _apply_by_address(function, v, out)
    if fault == _WRONG_LENGTH:
        raise InputError(_NOT_A_PRODUCT, len(v))
    if fault:
        raise InputError("the function for a product raised an exception")


def _apply_in_python(function: Callable[[Doubles], Any], v: Doubles, out: Doubles) -> None:
    product = function(v.copy())  # A copy, since the function may change it.
    if np.shape(product) != v.shape or np.iscomplexobj(product):
        raise InputError(_NOT_A_PRODUCT, len(v))
    out[:] = product


@by_type
def _apply(function: Any, v: Doubles, out: Doubles) -> Callable[..., None]:
    return _apply_compiled if is_a(function, VectorFunction) else _apply_in_python


@by_type
def with_size(values: Any, size: int, args: Any) -> Callable[..., Any]:
    """Make an operator of a function, which cannot tell its size. Anything else is unchanged.

    A `VectorFunction` has its further arguments already.
    """
    if is_a(values, VectorFunction):
        return lambda values, size, args: FunctionOperator(size, values)
    if callable(values) and not is_numba_type(values) and not hasattr(values, "matmat"):
        return lambda values, size, args: FunctionOperator(size, lambda v: values(v, *args))
    return lambda values, size, args: values


def _from_operator(values: Operator, name: str, definite: bool, parallel: bool) -> Operator:
    return with_threads(values, parallel)


@by_type
def as_operator(values: Any, name: str, definite: bool, parallel: bool) -> Callable[..., Operator]:
    """Turn anything that stands for a symmetric matrix into an `Operator`.

    `name` is what an error calls it, and `definite` says that it must be positive semi-definite.
    """
    if is_a(values, Operator):
        return _from_operator
    if is_sparse(values) or hasattr(values, "matmat"):
        return _from_scipy
    return matrix_operator
