"""Arrays to the GPU and back. All work is queued on CuPy's current stream."""

import sys
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError, TooLargeError
from nbkernels._inputs.arrays import NOT_FINITE, Integers, as_floats
from nbkernels._inputs.remote import is_on_gpu
from nbkernels._inputs.rows import DenseRows, Rows, as_rows, is_sparse

NO_EXTRA = 'A GPU needs the extra: pip install "nbkernels[cuda]"'
try:
    import cupy as cupy
except ImportError as error:
    raise ModuleNotFoundError(NO_EXTRA, name="cupy") from error

CHUNK_ENTRIES = 1 << 24  # Of a temporary array.
Array = Any  # CuPy's.


def require_gpu() -> None:
    """Refuse to go on without one."""
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(f'device="cuda" finds no GPU: {error}') from None
    if count == 0:
        raise RuntimeError('device="cuda" finds no GPU')


def free_bytes() -> int:
    """Those of the card, and those that CuPy holds for reuse."""
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def require_room(size: float, what: str, advice: str = "") -> None:
    """Refuse work that the card has no room for."""
    if size > free_bytes():
        template = "{} needs {:.3g} GB of the GPU's memory, and {:.3g} GB is free. {}"
        raise TooLargeError(template, what, size / 1e9, free_bytes() / 1e9, advice)


def on_device(value: Any) -> Array:
    """As CuPy's array. Another library's is not copied, and its protocol orders the two streams."""
    if isinstance(value, cupy.ndarray) or not (is_on_gpu(value) and hasattr(value, "__dlpack__")):
        return cupy.asarray(value)
    return cupy.from_dlpack(value.detach() if hasattr(value, "detach") else value)


def to_host(value: Any) -> Any:
    """As NumPy's array."""
    return cupy.asnumpy(on_device(value)) if is_on_gpu(value) else value


def returned(result: Array, *given: Any) -> Any:
    """The result in NumPy; or, if one of these is on the GPU, in PyTorch if it is, else CuPy."""
    like = next(filter(is_on_gpu, given), None)
    if like is None:
        return to_host(result)
    library = type(like).__module__.partition(".")[0]
    return sys.modules["torch"].from_dlpack(result) if library == "torch" else result


def write(target: Any, value: Array) -> None:
    """`target[...] = value`, wherever the target is."""
    target[...] = value if is_on_gpu(target) else to_host(value)


def room_for(out: Any, shape: tuple[int, int], dtype: Any, what: str, advice: str) -> Any:
    """Where to `write` a result: the user's `out`, on either side, or a new array on the GPU."""
    if out is None:
        require_room(float(shape[0]) * shape[1] * np.dtype(dtype).itemsize, what, advice)
        return cupy.empty(shape, dtype)
    target = on_device(out) if is_on_gpu(out) else out
    if (getattr(target, "shape", None), getattr(target, "dtype", None)) != (shape, dtype):
        raise InputError(f"out must be an array of {np.dtype(dtype)}, of the shape {shape}")
    return target


def delivered(target: Any, out: Any, *given: Any) -> Any:
    """What to return, once the result of `room_for` is written."""
    if out is None:
        return returned(target, *given)
    if target is not out:  # Its library has a stream of its own, which must not run ahead.
        cupy.cuda.get_current_stream().synchronize()
    return out


def floats(value: Any, name: str, dimensions: tuple[int, ...] = (2,)) -> Any:
    """A float array, left where it is. Its entries are checked by `finite`."""
    value = value.matrix() if isinstance(value, DenseRows) else value
    if is_sparse(value):
        raise InputError(f"{name} is sparse, and the GPU takes dense rows only")
    current = cupy.cuda.runtime.getDevice()
    if not is_on_gpu(value):
        array = as_floats(value, name)
    elif hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[1] != current:
        raise InputError(f"{name} is on another GPU than the current one, number {current}")
    elif (array := on_device(value)).dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    else:
        single = array.dtype.kind == "f" and array.itemsize <= 4
        array = array.astype(np.float32 if single else np.float64, copy=False)
    if array.ndim not in dimensions:
        raise InputError(f"{name} must have {dimensions[-1]} dimensions, not {array.ndim}")
    if array.shape[1:] == (0,):
        raise InputError(f"{name} has no columns")
    return array


def finite(array: Any, name: str, first_row: int = 0) -> Array:
    """The same on the GPU, unless it has a NaN or an infinity."""
    if not is_on_gpu(array):
        require_room(1.25 * array.nbytes, name)
    array = on_device(array)
    good = cupy.isfinite(array)
    if not good.all():
        row = int(good.reshape(len(array), -1).all(axis=1).argmin())
        raise InputError(NOT_FINITE, name, first_row + row)
    return array


def runs(count: int, width: int) -> list[slice]:
    """Runs of rows, each of which makes a temporary array of modest size."""
    step = max(CHUNK_ENTRIES // max(width, 1), 1)
    return [slice(top, min(top + step, count)) for top in range(0, count, step)]


class DeviceRows:
    """Dense rows on either side, of which the host sees only the sizes and samples."""

    def __init__(self, X: Any) -> None:
        self.values = floats(X, "X")
        self.count, self.width = self.values.shape
        for run in runs(self.count, self.width):
            finite(self.values[run], "X", run.start)

    def entries_per_row(self) -> float:
        return float(self.width)

    def take(self, chosen: Integers) -> Rows:
        return as_rows(to_host(self.values[chosen]), "X")
