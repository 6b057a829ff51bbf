"""Finders for kernels that join only near rows: banded, sparse, and by the Gauss transform."""

import math

import numpy as np

from nbkernels import pairwise, structured
from nbkernels._inputs import DenseRows, Doubles, Integers
from nbkernels.kernels.columns import unwrapped
from nbkernels.kernels.rbf import RBF
from nbkernels.linalg.operator import Operator
from nbkernels.pairwise.dense_tiles import DenseTiledGram, tile_dense_columns
from nbkernels.pairwise.tiled import compile_kernel
from nbkernels.structured._cells import (
    MOST_DIMENSIONS,
    cell_keys,
    count_near_pairs,
    sort_into_cells,
)
from nbkernels.structured._forms import reach
from nbkernels.structured._found import ImplicitGram, MissingError, Structure

# The identity kernel has the radius 0, and a constant column the span 0. Both need a logarithm.
_LEAST_RADIUS = 1e-290
_LEAST_SPAN = 1e-300


def _bounded_columns(K: ImplicitGram) -> tuple[list[int], Doubles]:
    """Return the columns along which the kernel's support is bounded, and its radius along each.

    Those whose values span the most radii come first, since they separate the most rows.
    """
    radii = np.maximum(reach(K.kernel, K.columns), _LEAST_RADIUS)
    bounded = np.flatnonzero(np.isfinite(radii))
    if len(bounded) == 0:
        raise MissingError("the kernel is not known to be 0 beyond some distance, as Wendland is")
    half_spans = np.ptp(K.points[:, bounded] / 2, axis=0)  # Halved, so that they cannot overflow.
    log_ratios = np.log(half_spans + _LEAST_SPAN) - np.log(radii[bounded])
    columns = bounded[np.argsort(-log_ratios, kind="stable")]
    return columns.tolist(), radii[columns]


def _sorted_tiles(K: ImplicitGram, order: Integers) -> DenseTiledGram:
    """Make the tiles of `X[order]` against itself."""
    rows = DenseRows(K.points[order], K.X.count, K.X.width)
    compiled = compile_kernel(K.kernel, rows, np.float64)
    columns = tile_dense_columns(compiled, rows, "X", K.parallel)
    return columns.with_rows(rows, 0, rows.count, "X", K.parallel)


# Banded

_RADIUS_SLACK = (
    1 + 1e-9
)  # So that rounding leaves no row at the edge of the support out of the band.

# Its costs.
_BAND_ENTRY_COST = 500.0  # To compute an entry of the band, store it and multiply by it.
_BAND_ROW_COST = 3e4  # To sort a row and prepare it for the tiles.
_BAND_PASSES = 3  # Apart from its factorisation, a fit costs so many times those two.
_CHOLESKY_COST = 6.0  # For each of n width^2.
_BAND_ENTRY_BYTES = 16.0  # In the band, and in its factor.
_BAND_ROW_BYTES = 200  # For the vectors of a solve.


def find_banded(K: ImplicitGram) -> Structure:
    """Look for a compactly supported kernel, which is banded once the rows are sorted."""
    n = K.X.count
    columns, radii = _bounded_columns(K)
    order = np.argsort(K.points[:, columns[0]], kind="stable")
    values = K.points[order, columns[0]]
    support_ends = np.searchsorted(values, values + _RADIUS_SLACK * radii[0], "right")
    width = int((support_ends - np.arange(n)).max())

    def build() -> Operator:
        band = structured.band_of(_sorted_tiles(K, order), width, K.parallel)
        return structured.unsorted(structured.Banded._from_transpose(band), order)

    product_cost = n * (_BAND_ENTRY_COST * width + _BAND_ROW_COST)
    return Structure(
        name="banded",
        product=product_cost,
        solve=_BAND_PASSES * product_cost + _CHOLESKY_COST * n * width**2,
        bytes=n * (_BAND_ENTRY_BYTES * width + _BAND_ROW_BYTES),
        build=build,
    )


# Sparse

# The share of the 3^d cells around a point that the ball of one radius fills, for d = 1, 2 and 3.
_BALL_SHARES = (2 / 3, math.pi / 9, 4 * math.pi / 81)

