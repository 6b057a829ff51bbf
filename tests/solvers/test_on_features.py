import pickle
import tracemalloc

import numba
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import nbkernels as nbk
from nbkernels.solvers.nystrom_ridge import solve_nystrom_ridge
from tests import reference
from tests.reference import rbf

KERNEL = nbk.RBF(0.5)


def problem(n):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, 3))
    return X, np.c_[np.sin(2 * X[:, 0]), 100 + X[:, 1]] + 0.1 * rng.standard_normal((n, 2))


def subset_of_regressors(X, y, centres, lam, intercept, weights):
    """Predictions, by scikit-learn's ridge on explicit Nystrom features."""
    values, vectors = np.linalg.eigh(rbf(centres, centres, 0.5))
    Z = rbf(X, centres, 0.5) @ (vectors / np.sqrt(values))
    return Ridge(lam, fit_intercept=intercept).fit(Z, y, weights).predict(Z)


@given(
    st.sampled_from([2, 90, 4097, 30_000]),
    st.integers(1, 70),
    st.booleans(),
    st.sampled_from([1e-3, 10.0]),
)
def test_nystrom_ridge_is_the_subset_of_regressors(n, m, intercept, lam):
    (X, y), weights = problem(n), (1 + np.arange(n)) % 3
    options = {"fit_intercept": intercept, "sample_weight": weights, "tol": 1e-10}
    model = nbk.fit_nystrom_ridge(X, y, KERNEL, lam=lam, n_centers=m, **options)
    expected = subset_of_regressors(X, y, model.centers, lam, intercept, weights)
    np.testing.assert_allclose(model.predict(X), expected, atol=2e-5)


@pytest.mark.parametrize("form", ["float32", "sparse", "stored", "serial"])
def test_every_route_gives_the_same_model(form):
    X, y = problem(30_000)
    usual = nbk.fit_nystrom_ridge(X, y, KERNEL, lam=1, n_centers=100)
    data = {"float32": np.float32(X), "sparse": scipy.sparse.csr_array(X)}.get(form, X)
    options = {"store": form == "stored", "parallel": form != "serial"}
    model = nbk.fit_nystrom_ridge(data, y, KERNEL, lam=1, n_centers=100, **options)
    assert 0 < model.report.iterations < 15
    np.testing.assert_allclose(
        model.predict(X), usual.predict(X), atol=1e-5 if form == "serial" else 2e-3
    )


@pytest.mark.parametrize("noise", [1.0, 0.0])
def test_a_large_fit_stops_when_its_predictions_have_settled(noise, rng):
    n, m = 140_000, 480
    X = rng.standard_normal((n, 6))
    y = 50 + np.sin(X[:, 0]) + noise * rng.standard_normal(n)
    options = {"lam": 0.1, "centers": X[:m], "sample_weight": np.full(n, 2.0)}
    model = nbk.fit_nystrom_ridge(X, y, nbk.RBF(0.1), **options)
    strict = nbk.fit_nystrom_ridge(X, y, nbk.RBF(0.1), tol=9e-7, **options)
    assert model.report.converged
    assert model.report.residual <= 1e-6
    assert model.report.iterations < strict.report.iterations or noise == 0

    # By the normal equations, with the intercept as one more feature.
    matrix = scipy.linalg.block_diag(0.05 * rbf(X[:m], X[:m], 0.1), 0.0)
    rhs = np.zeros(m + 1)
    for part in np.array_split(np.arange(n), 20):
        Z = np.c_[rbf(X[part], X[:m], 0.1), np.ones(len(part))]
        matrix += Z.T @ Z
        rhs += Z.T @ (y[part] - 50)
    exact = np.linalg.solve(matrix, rhs)
    error = np.r_[model.coef, model.intercept - 50] - exact
    assert error @ matrix @ error < 1e-6 * (np.sum((y - 50) ** 2) - exact @ rhs)


def test_with_every_row_a_centre_it_is_exact_ridge_even_if_rows_repeat():
    X, y = (np.tile(part, (2, 1)) for part in problem(100))
    coef, b = reference.ridge(rbf(X, X, 0.5), y, 0.1)
    model = nbk.fit_nystrom_ridge(X, y, KERNEL, lam=0.1, n_centers=500)
    np.testing.assert_allclose(model.predict(X), rbf(X, X, 0.5) @ coef + b, atol=1e-6)


def test_the_intercept_is_not_penalised():
    X = np.array([[10.0], [11], [12]])
    model = nbk.fit_nystrom_ridge(X, X[:, 0] + 1000, nbk.Linear(), lam=1e-8, n_centers=3)
    assert model.predict_one([13]) == pytest.approx(1013, abs=0.01)


