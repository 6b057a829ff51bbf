"""Newton's method, on a kernel and on columns, and the multinomial loss that it fits."""

import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, SVR

import nbkernels as nbk
from nbkernels.solvers.linear_sdca import solve_linear_sdca
from nbkernels.solvers.sdca import solve_sdca
from tests.reference import blobs, kernel_primal, linear_primal, rbf, ridge, two_classes

pytestmark = pytest.mark.usefixtures("general_paths")
RBF = nbk.RBF(0.3)
LINEAR_FITS = [nbk.fit_linear_sdca, nbk.fit_sag, nbk.fit_coordinate_descent]
FORMS = [np.asarray, scipy.sparse.csr_array]


def square_root(K):
    """Features whose Gram matrix is K."""
    values, vectors = np.linalg.eigh(K)
    return vectors * np.sqrt(np.maximum(values, 0))


def exact_logistic(X, y, lam, weights=None, intercept=True):
    options = {"solver": "newton-cholesky", "tol": 1e-12, "fit_intercept": intercept}
    return LogisticRegression(C=1 / lam, **options).fit(X, y, weights)


def skewed(n=300, seed=0):
    """Columns of very different scales, with zeros; labels; weights."""
    rng = np.random.default_rng(seed)
    Z = (1 + rng.standard_normal((n, 6))) * (rng.random((n, 6)) < 0.7)
    y = np.sign(Z[:, 0] - Z[:, 1] + Z[:, 5] - 0.5 + rng.standard_normal(n))
    y[:2] = 1, -1
    return Z * np.logspace(-1, 2, 6), y, (1.0 + np.arange(n)) % 4


# On a kernel


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("lam", [1e-3, 1e-6])
def test_kernel_logistic_equals_scikit_learn(lam, intercept):
    X, y = two_classes(400)
    weights = np.arange(400) % 3.0
    options = {"fit_intercept": intercept, "sample_weight": weights, "tol": 1e-9}
    model = nbk.fit_sdca(X, y, RBF, loss="logistic", lam=lam, **options)
    assert model.report.method == "newton"
    assert model.report.iterations < 30
    features = square_root(rbf(X, X, 0.3))
    expected = exact_logistic(features, y, lam, weights, intercept).predict_proba(features)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=2e-3)


@given(st.integers(2, 150), st.integers(3, 7), st.sampled_from([nbk.Logistic, nbk.SquaredHinge]))
def test_the_reported_gap_is_that_of_the_model(n, digits, loss):
    X, y = two_classes(n, seed=n)
    X[-1] = X[0]
    lam = 10.0**-digits
    model = nbk.fit_sdca(X, y, RBF, loss=loss(), lam=lam)
    coef = np.zeros(n)
    coef[model.support] = model.coef
    found = nbk.objectives(X, y, RBF, loss(), coef, lam, intercept=model.intercept)
    assert found.gap <= 1.01e-5 * found.primal
    assert model.gap == pytest.approx(found.gap, abs=1e-6 * found.primal)


def test_the_squared_loss_gives_ridge_for_each_target():
    X, _ = two_classes(300)
    y = np.column_stack([np.sin(X[:, 0]), 100 + X[:, 1]])
    model = nbk.fit_sdca(X, y, RBF, loss="squared", lam=1e-4, tol=1e-10)
    assert model.report.method == "newton"
    K = rbf(X, X, 0.3)
    coef, intercept = ridge(K, y, 1e-4)
    np.testing.assert_allclose(model.predict(X), K @ coef + intercept, atol=1e-5)


def test_every_form_of_the_matrix_gives_the_same_objective():
    X, y = two_classes(300)
    X = np.float32(X)
    K = rbf(X, X, 0.3)
    given = (np.float64(X), RBF), (X, RBF), (scipy.sparse.csr_array(X), RBF), (K, nbk.Precomputed())
    models = [nbk.fit_sdca(rows, y, kernel, loss="logistic", lam=1e-4) for rows, kernel in given]
    primals = [kernel_primal(model, K, y, "logistic") for model in models]
    np.testing.assert_allclose(primals, primals[0], rtol=2e-5)


def test_limits_and_warm_starts():
    X, y = two_classes(400)
    options = {"loss": "logistic", "lam": 1e-5}
    with pytest.warns(nbk.ConvergenceWarning, match="iteration limit"):
        early = nbk.fit_sdca(X, y, RBF, max_iter=1, **options)
    with pytest.warns(nbk.ConvergenceWarning, match="callback"):
        nbk.fit_sdca(X, y, RBF, callback=lambda _: True, **options)
    model = nbk.fit_sdca(X, y, RBF, start=early, **options)
    K = rbf(X, X, 0.3)
    excess = kernel_primal(early, K, y, "logistic") - kernel_primal(model, K, y, "logistic")
    assert 0 < excess <= early.gap
    assert nbk.fit_sdca(X, y, RBF, start=model, **options).report.iterations <= 1


