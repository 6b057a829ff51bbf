"""Checks for the calls that take a single point."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, jitable
from nbkernels._inputs.arrays import Floats, as_floats

_NOT_FINITE = "x has a NaN or an infinity"


def as_vector(x: Any, width: int) -> Floats:
    """Any kind of point as a finite vector of this width. Python only."""
    point = as_floats(x.toarray().ravel() if hasattr(x, "toarray") else x, "x")
    if point.shape != (width,):
        raise InputError(f"x must have the shape ({width},), not {point.shape}")
    if not np.isfinite(point).all():  # Numba would leak the model, if compiled code raised this.
        raise InputError(_NOT_FINITE)
    return point


def check_out(out: Any, shape: tuple[int, ...]) -> Any:
    """`out`, if it is None or can receive numbers of this shape. Python only."""
    fits = isinstance(out, np.ndarray) and out.shape == shape and out.dtype.kind == "f"
    if out is not None and not fits:
        raise InputError(f"out must be a float array of the shape {shape}")
    return out


@by_type
def given_or_new(out: Any, shape: Any, dtype: Any) -> Callable[..., Floats]:
    """`out`, or a new array if it is None."""
    return _new if out is None or isinstance(out, types.NoneType | types.Omitted) else _given


@by_type
def refuse_integers(out: Any) -> Callable[..., None]:
    """Stop compiled code that would round its results into `out`."""
    if isinstance(out, types.Array) and not isinstance(out.dtype, types.Float):
        raise TypingError(f"out must be a float array, not {out}")
    return lambda out: None


def _given(out: Floats, shape: tuple[int, ...], dtype: Any) -> Floats:
    return out


def _new(out: None, shape: tuple[int, ...], dtype: Any) -> Floats:
    return np.empty(shape, dtype)


@jitable
def check_point(x: Floats, width: int) -> None:
    """Refuse a vector of another width, or one that is not finite. It allocates nothing."""
    if len(x) != width:
        raise InputError("x does not have the number of columns that the model was fitted for")
    finite = True
    for k in range(len(x)):
        finite &= np.isfinite(x[k])
    if not finite:
        raise InputError(_NOT_FINITE)


@by_type
def one_result(results: Any, out: Any) -> Callable[..., Any]:
    """The only row of `results`: a number or a vector; or `out`, with the same in it."""
    if out is None or isinstance(out, types.NoneType | types.Omitted):
        return lambda results, out: results[0]
    if not isinstance(out, types.Type):
        check_out(out, (results.size,))
    return _into


def _into(results: Floats, out: Floats) -> Floats:
    refuse_integers(out)
    if len(out) != results.size:
        raise InputError("out must have one entry for each target")
    for t, value in enumerate(results.ravel()):
        out[t] = value
    return out


@jitable
def filled_with_nan(out: Floats) -> Floats:
    """`out`, marked as having no result."""
    out.fill(np.nan)
    return out


@by_type
def nan_or_out(out: Any) -> Callable[..., Any]:
    """The mark of a failed call that returns a number, or `out` if that is given."""
    return filled_with_nan if isinstance(out, types.Array) else lambda out: np.nan


def no_number() -> float:
    """The mark of a failed call that returns a number."""
    return np.nan


def no_class() -> int:
    """The mark of a failed call that returns the index of a class or a cluster."""
    return -1
