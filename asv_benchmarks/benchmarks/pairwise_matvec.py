import numpy as np
from scipy.spatial.distance import cdist

import nbkernels as nbk

from .history import formerly_in
from .workloads import FLOATS, WIDTHS, kernels, normal_points, sparse_points


@formerly_in("operators_matvec")
class Dense:
    params = [WIDTHS, FLOATS]
    param_names = ["d", "dtype"]
    timeout = 300

    def setup(self, d, dtype):
        self.X, self.Y, self.v = normal_points(d, dtype)
        self.kernel, self.vectors = nbk.RBF(1 / d), np.tile(self.v[:, None], 16)
        nbk.matvec(self.kernel, self.X[:9], self.Y, self.v)

    def time_cross(self, d, dtype):
        nbk.matvec(self.kernel, self.X, self.Y, self.v)

    def time_symmetric(self, d, dtype):
        nbk.matvec(self.kernel, self.Y, self.Y, self.v)

    def time_sixteen_vectors(self, d, dtype):
        nbk.matvec(self.kernel, self.X, self.Y, self.vectors)

    def peakmem_cross(self, d, dtype):
        nbk.matvec(self.kernel, self.X, self.Y, self.v)

    def track_error(self, d, dtype):
        exact = np.exp(-cdist(self.X[:100], self.Y, "sqeuclidean") / d) @ self.v
        found = nbk.matvec(self.kernel, self.X[:100], self.Y, self.v)
        return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))

    track_error.unit = "relative error"
    time_sixteen_vectors.params = peakmem_cross.params = [[16], FLOATS]
    track_error.params = [[3, 64], FLOATS]


@formerly_in("operators_matvec")
class Kernels:
    params = [list(kernels(1)), [3, 64]]
    param_names = ["kernel", "d"]
    timeout = 300

    def setup(self, kernel, d):
        self.arguments = kernels(d)[kernel], *normal_points(d, "float32")
        nbk.matvec(*self.arguments)

    def time_cross(self, kernel, d):
        nbk.matvec(*self.arguments)


@formerly_in("operators_matvec")
class Sparse:
    params = [[123, 100_000], [14, 100]]
    param_names = ["d", "non-zeros in a row"]
    timeout = 300

    def setup(self, d, per_row):
        X = sparse_points(d, per_row)
        self.arguments = nbk.RBF(1 / per_row), X, X, np.ones(X.shape[0], np.float32)
        nbk.matvec(*self.arguments)

    def time_symmetric(self, d, per_row):
        nbk.matvec(*self.arguments)


@formerly_in("operators_matvec")
class OddShapes:
    params = [[(1, 10**6, 1), (13, 10**6, 1), (10**6, 1, 1), (10**6, 13, 1), (4096, 4096, 1025)]]
    param_names = ["n, m, vectors"]
    timeout = 300

    def setup(self, sizes):
        n, m, t = sizes
        rng = np.random.default_rng(0)
        shapes = (n, 8), (m, 8), (m, t)
        self.arguments = nbk.RBF(1 / 8), *(rng.standard_normal(s, np.float32) for s in shapes)
        self.time_cross(sizes)

    def time_cross(self, sizes):
        nbk.matvec(*self.arguments)
