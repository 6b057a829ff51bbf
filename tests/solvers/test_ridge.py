import dataclasses
import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from sklearn.kernel_ridge import KernelRidge

import nbkernels as nbk
from tests import reference
from tests.reference import FLOATS, MIXED, points, rbf

pytestmark = pytest.mark.usefixtures("both_paths")

METHODS = ["cholesky", "cg"]


def test_it_equals_scikit_learn_on_real_data():
    X, y = load_diabetes(return_X_y=True)
    weights = 1 + np.arange(400) % 3
    theirs = KernelRidge(alpha=0.1, kernel="rbf", gamma=5).fit(X[:400], y[:400], weights)
    ours = nbk.fit_ridge(
        X[:400], y[:400], nbk.RBF(5), lam=0.1, fit_intercept=False, sample_weight=weights
    )
    np.testing.assert_allclose(ours.predict(X[400:]), theirs.predict(X[400:]), rtol=1e-9)


@given(
    n=st.integers(1, 250),
    targets=st.sampled_from([(), (1,), (3,)]),
    lam=st.sampled_from([1e-4, 0.1, 30.0]),
    intercept=st.booleans(),
    weighted=st.booleans(),
    method=st.sampled_from(METHODS),
    store=st.sampled_from([None, True, False]),
)
def test_it_minimises_the_objective(n, targets, lam, intercept, weighted, method, store):
    rng = np.random.default_rng(n)
    X, y = rng.standard_normal((n, 3)), 5 + rng.standard_normal((n, *targets))
    weights = np.r_[1.0, rng.integers(4, size=n - 1)] if weighted else None
    options = {
        "fit_intercept": intercept,
        "sample_weight": weights,
        "method": method,
        "store": store,
    }
    model = nbk.fit_ridge(X, y, nbk.RBF(0.4), lam=lam, tol=1e-9, **options)
    coef, b = reference.ridge(rbf(X, X, 0.4), y, lam, intercept, weights)
    assert (model.report.converged, model.report.method) == (True, method)
    assert model.coef.shape == y.shape
    np.testing.assert_allclose(model.coef, coef, atol=1e-7 / lam)
    np.testing.assert_allclose(model.predict(X + 0.1), rbf(X + 0.1, X, 0.4) @ coef + b, atol=1e-5)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_large_problem_reaches_its_true_residual(dtype, offset, rng):
    X = (rng.standard_normal((4000, 6)) + offset).astype(dtype)
    y = np.sin(X[:, 0] - offset) + 0.1 * rng.standard_normal(4000)
    model = nbk.fit_ridge(X, y, nbk.RBF(0.3), lam=0.02)
    residual = y - rbf(X, X, 0.3) @ model.coef - 0.02 * model.coef - model.intercept
    assert model.report.method == "cg"
    assert 1 < model.report.iterations < 60
    assert np.linalg.norm(residual) / np.linalg.norm(y - y.mean()) == pytest.approx(
        model.report.residual, rel=0.01
    )
    assert model.report.residual <= 1e-6
    assert model.predict(X[:5]).dtype == y.dtype


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_mixed_kernel_dense_sparse_and_on_one_point(form, method, rng):
    X, new, y = points(rng, 600), points(rng, 9), rng.standard_normal((600, 2))
    coef, b = reference.ridge(reference.mixed(X, X), y, 0.5)
    expected = reference.mixed(new, X) @ coef + b
    model = nbk.fit_ridge(form(X), y, MIXED, lam=0.5, tol=1e-10, method=method)
    for predictions in model.predict(new), model.predict(scipy.sparse.csr_array(new)):
        np.testing.assert_allclose(predictions, expected, atol=1e-7)
    np.testing.assert_allclose([model.predict_one(x) for x in new], expected, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_precomputed(method, dtype, rng):
    X, y = rng.standard_normal((200, 3)), rng.standard_normal(200)
    K = rbf(X, X, 0.5).astype(dtype)
    before = K.copy()
    model = nbk.fit_ridge(K, y, nbk.Precomputed(), lam=0.1, method=method)
    coef, b = reference.ridge(np.float64(K), y, 0.1)
    np.testing.assert_allclose(model.predict(K[:9]), K[:9] @ coef + b, atol=1e-4)
    assert model.predict_one(K[3]) == pytest.approx(K[3] @ coef + b, abs=1e-4)
    assert np.array_equal(K, before)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("K", [[[0, 1], [1, 0]], np.eye(4) * 1.9 - 0.9])
def test_an_indefinite_precomputed_matrix_is_refused(K, method):
    with pytest.raises(ValueError, match="not positive semi-definite"):
        nbk.fit_ridge(
            K, np.arange(len(K)), nbk.Precomputed(), lam=0.1, fit_intercept=False, method=method
        )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("lam", [1e-6, 1e-12, 0])
def test_the_intercept_is_not_penalised(method, lam):
    X = np.array([[10.0], [11.0], [12.0]])
    model = nbk.fit_ridge(X, X[:, 0] + 1000, nbk.Linear(), lam=lam, method=method)
    assert model.predict_one([13]) == pytest.approx(1013, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_tiny_lam_is_solved_accurately(method, dtype):
    X = np.linspace(0, 6, 150, dtype=dtype)[:, None]
    model = nbk.fit_ridge(X, np.sin(np.float64(X[:, 0])), nbk.RBF(1), lam=1e-12, method=method)
    between = X[1:] - dtype(0.02)
    np.testing.assert_allclose(model.predict(between), np.sin(between[:, 0]), atol=3e-5)


@pytest.mark.parametrize("method", METHODS)
def test_badly_scaled_columns_are_solved_or_flagged(method):
    X, y = [[3, 2e5], [4, 2e5]], [1, -1]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = nbk.fit_ridge(X, y, nbk.Polynomial(2), lam=1, method=method)
    if model.report.converged:
        np.testing.assert_allclose(model.predict(X), y, atol=1e-4)
    else:
        assert "scale the columns" in str(caught[0].message)


@pytest.mark.parametrize("method", METHODS)
def test_degenerate_data(method):
    options = {"lam": 0.1, "method": method}
    assert nbk.fit_ridge([[1, 2]], [7], nbk.RBF(), **options).predict_one([5, 5]) == pytest.approx(
        7
    )
    same_rows = nbk.fit_ridge(np.ones((4, 2)), [1, 2, 3, 6], nbk.RBF(), **options)
    assert same_rows.predict_one([1, 1]) == pytest.approx(3)
    assert same_rows.predict(np.empty((0, 2))).shape == (0,)
    zero_kernel = nbk.fit_ridge(np.zeros((3, 1)), [1, 2, 6], nbk.Linear(), **options)
    assert zero_kernel.predict_one([4]) == pytest.approx(3)
    for n in 3, 7, 50:
        constant_y = nbk.fit_ridge(np.arange(n)[:, None], np.full(n, 0.1), nbk.RBF(), **options)
        assert constant_y.predict_one([0.5]) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.empty((0, 2)), "y": []}, "X has no rows"),
        ({"y": [1, 2]}, "y has 2 rows, where 3 are needed"),
        ({"y": np.empty((3, 0))}, "y has no columns"),
        ({"lam": -1}, "lam must not be negative"),
        ({"tol": np.nan}, "tol must be finite"),
        ({"sample_weight": [1, -1, 1]}, "sample_weight is negative in row 1"),
        ({"sample_weight": [0, 0, 0]}, "sample_weight is zero in every row"),
        ({"sample_weight": [1e308] * 3}, "overflows"),
        ({"method": "qr"}, "method must be"),
        ({"device": "tpu"}, "device must be"),
        ({"time_limit": 0}, "time_limit must be positive"),
        ({"kernel": nbk.Precomputed()}, "X must be a square matrix"),
        ({"kernel": nbk.Polynomial(400), "X": np.full((3, 2), 9.0)}, "row 0 of X is not finite"),
    ],
)
def test_bad_input(change, message):
    arguments = {"X": np.ones((3, 2)), "y": [1, 2, 3], "kernel": nbk.RBF(), "lam": 1}
    with pytest.raises(ValueError, match=message):
        nbk.fit_ridge(**{**arguments, **change})


