import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn import cluster
from sklearn.neighbors import kneighbors_graph

import nbkernels as nbk
from nbkernels.cluster._lloyd import _refill_empty
from tests.reference import KERNELS, blobs, distances, points, rbf, rings, same_partition

LINKAGES = "single", "complete", "average", "ward"


def to_means(K, labels):
    shares = np.eye(labels.max() + 1)[labels] / np.bincount(labels)
    return np.diag(K)[:, None] - 2 * K @ shares + np.diag(shares.T @ K @ shares)


@pytest.mark.parametrize("name", ["linear", "rbf", "mixed", "precomputed"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_k_means_ends_at_a_fixed_point(name, form, rng):
    (kernel, matrix), X = (
        KERNELS.get(name, (nbk.Precomputed(), KERNELS["rbf"][1])),
        points(rng, 300),
    )
    K = matrix(X, X)
    data = K if name == "precomputed" else form(X)
    model = nbk.fit_kernel_kmeans(data, kernel, n_clusters=5, tol=0)
    gaps = to_means(K, model.labels)
    assert np.array_equal(gaps.argmin(1), model.labels)
    assert model.inertia == pytest.approx(gaps.min(1).sum())
    assert np.array_equal(model.predict(data), model.labels)
    assert model.predict_one((K if name == "precomputed" else X)[9]) == model.labels[9]


@pytest.mark.parametrize(
    ("kernel", "factors"),
    [
        (nbk.OnColumns(nbk.Linear(), [0, 2]), [1, 0, 1, 0]),
        (nbk.OnColumns(nbk.Linear(), [3, 1, 3]), [0, 1, 0, 2**0.5]),
        (nbk.LengthScaled(nbk.Linear(), [1, 2, 0.5, 4]), [1, 0.5, 2, 0.25]),
        (9 * nbk.LengthScaled(nbk.Linear(), 2), [1.5] * 4),
        (nbk.OnColumns(nbk.RBF(0.5), [0, 2]), None),
    ],
)
@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_k_means_with_a_wrapped_kernel_on_sparse_rows(kernel, factors, form, dtype, rng):
    X = (rng.standard_normal((200, 4)) * (rng.random((200, 4)) < 0.6)).astype(dtype)
    Z = X.astype(np.float64)
    is_linear = factors is not None
    K = (Z * factors) @ (Z * factors).T if is_linear else rbf(Z[:, ::2], Z[:, ::2], 0.5)
    model = nbk.fit_kernel_kmeans(form(X), kernel, n_clusters=4, tol=0)
    gaps = to_means(K, model.labels)
    assert np.array_equal(gaps.argmin(1), model.labels)
    assert model.inertia == pytest.approx(gaps.min(1).sum())
    assert np.array_equal(model.predict(form(X)), model.labels)
    assert np.array_equal(model.predict(X), model.labels)
    assert model.predict_one(X[9]) == model.labels[9]
    dense = nbk.fit_kernel_kmeans(X, kernel, n_clusters=4, tol=0)
    assert same_partition(model.labels, dense.labels)
    if is_linear:
        means = [Z[model.labels == c].mean(axis=0) for c in range(4)]
        np.testing.assert_allclose(model.centers, means, atol=1e-12)


def test_k_means_is_as_good_as_scikit_learns_and_follows_a_kernel():
    X = blobs([80] * 6)[0] + 1e7
    ours = nbk.fit_kernel_kmeans(X, nbk.Linear(), n_clusters=6)
    assert ours.inertia <= 1.002 * cluster.KMeans(6, n_init=10, random_state=0).fit(X).inertia_
    assert np.array_equal(ours.predict(X), ours.labels)
    X, ring = rings(400)
    assert same_partition(nbk.fit_kernel_kmeans(X, nbk.RBF(0.2), n_clusters=2).labels, ring)


@pytest.mark.parametrize("kernel", [nbk.Linear(), nbk.RBF(1)])
def test_k_means_among_duplicates(kernel):
    X = np.tile([[0.1], [1.3], [2.7]], (20, 1))
    model = nbk.fit_kernel_kmeans(X, kernel, n_clusters=3)
    assert same_partition(model.labels, X[:, 0])
    assert model.inertia < 1e-12
    assert nbk.fit_kernel_kmeans(X, kernel, n_clusters=1).predict_one([2.0]) == 0
    with pytest.raises(ValueError, match="fewer distinct rows"):
        nbk.fit_kernel_kmeans(X, kernel, n_clusters=4)


def test_an_emptied_cluster_takes_the_farthest_row_that_can_be_spared():
    labels = np.array([0, 0, 0, 3])
    assert _refill_empty(labels, np.array([1.0, 3.0, 2.0, 9.0]), 4, 0.0)
    assert labels.tolist() == [0, 1, 2, 3]


@given(st.integers(1, 900), st.sampled_from([1, 2, 3, 18]), st.integers(1, 9), st.booleans())
def test_dbscan_is_scikit_learns(n, d, least, weighted):
    rng = np.random.default_rng(n)
    X, weights = rng.integers(0, 30, (n, d)) * 1.0, rng.integers(1, 3, n) if weighted else None
    eps = {1: 1.0, 2: 1.5, 3: 3.0, 18: 33.3}[d]
    ours = nbk.fit_dbscan(X, eps=eps, min_samples=least, sample_weight=weights)
    theirs = cluster.DBSCAN(eps, min_samples=least).fit(X, sample_weight=weights)
    assert np.array_equal(ours.labels, theirs.labels_)
    assert np.array_equal(np.flatnonzero(ours.is_core), theirs.core_sample_indices_)


@pytest.mark.parametrize("name", ["rbf", "mixed"])
def test_dbscan_and_linkage_use_the_kernels_distance(name, rng):
    (kernel, matrix), X = KERNELS[name], points(rng, 200)
    D = distances(K := (matrix(X, X) + matrix(X, X).T) / 2)
    eps = np.quantile(D, 0.02) + 1e-9
    expected = cluster.DBSCAN(eps, metric="precomputed").fit(D).labels_
    for data, own in (X, kernel), (scipy.sparse.csr_array(X), kernel), (K, nbk.Precomputed()):
        assert np.array_equal(nbk.fit_dbscan(data, own, eps=eps).labels, expected)
        for linkage in LINKAGES:
            ours = nbk.fit_hierarchical(data, own, linkage=linkage).linkage
            np.testing.assert_allclose(ours, hierarchy.linkage(squareform(D), linkage), atol=1e-6)


@given(st.integers(2, 600), st.sampled_from([1, 3, 20]), st.sampled_from(LINKAGES))
def test_linkage_is_scipys(n, d, linkage):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, d)) + 9 * rng.integers(0, 4, (n, 1))
    ours, theirs = nbk.fit_hierarchical(X, linkage=linkage), hierarchy.linkage(X, linkage)
    np.testing.assert_allclose(ours.linkage, theirs, atol=1e-10)
    assert same_partition(ours.cut(min(n, 5)), hierarchy.cut_tree(theirs, min(n, 5))[:, 0])
    assert same_partition(ours.cut_at(1.0), hierarchy.fcluster(theirs, 1.0, "distance"))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_linkage_among_ties(linkage, rng):
    X = rng.integers(0, 4, (400, 2))
    tree = nbk.fit_hierarchical(X, linkage=linkage)
    assert hierarchy.is_valid_linkage(tree.linkage)
    assert hierarchy.is_monotonic(tree.linkage)
    assert same_partition(tree.cut(16), X @ [1, 4])
    assert nbk.fit_hierarchical(X[:1], linkage=linkage).cut(1).tolist() == [0]


