"""Locality-sensitive hashing: approximate nearest neighbours, from rows that share a bucket.

A hash of x is the sign of a . x for the cosine (Charikar, 2002). For a distance it is
floor(a . x / width + b), with b uniform and a drawn from a p-stable law: Gaussian for the Euclidean
distance, and Cauchy for the Manhattan one (Datar, Immorlica, Indyk and Mirrokni, 2004). A table's
bucket depends on several hashes. A query's candidates are the rows in its own bucket of each table,
and it ranks them by their exact distances. Of equal rows, the tables hold only the first, from
which a query reaches as many of the others as it needs (`pairwise/copies.py`).

If one hash agrees on a pair with the probability p, then L tables of h hashes find that pair with
the probability 1 - (1 - p^h)^L. From this and a sample of the distances, `fit_lsh` chooses the
cheapest L, h and width that should reach the recall.

Very wide sparse rows have too many columns to draw an entry of a for each. So a hash of its number
sends each column to one of fewer entries, which changes distances little (Weinberger and others,
2009). Candidates are still ranked on the true columns.

Cost: d operations for each hash and each candidate; about 10 bytes for each row and table.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from numpy.typing import NDArray

from nbkernels._compile import (
    PYTHON_ONLY,
    InputError,
    Queue,
    Record,
    add_in_any_order,
    borrowed,
    by_type,
    is_a,
    jitable,
    njit,
    run_in_slices,
    worker,
)
from nbkernels._inputs import (
    Doubles,
    Fitted,
    Integers,
    Rows,
    SparseRows,
    as_rows,
    by_name,
    check_integer,
    check_positive,
    column_at,
    fits_table,
    is_wide,
    require_memory,
    row_dot,
    with_shared_columns,
)
from nbkernels._iteration import mixed, new_stream, uniforms
from nbkernels.kernels.cosine import Cosine
from nbkernels.kernels.distances import PlainDistance
from nbkernels.neighbors.index import Neighbors, no_neighbors, one_row
from nbkernels.neighbors.nearest import NearestPoints, new_heaps, offer, sort_heaps
from nbkernels.pairwise.copies import find_copies, original_rows
from nbkernels.pairwise.gram import gram

Int32s = NDArray[np.int32]

# A metric is known by its `power`. Candidates are ranked by their gap, which is 1 - cos for the
# cosine, and otherwise sum |x - y| ** power.
_COSINE = 0
_MANHATTAN = 1
_EUCLIDEAN = 2

_ROWS_PER_TASK = 64  # Enough to outweigh taking a task, and few enough to share the work evenly.
# Tasks before Python first checks for Ctrl-C. A query takes far longer than hashing a row.
_FIRST_HASH_TASKS = 64
_FIRST_QUERY_TASKS = 8
_PREFETCH_AHEAD = 8  # Candidates lie scattered in memory, so each is requested this many early.
_MOST_SQUARED_NORM = 1e300  # It leaves room for the squared distance between two rows.
_TINY = 1e-300  # Stands in for a divisor of zero.

# The entries of a direction, if columns share them: at least this many, and this many for each
# non-zero of a row. Few of a pair's non-zeros then meet in one entry.
_LEAST_SHARED_ENTRIES = 4096
_SHARED_ENTRIES_PER_NONZERO = 64

# The sample for tuning. A larger one estimates the recall and the cost better, and takes longer.
_SAMPLE_QUERIES = 256  # Rows whose distances to all rows are measured.
_NEAR_QUANTILES = 512  # The most that are kept of their distances to their k nearest.
_FAR_QUERIES = 32  # Those of the rows whose other distances are kept too,
_FAR_RANKS = 48  # at so many ranks, in geometric progression.
_BAND_ENTRIES = 1 << 24  # Distances in memory at a time, in bands of a multiple of
_BAND_GROUP = 4  # this many rows.

# The shapes that tuning tries.
_MOST_TABLES = 128  # This bounds the memory.
_MOST_HASHES = 32
_WIDTH_FACTORS = np.geomspace(1, 32, 11)  # Of a typical distance to a near neighbour.

# What the parts of a query cost, where reading one coordinate of a candidate costs 1.
_LOOKUP_COST = 300.0  # A bucket, which is seldom in cache.
_CANDIDATE_COST = 60.0  # A candidate, besides its coordinates.
_HASH_COST = 30.0  # A hash, besides its coordinates,
_HASH_SPEEDUP = 4  # though hashing as a whole is this much faster, since it reads in order.


@jitable
def _power_of(metric: str) -> int:
    """Check the name of a metric, and return its power."""
    if metric == "euclidean":
        return _EUCLIDEAN
    if metric == "manhattan":
        return _MANHATTAN
    if metric == "cosine":
        return _COSINE
    raise InputError("metric must be euclidean, manhattan or cosine, not {!r}", metric)


@njit
def _checked_norms(X: Rows) -> Doubles:
    """Return the Euclidean norm of each row, or raise if distances could overflow."""
    rows = borrowed(X)
    squares = np.zeros(X.count)
    for i in range(X.count):
        for value in rows.entries(i)[1]:
            squares[i] += np.float64(value) ** 2
    if X.count > 0 and not squares.max() < _MOST_SQUARED_NORM:
        raise InputError("X has a row whose squared length overflows: scale its columns")
    return np.sqrt(squares)


# Hashing.


@dataclass(frozen=True, eq=False)
class _Hashes(Record):
    """The hash functions of all tables.

    Attributes:
        power: That of the metric.
        directions: A column a / width for each hash, with those of one table side by side. It
            has a row for each column of the data, or fewer if the columns share them.
        offsets: b, with a row for each table and a column for each of its hashes.
        n_buckets: The number in each table, which is a power of 2.
    """

    power: int
    directions: Doubles
    offsets: Doubles
    n_buckets: int


@jitable
def _direction_length(X: Rows) -> int:
    """Return the number of entries to draw for each hash."""
    if not is_wide(X):
        return X.width
    enough = max(_LEAST_SHARED_ENTRIES, int(_SHARED_ENTRIES_PER_NONZERO * X.entries_per_row()))
    return min(X.width, enough)


@jitable
def _draw_hashes(
    X: Rows, power: int, n_tables: int, n_hashes: int, width: float, seed: int
) -> tuple[Doubles, Doubles]:
    """Return random `directions` and `offsets`, for rows like these."""
    d = _direction_length(X)
    count = n_tables * n_hashes
    n_bytes = 32.0 * d * count  # The directions, and the temporary arrays of the draw.
    require_memory(n_bytes, "The hashes' directions", "Project X first, with fit_jl.")
    stream = new_stream(seed)
    angles = math.pi * uniforms(stream, d * count)
    if power == _MANHATTAN:
        draws = np.tan(angles)  # Cauchy.
    else:  # Gaussian, by the transform of Box and Muller.
        draws = np.sqrt(-2 * np.log1p(-uniforms(stream, d * count))) * np.cos(angles)
    directions = draws.reshape(d, count) / width
    offsets = uniforms(stream, count).reshape(n_tables, n_hashes)
    return directions, offsets


@jitable(inline=True)
def _hash_row(hashes: _Hashes, X: Rows, i: int, projections: Doubles, buckets: Int32s) -> None:
    """Write row i's bucket in each table to `buckets`. Overwrites `projections`, one per hash."""
    columns, values = X.entries(i)
    offsets = hashes.offsets
    n_hashes = offsets.shape[1]
    length = len(hashes.directions)
    projections.fill(0.0)
    for entry in range(len(values)):
        place = np.uint64(column_at(columns, entry))
        if length < X.width:
            place = mixed(place) % np.uint64(length)
        weights = hashes.directions[place]
        value = np.float64(values[entry])
        if value != 0:
            for h in range(len(projections)):
                projections[h] += value * weights[h]
    for t in range(len(buckets)):
        own = projections[t * n_hashes :]
        key = np.uint64(0)
        for h in range(n_hashes):
            if hashes.power == _COSINE:
                cell = 1.0 if own[h] >= 0 else 0.0
            else:
                cell = np.floor(own[h] + offsets[t, h]) + 0.0  # This gives -0.0 the bits of 0.0.
            key = mixed(key ^ np.float64(cell).view(np.uint64))
        buckets[t] = key & np.uint64(hashes.n_buckets - 1)