# Its costs. First those of building the matrix and one product,
_PAIR_COST = 250  # for each pair of rows in adjacent cells, whose kernel value is computed twice;
_NONZERO_COST = 500
_SPARSE_ROW_COST = 5e4
# then those of building the preconditioner;
_PRECONDITIONER_NONZERO_COST = 3000
_PRECONDITIONER_ROW_COST = 2e5
# and those of each iteration.
_ITERATION_NONZERO_COST = 100
_ITERATION_ROW_COST = 8e3
_SPARSE_ITERATIONS = 20  # Usually.
_NONZERO_BYTES = 12  # A float64, and its column as an int32.
_SPARSE_ROW_BYTES = 500.0  # For the preconditioner and the vectors of a solve.


def find_sparse(K: ImplicitGram) -> Structure:
    """Look for a compactly supported kernel, whose non-zeros a cell list finds."""
    n = K.X.count
    columns, radii = _bounded_columns(K)
    d = min(len(columns), MOST_DIMENSIONS)
    points = np.ascontiguousarray(K.points[:, columns[:d]])
    cells = sort_into_cells(cell_keys(points, radii[:d]))
    n_pairs, _ = count_near_pairs(cells, cells, np.arange(len(cells.keys)))
    n_nonzeros = n_pairs * _BALL_SHARES[d - 1] + n  # An estimate.

    def build() -> Operator:
        rows = structured.nonzeros_of(_sorted_tiles(K, cells.order), cells, K.budget, K.parallel)
        return structured.unsorted(structured.SparseSymmetric(rows), cells.order)

    product_cost = _PAIR_COST * n_pairs + _NONZERO_COST * n_nonzeros + _SPARSE_ROW_COST * n
    preconditioner_cost = _PRECONDITIONER_NONZERO_COST * n_nonzeros + _PRECONDITIONER_ROW_COST * n
    iteration_cost = _ITERATION_NONZERO_COST * n_nonzeros + _ITERATION_ROW_COST * n
    return Structure(
        name="sparse",
        product=product_cost,
        solve=product_cost + preconditioner_cost + _SPARSE_ITERATIONS * iteration_cost,
        bytes=_NONZERO_BYTES * n_nonzeros + _SPARSE_ROW_BYTES * n,
        build=build,
    )


# The Gauss transform

# Its costs. A fit is that of the general solver, with a low-rank preconditioner.
_TRANSFORM_ROW_COSTS = (1e4, 3e4, 6e5)  # In one transform, for d = 1, 2 and 3.
_PLAN_ROW_COST = 3e4  # To sort a row into its cell and its box.
_GAUSS_ITERATIONS = 60  # Usually.
_RANK_PER_DIMENSION = 500.0  # Of the preconditioner, usually.
_LOW_RANK_COST = 5  # For each of n rank^2.
_GAUSS_FIT_COST = 1e10  # Of any fit. It leaves small problems to the general solver.
_GAUSS_ROW_BYTES = 900.0  # Without the preconditioner, which takes what the budget allows.


def find_gauss(K: ImplicitGram) -> Structure:
    """Look for an RBF kernel on up to three columns, with any factor and any length scales."""
    rbf, columns, scale = unwrapped(K.kernel, K.columns)
    if type(rbf) is not RBF:
        raise MissingError("the kernel is not RBF, with or without a factor and length scales")
    n = K.X.count
    d = len(columns.indices)
    if d > MOST_DIMENSIONS:
        raise MissingError(
            f"the kernel sees {d} columns, and the transform takes up to {MOST_DIMENSIONS}"
        )

    def build() -> Operator:
        points = K.points[:, columns.indices]
        if (columns.factors != 1).any():  # Centred first, so that scaling rounds less.
            points = (points - np.median(points, axis=0)) * columns.factors
        points = np.ascontiguousarray(points)
        plan = structured.gauss_plan(
            points,
            points,
            same=True,
            gamma=rbf.gamma,
            eps=structured.LEAST_EPS,
            parallel=K.parallel,
        )
        entries = pairwise.as_gram(K.kernel, DenseRows(K.points, n, K.X.width), K.parallel)
        return structured.GaussOperator(n, entries, plan, scale, bool(K.parallel))

    transform_cost = n * _TRANSFORM_ROW_COSTS[d - 1]
    rank = min(_RANK_PER_DIMENSION * d, n)
    return Structure(
        name="gauss",
        product=_PLAN_ROW_COST * n + transform_cost,
        solve=_GAUSS_ITERATIONS * transform_cost + _LOW_RANK_COST * n * rank**2 + _GAUSS_FIT_COST,
        bytes=_GAUSS_ROW_BYTES * n,
        build=build,
    )
