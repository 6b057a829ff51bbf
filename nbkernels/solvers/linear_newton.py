"""Linear models by Newton's method, whose number of steps hardly grows as lam falls.

Minimise  L(z) + |w|^2 / 2,  where z = X w + b, and L is the sum of the loss terms (`_terms`).

An iterate x holds w and then b, in a row for each output. With X1 = [X, 1], and H as the Hessian of
L, the objective has the gradient g = X1' slopes + (w, 0) and the Hessian X1' H X1 + (I, 0).

Step: solve for Newton's step, and search along it. With few columns the Hessian is formed and
factored, and with many CG solves roughly (Lin, Weng and Keerthi, 2008): see `_linear_hessian`.

A loss with a kink has no Hessian. So each kink is rounded off about the current dual variables,
which move to the rounded problem's own whenever that is nearly solved, while the rounding shrinks.
That is the semismooth Newton augmented Lagrangian method (Yan and Li, 2020).

Stop: as in `linear_sdca`, on freshly computed predictions, with minus the slopes as the dual point.

Cost: two passes over X a step; and the squares of the rows' lengths plus d^3 / 3, or two passes for
each iteration of CG. A smooth loss takes about ten steps, and one with a kink about fifty.
"""

import math
from typing import NamedTuple

import numpy as np

from nbkernels._compile import jitable, njit
from nbkernels._inputs import Doubles
from nbkernels._iteration import (
    CONVERGED,
    RUNNING,
    STALLED,
    Control,
    Result,
    count_stalls,
    new_result,
    new_stall_counter,
)
from nbkernels.linalg.vectors import combine, dots
from nbkernels.losses.base import Loss
from nbkernels.solvers._centered_rows import (
    CenteredRows,
    Source,
    centred,
    predictions_on,
)
from nbkernels.solvers._dual import box_of, has_box, kkt_violation
from nbkernels.solvers._handover import NEWTON
from nbkernels.solvers._linear_hessian import gradient, scores_of, solve_hessian
from nbkernels.solvers._problem import Problem, best_intercept, typical_curvature
from nbkernels.solvers._terms import (
    Line,
    RowTerms,
    Terms,
    inner,
    line_search,
    smooth_terms,
)
from nbkernels.solvers.duality import relative
from nbkernels.solvers.multinomial import multinomial_terms

_LONGEST_STEP = 16.0  # Far from the optimum, a loss with exponential tails needs long steps.

_SOLVED_SHARE = 0.3  # Of `_dual_move`'s cost. A step that gains less ends a rounded problem.
_SOFTNESS_DECAY = 0.4  # A faster one makes fewer problems, which each take many more steps.
_LEAST_SOFTNESS = 0.25  # Times tol. No violation of the optimality conditions can then exceed tol.

_REFRESH = 0.05  # The objective is computed again after a step that gains this share of it.
_STALL_GAIN = 0.9  # A step improves on the best if its gradient is below this share of that one,
_LEAST_GAIN = 1e-14  # or if it lowers the objective by this share, which is more than rounding.
_MOST_STALLS = 8


# The step


class _Point(NamedTuple):
    """An iterate, with its predictions, and the slopes and the gradient there."""

    x: Doubles
    z: Doubles
    slopes: Doubles
    g: Doubles


@jitable
def _point_at(
    X: CenteredRows, terms: Terms, x: Doubles, z: Doubles, fit_intercept: bool, parallel: bool
) -> _Point:
    slopes = terms.slopes(z)
    return _Point(x, z, slopes, gradient(X, slopes, x, fit_intercept, parallel))


@jitable
def _fresh_point(
    X: CenteredRows, terms: Terms, x: Doubles, fit_intercept: bool, parallel: bool
) -> _Point:
    z = scores_of(X, x, parallel)
    return _point_at(X, terms, x, z, fit_intercept, parallel)


@jitable
def _squared_norm(x: Doubles) -> float:
    """Return |w|^2."""
    w = x[:, :-1].copy()
    return inner(w, w)


@jitable
def _primal(terms: Terms, point: _Point) -> float:
    return terms.value(point.z) + _squared_norm(point.x) / 2


