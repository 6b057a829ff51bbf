"""One small model of each kind. `python -m tests.saved_models` saves those that have no file yet.

The files in `storage/format_N` are never written again: every later release must open them.
"""

from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import scipy.sparse

import nbkernels as nbk
from nbkernels.storage._container import VERSION
from tests.reference import MIXED, rbf

FOLDER = Path(__file__).parent / "storage"
X = np.abs(np.sin(np.arange(24 * 6).reshape(24, 6) ** 1.5))
y = X[:, 0] - X[:, 1]
LABELS = np.array(["low", "middle", "high"])[np.arange(24) % 3]
RBF = nbk.RBF(0.5)
TABLE = pd.DataFrame(X).assign(**{"text": LABELS[::-1]}).drop(columns=5).mask(X > 0.98)


@dataclass(frozen=True)
class Cauchy(nbk.Kernel):
    scale: float

    def value(self, x, y):
        return 1.0 / (1.0 + nbk.squared_distance(x, y) / self.scale)


def doubled(x):
    return 2 * x


def _sinks(variant="auto"):
    return nbk.fit_kitchen_sinks(X, RBF, n_features=9, variant=variant)


def _experts():
    rows = np.abs(np.sin(np.arange(200 * 6).reshape(-1, 6) ** 1.5))
    with (
        mock.patch("nbkernels.tables.table_fit._EXPERT_ROWS", 128),
        mock.patch("nbkernels.tables.solving.HURRIED_ROWS", 128),
    ):
        return nbk.fit(rows, rows[:, 0] > rows[:, 1])


def online():
    """This is not among the `MAKERS`, since it comes back equal only up to rounding."""
    model = nbk.online_ridge(RBF, lam=0.1, n_columns=6, capacity=30, candidates=X[:3])
    for row, target in zip(X, y, strict=True):
        model.add(row, target)
    return model


def _every_kernel():
    smooth = nbk.Matern(1.5, 2.0) + nbk.RationalQuadratic(2.0, 1.0) + nbk.Periodic(3.0, 1.0)
    plain = nbk.Cosine() + nbk.ChiSquared(0.5) + nbk.Identity() + nbk.Polynomial(2) ** 2
    ruled = nbk.Exp(0.1 * nbk.Laplacian(0.5)) + nbk.Warped(RBF, np.sqrt) + nbk.Constant(2.0)
    return nbk.Wendland(2.0, 1, 7) + smooth + plain + ruled + MIXED


