"""Principal components: the directions along which the rows of X vary most.

They are the top eigenvectors of the scatter matrix S = (X - mean)' (X - mean).

Cost: n d^2 operations to form S, if X is dense and narrow. Otherwise S is only multiplied, in two
passes over X, and X is not made dense.

Stopping: as in `top_eigenpairs`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, jit, jitable
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import (
    DenseRows,
    Rows,
    add_row,
    as_rows,
    column_at,
    shifted_rows,
    unchecked_shape,
)
from nbkernels.linalg import stored
from nbkernels.linalg.centering import center_rows
from nbkernels.linalg.graded import graded_spectrum, rounding_levels
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.lanczos import iteration_limits
from nbkernels.linalg.moments import BLOCK, Moments, absorb, completed, new_moments
from nbkernels.linalg.report import Report, failed_report, warn_unless_converged
from nbkernels.linalg.structured import Limits
from nbkernels.linalg.wrappers import MatrixOperator
from nbkernels.operators.linear_map import LinearMap, linear_map, products
from nbkernels.reduction.base import Reducer, mapped

_NARROW = 1024
_MOST_OFFSET = 1e3  # A mean of more standard deviations than this is taken off a copy of X.


class Directions(NamedTuple):
    """`components` has a unit row for each of `variances`. `total` is the variance of all."""

    components: Doubles
    variances: Doubles
    mean: Doubles
    total: float
    report: Report


@jit
def _combined_rows(X: Rows, weights: Doubles) -> Doubles:
    rows, out = borrowed(X), np.zeros((len(weights), X.width))
    for t, total in enumerate(out):
        for i in range(X.count):
            add_row(rows, i, weights[t, i], total)
    return out


@by_type
def _times_matrix(X: Any, weights: Doubles, parallel: bool) -> Callable[..., Doubles]:
    """`weights @ X`."""
    if is_a(X, DenseRows):
        return lambda X, weights, parallel: stored.multiply(
            stored.stored(X.values), True, weights, parallel
        )
    return lambda X, weights, parallel: _combined_rows(X, weights)


@dataclass(frozen=True, eq=False)
class _Scatter(Operator):
    size: int
    rows: Rows

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        # A second pass takes off what rounding has left of a large mean.
        scores = center_rows(center_rows(products(self.rows, vectors, parallel)))
        return _times_matrix(self.rows, scores, parallel)


@jit
def _squared_deviations(X: Rows, mean: Doubles) -> Doubles:
    """Each column's sum of them."""
    rows, squares, absent = borrowed(X), np.zeros(X.width), np.full(X.width, float(X.count))
    for i in range(X.count):
        columns, values = rows.entries(i)
        for k in range(len(values)):
            j = column_at(columns, k)
            squares[j] += (values[k] - mean[j]) ** 2
            absent[j] -= 1
    return squares + absent * mean**2


@jitable
def _mean_row(X: Rows, parallel: bool) -> Doubles:
    return _times_matrix(X, np.full((1, X.count), 1 / X.count), parallel)[0]


@jitable
def mean_and_scatter(X: Rows, parallel: bool) -> tuple[Doubles, float]:
    """The mean row, and the sum of the squared distances from it."""
    mean = _mean_row(X, parallel)
    return mean, float(_squared_deviations(X, mean).sum())


@jit
def _large_offsets(X: Rows, mean: Doubles, squares: Doubles) -> Doubles:
    """The mean of each column where that dwarfs the spread and no row lacks an entry; else 0."""
    rows, entries = borrowed(X), np.zeros(X.width)
    is_large = X.count * mean**2 > _MOST_OFFSET**2 * squares
    for i in range(X.count if is_large.any() else 0):
        columns, values = rows.entries(i)
        for k in range(len(values)):
            entries[column_at(columns, k)] += 1
    return np.where(is_large & (entries == X.count), mean, 0.0)


@jitable
def _about_offset(X: Rows, offset: Doubles, job: tuple[int, int, Limits]) -> Directions:
    """The directions of rows from which the offset has been taken."""
    mean = _mean_row(X, job[2].parallel)
    squares = _squared_deviations(X, mean)
    trace, count = squares.sum(), X.count - 1
    noise = 1e-15 * np.sqrt(trace) * np.sqrt(X.count * X.width) * np.abs(mean).max()
    values, vectors, report = graded_spectrum(
        _Scatter(X.width, X), np.sqrt(squares), job[0], noise, job[1], job[2]
    )
    return Directions(vectors, values / count, offset + mean, trace / count, report)


