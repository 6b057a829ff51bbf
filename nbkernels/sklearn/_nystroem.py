"""`Nystroem`."""

import contextlib
import warnings
from typing import Any, Self

import numpy as np
import scipy.linalg
from sklearn.utils.validation import check_is_fitted

from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.parameters import whole
from nbkernels.features.nystrom import fit_nystrom
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.indefinite import Indefinite
from nbkernels.operators.gram import gram
from nbkernels.sklearn._common import Transformer, generator_of, is_parallel
from nbkernels.sklearn._kernels import KernelEstimator, dense_matrix

_LEAST_EIGENVALUE = 1e-15  # Of the largest.


class CentreEstimator(KernelEstimator):
    """An estimator on the kernel's values against `components_`, the rows `component_indices_`."""

    _kernel: Any

    def _against_components(self, X: Any) -> Floats:
        if callable(self.kernel):
            return self._values(X, self.components_)
        if self._is_precomputed():
            return X[:, self.component_indices_]
        return gram(self._kernel, X, self.components_)

    def _inverse_root(self) -> Doubles:
        """|K| ** -0.5 for the components' matrix K, whose eigenvalues may have either sign."""
        own = self.components_
        data = own if isinstance(self._kernel, Kernel) else self._against_components(own)
        values, vectors = np.linalg.eigh(dense_matrix(self._kernel, data, 4))
        kept = np.abs(values) > _LEAST_EIGENVALUE * np.abs(values).max()
        return vectors[:, kept] / np.sqrt(np.abs(values[kept])) @ vectors[:, kept].T

    def _is_definite(self) -> bool:
        return isinstance(self._kernel, Kernel) and not isinstance(self._kernel, Indefinite)


class Nystroem(CentreEstimator, Transformer):
    """scikit-learn's `Nystroem`, by `fit_nystrom`: its components, and a rotation of its features.

    `kernel` may also be a `Kernel`. `model_` is the `Nystrom` map, for compiled code and `save`; it
    is None for a kernel that is a callable, precomputed or indefinite.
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

    def _warn_of_unused(self) -> None:
        if (self.gamma, self.coef0, self.degree) != (None, None, None):
            raise InputError(
                "Don't pass gamma, coef0 or degree to Nystroem unless kernel is a name"
            )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the components among the rows of X."""
        X, count = self._validated(X), whole(self.n_components, "n_components", 1)
        if count > X.shape[0]:
            warnings.warn(
                f"n_components > n_samples: all {X.shape[0]} rows are used.", stacklevel=2
            )
        parallel = is_parallel(self.n_jobs)
        self._kernel = self._resolved(X)
        shuffled = generator_of(self.random_state).permutation(X.shape[0])
        self.component_indices_ = shuffled[:count]
        self.components_ = X[self.component_indices_]
        self._n_features_out, self.model_ = len(self.component_indices_), None
        with contextlib.suppress(IndefiniteError):
            if self._is_definite():
                own = self.components_
                self._keep(fit_nystrom(own, self._kernel, centers=own, parallel=parallel))
        self._root: Any = self._inverse_root() if self.model_ is None else None
        return self

    @property
    def normalization_(self) -> Doubles:
        """The features are the kernel's values against the components, times its transpose."""
        check_is_fitted(self)
        if self.model_ is None:
            return self._root
        return scipy.linalg.solve_triangular(
            self.model_.factor, np.eye(self._n_features_out), lower=True
        )

    def transform(self, X: Any) -> Floats:
        """The features of each row."""
        check_is_fitted(self)
        X = self._validated(X, reset=False)
        if self.model_ is None:
            return (self._against_components(X) @ self._root).astype(X.dtype, copy=False)
        return self.model_.transform(X, parallel=self.n_jobs != 1)
