"""Newton-CG for a kernel machine with a smooth loss (Chapelle, 2007).

Minimise  L(z) + c' K c / 2,  where z = K c + b, and L is the sum of the loss terms (`_terms`).

Let g be the gradient of L, and H = A A' its Hessian, where each column of A is a *root* a that lies
within one row of X. At the optimum, r = -g - c is zero; and, with an intercept b, so is sum(c).
Newton's step for those equations is dc = r - H (K dc + db). Write r = r0 + A s, and then

    dc = r0 + A v,  where  (I + A' K A) v = s - A' (K r0 + db),  and db keeps sum(c) at zero.

Step: solve that by preconditioned CG, only as far as the step's gain deserves, and search along dc.
Roots that are nearly zero, as on rows far from a class boundary, are left out of A. So the smaller
lam is, the fewer rows CG works on. The first steps are taken on samples of the rows.

Stop: when the duality gap, on a freshly computed K c, is at most tol times the primal objective.

Cost: about ten steps, whatever lam is. Each takes one product with K, a low-rank factor of A' K A,
and a few products with that smaller matrix.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import jitable, njit
from nbkernels._inputs import Doubles, Floats, Integers
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    NO_RESULT,
    RUNNING,
    STALLED,
    Control,
    Result,
    count_stalls,
    new_result,
    new_stall_counter,
)
from nbkernels.linalg.cg import truncated_cg
from nbkernels.linalg.operator import GramOperator, Operator
from nbkernels.linalg.vectors import gathered, project_out
from nbkernels.linalg.woodbury import woodbury_inverse
from nbkernels.losses.base import Loss
from nbkernels.solvers._centered_rows import predictions
from nbkernels.solvers._factor_rows import factor_rows
from nbkernels.solvers._problem import Problem, best_constants
from nbkernels.solvers._terms import Line, Terms, inner, line_search, smooth_terms
from nbkernels.solvers.duality import relative
from nbkernels.solvers.linear_newton import linear_newton
from nbkernels.solvers.multinomial import multinomial_terms
from nbkernels.solvers.preconditioning import cheapest_factor, most_rank

# A root is left out if its entry on the diagonal of A' K A is below this, and below this share of
# the mean. The identity beside it, or the other roots, then outweigh it.
_FLAT = 0.05
_FLAT_SHARE = 0.01
# CG's residual e leaves at most |e|^2 / 2 of the step's gain. It runs until |e|^2 is below
_START_SHARE = 1e-2  # this share of where it started,
_GAIN_SHARE = 1e-2  # and this share of the last step's gain;
_GOAL_SHARE = 0.1  # but no further than to this share of the gap that is asked for.
_MOST_CG_ITERATIONS = 500
_FLOAT32_ERROR = 0.05  # The norm of the error that float32 adds to A' K A may be this large,
_FLOAT32_TRACE = 1e7  # and a float32 preconditioner is too coarse beyond this trace.
_FLOAT32_GAP = 0.02  # The share of a gap that may come from float32's error in K c.
_LONGEST_STEP = 2.0  # A longer one would overshoot in the directions that the objective ignores.
_RANK_SHARE = 1e-12  # A smaller share of the largest eigenvalue of the roots' sums is rounding.

_TINY = 1e-300

# The first point.
_FIRST_RANK = 512
_FIRST_TOLERANCE = 1e-2
_MOST_FIRST_STEPS = 30
_FIRST_GOAL = 1e-2  # A share of the objective.

_STALL_GAIN = 0.9  # A step improves on the best if its gap is below this share of that one,
_LEAST_GAIN = 1e-12  # or if it lowers the objective by this share, which is more than rounding.
_MOST_STALLS = 5


# The matrix of a step


@njit
def _scale_by_products(out: Floats, left: Doubles, right: Doubles) -> None:
    """Multiply entry [p, q] by the inner product of the columns `left[:, p]` and `right[:, q]`."""
    products = np.empty(out.shape[1])
    for p in range(len(out)):
        products[:] = 0.0
        for t in range(len(left)):
            for q in range(len(products)):
                products[q] += left[t, p] * right[t, q]
        for q in range(len(products)):
            out[p, q] *= products[q]


@njit
def _spread(roots: Doubles, rows: Integers, v: Doubles, n: int) -> Doubles:
    """Return A v, with a row for each output and n columns."""
    product = np.zeros((len(roots), n))
    for t in range(len(roots)):
        for p, i in enumerate(rows):
            product[t, i] += roots[t, p] * v[0, p]
    return product


@jitable
def _collect(roots: Doubles, rows: Integers, f: Doubles) -> Doubles:
    """Return A' f, as one row."""
    return (roots * gathered(f, rows)).sum(axis=0).reshape(1, len(rows))


