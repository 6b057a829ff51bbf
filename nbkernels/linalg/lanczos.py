"""The largest eigenvalues of a symmetric operator A, and their vectors, by block Lanczos.

The rows of V are an orthonormal basis, and H = V A V'. An eigenpair (t, y) of H gives the Ritz pair
(t, x) with x = V' y, which estimates an eigenpair of A. Its residual is A x - t x.

Step: the residuals, made orthogonal to V, are the next block of the basis. In this form, which is
Davidson's (1975), a preconditioner can act on them first. A full basis is cut back to its best Ritz
vectors (a thick restart). A block is larger than k, so repeated eigenvalues are all found.

Stop: when |A x - t x| <= tol |t| plus rounding, for each of the k pairs, with A x computed afresh.

The steps run in rounds, each of which ends with that check. If A has a fast product in float32,
new blocks use it: their share in x, and so their error, shrinks as x converges. If a check shows
that this is not accurate enough, the solver moves to exact products. If those gain nothing either,
it has stalled. A matrix that is small, or that converges slowly and is not large, goes to LAPACK.

Cost: one product with a block for each iteration; memory for about 8 k + 80 vectors.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from nbkernels._compile import InputError, Record, blas_threads, jitable, lapack, njit, overload
from nbkernels._inputs import (
    Doubles,
    check_integer,
    first_not_finite,
    require_memory,
    unchecked_shape,
)
from nbkernels._iteration import (
    CONVERGED,
    RUNNING,
    STALLED,
    Control,
    Report,
    checked_control,
    failed_report,
    new_report,
    new_stream,
    uniforms,
    warn_unless_converged,
)
from nbkernels.linalg import stored
from nbkernels.linalg.matrix import as_operator
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.vectors import combine, scale_columns

ROUNDING = 3e-14  # Of the largest eigenvalue. Smaller ones cannot be told from zero.
_TINY = 1e-300  # Stands in for a divisor of zero.

# When LAPACK takes the whole matrix, by its number of rows.
_DENSE_UP_TO = 200  # Always: iterating would not be faster.
_DENSE_IF_SLOW = 4000  # Once the iteration has taken as many products as the whole matrix needs.
_ONE_CALL_UP_TO = 1500  # In one call, which cannot be interrupted but takes under a second.
_SERIAL_UP_TO = 512  # Threads gain LAPACK nothing here, and would go on to compete with Numba's.
_FEW_PAIRS = 1 / 8  # LAPACK finds more than this share of the pairs faster by finding them all.

# A larger basis needs fewer restarts, and so fewer products, but makes each iteration cost more.
_LEAST_BLOCKS = 3  # A restart keeps more than one block, and must leave room for another.
_LEAST_SPARE_VECTORS = 32  # Beyond two blocks, so that a small k still gets a deep basis.

# A direction is dropped from a block of unit rows if its squared length is at most this, after the
# first and the second pass of Gram-Schmidt. The first drops those that depend on the others, and
# the second those that were only the first's rounding error.
_DROP_THRESHOLDS = (1e-13, 0.25)

_MARGIN = 0.5  # Steps aim at this share of tol, so that the check usually passes at once.
_FAST_ROUND_GAIN = 1e-7  # Float32 products are trusted until the error has fallen by this factor,
_FAST_FAILURE = 1e-2  # and are given up if a check finds a larger error than this.
# A round also ends after so many iterations that fail to halve the error. With fast products the
# cause is probably their rounding, which a check cures. With exact ones it may be slow convergence,
# where a check only loses the basis.
_FAST_PATIENCE = 8
_EXACT_PATIENCE = 40
_LEAST_ERROR = 1e-13  # A round's own estimate of the error says nothing below this.


class Spectrum(NamedTuple):
    """The top of a spectrum.

    Attributes:
        values: The k largest eigenvalues, in falling order.
        vectors: A unit row for each, whose largest entry is positive.
        rounding: The size below which an eigenvalue is only rounding error.
        spare: A lower bound on the next eigenvalue, which is close if that is near the others.
        report: How the solver ended.
    """

    values: Doubles
    vectors: Doubles
    rounding: float
    spare: float
    report: Report


@jitable
def significant_values(spectrum: Spectrum) -> Doubles:
    """Return the eigenvalues, with 0 for each that is negative or only rounding error."""
    return np.where(spectrum.values > spectrum.rounding, spectrum.values, 0.0)


# Steps on vectors held as rows. Their products take Numba's threads, as A's do: BLAS's own threads
# would compete with those.


@jitable
def _inner_products(rows: Doubles, others: Doubles, parallel: bool) -> Doubles:
    """Return `rows @ others.T`."""
    transposed = False
    return stored.multiply(stored.stored(others), transposed, rows, parallel)


@jitable
def _combinations(weights: Doubles, rows: Doubles, parallel: bool) -> Doubles:
    """Return `weights @ rows`."""
    transposed = True
    return stored.multiply(stored.stored(rows), transposed, weights, parallel)


@njit
def copy_block(source: Doubles, target: Doubles) -> None:
    """Copy `source` to the top left of `target`. Numba would compile slices for seconds."""
    for i in range(len(source)):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@njit
def _row_norms(rows: Doubles) -> Doubles:
    """Return the norm of each row, which is scaled first so that its squares cannot overflow."""
    norms = np.empty(len(rows))
    for r, row in enumerate(rows):
        scale = 1 / max(np.abs(row).max(), _TINY)
        norms[r] = math.sqrt(((scale * row) ** 2).sum()) / scale
    return norms


@njit
def fix_signs(vectors: Doubles) -> None:
    """Negate, in place, each row whose entry of the largest magnitude is negative."""
    for row in vectors:
        row *= math.copysign(1.0, row[np.abs(row).argmax()])


@jitable
def _relative_errors(residuals: Doubles, values: Doubles, rounding: float, tol: float) -> Doubles:
    """Return a number for each pair that is at most tol if |A x - t x| <= tol |t| + rounding."""
    return _row_norms(residuals) / (np.abs(values) + rounding / tol + _TINY)


# Dense matrices.


def all_eigenpairs(matrix: Doubles) -> tuple[Doubles, Doubles]:
    """Return what `np.linalg.eigh` does, from the lower triangle. From Python it answers Ctrl-C."""
    if len(matrix) > _ONE_CALL_UP_TO:
        values, vectors = lapack.eigenpairs_in_steps(matrix.T.copy())
        return values, vectors.T
    # By SciPy, like our other calls: the threads of NumPy's BLAS would compete with those.
    driver: Any = "evd" if len(matrix) > 1 else "ev"  # SciPy 1.13.0 fails on one row.
    return scipy.linalg.eigh(matrix, driver=driver, check_finite=False)


overload(all_eigenpairs)(lambda matrix: lambda matrix: np.linalg.eigh(matrix))


@jitable(cache=True)
def falling_eigenpairs(matrix: Doubles) -> tuple[Doubles, Doubles]:
    """Return all eigenvalues in falling order, and their vectors as rows.

    They are those of the symmetric matrix that has this lower triangle.
    """
    if first_not_finite(matrix) >= 0:
        raise InputError("the matrix has a product that is not finite: scale the columns of X")
    values, vectors = all_eigenpairs(matrix)
    return values[::-1].copy(), vectors.T[::-1].copy()


@jitable
def _dense_spectrum(A: Operator, k: int, noise: float, tol: float) -> Spectrum:
    """Form the whole matrix, and take the top k of all its eigenpairs."""
    n_bytes = 40.0 * A.size**2  # The matrix, its eigenvectors, a copy, and LAPACK's work space.
    require_memory(n_bytes, "Finding this many eigenvectors", "Ask for fewer.")
    matrix = A.dense()
    values, vectors = falling_eigenpairs(matrix)
    return _checked_spectrum(matrix, values, vectors, k, noise, tol)


def _top_pairs(matrix: Doubles, count: int) -> tuple[Doubles, Doubles]:
    """Do as `falling_eigenpairs`, but perhaps for only the first `count`, in half of the time."""
    n = len(matrix)
    with blas_threads(parallel=n > _SERIAL_UP_TO):
        if count <= _FEW_PAIRS * n and first_not_finite(matrix) < 0:
            wanted = (n - count, n - 1)
            values, vectors = scipy.linalg.eigh(matrix, subset_by_index=wanted, check_finite=False)
            if len(values) == count:  # LAPACK may return fewer from a cluster of equal ones.
                return values[::-1].copy(), vectors.T[::-1].copy()
        return falling_eigenpairs(matrix)


overload(_top_pairs)(lambda matrix, count: lambda matrix, count: falling_eigenpairs(matrix))


@jitable
def definite_spectrum(matrix: Doubles, k: int, tol: float) -> Spectrum:
    """Find the top k eigenpairs of a positive semi-definite matrix, by LAPACK."""
    values, vectors = _top_pairs(matrix, k + 1)
    return _checked_spectrum(matrix, values, vectors, k, 0.0, tol)


@jitable
def _checked_spectrum(
    matrix: Doubles, values: Doubles, vectors: Doubles, k: int, noise: float, tol: float
) -> Spectrum:
    """Keep the first k of LAPACK's falling eigenpairs, and measure their residuals."""
    rounding = noise + ROUNDING * max(values[0], -values[-1])
    spare = values[k] if k < len(values) else -math.inf
    values = values[:k].copy()
    vectors = vectors[:k].copy()
    residuals = _combinations(vectors, matrix, parallel=False) - values.reshape(k, 1) * vectors
    error = _relative_errors(residuals, values, rounding, tol).max()
    fix_signs(vectors)
    stop = CONVERGED if error <= tol else STALLED
    report = new_report(stop, iterations=0, residual=error, method="dense")
    return Spectrum(values, vectors, rounding, spare, report)


