import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from nbkernels.features.kitchen_sinks import fourier_features
from tests.reference import FLOATS, by_python

X = np.random.default_rng(0).standard_normal((30, 3))
ROUND = {
    "rbf": nbk.RBF(0.4),
    "matern": nbk.Matern(0.5, 1.5),
    "rational": nbk.RationalQuadratic(0.8, 1.2),
    "composed": 2 * nbk.LengthScaled(nbk.RBF(0.1) * nbk.Matern(2.5, 2), [1, 2, 0.5])
    + nbk.OnColumns(nbk.RBF(0.2) ** 2, [2, 2, -3])
    + 0.5,
}
HEAVY = {
    "laplacian": nbk.Laplacian(0.4),
    "product": nbk.LengthScaled(nbk.Laplacian(0.3), [1, 2, 3]) * nbk.OnColumns(nbk.Matern(), [1]),
}
KERNELS = ROUND | HEAVY
CASES = [(name, variant) for name in KERNELS for variant in ("random", "sobol", "auto")]
CASES += [(name, variant) for name in ROUND for variant in ("orthogonal", "hadamard")]


@pytest.mark.parametrize(("name", "variant"), CASES)
def test_inner_products_approach_the_kernel(name, variant):
    K = by_python(KERNELS[name], X, X)
    Z = nbk.fit_kitchen_sinks(X, KERNELS[name], n_features=60_000, variant=variant).transform(X)
    np.testing.assert_allclose(Z @ Z.T, K, atol=0.018 * K[0, 0])
    np.testing.assert_allclose((Z**2).sum(axis=1), K[0, 0])


@pytest.mark.parametrize("variant", ["random", "orthogonal", "hadamard", "sobol", "quadrature"])
def test_the_points_0_and_1(variant):
    points = [[0], [1]]
    Z = nbk.fit_kitchen_sinks(points, nbk.RBF(0.5), n_features=50_000, variant=variant).transform(
        points
    )
    assert Z[0] @ Z[1] == pytest.approx(0.607, abs=0.01)


def test_one_odd_feature_is_unbiased():
    maps = (nbk.fit_kitchen_sinks(X, nbk.RBF(0.5), n_features=1, seed=s) for s in range(1500))
    Z = np.hstack([features.transform([[1, 0, 0], [2, 0, 0]]) for features in maps])
    assert Z[0] @ Z[1] / 1500 == pytest.approx(0.607, abs=0.06)


@pytest.mark.parametrize(
    ("name", "error"), [("rbf", 1e-9), ("rational", 0.02), ("laplacian", 0.02)]
)
def test_quadrature_is_deterministic_and_accurate_in_few_dimensions(name, error):
    points = X[:, : 2 if name == "rbf" else 1]
    first, second = (
        nbk.fit_kitchen_sinks(
            points, KERNELS[name], n_features=2001, variant="quadrature", seed=seed
        )
        for seed in (0, 1)
    )
    assert np.array_equal(first.frequencies, second.frequencies)
    assert first.kernel_error(points) < error


def test_each_variant_beats_plain_random_features():
    rows = np.random.default_rng(1).standard_normal((600, 8))

    def error(variant, seeds):
        maps = (
            nbk.fit_kitchen_sinks(
                rows[:400], nbk.RBF(0.03), n_features=128, variant=variant, seed=s
            )
            for s in range(seeds)
        )
        return np.mean([features.kernel_error(rows[400:]) for features in maps])

    plain = error("random", 10)
    assert max(error("orthogonal", 10), error("sobol", 10), error("hadamard", 10)) < 0.85 * plain
    assert error("adaptive", 1) < 0.3 * plain


@given(st.integers(1, 30), st.integers(1, 700), st.integers(1, 150), st.sampled_from(FLOATS))
def test_the_tile_equals_numpy_at_any_size(n, d, m, dtype):
    rng = np.random.default_rng(n * d * m)
    rows, W, a = (
        rng.standard_normal((n, d), dtype),
        3 * rng.standard_normal((m, d)) / d**0.5,
        rng.random(m),
    )
    expected = np.hstack([a * np.cos(rows @ W.T), a * np.sin(rows @ W.T)])
    found = fourier_features(rows, W, a)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, atol=3e-5 if dtype == np.float32 else 1e-12)


def test_hadamard_features_are_those_of_the_explicit_matrix():
    features = nbk.fit_kitchen_sinks(X, nbk.RBF(0.4), n_features=200, variant="hadamard")
    H, blocks = scipy.linalg.hadamard(64), features.frequencies.diagonals
    W = np.vstack([(H * c) @ (H * b) @ (H * a) for a, b, c in blocks])[:100, :3]
    angles = X @ W.T * features.frequencies.lengths
    np.testing.assert_allclose(
        features.transform(X), np.hstack([np.cos(angles), np.sin(angles)]) / 10, atol=1e-13
    )


def test_float32_rows_far_from_the_origin():
    far = np.float32(20_000 + X)
    features = nbk.fit_kitchen_sinks(far, nbk.RBF(1), n_features=64)
    np.testing.assert_allclose(
        features.transform(far), features.transform(np.float64(far)), atol=1e-6
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": nbk.RBF() + nbk.Linear()}, "Linear has no random Fourier features"),
        (
            {"kernel": nbk.Laplacian(), "variant": "orthogonal"},
            '"orthogonal" is not valid for Laplacian',
        ),
        (
            {"kernel": nbk.Laplacian(), "variant": "hadamard"},
            '"hadamard" is not valid for Laplacian',
        ),
        (
            {"kernel": nbk.RBF() * nbk.OnColumns(nbk.Matern(), [0]), "variant": "hadamard"},
            "other columns",
        ),
        ({"variant": "quadrature", "n_features": 6}, "needs n_features of at least 2\\^3"),
        ({"variant": "fast"}, "variant must be one of"),
        ({"kernel": nbk.RBF(1) + nbk.RBF(2), "n_features": 2}, "n_features must be at least 4"),
        ({"kernel": nbk.LengthScaled(nbk.RBF(), [1, 2])}, "2 length scales for 3 columns"),
        ({"kernel": nbk.OnColumns(nbk.RBF(), [3])}, "X has only 3"),
        ({"n_features": 0}, "n_features must be a whole number"),
        ({"X": np.empty((0, 3))}, "X has no rows"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        nbk.fit_kitchen_sinks(**{"X": X, "kernel": nbk.RBF(), "n_features": 64, **change})
