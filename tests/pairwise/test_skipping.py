"""Large products with narrow kernels, which leave out the blocks that cannot matter."""

from dataclasses import dataclass

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import nbkernels as nbk
from nbkernels._inputs import as_rows
from nbkernels.pairwise import as_gram, skipping
from tests.reference import FLOATS, KERNELS, assert_close, points, rbf

N = 1 << 14  # The least size of a square matrix on which blocks are skipped.


@dataclass(frozen=True)
class Damped(nbk.Kernel):
    """A user's kernel, which changes sign as it dies out."""

    def value(self, x, y):
        r = np.sqrt(nbk.squared_distance(x, y))
        return np.exp(-400 * r) * np.cos(100 * r)


NARROW = {
    "rbf": (nbk.RBF(1e4), lambda X, Y: rbf(X, Y, 1e4)),
    "laplacian": (nbk.Laplacian(400), lambda X, Y: np.exp(-400 * cdist(X, Y, "cityblock"))),
    "user": (Damped(), lambda X, Y: np.exp(-400 * cdist(X, Y)) * np.cos(100 * cdist(X, Y))),
    "one column": (
        nbk.OnColumns(nbk.RBF(1e5), [1]) * nbk.OnColumns(nbk.RBF(0.5), [0]),
        lambda X, Y: rbf(X[:, 1:], Y[:, 1:], 1e5) * rbf(X[:, :1], Y[:, :1], 0.5),
    ),
}


@pytest.fixture
def entries_computed(monkeypatch):
    """Records the size of each matrix that is multiplied in full."""
    sizes = []
    original = skipping.multiply_all

    def counting(tiles, *rest):
        sizes.append(tiles.n_rows * tiles.n_columns)
        return original(tiles, *rest)

    monkeypatch.setattr(skipping, "multiply_all", counting)
    return sizes


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", NARROW)
def test_skipping_is_as_accurate_as_the_plain_product(name, dtype, rng, entries_computed):
    kernel, matrix = NARROW[name]
    X = rng.random((N + 77, 2)).astype(dtype)
    v = rng.uniform(0.5, 1, (len(X), 2)).astype(dtype)
    for rows in X, rng.random((N + 5, 2)).astype(dtype):
        sample = np.r_[:150, -50:0]
        expected = matrix(np.float64(rows[sample]), np.float64(X)) @ v
        assert_close(nbk.matvec(kernel, rows, X, v)[sample], expected, dtype, slack=3)
    assert sum(entries_computed) < N * N / 2


def test_a_far_point_keeps_its_tiny_sum(rng, entries_computed):
    Y = rng.random((N, 2))
    X = Y[::-1].copy()
    X[7] = 1.1, 0.5
    found = nbk.matvec(nbk.RBF(1e4), X, Y, np.ones(N))[7]
    assert found == pytest.approx(rbf(X[7:8], Y, 1e4).sum(), rel=1e-10, abs=0)
    assert 0 < found < 1e-40
    assert entries_computed == [N]


def test_a_huge_entry_of_the_vector_reaches_far(rng):
    X = rng.random((N, 2))
    v = np.ones(N)
    v[0] = 1e200
    expected = rbf(X[:300], X, 1e4) @ v
    np.testing.assert_allclose(nbk.matvec(nbk.RBF(1e4), X, X, v)[:300], expected, rtol=1e-10)


def test_a_kernel_that_does_not_die_out_skips_nothing(rng, entries_computed):
    X = rng.random((N, 2))
    found = nbk.matvec(nbk.RBF(1e4) + nbk.Constant(1e-9), X, X, np.ones(N))
    assert_close(found[:100], (rbf(X[:100], X, 1e4) + 1e-9).sum(axis=1), slack=10)
    assert entries_computed == [N * N]


def test_threads_and_copies_change_nothing(rng):
    X = rng.random((N // 8, 2)).repeat(8, axis=0)
    v = rng.standard_normal(N)
    found = nbk.matvec(nbk.RBF(1e4), X, X, v)
    assert_close(found[:100], rbf(X[:100], X, 1e4) @ v, slack=10)
    np.testing.assert_array_equal(found, nbk.matvec(nbk.RBF(1e4), X, X, v, parallel=False))


@pytest.mark.parametrize("name", KERNELS)
@given(seed=st.integers(0, 999), size=st.integers(1, 4), shift=st.floats(0, 5))
def test_no_value_exceeds_the_bound_between_its_boxes(name, seed, size, shift):
    kernel, matrix = KERNELS[name]
    X = points(np.random.default_rng(seed), 2 * size)
    X[size:] += shift
    tiles = as_gram(kernel, as_rows(X, "X"), False).exact
    boxes = skipping._boxes(tiles.layout, tiles.points, 1, np.arange(len(X)), size)
    columns = skipping._boxes(
        tiles.layout, tiles.panels, tiles.compiled().lanes, np.arange(len(X)), size
    )
    if tiles.compiled().bound:
        bound = skipping._bounds(skipping._Test(tiles.layout, 0.0), boxes[:1], columns[1:])[0]
        assert not bound < np.abs(matrix(X[:size], X[size:])).max() * (1 - 1e-9)


@pytest.mark.cold
@pytest.mark.usefixtures("machine_code")
def test_it_runs_as_machine_code(rng):
    X = rng.random((N, 2))
    product = numba.njit(lambda kernel, X, v: nbk.matvec(kernel, X, X, v))
    found = product(nbk.RBF(1e4), X, np.ones(N))
    assert_close(found[:100], rbf(X[:100], X, 1e4).sum(axis=1), slack=10)
