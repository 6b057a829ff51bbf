"""Every public fit, and how to call it on one small problem. A new fit needs an entry here."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import nbkernels as nbk

RBF = nbk.RBF(0.3)
ROWS, COLUMNS = 60, 4
NAMES = ["age", "price", "rooms", "size"]


class Data(NamedTuple):
    """`queries` are new rows. `weights` is None unless a property needs some."""

    X: object
    y: np.ndarray
    labels: np.ndarray
    queries: object
    weights: np.ndarray | None = None


def problem(seed):
    """Three loose clusters. Every number is exact in float32, and stays so when 2^20 is added."""
    rng = np.random.default_rng(seed)
    labels = np.arange(ROWS + 12) % 3
    X = np.round((2.5 * np.eye(3, COLUMNS)[labels] + rng.normal(0, 0.4, (len(labels), 4))) * 2**16)
    X /= 2**16
    y = np.round((np.sin(X[:, 0]) + X[:, 1] + rng.normal(0, 0.1, len(X))) * 2**16) / 2**16
    return Data(X[:ROWS], y[:ROWS], labels[:ROWS], X[ROWS:])


def predictions(model, data):
    return model.predict(data.queries)


def scores(model, data):
    return model.decision_function(data.queries)


def log_densities(model, data):
    return model.log_density(data.queries)


def inner_products(model, data):
    """Of the queries' coordinates, which a change of sign or a rotation leaves alone."""
    Z = np.float64(model.transform(data.queries))
    return Z @ Z.T


def distances(model, data):
    return model.query(data.queries, 3).distances


def together(labels):
    """Which rows share a cluster, whatever its number."""
    return (labels[:, None] == labels) & (labels >= 0)


def gaps(embedding):
    return np.linalg.norm(embedding[:, None] - embedding, axis=2)


class Fit(NamedTuple):
    """`make(data)` fits, and `read(model, data)` gives numbers that the properties compare.

    `exempt` maps a property that cannot hold to the reason. With `of_pairs`, the numbers are a
    matrix over the fitted rows, and there are no queries.
    """

    make: Callable
    read: Callable
    exempt: dict = {}
    tolerance: float = 1e-4
    regresses: bool = False
    weighted: bool = False
    of_pairs: bool = False


def _maps(data):
    """The same Nystrom centres for any change of the data that moves the queries alike."""
    return nbk.fit_nystrom(data.queries, RBF, centers=data.queries)


def _regression(fit, exempt=None, tolerance=1e-4, **options):
    def make(data):
        given = {key: value(data) if key in _MADE else value for key, value in options.items()}
        return fit(data.X, data.y, sample_weight=data.weights, **given)

    return Fit(make, predictions, exempt or {}, tolerance, regresses=True, weighted=True)


def _classification(fit, exempt=None, tolerance=1e-3, **options):
    def make(data):
        given = {key: value(data) if key in _MADE else value for key, value in options.items()}
        return fit(data.X, data.labels, sample_weight=data.weights, **given)

    return Fit(make, scores, exempt or {}, tolerance, weighted=True)


_MADE = "features", "centers"
_PULLS = {"far row": "every row pulls on a linear model, or on a mean"}
_PULLS_INTERCEPT = {"far row": "the row pulls on the intercept"}
_LEARNS = _PULLS_INTERCEPT | {"weight of 2": "a repeated row counts once in learning the kernel"}
_FOLDED = {"permuted rows": "the folds that calibrate are drawn by the rows' numbers"}
_NOT_STATIONARY = {"shifted X": "the kernel is not stationary"}
_HAS_UNITS = {"shifted y": "the loss has a parameter, or a slope, in the units of y"}
_SGD = {"lam": 3.0, "epochs": 100, "tolerance": 3e-2}
_TIGHT = {"lam": 0.5, "tol": 1e-10}
_SVR = nbk.EpsilonInsensitive(0.0)
_CENTERS = {"centers": lambda data: data.queries}

