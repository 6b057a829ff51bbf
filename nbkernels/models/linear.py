"""The models that the linear solvers return, on the columns of X or on a map's features."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nbkernels._compile import PYTHON_ONLY, InputError
from nbkernels._inputs import Doubles
from nbkernels._iteration import Report
from nbkernels.features.base import FeatureMap
from nbkernels.losses.base import Loss
from nbkernels.losses.logistic import Logistic
from nbkernels.models.base import Classifier, Model, Regressor
from nbkernels.prediction.linear_map import linear_map
from nbkernels.prediction.link import with_link
from nbkernels.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False)
class _LinearModel(Model):
    """The fields that the models in this file share, and their predictor."""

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
            return with_link(self.loss, linear)
        if linear.width != self.features.n_features:
            raise InputError("coef needs a row for each feature")
        return with_link(self.loss, self.features._linear_predictor(linear))


@dataclass(frozen=True, eq=False)
class LinearRegressor(_LinearModel, Regressor):
    """A regression model that predicts `Z @ coef + intercept`, where Z is X or its features.

    With the Poisson loss, it predicts the exponential of that.

    Attributes:
        loss: The loss of the fit.
        features: The map for which Z is `features.transform(X)`, or None if Z is X.
        coef: A coefficient for each column of Z, with a column for each target if y had columns.
        intercept: A number, or a vector with one for each of y's columns.
        lam: The penalty of the fit.
        gap: The duality gap at the end of the fit, or NaN if the solver has no dual.
        report: How the solver ended.
        sgd_state: What `fit_linear_sgd` needs to continue from this model, or None if another
            solver fitted it.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
        float32_targets: Whether y was float32. Only then does float32 X give float32 predictions.
    """


@dataclass(frozen=True, eq=False)
class LinearClassifier(_LinearModel, Classifier):
    """A classifier whose scores are `Z @ coef + intercept`, where Z is X or its features.

    Two classes share one score, which is positive for the second. With more, each class has its own
    score, and the highest wins.

    Attributes:
        loss: The loss of the fit.
        features: The map for which Z is `features.transform(X)`, or None if Z is X.
        coef: A coefficient for each column of Z, with a column for each class if there are more
            than two.
        intercept: A number, or a vector with one for each of more than two classes.
        lam: The penalty of the fit.
        gap: The duality gap at the end of the fit, or NaN if the solver has no dual.
        report: How the solver ended.
        sgd_state: What `fit_linear_sgd` needs to continue from this model, or None if another
            solver fitted it.
        classes: The sorted labels. Compiled code predicts indices into them.
        has_probabilities: Whether `predict_proba` works, which needs the logistic loss.
        is_multinomial: Whether the probabilities are the softmax of the scores. Otherwise each
            class was fitted against the rest.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    classes: Any = field(metadata=PYTHON_ONLY)
    has_probabilities: bool
    is_multinomial: bool = field(default=False, kw_only=True)


def linear_model(
    loss: Loss,
    classes: Any,
    features: FeatureMap | None,
    lam: float,
    fit: Any,
    sgd_state: Any = None,
    is_multinomial: bool = False,
) -> LinearClassifier | LinearRegressor:
    """Return the model for a core's result, `fit`: a classifier unless `classes` is None."""
    shared = {
        "loss": loss,
        "features": features,
        "coef": fit.coef,
        "intercept": fit.intercept,
        "lam": float(lam),
        "gap": float(getattr(fit, "gap", math.nan)),  # A solver without a dual has no gap.
        "report": fit.report,
        "sgd_state": sgd_state,
    }
    if classes is None:
        return LinearRegressor(**shared)
    return LinearClassifier(
        **shared,
        classes=classes,
        has_probabilities=type(loss) is Logistic,
        is_multinomial=is_multinomial,
    )
