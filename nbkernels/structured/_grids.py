"""Finders for rows on a grid: Toeplitz along one even axis, and Kronecker across several.

The points of the whole grid are its *cells*. A cell may hold any number of rows, or none.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from nbkernels import structured
from nbkernels._inputs import DenseRows, Doubles, Integers
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.operator import Operator
from nbkernels.pairwise.gram import gram
from nbkernels.structured._forms import factors, is_stationary
from nbkernels.structured._found import (
    MOST_COLUMNS,
    Grouping,
    ImplicitGram,
    MissingError,
    Structure,
)

_MOST_CELLS_PER_ROW = 100  # An emptier grid costs more than it saves. The errors below say "1%".

# For `_inverse_products`: the usual iterations of `reweighting`.
_RIGHT_HAND_SIDES = 2.0  # y, and the one that gives the intercept.
_WEIGHT_ITERATIONS = 20  # For unequal weights, if no cell is empty.
_HOLE_ITERATIONS = 5  # With a few holes: these, and one more for each.
_ITERATIONS_PER_SPARSITY = 30  # With many holes: these, times the cells per row.


def _inverse_products(K: ImplicitGram, cells: Integers, n_cells: int) -> float:
    """Estimate how many products with the whole grid's inverse a fit takes."""
    counts = np.bincount(cells, minlength=n_cells)
    n_holes = int((counts == 0).sum())
    if counts.min() == counts.max() and not K.weighted:
        return _RIGHT_HAND_SIDES
    if n_holes == 0:
        return _RIGHT_HAND_SIDES * _WEIGHT_ITERATIONS
    with_many_holes = _ITERATIONS_PER_SPARSITY * n_cells / len(cells)
    return _RIGHT_HAND_SIDES * min(_HOLE_ITERATIONS + n_holes, with_many_holes)


# Toeplitz

# Shares of a step. A value may always be off its grid by the first. It may be off by as much as
# rounding to its float type explains, up to the second.
_OFF_GRID = 1e-6
_MOST_ROUNDING = 0.05
_SINGLE_STEP = 1.5  # A gap below so many times the least one is a single step, and not two.
_MOST_HALF_SPAN = 1e307  # Beyond it, the difference of two values could overflow.
# A row is a suspect if it is this many times as far off the grid as the mean. Each one costs a row
# and a column of kernel values to check, so only the worst are kept.
_SUSPECT_OFFSET = 4
_MOST_SUSPECTS = 16

# Its costs.
_FOURIER_COST = 80.0  # Of a transform, for each of length * log2(length).
_FOURIER_CALL_COST = 3e6  # Of any transform, for the calls from Python around it.
_PRODUCT_TRANSFORMS = 6  # As many as cost the same as building the operator and one product.
_COLUMN_TRANSFORMS = 80  # To find the first column of the inverse.
_INVERSE_TRANSFORMS = 6  # In a product with the inverse.
_TOEPLITZ_CELL_BYTES = 500.0  # For the vectors and the spectra of a solve.
_COORDINATE_BYTES = 16  # For each coordinate of the grid's points: itself, and its copy in a tile.


class _EvenGrid(NamedTuple):
    """Evenly spaced values along one column of X."""

    column: int
    step: float
    cells: Integers  # The place of each row on the grid, from 0.
    offsets: Doubles  # How far each row is from that place, in steps.


def _even_grid(K: ImplicitGram) -> _EvenGrid:
    """Find the grid that would make K Toeplitz, or raise `MissingError`."""
    if not is_stationary(K.kernel):
        raise MissingError("the kernel is not known to be stationary, a function of x - y alone")
    n_varying = len(K.varying_columns)
    if n_varying != 1:
        raise MissingError(f"the rows must vary in one of the kernel's columns, not {n_varying}")
    column = K.varying_columns[0]
    levels, level_of_row = np.unique(K.points[:, column], return_inverse=True)

    half_gaps = np.diff(levels / 2)  # Halved, so that they cannot overflow.
    half_span = levels[-1] / 2 - levels[0] / 2
    most_cells = _MOST_CELLS_PER_ROW * K.X.count
    if not half_span < min(most_cells * float(half_gaps.min()), _MOST_HALF_SPAN):
        raise MissingError(
            f"column {column} is not evenly spaced: its least gap is {2 * half_gaps.min():.3g}, "
            f"and a grid of that step would be over 99% empty"
        )

    # Count the steps in each gap. The mean of the single steps is less rounded than the least.
    half_step = half_gaps[half_gaps < _SINGLE_STEP * half_gaps.min()].mean()
    places = np.concatenate([[0], np.cumsum(np.rint(half_gaps / half_step))])
    step = 2 * half_span / places[-1]
    offsets = np.abs((levels - levels[0]) / step - places)[level_of_row]

    magnitude = max(-levels[0], levels[-1])
    rounding = 2 * np.finfo(K.X.values.dtype).eps * magnitude / step
    if offsets.max() > np.clip(rounding, _OFF_GRID, _MOST_ROUNDING):
        raise MissingError(
            f"column {column} is not evenly spaced: row {offsets.argmax()} is {offsets.max():.2g} "
            f"of a step off a grid of the step {step:.6g}, which is about its least gap"
        )
    return _EvenGrid(column, float(step), places.astype(np.int64)[level_of_row], offsets)


