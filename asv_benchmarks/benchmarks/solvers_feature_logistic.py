import nbkernels as nbk

from .workloads import _Classification, late_flights


class Fit(_Classification):
    """512 kitchen sinks on 20,000 flights."""

    warm_rows = 20_000

    def data(self):
        return late_flights(20_000)

    def fit(self, X, y):
        features = nbk.fit_kitchen_sinks(X, nbk.RBF(0.125), n_features=512)
        return nbk.fit_feature_logistic(X, y, features, lam=0.1)
