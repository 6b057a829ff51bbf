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
from tests.reference import two_classes as problem

pytestmark = pytest.mark.usefixtures("both_paths")

KERNEL = nbk.RBF(0.5)
LOSSES = [nbk.Hinge(), nbk.SquaredHinge(), nbk.Logistic(), nbk.Squared(), nbk.EpsilonInsensitive()]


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


@pytest.mark.cold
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
        ({"y": [1, 2, 3], "uniform": True}, "two classes only"),
        ({"y": [1, 2, 3], "lam": -1}, "lam must be positive"),
        ({"lam": 1e-300}, "sample_weight / lam must lie between"),
        ({"memory_budget": 0}, "memory_budget must be positive"),
        ({"y": [1, 2]}, "one label for each of 3 rows"),
        ({"y": [1, np.nan, 2]}, "y has a NaN or an infinity in row 1"),
        ({"y": ["a", None, "b"]}, "none missing"),
        ({"y": ["a", np.nan, "b"]}, "is nan in row 1"),
        ({"X": np.eye(50), "y": np.arange(50) / 7}, 'to regress, use loss="squared"'),
        (
            {"X": [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], "kernel": nbk.Precomputed()},
            "not positive semi",
        ),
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


@pytest.mark.parametrize("loss", ["squared", "logistic", "squared_hinge"])
@pytest.mark.parametrize("uniform", [False, True])
def test_the_gap_falls_linearly_for_smooth_losses(loss, uniform):
    (X, y), gaps = problem(1500), []
    options = {"uniform": uniform, "callback": lambda progress: gaps.append(progress.residual)}
    nbk.fit_sdca(X, y, nbk.RBF(8.0), loss=loss, lam=1, tol=1e-10, fit_intercept=False, **options)
    # At a linear rate, four more digits take as long as the four before; at 1 / t, 10,000 times.
    first, second, third = (np.argmax(np.array(gaps) < level) for level in (1e-1, 1e-5, 1e-9))
    assert 0 < third - second < 2.5 * (second - first)


@pytest.mark.parametrize("loss", ["hinge", "epsilon_insensitive", "logistic"])
def test_a_warm_start_saves_work_and_changes_nothing(loss):
    X, y = problem(4000)

    def fit(rows=4000, lam=0.3, **options):
        return nbk.fit_sdca(X[:rows], y[:rows], KERNEL, loss=loss, lam=lam, **options)

    cold, K = fit(), rbf(X, X, 0.5)
    assert fit(start=cold).report.iterations == 0 < cold.report.iterations
    for start in fit(lam=0.4), fit(lam=0.2), fit(rows=3900):
        found = reference.kernel_primal(fit(start=start), K, y, loss)
        assert found == pytest.approx(reference.kernel_primal(cold, K, y, loss), rel=2e-4)


@given(st.sampled_from(LOSSES), st.integers(0, 99))
def test_any_start_is_made_feasible(loss, seed):
    X, y = problem(60, seed)
    start = 10 * np.random.default_rng(seed).standard_normal(60)
    fit = solve_sdca(X, y, KERNEL, loss, 1.0, start=start)
    found = nbk.objectives(X, y, KERNEL, loss, fit.coef, 1.0, intercept=fit.intercept)
    assert abs(fit.coef.sum()) < 1e-9
    assert -1e-9 < found.gap < 2e-3 * found.primal


def test_a_start_that_does_not_fit_is_refused():
    X, y = problem(20)
    start = nbk.fit_sdca(X, y, KERNEL, lam=1)
    with pytest.raises(ValueError, match="start was fitted on 20 rows, and X has only 10"):
        nbk.fit_sdca(X[:10], y[:10], KERNEL, lam=1, start=start)
    with pytest.raises(ValueError, match="start was fitted for other classes"):
        nbk.fit_sdca(X, y > 0, KERNEL, lam=1, start=start)
    with pytest.raises(TypeError, match="start must be a model"):
        nbk.fit_sdca(X, y, KERNEL, lam=1, start=start.coef)


