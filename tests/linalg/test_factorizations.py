import collections

import numpy as np
import pytest
import scipy.sparse

import nbkernels as nbk
from nbkernels._compile import lapack
from nbkernels._iteration.report import RUNNING, STALLED
from nbkernels.linalg import cholesky, woodbury
from tests.reference import rbf


def test_cholesky_by_panels_and_blocks(rng, monkeypatch):
    monkeypatch.setattr(cholesky, "_PANEL", 7)
    monkeypatch.setattr(cholesky, "_BLOCK", 16)
    factor = rng.standard_normal((75, 90))
    A = factor @ factor.T
    lower = A.copy()
    assert cholesky.factor(lower, None) == RUNNING
    np.testing.assert_allclose(np.tril(lower), np.linalg.cholesky(A), atol=1e-11)
    for columns in 2, 40:
        b = rng.standard_normal((75, columns))
        np.testing.assert_allclose(
            cholesky.CholeskyInverse(75, lower) @ b, np.linalg.solve(A, b), atol=1e-11
        )
    assert cholesky.factor(A - 50 * np.eye(75), None) == STALLED


def test_woodbury_inverts(rng, monkeypatch):
    monkeypatch.setattr(woodbury, "_CALL_ROWS", 8)
    monkeypatch.setattr(lapack, "CALL_OPERATIONS", 1)
    F, b = rng.standard_normal((21, 2100)), rng.standard_normal((2100, 2))
    x = nbk.low_rank_preconditioner(F, 0.5) @ b
    np.testing.assert_allclose(F.T @ (F @ x) + 0.5 * x, b, atol=1e-9)


@pytest.mark.parametrize("form", ["dense", "sparse", "matrix"])
def test_pivoted_cholesky_is_the_nystrom_approximation_on_its_pivots(form, rng):
    X = rng.standard_normal((900, 5))
    K = rbf(X, X, 0.5)
    data = scipy.sparse.csr_array(X) if form == "sparse" else X
    low = nbk.pivoted_cholesky(
        K if form == "matrix" else nbk.gram_operator(nbk.RBF(0.5), data), 500
    )
    S = low.pivots
    assert len(set(S)) == len(low.factor) == 500
    expected = K[:, S] @ np.linalg.solve(K[np.ix_(S, S)], K[S])
    np.testing.assert_allclose(low.factor.T @ low.factor, expected, atol=1e-9)
    assert low.trace_error == pytest.approx(np.trace(K - expected))


def test_pivots_follow_the_sequential_distribution():
    K = np.array([[4.0, 3.0, 0.0], [3.0, 3.0, 0.5], [0.0, 0.5, 1.0]])
    counts = collections.Counter(
        tuple(nbk.pivoted_cholesky(K, 2, seed=s).pivots) for s in range(3000)
    )
    for first in range(3):
        remainder = K.diagonal() - K[first] ** 2 / K[first, first]
        for second in range(3):
            expected = 3000 * K[first, first] / K.trace() * remainder[second] / remainder.sum()
            assert abs(counts[first, second] - expected) <= 4 * np.sqrt(expected)


def test_pivoted_cholesky_stops_at_the_true_rank_and_repeats(rng):
    X = rng.standard_normal((200, 4))
    operator = nbk.gram_operator(nbk.Linear(), X)
    low = nbk.pivoted_cholesky(operator, 50, seed=3)
    assert len(low.pivots) == 4
    np.testing.assert_allclose(low.factor.T @ low.factor, X @ X.T, atol=1e-11)
    assert np.array_equal(
        low.pivots, nbk.pivoted_cholesky(operator, 50, seed=3, parallel=False).pivots
    )
    assert nbk.pivoted_cholesky(np.zeros((3, 3)), 2).factor.shape == (0, 3)


def test_pivoted_cholesky_refuses_an_indefinite_matrix():
    with pytest.raises(ValueError, match="not positive semi-definite"):
        nbk.pivoted_cholesky(np.eye(3) * 1.9 - 0.9, 3)