def find_toeplitz(K: ImplicitGram) -> Structure:
    """Look for a stationary kernel on rows that vary in one column, by even steps."""
    grid = _even_grid(K)
    n_cells = int(grid.cells.max()) + 1

    def build() -> Operator:
        lags = np.zeros((n_cells, K.X.width))
        lags[:, grid.column] = grid.step * np.arange(n_cells)
        first_column = gram(K.kernel, lags[:1], lags, parallel=K.parallel)[0]
        return structured.in_cells(structured.Toeplitz(first_column), grid.cells)

    length = 2 * n_cells
    transform_cost = _FOURIER_COST * length * math.log2(length) + _FOURIER_CALL_COST
    inverse_transforms = _INVERSE_TRANSFORMS * _inverse_products(K, grid.cells, n_cells)

    outliers = np.flatnonzero(grid.offsets > _SUSPECT_OFFSET * grid.offsets.mean())
    worst_first = outliers[np.argsort(-grid.offsets[outliers])]
    largest_offset = float(grid.offsets.max())
    return Structure(
        name="toeplitz",
        product=_PRODUCT_TRANSFORMS * transform_cost,
        solve=(_COLUMN_TRANSFORMS + inverse_transforms) * transform_cost,
        bytes=(_TOEPLITZ_CELL_BYTES + _COORDINATE_BYTES * K.X.width) * n_cells,
        build=build,
        suspects=tuple(worst_first[:_MOST_SUSPECTS].tolist()),
        rounding=largest_offset if largest_offset > _OFF_GRID else 0.0,
    )


def snap_to_even_grid(kernel: Any, X: Any, fewest_rows: int) -> Any:
    """If X is an even grid but for the rounding of float32, return that grid in float64.

    A model fitted on the grid is then exact for its own centres. Any other X is returned as it is,
    and so is one with fewer than `fewest_rows` rows.
    """
    if not (isinstance(kernel, Kernel) and isinstance(X, DenseRows)):
        return X
    if X.values.itemsize == 8 or X.count < max(fewest_rows, 2):
        return X
    K = ImplicitGram(kernel, X, weighted=False, budget=math.inf, parallel=False)
    try:
        grid = _even_grid(K)
    except MissingError:
        return X
    if grid.offsets.max() <= _OFF_GRID:
        return X
    points = K.points.copy()
    points[:, grid.column] = points[:, grid.column].min() + grid.step * grid.cells
    return DenseRows(points, X.count, X.width)


# Kronecker

_MOST_AXIS_SHARE = 0.75  # Of the rows. An axis with more points is about as large as K itself.
# Two axes are merged if their pairs that occur are at most so many times the longer one's points,
_MOST_MERGED_GROWTH = 2
_LEAST_GRID_SHARE = 1 / 4  # and fill less than this share of the grid that they would span.

# Its costs, for axes of the lengths m.
_MULTIPLY_COST = 3.0  # In a product, for each cell and each of sum(m).
_CELL_COST = 1000  # In a product, for each cell: its copies and transposes.
_PRODUCT_CALL_COST = 1e7  # Of any product, for the calls from Python.
_FACTOR_ENTRY_COST = 500  # To compute, check and copy each entry of the factors.
_EIGENVECTOR_COST = 20.0  # For each of sum(m^3).
_INVERSE_PRODUCTS = 2  # As many as cost the same as one with the inverse.
_OTHER_PRODUCTS = 6  # As many as cost the same as the rest of a fit, such as its true residuals.
_KRONECKER_CELL_BYTES = 300.0  # For the vectors of a solve.
_FACTOR_ENTRY_BYTES = 64  # For the factors, their copies and their eigenvectors.


class _Factors(NamedTuple):
    """Some factors of the kernel, and the varying columns that they read."""

    kernels: list[Kernel]
    columns: set[int]