@worker
def _hash_tasks(queue: Queue, counted_hashes: _Hashes, counted_rows: Rows, out: Int32s) -> int:
    """Write the bucket of row i in table t to `out[t, i]`, for a run of rows in each task."""
    hashes = borrowed(counted_hashes)
    X = borrowed(counted_rows)
    projections = np.empty(hashes.offsets.size)
    buckets = np.empty(len(out), np.int32)
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, X.count)):
            _hash_row(hashes, X, i, projections, buckets)
            for t, bucket in enumerate(buckets):
                out[t, i] = bucket
    return 0


# The tables.


@dataclass(frozen=True, eq=False)
class Tables(Record):
    """What `solve_lsh` returns: hash tables of some rows.

    Attributes:
        hashes: The hash functions.
        rows: The indexed rows.
        lengths: The Euclidean norm of each.
        starts: Where each bucket begins in `members`, with a row for each table.
        members: Bucket b of table t holds the rows `members[t, starts[t, b] : starts[t, b + 1]]`.
        next_copy: For each row, the next that equals it, or -1. Empty if the tables hold all rows.
    """

    hashes: _Hashes
    rows: Rows
    lengths: Doubles
    starts: Int32s
    members: Int32s
    next_copy: Integers

    def query(self, X: Any, k: int = 5, *, parallel: bool = True) -> Neighbors:
        """Find, for each row of X, the k nearest of the indexed rows that share a bucket with it.

        Args:
            X: The queries as rows: an array, or `sparse_rows`.
            k: The number of neighbours, which is at most that of the indexed rows.
            parallel: Whether to use Numba's threads.

        Returns:
            A named tuple of rising `distances` and their `indices`, with a row of k for each query.
            If a query has fewer candidates, the rest have the distance inf and the index -1.
        """
        return _query(self, as_rows(X, "X"), check_integer(k, "k", 1), parallel)


