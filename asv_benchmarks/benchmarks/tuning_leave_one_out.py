import numpy as np

import nbkernels as nbk

from .workloads import flights


class LeaveOneOut:
    params = [500, 1500]
    param_names = ["n"]
    timeout = 600

    def setup(self, n):
        self.X, _, self.y, _ = flights(n)
        self.path(100)

    def path(self, n):
        return nbk.leave_one_out(self.X[:n], self.y[:n], nbk.RBF(0.125), np.logspace(-4, 2, 30))

    def time_path(self, n):
        self.path(n)

    def peakmem_path(self, n):
        self.path(n)

    def track_least_error(self, n):
        return float(self.path(n).errors.min())

    track_least_error.unit = "mean square error"
