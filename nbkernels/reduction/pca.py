"""Principal component analysis: the directions along which the rows of X vary most.

They are the top eigenvectors of the scatter matrix S = (X - mean)' (X - mean). `linalg/graded.py`
finds them, so a small variance is accurate even beside a huge one.

If X is dense and narrow, S is formed. Otherwise S is only multiplied, and X is not made dense.

Stop: when |S v - t v| <= tol t plus rounding, for each eigenpair (t, v).

Cost: n d^2 operations to form S; or two passes over X for each iteration.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import InputError, borrowed, by_type, is_a, jitable, njit
from nbkernels._inputs import (
    DenseRows,
    Doubles,
    Floats,
    Rows,
    as_rows,
    check_integer,
    column_at,
    compacted_after,
    fits_table,
    is_wide,
    on_all_columns,
    on_any_backend,
    shifted_rows,
    unchecked_shape,
)
from nbkernels._iteration import (
    Control,
    Report,
    checked_control,
    failed_report,
    warn_unless_converged,
)
from nbkernels.linalg import stored
from nbkernels.linalg.centering import center_rows
from nbkernels.linalg.graded import graded_spectrum, term_magnitudes
from nbkernels.linalg.lanczos import Spectrum, definite_spectrum, top_spectrum
from nbkernels.linalg.matrix import MatrixOperator
from nbkernels.linalg.moments import (
    BLOCK_ROWS,
    Moments,
    add_block,
    column_moments,
    new_moments,
    symmetrized,
    weighted_row_sums,
)
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.products import row_products
from nbkernels.prediction.linear_map import LinearMap, linear_map, on_true_columns
from nbkernels.reduction._scatter import moments_by_tiles
from nbkernels.reduction.base import Reducer, transform_rows

# Forming S costs d operations for each entry of X, and iterating costs a multiple of k. So S is
# formed for up to this many columns, or this many for each component,
_NARROW = 1024
_COLUMNS_PER_COMPONENT = 64
# unless there are this many beyond 2 n. S would then be much larger than X.
_MOST_EXTRA_COLUMNS = 200
# It is formed by `_scatter.py` for up to this many columns, beyond which centring takes little of
# the time; and from this n d^2 on, below which threads save under a millisecond.
_MOST_TILED_COLUMNS = 512
_LEAST_TILED_COST = 1 << 27

# LAPACK finds the top of S's spectrum in the time of (d / this)^2 iterations,
_COLUMNS_PER_ITERATION = 180
_FEWEST_ITERATIONS = 6  # and even an easy spectrum needs this many.

# A product with S centres X only implicitly, which loses a digit for each factor of ten by which a
# mean exceeds its standard deviation. Beyond this factor, the mean is subtracted from a copy of X.
_MOST_OFFSET = 1e3
_PRODUCT_ROUNDING = 1e-15  # Relative to the terms of a float64 product.

# S is formed in float32 for float32 rows. It is formed again in float64 unless:
_FLOAT32_MOST_TRACE = 1e35  # its trace is below this, so that nothing has overflowed;
_FLOAT32_RESOLUTION = 1e-4  # each eigenvalue is above this share of its terms, so it has digits;
_FLOAT32_LEAST_VALUE = 1e-25  # and each is above this, so that underflow has not mattered.


class Directions(NamedTuple):
    """What `solve_pca` returns.

    Attributes:
        components: A unit row for each principal direction.
        variances: The variance of X along each, in falling order. Past the rank of X they are 0.
        mean: The mean row of X.
        total: The sum of the variances of all columns of X.
        report: How the eigensolver ended.
    """

    components: Doubles
    variances: Doubles
    mean: Doubles
    total: float
    report: Report


# By products with S, for wide or sparse rows.


@dataclass(frozen=True, eq=False)
class _Scatter(Operator):
    """S = X' H X, where H subtracts from a vector its mean."""

    size: int
    rows: Rows
    parallel: bool

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        scores = row_products(self.rows, vectors, self.parallel)
        center_rows(scores)
        center_rows(scores)  # This removes what rounding has left of a large mean.
        return weighted_row_sums(self.rows, scores, self.parallel)