@jitable
def _step(
    X: CenteredRows, terms: Terms, point: _Point, fit_intercept: bool, control: Control
) -> tuple[_Point, float]:
    """Return the point after one step, and the gain that Newton's model promised for it."""
    H = terms.hessian(point.z, point.slopes)
    most_curvature = terms.smoothness() * terms.C.max()
    dx = solve_hessian(X, H, -point.g, most_curvature, fit_intercept, control)
    dz = scores_of(X, dx, control.parallel)
    linear = inner(point.x[:, :-1].copy(), dx[:, :-1].copy())
    line = Line(point.z, dz, linear, quadratic=_squared_norm(dx))
    t, z, slopes = line_search(terms, line, point.slopes, _LONGEST_STEP, slack=0.0)
    x = point.x.copy()
    combine(1.0, x, t, dx)
    g = gradient(X, slopes, x, fit_intercept, control.parallel)
    gain = -inner(point.g, dx) / 2 if t > 0 else 0.0
    return _Point(x, z, slopes, g), gain


# The certificate


class _Certificate(NamedTuple):
    """How far a point is from the optimum."""

    c: Doubles  # The dual point.
    primal: float
    gap: float
    distance: float  # |w - X' c|^2, of which half is part of the gap.


@jitable
def _certify(
    X: CenteredRows, terms: Terms, point: _Point, fit_intercept: bool, parallel: bool
) -> _Certificate:
    """Find the duality gap of a point whose predictions are fresh."""
    c = -point.slopes
    if fit_intercept:
        terms.balance(c)
    distance = _squared_norm(gradient(X, -c, point.x, fit_intercept, parallel))
    gap = terms.slack(c, point.z) + distance / 2
    return _Certificate(c, _primal(terms, point), gap, distance)


@jitable
def _result(x: Doubles, stop: int, steps: int, residual: float, gap: float) -> Result:
    return new_result(x[:, :-1].copy(), stop, steps, residual, intercept=x[:, -1].copy(), gap=gap)


# The loops


@jitable(cache=True)
def linear_newton(
    X: CenteredRows, terms: Terms, x: Doubles, fit_intercept: bool, control: Control
) -> Result:
    """Solve for smooth terms, from x. The intercepts are those for the centred rows."""
    parallel = control.parallel
    point = _fresh_point(X, terms, x, fit_intercept, parallel)
    primal = _primal(terms, point)
    stalls = new_stall_counter(1, _STALL_GAIN)
    steps = 0
    stop = RUNNING
    while True:
        # This is the gap, but for the intercept's part and the rounding that z has gathered.
        estimate = relative(_squared_norm(point.g) / 2, primal)
        if estimate <= control.tol or stop != RUNNING:
            point = _fresh_point(X, terms, point.x, fit_intercept, parallel)
            certificate = _certify(X, terms, point, fit_intercept, parallel)
            primal = certificate.primal
            estimate = relative(certificate.gap, primal)
            if estimate <= control.tol:
                stop = CONVERGED
            if stop != RUNNING:
                return _result(point.x, stop, steps, estimate, certificate.gap)

        point, gain = _step(X, terms, point, fit_intercept, control)
        if gain > _REFRESH * abs(primal):
            primal = _primal(terms, point)
        steps += 1
        stop = control.after_iteration(steps, estimate)
        failures = count_stalls(stalls, 0, estimate, has_gained=gain > _LEAST_GAIN * abs(primal))
        if stop == RUNNING and failures > _MOST_STALLS:
            stop = STALLED


@njit
def _dual_move(terms: RowTerms, slopes: Doubles) -> tuple[Doubles, float, float]:
    """Return the rounded problem's dual variables, and two measures of their move from the anchors.

    Those are the most by which a prediction misses its kink, and the move's cost in the dual.
    """
    duals = np.zeros(slopes.shape)
    violation = 0.0
    cost = 0.0
    for i, C in enumerate(terms.C):
        duals[0, i] = -slopes[0, i] / C if C > 0 else 0.0
        move = duals[0, i] - terms.anchors[0, i]
        violation = max(violation, terms.softness * abs(move))
        cost += C * terms.softness * move * move / 2
    return duals, violation, cost


