"""`gram` and `matvec` on the GPU."""

from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.remote import is_on_gpu
from nbkernels.cuda.arrays import (
    Array,
    cupy,
    delivered,
    finite,
    floats,
    returned,
    room_for,
    runs,
    write,
)
from nbkernels.cuda.tiles import Tiles
from nbkernels.kernels.base import Kernel
from nbkernels.operators.gram import NEVER_STORED


def _pair(X: Any, Y: Any, name: str) -> tuple[Any, Array]:
    """X where it was, to be taken in runs, and Y on the GPU."""
    left, right = floats(X, "X"), finite(floats(Y, name), name)
    if left.shape[1] != right.shape[1]:
        raise InputError(f"X has {left.shape[1]} columns and Y has {right.shape[1]}")
    return left, right


def _float_type(*arrays: Any) -> Any:
    return np.float32 if all(array.itemsize == 4 for array in arrays) else np.float64


def product(kernel: Kernel, X: Any, Y: Array, vectors: Array, dtype: Any) -> Array:
    """K(X, Y) times each row of `vectors`. X is checked here, and may outgrow the card."""
    out = cupy.zeros((len(vectors), len(X)))
    tiles = Tiles(kernel, Y, "Y", dtype) if len(Y) else None
    columns = tiles and tiles.features(Y, "Y")
    for run in runs(*X.shape):
        rows = finite(X[run], "X", run.start)
        if tiles:
            out[:, run] = tiles.multiply(tiles.features(rows, "X", run.start), columns, vectors)
    return out


def matvec(kernel: Kernel, X: Any, Y: Any, v: Any, *, parallel: bool = True) -> Any:
    """As on the CPU."""
    (left, right), vectors = (
        _pair(X, Y, "X" if X is Y else "Y"),
        finite(floats(v, "v", (1, 2)), "v"),
    )
    if len(vectors) != len(right):
        raise InputError(f"v has {len(vectors)} rows, where {len(right)} are needed")
    dtype = _float_type(left, right, vectors)
    out = product(kernel, left, right, vectors.T if vectors.ndim == 2 else vectors[None], dtype)
    return returned(cupy.ascontiguousarray(out.T if vectors.ndim == 2 else out[0], dtype), X, Y, v)


def gram(kernel: Kernel, X: Any, Y: Any = None, *, out: Any = None, parallel: bool = True) -> Any:
    """As on the CPU."""
    symmetric = Y is None or Y is X
    left, right = _pair(X, X if symmetric else Y, "X" if symmetric else "Y")
    dtype, name = _float_type(left, right), "X" if symmetric else "Y"
    K = room_for(out, (len(left), len(right)), dtype, "The Gram matrix", NEVER_STORED)
    if len(right) == 0:
        return delivered(K, out, X, Y)
    tiles = Tiles(kernel, right, name, dtype)
    columns = tiles.features(right, name)
    rows = columns if symmetric else tiles.features(finite(left, "X"), "X")
    if is_on_gpu(K) and K.flags.c_contiguous:
        tiles.fill(rows, columns, K)
    else:
        for run in runs(*K.shape):
            write(K[run], tiles.fill(rows[:, run], columns))
    for run in runs(*K.shape) if symmetric else ():  # Rounding may differ between the halves.
        K[run, : run.start] = K[: run.start, run].T
        K[run, run] = np.triu(K[run, run]) + np.triu(K[run, run], 1).T
    return delivered(K, out, X, Y)
