"""Finding the rows that are copies of others, so that a search need meet each only once.

No bound can tell copies apart, so g copies of a row would cost a search g^2 pairs. They are found
with a hash table, and linked in rising order: `next_copy[i]` is the next row that equals row i, or
-1. The first row of each such chain is its *original*. An empty `next_copy` stands for no copies.

Most data has none, so a sample is hashed first. By the birthday problem, a sample of a few times
sqrt(n) rows holds two equal ones unless the copies are too few to slow a search.

Cost: one pass over the entries if there are copies, and otherwise next to nothing.
"""

import math
from typing import Any

import numpy as np

from nbkernels._compile import borrowed, jitable, njit, overload
from nbkernels._inputs import Doubles, Integers, Rows, SparseRows, as_rows, column_at
from nbkernels._iteration import mixed

# The sample has this many times sqrt(n) rows. If a row has g copies on average, it then holds about
# 4.5 g equal pairs.
_SAMPLE_FACTOR = 3
_INDICES = np.empty(0, np.int64)  # The type of a late function's result.


@jitable(inline=True)
def _row_hash(X: Rows, i: int) -> np.uint64:
    columns, values = X.entries(i)
    total = np.uint64(0)
    for k in range(len(values)):
        bits = np.float64(values[k] + 0.0).view(np.uint64)  # The sum gives -0.0 the bits of 0.0.
        total = mixed(total + bits + np.uint64(column_at(columns, k)))
    return total


@jitable(inline=True)
def _are_equal(X: Rows, i: int, j: int) -> bool:
    columns, values = X.entries(i)
    other_columns, other_values = X.entries(j)
    if len(values) != len(other_values):
        return False
    for k in range(len(values)):
        if values[k] != other_values[k] or column_at(columns, k) != column_at(other_columns, k):
            return False
    return True


@njit(hot=False)
def _link_copies(counted_rows: Rows, one_in: int, next_copy: Integers) -> int:
    """Link the copies among a random one in `one_in` of the rows. Returns the number of links."""
    X = borrowed(counted_rows)
    # Open addressing. It is at most half full, and holds the least index so far of each row.
    table = np.empty(2 * X.count + 1, np.int64)
    table[:] = -1
    threshold = np.uint64(0xFFFFFFFFFFFFFFFF) // np.uint64(one_in)
    n_links = 0
    for i in range(X.count - 1, -1, -1):
        if mixed(np.uint64(i)) > threshold:
            continue
        slot = np.int64(_row_hash(X, i) % np.uint64(len(table)))
        while table[slot] >= 0 and not _are_equal(X, i, table[slot]):
            slot = (slot + 1) % len(table)
        next_copy[i] = table[slot]
        n_links += table[slot] >= 0
        table[slot] = i
    return n_links


def _sample_has_copies(X: Rows, one_in: int) -> bool:
    """Return whether two of a random one in `one_in` of the rows are equal.

    Python uses a set, so that data without copies compiles nothing here.
    """
    sample = np.random.default_rng(0).choice(X.count, X.count // one_in, replace=False)
    seen = set()
    for i in sample.tolist():
        columns, values = X.entries(i)
        seen.add((b"" if columns is None else columns.tobytes(), (values + 0.0).tobytes()))
    return len(seen) < len(sample)


@overload(_sample_has_copies)
def _sample_has_links(X: Any, one_in: Any) -> Any:
    return lambda X, one_in: _link_copies(X, one_in, np.empty(X.count, np.int64)) > 0


@jitable
def find_every_copy(X: Rows) -> Integers:
    """Return `next_copy` for these rows, however rare their copies are."""
    next_copy = np.empty(X.count, np.int64)
    _link_copies(X, 1, next_copy)
    return next_copy


@jitable
def find_copies(X: Rows) -> Integers:
    """Return `next_copy` for these rows. It is empty if copies are too rare to slow a search."""
    if not _sample_has_copies(X, int(math.sqrt(X.count) / _SAMPLE_FACTOR) + 1):
        return np.empty(0, np.int64)
    return find_every_copy(X)


def distinct_rows(X: Rows) -> int:
    """Count the distinct rows of X. Python only."""
    if isinstance(X, SparseRows) and not X.values.all():  # A stored zero makes no difference.
        matrix = X.matrix().copy()
        matrix.eliminate_zeros()
        X = as_rows(matrix, "X")
    return int(np.count_nonzero(find_every_copy(X) < 0))  # Each chain has one end.


# The rest runs only if there are copies, and is compiled only then.


@njit(late_returns=_INDICES)
def original_of_each(next_copy: Integers) -> Integers:
    """Return each row's original, which is the row itself if no earlier one equals it."""
    originals = np.arange(len(next_copy))
    for i, following in enumerate(next_copy):
        if following >= 0:
            originals[following] = originals[i]
    return originals


@jitable(late_returns=_INDICES)
def original_rows(next_copy: Integers) -> Integers:
    """Return the rows that are originals, in rising order."""
    return np.flatnonzero(original_of_each(next_copy) == np.arange(len(next_copy)))


@njit(late_returns=_INDICES)
def with_copies(originals: Integers, next_copy: Integers) -> Integers:
    """Return all rows, given all originals: each of those in turn, followed by its copies."""
    rows = np.empty(len(next_copy), np.int64)
    n_rows = 0
    for i in originals:
        while i >= 0:
            rows[n_rows] = i
            n_rows += 1
            i = next_copy[i]
    return rows


@njit(late_returns=np.empty(0))
def pooled_weights(weights: Doubles, next_copy: Integers) -> Doubles:
    """Return each row's weight plus those of its later copies, so that an original has them all."""
    totals = weights.copy()
    for i in range(len(next_copy) - 1, -1, -1):
        if next_copy[i] >= 0:
            totals[i] += totals[next_copy[i]]
    return totals
