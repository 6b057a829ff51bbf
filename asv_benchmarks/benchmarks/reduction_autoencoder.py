import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    def fit(self, X, y):
        return nbk.fit_autoencoder(X, n_components=2, epochs=10)

    def track_error(self):
        return float(self.result().errors[-1])

    track_error.unit = "squared error"
