"""Nadaraya-Watson smoothing: f(x) = sum_j k(x, x_j) y_j / sum_j k(x, x_j), for a kernel k >= 0.

Far from the rows, both sums underflow. A kernel that is a function of the distance is then taken
in logarithms. For any other the result is NaN, as it is outside a kernel's support.

Cost: one product with K(X_new, X), in float64.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError, warn
from nbkernels._compile.options import by_type, compiled_as, jit, jitable
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats, Integers, stacked, unstacked
from nbkernels._inputs.fitted import FittedToTargets, by_name, fits_table
from nbkernels._inputs.points import one_result
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import Rows, as_rows, float_type
from nbkernels._inputs.targets import as_targets
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.neighbors.index import no_mean, one_row
from nbkernels.operators import gram
from nbkernels.operators._blocks import Blocks, column_blocks, program_for
from nbkernels.operators.matvec import multiply_rows
from nbkernels.operators.metric import form_of, ranking_metric

_UNDERFLOW = 1e-200
_SAMPLE = 32
_FAR_ENTRIES = 1 << 20
NEGATIVE_WEIGHT = "kernel has a negative value on X, and its values are weights here"


@jit
def _terms(targets: Doubles) -> Doubles:
    """A row of ones, then a row for each target."""
    terms = np.ones((len(targets) + 1, targets.shape[1]))
    for t, row in enumerate(targets):
        for j, value in enumerate(row):
            terms[t + 1, j] = value
    return terms


@jit
def _sum_from_logs(logs: Doubles, terms: Doubles, rows: Integers, sums: Doubles) -> None:
    for place, i in enumerate(rows):
        largest = logs[place].max()
        sums[:, i] = 0.0
        for j, log in enumerate(logs[place]):
            for t in range(len(terms) if log > largest - 50 else 0):
                sums[t, i] += np.exp(log - largest) * terms[t, j]


def _in_logarithms(
    kernel: Kernel, points: Rows, terms: Doubles, X: Rows, far: Integers, sums: Doubles
) -> None:
    columns = column_blocks(ranking_metric(kernel, points, np.float64).program, points, "X", False)
    height = _FAR_ENTRIES // points.count + 1
    for top in range(0, len(far), height):
        rows = far[top : top + height]
        gaps = np.empty((len(rows), points.count))
        gram.fill(columns.with_chosen(X, rows, "X", False), False, gaps, False)
        _sum_from_logs(kernel._log_value(gaps), terms, rows, sums)


@by_type
def _mend_far(kernel: Any, *_: Any) -> Callable[..., None]:
    form = form_of(kernel)
    if form is not None and form.is_radial:
        return _in_logarithms
    return lambda kernel, points, terms, X, far, sums: None


@jitable
def _packed(kernel: Kernel, points: Rows, parallel: bool) -> Blocks:
    """The points as columns, unless a sample shows negative weights."""
    columns = column_blocks(program_for(kernel, points, np.float64), points, "X", parallel)
    sample = np.arange(0, points.count, points.count // _SAMPLE + 1)
    values = np.empty((len(sample), points.count))
    gram.fill(columns.with_chosen(points, sample, "X", False), False, values, parallel)
    if values.min() < -1e-12 * values.max():
        raise InputError(NEGATIVE_WEIGHT)
    return columns


@jitable
def _smoothed(
    kernel: Kernel, points: Rows, columns: Blocks, terms: Doubles, X: Rows, parallel: bool
) -> Doubles:
    if X.width != points.width:
        raise InputError("X has {} columns, and the model was fitted for {}", X.width, points.width)
    sums = multiply_rows(columns, X, terms, parallel)
    far = np.flatnonzero(sums[0] < _UNDERFLOW)
    if len(far):
        _mend_far(kernel, points, terms, X, far, sums)
    means = sums[1:] / np.where(sums[0] >= _UNDERFLOW, sums[0], np.nan)
    for t in range(len(means)):  # The sample may have missed negative weights.
        low, high = terms[t + 1].min(), terms[t + 1].max()
        if (np.abs(2 * means[t] - low - high) > high - low + 1e-9 * max(high, -low)).any():
            raise InputError(NEGATIVE_WEIGHT)
    return means


@jitable
def solve_nadaraya_watson(
    X: Any, y: Any, kernel: Kernel, queries: Any, parallel: bool = True
) -> Doubles:
    """The core: the smoothed targets at each query."""
    points, rows = as_rows(X, "X"), as_rows(queries, "queries")
    targets = as_targets(y, points.count)
    columns, terms = _packed(kernel, points, parallel), _terms(stacked(targets))
    return unstacked(_smoothed(kernel, points, columns, terms, rows, parallel), targets, np.float64)


def _warn_of_gaps(values: Doubles) -> None:
    if len(empty := np.flatnonzero(np.isnan(values[0]))):
        message = f"The kernel gives no weight to {len(empty)} rows of X, first to row {empty[0]}"
        warn(f"{message}. They are NaN: widen it.", RuntimeWarning)


compiled_as(_warn_of_gaps)(lambda values: lambda values: None)


@dataclass(frozen=True, eq=False)
class Smoother(FittedToTargets):
    """`y` has the targets of `points`."""

    kernel: Kernel
    points: Any = field(metadata=PYTHON_ONLY, repr=False)
    y: Doubles = field(repr=False)

    _derived = ("_rows", "_columns", "_terms", "_like_targets")

    @cached_property
    def _rows(self) -> Rows:
        return as_rows(self.points, "points")

    @cached_property
    def _columns(self) -> Blocks:
        return _packed(self.kernel, self._rows, True)

    @cached_property
    def _terms(self) -> Doubles:
        return _terms(stacked(self.y))

    @by_name
    @row_by_row
    def predict(self, X: Any, *, parallel: bool = True) -> Floats:
        """The weighted mean at each row of X; a column for each of y's."""
        rows = as_rows(X, "X")
        values = _smoothed(self.kernel, self._rows, self._columns, self._terms, rows, parallel)
        _warn_of_gaps(values)
        return unstacked(values, self.y, float_type(rows, rows, self._like_targets))

    @by_name
    @on_failure(no_mean)
    def predict_one(self, x: Any, out: Floats | None = None) -> Any:
        """That at one point, on one thread. Several targets go to `out`, if given."""
        return one_result(self.predict(one_row(x, self._rows.width), parallel=False), out)


@fits_table
def fit_nadaraya_watson(X: Any, y: Any, kernel: Kernel) -> Smoother:
    """Predict the mean of y, weighted by the kernel. y has one target, or several as columns."""
    rows, own = as_rows(X, "X"), copy.deepcopy(as_kernel(kernel, "kernel"))
    targets = as_targets(y, rows.count).astype(np.float64)
    return Smoother(own, rows.matrix().copy(), targets)._packed()
