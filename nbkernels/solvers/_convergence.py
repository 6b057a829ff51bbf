"""When a linear solver is done with each of its targets.

From time to time a solver checks a target: it measures the model afresh, on all the rows, and
records it. The target has converged once the residual of a check is at most tol. It has stalled
once several checks in a row have lowered neither the residual nor the objective. Either way the
solver goes on with only the other targets, and in the end returns the models of the last checks.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbkernels._compile import InputError, jitable, njit
from nbkernels._inputs import Doubles, Integers
from nbkernels._iteration import (
    CONVERGED,
    RUNNING,
    STALLED,
    Result,
    StallCounter,
    count_stalls,
    new_result,
    new_stall_counter,
)
from nbkernels.linalg.vectors import dots
from nbkernels.solvers._centered_rows import CenteredRows, lazy_weights_of, predictions, weights_of
from nbkernels.solvers._dual import balance, box_of
from nbkernels.solvers._problem import Problem, best_intercept, loss_slopes
from nbkernels.solvers.duality import relative, two_point_gap

if TYPE_CHECKING:
    from nbkernels.losses.base import Loss

_STALL_GAIN = 0.99  # A check improves on the best if its residual is below this share of that one,
_OBJECTIVE_GAIN = 1e-14  # or if its objective is lower by this share, which is more than rounding.
_MOST_STALLS = 8  # Checks in a row that may fail to, before rounding is taken to allow no more.


class ConvergenceState(NamedTuple):
    """What the checks have found. Each array has a row, or an entry, for each target."""

    tol: float
    w: Doubles  # The weights at the last check,
    b: Doubles  # and the intercept, on the centred rows.
    residual: Doubles  # What that check compared with tol.
    gap: Doubles  # Its duality gap, over lam.
    least_objective: Doubles  # Over all the checks.
    stalls: StallCounter
    stop: Integers  # RUNNING, CONVERGED or STALLED.


@jitable
def new_convergence_state(X: CenteredRows, n_targets: int, tol: float) -> ConvergenceState:
    """Make the state before any check."""
    return ConvergenceState(
        tol=tol,
        w=np.zeros((n_targets, X.rows.width)),
        b=np.zeros(n_targets),
        residual=np.full(n_targets, math.inf),
        gap=np.full(n_targets, math.inf),
        least_objective=np.full(n_targets, math.inf),
        stalls=new_stall_counter(n_targets, _STALL_GAIN),
        stop=np.full(n_targets, RUNNING),
    )


@njit
def record_check(
    convergence: ConvergenceState,
    t: int,
    w: Doubles,
    b: float,
    residual: float,
    gap: float,
    objective: float,
) -> None:
    """Record a check of target t, and whether that settles it.

    `objective` is whatever the solver lowers: the primal objective, or minus the dual.
    """
    for k in range(len(w)):
        convergence.w[t, k] = w[k]
    convergence.b[t] = b
    convergence.residual[t] = residual
    convergence.gap[t] = gap

    least = convergence.least_objective[t]
    has_gained = objective < least - _OBJECTIVE_GAIN * abs(objective)
    convergence.least_objective[t] = min(least, objective)
    failures = count_stalls(convergence.stalls, t, residual, has_gained)
    if residual <= convergence.tol:
        convergence.stop[t] = CONVERGED
    elif failures > _MOST_STALLS:
        convergence.stop[t] = STALLED


@jitable
def running_targets(convergence: ConvergenceState) -> Integers:
    """Return the targets that have neither converged nor stalled."""
    return np.flatnonzero(convergence.stop == RUNNING)


@jitable
def worst_residual(convergence: ConvergenceState) -> float:
    """Return the largest residual of the targets' last checks. It is infinite before the first."""
    return float(convergence.residual.max())


@jitable
def final_result(convergence: ConvergenceState, X: CenteredRows, stop: int, epochs: int) -> Result:
    """Return the models of the last checks, with intercepts for the rows as they were given.

    `stop` is the reason to report if any target is still running.
    """
    if len(running_targets(convergence)) == 0:
        stop = int(convergence.stop.max())  # STALLED if any has stalled, and otherwise CONVERGED.
    intercept = convergence.b - dots(convergence.w, X.centre.reshape(1, X.rows.width))
    residual = worst_residual(convergence)
    gap = float(convergence.gap.sum())
    return new_result(convergence.w, stop, epochs, residual, intercept=intercept, gap=gap)


# Checks for the solvers that work on the weights, and so must find a dual point to compare with.


@jitable(cache=True)
def check_primal(
    convergence: ConvergenceState,
    X: CenteredRows,
    loss: Loss,
    problem: Problem,
    targets: Integers,
    w: Doubles,
    b: Doubles,
    f: Doubles,
    c: Doubles,
    parallel: bool,
) -> None:
    """Record the relative duality gap between the models (w, b) and the dual coefficients c.

    f holds the predictions X w. Each array has a row, or an entry, for each of `targets`. With an
    intercept, c is changed in place so that each of its rows sums to zero.
    """
    y = problem.y
    C = problem.C
    if problem.fit_intercept:
        for k, t in enumerate(targets):
            balance(box_of(loss, y[t], C), c[k])
    difference = w - weights_of(X, lazy_weights_of(X, c, parallel))
    norms = dots(w, w)
    distances = dots(difference, difference)
    for k, t in enumerate(targets):
        gap, primal = two_point_gap(loss, y[t], C, c[k], f[k], b[k], norms[k], distances[k])
        record_check(convergence, t, w[k], b[k], relative(gap, primal), gap, primal)


@jitable
def slopes_at(loss: Loss, problem: Problem, targets: Integers, f: Doubles, b: Doubles) -> Doubles:
    """Return the slope of each row's term at f, and overwrite b with the best intercepts there.

    f has a row, and b an entry, for each of `targets`.
    """
    slopes = np.empty(f.shape)
    for k, t in enumerate(targets):
        if problem.fit_intercept:
            b[k] = best_intercept(loss, problem.y[t], problem.C, f[k], b[k])
        loss_slopes(loss, problem.y[t], problem.C, f[k], b[k], slopes[k])
    return slopes


@jitable(cache=True)
def check_smooth(
    convergence: ConvergenceState,
    X: CenteredRows,
    loss: Loss,
    problem: Problem,
    targets: Integers,
    w: Doubles,
    b: Doubles,
    parallel: bool,
) -> None:
    """Record the relative duality gap of the weights w, for a smooth loss.

    w and b have a row, or an entry, for each of `targets`. Each model gets the best intercept for
    its weights, for which b is the first guess. Its dual point is minus the slopes of its losses.
    """
    f = predictions(X, w, parallel)
    best_b = b.copy()
    slopes = slopes_at(loss, problem, targets, f, best_b)
    check_primal(convergence, X, loss, problem, targets, w, best_b, f, -slopes, parallel)


@jitable
def require_smooth(curvature: float, solver: str) -> None:
    """Refuse a loss with a kink, at which the named solver could stop for good."""
    if not curvature < math.inf:
        template = "loss must have a finite smoothness for {}. Linear SDCA and SGD take any loss."
        raise InputError(template, solver)
