import pickle
from dataclasses import dataclass

import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC, SVR

import nbkernels as nbk
from nbkernels.solvers.coordinate_descent import solve_coordinate_descent
from nbkernels.solvers.linear_sdca import solve_linear_sdca
from nbkernels.solvers.linear_sgd import solve_linear_sgd
from nbkernels.solvers.sag import solve_sag
from tests.reference import LOSS_VALUES, blobs, linear_primal

EXACT = [nbk.fit_linear_sdca, nbk.fit_sag, nbk.fit_coordinate_descent]
ALL = [*EXACT, nbk.fit_linear_sgd]
FORMS = [np.asarray, scipy.sparse.csr_array]


def problem(n=300, seed=0):
    """Uncentred rows with zeros, an empty row and an empty column; labels; weights."""
    rng = np.random.default_rng(seed)
    X = (1 + rng.standard_normal((n, 7))) * (rng.random((n, 7)) < 0.6)
    X[-1], X[:, 3] = 0, 0
    y = np.sign(X[:, 0] - X[:, 1] + 0.5 + rng.standard_normal(n))
    y[:2] = 1, -1
    return X, y, (1.0 + np.arange(n)) % 4


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fit", EXACT)
def test_they_equal_scikit_learn(fit, form, intercept):
    X, y, weights = problem()
    peers = {
        "squared": Ridge(2, fit_intercept=intercept),
        "logistic": LogisticRegression(C=0.5, fit_intercept=intercept, tol=1e-12),
    }
    for loss, peer in peers.items():
        options = {"fit_intercept": intercept, "sample_weight": weights, "tol": 1e-11}
        model, _ = fit(form(X), y, loss=loss, lam=2, **options), peer.fit(X, y, weights)
        np.testing.assert_allclose(model.coef, peer.coef_.ravel(), atol=1e-4)
        np.testing.assert_allclose(model.intercept, peer.intercept_, atol=1e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("loss", "peer"), [("hinge", SVC), ("epsilon_insensitive", SVR)])
def test_sdca_equals_libsvm(loss, peer, form):
    X, y, weights = problem()
    model = nbk.fit_linear_sdca(form(X), y, loss=loss, lam=2, sample_weight=weights + 1, tol=1e-6)
    peer = peer(kernel="linear", C=0.5, tol=1e-7).fit(X, y, weights + 1)
    np.testing.assert_allclose(model.coef, peer.coef_.ravel(), atol=1e-4)
    np.testing.assert_allclose(model.intercept, peer.intercept_, atol=1e-4)


@given(
    st.sampled_from(ALL),
    st.sampled_from(list(LOSS_VALUES)),
    st.integers(2, 200),
    st.sampled_from([1.0, 50.0, 1e5]),
)
def test_the_gap_bounds_the_distance_from_the_minimum(fit, loss, n, lam):
    X, y, weights = problem(n, n)
    if fit in EXACT[1:] and loss in ("hinge", "epsilon_insensitive"):
        loss = "squared_hinge"
    options = {"loss": loss, "lam": lam, "sample_weight": weights}
    model = fit(X, y, **options, **({} if fit in EXACT else {"epochs": 200}))
    exact = nbk.fit_sdca(X, y, nbk.Linear(), tol=1e-8, **options)
    f = X @ (exact.coef @ exact.centers)
    least = (
        weights @ LOSS_VALUES[loss](y, f + exact.intercept)
        + lam * exact.coef @ f[exact.support] / 2
    )
    found = linear_primal(model, X, y, loss, weights)
    assert found - least <= model.gap + 1e-6 * least
    assert found < least * (1.005 if fit in EXACT else 1.05)


@pytest.mark.parametrize("fit", ALL)
def test_several_classes_on_any_number_of_threads(fit):
    X, y = blobs((3000, 2000, 1000))
    model, serial = (fit(X, y, loss="logistic", lam=5, parallel=p) for p in (True, False))
    assert np.array_equal(model.coef, serial.coef)
    peers = [LogisticRegression(C=0.2, tol=1e-9).fit(X, y == label) for label in model.classes]
    np.testing.assert_allclose(model.coef, np.vstack([p.coef_ for p in peers]).T, atol=0.05)
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef + model.intercept)
    assert np.array_equal(model.predict(scipy.sparse.csr_array(X)), model.predict(X))
    assert [model.predict_one(x) for x in X[:20]] == model.predict(X[:20]).tolist()


