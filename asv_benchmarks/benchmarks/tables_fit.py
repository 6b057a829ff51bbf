import numpy as np

import nbkernels as nbk

from .workloads import _Regression, flights


class Regression(_Regression):
    """With nothing set: by one factor, by iteration, and by local experts."""

    params = [300, 4000, 10_000, 20_000]
    param_names = ["n"]
    warm_rows = 7000

    def data(self, n):
        return flights(n)

    def fit(self, X, y, n):
        return nbk.fit(X, y, task="regression")

    def track_coverage(self, n):
        low, high = self.fit(self.X, self.y, n).predict_interval(self.X_test)
        return float(np.mean((low < self.y_test) & (self.y_test < high)))

    track_coverage.unit = "share within the 95% interval"


class Classification:
    params = [2, 5]
    param_names = ["classes"]
    timeout = 300

    def setup(self, classes):
        self.X, self.X_test, y, y_test = flights(4000)
        edges = np.quantile(y, np.arange(1, classes) / classes)
        self.y = np.digitize(y, edges)
        self.y_test = np.digitize(y_test, edges)
        self.model = nbk.fit(self.X, self.y, task="classification")

    def time_fit(self, classes):
        nbk.fit(self.X, self.y, task="classification")

    def time_predict(self, classes):
        self.model.predict_proba(self.X_test)

    def track_log_loss(self, classes):
        probabilities = self.model.predict_proba(self.X_test)
        return float(-np.log(probabilities[np.arange(len(self.y_test)), self.y_test]).mean())

    track_log_loss.unit = "nats"
