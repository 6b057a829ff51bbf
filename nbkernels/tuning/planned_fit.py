"""The fit of a given kernel, by the solver that `planner` expects to be fastest.

An approximate fit is checked afterwards (`_adequacy`). If it lost too much, the fit is made again
exactly. The model records what was chosen.
"""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from nbkernels._compile import PYTHON_ONLY, InputError
from nbkernels._inputs import (
    Backend,
    Doubles,
    Rows,
    SparseRows,
    budget_bytes,
)
from nbkernels._iteration import Report
from nbkernels.features.exact import fit_exact_features
from nbkernels.features.nystrom import fit_nystrom
from nbkernels.kernels.base import Kernel
from nbkernels.losses.base import Loss
from nbkernels.losses.squared import Squared
from nbkernels.models.base import Classifier, Model, Regressor
from nbkernels.solvers import _costs
from nbkernels.solvers._ridge_trends import large_trends
from nbkernels.solvers._task import MULTINOMIAL, Task
from nbkernels.solvers.feature_ridge import fit_feature_ridge
from nbkernels.solvers.linear_sdca import fit_linear_sdca
from nbkernels.solvers.nystrom_ridge import fit_nystrom_ridge
from nbkernels.solvers.ridge import fit_ridge
from nbkernels.solvers.sdca import fit_sdca
from nbkernels.structured.finding import STRUCTURE_FINDERS
from nbkernels.tuning._adequacy import loses_too_much
from nbkernels.tuning.planner import APPROXIMATE_MAP, KERNEL, Option, Plan, choose, plan

_HOUR = 3600.0
_LONGEST_REFIT = _HOUR  # An exact fit that would take longer is left for the user to ask for.


@dataclass(frozen=True, eq=False)
class _Planned(Model):
    """A solver's model, and how `fit` came to it. The subclasses describe the fields."""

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

    def _with_model(self, model: Any) -> Self:
        """Return a copy, whose solver's model is replaced by a compressed one."""
        changes = {"model": model, "coef": model.coef, "report": model.report, "exact": False}
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True, eq=False)
class PlannedRegressor(_Planned, Regressor):
    """The regression model that `fit` returns. It predicts as the chosen solver's model does.

    Attributes:
        model: The model that the chosen solver returned.
        plan: The ways to fit that were considered, and the one that was taken.
        kernel: The kernel of the fit, as given or as chosen by default.
        lam: The penalty of the fit.
        choice: The way that was taken, in words.
        exact: Whether the kernel itself was fitted, and not an approximation of it.
        report: How the solver ended.
        coef: The coefficients of `model`.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
        float32_targets: Whether y was float32. Only then does float32 X give float32 predictions.
    """

    def _structured_scores(self, rows: Rows, parallel: bool) -> Doubles | None:
        return self.model._structured_scores(rows, parallel)


@dataclass(frozen=True, eq=False)
class PlannedClassifier(_Planned, Classifier):
    """The classifier that `fit` returns. It predicts as the chosen solver's model does.

    Attributes:
        model: The model that the chosen solver returned.
        plan: The ways to fit that were considered, and the one that was taken.
        kernel: The kernel of the fit, as given or as chosen by default.
        lam: The penalty of the fit.
        choice: The way that was taken, in words.
        exact: Whether the kernel itself was fitted, and not an approximation of it.
        report: How the solver ended.
        coef: The coefficients of `model`.
        classes: The sorted labels.
        has_probabilities: Whether `predict_proba` works, which takes the logistic loss.
        is_multinomial: Whether the probabilities are the softmax of the scores. Otherwise each
            class was fitted against the rest.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    classes: Any = field(metadata=PYTHON_ONLY)
    has_probabilities: bool
    is_multinomial: bool = field(default=False, kw_only=True)


def _planned_model(
    model: Any, taken: Plan, kernel: Kernel, lam: float
) -> PlannedRegressor | PlannedClassifier:
    fields: dict[str, Any] = {
        "model": model,
        "plan": taken,
        "kernel": kernel,
        "lam": float(lam),
        "choice": str(taken.choice),
        "exact": taken.choice.exact,
        "report": model.report,
        "coef": model.coef,
    }
    if not isinstance(model, Classifier):
        return PlannedRegressor(**fields)
    return PlannedClassifier(
        **fields,
        classes=model.classes,
        has_probabilities=model.has_probabilities,
        is_multinomial=model.is_multinomial,
    )


# Choosing an option


def _target_count(task: Task) -> int:
    """The number of columns of y; or of its classes, though two classes make one target."""
    if task.classes is None:
        return task.y.size // len(task.y)
    return len(task.classes) if len(task.classes) > 2 else 1


def _method_of(option: Option) -> tuple[str, bool, bool, int]:
    """The option without its costs, which may differ between two plans for the same data."""
    return option.way, option.stored, option.exact, option.n_features


def runs_on(backend: Backend, option: Option, task: Task) -> bool:
    """Whether the back end has a solver for this option. Any other is for the CPU alone."""
    if type(task.loss) is not Squared:
        return option.way == KERNEL
    if option.way == KERNEL and _costs.uses_cholesky(option.n_features, option.stored):
        return True
    can_store = backend.resolve_store(option.stored) == option.stored
    return option.way in (KERNEL, APPROXIMATE_MAP) and can_store


def _is_offered(backend: Backend, option: Option, task: Task) -> bool:
    """A method is left to the CPU only if the back end lacks it altogether, and allows that."""
    lacks_method = not runs_on(backend, option._replace(stored=False), task)
    return runs_on(backend, option, task) or (lacks_method and backend.allows_cpu_methods)


def _with_users_choice(proposed: Plan, option: Any, exact: bool) -> Plan:
    """Return the plan with the user's option as its choice, if it offers that option."""
    offered = [_method_of(other) for other in proposed.options]
    if not isinstance(option, Option) or _method_of(option) not in offered:
        raise InputError("option must come from `plan` for the same X, kernel and n_centers")
    if exact and not option.exact:
        raise InputError("option is approximate, and exact=True rules that out")
    return Plan(proposed.options, option)


