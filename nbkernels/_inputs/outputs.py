"""What a method gives back: the `out` argument for a matrix of results, and class labels."""

from typing import Any

import numpy as np

from nbkernels._compile import InputError, TypingError, is_array_type, overload
from nbkernels._inputs.arrays import Floats, Integers

_WRONG_SHAPE = "out must have the shape of the result, ({}, {})"
_OVERLAP = "out must not overlap X"


def checked_out(out: Any, shape: tuple[int, int], dtype: Any, source: Floats) -> Floats:
    """Return `out`, if a result of this shape and type can be written there as `source` is read."""
    if not isinstance(out, np.ndarray) or out.dtype != dtype:
        given = getattr(out, "dtype", type(out).__name__)
        raise InputError(f"out must be an array of {np.dtype(dtype)}, like the result, not {given}")
    if out.shape != shape:
        raise InputError(_WRONG_SHAPE, shape[0], shape[1])
    if not (out.flags.writeable and out.flags.aligned):
        raise InputError("out must be writable and aligned")
    if np.may_share_memory(out, source):
        raise InputError(_OVERLAP)
    return out


@overload(checked_out)
def _checked_out(out: Any, shape: Any, dtype: Any, source: Any) -> Any:
    is_writable_matrix = is_array_type(out) and out.mutable and out.ndim == 2
    if not is_writable_matrix or out.dtype != dtype.dtype:
        raise TypingError(f"out must be a writable matrix of {dtype.dtype}, not {out}")

    def check(out: Floats, shape: tuple[int, int], dtype: Any, source: Floats) -> Floats:
        if out.shape != shape:
            raise InputError(_WRONG_SHAPE, shape[0], shape[1])
        # Numba lacks `may_share_memory`, so compare ranges of addresses. Strides may be negative.
        out_start = np.int64(out.ctypes.data)
        out_stop = out_start + out.itemsize
        for axis in range(2):
            reach = (shape[axis] - 1) * out.strides[axis]
            out_start += min(reach, 0)
            out_stop += max(reach, 0)
        source_start = np.int64(source.ctypes.data)
        source_stop = source_start + source.nbytes
        if out.size > 0 and out_start < source_stop and source_start < out_stop:
            raise InputError(_OVERLAP)
        return out

    return check


def class_labels(classifier: Any, indices: int | Integers) -> Any:
    """Return the classifier's label for a class index, or its labels for an array of them.

    Labels may be any Python objects, which compiled code cannot hold. It keeps the indices.
    """
    return classifier.classes[indices]


@overload(class_labels)
def _class_labels(classifier: Any, indices: Any) -> Any:
    return lambda classifier, indices: indices
