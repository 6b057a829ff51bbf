"""`fit`: a kernel, a loss and a penalty by default, and the solver that `planner` chooses."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.rows import Rows, as_rows, is_sparse
from nbkernels.features.base import sample_of
from nbkernels.features.exact import fit_exact_features
from nbkernels.features.nystrom import fit_nystrom
from nbkernels.kernels.bandwidth import scale_gamma
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.rules import LengthScaled
from nbkernels.linalg.report import Progress, Report
from nbkernels.losses.base import Loss
from nbkernels.losses.squared import Squared
from nbkernels.solvers import _costs
from nbkernels.solvers._model import Classifier, Model, Regressor
from nbkernels.solvers._task import as_task, named_loss
from nbkernels.solvers.feature_ridge import fit_feature_ridge
from nbkernels.solvers.linear_sdca import fit_linear_sdca
from nbkernels.solvers.nystrom_ridge import fit_nystrom_ridge
from nbkernels.solvers.planner import Option, Plan, plan
from nbkernels.solvers.ridge import fit_ridge
from nbkernels.solvers.sdca import fit_sdca
from nbkernels.structure.finding import FINDERS

_MOST_CLASSES = 50  # Whole numbers with more distinct values than this are taken for targets.
_SAMPLE = 10_000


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


def _default_kernel(X: Rows) -> Kernel:
    """RBF on standardised columns. Where most entries are zero, all columns share one scale."""
    sample = sample_of(X, _SAMPLE, 0).astype(np.float64)
    if (sample != 0).sum() < 0.25 * sample.shape[0] * sample.shape[1]:
        return RBF(scale_gamma(sample))
    columns = sample.toarray() if is_sparse(sample) else sample
    varies = np.ptp(columns, axis=0) > 0
    scales = np.where(varies, columns.std(axis=0), np.abs(columns[0]) + (columns[0] == 0))
    return LengthScaled(RBF(1 / max(int(varies.sum()), 1)), scales.tolist())


def _default_loss(y: Any) -> str:
    values = np.asarray(y)
    if values.dtype.kind == "O" and all(isinstance(value, numbers.Real) for value in values.flat):
        values = np.array(values.tolist())
    if values.ndim > 2 or values.shape[1:] not in ((), (1,)):
        return "squared"
    if values.dtype.kind not in "iuf":
        return "hinge"
    distinct = np.unique(values)
    few = len(distinct) <= min(_MOST_CLASSES, len(values) / 3) and (distinct % 1 == 0).all()
    return "hinge" if len(distinct) == 2 or (few and len(distinct) > 1) else "squared"


def _target_count(y: Any, n: int, loss: Loss) -> int:
    task = as_task(y, n, loss, None, None)
    if task.classes is None:
        return task.y.size // n
    return len(task.classes) if len(task.classes) > 2 else 1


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


def fit(
    X: Any,
    y: Any,
    kernel: Kernel | None = None,
    *,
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
        kernel: By default RBF, on standardised columns, with gamma one over their number.
        loss: By default "hinge" if y holds text, booleans, two values, or up to 50 whole numbers
            that occur three times each on average; otherwise "squared".
        lam: By default 0.1 for the squared loss, and otherwise 1.
        exact: Whether to rule out the approximate map.
        option: One of the plan's options, to take in place of its choice.
    """
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    kernel = _default_kernel(rows) if kernel is None else kernel
    chosen = named_loss(_default_loss(y) if loss is None else loss)
    lam = (0.1 if type(chosen) is Squared else 1.0) if lam is None else lam
    nonzeros = rows.entries_per_row() if is_sparse(rows.matrix()) else None
    found = plan(
        rows.count,
        rows.width,
        kernel,
        loss=chosen,
        exact=exact,
        n_centers=n_centers,
        memory_budget=memory_budget,
        nonzeros=nonzeros,
        n_targets=_target_count(y, rows.count, chosen),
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
    model = _follow(
        found.choice,
        option is not None,
        rows,
        y,
        kernel,
        chosen,
        seed,
        parallel=parallel,
        **shared,
        **watching,
    )
    outcome = float(lam), str(found.choice), found.choice.exact, model.report, model.coef
    if isinstance(model, Classifier):
        return PlannedClassifier(
            model, found, kernel, *outcome, model.classes, model.has_probabilities
        )
    return PlannedRegressor(model, found, kernel, *outcome)
