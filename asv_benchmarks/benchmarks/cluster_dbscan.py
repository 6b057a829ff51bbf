import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    def fit(self, X, y):
        return nbk.fit_dbscan(X, eps=2)

    def track_purity(self):
        return self.agreement(self.result().labels)

    track_purity.unit = "share right"
