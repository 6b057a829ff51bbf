"""A warm start saves work, and does not change where a solver ends."""

import numpy as np
import pytest
import scipy.sparse
from numba import njit

import nbkernels as nbk
from nbkernels.solvers.ridge import solve_ridge
from nbkernels.solvers.sdca import solve_sdca

KERNEL = nbk.RBF(0.5)


@pytest.fixture
def data(rng):
    X = rng.standard_normal((400, 6))
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.standard_normal(400)


def test_ridge(data):
    X, y = data
    options = {"lam": 0.01, "method": "cg", "sample_weight": np.arange(400) % 3}
    cold = nbk.fit_ridge(X, y, KERNEL, tol=1e-8, **options)
    assert cold.report.iterations > 0
    assert nbk.fit_ridge(X, y, KERNEL, start=cold, **options).report.iterations == 0

    fewer = nbk.fit_ridge(X[:390], y[:390], KERNEL, lam=0.01)
    grown = nbk.fit_ridge(X, y, KERNEL, tol=1e-8, start=fewer, **options)
    np.testing.assert_allclose(grown.predict(X), cold.predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="400 rows, and X has only 390"):
        nbk.fit_ridge(X[:390], y[:390], KERNEL, lam=0.01, start=cold)
    with pytest.raises(ValueError, match="start has 2 columns"):
        solve_ridge(X, y, KERNEL, 0.01, start=np.zeros((400, 2)))


def test_kernel_sgd(data):
    X, y = data

    def primal(model):
        coef = np.zeros(len(X))
        coef[model.support] = model.coef
        return nbk.objectives(X, y, KERNEL, nbk.Squared(), coef, 0.1, intercept=model.intercept)[0]

    options = {"loss": "squared", "lam": 0.1}
    best = nbk.fit_sdca(X, y, KERNEL, **options)
    cold = nbk.fit_kernel_sgd(X, y, KERNEL, epochs=1, **options)
    warm = nbk.fit_kernel_sgd(X, y, KERNEL, epochs=1, start=best, **options)
    assert primal(warm) - primal(best) < 0.1 * (primal(cold) - primal(best))


@pytest.mark.parametrize("fit", [nbk.fit_coordinate_descent, nbk.fit_sag, nbk.fit_linear_sdca])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_linear_solvers(data, fit, kind):
    X, y = data
    X = kind(X + X[:, :1] + 1)
    labels = np.digitize(y, [-0.5, 0.5])
    best = fit(X, labels, loss="logistic", lam=0.1, tol=1e-11)
    cold = fit(X, labels, loss="logistic", lam=0.1)
    warm = fit(X, labels, loss="logistic", lam=0.1, start=best)
    assert warm.report.iterations < cold.report.iterations / 3
    np.testing.assert_allclose(warm.coef, best.coef, atol=0.02)
    with pytest.raises(ValueError, match="start has 3 columns"):
        fit(X, y > 0, loss="logistic", lam=0.1, start=best)


@pytest.mark.cold
def test_in_compiled_code(data):
    @njit
    def twice(X, y, signs, kernel):
        cold = nbk.fit_ridge(X, y, kernel, lam=0.01, method="cg", tol=1e-8)
        warm = nbk.fit_ridge(X, y, kernel, lam=0.01, method="cg", start=cold)
        first = solve_sdca(X, signs, kernel, nbk.Hinge(), 0.1, tol=1e-5)
        second = solve_sdca(X, signs, kernel, nbk.Hinge(), 0.1, start=first.coef)
        return warm.report.iterations, first.coef, second.coef

    X, y = data
    iterations, first, second = twice(X, y, np.sign(y), KERNEL)
    assert iterations == 0
    np.testing.assert_allclose(second, first, atol=1e-10)
