"""Sparse rows in 2^30 columns. One dense row would take 8 GB, so memory shows any pass over one."""

import pickle
import sys
import tracemalloc

import numba
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import decomposition
from sklearn.linear_model import Ridge

import nbkernels as nbk
from tests import reference
from tests.reference import KERNELS, assert_close, assert_same_columns, points, rbf

WIDTH = 1 << 30
RBF = nbk.RBF(0.3)
free_zeros = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, zeros take memory")

_rng = np.random.default_rng(0)
X = points(_rng, 60, 12)
X[:, 9:] = 0  # Only the queries use the last columns.
QUERIES = points(_rng, 7, 12)
y = X[:, 0] - X[:, 1] ** 2
PLACES = np.sort(_rng.random(12))


def columns(width=WIDTH):
    return (PLACES * width).astype(np.int32)


def wide(dense, width=WIDTH):
    rows = scipy.sparse.csr_array(dense)
    parts = rows.data, columns(width)[rows.indices], rows.indptr
    return scipy.sparse.csr_array(parts, shape=(len(dense), width))


def small_allocations(work):
    """The result of `work`, which must allocate nothing as long as a row when it is run again."""
    work()
    tracemalloc.start()
    try:
        result = work()
        assert tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()
    return result


@pytest.mark.parametrize("name", ["rbf", "linear", "laplacian"])
def test_gram(name):
    kernel, matrix = KERNELS[name]
    K = small_allocations(lambda: nbk.gram(kernel, wide(QUERIES), wide(X)))
    assert_close(K, matrix(QUERIES, X))
    assert_close(nbk.gram_diagonal(kernel, wide(X)), np.diag(matrix(X, X)))


def test_a_formula_that_names_columns_sees_the_true_ones():
    width = 1 << 14
    kernel = nbk.OnColumns(RBF, columns(width)[[5, 1]].tolist())
    assert_close(nbk.gram(kernel, wide(X, width)), rbf(X[:, [5, 1]], X[:, [5, 1]], 0.3))


def test_ridge_predicts_batches_and_points():
    coef, intercept = reference.ridge(rbf(X, X, 0.3), y, 0.1)
    expected = rbf(QUERIES, X, 0.3) @ coef + intercept

    def predictions():
        model = nbk.fit_ridge(wide(X), y, RBF, lam=0.1)
        return model.predict(wide(QUERIES)), model.predict_one(wide(QUERIES[1:2]))

    batch, one = small_allocations(predictions)
    np.testing.assert_allclose(batch, expected, atol=1e-6)
    assert one == pytest.approx(batch[1])

    model = nbk.fit_ridge(wide(X, 1 << 14), y, RBF, lam=0.1)
    dense = wide(QUERIES, 1 << 14).toarray()
    np.testing.assert_allclose(model.predict(dense), batch)
    np.testing.assert_allclose([model.predict_one(row) for row in dense], batch)


@free_zeros
def test_linear_weights_are_in_their_true_columns():
    targets = np.c_[y, X[:, 2]]
    options = {"loss": "squared", "lam": 0.5, "tol": 1e-12}
    peer = Ridge(0.5).fit(X, targets)

    def fit_twice():
        first = nbk.fit_linear_sdca(wide(X[:30]), targets[:30], **options)
        model = nbk.fit_linear_sdca(wide(X), targets, start=first, **options)
        return model, model.predict(wide(QUERIES))

    model, predictions = small_allocations(fit_twice)
    assert model.coef.shape == (WIDTH, 2)
    np.testing.assert_allclose(model.coef[columns()], peer.coef_.T, atol=1e-4)
    np.testing.assert_allclose(predictions, peer.predict(QUERIES), atol=1e-4)


def test_sgd_goes_on_with_new_columns_even_after_pickling():
    width = 1 << 14
    options = {"loss": "squared", "lam": 1.0, "epochs": 3}
    first = nbk.fit_linear_sgd(wide(X, width), y, **options)
    batch = wide(QUERIES[:, ::-1] * (np.arange(12) > 4), width)
    expected = nbk.fit_linear_sgd(wide(X, width).toarray(), y, **options)
    expected = nbk.fit_linear_sgd(batch.toarray(), y[:7], start=expected, **options)
    for start in first, pickle.loads(pickle.dumps(first)):
        model = nbk.fit_linear_sgd(batch, y[:7], start=start, **options)
        np.testing.assert_allclose(model.coef, expected.coef, atol=1e-9)


@free_zeros
def test_pca():
    def fit():
        model = nbk.fit_pca(wide(X), n_components=3)
        return model, model.transform(wide(QUERIES))

    model, scores = small_allocations(fit)
    peer = decomposition.PCA(3).fit(X)
    assert_same_columns(scores, peer.transform(QUERIES), 1e-5)
    np.testing.assert_allclose(model.mean[columns()], peer.mean_)


@free_zeros
def test_k_means():
    def fit():
        model = nbk.fit_kernel_kmeans(wide(X), nbk.Linear(), n_clusters=3)
        return model, model.predict(wide(QUERIES))

    model, clusters = small_allocations(fit)
    means = [X[model.labels == cluster].mean(axis=0) for cluster in range(3)]
    np.testing.assert_allclose(model.centers[:, columns()], means)
    assert np.array_equal(clusters, cdist(QUERIES, means).argmin(axis=1))


def test_hashing_ranks_by_true_distances(tmp_path):
    distances, indices = small_allocations(lambda: nbk.fit_lsh(wide(X)).query(wide(QUERIES), 1))
    np.testing.assert_allclose(distances, np.take_along_axis(cdist(QUERIES, X), indices, axis=1))
    width = 1 << 20
    nbk.save(nbk.fit_lsh(wide(X, width)), tmp_path / "index")
    assert not nbk.load(tmp_path / "index").query(wide(X, width), 1).distances.any()


def test_the_default_kernel_scales_columns_only_if_they_differ():
    assert type(small_allocations(lambda: nbk.fit(wide(X), y)).model.kernel) is nbk.RBF
    unlike = wide(X * np.where(np.arange(12) == 3, 1e6, 1), 70_000)
    assert type(nbk.fit(unlike, y).model.kernel) is nbk.LengthScaled


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_in_compiled_code():
    product = numba.njit(lambda kernel, X, Y, v: nbk.matvec(kernel, X, Y, v))
    rows = nbk.sparse_rows(wide(QUERIES)), nbk.sparse_rows(wide(X))
    assert_close(product(RBF, *rows, y), rbf(QUERIES, X, 0.3) @ y)
