import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.preprocessing import scale

import nbkernels as nbk
from nbkernels import sklearn as ours
from tests.reference import two_classes

RBF = nbk.RBF(0.3)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(
    ("name", "load", "options"),
    [
        ("OneClassSVM", load_breast_cancer, {"nu": 0.1}),
        ("NuSVC", load_breast_cancer, {"nu": 0.2}),
        ("NuSVC", load_wine, {"nu": 0.3, "decision_function_shape": "ovo"}),
        ("NuSVR", load_diabetes, {"nu": 0.3, "C": 10}),
        ("NuSVR", load_diabetes, {"nu": 1.0, "C": 10}),
    ],
)
def test_the_estimators_agree_with_libsvm(name, load, options, kernel, rng):
    X, y = load(return_X_y=True)
    X = scale(X) + 1
    weights = rng.uniform(0.5, 2, len(y))
    found, expected = (
        getattr(module, name)(kernel=kernel, tol=1e-7, **options).fit(X, y, weights)
        for module in (ours, svm)
    )
    method = "predict" if name == "NuSVR" else "decision_function"
    scores = getattr(expected, method)(X)
    assert getattr(found, method)(X) == pytest.approx(scores, abs=1e-3 * np.ptp(scores))
    assert found.n_support_ == pytest.approx(expected.n_support_, abs=2)


@pytest.mark.parametrize("n", [3000, 13_000])  # Working sets; and pools too.
def test_nu_is_the_share_of_support_vectors(n, rng):
    X = rng.standard_normal((n, 3))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.standard_normal(n)
    signs = np.sign(y)
    novelty = nbk.fit_one_class_svm(X, RBF, nu=0.4)
    classifier = nbk.fit_nu_svc(X, signs, RBF, nu=0.4)
    regressor = nbk.fit_nu_svr(X, y, RBF, nu=0.4, lam=1)
    excesses = [
        -novelty.decision_function(X),
        1 - signs * classifier.decision_function(X),
        np.abs(y - regressor.predict(X)) - regressor.loss.epsilon,
    ]
    for model, excess in zip((novelty, classifier, regressor), excesses, strict=True):
        assert model.report.converged
        assert np.mean(excess > 1e-3) <= 0.4 <= len(model.support) / n < 0.43
        assert excess[model.support].min() > -1e-3


@given(st.integers(0, 99), st.floats(0.05, 1), st.sampled_from([0.001, 0.1, 10]))
def test_nu_svr_is_the_svr_of_the_tube_that_it_finds(seed, nu, lam):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((31, 4))
    y = X[:, 0] + rng.standard_normal(31)
    model = nbk.fit_nu_svr(X, y, RBF, nu=nu, lam=lam, tol=1e-8)
    plain = nbk.fit_sdca(X, y, RBF, loss=model.loss, lam=lam, tol=1e-8)
    assert np.ptp(model.predict(X) - plain.predict(X)) < 1e-5
    norm = lam * np.abs(model.coef).sum() / 31
    assert norm == pytest.approx(nu) or (norm < nu and model.loss.epsilon == 0)


def test_nu_svc_is_the_svm_of_its_lam():
    X, y = two_classes(200)
    model = nbk.fit_nu_svc(X, y, RBF, nu=0.4, tol=1e-7)
    plain = nbk.fit_sdca(X, y, RBF, lam=model.lam, tol=1e-7)
    assert model.decision_function(X) == pytest.approx(plain.decision_function(X), abs=1e-4)


def test_a_nu_too_small_for_overlapping_classes_is_reported(rng):
    with pytest.warns(nbk.ConvergenceWarning, match="Raise nu"):
        model = nbk.fit_nu_svc(rng.random((200, 2)), rng.random(200) < 0.5, nbk.Linear(), nu=0.1)
    assert not model.report.converged


@pytest.mark.parametrize(
    ("nu", "cause"), [(0.5, "at most 0.2.*'rare'"), (0, "nu"), (1.5, "at most 1")]
)
def test_an_infeasible_nu_is_refused(nu, cause, rng):
    with pytest.raises(ValueError, match=cause):
        nbk.fit_nu_svc(rng.random((20, 2)), ["rare"] * 2 + ["common"] * 18, RBF, nu=nu)


def test_compiled_code_fits_and_predicts():
    def scores(X, y):
        novelty = nbk.fit_one_class_svm(X, RBF, nu=0.2)
        classifier = nbk.fit_nu_svc(X, y, RBF, nu=0.4)
        regressor = nbk.fit_nu_svr(X, X[:, 0].copy(), RBF, lam=0.1)
        x = X[0]
        return novelty.decision_one(x), classifier.decision_one(x), regressor.predict_one(x)

    X, y = two_classes(100)
    assert njit(scores)(X, y) == pytest.approx(scores(X, y))
