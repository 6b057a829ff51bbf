import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC, SVR

import nbkernels as nbk
from tests.reference import rbf


@pytest.mark.parametrize(
    ("peer", "loss"), [(SVC(), nbk.Hinge()), (SVR(epsilon=0.2), nbk.EpsilonInsensitive(0.2))]
)
def test_the_gap_closes_at_libsvms_solution(peer, loss, rng):
    X, weights = rng.standard_normal((200, 3)), rng.uniform(0.5, 2, 200)
    y = np.sign(X[:, 0] + rng.standard_normal(200))
    peer.set_params(C=1 / 0.3, gamma=0.5, tol=1e-8).fit(X, y, weights)
    coef, b, K = np.zeros(200), peer.intercept_[0], rbf(X, X, 0.5)
    coef[peer.support_] = peer.dual_coef_[0]
    found = nbk.objectives(X, y, nbk.RBF(0.5), loss, coef, 0.3, intercept=b, sample_weight=weights)
    errors = 1 - y * (K @ coef + b) if loss.classifies else abs(y - K @ coef - b) - 0.2
    assert found.primal == pytest.approx(weights @ np.maximum(errors, 0) + 0.15 * coef @ K @ coef)
    assert found.gap == pytest.approx(found.primal - found.dual, abs=1e-10)
    assert 0 <= found.gap < 1e-5 * found.primal


@given(st.sampled_from([nbk.Hinge(), nbk.Logistic(), nbk.SquaredHinge()]), st.integers(0, 99))
def test_every_dual_is_below_every_primal(loss, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((20, 2)), rng.choice([-1, 1], 20)
    first, second = (nbk.objectives(X, y, nbk.RBF(), loss, y * rng.random(20) / 2, 2) for _ in "ab")
    assert -np.inf < first.dual <= second.primal


def test_coefficients_out_of_bounds_have_an_infinite_gap():
    arguments = np.eye(2), [1, -1], nbk.Precomputed(), nbk.Hinge()
    assert nbk.objectives(*arguments, [2, 0], 1).gap == np.inf
    assert nbk.objectives(*arguments, [1, 0], 1, sample_weight=[0, 1]).gap == np.inf


def test_in_compiled_code():
    gap = numba.njit(lambda K, y, kernel, loss: nbk.objectives(K, y, kernel, loss, y / 4, 1.0).gap)
    assert gap(np.eye(2), np.array([1.0, -1.0]), nbk.Precomputed(), nbk.Hinge()) == pytest.approx(
        9 / 8
    )
    with pytest.raises(ValueError, match=r"y must be -1 or \+1 for this loss, and is 0.0 in row 1"):
        gap(np.eye(2), np.array([1.0, 0.0]), nbk.Precomputed(), nbk.Hinge())


@pytest.mark.parametrize(
    ("loss", "coef", "lam", "message"),
    [
        ("hinge", [0, 0], 1, "loss must be a Loss"),
        (nbk.Hinge(), [0], 1, "coef has 1 rows"),
        (nbk.Hinge(), [0, 0], 0, "lam must be positive"),
    ],
)
def test_bad_input(loss, coef, lam, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nbk.objectives(np.eye(2), [1, -1], nbk.RBF(), loss, coef, lam)
