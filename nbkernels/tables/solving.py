"""The fit on all of a table's rows, with *honest* scores for some: those of a fit that lacked them.

A few thousand rows get leave-one-out scores from one Cholesky factor. With c as the coefficients
and v_i as the variance of f_i given the other rows, leaving out row i lowers f_i by c_i v_i. That
is exact for ridge regression, and one step of Newton's method for the logistic loss.

A longer table holds some rows out of a first fit. A second fit then starts from that one and takes
them back, unless they are too few to matter. Beyond a size, local experts do each fit.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from nbkernels._compile import CALLER_WARNS, setting
from nbkernels._inputs import Backend, Doubles, one_for_each_target, stacked, unstacked
from nbkernels._iteration import CONVERGED, RUNNING, STALLED, Control, Progress, Report, new_report
from nbkernels.gp.data import Data
from nbkernels.gp.posterior import Exact
from nbkernels.kernels.base import Kernel
from nbkernels.models.ridge import RidgeModel
from nbkernels.pairwise.matvec import matvec
from nbkernels.solvers.ridge import fit_ridge
from nbkernels.solvers.sdca import fit_sdca
from nbkernels.tables.experts import Experts, cut_into_cells
from nbkernels.tables.training_rows import with_classes_first

HURRIED_ROWS = 1024  # Once the user has asked to stop, a fit takes only so many. That is instant.

_MOST_FACTORED_ROWS = 6000
_MOST_HONEST_ROWS = 1500  # Their mean error is then known to a few percent.
_HELD_OUT_SHARE = 0.15
_NEGLIGIBLE_SHARE = 0.03  # Of the rows. Without them, the error is higher by under a percent.
_RESIDUAL_SHARE = 0.01  # Of the noise's deviation. A smaller residual changes no prediction.
_GAP = 1e-3
_LEAST_CURVATURE = 1e-6


class Problem(NamedTuple):
    """A kernel and rows to fit, which are in a random order."""

    features: Doubles
    y: Doubles  # A vector or columns of targets; or, if `is_logistic`, a vector of 0s and 1s.
    weights: Doubles
    is_logistic: bool
    kernel: Kernel
    lam: float
    backend: Backend  # For the iterative solves.

    def take(self, rows: Any) -> "Problem":
        """Return the problem of some rows."""
        features, y, weights = (part[rows] for part in self[:3])
        return self._replace(features=features, y=y, weights=weights)


class Solution(NamedTuple):
    """A model of the features, and the honest scores of the problem's last rows."""

    model: Any
    honest: Doubles  # A row for each score, and a column for each of those rows.
    is_whole: bool  # Whether the model took all the rows, or nearly. If not, the user stopped it.


def _fit(problem: Problem, control: Control, start: Any = None) -> Any:
    """Fit exactly, only as closely as predictions need."""

    def shows(progress: Progress) -> bool:
        if math.isnan(progress.residual):
            return control.poll() != RUNNING
        return control.until(tol, 0).show_iteration(progress.step, progress.residual) != RUNNING

    tol = _GAP if problem.is_logistic else _RESIDUAL_SHARE * math.sqrt(min(problem.lam, 1.0))
    options: dict[str, Any] = {
        "lam": problem.lam,
        "sample_weight": problem.weights,
        "tol": tol,
        "start": start,
        "memory_budget": control.budget,
        "parallel": control.parallel,
        "device": problem.backend,
        "progress": False,
        "callback": None if control.monitor is None else shows,
    }
    solver = partial(fit_sdca, loss="logistic") if problem.is_logistic else fit_ridge
    with setting(CALLER_WARNS, True):
        return solver(problem.features, problem.y, problem.kernel, **options)


def _in_time(problem: Problem, control: Control) -> Any:
    """Fit exactly. If the user stops that, fit the first rows: an unfinished fit may be useless."""
    if control.poll() == RUNNING and len(problem.y) > HURRIED_ROWS:
        model = _fit(problem, control)
        if model.report.converged or control.poll() == RUNNING:
            return model
    return _fit(problem.take(slice(HURRIED_ROWS)), control.unwatched())


def _all_coefficients(model: Any, n: int) -> Doubles:
    """Return a row for each score, with zeros for those of n rows that the model left out."""
    coef = np.zeros((n, *model.coef.shape[1:]))
    coef[getattr(model, "support", slice(len(model.coef)))] = model.coef
    return coef.reshape(n, -1).T


def scores_of(model: Any, features: Doubles, parallel: bool) -> Doubles:
    """Return a row for each of the model's scores."""
    return np.array(model._scores(features, parallel)).reshape(len(features), -1).T


