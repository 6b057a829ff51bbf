import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from nbkernels.pairwise.row_cache import multiply_cached_columns, row_cache
from tests.reference import rbf

X = np.random.default_rng(0).standard_normal((40, 400))
TRUE = rbf(X, X, 0.002)


@given(st.integers(1, 45), st.integers(0, 99))
def test_products_are_right_through_any_sequence_of_evictions(slots, seed):
    rng, K = np.random.default_rng(seed), nbk.gram_operator(nbk.RBF(0.002), X)
    cache = row_cache(K, slots * 40 * 8.0, True)
    assert len(cache.owners) == min(slots, 40)
    for _ in range(12):
        within = np.flatnonzero(rng.random(40) < 0.8)
        chosen, weights = rng.permutation(len(within))[:7], rng.standard_normal(7)
        found = multiply_cached_columns(
            cache, K, K.restricted(within), within, weights, chosen, True, True
        )
        np.testing.assert_allclose(found, TRUE[within][:, within[chosen]] @ weights, atol=1e-12)
    assert (cache.owners >= 0).any()


def test_a_row_in_demand_displaces_one_that_is_not():
    K, everyone = nbk.gram_operator(nbk.RBF(0.002), X), np.arange(40)
    cache, owners = row_cache(K, 40 * 8.0, True), []
    for row in 3, 5, 5:
        multiply_cached_columns(cache, K, K, everyone, np.ones(1), np.array([row]), True, True)
        owners.append(cache.owners[0])
    assert owners == [3, 3, 5]


def test_cheap_rows_are_not_kept():
    assert len(row_cache(nbk.gram_operator(nbk.RBF(), X[:, :8]), 1e9, True).owners) == 0