@pytest.mark.parametrize("fit", ALL)
def test_the_intercept_is_not_penalised(fit):
    X = np.array([[10.0], [11], [12]])
    model = fit(
        X, X[:, 0] + 1000, loss="squared", lam=1e-6, **({} if fit in EXACT else {"epochs": 50})
    )
    assert model.predict_one([13]) == pytest.approx(1013, abs=0.01)


@pytest.mark.parametrize("fit", ALL)
def test_constant_columns_leave_the_mean(fit):
    model = fit(np.ones((50, 2)), np.arange(50.0), loss="squared", lam=1)
    assert model.predict_one([1, 1]) == pytest.approx(24.5, abs=0.5)
    assert fit([[2.0]], [7.0], loss="squared", lam=1).predict_one([5]) == pytest.approx(7)


def test_sgd_is_the_same_on_dense_and_sparse_rows():
    X, y, _ = problem()
    dense, sparse = (nbk.fit_linear_sgd(form(X), y, lam=1) for form in FORMS)
    np.testing.assert_allclose(sparse.coef, dense.coef, atol=1e-9)


@pytest.mark.parametrize("step", [1, 1e6])
@pytest.mark.parametrize("epochs", [1, 2, 3])
def test_a_long_sgd_step_never_flips_a_sign(step, epochs):
    model = nbk.fit_linear_sgd(
        [[1.0]], [1.0], loss="squared", lam=5, step=step, epochs=epochs, fit_intercept=False
    )
    assert 0.1 < model.coef[0] <= 1 / 6 + 1e-9


def test_sgd_goes_on_with_new_batches():
    X, y = blobs((3000, 2000, 1000))
    first = np.flatnonzero(y != "e")[:50]
    options = {"loss": "logistic", "lam": 20, "epochs": 1}
    start = model = nbk.fit_linear_sgd(X[first], y[first], classes=["w", "e", "q"], **options)
    before = pickle.dumps(start)
    for batch in np.split(np.arange(6000), 20) * 3:
        model = nbk.fit_linear_sgd(X[batch], y[batch], start=model, total_rows=6000, **options)
    exact = nbk.fit_sag(X, y, lam=20)
    assert np.mean(abs(model.predict_proba(X) - exact.predict_proba(X))) < 0.01
    assert pickle.dumps(start) == before
    for change, message in [
        ({"y": ["z", "e"]}, "the label 'z', which is not among the classes"),
        ({"X": X[:2, :3]}, "X has 3 columns, and start was fitted for 4"),
        ({"loss": "hinge"}, "with the same loss"),
        ({"start": exact}, "start must be a model from fit_linear_sgd"),
        ({"class_weight": "balanced"}, "one batch cannot balance"),
        ({"classes": ["q", "w"]}, "classes differ"),
        ({"fit_intercept": False}, "start was fitted with an intercept"),
    ]:
        with pytest.raises(ValueError, match=message):
            nbk.fit_linear_sgd(**{"X": X[:2], "y": y[:2], "start": model, **options, **change})


@dataclass(frozen=True)
class Scaled(nbk.Squared):
    """Twice the squared loss."""

    smoothness = 2.0

    def value(self, y, f):
        return (y - f) ** 2

    def derivative(self, y, f):
        return 2 * (f - y)

    def conjugate(self, y, u):
        return y * u + u * u / 4

    def dual_step(self, y, f, a, q):
        return (y - f + q * a) / (0.5 + q)


@pytest.mark.parametrize("fit", ALL)
def test_a_users_loss(fit):
    X, y, _ = problem()
    np.testing.assert_allclose(
        fit(X, y, loss=Scaled(), lam=200).coef, Ridge(100).fit(X, y).coef_, atol=0.01
    )


@pytest.mark.parametrize("fit", EXACT)
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_iter": 1}, "iteration limit"),
        ({"time_limit": 1e-9}, "time limit"),
        ({"callback": lambda progress: True}, "callback"),
    ],
)
def test_stopping_short_is_reported(fit, options, reason):
    with pytest.warns(nbk.ConvergenceWarning, match=reason):
        assert not fit(*problem()[:2], loss="logistic", lam=1, **options).report.converged


