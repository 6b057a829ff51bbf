"""Data as rows, dense or sparse, behind one small interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numba import types
from numpy.typing import NDArray

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, compiled_as, inlined, jit, jitable
from nbkernels._compile.pointers import prefetch
from nbkernels._compile.records import Record, field_of, is_a
from nbkernels._compile.static import itemsize_of
from nbkernels._inputs.arrays import (
    NOT_FINITE,
    Doubles,
    Floats,
    Integers,
    as_finite,
    as_floats,
    first_not_finite,
)
from nbkernels._inputs.memory import require_memory


@dataclass(frozen=True, eq=False)
class DenseRows(Record):
    """A checked, C-ordered matrix."""

    values: Floats
    count: int
    width: int

    def load(self, i: int, row: Doubles) -> None:
        """Copy row `i` into `row`, which is all zeros or holds an earlier row."""
        source = self.values[i]
        for k in range(self.width):
            row[k] = source[k]

    def unload(self, i: int, row: Doubles) -> None:
        """Make `row` ready for the next `load`."""

    @inlined
    def entries(self, i: int) -> tuple[Any, Floats]:
        """Row i's columns, for `column_at`, and its values."""
        return None, self.values[i]

    @inlined
    def prefetch(self, i: int) -> None:
        """Start reading row i, which is wanted soon."""
        prefetch(self.values, i * self.width, (i + 1) * self.width)

    def entries_per_row(self) -> float:
        return float(self.width)

    def take(self, chosen: Integers) -> "DenseRows":
        """A copy of the chosen rows."""
        return DenseRows(self.values[chosen], len(chosen), self.width)

    def matrix(self) -> Any:
        """These rows as NumPy or SciPy holds them. Python only."""
        return self.values

    def support(self, i: int, columns: Integers, found: int) -> int:
        """Append row i's non-zero columns to the `found` in `columns`; give the new count."""
        for k in range(self.width):
            if self.values[i, k] != 0:
                columns[found] = k
                found += 1
        return found


@dataclass(frozen=True, eq=False)
class SparseRows(Record):
    """A checked sparse matrix that compiled code can receive. `sparse_rows` makes one."""

    values: Floats
    columns: NDArray[np.int32]  # Half the bytes of int64, for loops that wait on memory.
    ends: Integers
    count: int
    width: int

    def load(self, i: int, row: Doubles) -> None:
        for entry in range(self.ends[i], self.ends[i + 1]):
            row[self.columns[entry]] = self.values[entry]

    def unload(self, i: int, row: Doubles) -> None:
        for entry in range(self.ends[i], self.ends[i + 1]):
            row[self.columns[entry]] = 0.0

    @inlined
    def entries(self, i: int) -> tuple[Any, Floats]:
        start, stop = self.ends[i], self.ends[i + 1]
        return self.columns[start:stop], self.values[start:stop]

    @inlined
    def prefetch(self, i: int) -> None:
        prefetch(self.values, self.ends[i], self.ends[i + 1])
        prefetch(self.columns, self.ends[i], self.ends[i + 1])

    def entries_per_row(self) -> float:
        return len(self.values) / max(self.count, 1)

    def take(self, chosen: Integers) -> "SparseRows":
        return _take_sparse(self, chosen)

    def matrix(self) -> Any:
        return scipy.sparse.csr_array(
            (self.values, self.columns, self.ends), (self.count, self.width)
        )

    def support(self, i: int, columns: Integers, found: int) -> int:
        for entry in range(self.ends[i], self.ends[i + 1]):
            if self.values[entry] != 0:
                columns[found] = self.columns[entry]
                found += 1
        return found


@jit
def _take_sparse(X: SparseRows, chosen: Integers) -> SparseRows:
    ends = np.zeros(len(chosen) + 1, np.int64)
    for k, i in enumerate(chosen):
        ends[k + 1] = ends[k] + X.ends[i + 1] - X.ends[i]
    values, columns = np.empty(ends[-1], X.values.dtype), np.empty(ends[-1], np.int32)
    for k, i in enumerate(chosen):
        for offset in range(ends[k + 1] - ends[k]):
            values[ends[k] + offset] = X.values[X.ends[i] + offset]
            columns[ends[k] + offset] = X.columns[X.ends[i] + offset]
    return SparseRows(values, columns, ends, len(chosen), X.width)


