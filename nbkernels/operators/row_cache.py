"""Rows of a Gram matrix kept in memory, for kernels that cost far more to compute than to read.

Rows are kept whole, so they outlive any shrinking and serve the final check too. While there is
room, every row asked for is kept. After that a row displaces the least recently used one only when
the work already spent on it would have paid for computing it whole.
"""

from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.pointers import write_real
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.memory import cache_bytes
from nbkernels.linalg import stored
from nbkernels.linalg.interface import Operator

_WORTH_KEEPING = 5.0  # Rows are kept if computing one costs this many times reading it.
_BATCH_ENTRIES = 1 << 22


class RowCache(NamedTuple):
    """Slots that are never filled take no physical memory."""

    slots: stored.Stored
    owners: Integers  # For each slot its row, or -1,
    used_at: Integers  # and when it was last read.
    slot_of: Integers  # For each row its slot, or -1,
    spent: Integers  # and the entries computed for it since it last had one.


@shared
def row_cache(K: Operator, budget: float, exact: bool) -> RowCache:
    """An empty cache within the budget. It has no slots if K's entries are cheap."""
    n, single = K.size, K.op_has_fast_product() and not exact
    worth = 2 * K.op_cost() > _WORTH_KEEPING * stored.COST_PER_BYTE * (
        4 if K.op_has_fast_product() else 8
    )
    count = int(min(cache_bytes(budget) / (n * (4 if single else 8)), n)) if worth else 0
    if single:
        slots = stored.stored(np.empty((count, n), np.float32))
    else:
        slots = stored.stored(np.empty((count, n), np.float64))
    per_slot = np.full(count, -1), np.zeros(count, np.int64)
    return RowCache(slots, per_slot[0], per_slot[1], np.full(n, -1), np.zeros(n, np.int64))


@jit
def _admit(cache: RowCache, rows: Integers, length: int) -> Integers:
    """Give slots to the rows that deserve them, and return those rows."""
    now, admitted, count = cache.used_at.max() + 1, np.empty(len(rows), np.int64), 0
    for row in rows:
        if cache.slot_of[row] >= 0:
            cache.used_at[cache.slot_of[row]] = now
    for row in rows:
        if cache.slot_of[row] < 0:
            slot = cache.used_at.argmin()
            owner = cache.owners[slot]
            if owner >= 0 and (cache.used_at[slot] == now or cache.spent[row] < len(cache.spent)):
                cache.spent[row] += length
                continue
            if owner >= 0:
                cache.slot_of[owner] = -1
            cache.owners[slot], cache.used_at[slot] = row, now
            cache.slot_of[row], cache.spent[row] = slot, 0
            admitted[count], count = row, count + 1
    return admitted[:count]


@jit
def _keep(slots: stored.Stored, places: Integers, rows: Floats) -> None:
    for k in range(len(places)):
        start = slots.place(places[k], 0)
        for j in range(rows.shape[1]):
            write_real(start + j * rows.itemsize, rows.itemsize, rows[k, j])


@jitable
def _compute(cache: RowCache, K: Operator, rows: Integers, dtype: Any, parallel: bool) -> None:
    height = max(_BATCH_ENTRIES // K.size, 96)
    batch = np.empty((min(height, len(rows)), K.size), dtype)
    for top in range(0, len(rows), height):
        part = rows[top : top + height]
        K.op_rows(part, batch[: len(part)], parallel)
        _keep(cache.slots, cache.slot_of[part], batch)


@shared
def cached_partial(
    cache: RowCache,
    whole: Operator,
    part: Operator,
    within: Integers,
    weights: Doubles,
    chosen: Integers,
    exact: bool,
    parallel: bool,
) -> Doubles:
    """`part.op_partial`, where `part` is the rows `within` of `whole`, whose rows are cached."""
    if len(cache.owners) == 0:
        return part.op_partial(chosen, weights, exact, parallel)
    rows = within[chosen]
    if cache.slots.itemsize == 4:
        _compute(cache, whole, _admit(cache, rows, part.size), np.float32, parallel)
    else:
        _compute(cache, whole, _admit(cache, rows, part.size), np.float64, parallel)
    slots = cache.slot_of[rows]
    hits, misses = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
    product = stored.combine_rows(cache.slots, slots[hits], weights[hits], parallel)[within]
    if len(misses):
        product += part.op_partial(chosen[misses], weights[misses], exact, parallel)
    return product