@njit
def _large_offsets(X: Rows, mean: Doubles, squares: Doubles) -> Doubles:
    """Return the mean of each column where it dwarfs the spread, and 0 for the others.

    A sparse column that lacks any entry also gets 0, since shifting it would fill it in.
    """
    is_large = X.count * mean**2 > _MOST_OFFSET**2 * squares
    if not is_large.any():
        return np.zeros(X.width)
    rows = borrowed(X)
    n_entries = np.zeros(X.width)
    for i in range(X.count):
        columns, values = rows.entries(i)
        for k in range(len(values)):
            n_entries[column_at(columns, k)] += 1
    return np.where(is_large & (n_entries == X.count), mean, 0.0)


@jitable
def _of_shifted_rows(
    X: Rows, offset: Doubles, mean: Doubles, squares: Doubles, k: int, control: Control
) -> Directions:
    """Find the directions of the rows X + offset, given the `column_moments` of X."""
    trace = squares.sum()
    # The norm of the centred X, times a bound on that of the mean which a product must cancel.
    noise = _PRODUCT_ROUNDING * np.sqrt(trace) * np.sqrt(X.count * X.width) * np.abs(mean).max()
    S = _Scatter(X.width, X, control.parallel)
    first_stage = top_spectrum(S, preconditioner=None, k=k, noise=noise, control=control)
    values, vectors, report = graded_spectrum(S, np.sqrt(squares), first_stage, control)
    return Directions(vectors, values / (X.count - 1), offset + mean, trace / (X.count - 1), report)


@jitable
def _by_products(X: Rows, k: int, control: Control) -> Directions:
    """Find the directions without forming S."""
    mean, squares = column_moments(X, control.parallel)
    offset = _large_offsets(X, mean, squares)
    if not offset.any():
        return _of_shifted_rows(X, offset, mean, squares, k, control)
    shifted = shifted_rows(X, offset)
    mean, squares = column_moments(shifted, control.parallel)
    return _of_shifted_rows(shifted, offset, mean, squares, k, control)


# By forming S, for dense and narrow rows.


@jitable
def _moments(X: DenseRows, dtype: Any, parallel: bool) -> Moments:
    """Return the mean and S, with the products within each block of rows taken in `dtype`."""
    if X.width <= _MOST_TILED_COLUMNS and X.count * X.width**2 >= _LEAST_TILED_COST:
        return moments_by_tiles(X, np.empty(0, dtype), parallel)
    moments = new_moments(X.width)
    for top in range(0, X.count, BLOCK_ROWS):
        add_block(moments, top, np.asarray(X.values[top : top + BLOCK_ROWS], dtype))
    return symmetrized(moments)


@jitable
def _first_stage(S: Doubles, operator: MatrixOperator, k: int, control: Control) -> Spectrum:
    """Find the top eigenpairs of S, iterating for at most as long as LAPACK would take.

    A few iterations find eigenvalues that stand apart, but a flat spectrum needs fifty or more.
    """
    affordable = int((len(S) / _COLUMNS_PER_ITERATION) ** 2)
    if len(S) > _NARROW:  # LAPACK would be slow to answer Ctrl-C.
        affordable = max(affordable, control.max_iter)
    if affordable >= _FEWEST_ITERATIONS:
        limited = control.until(control.tol, min(affordable, control.max_iter))
        stage = top_spectrum(operator, preconditioner=None, k=k, noise=0.0, control=limited)
        if stage.report.converged or control.max_iter <= affordable:
            return stage
    return definite_spectrum(S, k, control.tol)


@jitable
def _of_moments(moments: Moments, n: int, k: int, control: Control) -> tuple[Directions, bool]:
    """Return the directions of n rows, and whether float32 moments are accurate enough for them."""
    mean, S = moments
    operator = MatrixOperator(len(S), stored.stored(S), control.parallel)
    spreads = np.sqrt(np.diag(S))
    first_stage = _first_stage(S, operator, k, control)
    values, vectors, report = graded_spectrum(operator, spreads, first_stage, control)
    directions = Directions(vectors, values / (n - 1), mean, np.trace(S) / (n - 1), report)
    least = _FLOAT32_RESOLUTION * term_magnitudes(vectors, spreads) + _FLOAT32_LEAST_VALUE
    return directions, bool((values > least).all())


def _of_dense_rows(X: DenseRows, k: int, control: Control) -> Directions:
    """Find the directions in the cheapest way that is accurate."""
    is_narrow = X.width <= max(_NARROW, _COLUMNS_PER_COMPONENT * k)
    if not is_narrow or X.width > 2 * X.count + _MOST_EXTRA_COLUMNS:
        return _by_products(X, k, control)
    if X.values.itemsize == 4:
        moments32 = _moments(X, np.float32, control.parallel)
        if np.trace(moments32.scatter) < _FLOAT32_MOST_TRACE:
            directions, is_accurate = _of_moments(moments32, X.count, k, control)
            if is_accurate:
                return directions
    directions, _ = _of_moments(_moments(X, np.float64, control.parallel), X.count, k, control)
    return directions


