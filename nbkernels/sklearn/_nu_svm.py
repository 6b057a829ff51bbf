"""`NuSVC`, `NuSVR` and `OneClassSVM`: the estimators of `_svm`, on the solvers of `nu_svm`."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from nbkernels._inputs import Doubles, Integers, as_rows, check_positive
from nbkernels.sklearn._common import weights_of
from nbkernels.sklearn._kernels import row_count
from nbkernels.sklearn._svm import _Classifier, _Regressor, _SupportVectorMachine
from nbkernels.solvers.nu_svm import fit_nu_svc, fit_nu_svr, fit_one_class_svm


class NuSVC(_Classifier):
    """The support vector classifier with a share of support vectors, as in scikit-learn.

    It runs `fit_nu_svc`, and otherwise behaves as `SVC` does.

    Args:
        nu: At most this share of the rows violate the margin, and at least this share are support
            vectors.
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
        nu: float = 0.5,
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
        self.nu = nu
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
        return partial(fit_nu_svc, nu=self.nu)


class NuSVR(_Regressor):
    """Support vector regression with a share of support vectors, as in scikit-learn.

    It runs `fit_nu_svr`, and otherwise behaves as `SVR` does.

    Args:
        nu: At most this share of the rows lie outside the tube, whose width is fitted.
        kernel: A name that `pairwise_kernels` knows, "precomputed", a callable of two matrices, or
            a `Kernel`, whose fields become parameters such as `kernel__gamma`.
        degree: The power of the "poly" kernel.
        gamma: For a kernel given by name: a number, "scale" for 1 / (columns * variance of X), or
            "auto" for 1 / columns.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        tol: The largest violation of the optimality conditions to allow.
        C: The weight of the loss against the penalty, which is 1 / lam.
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
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: Any = False,
        max_iter: int = -1,
    ) -> None:
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter

    def _solver(self) -> Any:
        def solve(X: Any, y: Any, kernel: Any, tol: float, **options: Any) -> Any:
            # tol is in y's units, and must not be so loose that the first guess passes.
            finer = check_positive(tol, "tol") * min(float(np.ptp(y)) or 1.0, 1.0)
            return fit_nu_svr(X, y, kernel, nu=self.nu, lam=self._lam(), tol=finer, **options)

        return solve


class OneClassSVM(OutlierMixin, _SupportVectorMachine):
    """Novelty detection, as in scikit-learn, by `fit_one_class_svm`.

    Args:
        nu: At most this share of the rows are left outside, and at least this share are support
            vectors.
        kernel: A name that `pairwise_kernels` knows, "precomputed", a callable of two matrices, or
            a `Kernel`, whose fields become parameters such as `kernel__gamma`.
        degree: The power of the "poly" kernel.
        gamma: For a kernel given by name: a number, "scale" for 1 / (columns * variance of X), or
            "auto" for 1 / columns.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        tol: The largest violation of the optimality conditions to allow.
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
        offset_: Minus that constant.
        coef_: With the linear kernel, the weights of the columns, as one row.
        n_iter_: The number of working sets that the solver took.
        fit_status_: 0 if the solver converged, and otherwise 1.
        shape_fit_: The shape of X.
        model_: The fitted `KernelClassifier`, for compiled code and `save`.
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
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: Any = False,
        max_iter: int = -1,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter

    def _solver(self) -> Any:
        return lambda X, y, kernel, **options: fit_one_class_svm(X, kernel, nu=self.nu, **options)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find a region that holds most of the rows.

        Args:
            X: The rows, dense or sparse. With a precomputed kernel, their Gram matrix.
            y: Ignored.
            sample_weight: A weight, not negative, for each row; or one number for all.

        Returns:
            The estimator itself.
        """
        X = self._check_input(X)
        weights = weights_of(sample_weight, row_count(X))
        kernel = self._make_kernel(X)
        model = self._fit_model(as_rows(self._solver_input(X), "X"), None, kernel, weights)
        self._set_one_problem(X, model)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> Doubles:
        """Compute the scores.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            A score for each row, which is positive inside the region.
        """
        data = self._model_input(X)
        return self.model_.decision_function(data).astype(np.float64, copy=False)

    def score_samples(self, X: Any) -> Doubles:
        """Compute the scores without their offset.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            `decision_function(X) + offset_`.
        """
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Integers:
        """Tell ordinary rows from novel ones.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            1 for each row inside the region, and -1 for the others.
        """
        data = self._model_input(X)
        return self.model_.predict(data)