# The iteration.


class _Basis(NamedTuple):
    """Room for the basis. Functions take its `size`, which is the number of rows in use."""

    V: Doubles
    AV: Doubles  # A times each row of V.
    H: Doubles  # The lower triangle of V A V'.
    block_size: int
    parallel: bool


class _RitzPairs(NamedTuple):
    """The estimates that a basis gives, best first. Only a block of them have their residuals."""

    values: Doubles
    coordinates: Doubles  # Row i is y for pair i, whose vector is V' y.
    residuals: Doubles
    errors: Doubles  # See `_relative_errors`.
    rounding: float


@jitable
def _new_directions(block: Doubles, V: Doubles, parallel: bool) -> Doubles:
    """Return orthonormal rows that span what the block adds to V, if anything. Overwrites block.

    Each pass projects V out, and then orthonormalises by the eigenvectors of the block's own Gram
    matrix (SVQB; Stathopoulos and Wu, 2002).
    """
    scale_columns(block.T, 1 / np.maximum(_row_norms(block), _TINY))
    for threshold in _DROP_THRESHOLDS:
        if len(block) == 0:
            break
        along_basis = _combinations(_inner_products(block, V, parallel), V, parallel)
        combine(1.0, block, -1.0, along_basis)
        squared_lengths, rotation = falling_eigenpairs(_inner_products(block, block, parallel))
        rank = (squared_lengths > threshold).sum()
        scale_columns(rotation[:rank].T, 1 / np.sqrt(squared_lengths[:rank]))
        block = _combinations(rotation[:rank], block, parallel)
    return block


