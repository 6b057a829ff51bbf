"""Sparse rows on only the columns that they use, so that their cost does not follow their width.

Hashed features have millions of columns, nearly all of them empty. Numbering the others from 0, in
the order in which they appear, makes the rows *compact*. `used[k]` is then the true column behind
the compact column k. More rows can be added to a numbering, and any new columns go at its end.

A result with a number for every column, such as linear weights, is an ordinary dense array. Its
zeros are never written, so the system gives them no memory.

Cost: one look-up in a hash table for each entry.
"""

import contextlib
import math
import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile import by_type, is_a, jitable, njit
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.rows import Rows, SparseRows

_NARROW = 4096  # Buffers of this many columns take microseconds to clear, and stay in the cache.
# Buffers as wide as the rows are cleared for every product. With this many entries for each column,
# that is lost in the work on the entries.
_ENTRIES_PER_COLUMN = 4
_LOOK_UP_COST = 16  # Numbering an entry takes as long as clearing this many doubles.
_PAGE_DOUBLES = mmap.PAGESIZE // 8
_HUGE_PAGE_DOUBLES = 1 << 18
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it only from 3.13 on.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # For Fibonacci hashing: 2^64 over the golden ratio.


@by_type
def is_wide(X: Any) -> Callable[..., bool]:
    """Return whether these are sparse rows with so many columns that they should be compacted."""
    if is_a(X, SparseRows):
        return lambda X: X.width > max(_NARROW, len(X.values) // _ENTRIES_PER_COLUMN)
    return lambda X: False


@jitable(inline=True)
def _slot_of(column: int, table: NDArray[np.int32], used: Integers, bits: int) -> int:
    """Return the slot of `table` that holds a column's number, or else the empty one for it."""
    slot = np.int64(np.uint64(column) * _GOLDEN >> np.uint64(64 - bits))
    while table[slot] >= 0 and used[table[slot]] != column:
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)


@njit(late_returns=(np.empty(0, np.int32), np.empty(0, np.int64)))
def _number_columns(
    X: SparseRows, chosen: Integers, earlier: Integers
) -> tuple[NDArray[np.int32], Integers]:
    """Return the compact column of each entry in the chosen rows, and the extended `earlier`."""
    most_columns = len(earlier)
    for i in chosen:
        most_columns += X.ends[i + 1] - X.ends[i]
    most_columns = min(most_columns, X.width)
    bits = 1
    while 1 << bits < 2 * most_columns:  # Linear probing needs a table that is at most half full.
        bits += 1
    table = np.full(1 << bits, -1, np.int32)
    used = np.empty(most_columns, np.int64)
    for number, column in enumerate(earlier):
        table[_slot_of(column, table, used, bits)] = number
        used[number] = column
    n_used = len(earlier)

    columns = np.zeros(len(X.columns), np.int32)
    for i in chosen:
        for entry in range(X.ends[i], X.ends[i + 1]):
            slot = _slot_of(int(X.columns[entry]), table, used, bits)
            if table[slot] < 0:
                table[slot] = n_used
                used[n_used] = X.columns[entry]
                n_used += 1
            columns[entry] = table[slot]
    return columns, used[:n_used].copy()


@jitable
def compacted_after(
    X: SparseRows, chosen: Integers, earlier: Integers
) -> tuple[SparseRows, Integers]:
    """Return X with the chosen rows compact, and `used`, which starts with the `earlier` columns.

    The rows keep their indices, and those that are not chosen must not be read.
    """
    columns, used = _number_columns(X, chosen, earlier)
    return SparseRows(X.values, columns, X.ends, X.count, len(used)), used


@jitable
def compacted(X: SparseRows) -> tuple[SparseRows, Integers]:
    """Return X with all its rows compact, and `used`."""
    first_column = np.zeros(1, np.int64)  # Rows must have a column, even if they have no entry.
    return compacted_after(X, np.arange(X.count), first_column)


@by_type
def compact_if_wide(X: Any) -> Callable[..., Rows]:
    """Return rows with the distances and dot products of X, which are compact if it is wide."""
    if is_a(X, SparseRows):
        return lambda X: compacted(X)[0] if is_wide(X) else X
    return lambda X: X


@by_type
def with_shared_columns(Y: Any, X: Any) -> Callable[..., tuple[Rows, Rows]]:
    """Return Y and X with one compact numbering, if that costs less than clearing a dense row."""
    if is_a(Y, SparseRows) and is_a(X, SparseRows):
        return _numbered_together
    return lambda Y, X: (Y, X)


def _numbered_together(Y: SparseRows, X: SparseRows) -> tuple[SparseRows, SparseRows]:
    if Y.width <= max(_NARROW, _LOOK_UP_COST * (len(Y.values) + len(X.values))):
        return Y, X
    compact_Y, used = compacted(Y)
    compact_X, _ = compacted_after(X, np.arange(X.count), used)
    return with_width(compact_Y, compact_X.width), compact_X


@jitable
def with_width(X: SparseRows, width: int) -> SparseRows:
    """Return the same rows, with empty columns added to make up this width."""
    return SparseRows(X.values, X.columns, X.ends, X.count, width)


def _untouched_zeros(shape: list[int]) -> Doubles:
    """Return zeros that take memory only in the pages that are written.

    `np.zeros` asks for huge pages, of which a few thousand scattered entries would touch every one.
    """
    if sys.platform != "linux":
        return np.zeros(shape)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    try:
        pages = mmap.mmap(-1, 8 * math.prod(shape), flags)
    except OSError:  # The address space is limited, and NumPy's `MemoryError` will say so.
        return np.zeros(shape)
    with contextlib.suppress(OSError):  # A system without huge pages refuses the advice.
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(shape, np.float64, buffer=pages)


def on_all_columns(values: Doubles, used: Integers, width: int, axis: int) -> Doubles:
    """Spread an axis of compact columns over the true ones, with zeros between. Python only."""
    shape = list(values.shape)
    shape[axis] = width
    is_mostly_unwritten = width > max(_HUGE_PAGE_DOUBLES, _PAGE_DOUBLES * len(used))
    spread = _untouched_zeros(shape) if is_mostly_unwritten else np.zeros(shape)
    np.moveaxis(spread, axis, 0)[used] = np.moveaxis(values, axis, 0)
    return spread
