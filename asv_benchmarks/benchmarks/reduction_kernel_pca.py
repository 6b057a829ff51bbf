import nbkernels as nbk

from .workloads import _Clustered


class Fit(_Clustered):
    params = [None, 512]
    param_names = ["centers"]

    def fit(self, X, y, centers):
        return nbk.fit_kernel_pca(X, nbk.RBF(0.15), n_components=8, n_centers=centers)

    def track_eigenvalues(self, centers):
        return float(self.result(centers).eigenvalues.sum())

    track_eigenvalues.unit = "sum"
