import numpy as np

import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    columns = 512

    def fit(self, X, y):
        return nbk.fit_pca(X, n_components=8)

    def track_variance(self):
        return float(self.result().variances.sum())

    track_variance.unit = "variance"


class FlatSpectrum:
    timeout = 600

    def setup(self):
        self.X = np.random.default_rng(0).standard_normal((20_000, 256))
        self.time_fit()

    def time_fit(self):
        nbk.fit_pca(self.X, n_components=8)
