import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    columns = 512

    def fit(self, X, y):
        return nbk.fit_pca(X, n_components=8)

    def track_variance(self):
        return float(self.result().variances.sum())

    track_variance.unit = "variance"
