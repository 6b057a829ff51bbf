"""From a ridge solver's coefficients to what its users get: a `RidgeFit`, and a `RidgeModel`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import kernels, models
from nbkernels._compile import jitable
from nbkernels._inputs import Doubles, Floats, nan_coefficients, one_for_each_target, unstacked
from nbkernels._iteration import Report, failed_report

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.models.linear import LinearRegressor
    from nbkernels.models.ridge import RidgeModel
    from nbkernels.models.variance import Variance


class RidgeFit(NamedTuple):
    """What the ridge cores return.

    Attributes:
        coef: The coefficients: a vector if y is one, and otherwise a column for each of y's.
        intercept: A number if y is a vector, and otherwise one for each column of y.
        converged: Whether the solver reached its tolerance.
        report: How it ended.
    """

    coef: Doubles
    intercept: Any
    converged: bool
    report: Report


@jitable
def ridge_fit(coef: Doubles, intercepts: Doubles, like: Floats, report: Report) -> RidgeFit:
    """Turn a solver's rows, one for each target, into the shape of targets `like` these."""
    return RidgeFit(
        coef=unstacked(coef, like, np.float64),
        intercept=one_for_each_target(intercepts, like),
        converged=report.converged,
        report=report,
    )


@jitable
def failed_ridge_fit(reason: str, count: int, y: Floats) -> RidgeFit:
    """What a core with so many coefficients returns in place of an error inside `prange`."""
    coef, intercept = nan_coefficients(count, y)
    return RidgeFit(coef, intercept, False, failed_report(reason))


def ridge_model(
    kernel: Kernel | Precomputed,
    centers: Any,
    lam: float,
    fit: RidgeFit,
    variance: Variance | None = None,
    trends: tuple[LinearRegressor, ...] = (),
    gradient_coef: Doubles | None = None,
) -> RidgeModel:
    """Make the model of a fit."""
    model = models.RidgeModel(
        kernel=kernels.own_copy(kernel),
        centers=centers,
        coef=fit.coef,
        intercept=fit.intercept,
        lam=float(lam),
        report=fit.report,
        variance=variance,
        trends=trends,
        gradient_coef=gradient_coef,
    )
    return models.pack_unless_large(model)