@pytest.mark.parametrize("budget", [1, 3e6, 1e9])
def test_the_row_cache_changes_nothing_whatever_its_size(budget):
    X, y = problem(2600)
    wide = X @ np.linalg.qr(np.random.default_rng(1).standard_normal((300, 3)))[0].T
    model = nbk.fit_sdca(wide, y, KERNEL, lam=0.1, memory_budget=budget, tol=1e-5)
    peer = SVC(C=10, gamma=0.5, tol=1e-5).fit(X, y)
    np.testing.assert_allclose(model.decision_function(wide), peer.decision_function(X), atol=3e-3)


@pytest.mark.parametrize("budget", [1, 1e5])
def test_a_smooth_loss_is_solved_with_little_or_no_room_for_its_model(budget):
    X, y = problem(300)
    roomy, tight = (
        nbk.fit_sdca(X, y, KERNEL, loss="logistic", lam=1, tol=1e-9, memory_budget=size)
        for size in (None, budget)
    )
    np.testing.assert_allclose(tight.predict_proba(X), roomy.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("loss", ["squared", "epsilon_insensitive"])
def test_several_targets_are_fitted_each_as_if_alone(loss):
    X, y = problem(200)
    Y = np.c_[y, 5 + X[:, 0]]
    together = nbk.fit_sdca(X, Y, KERNEL, loss=loss, lam=1, tol=1e-9).predict(X)
    alone = [nbk.fit_sdca(X, y, KERNEL, loss=loss, lam=1, tol=1e-9).predict(X) for y in Y.T]
    np.testing.assert_allclose(together, np.transpose(alone), atol=1e-3)


@pytest.mark.parametrize("loss", ["squared", nbk.EpsilonInsensitive(0)])
def test_the_intercept_is_not_penalised(loss):
    X = np.array([[10.0], [11], [12]])
    model = nbk.fit_sdca(X, X[:, 0] + 1000, nbk.Linear(), loss=loss, lam=1e-6)
    assert model.predict_one([13]) == pytest.approx(1013, abs=0.01)


def test_float32_predictions_stay_accurate():
    X, y = problem(2000)
    single = np.float32(X)
    for lam in 1, 1e-4:  # Small coefficients, for which float32 will do, and large ones.
        model = nbk.fit_sdca(single, y, KERNEL, lam=lam)
        true = rbf(single, model.centers, 0.5) @ model.coef + model.intercept
        found = model.decision_function(single)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, true, atol=3e-5 * np.ptp(true))


def test_entries_that_float32_holds_exactly_are_not_taken_for_an_exact_product():
    X = np.random.default_rng(0).integers(0, 200, (60, 2)).astype(float)
    y = np.sign(X[:, 0] - X[:, 1] + 50 * np.sin(X[:, 0]))
    fit = solve_sdca(X, y, nbk.Linear(), nbk.Hinge(), 1.0)
    margins = y * (X @ (X.T @ fit.coef) + fit.intercept)
    free = (fit.coef != 0) & (abs(fit.coef) < 1)
    assert fit.converged
    assert abs(margins[free] - 1).max() <= 1e-3


def test_small_targets_get_a_tolerance_to_match():
    X, y = problem(200)
    usual = nbk.fit_sdca(X, y, KERNEL, loss=nbk.EpsilonInsensitive(0.1), lam=1)
    small = nbk.fit_sdca(X, 1e-4 * y, KERNEL, loss=nbk.EpsilonInsensitive(1e-5), lam=1e4)
    np.testing.assert_allclose(1e4 * small.predict(X), usual.predict(X), atol=0.01)


@pytest.mark.parametrize("uniform", [False, True])
def test_a_constant_target_is_fitted_at_once(uniform):
    model = nbk.fit_sdca(
        problem(300)[0], np.full(300, 0.1), KERNEL, loss="squared", lam=1, uniform=uniform
    )
    assert model.report.iterations == 0


def test_a_precomputed_matrix_rounded_to_float32_is_accepted():
    X, y = problem(500)
    model = nbk.fit_sdca(np.float32(rbf(X, X, 0.05)), y, nbk.Precomputed(), lam=1)
    assert model.report.converged
