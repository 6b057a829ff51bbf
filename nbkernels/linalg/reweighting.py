"""Solve (R A R + lam I) x = b for any weights R^2, given an inverse that needs equal ones.

Symbols: w is each weight over the largest, s is lam over the same, B = inv(A + s I), and
G = diag(sqrt(1 - w)). A row short of weight is made up by an unknown datum h, equal to the fit
there. With g = R b over the largest weight,

    (diag(w) + s G B G) h = G (g - s B g),    R x = B (g + G h).

Conjugate gradients solve the first. Its condition number is at most the ratio of the weights; and
for rows with none, at most 1 plus the variance that the others leave in the holes, over s. B as a
mere preconditioner would leave the whole of A's diagonal over s, even for scattered holes.
"""

import math
from dataclasses import dataclass

import numpy as np

from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles
from nbkernels.linalg import cg
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.structured import LEAST_SHIFT, Limits, Outcome, continued, directly
from nbkernels.linalg.vectors import combine, dots, scale_columns

_LEAST_TOL = 1e-13


@dataclass(frozen=True, eq=False)
class Shortfall(Operator):
    """diag(w) + s G B G."""

    size: int
    inverse: Operator
    shift: float
    shares: Doubles
    gaps: Doubles

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        part = vectors.copy()
        scale_columns(part, self.gaps)
        result = self.inverse.op_multiply(part, True, parallel)
        _add_scaled(result, self.shift, self.gaps, vectors, self.shares)
        return result


@jit
def _add_scaled(a: Doubles, factor: float, of_a: Doubles, b: Doubles, of_b: Doubles) -> None:
    """`a = factor * of_a * a + of_b * b`."""
    for r in range(len(a)):
        for j in range(a.shape[1]):
            a[r, j] = factor * of_a[j] * a[r, j] + of_b[j] * b[r, j]


@jit
def _unweigh(c: Doubles, data: Doubles, b: Doubles, roots: Doubles, s: float, least: float) -> None:
    """Turn c = R x into x. Below the least root, x comes from the fit, which is data - s c."""
    for r in range(len(c)):
        for j, root in enumerate(roots):
            fit = data[r, j] - s * c[r, j]
            c[r, j] = c[r, j] / root if root > least else (b[r, j] - root * fit) / s


@jitable
def shift_for(roots: Doubles, lam: float, largest: float) -> float:
    """s, for a matrix whose eigenvalues are at most `largest`."""
    return float(max(lam / roots.max() ** 2, LEAST_SHIFT * largest) or 1.0)


@shared
def solve_reweighted(
    inverse: Operator, shift: float, largest: float, roots: Doubles, b: Doubles, limits: Limits
) -> Outcome:
    """x, where `inverse` is B for this shift. b is spent."""
    top, parallel = roots.max(), limits.parallel
    combine(1 / top**2, b, 0.0, b)
    if roots.min() == top:
        return directly(inverse.op_multiply(b, True, parallel))
    relative, g = roots / top, b.copy()
    shares = relative * relative
    system = Shortfall(len(roots), inverse, shift, shares, np.sqrt(1 - shares))
    scale_columns(g, relative)
    rhs = inverse.op_multiply(g, True, parallel)
    _add_scaled(rhs, -shift, system.gaps, g, system.gaps)

    least = shift / (shift + largest)  # An error in h grows by 1 over this, or over the root.
    size = math.sqrt((dots(rhs, rhs) / (dots(b, b) + 1e-300)).max())
    tol = max(limits.tol * max(least, relative.min()) / max(size, 1e-300), _LEAST_TOL)
    finer = Limits(min(tol, 0.1), limits.max_iter, limits.monitor, parallel)
    outcome = cg.iterate(system, None, 0.0, rhs, np.zeros(b.shape), False, finer)
    _add_scaled(outcome.x, 1.0, system.gaps, g, np.ones(len(roots)))
    x = inverse.op_multiply(outcome.x, True, parallel)
    _unweigh(x, outcome.x, b, relative, shift, least)
    return continued(outcome, x, 0)
