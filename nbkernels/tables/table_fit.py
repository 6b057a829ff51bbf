"""The fit of a raw table: read it, encode it, learn the kernel, solve, and calibrate."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import CALLER_WARNS, warn
from nbkernels._inputs import Backend, Doubles, Rows, require_memory
from nbkernels._iteration import RUNNING, Control, Report, new_report
from nbkernels._iteration.report import ConvergenceWarning
from nbkernels.gp.data import dense_rows
from nbkernels.solvers._task import NEVER_PREDICTED, Task
from nbkernels.tables.calibration import fit_link, linked, log_probabilities
from nbkernels.tables.columns import Column
from nbkernels.tables.encoding import Encoding, encode_rows, fit_encoding
from nbkernels.tables.experts import CELL_SHARE, ROW_MULTIPLE, Experts
from nbkernels.tables.model import TableClassifier, TableRegressor
from nbkernels.tables.recipe import Learned, learn_kernel
from nbkernels.tables.solving import HURRIED_ROWS, Problem, scores_of, solve
from nbkernels.tables.training_rows import TrainingRows, training_rows
from nbkernels.tuning.planned_fit import PlannedClassifier
from nbkernels.tuning.planner import Option, Plan, plan

LOCAL_EXPERTS = "local experts"

_EXPERT_ROWS = 16_384  # Their Gram matrix then takes a gigabyte, in float32.
_SOLVER_BYTES = 1.3e9
_UNLIMITED = 1e300  # A budget in which every option fits, so that all can be listed.
_ENCODING_ROWS = 200_000  # More would hardly move a quantile.
_SAMPLE_ROWS = 2000
_FEATURE_COPIES = 6  # That a fit and its model hold at once, beside the solver's matrices.
_TIME_MARGIN = 2.0  # The estimated time must fit in what is left so many times.
# With fewer rows than this for each feature, a learned kernel partly memorises them. Leaving a row
# out of the solve alone would then make even random labels look predictable.
_ROWS_PER_FEATURE = 10
_FOLDS = 4
_MOST_CROSS_FITTED_ROWS = 1000


class Prepared(NamedTuple):
    """A table's rows as features, in the order of `taken`, with the kernel learned from them."""

    columns: tuple[Column, ...]
    encoding: Encoding
    table: Doubles
    sample: Doubles
    taken: TrainingRows
    features: Doubles
    y: Any  # The targets, or the indices of the classes.
    learned: Learned

    def fields(self) -> dict[str, Any]:
        """Return the fields that every table's model has."""
        shared = {name: getattr(self, name) for name in ("columns", "encoding", "sample")}
        return shared | {"stretch": self.learned.stretch, "n_rows": len(self.table)}


def _targets_of(task: Task, y: Any) -> Doubles:
    """Return what the solver fits: targets, 0s and 1s for two classes, or else indicators."""
    if task.classes is None or len(task.classes) == 2:
        return np.asarray(y, np.float64)
    return np.asarray(y[:, np.newaxis] == np.arange(len(task.classes)), np.float64)


def _standardised(targets: Doubles, are_alike: bool) -> Doubles:
    """Return a row for each target, of mean 0. If they `are_alike`, they are scaled together."""
    rows = targets.reshape(len(targets), -1).T
    rows = rows / (np.abs(rows).max(axis=1, keepdims=True) + math.ulp(0.0))  # Squares may overflow.
    rows = (rows - rows.mean(axis=1, keepdims=True)) * (np.ptp(rows, axis=1, keepdims=True) > 0)
    deviations = rows.std(axis=None if are_alike else 1, keepdims=True)
    return np.ascontiguousarray(rows / np.where(deviations > 0, deviations, 1.0))


def prepare(columns: tuple[Column, ...], table: Doubles, task: Task, control: Control) -> Prepared:
    """Encode the table's numbers, and learn the kernel."""
    has_classes = task.classes is not None
    n_scores = len(task.classes) if has_classes else task.y.size // len(table)
    n_bytes = 8.0 * len(table) * _FEATURE_COPIES * (2 * table.shape[1] + n_scores)
    require_memory(n_bytes, "The table's features", "Use fewer rows or columns.")
    taken = training_rows(table, task.y, task.weights, has_classes, control.seed)
    y = task.y[taken.rows]
    drawn = taken.rows[taken.is_drawn]
    targets = _targets_of(task, task.y[drawn])
    standard = _standardised(targets, are_alike=has_classes)
    encoding = fit_encoding(columns, table[drawn[:_ENCODING_ROWS]], standard[:, :_ENCODING_ROWS])
    features = encode_rows(encoding, table[taken.rows])
    is_logistic = has_classes and n_scores == 2
    learned = learn_kernel(
        features if taken.is_drawn.all() else features[taken.is_drawn],
        encoding.n_rough,
        targets[np.newaxis] if is_logistic else standard,
        has_classes,
        control,
    )
    sample = table[drawn[-_SAMPLE_ROWS:]]
    return Prepared(columns, encoding, table, sample, taken, features, y, learned)