class _Axis(NamedTuple):
    """Some factors of the kernel, and the rows grouped by their point along the axis."""

    kernels: list[Kernel]
    points: Grouping


def _independent_factors(K: ImplicitGram) -> list[_Factors]:
    """Split the kernel's factors into groups that share no varying column.

    The factors that read no varying column make one group.
    """
    groups: list[_Factors] = []
    for factor in factors(K.kernel, K.X.width):
        columns = set(K.columns_read_by(factor)) & set(K.varying_columns)
        merged = _Factors([], set(columns))
        others = []
        for group in groups:
            if group.columns & columns or group.columns == columns:
                merged.kernels.extend(group.kernels)
                merged.columns.update(group.columns)
            else:
                others.append(group)
        merged.kernels.append(factor)
        groups = [*others, merged]
    return groups


def _add_axis(axes: list[_Axis], new: _Axis) -> None:
    """Append the new axis, or merge it into one with which it forms no grid.

    The latitudes and the longitudes of scattered weather stations, for example, make a single axis.
    """
    for k, old in enumerate(axes):
        pairs = old.points.split_by(new.points.labels)
        longer = max(old.points.n_groups, new.points.n_groups)
        grid_size = old.points.n_groups * new.points.n_groups
        is_short = pairs.n_groups <= _MOST_MERGED_GROWTH * longer
        if is_short and pairs.n_groups < _LEAST_GRID_SHARE * grid_size:
            axes[k] = _Axis(old.kernels + new.kernels, pairs)
            return
    axes.append(new)


def _grid_axes(K: ImplicitGram) -> list[_Axis]:
    """Find the axes that would make K a Kronecker product, or raise `MissingError`."""
    n = K.X.count
    if K.X.width > MOST_COLUMNS:
        raise MissingError(f"X has more than {MOST_COLUMNS} columns")
    n_varying = len(K.varying_columns)
    if n_varying < 2:
        raise MissingError(f"the rows must vary in two or more columns, not {n_varying}")
    groups = _independent_factors(K)
    if sum(len(group.columns) > 0 for group in groups) < 2:
        raise MissingError("the kernel is not a product of kernels on separate columns that vary")

    axes: list[_Axis] = []
    for group in groups:
        columns = sorted(group.columns)
        points = K.group_by(columns)
        if points.n_groups > _MOST_AXIS_SHARE * n:
            raise MissingError(
                f"X is not a grid: the columns {columns} take {points.n_groups} values in {n} rows"
            )
        _add_axis(axes, _Axis(group.kernels, points))
        n_cells = math.prod(axis.points.n_groups for axis in axes)
        if n_cells > _MOST_CELLS_PER_ROW * n:  # Further axes can only add cells.
            raise MissingError(f"X is not a grid: its {n} rows fill under 1% of its cells")
    return axes


def _axis_matrix(K: ImplicitGram, axis: _Axis) -> Doubles:
    """Return the Gram matrix of the axis's factors on its points."""
    points = K.points[axis.points.representatives]
    matrices = (gram(kernel, points, parallel=K.parallel) for kernel in axis.kernels)
    return functools.reduce(operator.mul, matrices)


def find_kronecker(K: ImplicitGram) -> Structure:
    """Look for a product of kernels on separate columns, whose values form a grid."""
    axes = _grid_axes(K)
    lengths = [axis.points.n_groups for axis in axes]
    n_cells = math.prod(lengths)
    cells = np.zeros(K.X.count, np.int64)
    for axis in axes:  # The last axis varies fastest, as in `np.kron`.
        cells = cells * axis.points.n_groups + axis.points.labels

    def build() -> Operator:
        matrices = [_axis_matrix(K, axis) for axis in axes]
        return structured.in_cells(structured.Kronecker(*matrices), cells)

    n_entries = sum(m**2 for m in lengths)
    product_cost = n_cells * (_MULTIPLY_COST * sum(lengths) + _CELL_COST) + _PRODUCT_CALL_COST
    n_products = _INVERSE_PRODUCTS * _inverse_products(K, cells, n_cells) + _OTHER_PRODUCTS
    return Structure(
        name="kronecker",
        product=product_cost + _FACTOR_ENTRY_COST * n_entries,
        solve=_EIGENVECTOR_COST * sum(m**3 for m in lengths) + n_products * product_cost,
        bytes=_KRONECKER_CELL_BYTES * n_cells + _FACTOR_ENTRY_BYTES * n_entries,
        build=build,
    )
