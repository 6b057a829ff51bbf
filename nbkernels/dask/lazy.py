"""Predictions, transforms and products as lazy Dask arrays."""

from typing import Any

import dask.array as da
import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import as_floats
from nbkernels._inputs.rows import as_rows
from nbkernels.dask.arrays import by_rows, cut_like, in_chunk, in_one_order, places_of, sized, split
from nbkernels.dask.tasks import Parcel, delayed_parcel, one_thread
from nbkernels.kernels.base import Kernel
from nbkernels.operators import matvec as local
from nbkernels.operators.gram import gram_diagonal

_MOST_ENTRIES = 1 << 24  # Of a chunk of results.


def _none_of(array: Any, name: str) -> Any:
    """No rows, in the float type that its chunks will be taken in."""
    return as_floats(np.empty((0, *array.shape[1:]), array.dtype), name)


def _apply(chunk: Any, job: Parcel, method: str, block_id: Any = None) -> Any:
    model, places = job.content
    with one_thread(), in_chunk(places[block_id[0]]):
        return getattr(model, method)(chunk, parallel=False)


def mapped(model: Any, method: str, X: Any, options: dict[str, Any]) -> Any:
    """A model's method, on each chunk. The call on no rows checks the arguments at once."""
    if options.get("out") is not None:
        raise InputError("out cannot take the result for a Dask array: use its store method")
    rows = by_rows(X, "X", (2,))
    empty = getattr(model, method)(_none_of(rows, "X"), **options)
    height = max(_MOST_ENTRIES // int(np.prod(empty.shape[1:])), 1)
    rows, places = split(rows, lambda own: -(-own // height))
    return da.map_blocks(
        _apply,
        rows,
        delayed_parcel((model, places)),
        method,
        chunks=(rows.chunks[0], *empty.shape[1:]),
        drop_axis=[1] if empty.ndim == 1 else [],
        new_axis=list(range(2, empty.ndim)) or None,
        meta=empty,
    )


def _product(X: Any, i: Any, Y: Any, v: Any, j: Any, job: Parcel) -> Any:
    kernel, left, right = job.content
    with in_chunk(left[i[0]]):
        rows = as_rows(X, "X")
        gram_diagonal(kernel, rows)  # Here, a row that the kernel refuses gets its own number.
    with one_thread(), in_chunk(right[j[0]], "Y"):
        return local.matvec(kernel, rows, Y, v, parallel=False)[:, None].astype(np.float64)


def matvec(kernel: Kernel, X: Any, Y: Any, v: Any, *, parallel: bool = True) -> Any:
    """A task for each pair of a chunk of X and one of Y."""
    Y, v = in_one_order(Y, v)
    left, right = by_rows(X, "X", (2,)), sized(by_rows(Y, "Y", (2,)))
    vectors = cut_like(v, "v", right.chunks[0])
    empty = local.matvec(kernel, _none_of(left, "X"), _none_of(right, "Y"), _none_of(vectors, "v"))
    extra = "t" * (vectors.ndim - 1)
    i, j = (da.arange(array.numblocks[0], chunks=1) for array in (left, right))
    operands = left, "ia", i, "i", right, "jb", vectors, "j" + extra, j, "j"
    parts = da.blockwise(
        _product,
        "ij" + extra,
        *operands,
        job=delayed_parcel((kernel, places_of(left), places_of(right))),
        concatenate=True,
        align_arrays=False,
        adjust_chunks={"i": left.chunks[0], "j": 1},
        meta=np.empty((0,) * (vectors.ndim + 1)),
    )
    return parts.sum(axis=1).astype(empty.dtype)
