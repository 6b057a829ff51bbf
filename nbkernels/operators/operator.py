"""The Gram matrix of a kernel as an `Operator`: stored, or computed on the fly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.routines import Program
from nbkernels._compile.options import by_type, jit, jitable, shared
from nbkernels._compile.record_layout import RecordType
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import Doubles, Floats, Integers, first_not_finite
from nbkernels._inputs.memory import require_budget
from nbkernels._inputs.remote import cuda_part, on_gpu
from nbkernels._inputs.rows import (
    Rows,
    as_rows,
    dense_values,
    float_type,
)
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.indefinite import AnyMatrix, Indefinite
from nbkernels.linalg import stored
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.rpcholesky import refuse_indefinite
from nbkernels.linalg.wrappers import KERNEL_MATRIX, matrix_operator
from nbkernels.operators import gram, matvec
from nbkernels.operators._blocks import Blocks, column_blocks, program_for
from nbkernels.operators.float_range import may_leave_range

_ROUNDING = 2e-8  # A product rounds its terms even where float32 holds the entries exactly.
_CACHED_BLOCK = 2048
NOT_FINITE_DIAGONAL = "kernel: its value on row {} of X is not finite. Scale the columns of X."
_WORTH_MIRRORING = 100.0  # The cost of an entry, as in `op_cost`.


@dataclass(frozen=True, eq=False)
class GramOperator(Operator):
    """K(X, X). `fast` is float32 or is `exact` itself; `matrix` is empty unless it holds `fast`."""

    size: int
    fast: Blocks
    exact: Blocks
    matrix: stored.Stored
    diagonal: Doubles

    def __reduce__(self) -> Any:
        raise TypeError(
            "an operator holds machine code and cannot be pickled: send the kernel and X"
        )

    def op_has_fast_product(self) -> bool:
        return self.fast.program().itemsize == 4

    def is_stored(self, exact: bool) -> bool:
        return self.matrix.n_rows > 0 and not (exact and self.op_has_fast_product())

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        if self.is_stored(exact):
            return stored.multiply(self.matrix, False, vectors, parallel)
        return matvec.multiply(self.exact if exact else self.fast, True, vectors, parallel)

    def op_dense(self, parallel: bool) -> Doubles:
        matrix = np.empty((self.size, self.size))
        gram.fill(self.exact, True, matrix, parallel)
        return matrix

    def op_cost(self) -> float:
        if self.matrix.n_rows:
            return stored.COST_PER_BYTE * self.matrix.itemsize
        return self.fast.cost() / 2

    def op_diagonal(self) -> Doubles:
        return self.diagonal.copy()

    def op_rows(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        gram.fill(self.blocks_for(out).take(chosen, False), False, out, parallel)

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        blocks = self.blocks_for(out).take(chosen, True)
        # Mirroring writes past the cache, where a small block is best left.
        mirror = len(chosen) > _CACHED_BLOCK or blocks.cost() > _WORTH_MIRRORING
        gram.fill(blocks, mirror, out, parallel)

    def op_cross(self, rows: Integers, columns: Integers, out: Floats, parallel: bool) -> None:
        gram.fill(self.blocks_for(out).against(columns).take(rows, False), False, out, parallel)

    def op_partial(
        self, chosen: Integers, weights: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        blocks = (self.exact if exact else self.fast).against(chosen)
        return matvec.multiply(blocks, False, weights.reshape(1, len(weights)), parallel)[0]

    def op_multiply_rows(
        self, chosen: Integers, vectors: Doubles, exact: bool, parallel: bool
    ) -> Doubles:
        if self.is_stored(exact):
            return stored.multiply_rows(self.matrix, chosen, vectors, parallel)
        blocks = (self.exact if exact else self.fast).take(chosen, False)
        return matvec.multiply(blocks, False, vectors, parallel)

    def op_stored(self, store: int, budget: float, parallel: bool) -> "GramOperator":
        itemsize = self.fast.program().itemsize
        size = float(itemsize) * self.size**2
        if store == 1:
            require_budget(size, budget, "store=True")
        pays = self.op_cost() > 1.5 * stored.COST_PER_BYTE * itemsize
        if store == 1 or (store < 0 and pays and size <= 0.7 * budget):
            return self.in_memory(parallel)
        return self

    def op_restricted(self, chosen: Integers) -> "GramOperator":
        if len(chosen) == self.size:
            return self
        fast, exact = self.fast.take(chosen, True), self.exact.take(chosen, True)
        return GramOperator(
            len(chosen), fast, exact, stored.stored(np.empty((0, 0))), self.diagonal[chosen]
        )

    def noise(self, parallel: bool) -> float:
        """The typical error of a float32 entry, from a few rows; infinite if one overflows."""
        sample = np.arange(0, self.size, self.size // 16 + 1)
        singles, doubles = (
            np.empty((len(sample), self.size), np.float32),
            np.empty((len(sample), self.size)),
        )
        self.op_rows(sample, singles, parallel)
        self.op_rows(sample, doubles, parallel)
        return typical_gap(singles, doubles)

    def blocks_for(self, out: Floats) -> Blocks:
        if out.itemsize == 4 and not self.op_has_fast_product():
            raise TypeError("this operator has no float32 entries")
        return self.fast if out.itemsize == 4 else self.exact

    def with_single(self, program: Program, X: Rows, parallel: bool) -> "GramOperator":
        """The same matrix, with a fast product from the kernel's float32 program."""
        fast = square_blocks(program, X, parallel)
        return GramOperator(self.size, fast, self.exact, self.matrix, self.diagonal)

    def in_memory(self, parallel: bool) -> "GramOperator":
        """The same matrix, computed once and kept."""
        if self.op_has_fast_product():
            matrix = _computed(self.fast, np.float32, parallel)
        else:
            matrix = _computed(self.fast, np.float64, parallel)
        return GramOperator(self.size, self.fast, self.exact, matrix, self.diagonal)


