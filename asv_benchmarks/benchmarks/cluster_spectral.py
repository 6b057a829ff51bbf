import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    params = [None, 10]
    param_names = ["neighbors"]

    def fit(self, X, y, k):
        return nbk.fit_spectral(X, nbk.RBF(0.15), n_clusters=8, n_neighbors=k)

    def track_purity(self, k):
        return self.agreement(self.result(k).labels)

    track_purity.unit = "share right"
