import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    rows = 2000

    def fit(self, X, y):
        return nbk.fit_mds(X)

    def track_stress(self):
        return self.result().relative_stress

    track_stress.unit = "relative stress"