def _ridge_by_factor(problem: Problem, count: int, parallel: bool) -> Solution:
    """One factor gives both the fit, and the leave-one-out scores of the last `count` rows."""
    y = stacked(problem.y)
    means = y.mean(axis=1)
    y -= means[:, np.newaxis]
    noise = problem.lam / problem.weights
    exact = Exact(problem.kernel, Data(problem.features, y, noise, fit_intercept=True))
    evidence, coef = exact.fit()
    intercepts = evidence.intercepts[:, np.newaxis]
    fitted = matvec(problem.kernel, problem.features, problem.features, coef.T, parallel=parallel).T
    residual = np.abs(y - intercepts - fitted - noise * coef).max() / (np.abs(y).max() or 1.0)
    model = RidgeModel(
        kernel=problem.kernel,
        centers=problem.features,
        coef=unstacked(coef, problem.y, np.float64),
        intercept=one_for_each_target(means + evidence.intercepts, problem.y),
        lam=problem.lam,
        report=new_report(
            CONVERGED if residual <= _RESIDUAL_SHARE else STALLED, 0, residual, "cholesky"
        ),
    )
    precisions = np.maximum(exact.left_out_precisions(count), math.ulp(0.0))
    honest = (y[:, -count:] - coef[:, -count:] / precisions) + means[:, np.newaxis]
    return Solution(model, honest, True)


def _logistic_by_factor(problem: Problem, count: int, control: Control) -> Solution:
    """Near its optimum the logistic loss is a squared one, with a noise for each row."""
    model = _fit(problem, control.unwatched())
    n = len(problem.y)
    scores = scores_of(model, problem.features, control.parallel)
    curvatures = np.maximum(expit(scores[0]) * expit(-scores[0]), _LEAST_CURVATURE)
    noise = problem.lam / (problem.weights * curvatures)
    exact = Exact(problem.kernel, Data(problem.features, scores, noise, fit_intercept=True))
    precisions = np.maximum(exact.left_out_precisions(count), _LEAST_CURVATURE / noise[-count:])
    variances = np.maximum(1 / precisions - noise[-count:], 0.0)
    honest = scores[:, -count:] - _all_coefficients(model, n)[:, -count:] * variances
    return Solution(model, honest, True)


def _by_experts(problem: Problem, stretch: Doubles, size: int, control: Control) -> Experts:
    cells = cut_into_cells(problem.features, stretch, size)
    members = np.sort(cells.members, axis=1)  # So an expert's first rows are a random sample.
    n_scores = problem.y.size // len(problem.y)
    coef = np.zeros((*members.shape, n_scores))
    intercept = np.empty((len(members), n_scores))
    reports: list[Report] = [new_report(CONVERGED, 0, 0.0, "constant")]
    for expert, rows in enumerate(members):
        control.show_stage("experts", expert, expert / len(members))
        if problem.is_logistic:
            rows[:] = with_classes_first(rows, problem.y)
        own = problem.take(rows)
        if problem.is_logistic and np.ptp(own.y) == 0:
            intercept[expert] = (2 * own.y[0] - 1) * math.log(size + 1)  # Laplace's rule.
            continue
        model = _in_time(own, control)
        coef[expert] = _all_coefficients(model, size).T
        intercept[expert] = model.intercept
        reports.append(model.report)
    return Experts(
        kernel=problem.kernel,
        centers=problem.features,
        split_features=cells.split_features,
        thresholds=cells.thresholds,
        children=cells.children,
        members=members,
        coef=coef.reshape(members.size, *problem.y.shape[1:]),
        intercept=intercept,
        report=max(reports, key=lambda report: (not report.converged, report.residual)),
    )


def solve(problem: Problem, stretch: Doubles, size: int, control: Control) -> Solution:
    """Fit all the rows, by experts of `size` rows if there are more. `stretch` shapes cells."""
    n = len(problem.y)
    has_room = n <= min(size, _MOST_FACTORED_ROWS) and 8.0 * n * n <= control.budget
    if n <= HURRIED_ROWS or (has_room and control.show_stage("factoring", 0, 0.0) == RUNNING):
        count = min(n, _MOST_HONEST_ROWS)
        if problem.is_logistic:
            return _logistic_by_factor(problem, count, control)
        return _ridge_by_factor(problem, count, control.parallel)

    held = min(int(_HELD_OUT_SHARE * n), _MOST_HONEST_ROWS)
    rest = problem.take(slice(n - held))
    is_exact = n - held <= size
    model = _in_time(rest, control) if is_exact else _by_experts(rest, stretch, size, control)
    is_whole = control.poll() == RUNNING or not is_exact
    honest = scores_of(model, problem.features[n - held :], control.parallel)
    if held > _NEGLIGIBLE_SHARE * n and control.poll() == RUNNING:
        if is_exact:
            whole = _fit(problem, control, start=model)
        else:
            whole = _by_experts(problem, stretch, size, control)
        if control.poll() == RUNNING:
            model = whole
    return Solution(model, honest, is_whole)