CUSTOM = [Cauchy, doubled]
MAKERS = {
    "ridge": lambda: nbk.fit_ridge(X, X[:, :2], RBF, lam=0.1, variance=True),
    "ridge_bound": lambda: nbk.fit_ridge(np.float32(X), y, RBF, lam=0.1, variance=5),
    "ridge_sparse": lambda: nbk.fit_ridge(scipy.sparse.csr_array(X), y, RBF, lam=0.1),
    "ridge_custom": lambda: nbk.fit_ridge(X, y, nbk.Warped(Cauchy(2.0), doubled), lam=0.1),
    "ridge_precomputed": lambda: nbk.fit_ridge(
        rbf(X, X, 1)[:6, :6], y[:6], nbk.Precomputed(), lam=1
    ),
    "kernel_regressor": lambda: nbk.fit_sdca(X, y, RBF, loss="epsilon_insensitive", lam=0.1),
    "kernel_classifier": lambda: nbk.fit_sdca(
        X, LABELS.astype(object), RBF, loss="logistic", lam=1
    ),
    "pairwise_classifier": lambda: nbk.fit_sdca(X, LABELS, RBF, lam=0.1),
    "linear_regressor": lambda: nbk.fit_feature_ridge(X, y, _sinks(), lam=0.1),
    "linear_classifier": lambda: nbk.fit_linear_sgd(X, y > 0, loss="hinge", lam=0.1, epochs=2),
    "planned_regressor": lambda: nbk.fit(X, y, RBF),
    "planned_classifier": lambda: nbk.fit(X, np.arange(24) % 3, RBF, task="classification"),
    "kitchen_sinks": _sinks,
    "kitchen_sinks_hadamard": lambda: _sinks("hadamard"),
    "nystrom": lambda: nbk.fit_nystrom(X, RBF, n_centers=5),
    "exact_features": lambda: nbk.fit_exact_features(X, nbk.Polynomial(2)),
    "projection_gaussian": lambda: nbk.fit_jl(X, n_components=4, kind="gaussian"),
    "projection_hashed": lambda: nbk.fit_jl(X, n_components=4, kind="hashed", seed=3),
    "projection_hadamard": lambda: nbk.fit_jl(X, n_components=4, kind="hadamard"),
    "kernel": _every_kernel,
    "eigenpairs": lambda: nbk.top_eigenpairs(X @ X.T, 2),
    "pca": lambda: nbk.fit_pca(X, n_components=2, whiten=True),
    "kernel_pca": lambda: nbk.fit_kernel_pca(X, Cauchy(2.0), n_components=2),
    "kernel_cca": lambda: nbk.fit_kernel_cca(X, X**2, RBF, n_components=2, lam=0.1, n_centers=5),
    "mds": lambda: nbk.fit_mds(X),
    "autoencoder": lambda: nbk.fit_autoencoder(X, n_components=2, hidden=[3], epochs=2),
    "lsh": lambda: nbk.fit_lsh(np.sin(np.arange(900 * 6).reshape(-1, 6) ** 1.5), k=1, recall=0.5),
    "neighbors": lambda: nbk.fit_neighbors(X, Cauchy(2.0)),
    "knn_regressor": lambda: nbk.fit_knn_regressor(X, y, RBF),
    "knn_classifier": lambda: nbk.fit_knn_classifier(X, LABELS, RBF),
    "outlier_ratio": lambda: nbk.fit_outlier_ratio(X, RBF, k=3),
    "smoother": lambda: nbk.fit_nadaraya_watson(X, y, Cauchy(2.0)),
    "recommender": lambda: nbk.fit_recommender(X * (X > 0.5), k=2),
    "propagation": lambda: nbk.fit_label_propagation(X, LABELS, RBF, unlabeled="low"),
    "kernel_kmeans": lambda: nbk.fit_kernel_kmeans(X, RBF, n_clusters=3),
    "spectral": lambda: nbk.fit_spectral(X, RBF, n_clusters=3),
    "dbscan": lambda: nbk.fit_dbscan(X, eps=0.6, min_samples=3),
    "hierarchy": lambda: nbk.fit_hierarchical(X),
    "permutation_test": lambda: nbk.mmd_test(X[:9], X[9:], RBF, permutations=9),
    "gp": lambda: nbk.fit_gp(X, y),
    "gp_custom": lambda: nbk.fit_gp(X, np.c_[y, -y], Cauchy(2.0), np.linspace(0.1, 1, len(y))),
    "gp_vecchia": lambda: nbk.fit_gp(X, y, RBF, 0.1, learn=False, method="vecchia"),
    "table_regressor": lambda: nbk.fit(TABLE, y),
    "table_classifier": lambda: nbk.fit(TABLE, LABELS),
    "table_experts": _experts,
    "ridge_gradients": lambda: nbk.fit_ridge(X, y, RBF, lam=0.1, gradients=X),
    "poisson": lambda: nbk.fit_sdca(X, np.arange(24) % 5, RBF, loss="poisson", lam=0.1),
    "huber": lambda: nbk.fit_linear_sdca(X, y, loss=nbk.Huber(0.1), lam=0.1),
    "quantile": lambda: nbk.fit_sdca(X, y, RBF, loss=nbk.Quantile(0.9), lam=0.1),
    "squared_tube": lambda: nbk.fit_sag(X, y, loss=nbk.SquaredEpsilonInsensitive(), lam=0.1),
    "density": lambda: nbk.fit_density(X, shape="exponential"),
    "ridge_named": lambda: nbk.fit_ridge(pd.DataFrame(X, columns=list("abcdef")), y, RBF, lam=0.1),
    "ridge_trends": lambda: nbk.fit_ridge(X, y, RBF + 1e12 * nbk.Linear(), lam=0.1),
}
READERS = {
    "Density": lambda model: model.log_density(X[:5]),
    "NeighborIndex": lambda model: model.query(X[:5], 2).distances,
    "HashIndex": lambda model: model.query(X[:5], 2).indices,
    "KernelCCA": lambda model: model.x.transform(X[:5]) * model.y.transform(X[:5]),
    "Recommender": lambda model: model.recommend(np.eye(5, 6), 2).scores,
    "Hierarchy": lambda model: model.cut(3)[:5],
    "Eigenpairs": lambda model: model.vectors[:5],
    "MDS": lambda model: model.embedding[:5],
    "PermutationTest": lambda model: model.null[:5],
    **dict.fromkeys(["Propagation", "SpectralClusters", "DensityClusters"], lambda m: m.labels[:5]),
}


def outputs(model):
    """All that a model says about the first rows, by name."""
    if isinstance(model, nbk.Kernel):
        return {"value": np.array([model.value(X[0], row) for row in X[:5]])}
    if reader := READERS.get(type(model).__name__):
        return {"read": reader(model)}
    methods = ["predict", "decision_function", "transform"]
    methods += ["error_bars"] * bool(getattr(model, "variance", None))
    methods += ["predict_std"] * hasattr(model, "predict_std")
    methods += ["predict_proba"] * getattr(model, "has_probabilities", False)
    return {name: getattr(model, name)(X[:5]) for name in methods if hasattr(model, name)}


if __name__ == "__main__":
    folder = FOLDER / f"format_{VERSION}"
    folder.mkdir(exist_ok=True)
    expected = dict(np.load(path)) if (path := folder / "outputs.npz").exists() else {}
    for kind, make in {**MAKERS, "online": online}.items():
        if not (folder / f"{kind}.nbk").exists():
            nbk.save(model := make(), folder / f"{kind}.nbk")
            for method, values in outputs(model).items():
                expected[f"{kind}.{method}"] = np.array(values.tolist())
    np.savez(path, **expected)