@njit
def _sort_by_bucket(members: Int32s, starts: Int32s, rows: Integers) -> None:
    """Make a table of `rows`, by counting sort.

    `members` comes with the bucket of every row, and `starts` with zeros.
    """
    buckets = members.copy()
    for i in rows:
        starts[buckets[i]] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    # Each entry is now a bucket's end. Filling the bucket from the back moves it to the start.
    for i in rows[::-1]:
        starts[buckets[i]] -= 1
        members[starts[buckets[i]]] = i


@jitable(cache=True)
def _build_tables(
    X: Rows, power: int, directions: Doubles, offsets: Doubles, parallel: bool
) -> Tables:
    """Hash every row into every table. A table has at least as many buckets as there are rows."""
    if not 0 < X.count < 2**30:  # Rows and buckets are numbered in int32.
        raise InputError("X must have from 1 to 2^30 rows, not {}", X.count)
    if not 0 < len(directions) <= X.width:
        raise InputError("directions must have from 1 to {} rows, not {}", X.width, len(directions))
    n_tables = len(offsets)
    n_buckets = 1 << math.ceil(math.log2(X.count))
    require_memory(4.0 * n_tables * (X.count + n_buckets), "The hash tables", "Lower the recall.")
    hashes = _Hashes(power, directions, offsets, n_buckets)
    lengths = _checked_norms(X)
    members = np.empty((n_tables, X.count), np.int32)
    starts = np.zeros((n_tables, n_buckets + 1), np.int32)
    n_tasks = (X.count + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    if run_in_slices(_hash_tasks, n_tasks, _FIRST_HASH_TASKS, (hashes, X, members), parallel):
        raise MemoryError("memory ran out in hashing")
    next_copy = find_copies(X)
    originals = original_rows(next_copy) if len(next_copy) else np.arange(X.count)
    for t in range(n_tables):
        _sort_by_bucket(members[t], starts[t], originals)
    return Tables(hashes, X, lengths, starts, members, next_copy)


# Queries.


@jitable(inline=True)
def _dense_gap(X: Rows, j: int, x: Doubles, gap_to_origin: float, power: int) -> float:
    values = X.values[j]
    total = 0.0
    for c in range(len(values)):
        difference = x[c] - values[c]
        term = difference * difference if power == _EUCLIDEAN else abs(difference)
        total = add_in_any_order(total, term)
    return total


@jitable(inline=True)
def _sparse_gap(X: Rows, j: int, x: Doubles, gap_to_origin: float, power: int) -> float:
    columns, values = X.entries(j)
    total = 0.0
    covered = 0.0  # The part of `gap_to_origin` that lies in row j's columns.
    for entry in range(len(values)):
        coordinate = x[column_at(columns, entry)]
        difference = coordinate - values[entry]
        total += difference**2 if power == _EUCLIDEAN else abs(difference)
        covered += coordinate**2 if power == _EUCLIDEAN else abs(coordinate)
    return total + max(gap_to_origin - covered, 0.0)


@by_type
def _gap(X: Any, j: int, x: Doubles, gap_to_origin: float, power: int) -> Callable[..., float]:
    """Return sum |x - X[j]| ** power, given sum |x| ** power."""
    return _sparse_gap if is_a(X, SparseRows) else _dense_gap


@worker
def _query_tasks(
    queue: Queue,
    counted_tables: Tables,
    counted_queries: Rows,
    compact: tuple[Rows, Rows],
    lengths: Doubles,
    found: NearestPoints,
) -> int:
    """Offer each query's candidates to its heap in `found`, for a run of queries in each task.

    `compact` is the indexed rows and the queries, as `with_shared_columns` returns them.
    """
    tables = borrowed(counted_tables)
    queries = borrowed(counted_queries)
    rows = borrowed(compact[0])
    X = borrowed(compact[1])
    hashes = tables.hashes
    power = hashes.power
    gaps = found.gaps
    indices = found.indices
    next_copy = tables.next_copy
    projections = np.empty(hashes.offsets.size)
    buckets = np.empty(len(hashes.offsets), np.int32)
    seen = np.zeros(rows.count // 8 + 1, np.uint8)  # A bit for each indexed row.
    candidates = np.empty(rows.count + 1, np.int32)
    x = np.zeros(X.width)
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, X.count)):
            # List the distinct candidates. To spare a branch that cannot be predicted, every row is
            # written, and one that was seen before is then overwritten by the next.
            _hash_row(hashes, queries, i, projections, buckets)
            count = 0
            for t, bucket in enumerate(buckets):
                for place in range(tables.starts[t, bucket], tables.starts[t, bucket + 1]):
                    j = tables.members[t, place]
                    candidates[count] = j
                    was_seen = (seen[j >> 3] >> (j & 7)) & 1
                    count += 1 - was_seen
                    seen[j >> 3] |= 1 << (j & 7)

            # Rank them, and clear their bits for the next query.
            X.load(i, x)
            gap_to_origin = 0.0
            for value in X.entries(i)[1]:
                gap_to_origin += np.float64(value) ** 2 if power == _EUCLIDEAN else abs(value)
            for place in range(count):
                j = candidates[place]
                seen[j >> 3] = 0
                rows.prefetch(candidates[min(place + _PREFETCH_AHEAD, count - 1)])
                if power == _COSINE:
                    both_lengths = max(lengths[i] * tables.lengths[j], _TINY)
                    gap = max(1 - row_dot(rows, j, x) / both_lengths, 0.0)
                else:
                    gap = _gap(rows, j, x, gap_to_origin, power)
                while j >= 0 and offer(gaps, indices, i, gap, j):
                    j = next_copy[j] if len(next_copy) else -1
            X.unload(i, x)
    return 0


