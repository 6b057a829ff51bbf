"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952).

Solve (A + lam I) x = b, where A is symmetric and positive semi-definite, and is known only by its
products. M is a preconditioner: an operator that is close to the inverse of A + lam I.

Step: with the residual r = b - (A + lam I) x and the search direction p,

    `update_direction`:   z = M r,   rho = r . z,   p = z + (rho / previous rho) p
    `update_solution`:    q = (A + lam I) p,   alpha = rho / (p . q),   x += alpha p,   r -= alpha q

Several right-hand sides are the rows of b. Each has its own rho and alpha, and all share each
product with A.

Stop: when |r| <= tol |b| for every right-hand side, with r computed afresh from x.

Rounding makes the updated r drift from the true one, and much sooner if A has a fast product in
float32. So the steps run in rounds, after each of which r is replaced by the true residual (van der
Vorst and Ye, 2000). If the drift was as large as the round's gain, the solver moves from fast
products to exact ones. If that happens with exact products, it has stalled.

Cost: one product with A, and one with M, for each iteration.

From `vectors`: `combine(a, u, b, v)` sets u = a u + b v, `dots` gives the inner product of each
pair of rows, and `worst_norm(r, norms)` writes each row's norm to `norms` and returns the largest.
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
    by_type,
    entry_point,
    is_a,
    jitable,
)
from nbkernels._inputs import (
    Doubles,
    Floats,
    as_finite,
    as_vectors,
    check_integer,
    check_nonnegative,
    nan_coefficients,
    stacked,
    unstacked,
)
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Control,
    Report,
    Result,
    failed_report,
    new_control,
    new_report,
    new_result,
    warn_unless_converged,
)
from nbkernels.linalg.matrix import as_operator, with_size
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.refinement import Structured, refine
from nbkernels.linalg.vectors import (
    add_rows,
    combine,
    dots,
    normalize_rows,
    scale_and_add_rows,
    scale_columns,
    worst_norm,
)

# A round ends once its residual has fallen by this factor, which is about as far as the updated
# residual can be trusted: with float32 products, and with exact ones.
_FAST_ROUND_GAIN = 1e-3
_EXACT_ROUND_GAIN = 1e-14
_ROUND_LENGTH = 50  # The most iterations in a round. The check then costs at most 2% more products.
_MARGIN = 0.8  # Steps aim at this share of tol, so that the true residual usually passes at once.
_RESTART_DRIFT = 1 / 4  # A drift above this share of the true residual spoils the old directions.
_FAILED_DRIFT = 1 / 3  # A drift above this share of the first residual leaves progress in doubt.
_INDEFINITE = 1e-6  # Of |A|. Negative curvature beyond this is more than float32's rounding.


@jitable
def update_direction(
    p: Doubles, r: Doubles, z: Doubles, rho: Doubles, norms: Doubles, goal: float
) -> None:
    """Overwrite p with the next search directions, and rho with r . z.

    A row whose residual norm has reached the goal gets rho = 0, and so takes no more
    steps. A row that comes in with rho = 0 restarts from z.
    """
    new_rho = dots(r, z)
    beta = np.zeros(len(p))
    for row in range(len(p)):
        if rho[row] != 0:
            beta[row] = float(new_rho[row]) / float(rho[row])
        rho[row] = new_rho[row] if norms[row] > goal else 0.0
    scale_and_add_rows(p, beta, z)  # p = beta p + z


@jitable
def update_solution(x: Doubles, r: Doubles, p: Doubles, q: Doubles, rho: Doubles) -> float:
    """Move x along p to the minimum of the error, and update r. q is (A + lam I) p.

    Returns the least curvature p . q / p . p among the rows. Where that is not positive, there is
    no minimum, and the row does not move.
    """
    curvatures = dots(p, q)
    lengths = dots(p, p)
    alpha = np.zeros(len(x))
    least = math.inf
    for row in range(len(x)):
        if rho[row] == 0:
            continue
        curvature = float(curvatures[row])
        if not (math.isfinite(curvature) and lengths[row] > 0):  # An overflow, or an underflow.
            least = min(least, 0.0)
            continue
        least = min(least, curvature / float(lengths[row]))
        if curvature > 0:
            alpha[row] = float(rho[row]) / curvature
    add_rows(x, alpha, p)  # x += alpha p
    add_rows(r, -alpha, q)  # r -= alpha q
    return least


