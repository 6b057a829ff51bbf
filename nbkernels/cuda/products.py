"""`gram` and `matvec` on the GPU."""

from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.remote import is_on_gpu
from nbkernels.cuda.arrays import Array, cupy, finite, floats, on_device, returned, runs, write
from nbkernels.cuda.tiles import Tiles
from nbkernels.kernels.base import Kernel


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


def delivered(result: Array, out: Any, *given: Any) -> Any:
    """`returned`; or the user's `out`, with the result in it."""
    if out is None:
        return returned(result, *given)
    target = on_device(out) if is_on_gpu(out) else out
    if (getattr(target, "shape", None), getattr(target, "dtype", None)) != (
        result.shape,
        result.dtype,
    ):
        raise InputError(f"out must be an array of {result.dtype}, of the shape {result.shape}")
    write(target, result)
    return out


def gram(kernel: Kernel, X: Any, Y: Any = None, *, out: Any = None, parallel: bool = True) -> Any:
    """As on the CPU."""
    symmetric = Y is None or Y is X
    left, right = _pair(X, X if symmetric else Y, "X" if symmetric else "Y")
    dtype = _float_type(left, right)
    if len(right) == 0:
        return delivered(cupy.empty((len(left), 0), dtype), out, X, Y)
    tiles = Tiles(kernel, right, "X" if symmetric else "Y", dtype)
    columns = tiles.features(right, "X" if symmetric else "Y")
    K = tiles.fill(columns if symmetric else tiles.features(finite(left, "X"), "X"), columns)
    for run in runs(len(K), len(K)) if symmetric else ():  # Rounding may differ between the halves.
        K[run, : run.start] = K[: run.start, run].T
        K[run, run] = cupy.triu(K[run, run]) + cupy.triu(K[run, run], 1).T
    return delivered(K, out, X, Y)
