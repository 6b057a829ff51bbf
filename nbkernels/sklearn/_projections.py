"""scikit-learn's two random projections, on this package's `Projection`."""

from typing import Any, Self

import numpy as np
import scipy.linalg
import scipy.sparse
from sklearn.exceptions import DataDimensionalityWarning
from sklearn.random_projection import johnson_lindenstrauss_min_dim
from sklearn.utils.validation import check_array, check_is_fitted

from nbkernels._compile import InputError, njit, warn
from nbkernels._inputs import Floats, as_dense, check_integer, check_positive, is_sparse
from nbkernels.features.jl import (
    LARGEST_MATRIX,
    STACKS,
    Projection,
    draw_components,
    stacks_for_eps,
)
from nbkernels.sklearn._common import (
    FLOATS,
    Transformer,
    as_csr,
    check_flag,
    is_word,
    seed_of,
    without_recheck,
)

_CHUNK_ENTRIES = 1 << 25  # Held densely at a time, on the way to a sparse result.
_HASHING_COST = 40  # Hashing an entry costs about as much as BLAS multiplying by so many.


@njit
def _write_csr(dense: Floats, values: Floats, columns: Any, ends: Any) -> None:
    """Write the non-zeros of a matrix in CSR form. `values` and `columns` need a spare entry.

    Every entry is written, and a zero is then overwritten, since a branch would be mispredicted.
    """
    count = 0
    for i, row in enumerate(dense):
        for j in range(len(row)):
            values[count] = row[j]
            columns[count] = j
            count += row[j] != 0
        ends[i + 1] = count


def _to_sparse(dense: Floats) -> Any:
    """Convert a matrix to CSR, in one pass."""
    # Pages past the last non-zero are never touched, and are given back by the resize.
    values = np.empty(dense.size + 1, dense.dtype)
    columns = np.empty(dense.size + 1, np.int32)
    ends = np.zeros(len(dense) + 1, np.int32)
    _write_csr(dense, values, columns, ends)
    values.resize(ends[-1], refcheck=False)
    columns.resize(ends[-1], refcheck=False)
    return as_csr((values, columns, ends), shape=dense.shape)


def _sparse_transform(projection: Projection, X: Any) -> Any:
    """Project sparse rows, a chunk at a time, to a sparse result."""
    height = _CHUNK_ENTRIES // projection.n_features + 1
    if X.shape[0] <= height:  # Slicing would copy X.
        return _to_sparse(projection.transform(X))
    chunks = [
        _to_sparse(projection.transform(X[top : top + height]))
        for top in range(0, X.shape[0], height)
    ]
    return scipy.sparse.vstack(chunks, "csr")


class _RandomProjection(Transformer):
    """What the two projections share. A subclass has `_draw` and `components_`."""

    n_components: Any
    eps: float
    compute_inverse_components: bool
    random_state: Any
    components_: Any

    def _draw(self, X: Any, count: int, seed: int) -> Projection:
        """Draw a projection of X's columns to `count` components."""
        raise TypeError(f"{type(self).__name__} has no projection")

    def _component_count(self, n: int, d: int) -> int:
        """The number that `n_components` stands for, on n rows of d columns."""
        eps = check_positive(self.eps, "eps")
        if is_word(self.n_components, "auto"):
            count = int(johnson_lindenstrauss_min_dim(n, eps=eps))
            if not 0 < count <= d:
                raise InputError(
                    f"eps={eps} on {n} rows needs {count} components, and X has {d} columns"
                )
            return count
        count = check_integer(self.n_components, "n_components", 1)
        if count > d:
            message = f"n_components is {count}, and X has only {d} columns: nothing is reduced."
            warn(message, DataDimensionalityWarning)
        return count

    def _pseudo_inverse(self) -> Floats:
        return scipy.linalg.pinv(as_dense(self.components_))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the projection.

        Args:
            X: The rows, dense or sparse. Their values do not matter.
            y: Ignored.

        Returns:
            The estimator itself.
        """
        X = self._check_rows(X, reset=True)
        n, d = X.shape
        self.n_components_ = self._component_count(n, d)
        self._n_features_out = self.n_components_
        self._set_model(self._draw(X, self.n_components_, seed_of(self.random_state)))
        self._dtype = X.dtype
        self.__dict__.pop("inverse_components_", None)  # An earlier fit may have left it.
        if check_flag(self.compute_inverse_components, "compute_inverse_components"):
            self.inverse_components_ = self._pseudo_inverse()
        return self

    def transform(self, X: Any) -> Any:
        """Project rows.

        Args:
            X: The rows, dense or sparse.

        Returns:
            An array in X's float type, with a column for each component.
        """
        X = self._check_rows(X, reset=False)
        return self.model_.transform(without_recheck(X))

    def inverse_transform(self, X: Any) -> Floats:
        """Map projections back, by the pseudo-inverse of `components_`.

        Args:
            X: Projections, as from `transform`.

        Returns:
            The shortest rows that have these projections, as a dense array.
        """
        check_is_fitted(self)
        inverse = getattr(self, "inverse_components_", None)
        if inverse is None:
            inverse = self._pseudo_inverse()
        return check_array(X, dtype=FLOATS, accept_sparse="csr") @ inverse.T


class GaussianRandomProjection(_RandomProjection):
    """A projection by a matrix of normal entries, as in scikit-learn.

    The same `random_state` gives a different matrix from scikit-learn's.

    Args:
        n_components: The number of columns to project to, or "auto" for as many as `eps` needs.
        eps: For "auto", the relative distortion of squared distances to allow, by the
            Johnson-Lindenstrauss lemma.
        compute_inverse_components: Whether `fit` computes the pseudo-inverse. Otherwise each call
            of `inverse_transform` does.
        random_state: For the matrix.

    Attributes:
        n_components_: The number that `n_components` stood for.
        components_: The matrix, with a row for each component.
        inverse_components_: Its pseudo-inverse, with `compute_inverse_components`.
        model_: The fitted `Projection`, for compiled code and `save`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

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
        width = X.shape[1]
        matrix = draw_components("gaussian", width, count, seed)
        return Projection(width, count, "gaussian", seed, matrix)

    @property
    def components_(self) -> Floats:
        """The matrix, with a row for each component."""
        check_is_fitted(self)
        return np.asarray(self.model_.components, self._dtype).T