@jitable(cache=True)
def _query(tables: Tables, X: Rows, k: int, parallel: bool) -> Neighbors:
    """Find the k nearest candidates of each checked row."""
    if X.width != tables.rows.width:
        raise InputError("X has {} columns, and the index has {}", X.width, tables.rows.width)
    if k > tables.rows.count:
        raise InputError("k is {}, and there are only {} rows to search", k, tables.rows.count)
    found = new_heaps(X.count, k)
    n_tasks = (X.count + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    job = (tables, X, with_shared_columns(tables.rows, X), _checked_norms(X), found)
    if run_in_slices(_query_tasks, n_tasks, _FIRST_QUERY_TASKS, job, parallel):
        raise MemoryError("memory ran out in a query")
    sort_heaps(found.gaps, found.indices, np.arange(X.count))
    distances = np.sqrt(found.gaps) if tables.hashes.power == _EUCLIDEAN else found.gaps
    return Neighbors(distances, found.indices)


@jitable
def solve_lsh(
    X: Any,
    metric: str,
    n_tables: int,
    n_hashes: int,
    width: float = 1.0,
    seed: int = 0,
    parallel: bool = True,
) -> Tables:
    """Build hash tables of a given shape, from Python or from compiled code.

    Args:
        X: The rows to index: an array, or `sparse_rows`. The tables refer to X, which must not
            change while they are in use.
        metric: "euclidean", "manhattan", or "cosine" for 1 - cos.
        n_tables: The number of tables. More of them find more of the true neighbours.
        n_hashes: The number of hashes for each table. More of them give fewer candidates.
        width: The length of a hash's cells, in the units of X. The cosine ignores it.
        seed: For the hash functions.
        parallel: Whether to use Numba's threads.

    Returns:
        A `Tables`, whose `query(X, k)` finds neighbours.
    """
    rows = as_rows(X, "X")
    power = _power_of(metric)
    directions, offsets = _draw_hashes(
        rows,
        power,
        check_integer(n_tables, "n_tables", 1),
        check_integer(n_hashes, "n_hashes", 0),
        check_positive(width, "width"),
        check_integer(seed, "seed", 0),
    )
    return _build_tables(rows, power, directions, offsets, parallel)


# Tuning. For the cosine, a distance here is an angle.


class _Shape(NamedTuple):
    """A choice of tables, and the recall that it is estimated to reach."""

    n_tables: int
    n_hashes: int
    width: float
    recall: float


_EXHAUSTIVE = _Shape(n_tables=1, n_hashes=0, width=1.0, recall=1.0)  # Every row is a candidate.


def _sample_distances(X: Rows, power: int, k: int, seed: int) -> tuple[Doubles, Doubles, Doubles]:
    """Measure distances from random rows, which stand in for queries.

    Returns some distances to their k nearest; some to rows of every rank; and how many of one
    query's rows each of the latter stands for.
    """
    queries = np.random.default_rng(seed).permutation(X.count)[:_SAMPLE_QUERIES]
    ranks = np.unique(np.geomspace(1, X.count - 1, _FAR_RANKS).round().astype(int))
    height = _BAND_GROUP * (_BAND_ENTRIES // (_BAND_GROUP * X.count) + 1)
    near_parts = []
    far_parts = []
    for top in range(0, len(queries), height):
        band = X.take(queries[top : top + height])
        keys = -gram(Cosine(), band, X) if power == _COSINE else gram(PlainDistance(power), band, X)
        keys.sort(axis=1)  # Rank 0 is the query itself.
        near_parts.append(keys[:, 1 : k + 1].ravel().astype(np.float64))
        far_parts.append(keys[:, ranks].astype(np.float64))
    near = np.sort(np.concatenate(near_parts))
    near = near[:: len(near) // _NEAR_QUANTILES + 1]
    far = np.concatenate(far_parts)[:_FAR_QUERIES].ravel()
    rows_per_rank = np.gradient(ranks) if len(ranks) > 1 else ranks
    counts = np.resize(rows_per_rank, len(far)) * len(ranks) / len(far)
    if power == _COSINE:
        return np.arccos(np.clip(-near, -1, 1)), np.arccos(np.clip(-far, -1, 1)), counts
    return near ** (1 / power), far ** (1 / power), counts


def _collision_probability(distances: Doubles, power: int, width: float) -> Doubles:
    """Return the probability that one hash agrees on a pair of points at each distance."""
    if power == _COSINE:
        return 1 - distances / math.pi
    # The width over the distance, kept within the range where the formulas can be evaluated.
    s = np.clip(width / np.maximum(distances, 1e-12 * width), 1e-6, 1e12)
    if power == _MANHATTAN:
        return (2 * np.arctan(s) - np.log1p(s**2) / s) / math.pi
    return scipy.special.erf(s / math.sqrt(2)) + math.sqrt(2 / math.pi) * np.expm1(-(s**2) / 2) / s


def _trial_widths(near: Doubles, far: Doubles, power: int) -> Doubles:
    """Return the widths to try, scaled to the distances that are not those of duplicates."""
    if power == _COSINE:
        return np.ones(1)
    for distances in near, far:
        if distances.any():
            return float(np.median(distances[distances > 0])) * _WIDTH_FACTORS
    return _WIDTH_FACTORS


def _cheapest_shape(X: Rows, power: int, k: int, recall: float, seed: int) -> _Shape:
    """Choose tables that find this share of the k nearest, for queries that are like the rows."""
    if X.count == 1:
        return _EXHAUSTIVE
    near, far, counts = _sample_distances(X, power, k, seed)
    entries = X.entries_per_row()
    candidate_cost = entries + _CANDIDATE_COST
    hash_cost = (entries + _HASH_COST) / _HASH_SPEEDUP
    best = _EXHAUSTIVE
    least_cost = X.count * candidate_cost
    for width in _trial_widths(near, far, power):
        p_near = _collision_probability(near, power, width)
        p_far = _collision_probability(far, power, width)
        for n_hashes in range(1, _MOST_HASHES + 1):
            # Row t has the probability that each near pair is missed by all of t + 1 tables.
            missed = np.cumprod(np.tile(1 - p_near**n_hashes, (_MOST_TABLES, 1)), axis=0)
            recalls = 1 - missed.mean(axis=1)
            if recalls[-1] < recall:  # More hashes would only find fewer.
                break
            n_tables = 1 + int(np.flatnonzero(recalls >= recall)[0])
            n_candidates = float(counts @ (1 - (1 - p_far**n_hashes) ** n_tables))
            cost = n_tables * (_LOOKUP_COST + n_hashes * hash_cost) + n_candidates * candidate_cost
            if cost < least_cost:
                best = _Shape(n_tables, n_hashes, float(width), float(recalls[n_tables - 1]))
                least_cost = cost
    return best


@fits_table
def fit_lsh(
    X: Any, metric: str = "euclidean", *, k: int = 5, recall: float = 0.9, seed: int = 0
) -> "HashIndex":
    """Index a copy of the rows for approximate search, in hash tables that are tuned to a recall.

    Args:
        X: The rows to index: dense, sparse or a frame.
        metric: "euclidean", "manhattan", or "cosine" for 1 - cos.
        k: The number of neighbours to tune for. A query may ask for another.
        recall: The share of its k nearest rows that a query should find, on average, if queries are
            like the rows. It is above 0, and at most 1.
        seed: For the hash functions, and for the sample on which they are tuned.

    Returns:
        A `HashIndex`, whose `query` finds neighbours.
    """
    rows = as_rows(X, "X")
    power = _power_of(metric)
    k = check_integer(k, "k", 1)
    if k > rows.count:
        raise InputError(f"k is {k}, and X has only {rows.count} rows")
    if check_positive(recall, "recall") > 1:
        raise InputError(f"recall must be at most 1, not {recall}")
    seed = check_integer(seed, "seed", 0)
    _checked_norms(rows)  # Tuning must not meet an overflow.
    shape = _cheapest_shape(rows, power, k, recall, seed)
    directions, offsets = _draw_hashes(
        rows, power, shape.n_tables, shape.n_hashes, shape.width, seed
    )
    return HashIndex(
        rows.matrix().copy(), metric, directions, offsets, shape.recall
    )._with_derived_fields()


@dataclass(frozen=True, eq=False)
class HashIndex(Fitted):
    """Rows in hash tables, for approximate search. The distances that it returns are exact.

    Attributes:
        points: A copy of the indexed rows.
        metric: "euclidean", "manhattan" or "cosine".
        directions: A column for each hash, with those of one table side by side. They have been
            divided by the width of a cell. There is a row for each column of X, unless X is sparse
            and so wide that its columns share fewer rows.
        offsets: What each hash adds to its projection, with a row for each table.
        recall: The estimated share that a query finds, of the k nearest that `fit_lsh` tuned for.
        column_names: The column names of X if that was a frame, and otherwise None.
    """

    points: Any = field(metadata=PYTHON_ONLY, repr=False)
    metric: str
    directions: Doubles = field(repr=False)
    offsets: Doubles = field(repr=False)
    recall: float

    _derived = ("_tables",)

    @cached_property
    def _tables(self) -> Tables:
        rows = as_rows(self.points, "points")
        power = _power_of(self.metric)
        return _build_tables(rows, power, self.directions, self.offsets, parallel=True)

    @by_name
    def query(self, X: Any, k: int = 5, *, parallel: bool = True) -> Neighbors:
        """Find, for each row of X, the k nearest of the indexed rows that share a bucket with it.

        Args:
            X: The queries as rows: dense, sparse or a frame.
            k: The number of neighbours, which is at most that of the indexed rows.
            parallel: Whether to use several threads.

        Returns:
            A named tuple of rising `distances` and their `indices`, with a row of k for each query.
            If a query has fewer candidates, the rest have the distance inf and the index -1.
        """
        return self._tables.query(X, k, parallel=parallel)

    @by_name
    @jitable(on_failure=no_neighbors)
    def query_one(self, x: Any, k: int = 5) -> Neighbors:
        """Find the k nearest of the indexed rows that share a bucket with x, on one thread.

        Args:
            x: The point, as a vector with the columns of the indexed rows.
            k: The number of neighbours, which is at most that of the indexed rows.

        Returns:
            A named tuple of k rising `distances` and their `indices`. If there are fewer
            candidates, the rest have the distance inf and the index -1. Inside `prange`, an error
            gives distances of NaN instead of raising.
        """
        found = self.query(one_row(x, self._tables.rows.width), k, parallel=False)
        return Neighbors(found.distances[0], found.indices[0])
