"""Newton-CG for a kernel machine with a smooth loss (Chapelle, 2007).

Minimise  L(z) + c' K c / 2,  where z = K c + b, and L is the sum of the loss terms (`_terms`).

Let g be the gradient of L, and H = A A' its Hessian. At the optimum, r = -g - c is zero; and,
with an intercept b, so is sum(c). Newton's step for those equations is dc = r - H (K dc + db).
Split r into A s, on the rows that A keeps, and r0, on the rest. Then

    dc = r0 + A v,  where  (I + A' K A) v = s - A' (K r0 + db),  and db keeps sum(c) at zero.

Step: solve that by preconditioned CG, only as far as the step's gain deserves, and search along dc.
Rows on which H is nearly zero, as far from a class boundary, are left out of A. So the smaller
lam is, the fewer rows CG works on. The first steps are taken on a low-rank model of K, by
`linear_newton`.

Stop: when the duality gap, on a freshly computed K c, is at most tol times the primal objective.

Cost: five to twenty steps. Each takes two products with K, a low-rank factor of A' K A,
and a few products with that smaller matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from nbkernels._compile import jitable
from nbkernels._inputs import Doubles
from nbkernels._iteration import (
    CONVERGED,
    NO_RESULT,
    RUNNING,
    STALLED,
    Control,
    Result,
    count_stalls,
    new_result,
    new_stall_counter,
)
from nbkernels.linalg.operator import GramOperator
from nbkernels.linalg.vectors import gathered, scattered
from nbkernels.losses.base import Loss
from nbkernels.solvers._factor_rows import factor_rows, leading_features
from nbkernels.solvers._kernel_hessian import intercept_inverse, solve_curved
from nbkernels.solvers._linear_hessian import scores_of
from nbkernels.solvers._problem import Problem, best_constants
from nbkernels.solvers._terms import Line, Terms, inner, line_search, smooth_terms
from nbkernels.solvers.duality import relative
from nbkernels.solvers.linear_newton import linear_newton
from nbkernels.solvers.multinomial import multinomial_terms

# A row is left out of A if its entry on the diagonal of H K is small in two ways.
_FLAT = 0.3  # Beside the 1 that the identity adds there.
_FLAT_SHARE = 0.03  # Beside the mean over the rows.
# CG's residual e leaves at most |e|^2 / 2 of the step's gain. It runs until |e|^2 is below
_GAIN_SHARE = 1e-2  # this share of the gap, and of the last step's gain;
_GOAL_SHARE = 0.1  # but no further than to this share of the gap that is asked for.
_LEAST_GOAL_SHARE = 1e-12
_FLOAT32_MARGIN = 10.0  # Errors in K c are not independent, and should be well within a gap.
_LONGEST_STEP = 2.0  # In the null space of K, a longer step would make r grow.
_MOST_INTERCEPT_STEPS = 20
_TINY = 1e-300

# The low-rank model on which the first steps are taken.
_MODEL_RANK = 1024  # Shared among the outputs.
_ROUGH_MODEL_SHARE = 4  # The model is first solved on this many times fewer features.
_LEAST_MODEL_RANK = 128
_MODEL_TOLERANCE = 0.3  # The gap overrates the distance to the optimum by far, and is enough.
_MOST_MODEL_STEPS = 30
_FIRST_GOAL = 1e-2  # For the first step on K itself, as a share of the objective.

# The path of lam. *Stiffness* is the mean of C K[i, i], times the loss's greatest curvature.
_EASY_STIFFNESS = 1e4
_PATH_RATIO = 10.0
_PATH_TOLERANCE = 0.1
_MOST_PATH_STEPS = 10

_STALL_GAIN = 0.9  # A step improves on the best if its gap is below this share of that one,
_LEAST_GAIN = 1e-12  # or if it lowers the objective by this share, which is more than rounding.
_MOST_STALLS = 5


# The step


class _Point(NamedTuple):
    """An iterate. Arrays have a row for each output."""

    c: Doubles
    f: Doubles  # K c.
    b: Doubles  # As a column.


@jitable
def _is_too_rough(K: GramOperator, c: Doubles, curvature: float, gap: float) -> bool:
    """Whether float32's error in K c could matter beside this gap, given the trace of H."""
    error = _FLOAT32_MARGIN * K.float32_error()
    return curvature * inner(c, c) / len(c) * error * error > gap


