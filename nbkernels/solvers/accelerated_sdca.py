"""Accelerated dual ascent for any loss, with its coordinate steps taken on a low-rank model of K.

The problem and its symbols are those of `sdca.py`. Under a smooth loss most rows are support
vectors, and an epoch of plain SDCA costs n^2 kernel values. So split K = F' F + R by randomly
pivoted Cholesky. About a point p, and with d = z - p, model the dual's quadratic term as

    z' K z / 2  ~  p' K p / 2 + d' K p + d' (F' F + D) d / 2,

in which a diagonal D, the *damping*, stands in for the curvature of R.

Step: maximise the modelled dual over z by linear SDCA, whose features are the columns of F. One
product with K then gives the true dual at z, and a step that has lowered it is undone.

This is a proximal gradient step on R, so p is extrapolated from the last two iterates as in FISTA
(Beck and Teboulle, 2009), with the restart of O'Donoghue and Candes (2015). D is R's diagonal plus
a constant, which follows the curvature that each step meets. Several targets share each product.

Stop: when every target's duality gap is at most tol times its primal objective.

Cost: n^2 / 2 kernel values a step, and n k operations for each epoch on a model of rank k. That is
at most max(1024, 4 sqrt(n)), and takes 8 n k bytes, or 12 n k if F must be made in float64.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbkernels._compile import REORDER_SUMS, jitable, njit
from nbkernels._inputs import Doubles
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Control,
    Result,
    Stream,
    new_result,
    new_stream,
    shuffle,
)
from nbkernels.linalg.vectors import combine, dots
from nbkernels.solvers._centered_rows import CenteredRows, lazy_weights_of, weights_of
from nbkernels.solvers._dual import (
    balance,
    box_of,
    choose_intercept_penalty,
    product_error,
    worst_gap,
)
from nbkernels.solvers._factor_rows import factor_rows
from nbkernels.solvers._problem import Problem, best_intercept
from nbkernels.solvers.duality import INSIDE
from nbkernels.solvers.linear_sdca import dual_pass, dual_state

if TYPE_CHECKING:
    from nbkernels.linalg.operator import GramOperator
    from nbkernels.losses.base import Loss

# The model.
_RANK = 1024  # The most for a small n. A higher rank saves steps, and makes each epoch cost more.
# The model is only an approximation, so it is left once an epoch moves this share of what the first
# did, or after so many epochs.
_SETTLED = 0.02
_MOST_EPOCHS = 50

# The constant in D. Too small a one makes steps fail, and too large a one makes them short.
_FIRST_DAMPING = 8  # In units of the mean of R's diagonal.
_DAMPING_MARGIN = 1.2  # It is kept at so many times what the last step needed,
_DAMPING_DECAY = 0.7  # and at no less than this share of its last value.

# Steps in a row that fail to raise the dual.
_FLOAT32_FAILURES = 3  # So many are blamed on float32.
_MOST_FAILURES = 12  # After more than these, rounding is taken to allow no more.


# The model


class _Model(NamedTuple):
    """K = F' F + R, with what linear SDCA needs to work on F."""

    F: CenteredRows  # Transposed: it has a row for each point.
    remainder: Doubles  # The diagonal of R.
    intercept_penalty: float
    stream: Stream  # For the order of the rows in each epoch.


@jitable
def _low_rank_model(K: GramOperator, loss: Loss, problem: Problem, control: Control) -> _Model:
    C = problem.C
    most = int(max(_RANK, 4 * math.sqrt(K.size)))
    F, remainder = factor_rows(K, most, loss.smoothness, C, problem.fit_intercept, control)
    intercept_penalty = choose_intercept_penalty(F.norms, C) if problem.fit_intercept else 0.0
    return _Model(F, remainder, intercept_penalty, new_stream(control.seed))


# The step


@jitable
def _extrapolated(now: Doubles, before: Doubles, momentum: float) -> Doubles:
    """Return now + momentum (now - before)."""
    result = now.copy()
    combine(1 + momentum, result, -momentum, before)
    return result


@jitable
def _solve_model(
    model: _Model,
    loss: Loss,
    problem: Problem,
    start: Doubles,
    b: Doubles,
    p: Doubles,
    Kp: Doubles,
    damping: Doubles,
    control: Control,
) -> tuple[Doubles, Doubles]:
    """Maximise the dual as modelled about p, from feasible coefficients and the intercepts b.

    Returns the new coefficients z, which are feasible, and F (z - p). No argument's array changes.
    """
    z = start.copy()
    lazy_weights = lazy_weights_of(model.F, z - p, control.parallel)
    offsets = Kp - damping * p  # The modelled K z is F' F (z - p) + offsets + damping z.
    state = dual_state(
        problem.y, problem.C, z, lazy_weights, b.copy(), model.intercept_penalty, offsets, damping
    )
    targets = np.arange(len(z))
    order = np.arange(len(damping))
    first_movement = 0.0
    for epoch in range(_MOST_EPOCHS):
        shuffle(model.stream, order)
        dual_pass(model.F, loss, state, targets, order, control.parallel)
        movement = state.movement.sum()
        if epoch == 0:
            first_movement = movement
        if movement <= _SETTLED * first_movement or control.poll() != RUNNING:
            break
    if problem.fit_intercept:
        for t in range(len(z)):
            balance(box_of(loss, problem.y[t], problem.C), z[t])
    return z, weights_of(model.F, lazy_weights_of(model.F, z - p, control.parallel))


