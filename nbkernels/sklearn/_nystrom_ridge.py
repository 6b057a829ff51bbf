"""`NystromRidge`."""

import contextlib
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from nbkernels._compile.faults import IndefiniteError
from nbkernels._inputs.arrays import Floats
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels._inputs.rows import as_rows
from nbkernels.kernels.base import Kernel
from nbkernels.sklearn import _common
from nbkernels.sklearn._nystroem import CentreEstimator
from nbkernels.solvers.feature_ridge import solve_feature_ridge
from nbkernels.solvers.nystrom_ridge import solve_nystrom_ridge
from nbkernels.solvers.ridge_model import RidgeFit, ridge_model

_MOST_ITERATIONS = 200


class NystromRidge(MultiOutputMixin, RegressorMixin, CentreEstimator):
    """What `Nystroem` followed by `Ridge` fits, by `fit_nystrom_ridge`, which stores no features.

    The fitted attributes are `components_`, `component_indices_`, `dual_coef_`, `intercept_`,
    `n_iter_`, and the `RidgeModel` `model_`.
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

    def _solve(self, X: Any, y: Any, *settings: Any) -> RidgeFit:
        with contextlib.suppress(IndefiniteError):
            if self._is_definite():
                return solve_nystrom_ridge(X, y, self._kernel, self.components_, *settings)
        size = 16.0 * X.shape[0] * len(self.component_indices_)
        require_memory(size, "Storing the features", "A positive semi-definite Kernel needs none.")
        root = self._inverse_root()
        fit = solve_feature_ridge(self._against_components(X) @ root, y, *settings)
        return fit._replace(coef=root @ fit.coef)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one target or several, on components drawn from the rows that have a weight."""
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        weights, lam = _common.weights_of(sample_weight, len(y)), nonnegative(self.alpha, "alpha")
        self._kernel, rows = self._resolved(X, weights), np.flatnonzero(weights)
        count = min(whole(self.n_components, "n_components", 1), len(rows))
        self.component_indices_ = _common.generator_of(self.random_state).permutation(rows)[:count]
        self.components_ = X[self.component_indices_]
        intercept = _common.flag(self.fit_intercept, "fit_intercept")
        limit = _common.iteration_limit(self.max_iter)
        settings = intercept, weights, self.tol, _MOST_ITERATIONS if limit is None else limit
        fit = self._solve(X, y, lam, *settings)
        _common.warn_unless_converged(fit.report)
        has_formula = isinstance(self._kernel, Kernel)
        centers = as_rows(self.components_, "X").matrix().copy() if has_formula else None
        self._keep(ridge_model(self._kernel, centers, lam, fit), y)
        self.dual_coef_, self.intercept_ = fit.coef, fit.intercept
        self.n_iter_ = fit.report.iterations + 1  # The first guess solves the sketched problem.
        return self

    def predict(self, X: Any) -> Floats:
        """The prediction for each row."""
        check_is_fitted(self)
        X = self._validated(X, reset=False)
        return self.model_.predict(
            X if isinstance(self._kernel, Kernel) else self._against_components(X)
        )