def test_stopping_short_and_refusals():
    X, y = problem(30_000)
    with pytest.warns(nbk.ConvergenceWarning, match="iteration limit"):
        nbk.fit_nystrom_ridge(X, y, KERNEL, lam=1, n_centers=100, max_iter=1)
    with pytest.raises(MemoryError, match="The preconditioner needs"):
        nbk.fit_nystrom_ridge(X, y, KERNEL, lam=1, n_centers=20_000, memory_budget=1e9)
    with pytest.raises(MemoryError, match="Storing the features needs"):
        nbk.fit_feature_ridge(
            X, y, nbk.fit_jl(X, n_components=3), lam=1, store=True, memory_budget=1e5
        )
    with pytest.raises(TypeError, match="features must be a map"):
        nbk.fit_feature_ridge(X, y, KERNEL, lam=1)


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_nystrom_ridge_in_compiled_code():
    X, y = problem(30_000)
    fit = numba.njit(lambda X, y, kernel: solve_nystrom_ridge(X, y, kernel, X[:40], 1.0))(
        X, y, KERNEL
    )
    expected = subset_of_regressors(X, y, X[:40], 1.0, True, None)
    np.testing.assert_allclose(rbf(X, X[:40], 0.5) @ fit.coef + fit.intercept, expected, atol=1e-3)


@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize("kind", ["sinks", "nystrom", "polynomial"])
def test_ridge_on_any_map(kind, store):
    X, y = problem(30_000)
    features = {
        "sinks": lambda: nbk.fit_kitchen_sinks(X, KERNEL, n_features=80),
        "nystrom": lambda: nbk.fit_nystrom(X, KERNEL, n_centers=50),
        "polynomial": lambda: nbk.fit_exact_features(X, nbk.Polynomial(3)),
    }[kind]()
    model = pickle.loads(
        pickle.dumps(nbk.fit_feature_ridge(X, y, features, lam=1, store=store, tol=1e-10))
    )
    Z = features.transform(X)
    expected = Ridge(1).fit(Z, y).predict(Z)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_one(X[0]), expected[0], atol=1e-5)


@pytest.mark.parametrize(
    "fit", [nbk.fit_linear_sdca, nbk.fit_sag, nbk.fit_linear_sgd, nbk.fit_coordinate_descent]
)
def test_linear_solvers_on_a_map_are_those_on_its_features(fit):
    X, y = reference.two_classes(9000)
    features, options = (
        nbk.fit_kitchen_sinks(X, KERNEL, n_features=256),
        {"loss": "logistic", "lam": 50},
    )
    Z, recomputed = (
        features.transform(X),
        {} if fit is nbk.fit_coordinate_descent else {"store": False},
    )
    model = fit(X, y, features=features, **recomputed, **options)
    np.testing.assert_allclose(
        model.decision_function(X), fit(Z, y, **options).decision_function(Z), atol=1e-8
    )


def test_a_memory_map_larger_than_the_budget(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (100_000, 40))
    X[:] = np.random.default_rng(0).standard_normal(X.shape)
    y, features = X[:, 0].copy(), nbk.fit_kitchen_sinks(X, nbk.RBF(0.002), n_features=128)
    nbk.fit_feature_ridge(X, y, features, lam=1, memory_budget=2e7)  # Compiling allocates too.
    tracemalloc.start()
    model = nbk.fit_feature_ridge(X, y, features, lam=1, memory_budget=2e7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7 < X.nbytes
    assert np.std(model.predict(X) - y) < 0.1


def test_nystrom_ridge_solves_a_problem_with_an_unscaled_column(rng):
    X = rng.standard_normal((20_000, 4)) * [1, 1, 1, 500] + [0, 0, 0, 2000]
    y = X[:, 0] + X[:, 1] * X[:, 2] + X[:, 3] / 500
    model = nbk.fit_nystrom_ridge(X, y, nbk.Polynomial(2, 1.0, 1.0), lam=0.1, n_centers=100)
    assert np.std(model.predict(X) - y) < 0.01


@pytest.mark.parametrize("rule", ["cholesky", "greedy", "farthest"])
def test_the_choice_of_centres_keeps_to_the_budget(rule, rng):
    X = rng.standard_normal((20_000, 4))
    options = {"lam": 0.1, "n_centers": 200, "centers": rule, "memory_budget": 2e7}
    nbk.fit_nystrom_ridge(X, X[:, 0], nbk.RBF(0.3), **options)  # Compiling takes memory too.
    tracemalloc.start()
    nbk.fit_nystrom_ridge(X, X[:, 0], nbk.RBF(0.3), **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7
