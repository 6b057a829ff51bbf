import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import neighbors

import nbkernels as nbk
from nbkernels.neighbors.index import prepare_search
from nbkernels.reduction.lsh import solve_lsh
from tests.reference import KERNELS, blobs, distances, points
from tests.saved_models import Cauchy


@given(st.integers(1, 700), st.sampled_from([1, 2, 7, 20]), st.integers(1, 9), st.booleans())
def test_the_nearest_on_a_grid_full_of_ties(n, d, k, single):
    rng, k = np.random.default_rng(n), min(k, n)
    X, Q = (rng.integers(0, 5, (m, d)).astype(np.float32 if single else float) for m in (n, 50))
    found, expected = nbk.fit_neighbors(X).query(Q, k), cdist(Q, X)
    np.testing.assert_allclose(found.distances, np.sort(expected)[:, :k], atol=1e-5)
    np.testing.assert_allclose(
        found.distances, np.take_along_axis(expected, found.indices, 1), atol=1e-5
    )
    if d < 7:  # Differences are exact.
        assert np.array_equal(found.indices, np.argsort(expected, kind="stable")[:, :k])


@pytest.mark.parametrize("name", ["linear", "rbf", "laplacian", "matern32", "rational", "mixed"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_distances_are_the_kernels(name, form, rng):
    (kernel, matrix), X = KERNELS[name], points(rng, 300)
    expected, index = distances(matrix(X, X)), nbk.fit_neighbors(form(X), kernel)
    found = index.query(k=4)
    np.testing.assert_allclose(found.distances, np.sort(expected)[:, 1:5], atol=1e-6)
    assert not (found.indices == np.arange(300)[:, None]).any()
    np.testing.assert_allclose(
        index.query_one(X[3], 4).distances, np.sort(expected[3])[:4], atol=1e-6
    )
    radius = np.quantile(expected, 0.1) + 1e-9
    starts, near, indices = index.within(form(X), radius)
    assert np.array_equal(np.diff(starts), (expected <= radius).sum(1))
    rows = np.repeat(np.arange(300), np.diff(starts))
    np.testing.assert_allclose(near, expected[rows, indices], atol=1e-6)
    assert (np.diff(near)[np.diff(rows) == 0] >= 0).all()


def test_order_survives_a_kernel_that_rounds_to_zero_and_a_far_origin(rng):
    X = np.float32(rng.standard_normal((400, 30)) + 2e4 * (np.arange(400) % 2)[:, None])
    expected = np.argsort(cdist(X, X), kind="stable")[:, 1:4]
    assert np.array_equal(nbk.fit_neighbors(X, nbk.RBF(1e3)).query(k=3).indices, expected)
    found = nbk.fit_neighbors(X, Cauchy(50.0)).query(k=3, parallel=False)
    assert np.array_equal(found.indices, expected)


@pytest.mark.parametrize(("d", "levels"), [(1, 1), (4, 2), (3, 8)])  # The last needs a tree.
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_copies_are_searched_once_and_found_in_order(d, levels, form, rng):
    X = rng.integers(0, levels, (900, d)).astype(float)
    X[::2][X[::2] == 0] = -0.0  # It equals 0.0, though its bits do not.
    index = nbk.fit_neighbors(form(X))
    assert index._search.tiles.n_columns == len(np.unique(X + 0.0, axis=0))
    D = cdist(X, X)
    found = index.query(form(X), 70)
    assert np.array_equal(found.indices, np.argsort(D, kind="stable")[:, :70])
    starts, _, indices = index.within(form(X[:20]), 1.2)
    assert np.array_equal(np.diff(starts), (D[:20] <= 1.2).sum(1))
    assert np.array_equal(indices[: starts[1]], np.argsort(D[0], kind="stable")[: starts[1]])
    np.fill_diagonal(D, np.inf)
    assert np.array_equal(index.query(k=70).indices, np.argsort(D, kind="stable")[:, :70])


def test_copies_under_a_kernel_with_no_plain_distance(rng):
    kernel, matrix = KERNELS["mixed"]
    distinct = points(rng, 12)
    chosen = rng.integers(0, 12, 200)
    expected = distances(matrix(distinct, distinct))[chosen][:, chosen]
    found = nbk.fit_neighbors(distinct[chosen], kernel).query(distinct[chosen], 40)
    assert np.array_equal(found.indices, np.argsort(expected, kind="stable")[:, :40])


def test_hash_tables_hold_copies_once(rng):
    X = rng.integers(0, 2, (400, 3)).astype(float)
    tables = solve_lsh(X, "euclidean", n_tables=2, n_hashes=0)
    assert (tables.starts[:, -1] == 8).all()
    expected = np.argsort(cdist(X, X), kind="stable")[:, :70]
    assert np.array_equal(tables.query(X, 70).indices, expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_predictions_are_scikit_learns(weighted):
    (X, labels), Q = blobs([150, 100, 120]), blobs([30, 30], 1)[0]
    Q[0], weights = X[0], "distance" if weighted else "uniform"
    ours = nbk.fit_knn_classifier(X, labels, k=4, weighted=weighted)
    theirs = neighbors.KNeighborsClassifier(4, weights=weights).fit(X, labels)
    assert np.array_equal(ours.predict(Q), theirs.predict(Q))
    assert ours.predict_one(list(Q[1])) == theirs.predict(Q)[1]
    np.testing.assert_allclose(ours.predict_proba(Q), theirs.predict_proba(Q), atol=1e-12)
    for y in X[:, 0] ** 2, np.sin(X[:, :2]):
        ours = nbk.fit_knn_regressor(X, y, k=4, weighted=weighted)
        expected = neighbors.KNeighborsRegressor(4, weights=weights).fit(X, y).predict(Q)
        np.testing.assert_allclose(ours.predict(Q), expected, atol=1e-12)
        np.testing.assert_allclose(ours.predict_one(Q[2]), expected[2], atol=1e-12)


def test_the_outlier_ratio(rng):
    X = np.r_[rng.standard_normal((200, 3)), [[9, 9, 9]]]
    D = cdist(X, X)
    nearest, spacings = np.argsort(D)[:, 1:6], np.sort(D)[:, 1:6].mean(1)
    model = nbk.fit_outlier_ratio(X, k=5)
    np.testing.assert_allclose(model.ratios, spacings / spacings[nearest].mean(1))
    assert model.ratios.argmax() == 200
    assert model.predict_one([-9, 0, 0]) > 3 > model.predict([[0, 0, 0]])[0]
    heap = nbk.fit_outlier_ratio([[0], [0], [0], [1]], k=2)
    assert heap.ratios.tolist() == [1, 1, 1, np.inf]


def test_recommendations_follow_their_definition(rng):
    R = rng.uniform(1, 5, (60, 40)) * (rng.random((60, 40)) < 0.1)
    R[:, 7] = R[5] = 0
    S = KERNELS["cosine"][1](R.T, R.T) * (1 - np.eye(40))
    S *= np.sort(S)[:, [-6]] <= S
    model = nbk.fit_recommender(scipy.sparse.coo_array(R), k=6)
    np.testing.assert_allclose(model.similarities, -np.sort(-S)[:, :6], atol=1e-12)
    scores = R @ S * (R == 0)
    for ratings in R, scipy.sparse.csr_array(R):
        items, best = model.recommend(ratings, 8)
        np.testing.assert_allclose(best, -np.sort(-scores)[:, :8], atol=1e-12)
        np.testing.assert_allclose(best, np.take_along_axis(scores, items, 1) * (items >= 0))
    assert (items[5] == -1).all()
    assert np.array_equal(model.recommend_one(R[1], 8).items, items[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: nbk.fit_neighbors(X).query(X, 7), "k is 7, and there are only 6"),
        (lambda X: nbk.fit_neighbors(X).query(k=6), "k is 6, and each row has only 5"),
        (lambda X: nbk.fit_neighbors(X).query(X[:, :1]), "X has 1 columns"),
        (lambda X: nbk.fit_neighbors(X).query(X, 0), "k must be"),
        (lambda X: nbk.fit_neighbors(X).within(X, -1), "radius must"),
        (lambda X: nbk.fit_neighbors(X * 1e200).query(k=1), "not finite"),
        (lambda X: nbk.fit_knn_classifier(X, X[:, 0], k=7), "k is 7"),
        (lambda X: nbk.fit_knn_regressor(X, X[1:, 0]), "y has 5 rows"),
        (lambda X: nbk.fit_outlier_ratio(X), "k is 20"),
        (lambda X: nbk.fit_recommender(X), "k is 20, and each item has only 1"),
        (lambda X: nbk.fit_recommender(X, k=1).recommend(X.T), "ratings has 6 columns"),
    ],
)
def test_bad_input(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(rng.standard_normal((6, 2)))


def test_a_serial_outlier_fit_prepares_its_index_without_threads(rng, monkeypatch):
    flags = []

    def recorded(kernel, X, parallel):
        flags.append(parallel)
        return prepare_search(kernel, X, parallel)

    monkeypatch.setattr("nbkernels.neighbors.index.prepare_search", recorded)
    nbk.fit_outlier_ratio(rng.standard_normal((30, 2)), k=3, parallel=False)
    assert flags == [False]
