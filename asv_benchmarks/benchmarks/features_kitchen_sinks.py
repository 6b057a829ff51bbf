import nbkernels as nbk

from .workloads import FLOATS, normal_points


class Transform:
    """8,192 rows to 4,096 features."""

    params = [FLOATS, [8, 784]]
    param_names = ["dtype", "d"]

    def setup(self, dtype, d):
        self.X, _, _ = normal_points(d, dtype)
        self.features = self.fit(d)
        self.features.transform(self.X[:100])

    def fit(self, d):
        return nbk.fit_kitchen_sinks(self.X, nbk.RBF(1 / d), n_features=4096)

    def time_fit(self, dtype, d):
        self.fit(d)

    def time_transform(self, dtype, d):
        self.features.transform(self.X)

    def peakmem_transform(self, dtype, d):
        self.features.transform(self.X)

    def track_kernel_error(self, dtype, d):
        return self.features.kernel_error(self.X)

    track_kernel_error.unit = "relative error"
    peakmem_transform.params = track_kernel_error.params = [["float32"], [8]]