@jitable
def true_residual(A: Operator, lam: float, b: Doubles, x: Doubles) -> Doubles:
    """Return b - (A + lam I) x, by an exact product."""
    r = A.multiply(x, exact=True)
    combine(-1.0, r, -lam, x)
    combine(1.0, r, 1.0, b)
    return r


@jitable(cache=True)
def conjugate_gradients(
    A: Operator,
    M: Operator | None,
    lam: float,
    b: Doubles,
    x: Doubles,
    control: Control,
    objective: Any = None,
) -> Result:
    """Solve (A + lam I) x = b for each row of b, starting at x.

    b and x are used as work space. The answer is the result's `x`, and its `residual` is the
    largest |r| / |b|.

    An `objective` is a second way to converge: its `gap(b, x, r)`, from a true residual, is at most
    its own `tol`, which must not exceed the control's. That gap is then the result's `residual`.
    """
    tol = control.tol
    b_norms = normalize_rows(b, x)  # From here on, every |b| is 1 or 0.
    norms = np.empty(len(b))
    is_warm = worst_norm(x, norms) > 0
    r = true_residual(A, lam, b, x) if is_warm else b.copy()
    residual = worst_norm(r, norms)
    if residual == math.inf:  # A start that overflows is worse than none.
        x.fill(0.0)
        r = b.copy()
        residual = worst_norm(r, norms)

    p = np.zeros_like(b)
    rho = np.zeros(len(b))
    exact = not A.has_fast_product()
    least_curvature = math.inf
    iterations = 0
    stop = RUNNING
    while residual > tol and stop == RUNNING:
        # One round of steps.
        goal = max(_MARGIN * tol, residual * (_EXACT_ROUND_GAIN if exact else _FAST_ROUND_GAIN))
        last_iteration = min(iterations + _ROUND_LENGTH, control.max_iter)
        x_before = x.copy()
        residual_before = residual
        curvature = math.inf
        while goal < residual < math.inf and curvature > 0 and iterations < last_iteration:
            z = r if M is None else M.multiply(r, exact=True)
            update_direction(p, r, z, rho, norms, _MARGIN * tol)
            q = A.multiply(p, exact=exact)
            combine(1.0, q, lam, p)
            curvature = update_solution(x, r, p, q, rho)
            residual = worst_norm(r, norms)
            iterations += 1
            stop = control.show_iteration(iterations, residual)
            if stop != RUNNING:
                break
            if objective is not None and objective.gap(b, x, r) <= _MARGIN * objective.tol:
                break
        if exact:
            least_curvature = min(least_curvature, curvature)

        # Replace the updated residual by the true one, and measure how far they had drifted apart.
        difference = r
        r = true_residual(A, lam, b, x)
        combine(1.0, difference, -1.0, r)
        drift = worst_norm(difference, norms)
        residual = worst_norm(r, norms)
        if drift > _RESTART_DRIFT * residual or curvature <= 0:
            rho.fill(0.0)
        has_failed = drift > _FAILED_DRIFT * residual_before or curvature <= 0
        if objective is not None and residual > tol:
            gap = objective.gap(b, x, r)
            if gap <= objective.tol:
                residual = gap

        if stop == RUNNING and iterations == control.max_iter:
            stop = ITERATION_LIMIT
        elif stop == RUNNING and residual > tol and has_failed:
            if exact:
                stop = STALLED
            exact = True
            if residual > residual_before:  # Undo the round.
                rho.fill(0.0)
                x = x_before
                r = true_residual(A, lam, b, x)
                residual = worst_norm(r, norms)

    if stop == STALLED and residual > 1:  # Zero is a better answer.
        x.fill(0.0)
        residual = 1.0
    if residual <= tol:
        stop = CONVERGED
    scale_columns(x.T, b_norms)
    return new_result(x, stop, iterations, residual, curvature=least_curvature)


@jitable
def truncated_cg(
    A: Operator,
    M: Operator,
    lam: float,
    b: Doubles,
    goal: float,
    max_iter: int,
    exact: bool,
    control: Control,
) -> Doubles:
    """Return a rough x for the one row of b: take steps from zero until |r| <= goal. Overwrites b.

    The residual is never recomputed. That suits Newton's method, whose next step mends any error.
    """
    x = np.zeros(b.shape)
    r = b
    p = np.zeros(b.shape)
    rho = np.zeros(1)
    norms = np.empty(1)
    for _ in range(max_iter):
        if not worst_norm(r, norms) > goal:
            break
        update_direction(p, r, M.multiply(r, exact=True), rho, norms, goal)
        q = A.multiply(p, exact=exact)
        combine(1.0, q, lam, p)
        if update_solution(x, r, p, q, rho) <= 0 or control.poll() != RUNNING:
            break
    return x


