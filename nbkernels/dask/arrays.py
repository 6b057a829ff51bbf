"""Any Dask collection as an array that is cut between rows only."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np

from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._inputs.remote import is_dask


def _with_numpy_types(frame: Any) -> Any:
    """pandas' own types have no arrays. As objects, they get the usual conversion and errors."""
    kinds = [frame.dtype] if frame.ndim == 1 else frame.dtypes
    return frame if all(isinstance(kind, np.dtype) for kind in kinds) else frame.astype(object)


def by_rows(value: Any, name: str, dimensions: tuple[int, ...]) -> Any:
    """The heights of its chunks may be unknown."""
    if hasattr(value, "to_dask_array"):
        value = _with_numpy_types(value).to_dask_array()
    elif not is_dask(value):
        value = da.from_array(value if hasattr(value, "tocsr") else np.asarray(value), chunks=-1)
    if not isinstance(value, da.Array):
        raise TypeError(f"{name} must be a Dask array or DataFrame, not {type(value).__name__}")
    if value.ndim not in dimensions:
        raise InputError(f"{name} must have {dimensions[-1]} dimensions, not {value.ndim}")
    if value.ndim == 1:
        return value
    if np.isnan(value.shape[1]):
        value = sized(value)
    return value.rechunk({1: -1}) if value.numblocks[1] > 1 else value


def sized(array: Any) -> Any:
    """The same with known chunks, which takes a pass over it if they were not."""
    return copy.copy(array).compute_chunk_sizes() if np.isnan(array.shape).any() else array


def cut_like(value: Any, name: str, heights: tuple[int, ...]) -> Any:
    """One vector or several, in chunks of these heights."""
    array = sized(by_rows(value, name, (1, 2)))
    if len(array) != sum(heights):
        raise InputError(f"{name} has {len(array)} rows, where {sum(heights)} are needed")
    return array.rechunk({0: heights}) if array.chunks[0] != heights else array


@contextlib.contextmanager
def in_chunk(number: int, first_row: float = np.nan) -> Iterator[None]:
    """Name the chunk in an error, whose rows are counted within it."""
    try:
        yield
    except (InputError, KernelInputError) as error:
        start = "" if np.isnan(first_row) else f", which starts at row {first_row}"
        raise InputError(f"In chunk {number}{start}: {error}") from None
