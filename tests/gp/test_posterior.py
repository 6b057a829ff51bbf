import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit, prange

import nbkernels as nbk
from nbkernels.gp import final_solve
from tests.gp.dense import Cauchy, Dense, drawn, wavy

SERIES = [
    nbk.LengthScaled(2 * nbk.Matern(1.5), 0.2),
    nbk.Matern(2.5, 0.5) * nbk.DampedCosine(0.3, 2) + nbk.Laplacian(3) + 0.5,
    nbk.DampedCosine(0.4, 1) ** 2,
]
TIMES = np.array([[-0.4], [0.3], [0.31], [0.3], [0.77], [9.0]])


def assert_is_dense(gp, dense, points):
    assert gp.is_exact
    assert gp.log_likelihood == pytest.approx(dense.log_likelihood(), rel=1e-8)
    np.testing.assert_allclose(gp.predict(points), dense.mean(points), atol=1e-8)
    np.testing.assert_allclose(gp.predict_one(points[1]), dense.mean(points)[1], atol=1e-8)
    np.testing.assert_allclose(gp.predict_std(points), dense.std(points), atol=1e-8)
    assert gp.predict_std_one(points[1]) == pytest.approx(dense.std(points)[1])
    np.testing.assert_allclose(gp.predict_covariance(points), dense.covariance(points), atol=1e-8)


@pytest.mark.parametrize("method", ["exact", "state space"])
@given(st.integers(1, 90), st.sampled_from(SERIES), st.booleans(), st.booleans(), st.booleans())
def test_unsorted_and_tied_times(method, n, kernel, intercept, is_uneven, has_columns):
    rng = np.random.default_rng(n)
    X = rng.random((n, 1)).round(2)
    y = 3 + rng.standard_normal((n, 2) if has_columns else n)
    noise = rng.uniform(0.01, 1, n) if is_uneven else 0.1
    gp = nbk.fit_gp(X, y, kernel, noise, False, fit_intercept=intercept, method=method)
    assert_is_dense(gp, Dense(X, y, kernel, noise, intercept), TIMES)


def test_a_long_series_carries_its_state_from_run_to_run(monkeypatch):
    monkeypatch.setattr("nbkernels.gp.state_space._RUN", 64)
    X, y = wavy(600, 1)
    gp = nbk.fit_gp(X, y, SERIES[1], 0.01, learn=False)
    assert_is_dense(gp, Dense(X, y, SERIES[1], 0.01), TIMES)
    np.testing.assert_allclose(gp.predict_std(TIMES, True) ** 2, gp.predict_std(TIMES) ** 2 + 0.01)


@pytest.fixture(params=["vecchia", "blocks"])
def approximate(request, monkeypatch):
    """A model with its variances from the nearest rows, its dense twin, and new points."""
    monkeypatch.setattr(final_solve, "_MOST_FACTORED_ROWS", 0)
    rng = np.random.default_rng(0)
    is_map = request.param == "vecchia"
    scales = [0.1, 300] if is_map else [0.5, 500, 0.5, 0.5, 0.7, 0.7]
    kernel = nbk.LengthScaled(nbk.Matern(1.5) if is_map else nbk.RBF(0.5), scales)
    X = rng.random((2600, len(scales)))
    X[:, 1] *= 1000
    y = drawn(kernel, X, 0.01)[:2500] + 5
    gp = nbk.fit_gp(X[:2500], y, kernel, 0.01, learn=False, method=request.param)
    return gp, Dense(X[:2500], y, kernel, 0.01), X[2500:]


def test_approximate_variances_are_close_to_the_exact_ones(approximate, tmp_path):
    gp, dense, points = approximate
    assert not gp.is_exact
    std = dense.std(points)
    assert np.max(np.abs(gp.predict(points) - dense.mean(points)) / std) < 0.5
    assert np.mean(gp.predict_std(points) / std) == pytest.approx(1, abs=0.08)
    assert gp.predict_std(points + 1e6) == pytest.approx(dense.std(points + 1e6), rel=0.02)
    assert gp.log_likelihood == pytest.approx(dense.log_likelihood(), abs=0.1 * 2500)
    covariance = gp.predict_covariance(points[:9])
    np.testing.assert_allclose(covariance.diagonal(), gp.predict_std(points[:9]) ** 2)
    assert np.linalg.eigvalsh(covariance)[0] > 0
    assert gp.predict_std_one(points[3]) == pytest.approx(gp.predict_std(points)[3])
    nbk.save(gp, tmp_path / "gp.nbk")
    for other in nbk.load(tmp_path / "gp.nbk"), pickle.loads(pickle.dumps(gp)):
        np.testing.assert_array_equal(other.predict(points), gp.predict(points))
        np.testing.assert_array_equal(other.predict_std(points), gp.predict_std(points))