def _planned_size(problem: Problem, exact: bool, control: Control) -> tuple[Plan, int]:
    """Return the plan, and the most rows for one solve: fewer, if the time limit is near."""
    n, width = problem.features.shape
    settings: dict[str, Any] = {
        "loss": "logistic" if problem.is_logistic else "squared",
        "exact": True,
        "n_centers": n,
        "memory_budget": control.budget,
        "n_targets": problem.y.size // n,
    }

    def by_experts(size: int) -> Option:
        one = plan(size, width, problem.kernel, **settings).choice
        seconds = one.seconds * max(n / (CELL_SHARE * size), 1.0) if n > size else one.seconds
        return one._replace(way=LOCAL_EXPERTS, exact=False, seconds=seconds)

    size = n if exact else min(n, _EXPERT_ROWS)
    seconds_left = math.inf if control.monitor is None else control.monitor.seconds_left()
    while size > HURRIED_ROWS and not exact:
        if _TIME_MARGIN * by_experts(size).seconds <= seconds_left:
            break
        size = max(size // (2 * ROW_MULTIPLE) * ROW_MULTIPLE, HURRIED_ROWS)
    if size == n:
        return plan(n, width, problem.kernel, **settings), size
    experts = by_experts(size)
    settings["memory_budget"] = _UNLIMITED
    whole = plan(n, width, problem.kernel, **settings).options
    options = [option._replace(fits=option.bytes <= control.budget) for option in whole]
    return Plan((*options, experts), experts), size


def _way_taken(planned: Plan, model: Any, is_whole: bool) -> Option:
    """The plan's choice, unless the solver could do with an exact fit, or was stopped."""
    if isinstance(model, Experts):
        return planned.choice
    if not is_whole:
        way = f"kernel on {HURRIED_ROWS:,} of the rows"
        return planned.choice._replace(way=way, exact=False, n_features=HURRIED_ROWS)
    return planned.choice if planned.choice.exact else planned.options[0]


def _final_report(report: Report, control: Control) -> Report:
    """Return the solver's report, or the stop that the user asked for. Warn unless converged."""
    stop = control.poll()
    message = f"The solver did not converge ({report.reason}). Raise lam, or let it be learned."
    if stop != RUNNING:
        report = new_report(stop, report.iterations, report.residual, report.method)
        message = f"The fit was cut short ({report.reason}), so its model may be less accurate."
    if not (report.converged or CALLER_WARNS.get()):
        warn(message, ConvergenceWarning)
    return report


def _regressor(
    prepared: Prepared, honest: Doubles, is_cross_fitted: bool, fields: dict[str, Any]
) -> TableRegressor:
    n = len(prepared.y)
    rows = np.arange(n - honest.shape[1], n)
    # If the kernel was learned on these rows too, this is Akaike's correction for that.
    n_learned = 0.0 if is_cross_fitted else prepared.learned.n_learned
    inflation = math.sqrt((n + n_learned) / max(n - n_learned, 1.0))
    residuals = inflation * (prepared.y[rows].reshape(len(rows), -1).T - honest)
    weighted = residuals * np.sqrt(prepared.taken.own_weights[rows])
    total_weight = len(honest) * prepared.taken.own_weights[rows].sum()
    kept = prepared.taken.is_drawn[rows]
    kept[prepared.taken.own_weights[rows].argmax()] = True  # So that some row is kept.
    centers = fields["model"].centers
    return TableRegressor(
        **fields,
        error=math.hypot(*weighted.flat) / math.sqrt(total_weight),
        centers=centers if len(centers) == n else prepared.features,
        honest_rows=rows[kept],
        honest_predictions=honest[:, kept],
        honest_residuals=residuals[:, kept],
    )


def _classifier(
    prepared: Prepared, honest: Doubles, is_cross_fitted: bool, classes: Any, fields: dict[str, Any]
) -> TableClassifier:
    labels = prepared.y[-honest.shape[1] :]
    weights = prepared.taken.own_weights[-len(labels) :]
    link = fit_link(honest, labels, weights, may_be_overfitted=is_cross_fitted)
    if len(classes) > 2:
        link.offsets[np.bincount(prepared.y, minlength=len(classes)) == 0] = NEVER_PREDICTED
    logs = log_probabilities(linked(link, honest))
    log_loss = -np.average(logs[labels, np.arange(len(labels))], weights=weights)
    if not is_cross_fitted:  # Akaike's correction, since the kernel was learned on these rows too.
        log_loss *= 1 + 2 * prepared.learned.n_learned / len(prepared.y)
    return TableClassifier(
        **fields,
        classes=classes,
        has_probabilities=True,
        is_multinomial=len(classes) > 2,
        error=float(log_loss),
        accuracy=float(np.average(logs.argmax(axis=0) == labels, weights=weights)),
        link=link,
    )


def _problem_of(prepared: Prepared, task: Task, lam: float | None, backend: Backend) -> Problem:
    return Problem(
        features=prepared.features,
        y=_targets_of(task, prepared.y),
        weights=prepared.taken.weights,
        is_logistic=task.classes is not None and len(task.classes) == 2,
        kernel=prepared.learned.kernel,
        lam=prepared.learned.lam * prepared.taken.usual_weight if lam is None else lam,
        backend=backend,
    )


def _cross_fitted_scores(
    prepared: Prepared, task: Task, lam: float | None, backend: Backend, control: Control
) -> Doubles | None:
    """Score the last rows by folds, each with an encoding and a kernel learned without it.

    Returns None if the rows are too many to need that, or too few for it, or if the user stops it.
    """
    rows = prepared.taken.rows
    n_kept = 0 if task.classes is None else len(np.unique(prepared.y))  # One of each class.
    fold_size = (len(rows) - n_kept) // _FOLDS
    if fold_size == 0 or len(rows) >= _ROWS_PER_FEATURE * prepared.features.shape[1]:
        return None
    n_folds = min(_FOLDS, math.ceil(_MOST_CROSS_FITTED_ROWS / fold_size))
    scores = []
    for fold in np.split(rows[-n_folds * fold_size :], n_folds):
        weights = np.zeros(len(prepared.table))
        weights[rows] = prepared.taken.weights
        weights[fold] = 0.0
        rest = prepare(prepared.columns, prepared.table, task._replace(weights=weights), control)
        if control.poll() != RUNNING:
            return None
        problem = _problem_of(rest, task, lam, backend)
        model = solve(problem, rest.learned.stretch, _EXPERT_ROWS, control).model
        features = encode_rows(rest.encoding, prepared.table[fold])
        scores.append(scores_of(model, features, control.parallel))
    return np.hstack(scores)


def fit_prepared(
    prepared: Prepared,
    task: Task,
    lam: float | None,
    exact: bool,
    backend: Backend,
    control: Control,
) -> TableRegressor | TableClassifier:
    """Solve with the default loss, and calibrate. `lam` is the user's, if one was named."""
    learned = prepared.learned
    problem = _problem_of(prepared, task, lam, backend)
    if not exact:
        control = control.within(min(control.budget, _SOLVER_BYTES))
    planned, size = _planned_size(problem, exact, control)
    model, honest, is_whole = solve(problem, learned.stretch, size, control)
    cross_fitted = _cross_fitted_scores(prepared, task, lam, backend, control)
    if cross_fitted is not None:
        honest = cross_fitted
    choice = _way_taken(planned, model, is_whole)
    fields = prepared.fields() | {
        "model": model,
        "plan": Plan(planned.options, choice),
        "kernel": learned.kernel,
        "lam": float(problem.lam),
        "choice": str(choice),
        "exact": choice.exact,
        "report": _final_report(model.report, control),
        "coef": model.coef,
    }
    if task.classes is None:
        return _regressor(prepared, honest, cross_fitted is not None, fields)
    return _classifier(prepared, honest, cross_fitted is not None, task.classes, fields)


def on_features(prepared: Prepared, task: Task) -> tuple[Rows, Task]:
    """Return the planner's problem. An absent class gets a row of no weight, to stay known."""
    known = np.arange(0 if task.classes is None else len(task.classes))
    absent = np.setdiff1d(known, prepared.y)
    rows = np.append(np.arange(len(prepared.y)), np.zeros_like(absent))
    y = prepared.y if task.classes is None else np.append(prepared.y, absent)
    weights = np.append(prepared.taken.weights, np.zeros(len(absent)))
    return dense_rows(prepared.features[rows]), task._replace(y=y, weights=weights)


def with_encoding(prepared: Prepared, planned: Any) -> TableRegressor | TableClassifier:
    """Make a table's model from the planner's model of its features. It is not calibrated."""
    fields = {field.name: getattr(planned, field.name) for field in dataclasses.fields(planned)}
    fields |= prepared.fields() | {"error": math.nan}
    if isinstance(planned, PlannedClassifier):
        return TableClassifier(**fields, accuracy=math.nan, link=None)
    nothing = np.empty((planned._predictor.outputs, 0))
    return TableRegressor(
        **fields,
        centers=np.empty((0, prepared.features.shape[1])),
        honest_rows=np.empty(0, np.int64),
        honest_predictions=nothing,
        honest_residuals=nothing,
    )
