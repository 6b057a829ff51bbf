"""How searches compare points in a kernel's distance.

They work on gaps, which rank pairs as that distance does. For a kernel with a `PlainForm` a gap is
the plain distance. For any other it is the squared distance itself,
k(x, x) + k(y, y) - 2 k(x, y), in float64 because those terms cancel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.formula import symbols
from nbkernels._compile.formula.routines import Formula, Program, dense_program, sparse_program
from nbkernels._compile.options import by_type, compiled_as, jitable
from nbkernels._compile.record_layout import RecordType
from nbkernels._compile.records import Record, is_a
from nbkernels._inputs.arrays import Doubles, first_not_finite
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.rows import (
    Rows,
    SparseRows,
    as_rows,
    dense_values,
    shifted_rows,
)
from nbkernels.kernels.base import Kernel, Precomputed, as_kernel
from nbkernels.kernels.distances import PlainForm, distance_formula, plain_form, plain_formula
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.points import Point, as_point
from nbkernels.kernels.rules import Warped
from nbkernels.linalg.wrappers import matrix_operator
from nbkernels.operators._blocks import program_for
from nbkernels.operators.gram import diagonal
from nbkernels.operators.linear_map import row_products

OVERFLOW = "{}: a distance is not finite. Scale the columns of X."


@dataclass(frozen=True, eq=False)
class Metric(Record):
    """The program gives sum |x - y| ** power; or, if that is 0, the kernel's values.

    `on_columns` says that this sum is over the data's own columns, so that a tree can bound it.
    """

    program: Program
    power: int
    on_columns: bool

    def factor(self) -> int:
        """A gap is this times the program's value, plus the `offsets` of both points."""
        return 1 if self.power else -2

    def offsets(self, X: Rows, name: str) -> Doubles:
        if self.power:
            return np.zeros(X.count)
        values = diagonal(self.program, X, name)
        row = first_not_finite(values)
        if row >= 0:
            raise InputError("kernel: its value on row {} of {} is not finite", row, name)
        return values


def form_of(kernel: Any) -> PlainForm | None:
    """The `PlainForm` of a kernel, or of its Numba type."""
    if isinstance(kernel, RecordType):
        return getattr(dict(kernel.layout).get("_plain_form"), "value", None)
    return plain_form(kernel)


def is_linear(kernel: Any) -> bool:
    """Whether this kernel, or Numba type, is `Linear` itself."""
    return is_a(kernel, Linear) and form_of(kernel) is not None


def _formula_for(kernel: Kernel) -> Formula:
    return distance_formula(as_kernel(kernel, "kernel")) or kernel._formula


@compiled_as(_formula_for)
def _formula_field(kernel: Any) -> Any:
    if "_distance_formula" in dict(kernel.layout):
        return lambda kernel: kernel._distance_formula
    return lambda kernel: kernel._formula


def _compiler_for(X: Any) -> Callable[..., Program]:
    return sparse_program if is_a(X, SparseRows) else dense_program


def _by_values(X: Any) -> Callable[..., Metric]:
    program = _compiler_for(X)
    return lambda kernel, X, dtype: Metric(program(_formula_for(kernel), np.float64), 0, False)


def _by_own_values(kernel: Kernel, X: Rows, dtype: Any) -> Metric:
    return Metric(program_for(kernel, X, np.float64), 0, False)


@by_type
def ranking_metric(kernel: Any, X: Any, dtype: Any) -> Callable[..., Metric]:
    """The fastest metric for rows in the format of X. `to_distances` converts its gaps."""
    form = form_of(kernel)
    if form is None:
        return _by_values(X)
    program, power = _compiler_for(X), form.power
    if form.rules:  # The points that they make may be beyond float32.
        return lambda kernel, X, dtype: Metric(
            program(_formula_for(kernel), np.float64), power, False
        )
    return lambda kernel, X, dtype: Metric(program(_formula_for(kernel), dtype), power, True)


