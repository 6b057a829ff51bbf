"""How searches and clusterings compare points in a kernel's distance.

They work on *gaps*: numbers that rank pairs as that distance does, and are cheaper or more accurate
to compute. There are two kinds.

Plain: many kernels' distances grow with sum |x - y| ** power, perhaps on scaled or chosen columns
    (see `PlainForm`). The gap is that sum, which neither cancels nor underflows as k(x, y) does.
General: the gap is the squared distance itself, k(x, x) + k(y, y) - 2 k(x, y). It is computed in
    float64, because those terms cancel.

The end of the file prepares kernels and rows for the methods that use these distances.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    IndefiniteError,
    InputError,
    Record,
    RecordType,
    by_type,
    is_a,
    jitable,
    overload,
)
from nbkernels._compile.formula import symbols
from nbkernels._compile.formula.routines import (
    CompiledKernel,
    Formula,
    compile_for_dense,
    compile_for_sparse,
)
from nbkernels._inputs import (
    Doubles,
    Rows,
    SparseRows,
    as_rows,
    compacted,
    dense_values,
    first_not_finite,
    on_all_columns,
    require_memory,
    shifted_rows,
)
from nbkernels.kernels.base import Kernel, Precomputed, as_kernel
from nbkernels.kernels.distances import PlainForm, distance_formula, plain_form, plain_formula
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.points import Point, as_point
from nbkernels.kernels.rules import Warped
from nbkernels.linalg.matrix import matrix_operator
from nbkernels.pairwise.gram import diagonal
from nbkernels.pairwise.tiled import compile_kernel

OVERFLOW = "{}: a distance is not finite. Scale the columns of X."

_GENERAL = 0  # The `power` of a metric whose formula gives kernel values, not a plain distance.
# `to_gap` searches nearly the whole range of float64, in enough halvings to reach its precision.
_LEAST_GAP = 1e-300
_MOST_GAP = 1e250
_BISECTIONS = 80
# A squared distance may be negative by this share of a matrix's largest entry, which allows for a
# matrix that was computed in float32.
_ROUNDING_SLACK = 1e-6
_MATRIX_ENTRY_BYTES = 24.0  # Room for three float64 copies of a matrix that becomes a kernel.


@dataclass(frozen=True, eq=False)
class Metric(Record):
    """A compiled formula f, for which gap(x, y) = offset(x) + offset(y) + factor * f(x, y).

    Attributes:
        compiled: The formula f.
        power: 1 or 2 if f is the plain distance sum |x - y| ** power, and 0 if f is a kernel.
        on_columns: Whether f is a plain distance on the data's own columns, so that a k-d tree's
            boxes can bound it.
    """

    compiled: CompiledKernel
    power: int
    on_columns: bool

    def factor(self) -> int:
        """Return the multiple of the formula's value that goes into a gap."""
        return -2 if self.power == _GENERAL else 1

    def offsets(self, X: Rows, name: str) -> Doubles:
        """Return what each row adds to its gaps: k(x, x), or 0 for a plain distance."""
        if self.power != _GENERAL:
            return np.zeros(X.count)
        values = diagonal(self.compiled, X, name)
        row = first_not_finite(values)
        if row >= 0:
            raise InputError("kernel: its value on row {} of {} is not finite", row, name)
        return values


def plain_form_of(kernel: Any) -> PlainForm | None:
    """Return the `PlainForm` of a kernel or of its Numba type, or None if it has none."""
    if isinstance(kernel, RecordType):
        field_type = dict(kernel.layout).get("_plain_form")
        return None if field_type is None else field_type.value
    return plain_form(kernel)


def is_linear(kernel: Any) -> bool:
    """Return whether a kernel or its Numba type is `Linear` itself, and not a user's subclass."""
    return is_a(kernel, Linear) and plain_form_of(kernel) is not None


def _gap_formula(kernel: Kernel) -> Formula:
    """Return the formula from which the kernel's gaps are best computed."""
    formula = distance_formula(as_kernel(kernel, "kernel"))
    return kernel._formula if formula is None else formula


@overload(_gap_formula)
def _gap_formula_field(kernel: Any) -> Any:
    if "_distance_formula" in dict(kernel.layout):
        return lambda kernel: kernel._distance_formula
    return lambda kernel: kernel._formula


def _compiler_for(X: Any) -> Callable[..., CompiledKernel]:
    """Return the function that compiles a formula for the format of these rows."""
    return compile_for_sparse if is_a(X, SparseRows) else compile_for_dense


@by_type
def ranking_metric(kernel: Any, X: Any, dtype: Any) -> Callable[..., Metric]:
    """Return the fastest metric for rows in the format of X. `to_distances` converts its gaps.

    It runs in `dtype` if it is a plain distance on the data's own columns, and else in float64.
    """
    form = plain_form_of(kernel)
    compile_formula = _compiler_for(X)
    power = _GENERAL if form is None else form.power
    on_columns = form is not None and not form.rules

    def in_dtype(kernel: Kernel, X: Rows, dtype: Any) -> Metric:
        return Metric(compile_formula(_gap_formula(kernel), dtype), power, on_columns)

    # General gaps cancel, and a rule such as a length scale may take the points beyond float32.
    def in_float64(kernel: Kernel, X: Rows, dtype: Any) -> Metric:
        return Metric(compile_formula(_gap_formula(kernel), np.float64), power, on_columns)

    return in_dtype if on_columns else in_float64