@jitable
def _append(basis: _Basis, size: int, block: Doubles, products: Doubles) -> int:
    """Add orthonormal rows, given their products with A. Returns the new size."""
    new_size = size + len(block)
    copy_block(block, basis.V[size:])
    copy_block(products, basis.AV[size:])
    copy_block(_inner_products(block, basis.AV[:new_size], basis.parallel), basis.H[size:])
    return new_size


@jitable
def _rayleigh_ritz(basis: _Basis, size: int, noise: float, tol: float) -> _RitzPairs:
    """Find the Ritz pairs of the basis. Their residuals need no new product with A."""
    values, coordinates = falling_eigenpairs(basis.H[:size, :size].copy())
    rounding = noise + ROUNDING * max(values[0], -values[-1])
    top_values = values[: basis.block_size]
    top_coordinates = coordinates[: basis.block_size]
    scaled = top_coordinates.copy()
    scale_columns(scaled.T, top_values)
    residuals = _combinations(top_coordinates, basis.AV[:size], basis.parallel)
    combine(1.0, residuals, -1.0, _combinations(scaled, basis.V[:size], basis.parallel))
    errors = _relative_errors(residuals, top_values, rounding, tol)
    return _RitzPairs(values, coordinates, residuals, errors, rounding)


@jitable
def _thick_restart(basis: _Basis, size: int, ritz: _RitzPairs, k: int) -> int:
    """Replace the basis by its best Ritz vectors, on which H is diagonal. Returns the new size."""
    most = len(basis.V) - basis.block_size  # This many would leave room for just one more block.
    kept = (k + most) // 2 + 1
    coordinates = ritz.coordinates[:kept]
    copy_block(_combinations(coordinates, basis.V[:size], basis.parallel), basis.V)
    copy_block(_combinations(coordinates, basis.AV[:size], basis.parallel), basis.AV)
    copy_block(np.diag(ritz.values[:kept]), basis.H)
    return kept


