import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    def fit(self, X, y):
        return nbk.top_eigenpairs(nbk.gram_operator(nbk.RBF(0.15), X), 8)

    def track_iterations(self):
        return self.result().report.iterations

    track_iterations.unit = "iterations"

    def track_residual(self):
        return self.result().report.residual

    track_residual.unit = "relative residual"
