import numpy as np

import nbkernels as nbk

from .workloads import _Classification, flights, late_flights


class TwoClasses(_Classification):
    params = ["hinge", "logistic"]
    param_names = ["loss"]

    def data(self, loss):
        return late_flights(20_000)

    def fit(self, X, y, loss):
        return nbk.fit_sdca(X, y, nbk.RBF(0.125), loss=loss, lam=1)


class TenClasses(TwoClasses):
    """The decile of the delay."""

    def data(self, loss):
        X, X_test, y, y_test = flights(6000)
        edges = np.quantile(y, np.arange(1, 10) / 10)
        return X, X_test, np.digitize(y, edges), np.digitize(y_test, edges)


class Predict:
    params = ["float32", "float64"]
    param_names = ["dtype"]

    def setup(self, dtype):
        X, _, y, _ = late_flights(20_000)
        self.X = X.astype(dtype)
        self.model = nbk.fit_sdca(self.X, y, nbk.RBF(0.125), lam=1)
        self.time_predict(dtype)

    def time_predict(self, dtype):
        self.model.predict(self.X)