@dataclass(frozen=True, eq=False)
class Solution(Record):
    """What `solve_cg` returns.

    Attributes:
        x: The solution, in the shape of b. It is float64, since float32 could not hold it to the
            tolerance.
        report: How the solver ended.
    """

    x: Floats
    report: Report


@by_type
def _solve(A: Any, M: Any, *_: Any) -> Callable[..., Result]:
    """A structured operator has a faster solver of its own, unless the user gave M."""
    if is_a(A, Structured) and not is_a(M, Operator):
        return _by_own_solver
    return _by_conjugate_gradients


def _by_conjugate_gradients(
    A: Operator, M: Operator | None, lam: float, b: Doubles, x: Doubles, control: Control
) -> Result:
    return conjugate_gradients(A, M, lam, b, x, control)


def _by_own_solver(
    A: Structured, M: None, lam: float, b: Doubles, x: Doubles, control: Control
) -> Result:
    return refine(A, np.ones(A.size), np.zeros(A.size), lam, b, x, control)


@jitable
def _as_preconditioner(
    preconditioner: Any, size: int, args: Any, parallel: bool
) -> Operator | None:
    if preconditioner is None:
        return None
    M = as_operator(
        with_size(preconditioner, size, args), "preconditioner", definite=True, parallel=parallel
    )
    if M.size != size:
        raise InputError("preconditioner has {} rows and operator has {}", M.size, size)
    return M


def _failed(reason: str, b: Floats) -> Solution:
    return Solution(nan_coefficients(len(b), b)[0], failed_report(reason))


@entry_point(_failed, is_compilable=True)
def solve_cg(
    operator: Any,
    b: Any,
    *,
    lam: float = 0.0,
    tol: float = 1e-6,
    max_iter: int | None = None,
    x0: Any = None,
    preconditioner: Any = None,
    args: tuple[Any, ...] = (),
    parallel: bool = True,
) -> Solution:
    """Solve `(operator + lam I) x = b` by conjugate gradients. It warns if it stops short of `tol`.

    Args:
        operator: A symmetric, positive semi-definite matrix: an `Operator`, an array, or a
            function that takes a vector and returns its product, which for compiled code must be
            `@njit`. From Python, also a SciPy sparse matrix or `LinearOperator`.
        b: One right-hand side, or several as columns.
        lam: What to add to the diagonal.
        tol: The residual to reach, relative to the norm of b.
        max_iter: The most iterations. By default, 10 n + 10 for an n x n matrix.
        x0: A first guess, in the shape of b. By default, zeros.
        preconditioner: An approximate inverse of `operator + lam I`, of the same kinds as
            `operator`. Without one, a structured operator such as `Toeplitz` uses its own solver.
        args: Further arguments for an `operator` or a `preconditioner` that is a function. They
            follow the vector.
        parallel: Whether to use Numba's threads.

    Returns:
        A `Solution`, with `x` and a `report` of how the solver ended.
    """
    given = as_finite(b, "b")
    size = len(given) if given.ndim else 0
    A = as_operator(with_size(operator, size, args), "operator", definite=True, parallel=parallel)
    shift = check_nonnegative(lam, "lam")
    control = new_control(
        tol=check_nonnegative(tol, "tol"),
        max_iter=10 * A.size + 10 if max_iter is None else check_integer(max_iter, "max_iter", 0),
        parallel=parallel,
    )
    columns = as_vectors(given, "b", A.size)
    rhs = stacked(columns)
    x = np.zeros(rhs.shape) if x0 is None else stacked(as_vectors(x0, "x0", A.size))
    if x.shape != rhs.shape:
        raise InputError("x0 has {} columns and b has {}", len(x), len(rhs))
    M = _as_preconditioner(preconditioner, A.size, args, parallel)

    result = _solve(A, M, shift, rhs, x, control)

    if result.curvature < 0:
        # The solver left the rows of rhs as unit vectors, so this is a lower bound on |A|.
        magnitude = worst_norm(A.multiply(rhs, exact=True), np.empty(len(rhs)))
        if result.curvature < -_INDEFINITE * magnitude:
            raise IndefiniteError("operator")
    method = A.method_name() if preconditioner is None else "cg"
    report = new_report(result.stop, result.iterations, result.residual, method)
    warn_unless_converged(report, control.tol)
    return Solution(unstacked(result.x, columns, np.float64), report)
