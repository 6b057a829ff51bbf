"""The models that the linear solvers return."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nbkernels._compile.faults import InputError
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles
from nbkernels.features.base import FeatureMap
from nbkernels.linalg.report import Report
from nbkernels.losses.base import Loss
from nbkernels.losses.logistic import Logistic
from nbkernels.operators.linear_map import linear_map
from nbkernels.operators.predictor import Predictor
from nbkernels.solvers._model import Classifier, Model, Regressor


@dataclass(frozen=True, eq=False)
class _Linear(Model):
    """Scores are `Z @ coef + intercept`, where Z is `features.transform(X)`, or else X.

    `sgd_state` lets `fit_linear_sgd` go on, or is None.
    """

    loss: Loss = field(metadata=PYTHON_ONLY)
    features: FeatureMap | None
    coef: Doubles
    intercept: Any
    lam: float
    gap: float
    report: Report
    sgd_state: Any = field(metadata=PYTHON_ONLY, repr=False)

    @cached_property
    def _predictor(self) -> Predictor:
        linear = linear_map(self.coef, self.intercept)
        if self.features is None:
            return linear
        if linear.width != self.features.n_features:
            raise InputError("coef needs a row for each feature")
        return self.features._followed_by(linear)


@dataclass(frozen=True, eq=False)
class LinearRegressor(_Linear, Regressor):
    """A fitted linear regression model."""


@dataclass(frozen=True, eq=False)
class LinearClassifier(_Linear, Classifier):
    """A fitted linear classifier: of two classes, or of each class against the rest."""

    classes: Any = field(metadata=PYTHON_ONLY)
    has_probabilities: bool


def linear_model(
    loss: Loss,
    classes: Any,
    features: FeatureMap | None,
    lam: float,
    fit: Any,
    sgd_state: Any = None,
) -> LinearClassifier | LinearRegressor:
    """The model of a fit. One without a dual has NaN for its gap."""
    numbers = fit.coef, fit.intercept, float(lam), float(getattr(fit, "gap", math.nan))
    parts = loss, features, *numbers, fit.report, sgd_state
    if classes is None:
        return LinearRegressor(*parts)
    return LinearClassifier(*parts, classes, type(loss) is Logistic)
