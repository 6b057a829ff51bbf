import numpy as np

import nbkernels as nbk

from .workloads import _Classification, flights, late_flights


class _Newton(_Classification):
    warm_rows = 20_000  # Fewer would take another path, and leave this one to compile.

    def track_steps(self, *params):
        return self.fit(self.X, self.y, *params).report.iterations

    track_steps.unit = "steps"


class Kernel(_Newton):
    params = [1e-3, 1e-5]
    param_names = ["lam"]

    def data(self, lam):
        return late_flights(6000)

    def fit(self, X, y, lam):
        return nbk.fit_sdca(X, y, nbk.RBF(0.125), loss="logistic", lam=lam)


class Multinomial(_Newton):
    """The decile of the delay."""

    def data(self):
        X, X_test, y, y_test = flights(6000)
        edges = np.quantile(y, np.arange(1, 10) / 10)
        return X, X_test, np.digitize(y, edges), np.digitize(y_test, edges)

    def fit(self, X, y):
        return nbk.fit_sdca(X, y, nbk.RBF(0.125), loss="multinomial", lam=1)


class Linear(_Newton):
    params = ["hinge", "logistic"]
    param_names = ["loss"]

    def data(self, loss):
        return late_flights(20_000)

    def fit(self, X, y, loss):
        return nbk.fit_linear_sdca(X, y, loss=loss, lam=1e-3)
