"""One pass over float64 blocks, which hands each run of a row to a `Reader` while it is cached."""

import numpy as np

from nbkernels._compile.faults import KernelInputError
from nbkernels._compile.options import shared
from nbkernels._compile.pointers import address, keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record
from nbkernels._compile.slices import run_in_slices
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Doubles
from nbkernels.operators._blocks import Blocks

STRIP = 12  # A multiple of the rows of every tile.
THREADED_COST = 1e6


class Reader(Record):
    """One thread has all of a row, and meets its runs in order."""

    def read(self, i: int, j: int, values: Doubles, scratch: Doubles) -> None:
        """Take row i's values from column j on. It may overwrite them, and `scratch`."""
        raise TypeError(f"{type(self).__name__} reads nothing")


@worker
def _tasks(queue: Queue, counted: tuple[Blocks, Reader], above: bool) -> int:
    blocks, reader = borrowed(counted[0]), borrowed(counted[1])
    workspace, group, height = blocks.workspace(), blocks.group(), blocks.least_height()
    strip, scratch = np.empty((STRIP, group)), np.empty(group)
    for task in queue:
        top, bottom = task * height, min((task + 1) * height, blocks.n_rows)
        for j in range(top // group * group if above else 0, blocks.n_columns, group):
            columns = min(group, blocks.n_columns - j)
            blocks.select(workspace, j, columns)
            for i in range(top, bottom, STRIP):
                rows = min(STRIP, bottom - i)
                fault = blocks.fill(workspace, i, rows, j, columns, address(strip), group)
                if fault:
                    return fault
                for r in range(rows):
                    skipped = max(i + r + 1 - j, 0) if above else 0
                    if skipped < columns:
                        reader.read(i + r, j + skipped, strip[r, skipped:columns], scratch)
    keep_alive(counted)
    return 0


@shared
def sweep(blocks: Blocks, reader: Reader, above: bool, parallel: bool) -> None:
    """Read every entry; or, with `above`, those above the diagonal."""
    threaded = parallel and blocks.cost() * blocks.n_rows * blocks.n_columns > THREADED_COST
    count = -(-blocks.n_rows // blocks.least_height())
    fault = run_in_slices(_tasks, count, 8, ((blocks, reader), above), threaded)
    if fault:
        raise KernelInputError("X", fault, False)
