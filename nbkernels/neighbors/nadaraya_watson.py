"""Nadaraya-Watson smoothing, for a kernel that is never negative.

    f(x) = sum_j k(x, x_j) y_j / sum_j k(x, x_j)

The denominator and each target's numerator are the kernel's products with the *terms*: a row of
ones, and then a row for each target.

Far from the rows, all of those sums underflow. If the kernel is a function of the distance, they
are then taken again in logarithms, relative to their largest weight. For any other kernel the
result is NaN, as it is outside a kernel's support.

Cost: one product with K(X_new, X), in float64.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import pairwise
from nbkernels._compile import PYTHON_ONLY, InputError, by_type, jitable, njit, overload, warn
from nbkernels._inputs import (
    Doubles,
    FittedToTargets,
    Floats,
    Integers,
    Rows,
    as_rows,
    as_targets,
    by_name,
    fits_table,
    float_type,
    on_any_backend,
    one_result,
    stacked,
    unstacked,
)
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.neighbors.index import no_mean, one_row

if TYPE_CHECKING:
    from nbkernels.pairwise.tiled import TiledGram

_LEAST_WEIGHT = 1e-200  # A smaller sum of weights may have lost terms to underflow.
_NEGLIGIBLE_LOG = 50.0  # A weight this far below the largest, in logarithms, is below its rounding.
_FAR_ENTRIES = 1 << 20  # Logarithms to hold in memory at a time.
_SAMPLE_ROWS = 32  # Rows of the Gram matrix in which a fit looks for negative weights.
_NEGATIVE_SLACK = 1e-12  # Of the largest weight. Negative ones up to this are taken for rounding.
_RANGE_SLACK = 1e-9  # Of the largest target: how far rounding may take a mean beyond their range.
_NEGATIVE_WEIGHT = "kernel has a negative value on X, and its values are weights here"


@njit
def _as_terms(targets: Doubles) -> Doubles:
    """Return a row of ones, followed by the rows of `targets`."""
    terms = np.ones((len(targets) + 1, targets.shape[1]))
    for t, row in enumerate(targets):
        for j, value in enumerate(row):
            terms[t + 1, j] = value
    return terms


@njit
def _sum_from_logs(log_weights: Doubles, terms: Doubles, queries: Integers, sums: Doubles) -> None:
    """Overwrite `sums[:, queries]` with the terms' sums, relative to each query's largest weight.

    `log_weights` has a row for each of those queries, and a column for each point.
    """
    for position, i in enumerate(queries):
        largest = log_weights[position].max()
        sums[:, i] = 0.0
        for j, log_weight in enumerate(log_weights[position]):
            if log_weight > largest - _NEGLIGIBLE_LOG:
                for t in range(len(terms)):
                    sums[t, i] += np.exp(log_weight - largest) * terms[t, j]


def _in_logarithms(
    kernel: Kernel, points: Rows, terms: Doubles, X: Rows, far: Integers, sums: Doubles
) -> None:
    metric = pairwise.ranking_metric(kernel, points, np.float64)
    columns = pairwise.tile_columns(metric.compiled, points, "X", False)
    height = _FAR_ENTRIES // points.count + 1
    for top in range(0, len(far), height):
        queries = far[top : top + height]
        tiles = columns.with_chosen(X, queries, "X", parallel=False)
        gaps = np.empty((len(queries), points.count))
        pairwise.fill(tiles, symmetric=False, out=gaps, parallel=False)
        _sum_from_logs(kernel._log_value(gaps), terms, queries, sums)


@by_type
def _redo_far_sums(
    kernel: Any, points: Rows, terms: Doubles, X: Rows, far: Integers, sums: Doubles
) -> Callable[..., None]:
    """Overwrite the sums of the rows X[far], which underflowed, if the kernel has a logarithm."""
    form = pairwise.plain_form_of(kernel)
    if form is not None and form.is_radial:
        return _in_logarithms
    return lambda kernel, points, terms, X, far, sums: None


@jitable
def _checked_columns(kernel: Kernel, points: Rows, parallel: bool) -> TiledGram:
    """Prepare the points as the columns of the weights. Raises if a sample of those is negative."""
    compiled = pairwise.compile_kernel(kernel, points, np.float64)
    columns = pairwise.tile_columns(compiled, points, "X", parallel)
    sample = np.arange(0, points.count, points.count // _SAMPLE_ROWS + 1)
    tiles = columns.with_chosen(points, sample, "X", parallel=False)
    weights = np.empty((len(sample), points.count))
    pairwise.fill(tiles, symmetric=False, out=weights, parallel=parallel)
    if weights.min() < -_NEGATIVE_SLACK * weights.max():
        raise InputError(_NEGATIVE_WEIGHT)
    return columns


@jitable
def _weighted_means(
    kernel: Kernel, points: Rows, columns: TiledGram, terms: Doubles, X: Rows, parallel: bool
) -> Doubles:
    """Return f at each row of X, with a row for each target. It is NaN where there is no weight."""
    if X.width != points.width:
        raise InputError("X has {} columns, and the model was fitted for {}", X.width, points.width)
    sums = pairwise.multiply_rows(columns, X, terms, parallel)
    total_weights = sums[0]
    far = np.flatnonzero(total_weights < _LEAST_WEIGHT)
    if len(far):
        _redo_far_sums(kernel, points, terms, X, far, sums)
    means = sums[1:] / np.where(total_weights >= _LEAST_WEIGHT, total_weights, np.nan)

    # A mean outside the range of its targets shows a negative weight that the sample missed.
    for t in range(len(means)):
        low = terms[t + 1].min()
        high = terms[t + 1].max()
        allowed_width = high - low + _RANGE_SLACK * max(high, -low)
        if (np.abs(2 * means[t] - low - high) > allowed_width).any():
            raise InputError(_NEGATIVE_WEIGHT)
    return means


@jitable
def solve_nadaraya_watson(
    X: Any, y: Any, kernel: Kernel, queries: Any, parallel: bool = True
) -> Doubles:
    """Smooth y by the kernel's weights, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`.
        y: A target for each row, or several as columns.
        kernel: Any kernel that is never negative.
        queries: The points to predict for, as rows.
        parallel: Whether to use Numba's threads.

    Returns:
        The weighted mean of y at each query, in float64, with a column for each target if y has
        columns. It is NaN where the kernel gives no weight to any row.
    """
    points = as_rows(X, "X")
    rows = as_rows(queries, "queries")
    targets = as_targets(y, points.count)
    columns = _checked_columns(kernel, points, parallel)
    terms = _as_terms(stacked(targets))
    means = _weighted_means(kernel, points, columns, terms, rows, parallel)
    return unstacked(means, targets, np.float64)


def _warn_of_no_weight(means: Doubles) -> None:
    """Warn if any query got no weight. In compiled code this does nothing."""
    rows = np.flatnonzero(np.isnan(means[0]))
    if len(rows):
        message = f"The kernel gives no weight to {len(rows)} rows of X, first to row {rows[0]}"
        warn(f"{message}. They are NaN: widen it.", RuntimeWarning)


overload(_warn_of_no_weight)(lambda means: lambda means: None)


@dataclass(frozen=True, eq=False)
class Smoother(FittedToTargets):
    """Predicts the mean of y, weighted by a kernel. `fit_nadaraya_watson` makes one.

    Attributes:
        kernel: The kernel whose values are the weights.
        points: The fitted rows, as a dense or sparse matrix. Compiled code cannot read them.
        y: Their targets, in float64.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
        float32_targets: Whether y was float32. Only then does float32 X give float32 predictions.
    """

    kernel: Kernel
    points: Any = field(metadata=PYTHON_ONLY, repr=False)
    y: Doubles = field(repr=False)

    _derived = ("_rows", "_columns", "_terms", "_like_targets")

    @cached_property
    def _rows(self) -> Rows:
        return as_rows(self.points, "points")

    @cached_property
    def _columns(self) -> TiledGram:
        return _checked_columns(self.kernel, self._rows, parallel=True)

    @cached_property
    def _terms(self) -> Doubles:
        return _as_terms(stacked(self.y))

    @by_name
    @on_any_backend
    def predict(self, X: Any, *, parallel: bool = True) -> Floats:
        """Predict the targets of each row of X, as the weighted mean over the fitted rows.

        A row to which the kernel gives no weight at all gets NaN, with a warning in Python.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. A Dask
                collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            A vector of n predictions, or an n x t matrix if y had t columns. They are float32 if
            both X and y are, and otherwise float64.
        """
        rows = as_rows(X, "X")
        means = _weighted_means(self.kernel, self._rows, self._columns, self._terms, rows, parallel)
        _warn_of_no_weight(means)
        return unstacked(means, self.y, float_type(rows, rows, self._like_targets))

    @by_name
    @jitable(on_failure=no_mean)
    def predict_one(self, x: Any, out: Floats | None = None) -> Any:
        """Predict the targets of one point, on one thread.

        Args:
            x: The point, as a vector of the d columns that a row of X has.
            out: A float vector with an entry for each target, to be overwritten.

        Returns:
            `out`, if it is given. Otherwise a number, or a vector if y had columns. Inside
            `prange`, an error gives NaN instead of raising.
        """
        row = one_row(x, self._rows.width)
        return one_result(self.predict(row, parallel=False), out)


@fits_table
def fit_nadaraya_watson(X: Any, y: Any, kernel: Kernel) -> Smoother:
    """Fit a model that predicts the mean of y over all rows, weighted by the kernel.

    Args:
        X: The rows: dense, sparse or a frame.
        y: A target for each row, or several as columns.
        kernel: Any kernel that is never negative, but not `Precomputed()`.

    Returns:
        A `Smoother`, which keeps a copy of the rows.
    """
    rows = as_rows(X, "X")
    own_kernel = copy.deepcopy(as_kernel(kernel, "kernel"))
    targets = as_targets(y, rows.count).astype(np.float64)
    return Smoother(own_kernel, rows.matrix().copy(), targets)._with_derived_fields()
