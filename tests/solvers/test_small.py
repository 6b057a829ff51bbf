"""The shortcuts for small problems, against NumPy and scikit-learn, at every ragged size."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.svm import SVC, SVR
from threadpoolctl import threadpool_info

import nbkernels as nbk
from nbkernels.solvers import small_ridge, small_svm


def rbf(X, Y):
    return np.exp(-0.5 * cdist(X, Y, "sqeuclidean"))


def by_shortcut(X, y, kernel, lam, fit_intercept=True, weights=None, variance=False):
    """The shortcut alone, so that a test cannot pass by way of the general solver."""
    return small_ridge.fit.body(X, y, kernel, lam, fit_intercept, weights, variance, 1e-6, 1000)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("targets", [(), (1,), (9,)])
def test_ridge_solves_the_bordered_system_at_every_size(rng, fit_intercept, targets):
    for n in [*range(1, 70), 127, 256, 301]:
        X = rng.standard_normal((n, 3))
        y = 5 + rng.standard_normal((n, *targets))
        weights = 0.1 + rng.random(n)
        model = by_shortcut(X, y, nbk.RBF(0.5), 0.01, fit_intercept, weights)

        system = np.zeros((n + 1, n + 1))
        system[:n, :n] = rbf(X, X) + np.diag(0.01 / weights)
        system[n, :n] = system[:n, n] = fit_intercept
        system[n, n] = not fit_intercept
        expected = np.linalg.solve(system, np.concatenate([y, np.zeros((1, *targets))]))
        np.testing.assert_allclose(model.coef, expected[:n], rtol=1e-7, atol=1e-8)
        np.testing.assert_allclose(model.intercept, expected[n], rtol=1e-7, atol=1e-8)


@given(st.integers(2, 60), st.booleans(), st.integers(0, 1000))
def test_the_variance_is_that_of_the_general_solver(n, fit_intercept, seed):
    rng = np.random.default_rng(seed)
    X, queries = rng.standard_normal((2, n, 2))
    y = rng.standard_normal((n, 2))
    weights = 0.1 + rng.random(n)
    options = {"lam": 0.1, "fit_intercept": fit_intercept, "sample_weight": weights}
    general = nbk.fit_ridge(X, y, nbk.RBF(), variance=True, memory_budget=1e9, **options)
    small = by_shortcut(X, y, nbk.RBF(), 0.1, fit_intercept, weights, variance=True)
    np.testing.assert_allclose(small.error_bars(queries), general.error_bars(queries), rtol=1e-7)


def test_ridge_declines_what_it_cannot_vouch_for(rng):
    X = rng.standard_normal((30, 2))
    y = rng.standard_normal(30)
    kernel = nbk.RBF()
    assert by_shortcut(X, y, kernel, 0.1) is not None
    assert by_shortcut(X, np.zeros(30), kernel, 0.1) is not None
    assert by_shortcut(np.vstack([X[:15], X[:15]]), y, kernel, 0.0) is None
    assert by_shortcut(X, y[:29], kernel, 0.1) is None
    assert by_shortcut(X, y * 1e170, kernel, 0.1) is None
    assert by_shortcut(X, y, kernel, -0.1) is None
    assert by_shortcut(X, y, kernel, 0.1, weights=np.zeros(30)) is None
    assert by_shortcut(X + 1e9, y, kernel + nbk.Linear(), 0.1) is None
    for bad in np.nan, np.inf:
        assert by_shortcut(np.where(np.eye(30, 2), bad, X), y, kernel, 0.1) is None
        assert by_shortcut(X, np.where(np.arange(30) == 29, bad, y), kernel, 0.1) is None


@pytest.mark.parametrize("sentinel", [None, 0.0, -3e38])
@pytest.mark.parametrize("n", [1, 2, 40])
def test_a_large_offset_costs_no_digits(rng, n, sentinel):
    times = 1.7e15 + rng.permutation(n)[:, None]
    queries = 1.7e15 + np.arange(5.0)[:, None]
    if sentinel is not None and n > 2:
        times[0] = sentinel
    expected = np.exp(-np.abs(queries - times.T) / 3)
    np.testing.assert_allclose(nbk.gram(nbk.Matern(0.5, 3.0), queries, times), expected, atol=1e-13)


@pytest.mark.parametrize("n", [2, 7, 33, 150])
@pytest.mark.parametrize("lam", [1.0, 1e-3])
def test_svms_agree_with_libsvm(rng, n, lam):
    X, queries = rng.standard_normal((2, n, 3))
    y = np.sin(X[:, 0]) + 0.3 * rng.standard_normal(n)
    labels = np.where(y >= np.median(y), 7, 3)
    weights = 0.5 + rng.random(n)
    settings = lam, True, weights, 1e-8, None, 0

    ours = small_svm.fit.body(X, labels, nbk.RBF(0.5), "hinge", *settings)
    theirs = SVC(C=1 / lam, gamma=0.5, tol=1e-8).fit(X, labels, weights)
    assert list(ours.classes) == [3, 7]
    expected = theirs.decision_function(queries)
    np.testing.assert_allclose(ours.decision_function(queries), expected, atol=2e-3)

    ours = small_svm.fit.body(X, y, nbk.RBF(0.5), nbk.EpsilonInsensitive(0.1), *settings)
    theirs = SVR(C=1 / lam, gamma=0.5, tol=1e-8).fit(X, y, weights)
    np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries), atol=2e-2)


def test_blas_has_one_thread_meanwhile_unless_parallel(rng):
    def blas_threads():
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    before = blas_threads()
    X = rng.standard_normal((50, 2))
    for parallel, expected in (False, 1), (True, before):
        seen = set()
        options = {"parallel": parallel, "callback": lambda _, seen=seen: seen.add(blas_threads())}
        nbk.fit_ridge(X, X[:, 0], nbk.RBF(), lam=0.1, method="cg", **options)
        assert seen == {expected}
        assert blas_threads() == before
