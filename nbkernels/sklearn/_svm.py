"""`SVC` and `SVR`: scikit-learn's estimators on `fit_sdca`, with LIBSVM's fitted attributes."""

import abc
import dataclasses
import itertools
import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from nbkernels._compile import IndefiniteError, InputError
from nbkernels._inputs import (
    Doubles,
    Integers,
    Rows,
    as_rows,
    check_choice,
    check_positive,
    is_sparse,
)
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.indefinite import AnyKernel, AnyMatrix
from nbkernels.kernels.linear import Linear
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.pairwise.streamed import budget_for_cache
from nbkernels.prediction.predictor import refuse_nan_scores
from nbkernels.sklearn import _platt
from nbkernels.sklearn._common import (
    as_csr,
    check_flag,
    encode_classes,
    fit_and_warn,
    generator_of,
    is_small,
    iteration_limit,
    shows_progress,
    weights_of,
)
from nbkernels.sklearn._kernels import KernelEstimator, row_count
from nbkernels.solvers.sdca import fit_sdca

_HARD_MARGIN = 1e12  # Stands for an infinite C, since the solver needs a lam above 0.
_MEBIBYTE = 2**20  # The unit of `cache_size`.


def _fit_any_kernel(solver: Any, X: Rows, y: Any, kernel: Any, **options: Any) -> Any:
    """Call the solver. Like LIBSVM, take an indefinite kernel to a KKT point, and do not raise."""
    if isinstance(kernel, Precomputed):
        kernel = AnyMatrix()
    try:
        return solver(X, y, kernel, **options)
    except IndefiniteError:
        return solver(X, y, AnyKernel(kernel), **options)


def _pair_scores(model: Any, data: Any) -> Doubles:
    """Return LIBSVM's scores: a column for each pair of classes, positive for its first class."""
    if len(model.classes) > 2:
        scores = model.pair_scores(data)
    else:
        scores = model.decision_function(data)[:, None]
    return -scores.astype(np.float64)


