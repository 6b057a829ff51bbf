"""What every solver for a `Loss` is given, checked, and what it gives back.

Solvers hold several targets as the rows of an array, and minimise the objective over lam:
sum_i C_i loss(y_i, f(x_i) + b) + |f|^2 / 2, where C = w / lam.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles, Floats, Integers, stacked, unstacked
from nbkernels._inputs.parameters import positive
from nbkernels._inputs.rows import unchecked_shape
from nbkernels._inputs.targets import missing_coefficients, one_for_each_target, sample_weights
from nbkernels.linalg.report import Report, failed_report, new_report
from nbkernels.linalg.vectors import gathered
from nbkernels.losses.base import Loss, check_targets

_MOST_EVALUATIONS = 200


class Problem(NamedTuple):
    """A row of y for each target, and C for each column."""

    y: Doubles
    C: Doubles
    lam: float
    fit_intercept: bool


@jit
def _has_one_class(y: Doubles, C: Doubles) -> bool:
    above = below = False
    for i in range(len(y)):
        above, below = above or (C[i] > 0 and y[i] > 0), below or (C[i] > 0 and y[i] < 0)
    return not (above and below)


@jitable
def costs(weights: Doubles, lam: float) -> Doubles:
    """C, if its squares are within the range of a float."""
    penalty = positive(lam, "lam")
    if not 1e-150 < float(weights.max()) / penalty < 1e150:
        raise InputError("sample_weight / lam must lie between 1e-150 and 1e150")
    return weights / penalty


@jitable
def partial_problem(
    targets: Floats, loss: Loss, lam: float, fit_intercept: bool, sample_weight: Any
) -> Problem:
    """The problem for some of the rows, which may lack a class."""
    y = stacked(targets)
    for row in y:
        check_targets(loss, row)
    C = costs(sample_weights(sample_weight, len(targets)), lam)
    return Problem(y, C, float(lam), bool(fit_intercept))


@jitable
def checked_problem(
    targets: Floats, loss: Loss, lam: float, fit_intercept: bool, sample_weight: Any
) -> Problem:
    """The problem, if it has a solution."""
    problem = partial_problem(targets, loss, lam, fit_intercept, sample_weight)
    for row in problem.y:
        if loss.classifies and fit_intercept and _has_one_class(row, problem.C):
            raise InputError("y has only one class among the rows with a weight")
    return problem


@jitable
def weighed_rows(problem: Problem) -> tuple[Integers, Problem]:
    """The rows that have a weight, and the problem on them alone."""
    rows = np.flatnonzero(problem.C)
    return rows, Problem(
        gathered(problem.y, rows), problem.C[rows], problem.lam, problem.fit_intercept
    )


@jit
def loss_slopes(loss: Loss, y: Doubles, C: Doubles, f: Doubles, b: float, out: Doubles) -> None:
    """Write the slope of each row's term at f + b. Minus these are a feasible dual point."""
    for i in range(len(out)):
        out[i] = C[i] * loss.derivative(y[i], f[i] + b)


@jitable
def _slope(loss: Loss, y: Doubles, C: Doubles, f: Doubles, b: float) -> float:
    total = 0.0
    for i in range(len(y)):
        total += C[i] * loss.derivative(y[i], f[i] + b)
    return total


@jit
def best_intercept(loss: Loss, y: Doubles, C: Doubles, f: Doubles, guess: float) -> float:
    """The b that minimises the losses at f + b: a root of their slope, by the Illinois method."""
    near, near_slope = guess, _slope(loss, y, C, f, guess)
    far, far_slope, stride, enough = near, near_slope, 0.01, 1e-8 * abs(near_slope)
    for _ in range(_MOST_EVALUATIONS):
        if not abs(near_slope) > enough:
            break
        bracketed = (near_slope > 0) != (far_slope > 0)
        if bracketed:
            new = near + (far - near) * near_slope / (near_slope - far_slope)
            if abs(far - near) <= 1e-12 * abs(near) or new == near:
                break
        else:
            new, stride = near - math.copysign(stride, near_slope), 8 * stride
        slope = _slope(loss, y, C, f, new)
        if (slope > 0) != (near_slope > 0):
            far, far_slope = near, near_slope
        elif bracketed:
            far_slope /= 2
        near, near_slope = new, slope
    return near


@jitable
def best_constants(loss: Loss, problem: Problem) -> Doubles:
    """For each target, the intercept of the model that has nothing else."""
    b, f = np.zeros(len(problem.y)), np.zeros(len(problem.C))
    for t in range(len(b) if problem.fit_intercept else 0):
        b[t] = best_intercept(loss, problem.y[t], problem.C, f, 0.0)
    return b


@jit
def typical_curvature(loss: Loss, y: Doubles, C: Doubles, b: Doubles) -> float:
    """The smoothness of the loss; for one with a kink, its slope at b over the distance to y."""
    if loss.smoothness < math.inf:
        return loss.smoothness
    slopes = distances = 0.0
    for t in range(len(y)):
        for i in range(len(C)):
            slopes += C[i] * abs(loss.derivative(y[t, i], b[t]))
            distances += C[i] * abs(y[t, i] - b[t])
    return slopes / distances if slopes > 0 and distances > 0 and not loss.classifies else 1.0


class Solved(NamedTuple):
    """How a solver's loop ended. `measure` is what it compared with tol; `gap` is over lam."""

    coef: Doubles
    intercept: Doubles
    stop: int
    iterations: int
    measure: float
    gap: float


class Fit(NamedTuple):
    """What a core returns.

    `coef` has a column, and `intercept` an entry, for each column of y; if y is one vector, they
    are a vector and a number. `gap` is the primal objective less the dual, summed over the columns.
    """

    coef: Doubles
    intercept: Any
    converged: bool
    gap: float
    report: Report


@jitable
def as_fit(coef: Doubles, solved: Solved, targets: Floats, lam: float, method: str) -> Fit:
    """The result, with these as its coefficients, shaped after the targets."""
    report = new_report(solved.stop, solved.iterations, solved.measure, method)
    intercept = one_for_each_target(solved.intercept, targets)
    return Fit(
        unstacked(coef, targets, np.float64), intercept, report.converged, lam * solved.gap, report
    )


@jitable
def _failed_fit(reason: str, count: int, y: Floats) -> Fit:
    coef, intercept = missing_coefficients(count, y)
    return Fit(coef, intercept, False, math.nan, failed_report(reason))


@jitable
def failed_kernel_fit(reason: str, X: Any, y: Floats) -> Fit:
    """What a kernel core gives for an error inside `prange`."""
    return _failed_fit(reason, unchecked_shape(X)[0], y)


@jitable
def failed_linear_fit(reason: str, X: Any, y: Floats) -> Fit:
    """The same for a linear core."""
    return _failed_fit(reason, unchecked_shape(X)[1], y)
