import numpy as np

import nbkernels as nbk

from .history import formerly_in
from .workloads import flights


@formerly_in("solvers_variance")
class Variance:
    params = [True, 256]
    param_names = ["variance"]
    timeout = 600

    def setup(self, variance):
        self.X, self.X_test, self.y, self.y_test = flights(3000)
        self.model = self.time_fit(variance)
        self.model.error_bars(self.X_test[:10])

    def time_fit(self, variance):
        return nbk.fit_ridge(self.X, self.y, nbk.RBF(0.125), lam=0.1, variance=variance)

    def time_error_bars(self, variance):
        self.model.error_bars(self.X_test)

    def peakmem_fit(self, variance):
        self.time_fit(variance)

    def track_coverage(self, variance):
        errors = np.abs(self.model.predict(self.X_test) - self.y_test)
        return float(np.mean(errors < 2 * self.model.error_bars(self.X_test)))

    track_coverage.unit = "share within two bars"