@jitable
def _kinked_residual(terms: RowTerms, point: _Point, certificate: _Certificate) -> float:
    """What `linear_sdca` compares with tol. For a box, w must also be close to X' c."""
    if not has_box(terms.loss):
        return relative(certificate.gap, certificate.primal)
    box = box_of(terms.loss, terms.y[0], terms.C)
    violation, _ = kkt_violation(box, certificate.c[0], point.z[0], False)
    return max(violation, math.sqrt(relative(certificate.distance / 2, certificate.primal)))


@jitable(cache=True)
def augmented_lagrangian(
    X: CenteredRows,
    loss: Loss,
    y: Doubles,
    C: Doubles,
    x: Doubles,
    fit_intercept: bool,
    control: Control,
) -> Result:
    """Solve for a loss with a kink, and the one row of y, from x."""
    parallel = control.parallel
    first_softness = 1 / typical_curvature(loss, y, C, x[:, -1].copy())
    least_softness = _LEAST_SOFTNESS * control.tol * (1.0 if has_box(loss) else first_softness)
    terms = RowTerms(y, C, loss, np.zeros(y.shape), first_softness)
    point = _fresh_point(X, terms, x, fit_intercept, parallel)
    stalls = new_stall_counter(1, _STALL_GAIN)
    steps = 0
    while True:
        point, gain = _step(X, terms, point, fit_intercept, control)
        duals, violation, cost = _dual_move(terms, point.slopes)
        steps += 1
        stop = control.after_iteration(steps, violation)
        is_solved = gain <= _SOLVED_SHARE * cost
        is_close = violation <= control.tol or terms.softness <= least_softness
        if is_close or stop != RUNNING:
            point = _fresh_point(X, terms, point.x, fit_intercept, parallel)
            certificate = _certify(X, terms, point, fit_intercept, parallel)
            residual = _kinked_residual(terms, point, certificate)
            has_gained = gain > _LEAST_GAIN * certificate.primal
            if residual <= control.tol:
                stop = CONVERGED
            elif stop == RUNNING and count_stalls(stalls, 0, residual, has_gained) > _MOST_STALLS:
                stop = STALLED
            if stop != RUNNING:
                return _result(point.x, stop, steps, residual, certificate.gap)
            is_solved = is_solved and not (has_box(loss) and violation <= control.tol)

        if is_solved:
            softness = max(_SOFTNESS_DECAY * terms.softness, least_softness)
            terms = RowTerms(y, C, loss, duals, softness)
            point = _point_at(X, terms, point.x, point.z, fit_intercept, parallel)


@jitable
def newton_for_loss(
    X: CenteredRows,
    loss: Loss,
    y: Doubles,
    C: Doubles,
    w: Doubles,
    fit_intercept: bool,
    control: Control,
) -> Result:
    """Solve for any loss and the one row of y, from the weights w unless zeros are better."""
    terms = smooth_terms(loss, y, C)
    x = np.zeros((1, X.rows.width + 1))
    if fit_intercept:
        x[0, -1] = best_intercept(loss, y[0], C, np.zeros(len(C)), 0.0)
    if w.any():
        f = predictions_on(X, np.arange(len(C)), w, control.parallel)
        b = best_intercept(loss, y[0], C, f[0], x[0, -1]) if fit_intercept else 0.0
        if terms.value(f + b) + inner(w, w) / 2 < terms.value(np.full(y.shape, x[0, -1])):
            x = np.concatenate((w, np.full((1, 1), b)), axis=1)
    if terms.smoothness() < math.inf:
        return linear_newton(X, terms, x, fit_intercept, control)
    return augmented_lagrangian(X, loss, y, C, x, fit_intercept, control)


@jitable
def fit_multinomial(
    rows: Source, problem: Problem, control: Control, start: Doubles
) -> tuple[Result, str]:
    """Solve multinomial logistic regression, given a target of -1 and +1 for each class.

    `start` has a row of weights for each class, or no rows. Returns the result and its method.
    """
    X = centred(rows, problem.C, problem.fit_intercept, control.parallel)
    terms, b = multinomial_terms(problem)
    w = start - start.sum(axis=0) / len(start) if len(start) else np.zeros((len(b), rows.width))
    x = np.concatenate((w, b.reshape(-1, 1)), axis=1)
    result = linear_newton(X, terms, x, problem.fit_intercept, control)
    np.subtract(result.intercept, dots(result.x, X.centre.reshape(1, -1)), result.intercept)
    return result, NEWTON
