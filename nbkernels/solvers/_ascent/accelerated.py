"""Accelerated dual ascent for any loss, with its coordinate steps taken on a low-rank model of K.

Under a smooth loss most rows are support vectors, and an epoch of plain SDCA costs n^2 kernel
values. So split K = F' F + R by randomly pivoted Cholesky. About a point p, the model keeps F' F,
takes R at its gradient R p, and stands a diagonal D in for R's curvature. Linear SDCA solves that
model for n k operations an epoch. One product with K then corrects it.

This is a proximal gradient step on R, so p is extrapolated as in FISTA (Beck and Teboulle, 2009),
with the restart of O'Donoghue and Candes (2015). D is R's diagonal plus a constant, which follows
the curvature that each step meets. A step that lowers the dual is undone. Targets share products.
"""

import math
from typing import NamedTuple

import numpy as np

from nbkernels._compile.block_routines import block_routines
from nbkernels._compile.options import jit, jit_sums, jitable, shared
from nbkernels._compile.pointers import call
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.rows import DenseRows
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.random import Stream, new_stream, shuffle
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Monitor,
    observe,
    share_done,
    stop_requested,
)
from nbkernels.linalg.vectors import combine, dots
from nbkernels.losses.base import Loss
from nbkernels.solvers._ascent.settings import Settings, is_coarse
from nbkernels.solvers._design import (
    Design,
    centred,
)
from nbkernels.solvers._dual import balance, box_of, intercept_stiffness, worst_gap
from nbkernels.solvers._dual_pass import dual_pass, dual_state
from nbkernels.solvers._low_rank import leading_part
from nbkernels.solvers._problem import Problem, Solved, best_intercept
from nbkernels.solvers._tallies import tallies_of, weights_of
from nbkernels.solvers.duality import INSIDE

_BAND = 128
_LEAST_RANK = 1024  # Unless fewer rows already capture what matters.
_SETTLED = 0.02  # The model is left once an epoch moves this share of what the first did,
_MOST_EPOCHS = 50  # or after this many.
_PATIENCE = 12  # Steps in a row that may fail to raise the dual.


class _Model(NamedTuple):
    """F, as a row for each point; the diagonal of R; and the state of the solver that uses them."""

    F: Design
    remainder: Doubles
    stiffness: float
    stream: Stream


@jitable
def _by_point(factor: Floats) -> Floats:
    """The transpose in float32. Its rounding error only adds to R."""
    out = np.zeros((factor.shape[1], max(len(factor), 1)), np.float32)
    for top in range(0, len(out), _BAND):
        _transpose(factor, top, out[top : top + _BAND])
    return out


@jit
def _transpose(factor: Floats, left: int, out: Floats) -> None:
    band = np.empty((len(factor), len(out) + 16), np.float32)  # Padded, to spread over cache sets.
    for k in range(len(factor)):
        source, target = factor[k, left:], band[k]
        for i in range(len(out)):
            target[i] = source[i]
    transpose = block_routines(np.float32, np.float32).transpose
    call(transpose, (band, band.shape[1], len(band), len(out), out, out.shape[1]))


@jitable
def _model(
    K: Operator, loss: Loss, problem: Problem, settings: Settings, monitor: Monitor | None
) -> _Model:
    n, C, parallel = K.size, problem.C, settings.parallel
    most = int(min(n, max(_LEAST_RANK, 4 * math.sqrt(n)), settings.budget / (12 * n)))
    negligible = 0.5 / (loss.smoothness * C.mean()) if loss.smoothness else math.inf
    if K.op_has_fast_product() and settings.noise * math.sqrt(n) < negligible:
        work, rank = leading_part(K, most, negligible, settings.seed, np.float32, monitor, parallel)
        points, remainder = _by_point(work.rows[:rank]), work.remainder
    else:
        wide, rank = leading_part(K, most, negligible, settings.seed, np.float64, monitor, parallel)
        points, remainder = _by_point(wide.rows[:rank]), wide.remainder
    F = centred(DenseRows(points, n, points.shape[1]), C, problem.fit_intercept, parallel)
    stiffness = intercept_stiffness(F.norms, C) if problem.fit_intercept else 0.0
    return _Model(F, np.maximum(remainder, 0.0), stiffness, new_stream(settings.seed))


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
    monitor: Monitor | None,
    parallel: bool,
) -> tuple[Doubles, Doubles]:
    """The model's best coefficients z, from a feasible start; and F (z - p)."""
    z, order, targets = start.copy(), np.arange(len(damping)), np.arange(len(start))
    tallies, offsets = tallies_of(model.F, z - p, parallel), Kp - damping * p
    state = dual_state(
        problem.y, problem.C, z, tallies, b.copy(), model.stiffness, offsets, damping
    )
    first = 0.0
    for _ in range(_MOST_EPOCHS):
        shuffle(model.stream, order)
        dual_pass(model.F, loss, state, targets, order, parallel)
        first = first or state.movement.sum()
        if state.movement.sum() <= _SETTLED * first or stop_requested(monitor):
            break
    for t in range(len(z) if problem.fit_intercept else 0):
        balance(box_of(loss, problem.y[t], problem.C), z[t])
    return z, weights_of(model.F, tallies_of(model.F, z - p, parallel))


