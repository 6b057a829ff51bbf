import nbkernels as nbk

from .workloads import _Regression, smooth_targets


class Fit(_Regression):
    """The default fit, on each side of the change from the kernel to an approximate map."""

    params, param_names = [2000, 100_000], ["n"]

    def data(self, n):
        return smooth_targets(n)

    def fit(self, X, y, n):
        return nbk.fit(X, y)
