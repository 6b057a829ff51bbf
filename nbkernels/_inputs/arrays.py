"""Anything array-like to a clean float array, in Python and in compiled code.

Throughout `_inputs`, a parameter called `name` is what an error message calls the argument.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from nbkernels._compile import (
    InputError,
    by_type,
    is_absent,
    is_array_type,
    is_complex_type,
    is_float_type,
    jitable,
    overload,
)
from nbkernels._inputs.frames import column_names, is_frame, refuse_first_non_number, refuse_times

Floats = NDArray[Any]  # float32 or float64
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_SCAN_LENGTH = 1 << 20  # Numbers checked at a time, so that a large memory map needs no large mask.
_FLOAT_TYPES = np.dtype(np.float64), np.dtype(np.float32)
NOT_FINITE = "{} has a NaN or an infinity in row {}"


def is_sparse(matrix: Any) -> bool:
    """Whether this is one of SciPy's sparse matrices or arrays."""
    return scipy.sparse.issparse(matrix)


def as_dense(matrix: Any) -> Any:
    """A SciPy sparse matrix as an array, and anything else as it is."""
    return matrix.toarray() if is_sparse(matrix) else matrix


def joined(parts: Sequence[Any]) -> Any:
    """Vectors, or the rows of matrices, end to end. The result is sparse if any part is."""
    if any(map(is_sparse, parts)):
        return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


def refuse_masked(values: Any, name: str) -> None:
    """Raise for an array with masked entries, since converting it would uncover their values."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries: fill or drop them first")


def as_floats(values: ArrayLike, name: str) -> Floats:
    """The values as a C-ordered float array, which is a copy only if it must be.

    Float16 and float32 give float32. Everything else gives float64.
    """
    if type(values) is np.ndarray and values.dtype in _FLOAT_TYPES and values.flags.carray:
        return values  # The usual case, before any slower test.
    refuse_masked(values, name)
    if is_frame(values):
        refuse_times(values, name)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        if is_frame(values):
            refuse_first_non_number(values, name)
        raise InputError(f"{name} must be a dense rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    fits_float32 = array.dtype.kind == "f" and array.itemsize <= 4
    dtype = np.float32 if fits_float32 else np.float64
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


@overload(as_floats)
def _as_floats(values: Any, name: Any) -> Any:
    if not is_array_type(values) or is_complex_type(values.dtype):
        return None
    if is_float_type(values.dtype):
        return lambda values, name: np.ascontiguousarray(values)
    return lambda values, name: np.ascontiguousarray(values).astype(np.float64)


def as_doubles(values: Floats) -> Doubles:
    """An array of real numbers as a writable, C-ordered float64 one, copied only if need be.

    That is one Numba type, so a function that takes it is compiled once.
    """
    if values.dtype == np.float64 and values.flags.carray:
        return values
    return np.array(values, np.float64, order="C")


@overload(as_doubles)
def _as_doubles(values: Any) -> Any:
    if values.dtype.name == "float64" and values.layout == "C" and values.mutable:
        return lambda values: values
    return lambda values: np.ascontiguousarray(values).astype(np.float64)


@by_type
def as_optional_doubles(values: Floats | None) -> Callable[..., Doubles | None]:
    """`as_doubles`, or None for None. Numba would give a conditional expression a third type."""
    return (lambda values: None) if is_absent(values) else lambda values: as_doubles(values)


def first_not_finite(array: Floats) -> int:
    """The flat position of the first NaN or infinity, or -1."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _SCAN_LENGTH):
        finite = np.isfinite(flat[start : start + _SCAN_LENGTH])
        if not finite.all():
            return start + int(finite.argmin())
    return -1


@overload(first_not_finite)
def _first_not_finite(array: Any) -> Any:
    def scan(array: Floats) -> int:
        for position, number in enumerate(array.flat):
            if not np.isfinite(number):
                return position
        return -1

    return scan


