"""The outlier ratio, which compares the density at a point with that at its neighbours.

    spacing(x) = the mean distance from x to its k nearest rows,
    ratio(x) = spacing(x) / the mean spacing of those k rows.

The ratio is near 1 inside a cluster of any density, and large for a point that lies apart from one.
Among duplicate rows it is 0 / 0, which counts as 1. A point beside them has an infinite ratio.

Cost: one search.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import jitable, njit
from nbkernels._inputs import (
    Doubles,
    Fitted,
    Integers,
    as_rows,
    by_name,
    fits_table,
    no_number,
    on_any_backend,
)
from nbkernels.kernels.base import Kernel
from nbkernels.neighbors.index import (
    EUCLIDEAN,
    NeighborIndex,
    Neighbors,
    build_index,
    one_row,
    solve_neighbors,
)


class Ratios(NamedTuple):
    """What `solve_outlier_ratio` returns.

    Attributes:
        ratios: The outlier ratio of each row.
        spacings: Each row's mean distance to its k nearest other rows.
    """

    ratios: Doubles
    spacings: Doubles


@njit
def _ratios(distances: Doubles, indices: Integers, spacings: Doubles) -> Doubles:
    """Return the ratio of each query, from its neighbours and the spacings of the fitted rows."""
    ratios = np.empty(len(indices))
    for i, row in enumerate(indices):
        # Both means are over k terms, so their sums have the same ratio.
        own_sum = distances[i].sum()
        neighbors_sum = 0.0
        for j in row:
            neighbors_sum += spacings[j]
        if own_sum == 0 and neighbors_sum == 0:
            ratios[i] = 1.0
        else:
            ratios[i] = own_sum / neighbors_sum
    return ratios


@jitable
def _own_ratios(found: Neighbors) -> Ratios:
    """Return the ratios of the fitted rows themselves, given the nearest others to each."""
    spacings = found.distances.sum(axis=1) / found.distances.shape[1]
    return Ratios(_ratios(found.distances, found.indices, spacings), spacings)


@jitable
def solve_outlier_ratio(X: Any, kernel: Kernel, k: int, parallel: bool = True) -> Ratios:
    """Compute the outlier ratio of each row, from Python or from compiled code.

    Args:
        X: The rows: an array, or `sparse_rows`.
        kernel: Any kernel. `Linear()` gives the Euclidean distance.
        k: How many neighbours to compare each row with.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of the `ratios`, and of `spacings`: each row's mean distance to its k nearest
        other rows.
    """
    return _own_ratios(solve_neighbors(X, kernel, k, queries=None, parallel=parallel))


@dataclass(frozen=True, eq=False)
class OutlierRatio(Fitted):
    """Scores how far points lie apart from the fitted rows. `fit_outlier_ratio` makes one.

    Attributes:
        index: The `NeighborIndex` of the fitted rows.
        k: How many neighbours a point is compared with.
        ratios: The outlier ratio of each fitted row, against the others.
        spacings: Each fitted row's mean distance to its k nearest others.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    index: NeighborIndex
    k: int
    ratios: Doubles = field(repr=False)
    spacings: Doubles = field(repr=False)

    @by_name
    @on_any_backend
    def predict(self, X: Any, *, parallel: bool = True) -> Doubles:
        """Compute the outlier ratio of each row of X, against the fitted rows.

        A fitted row would find itself as a neighbour here. For those, read `ratios`.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. A Dask
                collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            A float64 vector of n ratios. They are near 1 inside a cluster, and large for outliers.
        """
        found = self.index.query(as_rows(X, "X"), self.k, parallel=parallel)
        return _ratios(found.distances, found.indices, self.spacings)

    @by_name
    @jitable(on_failure=no_number)
    def predict_one(self, x: Any) -> float:
        """Compute the outlier ratio of one point, on one thread.

        Args:
            x: The point, as a vector of the d columns that a row of X has.

        Returns:
            The ratio. Inside `prange`, an error gives NaN instead of raising.
        """
        row = one_row(x, self.index._rows.width)
        return self.predict(row, parallel=False)[0]


@fits_table
def fit_outlier_ratio(
    X: Any, kernel: Kernel = EUCLIDEAN, *, k: int = 20, parallel: bool = True
) -> OutlierRatio:
    """Score each row by how much farther it is from its neighbours than they are from theirs.

    Args:
        X: The rows: dense, sparse or a frame.
        kernel: Any kernel, but not `Precomputed()`. The default gives the Euclidean distance.
        k: How many neighbours to compare each row with.
        parallel: Whether to use Numba's threads.

    Returns:
        An `OutlierRatio`, whose `ratios` score these rows and whose `predict` scores new ones.
    """
    index = build_index(X, kernel, parallel)
    ratios, spacings = _own_ratios(index.query(k=k, parallel=parallel))
    return OutlierRatio(index, int(k), ratios, spacings)
