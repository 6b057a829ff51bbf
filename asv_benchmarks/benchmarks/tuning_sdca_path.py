import nbkernels as nbk

from .workloads import _Classification, late_flights


class Path(_Classification):
    def data(self):
        return late_flights(10_000)

    def fit(self, X, y):
        return nbk.sdca_path(X, y, nbk.RBF(0.125), [10, 3, 1, 0.3])[-1]