@dataclass(frozen=True, eq=False)
class _CurvedGram(GramOperator):
    """A' K A. Root p is the column `roots[:, p]`, and lies within the row `rows[p]` of K."""

    size: int
    K: GramOperator
    rows: Integers
    roots: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        coef = _spread(self.roots, self.rows, vectors, self.K.size)
        return _collect(self.roots, self.rows, self.K.multiply(coef, exact))

    def diagonal(self) -> Doubles:
        return self.K.diagonal()[self.rows] * (self.roots * self.roots).sum(axis=0)

    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        self.K.fill_block(self.rows[rows], self.rows[columns], out)
        _scale_by_products(out, gathered(self.roots, rows), gathered(self.roots, columns))

    def cost(self) -> float:
        return (self.K.cost() + len(self.roots) - 1) * (self.K.size / self.size) ** 2


@jitable
def _project(vectors: Floats, directions: Doubles) -> None:
    """Remove from each vector, in place, its parts along some orthonormal directions."""
    for direction in directions:
        project_out(vectors, direction)


@dataclass(frozen=True, eq=False)
class _Projected(Operator):
    """A matrix on the vectors at right angles to some orthonormal directions."""

    size: int
    matrix: Operator
    directions: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        product = self.matrix.multiply(vectors, exact)
        _project(product, self.directions)
        return product


@jitable
def _solve(
    G: _CurvedGram, directions: Doubles, b: Doubles, goal: float, dtype: Any, control: Control
) -> Doubles:
    """Solve (I + G) v = b, at right angles to the directions, until |residual|^2 <= goal."""
    itemsize = np.empty(0, dtype).itemsize
    digits = math.log10(inner(b, b) / goal) / 2
    most = most_rank(G.size, 1, itemsize, 0.0, control.budget)
    F, _ = cheapest_factor(G, 1.0, digits, most, dtype, False, control.unwatched())
    _project(F, directions)
    M = _Projected(G.size, woodbury_inverse(F, 1.0, control.parallel), directions)
    A = _Projected(G.size, G, directions)
    return truncated_cg(A, M, 1.0, b, math.sqrt(goal), _MOST_CG_ITERATIONS, itemsize == 8, control)


# The step


class _Point(NamedTuple):
    """An iterate. Arrays have a row for each output."""

    c: Doubles
    f: Doubles  # K c.
    b: Doubles  # As a column.


@jitable
def _is_too_rough(K: GramOperator, c: Doubles, curvature: float, gap: float) -> bool:
    """Whether float32's error in K c could matter beside this gap, given the trace of H."""
    return curvature * inner(c, c) / len(c) * K.float32_error() ** 2 > _FLOAT32_GAP * gap


@jitable
def _sum_inverse(roots: Doubles, fit_intercept: bool) -> tuple[Doubles, Doubles]:
    """Return an orthonormal basis Q of the rows of `roots`, and W such that Q = W @ roots.

    Row t of `roots` is what a unit change in output t's intercept adds to A' z. Without an intercept
    both are empty.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(roots @ roots.T)
    kept = np.flatnonzero((eigenvalues > _RANK_SHARE * eigenvalues.max()) & fit_intercept)
    W = (gathered(eigenvectors.copy(), kept) / np.sqrt(eigenvalues[kept])).T.copy()
    return W @ roots, W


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
    sizes = H.root_norms() * K.diagonal()
    rows, outputs = np.nonzero(sizes.T > min(_FLAT, _FLAT_SHARE * sizes.mean()))
    roots, scales = H.roots(rows, outputs)
    active = np.unique(rows)

    # Split r into r0 + A s. With an intercept, r0 also takes on all of the change in sum(c).
    r = -slopes - point.c
    s = (r.ravel()[outputs * K.size + rows] / scales).reshape(1, len(rows))
    r0 = r - _spread(roots, rows, s, K.size)
    Q, W = _sum_inverse(roots, fit_intercept)
    shift = -(W @ (point.c + r0).sum(axis=1)).reshape(1, len(Q)) @ Q
    r0 += _spread(roots, rows, shift, K.size)
    s -= shift + _collect(roots, rows, point.f + point.b - z)

    curvatures = H.diagonal()
    b = s - _collect(roots, rows, K.multiply(r0, _is_too_rough(K, r0, curvatures.sum(), goal)))
    _project(b, Q)
    v = np.zeros(b.shape)
    if inner(b, b) > goal:
        G = _CurvedGram(len(rows), K.restricted(active), np.searchsorted(active, rows), roots)
        # The norm of a matrix of random errors is about twice that of one of its rows.
        error = 2 * K.float32_error() * math.sqrt(inner(curvatures, curvatures))
        if K.has_float32_entries() and error < _FLOAT32_ERROR and sizes.sum() < _FLOAT32_TRACE:
            v = _solve(G, Q, b, goal, np.float32, control)
        else:
            v = _solve(G, Q, b, goal, np.float64, control)

    dc = r0 + _spread(roots, rows, v, K.size)
    df = K.multiply(dc, _is_too_rough(K, dc, curvatures.sum(), goal))
    db = W.T @ (Q @ (s - v - _collect(roots, rows, df)).T)
    return _Point(dc, df, db)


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
def _first_point(
    K: GramOperator, terms: Terms, b: Doubles, fit_intercept: bool, control: Control
) -> _Point:
    """Solve on a low-rank model of K, and take one whole step about that solution's predictions.

    The steps far from the optimum then cost no product with K.
    """
    F, _ = factor_rows(K, _FIRST_RANK, terms.smoothness(), terms.C, fit_intercept, control)
    x = np.concatenate((np.zeros((len(b), F.rows.width)), b), axis=1)
    rough = control.unwatched().until(_FIRST_TOLERANCE, _MOST_FIRST_STEPS)
    model = linear_newton(F, terms, x, fit_intercept, rough)
    z = predictions(F, model.x, control.parallel) + model.intercept.reshape(b.shape)
    slopes = terms.slopes(z)
    goal = _FIRST_GOAL * abs(terms.value(z) + inner(model.x, model.x) / 2) + _TINY
    curvature = terms.hessian(z, slopes).diagonal().sum()
    point = _Point(-slopes, K.multiply(-slopes, _is_too_rough(K, slopes, curvature, goal)), b)
    return _moved(point, 1.0, _direction(K, terms, point, z, slopes, fit_intercept, goal, control))


# The duality gap


@jitable
def _feasible(terms: Terms, point: _Point, fit_intercept: bool) -> Doubles:
    """Return coefficients near the point's that are a dual point as well as a model."""
    is_outside = terms.conjugates(point.c) == math.inf
    c = np.where(is_outside, -terms.slopes(point.f + point.b), point.c)
    if fit_intercept:
        terms.balance(c)
    return c


