"""The training data of a Gaussian process, as its likelihoods take it."""

from typing import Any, NamedTuple

import numpy as np

from nbkernels._inputs import DenseRows, Doubles


class Data(NamedTuple):
    """Checked rows and targets, in float64.

    Attributes:
        X: The n rows.
        y: A row of n values for each target. They share the kernel and the noise.
        noise: The variance of each row's noise, as far as it is known.
        fit_intercept: Whether each target has a constant mean, which is estimated.
        nugget: The share of k(x, x) that is added to the noise while learning, so that a noise near
            zero leaves the likelihood above its rounding error.
    """

    X: Doubles
    y: Doubles
    noise: Doubles
    fit_intercept: bool
    nugget: float = 0.0

    def take(self, rows: Any) -> "Data":
        """Return the data of some rows."""
        y = np.ascontiguousarray(self.y[:, rows])
        return self._replace(X=self.X[rows], y=y, noise=self.noise[rows])

    def with_ones(self) -> Doubles:
        """Return y, and below it a row of ones if there is an intercept to estimate."""
        return np.vstack([self.y, np.ones(len(self.X))]) if self.fit_intercept else self.y.copy()


def dense_rows(X: Doubles) -> DenseRows:
    """Wrap a float64 matrix that has been checked."""
    return DenseRows(np.ascontiguousarray(X), *X.shape)
