from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numba import njit
from scipy.sparse import csr_array

import nbkernels as nbk

_rng = np.random.default_rng(0)
X = _rng.standard_normal((12, 3))
NEW = _rng.standard_normal((5, 3))


def truth(X):
    return np.sin(X[:, 0]) * X[:, 1] + 3, np.c_[
        np.cos(X[:, 0]) * X[:, 1], np.sin(X[:, 0]), 0 * X[:, 2]
    ]


Y, G = truth(X)


@dataclass(frozen=True)
class Cauchy(nbk.Kernel):
    scale: float

    def value(self, x, y):
        return 1.0 / (1.0 + nbk.squared_distance(x, y) / self.scale)


def by_differences(kernel, has_values, weights, lam, h=1e-4):
    """The predictions at NEW, with each derivative as a difference of two values."""
    n, d = X.shape
    steps = h * np.eye(d)
    points = np.vstack(
        [X, (X[:, None] + steps).reshape(-1, d), (X[:, None] - steps).reshape(-1, d)]
    )
    observe = np.zeros((n + n * d, len(points)))
    observe[:n, :n] = np.eye(n)
    observe[n:, n:] = np.hstack([np.eye(n * d), -np.eye(n * d)]) / (2 * h)
    used = slice(0 if has_values else n, None)
    observe = observe[used]
    K = np.array([[kernel.value(x, z) for z in points] for x in [*points, *NEW]])
    A = observe @ K[: len(points)] @ observe.T + np.diag(
        lam / np.r_[weights, weights.repeat(d)][used]
    )
    ones = observe.sum(axis=1).round()
    b = np.r_[Y, G.ravel()][used]
    solved = np.linalg.solve(A, np.c_[b, ones])
    intercept = ones @ solved[:, 0] / (ones @ solved[:, 1]) if has_values else 0.0
    return K[len(points) :] @ observe.T @ (solved @ [1, -intercept]) + intercept


@pytest.mark.parametrize(
    ("kernel", "has_values"),
    [
        (nbk.RBF(0.3), True),
        (nbk.RBF(0.3), False),
        (2 * nbk.LengthScaled(nbk.Matern(2.5), [1, 2, 3]), True),
        (nbk.Matern(1.5, 2.0) + nbk.Linear(), True),
        (nbk.Wendland(4.0, 2) * nbk.OnColumns(nbk.Periodic(3.0, 2.0), [0]), True),
        (Cauchy(4.0), False),
    ],
)
def test_a_fit_is_the_limit_of_one_to_differences(kernel, has_values, rng):
    weights = rng.uniform(0.5, 2, len(X))
    y = Y if has_values else None
    model = nbk.fit_ridge(X, y, kernel, lam=0.01, gradients=G, sample_weight=weights)
    expected = by_differences(kernel, has_values, weights, 0.01)
    assert model.predict(NEW) == pytest.approx(expected, abs=2e-3)


def test_iteration_interpolates_values_and_gradients(rng):
    points = rng.standard_normal((150, 3))
    y, gradients = truth(points)
    model = nbk.fit_ridge(points, y, nbk.Matern(2.5, 2), lam=1e-6, gradients=gradients, method="cg")
    assert model.report.converged
    assert model.report.method == "cg"
    assert model.predict(points) == pytest.approx(y, abs=1e-3)
    assert model.gradient(points) == pytest.approx(gradients, abs=1e-3)
    assert model.predict(NEW / 2) == pytest.approx(truth(NEW / 2)[0], abs=1e-2)


def test_columns_go_by_name_and_the_model_is_saved(tmp_path):
    def frame(values):
        return pd.DataFrame(values, columns=list("abc"))

    expected = nbk.fit_ridge(X, Y, nbk.RBF(0.3), lam=1e-8, gradients=G).predict(NEW)
    model = nbk.fit_ridge(frame(X), Y, nbk.RBF(0.3), lam=1e-8, gradients=frame(G)[list("cab")])
    sparse = nbk.fit_ridge(csr_array(X), Y, nbk.RBF(0.3), lam=1e-8, gradients=csr_array(G))
    assert sparse.predict(csr_array(NEW)) == pytest.approx(expected)
    nbk.save(model, tmp_path / "model")
    assert nbk.load(tmp_path / "model").predict(frame(NEW)) == pytest.approx(expected)


def test_compiled_code_fits_forces():
    @njit
    def force(X, G, x):
        return nbk.fit_ridge(X, None, nbk.RBF(0.3), lam=1e-8, gradients=G).gradient_one(x)

    assert force(X, G, X[0]) == pytest.approx(G[0], abs=1e-5)


@pytest.mark.parametrize(
    "kernel",
    [nbk.Laplacian(), nbk.Matern(0.5), nbk.RBF() + 0.01 * nbk.Matern(0.5), nbk.Identity()],
    ids=repr,
)
def test_a_rough_kernel_is_refused(kernel):
    with pytest.raises(ValueError, match="not smooth enough"):
        nbk.fit_ridge(X, Y, kernel, lam=0.1, gradients=G)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gradients": G.T}, r"shape of X, \(12, 3\), and not \(3, 12\)"),
        ({"gradients": G * np.nan}, "gradients"),
        ({"gradients": G, "variance": True}, "variance"),
    ],
)
def test_bad_gradients_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        nbk.fit_ridge(X, Y, nbk.RBF(), lam=0.1, **options)
