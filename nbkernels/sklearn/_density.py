"""`KernelDensity`: scikit-learn's estimator on `fit_density`."""

from typing import Any, Self

import numpy as np
from scipy.special import logsumexp
from sklearn.metrics import DistanceMetric
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from nbkernels._compile import InputError, njit
from nbkernels._inputs import Doubles, check_choice, check_integer, check_nonnegative
from nbkernels.neighbors.density import SHAPES, fit_density, log_shape
from nbkernels.sklearn._common import Estimator, check_flag, is_word, seed_of, validate, weights_of

_CHUNK_ENTRIES = 1 << 22  # Of distances in another metric, held at a time.


@njit
def _to_log_shapes(shape: int, distances: Doubles) -> None:
    for row in distances:
        for j in range(len(row)):
            row[j] = log_shape(shape, row[j] * row[j])


class KernelDensity(Estimator):
    """Kernel density estimation, as in scikit-learn, by `fit_density`.

    Args:
        bandwidth: A number; or "scott" or "silverman", whose rules assume standardised columns.
        algorithm: Has no effect.
        kernel: "gaussian", "exponential", "tophat", "epanechnikov", "linear" or "cosine".
        metric: Any that `sklearn.metrics.DistanceMetric` knows. Only the Euclidean one is fast, and
            only with that does the density integrate to 1.
        atol: Has no effect, since the result is always accurate to a relative 1e-8.
        rtol: Likewise.
        breadth_first: Has no effect.
        leaf_size: Has no effect.
        metric_params: The metric's arguments, as a dict.

    Attributes:
        bandwidth_: The bandwidth, as a number.
        model_: The fitted `Density`, for compiled code and `save`. Its metric is Euclidean.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame with text as its names.
    """

    def __init__(
        self,
        *,
        bandwidth: Any = 1.0,
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: Any = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.kernel = kernel
        self.metric = metric
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.metric_params = metric_params

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep the rows, and settle the bandwidth.

        Args:
            X: The rows, dense.
            y: Ignored.
            sample_weight: A weight, not negative, for each row; or one number for all.

        Returns:
            The estimator itself.
        """
        check_choice(self.algorithm, "algorithm", ("auto", "kd_tree", "ball_tree"))
        check_choice(self.kernel, "kernel", SHAPES)
        check_nonnegative(self.atol, "atol")
        check_nonnegative(self.rtol, "rtol")
        check_flag(self.breadth_first, "breadth_first")
        check_integer(self.leaf_size, "leaf_size", 1)
        self._other_metric()
        X = validate(self, X, dtype=np.float64)
        n, d = X.shape
        bandwidth = self.bandwidth
        if is_word(bandwidth, "scott"):
            bandwidth = n ** (-1 / (d + 4))
        elif is_word(bandwidth, "silverman"):
            bandwidth = (n * (d + 2) / 4) ** (-1 / (d + 4))
        elif bandwidth is None:
            raise InputError('bandwidth must be a number, "scott" or "silverman", not None')
        weights = weights_of(sample_weight, n)
        self._set_model(
            fit_density(X, bandwidth=bandwidth, shape=self.kernel, sample_weight=weights)
        )
        self.bandwidth_ = self.model_.bandwidth
        return self

    def _other_metric(self) -> Any:
        """Return scikit-learn's object for the metric, or None if it is Euclidean."""
        if not isinstance(self.metric_params, dict | None):
            raise InputError(f"metric_params must be a dict or None, not {self.metric_params!r}")
        metric = DistanceMetric.get_metric(self.metric, **self.metric_params or {})
        return None if type(metric) is type(DistanceMetric.get_metric("euclidean")) else metric

    def score_samples(self, X: Any) -> Doubles:
        """Compute the logarithm of the density.

        Args:
            X: New rows.

        Returns:
            A logarithm for each row.
        """
        check_is_fitted(self)
        X = validate(self, X, dtype=np.float64, reset=False)
        model = self.model_
        metric = self._other_metric()
        if metric is None:
            return np.asarray(model.log_density(X))
        logs = np.empty(len(X))
        for batch in gen_batches(len(X), _CHUNK_ENTRIES // len(model.points) + 1):
            terms = metric.pairwise(X[batch], model.points) / model.bandwidth
            _to_log_shapes(SHAPES.index(model.shape), terms)
            logs[batch] = logsumexp(terms, axis=1, b=model.weights)
        return np.asarray(logs - model._log_scale)

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the log likelihood.

        Args:
            X: New rows.
            y: Ignored.

        Returns:
            The sum of `score_samples(X)`.
        """
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Doubles:
        """Draw points from the density, with any kernel. Distances are Euclidean here.

        Args:
            n_samples: How many.
            random_state: A seed or a generator.

        Returns:
            A matrix with a row for each point.
        """
        check_is_fitted(self)
        return np.asarray(self.model_.sample(n_samples, seed_of(random_state)))
