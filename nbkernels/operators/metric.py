"""How searches compare points in a kernel's distance.

They work on gaps, which rank pairs as that distance does. For an `Isotropic` kernel a gap is the
plain distance, in the data's float type. For any other it is the squared distance itself,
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
from nbkernels._compile.options import by_type, jitable
from nbkernels._compile.record_layout import RecordType
from nbkernels._compile.records import Record, is_a
from nbkernels._inputs.arrays import Doubles, first_not_finite
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.rows import Rows, SparseRows, as_rows, refuse_sparse_precomputed
from nbkernels.kernels.base import Kernel, Precomputed, as_kernel
from nbkernels.kernels.isotropic import Isotropic, Radial, plain_graph
from nbkernels.kernels.points import Point, as_point
from nbkernels.linalg.wrappers import matrix_operator
from nbkernels.operators._blocks import program_for
from nbkernels.operators.gram import diagonal
from nbkernels.operators.linear_map import row_products

OVERFLOW = "{}: a distance is not finite. Scale the columns of X."


@dataclass(frozen=True, eq=False)
class Metric(Record):
    """The program gives sum |x - y| ** power; or, if that is 0, the kernel's values."""

    program: Program
    power: int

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


def plain_power(kernel: Any) -> int:
    """The power of the plain distance by which a kernel, or its Numba type, is searched; or 0."""
    if isinstance(kernel, RecordType):
        graph = dict(kernel.layout).get("_plain_graph")
        return next((power for power in (1, 2) if graph == plain_graph(power)._numba_type_), 0)
    return kernel._plain_power() if isinstance(kernel, Isotropic) else 0


def is_linear(kernel: Any) -> bool:
    """Whether the kernel's distance, or its Numba type's, is the Euclidean one."""
    return bool(plain_power(kernel)) and not is_a(kernel, Radial)


def _plain(power: int, X: Any) -> Callable[..., Metric]:
    graph, program = plain_graph(power), sparse_program if is_a(X, SparseRows) else dense_program
    return lambda kernel, X, dtype: Metric(program(Formula(graph, np.zeros(1)), dtype), power)


def _by_values(kernel: Kernel, X: Rows, dtype: Any) -> Metric:
    return Metric(program_for(kernel, X, np.float64), 0)


@by_type
def ranking_metric(kernel: Any, X: Any, dtype: Any) -> Callable[..., Metric]:
    """The fastest metric for rows in the format of X. `to_distances` converts its gaps."""
    return _plain(plain_power(kernel), X) if plain_power(kernel) else _by_values


@by_type
def squared_metric(kernel: Any, X: Any, dtype: Any) -> Callable[..., Metric]:
    """A metric whose gaps are the squared distances."""
    return _plain(2, X) if is_linear(kernel) else _by_values


@by_type
def euclidean_metric(kernel: None, X: Any, dtype: Any) -> Callable[..., Metric]:
    """`squared_metric` for the linear kernel."""
    return _plain(2, X)


def _through_kernel(kernel: Isotropic, gaps: Any) -> Any:
    return np.sqrt(kernel._squared_gap(gaps))


def _roots(kernel: Kernel, gaps: Any) -> Any:
    return np.sqrt(gaps)


@by_type
def to_distances(kernel: Any, gaps: Any) -> Callable[..., Any]:
    """The distances for the gaps of `ranking_metric`."""
    return _through_kernel if plain_power(kernel) else _roots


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
    refuse_sparse_precomputed(rows)
    matrix_operator(rows.values, "X", False)
    if for_distances:
        _refuse_negative_gaps(rows.values)
    require_memory(24.0 * rows.values.size, "Copying the matrix X", "Give a Kernel and its rows.")
    return _Entries(rows.values), as_rows(np.arange(float(rows.count))[:, None], "X")


def about_mean(kernel: Any, X: Rows) -> tuple[Rows, Doubles]:
    """For a method that centres the kernel: X less an offset, where that only saves digits."""
    if not is_linear(kernel) or isinstance(X, SparseRows) or X.count == 0:
        return X, np.zeros(X.width)
    mean = X.values.mean(axis=0, dtype=np.float64)
    return as_rows(X.values - mean, "X"), mean


def distinct_rows(X: Rows) -> int:
    """How many there are, by a random projection. Python only."""
    direction = np.random.default_rng(0).standard_normal((1, X.width))
    return len(np.unique(row_products(X, direction, False)))