@jit
def typical_gap(a: Floats, b: Doubles) -> float:
    """The typical error of the float32 entries a; infinite if one overflows."""
    squares = 0.0
    for i in range(len(a)):
        for j in range(a.shape[1]):
            squares += max(abs(a[i, j] - b[i, j]), _ROUNDING * abs(b[i, j])) ** 2
    return math.sqrt(squares / a.size) if squares < math.inf else math.inf


@jitable
def _computed(blocks: Blocks, dtype: Any, parallel: bool) -> stored.Stored:
    matrix = gram.new_matrix(blocks.n_rows, blocks.n_rows, dtype)
    gram.fill(blocks, True, matrix, parallel)
    return stored.stored(matrix)


@shared
def square_blocks(program: Program, X: Rows, parallel: bool) -> Blocks:
    """The blocks of X against itself."""
    return column_blocks(program, X, "X", parallel).with_rows(X, 0, X.count, "X", parallel)


@jitable
def finite_diagonal(program: Program, X: Rows) -> Doubles:
    """k(x, x) for each row, or an error that names the first where it is not finite."""
    diagonal = gram.diagonal(program, X, "X")
    row = first_not_finite(diagonal)
    if row >= 0:
        raise InputError(NOT_FINITE_DIAGONAL, row)
    return diagonal


@shared
def exact_operator(program: Program, X: Rows, parallel: bool) -> GramOperator:
    """K(X, X) on the fly, from the kernel's float64 program."""
    diagonal = finite_diagonal(program, X)
    blocks = square_blocks(program, X, parallel)
    return GramOperator(X.count, blocks, blocks, stored.stored(np.empty((0, 0))), diagonal)


def _from_kernel(kernel: Kernel, X: Any, keep: bool, parallel: bool) -> Operator:
    rows = as_rows(X, "X")
    operator = exact_operator(program_for(kernel, rows, np.float64), rows, parallel)
    if rows.values.itemsize == 4:
        single = program_for(kernel, rows, float_type(rows, rows, rows))
        if not may_leave_range(single, rows, rows):
            operator = operator.with_single(single, rows, parallel)
    return operator.in_memory(parallel) if keep else operator


