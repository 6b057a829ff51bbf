import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    def fit(self, X, y):
        return nbk.fit_outlier_ratio(X)

    def track_ratio(self):
        return float(self.result().ratios.max())

    track_ratio.unit = "largest"