@by_type
def squared_metric(kernel: Any, X: Any, dtype: Any) -> Callable[..., Metric]:
    """A metric for which a squared distance is `squared_unit` times the gap."""
    form = form_of(kernel)
    if form is not None and not form.is_linear:
        return _by_own_values
    return lambda kernel, X, dtype: ranking_metric(kernel, X, dtype)


@by_type
def squared_unit(kernel: Any) -> Callable[..., float]:
    """The squared distance for a gap of 1 in `squared_metric`."""
    form = form_of(kernel)
    if form is not None and form.is_linear:
        return lambda kernel: float(kernel._squared_gap(1.0))
    return lambda kernel: 1.0


@by_type
def euclidean_metric(kernel: None, X: Any, dtype: Any) -> Callable[..., Metric]:
    """`squared_metric` for the linear kernel."""
    graph, program = plain_formula(2).graph, _compiler_for(X)
    return lambda kernel, X, dtype: Metric(program(Formula(graph, np.zeros(1)), dtype), 2, True)


def _through_kernel(kernel: Kernel, gaps: Any) -> Any:
    return np.sqrt(kernel._squared_gap(gaps))


def _roots(kernel: Kernel, gaps: Any) -> Any:
    return np.sqrt(gaps)


@by_type
def to_distances(kernel: Any, gaps: Any) -> Callable[..., Any]:
    """The distances for the gaps of `ranking_metric`."""
    return _through_kernel if form_of(kernel) else _roots


@jitable
def to_gap(kernel: Kernel, distance: float) -> float:
    """The largest gap within a distance, by bisection of its exponent and then of its digits."""
    low, high = 1e-300, 1e250
    for _ in range(80):
        middle = math.sqrt(low) * math.sqrt(high)
        with_middle = to_distances(kernel, middle) <= distance
        low, high = (middle, high) if with_middle else (low, middle)
    return low


@dataclass(frozen=True, eq=False)
class _Entries(Kernel):
    """A user's matrix, as a kernel on the numbers of its rows."""

    values: Doubles

    def value(self, x: Point, y: Point) -> Any:
        return symbols.lookup(self.values, as_point(x), as_point(y))


def _refuse_negative_gaps(K: Doubles) -> None:
    own, slack = np.diag(K), 1e-6 * max(K.max(), -K.min())
    for i, row in enumerate(K):
        if (own[i] + own - 2 * row).min() < -slack:
            advice = ", so it gives no distances. For a matrix D of those, pass -D**2 / 2"
            raise IndefiniteError("X", advice)


def kernel_and_rows(
    kernel: Kernel | Precomputed, X: Any, for_distances: bool = True
) -> tuple[Kernel, Rows]:
    """For a method that meets no new points: both, checked. A matrix becomes a kernel."""
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    if not isinstance(kernel, Precomputed):
        return as_kernel(kernel, "kernel"), rows
    matrix = dense_values(rows)
    matrix_operator(matrix, "X", False)
    if for_distances:
        _refuse_negative_gaps(matrix)
    require_memory(24.0 * matrix.size, "Copying the matrix X", "Give a Kernel and its rows.")
    return _Entries(matrix), as_rows(np.arange(float(rows.count))[:, None], "X")


def about_mean(kernel: Any, X: Rows) -> tuple[Rows, Doubles]:
    """For a method that centres the kernel: X less an offset, where that only saves digits."""
    form = plain_form(kernel)
    if form is None or not form.is_linear or Warped in dict(form.rules) or X.count == 0:
        return X, np.zeros(X.width)
    mean = np.asarray(X.matrix().mean(axis=0, dtype=np.float64))
    if isinstance(X, SparseRows):  # Only a column with no zeros can have an offset that matters.
        mean *= np.bincount(X.columns, minlength=X.width) == X.count
        return shifted_rows(X, mean) if mean.any() else X, mean
    return shifted_rows(X, mean), mean


def distinct_rows(X: Rows) -> int:
    """How many there are, by a random projection. Python only."""
    direction = np.random.default_rng(0).standard_normal((1, X.width))
    return len(np.unique(row_products(X, direction, False)))