def _from_matrix(kernel: Precomputed, X: Any, keep: bool, parallel: bool) -> Operator:
    return matrix_operator(X, "X")


@by_type
def _operator(kernel: Any, X: Any, keep: bool, parallel: bool) -> Callable[..., Operator]:
    return _from_matrix if is_a(kernel, Precomputed) else _from_kernel


@jitable
def gram_operator(
    kernel: Kernel | Precomputed, X: Any, *, store: bool = False, parallel: bool = True
) -> Operator:
    """The Gram matrix of X as an operator, for `solve_cg`, `pivoted_cholesky` or SciPy.

    Each product computes the entries afresh, unless `store` asks to keep them. With
    `Precomputed()` as the kernel, X is the matrix.
    """
    return _operator(kernel, X, store, parallel)


def _mixed_from_kernel(kernel: Kernel, X: Rows, parallel: bool) -> tuple[Operator, float]:
    exact = exact_operator(program_for(kernel, X, np.float64), X, parallel)
    single = program_for(kernel, X, np.float32)
    if may_leave_range(single, X, X):
        return exact, 0.0
    mixed = exact.with_single(single, X, parallel)
    noise = mixed.noise(parallel)
    return (mixed, noise) if noise < math.inf else (exact, 0.0)


def _mixed_from_matrix(kernel: Precomputed, X: Rows, parallel: bool) -> tuple[Operator, float]:
    # A dual solver may never meet the negative curvature that would void its gap.
    operator = matrix_operator(dense_values(X), "X")
    refuse_indefinite(operator, "X", 1e-3, parallel)  # It may have been made in float32.
    return operator, 0.0


def _mixed_from_any(kernel: AnyMatrix, X: Rows, parallel: bool) -> tuple[Operator, float]:
    return matrix_operator(dense_values(X), "X", False), 0.0


@dataclass(frozen=True)
class Supplied:
    """In place of a kernel: its operator on these rows, made elsewhere, and that one's `noise`."""

    kernel: Any
    operator: Operator
    noise: float


def kernel_on(device: str, kernel: Any, X: Any) -> Any:
    """What a core takes as its kernel, to have its products on this device. Python only."""
    if not on_gpu(device, X):
        return kernel
    operator = cuda_part("operator").device_gram(kernel, X, False)
    return Supplied(kernel, operator, operator.noise if operator.op_has_fast_product() else 0.0)


@by_type
def mixed_operator(kernel: Any, X: Rows, parallel: bool) -> Callable[..., tuple[Operator, float]]:
    """K(X, X), with a float32 product if it can have one; and that product's `noise`."""
    if isinstance(kernel, Supplied):
        return lambda kernel, X, parallel: (kernel.operator, kernel.noise)
    if not is_a(kernel, Precomputed):
        return _mixed_from_kernel
    return _mixed_from_any if is_a(kernel, AnyMatrix) else _mixed_from_matrix


def _probe_for_indefiniteness(kernel: Any, K: Operator, parallel: bool) -> None:
    refuse_indefinite(K, KERNEL_MATRIX, 1e-6, parallel)


@by_type
def refuse_indefinite_kernel(kernel: Any, K: Operator, parallel: bool) -> Callable[..., None]:
    """For a dual solver, whose gap means nothing on such a kernel. Only a user's can be one."""
    if isinstance(kernel, RecordType):
        in_doubt = "_has_user_code" in dict(kernel.layout)
    else:
        formula = kernel.kernel if isinstance(kernel, Supplied) else kernel
        in_doubt = isinstance(formula, Kernel) and formula._formula.has_user_code
        in_doubt &= not isinstance(formula, Indefinite)
    return _probe_for_indefiniteness if in_doubt else lambda kernel, K, parallel: None
