"""Which of a linear solver's targets have converged or stalled, from checks of each."""

import math
from typing import NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Monitor,
    observe,
    share_done,
)
from nbkernels.linalg.vectors import dots
from nbkernels.losses.base import Loss
from nbkernels.solvers._design import (
    Design,
)
from nbkernels.solvers._dual import balance, box_of
from nbkernels.solvers._problem import Problem, Solved, best_intercept, loss_slopes
from nbkernels.solvers._tallies import predictions, tallies_of, weights_of
from nbkernels.solvers.duality import relative, two_point_gap

_STALL_CHECKS = 8  # Checks in a row that may improve neither the measure nor the objective.


class Verdicts(NamedTuple):
    """For each target, the model at its last check, and what that found."""

    tol: float
    w: Doubles
    b: Doubles
    measure: Doubles
    gap: Doubles
    best: Doubles  # The least measure, and the least objective.
    failures: Integers
    stop: Integers


@jitable
def new_verdicts(X: Design, targets: int, tol: float) -> Verdicts:
    """Before any check."""
    w, b = np.zeros((targets, X.rows.width)), np.zeros(targets)
    measure, gap = np.full(targets, math.inf), np.full(targets, math.inf)
    best, failures = np.full((targets, 2), math.inf), np.zeros(targets, np.int64)
    return Verdicts(tol, w, b, measure, gap, best, failures, np.full(targets, RUNNING))


@jit
def judge(
    verdicts: Verdicts, t: int, w: Doubles, b: float, measure: float, gap: float, objective: float
) -> None:
    """Note a check of target t. `objective` is whatever the solver lowers."""
    for k in range(len(w)):
        verdicts.w[t, k] = w[k]
    verdicts.b[t], verdicts.measure[t], verdicts.gap[t] = b, measure, gap
    best = verdicts.best[t]
    improved = measure < 0.99 * best[0] or objective < best[1] - 1e-14 * abs(objective)
    verdicts.failures[t] = 0 if improved else verdicts.failures[t] + 1
    best[0], best[1] = min(best[0], measure), min(best[1], objective)
    if measure <= verdicts.tol:
        verdicts.stop[t] = CONVERGED
    elif verdicts.failures[t] > _STALL_CHECKS:
        verdicts.stop[t] = STALLED


@jitable
def running(verdicts: Verdicts) -> Integers:
    """The targets that are not settled."""
    return np.flatnonzero(verdicts.stop == RUNNING)


@jitable
def after_epoch(verdicts: Verdicts, epochs: int, max_iter: int, monitor: Monitor | None) -> int:
    """Show progress, and give the code of a reason to stop, or `RUNNING`."""
    worst = float(verdicts.measure.max())
    stop = observe(monitor, "iterating", epochs, worst, share_done(worst, verdicts.tol))
    return ITERATION_LIMIT if stop == RUNNING and epochs >= max_iter else stop


@jitable
def conclusion(verdicts: Verdicts, X: Design, stop: int, epochs: int) -> Solved:
    """The models on the original rows. `stop` is what cut short any target still running."""
    ending = stop if len(running(verdicts)) else int(verdicts.stop.max())
    intercept = verdicts.b - dots(verdicts.w, X.centre.reshape(1, X.rows.width))
    worst, gap = float(verdicts.measure.max()), float(verdicts.gap.sum())
    return Solved(verdicts.w, intercept, ending, epochs, worst, gap)


@shared
def judge_primal(
    verdicts: Verdicts,
    X: Design,
    loss: Loss,
    problem: Problem,
    targets: Integers,
    w: Doubles,
    b: Doubles,
    f: Doubles,
    a: Doubles,
    parallel: bool,
) -> None:
    """Check these targets' weights, whose predictions are f + b, against the dual points a."""
    y, C = problem.y, problem.C
    for k in range(len(targets) if problem.fit_intercept else 0):
        balance(box_of(loss, y[targets[k]], C), a[k])
    apart = w - weights_of(X, tallies_of(X, a, parallel))
    norms, distances = dots(w, w), dots(apart, apart)
    for k, t in enumerate(targets):
        gap, primal = two_point_gap(loss, y[t], C, a[k], f[k], b[k], norms[k], distances[k])
        judge(verdicts, t, w[k], b[k], relative(gap, primal), gap, primal)


@shared
def judge_smooth(
    verdicts: Verdicts,
    X: Design,
    loss: Loss,
    problem: Problem,
    targets: Integers,
    w: Doubles,
    b: Doubles,
    parallel: bool,
) -> None:
    """`judge_primal` with the best intercepts near b, against the dual that the slopes give."""
    f = predictions(X, w, parallel)
    a, best = np.empty(f.shape), b.copy()
    for k, t in enumerate(targets):
        if problem.fit_intercept:
            best[k] = best_intercept(loss, problem.y[t], problem.C, f[k], b[k])
        loss_slopes(loss, problem.y[t], problem.C, f[k], best[k], a[k])
    judge_primal(verdicts, X, loss, problem, targets, w, best, f, -a, parallel)


@jitable
def require_smooth(loss: Loss, solver: str) -> None:
    """Refuse a loss with a kink, at which the solver could stop for good."""
    if not loss.smoothness < math.inf:
        template = "loss must have a finite smoothness for {}. Linear SDCA and SGD take any loss."
        raise InputError(template, solver)
