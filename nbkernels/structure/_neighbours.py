"""Kernels that see only nearby rows: banded, sparse, and by the Gauss transform."""

import math

import numpy as np

from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.rows import DenseRows
from nbkernels.features._columns import unwrapped
from nbkernels.kernels.rbf import RBF
from nbkernels.linalg.interface import Operator
from nbkernels.operators._blocks import program_for
from nbkernels.operators._cells import candidates, cells_of
from nbkernels.operators._dense import DenseBlocks, dense_blocks
from nbkernels.operators._gauss_grid import LEAST_EPS
from nbkernels.operators._near import band_of, nonzeros_of
from nbkernels.operators.banded import Banded
from nbkernels.operators.gauss import GaussOperator, gauss_plan
from nbkernels.operators.operator import exact_operator
from nbkernels.operators.sparse_symmetric import SparseSymmetric
from nbkernels.structure._forms import reach
from nbkernels.structure._found import Found, Gram, MissingError, placed_in_order

_IN_THE_BALL = 2 / 3, math.pi / 9, 4 * math.pi / 81  # Of the neighbouring cells, by dimension.
_SLACK = 1 + 1e-9


def _bounded_columns(K: Gram) -> tuple[list[int], Doubles]:
    """The columns that bound the kernel, those that span the most radii first; and the radii."""
    radii = np.maximum(reach(K.kernel, K.columns), 1e-290)
    bounded = np.flatnonzero(np.isfinite(radii))
    if not len(bounded):
        raise MissingError("the kernel is not known to be 0 beyond some distance, as Wendland is")
    spans = np.log(np.ptp(K.points[:, bounded] / 2, axis=0) + 1e-300) - np.log(radii[bounded])
    columns = bounded[np.argsort(-spans, kind="stable")]
    return columns.tolist(), radii[columns]


def _sorted_blocks(K: Gram, order: Integers) -> DenseBlocks:
    rows = DenseRows(K.points[order], *K.points.shape)
    blocks = dense_blocks(program_for(K.kernel, rows, np.float64), rows, "X", K.parallel)
    return blocks.with_rows(rows, 0, rows.count, "X", K.parallel)


def find_banded(K: Gram) -> Found:
    """A compactly supported kernel, with the rows sorted along one column."""
    (column, *_), radii = _bounded_columns(K)
    n, order = K.X.count, np.argsort(K.points[:, column], kind="stable")
    values = K.points[order, column]
    width = int((np.searchsorted(values, values + _SLACK * radii[0], "right") - np.arange(n)).max())

    def build() -> Operator:
        band = band_of(_sorted_blocks(K, order), width, K.parallel)
        return placed_in_order(Banded._of_band(band), order)

    product = n * (500.0 * width + 3e4)
    return Found(
        "banded", product, 3 * product + 6.0 * n * width**2, n * (16.0 * width + 200), build
    )


def find_sparse(K: Gram) -> Found:
    """A compactly supported kernel, with the rows sorted into cells along up to three columns."""
    n, (columns, radii) = K.X.count, _bounded_columns(K)
    cells = cells_of(np.ascontiguousarray(K.points[:, columns[:3]]), radii[:3])
    pairs = candidates(cells, cells, np.arange(len(cells.keys)))[0]
    entries = pairs * _IN_THE_BALL[len(columns[:3]) - 1] + n

    def build() -> Operator:
        rows = nonzeros_of(_sorted_blocks(K, cells.order), cells, K.budget, K.parallel)
        return placed_in_order(SparseSymmetric(rows), cells.order)

    product = 250 * pairs + 500 * entries + 5e4 * n
    solve = product + 3000 * entries + 2e5 * n + 20 * (100 * entries + 8e3 * n)
    return Found("sparse", product, solve, 12 * entries + 500.0 * n, build)


def find_gauss(K: Gram) -> Found:
    """RBF in up to three columns, scaled in any way."""
    inner, columns, scale = unwrapped(K.kernel, K.columns)
    if type(inner) is not RBF:
        raise MissingError("the kernel is not RBF, with or without a factor and length scales")
    n, d = K.X.count, len(columns.indices)
    if d > 3:
        raise MissingError(f"the kernel sees {d} columns, and the transform takes up to 3")

    def build() -> Operator:
        points, rows = K.points[:, columns.indices], DenseRows(K.points, *K.points.shape)
        if (columns.factors != 1).any():  # Centred first, so that scaling rounds less.
            points = (points - np.median(points, axis=0)) * columns.factors
        points = np.ascontiguousarray(points)
        plan = gauss_plan(points, points, True, inner.gamma, LEAST_EPS, K.parallel)
        entries = exact_operator(program_for(K.kernel, rows, np.float64), rows, K.parallel)
        return GaussOperator(n, entries, plan, scale)

    product, rank = n * (1e4, 3e4, 6e5)[d - 1], min(500.0 * d, n)
    return Found(
        "gauss", 3e4 * n + product, 60 * product + 5 * n * rank**2 + 1e10, 900.0 * n, build
    )