def test_a_series_saves_and_loads(tmp_path):
    gp = nbk.fit_gp(*wavy(600, 1), SERIES[1], 0.01, learn=False)
    nbk.save(gp, tmp_path / "gp.nbk")
    loaded = nbk.load(tmp_path / "gp.nbk")
    np.testing.assert_array_equal(loaded.predict_covariance(TIMES), gp.predict_covariance(TIMES))
    np.testing.assert_array_equal(loaded.predict(TIMES), gp.predict(TIMES))


@pytest.mark.parametrize(
    ("kernel", "noise", "method"),
    [
        (nbk.RBF(20), 1e-6, "exact"),
        (nbk.Matern(1.5, 2.0), 1e-6, "exact"),
        (nbk.Periodic(0.3, 0.7) * nbk.RBF(2) + nbk.Linear(), 0.01, "exact"),
        (Cauchy(0.2), 0.01, "exact"),
        (SERIES[1], 0.01, "state space"),
        (nbk.Matern(0.5), 0.001, "vecchia"),
    ],
)
def test_sample_functions_have_the_posteriors_moments(kernel, noise, method):
    X, _ = wavy(80, 1)
    gp = nbk.fit_gp(X, drawn(kernel, X, noise), kernel, noise, learn=False, method=method)
    points = np.array([[-0.3], [0.2], [0.205], [0.6], [1.2]])
    functions = gp.sample_functions(2000, seed=1)
    std = gp.predict_std(points)
    values = (functions(points) - gp.predict(points)[:, None]) / std[:, None]
    np.testing.assert_allclose(values.mean(axis=1), 0, atol=0.1)
    expected = gp.predict_covariance(points) / np.outer(std, std)
    np.testing.assert_allclose(np.cov(values), expected, atol=0.25)
    np.testing.assert_allclose(functions.predict_one(points[1]), functions(points)[1], atol=1e-7)


def test_the_seed_decides_the_functions():
    X, y = wavy(50)
    gp = nbk.fit_gp(X, y, nbk.RBF(), 0.01, learn=False)
    first = gp.sample_functions(2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(first))(X), first(X))
    assert not np.allclose(gp.sample_functions(2, seed=1)(X), first(X))


# In compiled code


@njit(parallel=True)
def one_at_a_time(gp, function, X):
    out = np.empty((3, len(X)))
    for i in prange(len(X)):
        out[0, i] = gp.predict_one(X[i])
        out[1, i] = gp.predict_std_one(X[i], noise=True)
        out[2, i] = function.predict_one(X[i])
    return out


@njit
def all_at_once(gp, X):
    return (
        gp.predict(X),
        gp.predict_std(X),
        gp.predict_covariance(X),
        gp.sample_functions(2).predict(X),
    )


@pytest.mark.cold
@pytest.mark.parametrize("method", ["exact", "vecchia", "state space"])
def test_predictions_in_compiled_code(method):
    gp = nbk.fit_gp(*wavy(200, 1), nbk.Matern(), method=method)
    function = gp.sample_functions(1)
    expected = gp.predict(TIMES), gp.predict_std(TIMES, noise=True), function(TIMES)[:, 0]
    np.testing.assert_allclose(one_at_a_time(gp, function, TIMES), expected, atol=1e-7)
    for found, wanted in zip(all_at_once(gp, TIMES), all_at_once.py_func(gp, TIMES), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-7)


@njit
def relearn(X, y):
    kernel = 1.0 * nbk.LengthScaled(nbk.Matern(2.5), np.ones(X.shape[1]))
    for n in range(20, len(X) + 1, 20):
        kernel = nbk.fit_gp(X[:n], y[:n], kernel).kernel
    gp = nbk.fit_gp(X, y)
    return kernel, gp, gp.kernel.value(X[0], X[1]), nbk.fit_gp(X, y, Cauchy(1.0), fixed=("tail",))


@pytest.mark.cold
@pytest.mark.parametrize("d", [1, 2])
def test_learning_in_compiled_code(d):
    X, y = wavy(60, d)
    kernel, gp, value, users = relearn(X, y)
    expected = relearn.py_func(X, y)
    np.testing.assert_allclose(nbk.gram(kernel, X), nbk.gram(expected[0], X), rtol=1e-6)
    np.testing.assert_allclose(gp.predict_std(X), expected[1].predict_std(X), rtol=1e-6)
    assert value == pytest.approx(expected[2])
    assert users.kernel.kernel.tail == 1.5


@pytest.mark.cold
def test_a_failure_inside_prange_is_marked():
    @njit(parallel=True)
    def likelihoods(X, targets):
        out = np.empty(len(targets))
        for i in prange(len(targets)):
            gp = nbk.fit_gp(X, targets[i], nbk.RBF())
            out[i] = gp.log_likelihood + gp.predict_std_one(X[0])
        return out

    X, y = wavy(40)
    assert np.isnan(likelihoods(X, np.array([y, y * np.nan, -y]))).tolist() == [False, True, False]