@by_type
def principal_directions(X: Any, k: int, control: Control) -> Callable[..., Directions]:
    """Find the top k directions of at least two checked rows. k is at most their count or width."""
    return _of_dense_rows if is_a(X, DenseRows) else _by_products


def _failed(reason: str, X: Any, n_components: int) -> Directions:
    """Mark a call that failed inside `prange`."""
    k = max(int(n_components), 0)
    width = unchecked_shape(X)[1]
    components = np.full((k, width), np.nan)
    mean = np.full(width, np.nan)
    return Directions(components, np.full(k, np.nan), mean, np.nan, failed_report(reason))


@jitable(on_failure=_failed)
def solve_pca(
    X: Any,
    n_components: int,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
) -> Directions:
    """Find the principal directions, from Python or from compiled code. It does not warn.

    Args:
        X: At least two rows: an array, or `sparse_rows`.
        n_components: The number of directions. It is at most that of the rows, and of the columns.
        tol: The residual to reach for each eigenpair, relative to its eigenvalue.
        max_iter: The most iterations in one run of the eigensolver.
        seed: For the eigensolver's random start.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of the `components` as rows, their `variances`, the `mean` row, the `total`
        variance of X, and a `report`. Past the rank of X, the variances are 0.
    """
    rows = as_rows(X, "X")
    k = check_integer(n_components, "n_components", 1)
    if rows.count < 2:
        raise InputError("X needs at least 2 rows, and has {}", rows.count)
    if k > min(rows.count, rows.width):
        raise InputError("n_components is {}, and X is only {} x {}", k, rows.count, rows.width)
    control = checked_control(tol, max_iter, seed, parallel, monitor=None)
    return principal_directions(rows, k, control)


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
) -> "PCA":
    """Fit the principal components. It warns if the eigensolver stops short of `tol`.

    Args:
        X: At least two rows: dense, sparse or a frame.
        n_components: The number of components. It is at most that of the rows, and of the columns.
        whiten: Whether to scale each component to a variance of 1 on X.
        tol: The residual to reach for each eigenpair, relative to its eigenvalue.
        max_iter: The most iterations in one run of the eigensolver.
        seed: For the eigensolver's random start.
        parallel: Whether to use Numba's threads.

    Returns:
        A `PCA`, whose `transform` gives the components of any rows.
    """
    rows: Any = as_rows(X, "X")
    k = check_integer(n_components, "n_components", 1)
    width = rows.width
    used = None
    if is_wide(rows) and k <= min(rows.count, width):
        # No direction of any variance involves an empty column. Those of none may need k columns.
        rows, used = compacted_after(rows, np.arange(rows.count), np.arange(k))
    fit = solve_pca(rows, k, tol, max_iter, seed, parallel)
    warn_unless_converged(fit.report, tol, has_lam=False)
    scales = np.sqrt(fit.variances) if whiten else np.ones(len(fit.variances))
    model = PCA(fit.components, fit.variances, fit.mean, float(fit.total), scales, fit.report)
    if used is None:
        return model
    components = on_all_columns(fit.components, used, width, axis=1)
    mean = on_all_columns(fit.mean, used, width, axis=0)
    return on_true_columns(model, used, width, components=components, mean=mean)


@dataclass(frozen=True, eq=False)
class PCA(Reducer):
    """A map whose component c at x is `components[c] @ (x - mean) / scales[c]`.

    Attributes:
        components: A unit row for each principal direction, whose largest entry is positive.
        variances: The variance of X along each, in falling order. Past the rank of X they are 0.
        mean: The mean row of X.
        total_variance: The sum of the variances of all columns of X.
        scales: Ones; or, with `whiten`, the roots of `variances`. Where a scale is 0, so is the
            component.
        report: How the eigensolver ended.
        column_names: The column names of X if that was a frame, and otherwise None.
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

    @on_any_backend
    def inverse_transform(self, X: Any, *, parallel: bool = True) -> Floats:
        """Map components back to points. After `transform`, this projects onto their span.

        Args:
            X: A row of components for each point. A Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Only "cpu".

        Returns:
            A matrix of X's float type, with a row for each point, in the columns of the fit.
        """
        return transform_rows(self._inverse, X, parallel)