# On columns


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fit", LINEAR_FITS)
def test_linear_logistic_at_a_small_lam(fit, form, intercept):
    X, y, weights = skewed(30_000)
    options = {"fit_intercept": intercept, "sample_weight": weights, "tol": 1e-10}
    model = fit(form(X), y, loss="logistic", lam=1e-3, **options)
    assert model.report.method == "linear newton"
    assert model.report.iterations < 20
    peer = exact_logistic(X, y, 1e-3, weights, intercept)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("loss", "peer"), [("hinge", SVC), ("epsilon_insensitive", SVR)])
def test_a_loss_with_a_kink_on_raw_columns(loss, peer, form):
    X, y, weights = skewed(150)
    model = nbk.fit_linear_sdca(form(X), y, loss=loss, lam=2, sample_weight=weights + 1, tol=1e-5)
    assert model.report.method == "linear newton"
    peer = peer(kernel="linear", C=0.5, tol=1e-5).fit(X, y, weights + 1)
    theirs = type(model)(**{**vars(model), "coef": peer.coef_[0], "intercept": peer.intercept_[0]})
    ours, theirs = (linear_primal(m, X, y, loss, weights + 1) for m in (model, theirs))
    assert theirs * (1 - 1e-2) < ours < theirs * (1 + 1e-5)
    assert 0 <= model.gap < 1e-4 * ours


def test_raw_breast_cancer_data_converges_at_a_large_c():
    X, y = load_breast_cancer(return_X_y=True)
    signs = 2.0 * y - 1
    linear = nbk.fit_linear_sdca(X, y, lam=0.1)
    by_kernel = nbk.fit_sdca(X, y, nbk.Linear(), lam=0.1)
    expected = kernel_primal(by_kernel, X @ X.T, signs, "hinge")
    assert linear_primal(linear, X, signs, "hinge") == pytest.approx(expected, rel=1e-3)


def test_wide_rows_take_steps_by_conjugate_gradients(rng):
    X = scipy.sparse.random_array((3000, 5000), density=0.01, random_state=rng, format="csr")
    y = np.sign(X @ rng.standard_normal(5000) + rng.standard_normal(3000))
    model = nbk.fit_linear_sdca(X, y, loss="logistic", lam=1e-3, tol=1e-10)
    assert model.report.method == "linear newton"
    peer = LogisticRegression(C=1e3, solver="newton-cg", tol=1e-10).fit(X, y)
    np.testing.assert_allclose(model.coef, peer.coef_[0], atol=1e-3)


def test_features_that_are_not_stored():
    X, y = two_classes(3000)
    features = nbk.fit_kitchen_sinks(X, RBF, n_features=40)
    options = {"loss": "logistic", "lam": 1e-4, "tol": 1e-10}
    model = nbk.fit_linear_sdca(X, y, features=features, memory_budget=3e5, **options)
    assert model.report.method == "linear newton"
    F = features.transform(X)
    expected = exact_logistic(F, y, 1e-4).decision_function(F)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-2)


@given(st.integers(2, 200), st.integers(-2, 5), st.sampled_from(["hinge", "logistic"]))
def test_linear_fits_converge_at_every_lam(n, digits, loss):
    X, y, _ = skewed(n, seed=n)
    model = nbk.fit_linear_sdca(X, y, loss=loss, lam=10.0**-digits, max_iter=600)
    assert model.report.converged
    primal = linear_primal(model, X, y, loss)
    tighter = nbk.fit_linear_sdca(X, y, loss=loss, lam=10.0**-digits, tol=1e-6, start=model)
    assert primal - linear_primal(tighter, X, y, loss) <= model.gap + 1e-9 * primal


# Multinomial


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("lam", [1, 1e-3])
def test_kernel_multinomial_equals_scikit_learn(lam, intercept):
    X, y = blobs([90, 60, 40, 10])
    weights = np.arange(len(y)) % 3.0
    options = {"fit_intercept": intercept, "sample_weight": weights, "tol": 1e-10}
    model = nbk.fit_sdca(X, y, RBF, loss="multinomial", lam=lam, **options)
    features = square_root(rbf(X, X, 0.3))
    expected = exact_logistic(features, y, lam, weights, intercept).predict_proba(features)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fit", LINEAR_FITS)
def test_linear_multinomial_equals_scikit_learn(fit, form):
    X, y = blobs([90, 60, 40, 10])
    X += 3
    model = fit(form(X), y, loss="multinomial", lam=0.01, tol=1e-12)
    expected = exact_logistic(X, y, 0.01).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)


