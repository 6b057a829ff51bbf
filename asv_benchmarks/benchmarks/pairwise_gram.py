import numpy as np
from scipy.spatial.distance import cdist

import nbkernels as nbk

from .history import formerly_in
from .workloads import FLOATS, WIDTHS, normal_points


@formerly_in("operators_gram")
class Gram:
    params = [WIDTHS, FLOATS]
    param_names = ["d", "dtype"]
    timeout = 300

    def setup(self, d, dtype):
        self.X, self.Y, _ = normal_points(d, dtype)
        self.kernel = nbk.RBF(1 / d)
        nbk.gram(self.kernel, self.X[:9])

    def time_cross(self, d, dtype):
        nbk.gram(self.kernel, self.X, self.Y)

    def time_symmetric(self, d, dtype):
        nbk.gram(self.kernel, self.X)

    def peakmem_cross(self, d, dtype):
        nbk.gram(self.kernel, self.X, self.Y)

    def track_error(self, d, dtype):
        exact = np.exp(-cdist(self.X[:100], self.Y, "sqeuclidean") / d)
        return float(np.abs(nbk.gram(self.kernel, self.X[:100], self.Y) - exact).max())

    track_error.unit = "largest error"
    peakmem_cross.params = track_error.params = [[3, 64], FLOATS]
