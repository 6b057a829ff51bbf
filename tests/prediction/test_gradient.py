import math
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from tests.reference import KERNELS, MIXED, blobs, rbf, two_classes


def differences(scores, X, step=1e-4):
    """Of the fourth order, with the columns of X last."""
    stencil = [(-2, 1), (-1, -8), (1, 8), (2, -1)]
    columns = [
        sum(weight * scores(X + offset * step * unit) for offset, weight in stencil) / (12 * step)
        for unit in np.eye(X.shape[1])
    ]
    return np.stack(columns, axis=-1)


def assert_gradient(model, X, scores=None, atol=1e-7):
    expected = differences(scores or getattr(model, "decision_function", model.predict), X)
    atol *= max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(model.gradient(X), expected, rtol=0, atol=atol)
    np.testing.assert_allclose(model.gradient_one(X[1]), expected[1], rtol=0, atol=atol)


def grid_and_between(rng, n=37, d=9):
    """Centres on a grid and points off it, so that no difference straddles a kink."""
    return rng.integers(1, 9, (n, d)) / 4, (rng.integers(1, 9, (5, d)) + 0.4) / 4


def on_centres(kernel, centers, rng, shape=()):
    coef = rng.standard_normal((centers.shape[0], *shape))
    intercept = rng.standard_normal(shape) if shape else 0.5
    report = nbk.Report(True, "converged", 0, 0.0, "cholesky")
    return nbk.RidgeModel(kernel, centers, coef, intercept, 1.0, report)


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_matches_differences_of_its_reference(name, rng):
    (kernel, reference), (centers, X) = KERNELS[name], grid_and_between(rng)
    model = on_centres(kernel, centers, rng)
    assert_gradient(model, X, lambda X: reference(X, centers.copy()) @ model.coef)


def test_sparse_centres_and_rows(rng):
    centers, X = grid_and_between(rng)
    centers[rng.random(centers.shape) < 0.5], X[:, 3] = 0, 0
    model = on_centres(MIXED, scipy.sparse.csr_array(centers), rng, (2,))
    assert_gradient(model, X, lambda X: KERNELS["mixed"][1](X, centers) @ model.coef)
    assert np.array_equal(model.gradient(scipy.sparse.csr_array(X)), model.gradient(X))


@given(st.integers(1, 70), st.integers(1, 20), st.integers(1, 3), st.floats(-1e4, 1e4))
def test_any_shape_far_from_the_origin_matches_the_formula(n, d, targets, offset):
    rng = np.random.default_rng(n)
    centers, X = offset + rng.standard_normal((n, d)), offset + rng.standard_normal((20, d))
    model = on_centres(nbk.RBF(0.1), centers, rng, (targets,))
    terms = -0.2 * rbf(X, centers, 0.1)[..., None] * (X[:, None] - centers)
    expected = np.einsum("ijk,jt->itk", terms, model.coef)
    np.testing.assert_allclose(model.gradient(X), expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", ["matern12", "matern32", "matern52", "laplacian"])
def test_a_centre_adds_nothing_to_the_gradient_at_itself(name, rng):
    (kernel, reference), centers = KERNELS[name], 50 + rng.standard_normal((9, 9))
    model = on_centres(kernel, centers, rng)
    others = differences(lambda X: reference(X, centers[1:]) @ model.coef[1:], centers[:1])
    np.testing.assert_allclose(model.gradient(centers[:1]), others, atol=1e-8)


@dataclass(frozen=True)
class Busy(nbk.Kernel):
    def value(self, x, y):
        s, r = nbk.dot(x, y) / 50, nbk.squared_distance(x, y)
        smooth = np.arctan(s) + np.log1p(r) + np.tanh(s) / np.cosh(s) + np.arcsin(s / 2) * np.cos(r)
        return smooth + nbk.where(r > 7, np.log(r - 7), np.minimum(r, 5.1) ** 1.5)


@dataclass(frozen=True)
class Looping(nbk.Kernel):
    def value(self, x, y):
        total = 0.0
        for k in range(x.size):
            total += (x[k] - y[k]) ** 2 if k % 2 else 0.0
        return math.exp(-total)


@pytest.mark.parametrize("kernel", [Busy(), Looping()], ids=["traced", "foreign"])
def test_a_users_formula(kernel, rng):
    centers, X = grid_and_between(rng)
    assert_gradient(on_centres(kernel, centers, rng), X)


def test_an_outlier_does_not_spoil_differences(rng):
    centers, X = grid_and_between(rng)
    centers[0] = 1e4
    assert_gradient(on_centres(Looping(), centers, rng), X)


MAPS = {
    "none": lambda X: None,
    "sinks": lambda X: nbk.fit_kitchen_sinks(X, nbk.RBF(0.3), n_features=41),
    "hadamard": lambda X: nbk.fit_kitchen_sinks(X, nbk.RBF(0.3), n_features=41, variant="hadamard"),
    "nystrom": lambda X: nbk.fit_nystrom(X, nbk.RBF(0.3), n_centers=12),
    "exact": lambda X: nbk.fit_exact_features(X, nbk.Polynomial(3, 0.5)),
    "gaussian": lambda X: nbk.fit_jl(X, n_components=4, kind="gaussian"),
    "hashed": lambda X: nbk.fit_jl(X, n_components=4, kind="hashed"),
    "rotated": lambda X: nbk.fit_jl(X, n_components=4, kind="hadamard"),
}


@pytest.mark.parametrize("name", MAPS)
def test_a_linear_model_on_each_map(name, rng):
    X = rng.standard_normal((30, 5)) + 1
    features = MAPS[name](X)
    coef = rng.standard_normal((features.n_features if features else 5, 2))
    report = nbk.Report(True, "converged", 0, 0.0, "cg")
    model = nbk.LinearRegressor(nbk.Squared(), features, coef, np.ones(2), 1.0, 0.0, report, None)
    assert_gradient(model, X[:4], lambda X: (features.transform(X) if features else X) @ coef)


def test_a_classifier_gives_the_gradient_of_its_score_with_the_score():
    X, y = two_classes(80)
    model, out = nbk.fit_sdca(X, y, nbk.RBF(0.5), lam=1), np.empty(3)
    assert_gradient(model, X[:5])
    assert model.value_and_gradient(X[0], out) == pytest.approx(model.decision_one(X[0]))
    assert np.array_equal(out, model.gradient(X[:1])[0])
    assert model.gradient(np.float32(X)).dtype == np.float32
    assert model.gradient(X[:0]).shape == (0, 3)


def test_bad_calls_are_refused(rng):
    X, labels = blobs([9, 9, 9])
    with pytest.raises(ValueError, match="no gradient"):
        nbk.fit_sdca(X, labels, nbk.RBF(0.5), lam=1).gradient(X)
    model = on_centres(nbk.RBF(0.5), X, rng, (2,))
    with pytest.raises(ValueError, match="X has 3 columns"):
        model.gradient(X[:, :3])
    with pytest.raises(ValueError, match="NaN"):
        model.gradient_one([0, 0, 0, np.nan])
    with pytest.raises(ValueError, match=r"shape \(2, 4\)"):
        model.gradient_one(X[0], np.empty(4))
    with pytest.raises(ValueError, match="several targets"):
        model.value_and_gradient(X[0], np.empty((2, 4)))
