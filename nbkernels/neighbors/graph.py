"""A weighted graph on the rows, for spectral clustering and label propagation.

W holds the weights, D their row sums (the degrees), and S = D^-1/2 W D^-1/2. W is one of:

- the Gram matrix without its diagonal, which is never stored;
- the k-nearest-neighbour graph, in which each row gives 1/2, both ways, to each of its k nearest;
- a user's sparse matrix, without its diagonal.

A row with no weight at all gets a loop of weight 1, so that D can be inverted.

The pass that finds the degrees also sums W over groups of nearby rows. That gives the coarse graph
from which `coarse.py` makes a preconditioner.
"""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from nbkernels._compile import (
    InputError,
    add_in_any_order,
    by_type,
    is_a,
    is_absent,
    jitable,
    njit,
    writable,
)
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    Rows,
    SparseRows,
    as_rows,
    check_integer,
    first_not_finite,
)
from nbkernels._iteration import new_stream, shuffle
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.forest import join, set_labels
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.products import row_dots
from nbkernels.neighbors.index import prepare_search
from nbkernels.neighbors.nearest import nearest_others, nearest_to
from nbkernels.pairwise.matvec import multiply_off_diagonal
from nbkernels.pairwise.metric import OVERFLOW, kernel_and_rows
from nbkernels.pairwise.operator import KernelGram, fast_gram
from nbkernels.pairwise.sweep import Reader, sweep

# More groups make a better preconditioner, but its factorisation costs the cube of their number.
_ROWS_PER_GROUP = 32
_MOST_GROUPS = 1000
_SWEPT_ROWS = 3072  # Rows summed at a time. Each needs memory for a sum over every group.
_ASYMMETRY = 1e-5  # Of the largest weight: what rounding in float32 may leave.
_NEGATIVE_SLACK = 1e-12  # Of a row's degree. Negative weights up to this are taken for rounding.
_LEAST_DEGREE = 1e-280  # Below this a row counts as having no weight, as its products underflow.
# Products may be in float32 if every degree is within this factor of 1. They scale their vectors
# by D^-1/2, and the terms must then stay within float32's range.
_FLOAT32_DEGREE_RANGE = 1e15
_TINY = 1e-300  # Keeps a degree of 0 from being a divisor.
_NEGATIVE_WEIGHT = (
    "kernel has a negative value on X, and its values are weights here: choose another, or give "
    "n_neighbors"
)


class _Weights(Operator):
    """W without the loops. Besides products, it gives the weights among a few rows."""

    @abc.abstractmethod
    def fill_square(self, rows: Integers, out: Floats) -> None:
        """Write W[rows, rows] to `out`. The diagonal of `out` is left undefined."""


@dataclass(frozen=True, eq=False)
class _AllPairs(_Weights):
    """A Gram matrix without its diagonal."""

    size: int
    gram: KernelGram
    allows_float32: bool

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        tiles = self.gram.fast if self.allows_float32 and not exact else self.gram.exact
        return multiply_off_diagonal(tiles, vectors, self.gram.parallel)

    def has_fast_product(self) -> bool:
        return self.allows_float32

    def fill_square(self, rows: Integers, out: Floats) -> None:
        self.gram.fill_square(rows, out)


@dataclass(frozen=True, eq=False)
class _NearPairs(_Weights):
    """A sparse symmetric matrix. A row may list a column twice, and those entries then add up."""

    size: int
    edges: SparseRows
    parallel: bool

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return row_dots(self.edges, vectors, self.parallel)

    def fill_square(self, rows: Integers, out: Floats) -> None:
        _edges_among(self.edges, rows, out)


@njit
def _edges_among(edges: SparseRows, rows: Integers, out: Floats) -> None:
    """Write the dense block edges[rows, rows] to `out`."""
    positions = np.full(edges.count, -1)
    for position, i in enumerate(rows):
        positions[i] = position
    out.fill(0.0)
    for position, i in enumerate(rows):
        columns, weights = edges.entries(i)
        for k, j in enumerate(columns):
            if positions[j] >= 0:
                out[position, positions[j]] += weights[k]


