"""The model that `fit_ridge` and `fit_nystrom_ridge` return."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, jitable
from nbkernels._compile.pointers import keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import PYTHON_ONLY, is_a
from nbkernels._inputs.arrays import Doubles, Floats, unstacked
from nbkernels._inputs.fitted import by_name
from nbkernels._inputs.points import no_number
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import as_rows, float_type
from nbkernels._inputs.targets import missing_coefficients, one_for_each_target
from nbkernels.kernels.base import Constant, Kernel, Precomputed, as_kernel
from nbkernels.linalg.report import Report, failed_report
from nbkernels.operators.expansion import expansion
from nbkernels.operators.predictor import add_intercepts, summed
from nbkernels.solvers._model import Regressor, packed_if_needed
from nbkernels.solvers.linear_models import LinearRegressor
from nbkernels.solvers.variance import Variance, variance_at, variances
from nbkernels.structure._sums import inexact_part
from nbkernels.structure.prediction import FEWEST_PAIRS, structured_product


class RidgeFit(NamedTuple):
    """What the ridge cores return. `coef` and `intercept` have the columns of y."""

    coef: Doubles
    intercept: Any
    converged: bool
    report: Report


@jitable
def ridge_fit(coef: Doubles, intercepts: Doubles, like: Floats, report: Report) -> RidgeFit:
    """A solver's rows, one for each target, in the shape of targets `like` these."""
    shaped = unstacked(coef, like, np.float64), one_for_each_target(intercepts, like)
    return RidgeFit(shaped[0], shaped[1], report.converged, report)


@jitable
def failed_ridge_fit(reason: str, count: int, y: Floats) -> RidgeFit:
    """What a core with so many coefficients gives for an error inside `prange`."""
    coef, intercept = missing_coefficients(count, y)
    return RidgeFit(coef, intercept, False, failed_report(reason))


@by_type
def _fitted(variance: Any) -> Callable[..., Variance]:
    if not is_a(variance, Variance):
        raise InputError("this model has no variance: use fit_ridge(..., variance=True)")
    return _unchanged


def _unchanged(variance: Variance) -> Variance:
    return variance


@dataclass(frozen=True, eq=False)
class RidgeModel(Regressor):
    """A fitted model. `centers` is a copy of the rows that `coef` belongs to, or None.

    `trends` is usually empty. Where a term such as `Linear` is too large to be summed over the
    centres without cancelling, it holds that term's share of the prediction as a linear model.
    """

    kernel: Kernel | Precomputed
    centers: Any = field(metadata=PYTHON_ONLY)
    coef: Doubles
    intercept: Any
    lam: float
    report: Report
    variance: Variance | None = None
    trends: tuple[LinearRegressor, ...] = field(default=(), metadata=PYTHON_ONLY, repr=False)

    @cached_property
    def _predictor(self) -> Any:
        if not self.trends:
            return expansion(self.kernel, self.centers, self.coef, self.intercept)
        rest = inexact_part(as_kernel(self.kernel, "kernel"), self.centers.shape[1])
        if rest is None:
            total = expansion(Constant(0.0), self.centers[:0], self.coef[:0], self.intercept)
        else:
            total = expansion(rest, self.centers, self.coef, self.intercept)
        for trend in self.trends:
            total = summed(total, trend._predictor)
        return total

    def _scores(self, X: Any, parallel: bool) -> Floats:
        rows, predictor = as_rows(X, "X"), self._predictor
        predictor.check_width(rows)
        # A user's code may have changed since the fit, and only the packed predictor is as it was.
        if (
            rows.count > FEWEST_PAIRS
            and isinstance(self.kernel, Kernel)
            and not self.kernel._may_change
            and not self.trends
        ):
            centers = as_rows(self.centers, "centers")
            product = structured_product(self.kernel, centers, predictor.coef, rows, parallel)
            if product is not None:
                scores = add_intercepts(product, predictor.intercept)
                return unstacked(scores, self.coef, self._score_type(rows))
        return super()._scores(rows, parallel)

    _compiled__scores = Regressor._scores

    @by_name
    @row_by_row
    def predict_variance(self, X: Any, *, parallel: bool = True) -> Floats:
        """The variance of each prediction, without noise, for a process with this very kernel.

        It is an upper bound unless `variance.exact`.
        """
        rows = as_rows(X, "X")
        return self._variances(rows, parallel).astype(float_type(rows, rows, rows))

    @by_name
    def predict_variance_one(self, x: Any) -> float:
        """The same at one point, on one thread."""
        variance, predictor = _fitted(self.variance), self._predictor
        return variance_at(variance, predictor.centres, predictor.as_point(x))

    @on_failure(no_number)
    def _compiled_predict_variance_one(self, x: Floats) -> float:
        model = borrowed(self)
        result = variance_at(_fitted(model.variance), model._predictor.centres, x)
        keep_alive(self)
        return result

    @by_name
    @row_by_row
    def error_bars(self, X: Any, *, parallel: bool = True) -> Floats:
        """The standard deviation of a new y of weight 1 about each prediction, in y's units."""
        rows = as_rows(X, "X")
        scales = _fitted(self.variance).scale * np.ones(self._predictor.outputs)
        deviations = np.sqrt(np.outer(scales, self._variances(rows, parallel) + self.lam))
        return unstacked(deviations, self.coef, float_type(rows, rows, rows))

    def _variances(self, rows: Any, parallel: bool) -> Doubles:
        variance, predictor = _fitted(self.variance), self._predictor
        predictor.check_width(rows)
        return variances(variance, predictor.centres, rows, parallel)


def ridge_model(
    kernel: Kernel | Precomputed,
    centers: Any,
    lam: float,
    fit: RidgeFit,
    variance: Variance | None = None,
    trends: tuple[LinearRegressor, ...] = (),
) -> RidgeModel:
    """The model of a fit."""
    parts = centers, fit.coef, fit.intercept, float(lam), fit.report, variance, trends
    return packed_if_needed(RidgeModel(copy.deepcopy(kernel), *parts))
