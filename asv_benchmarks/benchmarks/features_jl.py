import nbkernels as nbk

from .workloads import normal_points, sparse_points


class Project:
    """Choosing a projection of 8,192 columns to 512, and applying it to 2,048 rows."""

    params = ["gaussian", "hashed", "hadamard"], ["dense", "sparse"]
    param_names = ["kind", "form"]

    def setup(self, kind, form):
        dense = form == "dense"
        self.X = next(normal_points(8192, "float32", 2048)) if dense else sparse_points(8192, 100)
        self.time_fit_and_transform(kind, form)

    def time_fit_and_transform(self, kind, form):
        nbk.fit_jl(self.X, n_components=512, kind=kind).transform(self.X[:2048])

    def peakmem_fit_and_transform(self, kind, form):
        self.time_fit_and_transform(kind, form)

    def track_distortion(self, kind, form):
        return nbk.fit_jl(self.X, n_components=512, kind=kind).distortion(self.X, n_samples=300).eps

    track_distortion.unit = "eps"
