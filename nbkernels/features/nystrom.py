"""Nystrom features, for any kernel: z(x) = inv(L) k(centres, x).

L L' is the centres' Gram matrix, so z(x) . z(y) is the kernel's projection onto their span, and
exact if x or y is one of them. The diagonal of that matrix is raised by a little more than its
rounding error, so that repeated centres do no harm.

Cost: m^3 / 3 operations to fit; m kernel values and m^2 operations for each row.
"""

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import IndefiniteError, InputError, KernelInputError
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.remote import rows_anywhere
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels.features._centers import choose_centers
from nbkernels.features._resolution import refuse_swamping
from nbkernels.features.base import KernelMap, encoded
from nbkernels.kernels.base import Kernel
from nbkernels.linalg import cholesky
from nbkernels.linalg.random import new_stream, uniforms
from nbkernels.linalg.report import RUNNING
from nbkernels.operators import gram
from nbkernels.operators.encoder import Encoder, KernelColumns, kernel_columns
from nbkernels.operators.expansion import kernel_expansion
from nbkernels.operators.float_range import may_leave_range
from nbkernels.operators.linear_map import LinearMap
from nbkernels.operators.one_point import kernel_values, point_scratch, prepare_point
from nbkernels.operators.predictor import Predictor

JITTER = 1e-13  # Of each diagonal entry.
# The most that inv(L) may amplify the variance of a kernel value's error, for float32 to serve. A
# feature is then good to about 1e-4 of the row's length.
_MOST_AMPLIFICATION = 1e6


@jit
def _raise_diagonal(matrix: Doubles, share: float) -> None:
    """Each entry by a share of itself, so that one far centre does not blur the others."""
    for i in range(len(matrix)):
        matrix[i, i] += share * (abs(matrix[i, i]) or 1.0)


@shared
def centre_factor(columns: KernelColumns, centers: Rows, parallel: bool) -> Doubles:
    """L, in the lower triangle, with as little added to the diagonal as rounding allows."""
    m = columns.count
    jitter = JITTER
    require_memory(16.0 * m * m, "The Gram matrix of the centers", "Lower n_centers.")
    blocks, matrix = columns.double.with_rows(centers, 0, m, "centers", parallel), np.empty((m, m))
    while jitter < 1e-3:
        gram.fill(blocks, True, matrix, parallel)
        _raise_diagonal(matrix, jitter)
        if cholesky.factor(matrix, None) == RUNNING and np.isfinite(matrix[-1, -1]):
            return matrix
        jitter *= 10
    raise IndefiniteError("the kernel matrix of the centers", ", or overflows")


@dataclass(frozen=True, eq=False)
class Whitened(Encoder):
    """`single` is L in float32, or is empty if L needs float64 values."""

    width: int
    count: int
    scratch: int
    cost: float
    columns: KernelColumns
    single: Floats
    double: Doubles

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Doubles) -> None:
        centres, lower = self.columns.double, self.double
        fault = prepare_point(centres, values, scratch) or kernel_values(centres, scratch, out)
        if fault:
            raise KernelInputError("x", fault, False)
        for i in range(len(out)):
            known = 0.0
            for j in range(i):
                known = add_in_any_order(known, lower[i, j] * out[j])
            out[i] = (out[i] - known) / lower[i, i]

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        if out.itemsize == 8 or len(self.single):
            self.columns.fill(X, start, out)
            if out.itemsize == 8:
                lapack.solve_from_right(out, self.double, True)
            else:
                lapack.solve_from_right(out, self.single, True)
            return
        wide = np.empty(out.shape)
        self.columns.fill(X, start, wide)
        lapack.solve_from_right(wide, self.double, True)
        for i in range(len(out)):
            for j in range(self.count):
                out[i, j] = wide[i, j]

    def height(self) -> int:
        return 1020

    def uses_blas(self) -> bool:
        return True


