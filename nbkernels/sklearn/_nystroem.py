"""`Nystroem`: scikit-learn's estimator on `fit_nystrom`; and what `NystromRidge` shares with it."""

import contextlib
from typing import Any, Self

import numpy as np
import scipy.linalg
from sklearn.utils.validation import check_is_fitted

from nbkernels._compile import IndefiniteError, InputError, warn
from nbkernels._inputs import Doubles, Floats, check_integer
from nbkernels.features.nystrom import fit_nystrom
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.indefinite import Indefinite
from nbkernels.pairwise.gram import gram
from nbkernels.sklearn._common import Transformer, generator_of, uses_threads
from nbkernels.sklearn._kernels import KernelEstimator, dense_gram

_LEAST_EIGENVALUE = 1e-15  # Of the largest. Smaller ones are rounding errors, and are dropped.


class NystromEstimator(KernelEstimator):
    """An estimator on the kernel's values against `components_`, the rows `component_indices_`.

    Our Nystrom solvers need a positive semi-definite `Kernel`. For any other, the features are
    `_against_components(X) @ _inverse_root()`.
    """

    _kernel: Any  # What `_make_kernel` gave in the last fit.

    def _may_be_definite(self) -> bool:
        return isinstance(self._kernel, Kernel) and not isinstance(self._kernel, Indefinite)

    def _against_components(self, X: Any) -> Floats:
        """The kernel's values between the validated rows X and the components."""
        if callable(self.kernel):
            return self._callable_matrix(X, self.components_)
        if self._is_precomputed():
            return X[:, self.component_indices_]
        return gram(self._kernel, X, self.components_)

    def _inverse_root(self) -> Doubles:
        """|K| ** -0.5 for the components' Gram matrix K, whose eigenvalues may have either sign."""
        data = self.components_
        if not isinstance(self._kernel, Kernel):
            data = self._against_components(data)
        eigenvalues, Q = np.linalg.eigh(dense_gram(self._kernel, data, copies=4))
        sizes = np.abs(eigenvalues)
        kept = sizes > _LEAST_EIGENVALUE * sizes.max()
        return (Q[:, kept] / np.sqrt(sizes[kept])) @ Q[:, kept].T


class Nystroem(NystromEstimator, Transformer):
    """Nystrom features on random rows, as in scikit-learn, by `fit_nystrom`.

    It draws the same components as scikit-learn's, and its features have the same inner products.
    They are rotated, since it normalises by a Cholesky factor and not by a symmetric square root.

    Args:
        kernel: A name that `pairwise_kernels` knows, "precomputed", a callable of two rows, or a
            `Kernel`, whose fields become parameters such as `kernel__gamma`.
        gamma: For a kernel given by name: a number, or "scale" for 1 / (columns * variance of X).
            By default 1 / columns, or 1 for "chi2".
        coef0: The constant in the "poly" and "sigmoid" kernels. By default 1.
        degree: The power of the "poly" kernel. By default 3.
        kernel_params: Keywords for a callable kernel; or gamma, degree or coef0 for a named one.
        n_components: The number of features. It warns, and makes fewer, if X has fewer rows.
        random_state: For the choice of the components.
        n_jobs: Numba's threads are used unless this is 1. A callable kernel runs in so many jobs.

    Attributes:
        components_: The rows against which the kernel is evaluated.
        component_indices_: Their indices in X.
        normalization_: The matrix that turns those kernel values into features.
        model_: The fitted `Nystrom`, for compiled code and `save`. It is None for a kernel that is
            a callable, precomputed or indefinite.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: Any = None,
        coef0: float | None = None,
        degree: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int = 100,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.coef0 = coef0
        self.degree = degree
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _flag_unused_parameters(self) -> None:
        """Raise, where the other estimators warn, since scikit-learn's `Nystroem` does."""
        if (self.gamma, self.coef0, self.degree) != (None, None, None):
            raise InputError(
                "Don't pass gamma, coef0 or degree to Nystroem unless kernel is a name"
            )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the components among the rows.

        Args:
            X: The rows, dense or sparse. With a precomputed kernel, their Gram matrix.
            y: Ignored.

        Returns:
            The estimator itself.
        """
        X = self._check_input(X)
        count = check_integer(self.n_components, "n_components", 1)
        if count > X.shape[0]:
            warn(f"n_components > n_samples: all {X.shape[0]} rows are used.")
        parallel = uses_threads(self.n_jobs)
        self._kernel = self._make_kernel(X)
        self.component_indices_ = generator_of(self.random_state).permutation(X.shape[0])[:count]
        self.components_ = X[self.component_indices_]
        self._n_features_out = len(self.component_indices_)

        self.model_ = None
        if self._may_be_definite():
            centers = self.components_
            with contextlib.suppress(IndefiniteError):
                model = fit_nystrom(centers, self._kernel, centers=centers, parallel=parallel)
                self._set_model(model)
        self._root: Any = self._inverse_root() if self.model_ is None else None
        return self

    @property
    def normalization_(self) -> Doubles:
        """The matrix N for which the features are `K(X, components_) @ N.T`."""
        check_is_fitted(self)
        if self.model_ is None:
            return self._root
        identity = np.eye(self._n_features_out)
        return scipy.linalg.solve_triangular(self.model_.factor, identity, lower=True)

    def transform(self, X: Any) -> Floats:
        """Compute the features.

        Args:
            X: New rows. With a precomputed kernel, their kernel values against the training rows.

        Returns:
            An array in X's float type, with a column for each component.
        """
        check_is_fitted(self)
        X = self._check_input(X, reset=False)
        if self.model_ is None:
            return (self._against_components(X) @ self._root).astype(X.dtype, copy=False)
        return self.model_.transform(X, parallel=uses_threads(self.n_jobs))
