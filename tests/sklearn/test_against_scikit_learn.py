import numpy as np
import pytest
import scipy.sparse
from sklearn import kernel_approximation, kernel_ridge, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import pairwise_kernels
from sklearn.pipeline import make_pipeline

import nbkernels as nbk
from nbkernels import sklearn as ours
from tests.reference import blobs, rbf

NAMES = ["linear", "poly", "rbf", "sigmoid", "laplacian", "cosine", "chi2", "additive_chi2"]
ATTRIBUTES = ["dual_coef_", "intercept_", "support_vectors_", "n_support_", "shape_fit_"]


def dense(value):
    return value.toarray() if scipy.sparse.issparse(value) else value


def assert_attributes(found, expected, names, atol=1e-4):
    for name in names:
        a, b = getattr(found, name), getattr(expected, name)
        assert (type(a), np.shape(a)) == (type(b), np.shape(b)), name
        np.testing.assert_allclose(dense(a), dense(b), atol=atol, err_msg=name)


def squared_dot(x, y):
    return (x @ y) ** 2


@pytest.mark.parametrize("kernel", [*NAMES, squared_dot])
def test_kernel_ridge(kernel, rng):
    X, y, weights = rng.random((60, 4)), rng.standard_normal((60, 2)), rng.uniform(0, 2, 60)
    options = {"alpha": [0.1, 2.0], "kernel": kernel} | ({} if callable(kernel) else {"gamma": 0.7})
    model = ours.KernelRidge(**options).fit(X, y, weights)
    K = (
        pairwise_kernels(X, metric=kernel, filter_params=True, gamma=0.7)
        if kernel in NAMES
        else None
    )
    K = (X @ X.T) ** 2 if K is None else K
    for t, alpha in enumerate(options["alpha"]):
        coef = np.linalg.solve(K + np.diag(alpha / weights), y[:, t])
        np.testing.assert_allclose(model.dual_coef_[:, t], coef, atol=1e-7)
        np.testing.assert_allclose(model.predict(X)[:, t], K @ coef, atol=1e-7)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "chi2"])
def test_kernel_ridge_has_scikit_learns_defaults(kernel, rng):
    X, y = rng.random((40, 4)), rng.standard_normal(40)
    gamma = {"gamma": 1.0} if kernel == "chi2" else {}  # scikit-learn fails on its own default.
    expected = kernel_ridge.KernelRidge(kernel=kernel, **gamma).fit(X, y)
    assert_attributes(ours.KernelRidge(kernel=kernel).fit(X, y), expected, ["dual_coef_"], 1e-8)


def test_a_singular_ridge_is_solved_by_least_squares(rng):
    X = rng.standard_normal((20, 2))
    with pytest.warns(UserWarning, match="singular"):
        model = ours.KernelRidge(alpha=0).fit(X, X @ [1, 2])
    np.testing.assert_allclose(model.predict(np.eye(2)), [1, 2])


@pytest.mark.parametrize("sizes", [[40, 25], [30, 20, 25, 15]])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_svc(kernel, form, sizes, rng):
    (X, y), new = blobs(sizes), form(3 * rng.standard_normal((200, 4)))
    options = {"kernel": kernel, "C": 0.7, "class_weight": "balanced", "tol": 1e-8}
    weights = rng.uniform(0.5, 2, len(y))
    found, expected = (module.SVC(**options).fit(form(X), y, weights) for module in (ours, svm))
    extra = ["coef_"] * (kernel == "linear")
    assert_attributes(found, expected, [*ATTRIBUTES, "support_", "class_weight_", *extra], 1e-3)
    assert np.array_equal(found.predict(new), expected.predict(new))
    for shape in "ovr", "ovo":
        a, b = (m.set_params(decision_function_shape=shape) for m in (found, expected))
        np.testing.assert_allclose(a.decision_function(new), b.decision_function(new), atol=1e-2)


@pytest.mark.parametrize("kernel", ["rbf", "linear", lambda A, B: rbf(A, B, 0.3)])
def test_svr(kernel, rng):
    X, y = rng.standard_normal((70, 3)), rng.standard_normal(70)
    options = {"kernel": kernel, "epsilon": 0.3, "C": 2.0, "tol": 1e-8}
    found, expected = (module.SVR(**options).fit(X, y) for module in (ours, svm))
    assert_attributes(found, expected, [*ATTRIBUTES, "support_"])
    np.testing.assert_allclose(found.predict(X + 1), expected.predict(X + 1), atol=1e-4)


