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
