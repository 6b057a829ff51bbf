import numpy as np

import nbkernels as nbk

from .workloads import smooth_targets


class Fit:
    params = ["huber", "quantile", "poisson"], ["kernel", "linear"]
    param_names = "loss", "solver"

    def setup(self, loss, solver):
        self.X, self.y = smooth_targets(8000)[::2]
        if loss == "poisson":
            self.y = np.random.default_rng(0).poisson(np.exp(self.y))
        self.time_fit(loss, solver)

    def time_fit(self, loss, solver):
        if solver == "linear":
            return nbk.fit_linear_sdca(self.X, self.y, loss=loss, lam=0.1)
        return nbk.fit_sdca(self.X, self.y, nbk.RBF(0.2), loss=loss, lam=0.1)

    def peakmem_fit(self, loss, solver):
        self.time_fit(loss, solver)

    def track_gap(self, loss, solver):
        return self.time_fit(loss, solver).gap