@pytest.mark.parametrize("kernel", ["sigmoid", "additive_chi2", "precomputed"])
def test_an_indefinite_svm_stops_at_a_kkt_point_and_claims_no_gap(kernel):
    X, labels = blobs([50, 50])
    X, y = np.abs(X), np.where(labels == "w", 1, -1)
    K = pairwise_kernels(X, metric="additive_chi2") if "chi" in kernel else np.tanh(X @ X.T / 4 - 1)
    data, options = (K, {}) if kernel == "precomputed" else (X, {"gamma": 0.25, "coef0": -1.0})
    model = ours.SVC(kernel=kernel, **options).fit(data, y)
    c = np.zeros(100)
    c[model.support_] = model.dual_coef_[0]
    margins = y * (K @ c + model.intercept_)
    assert np.linalg.eigvalsh(K)[0] < -0.1
    assert margins[abs(c) < 1].min() > 1 - 1e-3
    assert margins[c != 0].max() < 1 + 1e-3
    assert np.isnan(model.model_.gap)
    np.testing.assert_allclose(y * model.decision_function(data), margins, atol=1e-9)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("sizes", [[150, 150], [100, 100, 100]])
def test_svc_probabilities_are_near_libsvms(sizes):
    X, y = blobs(sizes)
    found, expected = (m.SVC(probability=True, random_state=0).fit(X, y) for m in (ours, svm))
    assert np.abs(found.predict_proba(X) - expected.predict_proba(X)).mean() < 0.02
    np.testing.assert_allclose(found.predict_proba(X).sum(axis=1), 1)
    assert not hasattr(ours.SVC(), "predict_proba")


def test_logistic_regression_with_the_linear_kernel_is_scikit_learns():
    X, y = blobs([60, 40])
    found = ours.KernelLogisticRegression(kernel="linear", C=0.3, tol=1e-10).fit(X, y)
    expected = LogisticRegression(C=0.3, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(found.predict_log_proba(X), expected.predict_log_proba(X), atol=1e-4)


def test_logistic_regression_takes_an_indefinite_kernel():
    X, y = blobs([40, 40, 40])
    model = ours.KernelLogisticRegression(kernel="sigmoid", gamma=0.1).fit(X, y)
    assert model.score(X, y) >= LogisticRegression().fit(X, y).score(X, y) - 0.05
    assert np.isnan(model.model_.gap)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "additive_chi2", squared_dot])
