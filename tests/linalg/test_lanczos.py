import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from tests.reference import centered, rbf


def with_spectrum(values, seed):
    turn = np.linalg.qr(np.random.default_rng(seed).standard_normal((len(values),) * 2))[0]
    matrix = turn * values @ turn.T
    return (matrix + matrix.T) / 2


@given(st.sampled_from([1, 7, 260]), st.integers(1, 7), st.integers(1, 4), st.integers(0, 99))
def test_repeated_and_negative_eigenvalues_are_all_found(n, k, repeats, seed):
    values = np.repeat(np.linspace(1, -3, n), repeats)[:n] * 10.0 ** (seed - 50)
    A, k = with_spectrum(values, seed), min(k, n)
    found = nbk.top_eigenpairs(A, k, seed=seed)
    assert found.report.converged
    np.testing.assert_allclose(found.values, values[:k], atol=1e-9 * values[0])
    np.testing.assert_allclose(found.vectors.T @ found.vectors, np.eye(k), atol=1e-10)
    assert np.abs(A @ found.vectors - found.vectors * found.values).max() < 1e-6 * values[0]


@pytest.mark.parametrize("rank", [0, 2])
def test_a_rank_below_k_gives_zeros(rank):
    values = np.r_[np.arange(rank, 0, -1), np.zeros(300 - rank)]
    found = nbk.top_eigenpairs(with_spectrum(values, 0), 5)
    np.testing.assert_allclose(found.values, values[:5], atol=1e-12)


def test_float32_products_reach_a_float64_tolerance(rng):
    X = rng.standard_normal((500, 3)).astype(np.float32)
    found = nbk.top_eigenpairs(nbk.centered(nbk.gram_operator(nbk.RBF(0.5), X)), 4, tol=1e-11)
    K = centered(rbf(X, X, 0.5))
    assert np.abs(K @ found.vectors - found.vectors * found.values).max() < 1e-10
    np.testing.assert_allclose(found.values, np.linalg.eigvalsh(K)[:-5:-1], rtol=1e-12)


def test_stopping_short_is_said():
    path = scipy.sparse.diags_array([np.ones(999)] * 2, offsets=[-1, 1])
    with pytest.warns(nbk.ConvergenceWarning, match="max_iter"):
        assert not nbk.top_eigenpairs(path, 2, max_iter=3).report.converged
    with pytest.raises(ValueError, match="k is 4, and operator has only 3"):
        nbk.top_eigenpairs(np.eye(3), 4)


def test_a_small_matrix_that_converges_slowly_is_solved_whole():
    values = -np.geomspace(1, 1e4, 400)
    np.testing.assert_allclose(nbk.top_eigenpairs(with_spectrum(values, 0), 6).values, values[:6])
