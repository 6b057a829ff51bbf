import numpy as np

import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    params = [None, 10]
    param_names = ["neighbors"]

    def fit(self, X, y, k):
        return nbk.fit_label_propagation(
            X, np.r_[y[:100], np.full(len(y) - 100, -1)], nbk.RBF(0.5), n_neighbors=k
        )

    def track_accuracy(self, k):
        return float(np.mean(self.result(k).labels == self.y))

    track_accuracy.unit = "share right"
