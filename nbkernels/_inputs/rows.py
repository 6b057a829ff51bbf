"""Data as rows, dense or sparse, behind one small interface.

`DenseRows` and `SparseRows` have the same methods, so an algorithm is written once for both.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from nbkernels._compile import (
    InputError,
    Record,
    add_in_any_order,
    by_type,
    field_of,
    is_a,
    is_array_type,
    is_numba_type,
    itemsize_of,
    jitable,
    njit,
    overload,
    prefetch,
)
from nbkernels._inputs.arrays import (
    NOT_FINITE,
    Doubles,
    Floats,
    Integers,
    as_dense,
    as_finite,
    as_floats,
    copied_into,
    first_not_finite,
    is_sparse,
)
from nbkernels._inputs.memory import require_memory


@dataclass(frozen=True, eq=False)
class DenseRows(Record):
    """A checked dense matrix.

    Attributes:
        values: The finite entries, C-ordered, in float32 or float64.
        count: The number of rows.
        width: The number of columns.
    """

    values: Floats
    count: int
    width: int

    def load(self, i: int, row: Doubles) -> None:
        """Copy row i into `row`, which is all zeros or has been through `unload`."""
        source = self.values[i]
        for k in range(self.width):
            row[k] = source[k]

    def unload(self, i: int, row: Doubles) -> None:
        """Make `row` ready for the next `load`. A dense load overwrites it, so do nothing."""

    @jitable(inline=True)
    def entries(self, i: int) -> tuple[Any, Floats]:
        """Row i's columns and values. The columns are None: `column_at` then counts from 0."""
        return None, self.values[i]

    @jitable(inline=True)
    def prefetch(self, i: int) -> None:
        """Start reading row i, which is wanted soon."""
        prefetch(self.values, i * self.width, (i + 1) * self.width)

    def entries_per_row(self) -> float:
        """The mean number of entries stored for a row."""
        return float(self.width)

    def take(self, chosen: Integers) -> "DenseRows":
        """A copy of the chosen rows."""
        return DenseRows(self.values[chosen], len(chosen), self.width)

    def matrix(self) -> Any:
        """The rows as a NumPy array, without a copy. Python only."""
        return self.values

    def support(self, i: int, columns: Integers, found: int) -> int:
        """Write row i's non-zero columns to `columns[found:]`. Return `found` plus their number."""
        for k in range(self.width):
            if self.values[i, k] != 0:
                columns[found] = k
                found += 1
        return found


@dataclass(frozen=True, eq=False)
class SparseRows(Record):
    """A checked sparse matrix in CSR form that compiled code can receive. `sparse_rows` makes one.

    Attributes:
        values: The finite stored entries, row after row, in float32 or float64.
        columns: The column of each entry. No column is repeated within a row.
        ends: Row i has the entries from `ends[i]` to `ends[i + 1]`. This is SciPy's `indptr`.
        count: The number of rows.
        width: The number of columns.
    """

    values: Floats
    columns: NDArray[np.int32]  # Half the bytes of int64, for loops that wait on memory.
    ends: Integers
    count: int
    width: int

    def load(self, i: int, row: Doubles) -> None:
        """Copy row i into `row`, which is all zeros or has been through `unload`."""
        for entry in range(self.ends[i], self.ends[i + 1]):
            row[self.columns[entry]] = self.values[entry]

    def unload(self, i: int, row: Doubles) -> None:
        """Make `row`, which holds row i, all zeros again for the next `load`."""
        for entry in range(self.ends[i], self.ends[i + 1]):
            row[self.columns[entry]] = 0.0

    @jitable(inline=True)
    def entries(self, i: int) -> tuple[Any, Floats]:
        """Row i's columns, for `column_at`, and its values."""
        start = self.ends[i]
        stop = self.ends[i + 1]
        return self.columns[start:stop], self.values[start:stop]

    @jitable(inline=True)
    def prefetch(self, i: int) -> None:
        """Start reading row i, which is wanted soon."""
        prefetch(self.values, self.ends[i], self.ends[i + 1])
        prefetch(self.columns, self.ends[i], self.ends[i + 1])

    def entries_per_row(self) -> float:
        """The mean number of entries stored for a row."""
        return len(self.values) / max(self.count, 1)

    def take(self, chosen: Integers) -> "SparseRows":
        """A copy of the chosen rows."""
        return _take_sparse(self, chosen)

    def matrix(self) -> Any:
        """The rows as a SciPy CSR array. Python only."""
        shape = self.count, self.width
        return scipy.sparse.csr_array((self.values, self.columns, self.ends), shape)

    def support(self, i: int, columns: Integers, found: int) -> int:
        """Write row i's non-zero columns to `columns[found:]`. Return `found` plus their number."""
        for entry in range(self.ends[i], self.ends[i + 1]):
            if self.values[entry] != 0:
                columns[found] = self.columns[entry]
                found += 1
        return found


