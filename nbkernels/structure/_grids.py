"""Rows on a grid: Toeplitz along one even axis, and Kronecker across several."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.rows import DenseRows
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.interface import Operator
from nbkernels.operators.gram import gram
from nbkernels.operators.kronecker import Kronecker
from nbkernels.operators.toeplitz import Toeplitz
from nbkernels.structure import _forms
from nbkernels.structure._found import MOST_COLUMNS, Found, Gram, MissingError, joined, placed

# Shares of a step. A value may be off its grid by the first; or, up to the second, by as much as
# rounding to its float type explains.
_OFF_GRID, _MOST_ROUNDING = 1e-6, 0.05
_MOST_CELLS_A_ROW = 100
_SUSPECTS = 16
_FOURIER = 80.0  # Operations, for each of length log2(length).


def _reweighting_steps(K: Gram, cells: Integers, size: int) -> float:
    """About how many inverses a solve applies, for y and the intercept."""
    counts = np.bincount(cells, minlength=size)
    if counts.min() == counts.max() and not K.weighted:
        return 2.0
    return 2.0 * (20 if counts.min() else min(5 + (counts == 0).sum(), 30 * size / len(cells)))


def _evenly(K: Gram) -> tuple[int, Integers, float, Doubles]:
    """The one column that varies, each row's place on its even grid, the step, and the offsets."""
    if not _forms.is_stationary(K.kernel):
        raise MissingError("the kernel is not known to be stationary, a function of x - y alone")
    if len(K.varying) != 1:
        raise MissingError(
            f"the rows must vary in one of the kernel's columns, not {len(K.varying)}"
        )
    (column,) = K.varying
    values = K.points[:, column]
    levels, numbers = np.unique(values, return_inverse=True)
    gaps, span = np.diff(levels / 2), levels[-1] / 2 - levels[0] / 2
    if not span < min(_MOST_CELLS_A_ROW * len(values) * float(gaps.min()), 1e307):
        raise MissingError(
            f"column {column} is not evenly spaced: its least gap is {2 * gaps.min():.3g}, "
            f"and a grid of that step would be over 99% empty"
        )
    single_steps = gaps[gaps < 1.5 * gaps.min()]  # Their mean is less rounded than their least.
    places = np.concatenate([[0], np.cumsum(np.rint(gaps / single_steps.mean()))])
    step = 2 * span / places[-1]
    errors = np.abs((levels - levels[0]) / step - places)[numbers]
    rounding = 2 * np.finfo(K.X.values.dtype).eps * max(-levels[0], levels[-1]) / step
    if errors.max() > np.clip(rounding, _OFF_GRID, _MOST_ROUNDING):
        raise MissingError(
            f"column {column} is not evenly spaced: row {errors.argmax()} is {errors.max():.2g} of "
            f"a step off a grid of the step {step:.6g}, which is about its least gap"
        )
    return column, places.astype(np.int64)[numbers], float(step), errors


def find_toeplitz(K: Gram) -> Found:
    """A stationary kernel on one evenly spaced column."""
    column, cells, step, errors = _evenly(K)
    size = int(cells.max()) + 1

    def build() -> Operator:
        offsets = np.zeros((size, K.X.width))
        offsets[:, column] = step * np.arange(size)
        first = gram(K.kernel, offsets[:1], offsets, parallel=K.parallel)[0]
        return placed(Toeplitz(first), cells)

    transform = _FOURIER * 2 * size * math.log2(2 * size) + 3e6
    solve = (80 + 6 * _reweighting_steps(K, cells, size)) * transform
    odd = np.flatnonzero(errors > 4 * errors.mean())
    suspects = tuple(odd[np.argsort(-errors[odd])[:_SUSPECTS]].tolist())
    memory = (500.0 + 16 * K.X.width) * size
    rounding = float(errors.max()) if errors.max() > _OFF_GRID else 0.0
    return Found("toeplitz", 6 * transform, solve, memory, build, suspects, rounding)


