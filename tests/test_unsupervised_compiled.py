"""Reduction, neighbours, clustering and tests inside a user's compiled code."""

import numpy as np
import pytest
from numba import njit, prange

import nbkernels as nbk
from nbkernels.cluster import dbscan, hierarchical, kernel_kmeans, spectral
from nbkernels.neighbors import index, knn, nadaraya_watson, outliers, propagation, recommender
from nbkernels.reduction import autoencoder, kernel_cca, kernel_pca, lsh, mds, pca
from nbkernels.stats import hsic, mmd
from tests.saved_models import MAKERS, RBF, X

Z = np.random.default_rng(0).standard_normal((260, 3))
CLASSES = np.where(np.arange(260) < 9, np.arange(260) % 2, -1)


@njit(parallel=True)
def predictions(model, X):
    out = np.empty(len(X))
    for i in prange(len(X)):
        out[i] = model.predict_one(X[i])
    return out, model.predict(X)


@njit
def components(model, X):
    return model.transform_one(X[1]), model.transform(X)


@njit
def nearest(model, X):
    return model.query_one(X[1], 2).indices, model.query(X, 2).indices


@pytest.mark.cold
@pytest.mark.parametrize(
    "kind", ["knn_regressor", "knn_classifier", "outlier_ratio", "smoother", "kernel_kmeans"]
)
def test_models_predict(kind):
    model = MAKERS[kind]()
    expected = model.predict(X)
    if kind == "knn_classifier":
        expected = np.searchsorted(model.classes, expected)
    np.testing.assert_allclose(predictions(model, X), [expected] * 2)


@pytest.mark.cold
@pytest.mark.parametrize("kind", ["pca", "kernel_pca", "autoencoder", "neighbors", "lsh"])
def test_models_transform_and_search(kind):
    model, use = MAKERS[kind](), nearest if kind in ("neighbors", "lsh") else components
    one, batch = use(model, X)
    np.testing.assert_allclose(batch, use.py_func(model, X)[1])
    np.testing.assert_allclose(one, batch[1])


def reductions(Z, kernel):
    return (
        nbk.top_eigenpairs(nbk.centered(nbk.gram_operator(kernel, Z)), 2).values,
        pca.solve_pca(Z, 2).components,
        kernel_pca.solve_kernel_pca(Z, kernel, 2).embedding,
        kernel_pca.solve_nystrom_pca(Z, kernel, 2, Z[:9]).embedding,
        kernel_cca.solve_kernel_cca(Z, Z**2, kernel, kernel, 2, 0.1, Z[:9], Z[:9]).correlations,
        mds.solve_mds(Z, kernel, 2, 1e-2).embedding,
        autoencoder.solve_autoencoder(Z, 2, (4,), 2).errors,
        lsh.solve_lsh(Z, "euclidean", 4, 2).query(Z, 2).indices,
    )


def neighbours(Z, kernel):
    return (
        index.solve_neighbors(Z, kernel, 3).distances,
        knn.solve_knn_regression(Z, Z[:, 0], kernel, 3, Z[:5]),
        knn.solve_knn_classification(Z, Z[:, 0] > 0, kernel, 3),
        outliers.solve_outlier_ratio(Z, kernel, 3).ratios,
        recommender.solve_similar_items(Z, kernel, 3).scores,
        nadaraya_watson.solve_nadaraya_watson(Z, Z[:, 0], kernel, 30 * Z),
        propagation.solve_label_propagation(Z, CLASSES, kernel).probabilities,
    )


def clusters(Z, kernel):
    return (
        kernel_kmeans.solve_kernel_kmeans(Z, kernel, 3).labels,
        spectral.solve_spectral(Z, kernel, 3, 10).labels,
        dbscan.solve_dbscan(Z, kernel, 0.5).labels,
        hierarchical.solve_hierarchical(Z, kernel, "single").cut(4),
        hierarchical.solve_hierarchical(Z, kernel).linkage,
    )


def permutations(Z, kernel):
    return (
        mmd.solve_mmd(Z, 100, kernel, 9).null,
        mmd.solve_mmd(Z, 100, kernel, 9, 5).null,
        hsic.solve_hsic(Z, Z**2, kernel, kernel, 9).null,
        hsic.solve_hsic(Z, Z**2, kernel, kernel, 9, 5).null,
    )


def searches(Z, models):
    return models[0].within(Z[:, :1] + np.zeros(6), 0.9).indices, models[1].recommend_one(
        np.eye(6)[0]
    ).items


@pytest.mark.cold
@pytest.mark.parametrize("caller", [reductions, neighbours, clusters, permutations, searches])
def test_cores_give_what_python_gets(caller):
    given = (MAKERS["neighbors"](), MAKERS["recommender"]()) if caller is searches else RBF
    for compiled, plain in zip(njit(caller)(Z, given), caller(Z, given), strict=True):
        np.testing.assert_allclose(compiled, plain, atol=1e-6)