@jit
def _row_lengths(lower: Doubles) -> Doubles:
    """The root of each diagonal entry of L L'."""
    lengths = np.empty(len(lower))
    for i in range(len(lower)):
        lengths[i] = np.sqrt(np.sum(lower[i, : i + 1] ** 2))
    return lengths


@shared
def _suits_single(columns: KernelColumns, centers: Rows, lower: Doubles) -> bool:
    """Whether float32 kernel values give accurate features, judged on random errors."""
    if may_leave_range(columns.single.program(), centers, centers):
        return False
    m = len(lower)
    errors = np.sign(uniforms(new_stream(0), m) - 0.5) * _row_lengths(lower)
    whitened_errors = errors.reshape(1, m)
    cholesky.substitute(lower, whitened_errors, False)
    return bool(np.mean(whitened_errors**2) < _MOST_AMPLIFICATION)


@jitable
def whitened(columns: KernelColumns, centers: Rows, lower: Doubles) -> Whitened:
    """The encoder for these centres and their factor L."""
    m = columns.count
    if lower.shape != (m, m):
        raise InputError("factor needs a row and a column for each of the centers")
    is_single = centers.values.itemsize == 4 and _suits_single(columns, centers, lower)
    single = lower[: m if is_single else 0].astype(np.float32)
    scratch, cost = point_scratch(columns.double), columns.cost + m / 2
    return Whitened(columns.width, m, scratch, cost, columns, single, lower)


@jitable
def nystrom_encoder(kernel: Kernel, centers: Rows, parallel: bool) -> Whitened:
    """The encoder for these centres."""
    if centers.count == 0:
        raise InputError("centers has no rows")
    columns = kernel_columns(kernel, centers, parallel)
    return whitened(columns, centers, centre_factor(columns, centers, parallel))


@jitable
def nystrom_features(X: Any, kernel: Kernel, centers: Any, parallel: bool = True) -> Floats:
    """The core: the features of the rows of X, for these centres."""
    encoder = nystrom_encoder(kernel, as_rows(centers, "centers"), parallel)
    return encoded(encoder, X, None, parallel)


@dataclass(frozen=True, eq=False)
class Nystrom(KernelMap):
    """There is a feature for each of the `centers`. `factor` is L."""

    kernel: Kernel
    width: int
    n_features: int
    centers: Any = field(metadata=PYTHON_ONLY, repr=False)
    factor: Doubles = field(repr=False)

    @cached_property
    def _encoder(self) -> Encoder:
        points = as_rows(self.centers, "centers")
        return whitened(kernel_columns(self.kernel, points, True), points, self.factor)

    def _unwhitened(self) -> tuple[Encoder, Doubles]:
        return cast(Whitened, self._encoder).columns, self.factor

    def _followed_by(self, linear: LinearMap) -> Predictor:
        # The factor moves into the coefficients, which saves its m^2 operations for each point.
        coef = linear.coef.copy()
        cholesky.substitute(self.factor, coef, True)
        return kernel_expansion(self.kernel, self.centers, coef.T, linear.intercept)


@fits_table
def fit_nystrom(
    X: Any,
    kernel: Kernel,
    *,
    n_centers: int | None = None,
    centers: Any = "uniform",
    seed: int = 0,
    parallel: bool = True,
) -> Nystrom:
    """Choose Nystrom features for rows like those of X.

    Args:
        n_centers: The most centres. There are fewer if X has fewer rows, or if a rule other than
            "uniform" finds that fewer reproduce the kernel.
        centers: "uniform", "cholesky" (randomly pivoted), "greedy" (completely pivoted),
            "farthest", or a matrix of your own.
    """
    chosen = choose_centers(rows_anywhere(X), kernel, n_centers, centers, seed, None, parallel)
    points = as_rows(chosen, "centers")
    refuse_swamping(kernel, points)
    columns = kernel_columns(kernel, points, parallel)
    factor = np.tril(centre_factor(columns, points, parallel))
    features = Nystrom(copy.deepcopy(kernel), points.width, points.count, chosen, factor)
    vars(features)["_encoder"] = whitened(columns, points, factor)  # Of the kernel as it is now.
    return features
