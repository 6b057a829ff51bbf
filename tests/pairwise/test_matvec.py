import numba
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from tests.reference import FLOATS, MIXED, TOLERANCE, assert_close, mixed, points, rbf

pytestmark = pytest.mark.usefixtures("both_paths")

FORMS = [np.asarray, scipy.sparse.csr_array]


def assert_product(actual, K, v, dtype):
    assert actual.dtype == dtype
    assert actual.shape == (K @ v).shape
    assert (np.abs(actual - K @ v) <= TOLERANCE[dtype] * np.abs(v).sum(0) * K.max(initial=1)).all()


@given(
    st.integers(0, 700),
    st.integers(0, 700),
    st.integers(1, 20),
    st.sampled_from([(), (0,), (1,), (5,)]),
    st.sampled_from(FLOATS),
    st.sampled_from(FORMS),
)
def test_any_shape(n, m, d, columns, dtype, form):
    rng = np.random.default_rng(m)
    X, Y, v = (
        rng.standard_normal(shape).astype(dtype) for shape in [(n, d), (m, d), (m, *columns)]
    )
    kernel, B = nbk.RBF(1 / d), form(Y)
    assert_product(nbk.matvec(kernel, form(X), B, v), rbf(X, Y, 1 / d), v, dtype)
    assert_product(nbk.matvec(kernel, B, B, v), rbf(Y, Y, 1 / d), v, dtype)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n", [2500, 4200])
def test_each_leaf_has_its_own_view_of_the_data(n, form, rng):
    X, v = points(rng, n), rng.standard_normal((n, 2))
    X[:, 0] += 100  # Centring this column must not reach the linear term.
    A = form(X)
    assert_product(nbk.matvec(MIXED, A, A, v), mixed(X, X), v, np.float64)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("n", "m", "t"), [(1031, 1031, 101), (257, 4099, 49), (17_001, 63, 31)])
def test_many_vectors(n, m, t, dtype, form, rng):
    X, Y, v = (dtype(rng.standard_normal(shape)) for shape in [(n, 3), (m, 3), (m, t)])
    found = nbk.matvec(nbk.RBF(0.3), form(X), form(Y), v)
    assert_product(found, rbf(X, Y, 0.3), v, dtype)
    assert np.array_equal(found, nbk.matvec(nbk.RBF(0.3), form(X), form(Y), v, parallel=False))


def test_long_sums_keep_their_accuracy():
    Y, v = np.zeros((3_000_000, 1), np.float32), np.full(3_000_000, 0.1, np.float32)
    assert nbk.matvec(nbk.RBF(), Y[:2], Y, v)[0] == pytest.approx(3e5, rel=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_the_result_does_not_depend_on_the_threads(form, rng):
    X, v = form(np.float32(points(rng, 5000))), np.float32(rng.standard_normal(5000))
    for Y in X, X.copy():
        serial = nbk.matvec(nbk.RBF(), X, Y, v, parallel=False)
        for threads in range(1, numba.config.NUMBA_NUM_THREADS + 1)[-3:]:
            numba.set_num_threads(threads)
            assert np.array_equal(nbk.matvec(nbk.RBF(), X, Y, v), serial)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", ["on the fly", "stored", "precomputed", "sparse"])
def test_every_operator_is_the_same_matrix(kind, dtype, rng):
    X, v = points(rng, 300).astype(dtype), rng.standard_normal((300, 2))
    K = rbf(X, X, 0.3)
    if kind == "precomputed":
        K = K.astype(dtype)
        operator = nbk.gram_operator(nbk.Precomputed(), K)
    else:
        data = scipy.sparse.csr_array(X) if kind == "sparse" else X
        operator = nbk.gram_operator(nbk.RBF(0.3), data, store=kind == "stored")
    assert operator.shape == (300, 300)
    assert_product(operator @ v, K, v, np.float64)
    assert_product(operator.matvec(v[:, 0].astype(np.float32)), K, v[:, 0], np.float32)
    largest = scipy.sparse.linalg.eigsh(operator.as_linear_operator(), k=2, v0=v[:, 0])[0]
    assert_close(largest, np.linalg.eigvalsh(np.float64(K))[-2:], slack=10)
