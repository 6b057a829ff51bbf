"""Logistic regression on the features of any map, by Newton's method with a sketched Hessian.

Minimise  P = sum_i w_i log(1 + exp(-y_i (z_i . v + b))) + lam |v|^2 / 2.

x holds v and then the intercept b, and g is the gradient of P. The Hessian H is the matrix of a
weighted ridge problem, so a sketch of the features approximates it as in `_sketched_ridge`.

Step: move along -inv(H) g, as far as a backtracking line search allows. A sketch costs far more
than a gradient, so H is sketched again only when P has fallen by a twentieth. In between, L-BFGS
(Nocedal, 1980) corrects inv(H) from the latest steps.

Stop: when g' inv(H) g / 2, which estimates P's excess over its minimum, is at most tol P.

Cost: two passes over the n x m features an iteration, in 10 to 30 iterations; and 8 m^3 operations
or more for each of a few sketches. Memory is about 70 m^2 bytes, so X may be a memory map, or on a
Dask cluster.

Nystrom features are inv(L) times kernel values. For those, the shard holds the kernel values, and
only x and g are multiplied by inv(L). For any other map, L is empty.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from nbkernels import features, losses, models, solvers
from nbkernels._compile import InputError, entry_point, jitable
from nbkernels._inputs import (
    Doubles,
    Floats,
    backend_for,
    budget_bytes,
    check_positive,
    fits_table,
    require_budget,
    stacked,
)
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    STALLED,
    Control,
    Monitor,
    Progress,
    Result,
    new_result,
    warn_unless_converged,
)
from nbkernels.solvers._sketched_ridge import (
    failed_feature_fit,
    feature_control,
    feature_fit,
    sketch_height,
    sketched_inverse,
    whiten,
)

if TYPE_CHECKING:
    from nbkernels.features.base import FeatureMap
    from nbkernels.features.shard import LogisticShard
    from nbkernels.linalg.cholesky import CholeskyInverse
    from nbkernels.models.linear import LinearClassifier
    from nbkernels.solvers.ridge_model import RidgeFit

_HISTORY = 16  # Steps that L-BFGS remembers. They cost nothing beside a pass over the rows.
_STALE = 0.95  # Once P is below this share of what it was at the last sketch, H has changed enough.
_ARMIJO = 1e-4  # A step must gain this share of what the slope promises. It is the usual value.
_BACKTRACK = 4  # A step that fails is cut by this factor, since each trial takes two passes.
_LEAST_STEP = 1e-9  # Of a full step. If even that fails, rounding errors allow no more.


class _Objective(NamedTuple):
    """P, for one of the shard's targets."""

    shard: LogisticShard
    target: int
    lower: Doubles
    lam: float
    fit_intercept: bool


class _Hessian(NamedTuple):
    """H, with b eliminated. Without an intercept, the last two fields are zero."""

    inverse: CholeskyInverse  # Of the Schur complement: H for the features less their mean.
    mean: Doubles  # Of the features, under the Hessian's weights.
    inverse_weight: float  # One over the sum of those weights, which is H's entry for b.


@jitable
def _dot(a: Doubles, b: Doubles) -> float:
    return float((a * b).sum())  # Not by BLAS, whose threads would compete with those of a pass.


@jitable
def _whiten_v(lower: Doubles, x: Doubles, transposed: bool) -> Doubles:
    """Return x with all but its last entry multiplied by inv(L), or by its transpose.

    The transpose turns x into coefficients for the shard, and inv(L) turns its gradient back.
    """
    v = whiten(lower, x[:-1].copy().reshape(1, -1), transposed)[0]
    return np.concatenate((v, x[-1:]))


@jitable
def _value_and_gradient(objective: _Objective, x: Doubles) -> tuple[float, Doubles]:
    """Return P and g."""
    coefficients = _whiten_v(objective.lower, x, transposed=True)
    sums = objective.shard.logistic_sums(objective.target, coefficients)
    loss = sums[-1]
    loss_gradient = sums[:-1]
    g = _whiten_v(objective.lower, loss_gradient, transposed=False) + objective.lam * x
    g[-1] = loss_gradient[-1] if objective.fit_intercept else 0.0  # b is not penalised.
    v = x[:-1]
    return loss + objective.lam * _dot(v, v) / 2, g


