"""The outlier ratio: a point's mean distance to its k nearest, over the mean of the same for those.

It is near 1 inside a cluster of any density, and large for a point that lies apart from one.
0 / 0, as among duplicates, counts as 1; a point beside such a heap has an infinite ratio.

Cost: one search.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.fitted import Fitted, by_name, fits_table
from nbkernels._inputs.points import no_number
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import as_rows
from nbkernels.kernels.base import Kernel
from nbkernels.neighbors.index import (
    EUCLIDEAN,
    NeighborIndex,
    Neighbors,
    fit_neighbors,
    one_row,
    solve_neighbors,
)


class Ratios(NamedTuple):
    """`spacings` has each row's mean distance to its k nearest others."""

    ratios: Doubles
    spacings: Doubles


@jit
def _ratios(distances: Doubles, indices: Integers, spacings: Doubles) -> Doubles:
    out = np.empty(len(indices))
    for i, row in enumerate(indices):
        own, theirs = distances[i].sum(), 0.0
        for j in row:
            theirs += spacings[j]
        out[i] = own / theirs if own or theirs else 1.0
    return out


@jitable
def _among_themselves(found: Neighbors) -> Ratios:
    spacings = found.distances.sum(axis=1) / found.distances.shape[1]
    return Ratios(_ratios(found.distances, found.indices, spacings), spacings)


@jitable
def solve_outlier_ratio(X: Any, kernel: Kernel, k: int, parallel: bool = True) -> Ratios:
    """The core."""
    return _among_themselves(solve_neighbors(X, kernel, k, None, parallel))


@dataclass(frozen=True, eq=False)
class OutlierRatio(Fitted):
    """`ratios` are those of the fitted rows, and `spacings` their mean distances to k others."""

    index: NeighborIndex
    k: int
    ratios: Doubles = field(repr=False)
    spacings: Doubles = field(repr=False)

    @by_name
    @row_by_row
    def predict(self, X: Any, *, parallel: bool = True) -> Doubles:
        """The ratio of each new row, against the fitted ones."""
        found = self.index.query(as_rows(X, "X"), self.k, parallel=parallel)
        return _ratios(found.distances, found.indices, self.spacings)

    @by_name
    @on_failure(no_number)
    def predict_one(self, x: Any) -> float:
        """That of one point, on one thread."""
        return self.predict(one_row(x, self.index._rows.width), parallel=False)[0]


@fits_table
def fit_outlier_ratio(
    X: Any, kernel: Kernel = EUCLIDEAN, *, k: int = 20, parallel: bool = True
) -> OutlierRatio:
    """Score each row by how much farther it is from its neighbours than they are from theirs."""
    index = fit_neighbors(X, kernel)
    scores = _among_themselves(index.query(None, k, parallel=parallel))
    return OutlierRatio(index, int(k), *scores)
