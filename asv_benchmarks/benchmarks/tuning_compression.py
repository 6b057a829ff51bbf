import nbkernels as nbk

from .workloads import smooth_targets


class Compress:
    def setup(self):
        X, y = smooth_targets(6000)[::2]
        self.model = nbk.fit_ridge(X, y, nbk.RBF(0.2), lam=0.1)
        self.time_compress()

    def time_compress(self):
        return nbk.compress(self.model, n_centers=200)

    def peakmem_compress(self):
        self.time_compress()

    def track_error(self):
        return self.time_compress().report.residual

    track_error.unit = "RMSE"
