import nbkernels as nbk

from .workloads import flights


class Fit:
    """512 centres among 20,000 flights."""

    params = ["uniform", "cholesky", "greedy", "farthest"]
    param_names = ["centers"]
    timeout = 300

    def setup(self, centers):
        self.X, self.X_test, _, _ = flights(20_000)
        self.features = self.fit(centers)
        self.features.transform(self.X[:100])

    def fit(self, centers):
        return nbk.fit_nystrom(self.X, nbk.RBF(0.125), n_centers=512, centers=centers)

    def time_fit(self, centers):
        self.fit(centers)

    def time_transform(self, centers):
        self.features.transform(self.X)

    def peakmem_fit(self, centers):
        self.fit(centers)

    def track_kernel_error(self, centers):
        return self.features.kernel_error(self.X_test)

    track_kernel_error.unit = "relative error"
