import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    rows = 50_000
    params = ["euclidean", "cosine"]
    param_names = ["metric"]

    def fit(self, X, y, metric):
        return nbk.fit_lsh(X, metric).query(X[:2000])

    def track_recall(self, metric):
        kernel = nbk.Cosine() if metric == "cosine" else nbk.Linear()
        truth = nbk.fit_neighbors(self.X, kernel).query(self.X[:2000]).indices
        return float((self.result(metric).indices[:, :, None] == truth[:, None]).any(axis=2).mean())

    track_recall.unit = "share found"
