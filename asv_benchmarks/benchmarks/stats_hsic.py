import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    rows = 3000
    params = [None, 50]
    param_names = ["rank"]

    def fit(self, X, y, rank):
        return nbk.hsic_test(X[:, :4], X[:, 4:], nbk.RBF(0.15), permutations=99, rank=rank)

    def track_statistic(self, rank):
        return self.result(rank).statistic

    track_statistic.unit = "HSIC"
