import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn import decomposition
from sklearn.kernel_approximation import Nystroem

import nbkernels as nbk
from nbkernels.sklearn import KernelPCA
from tests.reference import KERNELS, assert_same_columns, centered, points, rbf


@pytest.mark.parametrize("shape", [(2500, 7), (30, 400), (400, 300)])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_pca_is_scikit_learns(shape, form, rng):
    X = rng.standard_normal(shape) * 0.9 ** np.arange(shape[1]) + 1e4
    ours = nbk.fit_pca(form(X), n_components=4, whiten=True, tol=1e-9)
    theirs = decomposition.PCA(4, whiten=True, svd_solver="full").fit(X)
    np.testing.assert_allclose(
        ours.variances / ours.total_variance, theirs.explained_variance_ratio_
    )
    assert_same_columns(scores := ours.transform(form(X)), theirs.transform(X), 1e-6)
    np.testing.assert_allclose(
        ours.inverse_transform(scores), theirs.inverse_transform(theirs.transform(X))
    )
    np.testing.assert_allclose(ours.transform_one(X[1]), scores[1], atol=1e-9)


@pytest.mark.parametrize("n", [40, 400])
@pytest.mark.parametrize("name", ["rbf", "mixed", "precomputed"])
def test_kernel_pca_is_scikit_learns(n, name, rng):
    kernel, matrix = KERNELS.get(name, (nbk.Precomputed(), KERNELS["laplacian"][1]))
    X, Q = points(rng, n), points(rng, 10)
    K, cross = matrix(X, X), matrix(Q, X)
    data, new = (K, cross) if name == "precomputed" else (X, Q)
    ours = nbk.fit_kernel_pca(data, kernel, n_components=4, tol=1e-9)
    theirs = decomposition.KernelPCA(4, kernel="precomputed", eigen_solver="dense").fit(K)
    np.testing.assert_allclose(ours.eigenvalues, theirs.eigenvalues_)
    np.testing.assert_allclose(ours.embedding, theirs.transform(K), atol=1e-7)
    np.testing.assert_allclose(ours.transform(new), theirs.transform(cross), atol=1e-7)


def test_nystrom_pca_is_pca_of_nystrom_features(rng):
    X = rng.standard_normal((2300, 3))
    features = Nystroem(gamma=0.5, n_components=30, random_state=0).fit(X)
    ours = nbk.fit_kernel_pca(X, nbk.RBF(0.5), n_components=3, centers=features.components_)
    assert_same_columns(
        ours.embedding, decomposition.PCA(3).fit_transform(features.transform(X)), 1e-7
    )
    np.testing.assert_allclose(ours.transform(X), ours.embedding, atol=1e-10)


@pytest.mark.parametrize("n", [20, 300])
@pytest.mark.parametrize("options", [{}, {"n_centers": 10}])
def test_components_past_the_rank_are_zero(n, options, rng):
    X = np.repeat(rng.standard_normal((n, 2)), 2, axis=1) + 3
    model = nbk.fit_kernel_pca(X, nbk.Linear(), n_components=4, **options)
    assert model.eigenvalues[1] > 1
    assert not model.eigenvalues[2:].any()
    assert not model.transform(X + 1)[:, 2:].any()
    assert not nbk.fit_pca(X, n_components=4, whiten=True).transform(X)[:, 2:].any()
    same = nbk.fit_kernel_pca(np.ones((n, 2)), nbk.RBF(), n_components=2, **options)
    assert not same.embedding.any()


def test_kernel_cca_solves_its_eigenproblem(rng):
    t = rng.uniform(-2, 2, 80)
    X, Y = np.c_[t, rng.standard_normal(80)], np.c_[np.cos(2 * t), rng.standard_normal(80)]
    K, L = centered(rbf(X, X, 0.5)), centered(rbf(Y, Y, 1.0))
    smoothers = [M @ np.linalg.inv(M + 0.1 * np.eye(80)) for M in (K, L)]
    expected = np.sqrt(np.sort(np.linalg.eigvals(smoothers[0] @ smoothers[1]).real)[::-1][:3])
    model = nbk.fit_kernel_cca(X, Y, nbk.RBF(0.5), nbk.RBF(1), n_components=3, lam=0.1)
    np.testing.assert_allclose(model.correlations, expected, atol=1e-5)
    u, v = model.x.transform(X), model.y.transform(Y)
    np.testing.assert_allclose([u.std(0, ddof=1), v.std(0, ddof=1)], 1, atol=1e-5)
    assert ((u * v).sum(0) / 79 >= expected).all()