FITS = {
    "fit": _regression(nbk.fit, _LEARNS, 2e-3),
    "fit/classes": _classification(nbk.fit, _LEARNS | _FOLDED, 6e-2, task="classification"),
    "fit_ridge": _regression(nbk.fit_ridge, kernel=RBF, lam=0.1),
    "fit_ridge/scaled": _regression(
        nbk.fit_ridge, kernel=nbk.LengthScaled(nbk.Matern(), [3, 1.7, 2.1, 0.9]), lam=0.1
    ),
    "fit_gp": Fit(
        lambda data: nbk.fit_gp(data.X, data.y, nbk.Matern(), tol=1e-9),
        predictions,
        {"far row": "the row changes what is learned"},
        2e-3,
        regresses=True,
    ),
    "fit_nystrom_ridge": _regression(nbk.fit_nystrom_ridge, kernel=RBF, lam=0.1, **_CENTERS),
    "fit_feature_ridge": _regression(nbk.fit_feature_ridge, features=_maps, lam=0.1),
    "fit_feature_logistic": _classification(
        nbk.fit_feature_logistic, _PULLS_INTERCEPT, features=_maps, lam=0.5
    ),
    "fit_sdca": _classification(nbk.fit_sdca, _PULLS_INTERCEPT, kernel=RBF, lam=0.5, tol=1e-7),
    "fit_sdca/logistic": _classification(
        nbk.fit_sdca, _PULLS_INTERCEPT, kernel=RBF, loss="logistic", **_TIGHT
    ),
    "fit_sdca/svr": _regression(nbk.fit_sdca, kernel=RBF, loss=_SVR, lam=0.5, tol=1e-6),
    "fit_sdca/huber": _regression(
        nbk.fit_sdca, _HAS_UNITS, 1e-3, kernel=RBF, loss=nbk.Huber(0.2), **_TIGHT
    ),
    "fit_sdca/quantile": _regression(
        nbk.fit_sdca, _HAS_UNITS, kernel=RBF, loss=nbk.Quantile(0.37), lam=0.1, tol=1e-7
    ),
    "fit_sdca/poisson": Fit(
        lambda data: nbk.fit_sdca(
            data.X, data.labels, RBF, loss="poisson", sample_weight=data.weights, **_TIGHT
        ),
        predictions,
        _PULLS_INTERCEPT,
        1e-3,
        weighted=True,
    ),
    "fit_ridge/gradients": Fit(
        lambda data: nbk.fit_ridge(
            data.X,
            data.y,
            RBF,
            lam=0.1,
            gradients=np.eye(3, COLUMNS)[data.labels],
            sample_weight=data.weights,
        ),
        predictions,
        weighted=True,
    ),
    "fit_nu_svc": _classification(nbk.fit_nu_svc, _PULLS_INTERCEPT, kernel=RBF, nu=0.31, tol=1e-7),
    "fit_nu_svr": _regression(
        nbk.fit_nu_svr, _HAS_UNITS | _PULLS_INTERCEPT, kernel=RBF, nu=0.43, lam=0.1, tol=1e-7
    ),
    "fit_one_class_svm": Fit(
        lambda data: nbk.fit_one_class_svm(
            data.X, RBF, nu=0.31, sample_weight=data.weights, tol=1e-7
        ),
        scores,
        _PULLS_INTERCEPT,
        weighted=True,
    ),
    "fit_density": Fit(
        lambda data: nbk.fit_density(data.X, bandwidth=0.5, sample_weight=data.weights),
        log_densities,
        {"far row": "it takes its share of the weight, as it would of an intercept"},
        weighted=True,
    ),
    "fit_ridge/compressed": Fit(
        lambda data: nbk.compress(nbk.fit_ridge(data.X, data.y, nbk.RBF(0.01), lam=0.1), 45),
        predictions,
        {"far row": "the row may be held out"},
        regresses=True,
    ),
    "fit_kernel_sgd": _regression(nbk.fit_kernel_sgd, kernel=RBF, loss="squared", **_SGD),
    "fit_linear_sdca": _regression(nbk.fit_linear_sdca, _PULLS, loss="squared", **_TIGHT),
    "fit_linear_sgd": _regression(nbk.fit_linear_sgd, _PULLS, loss="squared", **_SGD),
    "fit_sag": _regression(nbk.fit_sag, _PULLS, loss="squared", **_TIGHT),
    "fit_coordinate_descent": _regression(
        nbk.fit_coordinate_descent, _PULLS, 2e-3, loss="squared", lam=0.5, tol=1e-6
    ),
    "fit_knn_regressor": Fit(
        lambda data: nbk.fit_knn_regressor(data.X, data.y, 2 * RBF), predictions, regresses=True
    ),
    "fit_knn_classifier": Fit(
        lambda data: nbk.fit_knn_classifier(data.X, data.labels, weighted=True, k=25),
        lambda model, data: model.predict_proba(data.queries),
    ),
    "fit_nadaraya_watson": Fit(
        lambda data: nbk.fit_nadaraya_watson(data.X, data.y, RBF), predictions, regresses=True
    ),
    "fit_neighbors": Fit(
        lambda data: nbk.fit_neighbors(data.X, nbk.LengthScaled(nbk.Linear(), [3, 1, 2, 7])),
        distances,
    ),
    "fit_neighbors/polynomial": Fit(
        lambda data: nbk.fit_neighbors(data.X, nbk.Polynomial(3)), distances, _NOT_STATIONARY
    ),
    "fit_lsh": Fit(lambda data: nbk.fit_lsh(data.X, recall=1.0), distances),
    "fit_outlier_ratio": Fit(lambda data: nbk.fit_outlier_ratio(data.X, k=5), predictions),
    "fit_recommender": Fit(
        lambda data: nbk.fit_recommender(data.X, k=2),
        lambda model, data: model.similarities,
        _NOT_STATIONARY | _PULLS,
    ),
    "fit_label_propagation": Fit(
        lambda data: nbk.fit_label_propagation(
            data.X, np.where(np.round(data.y * 2**16) % 2, data.labels, -1), RBF
        ),
        lambda model, data: np.nan_to_num(model.probabilities @ model.probabilities.T),
        of_pairs=True,
    ),
    "fit_pca": Fit(lambda data: nbk.fit_pca(data.X, n_components=2), inner_products, _PULLS),
    "fit_kernel_pca": Fit(
        lambda data: nbk.fit_kernel_pca(data.X, RBF, n_components=2), inner_products, _PULLS
    ),
    "fit_kernel_cca": Fit(
        lambda data: nbk.fit_kernel_cca(data.X, data.y[:, None], RBF, n_components=2, lam=0.1).x,
        inner_products,
        _PULLS,
    ),
    "fit_mds": Fit(
        lambda data: nbk.fit_mds(data.X, tol=1e-9),
        lambda model, data: gaps(model.embedding),
        _PULLS,
        1e-3,
        of_pairs=True,
    ),
    "fit_autoencoder": Fit(
        lambda data: nbk.fit_autoencoder(data.X, n_components=2, epochs=3),
        inner_products,
        _PULLS | {"permuted rows": "batches are drawn by the rows' numbers"},
    ),
    "fit_nystrom": Fit(lambda data: nbk.fit_nystrom(data.X, RBF, n_centers=99), inner_products),
    "fit_kitchen_sinks": Fit(
        lambda data: nbk.fit_kitchen_sinks(data.X, RBF, n_features=32), inner_products
    ),
    "fit_exact_features": Fit(
        lambda data: nbk.fit_exact_features(data.X, nbk.Polynomial(2)),
        inner_products,
        _NOT_STATIONARY,
    ),
    "fit_jl": Fit(lambda data: nbk.fit_jl(data.X, n_components=3), inner_products, _NOT_STATIONARY),
    "fit_kernel_kmeans": Fit(
        lambda data: nbk.fit_kernel_kmeans(data.X, RBF, n_clusters=3),
        lambda model, data: together(model.predict(data.queries)),
    ),
    "fit_spectral": Fit(
        lambda data: nbk.fit_spectral(data.X, RBF, n_clusters=3),
        lambda model, data: together(model.labels),
        of_pairs=True,
    ),
    "fit_dbscan": Fit(
        lambda data: nbk.fit_dbscan(data.X, eps=0.7, sample_weight=data.weights),
        lambda model, data: together(model.labels) & model.is_core & model.is_core[:, None],
        {"weight of 0": "such a row is still labelled, and may link others, as in scikit-learn"},
        weighted=True,
        of_pairs=True,
    ),
    "fit_hierarchical": Fit(
        lambda data: nbk.fit_hierarchical(data.X, linkage="average"),
        lambda model, data: together(model.cut(int((model.linkage[:, 2] > 2).sum()) + 1)),
        of_pairs=True,
    ),
}