class _SupportVectorMachine(KernelEstimator, abc.ABC):
    """What all the kernel SVMs share."""

    _callable_takes_matrices = True
    C: float
    tol: float
    shrinking: bool
    cache_size: float
    verbose: Any
    max_iter: int

    @abc.abstractmethod
    def _solver(self) -> Any:
        """Return the function that fits X, y and a kernel, with this problem's own parameters."""

    def _lam(self) -> float:
        return 1 / (_HARD_MARGIN if math.inf == self.C else check_positive(self.C, "C"))

    def _fit_model(self, X: Rows, y: Any, kernel: Kernel | Precomputed, weights: Doubles) -> Any:
        """Run the solver with this estimator's parameters, and return its model."""
        cache_bytes = _MEBIBYTE * check_positive(self.cache_size, "cache_size")
        is_densified = is_sparse(X.matrix()) and is_small(X.matrix())
        model = fit_and_warn(
            _fit_any_kernel,
            self._solver(),
            X.matrix().toarray() if is_densified else X,
            y,
            kernel,
            sample_weight=weights,
            tol=self.tol,
            max_iter=iteration_limit(self.max_iter),
            shrinking=check_flag(self.shrinking, "shrinking"),
            memory_budget=budget_for_cache(X, cache_bytes),
            progress=shows_progress(self.verbose),
        )
        if is_densified and model.centers is not None:
            return dataclasses.replace(model, centers=X.matrix()[model.support])
        return model

    def _set_attributes(self, X: Any, model: Any, order: Integers, sign: int) -> None:
        """Set `model_` and LIBSVM's attributes.

        `order` is that of the support vectors, and `sign` multiplies coefficients and intercepts.
        """
        self._set_model(model)
        self.fit_status_ = 0 if model.report.converged else 1
        self.support_ = model.support[order].astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if model.centers is None else model.centers[order]
        self.dual_coef_ = sign * np.atleast_2d(model.coef[order].T)
        self.intercept_ = sign * np.atleast_1d(model.intercept)
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (row_count(X),)
        if is_sparse(model.centers):
            self.support_vectors_ = as_csr(self.support_vectors_)
            self.dual_coef_ = as_csr(self.dual_coef_)

    def _set_one_problem(self, X: Any, model: Any) -> None:
        """Set the attributes of an estimator that has no classes."""
        self._set_attributes(X, model, order=np.arange(len(model.support)), sign=1)
        self.n_support_ = np.array([len(model.support)], np.int32)
        self.n_iter_ = model.report.iterations

    def _coef_by_problem(self, dual_coef: Doubles) -> Doubles:
        """Unpack `dual_coef_` to a row over all the support vectors for each SVM in the model."""
        return dual_coef

    @property
    def coef_(self) -> Any:
        """With the linear kernel, the weights of the columns: a row for each `intercept_`."""
        check_is_fitted(self)
        if not isinstance(self.model_.kernel, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        # It is read-only, since editing it could not change the predictions.
        if is_sparse(self.dual_coef_):
            coef = as_csr(self._coef_by_problem(self.dual_coef_.toarray())) @ self.support_vectors_
            coef.data.setflags(write=False)
        else:
            coef = self._coef_by_problem(self.dual_coef_) @ self.support_vectors_
            coef.setflags(write=False)
        return coef


class _Regressor(RegressorMixin, _SupportVectorMachine):
    """What `SVR` and `NuSVR` share."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the regression.

        Args:
            X: The rows, dense or sparse. With a precomputed kernel, their Gram matrix.
            y: A target for each row.
            sample_weight: A weight, not negative, for each row; or one number for all.

        Returns:
            The estimator itself.
        """
        X, y = self._check_input(X, y, y_numeric=True)
        check_consistent_length(X, y)
        y = column_or_1d(y, warn=True)
        weights = weights_of(sample_weight, row_count(X))
        kernel = self._make_kernel(X)
        rows = as_rows(self._solver_input(X), "X")
        self._set_one_problem(X, self._fit_model(rows, y, kernel, weights))
        return self

    def predict(self, X: Any) -> Doubles:
        """Predict the target.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            A float64 prediction for each row.
        """
        data = self._model_input(X)
        return self.model_.predict(data).astype(np.float64, copy=False)


class SVR(_Regressor):
    """Support vector regression, as in scikit-learn, by `fit_sdca`.

    Unlike in scikit-learn, an iteration solves a whole working set of rows and not one pair,
    float32 rows stay float32, and a negative weight is an error.

    Args:
        kernel: A name that `pairwise_kernels` knows, "precomputed", a callable of two matrices, or
            a `Kernel`, whose fields become parameters such as `kernel__gamma`.
        degree: The power of the "poly" kernel.
        gamma: For a kernel given by name: a number, "scale" for 1 / (columns * variance of X), or
            "auto" for 1 / columns.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        tol: The largest violation of the optimality conditions to allow.
        C: The weight of the loss against the penalty, which is 1 / lam.
        epsilon: Errors up to this size have no loss.
        shrinking: Whether to skip, until the last check, rows whose coefficients seem settled.
        cache_size: Mebibytes for cached rows of the Gram matrix. They are used only if that is
            faster.
        verbose: Whether to draw a progress bar.
        max_iter: The most working sets for one problem. -1 stands for 10,000 + 2 n.

    Attributes:
        support_: The indices in X of the support vectors.
        support_vectors_: Those rows. It is empty for a callable or precomputed kernel.
        n_support_: Their number, in an array of one entry.
        dual_coef_: Their coefficients, as one row.
        intercept_: The constant, in an array of one entry.
        coef_: With the linear kernel, the weights of the columns, as one row.
        n_iter_: The number of working sets that the solver took.
        fit_status_: 0 if the solver converged, and otherwise 1.
        shape_fit_: The shape of X.
        model_: The fitted `KernelRegressor`, for compiled code and `save`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: Any = False,
        max_iter: int = -1,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter

    def _solver(self) -> Any:
        return partial(fit_sdca, loss=EpsilonInsensitive(self.epsilon), lam=self._lam())


def _has_probabilities(estimator: "_Classifier") -> bool:
    # "deprecated" is the default in those versions of scikit-learn that deprecate the parameter.
    if estimator.probability in (False, "deprecated"):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class _Classifier(ClassifierMixin, _SupportVectorMachine):
    """What `SVC` and `NuSVC` share."""

    probability: Any
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit an SVM for each pair of classes; with `probability`, five more for each.

        Args:
            X: The rows, dense or sparse. With a precomputed kernel, their Gram matrix.
            y: A label for each row.
            sample_weight: A weight, not negative, for each row; or one number for all.

        Returns:
            The estimator itself.
        """
        check_choice(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        check_flag(self.break_ties, "break_ties")
        calibrate = self.probability != "deprecated" and check_flag(self.probability, "probability")
        generator = generator_of(self.random_state)
        X, y = self._check_input(X, y)
        check_consistent_length(X, y)
        classes, indices, class_weights = encode_classes(y, self.class_weight)
        weights = weights_of(sample_weight, len(indices)) * class_weights[indices]
        kernel = self._make_kernel(X)
        rows = as_rows(self._solver_input(X), "X")
        model = self._fit_model(rows, classes[indices], kernel, weights)

        self.classes_ = classes
        self.class_weight_ = class_weights
        support_classes = indices[model.support]
        # LIBSVM's scores favour a pair's first class; scikit-learn negates them for two classes.
        sign = 1 if len(classes) == 2 else -1
        self._set_attributes(X, model, np.argsort(support_classes, kind="stable"), sign)
        self.n_support_ = np.bincount(support_classes, minlength=len(classes)).astype(np.int32)
        self.n_iter_ = np.full(len(self.intercept_), model.report.iterations, np.int32)
        self.probA_ = np.empty(0)
        self.probB_ = np.empty(0)
        if calibrate:
            self.probA_, self.probB_ = self._fit_sigmoids(rows, indices, kernel, weights, generator)
        return self

    def _fit_sigmoids(
        self,
        X: Rows,
        labels: Integers,
        kernel: Kernel | Precomputed,
        weights: Doubles,
        generator: Any,
    ) -> tuple[Doubles, Doubles]:
        """Return Platt's A and B for each pair of classes, fitted to cross-validated scores."""
        scores = np.empty((X.count, len(self.intercept_)))
        for held_out, kept in _platt.stratified_folds(labels, weights, generator):
            # A weight of 0 holds a row out, and leaves a precomputed matrix its columns.
            model = self._fit_model(X, labels, kernel, np.where(kept, weights, 0.0))
            scores[held_out] = _pair_scores(model, X.matrix()[held_out])
        weighted = weights > 0
        return _platt.fit_sigmoids(scores[weighted], labels[weighted], len(self.classes_))

    def _coef_by_problem(self, dual_coef: Doubles) -> Doubles:
        support_classes = np.repeat(np.arange(len(self.classes_)), self.n_support_)
        coef = []
        for a, b in itertools.combinations(range(len(self.classes_)), 2):
            # A support vector has no row for its own class, so the later classes move up by one.
            of_a = np.where(support_classes == a, dual_coef[b - 1], 0.0)
            of_b = np.where(support_classes == b, dual_coef[a], 0.0)
            coef.append(of_a + of_b)
        return np.array(coef)

    def _class_scores(self, data: Any) -> Doubles:
        """Return float64 scores, with a row for each class; for two classes, only the second's.

        Among more classes, a score is the number of wins, plus a fraction that breaks ties.
        """
        return self.model_._predictor.evaluate(as_rows(data, "X"), parallel=True)

    def decision_function(self, X: Any) -> Doubles:
        """Compute the scores.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            For two classes, a vector that is positive for the second. For more, a column for each
            class; or with "ovo" a column for each pair, which is positive for its first class.
        """
        data = self._model_input(X)
        if len(self.classes_) == 2:
            return self._class_scores(data)[0]
        if self.decision_function_shape == "ovo":
            return _pair_scores(self.model_, data)
        return np.ascontiguousarray(self._class_scores(data).T)

    def predict(self, X: Any) -> Any:
        """Classify rows.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            For each row, the label with the most wins. A tie goes to the first, unless
            `break_ties`.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'")
        data = self._model_input(X)
        if self.break_ties or len(self.classes_) == 2:
            return self.model_.predict(data)
        scores = self._class_scores(data)
        refuse_nan_scores(scores)
        wins = np.rint(scores)
        return self.classes_[wins.argmax(axis=0)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Doubles:
        """Compute Platt's probabilities, coupled over the pairs. It needs `probability=True`.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            An array with a column for each of `classes_`. The largest in a row may not be that of
            the class from `predict`.
        """
        data = self._model_input(X)
        if len(self.probA_) == 0:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        scores = _pair_scores(self.model_, data)
        refuse_nan_scores(np.ascontiguousarray(scores.T))
        return _platt.class_probabilities(scores, self.probA_, self.probB_, len(self.classes_))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Doubles:
        """Compute the logarithms of `predict_proba`. It needs `probability=True`.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            An array with a column for each of `classes_`.
        """
        return np.log(self.predict_proba(X))


class SVC(_Classifier):
    """The support vector classifier, as in scikit-learn, by `fit_sdca`.

    It fits an SVM for each pair of classes. Unlike in scikit-learn, an iteration solves a whole
    working set of rows and not one pair, float32 rows stay float32, and a negative weight is an
    error. A class whose weights are all 0 keeps its scores, and is never predicted. Probabilities
    come from stratified folds, and so differ a little.

    Args:
        C: The weight of the loss against the penalty, which is 1 / lam.
        kernel: A name that `pairwise_kernels` knows, "precomputed", a callable of two matrices, or
            a `Kernel`, whose fields become parameters such as `kernel__gamma`.
        degree: The power of the "poly" kernel.
        gamma: For a kernel given by name: a number, "scale" for 1 / (columns * variance of X), or
            "auto" for 1 / columns.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        shrinking: Whether to skip, until the last check, rows whose coefficients seem settled.
        probability: Whether to prepare `predict_proba`, which takes five more fits.
        tol: The largest violation of the optimality conditions to allow.
        cache_size: Mebibytes for cached rows of the Gram matrix. They are used only if that is
            faster.
        class_weight: A mapping from labels to weights, or "balanced".
        verbose: Whether to draw a progress bar.
        max_iter: The most working sets for one problem. -1 stands for 10,000 + 2 n.
        decision_function_shape: "ovr" for a score for each class, or "ovo" for one for each pair.
        break_ties: Whether a tie in the number of wins goes to the class with the higher score.
            Otherwise it goes to the first.
        random_state: For the folds of `probability`.

    Attributes:
        classes_: The sorted labels.
        class_weight_: The weight of each class.
        support_: The indices in X of the support vectors, grouped by class.
        support_vectors_: Those rows. It is empty for a callable or precomputed kernel.
        n_support_: Their number in each class.
        dual_coef_: Their coefficients, as columns: one against each class but their own, in order.
        intercept_: The constant for each pair of classes.
        coef_: With the linear kernel, the weights of the columns, with a row for each pair.
        probA_: With `probability`, the slope of Platt's sigmoid for each pair. Otherwise empty.
        probB_: Likewise, the offset of that sigmoid.
        n_iter_: For each pair, the number of working sets that the slowest pair took.
        fit_status_: 0 if the solver converged, and otherwise 1.
        shape_fit_: The shape of X.
        model_: The fitted `KernelClassifier`, for compiled code and `save`. It always breaks ties.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: Any = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: Any = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state

    def _solver(self) -> Any:
        return partial(fit_sdca, loss="hinge", lam=self._lam())
