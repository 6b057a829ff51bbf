import nbkernels as nbk

from .workloads import _Regression, smooth_targets


class Fit(_Regression):
    """100,000 rows, on 1,024 centres."""

    def data(self):
        return smooth_targets(100_000)

    def fit(self, X, y):
        return nbk.fit_nystrom_ridge(X, y, nbk.RBF(0.125), lam=0.1, n_centers=1024)

    def track_iterations(self):
        return self.fit(self.X, self.y).report.iterations

    track_iterations.unit = "iterations"
