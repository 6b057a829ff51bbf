import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from tests.reference import rbf, ridge

KERNEL, LAMS = nbk.RBF(0.5), [10, 1e-3, 0.1]


def by_refitting(K, y, lam, intercept, weights):
    total = 0
    for i in range(len(K)):
        rest = np.delete(np.arange(len(K)), i)
        coef, b = ridge(K[np.ix_(rest, rest)], y[rest], lam, intercept, weights[rest])
        total += weights[i] * (K[i, rest] @ coef + b - y[i]) ** 2
    return total / weights.sum()


@given(st.integers(3, 25), st.sampled_from([(), (1,), (3,)]), st.booleans())
def test_it_equals_refitting_without_each_row(n, shape, intercept):
    rng = np.random.default_rng(n)
    X, y = rng.standard_normal((n, 2)), 5 + rng.standard_normal((n, *shape))
    weights = np.append(rng.uniform(0.2, 3, n - 1), 0)
    path = nbk.leave_one_out(X, y, KERNEL, LAMS, fit_intercept=intercept, sample_weight=weights)
    expected = np.array([by_refitting(rbf(X, X, 0.5), y, lam, intercept, weights) for lam in LAMS])
    np.testing.assert_allclose(path.errors, expected, rtol=1e-7)
    assert path.lam == pytest.approx(LAMS[expected.reshape(3, -1).prod(axis=1).argmin()]) or n == 3


def test_sparse_and_precomputed_input_agree_with_dense(rng):
    X, y = rng.standard_normal((50, 3)), rng.standard_normal(50)
    expected = nbk.leave_one_out(X, y, KERNEL, LAMS).errors
    for data, kernel in (scipy.sparse.csr_array(X), KERNEL), (rbf(X, X, 0.5), nbk.Precomputed()):
        np.testing.assert_allclose(nbk.leave_one_out(data, y, kernel, LAMS).errors, expected)


def test_the_default_path_follows_the_noise_and_ignores_an_offset(rng):
    X, noise = rng.standard_normal((200, 2)), rng.standard_normal(200)
    quiet, loud = (nbk.leave_one_out(X, X[:, 0] + s * noise, KERNEL) for s in (1e-3, 1))
    assert quiet.lam < 1e-3 * loud.lam
    shifted = nbk.leave_one_out(X, X[:, 0] + noise + 1e8, KERNEL)
    assert shifted.lam == loud.lam
    assert np.nanmin(shifted.errors) == pytest.approx(np.nanmin(loud.errors), rel=1e-6)


def test_a_lam_lost_in_rounding_has_no_error(rng):
    X = rng.standard_normal((100, 1))
    path = nbk.leave_one_out(X, np.sin(X[:, 0]), KERNEL, [1e-20, 1e-3])
    assert np.isnan(path.errors[0])
    assert path.lam == 1e-3


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"lams": []}, ValueError, "lams must"),
        ({"lams": [1, -1]}, ValueError, "lams must"),
        ({"lams": [np.nan]}, ValueError, "lams"),
        ({"lams": [1e-30], "X": np.zeros((2, 1))}, ValueError, "lost in the rounding"),
        ({"sample_weight": [1, 0]}, ValueError, "two rows"),
        ({"y": [1, 2, 3]}, ValueError, "y has 3"),
        ({"memory_budget": 10}, MemoryError, "Leave-one-out"),
        ({"X": 1 - np.eye(2), "kernel": nbk.Precomputed()}, ValueError, "semi-definite"),
    ],
)
def test_bad_input_is_refused(changes, error, message):
    with pytest.raises(error, match=message):
        nbk.leave_one_out(**{"X": np.eye(2), "y": [1, 2], "kernel": KERNEL} | changes)


@pytest.mark.parametrize("level", [0, 1, 3.3])
def test_a_constant_target_has_no_say(level, rng):
    X = rng.standard_normal((120, 4))
    y = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(120)
    both = nbk.leave_one_out(X, np.column_stack([y, np.full(120, level)]), nbk.RBF(0.3))
    assert both.lam == nbk.leave_one_out(X, y, nbk.RBF(0.3)).lam
