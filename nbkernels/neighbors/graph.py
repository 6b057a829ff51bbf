"""A weighted graph on the rows, for spectral clustering and label propagation.

Symbols: W holds the weights, D their row sums, and S = D^-1/2 W D^-1/2. W is the Gram matrix
without its diagonal, never stored; or it gives 1/2, both ways, to each of a row's k nearest; or it
is a user's sparse matrix. A row with no weight gets a loop of weight 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numba import types

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, inlined, jit, jitable, shared
from nbkernels._compile.pointers import writable
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import Doubles, Floats, Integers, first_not_finite
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import Rows, SparseRows, as_rows
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.forest import join, numbered
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.random import new_stream, shuffle
from nbkernels.neighbors.index import prepared
from nbkernels.neighbors.nadaraya_watson import NEGATIVE_WEIGHT
from nbkernels.operators.linear_map import row_products
from nbkernels.operators.matvec import multiply_hollow
from nbkernels.operators.metric import OVERFLOW, kernel_and_rows
from nbkernels.operators.nearest import nearest_others, nearest_to
from nbkernels.operators.operator import GramOperator, mixed_operator
from nbkernels.operators.sweep import Reader, sweep

_MOST_GROUPS, _LEAST_GROUP = 1000, 32
_SWEPT_ROWS = 3072
_ASYMMETRY = 1e-5  # Of the largest weight: what rounding in float32 may leave.
_LEAST_DEGREE = 1e-280
_SINGLE_RANGE = 1e15  # Of degrees, either way from 1, for float32 products.


@dataclass(frozen=True, eq=False)
class _AllPairs(Operator):
    size: int
    gram: GramOperator
    single: bool

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        blocks = self.gram.fast if self.single and not exact else self.gram.exact
        return multiply_hollow(blocks, vectors, parallel)

    def op_has_fast_product(self) -> bool:
        return self.single

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.gram.op_block(chosen, out, parallel)


@dataclass(frozen=True, eq=False)
class _NearPairs(Operator):
    size: int
    edges: SparseRows

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return row_products(self.edges, vectors, parallel)

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        _edges_among(self.edges, chosen, out)


@jit
def _edges_among(edges: SparseRows, chosen: Integers, out: Floats) -> None:
    places = np.full(edges.count, -1)
    for place, i in enumerate(chosen):
        places[i] = place
    out.fill(0.0)
    for place, i in enumerate(chosen):
        columns, weights = edges.entries(i)
        for k, j in enumerate(columns):
            if places[j] >= 0:
                out[place, places[j]] += weights[k]


@dataclass(frozen=True, eq=False)
class Graph(Operator):
    """S. `scales` is the diagonal of D^-1/2, and `loops` is 1 for a row that has one.

    `coarse` sums the weights between `groups`, of which the last holds the rows set apart.
    `pieces` numbers the connected parts; or is empty, if rounding leaves them in doubt.
    """

    size: int
    weights: Operator
    scales: Doubles
    loops: Doubles
    groups: Integers
    coarse: Doubles
    pieces: Integers

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return self.spread(vectors * self.scales, exact, parallel) * self.scales

    def op_has_fast_product(self) -> bool:
        return self.weights.op_has_fast_product()

    def spread(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        """W times each row."""
        return self.weights.op_multiply(vectors, exact, parallel) + vectors * self.loops

    def without_loops(self) -> "Graph":
        """The same, with a row of zeros in S for each row that has no weight."""
        groups = np.where(self.loops > 0, len(self.coarse) - 1, self.groups)
        loops = np.zeros(self.size)
        return Graph(self.size, self.weights, self.scales, loops, groups, self.coarse, self.pieces)

    def walk(self, vectors: Doubles, parallel: bool) -> Doubles:
        """Each entry as the weighted mean of its neighbours', which mends those of low degree."""
        return self.spread(vectors, True, parallel) * self.scales * self.scales


