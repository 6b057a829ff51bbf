"""SMO by pools, on problems made small by lowering the sizes at which pools begin."""

import importlib

import numpy as np
import pytest
from sklearn.svm import SVC, SVR

import nbkernels as nbk
from tests.reference import rbf, two_classes

smo = importlib.import_module("nbkernels.solvers.smo")
KERNEL = nbk.RBF(0.5)


@pytest.fixture(autouse=True)
def pools(monkeypatch):
    """The size of each pool that was solved."""
    sizes = []
    solve = smo._solve_pool
    monkeypatch.setattr(smo, "_POOLED_FROM", 1000)
    monkeypatch.setattr(smo, "_LEAST_POOL", 300)
    monkeypatch.setattr(smo, "_solve_pool", lambda *a: sizes.append(len(a[0].c)) or solve(*a))
    return sizes


def violation(X, y, model, C, intercept):
    """LIBSVM's stopping rule, from a naive float64 Gram matrix."""
    c = np.zeros(len(X))
    c[model.support] = model.coef
    slope = y - rbf(X, model.centers, 0.5) @ model.coef
    rise = slope[c < np.where(y > 0, C, 0)].max()
    fall = (-slope)[c > np.where(y > 0, 0, -C)].max()
    return rise + fall if intercept else max(rise, fall)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("lam", "tol"), [(1, 1e-3), (0.01, 1e-3), (1, 1e-9)])
def test_the_reported_violation_is_that_of_every_row(lam, tol, intercept, pools):
    X, y = two_classes(2500)
    model = nbk.fit_sdca(X, y, KERNEL, lam=lam, tol=tol, fit_intercept=intercept)
    assert len(pools) > 2
    assert model.report.converged
    true = violation(X, y, model, 1 / lam, intercept)
    assert true <= tol
    assert model.report.residual == pytest.approx(true, abs=1e-11)


def test_it_equals_libsvm(pools):
    X, y = two_classes(2500)
    model = nbk.fit_sdca(X, y, KERNEL, lam=1, tol=1e-6)
    expected = SVC(gamma=0.5, tol=1e-6).fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)
    target = np.sin(2 * X[:, 0]) + 0.2 * y
    model = nbk.fit_sdca(X, target, KERNEL, loss="epsilon_insensitive", lam=1, tol=1e-6)
    expected = SVR(gamma=0.5, tol=1e-6).fit(X, target).predict(X)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-4)
    assert pools


def test_a_start_at_the_optimum_takes_no_step():
    X, y = two_classes(2500)
    first = nbk.fit_sdca(X, y, KERNEL, lam=1, tol=1e-5)
    assert nbk.fit_sdca(X, y, KERNEL, lam=1, start=first).report.iterations == 0


@pytest.mark.parametrize("options", [{"max_iter": 2}, {"callback": lambda _: True}, {"tol": 1e-18}])
def test_stopping_short_is_reported(options):
    X, y = two_classes(2500)
    with pytest.warns(nbk.ConvergenceWarning):
        model = nbk.fit_sdca(X, y, KERNEL, lam=1, **options)
    assert not model.report.converged
    assert model.report.residual == pytest.approx(violation(X, y, model, 1, True), abs=1e-11)
