import numpy as np
import pytest
import scipy.sparse

import nbkernels as nbk

# Table 9.1 of Wendland's Scattered Data Approximation, each scaled to 1 at 0.
PUBLISHED = {
    (1, 0): lambda r: 1 - r,
    (1, 1): lambda r: (1 - r) ** 3 * (3 * r + 1),
    (1, 2): lambda r: (1 - r) ** 5 * (8 * r**2 + 5 * r + 1),
    (3, 0): lambda r: (1 - r) ** 2,
    (3, 1): lambda r: (1 - r) ** 4 * (4 * r + 1),
    (3, 2): lambda r: (1 - r) ** 6 * (35 * r**2 + 18 * r + 3) / 3,
    (5, 2): lambda r: (1 - r) ** 7 * (16 * r**2 + 7 * r + 1),
}


@pytest.mark.parametrize(("dimension", "smoothness"), PUBLISHED)
def test_the_published_polynomials(dimension, smoothness):
    kernel, profile = nbk.Wendland(2, smoothness, dimension), PUBLISHED[dimension, smoothness]
    for distance in 0, 0.3, 1.9, 2, 7:
        assert kernel.value([1], [1 + distance]) == pytest.approx(profile(min(distance / 2, 1)))


@pytest.mark.parametrize("form", [np.asarray, np.float32, scipy.sparse.csr_array])
def test_tiles_give_exact_zeros_and_refuse_too_many_columns(form, rng):
    X = 2 * rng.random((60, 4))
    r = np.minimum(np.linalg.norm(X[:, None, :3] - X[:, :3], axis=-1), 1)
    K = nbk.gram(nbk.Wendland(), form(X[:, :3]))
    np.testing.assert_allclose(K, PUBLISHED[3, 1](r), atol=2e-6)
    assert not K[r == 1].any()
    with pytest.raises(ValueError, match="raise its dimension"):
        nbk.gram(nbk.Wendland(), form(X))


def test_no_route_takes_too_many_columns(rng):
    X, kernel = rng.random((1500, 2)), nbk.Wendland(0.01, dimension=1)
    for attempt in (
        lambda: kernel.value(X[0], X[1]),
        lambda: nbk.fit_ridge(X, X[:, 0], kernel, lam=1),
        lambda: nbk.structured_operator(kernel, X, "sparse"),
    ):
        with pytest.raises(ValueError, match="raise its dimension"):
            attempt()


def test_the_gradient_is_the_polynomials():
    model = nbk.fit_ridge([[0.0]], [2.0], nbk.Wendland(), lam=1, fit_intercept=False)
    r = np.array([0, 0.2, 0.9, 3])
    expected = -20 * r * np.maximum(1 - r, 0) ** 3
    np.testing.assert_allclose(model.gradient(r[:, None])[:, 0], expected, atol=1e-12)
