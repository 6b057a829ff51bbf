import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    def fit(self, X, y):
        return nbk.fit_kernel_cca(
            X[:, :4], X[:, 4:], nbk.RBF(0.15), n_components=4, lam=1, n_centers=400
        )

    def track_correlation(self):
        return float(self.result().correlations.mean())

    track_correlation.unit = "mean"
