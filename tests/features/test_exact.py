import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from nbkernels.features.exact import polynomial_features
from tests.reference import by_python


@given(st.integers(1, 6), st.integers(1, 5), st.sampled_from([0.0, 1.5]))
def test_polynomial_features_give_the_kernel(d, degree, coef0):
    X = np.random.default_rng(d).standard_normal((9, d))
    Z = polynomial_features(X, degree, 0.3, coef0)
    assert Z.shape[1] == math.comb(d + (coef0 > 0) + degree - 1, degree)
    np.testing.assert_allclose(Z @ Z.T, (0.3 * X @ X.T + coef0) ** degree, atol=1e-10)


@pytest.mark.parametrize(
    "kernel",
    [
        nbk.Linear(),
        3 * nbk.OnColumns(nbk.LengthScaled(nbk.Polynomial(3), [2, 5]), [2, 0]),
        2 * nbk.OnColumns(nbk.Table([[1, 1, 0.5], [1, 1, 0.5], [0.5, 0.5, 2]]), [1]),
    ],
)
def test_wrapped_kernels_and_a_singular_table(kernel, rng):
    X = rng.integers(3, size=(20, 3))
    Z = nbk.fit_exact_features(X, kernel).transform(X)
    np.testing.assert_allclose(Z @ Z.T, by_python(kernel, X, X), atol=1e-12)


def test_refusals():
    with pytest.raises(ValueError, match="RBF has no exact feature map"):
        nbk.fit_exact_features(np.eye(2), 2 * nbk.RBF())
    with pytest.raises(ValueError, match="a Table takes one column, not 2"):
        nbk.fit_exact_features(np.eye(2), nbk.Table(np.eye(2)))
    with pytest.raises(MemoryError, match="One row of polynomial features needs"):
        nbk.fit_exact_features(np.eye(500), nbk.Polynomial(9))
