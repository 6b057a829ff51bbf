"""The largest eigenvalues of a symmetric operator A, and their vectors, by block Lanczos.

Symbols: the rows of V are an orthonormal basis, and H = V A V'. An eigenpair (t, y) of H gives the
estimate x = V' y, whose residual is A x - t x. The residuals, made orthogonal to V, are the next
block. In this form, which is Davidson's, a preconditioner can act on them first. A full basis is
cut back to its best estimates. A block is larger than k, so repeated eigenvalues are all found.

Cost: one product with a block for each iteration; memory for max(6 k, 128) vectors, about.

Stopping: |A x - t x| <= tol |t| plus rounding, for each pair, with A x computed afresh. Where A has
a fast float32 product, new blocks use it: their share in x, and so their error, shrinks as x
converges. If the fresh products show that this is not accurate enough, exact ones take over.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from nbkernels._compile import lapack
from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import compiled_as, jit, jitable, shared
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, first_not_finite
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.rows import unchecked_shape
from nbkernels.linalg import stored
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.random import new_stream, uniforms
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Report,
    failed_report,
    new_report,
    observe,
    share_done,
    warn_unless_converged,
)
from nbkernels.linalg.structured import Limits
from nbkernels.linalg.vectors import combine, scale_columns
from nbkernels.linalg.wrappers import as_symmetric

ROUNDING = 3e-14  # Of the largest eigenvalue.
_DENSE_UP_TO = 200
_ONE_CALL_UP_TO = 1500  # Rows for which LAPACK takes under a second.
_DENSE_IF_SLOW = 4000  # Up to here, after as many products as the whole matrix takes.
_FAST_PATIENCE, _EXACT_PATIENCE = 8, 40  # Iterations without gain, before a fresh product.
_FAST_STRIDE, _FAST_FAILURE = 1e-7, 1e-2
_MARGIN = 0.5
_OVERFLOW = "the matrix has a product that is not finite: scale the columns of X"


class Spectrum(NamedTuple):
    """Falling eigenvalues, their vectors as rows, and the size below which one is only rounding.

    `spare` is a lower bound on the next eigenvalue, which is close if that is near the others.
    """

    values: Doubles
    vectors: Doubles
    rounding: float
    spare: float
    report: Report


@jitable
def _inner(rows: Doubles, basis: Doubles, parallel: bool) -> Doubles:
    """`rows @ basis.T`, on our own threads."""
    return stored.multiply(stored.stored(basis), False, rows, parallel)


@jitable
def _mixed(shares: Doubles, basis: Doubles, parallel: bool) -> Doubles:
    """`shares @ basis`, likewise."""
    return stored.multiply(stored.stored(basis), True, shares, parallel)


@jit
def _copy(source: Doubles, target: Doubles) -> None:
    for i in range(len(source)):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


def all_eigenpairs(matrix: Doubles) -> tuple[Doubles, Doubles]:
    """`np.linalg.eigh`, which from Python answers Ctrl-C. It reads the lower triangle."""
    if len(matrix) > _ONE_CALL_UP_TO:
        values, vectors = lapack.eigenpairs_in_steps(matrix.T.copy())
        return values, vectors.T
    # By SciPy, like our other calls: the threads of NumPy's BLAS would compete with those.
    driver: Any = "evd" if len(matrix) > 1 else "ev"  # SciPy 1.13.0 fails on one row.
    return scipy.linalg.eigh(matrix, driver=driver, check_finite=False)


compiled_as(all_eigenpairs)(lambda matrix: lambda matrix: np.linalg.eigh(matrix))


@shared
def falling_eigenpairs(matrix: Doubles) -> tuple[Doubles, Doubles]:
    """All of them, with the vectors as rows, from the lower triangle of a dense matrix."""
    if first_not_finite(matrix) >= 0:
        raise InputError(_OVERFLOW)
    values, vectors = all_eigenpairs(matrix)
    return values[::-1].copy(), vectors.T[::-1].copy()


@jit
def _norms(rows: Doubles) -> Doubles:
    """Safe from overflow."""
    out = np.empty(len(rows))
    for r, row in enumerate(rows):
        scale = 1 / max(np.abs(row).max(), 1e-300)
        out[r] = math.sqrt(((scale * row) ** 2).sum()) / scale
    return out


@jitable
def _orthonormal(block: Doubles, basis: Doubles, parallel: bool) -> Doubles:
    """What the block adds to the basis. The second pass drops what was only rounding."""
    scale_columns(block.T, 1 / np.maximum(_norms(block), 1e-300))
    for least in 1e-13, 0.25:
        combine(1.0, block, -1.0, _mixed(_inner(block, basis, parallel), basis, parallel))
        squares, turn = falling_eigenpairs(_inner(block, block, parallel))
        count = (squares > least).sum()
        scale_columns(turn[:count].T, 1 / np.sqrt(squares[:count]))
        block = _mixed(turn[:count], block, parallel)
        if count == 0:
            break
    return block


@jitable
def _residuals(
    values: Doubles, shares: Doubles, V: Doubles, AV: Doubles, parallel: bool
) -> Doubles:
    scaled, residuals = shares.copy(), _mixed(shares, AV, parallel)
    scale_columns(scaled.T, values)
    combine(1.0, residuals, -1.0, _mixed(scaled, V, parallel))
    return residuals


@jit
def fix_signs(vectors: Doubles) -> None:
    """Make the largest entry of each row positive."""
    for row in vectors:
        row *= math.copysign(1.0, row[np.abs(row).argmax()])


@jitable
def _dense(A: Operator, k: int, noise: float, tol: float, parallel: bool) -> Spectrum:
    require_memory(40.0 * A.size**2, "Finding this many eigenvectors", "Ask for fewer.")
    matrix = A.op_dense(parallel)
    values, vectors = falling_eigenpairs(matrix)
    rounding = noise + ROUNDING * max(values[0], -values[-1])
    spare = values[k] if k < len(values) else -math.inf
    values, vectors = values[:k].copy(), vectors[:k].copy()
    residuals = _norms(_mixed(vectors, matrix, False) - values.reshape(k, 1) * vectors)
    residual = (residuals / (np.abs(values) + rounding / tol + 1e-300)).max()
    fix_signs(vectors)
    report = new_report(CONVERGED if residual <= tol else STALLED, 0, residual, "dense")
    return Spectrum(values, vectors, rounding, spare, report)


@shared
def top_spectrum(
    A: Operator, preconditioner: Operator | None, k: int, noise: float, seed: int, limits: Limits
) -> Spectrum:
    """The top k pairs. `noise` is the error of an exact product with a unit vector, if known."""
    tol, max_iter, monitor, parallel = limits
    n, width = A.size, k + max(2, k // 4)
    most = max(3 * width, 32 + 2 * width)
    if n <= max(_DENSE_UP_TO, 2 * most):
        return _dense(A, k, noise, tol, parallel)
    require_memory(24.0 * most * n, "The basis of the eigensolver", "Ask for fewer components.")
    V, AV, H, m = np.empty((most, n)), np.empty((most, n)), np.zeros((most, most)), 0
    block = uniforms(new_stream(seed), width * n).reshape(width, n) - 0.5
    exact, fresh, stop, iterations = not A.op_has_fast_product(), False, RUNNING, 0
    best, gained, checked, estimate = math.inf, 0, math.inf, math.inf
    while True:
        if len(block):
            block = block if fresh else _orthonormal(block, V[:m], parallel)
            _copy(block, V[m:])
            _copy(A.op_multiply(block, exact or fresh, parallel), AV[m:])
            _copy(_inner(block, AV[: m + len(block)], parallel), H[m:])
            m += len(block)
        values, shares = falling_eigenpairs(H[:m, :m].copy())
        rounding = noise + ROUNDING * max(values[0], -values[-1])
        residuals = _residuals(values[:width], shares[:width], V[:m], AV[:m], parallel)
        errors = _norms(residuals) / (np.abs(values[:width]) + rounding / tol + 1e-300)
        residual = errors[:k].max()
        if fresh:
            drifted = residual > checked / 2 and (residual > 2 * estimate or estimate < 1e-13)
            stop = STALLED if exact and drifted and stop == RUNNING else stop
            exact = exact or residual > min(checked / 2, _FAST_FAILURE)
            if residual <= tol or stop != RUNNING:
                break
            checked, best = residual, math.inf
        else:
            iterations += 1
            stop = observe(monitor, "iterating", iterations, residual, share_done(residual, tol))
            stop = ITERATION_LIMIT if stop == RUNNING and iterations >= max_iter else stop
        if stop == RUNNING and n <= min(iterations * width, _DENSE_IF_SLOW):
            return _dense(A, k, noise, tol, parallel)
        if residual < best / 2:
            best, gained = residual, iterations
        goal = max(_MARGIN * tol, 0.0 if exact else _FAST_STRIDE * min(checked, 1.0))
        stuck = iterations - gained >= (_EXACT_PATIENCE if exact else _FAST_PATIENCE)
        fresh = residual <= goal or stuck or len(block) == 0 or stop != RUNNING
        if fresh:
            estimate = residual if len(block) else 0.0
            block, m = _mixed(shares[:width], V[:m], parallel), 0
            continue
        if m + width > most:
            kept = (most - width + k) // 2 + 1
            _copy(_mixed(shares[:kept], V[:m], parallel), V)
            _copy(_mixed(shares[:kept], AV[:m], parallel), AV)
            _copy(np.diag(values[:kept]), H)
            m = kept
        block = residuals[errors > _MARGIN * goal]
        if preconditioner is not None:
            block = preconditioner.op_multiply(block, True, parallel)
    vectors = _mixed(shares[:k], V[:m], parallel)
    fix_signs(vectors)
    report = new_report(CONVERGED if residual <= tol else stop, iterations, residual, "lanczos")
    return Spectrum(values[:k].copy(), vectors, rounding, values[k], report)


@jitable
def iteration_limits(tol: float, max_iter: int, monitor: Any, parallel: bool) -> Limits:
    """A user's settings, checked."""
    return Limits(positive(tol, "tol"), whole(max_iter, "max_iter", 1), monitor, bool(parallel))


