import numpy as np

import nbkernels as nbk

from .workloads import flights


class LeaveOneOut:
    params, param_names, timeout = [1000, 5000], ["n"], 600

    def setup(self, n):
        self.X, _, self.y, _ = flights(n)
        self.path(100)

    def path(self, n):
        nbk.leave_one_out(self.X[:n], self.y[:n], nbk.RBF(0.125), np.logspace(-4, 2, 30))

    def time_path(self, n):
        self.path(n)

    def peakmem_path(self, n):
        self.path(n)
