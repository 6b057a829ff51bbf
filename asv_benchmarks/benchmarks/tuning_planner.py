import nbkernels as nbk

from .history import formerly_in
from .workloads import _Regression, smooth_targets


@formerly_in("solvers_planner")
class Fit(_Regression):
    """A given kernel, on each side of the change from the exact fit to an approximate map."""

    params = [2000, 100_000]
    param_names = ["n"]

    def data(self, n):
        return smooth_targets(n)

    def fit(self, X, y, n):
        return nbk.fit(X, y, nbk.RBF(1 / X.shape[1]))