def _with_exact_choice(failed: Plan, n_centers: int) -> Plan:
    """Return the plan with its fastest exact option, in place of an approximation that failed."""
    options = [option for option in failed.options if option.exact and option.fits]
    best = min(options, key=lambda option: option.seconds, default=None)
    if best is None or best.seconds > _LONGEST_REFIT:
        cost = "too much memory" if best is None else f"about {best.seconds / _HOUR:.2g} hours"
        raise InputError(
            f"{n_centers} centres lose most of what the kernel could learn, and an exact fit would "
            f"take {cost}. Raise n_centers, widen the kernel, or pass exact=True; or pass one of "
            "the options of `plan` to accept the loss."
        )
    return Plan(failed.options, best)


# Running an option. `shared` holds the keywords that every solver takes, such as lam.


def _fit_squared_loss(
    option: Option, is_forced: bool, X: Rows, y: Any, kernel: Kernel, seed: int, **shared: Any
) -> Any:
    """Run the ridge solver for this option. `is_forced` says that the user chose it."""
    structure = option.way.split(" + ")[-1]  # A sum, such as "banded + low rank", goes by its end.
    if structure in STRUCTURE_FINDERS:
        # "auto" finds the structure again, and can fall back on the general solver.
        return fit_ridge(X, y, kernel, method=structure if is_forced else "auto", **shared)
    if option.way == KERNEL:
        if _costs.uses_cholesky(option.n_features, option.stored):
            return fit_ridge(X, y, kernel, method="cholesky", **shared)
        return fit_ridge(X, y, kernel, method="cg", store=option.stored, **shared)
    if option.way == APPROXIMATE_MAP:
        return fit_nystrom_ridge(
            X.matrix(),
            y,
            kernel,
            n_centers=option.n_features,
            seed=seed,
            store=option.stored,
            **shared,
        )
    return fit_feature_ridge(X, y, fit_exact_features(X, kernel), store=option.stored, **shared)


def _fit_other_loss(
    option: Option, X: Rows, y: Any, kernel: Kernel, loss: Loss | str, seed: int, **shared: Any
) -> Any:
    """Run the dual solver for this option."""
    if option.way == KERNEL:
        if not option.stored:  # `fit_sdca` stores as much as its budget allows.
            shared["memory_budget"] = _costs.FRUGAL_ROW_BYTES * option.n_features
        return fit_sdca(X, y, kernel, loss=loss, seed=seed, **shared)
    features: Any
    if option.way == APPROXIMATE_MAP:
        features = fit_nystrom(
            X, kernel, n_centers=option.n_features, seed=seed, parallel=shared["parallel"]
        )
    else:
        features = fit_exact_features(X, kernel)
    return fit_linear_sdca(
        X, y, loss=loss, features=features, store=option.stored, seed=seed, **shared
    )


def fit_planned(
    rows: Rows,
    y: Any,
    task: Task,
    kernel: Kernel,
    lam: float,
    exact: bool,
    n_centers: int,
    option: Option | None,
    seed: int,
    backend: Backend,
    shared: dict[str, Any],
) -> PlannedRegressor | PlannedClassifier:
    """Fit with this kernel and lam. `task` is y as checked, and `shared` goes to the solver."""
    memory_budget = shared["memory_budget"]
    budget = budget_bytes(memory_budget)
    is_ridge = type(task.loss) is Squared
    shared = shared | {"lam": lam}

    # Only `fit_ridge`, left to choose its method, keeps a huge linear term from swamping the rest.
    has_trends = False
    if is_ridge and option is None and backend.allows_cpu_methods:
        has_trends = large_trends(kernel, rows, lam, task.weights, budget) is not None
    taken = plan(
        rows.count,
        rows.width,
        kernel,
        loss=task.loss,
        exact=exact or has_trends,
        n_centers=n_centers,
        memory_budget=memory_budget,
        nonzeros=rows.entries_per_row() if isinstance(rows, SparseRows) else None,
        n_targets=_target_count(task),
        X=rows,
    )
    is_forced = option is not None
    if is_forced:
        taken = _with_users_choice(taken, option, exact)
    else:
        offered = [other for other in taken.options if _is_offered(backend, other, task)]
        taken = Plan(tuple(offered), choose(offered, exact or has_trends, budget))

    def run(choice: Option) -> Any:
        if has_trends:
            return fit_ridge(rows, y, kernel, **shared)
        options = shared | {"device": backend} if runs_on(backend, choice, task) else shared
        if is_ridge:
            return _fit_squared_loss(choice, is_forced, rows, y, kernel, seed, **options)
        named = MULTINOMIAL if task.is_multinomial else task.loss
        return _fit_other_loss(choice, rows, y, kernel, named, seed, **options)

    model = run(taken.choice)
    was_interrupted = model.report.reason in ("time limit", "callback")
    needs_check = not (taken.choice.exact or is_forced or was_interrupted)
    if needs_check and loses_too_much(model, kernel, rows, task, shared["parallel"]):
        taken = _with_exact_choice(taken, n_centers)
        model = run(taken.choice)
    return _planned_model(model, taken, kernel, lam)
