"""Anything array-like to a clean float array, in Python and in compiled code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numpy.typing import ArrayLike, NDArray

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, compiled_as, jitable
from nbkernels._inputs.frames import column_names, is_frame, refuse_first_non_number, refuse_times

Floats = NDArray[Any]  # float32 or float64
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_SCAN = 1 << 20  # Numbers checked at a time, so that a memory map is never copied whole.
NOT_FINITE = "{} has a NaN or an infinity in row {}"


def refuse_masked(values: Any, name: str) -> None:
    """Converting a masked array would bring out the values that it hides."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries: fill or drop them first")


def as_floats(values: ArrayLike, name: str) -> Floats:
    """A C-ordered array, copied only if need be: float32 if no wider, else float64."""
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
    single = array.dtype.kind == "f" and array.itemsize <= 4
    return np.require(array, np.float32 if single else np.float64, ["C", "A", "E"])


@compiled_as(as_floats)
def _as_floats(values: Any, name: Any) -> Any:
    if not isinstance(values, types.Array) or isinstance(values.dtype, types.Complex):
        return None
    if isinstance(values.dtype, types.Float):
        return lambda values, name: np.ascontiguousarray(values)
    return lambda values, name: np.ascontiguousarray(values).astype(np.float64)


def first_not_finite(array: Floats) -> int:
    """The flat position of the first NaN or infinity, or -1."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _SCAN):
        finite = np.isfinite(flat[start : start + _SCAN])
        if not finite.all():
            return start + int(finite.argmin())
    return -1


@compiled_as(first_not_finite)
def _first_not_finite(array: Any) -> Any:
    def scan(array: Floats) -> int:
        for position, number in enumerate(array.flat):
            if not np.isfinite(number):
                return position
        return -1

    return scan


def _refuse_not_finite(values: Any, name: str, row: int, column: int) -> None:
    names = column_names(values)
    place = row if names is None else f"{row} of the column {names[column]!r}"
    raise InputError(NOT_FINITE, name, place)


@compiled_as(_refuse_not_finite)
def _refuse_not_finite_in_array(*_: Any) -> Any:
    def refuse(values: Floats, name: str, row: int, column: int) -> None:
        raise InputError(NOT_FINITE, name, row)

    return refuse


@jitable
def as_finite(values: ArrayLike, name: str) -> Floats:
    """`as_floats`, with every entry finite."""
    array = as_floats(values, name)
    position = first_not_finite(array)
    if position >= 0:
        width = array.size // len(array) if array.ndim else 1
        _refuse_not_finite(values, name, position // width, position % width)
    return array


@jitable
def as_vectors(values: ArrayLike, name: str, length: int) -> Floats:
    """One vector of the given length, or several as columns."""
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
    """Columns as the rows of a new float64 array, which is how solvers hold them."""
    count = 1 if vectors.ndim == 1 else vectors.shape[-1]
    columns = vectors.reshape(len(vectors), count)
    return _transposed(columns, np.empty((count, len(vectors))))


@by_type
def unstacked(stack: Doubles, like: Floats, dtype: Any) -> Callable[..., Floats]:
    """Undo `stacked`, to the number of dimensions of `like` and the given float type."""
    return _only_row if like.ndim == 1 else _as_columns


def _only_row(stack: Doubles, like: Floats, dtype: Any) -> Floats:
    return _as_columns(stack, like, dtype).reshape(stack.shape[1])


@jitable
def _as_columns(stack: Doubles, like: Floats, dtype: Any) -> Floats:
    return _transposed(stack, np.empty((stack.shape[1], len(stack)), dtype))


def _transposed(source: Floats, target: Floats) -> Floats:
    target[:] = source.T
    return target


@compiled_as(_transposed)
def _transposed_by_loops(source: Any, target: Any) -> Any:
    def copy(source: Floats, target: Floats) -> Floats:  # A slice assignment compiles for seconds.
        for i in range(len(target)):
            for j in range(len(source)):
                target[i, j] = source[j, i]
        return target

    return copy


def add_into(total: Doubles, offset: int, part: Doubles) -> None:
    """Add `part` to the columns of `total` from `offset` on."""
    total[:, offset : offset + part.shape[1]] += part


@compiled_as(add_into)
def _add_into_by_loops(total: Any, offset: Any, part: Any) -> Any:
    def add(total: Doubles, offset: int, part: Doubles) -> None:
        for i in range(len(part)):
            for j in range(part.shape[1]):
                total[i, offset + j] += part[i, j]

    return add
