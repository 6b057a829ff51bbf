"""Checks of an `out` argument."""

from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import compiled_as
from nbkernels._inputs.arrays import Floats

_WRONG_SHAPE = "out must have the shape of the result, ({}, {})"


def checked_out(out: Any, shape: tuple[int, int], dtype: Any, source: Floats) -> Floats:
    """`out`, if a result of this shape and type can be written to it while `source` is read."""
    if not isinstance(out, np.ndarray) or out.dtype != dtype:
        given = getattr(out, "dtype", type(out).__name__)
        raise InputError(f"out must be an array of {np.dtype(dtype)}, like the result, not {given}")
    if out.shape != shape:
        raise InputError(_WRONG_SHAPE, shape[0], shape[1])
    if not (out.flags.writeable and out.flags.aligned):
        raise InputError("out must be writable and aligned")
    if np.may_share_memory(out, source):
        raise InputError("out must not overlap X")
    return out


@compiled_as(checked_out)
def _checked_out(out: Any, shape: Any, dtype: Any, source: Any) -> Any:
    if not (
        isinstance(out, types.Array) and out.mutable and (out.dtype, out.ndim) == (dtype.dtype, 2)
    ):
        raise TypingError(f"out must be a writable matrix of {dtype.dtype}, not {out}")

    def check(out: Floats, shape: tuple[int, int], dtype: Any, source: Floats) -> Floats:
        if out.shape != shape:
            raise InputError(_WRONG_SHAPE, shape[0], shape[1])
        start = np.int64(out.ctypes.data)
        stop = start + out.itemsize
        for axis in range(2):
            reach = (shape[axis] - 1) * out.strides[axis]
            start += min(reach, 0)
            stop += max(reach, 0)
        other = np.int64(source.ctypes.data)
        if out.size and start < other + source.nbytes and other < stop:
            raise InputError("out must not overlap X")
        return out

    return check
