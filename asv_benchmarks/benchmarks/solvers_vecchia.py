import nbkernels as nbk

from .workloads import _Regression, rough_map


class Ridge(_Regression):
    params = [0.5, 1.5]
    param_names = ["nu"]

    def data(self, nu):
        return rough_map(15_000)

    def fit(self, X, y, nu):
        return nbk.fit_ridge(X, y, nbk.Matern(nu, 0.1), lam=1e-4)

    def track_iterations(self, nu):
        return self.fit(self.X, self.y, nu).report.iterations

    track_iterations.unit = "iterations"
