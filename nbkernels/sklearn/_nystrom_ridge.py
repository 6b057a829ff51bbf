"""`NystromRidge`: ridge regression on Nystrom features, as a scikit-learn estimator."""

import contextlib
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from nbkernels._compile import IndefiniteError
from nbkernels._inputs import Floats, as_rows, check_integer, check_nonnegative, require_memory
from nbkernels.kernels.base import Kernel
from nbkernels.sklearn._common import (
    check_flag,
    generator_of,
    iteration_limit,
    warn_if_stopped_early,
    weights_of,
)
from nbkernels.sklearn._nystroem import NystromEstimator
from nbkernels.solvers.feature_ridge import solve_feature_ridge
from nbkernels.solvers.nystrom_ridge import solve_nystrom_ridge
from nbkernels.solvers.ridge_model import RidgeFit, ridge_model

_DEFAULT_MAX_ITER = 200  # That of `fit_nystrom_ridge`.


class NystromRidge(MultiOutputMixin, RegressorMixin, NystromEstimator):
    """Ridge regression on Nystrom features. scikit-learn has no such estimator.

    It fits the same model as `Nystroem` followed by `Ridge`, with the solver of
    `fit_nystrom_ridge`. That stores no features, unless the kernel is a callable, precomputed or
    indefinite.

    Args:
        alpha: The penalty, which is lam.
        kernel: A name that `pairwise_kernels` knows, "precomputed", a callable of two rows, or a
            `Kernel`, whose fields become parameters such as `kernel__gamma`.
        gamma: For a kernel given by name: a number, or "scale" for 1 / (columns * variance of X).
            By default 1 / columns, or 1 for "chi2".
        degree: The power of the "poly" kernel.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        kernel_params: Keywords for a callable kernel; or gamma, degree or coef0 for a named one.
        n_components: The most rows to draw as components.
        fit_intercept: Whether to fit an unpenalised constant.
        tol: The relative residual to reach.
        max_iter: The most iterations of conjugate gradients. -1 stands for 200.
        random_state: For the choice of the components.

    Attributes:
        components_: The rows against which the kernel is evaluated.
        component_indices_: Their indices in X.
        dual_coef_: A coefficient for each component, with y's columns.
        intercept_: The constant, or one for each column of y.
        n_iter_: The solver's iterations, counting its first guess.
        model_: The fitted `RidgeModel`, for compiled code and `save`. For a callable or precomputed
            kernel, it takes the kernel's values against the components.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        kernel: Any = "rbf",
        gamma: Any = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_components: int = 1000,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int = -1,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def _solve(self, X: Any, y: Any, **options: Any) -> RidgeFit:
        """Find a coefficient for each component. `options` are keywords that both solvers take."""
        if self._may_be_definite():
            with contextlib.suppress(IndefiniteError):
                return solve_nystrom_ridge(X, y, self._kernel, self.components_, **options)
        size = 2 * 8.0 * X.shape[0] * len(self.component_indices_)  # Kernel values, and features.
        require_memory(size, "Storing the features", "A positive semi-definite Kernel needs none.")
        root = self._inverse_root()
        fit = solve_feature_ridge(self._against_components(X) @ root, y, **options)
        return fit._replace(coef=root @ fit.coef)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Draw the components from the rows that have a weight, and fit the regression.

        Args:
            X: The rows, dense or sparse. With a precomputed kernel, their Gram matrix.
            y: A target for each row, or several as columns.
            sample_weight: A weight, not negative, for each row; or one number for all.

        Returns:
            The estimator itself.
        """
        X, y = self._check_input(X, y, multi_output=True, y_numeric=True)
        weights = weights_of(sample_weight, len(y))
        lam = check_nonnegative(self.alpha, "alpha")
        self._kernel = self._make_kernel(X, weights)
        count = check_integer(self.n_components, "n_components", 1)
        weighted = np.flatnonzero(weights)
        self.component_indices_ = generator_of(self.random_state).permutation(weighted)[:count]
        self.components_ = X[self.component_indices_]

        fit_intercept = check_flag(self.fit_intercept, "fit_intercept")
        max_iter = iteration_limit(self.max_iter)
        fit = self._solve(
            X,
            y,
            lam=lam,
            fit_intercept=fit_intercept,
            sample_weight=weights,
            tol=self.tol,
            max_iter=_DEFAULT_MAX_ITER if max_iter is None else max_iter,
        )
        warn_if_stopped_early(fit.report)

        centers = None
        if isinstance(self._kernel, Kernel):
            centers = as_rows(self.components_, "X").matrix().copy()
        self._set_model(ridge_model(self._kernel, centers, lam, fit), y)
        self.dual_coef_ = fit.coef
        self.intercept_ = fit.intercept
        self.n_iter_ = fit.report.iterations + 1  # The first guess solves the sketched problem.
        return self

    def predict(self, X: Any) -> Floats:
        """Predict the targets.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            A prediction for each row, with y's columns.
        """
        check_is_fitted(self)
        X = self._check_input(X, reset=False)
        data = X if isinstance(self._kernel, Kernel) else self._against_components(X)
        return self.model_.predict(data)