def test_a_tolerance_below_rounding_is_a_stall():
    with pytest.warns(nbk.ConvergenceWarning, match="stalled"):
        nbk.fit_linear_sdca(*problem()[:2], lam=100, tol=1e-30)


@pytest.mark.parametrize("fit", ALL)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.empty((0, 1)), "y": []}, "X has no rows"),
        ({"X": np.diag([1, 1, np.inf])}, "X has a NaN or an infinity in row 2"),
        ({"X": np.diag([1, 1, 1e200])}, "overflows. Scale the columns"),
        ({"y": [1, 1, 1]}, "only one class"),
        ({"y": [1, 2]}, "one label for each of 3 rows"),
        ({"lam": -1}, "lam must be positive"),
    ],
)
def test_bad_input(fit, change, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"X": np.eye(3), "y": [0, 1, 0], "loss": "logistic", "lam": 1, **change})


@pytest.mark.parametrize("fit", EXACT[1:])
def test_primal_solvers_refuse_a_kink(fit):
    with pytest.raises(ValueError, match="loss must have a finite smoothness"):
        fit(np.eye(2), [0, 1], loss="hinge", lam=1)


@pytest.mark.parametrize(
    "solve", [solve_linear_sdca, solve_sag, solve_coordinate_descent, solve_linear_sgd]
)
@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_cores_in_compiled_code(solve):
    X, y, _ = problem()
    given = nbk.sparse_rows(scipy.sparse.csr_array(X)), y, nbk.Logistic()
    compiled = numba.njit(lambda X, y, loss: solve(X, y, loss, 1.0))(*given)
    plain = solve(*given, 1.0)
    np.testing.assert_allclose(compiled.coef, plain.coef, atol=1e-3)
    assert compiled.intercept == pytest.approx(plain.intercept, abs=1e-3)


def test_models_in_compiled_code():
    X, y, _ = problem()
    use = numba.njit(lambda model, X: (model.predict(X), model.predict_one(X[0])))
    model = nbk.fit_linear_sgd(X, y, loss="squared", lam=1)
    every, first = use(model, X)
    np.testing.assert_allclose(every, X @ model.coef + model.intercept)
    assert first == pytest.approx(every[0])


@pytest.mark.parametrize("fit", ALL)
def test_a_column_with_a_huge_mean(fit):
    X, y, _ = problem()
    far = X + np.eye(7)[1] * 1e9
    usual, moved = (fit(rows, y, loss="logistic", lam=1) for rows in (X, far))
    np.testing.assert_allclose(moved.decision_function(far), usual.decision_function(X), atol=0.01)
    with pytest.raises(ValueError, match="the mean of its column 1 dwarfs its spread"):
        fit(scipy.sparse.csr_array(far), y, loss="logistic", lam=1)


def test_a_first_batch_of_one_row_does_not_fix_the_step():
    X = np.random.default_rng(0).standard_normal((300, 2))
    y, options = 1000 * X.sum(axis=1), {"loss": "epsilon_insensitive", "lam": 1e-3}
    start = nbk.fit_linear_sgd(X[:1], y[:1], **options)
    np.testing.assert_allclose(
        nbk.fit_linear_sgd(X, y, start=start, **options).coef, 1000, rtol=0.05
    )


def test_row_norms_do_not_depend_on_what_was_compiled_before(programs):
    programs.write(
        "norms.py",
        """
        import sys
        import numba
        import numpy as np
        from nbkernels._inputs import as_rows
        from nbkernels.solvers._centered_rows import centred

        if sys.argv[1] == "after":
            numba.njit(lambda x: x**2, error_model="numpy")(1.5)
        X = np.random.default_rng(0).standard_normal((100, 8))
        print(centred(as_rows(X, "X"), np.ones(100), True, False).norms.tolist())
        """,
    )
    alone, after = (
        programs.run("norms.py", order, NUMBA_CACHE_DIR=str(programs.folder / order))
        for order in ("alone", "after")
    )
    assert alone == after