@dataclass(frozen=True, eq=False)
class Eigenpairs(Record):
    """`values` fall. `vectors` has a unit column for each, whose largest entry is positive."""

    values: Doubles
    vectors: Doubles
    report: Report


def _failed(reason: str, operator: Any, k: int) -> Eigenpairs:
    count = max(int(k), 0)
    vectors = np.full((unchecked_shape(operator)[0], count), np.nan)
    return Eigenpairs(np.full(count, np.nan), vectors, failed_report(reason))


@jitable
@on_failure(_failed)
def top_eigenpairs(
    operator: Any,
    k: int,
    *,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
) -> Eigenpairs:
    """The k largest eigenvalues of a symmetric matrix, which need not be definite, and vectors.

    `operator` is an `Operator`, an array or, from Python, a SciPy sparse matrix or
    `LinearOperator`. Each residual is within `tol` of its eigenvalue.
    """
    A, count = as_symmetric(operator, "operator"), whole(k, "k", 1)
    if count > A.size:
        raise InputError("k is {}, and operator has only {} rows", count, A.size)
    limits = iteration_limits(tol, max_iter, None, parallel)
    found = top_spectrum(A, None, count, 0.0, whole(seed, "seed", 0), limits)
    warn_unless_converged(found.report, limits.tol, "max_iter", False)
    return Eigenpairs(found.values, found.vectors.T.copy(), found.report)
