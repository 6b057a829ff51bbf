"""Matrices that bring their own solver, and the iterative refinement that holds it to a tolerance.

Symbols: R = diag(roots), where the roots are those of the rows' weights, and M = R A R + lam I.
P projects out a unit vector d, which ridge regression uses for its intercept, and which may be 0.

`refine` solves P M P x = b, for a b that is orthogonal to d. Each pass solves M z = r roughly, for
the true residual r, and takes off the multiple of inv(M) d that makes z orthogonal to d.

Stop: when |r| <= tol |b| for every right-hand side. A pass that does not halve |r| has stalled.
"""

import abc
import math

import numpy as np

from nbkernels._compile import jitable, njit
from nbkernels._inputs import Doubles
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Control,
    Result,
    new_result,
)
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.vectors import (
    combine,
    dots,
    normalize_rows,
    project_out,
    scale_columns,
    worst_norm,
)
from nbkernels.linalg.weighted import multiply_scaled

# These two are shares of the matrix's largest eigenvalue.
LEAST_SHIFT = 1e-14  # A smaller lam is below that eigenvalue's rounding error.
NEGATIVE = 1e-6  # A matrix that came in float32 may have an eigenvalue this far below zero.

_MARGIN = 0.3  # A pass aims at this share of tol, so that one pass is usually enough.


class Structured(Operator):
    """An operator that can be solved faster than by its products alone."""

    @abc.abstractmethod
    def solve(self, roots: Doubles, lam: float, b: Doubles, control: Control) -> Result:
        """Solve (R A R + lam I) x = b, where A is this matrix and R = diag(roots).

        The answer may be rough, since `refine` measures its true residual and corrects it.

        Args:
            roots: The square root of the weight of each row of A. They are all 1 without weights.
            lam: The ridge penalty, which is added to the diagonal.
            b: The right-hand sides, as rows. Each is 0 wherever `roots` is. It may be overwritten.
            control: The stopping rule of a solver that iterates: it aims at a relative residual of
                `control.tol`, within `control.max_iter` iterations. A direct solver ignores both.

        Returns:
            The solutions as the rows of `x`, why the solver stopped, and its count of iterations.
        """


@jitable
def directly(x: Doubles) -> Result:
    """Return the `Result` of a solver that found x without iterating."""
    return new_result(x, CONVERGED, 0, 0.0)


@jitable
def continued(inner: Result, x: Doubles, earlier: int) -> Result:
    """Return an inner solver's result, with x as its answer and `earlier` more iterations."""
    return new_result(x, inner.stop, earlier + inner.iterations, inner.residual)


@jitable
def _residual(
    A: Operator, roots: Doubles, d: Doubles, lam: float, b: Doubles, x: Doubles
) -> Doubles:
    """Return P (b - M x)."""
    r = multiply_scaled(A, roots, x, True)
    combine(-1.0, r, -lam, x)
    combine(1.0, r, 1.0, b)
    project_out(r, d)
    return r


@njit
def _make_orthogonal(z: Doubles, d: Doubles, solved_d: Doubles) -> None:
    """Subtract from each row of z the multiple of inv(M) d that makes it orthogonal to d."""
    shares = dots(z, d) / dots(solved_d, d)[0]
    for t in range(len(z)):
        combine(1.0, z[t : t + 1], -shares[t], solved_d)


@jitable(cache=True)
def refine(
    A: Structured, roots: Doubles, d: Doubles, lam: float, b: Doubles, x: Doubles, control: Control
) -> Result:
    """Solve P M P x = b for each row of b, starting at x. Overwrites b and x."""
    count = len(b)
    d_row = d.reshape(1, A.size)
    b_norms = normalize_rows(b, x)
    norms = np.empty(count)
    is_warm = 0 < worst_norm(x, norms) < math.inf
    r = _residual(A, roots, d, lam, b, x) if is_warm else b.copy()
    if not (is_warm and worst_norm(r, norms) <= 1):  # A start this poor is worse than none.
        x = np.zeros(b.shape)
        r = b.copy()

    residual = worst_norm(r, norms)
    iterations = 0
    stop = RUNNING
    while residual > control.tol and stop == RUNNING:
        inner = control.until(_MARGIN * control.tol / residual, control.max_iter - iterations)
        step = A.solve(roots, lam, np.concatenate((r, d_row)) if d_row.any() else r, inner)
        iterations += step.iterations
        better = step.x[:count]
        if len(step.x) > count:
            _make_orthogonal(better, d_row, step.x[count:])
        combine(1.0, better, 1.0, x)
        project_out(better, d)
        r = _residual(A, roots, d, lam, b, better)

        previous = residual
        if worst_norm(r, norms) < previous:
            x = better
            residual = worst_norm(r, norms)
        stop = control.show_iteration(iterations, residual)
        if step.stop != CONVERGED and step.stop != STALLED:
            stop = step.stop
        elif stop == RUNNING and residual > previous / 2:
            is_out_of_iterations = step.iterations > 0 and iterations >= control.max_iter
            stop = ITERATION_LIMIT if is_out_of_iterations else STALLED

    if residual <= control.tol:
        stop = CONVERGED
    scale_columns(x.T, b_norms)
    return new_result(x, stop, iterations, residual)