def test_nystroem_gives_the_same_products(kernel, rng):
    X, options = rng.random((50, 6)), {"kernel": kernel, "n_components": 9, "random_state": 1}
    found, expected = (m.Nystroem(**options).fit(X) for m in (ours, kernel_approximation))
    assert_attributes(found, expected, ["components_", "component_indices_"], 0)
    a, b = found.transform(X), expected.transform(X)
    if kernel not in ("sigmoid", "additive_chi2"):
        np.testing.assert_allclose(a @ a.T, b @ b.T, atol=1e-6)
    values = pairwise_kernels(X, found.components_, metric=kernel)
    np.testing.assert_allclose(values @ found.normalization_.T, a, atol=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", squared_dot])
def test_nystrom_ridge_is_nystroem_and_then_ridge(kernel, rng):
    X, y = rng.random((200, 6)), rng.standard_normal(200)
    model = ours.NystromRidge(0.1, kernel=kernel, n_components=12, tol=1e-10).fit(X, y)
    features = kernel_approximation.Nystroem(kernel, n_components=12).fit(model.components_)
    expected = Ridge(0.1).fit(features.transform(X), y).predict(features.transform(X))
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize(("count", "width"), [(4000, 3), (4001, 3), (4001, 300)])
def test_the_sampler_keeps_scikit_learns_formula(count, width, rng):
    X = rng.standard_normal((20, width))
    model = ours.RBFSampler(gamma="scale", n_components=count, random_state=0).fit(X)
    Z, angles = model.transform(X), X @ model.random_weights_ + model.random_offset_
    np.testing.assert_allclose(Z, np.sqrt(2 / count) * np.cos(angles), atol=1e-10)
    np.testing.assert_allclose(Z @ Z.T, rbf(X, X, 1 / (width * X.var())), atol=0.07)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("name", ["GaussianRandomProjection", "SparseRandomProjection"])
def test_a_projection_is_its_components(name, form, rng):
    X = rng.standard_normal((30, 900))
    model = getattr(ours, name)(eps=0.5, random_state=0, compute_inverse_components=True)
    Z = model.fit_transform(form(X))
    assert scipy.sparse.issparse(Z) == (form is not np.asarray and "Sparse" in name)
    np.testing.assert_allclose(dense(Z), X @ model.components_.T, atol=1e-5)
    np.testing.assert_allclose(model.transform(model.inverse_transform(Z)), dense(Z), atol=1e-5)
    np.testing.assert_allclose((dense(Z) ** 2).sum(1), (X**2).sum(1), rtol=0.5)


def test_density_is_the_share_of_non_zeros(rng):
    model = ours.SparseRandomProjection(40, density=0.1).fit(rng.random((5, 100)))
    assert model.components_.nnz == 400 == model.density_ * 4000


def test_a_parameter_without_effect_is_flagged_and_so_is_an_early_stop():
    X, y = blobs([1500, 1500])
    with pytest.warns(UserWarning, match="set kernel__gamma"):
        ours.SVC(kernel=nbk.RBF(0.1), gamma=2).fit(X[:50], y[:50])
    with pytest.raises(ValueError, match="kernel_params has"):
        ours.KernelRidge(kernel="rbf", kernel_params={"nu": 1}).fit(X, X[:, 0])
    with pytest.warns(ConvergenceWarning, match="iteration limit") as caught:
        model = make_pipeline(ours.SVC(max_iter=1)).fit(X, y)
    assert (len(caught), model[0].fit_status_) == (1, 1)


@pytest.mark.parametrize("name", ours.__all__)
def test_a_senseless_value_of_any_parameter_is_refused_by_name(name):
    X, y = blobs([10, 10])[0], np.arange(20) % 2
    estimator = getattr(ours, name)
    for parameter in estimator().get_params():
        given = {"n_components": 2} if "n_components" in estimator().get_params() else {}
        with pytest.raises((ValueError, TypeError), match=parameter):
            estimator(**given | {parameter: "nonsense"}).fit(X, y)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda X, y: ours.Nystroem(gamma=1, kernel_params={"gamma": 5}).fit(X), "also given"),
        (lambda X, y: ours.Nystroem(kernel_params={"degree": 5}).fit(X), "does not take"),
        (lambda X, y: ours.SVC(kernel=nbk.RBF).fit(X, y), "is a class"),
        (lambda X, y: ours.SVC().set_params(kernel__gamma=1), "set gamma"),
        (lambda X, y: ours.SVR(kernel=np.inner).fit(X, y[1:]), "inconsistent numbers"),
        (lambda X, y: ours.SVC().fit(np.where(np.eye(*X.shape, -3), np.nan, X), y), "in row 3"),
        (lambda X, y: ours.RBFSampler().fit(np.where(np.eye(*X.shape, -3), np.inf, X)), "in row 3"),
    ],
)
def test_likely_mistakes_are_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(blobs([50, 50])[0], np.arange(100) % 2)


def test_a_failed_fit_leaves_the_estimator_unfitted():
    (X, y), estimator = blobs([10, 10]), ours.SVC(C=-1)
    with pytest.raises(ValueError, match="C must be positive"):
        estimator.fit(X, y)
    with pytest.raises(ValueError, match="not fitted"):
        estimator.predict(X)


def test_nystrom_ridge_draws_the_components_of_nystroem(rng):
    X, options = rng.standard_normal((50, 3)), {"n_components": 9, "random_state": 4}
    expected = kernel_approximation.Nystroem(**options).fit(X).component_indices_
    assert np.array_equal(ours.NystromRidge(**options).fit(X, X[:, 0]).component_indices_, expected)


def test_kernel_ridge_nears_least_squares_as_alpha_vanishes(rng):
    X, y = 100 * rng.standard_normal((120, 4)), rng.standard_normal(120)
    with pytest.warns(UserWarning, match="least-squares"):
        singular = ours.KernelRidge(0).fit(X, y)
    for model in singular, ours.KernelRidge(1e-12).fit(X, y):
        np.testing.assert_allclose(model.predict(X), X @ np.linalg.lstsq(X, y)[0], atol=1e-9)
