"""How a Gram matrix is cut into rectangles, each of which is one task for a thread.

Tasks come in waves. No two rectangles of a wave share rows, nor, in a symmetric matrix, columns, so
the threads of a product never add to the same sum. Where the columns are cut depends on the sizes
alone, so every sum is taken in one order, whatever the number of threads.

In a general matrix, a wave is one column of rectangles. A symmetric matrix is cut into m x m
squares, and needs one of each pair (I, J) and (J, I). Wave s takes the squares (I, (I + s) mod m),
for s up to m / 2, which makes all waves but the last equally large. The waves for m = 4 are:

    0 1 2 .
    . 0 1 2
    . . 0 1
    1 . . 0

Costs are in float32 vector operations per lane, as in `TiledGram.cost`.
"""

import math
from dataclasses import dataclass
from typing import Any

from nbkernels._compile import Record, jitable, pool_size
from nbkernels.pairwise.tiled import STRIP_ROWS, TiledGram

_ALIGNMENT = 64  # A multiple of every panel's width, so that each rectangle starts on a panel.
_TASK_COST = 1e9  # The most work in one task: about 20 ms of one core.
_MOST_HEIGHT = 1024  # Taller tasks save little more reading of panels, and balance worse.
# A symmetric matrix aims at this many squares along a side, so that a wave has work for many
# threads, and few entries lie in the squares on the diagonal, which gain nothing from symmetry.
_WAVE_SIZE = 32
_LEAST_WAVE_SIZE = 4  # A small one settles for this many, to keep its squares large enough.
_ROWS_PER_UNIT_COST = 2  # Wide points are costly, and need tall tasks to repay reading the panels.
_FIRST_SLICE_TASKS = 16  # Full-sized tasks before Python first checks for Ctrl-C.
_SCALAR_CAUTION = 30  # A user's untraced code may be far slower than its estimated cost.
# Below this cost, threads save little, and may wait milliseconds for a core on which the threads of
# BLAS are still spinning.
THREADED_COST = 2e7
SMALL_ROWS = 2048  # With more rows, the general path costs little beside the work itself.


@dataclass(frozen=True)
class Schedule(Record):
    """The cut of one matrix. Its tasks are numbered wave by wave.

    Attributes:
        n_rows: The number of rows in the matrix.
        n_columns: The number of columns in the matrix.
        height: The number of rows in a rectangle, except at the bottom edge.
        width: The number of columns in a rectangle, except at the right edge.
        symmetric: Whether each square off the diagonal also stands for its transpose.
        wave_size: The number of tasks in a full wave.
        tasks: The number of tasks in all.
        first_slice: How many tasks to run before Python first checks for Ctrl-C.
        threaded: Whether to use more than one thread.
    """

    n_rows: int
    n_columns: int
    height: int
    width: int
    symmetric: bool
    wave_size: int
    tasks: int
    first_slice: int
    threaded: bool

    def rectangle(self, task: int) -> tuple[int, int, int, int]:
        """Return the top, bottom, left and right of the task's K[top:bottom, left:right]."""
        wave, block_row = divmod(task, self.wave_size)
        block_column = (block_row + wave) % self.wave_size if self.symmetric else wave
        top = block_row * self.height
        left = block_column * self.width
        bottom = min(top + self.height, self.n_rows)
        right = min(left + self.width, self.n_columns)
        return top, bottom, left, right

    def pieces(self, task: int) -> Any:
        """Return the rectangles within the task's that must be computed. Here that is all of it."""
        return (self.rectangle(task),)


@jitable
def _aligned(length: float) -> int:
    """Round the whole part of `length` up to a positive multiple of `_ALIGNMENT`."""
    return max((int(length) + _ALIGNMENT - 1) // _ALIGNMENT, 1) * _ALIGNMENT


@jitable
def schedule(tiles: TiledGram, symmetric: bool, extra_cost: float, parallel: bool) -> Schedule:
    """Cut the matrix into tasks, given that each entry costs `extra_cost` beyond its value."""
    n = tiles.n_rows
    m = tiles.n_columns
    entry_cost = tiles.cost() + extra_cost
    task_entries = _TASK_COST / entry_cost
    if not tiles.compiled().on_tiles:
        task_entries /= _SCALAR_CAUTION
    task_side = task_entries**0.5
    if symmetric:
        least_side = min(tiles.min_task_rows(), n / _LEAST_WAVE_SIZE)
        side = max(n / _WAVE_SIZE, least_side)
        height = _aligned(min(side, _MOST_HEIGHT, task_side))
        width = height
        wave_size = (n + height - 1) // height
        n_tasks = wave_size * (wave_size + 1) // 2
    else:
        wanted_height = max(_ROWS_PER_UNIT_COST * entry_cost, tiles.min_task_rows())
        tallest = min(wanted_height, _MOST_HEIGHT, max(task_side, STRIP_ROWS))
        width = _aligned(min(task_entries / tallest, m))
        # The rows are shared equally, in whole strips, among a multiple of the number of threads.
        n_threads = pool_size()
        n_shares = max(n_threads * math.ceil(n / (n_threads * tallest)), 1)
        height = max(math.ceil(n / (n_shares * STRIP_ROWS)), 1) * STRIP_ROWS
        wave_size = (n + height - 1) // height
        n_tasks = wave_size * ((m + width - 1) // width)
    first_slice = max(int(_FIRST_SLICE_TASKS * task_entries / (height * width)), 1)
    threaded = parallel and entry_cost * n * m > THREADED_COST
    return Schedule(n, m, height, width, symmetric, wave_size, n_tasks, first_slice, threaded)
