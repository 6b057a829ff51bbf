"""Solve (R A R + lam I) x = b for any weights R^2, given an inverse that needs equal ones.

Symbols: R is diagonal, and holds the roots of the weights. Divide R^2, lam and b by a typical
weight, and call the first two W and s. Let B = inv(A + s I). The smoother P = I - s B = A B maps
data of equal weights to their fit.

So seek the equivalent data h, whose fit P h is the weighted one. With g = sqrt(W) b and the excess
weights E = W - I,

    (I + E P) h = g,    sqrt(W) x = B h.

That matrix is symmetric in the inner product u' P v, in which conjugate gradients solve it. Its
eigenvalues are the weights as the smoother averages them, so scattered holes and a few heavy rows
take few iterations. With B as a mere preconditioner, each hole would leave an eigenvalue as large
as A's diagonal over s.

Stop: when |E P r| is small, where r is the residual. That is the residual of h + r, which is the
answer returned.

Cost: one product with B for each iteration.
"""

import math

import numpy as np

from nbkernels._compile import REORDER_SUMS, jitable, njit
from nbkernels._inputs import Doubles
from nbkernels._iteration import CONVERGED, ITERATION_LIMIT, RUNNING, Control, Result, new_result
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.refinement import LEAST_SHIFT, continued, directly
from nbkernels.linalg.vectors import combine, dots, scale_columns

_LEAST_TOL = 1e-13  # Of the first residual. Below it, iterations only chase rounding errors.
_MOST_TOL = 0.1  # So that a solve gains a digit, however little iterative refinement asks for.
# The least eigenvalue given to P. It must be far above the rounding error of v - s B v, and it
# costs as much in the accuracy of a solve.
_SMOOTHER_FLOOR = 1e-9
_TINY = 1e-300  # Keeps a norm that is divided by away from zero.


@njit
def _typical_root(roots: Doubles) -> float:
    """Return a geometric mean of the roots that heeds neither a few huge ones nor many tiny ones.

    Each root has a vote that grows as its own fourth root, so zeros have none.
    """
    largest = roots.max()
    log_sum = 0.0
    votes = 0.0
    for root in roots:
        vote = math.sqrt(math.sqrt(root / largest))
        if 0 < vote < 1:
            log_sum += vote * math.log(root / largest)
        votes += vote
    return largest * math.exp(log_sum / votes)


@jitable
def equal_weight_shift(roots: Doubles, lam: float, largest_eigenvalue: float) -> float:
    """Return s, raised if need be to the rounding error of A. It is always positive."""
    shift = float(max(lam / _typical_root(roots) ** 2, LEAST_SHIFT * largest_eigenvalue))
    return shift if shift != 0 else 1.0  # A and lam are both zero, and any inverse will do.


@jitable
def _smooth(inverse: Operator, shift: float, vectors: Doubles) -> Doubles:
    """Return P times each row of `vectors`."""
    result = inverse.multiply(vectors, exact=True)
    combine(-shift, result, 1.0, vectors)
    return result


@njit(fastmath=REORDER_SUMS)
def _cg_step(
    h: Doubles, r: Doubles, Pr: Doubles, p: Doubles, Pp: Doubles, excess: Doubles, rho: float
) -> float:
    """Take one step for one right-hand side. Updates h, r, the direction p and P p in place.

    `rho` is r' P r from the last step. Returns its new value, or 0 if rounding allows no step.
    """
    new_rho = 0.0
    for j in range(len(r)):
        new_rho += r[j] * Pr[j]
    beta = new_rho / rho

    curvature = 0.0
    for j in range(len(r)):
        p[j] = r[j] + beta * p[j]
        Pp[j] = Pr[j] + beta * Pp[j]  # This recurrence saves a second product with P.
        curvature += Pp[j] * (p[j] + excess[j] * Pp[j])
    if not (new_rho > 0 and 0 < curvature < math.inf):
        return 0.0

    alpha = new_rho / curvature
    for j in range(len(r)):
        h[j] += alpha * p[j]
        r[j] -= alpha * (p[j] + excess[j] * Pp[j])
    return new_rho