def test_a_model_checks_its_input_and_its_parts():
    model = nbk.fit_ridge(np.eye(3), [1, 2, 3], nbk.RBF(), lam=1)
    with pytest.raises(ValueError, match="X has 2 columns, and the model was fitted for 3"):
        model.predict(np.eye(2))
    with pytest.raises(ValueError, match=r"x must have the shape \(3,\)"):
        model.predict_one([1, 2])
    with pytest.raises(ValueError, match="coef needs a row for each"):
        dataclasses.replace(model, coef=np.ones(2)).predict(np.eye(3))


def test_the_memory_budget_decides_and_refuses(rng):
    X, y = rng.standard_normal((1000, 2)), rng.standard_normal(1000)

    def fit(**options):
        return nbk.fit_ridge(X, y, nbk.RBF(), lam=1, **options).report

    assert fit().method == "cholesky"
    assert fit(memory_budget=1e6).method == "cg"
    assert fit(memory_budget=2e5).iterations > fit(memory_budget=1e6).iterations
    for options, size in ({"method": "cholesky"}, "0.008"), ({"store": True}, "0.004"):
        with pytest.raises(MemoryError, match=f"needs {size} GB"):
            fit(memory_budget=1e6, **options)


def test_a_model_owns_its_data_and_pickles_without_what_is_derived(rng):
    X, y = rng.standard_normal((50, 2)), rng.standard_normal(50)
    new = X.copy()
    model = nbk.fit_ridge(X, y, nbk.RBF() + nbk.Linear(), lam=1)
    expected = model.predict(new)
    X[:] = 0
    stored = pickle.dumps(model)
    assert b"_compile" not in stored
    assert np.array_equal(pickle.loads(stored).predict(new), expected)


@pytest.mark.parametrize("method", METHODS)
def test_a_kernel_lost_in_rounding_stalls_early(method, rng):
    X = rng.standard_normal((400, 3))
    with pytest.warns(nbk.ConvergenceWarning, match="stalled.*scale the columns"):
        report = nbk.fit_ridge(X + 1e6, X[:, 0] ** 2, nbk.Linear(), lam=0.01, method=method).report
    assert report.iterations < 500
    assert report.residual <= 1
