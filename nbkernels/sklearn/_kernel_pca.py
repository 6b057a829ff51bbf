"""`KernelPCA`."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, check_is_fitted

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Floats
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels._inputs.rows import is_sparse
from nbkernels.kernels.base import Precomputed
from nbkernels.kernels.indefinite import AnyMatrix
from nbkernels.reduction.kernel_pca import fit_kernel_pca
from nbkernels.sklearn._common import FLOATS, Transformer, flag, is_parallel, seed_of, solved
from nbkernels.sklearn._kernels import KernelEstimator, gamma_for
from nbkernels.sklearn._ridge import KernelRidge

_SOLVERS = "auto", "dense", "arpack", "randomized"
_TOL = 1e-8


class KernelPCA(KernelEstimator, Transformer):
    """scikit-learn's `KernelPCA`, by `fit_kernel_pca`. Give `n_components`, or it stores K.

    `kernel` may also be a `Kernel`. `model_` is the fitted model, for compiled code and `save`.
    `eigen_solver` and `iterated_power` are checked, and change nothing.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "linear",
        gamma: Any = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: Any = "auto",
        remove_zero_eig: bool = False,
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def _settings(self) -> dict[str, Any]:
        if self.eigen_solver not in _SOLVERS:
            raise InputError(f"eigen_solver must be one of {_SOLVERS}, not {self.eigen_solver!r}")
        if self.iterated_power != "auto":
            whole(self.iterated_power, "iterated_power", 0)
        flag(self.copy_X, "copy_X")
        nonnegative(self.alpha, "alpha")
        if flag(self.fit_inverse_transform, "fit_inverse_transform") and self._is_precomputed():
            raise InputError("Cannot fit_inverse_transform with a precomputed kernel.")
        return {
            "tol": nonnegative(self.tol, "tol") or _TOL,
            "max_iter": 1000 if self.max_iter is None else self.max_iter,
            "seed": 0 if self.random_state is None else seed_of(self.random_state),
            "parallel": is_parallel(self.n_jobs),
        }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of X."""
        X, settings = self._validated(X), self._settings()
        kernel, n = self._resolved(X), X.shape[0]
        count = (
            n if self.n_components is None else min(whole(self.n_components, "n_components", 1), n)
        )
        given = AnyMatrix() if isinstance(kernel, Precomputed) else kernel
        model = solved(fit_kernel_pca, self._for_fitting(X), given, n_components=count, **settings)
        if flag(self.remove_zero_eig, "remove_zero_eig") or self.n_components is None:
            kept = max(np.count_nonzero(model.eigenvalues), 1)
            names = "coef", "intercept", "eigenvalues", "embedding"
            parts = {name: getattr(model, name)[..., :kept].copy() for name in names}
            model = dataclasses.replace(model, **parts)
        self.X_fit_ = X.copy() if self.copy_X and not self._is_precomputed() else X
        self.gamma_ = getattr(kernel, "gamma", None) or gamma_for(self.gamma, X)
        self.eigenvalues_ = model.eigenvalues.astype(X.dtype)
        roots = np.sqrt(np.where(model.eigenvalues > 0, model.eigenvalues, np.inf))
        self.eigenvectors_ = (model.embedding / roots).astype(X.dtype)
        self._n_features_out = len(model.eigenvalues)
        self._inverse: Any = None
        if self.fit_inverse_transform:
            params: Any = {"kernel_params": self.kernel_params} if callable(self.kernel) else {}
            inverse = KernelRidge(self.alpha, kernel=self.kernel if params else kernel, **params)
            self._inverse = inverse.fit(model.embedding, X.toarray() if is_sparse(X) else X)
            self.X_transformed_fit_, self.dual_coef_ = model.embedding, inverse.dual_coef_
        self._keep(model)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """Fit, and give the components of the rows of X."""
        return self.fit(X).model_.embedding.copy()

    def transform(self, X: Any) -> Floats:
        """The components of each row."""
        rows = self._for_predicting(X)
        return self.model_.transform(rows, parallel=self.n_jobs != 1)

    def inverse_transform(self, X: Any) -> Floats:
        """Rows that have about these components, by kernel ridge regression."""
        check_is_fitted(self)
        if self._inverse is None:
            raise NotFittedError("The fit_inverse_transform parameter was not set to True")
        return self._inverse.predict(check_array(X, dtype=FLOATS))
