"""The mean and the scatter matrix of rows that arrive in blocks.

Each block is centred on its own mean and merged by the update of Chan, Golub and LeVeque (1979), so
an offset in the data costs no digits.
"""

from typing import NamedTuple

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.options import jit, jit_sums, jitable, shared
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.memory import require_memory

BLOCK = 2040  # Rows to absorb at a time.


class Moments(NamedTuple):
    """`scatter` is the sum of (x - mean) (x - mean)'. Until `completed`, it is a lower triangle."""

    mean: Doubles
    scatter: Doubles


@jitable
def new_moments(width: int) -> Moments:
    """Those of no rows."""
    require_memory(16.0 * width * (width + BLOCK), "The covariance matrix", "Use fewer centers.")
    return Moments(np.zeros(width), np.zeros((width, width)))


@jit_sums
def _center(block: Floats, out: Floats) -> Doubles:
    mean = np.zeros(block.shape[1])
    for i in range(len(block)):
        for j in range(len(mean)):
            mean[j] += np.float64(block[i, j]) - block[0, j]  # Exact for a constant column.
    for j in range(len(mean)):
        mean[j] = mean[j] / len(block) + block[0, j]
    for i in range(len(block)):
        for j in range(len(mean)):
            out[i, j] = block[i, j] - mean[j]
    return mean


@jit
def _merge(moments: Moments, seen: int, count: int, mean: Doubles, scatter: Floats) -> None:
    step, share = mean - moments.mean, count / (seen + count)
    for i in range(len(step)):
        moments.mean[i] += share * step[i]
        for j in range(i + 1):
            moments.scatter[i, j] += scatter[i, j] + seen * share * step[i] * step[j]


@shared
def absorb(moments: Moments, seen: int, block: Floats) -> None:
    """Add a block to the moments of `seen` rows. Its products are taken in its own float type."""
    centred, scatter = np.empty_like(block), np.zeros(moments.scatter.shape, block.dtype)
    mean = _center(block, centred)
    lapack.add_column_gram(scatter, centred)
    _merge(moments, seen, len(block), mean, scatter)


@jit
def completed(moments: Moments) -> Moments:
    """The same, with both triangles."""
    for i in range(len(moments.mean)):
        for j in range(i):
            moments.scatter[j, i] = moments.scatter[i, j]
    return moments
