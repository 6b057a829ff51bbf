import numpy as np

import nbkernels as nbk

from .history import formerly_in
from .workloads import flights, kernels


@formerly_in("operators_gradient")
class Gradient:
    params = ["rbf", "matern"]
    param_names = ["kernel"]
    timeout = 600

    def setup(self, kernel):
        X, self.X_test, y, _ = flights(1000)
        self.model = nbk.fit_ridge(X, y, kernels(8)[kernel], lam=0.1)
        self.model.gradient(X)

    def time_gradient(self, kernel):
        self.model.gradient(self.X_test)

    def peakmem_gradient(self, kernel):
        self.time_gradient(kernel)

    def track_error(self, kernel):
        X, step = self.X_test[:100] + 0.01, np.full(8, 1e-6)
        slopes = (self.model.predict(X + step) - self.model.predict(X - step)) / 2e-6
        return float(np.abs(self.model.gradient(X).sum(axis=1) - slopes).max())

    track_error.unit = "against differences"
