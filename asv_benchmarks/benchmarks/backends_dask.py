import functools

import numpy as np

import nbkernels as nbk

from .workloads import flights, late_flights, local_cluster

FITS = {
    "newton": lambda X, y: nbk.fit_sdca(X, y, nbk.RBF(0.125), loss="logistic", lam=1e-3),
    "fit_gp": lambda X, y: nbk.fit_gp(X, y, method="blocks"),
    "fit": lambda X, y: nbk.fit(X, y, task="regression"),
}


class Cluster:
    """Fits whose products with the Gram matrix are shared by two workers."""

    params = list(FITS)
    param_names = ["fit"]
    timeout = 600

    def setup(self, name):
        import dask.array as da

        workload = late_flights if name == "newton" else flights
        X, self.X_test, y, self.y_test = workload(7000)
        self.client = local_cluster()
        self.fit = functools.partial(FITS[name], da.from_array(X, (len(X) // 4, -1)), y)
        self.model = self.fit()  # The workers compile too.

    def teardown(self, name):
        self.client.close()

    def time_fit(self, name):
        self.fit()

    def peakmem_client(self, name):
        self.fit()

    def track_test_error(self, name):
        errors = np.float64(self.model.predict(self.X_test)) - self.y_test
        return float(np.mean(errors**2))

    track_test_error.unit = "mean squared error, or share wrong"
