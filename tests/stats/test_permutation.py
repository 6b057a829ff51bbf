import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from nbkernels.stats.hsic import solve_hsic
from nbkernels.stats.mmd import solve_mmd
from tests.reference import KERNELS, centered, points, rbf

RBF = nbk.RBF(0.5)


def mmd(K, m):
    W, rest = K - np.diag(np.diag(K)), len(K) - m
    within = W[:m, :m].sum() / (m * (m - 1)) + W[m:, m:].sum() / (rest * (rest - 1))
    return within - 2 * W[:m, m:].mean()


@given(st.integers(2, 900), st.integers(2, 60), st.booleans())
def test_the_statistics_follow_their_definitions(m, rest, sparse):
    (kernel, matrix), Z = KERNELS["mixed"], points(np.random.default_rng(m), m + rest)
    K, data = matrix(Z, Z), scipy.sparse.csr_array(Z) if sparse else Z
    assert nbk.mmd_test(data[:m], Z[m:], kernel, permutations=3).statistic == pytest.approx(
        mmd(K, m)
    )
    expected = (centered(K) * centered(rbf(Z[:, :2], Z[:, :2], 0.5))).mean()
    result = nbk.hsic_test(data, Z[:, :2], kernel, RBF, permutations=2)
    assert result.statistic == pytest.approx(expected)


def test_full_rank_features_give_the_exact_tests(rng):
    X, Y = rng.standard_normal((2, 70, 2))
    for test in nbk.mmd_test, nbk.hsic_test:
        exact, low = (test(X, Y, RBF, permutations=20, rank=rank) for rank in (None, 140))
        np.testing.assert_allclose(low.null, exact.null, atol=1e-10)
        assert low.p_value == exact.p_value


@pytest.mark.parametrize("rank", [None, 3])
@pytest.mark.parametrize("test", [nbk.mmd_test, nbk.hsic_test])
def test_p_values_are_uniform_under_the_null(test, rank, rng):
    samples = rng.standard_normal((300, 2, 15, 2))
    p = [
        test(*pair, RBF, permutations=9, rank=rank, seed=7 * k).p_value
        for k, pair in enumerate(samples)
    ]
    counts = np.bincount(np.round(10 * np.array(p)).astype(int), minlength=11)
    assert counts[0] == 0
    assert scipy.stats.chisquare(counts[1:]).pvalue > 0.001


def test_clear_effects_get_the_least_p_value_and_none_gets_1(rng):
    x = rng.standard_normal(60)
    assert nbk.mmd_test(x, x + 50, permutations=99).p_value == 0.01
    assert nbk.hsic_test(x, x**2, permutations=99).p_value == 0.01
    assert nbk.hsic_test(x + 1e5, x + 1e5, nbk.Linear(), permutations=99).p_value == 0.01
    for rank in None, 2:
        assert nbk.mmd_test(np.full(9, 0.3), np.full(7, 0.3), nbk.Linear(), rank=rank).p_value == 1
        assert nbk.hsic_test(x, np.full(60, 0.3), permutations=19, rank=rank).p_value == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: nbk.mmd_test(X, X[:1]), "Y needs at least 2 rows"),
        (lambda X: nbk.mmd_test(X, X[:, :1]), "X has 2 columns and Y has 1"),
        (lambda X: nbk.mmd_test(X, X, permutations=0), "permutations must"),
        (lambda X: nbk.mmd_test(X, X * np.nan), "Y has a NaN or an infinity in row 0"),
        (lambda X: nbk.hsic_test(X, X[:5]), "X has 6 rows and Y has 5"),
        (lambda X: nbk.hsic_test(X, X, rank=0), "rank must"),
    ],
)
def test_bad_input(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(rng.standard_normal((6, 2)))


def test_an_offset_is_taken_off_or_warned_of(rng):
    x = rng.standard_normal(100) + 1e7
    assert nbk.mmd_test(x, x + 1, nbk.Linear(), permutations=99).p_value == 0.01
    assert nbk.hsic_test(x, x, nbk.Linear(), permutations=99).p_value == 0.01
    assert nbk.mmd_test(x, x + 1, 2 * nbk.Linear(), permutations=99).p_value == 0.01
    with pytest.warns(RuntimeWarning, match="no power"):
        nbk.mmd_test(x, x + 0.7, nbk.Polynomial(1), permutations=99)


def test_only_the_two_sample_core_takes_a_gram_matrix(rng):
    X = rng.standard_normal((30, 2))
    K = rbf(X, X, 0.5)
    assert solve_mmd(K, 12, nbk.Precomputed(), 9).statistic == pytest.approx(mmd(K, 12))
    with pytest.raises(TypeError, match="cannot be Precomputed"):
        solve_hsic(X, K, RBF, nbk.Precomputed())