Rows = DenseRows | SparseRows
_NO_COLUMNS = "{} has no columns"


@by_type
def column_at(columns: Any, k: int) -> Callable[..., Any]:
    """The column of a row's entry k. It is unsigned, so that indexing need not test its sign."""
    return _listed_column if hasattr(columns, "ndim") else _dense_column


@inlined
def _listed_column(columns: NDArray[np.int32], k: int) -> Any:
    return np.uint32(columns[k])


@inlined
def _dense_column(columns: None, k: int) -> Any:
    return np.uint64(k)


@by_type
def row_dot(X: Any, i: int, v: Doubles) -> Callable[..., float]:
    """Row i times the start of v. For compiled code."""
    return _sparse_dot if is_a(X, SparseRows) else _dense_dot


@inlined
def _dense_dot(X: DenseRows, i: int, v: Doubles) -> float:
    values, total = X.values[i], 0.0
    for k in range(len(values)):
        total = add_in_any_order(total, values[k] * v[k])
    return total


@inlined
def _sparse_dot(X: SparseRows, i: int, v: Doubles) -> float:
    """In two scalar sums: left to choose, LLVM gathers vectors, which is slower."""
    columns, values = X.entries(i)
    even, odd = values[-1] * v[columns[-1]] if len(values) % 2 else 0.0, 0.0
    for pair in range(len(values) // 2):
        even += values[2 * pair] * v[column_at(columns, 2 * pair)]
        odd += values[2 * pair + 1] * v[column_at(columns, 2 * pair + 1)]
    return even + odd


@jitable
@inlined
def add_row(X: Rows, i: int, factor: float, v: Doubles) -> None:
    """Add a multiple of row i to the start of v. For compiled code."""
    columns, values = X.entries(i)
    for k in range(len(values)):
        v[column_at(columns, k)] += factor * values[k]


def is_sparse(matrix: Any) -> bool:
    """Whether this is one of SciPy's sparse matrices or arrays."""
    return scipy.sparse.issparse(matrix)


def sparse_matrix(matrix: Any, name: str) -> Any:
    """A finite CSR copy of a SciPy sparse matrix, with sound indices and no repeated entry."""
    if not is_sparse(matrix) or matrix.ndim != 2:
        raise InputError(f"{name} must be a SciPy sparse matrix with 2 dimensions")
    try:
        matrix = matrix.copy()  # SciPy's checks and sums work in place.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}") from None
    csr = scipy.sparse.csr_array(matrix)
    csr.sum_duplicates()
    csr.data = as_floats(csr.data, name)
    if (entry := first_not_finite(csr.data)) >= 0:
        raise InputError(NOT_FINITE, name, np.searchsorted(csr.indptr, entry, "right") - 1)
    return csr


def _checked_sparse(matrix: Any, name: str) -> SparseRows:
    csr = sparse_matrix(matrix, name)
    if csr.shape[1] == 0:
        raise InputError(_NO_COLUMNS, name)
    if max(csr.shape) >= 2**31:
        raise InputError(f"{name} must have fewer than 2^31 rows and columns, not {csr.shape}")
    columns, ends = np.asarray(csr.indices, np.int32), np.asarray(csr.indptr, np.int64)
    return SparseRows(csr.data, columns, ends, int(csr.shape[0]), int(csr.shape[1]))


def sparse_rows(X: Any) -> SparseRows:
    """A SciPy sparse matrix in a form that can be passed into compiled code, wherever X can."""
    return _checked_sparse(X, "X")


@jitable
def _checked_dense(X: Any, name: str) -> DenseRows:
    values = as_finite(X, name)
    if values.ndim != 2:
        raise InputError(
            "{0} must have 2 dimensions, not {1}: use {0}.reshape(-1, 1) for one column, "
            "or {0}.reshape(1, -1) for one point",
            name,
            values.ndim,
        )
    if values.shape[-1] == 0:
        raise InputError(_NO_COLUMNS, name)
    return DenseRows(values, len(values), values.shape[-1])


def _unchanged(X: Rows, name: str) -> Rows:
    return X


@by_type
def as_rows(X: Any, name: str) -> Callable[..., Rows]:
    """Any dense or sparse matrix as finite rows."""
    if is_a(X, SparseRows) or is_a(X, DenseRows):
        return _unchanged
    return _checked_sparse if is_sparse(X) else _checked_dense


@by_type
def as_sparse_doubles(matrix: Any, name: str) -> Callable[..., SparseRows]:
    """A sparse matrix as rows of float64."""
    if not (is_a(matrix, SparseRows) or is_sparse(matrix)):
        raise TypeError(f"{name} must be a SciPy sparse matrix, or its sparse_rows")
    return _widened


def _widened(matrix: Any, name: str) -> SparseRows:
    X: Any = as_rows(matrix, name)
    return SparseRows(np.asarray(X.values, np.float64), X.columns, X.ends, X.count, X.width)


@by_type
def as_dense_doubles(X: Any) -> Callable[..., DenseRows]:
    """Rows as dense float64, copied only if need be."""
    return _scattered if is_a(X, SparseRows) else _as_doubles


def _as_doubles(X: DenseRows) -> DenseRows:
    return DenseRows(np.asarray(X.values, np.float64), X.count, X.width)


@jitable
def _scattered(X: SparseRows) -> DenseRows:
    require_memory(8.0 * X.count * X.width, "A dense copy of the sparse rows", "")
    return DenseRows(_filled_in(X), X.count, X.width)


@jit
def _filled_in(X: SparseRows) -> Doubles:
    values = np.zeros((X.count, X.width))
    for i in range(X.count):
        X.load(i, values[i])
    return values


@by_type
def dense_values(X: Any) -> Callable[..., Floats]:
    """The rows as one array: their own, or a float64 copy of sparse ones."""
    return (lambda X: _scattered(X).values) if is_a(X, SparseRows) else lambda X: X.values


def is_same(X: Any, Y: Any) -> bool:
    """Whether these are one matrix, so that their Gram matrix is symmetric."""
    return X is Y


@compiled_as(is_same)
def _is_same(X: Any, Y: Any) -> Any:
    if X != Y:
        return lambda X, Y: False
    if isinstance(X, types.Array):
        return lambda X, Y: X is Y
    return lambda X, Y: X.values is Y.values and X.width == Y.width


@by_type
def float_type(first: Any, second: Any, third: Any) -> Callable[..., Any]:
    """The type of a result: float32 if all of these rows or arrays are, else float64."""
    arrays = (field_of(a, "values") if is_a(a, Record) else a for a in (first, second, third))
    return _single if all(itemsize_of(array.dtype) == 4 for array in arrays) else _double


def _single(first: Any, second: Any, third: Any) -> Any:
    return np.float32


def _double(first: Any, second: Any, third: Any) -> Any:
    return np.float64


@by_type
def unchecked_shape(X: Any) -> Callable[..., tuple[int, int]]:
    """The rows and columns of whatever compiled code may pass as X. It never raises."""
    if isinstance(X, types.Array):
        return lambda X: (len(X), X.shape[-1])
    if "width" in dict(X.layout):
        return lambda X: (X.count, X.width)
    return lambda X: (X.size, X.size)


@by_type
def shifted_rows(X: Any, offset: Doubles) -> Callable[..., Rows]:
    """The rows less the offset, in float64. It must be 0 where a sparse column has gaps."""
    if is_a(X, SparseRows):
        return lambda X, offset: SparseRows(
            X.values - offset[X.columns], X.columns, X.ends, X.count, X.width
        )
    return lambda X, offset: DenseRows(X.values - offset, X.count, X.width)
