import numpy as np

import nbkernels as nbk

from .history import formerly_in


@formerly_in("operators_gauss")
class Transform:
    """200,000 sources and targets in the unit cube."""

    params = [[1, 2, 3], [1e2, 1e6]]
    param_names = ["d", "gamma"]
    timeout = 300

    def setup(self, d, gamma):
        rng = np.random.default_rng(0)
        (self.X, self.Y), self.v = rng.random((2, 200_000, d)), rng.random(200_000)
        self.transform(gamma)

    def transform(self, gamma):
        return nbk.gauss_transform(self.X, self.Y, self.v, gamma=gamma, eps=1e-6)

    def time_transform(self, d, gamma):
        self.transform(gamma)

    def peakmem_transform(self, d, gamma):
        self.transform(gamma)

    def track_error(self, d, gamma):
        direct = nbk.matvec(nbk.RBF(gamma), self.X[:200], self.Y, self.v)
        return float(np.abs(self.transform(gamma)[:200] - direct).max() / self.v.sum())

    track_error.unit = "of sum |v|"
