import math
from dataclasses import dataclass

import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

import nbkernels as nbk
from nbkernels.solvers.kernel_sgd import solve_kernel_sgd
from tests import reference
from tests.reference import blobs, kernel_primal, rbf, two_classes

KERNEL = nbk.RBF(0.5)


@given(
    st.sampled_from(list(reference.LOSS_VALUES)),
    st.sampled_from([1.0, 5.0, 1e3]),
    st.booleans(),
    st.integers(2, 300),
)
def test_it_nears_the_minimum_untuned_and_its_gap_is_a_bound(loss, lam, intercept, n):
    (X, y), weights = two_classes(n, n), (1 + np.arange(n)) % 3
    options = {"loss": loss, "lam": lam, "fit_intercept": intercept, "sample_weight": weights}
    model = nbk.fit_kernel_sgd(X, y, KERNEL, epochs=30, **options)
    exact = nbk.fit_sdca(X, y, KERNEL, tol=1e-8, **options)
    found, least = (kernel_primal(m, rbf(X, X, 0.5), y, loss, weights) for m in (model, exact))
    assert found < 1.05 * least
    assert found - least <= model.gap + 1e-7
    assert model.report.converged == (model.gap <= 1e-3 * found)
    assert intercept or model.intercept == 0


def test_it_nears_ridge_and_libsvm():
    X, y = two_classes(1500)
    K = rbf(X, X, 0.5)
    coef, b = reference.ridge(K, y, 1)
    ridge = nbk.fit_kernel_sgd(X, y, KERNEL, loss="squared", lam=1, epochs=20)
    assert np.std(ridge.predict(X) - K @ coef - b) < 0.01
    svm = nbk.fit_kernel_sgd(X, y, KERNEL, lam=1)
    assert np.mean(svm.predict(X) == SVC(gamma=0.5).fit(X, y).predict(X)) > 0.985


@pytest.mark.parametrize("form", ["stored", "sparse", "precomputed", "serial"])
def test_one_seed_gives_one_model(form):
    X, y = two_classes(500)
    data = {"sparse": scipy.sparse.csr_array(X), "precomputed": rbf(X, X, 0.5)}.get(form, X)
    kernel = nbk.Precomputed() if form == "precomputed" else KERNEL
    options = {"loss": "logistic", "lam": 1, "epochs": 3}
    model = nbk.fit_kernel_sgd(
        data, y, kernel, store=form == "stored", parallel=form != "serial", **options
    )
    usual, other = (
        nbk.fit_kernel_sgd(X, y, KERNEL, seed=seed, store=False, **options) for seed in (0, 1)
    )
    np.testing.assert_allclose(model.decision_function(data), usual.decision_function(X), atol=1e-4)
    assert abs(other.decision_function(X) - usual.decision_function(X)).max() > 1e-3


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_the_kernel_and_of_y_does_not_matter(scale):
    X, y = two_classes(300)
    usual = nbk.fit_kernel_sgd(X, y, KERNEL, loss="squared", lam=1)
    scaled = nbk.fit_kernel_sgd(X, y / scale, scale * KERNEL, loss="squared", lam=scale)
    np.testing.assert_allclose(scale * scaled.predict(X), usual.predict(X), atol=1e-4)


def test_the_intercept_is_not_penalised():
    X = np.array([[10.0], [11], [12]])
    model = nbk.fit_kernel_sgd(X, X[:, 0] + 1000, nbk.Linear(), loss="squared", lam=1e-6, epochs=50)
    assert model.predict_one([13]) == pytest.approx(1013, abs=0.01)


def test_several_classes():
    X, y = blobs((200, 150, 100))
    model, exact = (
        fit(X, y, KERNEL, loss="logistic", lam=1) for fit in (nbk.fit_kernel_sgd, nbk.fit_sdca)
    )
    np.testing.assert_allclose(model.predict_proba(X), exact.predict_proba(X), atol=0.03)


@pytest.mark.parametrize(
    ("options", "reason"), [({"tol": 1e-9}, "Raise epochs"), ({"time_limit": 1e-9}, "time limit")]
)
def test_stopping_short_is_reported(options, reason):
    with pytest.warns(nbk.ConvergenceWarning, match=reason):
        assert not nbk.fit_kernel_sgd(*two_classes(200), KERNEL, lam=1, **options).report.converged


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"epochs": 0}, ValueError, "epochs must be a whole number of at least 1"),
        ({"y": [1, 1, 1]}, ValueError, "only one class"),
        ({"X": np.diag([1, np.nan, 1])}, ValueError, "X has a NaN or an infinity in row 1"),
        ({"X": 1 - np.eye(3), "kernel": nbk.Precomputed()}, ValueError, "not positive semi-def"),
        ({"store": True, "memory_budget": 10}, MemoryError, "store=True needs"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        nbk.fit_kernel_sgd(**{"X": np.eye(3), "y": [0, 1, 0], "kernel": KERNEL, "lam": 1, **change})


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_in_compiled_code():
    X, y = two_classes(200)
    refit = numba.njit(lambda X, y, kernel, loss: solve_kernel_sgd(X, y, kernel, loss, 1.0).coef)
    coef = solve_kernel_sgd(X, y, KERNEL, nbk.Logistic(), 1.0).coef
    np.testing.assert_allclose(refit(X, y, KERNEL, nbk.Logistic()), coef, atol=1e-6)


@dataclass(frozen=True)
class Quartic(nbk.Squared):
    """Only what SGD calls is right: its curvature has no bound."""

    smoothness = math.inf

    def value(self, y, f):
        return (f - y) ** 4 / 4

    def derivative(self, y, f):
        return (f - y) ** 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_is_an_error():
    X, _ = two_classes(200)
    with pytest.raises(ValueError, match="SGD diverged"):
        nbk.fit_kernel_sgd(X, np.exp(3 * X[:, 0]), KERNEL, loss=Quartic(), lam=1e-3)


def test_a_stored_matrix_and_the_preconditioner_share_the_budget(rng):
    X = rng.standard_normal((400, 5))
    budget = 4 * 400**2 + 20 * 16 * 400  # The float32 matrix, and a preconditioner of rank 20.
    seen = []
    options = {"loss": "squared", "lam": 0.01, "store": True, "memory_budget": budget}
    nbk.fit_kernel_sgd(X, X[:, 0], nbk.RBF(1.0), callback=seen.append, **options)
    assert max(now.step for now in seen if now.stage == "factoring") == 20
