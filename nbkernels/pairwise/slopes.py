"""The derivatives of a Gram matrix in its kernel's constants, used as they are computed.

For the derivative D in each constant, one pass over the lower triangle gives the sum of W * D, from
which a likelihood's gradient follows, and the product D a, from which its curvature does. Only a
strip of one row is held at a time, so no array has n^2 entries for each constant.

Cost: n^2 / 2 values of the kernel, and a few operations more for each constant.
"""

import numpy as np

from nbkernels._compile import (
    REORDER_SUMS,
    Queue,
    address,
    borrowed,
    call,
    keep_alive,
    njit,
    run_tasks,
    worker,
)
from nbkernels._compile.formula.slope_code import CompiledSlopes
from nbkernels._inputs import DenseRows, Doubles
from nbkernels.pairwise.dense_tiles import DenseTiledGram, tile_dense_columns

_STRIP_DOUBLES = 3072  # A strip of this size stays in the first-level cache.
_LEAST_RUN = 64  # Columns of a strip, and a multiple of every panel's width.
_ROWS_PER_TASK = 256  # Each task has sums of its own, so that threads change no result.
_MOST_TASKS = 16


@njit(fastmath=REORDER_SUMS)
def _use_strip(
    strip: Doubles, i: int, left: int, count: int, W: Doubles, a: Doubles, sums: Doubles
) -> None:
    """Add `count` entries of row i, from the column `left` on, and their mirror images.

    Row e of `sums` is D a for the constant e, and then the sum of W * D.
    """
    n_mirrored = min(count, i - left)
    weights = W[i, left:]
    others = a[left:]
    own = a[i]
    for e in range(len(sums)):
        slopes = strip[e]
        products = sums[e, left:]
        weighted = 0.0
        product = 0.0
        for j in range(n_mirrored):
            weighted += slopes[j] * weights[j]
            product += slopes[j] * others[j]
            products[j] += slopes[j] * own
        on_diagonal = slopes[n_mirrored] if n_mirrored < count else 0.0
        sums[e, i] += product + on_diagonal * own
        sums[e, -1] += 2 * weighted + on_diagonal * W[i, i]


@worker
def _row_tasks(queue: Queue, counted: DenseTiledGram, W: Doubles, a: Doubles, sums: Doubles) -> int:
    """For each task, add every so-many-th row to the task's own sums."""
    tiles = borrowed(counted)
    layout = tiles.layout
    n_tasks, n_constants, _ = sums.shape
    run = max(_STRIP_DOUBLES // (_LEAST_RUN * n_constants), 1) * _LEAST_RUN
    strip = np.empty((n_constants, run))
    for task in queue:
        for left in range(0, len(a), run):  # These columns and their sums stay in the cache.
            panels = address(tiles.panels) + left * layout.point_bytes
            for i in range(left + task, len(a), n_tasks):
                x = address(tiles.points) + i * layout.point_bytes
                count = min(run, i + 1 - left)
                points = layout.compiled.constants, layout.starts, x, panels, count
                call(layout.compiled.fill, points + (strip, run))
                _use_strip(strip, i, left, count, W, a, sums[task])
    keep_alive(counted)
    return 0


def contract_slopes(
    slopes: CompiledSlopes, X: DenseRows, W: Doubles, a: Doubles, parallel: bool
) -> tuple[Doubles, Doubles]:
    """Return the sum of W * D, and the row D a, for each derivative D that `slopes` computes.

    W is symmetric, and only its lower triangle is read.
    """
    n_tasks = min(X.count // _ROWS_PER_TASK + 1, _MOST_TASKS)
    sums = np.zeros((n_tasks, len(slopes.places), X.count + 1))
    if sums.size:
        columns = tile_dense_columns(slopes.compiled, X, "X", parallel)
        tiles = columns.with_rows(X, 0, X.count, "X", parallel)
        if run_tasks(_row_tasks, 0, n_tasks, (tiles, W, a, sums), parallel):
            raise MemoryError("no memory is left for the kernel's derivatives")
    total = sums.sum(axis=0)
    return total[:, -1], total[:, :-1]
