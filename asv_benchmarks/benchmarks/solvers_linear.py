import numpy as np

import nbkernels as nbk

from .workloads import _Classification, late_flights, sparse_points

SOLVERS = ["fit_linear_sdca", "fit_linear_sgd", "fit_sag", "fit_coordinate_descent"]


class Fit(_Classification):
    params = SOLVERS, ["dense", "sparse"]
    param_names = ["solver", "form"]

    def data(self, solver, form):
        if form == "dense":
            return late_flights(20_000)
        X = sparse_points(20_000, 50, 30_000) / 4
        y = X @ np.random.default_rng(0).standard_normal(20_000) > 0
        return X[:25_000], X[25_000:], y[:25_000], y[25_000:]

    def fit(self, X, y, solver, form):
        return getattr(nbk, solver)(X, y, loss="logistic", lam=1)
