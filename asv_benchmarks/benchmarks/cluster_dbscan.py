import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    columns = 16  # In 8 the clusters touch, and no eps parts them.

    def fit(self, X, y):
        return nbk.fit_dbscan(X, eps=4)

    def track_purity(self):
        return self.agreement(self.result().labels)

    track_purity.unit = "share right"
