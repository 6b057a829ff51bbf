"""The Gram matrix of a kernel as a `GramOperator`.

`as_gram` makes the exact operator, for a kernel on rows or for a precomputed matrix. A solver that
will take many products may then ask for `with_float32` and `with_storage`.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import InputError, by_type, is_a, jitable, njit, with_threads
from nbkernels._compile.formula.routines import CompiledKernel
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    Rows,
    as_rows,
    dense_values,
    first_not_finite,
    float_type,
    require_budget,
    require_memory,
)
from nbkernels.kernels.base import Kernel, Precomputed, has_user_code
from nbkernels.kernels.indefinite import AnyMatrix, Indefinite
from nbkernels.linalg import rpcholesky, stored
from nbkernels.linalg.matrix import KERNEL_MATRIX, MatrixOperator, matrix_operator
from nbkernels.linalg.operator import GramOperator, Operator
from nbkernels.pairwise import gram, matvec
from nbkernels.pairwise.float_range import may_leave_range
from nbkernels.pairwise.tiled import TiledGram, compile_kernel, tile_columns

NOT_FINITE_DIAGONAL = "kernel: its value on row {} of X is not finite. Scale the columns of X."
ERROR_SAMPLE = 16  # Rows of the matrix on which the error of float32 is measured.
_PRODUCT_ROUNDING = (
    2e-8  # A product rounds its terms, even where float32 holds the entries exactly.
)
# Mirroring halves a square block's kernel values, but writes past the cache, where a small block is
# best left. So it takes a block of more rows than this, or entries that cost more than this.
_MIRRORED_ROWS = 2048
_MIRRORED_COST = 100.0
_WORTH_STORING = 1.5  # A matrix is stored if computing an entry costs this many times reading it,
_STORED_SHARE = 0.7  # and if it leaves the rest of the budget for a preconditioner.
# The least pivots for `refuse_indefinite`. A user's matrix may have been made in float32.
_MATRIX_PIVOT = 1e-3
_KERNEL_PIVOT = 1e-6


@jitable
def _is_worth_mirroring(square: TiledGram) -> bool:
    return square.n_rows > _MIRRORED_ROWS or square.cost() > _MIRRORED_COST


@dataclass(frozen=True, eq=False)
class KernelGram(GramOperator):
    """K(X, X), computed tile by tile whenever it is needed, unless it is stored."""

    size: int
    exact: TiledGram
    fast: TiledGram  # In float32; or `exact` itself.
    error: float  # That of `float32_error`.
    matrix: stored.Stored  # The entries of `fast`; or empty.
    diagonal_entries: Doubles
    parallel: bool

    def __reduce__(self) -> Any:
        raise TypeError(
            "an operator holds machine code and cannot be pickled: send the kernel and X"
        )

    def has_fast_product(self) -> bool:
        return self.fast.compiled().itemsize == 4

    def float32_error(self) -> float:
        return self.error

    def _is_stored(self, exact: bool) -> bool:
        """Whether a product of this accuracy can read the stored matrix."""
        return self.matrix.n_rows > 0 and not (exact and self.has_fast_product())

    def _tiles_for(self, out: Floats) -> TiledGram:
        if out.itemsize == 4 and not self.has_fast_product():
            raise TypeError("this operator has no float32 entries")
        return self.fast if out.itemsize == 4 else self.exact

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        if self._is_stored(exact):
            return stored.multiply(self.matrix, False, vectors, self.parallel)
        tiles = self.exact if exact else self.fast
        return matvec.multiply(tiles, True, vectors, self.parallel)

    def multiply_columns(self, columns: Integers, weights: Doubles, exact: bool) -> Doubles:
        tiles = (self.exact if exact else self.fast).against(columns)
        return matvec.multiply(tiles, False, weights.reshape(1, len(weights)), self.parallel)[0]

    def multiply_rows(self, rows: Integers, vectors: Doubles, exact: bool) -> Doubles:
        if self._is_stored(exact):
            return stored.multiply_rows(self.matrix, rows, vectors, self.parallel)
        tiles = (self.exact if exact else self.fast).take(rows, False)
        return matvec.multiply(tiles, False, vectors, self.parallel)

    def diagonal(self) -> Doubles:
        return self.diagonal_entries.copy()

    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        tiles = self._tiles_for(out).against(columns).take(rows, False)
        gram.fill(tiles, False, out, self.parallel)

    def fill_square(self, rows: Integers, out: Floats) -> None:
        tiles = self._tiles_for(out).take(rows, True)
        gram.fill(tiles, _is_worth_mirroring(tiles), out, self.parallel)

    def dense(self) -> Doubles:
        require_memory(8.0 * self.size**2, "The dense matrix", 'method="cg" needs far less.')
        matrix = np.empty((self.size, self.size))
        gram.fill(self.exact, _is_worth_mirroring(self.exact), matrix, self.parallel)
        return matrix

    def fill_rows(self, rows: Integers, out: Floats) -> None:
        gram.fill(self._tiles_for(out).take(rows, False), False, out, self.parallel)

    def restricted(self, rows: Integers) -> "KernelGram":
        if len(rows) == self.size:
            return self
        return KernelGram(
            len(rows),
            self.exact.take(rows, True),
            self.fast.take(rows, True),
            self.error,
            stored.stored(np.empty((0, 0))),
            self.diagonal_entries[rows],
            self.parallel,
        )

    def cost(self) -> float:
        if self.matrix.n_rows > 0:
            return stored.COST_PER_BYTE * self.matrix.itemsize
        return self.fast.cost() / 2  # A product computes only one triangle.

    def with_fast(self, fast: TiledGram, error: float, matrix: stored.Stored) -> "KernelGram":
        """The same matrix, with these fields for its fast product."""
        diagonal = self.diagonal_entries
        return KernelGram(self.size, self.exact, fast, error, matrix, diagonal, self.parallel)

    def in_memory(self) -> "KernelGram":
        """The same matrix, computed once and kept, in float32 if it has a fast product."""
        if self.has_fast_product():
            matrix = _filled(self.fast, np.float32, self.parallel)
        else:
            matrix = _filled(self.fast, np.float64, self.parallel)
        return self.with_fast(self.fast, self.error, matrix)


@dataclass(frozen=True, eq=False)
class RemoteGram(GramOperator):
    """Base of the Gram matrices that a back end makes, which only Python can call.

    They come with their float32 product. `error` is its typical error, or infinity to turn it off.
    """

    size: int
    error: float

    def has_fast_product(self) -> bool:
        return self.error < math.inf

    def float32_error(self) -> float:
        return self.error if self.has_fast_product() else 0.0


@jitable
def _filled(tiles: TiledGram, dtype: Any, parallel: bool) -> stored.Stored:
    matrix = gram.new_matrix(tiles.n_rows, tiles.n_rows, dtype)
    gram.fill(tiles, True, matrix, parallel)
    return stored.stored(matrix)


@jitable(cache=True)
def tile_square(compiled: CompiledKernel, X: Rows, parallel: bool) -> TiledGram:
    """Prepare the tiles of X against itself."""
    return tile_columns(compiled, X, "X", parallel).with_rows(X, 0, X.count, "X", parallel)


@jitable
def finite_diagonal(compiled: CompiledKernel, X: Rows) -> Doubles:
    """Return k(x, x) for each row. An error names the first row where it is not finite."""
    diagonal = gram.diagonal(compiled, X, "X")
    row = first_not_finite(diagonal)
    if row >= 0:
        raise InputError(NOT_FINITE_DIAGONAL, row)
    return diagonal


@jitable(cache=True)
def _exact_gram(compiled: CompiledKernel, X: Rows, parallel: bool) -> KernelGram:
    diagonal = finite_diagonal(compiled, X)
    tiles = tile_square(compiled, X, parallel)
    nothing = stored.stored(np.empty((0, 0)))
    return KernelGram(X.count, tiles, tiles, 0.0, nothing, diagonal, parallel)


def _from_kernel(kernel: Kernel, X: Rows, parallel: bool) -> KernelGram:
    return _exact_gram(compile_kernel(kernel, X, np.float64), X, bool(parallel))


def _from_matrix(kernel: Precomputed, X: Rows, parallel: bool) -> MatrixOperator:
    return matrix_operator(dense_values(X), "X", True, parallel)


def _from_indefinite_matrix(kernel: AnyMatrix, X: Rows, parallel: bool) -> MatrixOperator:
    return matrix_operator(dense_values(X), "X", False, parallel)


def _from_operator(kernel: Precomputed, X: Operator, parallel: bool) -> Operator:
    return with_threads(X, parallel)


@by_type
def as_gram(kernel: Any, X: Any, parallel: bool) -> Callable[..., Any]:
    """Make the exact Gram operator of checked rows.

    With `Precomputed()` as the kernel, X holds the matrix, or is an operator already.
    """
    if not is_a(kernel, Precomputed):
        if is_a(X, Operator):
            raise InputError("X is an operator, so kernel must be Precomputed()")
        return _from_kernel
    if is_a(X, Operator):
        return _from_operator
    return _from_indefinite_matrix if is_a(kernel, AnyMatrix) else _from_matrix


@njit
def typical_error(rough: Floats, exact: Doubles) -> float:
    """The root mean square error of float32 entries; infinity if any has overflowed."""
    squares = 0.0
    for i in range(len(rough)):
        for j in range(rough.shape[1]):
            error = abs(rough[i, j] - exact[i, j])
            squares += max(error, _PRODUCT_ROUNDING * abs(exact[i, j])) ** 2
    return math.sqrt(squares / rough.size) if squares < math.inf else math.inf


@jitable(cache=True)
def _try_float32(K: KernelGram, compiled: CompiledKernel, X: Rows, most_error: float) -> KernelGram:
    if may_leave_range(compiled, X, X):
        return K
    fast = tile_square(compiled, X, K.parallel)
    sample = np.arange(0, K.size, K.size // ERROR_SAMPLE + 1)
    rough = np.empty((len(sample), K.size), np.float32)
    exact = np.empty((len(sample), K.size))
    gram.fill(fast.take(sample, False), False, rough, K.parallel)
    K.fill_rows(sample, exact)
    error = typical_error(rough, exact)
    return K.with_fast(fast, error, K.matrix) if error < most_error else K


def _tiles_with_float32(K: KernelGram, kernel: Kernel, X: Rows, most_error: float) -> KernelGram:
    if most_error == 0:
        return K
    return _try_float32(K, compile_kernel(kernel, X, np.float32), X, most_error)


def _remote_with_float32(K: RemoteGram, kernel: Kernel, X: Rows, most_error: float) -> RemoteGram:
    return K if K.error < most_error else dataclasses.replace(K, error=math.inf)


@by_type
def with_float32(K: Any, kernel: Any, X: Any, most_error: float) -> Callable[..., Any]:
    """Give K a float32 product, if the typical error of an entry is then below `most_error`.

    K is the Gram operator of this kernel on X. Any operator but our own is left as it is.
    """
    if is_a(K, RemoteGram):
        return _remote_with_float32
    if is_a(K, KernelGram) and not is_a(kernel, Precomputed):
        return _tiles_with_float32
    return lambda K, kernel, X, most_error: K


@jitable(cache=True)
def _stored_if(K: KernelGram, must: bool, may: bool, budget: float) -> tuple[KernelGram, float]:
    itemsize = K.fast.compiled().itemsize
    size = float(itemsize) * K.size**2
    if must:
        require_budget(size, budget, "store=True")
    pays = K.cost() > _WORTH_STORING * stored.COST_PER_BYTE * itemsize
    if must or (may and pays and size <= _STORED_SHARE * budget):
        return K.in_memory(), size
    return K, 0.0


@by_type
def with_storage(K: Any, kernel: Any, must: bool, may: bool, budget: float) -> Callable[..., Any]:
    """Keep K in memory if it `must` be; or if it `may` be, and that is faster and within budget.

    Returns the operator, and the bytes that this took. Only a kernel's own tiles are ever stored.
    """
    if is_a(K, KernelGram) and not is_a(kernel, Precomputed):
        return lambda K, kernel, must, may, budget: _stored_if(K, must, may, budget)
    return lambda K, kernel, must, may, budget: (K, 0.0)


def _probe_matrix(kernel: Precomputed, K: GramOperator) -> None:
    rpcholesky.refuse_indefinite(K, "X", _MATRIX_PIVOT)


def _probe_kernel(kernel: Kernel, K: GramOperator) -> None:
    rpcholesky.refuse_indefinite(K, KERNEL_MATRIX, _KERNEL_PIVOT)


def _trust(kernel: Any, K: GramOperator) -> None:
    pass


@by_type
def refuse_indefinite_matrix(kernel: Any, K: GramOperator) -> Callable[..., None]:
    """Refuse a precomputed matrix that a short probe shows not to be positive semi-definite."""
    is_in_doubt = is_a(kernel, Precomputed) and not is_a(kernel, Indefinite)
    return _probe_matrix if is_in_doubt else _trust


@by_type
def refuse_indefinite_kernel(kernel: Any, K: GramOperator) -> Callable[..., None]:
    """The same for the matrix of a kernel with a user's code. Our own are definite by design."""
    return _probe_kernel if has_user_code(kernel) and not is_a(kernel, Indefinite) else _trust