@jitable
def _by_products(X: Rows, job: tuple[int, int, Limits]) -> Directions:
    mean = _mean_row(X, job[2].parallel)
    offset = _large_offsets(X, mean, _squared_deviations(X, mean))
    if offset.any():
        return _about_offset(shifted_rows(X, offset), offset, job)
    return _about_offset(X, offset, job)


@jitable
def _moments(X: DenseRows, dtype: Any) -> Moments:
    moments = new_moments(X.width)
    for top in range(0, X.count, BLOCK):
        absorb(moments, top, np.asarray(X.values[top : top + BLOCK], dtype))
    return completed(moments)


@jitable
def _by_scatter(
    X: DenseRows, moments: Moments, job: tuple[int, int, Limits]
) -> tuple[Directions, bool]:
    """The result, and whether each variance is far above float32's rounding."""
    (mean, S), count = moments, X.count - 1
    matrix = MatrixOperator(X.width, stored.stored(S))
    spreads = np.sqrt(np.diag(S))
    values, vectors, report = graded_spectrum(matrix, spreads, job[0], 0.0, job[1], job[2])
    result = Directions(vectors, values / count, mean, np.trace(S) / count, report)
    return result, bool((values > 1e-4 * rounding_levels(vectors, spreads) + 1e-25).all())


def _from_dense(X: DenseRows, job: tuple[int, int, Limits]) -> Directions:
    if X.width > min(max(_NARROW, 64 * job[0]), 2 * X.count + 200):
        return _by_products(X, job)
    if X.values.itemsize == 4:
        rough = _moments(X, np.float32)
        if np.trace(rough.scatter) < 1e35:  # It has not overflowed.
            result, accurate = _by_scatter(X, rough, job)
            if accurate:
                return result
    return _by_scatter(X, _moments(X, np.float64), job)[0]


@by_type
def _solve(X: Any, job: Any) -> Callable[..., Directions]:
    return _from_dense if is_a(X, DenseRows) else _by_products


def _failed(reason: str, X: Any, n_components: int) -> Directions:
    k = max(int(n_components), 0)
    width = unchecked_shape(X)[1]
    components = np.full((k, width), np.nan)
    mean = np.full(width, np.nan)
    return Directions(components, np.full(k, np.nan), mean, np.nan, failed_report(reason))


@jitable
@on_failure(_failed)
def solve_pca(
    X: Any,
    n_components: int,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
) -> Directions:
    """The core. Past the rank of X, variances are 0."""
    rows, k = as_rows(X, "X"), whole(n_components, "n_components", 1)
    if rows.count < 2:
        raise InputError("X needs at least 2 rows, and has {}", rows.count)
    if k > min(rows.count, rows.width):
        raise InputError("n_components is {}, and X is only {} x {}", k, rows.count, rows.width)
    return _solve(
        rows, (k, whole(seed, "seed", 0), iteration_limits(tol, max_iter, None, parallel))
    )


@dataclass(frozen=True, eq=False)
class PCA(Reducer):
    """`components` has a unit row for each of `variances`. `total_variance` is that of all of X.

    Component c of x is `components[c] @ (x - mean) / scales[c]`; or 0, if that scale is 0.
    """

    components: Doubles = field(repr=False)
    variances: Doubles
    mean: Doubles = field(repr=False)
    total_variance: float
    scales: Doubles = field(repr=False)
    report: Report

    _derived = ("_predictor", "_inverse")

    @cached_property
    def _predictor(self) -> LinearMap:
        coef = self.components.T / np.where(self.scales > 0, self.scales, np.inf)
        return linear_map(coef, -self.mean @ coef)

    @cached_property
    def _inverse(self) -> LinearMap:
        return linear_map(self.scales[:, None] * self.components, self.mean)

    @row_by_row
    def inverse_transform(self, X: Any, *, parallel: bool = True) -> Floats:
        """The points that have the rows of X as their components."""
        return mapped(self._inverse, X, parallel)


@fits_table
def fit_pca(
    X: Any,
    *,
    n_components: int,
    whiten: bool = False,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
) -> PCA:
    """The principal components of dense or sparse rows. `whiten` gives each a variance of 1."""
    components, variances, mean, total, report = solve_pca(
        X, n_components, tol, max_iter, seed, parallel
    )
    warn_unless_converged(report, tol, has_lam=False)
    scales = np.sqrt(variances) if whiten else np.ones(len(variances))
    return PCA(components, variances, mean, float(total), scales, report)
