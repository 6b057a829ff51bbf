import numpy as np

import nbkernels.sklearn as estimators

from .workloads import smooth_targets

VARIANTS = {
    "l2": {},
    "l1": {"penalty": "l1"},
    "crammer_singer": {"multi_class": "crammer_singer", "C": 0.01},
}


class Fit:
    params = list(VARIANTS)
    param_names = ("variant",)

    def setup(self, variant):
        self.X, y = smooth_targets(20_000)[::2]
        self.y = np.digitize(y, np.quantile(y, [0.3, 0.7]))
        self.time_fit(variant)

    def time_fit(self, variant):
        return estimators.LinearSVC(random_state=0, **VARIANTS[variant]).fit(self.X, self.y)

    def peakmem_fit(self, variant):
        self.time_fit(variant)

    def track_accuracy(self, variant):
        return self.time_fit(variant).score(self.X, self.y)
