"""Logistic regression on the features of any map, in few passes over the rows.

Minimise P = sum_i w_i log(1 + exp(-y_i (z_i . v + b))) + lam |v|^2 / 2.

Symbols: x is v and then b; g is the gradient of P. H is its Hessian, from a sketch, which is taken
again whenever P has fallen by a twentieth. L-BFGS (Nocedal, 1980) corrects inv(H) between those.

Cost: two passes over the n x m features a round, in 10 to 30 rounds; 8 m^3 operations or more for
each of a few sketches. Memory is about 70 m^2 bytes, so X may be a memory map, or on a cluster.

Stopping: g' inv(H) g / 2, which estimates P's excess over its minimum, is at most tol P.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jitable, shared
from nbkernels._inputs.arrays import Doubles, stacked
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import require_budget
from nbkernels._inputs.parameters import positive
from nbkernels._inputs.remote import dask_part, is_dask
from nbkernels._inputs.rows import as_rows
from nbkernels.features.base import FeatureMap, as_feature_map
from nbkernels.linalg.cholesky import CholeskyInverse
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Monitor,
    Progress,
    Report,
    new_report,
    observe,
    share_done,
    warn_unless_converged,
)
from nbkernels.losses.logistic import Logistic
from nbkernels.operators.feature_matrix import as_source, feature_rows
from nbkernels.operators.shard import Examples, Shard, as_examples, at_each_chunk, shard_of
from nbkernels.solvers._sketched import sketch_height, sketched_inverse, whiten
from nbkernels.solvers._tall_ridge import Options
from nbkernels.solvers._task import Task, as_task
from nbkernels.solvers.feature_ridge import failed_feature_fit, tall_options
from nbkernels.solvers.linear_models import LinearClassifier, linear_model
from nbkernels.solvers.ridge_model import RidgeFit, ridge_fit

_PAIRS = 16
_STALE = 0.95
_SUFFICIENT = 1e-4
_LEAST_STEP = 1e-9


class _Hessian(NamedTuple):
    """With b eliminated: `mean` is the features' under its weights, which sum to 1 / `ease`."""

    inverse: CholeskyInverse
    mean: Doubles
    ease: float


@jitable
def _dot(a: Doubles, b: Doubles) -> float:
    return float((a * b).sum())


@jitable
def _on_encoder(lower: Doubles, x: Doubles, transposed: bool) -> Doubles:
    """x as the encoder's coefficients; or, not transposed, a gradient from those."""
    return np.concatenate((whiten(lower, x[:-1].copy().reshape(1, -1), transposed)[0], x[-1:]))


@jitable
def _evaluate(
    data: Shard, t: int, lower: Doubles, x: Doubles, options: Options
) -> tuple[float, Doubles]:
    sums = data.logistic(t, _on_encoder(lower, x, True), options.parallel)
    g = _on_encoder(lower, sums[:-1], False) + options.lam * x
    g[-1] = sums[-2] * options.fit_intercept
    return sums[-1] + options.lam * _dot(x[:-1], x[:-1]) / 2, g


@jitable
def _hessian(data: Shard, t: int, lower: Doubles, x: Doubles, options: Options) -> _Hessian:
    n, m, cost = data.sizes()
    height, curved = (
        sketch_height(n, m, cost),
        data.curved(t, _on_encoder(lower, x, True), options.parallel),
    )
    require_budget(8.0 * m * (height + 3 * m), options.budget, "The Hessian")
    rows, ones = curved.sketched(height, height == n, np.float64, options.parallel)
    ease = options.fit_intercept / max(_dot(ones, ones), 1e-300)
    mean = ease * (ones @ rows)
    inverse = sketched_inverse(rows, ones, mean, lower, options.lam, None)
    return _Hessian(inverse, whiten(lower, mean.reshape(1, m), False)[0], ease)


@jitable
def _newton(H: _Hessian, g: Doubles) -> Doubles:
    step = H.inverse.op_multiply((g[:-1] - g[-1] * H.mean).reshape(1, -1), True, False)[0]
    return np.concatenate((step, np.full(1, H.ease * g[-1] - _dot(H.mean, step))))


@jitable
def _direction(H: _Hessian, g: Doubles, pairs: list[tuple[Doubles, Doubles]]) -> Doubles:
    """The two-loop recursion, over the steps and the changes that they made to g."""
    shares = np.empty(len(pairs))
    for k in range(len(pairs) - 1, -1, -1):
        shares[k] = _dot(pairs[k][0], g) / _dot(pairs[k][0], pairs[k][1])
        g = g - shares[k] * pairs[k][1]
    direction = _newton(H, g)
    for k, (step, change) in enumerate(pairs):
        direction = direction + (shares[k] - _dot(change, direction) / _dot(step, change)) * step
    return -direction


