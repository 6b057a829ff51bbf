"""Any Dask collection as an array that is cut between rows only."""

import contextlib
import copy
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._inputs.arrays import refuse_masked
from nbkernels._inputs.frames import is_frame, refuse_times
from nbkernels._inputs.labels import encode_labels
from nbkernels._inputs.remote import is_dask
from nbkernels._inputs.rows import is_sparse

# The inner tasks of a shuffle by disk or between workers. A persisted result has neither.
_SHUFFLE = re.compile("^(zpartd|shuffle-barrier)")


def _with_numpy_types(frame: Any) -> Any:
    """pandas' own types have no arrays. As objects, they get the usual conversion and errors."""
    kinds = [frame.dtype] if frame.ndim == 1 else frame.dtypes
    return frame if all(isinstance(kind, np.dtype) for kind in kinds) else frame.astype(object)


def _refuse_text(frame: Any, name: str) -> None:
    """The chunks are arrays, whose errors could no longer name the column."""
    for label, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if name != "y" and str(dtype).lower().startswith("str"):
            raise InputError(f"{name} has text in the column {label!r}: encode it as numbers")


def _shuffles(collection: Any) -> set[Any]:
    """The tasks of a collection's graph that put rows in an order of chance."""
    names = (key[0] if isinstance(key, tuple) else key for key in collection.__dask_graph__())
    return {name for name in names if _SHUFFLE.search(str(name))}


def in_one_order(*values: Any) -> tuple[Any, ...]:
    """The same collections, such that their rows stay paired whenever they are computed.

    A shuffle leaves rows in the order of their arrival, and Dask would run it again for each of the
    collections. So shuffled frames are computed together, once, and kept on the cluster.
    """
    given = [value for value in values if value is not None]
    shuffles = [_shuffles(value) if is_dask(value) else set() for value in given]
    if not any(shuffles):
        return values
    # An array's graph is fixed, so it shares a shuffle only if it has the very same tasks.
    are_frames = all(hasattr(type(value), "to_dask_array") for value in given)
    if not all(shuffles) or not (are_frames or all(own == shuffles[0] for own in shuffles)):
        raise InputError(
            "The rows of these inputs are not paired: they do not come from the same run of a Dask "
            "shuffle, whose order differs each time. Pass columns of the shuffled frame itself, or "
            "persist that frame first."
        )
    return dask.persist(*values, traverse=False)


def _one_chunk(value: Any, name: str) -> Any:
    """Data in this process, checked for what converting it would hide."""
    if value is None:
        raise InputError(f"{name} is None")
    refuse_masked(value, name)
    array = value.tocsr() if is_sparse(value) else np.asarray(value)
    if array.dtype.kind == "U" and array.ndim and not isinstance(value, np.ndarray):
        encode_labels(value, len(array))
    return da.from_array(array, chunks=-1)


def by_rows(value: Any, name: str, dimensions: tuple[int, ...]) -> Any:
    """The heights of its chunks may be unknown."""
    if hasattr(value, "dims"):  # An xarray wraps an array.
        value = value.data
    if is_frame(value):
        refuse_times(value, name)
        _refuse_text(value, name)
    if hasattr(type(value), "to_dask_array"):
        value = _with_numpy_types(value).to_dask_array()
    elif not is_dask(value):
        value = _one_chunk(value, name)
    if not isinstance(value, da.Array):
        raise TypeError(f"{name} must be a Dask array or DataFrame, not {type(value).__name__}")
    if value.ndim not in dimensions:
        allowed = " or ".join(map(str, dimensions))
        raise InputError(f"{name} must have {allowed} dimensions, not {value.ndim}")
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


class Place(NamedTuple):
    """The user's chunk that some rows lie in, and the number of the first; NaN if unknown."""

    chunk: int
    origin: float


def places_of(array: Any) -> list[Place]:
    """Those of its chunks."""
    return list(
        itertools.starmap(Place, enumerate([0, *itertools.accumulate(array.chunks[0][:-1])]))
    )


def split(array: Any, pieces: Callable[[int], int]) -> tuple[Any, list[Place]]:
    """The array with each chunk of a known height cut into so many pieces; and their places."""
    if np.isnan(array.shape[0]):
        return array, places_of(array)
    counts = [max(pieces(height), 1) for height in array.chunks[0]]
    pairs = zip(array.chunks[0], counts, strict=True)
    heights = tuple(int(height + k) // n for height, n in pairs for k in range(n))
    cut = array.rechunk({0: heights}) if heights != array.chunks[0] else array
    owners = np.repeat(np.arange(len(counts)), counts).tolist()
    return cut, [Place(owners[k], origin) for k, origin in places_of(cut)]


@contextlib.contextmanager
def in_chunk(place: Place, name: str = "X") -> Iterator[None]:
    """Name the chunk in an error, and count its row from the start of the whole array."""
    try:
        yield
    except (InputError, KernelInputError) as error:
        start, known = f"In chunk {place.chunk} of {name}", not np.isnan(place.origin)
        shift = int(place.origin) if known else 0
        text = re.sub(r"(?<=\brow )\d+", lambda row: str(int(row[0]) + shift), str(error))
        raise InputError(f"{start}{'' if known else ', counting its own rows'}: {text}") from None
