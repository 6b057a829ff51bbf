import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    columns = 1000

    def fit(self, X, y):
        return nbk.fit_recommender(X > 5).recommend(X > 5)

    def track_score(self):
        return float(self.result().scores.mean())

    track_score.unit = "mean"