@jitable
def _descend(
    data: Shard, t: int, lower: Doubles, options: Options, monitor: Monitor | None
) -> tuple[Doubles, int, int, float]:
    """x, the code of its stop, the rounds and the residual, for one target."""
    x = np.zeros(data.sizes()[1] + 1)
    (P, g), H = _evaluate(data, t, lower, x, options), _hessian(data, t, lower, x, options)
    pairs, sketched_at, rounds, size = [(x, x)][:0], P, 0, 1.0
    while True:
        residual = _dot(g, _newton(H, g)) / (2 * P)
        stop = observe(monitor, "iterating", rounds, residual, share_done(residual, options.tol))
        if residual <= options.tol:
            stop = CONVERGED
        elif size < _LEAST_STEP:
            stop = STALLED
        elif rounds >= options.max_iter:
            stop = ITERATION_LIMIT
        if stop != RUNNING:
            return x, stop, rounds, residual
        step = size * _direction(H, g, pairs)
        (new_P, new_g), slope = _evaluate(data, t, lower, x + step, options), _dot(g, step)
        rounds += 1
        # P is convex, so a slope that is still negative shows a gain, even one below rounding.
        if not (new_P <= P + _SUFFICIENT * slope or _dot(new_g, step) <= 0):
            size /= 4
            continue
        if _dot(step, new_g - g) > 0:
            pairs = pairs[1 - _PAIRS :] + [(step, new_g - g)]
        x, P, g, size = x + step, new_P, new_g, 1.0
        if _STALE * sketched_at > P:
            H, pairs, sketched_at = _hessian(data, t, lower, x, options), pairs[:0], P


@shared
def _solve(
    data: Shard, count: int, lower: Doubles, options: Options, monitor: Monitor | None
) -> tuple[Doubles, Doubles, Report]:
    found, stop, rounds, residual = np.zeros((count, data.sizes()[1] + 1)), CONVERGED, 0, 0.0
    for t in range(count):
        x, own_stop, own_rounds, own_residual = _descend(data, t, lower, options, monitor)
        np.add(found[t], x, found[t])
        stop = own_stop if stop == CONVERGED else stop
        rounds, residual = rounds + own_rounds, max(residual, own_residual)
    report = new_report(stop, rounds, residual, "sketched newton")
    return found[:, :-1].copy(), found[:, -1].copy(), report


@jitable
def _fit(shard: Shard, like: Doubles, lower: Doubles, options: Options, monitor: Any) -> RidgeFit:
    positive(options.lam, "lam")
    v, b, report = _solve(shard, len(stacked(like)), lower, options, monitor)
    return ridge_fit(v, b, like, report)


@jitable
@on_failure(failed_feature_fit)
def solve_feature_logistic(
    X: Any,
    y: Any,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-8,
    max_iter: int = 200,
    memory_budget: float | None = None,
    parallel: bool = True,
) -> RidgeFit:
    """The core. X is a matrix of features, or a map's `rows(X)`; y is -1 or +1."""
    data = as_examples(as_source(X), y, sample_weight)
    if (np.abs(data.y) != 1).any():
        raise InputError("y must be -1 or +1")
    options = tall_options(lam, fit_intercept, tol, max_iter, memory_budget, parallel)
    return _fit(shard_of(data, data.rows), data.like, np.empty((0, 0)), options, None)


@at_each_chunk
def _encoded(data: Examples, features: FeatureMap) -> Shard:
    return shard_of(data, feature_rows(features._unwhitened()[0], data.rows))


def _labelled(X: Any, y: Any, sample_weight: Any, class_weight: Any) -> tuple[Examples, Task]:
    """The examples, with targets of -1 and +1; and the task, which knows the classes."""
    if not is_dask(X):
        rows = as_rows(X, "X")
        task = as_task(y, rows.count, Logistic(), sample_weight, class_weight)
        return as_examples(rows, task.targets(), task.weights), task
    chunks = dask_part("rows").remote_data(X, y, sample_weight)
    classes, totals = chunks.census()
    task = as_task(classes, len(classes), Logistic(), totals, class_weight, classes)  # A row each.
    factors = task.weights / np.where(totals > 0, totals, 1.0)
    return dask_part("shards").classified(chunks, classes, task.targets(), factors), task


@fits_table
def fit_feature_logistic(
    X: Any,
    y: Any,
    features: FeatureMap,
    *,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: float = 1e-8,
    max_iter: int = 200,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> LinearClassifier:
    """Fit logistic regression on a fitted map's features. It warns if the solver stops short.

    Several classes are one against the rest, and `max_iter` counts the rounds of each. The other
    arguments are those of `fit_sdca`.
    """
    options = tall_options(lam, fit_intercept, tol, max_iter, memory_budget, parallel)
    with Monitor(progress, callback, time_limit) as monitor:
        lower = as_feature_map(features)._unwhitened()[1]
        data, task = _labelled(X, y, sample_weight, class_weight)
        shard = _encoded(data, features)
        fit = task.solved(
            features.n_features, lambda: _fit(shard, data.like, lower, options, monitor)
        )
    warn_unless_converged(fit.report, tol)
    return cast(LinearClassifier, linear_model(Logistic(), task.classes, features, lam, fit))
