import nbkernels as nbk

from .workloads import STRUCTURES, structured


class Fit:
    """`fit_ridge`, which finds the structure by itself, at sizes that show its growth."""

    params, param_names = [STRUCTURES, [10_000, 100_000, 1_000_000]], ["structure", "n"]
    timeout = 600

    def setup(self, name, n):
        kernel, X, y = structured(name, 2000)
        nbk.fit_ridge(X, y, kernel, lam=0.1, method=name.split(",")[0])
        self.kernel, self.X, self.y = structured(name, n)

    def fit(self):
        return nbk.fit_ridge(self.X, self.y, self.kernel, lam=0.1)

    def time_fit(self, name, n):
        self.fit()

    def peakmem_fit(self, name, n):
        self.fit()

    def track_residual(self, name, n):
        return self.fit().report.residual

    track_residual.unit = "relative residual"