def _refuse_not_finite(values: Any, name: str, row: int, column: int) -> None:
    """Raise for a NaN or an infinity at this place, naming the column if `values` is a frame."""
    names = column_names(values)
    place = row if names is None else f"{row} of the column {names[column]!r}"
    raise InputError(NOT_FINITE, name, place)


@overload(_refuse_not_finite)
def _refuse_not_finite_in_array(*_: Any) -> Any:
    def refuse(values: Floats, name: str, row: int, column: int) -> None:
        raise InputError(NOT_FINITE, name, row)

    return refuse


@jitable
def as_finite(values: ArrayLike, name: str) -> Floats:
    """The values as `as_floats` returns them. Raises if any is a NaN or an infinity."""
    array = as_floats(values, name)
    position = first_not_finite(array)
    if position >= 0:
        width = array.size // len(array) if array.ndim else 1
        _refuse_not_finite(values, name, position // width, position % width)
    return array


@jitable
def as_vectors(values: ArrayLike, name: str, length: int) -> Floats:
    """The values as finite floats: one vector of the given length, or several as columns."""
    array = as_finite(values, name)
    if array.ndim != 1 and array.ndim != 2:
        raise InputError("{} must have 1 or 2 dimensions, not {}", name, array.ndim)
    if len(array) != length:
        raise InputError("{} has {} rows, where {} are needed", name, len(array), length)
    return array


@jitable
def copied_vector(values: ArrayLike, name: str) -> Doubles:
    """A new float64 vector of one or more finite numbers."""
    array = as_finite(values, name)
    if array.ndim != 1 or array.size == 0:
        raise InputError("{} must be a vector of one or more numbers", name)
    return array.astype(np.float64).reshape(array.size)


@jitable
def stacked(vectors: Floats) -> Doubles:
    """A new float64 matrix with one row for each of the vectors, which is how solvers hold them.

    `vectors` is a single vector, or a matrix that has them as columns.
    """
    count = 1 if vectors.ndim == 1 else vectors.shape[-1]
    columns = vectors.reshape(len(vectors), count)
    return _transposed(columns, np.empty((count, len(vectors))))


@by_type
def unstacked(stack: Doubles, like: Floats, dtype: Any) -> Callable[..., Floats]:
    """Undo `stacked`: a new array of `dtype`, with as many dimensions as `like`."""
    return _only_row if like.ndim == 1 else _as_columns


def _only_row(stack: Doubles, like: Floats, dtype: Any) -> Floats:
    return _as_columns(stack, like, dtype).reshape(stack.shape[1])


@jitable
def _as_columns(stack: Doubles, like: Floats, dtype: Any) -> Floats:
    return _transposed(stack, np.empty((stack.shape[1], len(stack)), dtype))


def _transposed(source: Floats, target: Floats) -> Floats:
    """Overwrite `target` with the transpose of `source`, and return it."""
    target[:] = source.T
    return target


@overload(_transposed)
def _transposed_by_loops(source: Any, target: Any) -> Any:
    def copy(source: Floats, target: Floats) -> Floats:  # A slice assignment compiles for seconds.
        for i in range(len(target)):
            for j in range(len(source)):
                target[i, j] = source[j, i]
        return target

    return copy


def copied_into(target: Floats, source: Floats) -> Floats:
    """Overwrite the matrix `target` with `source`, and return it."""
    target[:] = source
    return target


@overload(copied_into)
def _copied_by_loops(target: Any, source: Any) -> Any:
    def copy(target: Floats, source: Floats) -> Floats:
        for i in range(len(target)):
            for j in range(target.shape[1]):
                target[i, j] = source[i, j]
        return target

    return copy


def add_into(total: Doubles, offset: int, part: Doubles) -> None:
    """Add `part`, in place, to the columns of `total` from `offset` on."""
    total[:, offset : offset + part.shape[1]] += part


@overload(add_into)
def _add_into_by_loops(total: Any, offset: Any, part: Any) -> Any:
    def add(total: Doubles, offset: int, part: Doubles) -> None:
        for i in range(len(part)):
            for j in range(part.shape[1]):
                total[i, offset + j] += part[i, j]

    return add
