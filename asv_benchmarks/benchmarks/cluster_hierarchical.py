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