@jitable
def _sketch_hessian(objective: _Objective, x: Doubles, control: Control) -> _Hessian:
    n, m, cost = objective.shard.sizes()
    height = sketch_height(n, m, cost)
    require_budget(8.0 * m * (height + 3 * m), control.budget, "The Hessian")
    coefficients = _whiten_v(objective.lower, x, transposed=True)
    weighted = objective.shard.with_hessian_weights(objective.target, coefficients)
    rows, ones = weighted.sketch(height, height == n, np.float64)

    inverse_weight = 1 / max(_dot(ones, ones), 1e-300) if objective.fit_intercept else 0.0
    mean = inverse_weight * (ones @ rows)
    inverse = sketched_inverse(
        rows, ones, mean, objective.lower, objective.lam, control.unwatched()
    )
    whitened_mean = whiten(objective.lower, mean.reshape(1, m), transposed=False)[0]
    return _Hessian(inverse, whitened_mean, inverse_weight)


@jitable
def _solve_hessian(H: _Hessian, g: Doubles) -> Doubles:
    """Return inv(H) g, by block elimination."""
    centered = g[:-1] - g[-1] * H.mean
    for_v = H.inverse.multiply(centered.reshape(1, -1), True)[0]
    for_b = H.inverse_weight * g[-1] - _dot(H.mean, for_v)
    return np.concatenate((for_v, np.full(1, for_b)))


@jitable
def _lbfgs_direction(H: _Hessian, g: Doubles, history: list[tuple[Doubles, Doubles]]) -> Doubles:
    """Return -inv(H) g, corrected by the two-loop recursion.

    `history` holds the latest steps, oldest first, each with the change that it made to g.
    """
    alphas = np.empty(len(history))
    for k in range(len(history) - 1, -1, -1):
        step, change = history[k]
        alphas[k] = _dot(step, g) / _dot(step, change)
        g = g - alphas[k] * change
    direction = _solve_hessian(H, g)
    for k, (step, change) in enumerate(history):
        beta = _dot(change, direction) / _dot(step, change)
        direction = direction + (alphas[k] - beta) * step
    return -direction


@jitable
def _minimize(objective: _Objective, control: Control) -> tuple[Doubles, int, int, float]:
    """Start at zero. Returns x, the code of the stop, the iterations and the residual."""
    _, m, _ = objective.shard.sizes()
    x = np.zeros(m + 1)
    P, g = _value_and_gradient(objective, x)
    H = _sketch_hessian(objective, x, control)
    P_at_sketch = P
    history = [(x, x)][:0]  # Empty, and of a type that Numba can infer.
    step_size = 1.0
    iterations = 0
    while True:
        residual = _dot(g, _solve_hessian(H, g)) / (2 * P)
        stop = control.show_iteration(iterations, residual)
        if residual <= control.tol:
            stop = CONVERGED
        elif step_size < _LEAST_STEP:
            stop = STALLED
        elif iterations >= control.max_iter:
            stop = ITERATION_LIMIT
        if stop != RUNNING:
            return x, stop, iterations, residual

        step = step_size * _lbfgs_direction(H, g, history)
        new_x = x + step
        new_P, new_g = _value_and_gradient(objective, new_x)
        iterations += 1
        # P is convex, so a slope that is still negative shows a gain, even one below rounding.
        has_gained = new_P <= P + _ARMIJO * _dot(g, step) or _dot(new_g, step) <= 0
        if not has_gained:
            step_size /= _BACKTRACK
            continue

        change = new_g - g
        if _dot(step, change) > 0:  # Any other pair would make the correction indefinite.
            history = history[1 - _HISTORY :] + [(step, change)]
        x = new_x
        P = new_P
        g = new_g
        step_size = 1.0
        if _STALE * P_at_sketch > P:
            H = _sketch_hessian(objective, x, control)
            P_at_sketch = P
            history = history[:0]


