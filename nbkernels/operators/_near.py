"""The tiles, run only where points are near: for a band, for a sparse matrix, or for a product.

The blocks' rows and columns are sorted as their cells are.
"""

from typing import Any

import numpy as np

from nbkernels._compile.faults import KernelInputError
from nbkernels._compile.options import jitable, shared
from nbkernels._compile.pointers import address, call
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.slices import run_in_slices
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.memory import require_budget
from nbkernels._inputs.rows import SparseRows
from nbkernels.operators._cells import Cells
from nbkernels.operators._dense import DenseBlocks

_STRIP = 12
_ROWS_PER_TASK = 240


@jitable
def _for_all_rows(tasks: Any, count: int, job: Any, parallel: bool) -> None:
    fault = run_in_slices(tasks, -(-count // _ROWS_PER_TASK), 16, job, parallel)
    if fault:
        raise KernelInputError("X", fault, False)


@worker
def _band_tasks(queue: Queue, shared_blocks: DenseBlocks, band: Doubles) -> int:
    blocks, (n, width) = borrowed(shared_blocks), band.shape
    strip = np.empty((_STRIP, blocks.group()))
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, n), _STRIP):
            rows, j = min(_STRIP, n - i), i
            last = min(i + rows + width - 1, n)
            while j < last:
                fault, skipped, columns = blocks.fill_run(i, rows, j, last, strip)
                if fault:
                    return fault
                for r in range(rows):
                    for k in range(max(j - i - r, 0), min(j + columns - i - r, width)):
                        band[i + r, k] = strip[r, skipped + i + r + k - j]
                j += columns
    return 0


@shared
def band_of(blocks: DenseBlocks, width: int, parallel: bool) -> Doubles:
    """The matrix whose entry [j, k] is that of the blocks at [j, j + k]."""
    band = np.zeros((blocks.n_rows, width))
    _for_all_rows(_band_tasks, blocks.n_rows, (blocks, band), parallel)
    return band


@worker
def _sparse_tasks(
    queue: Queue,
    shared_blocks: DenseBlocks,
    shared_cells: Cells,
    ends: Integers,
    places: Any,
    values: Doubles,
) -> int:
    """Advance each row's end past its non-zeros. They are also written, if there is room."""
    blocks, cells = borrowed(shared_blocks), borrowed(shared_cells)
    strip, runs = np.empty((_STRIP, blocks.group())), np.empty((10, 2), np.int64)
    found = np.empty(strip.shape[1] + 1, np.int64)
    for task in queue:
        i, stop = task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, blocks.n_rows)
        cell = cells.cell_of(i)
        while i < stop:
            rows = min(_STRIP, stop - i, cells.starts[cell + 1] - i)
            for run in range(cells.runs_near(cells.keys[cell], runs)):
                j, last = runs[run, 0], runs[run, 1]
                while j < last:
                    fault, skipped, columns = blocks.fill_run(i, rows, j, last, strip)
                    if fault:
                        return fault
                    for r in range(rows):
                        count, end = 0, ends[i + r]
                        for k in range(columns):  # Without a branch, which would be a coin's toss.
                            found[count] = k
                            count += strip[r, skipped + k] != 0
                        for k in range(count if len(values) else 0):
                            places[end + k] = j + found[k]
                            values[end + k] = strip[r, skipped + found[k]]
                        ends[i + r] = end + count
                    j += columns
            i += rows
            cell += i == cells.starts[cell + 1]
    return 0


@shared
def nonzeros_of(blocks: DenseBlocks, cells: Cells, budget: float, parallel: bool) -> SparseRows:
    """The blocks' non-zeros, which must all be between neighbouring cells."""
    n, ends = blocks.n_rows, np.zeros(blocks.n_rows + 1, np.int64)
    counting = blocks, cells, ends[1:], np.empty(0, np.int32), np.empty(0)
    _for_all_rows(_sparse_tasks, n, counting, parallel)
    ends = np.cumsum(ends)
    require_budget(12.0 * ends[-1], budget, "The sparse Gram matrix")
    places, values = np.empty(ends[-1], np.int32), np.empty(ends[-1])
    _for_all_rows(_sparse_tasks, n, (blocks, cells, ends[:-1].copy(), places, values), parallel)
    return SparseRows(values, places, ends, n, n)


@worker
def _product_tasks(
    queue: Queue,
    shared_blocks: DenseBlocks,
    shared_sources: Cells,
    shared_targets: Cells,
    wanted: Any,
    v: Doubles,
    out: Doubles,
) -> int:
    blocks, sources, cells = (
        borrowed(shared_blocks),
        borrowed(shared_sources),
        borrowed(shared_targets),
    )
    strip, runs = np.empty((_STRIP, blocks.group())), np.empty((10, 2), np.int64)
    forward = blocks.program().blocks.forward
    for task in queue:
        i, stop = task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, blocks.n_rows)
        cell = cells.cell_of(i)
        while i < stop:
            rows = min(_STRIP, stop - i, cells.starts[cell + 1] - i)
            for run in range(sources.runs_near(cells.keys[cell], runs) if wanted[cell] else 0):
                j, last = runs[run, 0], runs[run, 1]
                while j < last:
                    _, skipped, columns = blocks.fill_run(i, rows, j, last, strip)
                    block = address(strip) + 8 * skipped, strip.shape[1], rows, columns
                    call(forward, block + (address(v) + 8 * j, address(out) + 8 * i, 0, 0))
                    j += columns
            i += rows
            cell += i == cells.starts[cell + 1]
    return 0


@jitable
def add_near_product(
    blocks: DenseBlocks,
    sources: Cells,
    targets: Cells,
    wanted: Any,
    v: Doubles,
    out: Doubles,
    parallel: bool,
) -> None:
    """To each target in a wanted cell, add the terms of `blocks @ v` from the sources around it."""
    job = blocks, sources, targets, wanted, v, out
    _for_all_rows(_product_tasks, blocks.n_rows, job, parallel)