@jitable
def fast_gram(kernel: Kernel | Precomputed, X: Rows, parallel: bool) -> Any:
    """Make the Gram operator for a solver that decides by itself when float32 is good enough."""
    K = as_gram(kernel, X, parallel)
    refuse_indefinite_matrix(kernel, K)
    return with_float32(K, kernel, X, math.inf)


def _tiles_as_asked(K: KernelGram, kernel: Kernel, X: Rows, store: bool) -> KernelGram:
    if X.values.itemsize == 4:
        compiled = compile_kernel(kernel, X, float_type(X, X, X))
        if not may_leave_range(compiled, X, X):
            K = K.with_fast(tile_square(compiled, X, K.parallel), 0.0, K.matrix)
    return K.in_memory() if store else K


@by_type
def _as_asked(K: Any, kernel: Any, X: Rows, store: bool) -> Callable[..., GramOperator]:
    """For a user, float32 rows mean float32 products, whatever their error."""
    return _tiles_as_asked if is_a(K, KernelGram) else lambda K, kernel, X, store: K


@jitable
def gram_operator(
    kernel: Kernel | Precomputed, X: Any, *, store: bool = False, parallel: bool = True
) -> GramOperator:
    """Make the Gram matrix of X into an operator, for `solve_cg`, `pivoted_cholesky` or SciPy.

    Args:
        kernel: Any kernel; or `Precomputed()`, if X is the matrix itself.
        X: The points as rows, dense or sparse.
        store: Whether to compute the n x n matrix once and keep it. Otherwise each product computes
            the entries afresh, in memory linear in n.
        parallel: Whether to use Numba's threads while the operator is made.

    Returns:
        An `Operator`. If X is float32, so are its products with float32 vectors.
    """
    rows = as_rows(X, "X")
    return _as_asked(as_gram(kernel, rows, parallel), kernel, rows, store)