@jitable
def _predictions(K: GramOperator, terms: Terms, c: Doubles, z: Doubles, tol: float) -> Doubles:
    """Return K c, in the precision that a relative gap of tol needs near the predictions z."""
    curvature = terms.hessian(z, terms.slopes(z)).diagonal().sum()
    return K.multiply(c, _is_too_rough(K, c, curvature, tol * terms.value(z)))


@jitable
def _direction(
    K: GramOperator,
    terms: Terms,
    point: _Point,
    z: Doubles,
    slopes: Doubles,
    fit_intercept: bool,
    goal: float,
    control: Control,
) -> _Point:
    """Return Newton's step from the point, for the terms as expanded about z, with these slopes.

    CG runs until the square of its residual is below the goal.
    """
    H = terms.hessian(z, slopes)
    curvatures = H.diagonal()
    sizes = curvatures * K.diagonal()
    is_curved = sizes > min(_FLAT, _FLAT_SHARE * sizes.mean())
    active = np.flatnonzero(is_curved.sum(axis=0))
    A = H.on_rows(active)

    # Split r into r0 + A s. With an intercept, r0 also takes on all of the change in sum(c).
    r = -slopes - point.c
    s = gathered(r * is_curved / np.sqrt(H.h + _TINY), active)
    inverse = intercept_inverse(A, fit_intercept)
    excess = (point.c + r).sum(axis=1) - A.spread(s).sum(axis=1)
    s += A.collect(np.ones(s.shape) * (inverse @ excess).reshape(-1, 1))
    r0 = r - scattered(A.spread(s), active, K.size)
    s -= A.collect(gathered(point.f + point.b - z, active))

    b = s.copy()
    if curvatures.sum() * (K.diagonal().max() * np.abs(r0).sum()) ** 2 > goal:  # It bounds A' K r0.
        exact = _is_too_rough(K, r0, curvatures.sum(), goal)
        b -= A.collect(gathered(K.multiply(r0, exact), active))
    dc = r0
    if len(active):
        v = solve_curved(K.restricted(active), A, b, fit_intercept, goal, control)
        dc += scattered(A.spread(v), active, K.size)
        s -= v

    # An error in df stays in f, so it must suit the last gap, and not only this step's goal.
    df = K.multiply(dc, _is_too_rough(K, dc, curvatures.sum(), control.tol * terms.value(z)))
    db = inverse @ A.spread(s - A.collect(gathered(df, active))).sum(axis=1)
    return _Point(dc, df, db.reshape(-1, 1))


@jitable
def _primal(terms: Terms, point: _Point) -> float:
    return terms.value(point.f + point.b) + inner(point.c, point.f) / 2


@jitable
def _moved(point: _Point, t: float, d: _Point) -> _Point:
    return _Point(point.c + t * d.c, point.f + t * d.f, point.b + t * d.b)


@jitable
def _step(
    K: GramOperator, terms: Terms, point: _Point, fit_intercept: bool, goal: float, control: Control
) -> _Point:
    """Return the point after one step, which may fall short of its best by about the goal."""
    z = point.f + point.b
    slopes = terms.slopes(z)
    d = _direction(K, terms, point, z, slopes, fit_intercept, goal, control)
    line = Line(z, d.f + d.b, linear=inner(point.c, d.f), quadratic=inner(d.c, d.f))
    t, _, _ = line_search(terms, line, slopes, _LONGEST_STEP, slack=goal)
    return _moved(point, t, d)


