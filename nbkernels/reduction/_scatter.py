"""The mean and the scatter matrix of many dense rows, on all threads.

With a few hundred columns, centring the rows takes a quarter as long as BLAS takes to multiply
them, and BLAS's threads would wait for it. Here each thread centres a short block of rows and
multiplies it while it is in the cache. The product is the linear kernel's Gram matrix of the
block's columns, so it runs on that kernel's tiles (`pairwise/dense_tiles.py`).

Blocks are merged as in `linalg/moments.py`. That adds a term w d d' for the difference d between
their means, which goes through the product as one more row, sqrt(w) d.

Cost: n d^2 operations. Memory: a d x d matrix for each of a few runs of rows.
"""

import math
from collections.abc import Callable

import numpy as np

from nbkernels._compile import (
    Queue,
    address,
    addresses,
    aligned_bytes,
    by_type,
    call,
    itemsize_of,
    jitable,
    keep_alive,
    processor,
    request,
    run_in_slices,
    worker,
)
from nbkernels._compile.formula import dense_tile
from nbkernels._compile.formula.point_code import Variant
from nbkernels._compile.simd.block_routines import BlockRoutines, block_routines
from nbkernels._inputs import DenseRows, Doubles, Floats
from nbkernels.kernels.linear import Linear
from nbkernels.linalg.moments import Moments, center_columns, merge, symmetrized
from nbkernels.pairwise.tiled import STRIP_ROWS

_BLOCK_ROWS = 255  # With the extra row, this fills the runs in which a tile takes its sums.
_MOST_RUNS = 16  # Each is a task for a thread, and has a scatter matrix of its own.
_LEAST_RUN_ROWS = 1024  # Enough to outweigh clearing and merging that matrix.
_FIRST_SLICE_RUNS = 2  # Runs before Python first checks for Ctrl-C.

_LINEAR_GRAPH = Linear()._formula.graph


@by_type
def _dot_product_tile(like: Floats) -> Callable[..., tuple[int, int]]:
    """Return the address of the linear kernel's `fill` in this float type, and its lanes.

    The kernel's other routines are not needed, and would take as long again to compile.
    """
    itemsize = itemsize_of(like.dtype)
    variant = Variant(_LINEAR_GRAPH.value, itemsize, sparse=False, shape=processor.SHAPE)
    wanted = request((dense_tile.fill, variant))
    lanes = processor.SHAPE.columns(itemsize)
    return lambda like: (addresses(wanted)[0], lanes)


@worker
def _run_tasks(
    queue: Queue,
    fill: int,
    lanes: int,
    routines: BlockRoutines,
    X: Floats,
    run_rows: int,
    like: Floats,
    means: Doubles,
    scatters: Doubles,
) -> int:
    """Add each task's run of rows to its mean and the lower triangle of its scatter matrix.

    `like` gives the float type of the products.
    """
    itemsize = like.itemsize
    d = X.shape[1]
    padded = (d + lanes - 1) // lanes * lanes
    centred = np.empty((_BLOCK_ROWS + 1, d), like.dtype)
    # The last panel reads beyond the last column.
    columns = np.zeros(padded * len(centred) * itemsize, np.uint8)
    panels = aligned_bytes(len(columns))
    strip = aligned_bytes(STRIP_ROWS * padded * itemsize)
    starts = np.zeros(2, np.int64)  # The linear kernel has one feature, the point itself.
    for task in queue:
        run = X[task * run_rows : (task + 1) * run_rows]
        mean = means[task]
        for n_seen in range(0, len(run), _BLOCK_ROWS):
            block = run[n_seen : n_seen + _BLOCK_ROWS]
            block_mean = center_columns(block, centred)
            share = len(block) / (n_seen + len(block))
            for j in range(d):
                delta = block_mean[j] - mean[j]
                mean[j] += share * delta
                centred[len(block), j] = math.sqrt(n_seen * share) * delta

            length = len(block) + 1
            starts[1] = length
            call(routines.transpose, (centred, d, length, d, columns, length))
            for j in range(0, d, lanes):
                points = address(columns) + j * length * itemsize
                panel = address(panels) + j * length * itemsize
                call(routines.transpose, (points, length, lanes, length, panel, lanes))

            for i in range(0, d, STRIP_ROWS):
                height = min(STRIP_ROWS, d - i)
                points = address(columns) + i * length * itemsize
                no_constants = 0
                call(
                    fill, (no_constants, starts, points, height, panels, i + height, strip, padded)
                )
                for r in range(height):
                    sums = address(strip) + r * padded * itemsize
                    totals = address(scatters) + 8 * d * (task * d + i + r)
                    call(routines.flush, (sums, totals, i + r + 1))
    keep_alive((columns, panels, strip))
    return 0


@jitable(late_returns=Moments(np.empty(0), np.empty((0, 0))))
def moments_by_tiles(X: DenseRows, like: Floats, parallel: bool) -> Moments:
    """Return the mean and the scatter matrix, with products in the float type of `like`."""
    fill, lanes = _dot_product_tile(like)
    routines = block_routines(like.dtype, like.dtype)
    # The runs depend only on the sizes, so the result does not depend on the threads.
    n_runs = min(math.ceil(X.count / _LEAST_RUN_ROWS), _MOST_RUNS)
    run_rows = math.ceil(X.count / n_runs)
    means = np.zeros((n_runs, X.width))
    scatters = np.zeros((n_runs, X.width, X.width))
    job = (fill, lanes, routines, X.values, run_rows, like, means, scatters)
    if run_in_slices(_run_tasks, n_runs, _FIRST_SLICE_RUNS, job, parallel):
        raise MemoryError("memory ran out in forming the covariance matrix")

    moments = Moments(means[0].copy(), scatters[0].copy())
    for run in range(1, n_runs):
        n_seen = run * run_rows
        merge(moments, n_seen, min(run_rows, X.count - n_seen), means[run], scatters[run])
    return symmetrized(moments)
