"""Locality-sensitive hashing: approximate nearest neighbours, from rows that share a bucket.

A hash of x is the sign of a . x for the cosine (Charikar, 2002). For a distance it is
floor(a . x / width + b), with a drawn from a p-stable law: Gaussian for the Euclidean distance,
and Cauchy for the Manhattan one (Datar, Immorlica, Indyk and Mirrokni, 2004). A table's bucket
depends on several hashes. A query ranks the rows of its own buckets by their exact distances.

Cost: d operations for each hash and each row met; about 10 bytes for each row and table.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, inlined, jit, jitable, shared
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import PYTHON_ONLY, Record, is_a
from nbkernels._compile.slices import run_in_slices
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.fitted import Fitted, by_name, fits_table
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.rows import Rows, SparseRows, as_rows, column_at, row_dot
from nbkernels.linalg.random import mixed, new_stream, uniforms
from nbkernels.neighbors.index import Neighbors, no_neighbors, one_row
from nbkernels.operators.nearest import Found, new_heaps, offer, sort_heaps
from nbkernels.reduction._lsh_tuning import tuned_shape

_ROWS_PER_TASK = 64
_AHEAD = 8
Numbers = NDArray[np.int32]


@jitable
def _power(metric: str) -> int:
    """That of the distance; 0 for the cosine."""
    if metric not in ("cosine", "manhattan", "euclidean"):
        raise InputError("metric must be euclidean, manhattan or cosine, not {!r}", metric)
    return 0 if metric == "cosine" else 1 if metric == "manhattan" else 2


@dataclass(frozen=True, eq=False)
class _Hashes(Record):
    """`directions` has a column for each of `offsets`, which has a row for each table."""

    power: int
    directions: Doubles
    offsets: Doubles
    buckets: int  # A power of 2.


@jitable
@inlined
def _hash_row(hashes: _Hashes, X: Rows, i: int, sums: Doubles, out: Numbers) -> None:
    (columns, values), offsets = X.entries(i), hashes.offsets
    sums.fill(0.0)
    for e in range(len(values)):
        row, value = hashes.directions[column_at(columns, e)], np.float64(values[e])
        for h in range(len(sums) if value else 0):
            sums[h] += value * row[h]
    for t in range(len(out)):
        key, own = np.uint64(0), sums[t * offsets.shape[1] :]
        for h in range(offsets.shape[1]):
            cell = np.floor(own[h] + offsets[t, h]) + 0.0 if hashes.power else np.sign(own[h]) >= 0
            key = mixed(key ^ np.float64(cell).view(np.uint64))
        out[t] = key & np.uint64(hashes.buckets - 1)


@worker
def _hash_tasks(queue: Queue, counted: tuple[_Hashes, Rows], out: Numbers) -> int:
    hashes, X = borrowed(counted[0]), borrowed(counted[1])
    sums, own = np.empty(hashes.offsets.size), np.empty(len(out), np.int32)
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, X.count)):
            _hash_row(hashes, X, i, sums, own)
            for t, bucket in enumerate(own):
                out[t, i] = bucket
    return 0


@jit
def _sort_by_bucket(members: Numbers, starts: Numbers) -> None:
    """`members` comes with each row's bucket."""
    buckets = members.copy()
    for bucket in buckets:
        starts[bucket] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for i in range(len(buckets) - 1, -1, -1):
        starts[buckets[i]] -= 1
        members[starts[buckets[i]]] = i


@jit
def _lengths(X: Rows) -> Doubles:
    rows, out = borrowed(X), np.zeros(X.count)
    for i in range(X.count):
        for value in rows.entries(i)[1]:
            out[i] += np.float64(value) ** 2
    if X.count and not out.max() < 1e300:
        raise InputError("X has a row whose squared length overflows: scale its columns")
    return np.sqrt(out)


@inlined
def _dense_gap(X: Rows, j: int, x: Doubles, own: float, power: int) -> float:
    values, total = X.values[j], 0.0
    for c in range(len(values)):
        step = x[c] - values[c]
        total = add_in_any_order(total, step * step if power == 2 else abs(step))
    return total


