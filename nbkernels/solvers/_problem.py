"""The `Problem` that every solver for a `Loss` is given, and the `Fit` that its core returns.

Minimise  sum_i C_i loss(y_i, f(x_i) + b) + |f|^2 / 2,  where C = weight / lam.

That is the user's objective divided by lam. b is the intercept, which has no penalty. Solvers hold
several targets as the rows of an array.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels import losses, models, solvers
from nbkernels._compile import InputError, by_type, is_a, jitable, njit
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    check_positive,
    nan_coefficients,
    one_for_each_target,
    sample_weights,
    stacked,
    unchecked_shape,
    unstacked,
)
from nbkernels._iteration import Report, Result, failed_report, new_report
from nbkernels.linalg.vectors import gathered
from nbkernels.losses.base import Loss, check_targets, takes_counts

# The range of the largest C. Solvers square it, which must neither underflow nor overflow.
LEAST_COST = 1e-150
MOST_COST = 1e150

# The search for an intercept. Its strides start short, since the guess is usually close, and grow
# fast, since y may have any scale.
_FIRST_STRIDE = 0.01
_STRIDE_GROWTH = 8
_SLOPE_GAIN = 1e-8  # It ends at this share of the first slope;
_LEAST_BRACKET = 1e-12  # or, at a kink, once the bracket is this share of the intercept;
_MOST_EVALUATIONS = 200  # or after this many, as when the losses have no minimum.


# The problem


class Problem(NamedTuple):
    """The checked targets, weights and penalty."""

    y: Doubles  # A row for each target, and a column for each row of X.
    C: Doubles  # weight / lam, for each row of X.
    lam: float
    fit_intercept: bool


@njit
def _has_sign(y: Doubles, C: Doubles, sign: float) -> bool:
    """Whether y has this sign in some row that has a weight."""
    is_found = False
    for i in range(len(y)):
        is_found |= C[i] > 0 and sign * y[i] > 0
    return is_found


@jitable
def costs(weights: Doubles, lam: float) -> Doubles:
    """Return C = weights / lam, after checking lam and the size of C."""
    penalty = check_positive(lam, "lam")
    if not LEAST_COST < float(weights.max()) / penalty < MOST_COST:
        raise InputError("sample_weight / lam must lie between 1e-150 and 1e150")
    return weights / penalty


@jitable
def batch_problem(
    targets: Floats, loss: Loss, lam: float, fit_intercept: bool, sample_weight: Any
) -> Problem:
    """Check the arguments and make the problem, for a batch of rows that may lack a class."""
    y = stacked(targets)
    for row in y:
        check_targets(loss, row)
    C = costs(sample_weights(sample_weight, len(targets)), lam)
    return Problem(y, C, float(lam), bool(fit_intercept))


@jitable
def checked_problem(
    targets: Floats, loss: Loss, lam: float, fit_intercept: bool, sample_weight: Any
) -> Problem:
    """`batch_problem`, which also refuses one class alone: its intercept could be infinite."""
    problem = batch_problem(targets, loss, lam, fit_intercept, sample_weight)
    if not fit_intercept:
        return problem
    C = problem.C
    for row in problem.y:
        if loss.classifies and not (_has_sign(row, C, 1.0) and _has_sign(row, C, -1.0)):
            raise InputError("y has only one class among the rows with a weight")
        if takes_counts(loss) and not _has_sign(row, C, 1.0):
            raise InputError("y has no count above 0 among the rows with a weight")
    return problem


@jitable
def weighted_rows(problem: Problem) -> tuple[Integers, Problem]:
    """Return the rows that have a weight, and the problem on them alone."""
    rows = np.flatnonzero(problem.C)
    y = gathered(problem.y, rows)
    return rows, Problem(y, problem.C[rows], problem.lam, problem.fit_intercept)


# Slopes, intercepts and curvature


@njit
def loss_slopes(loss: Loss, y: Doubles, C: Doubles, f: Doubles, b: float, out: Doubles) -> None:
    """Write the slope of each row's term at f + b to `out`. Their negatives are a dual point."""
    for i in range(len(out)):
        out[i] = C[i] * loss.derivative(y[i], f[i] + b)


@jitable
def _total_slope(loss: Loss, y: Doubles, C: Doubles, f: Doubles, b: float) -> float:
    """The derivative of the weighted losses in the intercept b."""
    total = 0.0
    for i in range(len(y)):
        total += C[i] * loss.derivative(y[i], f[i] + b)
    return total