def test_linear_cca_gives_the_principal_angles_and_then_zeros(rng):
    X, Y = rng.standard_normal((50, 4)), rng.standard_normal((50, 2))
    model = nbk.fit_kernel_cca(X, Y, nbk.Linear(), n_components=3, lam=1e-8)
    angles = scipy.linalg.subspace_angles(X - X.mean(0), Y - Y.mean(0))[::-1]
    np.testing.assert_allclose(model.correlations, [*np.cos(angles), 0], atol=1e-7)
    assert not model.y.transform(Y)[:, 2].any()


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "cosine", lambda x, y: (x @ y) ** 2])
@pytest.mark.parametrize("count", [3, None])
def test_the_estimator_is_scikit_learns(kernel, count, rng):
    X, Q = rng.standard_normal((12, 4)), rng.standard_normal((5, 4))
    options = {"kernel": kernel, "fit_inverse_transform": True, "alpha": 0.1}
    ours, theirs = (cls(count, **options).fit(X) for cls in (KernelPCA, decomposition.KernelPCA))
    np.testing.assert_allclose(ours.eigenvectors_, theirs.eigenvectors_, atol=1e-7)
    np.testing.assert_allclose(Z := ours.transform(Q), theirs.transform(Q), atol=1e-7)
    np.testing.assert_allclose(ours.inverse_transform(Z), theirs.inverse_transform(Z), atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: nbk.fit_pca(X, n_components=3), "n_components is 3, and X is only 6 x 2"),
        (lambda X: nbk.fit_pca(X[:1], n_components=1), "at least 2 rows"),
        (lambda X: nbk.fit_kernel_pca(X, nbk.RBF(), n_components=7), "X has only 6 rows"),
        (lambda X: nbk.fit_kernel_pca(X, nbk.RBF(), n_components=3, n_centers=2), "centers has"),
        (lambda X: nbk.fit_kernel_pca(1 - np.eye(2), nbk.Precomputed(), n_components=1), "semi-"),
        (lambda X: nbk.fit_kernel_cca(X, X[1:], nbk.RBF(), n_components=1, lam=1), "Y has 5"),
        (lambda X: nbk.fit_kernel_cca(X, X, nbk.RBF(), n_components=1, lam=0), "lam must be"),
    ],
)
def test_bad_input(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(rng.standard_normal((6, 2)))


@pytest.mark.parametrize(
    ("kernel", "d", "offset"),
    [(nbk.RBF(0.01), 1, 0), (nbk.RBF(1e-5), 3, 0), (nbk.Polynomial(2), 3, 100)],
)
def test_eigenvalues_below_float32s_rounding(kernel, d, offset, rng):
    X = rng.standard_normal((600, d)) + offset
    model, K = nbk.fit_kernel_pca(X, kernel, n_components=10), nbk.gram(kernel, X)
    expected = np.linalg.eigvalsh(centered(K))[:-11:-1]
    np.testing.assert_allclose(model.eigenvalues, expected, rtol=1e-6, atol=1e-13 * np.trace(K))
    assert model.report.iterations < 30


@pytest.mark.parametrize("options", [{}, {"n_centers": 9}])
def test_an_offset_costs_the_linear_kernel_nothing(options, rng):
    X = rng.standard_normal((300, 3)) + 1e7
    model = nbk.fit_kernel_pca(X, nbk.Linear(), n_components=3, **options)
    assert_same_columns(
        model.transform(X), decomposition.PCA(svd_solver="full").fit_transform(X), 1e-5
    )
    with pytest.warns(RuntimeWarning, match="only by rounding"):
        nbk.fit_kernel_pca(X * 1e-9, nbk.RBF(1), n_components=1, **options)


@pytest.mark.parametrize("single", [False, True])
def test_pca_keeps_small_variances_beside_a_large_one(single, rng):
    X = rng.standard_normal((600, 3)) * [1e4 if single else 1e7, 1, 2]
    X = np.float32(X @ np.linalg.qr(X[:3, ::-1] / X.std(0)[::-1])[0]) if single else X
    expected = scipy.linalg.svdvals(X - X.mean(0, dtype=float)) ** 2 / 599
    np.testing.assert_allclose(nbk.fit_pca(X, n_components=3).variances, expected, rtol=1e-3)


@pytest.mark.parametrize("scale", [1e17, 1e38])
def test_pca_of_float32_whose_squares_overflow(scale, rng):
    X = np.float32(scale * rng.uniform(-3, 3, (300, 4)))
    expected = decomposition.PCA(2).fit(np.float64(X)).explained_variance_
    np.testing.assert_allclose(nbk.fit_pca(X, n_components=2).variances, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3100, 211), np.float64), ((3100, 211), np.float32), ((700, 530), np.float64)],
)
def test_pca_of_a_flat_spectrum_whose_mean_drifts(shape, dtype, rng):
    X = (rng.standard_normal(shape) + 1e3).astype(dtype)
    X[:, 1] += np.linspace(0, 9, len(X))
    X[:, 2] = 0.1
    covariance = np.cov(np.float64(X).T)
    model = nbk.fit_pca(X, n_components=5)
    tolerance = 1e-5 if dtype is np.float32 else 1e-9
    assert model.report.converged
    np.testing.assert_allclose(model.mean, X.mean(axis=0, dtype=np.float64))
    np.testing.assert_allclose(model.variances, np.linalg.eigvalsh(covariance)[:-6:-1], tolerance)
    residuals = model.components @ covariance - model.variances[:, None] * model.components
    assert np.abs(residuals).max() < tolerance * model.variances[0]
    assert np.array_equal(model.mean, nbk.fit_pca(X, n_components=5, parallel=False).mean)