@jit_sums
def _dual_gain(
    loss: Loss, problem: Problem, c: Doubles, f: Doubles, z: Doubles, Kz: Doubles
) -> float:
    """The dual at z less that at c, summed by differences so that a small gain is not lost."""
    y, C, gain = problem.y, problem.C, 0.0
    for t in range(len(y)):
        for i in range(len(C)):
            before = loss.conjugate(y[t, i], -INSIDE * c[t, i] / C[i])
            after = loss.conjugate(y[t, i], -INSIDE * z[t, i] / C[i])
            gain += C[i] * (before - after) - (z[t, i] - c[t, i]) * (Kz[t, i] + f[t, i]) / 2
    return gain


@jitable
def _extrapolated(now: Doubles, before: Doubles, momentum: float) -> Doubles:
    result = now.copy()
    combine(1 + momentum, result, -momentum, before)
    return result


@jitable
def _fit_intercepts(loss: Loss, problem: Problem, f: Doubles, b: Doubles) -> None:
    for t in range(len(b) if problem.fit_intercept else 0):
        b[t] = best_intercept(loss, problem.y[t], problem.C, f[t], b[t])


@shared
def ascend_accelerated(
    K: Operator,
    loss: Loss,
    problem: Problem,
    c: Doubles,
    settings: Settings,
    monitor: Monitor | None,
) -> Solved:
    """Solve from a feasible c, until every target's relative gap is at most tol."""
    y, C, tol, parallel = problem.y, problem.C, settings.tol, settings.parallel
    exact, b = not K.op_has_fast_product(), np.zeros(len(c))
    f = K.op_multiply(c, True, parallel) if c.any() else np.zeros(c.shape)
    _fit_intercepts(loss, problem, f, b)
    measure, gap = worst_gap(loss, y, C, c, f, b)
    if measure <= tol or settings.max_iter == 0:
        return Solved(c, b, CONVERGED if measure <= tol else ITERATION_LIMIT, 0, measure, gap)

    model = _model(K, loss, problem, settings, monitor)
    extra, last_c, last_f = 8 * model.remainder.mean(), c, f
    stop, steps, run, failures = RUNNING, 0, 0, 0
    while measure > tol and stop == RUNNING:
        momentum, damping = run / (run + 3), model.remainder + extra
        p, Kp = _extrapolated(c, last_c, momentum), _extrapolated(f, last_f, momentum)
        z, Fd = _solve_model(model, loss, problem, c, b, p, Kp, damping, monitor, parallel)
        if not exact and (failures > 2 or is_coarse(loss, C, z, gap, settings.noise)):
            exact = True
        Kz, d = K.op_multiply(z, exact, parallel), z - p
        length, weighted = dots(d, d).sum(), damping * d
        met = dots(d, Kz - Kp).sum() - dots(Fd, Fd).sum()  # d' R d
        needed = (met - dots(d, model.remainder * d).sum()) / length if length else 0.0
        extra = max(1.2 * needed, 0.7 * extra)
        if _dual_gain(loss, problem, c, f, z, Kz) > 0:
            run, failures = run + 1 if dots(weighted, z - c).sum() > 0 else 0, 0
            last_c, last_f, c, f = c, f, z, Kz
            _fit_intercepts(loss, problem, f, b)
            measure, gap = worst_gap(loss, y, C, c, f, b)
        else:
            run, failures = 0, failures + 1
            if failures == 3 and K.op_has_fast_product():
                f = K.op_multiply(c, True, parallel)
        steps += 1
        stop = observe(monitor, "iterating", steps, measure, share_done(measure, tol))
        if stop == RUNNING and (steps == settings.max_iter or failures > _PATIENCE):
            stop = STALLED if failures > _PATIENCE else ITERATION_LIMIT
    return Solved(c, b, CONVERGED if measure <= tol else stop, steps, measure, gap)