def _metric_of_values(kernel: Kernel, X: Rows, dtype: Any) -> Metric:
    """Return the general metric on the kernel's own formula, even if it has a plain form."""
    on_columns = False
    return Metric(compile_kernel(kernel, X, np.float64), _GENERAL, on_columns)


@by_type
def squared_metric(kernel: Any, X: Any, dtype: Any) -> Callable[..., Metric]:
    """Return a metric whose gaps, times `squared_unit(kernel)`, are the squared distances."""
    form = plain_form_of(kernel)
    if form is not None and not form.is_linear:  # Its plain gaps only rank the distances.
        return _metric_of_values
    return lambda kernel, X, dtype: ranking_metric(kernel, X, dtype)


@by_type
def squared_unit(kernel: Any) -> Callable[..., float]:
    """Return the squared distance that a gap of 1 stands for in `squared_metric`."""
    form = plain_form_of(kernel)
    if form is not None and form.is_linear:
        return lambda kernel: float(kernel._squared_distance_at(1.0))
    return lambda kernel: 1.0


@by_type
def euclidean_metric(kernel: None, X: Any, dtype: Any) -> Callable[..., Metric]:
    """Return the metric whose gaps are squared Euclidean distances. `kernel` is ignored."""
    power = 2
    on_columns = True
    graph = plain_formula(power).graph
    compile_formula = _compiler_for(X)

    def in_dtype(kernel: None, X: Rows, dtype: Any) -> Metric:
        return Metric(compile_formula(Formula(graph, np.zeros(1)), dtype), power, on_columns)

    return in_dtype


def _from_plain_gaps(kernel: Kernel, gaps: Any) -> Any:
    return np.sqrt(kernel._squared_distance_at(gaps))


def _from_general_gaps(kernel: Kernel, gaps: Any) -> Any:
    return np.sqrt(gaps)


@by_type
def to_distances(kernel: Any, gaps: Any) -> Callable[..., Any]:
    """Return the kernel's distances for the gaps of `ranking_metric`, an array or one number."""
    return _from_general_gaps if plain_form_of(kernel) is None else _from_plain_gaps


@jitable
def to_gap(kernel: Kernel, distance: float) -> float:
    """Return the largest gap of `ranking_metric` within `distance`, by bisecting its logarithm."""
    low = _LEAST_GAP
    high = _MOST_GAP
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low) * math.sqrt(high)  # low * high could overflow or underflow.
        if to_distances(kernel, middle) <= distance:
            low = middle
        else:
            high = middle
    return low


@dataclass(frozen=True, eq=False)
class _Entries(Kernel):
    """A precomputed matrix as a kernel, whose points are the indices of its rows."""

    values: Doubles

    def value(self, x: Point, y: Point) -> Any:
        return symbols.lookup(self.values, as_point(x), as_point(y))


def _refuse_negative_gaps(K: Doubles) -> None:
    """Raise an error if some K[i, i] + K[j, j] - 2 K[i, j] is negative beyond rounding."""
    on_diagonal = np.diag(K)
    slack = _ROUNDING_SLACK * max(K.max(), -K.min())
    for i, row in enumerate(K):
        gaps = on_diagonal[i] + on_diagonal - 2 * row
        if gaps.min() < -slack:
            advice = ", so it gives no distances. For a matrix D of those, pass -D**2 / 2"
            raise IndefiniteError("X", advice)


def kernel_and_rows(
    kernel: Kernel | Precomputed, X: Any, for_distances: bool = True
) -> tuple[Kernel, Rows]:
    """Check the kernel and the data of a method that never meets new points. Python only.

    With `Precomputed()`, X is a symmetric matrix. It is returned as a kernel that looks up its
    entries, with rows that hold their own indices, so that the method needs no second path. If
    `for_distances`, the matrix must not imply a negative squared distance.
    """
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    if not isinstance(kernel, Precomputed):
        return as_kernel(kernel, "kernel"), rows
    matrix = dense_values(rows)
    matrix_operator(matrix, "X", definite=False, parallel=False)  # Raises unless it is symmetric.
    if for_distances:
        _refuse_negative_gaps(matrix)
    n_bytes = _MATRIX_ENTRY_BYTES * matrix.size
    require_memory(n_bytes, "Copying the matrix X", "Give a Kernel and its rows.")
    indices = np.arange(float(rows.count))[:, None]
    return _Entries(matrix), as_rows(indices, "X")


def rows_about_mean(kernel: Any, X: Rows) -> tuple[Rows, Doubles]:
    """Return X less an offset, and that offset, for a method that centres the Gram matrix.

    A linear kernel's centred matrix does not depend on the origin, so subtracting the mean first
    changes nothing but the rounding error. Where nothing is subtracted, as for any other kernel,
    the offset is empty. Python only.
    """
    form = plain_form(kernel)
    ignores_origin = form is not None and form.is_linear and Warped not in dict(form.rules)
    if not ignores_origin or X.count == 0:
        return X, np.empty(0)
    if isinstance(X, SparseRows):
        # Only a column with no zeros can have an offset that matters, and the others stay sparse.
        compact, used = compacted(X)
        sums = np.bincount(compact.columns, weights=compact.values, minlength=compact.width)
        is_full = np.bincount(compact.columns, minlength=compact.width) == X.count
        if not sums[is_full].any():
            return X, np.empty(0)
        mean = on_all_columns(sums[is_full] / X.count, used[is_full], X.width, axis=0)
    else:
        mean = X.values.mean(axis=0, dtype=np.float64)
    return shifted_rows(X, mean), mean
