import nbkernels as nbk

from .history import formerly_in
from .workloads import STRUCTURES, structured


@formerly_in("structure_finding")
class Fit:
    """`fit_ridge` on 100,000 rows, whose structure it finds by itself."""

    params = STRUCTURES
    param_names = ["structure"]
    timeout = 600

    def setup(self, name):
        kernel, X, y = structured(name, 2000)
        nbk.fit_ridge(X, y, kernel, lam=0.1, method=name.split(",")[0])
        self.kernel, self.X, self.y = structured(name, 100_000)

    def fit(self):
        return nbk.fit_ridge(self.X, self.y, self.kernel, lam=0.1)

    def time_fit(self, name):
        self.fit()

    def peakmem_fit(self, name):
        self.fit()

    def track_residual(self, name):
        return self.fit().report.residual

    track_residual.unit = "relative residual"
