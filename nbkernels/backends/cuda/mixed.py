"""A float32 matrix times a float64 vector, in float64, which cuBLAS does not offer.

Converting the matrix first would move five times as many bytes. Each thread writes its own partial
sum, and the caller adds those up, so results repeat exactly.
"""

import functools
import math
from typing import Any

from nbkernels.backends.cuda import primitives
from nbkernels.backends.cuda.arrays import Array, cupy
from nbkernels.backends.cuda.numba_cuda import cuda

_THREADS = 256  # In a block.
_ROWS = 4  # That a block of `_forward` takes, so that it reads the vector once for them all.
_BAND = 128  # Rows that a block of `_backward` takes.


def _forward(matrix: Array, vector: Array, sums: Array) -> None:
    """Add up the products of a few rows, over every 256th column."""
    n, m = matrix.shape
    top = _ROWS * cuda.blockIdx.x
    last = n - 1
    first = 0.0
    second = 0.0
    third = 0.0
    fourth = 0.0
    for j in range(cuda.threadIdx.x, m, _THREADS):
        first += matrix[top, j] * vector[j]
        second += matrix[min(top + 1, last), j] * vector[j]
        third += matrix[min(top + 2, last), j] * vector[j]
        fourth += matrix[min(top + 3, last), j] * vector[j]
    for k, total in enumerate((first, second, third, fourth)):
        if top + k < n:
            sums[top + k, cuda.threadIdx.x] = total


def _backward(matrix: Array, vector: Array, sums: Array) -> None:
    """Add up the products of one column, over a band of rows."""
    n, m = matrix.shape
    j = _THREADS * cuda.blockIdx.x + cuda.threadIdx.x
    band = cuda.blockIdx.y
    if j < m:
        total = 0.0
        for i in range(band * _BAND, min((band + 1) * _BAND, n)):
            total += vector[i] * matrix[i, j]
        sums[band, j] = total


@functools.cache
def _compiled(function: Any) -> Any:
    return primitives.compile_kernel(function, 8)


def product(matrix: Array, transposed: bool, vector: Array) -> Array:
    """Return the matrix, or its transpose, times the vector. Neither is empty."""
    n, m = matrix.shape
    stream = cupy.cuda.get_current_stream().ptr
    if transposed:
        grid = math.ceil(m / _THREADS), math.ceil(n / _BAND)
        sums = cupy.empty((grid[1], m))
        primitives.launch(_compiled(_backward), grid, _THREADS, stream, matrix, vector, sums)
        return sums.sum(axis=0)
    grid = math.ceil(n / _ROWS), 1
    sums = cupy.empty((n, _THREADS))
    primitives.launch(_compiled(_forward), grid, _THREADS, stream, matrix, vector, sums)
    return sums.sum(axis=1)
