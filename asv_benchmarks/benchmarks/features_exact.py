import nbkernels as nbk

from .workloads import normal_points


class Transform:
    """8,192 rows of 16 columns to their 4,845 monomials of degree 4."""

    def setup(self):
        self.X, _, _ = normal_points(16, "float32")
        self.features = nbk.fit_exact_features(self.X, nbk.Polynomial(4, 1 / 16))
        self.features.transform(self.X[:100])

    def time_transform(self):
        self.features.transform(self.X)

    def peakmem_transform(self):
        self.time_transform()

    def track_kernel_error(self):
        return self.features.kernel_error(self.X, n_samples=300)

    track_kernel_error.unit = "relative error"
