import nbkernels as nbk

from .workloads import _Regression, flights


class Search(_Regression):
    """The search, and a fit with what it finds."""

    warm_rows = 100

    def data(self):
        return flights(600)

    def fit(self, X, y):
        found = nbk.search_bandwidth(X, y)
        return nbk.fit_ridge(X, y, found.kernel, lam=found.lam)
