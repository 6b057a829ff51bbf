"""`RBFSampler`: scikit-learn's estimator, on `fit_kitchen_sinks`."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from nbkernels._inputs import Floats, check_integer
from nbkernels.features._rotations import Rotations
from nbkernels.features.jl import Projection
from nbkernels.features.kitchen_sinks import fit_kitchen_sinks
from nbkernels.sklearn._common import Transformer, seed_of, without_recheck
from nbkernels.sklearn._kernels import exponential_kernel, gamma_for

# scikit-learn writes every feature as a cosine with an offset.
_SINE_OFFSET = 1.5 * math.pi  # cos(t + this) = sin(t).
_UNPAIRED_OFFSET = 1.75 * math.pi  # cos(t + this) = (cos(t) + sin(t)) / sqrt(2).


class RBFSampler(Transformer):
    """Random Fourier features of the RBF kernel, as in scikit-learn, by `fit_kitchen_sinks`.

    scikit-learn's has independent frequencies and random offsets. These frequencies are orthogonal,
    and each gives a cosine and a sine, which has a lower error.

    Args:
        gamma: That of the kernel: a number, or "scale" for 1 / (columns * variance of X).
        n_components: The number of features.
        random_state: For the frequencies.

    Attributes:
        random_weights_: The frequencies, with a column for each feature.
        random_offset_: The offset of each feature.
        model_: The fitted `KitchenSinks`, for compiled code and `save`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def __init__(
        self, *, gamma: Any = 1.0, n_components: int = 100, random_state: Any = None
    ) -> None:
        self.gamma = gamma
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the frequencies.

        Args:
            X: The rows, dense or sparse. Their values matter only for `gamma="scale"`.
            y: Ignored.

        Returns:
            The estimator itself.
        """
        X = self._check_rows(X, reset=True)
        count = check_integer(self.n_components, "n_components", 1)
        self._gamma = gamma_for(self.gamma, X)
        kernel = exponential_kernel("rbf", self._gamma)
        seed = seed_of(self.random_state)
        model = fit_kitchen_sinks(without_recheck(X), kernel, n_features=count, seed=seed)
        if count % 2 == 1:
            # scikit-learn's formula gives every feature the amplitude sqrt(2 / count). The last
            # frequency's one feature is cos + sin, which has the factor sqrt(2) already.
            squares = np.append(np.full(count // 2, 2.0), 1.0) / count
            model = dataclasses.replace(model, amplitudes=np.sqrt(squares))
        self._set_model(model)
        self._n_features_out = count
        self._dtype = X.dtype
        return self

    @property
    def random_weights_(self) -> Floats:
        """W, where the features are sqrt(2 / n_components) cos(X @ W + random_offset_)."""
        check_is_fitted(self)
        frequencies = self.model_.frequencies
        if isinstance(frequencies, Rotations):  # It is not stored, so apply it to the identity.
            width = self.model_.width
            count = len(frequencies.lengths)
            projection = Projection(width, count, "hadamard", seed=0, components=frequencies)
            frequencies = projection.transform(scipy.sparse.eye_array(width)).T
        of_sines = frequencies[: self._n_features_out // 2]
        return np.vstack([frequencies, of_sines]).T.astype(self._dtype)

    @property
    def random_offset_(self) -> Floats:
        """0 for a cosine and 3 pi / 2 for its sine; 7 pi / 4 for a frequency with one feature."""
        check_is_fitted(self)
        pairs, unpaired = divmod(self._n_features_out, 2)
        offsets = np.array([0, _UNPAIRED_OFFSET, _SINE_OFFSET], self._dtype)
        return np.repeat(offsets, [pairs, unpaired, pairs])

    def transform(self, X: Any) -> Floats:
        """Compute the features.

        Args:
            X: The rows, dense or sparse.

        Returns:
            An array in X's float type, with `n_components` columns.
        """
        X = self._check_rows(X, reset=False)
        return self.model_.transform(without_recheck(X))
