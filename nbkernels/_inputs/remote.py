"""Where work leaves the ordinary path, for a Dask cluster or a GPU. Neither is loaded till then."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import compiled_as
from nbkernels._inputs.rows import Rows, as_rows

Result = TypeVar("Result")
_CUDA_MEMORY = 2, 13  # DLPack's codes for a device's, and for managed memory.


def is_dask(*values: Any) -> bool:
    """Whether any of these is a Dask collection."""
    return any(hasattr(value, "__dask_graph__") for value in values)


def is_on_gpu(value: Any) -> bool:
    """Whether this is an array in a GPU's memory."""
    if hasattr(type(value), "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _CUDA_MEMORY
    return hasattr(type(value), "__cuda_array_interface__")  # As Numba's have.


def on_gpu(device: str, *values: Any) -> bool:
    """Whether the work is for a GPU: because that is asked for, or because an array is there."""
    if device not in ("cpu", "cuda"):
        raise InputError(f'device must be "cpu" or "cuda", not {device!r}')
    if device == "cuda" and is_dask(*values):
        raise InputError('device="cuda" does not take Dask collections')
    return device == "cuda" or any(map(is_on_gpu, values))


def dask_part(name: str) -> Any:
    """A module of `nbkernels.dask`."""
    return importlib.import_module(f"nbkernels.dask.{name}")


def paired(*values: Any) -> tuple[Any, ...]:
    """Arguments with a row for each row of X, such that Dask cannot order them differently."""
    return dask_part("arrays").in_one_order(*values) if is_dask(*values) else values


compiled_as(paired)(lambda *_: lambda X, y, sample_weight: (X, y, sample_weight))


def cuda_part(name: str) -> Any:
    """A module of `nbkernels.cuda`, if there is a GPU."""
    importlib.import_module("nbkernels.cuda.arrays").require_gpu()
    return importlib.import_module(f"nbkernels.cuda.{name}")


def fetched(*values: Any) -> tuple[Any, ...]:
    """The same, with those on a GPU copied from it."""
    return tuple(cuda_part("arrays").to_host(v) if is_on_gpu(v) else v for v in values)


def rows_anywhere(X: Any) -> Rows:
    """`as_rows`; or rows that stay on a cluster or a GPU, with only their sizes and `take`."""
    if is_on_gpu(X):
        return cuda_part("arrays").DeviceRows(X)
    return dask_part("rows").remote_rows(X) if is_dask(X) else as_rows(X, "X")


def _with_device(route: Any, function: Callable[..., Any]) -> None:
    functools.update_wrapper(route, function)
    signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    device = inspect.Parameter("device", keyword, default="cpu", annotation=str)
    route.__signature__ = signature.replace(parameters=[*signature.parameters.values(), device])


def row_by_row(method: Callable[..., Result]) -> Callable[..., Result]:
    """Let a method that maps each row of X by itself take a Dask collection, or a `device`."""

    def route(self: Any, X: Any, *, device: str = "cpu", **options: Any) -> Any:
        if on_gpu(device, X, *options.values()):
            return cuda_part("models").mapped(self, method.__name__, X, options)
        if is_dask(X):
            return dask_part("lazy").mapped(self, method.__name__, X, options)
        return method(self, X, **options)

    _with_device(route, method)
    return route


def anywhere(function: Callable[..., Result]) -> Callable[..., Result]:
    """For GPU or Dask input, call that back end's function of the same name. It adds `device`."""

    def route(*args: Any, device: str = "cpu", **options: Any) -> Any:
        if on_gpu(device, *args, *options.values()):
            return getattr(cuda_part("products"), function.__name__)(*args, **options)
        if is_dask(*args, *options.values()):
            return getattr(dask_part("lazy"), function.__name__, function)(*args, **options)
        return function(*args, **options)

    _with_device(route, function)
    return route
