"""Solve (R A R + lam I) x = b for any weights R^2, given an inverse that needs equal ones.

Symbols: w is each weight over a typical one, s is lam over the same, and B = inv(A + s I). The
smoother P = I - s B = A B gives the fit to data of equal weights. So seek the data h whose fit P h
is the weighted one. With g = R b over the typical weight, and E = diag(w - 1),

    (I + E P) h = g,    R x = B h.

That matrix is symmetric in the inner product of P, in which conjugate gradients solve it. Its
eigenvalues are the weights as the smoother averages them, so scattered holes and a few heavy rows
take few iterations. B as a mere preconditioner would leave the whole of A's diagonal over s.

Stopping: adding the residual r to h leaves the residual -E P r, which must be small.
"""

import math

import numpy as np

from nbkernels._compile.options import jit, jit_sums, jitable, shared
from nbkernels._inputs.arrays import Doubles
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import CONVERGED, ITERATION_LIMIT, RUNNING, observe, share_done
from nbkernels.linalg.structured import LEAST_SHIFT, Limits, Outcome, continued, directly
from nbkernels.linalg.vectors import combine, dots, scale_columns

_LEAST_TOL = 1e-13


@jit_sums
def _step(h: Doubles, r: Doubles, z: Doubles, excess: Doubles, path: Doubles, rho: float) -> float:
    """One iteration on one vector, given z = P r. `path` is the direction, and P times it.

    Returns r . z, or 0 if rounding allows no step.
    """
    new_rho, curvature, direction, smoothed = 0.0, 0.0, path[0], path[1]
    for j in range(len(r)):
        new_rho += r[j] * z[j]
    beta = new_rho / rho
    for j in range(len(r)):
        direction[j], smoothed[j] = r[j] + beta * direction[j], z[j] + beta * smoothed[j]
        curvature += smoothed[j] * (direction[j] + excess[j] * smoothed[j])
    if not (new_rho > 0 and 0 < curvature < math.inf):
        return 0.0
    alpha = new_rho / curvature
    for j in range(len(r)):
        h[j] += alpha * direction[j]
        r[j] -= alpha * (direction[j] + excess[j] * smoothed[j])
    return new_rho


@jit_sums
def _norm(z: Doubles, excess: Doubles) -> float:
    squares = 0.0
    for j in range(len(z)):
        squares += (excess[j] * z[j]) ** 2
    return math.sqrt(squares)


@jitable
def _smoothed(inverse: Operator, shift: float, vectors: Doubles, parallel: bool) -> Doubles:
    result = inverse.op_multiply(vectors, True, parallel)
    combine(-shift, result, 1.0, vectors)
    return result


@jitable
def _equivalent_data(
    inverse: Operator, shift: float, excess: Doubles, h: Doubles, goals: Doubles, limits: Limits
) -> Outcome:
    """Turn each row of h from g into the solution, until its residual is within its goal."""
    r = _smoothed(inverse, shift, h, limits.parallel)
    scale_columns(r, -excess)
    starts = np.sqrt(dots(r, r)) + 1e-300
    paths, rho = np.zeros((len(h), 2, len(excess))), np.ones(len(h))
    stop, iterations, left = RUNNING, 0, 0.0
    while stop == RUNNING:
        z, left = _smoothed(inverse, shift, r, limits.parallel), 0.0
        for t in range(len(h)):
            norm = _norm(z[t], excess)
            if rho[t] and norm > max(goals[t], _LEAST_TOL * starts[t]):
                left = max(left, norm / starts[t])
                if iterations < limits.max_iter:
                    rho[t] = _step(h[t], r[t], z[t], excess, paths[t], rho[t])
        if left == 0 or iterations >= limits.max_iter:
            stop = ITERATION_LIMIT if left else CONVERGED
        else:
            iterations += 1
            done = share_done(left, (goals / starts).min())
            stop = observe(limits.monitor, "iterating", iterations, left, done)
    combine(1.0, h, 1.0, r)
    return Outcome(h, stop, iterations, left, math.inf)


@jit
def _unweigh(c: Doubles, data: Doubles, b: Doubles, roots: Doubles, s: float, least: float) -> None:
    """Turn c = R x into x. Below the least root, x comes from the fit, which is data - s c."""
    for r in range(len(c)):
        for j, root in enumerate(roots):
            fit = data[r, j] - s * c[r, j]
            c[r, j] = c[r, j] / root if root > least else (b[r, j] - root * fit) / s


@jit
def _typical(roots: Doubles) -> float:
    """A geometric mean that heeds neither a few huge roots nor many tiny ones."""
    top, total, votes = roots.max(), 0.0, 0.0
    for root in roots:
        vote = math.sqrt(math.sqrt(root / top))
        total += vote * math.log(root / top) if 0 < vote < 1 else 0.0
        votes += vote
    return top * math.exp(total / votes)


@jitable
def shift_for(roots: Doubles, lam: float, largest: float) -> float:
    """s, for a matrix whose eigenvalues are at most `largest`."""
    return float(max(lam / _typical(roots) ** 2, LEAST_SHIFT * largest) or 1.0)


@shared
def solve_reweighted(
    inverse: Operator, shift: float, largest: float, roots: Doubles, b: Doubles, limits: Limits
) -> Outcome:
    """x, where `inverse` is B for this shift. b is spent."""
    typical = _typical(roots)
    combine(1 / typical**2, b, 0.0, b)
    if roots.min() == roots.max():
        return directly(inverse.op_multiply(b, True, limits.parallel))
    relative, h = roots / typical, b.copy()
    scale_columns(h, relative)
    least = shift / (shift + largest)  # An error in h grows by 1 over this, or over the root.
    goals = min(limits.tol, 0.1) * max(least, relative.min()) * np.sqrt(dots(b, b))
    outcome = _equivalent_data(inverse, shift, relative * relative - 1, h, goals, limits)
    x = inverse.op_multiply(h, True, limits.parallel)
    _unweigh(x, h, b, relative, shift, least)
    return continued(outcome, x, 0)
