import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import nbkernels as nbk
from nbkernels._inputs.memory import free_memory
from tests.reference import FLOATS, assert_close, rbf

pytestmark = pytest.mark.usefixtures("both_paths")

FORMS = [np.asarray, scipy.sparse.csr_array]


@given(st.integers(0, 400), st.integers(0, 400), st.integers(1, 300), st.sampled_from(FLOATS))
def test_any_shape(n, m, d, dtype):
    X, Y = np.split(np.random.default_rng(n).standard_normal((n + m, d)).astype(dtype), [n])
    kernel = nbk.RBF(1 / d)
    assert_close(nbk.gram(kernel, X, Y), rbf(X, Y, 1 / d), dtype)
    square = nbk.gram(kernel, X)
    assert_close(square, rbf(X, X, 1 / d), dtype)
    assert np.array_equal(square, square.T)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("d", [1, 64])
@pytest.mark.parametrize("scale", [None, 3.0])
def test_near_points_far_from_the_rest(d, form, scale, rng):
    X = rng.standard_normal((200, d)).astype(np.float32)
    X[[7, 150]] = 20000
    X[150, 0] = 20001
    for kernel, gamma in (nbk.RBF, 9), (nbk.Laplacian, 3):
        kernel = nbk.LengthScaled(kernel(gamma), [scale] * d) if scale else kernel(1)
        assert nbk.gram(kernel, form(X))[7, 150] == pytest.approx(np.exp(-1), abs=2e-6)
        picked = nbk.matvec(kernel, form(X[7:8]), form(X), np.eye(200, dtype=np.float32)[150])
        assert picked[0] == pytest.approx(np.exp(-1), abs=2e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("d", [3, 12, 100, 800])
def test_accuracy_in_clusters_of_every_tightness(d, dtype, form, rng):
    centres = rng.standard_normal((4, d)).repeat(50, axis=0)
    X = (centres + 10 ** rng.uniform(-4, 0, (200, 1)) * rng.standard_normal((200, d))).astype(dtype)
    distances = cdist(X, X)
    for rate in 1 / d, 10 / d, 1000 / d:
        assert_close(nbk.gram(nbk.RBF(rate), form(X)), np.exp(-rate * distances**2), dtype)
        matern = nbk.gram(nbk.Matern(0.5, rate**-0.5), form(X))
        assert_close(matern, np.exp(-(rate**0.5) * distances), dtype)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("d", [3, 30])
def test_matern_on_nearly_equal_points(nu, d, rng):
    X = np.vstack([np.full(d, 50.0), np.full(d, 50.0) + 1e-8, rng.standard_normal((100, d))])
    K = nbk.gram(nbk.Matern(nu), X)
    assert K[0, 1] == pytest.approx(1, abs=1e-7)
    assert (K.diagonal() == 1).all()
    assert np.array_equal(K, K.T)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("dtype", "huge"), [(np.float32, 1e30), (np.float64, 1e200)])
@pytest.mark.parametrize("kernel", [nbk.RBF(), nbk.Matern(2.5), nbk.RationalQuadratic()])
def test_distances_that_overflow_give_zero(kernel, dtype, huge, form):
    X = (huge * np.eye(20)).astype(dtype)
    assert np.array_equal(nbk.gram(kernel, form(X)), np.eye(20))


def test_mixed_formats_and_float_types(rng):
    X, Y = rng.standard_normal((2, 80, 5)).astype(np.float32)
    for A, B in (
        (scipy.sparse.coo_array(X), np.float64(Y)),
        (np.float64(X), scipy.sparse.csc_matrix(Y)),
    ):
        assert_close(nbk.gram(nbk.RBF(0.2), A, B), rbf(X, Y, 0.2))


def test_a_very_wide_sparse_matrix_is_not_densified(rng):
    n, d = 3000, 5_000_000  # 120 GB if dense.
    columns = rng.integers(d, size=200)[rng.integers(200, size=5 * n)]
    X = scipy.sparse.csr_array((rng.random(5 * n), (np.arange(n).repeat(5), columns)), (n, d))
    used = X[:, np.unique(columns)].toarray()
    assert_close(nbk.gram(nbk.Laplacian(0.3), X), np.exp(-0.3 * cdist(used, used, "cityblock")))


def test_x_is_prepared_in_chunks(rng):
    X, Y = rng.standard_normal((4000, 700)), rng.standard_normal((5, 700))
    assert_close(nbk.gram(nbk.RBF(1e-3), X, Y), rbf(X, Y, 1e-3))
    assert_close(nbk.matvec(nbk.RBF(1e-3), X, Y, np.ones(5)), rbf(X, Y, 1e-3).sum(1))


def test_out(rng, tmp_path):
    X = rng.standard_normal((333, 4))
    out = np.lib.format.open_memmap(tmp_path / "K.npy", "w+", float, (333, 333))
    assert nbk.gram(nbk.RBF(), X, out=out) is out
    assert_close(out, rbf(X, X, 1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda X: np.zeros((3, 4)), "shape"),
        (lambda X: np.zeros((3, 3), np.float32), "float64"),
        (lambda X: np.broadcast_to(0.0, (3, 3)), "writable"),
        (lambda X: X, "overlap"),
    ],
)
def test_a_bad_out_is_refused_untouched(make, message):
    X = np.eye(3)
    out = make(X)
    before = out.copy()
    with pytest.raises(ValueError, match=f"out .*{message}"):
        nbk.gram(nbk.RBF(), X, out=out)
    assert np.array_equal(out, before)


def test_a_matrix_larger_than_memory_is_refused():
    with pytest.raises(MemoryError, match=r"needs 7.2e\+04 GB.*`matvec`"):
        nbk.gram(nbk.RBF(), np.zeros((3_000_000, 1)))


@pytest.mark.skipif(free_memory() < 14e9, reason="the matrix takes 8.7 GB")
@pytest.mark.cold
def test_more_than_two_to_the_31_entries(rng):
    X = rng.standard_normal((46_500, 2)).astype(np.float32)
    edges = [0, 23_000, 46_200, 46_499]
    K = nbk.gram(nbk.RBF(), X)
    assert K.size > 2**31
    assert_close(K[edges], rbf(X[edges], X, 1), np.float32)
    assert np.array_equal(K[:, edges].T, K[edges])


def test_kernel_distances(rng):
    X, Y = rng.standard_normal((2, 40, 3))
    np.testing.assert_allclose(nbk.kernel_distances(nbk.Linear(), X, Y), cdist(X, Y), atol=1e-12)
    distances = nbk.kernel_distances(nbk.RBF(0.5), X)
    np.testing.assert_allclose(distances, np.sqrt(2 - 2 * rbf(X, X, 0.5)), atol=1e-12)
