import numpy as np
from numba import njit

import nbkernels as nbk

from .workloads import kernels, normal_points


@njit
def evaluate_pairs(kernel, X, Y, out):
    for i in range(len(X)):
        for j in range(len(Y)):
            out[i, j] = kernel.value(X[i], Y[j])


class Value:
    """`kernel.value` on 500 x 500 pairs of points, one pair at a time, in a compiled loop."""

    params = [list(kernels(1)), [3, 64]]
    param_names = ["kernel", "d"]
    timeout = 300

    def setup(self, kernel, d):
        self.kernel = kernels(d)[kernel]
        self.X, self.Y, _ = normal_points(d, "float64", n=500)
        self.values = np.empty((len(self.X), len(self.Y)))
        self.evaluate()

    def evaluate(self):
        evaluate_pairs(self.kernel, self.X, self.Y, self.values)

    def time_value(self, kernel, d):
        self.evaluate()

    def peakmem_value(self, kernel, d):
        self.evaluate()

    def track_error(self, kernel, d):
        return float(np.abs(self.values - nbk.gram(self.kernel, self.X, self.Y)).max())

    track_error.unit = "largest difference from gram"
    peakmem_value.params = [["rbf"], [3]]