@njit
def _take_sparse(X: SparseRows, chosen: Integers) -> SparseRows:
    ends = np.zeros(len(chosen) + 1, np.int64)
    for k, i in enumerate(chosen):
        ends[k + 1] = ends[k] + X.ends[i + 1] - X.ends[i]
    values = np.empty(ends[-1], X.values.dtype)
    columns = np.empty(ends[-1], np.int32)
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


@jitable(inline=True)
def _listed_column(columns: NDArray[np.int32], k: int) -> Any:
    return np.uint32(columns[k])


@jitable(inline=True)
def _dense_column(columns: None, k: int) -> Any:
    return np.uint64(k)


@by_type
def row_dot(X: Any, i: int, v: Doubles) -> Callable[..., float]:
    """The dot product of row i and `v[:X.width]`. For compiled code."""
    return _sparse_dot if is_a(X, SparseRows) else _dense_dot


@jitable(inline=True)
def _dense_dot(X: DenseRows, i: int, v: Doubles) -> float:
    values = X.values[i]
    total = 0.0
    for k in range(len(values)):
        total = add_in_any_order(total, values[k] * v[k])
    return total


@jitable(inline=True)
def _sparse_dot(X: SparseRows, i: int, v: Doubles) -> float:
    # Two scalar sums, since LLVM would vectorise a reorderable one with gathers, which are slower.
    columns, values = X.entries(i)
    even = 0.0
    odd = 0.0
    if len(values) % 2:  # The last entry is in no pair.
        even = values[-1] * v[columns[-1]]
    for pair in range(len(values) // 2):
        even += values[2 * pair] * v[column_at(columns, 2 * pair)]
        odd += values[2 * pair + 1] * v[column_at(columns, 2 * pair + 1)]
    return even + odd


@jitable(inline=True)
def add_row(X: Rows, i: int, factor: float, v: Doubles) -> None:
    """Add `factor` times row i to `v[:X.width]`, in place. For compiled code."""
    columns, values = X.entries(i)
    for k in range(len(values)):
        v[column_at(columns, k)] += factor * values[k]


def column_ranges(X: Rows) -> Doubles:
    """The range of each column. A constant column has its magnitude instead, or 1 if that is 0."""
    matrix = X.matrix()
    highest = as_dense(matrix.max(axis=0)).ravel().astype(np.float64)
    lowest = as_dense(matrix.min(axis=0)).ravel()
    magnitudes = np.where(highest == 0, 1.0, np.abs(highest))
    return np.where(highest > lowest, highest - lowest, magnitudes)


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
    entry = first_not_finite(csr.data)
    if entry >= 0:
        row = np.searchsorted(csr.indptr, entry, side="right") - 1
        raise InputError(NOT_FINITE, name, row)
    return csr


def _checked_sparse(matrix: Any, name: str) -> SparseRows:
    csr = sparse_matrix(matrix, name)
    count, width = csr.shape
    if width == 0:
        raise InputError(_NO_COLUMNS, name)
    if max(count, width) > np.iinfo(np.int32).max:
        raise InputError(f"{name} must have fewer than 2^31 rows and columns, not {csr.shape}")
    columns = np.asarray(csr.indices, np.int32)
    ends = np.asarray(csr.indptr, np.int64)
    return SparseRows(csr.data, columns, ends, int(count), int(width))


def sparse_rows(X: Any) -> SparseRows:
    """A SciPy sparse matrix in a form that can be passed into compiled code, wherever X can.

    Call this from Python, since Numba cannot receive SciPy's own classes.

    Args:
        X: A SciPy sparse matrix or array in any format, with finite real entries, at least one
            column, and fewer than 2^31 rows and columns. Repeated entries are summed.

    Returns:
        A checked copy in CSR form, with `count` rows and `width` columns. Its values are float32 if
        those of X are, and float64 otherwise.
    """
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
    return _sparse_as_doubles


def _sparse_as_doubles(matrix: Any, name: str) -> SparseRows:
    X: Any = as_rows(matrix, name)
    return SparseRows(np.asarray(X.values, np.float64), X.columns, X.ends, X.count, X.width)


@by_type
def as_dense_doubles(X: Any) -> Callable[..., DenseRows]:
    """Rows as dense float64, copied only if need be."""
    return _sparse_to_dense if is_a(X, SparseRows) else _dense_as_doubles


def _dense_as_doubles(X: DenseRows) -> DenseRows:
    return DenseRows(np.asarray(X.values, np.float64), X.count, X.width)


@jitable
def _sparse_to_dense(X: SparseRows) -> DenseRows:
    require_memory(8.0 * X.count * X.width, "A dense copy of the sparse rows", "")
    return DenseRows(dense_chunk(X, 0, X.count), X.count, X.width)


@njit
def dense_chunk(X: Rows, top: int, height: int) -> Doubles:
    """Return up to `height` rows, from `top` on, as a new float64 matrix."""
    values = np.zeros((min(height, X.count - top), X.width))
    for i in range(len(values)):
        X.load(top + i, values[i])
    return values


@by_type
def dense_values(X: Any) -> Callable[..., Floats]:
    """The rows as one array: their own, or a float64 copy of sparse ones."""
    if is_a(X, SparseRows):
        return lambda X: _sparse_to_dense(X).values
    return lambda X: X.values


def is_same(X: Any, Y: Any) -> bool:
    """Whether these are one matrix, so that their Gram matrix is symmetric."""
    # Compiled code hands Python one matrix as two objects, if it is passed twice.
    if isinstance(X, SparseRows) and isinstance(Y, SparseRows):
        return is_same(X.values, Y.values) and is_same(X.columns, Y.columns) and X.width == Y.width
    if X is not Y and type(X) is type(Y) is np.ndarray and X.shape == Y.shape:
        return bool(X.__array_interface__ == Y.__array_interface__)
    return X is Y


@overload(is_same)
def _is_same(X: Any, Y: Any) -> Any:
    if X != Y:  # These are Numba types.
        return lambda X, Y: False
    if is_array_type(X):
        return lambda X, Y: X is Y
    return lambda X, Y: X.values is Y.values and X.width == Y.width


@by_type
def float_type(first: Any, second: Any, third: Any) -> Callable[..., Any]:
    """The type of a result: float32 if all of these rows or arrays are, else float64."""
    operands = first, second, third
    arrays = (field_of(rows, "values") if is_a(rows, Record) else rows for rows in operands)
    all_float32 = all(itemsize_of(array.dtype) == 4 for array in arrays)
    return _float32 if all_float32 else _float64


def _float32(first: Any, second: Any, third: Any) -> Any:
    return np.float32


def _float64(first: Any, second: Any, third: Any) -> Any:
    return np.float64


def is_float32(array: Any) -> bool:
    """Whether an array, or its Numba type, has items of float32."""
    return array.dtype.name == "float32" if is_numba_type(array) else array.dtype.char == "f"


@by_type
def narrowed(result: Doubles, first: Any, second: Any, third: Any) -> Callable[..., Any]:
    """A finite result in float32, if these arrays all are, or else as it is; None on overflow."""
    all_float32 = all(is_float32(array) for array in (first, second, third))
    return _in_float32 if all_float32 else _as_it_is


def _in_float32(result: Doubles, first: Any, second: Any, third: Any) -> Any:
    if result.size and np.abs(result).max() > np.finfo(np.float32).max:
        return None
    return result.astype(np.float32)


def _as_it_is(result: Doubles, first: Any, second: Any, third: Any) -> Doubles:
    return result


@by_type
def empty_like_floats(array: Any) -> Callable[..., Floats]:
    """An empty vector of float32 if the array holds that, and otherwise of float64."""
    if is_float32(array):
        return lambda array: np.empty(0, np.float32)
    return lambda array: np.empty(0)


@jitable
def copied_floats(X: Any) -> Floats:
    """A C-ordered copy of a plain matrix, in float32 if it holds that and otherwise in float64."""
    return copied_into(np.empty(X.shape, empty_like_floats(X).dtype), X)


@by_type
def unchecked_shape(X: Any) -> Callable[..., tuple[int, int]]:
    """The shape of an array, rows or an operator. It is for marked results, so it never raises."""
    if hasattr(X, "ndim"):
        return lambda X: (len(X), X.shape[-1])
    has_width = "width" in dict(X.layout) if is_numba_type(X) else hasattr(X, "width")
    if has_width:
        return lambda X: (X.count, X.width)
    return lambda X: (X.size, X.size)


@by_type
def unchecked_floats(X: Any) -> Callable[..., Floats]:
    """The numbers of an array or of rows, in the float type that `as_rows` would give them."""
    if hasattr(X, "ndim"):
        return lambda X: as_floats(X, "X")
    return lambda X: X.values


@by_type
def shifted_rows(X: Any, offset: Doubles) -> Callable[..., Rows]:
    """A float64 copy of the rows, with `offset` subtracted from each.

    Only stored entries change, so the offset must be 0 for a column that some sparse row lacks.
    """
    return _shifted_sparse if is_a(X, SparseRows) else _shifted_dense


def _shifted_sparse(X: SparseRows, offset: Doubles) -> SparseRows:
    return SparseRows(X.values - offset[X.columns], X.columns, X.ends, X.count, X.width)


def _shifted_dense(X: DenseRows, offset: Doubles) -> DenseRows:
    return DenseRows(X.values - offset, X.count, X.width)
