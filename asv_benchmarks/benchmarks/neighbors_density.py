import numpy as np

import nbkernels as nbk


class Score:
    params = [2, 8], ["gaussian", "epanechnikov"]
    param_names = "columns", "shape"

    def setup(self, columns, shape):
        self.X, self.queries = np.random.default_rng(0).standard_normal((2, 10_000, columns))
        self.time_score(columns, shape)

    def time_score(self, columns, shape):
        return nbk.fit_density(self.X, shape=shape).log_density(self.queries)

    def peakmem_score(self, columns, shape):
        self.time_score(columns, shape)

    def track_mean_density(self, columns, shape):
        return float(np.exp(self.time_score(columns, shape)).mean())