@njit
def best_intercept(loss: Loss, y: Doubles, C: Doubles, f: Doubles, guess: float) -> float:
    """Return the b that minimises the losses at f + b, as a root of their slope.

    It strides downhill from the guess until the slope changes sign. The Illinois method, a regula
    falsi that halves the slope at an end which has not moved, then narrows that bracket.
    """
    near = guess  # The newest point.
    near_slope = _total_slope(loss, y, C, f, guess)
    far = near  # The other end of the bracket, once there is one.
    far_slope = near_slope
    goal = _SLOPE_GAIN * abs(near_slope)
    stride = _FIRST_STRIDE
    for _ in range(_MOST_EVALUATIONS):
        if not abs(near_slope) > goal:
            break
        is_bracketed = (near_slope > 0) != (far_slope > 0)
        if is_bracketed:
            new = near + (far - near) * near_slope / (near_slope - far_slope)
            if abs(far - near) <= _LEAST_BRACKET * abs(near) or new == near:
                break
        else:
            new = near - math.copysign(stride, near_slope)
            stride *= _STRIDE_GROWTH
        slope = _total_slope(loss, y, C, f, new)
        if (slope > 0) != (near_slope > 0):
            far = near
            far_slope = near_slope
        elif is_bracketed:
            far_slope /= 2
        near = new
        near_slope = slope
    return near


@jitable
def best_constants(loss: Loss, problem: Problem) -> Doubles:
    """Return each target's best intercept for f = 0; or zeros, if the problem has no intercept."""
    b = np.zeros(len(problem.y))
    if problem.fit_intercept:
        f = np.zeros(len(problem.C))
        for t in range(len(b)):
            b[t] = best_intercept(loss, problem.y[t], problem.C, f, 0.0)
    return b


@by_type
def greatest_curvature(loss: Any, y: Doubles) -> Callable[..., float]:
    """Return the loss's largest second derivative near a fit to y. It is infinite at a kink.

    The Poisson loss's is the expected count, which has no bound, but seldom exceeds every y.
    """
    if is_a(loss, losses.Poisson):
        return lambda loss, y: max(float(y.max()), 1.0)
    return lambda loss, y: loss.smoothness


@njit(hot=False)
def typical_curvature(loss: Loss, y: Doubles, C: Doubles, b: Doubles) -> float:
    """A curvature of the loss from which to choose a step size. For a smooth loss, its largest.

    A loss with a kink has none, so this is its mean slope at the constants b over their mean
    distance from y. For a loss that classifies, both are taken to be 1.
    """
    curvature = greatest_curvature(loss, y)
    if curvature < math.inf:
        return curvature
    if loss.classifies:
        return 1.0
    slopes = 0.0
    distances = 0.0
    for t in range(len(y)):
        for i in range(len(C)):
            slopes += C[i] * abs(loss.derivative(y[t, i], b[t]))
            distances += C[i] * abs(y[t, i] - b[t])
    return slopes / distances if slopes > 0 and distances > 0 else 1.0


# The result


class Fit(NamedTuple):
    """What the core of a solver for a `Loss` returns, such as `solve_sdca`.

    Attributes:
        coef: The coefficients: one for each row of X from a kernel solver, and one for each column
            from a linear one. If y has several columns, so has this.
        intercept: A number; or a vector, with an entry for each column of y.
        converged: Whether the solver reached its tolerance.
        gap: The primal objective less the dual, summed over the columns of y.
        report: How the solver ended.
    """

    coef: Doubles
    intercept: Any
    converged: bool
    gap: float
    report: Report


@jitable
def as_fit(coef: Doubles, result: Result, targets: Floats, lam: float, method: str) -> Fit:
    """Turn a solver's result into a `Fit`, in the shape of the user's targets.

    `coef` has a row for each target, and takes the place of `result.x`.
    """
    report = new_report(result.stop, result.iterations, result.residual, method)
    return Fit(
        coef=unstacked(coef, targets, np.float64),
        intercept=one_for_each_target(result.intercept, targets),
        converged=report.converged,
        gap=lam * result.gap,
        report=report,
    )


@jitable
def _failed_fit(reason: str, count: int, y: Floats) -> Fit:
    coef, intercept = nan_coefficients(count, y)
    return Fit(coef, intercept, converged=False, gap=math.nan, report=failed_report(reason))


@jitable
def failed_kernel_fit(reason: str, X: Any, y: Floats) -> Fit:
    """What a kernel core returns for an error inside `prange`: a NaN for each row of X."""
    return _failed_fit(reason, unchecked_shape(X)[0], y)


@jitable
def failed_linear_fit(reason: str, X: Any, y: Floats) -> Fit:
    """What a linear core returns for an error inside `prange`: a NaN for each column of X."""
    return _failed_fit(reason, unchecked_shape(X)[1], y)


def failed_kernel_model(reason: str, X: Any, y: Floats, kernel: Any, loss: Loss | str) -> Any:
    """What the `fit_*` function of a kernel solver returns for an error inside `prange`."""
    return models.failed_kernel_model(reason, X, y, kernel, loss_if_named(loss))


def failed_linear_model(reason: str, X: Any, y: Floats, features: Any, loss: Loss | str) -> Any:
    """What the `fit_*` function of a linear solver returns for an error inside `prange`."""
    return models.failed_linear_model(reason, X, y, features, loss_if_named(loss), labels=y)


def loss_if_named(loss: Any) -> Any:
    """Look a name up. Unlike `named_loss`, this lets the example of a loss's Numba type pass."""
    return solvers.named_loss(loss) if isinstance(loss, str) else loss
