import nbkernels as nbk

from .workloads import _Regression, smooth_targets


class Fit(_Regression):
    params, param_names = [100_000, 1_000_000], ["n"]

    def data(self, n):
        return smooth_targets(n)

    def fit(self, X, y, n):
        return nbk.fit_nystrom_ridge(X, y, nbk.RBF(0.125), lam=0.1, n_centers=1024)
