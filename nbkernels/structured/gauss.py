"""The fast Gauss transform: u_i = sum_j v_j exp(-gamma |x_i - y_j|^2), in one to three dimensions.

The x_i are the *targets*, and the y_j the *sources*.

A source farther than sqrt(ln(1 / eps) / gamma) from a target adds less than eps |v_j|. So points
are sorted into cells of that width, and cells are grouped into boxes. The targets of each box take
the cheaper of two ways:

- Direct sums over the sources in the adjacent cells. That suits narrow bandwidths and outliers.
- A regular grid, to which the sources are scattered and from which the targets gather
  (`_gauss_grid`). That suits wide bandwidths.

Cost: at most about ln(1 / eps)^d operations for each point, whatever the bandwidth.

Error: at most eps sum_j |v_j|, beside rounding.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import pairwise, structured
from nbkernels._compile import Record, jitable, njit
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Floats,
    Integers,
    as_dense_doubles,
    as_rows,
    as_vectors,
    check_positive,
    float_type,
    is_same,
    pairs_tables,
    require_memory,
    stacked,
    unstacked,
)
from nbkernels.linalg.operator import GramOperator
from nbkernels.linalg.vectors import gathered, scattered
from nbkernels.structured._cells import (
    MOST_DIMENSIONS,
    cell_keys,
    count_near_pairs,
    sort_into_cells,
)
from nbkernels.structured._gauss_grid import (
    LEAST_EPS,
    Gridding,
    is_crowded,
    stencil_for,
    transform_by_grids,
)
from nbkernels.structured._near_tiles import add_near_product

if TYPE_CHECKING:
    from nbkernels.pairwise.dense_tiles import DenseTiledGram

_MOST_EPS = 0.1  # The bounds on the error assume a small eps, so a larger one is lowered to this.
_BYTES_PER_POINT = 200.0  # For its sorted copy, its cell and its features in the tiles.
_FEWEST_PAIRS_TO_SORT = 200  # For each point. With fewer, the direct product is faster than a sort.

# What direct sums take: for a target and a source, and for a target to start on a run of sources.
_PAIR_NANOSECONDS = 0.6
_RUN_NANOSECONDS = 40.0
_OPERATIONS_PER_NANOSECOND = 50  # Turns these times into the unit of `GramOperator.cost`.

_FEWEST_FOR_A_GRID = 32  # A box with fewer targets is summed directly, without weighing a grid.
_RUNS_PER_TARGET = 3  # What each of those targets is taken to cost.
# Where a box's cells hold no more targets than this on average, counting the pairs of them all
# would cost about as much as the sums. A sample of the cells is counted instead.
_THIN_CELL = 4
_SAMPLED_CELLS = 64

_DIRECT, _LIGHT_GRID, _CROWDED_GRID = range(3)  # The ways for a box.


@dataclass(frozen=True, eq=False)
class GaussPlan(Record):
    """Sorted targets and sources, and the way that each box takes. It serves for any vector."""

    gridding: Gridding
    light: Integers  # The keys of the boxes that take a grid on one thread.
    crowded: Integers  # The keys of those that take a grid, and share its work among threads.
    direct: Any  # For each cell of targets, whether it takes direct sums.
    tiles: DenseTiledGram  # For the direct sums. They have no rows if there are none.
    nanoseconds: float  # The estimated time of one transform.

    def multiply(self, vectors: Doubles, parallel: bool) -> Doubles:
        """Return the transform of each row of `vectors`."""
        sources = self.gridding.sources
        targets = self.gridding.targets
        n_targets = len(targets.order)
        v = gathered(vectors, sources.order)
        u = np.zeros((len(vectors), n_targets))
        for r in range(len(v)):
            transform_by_grids(self.gridding, self.light, self.crowded, v[r], u[r], parallel)
            if self.tiles.n_rows > 0:
                add_near_product(self.tiles, sources, targets, self.direct, v[r], u[r], parallel)
        return scattered(u, targets.order, n_targets)


@njit
def _choose_ways(gridding: Gridding) -> tuple[Integers, Integers, Any, float]:
    """Choose each box's cheaper way. Returns `light`, `crowded`, `direct` and `nanoseconds`."""
    targets = gridding.targets
    # Boxes are a cell list too, whose points are the cells of targets.
    boxes = sort_into_cells(np.ascontiguousarray(targets.keys.T) // gridding.stencil.box_cells)
    ways = np.full(len(boxes.keys), _DIRECT, np.int8)
    direct = np.ones(len(targets.keys), np.bool_)
    nanoseconds = 0.0
    for k, key in enumerate(boxes.keys):
        cells = boxes.order[boxes.starts[k] : boxes.starts[k + 1]]
        n_targets = 0
        for cell in cells:
            n_targets += targets.starts[cell + 1] - targets.starts[cell]
        if n_targets < _FEWEST_FOR_A_GRID:
            nanoseconds += n_targets * _RUNS_PER_TARGET * _RUN_NANOSECONDS
            continue

        stride = 1 if n_targets > _THIN_CELL * len(cells) else len(cells) // _SAMPLED_CELLS + 1
        sample = cells[::stride].copy()
        n_pairs, n_runs = count_near_pairs(gridding.sources, targets, sample)
        cost = (_PAIR_NANOSECONDS * n_pairs + _RUN_NANOSECONDS * n_runs) * len(cells) / len(sample)

        # Laying out a grid takes a pass over the points, so first try a lower bound on its cost.
        if cost > n_targets * gridding.stencil.nanoseconds():
            box = gridding.box(key)
            if box.nanoseconds < cost:
                cost = box.nanoseconds
                ways[k] = _CROWDED_GRID if is_crowded(box) else _LIGHT_GRID
                for cell in cells:
                    direct[cell] = False
        nanoseconds += cost
    return boxes.keys[ways == _LIGHT_GRID], boxes.keys[ways == _CROWDED_GRID], direct, nanoseconds


@njit
def _permuted(points: Doubles, order: Integers) -> Doubles:
    """Return `points[order]`, which Numba would take longer to compile."""
    out = np.empty(points.shape)
    for k, i in enumerate(order):
        for j in range(points.shape[1]):
            out[k, j] = points[i, j]
    return out


@jitable(cache=True)
def gauss_plan(
    X: Doubles, Y: Doubles, same: bool, gamma: float, eps: float, parallel: bool
) -> GaussPlan:
    """Plan the transform from the sources Y to the targets X. Neither may be empty.

    `same` says that X and Y are the same points, which are then sorted only once.
    """
    n, d = X.shape
    require_memory(
        _BYTES_PER_POINT * (n + len(Y)), "The Gauss transform", "Use fewer rows at a time."
    )
    eps = min(max(eps, LEAST_EPS), _MOST_EPS)
    radius = math.sqrt(math.log(1 / eps)) / math.sqrt(gamma)

    # Targets and sources must lie on one lattice.
    keys = cell_keys(X if same else np.concatenate((X, Y)), np.full(d, radius))
    targets = sort_into_cells(np.ascontiguousarray(keys[:, :n]))
    sources = targets if same else sort_into_cells(np.ascontiguousarray(keys[:, n:]))
    x = _permuted(X, targets.order)
    y = x if same else _permuted(Y, sources.order)
    gridding = Gridding(stencil_for(d, gamma, eps, radius), x, y, targets, sources)
    light, crowded, direct, nanoseconds = _choose_ways(gridding)

    needs_tiles = direct.any()
    n_rows = n if needs_tiles else 0
    n_columns = len(y) if needs_tiles else 0
    tiles = structured.tile_rbf_columns(gamma, DenseRows(y, n_columns, d), parallel)
    tiles = tiles.with_rows(DenseRows(x, n, d), 0, n_rows, "X", parallel)
    return GaussPlan(gridding, light, crowded, direct, tiles, nanoseconds)


@pairs_tables
def gauss_transform(
    X: Any, Y: Any, v: Any, *, gamma: float, eps: float = 1e-6, parallel: bool = True
) -> Floats:
    """Compute `matvec(RBF(gamma), X, Y, v)` in linear time, for points with one to three columns.

    With more than three columns, or with few rows in X or in Y, it computes that direct product.

    Args:
        X: The n points at which the sums are wanted, as rows.
        Y: The m points that are summed over, as rows with the same columns.
        v: A weight for each row of Y; or several vectors of them, as columns.
        gamma: The kernel is `exp(-gamma * |x - y|^2)`. It must be positive.
        eps: The error of each entry is at most `eps * sum(abs(v))`, beside rounding. It can be as
            small as about 1e-13.
        parallel: Whether to use Numba's threads. The result is the same either way.

    Returns:
        A sum for each row of X, with a column for each column of v. It is float32 if X, Y and v all
        are, and otherwise float64.
    """
    X_rows = as_rows(X, "X")
    Y_rows = as_rows(Y, "Y")
    pairwise.check_widths(X_rows, Y_rows)
    vectors = as_vectors(v, "v", Y_rows.count)
    checked_gamma = check_positive(gamma, "gamma")
    checked_eps = check_positive(eps, "eps")
    x = as_dense_doubles(X_rows)
    y = as_dense_doubles(Y_rows)

    has_few_pairs = float(x.count) * y.count <= _FEWEST_PAIRS_TO_SORT * (x.count + y.count)
    if x.width > MOST_DIMENSIONS or has_few_pairs:
        tiles = structured.tile_rbf_columns(checked_gamma, y, parallel)
        product = pairwise.multiply_rows(tiles, x, stacked(vectors), parallel)
    else:
        plan = gauss_plan(x.values, y.values, is_same(X, Y), checked_gamma, checked_eps, parallel)
        product = plan.multiply(stacked(vectors), parallel)
    return unstacked(product, vectors, float_type(X_rows, Y_rows, vectors))


@dataclass(frozen=True, eq=False)
class GaussOperator(GramOperator):
    """The Gram matrix of a scaled RBF kernel, whose products are Gauss transforms.

    It has no solver of its own: conjugate gradients run on it, as on any `GramOperator`.
    """

    size: int
    gram: GramOperator  # The same matrix by tiles, which gives the entries.
    plan: GaussPlan
    scale: float  # The matrix is this times the plan's.
    parallel: bool

    def method_name(self) -> str:
        return "gauss"

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return self.scale * self.plan.multiply(vectors, self.parallel)

    def cost(self) -> float:
        return _OPERATIONS_PER_NANOSECOND * self.plan.nanoseconds / self.size**2

    def diagonal(self) -> Doubles:
        return self.gram.diagonal()

    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        self.gram.fill_block(rows, columns, out)

    def fill_square(self, rows: Integers, out: Floats) -> None:
        self.gram.fill_square(rows, out)

    def fill_rows(self, rows: Integers, out: Floats) -> None:
        self.gram.fill_rows(rows, out)
