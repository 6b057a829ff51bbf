"""Kernel values between near points only: as a band, as a sparse matrix, or within a product.

The rows and the columns of the tiles must be sorted already: along a line for a band, and otherwise
in the order of their `Cells`. Each worker computes a *strip* at a time, which is a few rows against
a run of columns.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels._compile import (
    KernelInputError,
    Queue,
    address,
    borrowed,
    call,
    jitable,
    run_in_slices,
    worker,
)
from nbkernels._inputs import Doubles, Integers, SparseRows, require_budget
from nbkernels.structured._cells import MOST_RUNS, Cells

if TYPE_CHECKING:
    from nbkernels.pairwise.dense_tiles import DenseTiledGram

# More rows in a strip would share each load of its columns better, but overshoot a band further.
_STRIP_ROWS = 12
_ROWS_PER_TASK = 20 * _STRIP_ROWS  # Enough to outweigh the drawing of a task.
_FIRST_SLICE = 16  # Tasks before Python's first chance to answer Ctrl-C.


@jitable
def _run_on_all_rows(tasks: Any, n_rows: int, job: Any, parallel: bool) -> None:
    """Have a worker go through so many rows, and raise any fault that it meets."""
    fault = run_in_slices(tasks, -(-n_rows // _ROWS_PER_TASK), _FIRST_SLICE, job, parallel)
    if fault:
        raise KernelInputError("X", fault, False)


@worker
def _band_tasks(queue: Queue, shared_tiles: DenseTiledGram, band: Doubles) -> int:
    tiles = borrowed(shared_tiles)
    n, width = band.shape
    strip = np.empty((_STRIP_ROWS, tiles.group()))
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, n), _STRIP_ROWS):
            rows = min(_STRIP_ROWS, n - i)
            j = i
            end = min(i + rows + width - 1, n)
            while j < end:
                fault, skipped, columns = tiles.fill_run(i, rows, j, end, strip)
                if fault:
                    return fault
                for r in range(rows):
                    lag = j - (i + r)  # The diagonal on which column j meets this row.
                    for k in range(max(lag, 0), min(lag + columns, width)):
                        band[i + r, k] = strip[r, skipped + k - lag]
                j += columns
    return 0


@jitable(cache=True)
def band_of(tiles: DenseTiledGram, width: int, parallel: bool) -> Doubles:
    """Return the n x width array whose entry [i, k] is K[i, i + k], or 0 beyond K's edge."""
    band = np.zeros((tiles.n_rows, width))
    _run_on_all_rows(_band_tasks, tiles.n_rows, (tiles, band), parallel)
    return band


@worker
def _sparse_tasks(
    queue: Queue,
    shared_tiles: DenseTiledGram,
    shared_cells: Cells,
    ends: Integers,
    indices: Any,
    values: Doubles,
) -> int:
    """Append each row's non-zeros at its entry of `ends`, and advance that past them.

    If `values` is empty, nothing is written, and so `ends` only counts.
    """
    tiles = borrowed(shared_tiles)
    cells = borrowed(shared_cells)
    is_writing = len(values) > 0
    strip = np.empty((_STRIP_ROWS, tiles.group()))
    runs = np.empty((MOST_RUNS, 2), np.int64)
    nonzeros = np.empty(strip.shape[1] + 1, np.int64)
    for task in queue:
        i = task * _ROWS_PER_TASK
        stop = min(i + _ROWS_PER_TASK, tiles.n_rows)
        cell = cells.cell_of(i)
        while i < stop:
            rows = min(_STRIP_ROWS, stop - i, cells.starts[cell + 1] - i)  # All in one cell.
            for run in range(cells.runs_near(cells.keys[cell], runs)):
                j = runs[run, 0]
                run_end = runs[run, 1]
                while j < run_end:
                    fault, skipped, columns = tiles.fill_run(i, rows, j, run_end, strip)
                    if fault:
                        return fault
                    for r in range(rows):
                        count = 0
                        for k in range(columns):  # With no branch, which could not be predicted.
                            nonzeros[count] = k
                            count += strip[r, skipped + k] != 0
                        end = ends[i + r]
                        if is_writing:
                            for k in range(count):
                                indices[end + k] = j + nonzeros[k]
                                values[end + k] = strip[r, skipped + nonzeros[k]]
                        ends[i + r] = end + count
                    j += columns
            i += rows
            if i == cells.starts[cell + 1]:
                cell += 1
    return 0


@jitable(cache=True)
def nonzeros_of(tiles: DenseTiledGram, cells: Cells, budget: float, parallel: bool) -> SparseRows:
    """Return K as sparse rows. It must be 0 between points whose cells are not adjacent.

    The entries are computed twice: once to count them, and once to store them in just that room.
    """
    n = tiles.n_rows
    counts = np.zeros(n + 1, np.int64)
    counting = (tiles, cells, counts[1:], np.empty(0, np.int32), np.empty(0))
    _run_on_all_rows(_sparse_tasks, n, counting, parallel)

    starts = np.cumsum(counts)
    require_budget(12.0 * starts[-1], budget, "The sparse Gram matrix")
    indices = np.empty(starts[-1], np.int32)
    values = np.empty(starts[-1])
    writing = (tiles, cells, starts[:-1].copy(), indices, values)
    _run_on_all_rows(_sparse_tasks, n, writing, parallel)
    return SparseRows(values, indices, starts, n, n)


@worker
def _product_tasks(
    queue: Queue,
    shared_tiles: DenseTiledGram,
    shared_sources: Cells,
    shared_targets: Cells,
    is_wanted: Any,
    v: Doubles,
    out: Doubles,
) -> int:
    tiles = borrowed(shared_tiles)
    sources = borrowed(shared_sources)
    targets = borrowed(shared_targets)
    strip = np.empty((_STRIP_ROWS, tiles.group()))
    runs = np.empty((MOST_RUNS, 2), np.int64)
    add_block_product = tiles.compiled().blocks.forward
    for task in queue:
        i = task * _ROWS_PER_TASK
        stop = min(i + _ROWS_PER_TASK, tiles.n_rows)
        cell = targets.cell_of(i)
        while i < stop:
            rows = min(_STRIP_ROWS, stop - i, targets.starts[cell + 1] - i)  # All in one cell.
            n_runs = sources.runs_near(targets.keys[cell], runs) if is_wanted[cell] else 0
            for run in range(n_runs):
                j = runs[run, 0]
                run_end = runs[run, 1]
                while j < run_end:
                    _, skipped, columns = tiles.fill_run(i, rows, j, run_end, strip)
                    # out[i:] += block @ v[j:]. The zeros stand for the transpose's two vectors.
                    block = (address(strip) + 8 * skipped, strip.shape[1], rows, columns)
                    vectors = (address(v) + 8 * j, address(out) + 8 * i, 0, 0)
                    call(add_block_product, block + vectors)
                    j += columns
            i += rows
            if i == targets.starts[cell + 1]:
                cell += 1
    return 0


@jitable
def add_near_product(
    tiles: DenseTiledGram,
    sources: Cells,
    targets: Cells,
    is_wanted: Any,
    v: Doubles,
    out: Doubles,
    parallel: bool,
) -> None:
    """Add to `out` the terms of K @ v that join a target to the sources in and around its cell.

    `is_wanted` has a flag for each cell of targets, and the other cells are skipped. The kernel
    must be one that has no faults, as RBF is.
    """
    job = (tiles, sources, targets, is_wanted, v, out)
    _run_on_all_rows(_product_tasks, tiles.n_rows, job, parallel)
