import numpy as np
import pytest
from numba import njit
from sklearn.linear_model import LogisticRegression

import nbkernels as nbk
from nbkernels.solvers.feature_logistic import solve_feature_logistic
from tests.reference import blobs, linear_primal, two_classes

RBF = nbk.RBF(0.5)


@pytest.mark.parametrize(("n", "lam"), [(200, 1.0), (200, 1e-6), (12_000, 1e-3)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("nystrom", [True, False])
def test_the_objective_is_scikit_learns(n, lam, intercept, nystrom, rng):
    (X, y), w = two_classes(n), rng.random(n)
    features = (
        nbk.fit_nystrom(X, RBF, n_centers=40)
        if nystrom
        else nbk.fit_kitchen_sinks(X, RBF, n_features=40)
    )
    ours = nbk.fit_feature_logistic(
        X, y, features, lam=lam, fit_intercept=intercept, sample_weight=w
    )
    Z = features.transform(X)
    theirs = LogisticRegression(
        C=1 / lam, fit_intercept=intercept, solver="newton-cholesky", tol=1e-10
    ).fit(Z, y, w)
    best = w @ np.logaddexp(0, -y * theirs.decision_function(Z)) + lam * (theirs.coef_**2).sum() / 2
    assert linear_primal(ours, Z, y, "logistic", w) == pytest.approx(best, rel=1e-7)
    assert ours.report.iterations < 40


def test_several_classes_and_stopping_short():
    X, y = blobs([40, 50, 60])
    features = nbk.fit_kitchen_sinks(X, RBF, n_features=30)
    model = nbk.fit_feature_logistic(X, y, features, lam=0.1)
    expected = nbk.fit_linear_sdca(X, y, loss="logistic", features=features, lam=0.1, tol=1e-10)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-3)
    with pytest.warns(nbk.ConvergenceWarning):
        nbk.fit_feature_logistic(X, y, features, lam=0.1, max_iter=1)
    with pytest.raises(ValueError, match="lam must be positive"):
        nbk.fit_feature_logistic(X, y, features, lam=0)


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_the_core_compiles():
    X, y = two_classes(90)
    coef = njit(lambda X, y: solve_feature_logistic(X, y, 0.1).coef)(X, y)
    np.testing.assert_allclose(coef, solve_feature_logistic(X, y, 0.1).coef)
