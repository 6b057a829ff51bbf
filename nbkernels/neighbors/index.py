"""Exact nearest neighbours in a kernel's distance, sqrt(k(x, x) + k(y, y) - 2 k(x, y)).

Cost: a kernel value for each pair, none of them stored; far fewer in a few columns.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, compiled_as, jitable
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.fitted import Fitted, by_name, fits_table
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels._inputs.points import as_vector, check_point, nan_or_out
from nbkernels._inputs.rows import DenseRows, Rows, as_rows, float_type
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.linear import Linear
from nbkernels.operators.metric import ranking_metric, to_distances, to_gap
from nbkernels.operators.nearest import Found, nearest_others, nearest_to, within_gap
from nbkernels.operators.search import Searchable, searchable

EUCLIDEAN = Linear()


class Neighbors(NamedTuple):
    """For each query, a row of rising distances and whose they are. Ties go to the lower number."""

    distances: Doubles
    indices: Integers


class Within(NamedTuple):
    """Query i has the entries from `starts[i]` to `starts[i + 1]`, in rising distance."""

    starts: Integers
    distances: Doubles
    indices: Integers


@jitable
def prepared(kernel: Kernel, X: Rows, parallel: bool) -> Searchable:
    """The rows of X, ready to be searched in their own float type."""
    if X.count == 0:
        raise InputError("X has no rows")
    return searchable(ranking_metric(kernel, X, float_type(X, X, X)), X, "X", parallel)


@jitable
def as_neighbors(kernel: Kernel, found: Found) -> Neighbors:
    """Gaps as distances."""
    return Neighbors(to_distances(kernel, found.gaps), found.indices)


def one_row(x: Any, width: int) -> DenseRows:
    """A checked point as a matrix of one row."""
    return _one_row(as_vector(x, width), width)


def _one_row(x: Any, width: int) -> DenseRows:
    check_point(x, width)
    return DenseRows(x.astype(np.float64).reshape(1, width), 1, width)


compiled_as(one_row)(lambda x, width: _one_row)


def no_neighbors(k: int) -> Neighbors:
    """What a query on one point gives for an error inside `prange`."""
    count = max(int(k), 0)
    return Neighbors(np.full(count, np.nan), np.full(count, -1))


def no_mean(self: Any, out: Floats | None) -> Any:
    """The same for a model that averages its `y`."""
    return _missing_mean(self.y, out)


@by_type
def _missing_mean(y: Any, out: Any) -> Callable[..., Any]:
    if y.ndim == 1 or isinstance(out, types.Array):
        return lambda y, out: nan_or_out(out)
    return lambda y, out: np.full(y.shape[1], np.nan)


@jitable
def solve_neighbors(
    X: Any, kernel: Kernel, k: int, queries: Any = None, parallel: bool = True
) -> Neighbors:
    """The core: the k rows of X nearest to each query; without queries, to each other row."""
    rows, count = as_rows(X, "X"), whole(k, "k", 1)
    index = prepared(kernel, rows, parallel)
    if queries is None:
        return as_neighbors(kernel, nearest_others(index, rows, count, parallel))
    return as_neighbors(kernel, nearest_to(index, as_rows(queries, "queries"), count, parallel))


@dataclass(frozen=True, eq=False)
class NeighborIndex(Fitted):
    """The rows `points`, ready to be searched."""

    kernel: Kernel
    points: Any = field(metadata=PYTHON_ONLY, repr=False)

    _derived = ("_rows", "_search")

    @cached_property
    def _rows(self) -> Rows:
        return as_rows(self.points, "points")

    @cached_property
    def _search(self) -> Searchable:
        return prepared(self.kernel, self._rows, True)

    @by_name
    def query(self, X: Any = None, k: int = 5, *, parallel: bool = True) -> Neighbors:
        """The k points nearest to each row of X; without X, to each point but for itself."""
        index, count = self._search, whole(k, "k", 1)
        if X is None:
            return as_neighbors(self.kernel, nearest_others(index, self._rows, count, parallel))
        return as_neighbors(self.kernel, nearest_to(index, as_rows(X, "X"), count, parallel))

    @by_name
    @on_failure(no_neighbors)
    def query_one(self, x: Any, k: int = 5) -> Neighbors:
        """Two vectors for one point, on one thread."""
        found = self.query(one_row(x, self._rows.width), k, parallel=False)
        return Neighbors(found.distances[0], found.indices[0])

    @by_name
    def within(self, X: Any, radius: float, *, parallel: bool = True) -> Within:
        """The points that are at most `radius` from each row of X."""
        gap = to_gap(self.kernel, nonnegative(radius, "radius"))
        starts, gaps, indices = within_gap(self._search, as_rows(X, "X"), gap, parallel)
        return Within(starts, to_distances(self.kernel, gaps), indices)


@fits_table
def fit_neighbors(X: Any, kernel: Kernel = EUCLIDEAN) -> NeighborIndex:
    """Index a copy of dense or sparse rows. The default kernel's distance is the Euclidean one."""
    own = copy.deepcopy(as_kernel(kernel, "kernel"))
    return NeighborIndex(own, as_rows(X, "X").matrix().copy())._packed()
