import numpy as np
from numba import njit

import nbkernels as nbk

from .contests import GAMMA, LAM, problems


@njit
def add_all(model, X, y):
    for i in range(len(X)):
        model.add(X[i], y[i])


class Online:
    """A full model of 200 rows; and, for comparison, one row of an ordinary model of that size."""

    timeout = 300

    def setup(self):
        (self.X,), (self.y,) = problems(1, 1000)
        kernel = nbk.RBF(GAMMA)
        self.online = nbk.online_ridge(kernel, lam=LAM, n_columns=3, capacity=200)
        self.model = nbk.fit_ridge(self.X[:200], self.y[:200], kernel, lam=LAM, variance=True)
        self.time_1000_steps_in_compiled_code()
        self.time_add_from_python()
        self.time_predict_one_row()
        self.time_variance_of_one_row()

    def time_1000_steps_in_compiled_code(self):
        add_all(self.online, self.X, self.y)

    def time_add_from_python(self):
        self.online.add(self.X[0], self.y[0])

    def time_predict_one_row(self):
        self.model.predict(self.X[:1])

    def time_variance_of_one_row(self):
        self.model.predict_variance(self.X[:1])

    def peakmem_1000_steps(self):
        self.time_1000_steps_in_compiled_code()

    def track_error(self):
        online = self.online
        fresh = nbk.fit_ridge(
            online.centers, online.targets, online.kernel, lam=LAM, fit_intercept=False
        )
        return float(np.abs(online.predict(self.X) - fresh.predict(self.X)).max())

    track_error.unit = "largest difference from a fresh fit"
