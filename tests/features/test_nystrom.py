import numpy as np
import pytest
from scipy.linalg.lapack import dpstrf
from sklearn.kernel_approximation import Nystroem

import nbkernels as nbk
from nbkernels.features.nystrom import nystrom_features
from tests.reference import rbf

X = np.random.default_rng(0).standard_normal((500, 3))
KERNEL = nbk.RBF(0.5)


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-6), (np.float32, 2e-3)])
def test_it_equals_scikit_learn(dtype, error):
    peer = Nystroem(gamma=0.5, n_components=60, random_state=0).fit(X)
    Z, expected = nystrom_features(dtype(X), KERNEL, dtype(peer.components_)), peer.transform(X)
    np.testing.assert_allclose(Z @ Z.T, expected @ expected.T, atol=error)


def test_greedy_centres_are_lapacks_pivots():
    kernel = KERNEL + 0.1 * nbk.Linear()
    pivots = dpstrf(rbf(X, X, 0.5) + 0.1 * X @ X.T)[1][:250] - 1
    assert np.array_equal(
        nbk.fit_nystrom(X, kernel, n_centers=250, centers="greedy").centers, X[pivots]
    )


def test_each_farthest_centre_is_the_farthest():
    centres = nbk.fit_nystrom(X, nbk.RBF(0.1), n_centers=30, centers="farthest").centers
    for k in range(1, 30):
        assert np.array_equal(centres[k], X[rbf(X, centres[:k], 0.1).max(axis=1).argmin()])


@pytest.mark.parametrize("rule", ["cholesky", "greedy", "farthest"])
def test_a_rule_finds_the_outliers_and_stops_when_nothing_is_left(rule):
    rows = np.vstack([np.zeros((490, 3)), 10 * np.arange(1, 11)[:, None] * np.ones(3)])
    features = nbk.fit_nystrom(rows, KERNEL, n_centers=50, centers=rule)
    assert features.n_features == 11
    assert features.kernel_error(rows) < 1e-8


def test_repeated_centres_and_more_centres_than_rows():
    features = nbk.fit_nystrom(np.tile(X[:20], (3, 1)), KERNEL, n_centers=100)
    assert features.n_features == 60
    assert features.kernel_error(X[:20]) < 1e-8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "n_centers is needed"),
        ({"n_centers": 0}, "n_centers must be a whole number"),
        ({"n_centers": 5, "centers": "kmeans"}, "centers must be a matrix, or uniform"),
        ({"centers": np.eye(2)}, "centers has 2 columns and X has 3"),
        ({"centers": np.eye(3), "n_centers": 2}, "centers has 3 rows, and n_centers is 2"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        nbk.fit_nystrom(X, KERNEL, **options)