@inlined
def _sparse_gap(X: Rows, j: int, x: Doubles, own: float, power: int) -> float:
    (columns, values), total, shared = X.entries(j), 0.0, 0.0
    for e in range(len(values)):
        entry = x[column_at(columns, e)]
        total += (entry - values[e]) ** 2 if power == 2 else abs(entry - values[e])
        shared += entry**2 if power == 2 else abs(entry)
    return total + max(own - shared, 0.0)


@by_type
def _gap(X: Any, j: int, x: Doubles, own: float, power: int) -> Callable[..., float]:
    """sum |x - X[j]| ** power, where `own` is sum |x| ** power."""
    return _sparse_gap if is_a(X, SparseRows) else _dense_gap


@worker
def _query_tasks(
    queue: Queue, counted: tuple["Tables", Rows], lengths: Doubles, found: Found
) -> int:
    tables, X = borrowed(counted[0]), borrowed(counted[1])
    hashes, rows, power = tables.hashes, tables.rows, tables.hashes.power
    sums, buckets = np.empty(hashes.offsets.size), np.empty(len(hashes.offsets), np.int32)
    seen, met = np.zeros(rows.count // 8 + 1, np.uint8), np.empty(rows.count + 1, np.int32)
    x, keys, indices = np.zeros(X.width), found.gaps, found.indices
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, X.count)):
            _hash_row(hashes, X, i, sums, buckets)
            X.load(i, x)
            count, own = 0, 0.0
            for t, bucket in enumerate(buckets):
                for place in range(tables.starts[t, bucket], tables.starts[t, bucket + 1]):
                    j = met[count] = tables.members[t, place]
                    count += 1 - (seen[j >> 3] >> (j & 7) & 1)
                    seen[j >> 3] |= 1 << (j & 7)
            for value in X.entries(i)[1]:
                own += np.float64(value) ** 2 if power == 2 else abs(value)
            for place in range(count):
                j = met[place]
                seen[j >> 3] = 0
                rows.prefetch(met[min(place + _AHEAD, count - 1)])
                if power:
                    gap = _gap(rows, j, x, own, power)
                else:
                    scale = max(lengths[i] * tables.lengths[j], 1e-300)
                    gap = max(1 - row_dot(rows, j, x) / scale, 0.0)
                offer(keys, indices, i, gap, j)
            X.unload(i, x)
    return 0


@dataclass(frozen=True, eq=False)
class Tables(Record):
    """Bucket b of table t holds `members[t, starts[t, b] : starts[t, b + 1]]`."""

    hashes: _Hashes
    rows: Rows
    lengths: Doubles
    starts: Numbers
    members: Numbers

    def query(self, X: Any, k: int = 5, *, parallel: bool = True) -> Neighbors:
        """As `HashIndex.query`."""
        return _query(self, as_rows(X, "X"), whole(k, "k", 1), parallel)


