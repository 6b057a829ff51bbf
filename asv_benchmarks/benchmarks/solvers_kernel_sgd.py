import nbkernels as nbk

from .workloads import _Classification, late_flights


class Fit(_Classification):
    params = [False, True]
    param_names = ["store"]

    def data(self, store):
        return late_flights(10_000)

    def fit(self, X, y, store):
        return nbk.fit_kernel_sgd(X, y, nbk.RBF(0.125), loss="logistic", lam=1, store=store)