@dataclass(frozen=True, eq=False)
class Graph(Operator):
    """The normalised weights S, as an operator. `graph_of` makes one.

    Attributes:
        size: The number of rows.
        weights: W without the loops.
        scales: The diagonal of D^-1/2.
        loops: 1 for each row that has a loop in place of any other weight, and 0 for the others.
        groups: The group of each row. The last group holds the rows that are set apart, which the
            preconditioner leaves alone.
        group_weights: The sum of the weights between each two groups.
        pieces: The connected component of each row, numbered from 0. It is empty for a Gram matrix,
            in which rounding leaves the components in doubt.
    """

    size: int
    weights: _Weights
    scales: Doubles
    loops: Doubles
    groups: Integers
    group_weights: Doubles
    pieces: Integers

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return self.spread(vectors * self.scales, exact) * self.scales

    def has_fast_product(self) -> bool:
        return self.weights.has_fast_product()

    def spread(self, vectors: Doubles, exact: bool) -> Doubles:
        """Return W times each row of `vectors`."""
        return self.weights.multiply(vectors, exact) + vectors * self.loops

    def walk(self, vectors: Doubles) -> Doubles:
        """Return inv(D) W times each row of `vectors`, which is one step of the random walk.

        Each entry becomes the weighted mean of its neighbours'. A solver on S hardly sees the error
        in a row of low degree, and this replaces that error by the neighbours' smaller ones.
        """
        return self.spread(vectors, exact=True) * self.scales * self.scales

    def without_loops(self) -> "Graph":
        """Return the graph in which each row with a loop is set apart, and is zero in S."""
        apart_group = len(self.group_weights) - 1
        groups = np.where(self.loops > 0, apart_group, self.groups)
        loops = np.zeros(self.size)
        return Graph(
            self.size, self.weights, self.scales, loops, groups, self.group_weights, self.pieces
        )


@jitable
def _normalized(
    W: _Weights, degrees: Doubles, groups: Integers, group_weights: Doubles, pieces: Integers
) -> Graph:
    """Make the graph of these weights, with a loop on each row that has no degree."""
    loops = np.where(degrees < _LEAST_DEGREE, 1.0, 0.0)
    scales = 1 / np.sqrt(degrees + loops)
    return Graph(len(degrees), W, scales, loops, groups, group_weights, pieces)