class SparseRandomProjection(_RandomProjection):
    """A projection by a sparse matrix of random signs, as in scikit-learn, but drawn by hashing.

    Unlike in scikit-learn, every column of the matrix has the same number of non-zeros, and by
    default that is 16 or more. scikit-learn's default density can map a sparse row to all zeros.

    Args:
        n_components: The number of columns to project to, or "auto" for as many as `eps` needs.
        density: The share of non-zeros in the matrix. "auto" gives each column 16, or as many as
            `eps` needs if `n_components` is "auto" too.
        eps: For "auto", the relative distortion of squared distances to allow, by the
            Johnson-Lindenstrauss lemma.
        dense_output: Whether to return a dense array even for sparse rows.
        compute_inverse_components: Whether `fit` computes the pseudo-inverse. Otherwise each call
            of `inverse_transform` does.
        random_state: For the matrix.

    Attributes:
        n_components_: The number that `n_components` stood for.
        density_: The share of non-zeros that the matrix has.
        components_: The sparse matrix, with a row for each component.
        inverse_components_: Its pseudo-inverse, with `compute_inverse_components`.
        model_: The fitted `Projection`, for compiled code and `save`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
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

    def _nonzeros_per_column(self, n: int, count: int) -> int:
        """What `density` stands for, in a projection of n rows to `count` components."""
        if is_word(self.density, "auto"):
            wanted = stacks_for_eps(n, self.eps) if is_word(self.n_components, "auto") else STACKS
            return min(wanted, count)
        if check_positive(self.density, "density") > 1:
            raise InputError(f"density must be at most 1, not {self.density}")
        return max(round(self.density * count), 1)

    def _draw(self, X: Any, count: int, seed: int) -> Projection:
        check_flag(self.dense_output, "dense_output")
        n, width = X.shape
        nonzeros = self._nonzeros_per_column(n, count)
        self.density_ = nonzeros / count
        hashed = Projection(width, count, "hashed", seed, nonzeros)
        if is_sparse(X) or width * count > LARGEST_MATRIX or count > _HASHING_COST * nonzeros:
            return hashed
        # On dense rows, BLAS multiplies by the whole matrix faster than its entries can be hashed.
        matrix = hashed.transform(scipy.sparse.eye_array(width))
        return Projection(width, count, "sign", seed, matrix)

    @property
    def components_(self) -> Any:
        """The sparse matrix, with a row for each component. Each access computes it."""
        check_is_fitted(self)
        identity = scipy.sparse.eye_array(self.model_.width, dtype=self._dtype, format="csr")
        return as_csr(_sparse_transform(self.model_, identity).T)

    def transform(self, X: Any) -> Any:
        """Project rows.

        Args:
            X: The rows, dense or sparse.

        Returns:
            A matrix in X's float type, with a column for each component. It is sparse if X is,
            unless `dense_output`.
        """
        X = self._check_rows(X, reset=False)
        if is_sparse(X) and not self.dense_output:
            return _sparse_transform(self.model_, X)
        return self.model_.transform(without_recheck(X))