def on_even_grid(kernel: Any, X: Any, fewest_rows: int) -> Any:
    """Float32 rows that are evenly spaced but for their rounding, as that grid in float64.

    A model fitted on the grid is then exact for its own centres. Any other X is returned as it is.
    """
    if not (isinstance(kernel, Kernel) and isinstance(X, DenseRows)):
        return X
    if X.values.itemsize == 8 or X.count < max(fewest_rows, 2):
        return X
    K = Gram(kernel, X, False, math.inf, False)
    try:
        column, cells, step, errors = _evenly(K)
    except MissingError:
        return X
    if errors.max() <= _OFF_GRID:
        return X
    points = K.points.copy()
    points[:, column] = points[:, column].min() + step * cells
    return DenseRows(points, X.count, X.width)


class _Axis(NamedTuple):
    """Some factors of the kernel; a row for each point along the axis; and each row's point."""

    kernels: list[Kernel]
    firsts: Integers
    numbers: Integers


def _grouped(K: Gram) -> list[tuple[list[Kernel], set[int]]]:
    """The kernel's factors, in groups that share no varying column. One may have no column."""
    groups: list[tuple[list[Kernel], set[int]]] = [([], set())]
    for factor in _forms.factors(K.kernel, K.X.width):
        own = set(K.read_by(factor)) & set(K.varying)
        met = [group for group in groups if group[1] & own or not (group[1] or own)]
        groups = [group for group in groups if group not in met]
        kernels = [kernel for group in met for kernel in group[0]]
        groups.append(([*kernels, factor], own.union(*(group[1] for group in met))))
    return [group for group in groups if group[0]]


def _merged(axes: list[_Axis], axis: _Axis) -> list[_Axis]:
    """With the axis added; joined to another if they form no grid, as a map's stations do not."""
    for k, other in enumerate(axes):
        firsts, numbers = joined(other.numbers, axis.numbers)
        if len(firsts) <= 2 * max(len(other.firsts), len(axis.firsts)) and (
            4 * len(firsts) < len(other.firsts) * len(axis.firsts)
        ):
            return [*axes[:k], _Axis(other.kernels + axis.kernels, firsts, numbers), *axes[k + 1 :]]
    return [*axes, axis]


def find_kronecker(K: Gram) -> Found:
    """A product of kernels on separate columns, whose values form a grid."""
    n, axes = K.X.count, list[_Axis]()
    if K.X.width > MOST_COLUMNS:
        raise MissingError(f"X has more than {MOST_COLUMNS} columns")
    if len(K.varying) < 2:
        raise MissingError(f"the rows must vary in two or more columns, not {len(K.varying)}")
    groups = _grouped(K)
    if sum(bool(columns) for _, columns in groups) < 2:
        raise MissingError("the kernel is not a product of kernels on separate columns that vary")
    for kernels, columns in groups:
        axis = _Axis(kernels, *K.distinct(sorted(columns)))
        if len(axis.firsts) > 0.75 * n:
            raise MissingError(
                f"X is not a grid: the columns {sorted(columns)} take {len(axis.firsts)} values "
                f"in {n} rows"
            )
        axes = _merged(axes, axis)
        lengths = [len(axis.firsts) for axis in axes]
        if (size := math.prod(lengths)) > _MOST_CELLS_A_ROW * n:  # It can only grow.
            raise MissingError(f"X is not a grid: its {n} rows fill under 1% of its cells")
    cells = functools.reduce(
        lambda c, axis: c * len(axis.firsts) + axis.numbers, axes, 0 * axis.numbers
    )

    def build() -> Operator:
        matrices = (
            functools.reduce(
                operator.mul,
                (gram(k, K.points[axis.firsts], parallel=K.parallel) for k in axis.kernels),
            )
            for axis in axes
        )
        return placed(Kronecker(*matrices), cells)

    squares, product = sum(m**2 for m in lengths), size * (3.0 * sum(lengths) + 1000) + 1e7
    solve = (
        20.0 * sum(m**3 for m in lengths) + (2 * _reweighting_steps(K, cells, size) + 6) * product
    )
    return Found("kronecker", product + 500 * squares, solve, 300.0 * size + 64 * squares, build)
