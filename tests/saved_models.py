"""One small model of each kind. `python -m tests.saved_models` saves those of a new format version.

The files in `storage/format_N` are never written again: every later release must open them.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse

import nbkernels as nbk
from nbkernels.storage._container import VERSION
from tests.reference import MIXED, rbf

FOLDER = Path(__file__).parent / "storage"
X = np.abs(np.sin(np.arange(24 * 6).reshape(24, 6) ** 1.5))
y = X[:, 0] - X[:, 1]
LABELS = np.array(["low", "middle", "high"])[np.arange(24) % 3]
RBF = nbk.RBF(0.5)


@dataclass(frozen=True)
class Cauchy(nbk.Kernel):
    scale: float

    def value(self, x, y):
        return 1.0 / (1.0 + nbk.squared_distance(x, y) / self.scale)


def doubled(x):
    return 2 * x


def _sinks(variant="auto"):
    return nbk.fit_kitchen_sinks(X, RBF, n_features=9, variant=variant)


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
    "planned_classifier": lambda: nbk.fit(X, np.arange(24) % 3, RBF),
    "kitchen_sinks": _sinks,
    "kitchen_sinks_hadamard": lambda: _sinks("hadamard"),
    "nystrom": lambda: nbk.fit_nystrom(X, RBF, n_centers=5),
    "exact_features": lambda: nbk.fit_exact_features(X, nbk.Polynomial(2)),
    "projection_gaussian": lambda: nbk.fit_jl(X, n_components=4, kind="gaussian"),
    "projection_hashed": lambda: nbk.fit_jl(X, n_components=4, kind="hashed", seed=3),
    "projection_hadamard": lambda: nbk.fit_jl(X, n_components=4, kind="hadamard"),
    "kernel": _every_kernel,
}


def outputs(model):
    """All that a model says about the first rows, by name."""
    if isinstance(model, nbk.Kernel):
        return {"value": np.array([model.value(X[0], row) for row in X[:5]])}
    methods = ["predict", "decision_function", "transform"]
    methods += ["error_bars"] * bool(getattr(model, "variance", None))
    methods += ["predict_proba"] * getattr(model, "has_probabilities", False)
    return {name: getattr(model, name)(X[:5]) for name in methods if hasattr(model, name)}


if __name__ == "__main__":
    folder, expected = FOLDER / f"format_{VERSION}", {}
    folder.mkdir()
    for kind, make in MAKERS.items():
        nbk.save(model := make(), folder / f"{kind}.nbk")
        for method, values in outputs(model).items():
            expected[f"{kind}.{method}"] = np.array(values.tolist())
    np.savez(folder / "outputs.npz", **expected)
