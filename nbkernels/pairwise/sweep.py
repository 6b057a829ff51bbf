"""One pass over a float64 Gram matrix that hands its entries to a `Reader` and stores none.

A thread takes a band of whole rows. It computes them in strips, a few rows by one group of columns,
and gives each row of a strip to the reader while it is still in the first-level cache.
"""

import numpy as np

from nbkernels._compile import (
    KernelInputError,
    Queue,
    Record,
    address,
    borrowed,
    jitable,
    keep_alive,
    run_in_slices,
    worker,
)
from nbkernels._inputs import Doubles
from nbkernels.pairwise.tiled import STRIP_ROWS, TiledGram

# Below this cost, in the units of `TiledGram.cost`, a pass does not repay waking the threads.
THREADED_COST = 1e6
_FIRST_SLICE_TASKS = 8  # Bands before Python first checks for Ctrl-C.


class Reader(Record):
    """What a sweep reports to. One thread reads all of a row, from left to right."""

    def read(self, i: int, j: int, values: Doubles, scratch: Doubles) -> None:
        """Take `values`, which are K[i, j : j + len(values)].

        The reader may overwrite them, and also `scratch`, which is at least as long.
        """
        raise TypeError(f"{type(self).__name__} reads nothing")


@worker
def _sweep_tasks(
    queue: Queue, counted_tiles: TiledGram, counted_reader: Reader, above: bool
) -> int:
    """Have the reader read one band of `min_task_rows()` rows for each task."""
    tiles = borrowed(counted_tiles)
    reader = borrowed(counted_reader)
    workspace = tiles.workspace()
    group = tiles.group()
    height = tiles.min_task_rows()
    strip = np.empty((STRIP_ROWS, group))
    scratch = np.empty(group)
    for task in queue:
        top = task * height
        bottom = min(top + height, tiles.n_rows)
        left = top // group * group if above else 0  # Earlier groups lie below the diagonal.
        for j in range(left, tiles.n_columns, group):
            n_columns = min(group, tiles.n_columns - j)
            tiles.select(workspace, j, n_columns)
            for i in range(top, bottom, STRIP_ROWS):
                n_rows = min(STRIP_ROWS, bottom - i)
                fault = tiles.fill(workspace, i, n_rows, j, n_columns, address(strip), group)
                if fault:
                    return fault
                for r in range(n_rows):
                    skipped = max(i + r + 1 - j, 0) if above else 0
                    if skipped < n_columns:
                        reader.read(i + r, j + skipped, strip[r, skipped:n_columns], scratch)
    keep_alive((counted_tiles, counted_reader))
    return 0


@jitable(cache=True)
def sweep(tiles: TiledGram, reader: Reader, above: bool, parallel: bool) -> None:
    """Give the reader every entry of the matrix; or, with `above`, those above the diagonal."""
    threaded = parallel and tiles.cost() * tiles.n_rows * tiles.n_columns > THREADED_COST
    height = tiles.min_task_rows()
    n_tasks = (tiles.n_rows + height - 1) // height
    job = (tiles, reader, above)
    fault = run_in_slices(_sweep_tasks, n_tasks, _FIRST_SLICE_TASKS, job, threaded)
    if fault:
        raise KernelInputError("X", fault, False)
