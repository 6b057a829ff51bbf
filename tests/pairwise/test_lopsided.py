"""A few rows against very many, which are checked and prepared as they stream past."""

from dataclasses import dataclass

import numba
import numpy as np
import pytest

import nbkernels as nbk
from nbkernels._inputs import as_rows
from nbkernels.pairwise.lopsided import fill_lopsided
from nbkernels.pairwise.tiled import is_lopsided
from tests.reference import FLOATS, KERNELS, assert_close, points, rbf

RBF = nbk.RBF(0.3)
MANY = 62_003  # Lopsided even in one column, and not a whole number of panels.


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("few", "many", "d"), [(1, MANY, 1), (13, MANY, 8), (64, 7001, 141)])
def test_either_way_round(few, many, d, dtype, rng):
    A = (100 + rng.standard_normal((few, d))).astype(dtype)
    B = (100 + rng.standard_normal((many, d))).astype(dtype)
    assert is_lopsided(as_rows(A, "X"), as_rows(B, "Y"))
    kernel = nbk.RBF(1 / d)
    for X, Y in (A, B), (B, A):
        K = rbf(X, Y, 1 / d)
        assert_close(nbk.gram(kernel, X, Y), K, dtype)
        for shape in (len(Y),), (len(Y), 3):
            v = rng.random(shape).astype(dtype)
            product = nbk.matvec(kernel, X, Y, v)
            assert product.dtype == dtype
            assert_close(product, K @ v, dtype)
            assert np.array_equal(product, nbk.matvec(kernel, X, Y, v, parallel=False))


@pytest.mark.parametrize("name", ["mixed", "chi_squared"])
def test_other_formulas_on_rows_of_two_float_types(name, rng):
    kernel, matrix = KERNELS[name]
    X = points(rng, 5)
    Y = points(rng, MANY)
    K = np.empty((5, MANY))
    rows = as_rows(X, "X"), as_rows(np.float32(Y), "Y")
    assert fill_lopsided(kernel._formula, *rows, K, parallel=True)
    assert_close(K, matrix(X, Y))


def test_the_points_keep_their_places_in_the_formula(rng):
    @dataclass(frozen=True)
    class Skewed(nbk.Kernel):
        def value(self, x, y):
            return x[0] - 2 * y[1]

    X = rng.random((MANY, 2))
    Y = rng.random((3, 2))
    assert_close(nbk.gram(Skewed(), X, Y), X[:, :1] - 2 * Y[:, 1])


@pytest.mark.parametrize(("name", "row"), [("X", 1), ("Y", 0), ("Y", MANY - 1)])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_row_that_is_not_finite_is_named(name, row, value, rng):
    rows = {"X": rng.random((2, 3)), "Y": rng.random((MANY, 3))}
    rows[name][row, 2] = value
    message = f"{name} has a NaN or an infinity in row {row}$"
    with pytest.raises(ValueError, match=message):
        nbk.gram(RBF, **rows)
    with pytest.raises(ValueError, match=message):  # That `out` is left to the general path.
        nbk.gram(RBF, **rows, out=np.empty((MANY, 2)).T)
    with pytest.raises(ValueError, match=message):
        nbk.matvec(RBF, **rows, v=np.ones(MANY))


def test_a_fault_of_the_kernel_names_its_row(rng):
    Y = points(rng, MANY)
    Y[50_001, 4] = -1
    with pytest.raises(ValueError, match="50001"):
        nbk.gram(KERNELS["chi_squared"][0], points(rng, 5), np.float32(Y))


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_in_compiled_code(rng):
    @numba.njit
    def both(kernel, X, Y, v):
        return nbk.gram(kernel, X, Y), nbk.matvec(kernel, X, Y, v)

    A = rng.random((2, 3))
    B = rng.random((MANY, 3))
    for X, Y in (A, B), (B, A):
        v = rng.random(len(Y))
        K, product = both(RBF, X, Y, v)
        assert_close(K, rbf(X, Y, 0.3))
        assert_close(product, rbf(X, Y, 0.3) @ v)
