import numpy as np
import pytest
from sklearn import gaussian_process as peer
from sklearn.gaussian_process.kernels import (
    RBF,
    DotProduct,
    ExpSineSquared,
    Matern,
    RationalQuadratic,
    WhiteKernel,
)

from nbkernels import sklearn as ours
from tests.gp.dense import wavy
from tests.reference import blobs

pytestmark = pytest.mark.filterwarnings("ignore:The optimal value found")
KERNELS = {
    "scaled": (2, 1.0 * RBF([1, 1]) + 0.5 * WhiteKernel(0.1)),
    "bounded": (2, 1.0 * Matern(3, (2, 9), nu=2.5) + WhiteKernel(0.1, "fixed")),
    "composed": (1, RationalQuadratic() * ExpSineSquared(2, 3) + DotProduct() ** 2 + WhiteKernel()),
    "not ours": (2, Matern(nu=2.0) + WhiteKernel()),
}


@pytest.mark.parametrize("name", KERNELS)
def test_the_regressor_has_the_same_likelihood_and_reaches_its_maximum(name):
    d, kernel = KERNELS[name]
    X, y = wavy(80, d)
    y = np.c_[y, 5 - 3 * y]
    options = {"alpha": np.linspace(1e-3, 1e-2, 80), "normalize_y": True}
    found = ours.GaussianProcessRegressor(kernel, **options).fit(X, y)
    expected = peer.GaussianProcessRegressor(kernel, **options).fit(X, y)
    slopes = [model.log_marginal_likelihood(kernel.theta, True)[1] for model in (found, expected)]
    np.testing.assert_allclose(*slopes, rtol=1e-4, atol=1e-4)
    assert found.log_marginal_likelihood_value_ > expected.log_marginal_likelihood_value_ - 1e-3
    low, high = kernel.bounds.T
    assert ((low - 1e-12 <= found.kernel_.theta) & (found.kernel_.theta <= high + 1e-12)).all()


def test_the_model_inside_the_regressor_predicts_the_same():
    X, y = wavy(80)
    regressor = ours.GaussianProcessRegressor(KERNELS["scaled"][1], normalize_y=True)
    mean, std = regressor.fit(X, 100 + 9 * y).predict(X + 0.1, return_std=True)
    np.testing.assert_allclose(regressor.model_.predict(X + 0.1), mean)
    np.testing.assert_allclose(regressor.model_.predict_std(X + 0.1, noise=True), std, rtol=1e-5)


@pytest.mark.parametrize("sizes", [[60, 40], [40, 30, 30]])
def test_the_classifier_has_the_same_likelihood_and_reaches_its_maximum(sizes):
    X, y = blobs(sizes)
    kernel = 2.0 * RBF(1.5) + WhiteKernel(0.1)
    found = ours.GaussianProcessClassifier(kernel).fit(X, y)
    expected = peer.GaussianProcessClassifier(kernel).fit(X, y)
    assert found.log_marginal_likelihood_value_ > expected.log_marginal_likelihood_value_ - 1e-3
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=0.02)
    if len(sizes) == 2:
        pair = [model.log_marginal_likelihood(kernel.theta, True) for model in (found, expected)]
        np.testing.assert_allclose(np.hstack(pair[0]), np.hstack(pair[1]), rtol=1e-6, atol=1e-7)
