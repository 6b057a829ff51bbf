import nbkernels as nbk

from .workloads import flights, kernels


class Gradient:
    params, param_names, timeout = list(kernels(8)), ["kernel"], 600

    def setup(self, kernel):
        X, self.X_test, y, _ = flights(1000)
        self.model = nbk.fit_ridge(X, y, kernels(8)[kernel], lam=0.1)
        self.model.gradient(X)

    def time_gradient(self, kernel):
        self.model.gradient(self.X_test)