@jitable(cache=True)
def _each_target(
    shard: LogisticShard,
    n_targets: int,
    lower: Doubles,
    lam: float,
    fit_intercept: bool,
    control: Control,
) -> Result:
    """Solve for each target in turn. The result has the first stop that is not convergence."""
    _, m, _ = shard.sizes()
    solutions = np.zeros((n_targets, m + 1))
    stop = CONVERGED
    iterations = 0
    residual = 0.0
    for t in range(n_targets):
        objective = _Objective(shard, t, lower, lam, fit_intercept)
        x, own_stop, own_iterations, own_residual = _minimize(objective, control)
        np.add(solutions[t], x, solutions[t])  # An assignment would compile for seconds.
        if stop == CONVERGED:
            stop = own_stop
        iterations += own_iterations
        residual = max(residual, own_residual)
    v = solutions[:, :-1].copy()
    return new_result(v, stop, iterations, residual, intercept=solutions[:, -1].copy())


@jitable
def _feature_logistic(
    shard: LogisticShard,
    like: Doubles,
    lower: Doubles,
    lam: float,
    fit_intercept: bool,
    control: Control,
) -> RidgeFit:
    n_targets = len(stacked(like))
    result = _each_target(shard, n_targets, lower, lam, bool(fit_intercept), control)
    return feature_fit(result, like, "sketched newton")


@entry_point(failed_feature_fit, is_compilable=True)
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
    """Solve logistic regression on features, from Python or from compiled code. It does not warn.

    Args:
        X: The features: a matrix with a row for each example, or a map's `rows(X)`.
        y: -1 or +1 for each row. Each column is a problem of its own.
        lam: The penalty, which must be positive. scikit-learn's C is 1 / lam.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        tol: The objective's estimated excess over its minimum, as a share of the objective.
        max_iter: The most iterations for one column of y.
        memory_budget: Bytes for the sketched Hessian. By default, half of the memory.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of `coef`, with a row for each feature, `intercept`, `converged`, and a
        `report`.
    """
    examples = features.as_examples(X, y, sample_weight)
    if (np.abs(examples.y) != 1).any():
        raise InputError("y must be -1 or +1")
    control = feature_control(tol, max_iter, budget_bytes(memory_budget), parallel, None)
    penalty = check_positive(lam, "lam")
    shard = examples.local_shard(examples.rows, control.parallel)
    no_factor = np.empty((0, 0))
    return _feature_logistic(shard, examples.like, no_factor, penalty, fit_intercept, control)


def _whitening_factor(feature_map: FeatureMap) -> Doubles:
    """Check that this is a map, and return its L."""
    _, lower = features.as_feature_map(feature_map)._unwhitened()
    return lower


def _failed_model(reason: str, X: Any, y: Floats, features: Any) -> Any:
    return models.failed_linear_model(reason, X, y, features, losses.Logistic(), labels=y)


@entry_point(_failed_model)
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

    Several classes are fitted one against the rest.

    Args:
        X: The rows: dense, sparse, a frame, a memory map or Dask's.
        y: A label for each row.
        features: A fitted map, as from `fit_kitchen_sinks` or `fit_nystrom`.
        lam: The penalty, which must be positive. scikit-learn's C is 1 / lam.
        fit_intercept: Whether to fit an unpenalised constant.
        sample_weight: A weight, not negative, for each row.
        class_weight: A mapping from labels to weights, or "balanced".
        tol: The objective's estimated excess over its minimum, as a share of the objective.
        max_iter: The most iterations for one class.
        memory_budget: Bytes for the sketched Hessian. By default, half of the memory.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds after which the fit stops, at the end of the step under way.

    Returns:
        A `LinearClassifier` with probabilities, which applies the map to the rows that it is given.
    """
    backend = backend_for(X)
    lam = check_positive(lam, "lam")
    lower = _whitening_factor(features)
    loss = losses.Logistic()

    with Monitor(progress, callback, time_limit) as monitor:
        control = feature_control(tol, max_iter, backend.budget(memory_budget), parallel, monitor)
        groups = backend.labeled_rows(X, y, sample_weight)
        task = solvers.as_task(
            groups.labels, groups.count, loss, groups.weights, class_weight, groups.classes
        )
        examples = groups.examples(task.targets(), task.weights)
        shard = examples.map_shard(features, whiten=False, parallel=control.parallel)

        def fit_targets() -> RidgeFit:
            return _feature_logistic(shard, examples.like, lower, lam, fit_intercept, control)

        _, n_features, _ = shard.sizes()
        fit = task.fit_present_classes(n_features, fit_targets)

    warn_unless_converged(fit.report, tol)
    return cast("LinearClassifier", models.linear_model(loss, task.classes, features, lam, fit))
