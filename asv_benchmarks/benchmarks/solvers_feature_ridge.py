import nbkernels as nbk

from .workloads import _Regression, smooth_targets


class Fit(_Regression):
    """100,000 rows, on 1,024 kitchen sinks."""

    params = [False, True]
    param_names = ["store"]

    def data(self, store):
        return smooth_targets(100_000)

    def fit(self, X, y, store):
        features = nbk.fit_kitchen_sinks(X, nbk.RBF(0.125), n_features=1024)
        return nbk.fit_feature_ridge(X, y, features, lam=0.1, store=store)
