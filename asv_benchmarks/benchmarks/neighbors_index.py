import numpy as np

import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    params = [2, 8, 64]
    param_names = ["columns"]

    def fit(self, X, y, columns):
        return nbk.fit_neighbors(np.tile(X, 8)[:, :columns]).query(k=10)

    def track_distance(self, columns):
        return float(self.result(columns).distances.mean())

    track_distance.unit = "mean"


class Copies:
    """100,000 rows of four binary columns, of which only 16 are distinct."""

    timeout = 600

    def setup(self):
        self.X = np.random.default_rng(0).random((100_000, 4)).round()
        nbk.fit_neighbors(self.X[:600]).query(k=10)

    def time_query(self):
        nbk.fit_neighbors(self.X).query(k=10)
