"""`LinearSVC` and `LinearSVR`: LIBLINEAR's problems, on the linear solvers.

As in LIBLINEAR, the intercept is the weight of one more, constant column, and so is penalised.
"""

import math
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from nbkernels._compile import CALLER_WARNS, InputError, setting
from nbkernels._inputs import (
    Doubles,
    Integers,
    as_dense,
    as_rows,
    check_choice,
    check_integer,
    check_positive,
    is_sparse,
)
from nbkernels._iteration import Control, Report, Result, new_control, new_report
from nbkernels.losses.base import Loss
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.losses.hinge import Hinge
from nbkernels.losses.squared_epsilon_insensitive import SquaredEpsilonInsensitive
from nbkernels.losses.squared_hinge import SquaredHinge
from nbkernels.models.linear import linear_model
from nbkernels.sklearn._common import (
    FLOATS,
    Estimator,
    as_csr,
    check_flag,
    encode_classes,
    is_word,
    seed_of,
    shows_progress,
    validate,
    warn_if_stopped_early,
    weights_of,
)
from nbkernels.solvers._problem import Fit
from nbkernels.solvers.crammer_singer import crammer_singer
from nbkernels.solvers.l1_descent import l1_descent
from nbkernels.solvers.linear_sdca import fit_linear_sdca

_LEAST_GAP = 1e-13  # Rounding error allows no smaller relative gap.


def _one_of(value: Any, name: str, choices: dict[str, Any]) -> Any:
    return choices[check_choice(value, name, choices)]


def _weights_and_report(result: Result, method: str) -> tuple[Doubles, Report]:
    return result.x, new_report(result.stop, result.iterations, result.residual, method)


class _LinearMachine(Estimator):
    """What the two share."""

    C: float
    tol: float
    dual: Any
    fit_intercept: bool
    intercept_scaling: float
    max_iter: int
    random_state: Any
    verbose: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _with_constant(self, X: Any) -> Any:
        """Check the shared parameters, and return X with the intercept's column, if it has one."""
        if not is_word(self.dual, "auto"):
            check_flag(self.dual, "dual")
        if not check_flag(self.fit_intercept, "fit_intercept"):
            return X
        scaling = check_positive(self.intercept_scaling, "intercept_scaling")
        column: Any = np.full((X.shape[0], 1), scaling, X.dtype)
        return scipy.sparse.hstack([X, column], "csr") if is_sparse(X) else np.hstack([X, column])

    def _control(self) -> Control:
        return new_control(
            tol=check_positive(self.tol, "tol"),
            max_iter=check_integer(self.max_iter, "max_iter", 0),
            seed=seed_of(self.random_state),
        )

    def _by_sdca(self, X: Any, y: Any, loss: Loss, weights: Doubles) -> tuple[Doubles, Report]:
        """Return a row of weights for each class or target, and the report."""
        control = self._control()
        is_smooth = loss.smoothness < math.inf  # Then tol is a gap, which is a squared error.
        with setting(CALLER_WARNS, True):
            model = fit_linear_sdca(
                X,
                y,
                loss=loss,
                lam=1 / check_positive(self.C, "C"),
                fit_intercept=False,
                sample_weight=weights,
                tol=max(control.tol**2, _LEAST_GAP) if is_smooth else control.tol,
                max_iter=control.max_iter,
                seed=control.seed,
                progress=shows_progress(self.verbose),
            )
        return np.atleast_2d(model.coef.T), model.report

    def _set_attributes(self, loss: Loss, w: Doubles, report: Report, classes: Any) -> None:
        """Set `model_` and the rest, from a row of weights for each score."""
        warn_if_stopped_early(report)
        self.coef_ = w[:, : self.n_features_in_].copy()
        self.intercept_ = w[:, -1] * self.intercept_scaling if self.fit_intercept else 0.0
        self.n_iter_ = report.iterations
        intercepts = self.intercept_ + np.zeros(len(w))
        if len(w) == 1:
            fit = Fit(self.coef_[0].copy(), intercepts.item(), report.converged, math.nan, report)
        else:
            fit = Fit(self.coef_.T.copy(), intercepts, report.converged, math.nan, report)
        self._set_model(linear_model(loss, classes, None, 1 / self.C, fit))

    def _scores(self, X: Any) -> Doubles:
        """These come from `coef_` and `intercept_`, which people edit for a linear model."""
        check_is_fitted(self)
        X = validate(self, X, accept_sparse="csr", dtype=FLOATS, reset=False)
        return np.asarray(as_dense(X @ self.coef_.T) + self.intercept_)


