import numpy as np

import nbkernels as nbk

from .workloads import surface


class Fit:
    def setup(self):
        self.X, self.y, self.gradients = surface(500, 20)
        self.time_fit()

    def time_fit(self):
        return nbk.fit_ridge(self.X, self.y, nbk.RBF(0.03), lam=1e-6, gradients=self.gradients)

    def peakmem_fit(self):
        self.time_fit()

    def track_error(self):
        X, y, _ = surface(500, 20, seed=1)
        return float(np.std(self.time_fit().predict(X) - y))

    track_error.unit = "RMSE"
