"""The model that `fit_ridge` and `fit_nystrom_ridge` return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels import kernels, prediction
from nbkernels._compile import (
    PYTHON_ONLY,
    InputError,
    all_finite,
    borrowed,
    by_type,
    is_a,
    is_array,
    is_number,
    jitable,
    keep_alive,
    njit,
    overload,
    shortcut,
    tries_first,
)
from nbkernels._inputs import (
    Doubles,
    Floats,
    Rows,
    as_doubles,
    as_rows,
    as_vector,
    as_wide_row,
    by_name,
    float_type,
    nan_for_each_row,
    narrowed,
    no_number,
    on_any_backend,
    unstacked,
    widened,
)
from nbkernels._iteration import Report
from nbkernels.kernels.base import Constant, Kernel, Precomputed, as_kernel
from nbkernels.models.base import Regressor
from nbkernels.models.linear import LinearRegressor
from nbkernels.models.variance import Variance, variance_at, variances
from nbkernels.prediction.any_predictor import AnyPredictor
from nbkernels.prediction.expansion import expansion_predictor
from nbkernels.prediction.predictor import add_intercepts, summed
from nbkernels.structured._sums import terms_without_features
from nbkernels.structured.prediction import FEWEST_PAIRS_PER_POINT, predict_by_structure

_FEW_ROWS = 8  # With more, one pass of BLAS over the factor beats a pass for each row.


@by_type
def _require_variance(variance: Any) -> Callable[..., Variance]:
    """Return a model's `variance`, or raise if it is None. Compiled code raises as it compiles."""
    if not is_a(variance, Variance):
        raise InputError("this model has no variance: use fit_ridge(..., variance=True)")
    return _unchanged


def _unchanged(variance: Variance) -> Variance:
    return variance


@jitable
def _require_success(variance: Variance) -> None:
    if variance.rank == 0:
        raise InputError("this model's fit failed inside prange: see its report.reason")


@njit(late_returns=0.0)
def _variance_at(expansion: Any, variance: Variance, x: Floats) -> float:
    return variance_at(variance, expansion.centres, x)


@jitable(late_returns=np.empty(0))
def _variances(expansion: Any, variance: Variance, rows: Rows, parallel: bool) -> Doubles:
    return variances(variance, expansion.centres, rows, parallel)


def _variance_of_point(predictor: Any, variance: Variance, x: Any) -> float:
    row = as_wide_row(x, predictor.width)
    if row is None:
        return _variance_at(predictor.concrete(), variance, widened(as_vector(x, predictor.width)))
    return float(_variances(predictor.concrete(), variance, row, parallel=False)[0])


@overload(_variance_of_point)
def _variance_of_vector(predictor: Any, variance: Any, x: Any) -> Any:
    return lambda predictor, variance, x: _variance_at(predictor.concrete(), variance, x)


@njit
def _variance_of_each_row(predictor: AnyPredictor, variance: Variance, X: Doubles) -> Doubles:
    """Return the variances of a few rows, one after another; or none, if a row is not sound."""
    is_sound = X.shape[1] == predictor.width and all_finite(X) and variance.rank > 0
    result = np.empty(len(X) if is_sound else 0)
    for i in range(len(result)):
        result[i] = _variance_at(predictor.hidden, variance, X[i])
    return result


@shortcut(
    _FEW_ROWS, self=lambda model: model.variance is not None, X=is_array(2), parallel=is_number
)
def _variances_at_once(self: "RidgeModel", X: Any) -> Any:
    result = _variance_of_each_row(
        self._any_predictor, _require_variance(self.variance), as_doubles(X)
    )
    return narrowed(result, X, X, X) if len(result) else None


@shortcut(_FEW_ROWS, self=lambda model: model.variance is not None, x=is_array(1))
def _variance_at_once(self: "RidgeModel", x: Any) -> Any:
    result = _variance_of_each_row(
        self._any_predictor, _require_variance(self.variance), as_doubles(x)[np.newaxis]
    )
    return result.item() if len(result) else None


def _no_variances(X: Any) -> Floats:
    return nan_for_each_row(X, ())


def _no_error_bars(self: "RidgeModel", X: Any) -> Floats:
    return nan_for_each_row(X, self.coef.shape[1:])


