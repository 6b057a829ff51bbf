import pickle
import warnings

import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.svm import SVC, SVR

import nbkernels as nbk
from nbkernels.solvers.sdca import solve_sdca
from tests import reference
from tests.reference import rbf

KERNEL = nbk.RBF(0.5)
LOSSES = [nbk.Hinge(), nbk.SquaredHinge(), nbk.Logistic(), nbk.Squared(), nbk.EpsilonInsensitive()]


def problem(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    y = np.sign(X[:, 0] * X[:, 1] + 0.3 + 0.4 * rng.standard_normal(n))
    y[:2] = 1, -1
    return X, y


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
@pytest.mark.parametrize("peer", [SVC(class_weight={1: 2}), SVR()])
def test_it_equals_libsvm(peer, form):
    X, y = problem(3000)
    weights = 1.0 + np.arange(3000) % 2
    peer.set_params(C=2, gamma=0.5, tol=1e-5).fit(X, y, weights)
    data = {"dense": X, "sparse": scipy.sparse.csr_array(X), "precomputed": rbf(X, X, 0.5)}[form]
    kernel = nbk.Precomputed() if form == "precomputed" else KERNEL
    classifies = isinstance(peer, SVC)
    options = {"class_weight": {1: 2}} if classifies else {"loss": "epsilon_insensitive"}
    model = nbk.fit_sdca(data, y, kernel, lam=0.5, sample_weight=weights, tol=1e-5, **options)
    method = "decision_function" if classifies else "predict"
    np.testing.assert_allclose(getattr(model, method)(data), getattr(peer, method)(X), atol=1e-3)
    assert len(set(model.support) ^ set(peer.support_)) < 10


@given(st.sampled_from(LOSSES), st.integers(2, 700), st.booleans(), st.sampled_from([0.3, 20.0]))
def test_the_reported_gap_is_true_and_small(loss, n, intercept, lam):
    (X, y), weights = problem(n, n), (1 + np.arange(n)) % 3
    fit = solve_sdca(X, y, KERNEL, loss, lam, intercept, weights)
    found = nbk.objectives(
        X, y, KERNEL, loss, fit.coef, lam, intercept=fit.intercept, sample_weight=weights
    )
    assert fit.converged
    assert fit.gap == pytest.approx(found.gap, abs=1e-5 * found.primal)
    assert -1e-9 < found.gap < 2e-3 * found.primal
    assert abs(fit.coef.sum()) < 1e-9 if intercept else fit.intercept == 0


@pytest.mark.parametrize("uniform", [False, True])
def test_the_squared_loss_gives_ridge(uniform):
    X, y = problem(600)
    coef, b = reference.ridge(rbf(X, X, 0.5), y, 1)
    model = nbk.fit_sdca(X, y, KERNEL, loss="squared", lam=1, tol=1e-11, uniform=uniform)
    np.testing.assert_allclose(model.predict(X), rbf(X, X, 0.5) @ coef + b, atol=1e-4)


def test_the_logistic_loss_equals_newtons_method():
    X, y = problem(300)
    K, f = rbf(X, X, 0.5), np.zeros(300)
    for _ in range(15):
        curvature = expit(f) * expit(-f)
        coef, b = reference.ridge(K, f + y * expit(-y * f) / curvature, 0.2, weights=curvature)
        f = K @ coef + b
    model = nbk.fit_sdca(X, y, KERNEL, loss="logistic", lam=0.2, tol=1e-11)
    np.testing.assert_allclose(model.predict_proba(X), expit(np.outer(f, [-1, 1])), atol=1e-4)


@pytest.mark.parametrize("labels", [["b", "a"], [True, False], [7, 0], [0.5, -0.5]])
def test_labels_and_probabilities_agree(labels):
    X = [[0.0], [1.0]]
    model = pickle.loads(pickle.dumps(nbk.fit_sdca(X, labels, KERNEL, loss="logistic", lam=1)))
    assert model.classes.tolist() == sorted(labels)
    assert model.predict(X).tolist() == [model.predict_one(x) for x in X] == labels
    near = 0.5 + np.linspace(-1e-3, 1e-3, 2001, dtype=np.float32)[:, None]
    assert np.array_equal(model.classes[model.predict_proba(near).argmax(1)], model.predict(near))


def test_balanced_class_weights():
    X, y = problem(300)
    peer = SVC(gamma=0.5, class_weight="balanced", tol=1e-6).fit(X, y)
    model = nbk.fit_sdca(X, y, KERNEL, lam=1, class_weight="balanced", tol=1e-6)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-4)


