"""From a user's arguments to a linear model, for the solvers that run to a tolerance.

This is the body of `fit_linear_sdca`, `fit_sag` and `fit_coordinate_descent`. Python only.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nbkernels import solvers
from nbkernels._inputs import Doubles, as_rows, as_start, compacted, is_wide, on_all_columns
from nbkernels._iteration import (
    Control,
    Monitor,
    Progress,
    Result,
    checked_control,
    warn_unless_converged,
)
from nbkernels.models.linear import LinearClassifier, LinearRegressor, linear_model
from nbkernels.prediction.linear_map import on_true_columns
from nbkernels.solvers._dual import tolerance
from nbkernels.solvers._feeding import rows_or_features
from nbkernels.solvers._problem import Fit, Problem, as_fit, checked_problem
from nbkernels.solvers._task import as_task

if TYPE_CHECKING:
    from nbkernels.features.base import FeatureMap
    from nbkernels.losses.base import Loss


def fit_linear_model(
    solver: Callable[[Any, Loss, Problem, Control, Doubles], tuple[Result, str]],
    X: Any,
    y: Any,
    *,
    loss: Loss | str,
    lam: float,
    features: FeatureMap | None,
    fit_intercept: bool,
    sample_weight: Any,
    class_weight: Any,
    tol: float | None,
    max_iter: int,
    seed: int,
    start: LinearClassifier | LinearRegressor | None,
    store: bool | None,
    memory_budget: float | None,
    parallel: bool,
    progress: bool | None,
    callback: Callable[[Progress], object] | None,
    time_limit: float | None,
) -> LinearClassifier | LinearRegressor:
    """Check a user's arguments, run the solver, warn if it stops short, and return the model.

    `solver` takes the rows, the loss, the problem, the control and the weights to start from. It
    returns its result, and the name of the method that made it.
    """
    rows = as_rows(X, "X")
    task = as_task(y, rows.count, loss, sample_weight, class_weight, may_be_multinomial=True)

    if start is not None and not isinstance(start, LinearClassifier | LinearRegressor):
        raise TypeError(f"start must be a linear model, not {type(start).__name__}")
    with Monitor(progress, callback, time_limit) as monitor:
        tol = tolerance(tol, task.loss, task.y)
        control = checked_control(tol, max_iter, seed, parallel, monitor)
        # Every epoch reads the features again, so even the cheapest are worth storing.
        Z = rows_or_features(rows, features, store, memory_budget, worth=0.0, parallel=parallel)
        width = Z.width
        first_coef = None if start is None else start.coef
        used = None
        # An empty column's weight is 0, so the solver need not see it.
        if is_wide(Z) and (first_coef is None or len(first_coef) == width):
            Z, used = compacted(Z)
            first_coef = None if first_coef is None else first_coef[used]

        def fit_targets() -> Fit:
            targets = task.targets()
            problem = checked_problem(targets, task.loss, lam, fit_intercept, task.weights)
            first = as_start(first_coef, Z.width, targets)
            if task.is_multinomial:
                result, method = solvers.fit_multinomial(Z, problem, control, first)
            else:
                result, method = solver(Z, task.loss, problem, control, first)
            return as_fit(result.x, result, targets, problem.lam, method)

        fit = task.fit_present_classes(Z.width, fit_targets)

    warn_unless_converged(fit.report, control.tol)
    model = linear_model(
        task.loss, task.classes, features, lam, fit, is_multinomial=task.is_multinomial
    )
    if used is None:
        return model
    return on_true_columns(model, used, width, coef=on_all_columns(fit.coef, used, width, axis=0))
