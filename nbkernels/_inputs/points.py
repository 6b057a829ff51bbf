"""The point, the `out` argument and the result of a method that takes a single point.

Such a method has one body for Python and for compiled code. Every difference between the two is
in a small function here, with an overload. Compiled code works on the caller's own arrays, so that
it allocates nothing. Python accepts any kind of point and any float array as `out`, and hands
float64 copies to the compiled routine, so that the routine is compiled only once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile import (
    InputError,
    TypingError,
    by_type,
    is_absent,
    is_array_type,
    is_float_type,
    is_numba_type,
    itemsize_of,
    jitable,
    overload,
)
from nbkernels._inputs.arrays import Doubles, Floats, as_floats, is_sparse
from nbkernels._inputs.rows import as_sparse_doubles, unchecked_floats, unchecked_shape

_NOT_FINITE = "x has a NaN or an infinity"
_LONG = 1 << 16  # A dense copy of a point this long takes as long as setting up a batch.
_SHORT = 32  # Python tests fewer numbers than this in less time than it takes to call NumPy.


def as_vector(x: Any, width: int) -> Floats:
    """Return any kind of point as a finite float vector of this width.

    Compiled code takes x as it is, and must pass it to `check_point`.
    """
    point = as_floats(x.toarray().ravel() if hasattr(x, "toarray") else x, "x")
    if point.shape != (width,):
        raise InputError(f"x must have the shape ({width},), not {point.shape}")
    is_finite = (
        all(map(math.isfinite, point.tolist())) if width < _SHORT else np.isfinite(point).all()
    )
    if not is_finite:  # Numba would leak the model, if compiled code raised this.
        raise InputError(_NOT_FINITE)
    return point


@overload(as_vector)
def _as_vector(x: Any, width: Any) -> Any:
    return lambda x, width: x


def as_wide_row(x: Any, width: int) -> Any:
    """Return a sparse point as one float64 row if it is too long to make dense, and else None.

    Python only. A model then treats it as a batch.
    """
    if width < _LONG or not is_sparse(x):
        return None
    if math.prod(x.shape) != width:
        raise InputError(f"x must have the shape ({width},), not {x.shape}")
    return as_sparse_doubles(x.reshape((1, width)), "x")


def widened(vector: Floats) -> Doubles:
    """Return a float64 copy of the vector. Compiled code takes the vector as it is."""
    return vector.astype(np.float64)


@overload(widened)
def _widened(vector: Any) -> Any:
    return lambda vector: vector


@jitable
def check_point(x: Floats, width: int, takes_gaps: bool = False) -> None:
    """Refuse a vector of another width, or with an infinity or an unwanted NaN. No allocation."""
    if len(x) != width:
        raise InputError("x does not have the number of columns that the model was fitted for")
    finite = True
    for k in range(len(x)):
        finite &= np.isfinite(x[k])
    if not finite:
        for k in range(len(x)):
            if np.isinf(x[k]) or not takes_gaps:
                raise InputError(_NOT_FINITE)


def result_type(vector: Floats) -> Any:
    """Return the float type of a result for this vector, which `as_vector` has returned."""
    return vector.dtype


@overload(result_type)
def _result_type(vector: Any) -> Any:
    # Compiled code has not converted the vector, so it may hold integers.
    dtype = np.float32 if itemsize_of(vector.dtype) == 4 else np.float64
    return lambda vector: dtype


def widened_type(vector: Any) -> Any:
    """Return the float type of a result for `widened(vector)`."""
    return np.float64


overload(widened_type)(_result_type)


def given_or_new(out: Floats | None, shape: tuple[int, ...], dtype: Any) -> Floats:
    """Return `out`, or a new array of this shape and type if `out` is None."""
    return np.empty(shape, dtype) if out is None else out


@overload(given_or_new)
def _given_or_new(out: Any, shape: Any, dtype: Any) -> Any:
    # One body would not compile for an `out` whose float type differs from `dtype`.
    if is_absent(out):
        return lambda out, shape, dtype: np.empty(shape, dtype)
    return lambda out, shape, dtype: out


def _check_out(out: Any, shape: tuple[int, ...]) -> None:
    """Refuse an `out` that is neither None nor a float array of this shape. Python only."""
    if out is None:
        return
    if not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype.kind == "f"):
        raise InputError(f"out must be a float array of the shape {shape}")


@by_type
def refuse_integers(out: Any) -> Callable[..., None]:
    """Stop compiled code that would round its results into `out`."""
    if is_array_type(out) and not is_float_type(out.dtype):
        raise TypingError(f"out must be a float array, not {out}")
    return lambda out: None


def buffered(out: Floats | None, shape: tuple[int, ...]) -> tuple[Doubles, Any]:
    """Return a buffer for a compiled routine's result of this shape, and where to copy it after.

    In Python these are a new float64 array and `out`. In compiled code the buffer is `out` itself,
    which may be None only for a single number. There is then no destination: a second name for
    `out` would cost an atomic reference count in every call.
    """
    _check_out(out, shape)
    return np.empty(shape), out


@overload(buffered)
def _buffered(out: Any, shape: Any) -> Any:
    def unbuffered(out: Floats | None, shape: tuple[int, ...]) -> tuple[Floats | None, None]:
        if out is None and shape[0] != 1:
            raise InputError("out is needed, because the model has several targets or classes")
        return out, None

    return unbuffered


def flush_buffer(buffer: Doubles, destination: Floats) -> Floats:
    """Given the two arrays from `buffered`, return its `out` with the result in it."""
    destination[...] = buffer
    return destination


@overload(flush_buffer)
def _flush_buffer(buffer: Any, destination: Any) -> Any:
    return lambda buffer, destination: buffer


def scores_or_out(first: float, buffer: Any, destination: Floats | None, several: bool) -> Any:
    """Do as `flush_buffer` does for a point's scores, if `out` was given.

    Otherwise return the `first` score. Python returns the whole buffer instead if the model has
    `several` scores, for which compiled code needs `out`.
    """
    if destination is None:
        return buffer if several else first
    return flush_buffer(buffer, destination)


@overload(scores_or_out)
def _scores_or_out(first: Any, buffer: Any, destination: Any, several: Any) -> Any:
    if is_array_type(buffer):
        return lambda first, buffer, destination, several: buffer
    return lambda first, buffer, destination, several: first


@by_type
def one_result(results: Any, out: Any) -> Callable[..., Any]:
    """Return the only row of a batch of results, which is a number or a vector.

    If `out` is given, copy the row to it and return `out`.
    """
    if is_absent(out):
        return lambda results, out: results[0]
    if not is_numba_type(out):
        _check_out(out, (results.size,))
    return _copy_only_row


def _copy_only_row(results: Floats, out: Floats) -> Floats:
    refuse_integers(out)
    if len(out) != results.size:
        raise InputError("out must have one entry for each target")
    for t, value in enumerate(results.ravel()):
        out[t] = value
    return out


# What a call gives in place of an error inside `prange`: see `on_failure` in `jitable`.


@jitable
def filled_with_nan(out: Floats) -> Floats:
    """Overwrite `out` with NaN, to mark that it holds no result, and return it."""
    out.fill(np.nan)
    return out


@jitable
def nan_for_each_row(X: Any, shape: tuple[int, ...]) -> Floats:
    """Mark a failed call that gives an array of this shape for each row, in X's float type."""
    floats = unchecked_floats(X)
    return filled_with_nan(np.empty((unchecked_shape(X)[0],) + shape, floats.dtype))


@jitable
def nan_or_out(out: Floats | None) -> Any:
    """Mark a failed call that returns a number or `out`, with NaN. For compiled code."""
    if out is not None:
        out.fill(np.nan)
    return scores_or_out(np.nan, out, destination=None, several=False)


def no_number() -> float:
    """Mark a failed call that returns a number and takes no `out`."""
    return np.nan


def no_class() -> int:
    """Mark a failed call that returns the index of a class or a cluster."""
    return -1


def no_value_or_gradient(out: Floats) -> float:
    """Mark a failed call that returns a number, and writes its gradient to `out`."""
    filled_with_nan(out)
    return math.nan