@dataclass(frozen=True, eq=False)
class _GroupSums(Reader):
    """The columns come in the order of their groups. Row i skips column `own[i]`."""

    groups: Integers
    ends: Integers
    own: Integers
    sums: Doubles
    negative: Doubles

    @inlined
    def read(self, i: int, j: int, values: Doubles, scratch: Doubles) -> None:
        if j <= self.own[i] < j + len(values):
            values[self.own[i] - j] = 0.0
        start, negative = 0, 0.0
        for c in range(len(values)):
            negative = add_in_any_order(negative, values[c] if values[c] < 0 else 0.0)
        writable(self.negative)[i] += negative
        while start < len(values):
            group, total = self.groups[j + start], 0.0
            run = values[start : self.ends[group] - j]
            for c in range(len(run)):
                total = add_in_any_order(total, run[c])
            writable(self.sums)[i, group] += total
            start += len(run)


@jit
def _fold(sums: Doubles, groups: Integers, degrees: Doubles, coarse: Doubles) -> None:
    for i, row in enumerate(sums):
        for group, total in enumerate(row):
            degrees[i] += total
            coarse[groups[i], group] += total


@jitable
def _graph(W: Operator, D: Doubles, groups: Integers, coarse: Doubles, pieces: Integers) -> Graph:
    loops = np.where(D < _LEAST_DEGREE, 1.0, 0.0)
    return Graph(len(D), W, 1 / np.sqrt(D + loops), loops, groups, coarse, pieces)


@shared
def _from_gram(K: GramOperator, groups: Integers, count: int, parallel: bool) -> Graph:
    n, order = K.size, np.argsort(groups, kind="mergesort")
    columns, places = K.exact.against(order), np.argsort(order)
    runs, ends = groups[order], np.cumsum(np.bincount(groups))
    degrees, negative, coarse = np.zeros(n), np.zeros(n), np.zeros((count + 1, count + 1))
    for top in range(0, n, _SWEPT_ROWS):
        rows = np.arange(top, min(top + _SWEPT_ROWS, n))
        sums = np.zeros((len(rows), count + 1))
        reader = _GroupSums(runs, ends, places[top:], sums, negative[top:])
        sweep(columns.take(rows, False), reader, False, parallel)
        _fold(sums, groups[top:], degrees[top:], coarse)
    if first_not_finite(degrees) >= 0:
        raise InputError(OVERFLOW, "kernel")
    if (negative < -1e-12 * np.abs(degrees)).any():
        raise InputError(NEGATIVE_WEIGHT + ": choose another, or give n_neighbors")
    single = (
        K.op_has_fast_product() and max(degrees.max(), 1 / (degrees.min() + 1e-300)) < _SINGLE_RANGE
    )
    return _graph(_AllPairs(n, K, bool(single)), degrees, groups, coarse, np.empty(0, np.int64))


@jit
def _both_ways(nearest: Integers) -> SparseRows:
    n, k = nearest.shape
    ends = np.zeros(n + 1, np.int64)
    for j in nearest.ravel():
        ends[j + 1] += 1
    for i in range(n):
        ends[i + 1] += ends[i] + k
    places, columns = ends.copy(), np.empty(2 * n * k, np.int32)
    for i, row in enumerate(nearest):
        for j in row:
            columns[places[i]], columns[places[j]] = j, i
            places[i] += 1
            places[j] += 1
    return SparseRows(np.full(len(columns), 0.5), columns, ends, n, n)


@jit
def _grown_groups(edges: SparseRows, seeds: Integers) -> tuple[Integers, Integers]:
    """Groups that spread from the seeds, a step at a time; and the connected parts."""
    groups, parents = np.full(edges.count, -1), np.arange(edges.count)
    waiting, count = np.empty(edges.count, np.int64), len(seeds)
    for group, i in enumerate(seeds):
        groups[i], waiting[group] = group, i
    unseen = 0
    for place in range(edges.count):
        if place == count:  # A part that has no seed joins any group.
            while groups[unseen] >= 0:
                unseen += 1
            groups[unseen], waiting[count], count = unseen % len(seeds), unseen, count + 1
        i = waiting[place]
        for j in edges.entries(i)[0]:
            join(parents, i, j)
            if groups[j] < 0:
                groups[j], waiting[count], count = groups[i], j, count + 1
    return groups, numbered(parents)


