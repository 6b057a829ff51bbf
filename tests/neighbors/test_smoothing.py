import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.neighbors import kneighbors_graph
from sklearn.semi_supervised import LabelPropagation

import nbkernels as nbk
from tests.reference import KERNELS, points, rbf, rings


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_nadaraya_watson_is_a_weighted_mean(form, rng):
    (kernel, matrix), X, Q = KERNELS["laplacian"], points(rng, 90), points(rng, 20)
    W, y = matrix(Q, X), rng.standard_normal((90, 2))
    model = nbk.fit_nadaraya_watson(form(X), y, kernel)
    np.testing.assert_allclose(model.predict(form(Q)), W @ y / W.sum(1)[:, None], atol=1e-13)
    np.testing.assert_allclose(model.predict_one(Q[1], np.empty(2)), W[1] @ y / W[1].sum())


def test_far_points_get_the_limit_or_a_warning(rng):
    X, y, Q = 0.01 * rng.standard_normal((50, 2)), rng.standard_normal(50), [[0, 0], [40, 3]]
    expected = scipy.special.softmax(-cdist(Q, X, "sqeuclidean"), axis=1) @ y
    np.testing.assert_allclose(nbk.fit_nadaraya_watson(X, y, nbk.RBF(1)).predict(Q), expected)
    with pytest.warns(RuntimeWarning, match="no weight to 1 rows of X, first to row 1"):
        values = nbk.fit_nadaraya_watson(X, y, nbk.Wendland(1.0)).predict(Q)
    assert np.isnan(values).tolist() == [False, True]
    with pytest.raises(ValueError, match="negative"):
        nbk.fit_nadaraya_watson(X, y, nbk.Linear())


def harmonic(W, y):
    free, F = y < 0, np.eye(y.max() + 1)[y]
    L = np.diag(W.sum(1)) - W
    F[free] = np.linalg.solve(L[free][:, free], W[free][:, ~free] @ F[~free])
    return F


def test_propagation_is_scikit_learns(rng):
    X, y = rng.standard_normal((120, 2)), np.r_[np.arange(30) % 3, np.full(90, -1)]
    theirs = LabelPropagation(gamma=1, tol=1e-12, max_iter=10**5).fit(X, y)
    for kernel, data in (nbk.RBF(1), X), (nbk.Precomputed(), rbf(X, X, 1)):
        ours = nbk.fit_label_propagation(data, y, kernel)
        np.testing.assert_allclose(ours.probabilities, theirs.label_distributions_, atol=1e-6)
        assert np.array_equal(ours.labels, theirs.transduction_)


def test_two_labels_spread_round_two_rings():
    X, ring = rings(900)
    y = np.where(np.arange(900) < 2, ring, -1)
    A = kneighbors_graph(X, 12).toarray()
    for W, k in (rbf(X, X, 2) - np.eye(900), None), (A + A.T, 12):
        result = nbk.fit_label_propagation(X, y, nbk.RBF(2), n_neighbors=k)
        np.testing.assert_allclose(result.probabilities, harmonic(W, y), atol=1e-5)
        assert np.array_equal(result.labels, ring)


@pytest.mark.parametrize("marker", [None, np.nan, pd.NA, "?"])
@pytest.mark.parametrize("n_neighbors", [None, 1])
def test_rows_that_no_label_reaches_stay_unlabelled(marker, n_neighbors):
    X, y = [[0], [1], [50], [51], [200], [201]], ["a", marker, "b", marker, marker, marker]
    with pytest.warns(RuntimeWarning, match="No label is found for 2 rows of X, first row 4"):
        result = nbk.fit_label_propagation(
            X, y, nbk.RBF(1), unlabeled=marker, n_neighbors=n_neighbors
        )
    assert result.labels[:4].tolist() == list("aabb")
    assert result.indices.tolist() == [0, 0, 1, 1, -1, -1]


def test_an_outlier_of_tiny_degree_takes_its_neighbours_label():
    result = nbk.fit_label_propagation([[0], [1], [5], [6], [26]], [0, -1, 1, -1, -1], nbk.RBF(1))
    assert result.labels.tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("y", "kernel", "message"),
    [
        ([-1, -1, -1], nbk.RBF(), "no labelled row"),
        ([1, -1, 1], nbk.RBF(), "only one class"),
        ([0, 1], nbk.RBF(), "each of 3 rows"),
        ([0, 1, np.nan], nbk.RBF(), "NaN or an infinity in row 2"),
        ([0, 1, -1], nbk.Linear(), "negative value"),
    ],
)
def test_bad_labels_and_weights(y, kernel, message):
    with pytest.raises(ValueError, match=message):
        nbk.fit_label_propagation([[-1], [1], [2]], y, kernel)


@pytest.mark.parametrize("gamma", [10, 40, 100])
def test_weakly_attached_groups_get_their_true_chances(gamma):
    X, classes = load_iris(return_X_y=True)
    y = np.where(np.arange(150) % 10 == 0, classes, -1)
    walk = rbf(X, X, gamma) * (1 - np.eye(150))
    walk[y >= 0] = np.eye(150)[y >= 0]
    for _ in range(900):  # 2^900 steps. Squaring only adds, so tiny weights keep their digits.
        walk /= walk.sum(1, keepdims=True)
        walk = walk @ walk
    result = nbk.fit_label_propagation(X, y, nbk.RBF(gamma))
    np.testing.assert_allclose(result.probabilities, walk @ np.eye(4)[y, :3], atol=1e-3)


def test_a_negative_weight_at_a_query_is_refused():
    with pytest.raises(ValueError, match="negative"):
        nbk.fit_nadaraya_watson(np.eye(2), [0, 1], nbk.Linear()).predict([[2, -1.9]])
