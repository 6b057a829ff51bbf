import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    def fit(self, X, y):
        return nbk.fit_kernel_kmeans(X, nbk.RBF(0.05), n_clusters=8)

    def track_purity(self):
        return self.agreement(self.result().labels)

    track_purity.unit = "share right"
