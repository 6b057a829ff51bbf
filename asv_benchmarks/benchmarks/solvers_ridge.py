import numpy as np
from numba import njit

import nbkernels as nbk

from .workloads import flights

KERNEL = nbk.RBF(0.125)


class Fit:
    params = [3000, 20_000]
    param_names = ["n"]
    timeout = 600

    def setup(self, n):
        self.X, self.X_test, self.y, self.y_test = flights(n)
        for method in "cholesky", "cg":
            nbk.fit_ridge(self.X[:200], self.y[:200], KERNEL, lam=0.1, method=method)

    def fit(self):
        return nbk.fit_ridge(self.X, self.y, KERNEL, lam=0.1)

    def time_fit(self, n):
        self.fit()

    def peakmem_fit(self, n):
        self.fit()

    def track_test_error(self, n):
        return float(np.sqrt(np.mean((self.fit().predict(self.X_test) - self.y_test) ** 2)))

    def track_iterations(self, n):
        return self.fit().report.iterations

    track_test_error.unit = "RMSE"
    track_iterations.unit = "iterations"


@njit
def one_at_a_time(model, X):
    total = 0.0
    for i in range(len(X)):
        total += model.predict_one(X[i])
    return total


class Predict:
    """5,000 points against 1,000 centres, on one thread."""

    timeout = 300

    def setup(self):
        X, self.X_test, y, _ = flights(1000)
        self.model = nbk.fit_ridge(X, y, KERNEL, lam=0.1)
        self.time_batch()
        self.time_one_at_a_time()

    def time_batch(self):
        self.model.predict(self.X_test, parallel=False)

    def time_one_at_a_time(self):
        one_at_a_time(self.model, self.X_test)