def test_a_model_with_no_support_vector():
    model = nbk.fit_sdca([[0], [1]], [3, 3.1], KERNEL, loss="epsilon_insensitive", lam=1)
    assert len(model.support) == 0
    assert model.predict([[5]])[0] == model.predict_one([5]) == pytest.approx(3.05)


def test_in_compiled_code():
    @numba.njit
    def use(model, X, y):
        fit = solve_sdca(X, y, model.kernel, LOGISTIC, 1.0)
        return fit.coef, model.predict(X), model.predict_one(X[1]), model.predict_proba(X)

    X, y = problem(200)
    model = nbk.fit_sdca(X, y, KERNEL, loss="logistic", lam=1)
    coef, indices, index, probabilities = use(model, X, y)
    np.testing.assert_allclose(coef, model.coef, atol=1e-9)
    assert np.array_equal(model.classes[indices], model.predict(X))
    assert index == indices[1]
    np.testing.assert_allclose(probabilities, model.predict_proba(X))


LOGISTIC = nbk.Logistic()


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize(
    ("options", "reason"),
    [({"max_iter": 1}, "iteration limit"), ({"time_limit": 1e-9}, "time limit")],
)
def test_stopping_short_is_reported(loss, options, reason):
    with pytest.warns(nbk.ConvergenceWarning, match=reason):
        assert not nbk.fit_sdca(
            *problem(900), KERNEL, loss=loss, lam=0.1, **options
        ).report.converged


def test_badly_scaled_columns_are_solved_or_flagged():
    X, y = [[3, 2e5], [4, 2e5]], [1, -1]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = nbk.fit_sdca(X, y, nbk.Polynomial(2), lam=1)
    assert (
        model.predict(X).tolist() == y
        if model.report.converged
        else "scale" in str(caught[0].message)
    )


def test_the_dual_never_worsens_on_near_duplicates_with_opposite_labels():
    X, y = problem(40)
    X, y = np.float32(np.vstack([X, X + 1e-6])), np.r_[y, -y]
    fits = [
        solve_sdca(X, y, KERNEL, nbk.Hinge(), 1e-5, max_iter=limit) for limit in (0, 1, 2, 4, None)
    ]
    duals = [nbk.objectives(X, y, KERNEL, nbk.Hinge(), fit.coef, 1e-5).dual for fit in fits]
    assert (np.diff(duals) > -1e-9).all()
    assert fits[-1].converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.empty((0, 1)), "y": []}, "X has no rows"),
        ({"y": [1, 1, 1]}, "only one class"),
        ({"sample_weight": [1, 0, 1]}, "only one class"),
        ({"y": [1, 2, 3]}, "3 classes"),
        ({"y": [1, 2]}, "one label for each of 3 rows"),
        ({"y": [1, np.nan, 2]}, "y has a NaN or an infinity in row 1"),
        ({"y": ["a", None, "b"]}, "none missing"),
        ({"lam": 0}, "lam must be positive"),
        ({"loss": "svm"}, "loss must be a Loss or one of"),
        ({"class_weight": {5: 1}}, "class_weight names 5"),
        ({"class_weight": "balanced", "loss": "squared"}, "needs a loss that classifies"),
        ({"X": 1 - np.eye(3), "kernel": nbk.Precomputed()}, "not positive semi-definite"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        nbk.fit_sdca(**{"X": np.eye(3), "y": [0, 1, 0], "kernel": KERNEL, "lam": 1, **change})


def test_a_first_step_that_cannot_move_is_a_stall():
    with pytest.warns(nbk.ConvergenceWarning, match="stalled"):
        nbk.fit_sdca(np.eye(2) * 1e308, [0, 1], nbk.Precomputed(), lam=1)
