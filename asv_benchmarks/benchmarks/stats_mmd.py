import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    params = [None, 100]
    param_names = ["rank"]

    def fit(self, X, y, rank):
        return nbk.mmd_test(X[::2], X[1::2] + 0.1, nbk.RBF(0.15), permutations=199, rank=rank)

    def track_statistic(self, rank):
        return self.result(rank).statistic

    track_statistic.unit = "MMD squared"
