"""Exact nearest neighbours in a kernel's distance, sqrt(k(x, x) + k(y, y) - 2 k(x, y)).

`search.py` and `nearest.py` do the searching, on *gaps* that rank pairs as the distance does. This
file checks the user's input, and turns the gaps that they find into distances.

Cost: a kernel value for each pair, none of them stored. For data with few columns, a k-d tree
skips most pairs.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import neighbors, pairwise
from nbkernels._compile import PYTHON_ONLY, InputError, by_type, is_array_type, jitable, overload
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Fitted,
    Floats,
    Integers,
    Rows,
    as_rows,
    as_vector,
    as_wide_row,
    by_name,
    check_integer,
    check_nonnegative,
    check_point,
    fits_table,
    float_type,
    nan_or_out,
)
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.linear import Linear

if TYPE_CHECKING:
    from nbkernels.neighbors.nearest import NearestPoints
    from nbkernels.neighbors.search import Searchable

EUCLIDEAN = Linear()  # The kernel whose distance is the Euclidean one.


class Neighbors(NamedTuple):
    """The k nearest points to each query. Among equal distances, the lower index comes first.

    Attributes:
        distances: A row for each query, in rising order. For one point, it is a vector.
        indices: The indices of the points at those distances.
    """

    distances: Doubles
    indices: Integers


class Within(NamedTuple):
    """The points within a radius of each query, laid out as in a CSR matrix.

    Attributes:
        starts: Query i has the entries from `starts[i]` to `starts[i + 1]` of the other two.
        distances: The distances, in rising order for each query.
        indices: The indices of the points at those distances.
    """

    starts: Integers
    distances: Doubles
    indices: Integers


@jitable
def prepare_search(kernel: Kernel, X: Rows, parallel: bool) -> Searchable:
    """Prepare the rows of X to be searched, in their own float type where the kernel allows."""
    if X.count == 0:
        raise InputError("X has no rows")
    metric = pairwise.ranking_metric(kernel, X, float_type(X, X, X))
    return neighbors.searchable(metric, X, "X", parallel)


@jitable
def _as_neighbors(kernel: Kernel, found: NearestPoints) -> Neighbors:
    """Return the result of a search, with the kernel's distances in place of its gaps."""
    return Neighbors(pairwise.to_distances(kernel, found.gaps), found.indices)


@jitable
def solve_neighbors(
    X: Any, kernel: Kernel, k: int, queries: Any = None, parallel: bool = True
) -> Neighbors:
    """Find the k rows of X that are nearest to each query, from Python or from compiled code.

    Args:
        X: The rows to search: an array, or `sparse_rows`.
        kernel: Any kernel. `Linear()` gives the Euclidean distance.
        k: How many neighbours to find.
        queries: The points to search for, as rows. By default those of X, each of which then
            passes over itself.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of `distances` and `indices`, each with a row for each query, nearest first.
    """
    rows = as_rows(X, "X")
    count = check_integer(k, "k", 1)
    index = prepare_search(kernel, rows, parallel)
    if queries is None:
        found = neighbors.nearest_others(index, rows, count, parallel)
    else:
        found = neighbors.nearest_to(index, as_rows(queries, "queries"), count, parallel)
    return _as_neighbors(kernel, found)


# A model answers for one point by treating it as a batch of one row.


def one_row(x: Any, width: int) -> Rows:
    """Check a point, and return it as a float64 matrix of one row."""
    row = as_wide_row(x, width)
    return _vector_as_row(as_vector(x, width), width) if row is None else row


def _vector_as_row(x: Floats, width: int) -> DenseRows:
    check_point(x, width)
    return DenseRows(x.astype(np.float64).reshape(1, width), 1, width)


overload(one_row)(lambda x, width: _vector_as_row)


def no_neighbors(k: int) -> Neighbors:
    """Mark a query on one point that failed inside `prange`, with NaN and -1."""
    count = max(int(k), 0)
    return Neighbors(np.full(count, np.nan), np.full(count, -1))


def no_mean(self: Any, out: Floats | None) -> Any:
    """Mark with NaN a `predict_one` that failed inside `prange`, for a model that averages `y`."""
    return _missing_mean(self.y, out)


