"""What a `fit_*` function gives compiled code in place of an error inside `prange`.

A failed model has NaN for its coefficients and its scores, and the error's message as the `reason`
of its report. These functions are also called on examples as a caller is compiled, and so must give
exactly the Numba type that the fit would. See `_compile/entry_points.py`.
"""

import math
from typing import Any

import numpy as np

from nbkernels._inputs import is_float32, nan_coefficients, unchecked_shape
from nbkernels._iteration import failed_report
from nbkernels.models.kernel import KernelClassifier, KernelRegressor
from nbkernels.models.linear import LinearClassifier, LinearRegressor
from nbkernels.models.ridge import RidgeModel
from nbkernels.models.variance import Variance
from nbkernels.prediction.linear_map import linear_map


def _failed(cls: type, reason: str, X: Any, y: Any, count: int, **fields: Any) -> Any:
    """Make a model with `count` coefficients. It is a classifier if `fields` has classes."""
    if "classes" in fields:
        y = np.empty(0)  # Two classes have one score.
    else:
        fields["float32_targets"] = is_float32(y)
    coef, intercept = nan_coefficients(count, y)
    report = failed_report(reason)
    model = cls(coef=coef, intercept=intercept, lam=math.nan, report=report, **fields)
    _, width = unchecked_shape(X)
    vars(model)["_predictor"] = linear_map(*nan_coefficients(width, y))
    return model


def failed_ridge_model(reason: str, X: Any, y: Any, kernel: Any, has_variance: bool) -> RidgeModel:
    """Mark a failed `fit_ridge` or `fit_nystrom_ridge`."""
    count, width = unchecked_shape(X)
    variance = None
    if has_variance:
        _, scale = nan_coefficients(0, y)
        variance = Variance(True, 0, scale, np.empty((0, 0)), np.empty(0), np.empty(0))
    centers = np.broadcast_to(math.nan, (count, width))
    return _failed(
        RidgeModel, reason, X, y, count, kernel=kernel, centers=centers, variance=variance
    )


def _classifier_fields(labels: Any) -> dict[str, Any]:
    return {"classes": np.zeros(2, labels.dtype), "has_probabilities": True}


def failed_kernel_model(reason: str, X: Any, y: Any, kernel: Any, loss: Any) -> Any:
    """Mark a failed `fit_sdca` or `fit_kernel_sgd`."""
    count, width = unchecked_shape(X)
    fields = {
        "kernel": kernel,
        "loss": loss,
        "centers": np.broadcast_to(math.nan, (count, width)),
        "support": np.arange(count),
        "n_rows": count,
        "gap": math.nan,
    }
    if loss._classifies.value:
        return _failed(KernelClassifier, reason, X, y, count, **fields, **_classifier_fields(y))
    return _failed(KernelRegressor, reason, X, y, count, **fields)


def failed_linear_model(reason: str, X: Any, y: Any, features: Any, loss: Any, labels: Any) -> Any:
    """Mark a failed linear fit. The classes of a classifier would have the type of `labels`."""
    count = unchecked_shape(X)[1] if features is None else features.n_features
    fields = {"loss": loss, "features": features, "gap": math.nan, "sgd_state": None}
    if loss._classifies.value:
        return _failed(
            LinearClassifier, reason, X, y, count, **fields, **_classifier_fields(labels)
        )
    return _failed(LinearRegressor, reason, X, y, count, **fields)
