"""`gram` and `matvec` on the GPU. They take the arguments of their namesakes in `pairwise`."""

from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import is_on_gpu
from nbkernels.backends.cuda.arrays import (
    Array,
    begin_output,
    cupy,
    dense_floats,
    finish_output,
    finite_on_device,
    like_inputs,
    runs,
    write,
)
from nbkernels.backends.cuda.tiles import Tiles
from nbkernels.kernels.base import Kernel
from nbkernels.pairwise.gram import NEVER_STORED


def _checked_pair(X: Any, Y: Any) -> tuple[Any, Array]:
    """Return X where it was, with its entries not yet checked; and Y on the device."""
    if X is Y:
        rows = finite_on_device(dense_floats(X, "X"), "X")
        return rows, rows
    left = dense_floats(X, "X")
    right = finite_on_device(dense_floats(Y, "Y"), "Y")
    if left.shape[1] != right.shape[1]:
        raise InputError(f"X has {left.shape[1]} columns and Y has {right.shape[1]}")
    return left, right


def _float_type(*arrays: Any) -> Any:
    return np.float32 if all(array.itemsize == 4 for array in arrays) else np.float64


def product(kernel: Kernel, X: Any, Y: Array, vectors: Array, dtype: Any) -> Array:
    """Return K(X, Y) times each row of `vectors`, with the kernel computed in this float type.

    X is sent and checked a run at a time, so it may be larger than the device.
    """
    result = cupy.zeros((len(vectors), len(X)))
    if len(Y) == 0:  # The sums are empty, but a bad X is still an error.
        for run in runs(*X.shape):
            finite_on_device(X[run], "X", run.start)
        return result
    y_name = "X" if X is Y else "Y"
    tiles = Tiles(kernel, Y, y_name, dtype)
    columns = tiles.prepare(Y, y_name)
    if X is Y:
        return tiles.multiply(columns, columns, vectors)
    for run in runs(*X.shape):
        rows = tiles.prepare(finite_on_device(X[run], "X", run.start), "X", run.start)
        result[:, run] = tiles.multiply(rows, columns, vectors)
    return result


def matvec(kernel: Kernel, X: Any, Y: Any, v: Any, *, parallel: bool = True) -> Any:
    """Return K(X, Y) @ v, in the library of the inputs."""
    left, right = _checked_pair(X, Y)
    vectors = finite_on_device(dense_floats(v, "v", dimensions=(1, 2)), "v")
    if len(vectors) != len(right):
        raise InputError(f"v has {len(vectors)} rows, where {len(right)} are needed")
    dtype = _float_type(left, right, vectors)
    if vectors.ndim == 1:
        result = product(kernel, left, right, vectors[None], dtype)[0]
    else:
        result = product(kernel, left, right, vectors.T, dtype).T
    return like_inputs(cupy.ascontiguousarray(result, dtype), X, Y, v)


def _mirror_upper_triangle(K: Any) -> None:
    """Make a matrix on either side exactly symmetric. Its halves may have rounded differently."""
    for run in runs(*K.shape):
        K[run, : run.start] = K[: run.start, run].T
        K[run, run] = np.triu(K[run, run]) + np.triu(K[run, run], 1).T


def gram(kernel: Kernel, X: Any, Y: Any = None, *, out: Any = None, parallel: bool = True) -> Any:
    """Return K(X, Y), or K(X, X): in `out` if that is given, and otherwise like the inputs."""
    symmetric = Y is None or Y is X
    y_name = "X" if symmetric else "Y"
    left, right = _checked_pair(X, X if symmetric else Y)
    dtype = _float_type(left, right)
    K = begin_output(out, (len(left), len(right)), dtype, "The Gram matrix", NEVER_STORED)
    if len(right) == 0:
        return finish_output(K, out, X, Y)

    tiles = Tiles(kernel, right, y_name, dtype)
    columns = tiles.prepare(right, y_name)
    rows = columns if symmetric else tiles.prepare(finite_on_device(left, "X"), "X")
    if is_on_gpu(K) and K.flags.c_contiguous:
        tiles.fill(rows, columns, K)
    else:
        for run in runs(*K.shape):
            write(K[run], tiles.fill(rows[:, run], columns))
    if symmetric:
        _mirror_upper_triangle(K)
    return finish_output(K, out, X, Y)