@by_type
def _missing_mean(y: Any, out: Any) -> Callable[..., Any]:
    """Return NaN as a number, in `out`, or as a new vector, whichever the prediction would be."""
    if y.ndim == 1 or is_array_type(out):
        return lambda y, out: nan_or_out(out)
    return lambda y, out: np.full(y.shape[1], np.nan)


@dataclass(frozen=True, eq=False)
class NeighborIndex(Fitted):
    """Points that are ready to be searched. `fit_neighbors` makes one.

    Attributes:
        kernel: The kernel in whose distance they are searched.
        points: The points, as the rows of a dense or sparse matrix. Compiled code cannot read them.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    kernel: Kernel
    points: Any = field(metadata=PYTHON_ONLY, repr=False)

    _derived = ("_rows", "_search")

    @cached_property
    def _rows(self) -> Rows:
        return as_rows(self.points, "points")

    @cached_property
    def _search(self) -> Searchable:
        return prepare_search(self.kernel, self._rows, parallel=True)

    @by_name
    def query(self, X: Any = None, k: int = 5, *, parallel: bool = True) -> Neighbors:
        """Find the k points that are nearest to each row of X.

        Args:
            X: The n queries, as the rows of a dense or sparse matrix, or of a frame. By default the
                index's own points, each of which then passes over itself.
            k: How many neighbours to find.
            parallel: Whether to use several threads.

        Returns:
            A named tuple of `distances` and `indices`, each n x k and nearest first. Among equal
            distances, the lower index comes first.
        """
        index = self._search
        count = check_integer(k, "k", 1)
        if X is None:
            found = neighbors.nearest_others(index, self._rows, count, parallel)
        else:
            found = neighbors.nearest_to(index, as_rows(X, "X"), count, parallel)
        return _as_neighbors(self.kernel, found)

    @by_name
    @jitable(on_failure=no_neighbors)
    def query_one(self, x: Any, k: int = 5) -> Neighbors:
        """Find the k points that are nearest to one point, on one thread.

        Args:
            x: The query, as a vector of the d columns that a point has.
            k: How many neighbours to find.

        Returns:
            A named tuple of the vectors `distances` and `indices`, nearest first. Inside `prange`,
            an error gives NaN and -1 instead of raising.
        """
        found = self.query(one_row(x, self._rows.width), k, parallel=False)
        return Neighbors(found.distances[0], found.indices[0])

    @by_name
    def within(self, X: Any, radius: float, *, parallel: bool = True) -> Within:
        """Find all the points that are within a distance of each row of X.

        Args:
            X: The queries, as the rows of a dense or sparse matrix, or of a frame.
            radius: The largest distance to accept, in the kernel's distance.
            parallel: Whether to use several threads.

        Returns:
            A named tuple of `starts`, `distances` and `indices`. Row i has the entries of the last
            two from `starts[i]` to `starts[i + 1]`, nearest first.
        """
        gap = pairwise.to_gap(self.kernel, check_nonnegative(radius, "radius"))
        starts, gaps, indices = neighbors.within_gap(self._search, as_rows(X, "X"), gap, parallel)
        return Within(starts, pairwise.to_distances(self.kernel, gaps), indices)


@fits_table
def build_index(X: Any, kernel: Kernel, parallel: bool) -> NeighborIndex:
    """Index copies of a user's rows and kernel, with threads only if `parallel`."""
    own_kernel = copy.deepcopy(as_kernel(kernel, "kernel"))
    index = NeighborIndex(own_kernel, as_rows(X, "X").matrix().copy())
    vars(index)["_search"] = prepare_search(
        own_kernel, index._rows, parallel
    )  # Fills the property.
    return index


def fit_neighbors(X: Any, kernel: Kernel = EUCLIDEAN) -> NeighborIndex:
    """Index rows for exact nearest-neighbour search in a kernel's distance.

    Args:
        X: The rows: dense, sparse or a frame.
        kernel: Any kernel, but not `Precomputed()`. The default gives the Euclidean distance.

    Returns:
        A `NeighborIndex`, which keeps a copy of the rows.
    """
    return build_index(X, kernel, parallel=True)