@shared
def _query(tables: Tables, X: Rows, k: int, parallel: bool) -> Neighbors:
    if X.width != tables.rows.width:
        raise InputError("X has {} columns, and the index has {}", X.width, tables.rows.width)
    if k > tables.rows.count:
        raise InputError("k is {}, and there are only {} rows to search", k, tables.rows.count)
    found, lengths = new_heaps(X.count, k), _lengths(X)
    job = (tables, X), lengths, found
    if run_in_slices(_query_tasks, -(-X.count // _ROWS_PER_TASK), 8, job, parallel):
        raise MemoryError("memory ran out in a query")
    sort_heaps(found.gaps, found.indices, np.arange(X.count))
    return Neighbors(np.sqrt(found.gaps) if tables.hashes.power == 2 else found.gaps, found.indices)


@shared
def _tables(X: Rows, power: int, directions: Doubles, offsets: Doubles, parallel: bool) -> Tables:
    if not 0 < X.count < 2**30:
        raise InputError("X must have from 1 to 2^30 rows, not {}", X.count)
    count, buckets = len(offsets), 1 << math.ceil(math.log2(X.count))
    require_memory(4.0 * count * (X.count + buckets), "The hash tables", "Lower the recall.")
    hashes, lengths = _Hashes(power, directions, offsets, buckets), _lengths(X)
    members, starts = np.empty((count, X.count), np.int32), np.zeros((count, buckets + 1), np.int32)
    job = (hashes, X), members
    if run_in_slices(_hash_tasks, -(-X.count // _ROWS_PER_TASK), 64, job, parallel):
        raise MemoryError("memory ran out in hashing")
    for t in range(count):
        _sort_by_bucket(members[t], starts[t])
    return Tables(hashes, X, lengths, starts, members)


@jitable
def _draw(
    d: int, power: int, n_tables: int, n_hashes: int, width: float, seed: int
) -> tuple[Doubles, Doubles]:
    shape = whole(n_tables, "n_tables", 1), whole(n_hashes, "n_hashes", 0)
    count, stream = shape[0] * shape[1], new_stream(whole(seed, "seed", 0))
    require_memory(32.0 * d * count, "The hashes' directions", "Project X first, with fit_jl.")
    angles = math.pi * uniforms(stream, d * count)
    if power == 1:
        draws = np.tan(angles)
    else:
        draws = np.sqrt(-2 * np.log1p(-uniforms(stream, d * count))) * np.cos(angles)
    return draws.reshape(d, count) / positive(width, "width"), uniforms(stream, count).reshape(
        shape
    )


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
    """The core: tables of this shape, with a `query`. They refer to X, which must not change."""
    rows, power = as_rows(X, "X"), _power(metric)
    directions, offsets = _draw(rows.width, power, n_tables, n_hashes, width, seed)
    return _tables(rows, power, directions, offsets, parallel)


@dataclass(frozen=True, eq=False)
class HashIndex(Fitted):
    """`offsets` has a row for each table, and a column for each hash. `recall` is an estimate."""

    points: Any = field(metadata=PYTHON_ONLY, repr=False)
    metric: str
    directions: Doubles = field(repr=False)
    offsets: Doubles = field(repr=False)
    recall: float

    _derived = ("_tables",)

    @cached_property
    def _tables(self) -> Tables:
        rows = as_rows(self.points, "points")
        return _tables(rows, _power(self.metric), self.directions, self.offsets, True)

    @by_name
    def query(self, X: Any, k: int = 5, *, parallel: bool = True) -> Neighbors:
        """The k nearest that each row of X meets. If it meets fewer, the rest are -1, at inf."""
        return self._tables.query(X, k, parallel=parallel)

    @by_name
    @on_failure(no_neighbors)
    def query_one(self, x: Any, k: int = 5) -> Neighbors:
        """Two vectors for one point, on one thread."""
        found = self.query(one_row(x, self._tables.rows.width), k, parallel=False)
        return Neighbors(found.distances[0], found.indices[0])


@fits_table
def fit_lsh(
    X: Any, metric: str = "euclidean", *, k: int = 5, recall: float = 0.9, seed: int = 0
) -> HashIndex:
    """Index a copy of the rows, in tables tuned to find this share of a query's k nearest.

    `metric` is "euclidean", "manhattan", or "cosine" for 1 - cos.
    """
    rows, power, count = as_rows(X, "X"), _power(metric), whole(k, "k", 1)
    if count > rows.count:
        raise InputError(f"k is {count}, and X has only {rows.count} rows")
    if positive(recall, "recall") > 1:
        raise InputError(f"recall must be at most 1, not {recall}")
    _lengths(rows)
    shape = tuned_shape(rows, power, count, recall, whole(seed, "seed", 0))
    hashes = _draw(rows.width, power, shape.n_tables, shape.n_hashes, shape.width, seed)
    return HashIndex(rows.matrix().copy(), metric, *hashes, shape.recall)._packed()
