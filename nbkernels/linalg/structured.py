"""Matrices that bring their own solver, and the refinement that holds it to a tolerance.

Symbols: R = diag(roots) and M = R A R + lam I. P projects out a unit vector d, which may be zero.
`refine` solves P M P x = b, for b orthogonal to d. Each pass solves M z = r for the fresh residual
r, and takes off the multiple of inv(M) d that makes z orthogonal to d.

Stopping: |r| <= tol |b| for every right-hand side. A pass that does not halve |r| has stalled.
"""

import math
from typing import NamedTuple

import numpy as np

from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Monitor,
    observe,
    share_done,
)
from nbkernels.linalg.vectors import combine, dots, project_out, rescale, scale_columns, worst_norm
from nbkernels.linalg.weighted import WeightedGram

LEAST_SHIFT = 1e-14  # Of the largest eigenvalue. A smaller lam is lost in rounding.
NEGATIVE = 1e-6  # Of the same. A matrix that came in float32 may be this far from definite.
_MARGIN = 0.3  # A pass aims below tol, so that one usually suffices.


class Limits(NamedTuple):
    """When a solver is to stop, and whether it may use threads."""

    tol: float
    max_iter: int
    monitor: Monitor | None
    parallel: bool


class Outcome(NamedTuple):
    """What a solver found, and the least curvature that it met on exact products."""

    x: Doubles
    stop: int
    iterations: int
    residual: float
    curvature: float


@jitable
def directly(x: Doubles) -> Outcome:
    """The outcome of a solver that does not iterate."""
    return Outcome(x, CONVERGED, 0, 0.0, math.inf)


@jitable
def continued(outcome: Outcome, x: Doubles, earlier: int) -> Outcome:
    """An inner solver's outcome, with the outer one's answer and its earlier iterations."""
    return Outcome(x, outcome.stop, earlier + outcome.iterations, outcome.residual, math.inf)


class Structured(Operator):
    """An operator that is solved faster than by its products alone."""

    def op_solve(self, roots: Doubles, lam: float, b: Doubles, limits: Limits) -> Outcome:
        """About inv(M) times each row of b, which is 0 where a root is. b is spent."""
        raise TypeError(f"{type(self).__name__} has no solver")


@jitable
def _residual(
    A: WeightedGram, direction: Doubles, lam: float, b: Doubles, x: Doubles, parallel: bool
) -> Doubles:
    r = A.op_multiply(x, True, parallel)
    combine(-1.0, r, -lam, x)
    combine(1.0, r, 1.0, b)
    project_out(r, direction)
    return r


@jit
def _make_orthogonal(z: Doubles, direction: Doubles, solved: Doubles) -> None:
    shares = dots(z, direction) / dots(solved, direction)[0]
    for t in range(len(z)):
        combine(1.0, z[t : t + 1], -shares[t], solved)


@shared
def refine(
    A: Structured,
    roots: Doubles,
    direction: Doubles,
    lam: float,
    b: Doubles,
    x: Doubles,
    limits: Limits,
) -> Outcome:
    """Solve from x. Rows are right-hand sides; b and x are spent."""
    tol, max_iter, monitor, parallel = limits
    count, weighted = len(b), WeightedGram(A.size, A, roots)
    scales, norms, d = np.empty(count), np.empty(count), direction.reshape(1, A.size)
    rescale(b, x, scales)
    warm = 0 < worst_norm(x, norms) < math.inf
    r = _residual(weighted, direction, lam, b, x, parallel) if warm else b.copy()
    if not (warm and worst_norm(r, norms) <= 1):  # A start this poor is worse than none.
        x, r = np.zeros(b.shape), b.copy()
    residual, stop, iterations = worst_norm(r, norms), RUNNING, 0
    while residual > tol and stop == RUNNING:
        aim = Limits(_MARGIN * tol / residual, max_iter - iterations, monitor, parallel)
        step = A.op_solve(roots, lam, np.concatenate((r, d)) if d.any() else r, aim)
        better, previous = step.x[:count], residual
        if len(step.x) > count:
            _make_orthogonal(better, d, step.x[count:])
        combine(1.0, better, 1.0, x)
        project_out(better, direction)
        r, iterations = (
            _residual(weighted, direction, lam, b, better, parallel),
            iterations + step.iterations,
        )
        if worst_norm(r, norms) < previous:
            x, residual = better, worst_norm(r, norms)
        stop = observe(monitor, "iterating", iterations, residual, share_done(residual, tol))
        if step.stop != CONVERGED and step.stop != STALLED:
            stop = step.stop
        elif stop == RUNNING and residual > previous / 2:
            stop = ITERATION_LIMIT if step.iterations and iterations >= max_iter else STALLED
    scale_columns(x.T, scales)
    return Outcome(x, CONVERGED if residual <= tol else stop, iterations, residual, math.inf)
