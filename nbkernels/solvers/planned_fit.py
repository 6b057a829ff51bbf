"""`fit`: a kernel, a loss and a penalty by default, and the solver that `planner` chooses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nbkernels._compile.faults import InputError
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.parameters import nonnegative
from nbkernels._inputs.rows import Rows, as_rows, is_sparse
from nbkernels.features.exact import fit_exact_features
from nbkernels.features.nystrom import fit_nystrom
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.linalg.report import Progress, Report
from nbkernels.losses.base import Loss
from nbkernels.losses.squared import Squared
from nbkernels.solvers import _costs
from nbkernels.solvers._adequacy import loses_too_much, refuse_useless_scale
from nbkernels.solvers._defaults import chosen_loss, default_kernel
from nbkernels.solvers._model import Classifier, Model, Regressor
from nbkernels.solvers._ridge_trends import large_trends
from nbkernels.solvers._task import Task, as_task
from nbkernels.solvers.feature_ridge import fit_feature_ridge
from nbkernels.solvers.linear_sdca import fit_linear_sdca
from nbkernels.solvers.nystrom_ridge import fit_nystrom_ridge
from nbkernels.solvers.planner import Option, Plan, plan
from nbkernels.solvers.ridge import fit_ridge
from nbkernels.solvers.sdca import fit_sdca
from nbkernels.structure.finding import FINDERS

_LONGEST_UNASKED = 3600.0  # Seconds of an exact fit that takes over from an approximation.


@dataclass(frozen=True, eq=False)
class _Planned(Model):
    """`model` is the solver's own. `exact` says whether it is the kernel's model, or near it."""

    model: Any = field(metadata=PYTHON_ONLY, repr=False)
    plan: Plan = field(metadata=PYTHON_ONLY, repr=False)
    kernel: Kernel
    lam: float
    choice: str
    exact: bool
    report: Report
    coef: Doubles = field(repr=False)

    @cached_property
    def _predictor(self) -> Any:
        return self.model._predictor


@dataclass(frozen=True, eq=False)
class PlannedRegressor(_Planned, Regressor):
    """What `fit` returns for targets."""

    def _scores(self, X: Any, parallel: bool) -> Floats:
        return self.model._scores(X, parallel)  # It may know a structure.

    _compiled__scores = Regressor._scores


@dataclass(frozen=True, eq=False)
class PlannedClassifier(_Planned, Classifier):
    """What `fit` returns for labels."""

    classes: Any = field(metadata=PYTHON_ONLY)
    has_probabilities: bool


def _target_count(task: Task) -> int:
    if task.classes is None:
        return task.y.size // len(task.y)
    return len(task.classes) if len(task.classes) > 2 else 1


def _exact_instead(found: Plan, n_centers: int) -> Plan:
    """The plan with its fastest exact option, in place of an approximation that lost too much."""
    options = [option for option in found.options if option.exact and option.fits]
    best = min(options, key=lambda option: option.seconds, default=None)
    if best is None or best.seconds > _LONGEST_UNASKED:
        cost = "too much memory" if best is None else f"about {best.seconds / 3600:.2g} hours"
        raise InputError(
            f"{n_centers} centres lose most of what the kernel could learn, and an exact fit would "
            f"take {cost}. Raise n_centers, widen the kernel, or pass exact=True; or pass one of "
            "the options of `plan` to accept the loss."
        )
    return Plan(found.options, best)


def _follow(
    option: Option,
    insist: bool,
    X: Rows,
    y: Any,
    kernel: Kernel,
    loss: Loss,
    seed: int,
    **shared: Any,
) -> Any:
    """Fit in this way. `shared` holds the arguments that every solver takes."""
    ridge, stored = type(loss) is Squared, option.stored
    structure = option.way.split(" + ")[-1]
    if structure in FINDERS:  # "auto" finds it again, and can fall back on the general solver.
        return fit_ridge(X, y, kernel, method=structure if insist else "auto", **shared)
    if option.way == "kernel" and ridge:
        if stored and _costs.is_direct(X.count):
            return fit_ridge(X, y, kernel, method="cholesky", **shared)
        return fit_ridge(X, y, kernel, method="cg", store=stored, **shared)
    if option.way == "kernel":
        budget = shared["memory_budget"] if stored else _costs.FRUGAL_BYTES_A_ROW * X.count
        return fit_sdca(X, y, kernel, loss=loss, seed=seed, **{**shared, "memory_budget": budget})
    if option.way == "approximate map" and ridge:
        centers = option.n_features
        return fit_nystrom_ridge(X, y, kernel, n_centers=centers, seed=seed, store=stored, **shared)
    features: Any
    if option.exact:
        features = fit_exact_features(X, kernel)
    else:
        features = fit_nystrom(
            X, kernel, n_centers=option.n_features, seed=seed, parallel=shared["parallel"]
        )
    if ridge:
        return fit_feature_ridge(X, y, features, store=stored, **shared)
    return fit_linear_sdca(X, y, loss=loss, features=features, store=stored, seed=seed, **shared)


@fits_table
def fit(
    X: Any,
    y: Any,
    kernel: Kernel | None = None,
    *,
    task: str | None = None,
    loss: Loss | str | None = None,
    lam: float | None = None,
    exact: bool = False,
    n_centers: int = 2048,
    option: Option | None = None,
    sample_weight: Any = None,
    seed: int = 0,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
) -> PlannedRegressor | PlannedClassifier:
    """Fit a kernel model in the way that `plan` finds fastest. Read `choice` and `exact` after.

    Args:
        kernel: By default RBF, on standardised columns. One that you name is used as it is, but a
            scale at which it could learn nothing is an error.
        task: "regression" or "classification". By default, text, booleans, a category type or two
            values are classes, and fractions are targets. Whole numbers that could be either are
            an error, unless `task` or `loss` is given.
        loss: By default "squared" for regression, and "hinge" for classification.
        lam: By default 0.1 for the squared loss, and otherwise 1.
        exact: If true, never approximate the kernel. Otherwise an approximation is checked, and
            gives way to an exact fit if it loses most of what the kernel could learn.
        option: One of the plan's options, to take in place of its choice.
    """
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    chosen = chosen_loss(y, task, loss)
    problem = as_task(y, rows.count, chosen, sample_weight, None)
    lam_is_given = lam is not None
    if lam is None:
        lam = 0.1 if type(chosen) is Squared else 1.0
    lam = nonnegative(lam, "lam")
    if kernel is None:
        kernel = default_kernel(rows, problem.weights)
    else:
        refuse_useless_scale(
            as_kernel(kernel, "kernel"), rows, problem.weights, lam, lam_is_given, parallel
        )
    # Only the exact solver keeps a huge linear term from swamping the rest of the kernel.
    if type(chosen) is Squared and option is None:
        split = large_trends(kernel, rows, lam, problem.weights, memory_budget)
    else:
        split = None
    nonzeros = rows.entries_per_row() if is_sparse(rows.matrix()) else None
    found = plan(
        rows.count,
        rows.width,
        kernel,
        loss=chosen,
        exact=exact or split is not None,
        n_centers=n_centers,
        memory_budget=memory_budget,
        nonzeros=nonzeros,
        n_targets=_target_count(problem),
        X=rows,
    )
    if option is not None:
        if not isinstance(option, Option) or option[:4] not in [o[:4] for o in found.options]:
            raise InputError("option must come from `plan` for the same X, kernel and n_centers")
        if exact and not option.exact:
            raise InputError("option is approximate, and exact=True rules that out")
        found = Plan(found.options, option)
    watching = {"progress": progress, "callback": callback, "time_limit": time_limit}
    shared = {"lam": lam, "sample_weight": sample_weight, "memory_budget": memory_budget}
    settings = {"parallel": parallel, **shared, **watching}
    if split is not None:
        model = fit_ridge(rows, y, kernel, **settings)
    else:
        model = _follow(found.choice, option is not None, rows, y, kernel, chosen, seed, **settings)
    was_stopped = model.report.reason in ("time limit", "callback")
    is_doubtful = option is None and not found.choice.exact and not was_stopped
    if is_doubtful and loses_too_much(model, kernel, rows, problem, parallel):
        found = _exact_instead(found, n_centers)
        model = _follow(found.choice, False, rows, y, kernel, chosen, seed, **settings)
    outcome = float(lam), str(found.choice), found.choice.exact, model.report, model.coef
    if isinstance(model, Classifier):
        return PlannedClassifier(
            model, found, kernel, *outcome, model.classes, model.has_probabilities
        )
    return PlannedRegressor(model, found, kernel, *outcome)
