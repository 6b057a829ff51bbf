"""`SVC` and `SVR`."""

import itertools
import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.parameters import positive
from nbkernels._inputs.rows import as_rows, is_sparse
from nbkernels.kernels.base import Precomputed
from nbkernels.kernels.indefinite import AnyKernel, AnyMatrix
from nbkernels.kernels.linear import Linear
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.operators.predictor import refuse_nan_scores
from nbkernels.operators.streamed import budget_for_cache
from nbkernels.sklearn import _common, _platt
from nbkernels.sklearn._kernels import KernelEstimator, count_of
from nbkernels.solvers.sdca import fit_sdca

_HARD_MARGIN = 1e12  # Stands for an infinite C.


def _fit_any_similarity(data: Any, y: Any, kernel: Any, **options: Any) -> Any:
    """`fit_sdca`; but like LIBSVM, it takes an indefinite kernel to a KKT point."""
    try:
        return fit_sdca(data, y, kernel, **options)
    except IndefiniteError:
        return fit_sdca(data, y, AnyKernel(kernel), **options)


class _Machine(KernelEstimator):
    _callable_takes_matrices = True
    C: float
    tol: float
    shrinking: bool
    cache_size: float
    verbose: Any
    max_iter: int

    def _fit(self, X: Any, data: Any, y: Any, weights: Doubles, loss: Any) -> Any:
        """The model, where `data` is what `_for_fitting` made of X."""
        kernel = self._resolved(X)
        rows = as_rows(data, "X")
        return _common.solved(
            _fit_any_similarity,
            rows,
            y,
            AnyMatrix() if isinstance(kernel, Precomputed) else kernel,
            loss=loss,
            lam=1 / (_HARD_MARGIN if math.inf == self.C else positive(self.C, "C")),
            sample_weight=weights,
            tol=self.tol,
            max_iter=_common.iteration_limit(self.max_iter),
            shrinking=_common.flag(self.shrinking, "shrinking"),
            memory_budget=budget_for_cache(rows, 2**20 * positive(self.cache_size, "cache_size")),
            progress=_common.progress(self.verbose),
        )

    def _publish(self, X: Any, model: Any, order: Integers, sign: int) -> None:
        """Set LIBSVM's attributes, with the support vectors in this order."""
        self._keep(model)
        self.fit_status_ = int(not model.report.converged)
        self.support_ = model.support[order].astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if model.centers is None else model.centers[order]
        self.dual_coef_ = sign * np.atleast_2d(model.coef[order].T)
        self.intercept_ = sign * np.atleast_1d(model.intercept)
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (count_of(X),)
        if is_sparse(model.centers):
            self.support_vectors_ = _common.as_sparse(self.support_vectors_)
            self.dual_coef_ = _common.as_sparse(self.dual_coef_)

    def _pair_coef(self, dual: Doubles) -> Doubles:
        """A row of coefficients over the support vectors, for each of the model's problems."""
        return dual

    @property
    def coef_(self) -> Any:
        """With the linear kernel, the weights of the columns: a row for each pair of classes."""
        check_is_fitted(self)
        if not isinstance(self.model_.kernel, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        if is_sparse(self.dual_coef_):
            coef = (
                _common.as_sparse(self._pair_coef(self.dual_coef_.toarray()))
                @ self.support_vectors_
            )
            coef.data.setflags(write=False)
        else:
            coef = self._pair_coef(self.dual_coef_) @ self.support_vectors_
            coef.setflags(write=False)
        return coef


class SVR(RegressorMixin, _Machine):
    """scikit-learn's `SVR`, by `fit_sdca`.

    `kernel` may also be a `Kernel`. `model_` is the fitted model, for compiled code and `save`.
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one target."""
        X, y = self._validated(X, y, y_numeric=True)
        check_consistent_length(X, y)
        y, weights = column_or_1d(y, warn=True), _common.weights_of(sample_weight, count_of(X))
        model = self._fit(X, self._for_fitting(X), y, weights, EpsilonInsensitive(self.epsilon))
        self._publish(X, model, np.arange(len(model.support)), 1)
        self.n_support_ = np.array([len(model.support)], np.int32)
        self.n_iter_ = model.report.iterations
        return self

    def predict(self, X: Any) -> Doubles:
        """The prediction for each row."""
        data = self._for_predicting(X)
        return self.model_.predict(data).astype(np.float64, copy=False)


def _has_probabilities(estimator: "SVC") -> bool:
    if estimator.probability in (False, "deprecated"):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class SVC(ClassifierMixin, _Machine):
    """scikit-learn's `SVC`, by `fit_sdca`.

    `kernel` may also be a `Kernel`. `model_` is the fitted model, for compiled code and `save`.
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one SVM for each pair of classes; with `probability`, five more for each."""
        if (shape := self.decision_function_shape) not in ("ovr", "ovo"):
            raise InputError(f'decision_function_shape must be "ovr" or "ovo", not {shape!r}')
        _common.flag(self.break_ties, "break_ties")
        calibrated = self.probability != "deprecated" and _common.flag(
            self.probability, "probability"
        )
        generator = _common.generator_of(self.random_state)
        X, y = self._validated(X, y)
        check_consistent_length(X, y)
        classes, labels, factors = _common.encoded_classes(y, self.class_weight)
        weights = _common.weights_of(sample_weight, len(labels)) * factors[labels]
        data = self._for_fitting(X)
        model = self._fit(X, data, classes[labels], weights, "hinge")

        self.classes_, self.class_weight_ = classes, factors
        members = labels[model.support]
        # LIBSVM's scores favour a pair's first class; scikit-learn negates them for two classes.
        self._publish(X, model, np.argsort(members, kind="stable"), 1 if len(classes) == 2 else -1)
        self.n_support_ = np.bincount(members, minlength=len(classes)).astype(np.int32)
        self.n_iter_ = np.full(len(self.intercept_), model.report.iterations, np.int32)
        self.probA_ = self.probB_ = np.empty(0)
        if calibrated:
            scores = np.empty((len(labels), len(self.intercept_)))
            for held_out, kept in _platt.folds(labels, weights, generator):
                part = self._fit(X, data, labels, weights * kept, "hinge")
                scores[held_out] = _pair_scores(part, data[held_out])
            counted = weights > 0
            self.probA_, self.probB_ = _platt.fit_sigmoids(
                scores[counted], labels[counted], len(classes)
            )
        return self

    def _pair_coef(self, dual: Doubles) -> Doubles:
        members = np.repeat(np.arange(len(self.classes_)), self.n_support_)
        pairs = itertools.combinations(range(len(self.classes_)), 2)
        return np.array([dual[b - 1] * (members == a) + dual[a] * (members == b) for a, b in pairs])

    def decision_function(self, X: Any) -> Doubles:
        """For two classes, a score for the second; for more, one for each class or pair."""
        data = self._for_predicting(X)
        if len(self.classes_) > 2 and self.decision_function_shape == "ovo":
            return _pair_scores(self.model_, data)
        scores = self.model_._predictor.evaluate(as_rows(data, "X"), True)
        return scores[0] if len(self.classes_) == 2 else np.ascontiguousarray(scores.T)

    def predict(self, X: Any) -> Any:
        """The class with the most wins. A tie goes to the first, unless `break_ties`."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'")
        data = self._for_predicting(X)
        if self.break_ties or len(self.classes_) == 2:
            return self.model_.predict(data)
        scores = self.model_._predictor.evaluate(as_rows(data, "X"), True)
        refuse_nan_scores(scores)
        return self.classes_[np.rint(scores).argmax(axis=0)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Doubles:
        """Platt's probabilities, coupled over the pairs. The largest may differ from `predict`."""
        data = self._for_predicting(X)
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        scores = _pair_scores(self.model_, data)
        refuse_nan_scores(np.ascontiguousarray(scores.T))
        return _platt.probabilities(scores, self.probA_, self.probB_)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Doubles:
        """The logarithms of `predict_proba`."""
        return np.log(self.predict_proba(X))


def _pair_scores(model: Any, data: Any) -> Doubles:
    """A column for each pair of classes, positive for the first."""
    scores = (
        model.pair_scores(data)
        if len(model.classes) > 2
        else model.decision_function(data)[:, None]
    )
    return -scores.astype(np.float64)
