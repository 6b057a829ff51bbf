import numpy as np

import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    rows = 5000
    params = ["single", "ward"]
    param_names = ["linkage"]

    def fit(self, X, y, linkage):
        return nbk.fit_hierarchical(X, linkage=linkage)

    def track_purity(self, linkage):
        return self.agreement(self.result(linkage).cut(8))

    track_purity.unit = "share right"


class Copies:
    """100,000 rows of four binary columns, of which only 16 are distinct."""

    timeout = 600

    def setup(self):
        self.X = np.random.default_rng(0).random((100_000, 4)).round()
        nbk.fit_hierarchical(self.X[:600], linkage="single")

    def time_single_linkage(self):
        nbk.fit_hierarchical(self.X, linkage="single")