@jit
def _from_edges(edges: SparseRows, groups: Integers, count: int, pieces: Integers) -> Graph:
    degrees, coarse = np.zeros(edges.count), np.zeros((count + 1, count + 1))
    for i in range(edges.count):
        columns, weights = edges.entries(i)
        for k, j in enumerate(columns):
            degrees[i] += weights[k]
            coarse[groups[i], groups[j]] += weights[k]
    return _graph(_NearPairs(edges.count, edges), degrees, groups, coarse, pieces)


@jitable
def _seeds(n: int) -> Integers:
    order = np.arange(n)
    shuffle(new_stream(0), order)
    return order[: min(n // _LEAST_GROUP + 1, _MOST_GROUPS)]


def _of_all_pairs(kernel: Kernel, X: Rows, n_neighbors: None, apart: Any, parallel: bool) -> Graph:
    K, seeds = mixed_operator(kernel, X, parallel)[0], _seeds(X.count)
    groups = nearest_to(prepared(kernel, X.take(seeds), parallel), X, 1, parallel).indices.ravel()
    return _from_gram(K, np.where(apart, len(seeds), groups), len(seeds), parallel)


def _of_near_pairs(kernel: Kernel, X: Rows, n_neighbors: int, apart: Any, parallel: bool) -> Graph:
    k = whole(n_neighbors, "n_neighbors", 1)
    if k >= X.count:
        raise InputError("n_neighbors is {}, and each row has only {} others", k, X.count - 1)
    edges = _both_ways(nearest_others(prepared(kernel, X, parallel), X, k, parallel).indices)
    return _of_edges(None, edges, None, apart, parallel)


@jitable
def _of_edges(kernel: Any, edges: Any, n_neighbors: None, apart: Any, parallel: bool) -> Graph:
    seeds = _seeds(edges.count)
    groups, pieces = _grown_groups(edges, seeds)
    return _from_edges(edges, np.where(apart, len(seeds), groups), len(seeds), pieces)


@by_type
def graph_of(kernel: Any, X: Any, n_neighbors: Any, *_: Any) -> Callable[..., Graph]:
    """The graph. Next come a flag for each row that the preconditioner omits, and `parallel`."""
    if is_a(kernel, Precomputed) and is_a(X, SparseRows):  # As `graph_input` has checked it.
        return _of_edges
    absent = n_neighbors is None or isinstance(n_neighbors, types.NoneType | types.Omitted)
    return _of_all_pairs if absent else _of_near_pairs


def graph_input(kernel: Kernel | Precomputed, X: Any, n_neighbors: int | None) -> tuple[Any, Rows]:
    """`kernel_and_rows`, except that a sparse matrix of weights stays sparse. Python only."""
    rows = as_rows(X, "X")
    is_adjacency = isinstance(kernel, Precomputed) and isinstance(rows, SparseRows)
    if not is_adjacency or n_neighbors is not None or rows.count == 0:
        return kernel_and_rows(kernel, rows, n_neighbors is not None)
    if rows.count != rows.width:
        raise InputError(f"X must be square with Precomputed(), not {rows.count} x {rows.width}")
    W = rows.matrix().astype(np.float64)
    if abs(W - W.T).max() > _ASYMMETRY * abs(W).max():
        raise InputError("X must be symmetric with Precomputed(): pass (X + X.T) / 2")
    upper = scipy.sparse.triu(W, 1, format="csr")
    upper.eliminate_zeros()
    if (upper.data < 0).any():
        raise InputError("X has a negative entry, and its entries are weights here")
    return kernel, as_rows(upper + upper.T, "X")
