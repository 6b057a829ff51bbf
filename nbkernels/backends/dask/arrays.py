"""From any Dask collection to an array that is cut between rows only.

Rows are matched by position, so this file also sees to it that X and y keep one order, and that an
error in a chunk names its row as the user would count it.
"""

import contextlib
import copy
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from nbkernels._compile import InputError, KernelInputError
from nbkernels._inputs import (
    encode_labels,
    is_dask,
    is_frame,
    is_sparse,
    refuse_masked,
    refuse_times,
)

# The inner tasks of a shuffle by disk or between workers. A persisted result has neither.
_SHUFFLE = re.compile("^(zpartd|shuffle-barrier)")
_ROW_NUMBER = re.compile(r"(?<=\brow )\d+")


def _is_dask_frame(value: Any) -> bool:
    """Whether this is a Dask DataFrame or Series. `dask.dataframe` is not imported to find out."""
    return hasattr(type(value), "to_dask_array")


# Keeping rows paired


def _shuffle_tasks(value: Any) -> set[Any]:
    """Return the names of the tasks in a value's graph that put rows in an order of chance."""
    if not is_dask(value):
        return set()
    names = (key[0] if isinstance(key, tuple) else key for key in value.__dask_graph__())
    return {name for name in names if _SHUFFLE.search(str(name))}


def in_one_order(*values: Any) -> tuple[Any, ...]:
    """Return the same collections, such that their rows stay paired whenever they are computed.

    A shuffle leaves rows in the order of their arrival, and Dask would run it again for each of the
    collections. So shuffled frames are computed together, once, and kept on the cluster.
    """
    given = [value for value in values if value is not None]
    shuffles = [_shuffle_tasks(value) for value in given]
    if not any(shuffles):
        return values
    are_frames = all(map(_is_dask_frame, given))
    # An array's graph is fixed, so it shares a shuffle only if it has the very same tasks.
    are_arrays = not any(map(_is_dask_frame, given))
    have_same_tasks = are_arrays and all(own == shuffles[0] for own in shuffles)
    if not (all(shuffles) and (are_frames or have_same_tasks)):
        raise InputError(
            "The rows of these inputs are not paired: they do not come from the same run of a Dask "
            "shuffle, whose order differs each time. Pass columns of the shuffled frame itself, or "
            "persist that frame first."
        )
    return dask.persist(*values, traverse=False)


# Making the array


def _refuse_text(frame: Any, name: str) -> None:
    """Refuse a column of strings now. The chunks are arrays, whose errors could not name it."""
    if name == "y":  # Labels may be text.
        return
    for label, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if str(dtype).lower().startswith("str"):
            raise InputError(f"{name} has text in the column {label!r}: encode it as numbers")


def _frame_as_array(frame: Any) -> Any:
    dtypes = [frame.dtype] if frame.ndim == 1 else frame.dtypes
    if not all(isinstance(dtype, np.dtype) for dtype in dtypes):
        # pandas' own types have no arrays. As objects, they get the usual conversion and errors.
        frame = frame.astype(object)
    return frame.to_dask_array()


def _as_one_chunk(value: Any, name: str) -> Any:
    """Wrap data that is in this process, after checking it for what the conversion would hide."""
    if value is None:
        raise InputError(f"{name} is None")
    refuse_masked(value, name)
    array = value.tocsr() if is_sparse(value) else np.asarray(value)
    if array.dtype.kind == "U" and array.ndim and not isinstance(value, np.ndarray):
        encode_labels(value, len(array))  # It refuses a NaN, which NumPy has spelt out as a string.
    return da.from_array(array, chunks=-1)


def as_row_chunks(value: Any, name: str, dimensions: tuple[int, ...]) -> Any:
    """Return any table or vector as a Dask array whose chunks hold whole rows.

    `dimensions` lists the numbers of them that are allowed. The chunks' heights may be unknown.
    """
    if hasattr(value, "dims"):  # An xarray wraps an array.
        value = value.data
    if is_frame(value):
        refuse_times(value, name)
        _refuse_text(value, name)
    if _is_dask_frame(value):
        value = _frame_as_array(value)
    elif not is_dask(value):
        value = _as_one_chunk(value, name)
    if not isinstance(value, da.Array):
        raise TypeError(f"{name} must be a Dask array or DataFrame, not {type(value).__name__}")
    if value.ndim not in dimensions:
        allowed = " or ".join(map(str, dimensions))
        raise InputError(f"{name} must have {allowed} dimensions, not {value.ndim}")
    if value.ndim == 1:
        return value
    if np.isnan(value.shape[1]):
        value = with_known_sizes(value)
    return value.rechunk({1: -1}) if value.numblocks[1] > 1 else value


def with_known_sizes(array: Any) -> Any:
    """Return the array with the sizes of its chunks known. If they were not, that takes a pass."""
    if not np.isnan(array.shape).any():
        return array
    return copy.copy(array).compute_chunk_sizes()  # Which would change the user's array in place.


def cut_like(value: Any, name: str, heights: tuple[int, ...]) -> Any:
    """Return one vector, or several as columns, in chunks of these heights."""
    array = with_known_sizes(as_row_chunks(value, name, dimensions=(1, 2)))
    if len(array) != sum(heights):
        raise InputError(f"{name} has {len(array)} rows, where {sum(heights)} are needed")
    return array.rechunk({0: heights}) if array.chunks[0] != heights else array


# Knowing where a chunk came from


class Place(NamedTuple):
    """Where some rows lie in the user's array."""

    chunk: int  # The number of the user's chunk, of which they may be only a piece.
    origin: float  # The number of their first row; NaN if the sizes are unknown.


def places_of(array: Any) -> list[Place]:
    """Return the place of each of the array's chunks."""
    origins = itertools.accumulate(array.chunks[0][:-1], initial=0)
    return [Place(chunk, origin) for chunk, origin in enumerate(origins)]


def split_chunks(array: Any, n_pieces: Callable[[int], int]) -> tuple[Any, list[Place]]:
    """Cut each chunk into `n_pieces(height)` even ones, if the heights are known.

    Returns the new array, and the places of its chunks in the old one.
    """
    if np.isnan(array.shape[0]):
        return array, places_of(array)
    heights = []
    places = []
    origin = 0
    for chunk, height in enumerate(array.chunks[0]):
        count = max(n_pieces(height), 1)
        for k in range(count):
            heights.append(int(height + k) // count)
            places.append(Place(chunk, origin))
            origin += heights[-1]
    if tuple(heights) != array.chunks[0]:
        array = array.rechunk({0: tuple(heights)})
    return array, places


@contextlib.contextmanager
def in_chunk(place: Place, name: str = "X") -> Iterator[None]:
    """Name the chunk in an error, and count its row from the start of the whole array."""
    try:
        yield
    except (InputError, KernelInputError) as error:
        where = f"In chunk {place.chunk} of {name}"
        if np.isnan(place.origin):
            raise InputError(f"{where}, counting its own rows: {error}") from None
        message = _ROW_NUMBER.sub(lambda row: str(int(row[0]) + int(place.origin)), str(error))
        raise InputError(f"{where}: {message}") from None
