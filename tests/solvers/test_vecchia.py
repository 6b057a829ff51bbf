import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern

import nbkernels as nbk
from nbkernels import pairwise, solvers
from nbkernels._inputs import as_rows
from nbkernels._iteration import new_control
from nbkernels.neighbors.predecessors import nearest_predecessors, next_level
from nbkernels.solvers.ridge import solve_ridge
from tests import reference

ROUGH = nbk.Matern(0.5, 0.3)


def square(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2))
    return X, np.sin(9 * X[:, 0]) * X[:, 1] + 0.05 * rng.standard_normal(n)


def dense_factor(kernel, X, scales, lam, m, parallel=True):
    rows = as_rows(X, "X")
    K = pairwise.as_gram(kernel, rows, parallel)
    A = solvers.Covariance(K.exact, scales, scales**2 * K.diagonal() + lam)
    metric = pairwise.ranking_metric(kernel, rows, np.float64)
    U = solvers.vecchia_factor(A, metric, rows, m, new_control(parallel=parallel))
    dense = np.zeros((len(X), len(X)))
    np.add.at(dense, (np.arange(len(X))[:, None], U.columns), U.values)
    return dense


@pytest.fixture
def factors_made(monkeypatch):
    """Records each sparse factor that a fit makes."""
    calls = []
    original = solvers.vecchia_factor
    monkeypatch.setattr(solvers, "vecchia_factor", lambda *a: calls.append(a) or original(*a))
    return calls


def test_predecessors_are_the_nearest_earlier_points():
    X, _ = square(2500)
    X[::5] = X[:20].repeat(25, axis=0)
    rows = as_rows(X, "X")
    metric = pairwise.ranking_metric(ROUGH, rows, np.float64)
    distances = cdist(X, X)
    done = 0
    while done < len(X):
        index, level = next_level(metric, rows, done, True)
        for i, found in zip(level, nearest_predecessors(index, rows, level, 7, True), strict=True):
            earlier = np.unique(found[found >= 0])
            assert (earlier < i).all()
            assert sorted(distances[i, earlier]) == sorted(distances[i, :i])[:7]
        done += len(level)


@given(st.integers(1, 60), st.integers(1, 12), st.integers(0, 99))
def test_each_row_is_a_standardised_prediction_error(n, m, seed):
    X, _ = square(n, seed)
    X[-1] = X[0]
    scales = np.random.default_rng(seed).uniform(0.5, 2, n)
    A = scales[:, None] * Matern(0.3, nu=0.5)(X) * scales + 0.01 * np.eye(n)
    U = dense_factor(ROUGH, X, scales, 0.01, m)
    covariances = U @ A
    np.testing.assert_allclose((covariances * U).sum(axis=1), 1)
    is_pivot = (U != 0) & ~np.eye(n, dtype=bool)
    assert is_pivot.sum(axis=1).max() <= m
    np.testing.assert_allclose(covariances[is_pivot], 0, atol=1e-9)
    assert np.linalg.matrix_rank(U) == n


def test_the_factor_nearly_inverts_a_rough_kernel_on_any_number_of_threads():
    X, _ = square(1200)
    U = dense_factor(ROUGH, X, np.ones(len(X)), 1e-4, 32)
    eigenvalues = np.linalg.eigvalsh(U @ (Matern(0.3, nu=0.5)(X) + 1e-4 * np.eye(len(X))) @ U.T)
    assert eigenvalues[-1] / eigenvalues[0] < 1.5
    np.testing.assert_array_equal(U, dense_factor(ROUGH, X, np.ones(len(X)), 1e-4, 32, False))


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_on_a_rough_map_takes_few_iterations(intercept, factors_made):
    X, y = square(4000)
    X[:200] = X[200:400]
    y = np.column_stack([y, 5 + X[:, 0]])
    weights = np.arange(len(X)) % 5.0
    model = nbk.fit_ridge(X, y, ROUGH, lam=1e-3, fit_intercept=intercept, sample_weight=weights)
    assert len(factors_made) == 1
    assert model.report.converged
    assert model.report.iterations < 15
    K = Matern(0.3, nu=0.5)(X)
    coef, b = reference.ridge(K, y, 1e-3, intercept, weights)
    np.testing.assert_allclose(model.predict(X), K @ coef + b, atol=1e-3)


def test_a_smooth_kernel_in_many_columns_keeps_the_low_rank_factor(rng, factors_made):
    X = rng.standard_normal((4000, 8))
    assert nbk.fit_ridge(X, np.sin(X[:, 0]), nbk.RBF(0.05), lam=0.01).report.converged
    assert not factors_made


def test_a_callback_stops_the_sparse_factor(factors_made):
    X, y = square(4000)
    with pytest.warns(nbk.ConvergenceWarning):
        model = nbk.fit_ridge(X, y, ROUGH, lam=1e-3, callback=lambda _: bool(factors_made))
    assert model.report.reason == "callback"
    assert np.isfinite(model.coef).all()


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_it_runs_as_machine_code():
    X, y = square(4000)
    fit = numba.njit(lambda X, y, kernel: solve_ridge(X, y, kernel, 1e-3))(X, y, ROUGH)
    assert fit.converged
    assert fit.report.iterations < 15
    residual = Matern(0.3, nu=0.5)(X) @ fit.coef + 1e-3 * fit.coef + fit.intercept - y
    assert np.linalg.norm(residual) < 2e-6 * np.linalg.norm(y)