@pytest.mark.parametrize("n", [100, 700])
@pytest.mark.parametrize("k", [None, 30])
def test_spectral_clustering_has_the_graphs_spectrum(n, k):
    X, labels = blobs([n // 2] * 2, 4)
    X[labels == "q"] += 2
    A = kneighbors_graph(X, 30).toarray()
    W = (A + A.T) / 2 if k else rbf(X, X, 0.2) - np.eye(n)
    ours = nbk.fit_spectral(X, nbk.RBF(0.2), n_clusters=2, n_neighbors=k)
    spectrum = np.linalg.eigvalsh(W / np.sqrt(np.outer(W.sum(1), W.sum(1))))[::-1]
    np.testing.assert_allclose(ours.eigenvalues, spectrum[:2], atol=1e-7)
    theirs = cluster.spectral_clustering(W + 1e-12, n_clusters=2, random_state=0)
    assert abs(np.corrcoef(ours.labels, theirs)[0, 1]) > 0.97


@pytest.mark.parametrize("k", [None, 10])
def test_a_graph_in_pieces(k):
    X, ring = rings(800)
    options = {"kernel": nbk.RBF(8), "n_neighbors": k}
    assert same_partition(nbk.fit_spectral(X, n_clusters=2, **options).labels, ring)
    with pytest.raises(ValueError, match="more pieces than n_clusters"):
        nbk.fit_spectral(np.r_[X, X + 99], n_clusters=3, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: nbk.fit_kernel_kmeans(X, nbk.RBF(), n_clusters=7), "n_clusters is 7"),
        (lambda X: nbk.fit_kernel_kmeans(X * 1e200, nbk.Linear(), n_clusters=2), "not finite"),
        (lambda X: nbk.fit_kernel_kmeans(1 - np.eye(2), nbk.Precomputed(), n_clusters=2), "semi-"),
        (lambda X: nbk.fit_spectral(X, nbk.RBF(), n_clusters=7), "n_clusters is 7"),
        (lambda X: nbk.fit_spectral(X, nbk.RBF(), n_clusters=2, n_neighbors=6), "n_neighbors is 6"),
        (lambda X: nbk.fit_spectral(0 * X, nbk.RBF(), n_clusters=2), "fewer distinct rows"),
        (lambda X: nbk.fit_dbscan(1 - np.eye(2), nbk.Precomputed(), eps=1), "no distances"),
        (lambda X: nbk.fit_hierarchical(1 - np.eye(2), nbk.Precomputed()), "no distances"),
        (lambda X: nbk.fit_dbscan(np.float32(X * 1e-24), eps=1), "underflow"),
        (lambda X: nbk.fit_dbscan(X, eps=0), "eps must be positive"),
        (lambda X: nbk.fit_hierarchical(X, linkage="median"), "linkage must be"),
        (lambda X: nbk.fit_hierarchical(X * 1e200), "not finite"),
        (lambda X: nbk.fit_hierarchical(X).cut(7), "n_clusters is 7"),
    ],
)
def test_bad_input(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(rng.standard_normal((6, 2)))


def test_a_table_too_large_is_refused_with_its_size():
    with pytest.raises(MemoryError, match="single"):
        nbk.fit_hierarchical(np.zeros((10**6, 1)))


@pytest.mark.parametrize("n_distinct", [5, 400])  # The second needs a tree.
def test_copies_change_neither_single_linkage_nor_dbscan(n_distinct, rng):
    X = rng.standard_normal((n_distinct, 2))[rng.integers(0, n_distinct, 1200)]
    ours = nbk.fit_hierarchical(X, linkage="single").linkage
    theirs = hierarchy.linkage(X, "single")
    np.testing.assert_allclose(hierarchy.cophenet(ours), hierarchy.cophenet(theirs), atol=1e-12)
    weights = rng.integers(0, 3, len(X))
    labels = nbk.fit_dbscan(X, eps=0.15, min_samples=9, sample_weight=weights).labels
    expected = cluster.DBSCAN(0.15, min_samples=9).fit(X, sample_weight=weights).labels_
    assert np.array_equal(labels, expected)
