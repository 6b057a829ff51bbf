"""Kernels and losses that compiled code builds from run-time numbers equal those of Python."""

from dataclasses import dataclass

import numba
import numpy as np
import pytest
from numba import njit

import nbkernels as nbk

X = np.random.default_rng(0).random((5, 2))


@dataclass(frozen=True)
class Cauchy(nbk.Kernel):
    scale: float

    def value(self, x, y):
        return 1 / (1 + nbk.squared_distance(x, y) / self.scale**2)


@dataclass(frozen=True)
class Untraceable(nbk.Kernel):
    gamma: float

    def value(self, x, y):
        total = 0.0
        for k in range(len(x)):
            if x[k] != y[k]:
                total += (x[k] - y[k]) ** 2
        return np.exp(-self.gamma * total)


@dataclass(frozen=True)
class Branching(nbk.Kernel):
    gamma: float

    def value(self, x, y):
        distance = nbk.squared_distance if self.gamma > 1 else nbk.l1_distance
        return np.exp(-self.gamma * distance(x, y))


def squares(x):
    return x * x


RECIPES = {
    "plain": lambda a, v: (
        nbk.Laplacian(gamma=a) * nbk.ChiSquared(a) + nbk.Cosine() + nbk.Tanimoto()
    ),
    "operators": lambda a, v: (a * nbk.RBF(a) + nbk.Linear() / a + a) ** 2 + nbk.Identity(),
    "literals": lambda a, v: nbk.Matern(1.5, a) + nbk.Polynomial(3, a, 2 * a) + nbk.Wendland(a),
    "shapes": lambda a, v: nbk.RationalQuadratic(a, 2 * a) * nbk.Periodic(a, 3 * a),
    "rules": lambda a, v: nbk.LengthScaled(nbk.RBF(), v) + nbk.Exp(nbk.OnColumns(nbk.RBF(a), [1])),
    "warped": lambda a, v: nbk.Warped(nbk.RBF(a), squares),
    "a user's": lambda a, v: Cauchy(a) + a * nbk.RBF(a),
    "untraceable": lambda a, v: Untraceable(a),
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_kernel_has_the_values_of_pythons_and_comes_back_equal(name):
    recipe = njit(RECIPES[name])

    @njit
    def build(a, v, x, z):
        kernel = recipe(a, v)
        return kernel, kernel.value(x, z)

    for a in 1.0, 2.7:
        scales = np.array([a, 0.4])
        expected = RECIPES[name](a, scales)
        kernel, value = build(a, scales, X[0], X[1])
        assert kernel == expected
        assert value == pytest.approx(expected.value(X[0], X[1]), rel=1e-13)


def test_a_loss():
    loss, value = njit(
        lambda e: (nbk.EpsilonInsensitive(e), nbk.EpsilonInsensitive(e).value(1, 3))
    )(0.5)
    assert (loss, value) == (nbk.EpsilonInsensitive(0.5), 1.5)


def test_a_bad_number_raises_pythons_error():
    with pytest.raises(ValueError, match=r"gamma must be positive, not -1\.0"):
        njit(lambda gamma: nbk.RBF(gamma))(-1.0)


@pytest.mark.parametrize(
    "kernel", [nbk.LengthScaled(nbk.Matern(2.5), (1.0, 2.0)) * nbk.Linear(), Untraceable(0.7)]
)
def test_value_and_gradient(kernel):
    x, z = X[:2]
    steps = 1e-6 * np.eye(2)
    expected = [(kernel.value(x + step, z) - kernel.value(x - step, z)) / 2e-6 for step in steps]
    compiled = njit(lambda kernel, x, z, out: kernel.value_and_gradient(x, z, out))
    for call in compiled, type(kernel).value_and_gradient:
        out = np.full(2, np.nan)
        assert call(kernel, x, z, out) == pytest.approx(kernel.value(x, z))
        np.testing.assert_allclose(out, expected, rtol=1e-6)
        with pytest.raises(ValueError, match="out"):
            call(kernel, x, z, np.empty(3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda X, a: nbk.Matern(a, 1.0), "nu decides the formula, so it must be a literal"),
        (lambda X, a: Branching(a), "gamma decides the formula"),
        (lambda X, a: nbk.fit_ridge(X, X, nbk.RBF(), lam=a).predict(X[0]), "row for each point"),
        (lambda X, a: nbk.fit_ridge(X, X, nbk.RBF(), lam=a).centers, "only in Python"),
        (lambda X, a: nbk.solve_cg(a, X), "operator must be a matrix"),
        (lambda X, a: nbk.RBF(gama=a), "no argument 'gama'. Did you mean 'gamma'?"),
        (lambda X, a: nbk.RBF(X[0]), "gamma must be a number, not an array"),
        (lambda X, a: nbk.fit_ridge(X, X, nbk.RBF(), lamb=a), "Did you mean 'lam'?"),
        (lambda X, a: nbk.fit_ridge(X, X, nbk.RBF()), "needs the argument 'lam'"),
        (lambda X, a: nbk.fit_ridge(X, X, a, lam=a), "kernel must be a kernel"),
        (
            lambda X, a: nbk.fit_ridge(X, X, nbk.RBF(), lam="1"),
            "lam must be a number, not a string",
        ),
        (lambda X, a: nbk.fit_ridge(X, X, nbk.RBF(), lam=a, variance=a > 0), "must be a literal"),
        (lambda X, a: nbk.fit_sdca(X, X, nbk.RBF(), lam=a, loss="hing"), "not 'hing'"),
        (lambda X, a: nbk.gram(X, nbk.RBF()), "kernel must be a kernel"),
        (lambda X, a: nbk.online_ridge(nbk.RBF(), lam=a, capacity=3), "'n_columns'"),
        (lambda X, a: nbk.fit_ridge(X, X, nbk.RBF(), lam=a).predict(a), "X must be a matrix"),
        (lambda X, a: nbk.fit_ridge(X, X, nbk.RBF(), lam=a).predict_variance(X), "variance=True"),
    ],
)
def test_a_mistake_is_named_in_a_few_lines(function, message):
    with pytest.raises((numba.TypingError, ValueError)) as caught:
        njit(function)(X, 1.5)
    text = str(caught.value)
    assert message in text
    assert "candidate" not in text
    assert len(text) < 1000
