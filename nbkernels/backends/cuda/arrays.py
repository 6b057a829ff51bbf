"""Checking arrays, and moving them to the device and back.

All work is queued on CuPy's current stream.
"""

import sys
from typing import Any

import numpy as np

from nbkernels._compile import InputError, TooLargeError
from nbkernels._inputs import (
    NOT_FINITE,
    Integers,
    Rows,
    as_floats,
    as_rows,
    is_on_gpu,
    is_sparse,
)

try:
    import cupy as cupy
except ImportError as error:
    raise ModuleNotFoundError(
        'A GPU needs the extra: pip install "nbkernels[cuda]"', name="cupy"
    ) from error

CHUNK_ENTRIES = (
    1 << 24
)  # Of a temporary array: enough to fill the GPU, and small beside its memory.
Array = Any  # CuPy's, which has no type annotations.


# The device


def require_gpu() -> None:
    """Raise an error that says why, unless there is a GPU."""
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(f'device="cuda" finds no GPU: {error}') from None
    if count == 0:
        raise RuntimeError('device="cuda" finds no GPU')


def free_bytes() -> int:
    """Return the device's free bytes, with those that CuPy holds for reuse."""
    free, _ = cupy.cuda.runtime.memGetInfo()
    return int(free + cupy.get_default_memory_pool().free_bytes())


def require_room(size: float, what: str, advice: str = "") -> None:
    """Refuse work that needs more bytes than the device has free."""
    if size > free_bytes():
        template = "{} needs {:.3g} GB of the GPU's memory, and {:.3g} GB is free. {}"
        raise TooLargeError(template, what, size / 1e9, free_bytes() / 1e9, advice)


def new_matrix(shape: tuple[int, int], dtype: Any, what: str, advice: str = "") -> Array:
    """Return an uninitialised matrix on the device, or refuse it by name if there is no room."""
    require_room(float(shape[0]) * shape[1] * np.dtype(dtype).itemsize, what, advice)
    return cupy.empty(shape, dtype)


def runs(count: int, width: int) -> list[slice]:
    """Cut so many rows into runs, each of which makes a temporary array of modest size."""
    step = max(CHUNK_ENTRIES // max(width, 1), 1)
    return [slice(top, min(top + step, count)) for top in range(0, count, step)]


# Moving arrays


def on_device(value: Any) -> Array:
    """Return any array as CuPy's. It is copied only from the host."""
    is_foreign = is_on_gpu(value) and not isinstance(value, cupy.ndarray)
    if not (is_foreign and hasattr(value, "__dlpack__")):
        return cupy.asarray(value)
    if hasattr(value, "detach"):  # PyTorch does not export a tensor that needs a gradient.
        value = value.detach()
    return cupy.from_dlpack(value)  # That protocol orders the other library's stream and ours.


def to_host(value: Any) -> Any:
    """Return an array on the device as NumPy's, and any other value as it is."""
    return cupy.asnumpy(on_device(value)) if is_on_gpu(value) else value


def write(target: Any, value: Array) -> None:
    """`target[...] = value`, wherever the target is."""
    target[...] = value if is_on_gpu(target) else to_host(value)


# Input


def _device_floats(value: Any, name: str) -> Array:
    current = cupy.cuda.runtime.getDevice()
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[1] != current:
        raise InputError(f"{name} is on another GPU than the current one, number {current}")
    array = on_device(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    is_narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return array.astype(np.float32 if is_narrow else np.float64, copy=False)


def dense_floats(value: Any, name: str, dimensions: tuple[int, ...] = (2,)) -> Any:
    """Return a dense float array, on the side where it was. Its entries are not yet checked."""
    if isinstance(value, Rows):
        value = value.matrix()
    if is_sparse(value):
        raise InputError(f"{name} is sparse, and the GPU takes dense rows only")
    array = _device_floats(value, name) if is_on_gpu(value) else as_floats(value, name)
    if array.ndim not in dimensions:
        raise InputError(f"{name} must have {dimensions[-1]} dimensions, not {array.ndim}")
    if array.shape[1:] == (0,):
        raise InputError(f"{name} has no columns")
    return array


def finite_on_device(array: Any, name: str, first_row: int = 0) -> Array:
    """Return the array on the device, and refuse a NaN or an infinity in it.

    `first_row` is the number that an error gives to its first row.
    """
    if not is_on_gpu(array):
        require_room(1.25 * array.nbytes, name)  # The check takes a byte for each entry.
    array = on_device(array)
    is_finite = cupy.isfinite(array)
    if not is_finite.all():
        row = int(is_finite.reshape(len(array), -1).all(axis=1).argmin())
        raise InputError(NOT_FINITE, name, first_row + row)
    return array


class DeviceRows:
    """Checked dense rows on either side, which may be too many for the device.

    Like `Rows`, it has `count`, `width`, `entries_per_row` and `take`.
    """

    def __init__(self, X: Any) -> None:
        self.values = dense_floats(X, "X")
        self.count, self.width = self.values.shape
        for run in runs(self.count, self.width):
            finite_on_device(self.values[run], "X", run.start)

    def entries_per_row(self) -> float:
        """Return the width, since the rows are dense."""
        return float(self.width)

    def take(self, chosen: Integers) -> Rows:
        """Return these rows, on the host."""
        return as_rows(to_host(self.values[chosen]), "X")


# Output


def like_inputs(result: Array, *inputs: Any) -> Any:
    """Return a result in the library that the user works in.

    The first of the inputs that is on the device decides: PyTorch gives PyTorch, and any other
    library CuPy. If there is none, the result is NumPy's.
    """
    first = next(filter(is_on_gpu, inputs), None)
    if first is None:
        return to_host(result)
    library, _, _ = type(first).__module__.partition(".")
    return sys.modules["torch"].from_dlpack(result) if library == "torch" else result


def begin_output(out: Any, shape: tuple[int, int], dtype: Any, what: str, advice: str) -> Any:
    """Return where to `write` a result: the user's `out`, on either side, or a new device array."""
    if out is None:
        return new_matrix(shape, dtype, what, advice)
    target = on_device(out) if is_on_gpu(out) else out
    if getattr(target, "shape", None) != shape or getattr(target, "dtype", None) != dtype:
        raise InputError(f"out must be an array of {np.dtype(dtype)}, of the shape {shape}")
    return target


def finish_output(target: Any, out: Any, *inputs: Any) -> Any:
    """Return what the user gets, once the target of `begin_output` has been written."""
    if out is None:
        return like_inputs(target, *inputs)
    if target is not out:  # Its library has a stream of its own, which must not run ahead.
        cupy.cuda.get_current_stream().synchronize()
    return out
