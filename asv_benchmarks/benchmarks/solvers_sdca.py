import numpy as np

import nbkernels as nbk

from .workloads import flights


class Fit:
    """Whether a flight is among the later half."""

    params, param_names = ["hinge", "logistic"], ["loss"]
    timeout = 600

    def setup(self, loss):
        self.X, self.X_test, y, y_test = flights(20_000)
        self.y, self.y_test = y > np.median(y), y_test > np.median(y)
        nbk.fit_sdca(self.X[:200], self.y[:200], nbk.RBF(0.125), loss=loss, lam=1)

    def fit(self, loss):
        return nbk.fit_sdca(self.X, self.y, nbk.RBF(0.125), loss=loss, lam=1)

    def time_fit(self, loss):
        self.fit(loss)

    def peakmem_fit(self, loss):
        self.fit(loss)

    def track_accuracy(self, loss):
        return float(np.mean(self.fit(loss).predict(self.X_test) == self.y_test))

    track_accuracy.unit = "share right"
