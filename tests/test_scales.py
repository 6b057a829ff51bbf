"""Scale and offset cost no digits: Unix times, large prices, sentinels, float32 and tiny lam."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numba import njit
from scipy.spatial.distance import cdist
from sklearn import kernel_approximation, linear_model

import nbkernels as nbk
from nbkernels import sklearn as ours

UNIX = 1.7e9


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.mark.parametrize("degree", [3, 5])
def test_one_sentinel_cell_leaves_the_others_their_neighbours(degree, rng):
    X, queries = rng.standard_normal((1000, 3)), rng.standard_normal((200, 3))
    X[17, 1] = 9999
    own = (np.square(X).sum(axis=1) + 1) ** degree
    expected = np.argsort(own - 2 * (queries @ X.T + 1) ** degree, axis=1)[:, :5]
    kernel = nbk.Polynomial(degree)
    assert np.array_equal(nbk.fit_neighbors(X, kernel).query(queries).indices, expected)
    assert np.array_equal(np.argsort(nbk.kernel_distances(kernel, queries, X))[:, :5], expected)


SCALES = np.array([3.0, 0.7])
RBF = nbk.RBF()


@pytest.mark.parametrize(
    ("kernel", "scales"),
    [
        (2 * RBF, 1),
        (RBF + 1, 1),
        (nbk.Exp(RBF), 1),
        (nbk.Polynomial(1, 2.0), 1),
        (nbk.OnColumns(nbk.Linear(), [0]) + nbk.OnColumns(nbk.Linear(), [1]), 1),
        (RBF**2 * nbk.Matern() + nbk.RBF(3.0), 1),
        (nbk.LengthScaled(nbk.Linear(), SCALES), SCALES),
        (0.5 * nbk.LengthScaled(nbk.Matern(), SCALES), SCALES),
        (nbk.OnColumns(RBF + nbk.Linear(), [1]), [np.inf, 1]),
    ],
)
def test_neighbours_under_a_rule_are_those_of_the_plain_distance(kernel, scales, rng):
    near, queries = np.split(np.round(rng.uniform(0, 3000, (500, 2)), 3), [400])
    X, queries = near + UNIX, queries + UNIX
    expected = np.argsort(cdist((queries - UNIX) / scales, (X - UNIX) / scales))[:, :3]
    index = nbk.fit_neighbors(X, kernel)
    assert np.array_equal(index.query(queries, 3).indices, expected)

    small = near / 2000
    K = np.array([[kernel.value(a, b) for b in small[:30]] for a in small[:30]])
    distances = np.sqrt(np.maximum(np.diag(K) + np.diag(K)[:, None] - 2 * K, 0))
    assert np.allclose(nbk.kernel_distances(kernel, small[:30]), distances, atol=1e-7)


def test_a_rule_keeps_its_plain_distance_in_compiled_code(rng):
    X = rng.uniform(0, 3000, (200, 2)) + UNIX
    index = nbk.fit_neighbors(X, 2 * nbk.LengthScaled(RBF, SCALES) ** 2 + 1)
    found = njit(lambda index, x: index.query_one(x, 4))(index, X[7] + 1)
    np.testing.assert_equal(found, index.query_one(X[7] + 1, 4))


def test_clusters_and_embeddings_under_scaled_linear_kernels_ignore_an_offset(rng):
    X = np.round(rng.standard_normal((90, 2)) + 8 * np.eye(3, 2).repeat(30, axis=0), 2)
    kernel, plain = 4 * nbk.LengthScaled(nbk.Linear(), SCALES), 2 * X / SCALES
    far = X + UNIX
    model = nbk.fit_kernel_kmeans(far, kernel, n_clusters=3)
    assert np.array_equal(
        model.labels, nbk.fit_kernel_kmeans(plain, nbk.Linear(), n_clusters=3).labels
    )
    assert np.array_equal(model.predict(far), model.labels)
    expected = nbk.fit_hierarchical(plain).linkage[:, 2]
    assert np.allclose(nbk.fit_hierarchical(far, kernel).linkage[:, 2], expected, atol=1e-5)
    embedding = nbk.fit_mds(far, kernel).embedding
    assert np.allclose(cdist(embedding, embedding), cdist(plain, plain), atol=1e-4)
    components = nbk.fit_kernel_pca(far, kernel, n_components=2).transform(far)
    assert np.allclose(cdist(components, components), cdist(plain, plain), atol=1e-4)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("width", [4, 301, 1500])
@pytest.mark.parametrize("span", [10.0, 3e7, 3e10])
def test_pca_beside_a_column_of_unix_times(form, width, span, rng):
    X = 0.1 * rng.standard_normal((400, width)) * (rng.random((400, width)) < 0.05)
    X[:, :3] = [3, 2, 1] * rng.standard_normal((400, 3))
    X[:, 3] = UNIX + span * rng.random(400)
    # Pivoted QR first, so that the reference too resolves the small singular values.
    triangle, order = scipy.linalg.qr(X - X.mean(axis=0), mode="r", pivoting=True)
    vectors, values, _ = np.linalg.svd(triangle.T, full_matrices=False)
    model = nbk.fit_pca(form(X), n_components=4)
    np.testing.assert_allclose(model.variances, values[:4] ** 2 / 399, rtol=1e-5)
    assert np.allclose(np.abs(model.components[:, order] @ vectors[:, :4]), np.eye(4), atol=1e-4)
    np.testing.assert_allclose(model.transform(form(X)).var(axis=0, ddof=1), model.variances, 1e-5)


def test_linear_kernel_pca_beside_a_column_of_unix_times(rng):
    X = np.c_[UNIX + 3e7 * rng.random(300), [3, 1] * rng.standard_normal((300, 2))]
    model, plain = ours.KernelPCA().fit(X), nbk.fit_pca(X, n_components=3)
    np.testing.assert_allclose(model.eigenvalues_ / 299, plain.variances)
    np.testing.assert_allclose(np.abs(model.transform(X)), np.abs(plain.transform(X)), atol=1e-5)
    assert np.allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(3))


def test_a_linear_term_that_swamps_the_data_is_centred_or_refused(rng):
    X = rng.standard_normal((200, 3)) + np.array([UNIX, 0, 0])
    y, kernel = X[:, 1], RBF + nbk.Linear()
    pairs = nbk.fit_kernel_cca(X, y[:, None], nbk.Linear(), n_components=1, lam=1e-3)
    assert np.allclose(pairs.x.transform(X), pairs.y.transform(y[:, None]), atol=1e-3)
    for call in (
        lambda: nbk.fit_nystrom(X, nbk.Linear(), n_centers=50),
        lambda: nbk.fit_ridge(X, y, kernel, lam=0.1, variance=True),
        lambda: nbk.fit_sdca(X, y > 0, kernel, lam=0.1),
        lambda: nbk.fit_kernel_sgd(X, y > 0, kernel, lam=0.1),
        lambda: nbk.fit_kernel_pca(X, kernel, n_components=2),
        lambda: nbk.fit_kernel_kmeans(X, kernel, n_clusters=2),
    ):
        with pytest.raises(ValueError, match=r"column 0 of X.* Centre and scale"):
            call()


def test_sgd_that_raw_scales_ruin_says_so(rng):
    X = np.c_[rng.normal(1e6, 3e5, 500), rng.standard_normal(500)]
    with pytest.raises(ValueError, match="far worse than a constant"):
        nbk.fit_kernel_sgd(X, X[:, 1] + X[:, 0] / 3e5, nbk.Polynomial(2), loss="squared", lam=0.1)


def test_predictions_keep_the_precision_of_the_targets(tmp_path, rng):
    X = np.float32(rng.uniform(0, 6, (500, 1)))
    y = UNIX + 30 * np.sin(np.float64(X[:, 0]))
    nbk.save(nbk.fit_ridge(X, y, RBF, lam=1e-3), tmp_path / "ridge")
    model = nbk.load(tmp_path / "ridge")
    assert rmse(model.predict(X), y) < 0.02
    assert rmse(njit(lambda model, X: model.predict(X))(model, X), y) < 0.02
    assert rmse(ours.SVR(C=100).fit(X, y).predict(X), y) < 0.2
    nbk.save(nbk.fit_ridge(X, np.float32(y - UNIX), RBF, lam=1e-3), tmp_path / "ridge")
    assert nbk.load(tmp_path / "ridge").predict(X).dtype == np.float32


@pytest.mark.parametrize("alpha", [1.0, [1.0, 1e12]])
def test_kernel_ridge_on_prices_is_ridge_on_the_columns(alpha, rng):
    X = np.c_[rng.normal(1e6, 3e5, 600), rng.uniform(0, 80, 600), rng.random(600) < 0.5]
    y = X @ [[1e-5, 2e-5], [0.3, 0.1], [20, 5]] + rng.normal(0, 0.01, (600, 2))
    peer = linear_model.Ridge(np.atleast_1d(alpha), fit_intercept=False, solver="svd")
    expected = peer.fit(X, y).predict(X)
    np.testing.assert_allclose(
        ours.KernelRidge(np.array(alpha)).fit(X, y).predict(X), expected, 1e-7
    )


@pytest.mark.parametrize(("n", "step"), [(300, 1.0), (4000, 3600.0)])
def test_rbf_plus_linear_on_unix_times(n, step, tmp_path, rng):
    days = np.arange(n) / 10
    X, truth = UNIX + step * np.arange(n)[:, None], np.sin(days) + 0.05 * days
    y, weights = truth + 0.1 * rng.standard_normal(n), rng.integers(0, 3, n)
    kernel = nbk.RBF(0.005 / step**2) + nbk.Linear()
    nbk.save(nbk.fit_ridge(X, y, kernel, lam=0.1, sample_weight=weights), tmp_path / "model")
    model = nbk.load(tmp_path / "model")

    # The reference has the slope and the intercept as unknowns of their own, in a bordered system.
    kept, t = weights > 0, np.arange(n) / n - 0.5
    K, F = np.exp(-0.5 * (days[:, None] - days[kept]) ** 2), np.c_[t, np.ones(n)]
    penalties = np.diag([-1 / (n * step) ** 2, 0])
    system = np.block([[K[kept] + np.diag(0.1 / weights[kept]), F[kept]], [F[kept].T, penalties]])
    expected = np.c_[K, F] @ np.linalg.solve(system, np.r_[y[kept], 0, 0])
    assert model.report.converged
    assert np.abs(model.predict(X) - expected).max() < 1e-4
    assert rmse(expected, truth) < 0.05
    assert njit(lambda model, x: model.predict_one(x))(model, X[5]) == pytest.approx(
        expected[5], abs=1e-4
    )
    few = nbk.fit_nystrom_ridge(X, y, kernel, lam=0.1, sample_weight=weights, centers=X[::5])
    assert np.abs(few.predict(X) - expected).max() < 0.02
    slope = np.diff(model.predict(X[50] + step * np.array([[-0.125], [0.125]]))) * 4 / step
    assert model.gradient_one(X[50]) == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize(
    "times",
    [UNIX + np.arange(60_000) / 10, np.float32(np.arange(60_000) / 10)],
    ids=["unix", "f32"],
)
@pytest.mark.parametrize("lam", [0.1, 1e-3])
def test_even_spacing_is_judged_within_the_rounding_of_the_times(times, lam, rng):
    exact = np.arange(60_000)[:, None] / 10
    y, kernel = np.sin(exact[:, 0]) + 0.1 * rng.standard_normal(60_000), nbk.Matern(1.5, 3)
    model = nbk.fit(times[:, None], y, kernel, lam=lam)
    expected = nbk.fit_ridge(exact, y, kernel, lam=lam).predict(exact[::50])
    assert model.report.method == "toeplitz"
    assert np.abs(model.predict(times[::50, None]) - expected).max() < 1e-3


def test_float32_nystrom_features_serve_a_tiny_lam(rng):
    X = np.float32(rng.standard_normal((1500, 6)))
    y, kernel = np.sin(X[:, 0]) * X[:, 1] + X[:, 2] ** 2, nbk.RBF(0.002)
    features = nbk.fit_nystrom(X, kernel, n_centers=300)
    wide = nbk.fit_nystrom_ridge(np.float64(X), y, kernel, lam=1e-8, centers=features.centers)
    model = nbk.fit_feature_ridge(X, y, features, lam=1e-8)
    assert rmse(model.predict(X), wide.predict(X)) < 0.01 * rmse(wide.predict(X), y)


def test_nystroem_resolves_as_much_as_scikit_learns(rng):
    X = rng.standard_normal((2000, 3))
    y = np.sin(3 * X[:, 0]) * np.cos(X[:, 1])
    scores = []
    for maker in ours.Nystroem, kernel_approximation.Nystroem:
        Z = maker(gamma=0.02, n_components=200, random_state=0).fit_transform(X)
        scores.append(linear_model.Ridge(1e-8, solver="svd").fit(Z, y).score(Z, y))
    assert scores[0] > scores[1] - 0.002


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("kernel", "size"),
    [
        (nbk.Tanimoto(), 1e19),
        (nbk.Tanimoto(), 1e-25),
        (1e-25 * nbk.Polynomial(3), 1e7),
        (nbk.RBF(1e-42), 1e21),
        (nbk.RBF(1e50), 1e-25),
    ],
)
def test_float32_gives_every_value_that_fits_it(kernel, size, form, rng):
    X, v = np.float32(size * rng.uniform(0.5, 1.5, (30, 3))), np.float32(rng.random(30))
    K = np.array([[kernel.value(a, b) for b in np.float64(X)] for a in np.float64(X)])
    found = nbk.gram(kernel, form(X))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, K, 1e-6)
    np.testing.assert_allclose(nbk.matvec(kernel, form(X), form(X), v), K @ v, 1e-6)
    np.testing.assert_allclose(nbk.gram_operator(kernel, form(X)) @ v, K @ v, 1e-6)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e7), (np.float64, 1e60)])
def test_a_value_beyond_the_float_type_is_an_error(dtype, size, rng):
    X, kernel = rng.random((30, 3)).astype(dtype), nbk.Polynomial(3)
    X[4] = size
    for call in (
        lambda: nbk.gram(kernel, X),
        lambda: nbk.gram_diagonal(kernel, X),
        lambda: nbk.matvec(kernel, X, X, X[:, 0]),
    ):
        with pytest.raises(ValueError, match=r"beyond the range of float\d+. Scale"):
            call()


@pytest.mark.parametrize("width", [1, 3, 12])
@pytest.mark.parametrize("inner", [RBF, nbk.Laplacian(), nbk.Matern(0.5)], ids=repr)
def test_length_scales_cost_an_offset_no_digits(inner, width, rng):
    X = 1.7e12 + np.round(rng.standard_normal((300, width)), 2)
    X[0, 0] = 1e18  # A sentinel, where the centre is sampled.
    scales = rng.uniform(2, 4, width)
    kernel = nbk.LengthScaled(inner, scales)
    expected = nbk.gram(inner, (X - 1.7e12) / scales)
    assert np.abs(nbk.gram(kernel, X) - expected).max() < 1e-13
    assert np.abs(nbk.gram(kernel, scipy.sparse.csr_array(X)) - expected).max() < 1e-13
    assert kernel.value(X[1], X[2]) == pytest.approx(expected[1, 2], abs=1e-13)
    assert njit(lambda k, x, y: k.value(x, y))(kernel, X[1], X[2]) == pytest.approx(
        expected[1, 2], abs=1e-13
    )


def test_a_period_costs_an_offset_no_digits(rng):
    times = 1.7e12 + np.round(rng.uniform(0, 20, 20), 1)
    turns = [[float(Fraction(a - b) / Fraction(7.3)) for b in times] for a in times]
    expected = np.exp(-2 * np.sin(math.pi * np.array(turns)) ** 2)
    assert np.abs(nbk.gram(nbk.Periodic(7.3), times[:, None]) - expected).max() < 1e-13
