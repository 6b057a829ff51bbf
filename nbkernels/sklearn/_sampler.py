"""`RBFSampler`."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from nbkernels._inputs.arrays import Floats
from nbkernels._inputs.parameters import whole
from nbkernels.features._rotations import Rotations
from nbkernels.features.jl import Projection
from nbkernels.features.kitchen_sinks import fit_kitchen_sinks
from nbkernels.kernels.rbf import RBF
from nbkernels.sklearn._common import Transformer, scanned, seed_of
from nbkernels.sklearn._kernels import decaying, gamma_for


class RBFSampler(Transformer):
    """scikit-learn's `RBFSampler`, by `fit_kitchen_sinks`: orthogonal frequencies, used in pairs.

    `model_` is the `KitchenSinks` map, for compiled code and `save`.
    """

    def __init__(
        self, *, gamma: Any = 1.0, n_components: int = 100, random_state: Any = None
    ) -> None:
        self.gamma = gamma
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the frequencies."""
        X, count = self._rows_of(X, True), whole(self.n_components, "n_components", 1)
        self._gamma, seed = gamma_for(self.gamma, X), seed_of(self.random_state)
        model = fit_kitchen_sinks(
            scanned(X), decaying(RBF)(self._gamma), n_features=count, seed=seed
        )
        if count % 2:  # Every feature then has one amplitude, as scikit-learn's formula needs.
            squares = np.append(np.full(count // 2, 2.0), 1.0) / count
            model = dataclasses.replace(model, amplitudes=np.sqrt(squares))
        self._keep(model)
        self._n_features_out, self._dtype = count, X.dtype
        return self

    @property
    def random_weights_(self) -> Floats:
        """The features are sqrt(2 / n_components) cos(X @ random_weights_ + random_offset_)."""
        check_is_fitted(self)
        frequencies, width = self.model_.frequencies, self.model_.width
        if isinstance(frequencies, Rotations):
            projection = Projection(width, len(frequencies.lengths), "hadamard", 0, frequencies)
            frequencies = projection.transform(scipy.sparse.eye_array(width)).T
        of_sines = frequencies[: self._n_features_out // 2]
        return np.vstack([frequencies, of_sines]).T.astype(self._dtype)

    @property
    def random_offset_(self) -> Floats:
        """0 for a cosine and 3 pi / 2 for its sine; 7 pi / 4 for a frequency with one feature."""
        check_is_fitted(self)
        pairs, odd = divmod(self._n_features_out, 2)
        offsets = np.array([0, 1.75 * math.pi, 1.5 * math.pi], self._dtype)
        return np.repeat(offsets, [pairs, odd, pairs])

    def transform(self, X: Any) -> Floats:
        """The features of each row."""
        X = self._rows_of(X, False)
        return self.model_.transform(scanned(X))