@jitable
def _model_predictions(
    K: GramOperator, terms: Terms, b: Doubles, fit_intercept: bool, control: Control
) -> Doubles:
    """Solve roughly on Nystrom features, from the intercepts b, and return the predictions."""
    rank = max(int(_MODEL_RANK / math.sqrt(len(b))), _LEAST_MODEL_RANK)
    F, _ = factor_rows(K, rank, terms.smoothness(), terms.C, fit_intercept, control)
    rough = control.unwatched().until(_MODEL_TOLERANCE, _MOST_MODEL_STEPS)
    x = np.concatenate((np.zeros((len(b), F.rows.width)), b), axis=1)
    for k in (F.rows.width // _ROUGH_MODEL_SHARE + 1, F.rows.width):
        start = np.concatenate((x[:, : min(k, F.rows.width)], x[:, -1:]), axis=1)
        model = linear_newton(
            leading_features(F, k, control.parallel), terms, start, fit_intercept, rough
        )
        x[:, : model.x.shape[1]] = model.x
        x[:, -1] = model.intercept
    return scores_of(F, x, control.parallel)


@jitable
def _first_point(
    K: GramOperator, terms: Terms, b: Doubles, fit_intercept: bool, control: Control
) -> _Point:
    """Take one whole step about the predictions of a low-rank model.

    The steps far from the optimum then cost no product with K.
    """
    z = _model_predictions(K, terms, b, fit_intercept, control)
    slopes = terms.slopes(z)
    goal = _FIRST_GOAL * abs(terms.value(z)) + _TINY
    c = -slopes
    if fit_intercept:
        terms.balance(c)
    point = _Point(c, _predictions(K, terms, c, z, control.tol), b)
    return _moved(point, 1.0, _direction(K, terms, point, z, slopes, fit_intercept, goal, control))


@jitable
def _best_intercepts(terms: Terms, f: Doubles, b: Doubles) -> Doubles:
    """Return the intercepts that suit the predictions f, by Newton's method from b."""
    for _ in range(_MOST_INTERCEPT_STEPS):
        slopes = terms.slopes(f + b)
        totals = slopes.sum(axis=1)
        if np.abs(totals).sum() <= _LEAST_GAIN * np.abs(slopes).sum():
            break
        db = -(intercept_inverse(terms.hessian(f + b, slopes), True) @ totals).reshape(b.shape)
        line = Line(f + b, db * np.ones(f.shape), linear=0.0, quadratic=0.0)
        t, _, _ = line_search(terms, line, slopes, _LONGEST_STEP, slack=0.0)
        b = b + t * db
    return b


# The duality gap


@jitable
def _dual_point(terms: Terms, point: _Point) -> Doubles:
    """Return the point's coefficients, with minus the slopes on any row that is out of bounds."""
    is_outside = terms.conjugates(point.c) == math.inf
    return np.where(is_outside, -terms.slopes(point.f + point.b), point.c)


@jitable
def _gap_as_model(K: GramOperator, terms: Terms, point: _Point, c: Doubles) -> float:
    """Estimate the gap of a model whose coefficients c differ from the point's on few rows.

    At a small lam, even a slight change in them can spoil the predictions.
    """
    z = point.f + point.b
    for t, changes in enumerate(c - point.c):
        changed = np.flatnonzero(changes)
        if len(changed):
            np.add(z[t], K.multiply_columns(changed, changes[changed], False), z[t])
    return terms.slack(c, z)


# The loop


@jitable(cache=True)
def newton(
    K: GramOperator, terms: Terms, c: Doubles, b: Doubles, fit_intercept: bool, control: Control
) -> Result:
    """Solve from the coefficients c and the intercepts b. The residual is the relative gap."""
    column = b.reshape(len(b), 1).copy()
    if c.any() or control.max_iter == 0:
        f = K.multiply(c, True)
        point = _Point(c, f, _best_intercepts(terms, f, column) if fit_intercept else column)
        iterations = 0
    else:
        point = _first_point(K, terms, column, fit_intercept, control)
        iterations = 1
    primal = _primal(terms, point)
    gain = primal
    stalls = new_stall_counter(1, _STALL_GAIN)
    goal_share = _GOAL_SHARE
    while True:
        c = _dual_point(terms, point)
        gap = terms.slack(c, point.f + point.b)
        stop = control.after_iteration(iterations, relative(gap, primal))
        has_gained = (
            gain > _LEAST_GAIN * abs(primal) or _LEAST_GOAL_SHARE < goal_share < _GOAL_SHARE
        )
        if count_stalls(stalls, 0, gap, has_gained) > _MOST_STALLS and stop == RUNNING:
            stop = STALLED

        # The dual point becomes the model, so that users can check its gap.
        allowed = control.tol * abs(primal)
        if gap <= allowed:  # If the model is not yet as good as the iterate, steps must be finer.
            goal_share *= _GOAL_SHARE
        if stop != RUNNING or (gap <= allowed and _gap_as_model(K, terms, point, c) <= allowed):
            if fit_intercept:
                terms.balance(c)
            fresh = _Point(c, _predictions(K, terms, c, point.f + point.b, control.tol), point.b)
            gap = terms.slack(fresh.c, fresh.f + fresh.b)
            fresh_primal = _primal(terms, fresh)
            if relative(gap, fresh_primal) <= control.tol:
                stop = CONVERGED
            if stop not in (RUNNING, CONVERGED):
                point = _Point(point.c, K.multiply(point.c, True), point.b)
                primal = _primal(terms, point)
            if stop not in (RUNNING, CONVERGED) and primal < fresh_primal:
                # Far from the optimum, the iterate is the better model. The dual bounds it too.
                gap = max(gap + primal - fresh_primal, 0.0)
                stop = CONVERGED if relative(gap, primal) <= control.tol else stop
            else:
                point = fresh
                primal = fresh_primal
            if stop != RUNNING:
                b = point.b[:, 0].copy()
                return new_result(point.c, stop, iterations, relative(gap, primal), b, gap)

        goal = max(_GAIN_SHARE * min(gain, gap), goal_share * allowed, _TINY)
        point = _step(K, terms, point, fit_intercept, goal, control)
        gain = primal - _primal(terms, point)
        primal -= gain
        iterations += 1


@jitable
def _down_a_path(
    K: GramOperator, terms: Terms, c: Doubles, b: Doubles, fit_intercept: bool, control: Control
) -> Result:
    """Do as `newton`. From zero and at a tiny lam, first solve roughly at ever smaller ones."""
    stiffness = terms.smoothness() * (terms.C * K.diagonal()).mean()
    share = 1.0 if c.any() else _EASY_STIFFNESS / stiffness
    steps = 0
    while share * _PATH_RATIO < 1:
        rough = control.until(_PATH_TOLERANCE, min(control.max_iter - steps, _MOST_PATH_STEPS))
        stage = newton(K, terms.scaled(share), c, b, fit_intercept, rough)
        c = stage.x
        b = stage.intercept
        steps += stage.iterations
        share *= _PATH_RATIO
    rest = control.until(control.tol, control.max_iter - steps)
    last = newton(K, terms, c, b, fit_intercept, rest)
    steps += last.iterations
    return new_result(last.x, last.stop, steps, last.residual, last.intercept, last.gap)


@jitable(late_returns=NO_RESULT)
def newton_each_target(
    K: GramOperator, loss: Loss, problem: Problem, c: Doubles, control: Control
) -> Result:
    """Solve for each target in turn, from the coefficients c, in place."""
    b = best_constants(loss, problem)
    stop = CONVERGED
    iterations = 0
    residual = 0.0
    gap = 0.0
    for t in range(len(c)):
        terms = smooth_terms(loss, problem.y[t : t + 1], problem.C)
        result = _down_a_path(K, terms, c[t : t + 1], b[t : t + 1], problem.fit_intercept, control)
        c[t] = result.x[0]
        b[t] = result.intercept[0]
        stop = max(stop, result.stop)
        iterations = max(iterations, result.iterations)
        residual = max(residual, result.residual)
        gap += result.gap
    return new_result(c, stop, iterations, residual, intercept=b, gap=gap)


@jitable
def multinomial_newton(K: GramOperator, problem: Problem, c: Doubles, control: Control) -> Result:
    """Solve multinomial logistic regression from c, given a target of -1 and +1 for each class."""
    terms, b = multinomial_terms(problem)
    return _down_a_path(K, terms, c - c.sum(axis=0) / len(c), b, problem.fit_intercept, control)