@jitable
def _next_block(ritz: _RitzPairs, goal: float, preconditioner: Operator | None) -> Doubles:
    """Return the preconditioned residuals of the pairs that are not yet well within the goal."""
    block = ritz.residuals[ritz.errors > _MARGIN * goal]
    if preconditioner is None:
        return block
    return preconditioner.multiply(block, exact=True)


@jitable
def _round_goal(tol: float, checked_error: float, exact: bool) -> float:
    """Return the error at which a round ends, given the error at the last check."""
    if exact:
        return _MARGIN * tol
    return max(_MARGIN * tol, _FAST_ROUND_GAIN * min(checked_error, 1.0))


@jitable(cache=True)
def top_spectrum(
    A: Operator, preconditioner: Operator | None, k: int, noise: float, control: Control
) -> Spectrum:
    """Find the k largest eigenvalues and their vectors, from a random start by `control.seed`.

    `noise` is the error of an exact product with a unit vector, or 0 if that is not known.
    """
    n = A.size
    tol = control.tol
    parallel = control.parallel
    block_size = k + max(2, k // 4)  # The extra vectors also speed up the last of the k.
    capacity = max(_LEAST_BLOCKS * block_size, 2 * block_size + _LEAST_SPARE_VECTORS)
    if n <= max(_DENSE_UP_TO, 2 * capacity):
        return _dense_spectrum(A, k, noise, tol)

    n_bytes = 24.0 * capacity * n  # V, AV, and as much again as one of them for the blocks.
    require_memory(n_bytes, "The basis of the eigensolver", "Ask for fewer components.")
    V = np.empty((capacity, n))
    AV = np.empty((capacity, n))
    H = np.zeros((capacity, capacity))
    basis = _Basis(V, AV, H, block_size, parallel)
    size = 0
    block = uniforms(new_stream(control.seed), block_size * n).reshape(block_size, n) - 0.5
    exact = not A.has_fast_product()
    checked_error = math.inf
    goal = _round_goal(tol, checked_error, exact)
    iterations = 0
    while True:
        # One round of steps.
        patience = _EXACT_PATIENCE if exact else _FAST_PATIENCE
        error_to_halve = checked_error
        last_halving = iterations
        while True:
            block = _new_directions(block, V[:size], parallel)
            is_exhausted = len(block) == 0
            if not is_exhausted:
                size = _append(basis, size, block, A.multiply(block, exact=exact))
            ritz = _rayleigh_ritz(basis, size, noise, tol)
            error = ritz.errors[:k].max()
            iterations += 1
            stop = control.after_iteration(iterations, error)
            if stop == RUNNING and n <= min(iterations * block_size, _DENSE_IF_SLOW):
                return _dense_spectrum(A, k, noise, tol)
            if error < error_to_halve / 2:
                error_to_halve = error
                last_halving = iterations
            is_stuck = iterations - last_halving >= patience
            if error <= goal or is_stuck or is_exhausted or stop != RUNNING:
                break
            if size + block_size > capacity:
                size = _thick_restart(basis, size, ritz, k)
            block = _next_block(ritz, goal, preconditioner)
        estimated_error = 0.0 if is_exhausted else error

        # Check: start a new basis from the best Ritz vectors, with fresh and exact products.
        block = _combinations(ritz.coordinates[:block_size], V[:size], parallel)
        size = _append(basis, size=0, block=block, products=A.multiply(block, exact=True))
        ritz = _rayleigh_ritz(basis, size, noise, tol)
        error = ritz.errors[:k].max()
        has_failed = error > checked_error / 2
        is_rounding = error > 2 * estimated_error or estimated_error < _LEAST_ERROR
        if error <= tol:
            stop = CONVERGED
        elif stop == RUNNING and exact and has_failed and is_rounding:
            stop = STALLED
        if stop != RUNNING:
            break
        if has_failed or error > _FAST_FAILURE:
            exact = True
        checked_error = error
        goal = _round_goal(tol, checked_error, exact)
        block = _next_block(ritz, goal, preconditioner)

    vectors = _combinations(ritz.coordinates[:k], V[:size], parallel)
    fix_signs(vectors)
    report = new_report(stop, iterations, error, "lanczos")
    return Spectrum(ritz.values[:k].copy(), vectors, ritz.rounding, ritz.values[k], report)


@dataclass(frozen=True, eq=False)
class Eigenpairs(Record):
    """What `top_eigenpairs` returns.

    Attributes:
        values: The k largest eigenvalues, in falling order.
        vectors: A unit column for each, whose entry of the largest magnitude is positive.
        report: How the solver ended.
    """

    values: Doubles
    vectors: Doubles
    report: Report


def _failed(reason: str, operator: Any, k: int) -> Eigenpairs:
    """Mark a call that failed inside `prange`."""
    count = max(int(k), 0)
    vectors = np.full((unchecked_shape(operator)[0], count), np.nan)
    return Eigenpairs(np.full(count, np.nan), vectors, failed_report(reason))


@jitable(on_failure=_failed)
def top_eigenpairs(
    operator: Any,
    k: int,
    *,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
) -> Eigenpairs:
    """Find the k largest eigenvalues and their vectors. It warns if it stops short of `tol`.

    Args:
        operator: A symmetric matrix, which need not be definite: an `Operator`, an array or, from
            Python, a SciPy sparse matrix or `LinearOperator`.
        k: The number of eigenvalues. They are the largest in value, not in magnitude.
        tol: The residual |A x - t x| to reach for each pair (t, x), relative to |t|.
        max_iter: The most iterations, each of which multiplies a block of somewhat over k vectors.
        seed: For the random start.
        parallel: Whether to use Numba's threads.

    Returns:
        An `Eigenpairs`, with `values`, `vectors` and a `report` of how the solver ended.
    """
    definite = False
    A = as_operator(operator, "operator", definite, parallel)
    count = check_integer(k, "k", 1)
    if count > A.size:
        raise InputError("k is {}, and operator has only {} rows", count, A.size)
    control = checked_control(tol, max_iter, seed, parallel, monitor=None)
    spectrum = top_spectrum(A, preconditioner=None, k=count, noise=0.0, control=control)
    warn_unless_converged(spectrum.report, control.tol, effort="max_iter", has_lam=False)
    return Eigenpairs(spectrum.values, spectrum.vectors.T.copy(), spectrum.report)
