import numpy as np

import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    def fit(self, X, y):
        return nbk.fit_knn_classifier(X[::2], y[::2]).predict(X[1::2])

    def track_accuracy(self):
        return float(np.mean(self.result() == self.y[1::2]))

    track_accuracy.unit = "share right"


class Regress(_Clustered):
    def fit(self, X, y):
        return nbk.fit_knn_regressor(X[::2], y[::2]).predict(X[1::2])

    def track_error(self):
        return float(np.std(self.result() - self.y[1::2]))

    track_error.unit = "RMSE"
