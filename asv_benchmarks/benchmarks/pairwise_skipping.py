import numpy as np
from scipy.spatial.distance import cdist

import nbkernels as nbk

from .workloads import FLOATS

GAMMA = 1600.0  # In the unit cube, 1% of the kernel values then exceed 1e-14.


class Narrow:
    params = FLOATS
    param_names = ["dtype"]
    timeout = 300

    def setup(self, dtype):
        rng = np.random.default_rng(0)
        self.X = rng.random((100_000, 3), dtype)
        self.v = rng.standard_normal(len(self.X), dtype)
        self.product()

    def product(self):
        return nbk.matvec(nbk.RBF(GAMMA), self.X, self.X, self.v)

    def time_symmetric(self, dtype):
        self.product()

    def peakmem_symmetric(self, dtype):
        self.product()

    def track_error(self, dtype):
        exact = np.exp(-GAMMA * cdist(self.X[:100], self.X, "sqeuclidean")) @ self.v
        return float(np.linalg.norm(self.product()[:100] - exact) / np.linalg.norm(exact))

    track_error.unit = "relative error"
