"""`KernelPCA`: scikit-learn's estimator, on `fit_kernel_pca`."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, check_is_fitted

from nbkernels._compile import InputError
from nbkernels._inputs import Floats, as_dense, check_choice, check_integer, check_nonnegative
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.indefinite import AnyMatrix
from nbkernels.reduction.kernel_pca import fit_kernel_pca
from nbkernels.sklearn._common import (
    FLOATS,
    Transformer,
    check_flag,
    fit_and_warn,
    seed_of,
    uses_threads,
)
from nbkernels.sklearn._kernels import KernelEstimator, gamma_for
from nbkernels.sklearn._ridge import KernelRidge

_SOLVERS = "auto", "dense", "arpack", "randomized"
_DEFAULT_TOL = 1e-8  # For tol=0, which in scikit-learn asks for all the precision there is.
_DEFAULT_MAX_ITER = 1000  # That of `fit_kernel_pca`.


def _without_zero_components(model: Any) -> Any:
    """Return the model with only its components of non-zero eigenvalue, or with one at least."""
    count = max(np.count_nonzero(model.eigenvalues), 1)
    names = "coef", "intercept", "eigenvalues", "embedding"
    fields = {name: getattr(model, name)[..., :count].copy() for name in names}
    return dataclasses.replace(model, **fields)


class KernelPCA(KernelEstimator, Transformer):
    """Kernel principal component analysis, as in scikit-learn, by `fit_kernel_pca`.

    Unlike scikit-learn's, it chooses its own eigensolver, and takes a `Kernel`.

    Args:
        n_components: How many to find. By default all whose eigenvalues are not zero, which means
            storing the whole Gram matrix.
        kernel: A name that `pairwise_kernels` knows, "precomputed", a callable of two rows, or a
            `Kernel`, whose fields become parameters such as `kernel__gamma`.
        gamma: For a kernel given by name: a number, or "scale" for 1 / (columns * variance of X).
            By default 1 / columns, or 1 for "chi2".
        degree: The power of the "poly" kernel.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        kernel_params: Keywords for a callable kernel; or gamma, degree or coef0 for a named one.
        alpha: The penalty of the ridge regression behind `inverse_transform`.
        fit_inverse_transform: Whether to fit that regression.
        eigen_solver: "auto", "dense", "arpack" or "randomized". It is checked, and has no effect.
        tol: The relative residual of the eigenpairs. 0 stands for 1e-8.
        max_iter: The most iterations of the eigensolver. By default 1,000.
        iterated_power: "auto" or a count. It is checked, and has no effect.
        remove_zero_eig: Whether to drop components whose eigenvalues are zero.
        random_state: For the eigensolver's start. None is the same as 0.
        copy_X: Whether `X_fit_` is a copy.
        n_jobs: Numba's threads are used unless this is 1.

    Attributes:
        eigenvalues_: Those of the centred Gram matrix, largest first.
        eigenvectors_: Its eigenvectors, as columns.
        X_fit_: The training rows.
        gamma_: The number that gamma stood for.
        X_transformed_fit_: With `fit_inverse_transform`, the components of the training rows.
        dual_coef_: With `fit_inverse_transform`, the coefficients of that regression.
        model_: The fitted `nbkernels.KernelPCA`, for compiled code and `save`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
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

    def _check_parameters(self) -> None:
        """Check the parameters that the solver is not given."""
        check_choice(self.eigen_solver, "eigen_solver", _SOLVERS)
        if self.iterated_power != "auto":
            check_integer(self.iterated_power, "iterated_power", 0)
        check_flag(self.copy_X, "copy_X")
        check_flag(self.remove_zero_eig, "remove_zero_eig")
        check_nonnegative(self.alpha, "alpha")
        check_flag(self.fit_inverse_transform, "fit_inverse_transform")
        if self.fit_inverse_transform and self._is_precomputed():
            raise InputError("Cannot fit_inverse_transform with a precomputed kernel.")

    def _fit_components(self, X: Any, kernel: Kernel | Precomputed) -> Any:
        tol = check_nonnegative(self.tol, "tol")
        seed = 0 if self.random_state is None else seed_of(self.random_state)
        parallel = uses_threads(self.n_jobs)
        count = X.shape[0]
        if self.n_components is not None:
            count = min(check_integer(self.n_components, "n_components", 1), count)
        model = fit_and_warn(
            fit_kernel_pca,
            self._solver_input(X),
            AnyMatrix() if isinstance(kernel, Precomputed) else kernel,  # It may be indefinite.
            n_components=count,
            tol=tol if tol > 0 else _DEFAULT_TOL,
            max_iter=_DEFAULT_MAX_ITER if self.max_iter is None else self.max_iter,
            seed=seed,
            parallel=parallel,
        )
        return _without_zero_components(model) if self._drops_zeros() else model

    def _drops_zeros(self) -> bool:
        return bool(self.remove_zero_eig or self.n_components is None)

    def _fit_inverse(self, embedding: Floats, X: Any, kernel: Kernel | Precomputed) -> KernelRidge:
        """Regress the rows on their components, with the same kernel."""
        if callable(self.kernel):
            ridge = KernelRidge(self.alpha, kernel=self.kernel, kernel_params=self.kernel_params)
        else:
            ridge = KernelRidge(self.alpha, kernel=kernel)
        return ridge.fit(embedding, as_dense(X))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the principal components.

        Args:
            X: The rows, dense or sparse. With a precomputed kernel, their Gram matrix.
            y: Ignored.

        Returns:
            The estimator itself.
        """
        X = self._check_input(X)
        self._check_parameters()
        kernel = self._make_kernel(X)
        model = self._fit_components(X, kernel)

        self.X_fit_ = X.copy() if self.copy_X and not self._is_precomputed() else X
        kernel_gamma = getattr(kernel, "gamma", None)
        self.gamma_ = gamma_for(self.gamma, X) if kernel_gamma in (None, 0) else kernel_gamma
        # A model always has a component, even where none is wanted because all are zero.
        is_empty = self._drops_zeros() and not model.eigenvalues.any()
        kept = slice(0 if is_empty else None)
        self.eigenvalues_ = model.eigenvalues[kept].astype(X.dtype)
        # The embedding is the eigenvectors times these. A zero eigenvalue gets a zero vector.
        roots = np.sqrt(np.where(model.eigenvalues > 0, model.eigenvalues, np.inf))
        self.eigenvectors_ = (model.embedding / roots)[:, kept].astype(X.dtype)
        self._n_features_out = len(self.eigenvalues_)
        self._inverse: KernelRidge | None = None
        if self.fit_inverse_transform:
            self._inverse = self._fit_inverse(model.embedding, X, kernel)
            self.X_transformed_fit_ = model.embedding
            self.dual_coef_ = self._inverse.dual_coef_
        self._set_model(model)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """Find the principal components, and project the same rows on them.

        Args:
            X: The rows, dense or sparse. With a precomputed kernel, their Gram matrix.
            y: Ignored.

        Returns:
            An array with a row for each row of X, and a column for each component.
        """
        return self.fit(X).model_.embedding[:, : self._n_features_out].copy()

    def transform(self, X: Any) -> Floats:
        """Project rows on the principal components.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            An array with a row for each row of X, and a column for each component.
        """
        data = self._model_input(X)
        components = self.model_.transform(data, parallel=uses_threads(self.n_jobs))
        return components[:, : self._n_features_out]

    def inverse_transform(self, X: Any) -> Floats:
        """Estimate rows from their components. It needs `fit_inverse_transform=True`.

        Args:
            X: Components, as from `transform`.

        Returns:
            Rows that have about these components, by kernel ridge regression.
        """
        check_is_fitted(self)
        if self._inverse is None:
            raise NotFittedError("The fit_inverse_transform parameter was not set to True")
        return self._inverse.predict(check_array(X, dtype=FLOATS))