@njit(fastmath=REORDER_SUMS)
def _norm_of_product(u: Doubles, v: Doubles) -> float:
    """Return the norm of the entrywise product of two vectors."""
    squares = 0.0
    for j in range(len(u)):
        product = u[j] * v[j]
        squares += product * product
    return math.sqrt(squares)


@jitable
def _equivalent_data(
    inverse: Operator, shift: float, excess: Doubles, h: Doubles, goals: Doubles, control: Control
) -> Result:
    """Solve (I + E P) h = g. Each row of h comes in as g, and is overwritten with the solution.

    A row is done when the norm of its residual is within its entry of `goals`. The result's
    `residual` is the largest among the other rows, relative to where each began.
    """
    r = _smooth(inverse, shift, h)  # g is also the first guess, so r = -E P g.
    scale_columns(r, -excess)
    first_norms = np.sqrt(dots(r, r)) + _TINY
    p = np.zeros(h.shape)
    Pp = np.zeros(h.shape)
    rho = np.ones(len(h))
    progress = control.until((goals / first_norms).min(), control.max_iter)
    iterations = 0
    residual = 0.0
    stop = RUNNING
    while stop == RUNNING:
        Pr = _smooth(inverse, shift, r)
        residual = 0.0
        for t in range(len(h)):
            norm = _norm_of_product(excess, Pr[t])
            if rho[t] != 0 and norm > max(goals[t], _LEAST_TOL * first_norms[t]):
                residual = max(residual, norm / first_norms[t])
                if iterations < control.max_iter:
                    rho[t] = _cg_step(h[t], r[t], Pr[t], p[t], Pp[t], excess, rho[t])
        if residual == 0:
            stop = CONVERGED
        elif iterations >= control.max_iter:
            stop = ITERATION_LIMIT
        else:
            iterations += 1
            stop = progress.show_iteration(iterations, residual)
    combine(1.0, h, 1.0, r)
    return new_result(h, stop, iterations, residual)


@njit
def _recover_solution(
    Bh: Doubles, h: Doubles, b: Doubles, roots: Doubles, shift: float, least_root: float
) -> None:
    """Overwrite B h = sqrt(W) x with x. `roots` is the diagonal of sqrt(W).

    Where a root is too small to divide by, x comes from the system's own row: s x = b - root * fit.
    """
    for t in range(len(Bh)):
        for j, root in enumerate(roots):
            if root > least_root:
                Bh[t, j] /= root
            else:
                fit = h[t, j] - shift * Bh[t, j]
                Bh[t, j] = (b[t, j] - root * fit) / shift


@jitable(cache=True)
def solve_reweighted(
    inverse: Operator,
    shift: float,
    largest_eigenvalue: float,
    roots: Doubles,
    b: Doubles,
    control: Control,
) -> Result:
    """Solve (R A R + lam I) x = b for each row of b. Overwrites b.

    `shift` is s, as `equal_weight_shift` gives it, and `inverse` is B for that shift.
    """
    typical_root = _typical_root(roots)
    combine(1 / typical_root**2, b, 0.0, b)
    if roots.min() == roots.max():
        return directly(inverse.multiply(b, exact=True))

    relative_roots = roots / typical_root
    excess = relative_roots * relative_roots - 1
    h = b.copy()
    scale_columns(h, relative_roots)
    # On its way into x, an error in h is divided by the row's root, or by this if that is smaller.
    least_root = shift / (shift + largest_eigenvalue)
    tol = min(control.tol, _MOST_TOL) * max(least_root, relative_roots.min())
    goals = tol * np.sqrt(dots(b, b))
    # Where A is singular, so is P. A residual could then grow unseen in its null space, until its
    # rounding swamped the rest. A slightly smaller s keeps P definite. The error that this makes
    # grows with the weights.
    floor = min(_SMOOTHER_FLOOR, control.tol) / relative_roots.max() ** 2
    result = _equivalent_data(inverse, shift * (1 - floor), excess, h, goals, control)

    x = inverse.multiply(h, exact=True)
    _recover_solution(x, h, b, relative_roots, shift, least_root)
    return continued(result, x, 0)
