from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as theirs

import nbkernels as nbk
from nbkernels.gp import family
from nbkernels.kernels.parameters import parameters_of, with_parameters
from tests.gp.dense import Cauchy, Dense, wavy
from tests.reference import KERNELS, points


@dataclass(frozen=True)
class Looped(nbk.Kernel):
    """It takes the scalar path, and has a negative field and a zero."""

    exponent: float
    shift: float

    def value(self, x, y):
        total = 0.0
        for k in range(len(x)):
            total += abs(x[k] - y[k])
        return np.exp(self.exponent * total) + (x[0] - self.shift) * (y[0] - self.shift)


NESTED = nbk.OnColumns(nbk.Matern(2.5), [0, 2]) + 2 * nbk.OnColumns(nbk.DampedCosine(), [2])
TRACED = {
    **{name: KERNELS[name][0] for name in ("matern12", "periodic", "polynomial", "mixed")},
    "nested": nbk.LengthScaled(NESTED, np.ones(6)),
    "user": 3 * Cauchy(1.0) * nbk.Warped(nbk.Laplacian(0.2), np.sqrt),
}


def assert_matches_differences(kernel, X, y, intercept=True):
    def value(kernel=kernel, noise=0.3):
        return Dense(X, y, kernel, noise, intercept).log_likelihood()

    found = nbk.gp_likelihood(X, y, kernel, 0.3, intercept)
    assert found.value == pytest.approx(value(), rel=1e-10)
    expected = {"noise": (value(noise=0.3 + 1e-6) - value(noise=0.3 - 1e-6)) / 2e-6}
    for path, _, values in (parameters := list(parameters_of(kernel))):
        steps = 1e-6 * np.eye(len(values))
        above = [value(with_parameters(kernel, {path: values + step})) for step in steps]
        below = [value(with_parameters(kernel, {path: values - step})) for step in steps]
        expected[parameters[len(expected) - 1].name] = np.subtract(above, below) / 2e-6
    assert found.gradient.keys() == expected.keys()
    for name, slope in expected.items():
        np.testing.assert_allclose(found.gradient[name], np.squeeze(slope), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", TRACED)
def test_one_pass_gives_the_gradient_in_every_parameter(name, rng, monkeypatch):
    monkeypatch.delattr(family.Covariance, "contract")  # The one that takes differences.
    assert_matches_differences(TRACED[name], points(rng, 70, 6), rng.standard_normal(70))


def test_a_formula_that_cannot_be_traced_has_a_gradient_too(rng):
    assert_matches_differences(Looped(-0.5, 0.0), points(rng, 30, 3), rng.standard_normal(30))


@given(st.integers(1, 300), st.integers(1, 3), st.booleans())
def test_any_number_of_rows_and_targets(n, n_targets, intercept):
    rng = np.random.default_rng(n)
    X, y = rng.random((n, 6)), rng.standard_normal((n, n_targets))
    assert_matches_differences(TRACED["matern12"], X, y, intercept)


def test_it_equals_scikit_learn_even_far_from_the_origin():
    X, y = wavy(300)
    X = np.round(X * 2**20) / 2**20
    kernel = 2.0 * theirs.Matern([0.3, 0.8], nu=1.5) + theirs.WhiteKernel(0.05)
    peer = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X, y)
    value, gradient = peer.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    ours = 2.0 * nbk.LengthScaled(nbk.Matern(1.5), [0.3, 0.8])
    found = nbk.gp_likelihood(X + 2.0**30, y, ours, 0.05, fit_intercept=False)
    slopes = np.hstack([found.gradient[name] for name in ("factor", "length_scales", "noise")])
    assert found.value == pytest.approx(value, rel=1e-9)
    np.testing.assert_allclose(slopes * np.exp(kernel.theta), gradient, rtol=1e-7)
