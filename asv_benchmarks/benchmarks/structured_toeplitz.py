import numpy as np

import nbkernels as nbk

from .history import formerly_in

COLUMNS = {
    "short": lambda lags: np.exp(-((lags / 50) ** 2)),
    "heavy tail": lambda lags: 1 / np.hypot(1, lags / 30),
    "periodic": lambda lags: np.exp(-2 * np.sin(np.pi * lags / 52.18) ** 2),
}


@formerly_in("operators_toeplitz")
class Solve:
    params = list(COLUMNS)
    param_names = ["column"]

    def setup(self, name):
        self.column = COLUMNS[name](np.arange(50_000))
        self.b = np.random.default_rng(0).standard_normal(50_000)
        self.solve()

    def solve(self):
        return nbk.solve_cg(nbk.Toeplitz(self.column), self.b, lam=0.1)

    def time_solve(self, name):
        self.solve()

    def peakmem_solve(self, name):
        self.solve()

    def track_iterations(self, name):
        return self.solve().report.iterations

    track_iterations.unit = "iterations"

    def track_residual(self, name):
        return self.solve().report.residual

    track_residual.unit = "relative residual"
