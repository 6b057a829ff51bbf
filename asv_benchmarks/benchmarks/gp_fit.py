import numpy as np

import nbkernels as nbk

from .workloads import _Regression, co2, flights, rough_map, uneven_series

PROBLEMS = {
    "exact": lambda: flights(1500),
    "blocks": lambda: flights(10_000),
    "vecchia": lambda: rough_map(100_000),
    "state space": lambda: uneven_series(200_000),
}


class Learn(_Regression):
    """With nothing set. The size and the shape choose the method."""

    params = list(PROBLEMS)
    param_names = ["method"]
    warm_rows = 25_000

    def data(self, method):
        return PROBLEMS[method]()

    def fit(self, X, y, method):
        return nbk.fit_gp(X, y)

    def track_coverage(self, method):
        gp = self.fit(self.X, self.y, method)
        errors = np.abs(gp.predict(self.X_test) - self.y_test)
        return float(np.mean(errors < 1.96 * gp.predict_std(self.X_test, noise=True)))

    track_coverage.unit = "share within the 95% band"


class Seasonal(_Regression):
    def data(self):
        return co2(step=4)

    def fit(self, X, y):
        return nbk.fit_gp(X, y, nbk.RBF() + nbk.RBF() * nbk.Periodic() + nbk.RationalQuadratic())


class Likelihood:
    """Its gradient in a length scale for each column."""

    params = [2, 32]
    param_names = ["d"]

    def setup(self, d):
        self.X = np.random.default_rng(0).standard_normal((1000, d))
        self.kernel = 2.0 * nbk.LengthScaled(nbk.Matern(), np.full(d, d**0.5))
        self.time_gradient(d)

    def time_gradient(self, d):
        nbk.gp_likelihood(self.X, np.sin(self.X[:, 0]), self.kernel, 0.1)


class Predict:
    timeout = 300

    def setup(self):
        X, self.X_test, y, _ = flights(2000)
        self.gp = nbk.fit_gp(X, y, nbk.RBF(0.1), 0.5, learn=False)
        self.time_std()
        self.time_sample_functions()

    def time_std(self):
        self.gp.predict_std(self.X_test)

    def time_sample_functions(self):
        self.gp.sample_functions(10).predict(self.X_test)