@jitable
def _certified(K: GramOperator, terms: Terms, point: _Point, c: Doubles, goal: float) -> _Point:
    """Return the point with the feasible coefficients c, and their predictions computed afresh."""
    z = point.f + point.b
    curvature = terms.hessian(z, terms.slopes(z)).diagonal().sum()
    return _Point(c, K.multiply(c, _is_too_rough(K, c, curvature, goal)), point.b)


# The loop


@jitable(cache=True)
def newton(
    K: GramOperator, terms: Terms, c: Doubles, b: Doubles, fit_intercept: bool, control: Control
) -> Result:
    """Solve from the coefficients c and the intercepts b. `residual` is the relative duality gap."""
    column = b.reshape(len(b), 1).copy()
    if c.any() or control.max_iter == 0:
        point = _Point(c, K.multiply(c, True), column)
    else:
        point = _first_point(K, terms, column, fit_intercept, control)
    primal = _primal(terms, point)
    gain = primal
    stalls = new_stall_counter(1, _STALL_GAIN)
    iterations = 0
    stop = ITERATION_LIMIT if control.max_iter == 0 else RUNNING
    while True:
        # This is only an estimate of the gap, since f is not quite K times the feasible c.
        c = _feasible(terms, point, fit_intercept)
        gap = terms.slack(c, point.f + point.b)
        if iterations > 0:
            stop = control.after_iteration(iterations, relative(gap, primal))
        has_gained = gain > _LEAST_GAIN * abs(primal)
        if count_stalls(stalls, 0, gap, has_gained) > _MOST_STALLS and stop == RUNNING:
            stop = STALLED

        if relative(gap, primal) <= control.tol or stop != RUNNING:
            fresh = _certified(K, terms, point, c, control.tol * abs(primal))
            gap = terms.slack(c, fresh.f + fresh.b)
            fresh_primal = _primal(terms, fresh)
            if relative(gap, fresh_primal) <= control.tol:
                stop = CONVERGED
            elif stop != RUNNING and primal < fresh_primal:
                # Far from the optimum, the iterate is the better model. The dual bounds it too.
                gap += primal - fresh_primal
                fresh = point
            point = fresh
            primal = _primal(terms, point)
            if stop != RUNNING:
                residual = relative(gap, primal)
                b = point.b[:, 0].copy()
                return new_result(point.c, stop, iterations, residual, intercept=b, gap=gap)

        goal = max(_GAIN_SHARE * min(gain, gap), _GOAL_SHARE * control.tol * abs(primal), _TINY)
        point = _step(K, terms, point, fit_intercept, goal, control)
        gain = primal - _primal(terms, point)
        primal -= gain
        iterations += 1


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
        result = newton(K, terms, c[t : t + 1], b[t : t + 1], problem.fit_intercept, control)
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
    return newton(K, terms, c - c.sum(axis=0) / len(c), b, problem.fit_intercept, control)