@jitable
def _needed_damping(remainder: Doubles, d: Doubles, Kd: Doubles, Fd: Doubles) -> float:
    """The constant that, added to R's diagonal, gives the curvature that R has along the step d."""
    squared_length = dots(d, d).sum()
    if squared_length == 0:
        return 0.0
    curvature = dots(d, Kd).sum() - dots(Fd, Fd).sum()  # d' R d
    return (curvature - dots(d, remainder * d).sum()) / squared_length


@njit(fastmath=REORDER_SUMS)
def _dual_gain(
    loss: Loss, problem: Problem, c: Doubles, f: Doubles, z: Doubles, Kz: Doubles
) -> float:
    """The dual at z less that at c, summed by differences so that a small gain is not lost."""
    y = problem.y
    C = problem.C
    gain = 0.0
    for t in range(len(y)):
        for i in range(len(C)):
            before = loss.conjugate(y[t, i], -INSIDE * c[t, i] / C[i])
            after = loss.conjugate(y[t, i], -INSIDE * z[t, i] / C[i])
            gain += C[i] * (before - after) - (z[t, i] - c[t, i]) * (Kz[t, i] + f[t, i]) / 2
    return gain


# The loop


@jitable
def _is_too_rough(K: GramOperator, loss: Loss, C: Doubles, c: Doubles, gap: float) -> bool:
    """Whether the error of K c in float32 could be more than a tenth of this gap."""
    error = product_error(c, K.float32_error())
    if error == 0:
        return False
    # A smooth loss's share of the gap changes with the square of the error.
    return bool(C.sum() * error * min(1.0, loss.smoothness * error) > gap / 10)


@jitable
def _refit_intercepts(loss: Loss, problem: Problem, f: Doubles, b: Doubles) -> None:
    """Overwrite b with the best intercepts for f, if the problem has any."""
    if problem.fit_intercept:
        for t in range(len(b)):
            b[t] = best_intercept(loss, problem.y[t], problem.C, f[t], b[t])


@jitable(cache=True)
def accelerated_ascent(
    K: GramOperator, loss: Loss, problem: Problem, c: Doubles, control: Control
) -> Result:
    """Solve from the feasible coefficients c, which have a row for each target and do not change.

    The result's `residual` is the largest relative duality gap.
    """
    y = problem.y
    C = problem.C
    f = K.multiply(c, exact=True) if c.any() else np.zeros(c.shape)
    b = np.zeros(len(c))
    _refit_intercepts(loss, problem, f, b)
    relative_gap, gap = worst_gap(loss, y, C, c, f, b)
    if relative_gap <= control.tol or control.max_iter == 0:  # There is no need for a model.
        stop = CONVERGED if relative_gap <= control.tol else ITERATION_LIMIT
        return new_result(c, stop, 0, relative_gap, intercept=b, gap=gap)

    model = _low_rank_model(K, loss, problem, control)
    extra_damping = _FIRST_DAMPING * model.remainder.mean()
    exact = not K.has_fast_product()
    last_c = c
    last_f = f
    since_restart = 0
    failures = 0
    iterations = 0
    stop = RUNNING
    while stop == RUNNING:
        momentum = since_restart / (since_restart + 3)
        p = _extrapolated(c, last_c, momentum)
        Kp = _extrapolated(f, last_f, momentum)
        damping = model.remainder + extra_damping
        z, Fd = _solve_model(model, loss, problem, c, b, p, Kp, damping, control)

        exact = exact or failures >= _FLOAT32_FAILURES or _is_too_rough(K, loss, C, z, gap)
        Kz = K.multiply(z, exact)
        d = z - p
        needed = _needed_damping(model.remainder, d, Kz - Kp, Fd)
        extra_damping = max(_DAMPING_MARGIN * needed, _DAMPING_DECAY * extra_damping)

        if _dual_gain(loss, problem, c, f, z, Kz) > 0:
            # D d stands for the gradient. The momentum restarts once it has carried z against that.
            is_uphill = dots(damping * d, z - c).sum() > 0
            since_restart = since_restart + 1 if is_uphill else 0
            failures = 0
            last_c = c
            last_f = f
            c = z
            f = Kz
            _refit_intercepts(loss, problem, f, b)
            relative_gap, gap = worst_gap(loss, y, C, c, f, b)
        else:
            since_restart = 0
            failures += 1
            if failures == _FLOAT32_FAILURES and K.has_fast_product():
                f = K.multiply(c, exact=True)

        iterations += 1
        stop = control.show_iteration(iterations, relative_gap)
        if relative_gap <= control.tol:
            stop = CONVERGED
        elif stop == RUNNING and failures > _MOST_FAILURES:
            stop = STALLED
        elif stop == RUNNING and iterations == control.max_iter:
            stop = ITERATION_LIMIT
    return new_result(c, stop, iterations, relative_gap, intercept=b, gap=gap)
