"""Preconditioned conjugate gradients: solve (A + lam I) x = b for a positive semi-definite A.

Symbols: r = b - (A + lam I) x is the residual, z the preconditioner times r, p the search
direction. Each right-hand side has its own recurrence, and all share each product with A.

Cost: one product with A, and one with the preconditioner, per iteration.

Stopping: |r| <= tol |b| for every right-hand side, with r computed afresh from x. Where A has a
fast float32 product, the recurrence uses it, and r is replaced by the exact residual each time it
has fallen a thousandfold (van der Vorst and Ye, 2000). If the two have drifted apart by as much as
the solver set out to gain, it moves to exact products; if they do so again, it has stalled.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.options import by_type, jit_sums, jitable, shared
from nbkernels._compile.records import Record, is_a
from nbkernels._inputs.arrays import Doubles, Floats, as_vectors, stacked, unstacked
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels._inputs.targets import missing_coefficients
from nbkernels.linalg.interface import Operator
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
from nbkernels.linalg.structured import Limits, Outcome, Structured, refine
from nbkernels.linalg.vectors import combine, rescale, scale_columns, worst_norm
from nbkernels.linalg.wrappers import as_operator

_FAST_STRIDE = 1e-3  # How far the residual may fall between checks, on float32 products,
_EXACT_STRIDE = 1e-14  # and on exact ones.
_STEPS = 50  # The most iterations between checks.
_MARGIN = 0.8  # The recurrence aims below tol, so that the true residual usually passes at once.


@jit_sums
def _turn(p: Doubles, r: Doubles, z: Doubles, rho: Doubles, norms: Doubles, goal: float) -> None:
    """The next directions. rho = r . z; it is 0 for a row that restarts or has reached the goal."""
    for row in range(len(p)):
        new_rho = 0.0
        for i in range(p.shape[1] if norms[row] > goal else 0):
            new_rho += r[row, i] * z[row, i]
        beta = new_rho / rho[row] if rho[row] else 0.0
        for i in range(p.shape[1]):
            p[row, i] = z[row, i] + beta * p[row, i] if new_rho else 0.0
        rho[row] = new_rho


@jit_sums
def _advance(x: Doubles, r: Doubles, p: Doubles, Ap: Doubles, lam: float, rho: Doubles) -> float:
    """Step along each direction. Returns the least curvature p'(A + lam I)p / p'p that it met."""
    least = math.inf
    for row in range(len(x)):
        curvature, squares = 0.0, 0.0
        for i in range(x.shape[1]):
            curvature += p[row, i] * (Ap[row, i] + lam * p[row, i])
            squares += p[row, i] ** 2
        if rho[row]:
            least = min(least, curvature / squares if math.isfinite(curvature) else 0.0)
        if rho[row] and 0 < curvature < math.inf:
            alpha = rho[row] / curvature
            for i in range(x.shape[1]):
                x[row, i] += alpha * p[row, i]
                r[row, i] -= alpha * (Ap[row, i] + lam * p[row, i])
    return least


@jitable
def _residual(A: Operator, lam: float, b: Doubles, x: Doubles, parallel: bool) -> Doubles:
    r = A.op_multiply(x, True, parallel)
    combine(-1.0, r, -lam, x)
    combine(1.0, r, 1.0, b)
    return r


@shared
def iterate(
    A: Operator,
    preconditioner: Operator | None,
    lam: float,
    given: Doubles,
    first: Doubles,
    warm: bool,
    limits: Limits,
) -> Outcome:
    """Solve for each row of `given`, from `first`, which is zero unless `warm`. Both are spent."""
    tol, max_iter, monitor, parallel = limits
    b, x = A.op_placed(given), A.op_placed(first)
    scales, norms, rho = np.empty(len(b)), np.empty(len(b)), np.zeros(len(b))
    rescale(b, x, scales)
    r, p = _residual(A, lam, b, x, parallel) if warm else b.copy(), np.zeros_like(b)
    residual = worst_norm(r, norms)
    if residual == math.inf:  # A start that overflows is worse than none.
        x, r = np.zeros_like(b), b.copy()
        residual = worst_norm(r, norms)
    exact, stop, iterations, least = not A.op_has_fast_product(), RUNNING, 0, math.inf
    while residual > tol and stop == RUNNING:
        goal = max(_MARGIN * tol, residual * (_EXACT_STRIDE if exact else _FAST_STRIDE))
        start, estimate, curvature = x.copy(), residual, math.inf
        last = min(iterations + _STEPS, max_iter)
        while goal < estimate < math.inf and curvature > 0 and iterations < last and not stop:
            z = r if preconditioner is None else preconditioner.op_multiply(r, True, parallel)
            _turn(p, r, z, rho, norms, _MARGIN * tol)
            curvature = _advance(x, r, p, A.op_multiply(p, exact, parallel), lam, rho)
            estimate, iterations = worst_norm(r, norms), iterations + 1
            stop = observe(monitor, "iterating", iterations, estimate, share_done(estimate, tol))
        least = min(least, curvature) if exact else least
        drift, r = r, _residual(A, lam, b, x, parallel)
        combine(1.0, drift, -1.0, r)
        previous, gap, residual = residual, worst_norm(drift, norms), worst_norm(r, norms)
        if gap > residual / 4 or curvature <= 0:  # The directions no longer fit the residual.
            rho[:] = 0.0
        if stop == RUNNING and iterations == max_iter:
            stop = ITERATION_LIMIT
        elif stop == RUNNING and residual > tol and (gap > previous / 3 or curvature <= 0):
            stop, exact = STALLED if exact else RUNNING, True
            if residual > previous:
                rho[:] = 0.0
                x, r = start, _residual(A, lam, b, start, parallel)
                residual = worst_norm(r, norms)
    if stop == STALLED and residual > 1:
        x, residual = np.zeros_like(b), 1.0
    scale_columns(x.T, scales)
    stop = CONVERGED if residual <= tol else stop
    return Outcome(A.op_fetched(x), stop, iterations, residual, least)


@dataclass(frozen=True, eq=False)
class Solution(Record):
    """`x` has the shape of b, and is float64: float32 could not hold it to the tolerance."""

    x: Floats
    report: Report


@by_type
def _solve(A: Any, preconditioner: Any, *_: Any) -> Callable[..., Outcome]:
    own = is_a(A, Structured) and not is_a(preconditioner, Operator)
    return _by_structure if own else _by_iteration


def _by_iteration(
    A: Operator, inverse: Any, lam: float, b: Doubles, x: Doubles, warm: bool, limits: Limits
) -> Outcome:
    return iterate(A, inverse, lam, b, x, warm, limits)


def _by_structure(
    A: Structured, inverse: None, lam: float, b: Doubles, x: Doubles, warm: bool, limits: Limits
) -> Outcome:
    return refine(A, np.ones(A.size), np.zeros(A.size), lam, b, x, limits)


def _failed(reason: str, b: Floats) -> Solution:
    return Solution(missing_coefficients(len(b), b)[0], failed_report(reason))


@jitable
@on_failure(_failed)
def solve_cg(
    operator: Any,
    b: Any,
    *,
    lam: float = 0.0,
    tol: float = 1e-6,
    max_iter: int | None = None,
    x0: Any = None,
    preconditioner: Any = None,
    parallel: bool = True,
) -> Solution:
    """Solve `(operator + lam I) x = b`, for one right-hand side or several as columns.

    The operator is symmetric and positive semi-definite: an `Operator`, an array or, from Python,
    a SciPy sparse matrix or `LinearOperator`. The preconditioner, of the same kinds, approximates
    the inverse; without one, a structured operator brings its own solver. `x0` is a warm start.
    `max_iter` is ten times the size unless given.
    """
    A = as_operator(operator, "operator")
    shift, goal = nonnegative(lam, "lam"), nonnegative(tol, "tol")
    limit = 10 * A.size + 10 if max_iter is None else whole(max_iter, "max_iter", 0)
    vectors = as_vectors(b, "b", A.size)
    rhs = stacked(vectors)
    x = np.zeros(rhs.shape) if x0 is None else stacked(as_vectors(x0, "x0", A.size))
    if x.shape != rhs.shape:
        raise InputError("x0 has {} columns and b has {}", len(x), len(rhs))
    inverse = _checked_preconditioner(preconditioner, A.size)
    limits = Limits(goal, limit, None, bool(parallel))
    outcome = _solve(A, inverse, shift, rhs, x, x0 is not None, limits)
    if outcome.curvature < 0 and outcome.curvature < -1e-6 * _magnitude(A, rhs, parallel):
        raise IndefiniteError("operator")
    report = new_report(
        outcome.stop,
        outcome.iterations,
        outcome.residual,
        A.op_method() if preconditioner is None else "cg",
    )
    warn_unless_converged(report, goal)
    return Solution(unstacked(outcome.x, vectors, np.float64), report)


@jitable
def _checked_preconditioner(preconditioner: Any, size: int) -> Operator | None:
    if preconditioner is None:
        return None
    inverse = as_operator(preconditioner, "preconditioner")
    if inverse.size != size:
        raise InputError("preconditioner has {} rows and operator has {}", inverse.size, size)
    return inverse


@jitable
def _magnitude(A: Operator, unit_vectors: Doubles, parallel: bool) -> float:
    """A lower bound on |A|, to tell negative curvature from rounding."""
    return worst_norm(A.op_multiply(unit_vectors, True, parallel), np.empty(len(unit_vectors)))
