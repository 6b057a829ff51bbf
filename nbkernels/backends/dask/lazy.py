"""Predictions, transforms and products as lazy Dask arrays, which need no cluster to be made.

Each is first computed here on no rows. That checks the arguments at once, and gives the result's
type and columns.
"""

import itertools
import math
from typing import Any

import dask.array as da
import numpy as np

from nbkernels._compile import InputError, one_thread
from nbkernels._inputs import as_floats, as_rows
from nbkernels.backends.dask.arrays import (
    as_row_chunks,
    cut_like,
    in_chunk,
    in_one_order,
    places_of,
    split_chunks,
    with_known_sizes,
)
from nbkernels.backends.dask.tasks import Parcel, delayed_parcel
from nbkernels.kernels.base import Kernel
from nbkernels.pairwise import matvec as local
from nbkernels.pairwise.gram import gram_diagonal

_MOST_ENTRIES = 1 << 24  # Of a chunk of results, which may be far wider than its chunk of X.


def _no_rows(array: Any, name: str) -> Any:
    """Return an empty array with these columns, of the float type that the chunks will take."""
    return as_floats(np.empty((0, *array.shape[1:]), array.dtype), name)


def _call_on_chunk(chunk: Any, parcel: Parcel, method: str, block_id: Any = None) -> Any:
    """On a worker: call the model's method. Dask fills in `block_id`."""
    model, places = parcel.content
    with one_thread(), in_chunk(places[block_id[0]]):
        return getattr(model, method)(chunk, parallel=False)


def call_method(method: str, model: Any, X: Any, **options: Any) -> Any:
    """Apply the model's method of this name to each chunk of X."""
    if options.get("out") is not None:
        raise InputError("out cannot take the result for a Dask array: use its store method")
    rows = as_row_chunks(X, "X", dimensions=(2,))
    empty = getattr(model, method)(_no_rows(rows, "X"), **options)
    most_rows = max(_MOST_ENTRIES // math.prod(empty.shape[1:]), 1)
    rows, places = split_chunks(rows, lambda height: math.ceil(height / most_rows))
    return da.map_blocks(
        _call_on_chunk,
        rows,
        delayed_parcel((model, places)),
        method,
        chunks=(rows.chunks[0], *empty.shape[1:]),
        drop_axis=[1] if empty.ndim == 1 else [],
        new_axis=list(range(2, empty.ndim)) if empty.ndim > 2 else None,
        meta=empty,
    )


def _block_product(X: Any, i: Any, Y: Any, j: Any, v: Any, parcel: Parcel) -> Any:
    """On a worker: return K(X, Y) @ v, with a new axis for the chunks of Y.

    X and Y are chunks, and i and j are arrays that hold their numbers.
    """
    kernel, x_places, y_places = parcel.content
    with in_chunk(x_places[i[0]]):
        rows = as_rows(X, "X")
        gram_diagonal(kernel, rows)  # So that a row which the kernel refuses is blamed on X.
    with one_thread(), in_chunk(y_places[j[0]], "Y"):
        product = local.matvec(kernel, rows, Y, v, parallel=False)
    return product[:, None].astype(np.float64)


def matvec(kernel: Kernel, X: Any, Y: Any, v: Any, *, parallel: bool = True) -> Any:
    """Compute `matvec`, with a task for each pair of a chunk of X and a chunk of Y."""
    Y, v = in_one_order(Y, v)
    X = as_row_chunks(X, "X", dimensions=(2,))
    Y = with_known_sizes(as_row_chunks(Y, "Y", dimensions=(2,)))
    v = cut_like(v, "v", Y.chunks[0])
    empty = local.matvec(kernel, _no_rows(X, "X"), _no_rows(Y, "Y"), _no_rows(v, "v"))

    # The indices: i and j run over the rows of X and Y, a and b over their columns, t over v's.
    t = "t" if v.ndim == 2 else ""
    x_numbers = da.arange(X.numblocks[0], chunks=1)
    y_numbers = da.arange(Y.numblocks[0], chunks=1)
    operands = [(X, "ia"), (x_numbers, "i"), (Y, "jb"), (y_numbers, "j"), (v, "j" + t)]
    parts = da.blockwise(
        _block_product,
        "ij" + t,
        *itertools.chain.from_iterable(operands),
        parcel=delayed_parcel((kernel, places_of(X), places_of(Y))),
        concatenate=True,
        align_arrays=False,
        adjust_chunks={"i": X.chunks[0], "j": 1},
        meta=np.empty((0,) * (v.ndim + 1)),
    )
    return parts.sum(axis=1).astype(empty.dtype)