class LinearSVC(ClassifierMixin, _LinearMachine):
    """The linear support vector classifier, as in scikit-learn, mostly by `fit_linear_sdca`.

    Args:
        penalty: "l2"; or "l1", which leaves many weights at zero and needs the squared hinge loss.
        loss: "squared_hinge" or "hinge".
        dual: Has no effect. The solver chooses between dual steps and Newton's method.
        tol: The relative accuracy to reach.
        C: The weight of the loss against the penalty, which is 1 / lam.
        multi_class: "ovr" to fit each class against the rest; or "crammer_singer" to fit them
            together, which ignores `penalty` and `loss`.
        fit_intercept: Whether to add a constant column, whose weight gives the intercept.
        intercept_scaling: That constant. The larger it is, the less the intercept is penalised.
        class_weight: A mapping from labels to weights, or "balanced".
        verbose: Whether to draw a progress bar.
        random_state: For the order of the rows.
        max_iter: The most epochs.

    Attributes:
        classes_: The sorted labels.
        coef_: A row of weights for each class; or, for two classes, one row for the second.
        intercept_: A constant for each of those rows, or 0.0 without `fit_intercept`.
        n_iter_: The most epochs that any class took.
        model_: The fitted `LinearClassifier`, for compiled code and `save`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: Any = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: Any = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classifier.

        Args:
            X: The rows, dense or sparse.
            y: A label for each row.
            sample_weight: A weight, not negative, for each row; or one number for all.

        Returns:
            The estimator itself.
        """
        loss = _one_of(self.loss, "loss", {"hinge": Hinge(), "squared_hinge": SquaredHinge()})
        is_l1 = _one_of(self.penalty, "penalty", {"l1": True, "l2": False})
        is_joint = _one_of(self.multi_class, "multi_class", {"ovr": False, "crammer_singer": True})
        if is_l1 and self.loss == "hinge" and not is_joint:
            raise InputError("The combination of penalty='l1' and loss='hinge' is not supported")
        X, y = validate(self, X, y, accept_sparse="csr", dtype=FLOATS)
        weights = weights_of(sample_weight, X.shape[0])
        classes, labels, class_weights = encode_classes(y, self.class_weight, weights)
        X = self._with_constant(X)

        if is_joint:
            w, report = self._jointly(X, labels, len(classes), weights * class_weights[labels])
        elif len(classes) > 2 and not is_l1 and (class_weights == 1).all():
            w, report = self._by_sdca(X, labels, loss, weights)
        else:
            fits = []
            for k in range(1 if len(classes) == 2 else 0, len(classes)):
                # As in LIBLINEAR, "the rest" of several classes has no class weight.
                is_weighted = (labels == k) | (len(classes) == 2)
                own = weights * np.where(is_weighted, class_weights[labels], 1.0)
                signs = np.where(labels == k, 1.0, -1.0)
                fits.append(
                    self._by_l1(X, signs, own) if is_l1 else self._by_sdca(X, signs, loss, own)
                )
            w = np.vstack([w for w, _ in fits])
            report = max((fit[1] for fit in fits), key=lambda r: (not r.converged, r.iterations))
        self.classes_ = classes
        self._set_attributes(loss, w, report, classes)
        return self

    def _by_l1(self, X: Any, signs: Doubles, weights: Doubles) -> tuple[Doubles, Report]:
        columns: Any = as_rows(scipy.sparse.csr_array(X.T, dtype=np.float64), "X")
        C = check_positive(self.C, "C") * weights
        return _weights_and_report(l1_descent(columns, signs, C, self._control()), "l1 descent")

    def _jointly(
        self, X: Any, labels: Integers, k: int, weights: Doubles
    ) -> tuple[Doubles, Report]:
        rows: Any = as_rows(scipy.sparse.csr_array(X, dtype=np.float64), "X")
        C = check_positive(self.C, "C") * weights
        result = crammer_singer(rows, labels, k, C, self._control())
        w, report = _weights_and_report(result, "crammer singer")
        return w[1:] - w[:1] if k == 2 else w, report

    def decision_function(self, X: Any) -> Doubles:
        """Compute the scores.

        Args:
            X: New rows.

        Returns:
            For two classes, a vector that is positive for the second. For more, a column for each.
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        """Classify rows.

        Args:
            X: New rows.

        Returns:
            For each row, the label with the highest score.
        """
        scores = self.decision_function(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]

    def sparsify(self) -> Self:
        """Make `coef_` a sparse matrix.

        Returns:
            The estimator itself.
        """
        check_is_fitted(self)
        self.coef_ = as_csr(self.coef_)
        return self

    def densify(self) -> Self:
        """Make `coef_` an array again.

        Returns:
            The estimator itself.
        """
        check_is_fitted(self)
        self.coef_ = as_dense(self.coef_)
        return self


class LinearSVR(RegressorMixin, _LinearMachine):
    """Linear support vector regression, as in scikit-learn, by `fit_linear_sdca`.

    Args:
        epsilon: Errors up to this size have no loss.
        tol: The accuracy to reach.
        C: The weight of the loss against the penalty, which is 1 / lam.
        loss: "epsilon_insensitive" or "squared_epsilon_insensitive".
        fit_intercept: Whether to add a constant column, whose weight gives the intercept.
        intercept_scaling: That constant. The larger it is, the less the intercept is penalised.
        dual: Has no effect. The solver chooses between dual steps and Newton's method.
        verbose: Whether to draw a progress bar.
        random_state: For the order of the rows.
        max_iter: The most epochs.

    Attributes:
        coef_: The weight of each column.
        intercept_: The constant, in an array of one entry; or 0.0 without `fit_intercept`.
        n_iter_: The epochs that the solver took.
        model_: The fitted `LinearRegressor`, for compiled code and `save`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: Any = "auto",
        verbose: Any = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the regression.

        Args:
            X: The rows, dense or sparse.
            y: A target for each row.
            sample_weight: A weight, not negative, for each row; or one number for all.

        Returns:
            The estimator itself.
        """
        kinds = {
            "epsilon_insensitive": EpsilonInsensitive,
            "squared_epsilon_insensitive": SquaredEpsilonInsensitive,
        }
        loss = _one_of(self.loss, "loss", kinds)(self.epsilon)
        X, y = validate(self, X, y, accept_sparse="csr", dtype=FLOATS, y_numeric=True)
        weights = weights_of(sample_weight, X.shape[0])
        w, report = self._by_sdca(self._with_constant(X), y, loss, weights)
        self._set_attributes(loss, w, report, None)
        self.coef_ = self.coef_[0]
        return self

    def predict(self, X: Any) -> Doubles:
        """Predict the target.

        Args:
            X: New rows.

        Returns:
            A prediction for each row.
        """
        return self._scores(X)
