import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp

import nbkernels as nbk
from tests.reference import rbf

KERNEL = nbk.RBF(0.5)


def data(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n + 20, 2))
    return X[:n], np.sin(X[:n, 0]) + 0.1 * rng.standard_normal(n), 1.5 * X[n:]


def kriging_variance(X, new, lam, weights, intercept):
    A, k = rbf(X, X, 0.5) + np.diag(lam / weights), rbf(X, new, 0.5)
    if intercept:
        A = np.block([[A, np.ones((len(X), 1))], [np.ones(len(X)), 0]])
        k = np.vstack([k, np.ones(len(new))])
    return 1 - (k * np.linalg.solve(A, k)).sum(axis=0)


def test_it_is_that_of_a_gaussian_process():
    X, y, new = data(150)
    model = nbk.fit_ridge(X, y, KERNEL, lam=0.01, fit_intercept=False, variance=True)
    process = GaussianProcessRegressor(gp.RBF(1.0), alpha=0.01, optimizer=None).fit(X, y)
    assert model.variance.exact
    expected = process.predict(new, return_std=True)[1] ** 2
    np.testing.assert_allclose(model.predict_variance(new), expected, atol=1e-10)


@given(st.integers(1, 60), st.integers(2, 70), st.booleans(), st.floats(1e-3, 10))
def test_full_rank_is_exact_and_less_is_an_upper_bound(n, rank, intercept, lam):
    (X, y, new), weights = data(n, n), np.random.default_rng(rank).uniform(0.2, 3, n)
    options = {"fit_intercept": intercept, "sample_weight": weights, "variance": rank}
    model = nbk.fit_ridge(X, y, KERNEL, lam=lam, **options)
    found, true = model.predict_variance(new), kriging_variance(X, new, lam, weights, intercept)
    assert model.variance.exact == (rank >= n)
    assert (found >= true - 1e-9).all()
    assert rank < n or (found <= true + 1e-9).all()
    assert model.predict_variance_one(new[0]) == pytest.approx(found[0], abs=1e-9)


def test_a_small_budget_gives_a_close_bound_and_says_so():
    X, y, _ = data(1000)
    model = nbk.fit_ridge(X, y, KERNEL, lam=0.1, variance=True, memory_budget=4e6)
    assert not model.variance.exact
    ratios = model.predict_variance(X[:50]) / kriging_variance(X, X[:50], 0.1, np.ones(1000), True)
    assert 1 - 1e-9 <= ratios.min() <= ratios.max() < 1.05


def test_a_row_without_weight_tells_nothing_and_sparse_rows_agree():
    X, y, new = data(40)
    weights = np.arange(40) % 4
    model = nbk.fit_ridge(
        scipy.sparse.csr_array(X), y, KERNEL, lam=0.1, sample_weight=weights, variance=True
    )
    expected = kriging_variance(X[weights > 0], new, 0.1, weights[weights > 0], True)
    np.testing.assert_allclose(model.predict_variance(new), expected, atol=1e-10)
    assert model.predict_variance_one(new[3]) == pytest.approx(expected[3])


def test_error_bars_cover_draws_from_the_process_in_each_targets_units(rng):
    X = rng.uniform(-4, 4, (1200, 2))
    root = np.linalg.cholesky(rbf(X, X, 0.5) + 0.05 * np.eye(1200))
    y = root @ rng.standard_normal((1200, 2)) * [1, 300] + 1000
    model = nbk.fit_ridge(X[:600], y[:600], KERNEL, lam=0.05, variance=True)
    scores = (model.predict(X[600:]) - y[600:]) / model.error_bars(X[600:])
    np.testing.assert_allclose(scores.std(axis=0), 1, atol=0.12)


def test_a_tiny_lam_on_repeated_rows_stays_between_zero_and_the_prior():
    X, y, new = data(100)
    X[50:], y[50:] = X[:50], y[:50]
    model = nbk.fit_ridge(X, y, KERNEL, lam=0, tol=0.5, fit_intercept=False, variance=True)
    assert 0 <= model.predict_variance(new).min() <= model.predict_variance(new).max() <= 1
    assert model.predict_variance(X).max() < 1e-8


def test_bad_calls_are_refused():
    X, y, new = data(300)
    with pytest.raises(ValueError, match="variance=True"):
        nbk.fit_ridge(X, y, KERNEL, lam=1).predict_variance(new)
    with pytest.raises((TypeError, ValueError), match="variance"):
        nbk.fit_ridge(rbf(X, X, 1), y, nbk.Precomputed(), lam=1, variance=True)
    with pytest.raises(ValueError, match="variance"):
        nbk.fit_ridge(X, y, KERNEL, lam=1, variance=-3)
    with pytest.raises(MemoryError, match="The variance"):
        nbk.fit_ridge(X, y, KERNEL, lam=1, variance=300, memory_budget=1e5)
    with pytest.raises(ValueError, match="X has 1 columns"):
        nbk.fit_ridge(X, y, KERNEL, lam=1, variance=True).error_bars(new[:, :1])


def test_one_row_cannot_tell_the_size_of_errors():
    model = nbk.fit_ridge([[0.0]], [1.0], nbk.RBF(), lam=0.1, variance=np.True_)
    assert np.isposinf(model.error_bars([[0.0], [3.0]])).all()
