"""Kernel machines by dual coordinate ascent: the SVM, logistic regression, SVR, and any `Loss`.

Minimise sum_i w_i loss(y_i, f(x_i) + b) + lam |f|^2 / 2, where f = sum_i c_i k(., x_i).

Symbols: K is the Gram matrix and C = w / lam. The dual variable of row i is c_i / C_i. With an
intercept b, the coefficients c sum to zero. `duality` states the dual.

Each iteration takes up to 1,024 rows (the worst violators; for a smooth loss, random ones), builds
their block of K, takes coordinate steps within it, and updates K c by one fused product over the
coefficients that changed.

Cost: up to 1,024 n kernel values an iteration; memory linear in n.

Stopping, on a freshly computed K c: for the hinge and epsilon-insensitive losses, no KKT condition
is off by more than tol, as in LIBSVM. Otherwise the duality gap is at most tol times the primal.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.rebinding import is_ours
from nbkernels._compile.options import by_type, jitable
from nbkernels._compile.record_layout import RecordType
from nbkernels._compile.records import is_a
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.labels import class_weights, encode_labels
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.rows import as_rows
from nbkernels._inputs.targets import as_column, sample_weights
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.report import Monitor, Progress, Report, new_report, warn_unless_converged
from nbkernels.losses.base import Loss, check_targets
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.losses.hinge import Hinge
from nbkernels.losses.logistic import Logistic
from nbkernels.losses.squared import Squared
from nbkernels.losses.squared_hinge import SquaredHinge
from nbkernels.operators.operator import mixed_operator
from nbkernels.solvers._sdca_loops import Settings, ascend, ascend_box
from nbkernels.solvers._sdca_steps import Box
from nbkernels.solvers.duality import from_predictions
from nbkernels.solvers.sdca_models import SdcaClassifier, SdcaRegressor


def _hinge_box(loss: Loss, y: Doubles, C: Doubles) -> tuple[bool, Box]:
    return True, Box(y, C * np.minimum(y, 0.0), C * np.maximum(y, 0.0), 0.0)


def _tube_box(loss: EpsilonInsensitive, y: Doubles, C: Doubles) -> tuple[bool, Box]:
    return True, Box(y, -C, C, loss.epsilon)


def _no_box(loss: Loss, y: Doubles, C: Doubles) -> tuple[bool, Box]:
    return False, Box(y, C, C, 0.0)


@by_type
def _box(loss: Any, y: Doubles, C: Doubles) -> Callable[..., tuple[bool, Box]]:
    """Whether the loss is piecewise linear, and then its dual."""
    if not (isinstance(loss, RecordType) or is_ours(type(loss))):  # A subclass may be any loss.
        return _no_box
    if is_a(loss, Hinge):
        return _hinge_box
    return _tube_box if is_a(loss, EpsilonInsensitive) else _no_box


@jitable
def _tolerance(tol: float | None, linear: bool) -> float:
    return (1e-3 if linear else 1e-5) if tol is None else positive(tol, "tol")


class SdcaFit(NamedTuple):
    """What `solve_sdca` returns. `coef` has an entry for each row; `gap` is primal minus dual."""

    coef: Doubles
    intercept: float
    converged: bool
    gap: float
    report: Report


@jitable
def solve_sdca(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    loss: Loss,
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    uniform: bool = False,
    seed: int = 0,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> SdcaFit:
    """Fit one kernel machine, from Python or compiled code. It does not warn: read `converged`.

    With a loss that classifies, y is -1 or +1. `uniform` takes one step at each of a
    stream of random rows, and stops on the relative gap whatever the loss.
    """
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    targets, weights = as_column(y, "y", rows.count), sample_weights(sample_weight, rows.count)
    check_targets(loss, targets)
    penalty, counted = positive(lam, "lam"), np.flatnonzero(weights)
    targets, weights = targets[counted], weights[counted]
    if loss.classifies and fit_intercept and targets.min() == targets.max():
        raise InputError("y has only one class among the rows with a weight")
    C = weights / penalty
    linear, box = _box(loss, targets, C)
    goal = _tolerance(tol, linear)
    limit = 10_000 + 2 * rows.count if max_iter is None else whole(max_iter, "max_iter", 0)
    gram, noise = mixed_operator(kernel, rows, parallel)
    K, c = gram.op_restricted(counted), np.zeros(len(counted))
    settings = Settings(
        bool(fit_intercept),
        goal,
        limit,
        bool(uniform),
        whole(seed, "seed", 0),
        noise,
        bool(parallel),
    )
    if linear and not uniform:
        end = ascend_box(K, box, c, settings, _monitor)
    else:
        end = ascend(K, loss, targets, C, c, 0.0, settings, _monitor)
    gap = from_predictions(loss, targets, weights, c, end.f, end.intercept, penalty).gap
    coef = np.zeros(rows.count)
    for k in range(len(counted)):
        coef[counted[k]] = c[k]
    report = new_report(end.stop, end.iterations, end.measure, "sdca")
    return SdcaFit(coef, end.intercept, report.converged, gap, report)


_LOSSES: dict[str, Loss] = {
    "hinge": Hinge(),
    "squared_hinge": SquaredHinge(),
    "logistic": Logistic(),
    "squared": Squared(),
    "epsilon_insensitive": EpsilonInsensitive(),
}


def fit_sdca(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    *,
    loss: Loss | str = "hinge",
    lam: float,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    uniform: bool = False,
    seed: int = 0,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> SdcaClassifier | SdcaRegressor:
    """Fit a kernel machine: a classifier of two classes, or a regressor, as the loss decides.

    `loss` is a `Loss` or its name. `lam` is LIBSVM's 1 / C. `class_weight` maps labels to weights,
    or is "balanced". `tol` is 1e-3 for piecewise linear losses, and otherwise 1e-5. The other
    arguments are those of `solve_sdca` and `fit_ridge`. It warns if the solver stops short.
    """
    if not isinstance(loss, Loss):
        if not isinstance(loss, str) or loss not in _LOSSES:
            raise InputError(f"loss must be a Loss or one of {', '.join(_LOSSES)}; not {loss!r}")
        loss = _LOSSES[loss]
    rows = as_rows(X, "X")
    if loss.classifies and rows.count:
        classes, indices = encode_labels(y, rows.count)
        if len(classes) != 2:
            found = "only one class" if len(classes) == 1 else f"{len(classes)} classes"
            raise InputError(f"y has {found}, and fit_sdca separates two")
        weights = sample_weights(sample_weight, rows.count)
        y, sample_weight = 2.0 * indices - 1, class_weights(class_weight, classes, indices, weights)
    elif class_weight is not None:
        raise InputError("class_weight needs a loss that classifies")
    with Monitor(progress, callback, time_limit) as monitor:
        settings = fit_intercept, sample_weight, tol, max_iter, uniform, seed, parallel
        fit = solve_sdca(rows, y, kernel, loss, lam, *settings, monitor)
    warn_unless_converged(fit.report, _tolerance(tol, type(loss) in (Hinge, EpsilonInsensitive)))
    support = np.flatnonzero(fit.coef)
    centers, coef = (
        None if isinstance(kernel, Precomputed) else rows.matrix()[support],
        fit.coef[support],
    )
    coef.setflags(write=False)
    parts = copy.deepcopy(kernel), loss, centers, support, coef, float(fit.intercept), rows.count
    outcome = float(lam), fit.gap, fit.report
    model: SdcaClassifier | SdcaRegressor
    if loss.classifies:
        model = SdcaClassifier(*parts, *outcome, classes, type(loss) is Logistic)
    else:
        model = SdcaRegressor(*parts, *outcome)
    model._expansion  # noqa: B018  Built now, while a user's kernel is as it was for the fit.
    return model
