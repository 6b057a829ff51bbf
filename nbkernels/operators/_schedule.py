"""How a Gram matrix is cut into rectangles for the threads.

Rectangles come in waves. No two of a wave share rows, nor, in a symmetric matrix, columns, so
threads never add to the same sum. Where columns are cut depends on sizes alone, so every sum is
taken in one order, whatever the number of threads.

A symmetric matrix of m x m squares needs one of each pair (I, J) and (J, I). Wave s takes the
squares (I, I + s mod m), for s up to m / 2, which makes all waves but the last equally large.
"""

import math
from dataclasses import dataclass

from nbkernels._compile.options import jitable
from nbkernels._compile.records import Record
from nbkernels._compile.threads import pool_size
from nbkernels.operators._blocks import Blocks

_ALIGNMENT = 64  # A multiple of every panel's width.
_TILE_ROWS = 12  # A multiple of every tile's height.
_TASK_COST = 1e9  # About 20 ms of one core.
_SLICE_TASKS = 16
_SCALAR_CAUTION = 30  # A user's untraced code may be far slower than it looks.
# Below this, threads save little, and may wait milliseconds for a core on which BLAS's still spin.
_THREADED_COST = 2e7


@dataclass(frozen=True)
class Schedule(Record):
    """Tasks are numbered wave by wave."""

    n_rows: int
    n_columns: int
    height: int
    span: int
    symmetric: bool
    wave: int  # Tasks in a wave.
    tasks: int
    slice: int  # Tasks for the first call from Python.
    threaded: bool

    def rectangle(self, task: int) -> tuple[int, int, int, int]:
        """The top, bottom, left and right of a task."""
        shift, row = divmod(task, self.wave)
        column = (row + shift) % self.wave if self.symmetric else shift
        top, left = row * self.height, column * self.span
        return top, min(top + self.height, self.n_rows), left, min(left + self.span, self.n_columns)


@jitable
def _aligned(length: float) -> int:
    return max(-(-int(length) // _ALIGNMENT), 1) * _ALIGNMENT


@jitable
def schedule(blocks: Blocks, symmetric: bool, extra_cost: float, parallel: bool) -> Schedule:
    """The cut for these blocks, when each entry costs `extra_cost` beyond its kernel value."""
    n, m, cost = blocks.n_rows, blocks.n_columns, blocks.cost() + extra_cost
    entries = _TASK_COST / cost / (1 if blocks.program().on_tiles else _SCALAR_CAUTION)
    if symmetric:
        height = span = _aligned(
            min(max(n / 32, min(blocks.least_height(), n / 4)), 1024, entries**0.5)
        )
        wave = -(-n // height)
        tasks = wave * (wave + 1) // 2
    else:
        # Wide points need tall tasks, to pay for reading their panels.
        tallest = min(max(2 * cost, blocks.least_height()), 1024, max(entries**0.5, _TILE_ROWS))
        span, threads = _aligned(min(entries / tallest, m)), pool_size()
        shares = threads * math.ceil(n / (threads * tallest)) or 1
        height = max(math.ceil(n / (shares * _TILE_ROWS)), 1) * _TILE_ROWS
        wave = -(-n // height)
        tasks = wave * -(-m // span)
    per_slice = max(int(_SLICE_TASKS * entries / (height * span)), 1)
    threaded = parallel and cost * n * m > _THREADED_COST
    return Schedule(n, m, height, span, symmetric, wave, tasks, per_slice, threaded)
