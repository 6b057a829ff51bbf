"""`GaussianRandomProjection` and `SparseRandomProjection`."""

import warnings
from typing import Any, Self

import numpy as np
import scipy.linalg
import scipy.sparse
from sklearn.exceptions import DataDimensionalityWarning
from sklearn.random_projection import johnson_lindenstrauss_min_dim
from sklearn.utils.validation import check_array, check_is_fitted

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit
from nbkernels._inputs.arrays import Floats
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.rows import is_sparse
from nbkernels.features.jl import LARGEST_MATRIX, STACKS, Projection, draw_components, stacks_for
from nbkernels.sklearn._common import FLOATS, Transformer, as_sparse, flag, scanned, seed_of

_CHUNK_ENTRIES = 1 << 25  # Held densely at a time, on the way to a sparse result.


@jit
def _compress(dense: Floats, values: Floats, columns: Any, ends: Any) -> None:
    """Write the non-zeros. Without a branch, so `values` and `columns` need a spare entry."""
    found = 0
    for i, row in enumerate(dense):
        for j in range(len(row)):
            values[found], columns[found] = row[j], j
            found += row[j] != 0
        ends[i + 1] = found


def _sparse_transform(projection: Projection, X: Any) -> Any:
    height, parts = _CHUNK_ENTRIES // projection.n_features + 1, []
    for top in range(0, X.shape[0], height):
        dense = projection.transform(X[top : top + height] if X.shape[0] > height else X)
        # Pages past the last non-zero are never touched, and are given back by the resize.
        values, columns = np.empty(dense.size + 1, dense.dtype), np.empty(dense.size + 1, np.int32)
        ends = np.zeros(len(dense) + 1, np.int32)
        _compress(dense, values, columns, ends)
        for array in values, columns:
            array.resize(ends[-1], refcheck=False)
        parts.append(as_sparse((values, columns, ends), shape=dense.shape))
    return parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, "csr")


class _RandomProjection(Transformer):
    n_components: Any
    eps: float
    compute_inverse_components: bool
    random_state: Any
    components_: Any

    def _draw(self, X: Any, count: int, seed: int) -> Projection:
        raise TypeError(f"{type(self).__name__} has no projection")

    def _dimension(self, n: int, d: int) -> int:
        eps = positive(self.eps, "eps")
        if not (isinstance(self.n_components, str) and self.n_components == "auto"):
            count = whole(self.n_components, "n_components", 1)
            if count > d:
                message = (
                    f"n_components is {count}, and X has only {d} columns: nothing is reduced."
                )
                warnings.warn(message, DataDimensionalityWarning, stacklevel=3)
            return count
        count = int(johnson_lindenstrauss_min_dim(n, eps=eps))
        if not 0 < count <= d:
            raise InputError(
                f"eps={eps} on {n} rows needs {count} components, and X has {d} columns"
            )
        return count

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the projection."""
        X = self._rows_of(X, True)
        self.n_components_ = self._n_features_out = self._dimension(*X.shape)
        self._keep(self._draw(X, self.n_components_, seed_of(self.random_state)))
        self._dtype = X.dtype
        self.__dict__.pop("inverse_components_", None)
        if flag(self.compute_inverse_components, "compute_inverse_components"):
            self.inverse_components_ = self._pseudo_inverse()
        return self

    def _pseudo_inverse(self) -> Floats:
        components = self.components_
        return scipy.linalg.pinv(components.toarray() if is_sparse(components) else components)

    def transform(self, X: Any) -> Any:
        """The projection of each row."""
        X = self._rows_of(X, False)
        return self.model_.transform(scanned(X))

    def inverse_transform(self, X: Any) -> Floats:
        """The shortest rows that have these projections."""
        check_is_fitted(self)
        known = getattr(self, "inverse_components_", None)
        inverse = self._pseudo_inverse() if known is None else known
        return check_array(X, dtype=FLOATS, accept_sparse="csr") @ inverse.T


class GaussianRandomProjection(_RandomProjection):
    """scikit-learn's `GaussianRandomProjection`. `model_` is the `Projection`."""

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        eps: float = 0.1,
        compute_inverse_components: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.eps = eps
        self.compute_inverse_components = compute_inverse_components
        self.random_state = random_state

    def _draw(self, X: Any, count: int, seed: int) -> Projection:
        matrix = draw_components("gaussian", X.shape[1], count, seed)
        return Projection(X.shape[1], count, "gaussian", seed, matrix)

    @property
    def components_(self) -> Floats:
        """The matrix, with a row for each component."""
        check_is_fitted(self)
        return np.asarray(self.model_.components, self._dtype).T


class SparseRandomProjection(_RandomProjection):
    """scikit-learn's `SparseRandomProjection`, by hashing. `model_` is the `Projection`.

    Each column has exactly `density_ * n_components_` non-zeros: 16 or more by default, since
    scikit-learn's own default can map a sparse row to nothing.
    """

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        density: Any = "auto",
        eps: float = 0.1,
        dense_output: bool = False,
        compute_inverse_components: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.density = density
        self.eps = eps
        self.dense_output = dense_output
        self.compute_inverse_components = compute_inverse_components
        self.random_state = random_state

    def _draw(self, X: Any, count: int, seed: int) -> Projection:
        flag(self.dense_output, "dense_output")
        if isinstance(self.density, str) and self.density == "auto":
            from_eps = isinstance(self.n_components, str)
            stacks = min(stacks_for(X.shape[0], self.eps) if from_eps else STACKS, count)
        elif positive(self.density, "density") <= 1:
            stacks = max(round(self.density * count), 1)
        else:
            raise InputError(f"density must be at most 1, not {self.density}")
        self.density_, width = stacks / count, X.shape[1]
        hashed = Projection(width, count, "hashed", seed, stacks)
        if is_sparse(X) or width * count > LARGEST_MATRIX or count > 40 * stacks:
            return hashed
        # On dense rows, BLAS multiplies by the whole matrix faster than its entries can be hashed.
        return Projection(
            width, count, "sign", seed, hashed.transform(scipy.sparse.eye_array(width))
        )

    @property
    def components_(self) -> Any:
        """The sparse matrix, with a row for each component."""
        check_is_fitted(self)
        identity = scipy.sparse.eye_array(self.model_.width, dtype=self._dtype, format="csr")
        return as_sparse(_sparse_transform(self.model_, identity).T)

    def transform(self, X: Any) -> Any:
        """The projection of each row. It is sparse if X is, unless `dense_output`."""
        X = self._rows_of(X, False)
        if is_sparse(X) and not self.dense_output:
            return _sparse_transform(self.model_, X)
        return self.model_.transform(scanned(X))