@given(st.lists(st.integers(1, 30), min_size=3, max_size=7), st.integers(-2, 5))
def test_the_multinomial_gap_bounds_the_excess(sizes, digits):
    X, y = blobs(sizes)
    lam = 10.0**-digits
    K = rbf(X, X, 0.3)

    def primal(model):
        logs = log_softmax(model.decision_function(X), axis=1)
        penalty = np.sum(model.coef * (K[np.ix_(model.support, model.support)] @ model.coef))
        return -logs[y[:, None] == model.classes].sum() + lam * penalty / 2

    rough = nbk.fit_sdca(X, y, RBF, loss="multinomial", lam=lam, tol=1e-2)
    tight = nbk.fit_sdca(X, y, RBF, loss="multinomial", lam=lam, tol=1e-7, start=rough)
    assert primal(rough) - primal(tight) <= rough.gap * (1 + 1e-6) + 1e-12
    assert rough.gap <= 1.01e-2 * primal(rough)


def test_two_classes_are_ordinary_logistic_regression():
    X, y = two_classes(200)
    one, other = (nbk.fit_sdca(X, y, RBF, loss=loss, lam=1) for loss in ("multinomial", "logistic"))
    np.testing.assert_array_equal(one.predict_proba(X), other.predict_proba(X))


@pytest.mark.parametrize("sizes", [[50, 40, 30], [50, 40, 30, 20]])
@pytest.mark.parametrize("kernel", [[RBF], []])
def test_a_class_without_weight_gets_no_probability(kernel, sizes, tmp_path):
    X, y = blobs(sizes)
    fit = nbk.fit_sdca if kernel else nbk.fit_linear_sdca
    options = {"loss": "multinomial", "lam": 0.1, "tol": 1e-10}
    model = fit(X, y, *kernel, class_weight={"q": 0}, **options)
    nbk.save(model, tmp_path / "model.nbk")
    found = nbk.load(tmp_path / "model.nbk").predict_proba(X)
    assert not found[:, model.classes == "q"].any()
    features = square_root(rbf(X, X, 0.3)) if kernel else X
    lam = 0.1 if len(sizes) > 3 else 0.05  # Two opposite scores have half the penalty of one.
    expected = exact_logistic(features[y != "q"], y[y != "q"], lam).predict_proba(features)
    np.testing.assert_allclose(found[:, model.classes != "q"], expected, atol=1e-3)


def test_solvers_without_newton_refuse_the_multinomial_loss():
    X, y = blobs([20, 20, 20])
    with pytest.raises(ValueError, match="multinomial"):
        nbk.fit_kernel_sgd(X, y, RBF, loss="multinomial", lam=1)
    with pytest.raises(ValueError, match="multinomial"):
        nbk.fit_sdca(X, y, RBF, loss="multinomial", lam=1, uniform=True)


# In compiled code


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_kernel_newton_runs_as_machine_code():
    X, y = two_classes(400)
    solve = numba.njit(lambda X, y, kernel, loss: solve_sdca(X, y, kernel, loss, 1e-5))
    fit = solve(X, y, RBF, nbk.Logistic())
    assert fit.report.method == "newton"
    found = nbk.objectives(X, y, RBF, nbk.Logistic(), fit.coef, 1e-5, intercept=fit.intercept)
    assert found.gap <= 1.01e-5 * found.primal


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_linear_newton_runs_as_machine_code():
    X, y, _ = skewed(20_000)
    fit = numba.njit(lambda X, y, loss: solve_linear_sdca(X, y, loss, 1e-3))(X, y, nbk.Hinge())
    assert fit.converged
    assert fit.report.method == "linear newton"
    expected = nbk.fit_linear_sdca(X, y, lam=1e-3)
    np.testing.assert_allclose(X @ fit.coef, X @ expected.coef, atol=0.05)


# Stiff problems


@pytest.mark.parametrize("lam", [1e-3, 1e-8])
@pytest.mark.parametrize("kind", ["noisy", "copies", "separable"])
@pytest.mark.parametrize("loss", ["squared_hinge", "multinomial"])
def test_stiff_kernel_problems_converge(loss, kind, lam, rng):
    X = rng.standard_normal((700, 3))
    scores = X if kind == "separable" else X + rng.standard_normal(X.shape)
    y = scores.argmax(axis=1) if loss == "multinomial" else scores[:, 0] > 0
    # Copies with opposite labels get coefficients of 1 / lam that cancel. At 1e-8, rounding error
    # leaves a gap near the default tolerance, above or below it as the BLAS decides.
    tol = 1e-4 if (kind, lam) == ("copies", 1e-8) else None
    rows = X.round() if kind == "copies" else X
    model = nbk.fit_sdca(rows, y, nbk.RBF(0.5), loss=loss, lam=lam, tol=tol)
    assert model.report.iterations < 100
    assert model.gap >= 0


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_sparse_columns_of_very_different_scales(loss, rng):
    X = scipy.sparse.random_array((750, 600), density=0.02, random_state=rng, format="csr")
    X = X * 10 ** rng.uniform(-2, 4, 600)
    y = rng.choice([-1.0, 1.0], 750)
    model = nbk.fit_linear_sdca(X, y, loss=loss, lam=1e-2)
    assert model.gap < 1e-2 * linear_primal(model, X, y, loss)
