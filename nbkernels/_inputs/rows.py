"""Data as rows, dense or sparse, behind one small interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numba import types

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, compiled_as, jitable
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
    columns: Integers
    ends: Integers
    count: int
    width: int

    def load(self, i: int, row: Doubles) -> None:
        for entry in range(self.ends[i], self.ends[i + 1]):
            row[self.columns[entry]] = self.values[entry]

    def unload(self, i: int, row: Doubles) -> None:
        for entry in range(self.ends[i], self.ends[i + 1]):
            row[self.columns[entry]] = 0.0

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


Rows = DenseRows | SparseRows
_NO_COLUMNS = "{} has no columns"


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
    indices = (np.asarray(part, np.int64) for part in (csr.indices, csr.indptr))
    return SparseRows(csr.data, *indices, *map(int, csr.shape))  # type: ignore[arg-type]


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


def refuse_sparse_precomputed(X: Any) -> None:
    """For a chooser that has met `Precomputed()`: X is rows, or their Numba type."""
    if is_a(X, SparseRows):
        raise InputError("X must be dense with Precomputed()")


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