@jitable
def _group_seeds(n: int) -> Integers:
    """Return the rows around which the groups form. They are random, but the same at every call."""
    order = np.arange(n)
    shuffle(new_stream(0), order)
    n_groups = min(n // _ROWS_PER_GROUP + 1, _MOST_GROUPS)
    return order[:n_groups]


# The graph of all pairs.


@dataclass(frozen=True, eq=False)
class _GroupSums(Reader):
    """A reader that sums each row's weights over each group. The columns are sorted by group.

    Attributes:
        column_groups: The group of each column.
        group_ends: The column at which each group ends.
        own_columns: The column of each row's diagonal entry, which is no weight.
        sums: The sum for each row and group, which the sweep adds to.
        negative_sums: The sum of each row's negative weights, which the sweep adds to.
    """

    column_groups: Integers
    group_ends: Integers
    own_columns: Integers
    sums: Doubles
    negative_sums: Doubles

    @jitable(inline=True)
    def read(self, i: int, j: int, values: Doubles, scratch: Doubles) -> None:
        if j <= self.own_columns[i] < j + len(values):
            values[self.own_columns[i] - j] = 0.0

        negative = 0.0
        for c in range(len(values)):
            negative = add_in_any_order(negative, values[c] if values[c] < 0 else 0.0)
        writable(self.negative_sums)[i] += negative

        start = 0
        while start < len(values):
            group = self.column_groups[j + start]
            run = values[start : self.group_ends[group] - j]
            total = 0.0
            for c in range(len(run)):
                total = add_in_any_order(total, run[c])
            writable(self.sums)[i, group] += total
            start += len(run)


@njit
def _add_group_sums(
    sums: Doubles, groups: Integers, degrees: Doubles, group_weights: Doubles
) -> None:
    """Add each row's sums over the groups to its degree, and to its own group's weights."""
    for i, row in enumerate(sums):
        for group, total in enumerate(row):
            degrees[i] += total
            group_weights[groups[i], group] += total


@jitable(cache=True)
def _from_gram(K: KernelGram, groups: Integers, n_groups: int) -> Graph:
    """Make the graph of a Gram matrix, in one pass over it. Group `n_groups` is set apart."""
    n = K.size
    order = np.argsort(groups, kind="mergesort")
    tiles = K.exact.against(order)
    own_columns = np.argsort(order)
    column_groups = groups[order]
    group_ends = np.cumsum(np.bincount(groups))

    degrees = np.zeros(n)
    negative_sums = np.zeros(n)
    group_weights = np.zeros((n_groups + 1, n_groups + 1))
    for top in range(0, n, _SWEPT_ROWS):
        rows = np.arange(top, min(top + _SWEPT_ROWS, n))
        sums = np.zeros((len(rows), n_groups + 1))
        reader = _GroupSums(column_groups, group_ends, own_columns[top:], sums, negative_sums[top:])
        sweep(tiles.take(rows, square=False), reader, above=False, parallel=K.parallel)
        _add_group_sums(sums, groups[top:], degrees[top:], group_weights)
    if first_not_finite(degrees) >= 0:
        raise InputError(OVERFLOW, "kernel")
    if (negative_sums < -_NEGATIVE_SLACK * np.abs(degrees)).any():
        raise InputError(_NEGATIVE_WEIGHT)

    degree_range = max(degrees.max(), 1 / (degrees.min() + _TINY))
    allows_float32 = K.has_fast_product() and degree_range < _FLOAT32_DEGREE_RANGE
    W = _AllPairs(n, K, bool(allows_float32))
    unknown_pieces = np.empty(0, np.int64)
    return _normalized(W, degrees, groups, group_weights, unknown_pieces)


def _of_all_pairs(kernel: Kernel, X: Rows, n_neighbors: None, apart: Any, parallel: bool) -> Graph:
    """Weigh each pair by the kernel. Each row joins the group of its nearest seed."""
    K = fast_gram(kernel, X, parallel)
    seeds = _group_seeds(X.count)
    index = prepare_search(kernel, X.take(seeds), parallel)
    nearest_seeds = nearest_to(index, X, k=1, parallel=parallel).indices.ravel()
    groups = np.where(apart, len(seeds), nearest_seeds)
    return _from_gram(K, groups, len(seeds))


# Sparse graphs.


@njit
def _symmetric_edges(nearest: Integers) -> SparseRows:
    """Return (A + A') / 2, where row i of A has a 1 in each of the columns `nearest[i]`."""
    n, k = nearest.shape
    starts = np.zeros(n + 1, np.int64)
    for j in nearest.ravel():
        starts[j + 1] += 1
    for i in range(n):
        starts[i + 1] += starts[i] + k
    next_free = starts.copy()
    columns = np.empty(2 * n * k, np.int32)
    for i, row in enumerate(nearest):
        for j in row:
            columns[next_free[i]] = j
            columns[next_free[j]] = i
            next_free[i] += 1
            next_free[j] += 1
    return SparseRows(np.full(len(columns), 0.5), columns, starts, n, n)


@njit
def _grow_groups(edges: SparseRows, seeds: Integers) -> tuple[Integers, Integers]:
    """Return each row's group and its connected component, by a breadth-first search.

    The search starts from all the seeds at once, and a row joins the first group to reach it.
    """
    groups = np.full(edges.count, -1)
    parents = np.arange(edges.count)  # A union-find forest of the components.
    queue = np.empty(edges.count, np.int64)
    for group, i in enumerate(seeds):
        groups[i] = group
        queue[group] = i
    tail = len(seeds)
    unseen = 0
    for head in range(edges.count):
        if head == tail:  # What is left has no seed. Its next component joins an arbitrary group.
            while groups[unseen] >= 0:
                unseen += 1
            groups[unseen] = unseen % len(seeds)
            queue[tail] = unseen
            tail += 1
        i = queue[head]
        for j in edges.entries(i)[0]:
            join(parents, i, j)
            if groups[j] < 0:
                groups[j] = groups[i]
                queue[tail] = j
                tail += 1
    return groups, set_labels(parents)


@njit
def _from_edges(
    edges: SparseRows, groups: Integers, n_groups: int, pieces: Integers, parallel: bool
) -> Graph:
    """Make the graph of a sparse matrix, in one pass over it. Group `n_groups` is set apart."""
    degrees = np.zeros(edges.count)
    group_weights = np.zeros((n_groups + 1, n_groups + 1))
    for i in range(edges.count):
        columns, weights = edges.entries(i)
        for k, j in enumerate(columns):
            degrees[i] += weights[k]
            group_weights[groups[i], groups[j]] += weights[k]
    W = _NearPairs(edges.count, edges, parallel)
    return _normalized(W, degrees, groups, group_weights, pieces)


@jitable
def _of_edges(
    kernel: Precomputed | None, edges: SparseRows, n_neighbors: None, apart: Any, parallel: bool
) -> Graph:
    """Take the weights from a sparse symmetric matrix. The groups grow along its edges."""
    seeds = _group_seeds(edges.count)
    grown_groups, pieces = _grow_groups(edges, seeds)
    groups = np.where(apart, len(seeds), grown_groups)
    return _from_edges(edges, groups, len(seeds), pieces, bool(parallel))


def _of_near_pairs(kernel: Kernel, X: Rows, n_neighbors: int, apart: Any, parallel: bool) -> Graph:
    """Join each row to its nearest others, in the kernel's distance."""
    k = check_integer(n_neighbors, "n_neighbors", 1)
    if k >= X.count:
        raise InputError("n_neighbors is {}, and each row has only {} others", k, X.count - 1)
    index = prepare_search(kernel, X, parallel)
    edges = _symmetric_edges(nearest_others(index, X, k, parallel).indices)
    return _of_edges(kernel=None, edges=edges, n_neighbors=None, apart=apart, parallel=parallel)


@by_type
def graph_of(
    kernel: Any, X: Any, n_neighbors: Any, apart: Any, parallel: bool
) -> Callable[..., Graph]:
    """Make the graph of checked rows.

    Args:
        kernel: Any kernel; or `Precomputed()`, if X holds sparse weights from
        `checked_graph_input`.
        X: The rows.
        n_neighbors: How many nearest rows to join each row to, or None to weigh every pair.
        apart: A flag for each row that the preconditioner is to leave alone.
        parallel: Whether to use Numba's threads, both now and in the graph's products.
    """
    if is_a(kernel, Precomputed) and is_a(X, SparseRows):
        return _of_edges
    return _of_all_pairs if is_absent(n_neighbors) else _of_near_pairs


def checked_graph_input(
    kernel: Kernel | Precomputed, X: Any, n_neighbors: int | None
) -> tuple[Any, Rows]:
    """Check a user's kernel and data, and return them as `graph_of` takes them. Python only.

    A sparse matrix of weights stays sparse. It is made exactly symmetric, and loses its diagonal.
    Any other input is treated as by `kernel_and_rows`.
    """
    rows = as_rows(X, "X")
    by_distance = n_neighbors is not None
    is_adjacency = isinstance(kernel, Precomputed) and isinstance(rows, SparseRows)
    if not is_adjacency or by_distance or rows.count == 0:
        return kernel_and_rows(kernel, rows, for_distances=by_distance)
    if rows.count != rows.width:
        raise InputError(f"X must be square with Precomputed(), not {rows.count} x {rows.width}")
    W = rows.matrix().astype(np.float64)
    if abs(W - W.T).max() > _ASYMMETRY * abs(W).max():
        raise InputError("X must be symmetric with Precomputed(): pass (X + X.T) / 2")
    upper = scipy.sparse.triu(W, k=1, format="csr")
    upper.eliminate_zeros()  # A stored zero would count as an edge, and join two components.
    if (upper.data < 0).any():
        raise InputError("X has a negative entry, and its entries are weights here")
    return kernel, as_rows(upper + upper.T, "X")
