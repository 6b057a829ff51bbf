import dataclasses
import pickle

import numpy as np
import pytest
import scipy.sparse

import nbkernels as nbk
from nbkernels.testing import check_kernel
from tests.reference import FLOATS, KERNELS, assert_close, by_python, points


@pytest.mark.parametrize("name", KERNELS)
def test_python_value_matches_the_reference(name, rng):
    kernel, reference = KERNELS[name]
    X = points(rng, 12)
    assert_close(by_python(kernel, X, X), reference(X, X))
    assert kernel.value(list(X[1]), list(X[2])) == pytest.approx(reference(X, X)[1, 2])
    assert check_kernel(kernel, X).runs_on_tiles


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", KERNELS)
def test_tiles_match_the_reference(name, dtype, form, rng):
    kernel, reference = KERNELS[name]
    X = points(rng, 141)
    Y = np.vstack([X[:3], points(rng, 70)])
    A, B = form(X.astype(dtype)), form(Y.astype(dtype))
    cross, square = nbk.gram(kernel, A, B), nbk.gram(kernel, A)
    assert cross.dtype == square.dtype == dtype
    assert_close(cross, reference(X, Y), dtype)
    assert_close(square, reference(X, X), dtype)
    assert np.array_equal(square, square.T)
    assert_close(nbk.gram_diagonal(kernel, A), reference(X, X).diagonal(), dtype)


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_are_frozen_values(name):
    kernel = KERNELS[name][0]
    nbk.gram(kernel, np.ones((1, 6)))
    copy = pickle.loads(pickle.dumps(kernel))
    assert copy == kernel
    assert hash(copy) == hash(kernel)
    with pytest.raises(dataclasses.FrozenInstanceError):
        kernel.gamma = 2


def test_periodic_is_a_product_over_coordinates():
    assert_close(nbk.gram(nbk.Periodic(period=1), [[0, 0], [1, 0], [0, 1]]), np.ones((3, 3)))


def test_tanimoto_of_empty_fingerprints():
    assert nbk.gram(nbk.Tanimoto(), [[0, 0], [0, 0], [1, 0]])[0].tolist() == [1, 1, 0]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_table(form, rng):
    factor = rng.standard_normal((5, 3))
    table, labels = factor @ factor.T, rng.integers(5, size=(90, 1))
    assert_close(nbk.gram(nbk.Table(table), form(labels)), table[labels, labels.T])
    assert nbk.Table(table).value([1], [3]) == pytest.approx(table[1, 3])
    assert nbk.Table(table) == nbk.Table(table.copy()) != nbk.Table(2 * table)


@pytest.mark.parametrize("label", [-1, 2, 0.5])
def test_table_refuses_what_is_not_an_index(label):
    with pytest.raises(ValueError, match=r"X, row 1: .* whole number"):
        nbk.gram(nbk.Table(np.eye(2)), [[0], [label]])
    with pytest.raises(ValueError, match="whole number"):
        nbk.Table(np.eye(2)).value([0], [label])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_chi_squared_refuses_negative_data(form):
    with pytest.raises(ValueError, match="Y, row 2: a value is negative"):
        nbk.gram(nbk.ChiSquared(), form([[1.0]]), form([[1.0], [0.0], [-1.0]]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nbk.RBF(-1), "gamma must be positive"),
        (lambda: nbk.Laplacian(np.nan), "gamma must be finite"),
        (lambda: nbk.RBF("scale"), "gamma must be a number"),
        (lambda: nbk.Matern(nu=1), "nu must be 0.5, 1.5 or 2.5"),
        (lambda: nbk.Periodic(period=0), "period must be positive"),
        (lambda: nbk.Polynomial(degree=2.5), "degree must be a whole number"),
        (lambda: nbk.Polynomial(coef0=-1), "coef0 must not be negative"),
        (lambda: nbk.Table([[0, 1], [1, 0]]), "not positive semi-definite"),
        (lambda: nbk.Table([[1, 0.5], [0, 1]]), "must be symmetric"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
