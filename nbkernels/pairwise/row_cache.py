"""Rows of a Gram matrix kept in memory, for kernels that cost far more to compute than to read.

Rows are kept whole, so they outlive any shrinking of the problem, and serve its final check too.
While there is room, every row that is asked for is kept. After that, a row displaces the least
recently used one only when the work already spent on parts of it would have paid for all of it.
"""

from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import jitable, njit, write_real
from nbkernels._inputs import Doubles, Floats, Integers, cache_bytes
from nbkernels.linalg import stored
from nbkernels.linalg.operator import GramOperator

_WORTH_KEEPING = 5.0  # Rows are kept if computing one costs this many times reading it.
_BATCH_ENTRIES = 1 << 22  # Computed at a time, on their way into the cache.
_LEAST_BATCH = 96  # Rows. Fewer would not fill the tiles.


class RowCache(NamedTuple):
    """A *slot* holds one row. Slots that are never filled take no physical memory."""

    slots: stored.Stored
    owners: Integers  # For each slot, its row; or -1.
    used_at: Integers  # For each slot, when it was last read.
    slot_of: Integers  # For each row, its slot; or -1.
    spent: Integers  # For each row, the entries computed for it since it last had a slot.


@jitable(cache=True)
def row_cache(K: GramOperator, budget: float, exact: bool) -> RowCache:
    """Make an empty cache within the budget. It has no slots if K's entries are cheap."""
    n = K.size
    in_float32 = K.has_fast_product() and not exact
    computing = 2 * K.cost()  # A row cannot use symmetry, as a product does.
    reading = stored.COST_PER_BYTE * (4 if K.has_fast_product() else 8)
    count = 0
    if computing > _WORTH_KEEPING * reading:
        count = int(min(cache_bytes(budget) / (n * (4 if in_float32 else 8)), n))
    if in_float32:
        slots = stored.stored(np.empty((count, n), np.float32))
    else:
        slots = stored.stored(np.empty((count, n), np.float64))
    return RowCache(
        slots=slots,
        owners=np.full(count, -1),
        used_at=np.zeros(count, np.int64),
        slot_of=np.full(n, -1),
        spent=np.zeros(n, np.int64),
    )


@njit
def _admit(cache: RowCache, rows: Integers, length: int) -> Integers:
    """Give slots to the rows that deserve one, and return those. `length` entries are wanted."""
    now = cache.used_at.max() + 1
    for row in rows:
        if cache.slot_of[row] >= 0:
            cache.used_at[cache.slot_of[row]] = now
    admitted = np.empty(len(rows), np.int64)
    count = 0
    for row in rows:
        if cache.slot_of[row] >= 0:
            continue
        slot = cache.used_at.argmin()
        owner = cache.owners[slot]
        if owner >= 0:
            has_paid = cache.spent[row] >= len(cache.spent)
            if cache.used_at[slot] == now or not has_paid:
                cache.spent[row] += length
                continue
            cache.slot_of[owner] = -1
        cache.owners[slot] = row
        cache.used_at[slot] = now
        cache.slot_of[row] = slot
        cache.spent[row] = 0
        admitted[count] = row
        count += 1
    return admitted[:count]


@njit
def _copy_into(slots: stored.Stored, places: Integers, rows: Floats) -> None:
    for k in range(len(places)):
        start = slots.place(places[k], 0)
        for j in range(rows.shape[1]):
            write_real(start + j * rows.itemsize, rows.itemsize, rows[k, j])


@jitable
def _fill_slots(cache: RowCache, K: GramOperator, rows: Integers, dtype: Any) -> None:
    height = max(_BATCH_ENTRIES // K.size, _LEAST_BATCH)
    batch = np.empty((min(height, len(rows)), K.size), dtype)
    for top in range(0, len(rows), height):
        part = rows[top : top + height]
        K.fill_rows(part, batch[: len(part)])
        _copy_into(cache.slots, cache.slot_of[part], batch)


@jitable(cache=True)
def multiply_cached_columns(
    cache: RowCache,
    whole: GramOperator,
    part: GramOperator,
    within: Integers,
    weights: Doubles,
    columns: Integers,
    exact: bool,
    parallel: bool,
) -> Doubles:
    """`part.multiply_columns`, through the cache of `whole`. `part` is its rows `within`."""
    if len(cache.owners) == 0:
        return part.multiply_columns(columns, weights, exact)
    rows = within[columns]  # The matrix is symmetric, so its rows serve as its columns.
    admitted = _admit(cache, rows, part.size)
    if cache.slots.itemsize == 4:
        _fill_slots(cache, whole, admitted, np.float32)
    else:
        _fill_slots(cache, whole, admitted, np.float64)
    slots = cache.slot_of[rows]
    hits = np.flatnonzero(slots >= 0)
    misses = np.flatnonzero(slots < 0)
    product = stored.combine_rows(cache.slots, slots[hits], weights[hits], parallel)[within]
    if len(misses):
        product += part.multiply_columns(columns[misses], weights[misses], exact)
    return product