@dataclass(frozen=True, eq=False)
class RidgeModel(Regressor):
    """A kernel ridge model, which predicts sum_j coef[j] k(x, centers[j]) + intercept.

    Attributes:
        kernel: A copy of the fit's kernel, or `Precomputed()`.
        centers: A copy of the rows that `coef` belongs to, or None with `Precomputed()`.
        coef: A coefficient for each centre, with a column for each target if y had columns.
        intercept: A number, or a vector with one for each of y's columns.
        lam: The penalty of the fit.
        report: How the solver ended.
        variance: What `predict_variance` and `error_bars` need, or None unless the fit was asked
            for it.
        trends: Usually empty. Where a term of the kernel, such as `Linear`, is too large to be
            summed over the centres without cancelling, this holds that term's share of the
            prediction as a linear model.
        gradient_coef: None, unless gradients were fitted. It then has a row u for each centre z,
            which adds u . grad_z k(x, z) to the prediction.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
        float32_targets: Whether y was float32. Only then does float32 X give float32 predictions.
    """

    kernel: Kernel | Precomputed
    centers: Any = field(metadata=PYTHON_ONLY)
    coef: Doubles
    intercept: Any
    lam: float
    report: Report
    variance: Variance | None = None
    trends: tuple[LinearRegressor, ...] = field(default=(), metadata=PYTHON_ONLY, repr=False)
    gradient_coef: Doubles | None = field(default=None, metadata=PYTHON_ONLY, repr=False)

    @cached_property
    def _predictor(self) -> Any:
        if self.gradient_coef is not None:
            kernel = kernels.ToObservation(as_kernel(self.kernel, "kernel"), self.centers.shape[1])
            centres = np.column_stack([self.centers, self.coef, self.gradient_coef])
            return prediction.observations_predictor(kernel, centres, self.intercept)
        if not self.trends:
            return expansion_predictor(self.kernel, self.centers, self.coef, self.intercept)
        other_terms = terms_without_features(
            as_kernel(self.kernel, "kernel"), self.centers.shape[1]
        )
        if other_terms is None:  # Only the intercept is left, which is an expansion of no centres.
            total = expansion_predictor(
                Constant(0.0), self.centers[:0], self.coef[:0], self.intercept
            )
        else:
            total = expansion_predictor(other_terms, self.centers, self.coef, self.intercept)
        for trend in self.trends:
            total = summed(total, trend._predictor)
        return total

    def _structured_scores(self, rows: Rows, parallel: bool) -> Doubles | None:
        if (
            rows.count <= FEWEST_PAIRS_PER_POINT
            or self.trends
            or self.gradient_coef is not None
            or not isinstance(self.kernel, Kernel)
        ):
            return None
        # A user's code may have changed since the fit, and only the packed predictor is as it was.
        if self.kernel._may_change:
            return None
        predictor = self._predictor
        predictor.check_width(rows)
        centers = as_rows(self.centers, "centers")
        product = predict_by_structure(self.kernel, centers, predictor.coef, rows, parallel)
        return None if product is None else add_intercepts(product, predictor.intercept)

    @tries_first(_variances_at_once)
    @by_name
    @on_any_backend
    @jitable(on_failure=_no_variances)
    def predict_variance(self, X: Any, *, parallel: bool = True) -> Floats:
        """Compute the variance of the prediction for each row of X, without noise.

        It is that of a Gaussian process whose covariance is the model's kernel, unscaled, so it is
        the same for every target. It includes the variance of the estimated intercept. The model
        must come from `fit_ridge(..., variance=True)`.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. With
                `Precomputed()`, a row holds a point's kernel values against the training rows. A
                Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            A vector of n variances, of X's float type. They are upper bounds unless
            `variance.exact` is true.
        """
        rows = as_rows(X, "X")
        return self._variances(rows, parallel).astype(float_type(rows, rows, rows))

    @tries_first(_variance_at_once)
    @by_name
    @jitable(on_failure=no_number)
    def predict_variance_one(self, x: Any) -> float:
        """Compute the variance of the prediction for one point, without noise, on one thread.

        In compiled code it allocates nothing, for up to about 7,000 centres.

        Args:
            x: The point, as a vector of the d columns that a row of X has.

        Returns:
            What `predict_variance` gives for the point. Inside `prange`, an error gives NaN
            instead of raising.
        """
        model = borrowed(self)
        variance = _require_variance(model.variance)
        predictor = model._predictor
        _require_success(variance)
        result = _variance_of_point(predictor, variance, x)
        keep_alive(self)
        return result

    @by_name
    @on_any_backend
    @jitable(on_failure=_no_error_bars)
    def error_bars(self, X: Any, *, parallel: bool = True) -> Floats:
        """Compute the standard deviation of a new y, of weight 1, about each prediction.

        It is sqrt(variance.scale * (predict_variance(X) + lam)), so it includes the noise and is in
        y's units. The model must come from `fit_ridge(..., variance=True)`.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. With
                `Precomputed()`, a row holds a point's kernel values against the training rows. A
                Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            A vector of n standard deviations, or a matrix with a column for each of y's. It has X's
            float type.
        """
        rows = as_rows(X, "X")
        target_scales = _require_variance(self.variance).scale * np.ones(self._predictor.outputs)
        noisy_variances = self._variances(rows, parallel) + self.lam
        deviations = np.sqrt(np.outer(target_scales, noisy_variances))
        return unstacked(deviations, self.coef, float_type(rows, rows, rows))

    def _variances(self, rows: Rows, parallel: bool) -> Doubles:
        variance = _require_variance(self.variance)
        _require_success(variance)
        predictor = self._predictor
        predictor.check_width(rows)
        return _variances(predictor.concrete(), variance, rows, parallel)
