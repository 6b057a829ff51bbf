import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from nbkernels.structured.gauss import gauss_plan


def direct(X, Y, v, gamma):
    with np.errstate(over="ignore"):
        return (
            np.exp(-gamma * sum((x[:, None] - y) ** 2 for x, y in zip(X.T, Y.T, strict=True))) @ v
        )


@given(
    st.integers(0, 10**6),
    st.integers(1, 3),
    st.floats(-3, 6),
    st.sampled_from([0.5, 1e-2, 1e-6, 1e-7, 1e-10, 1e-13]),
    st.sampled_from([0, 1e6, 1e15, 1e300]),
)
def test_every_single_source_is_within_eps(seed, d, log_gamma, eps, far):
    rng = np.random.default_rng(seed)
    X, Y = (rng.standard_normal((n, d)) * rng.choice([0.01, 1], (n, 1)) for n in (900, 700))
    X[:40] += far
    Y[:40], Y[40] = Y[:40] + far, -far
    v = np.zeros((700, 4))
    v[[0, 40, 41], [0, 1, 2]], v[:, 3] = 1, rng.standard_normal(700)
    u = gauss_plan(X, Y, False, 10**log_gamma, eps, True).multiply(v.T.copy(), True).T
    assert (np.abs(u - direct(X, Y, v, 10**log_gamma)).max(0) <= eps * np.abs(v).sum(0)).all()


@pytest.mark.parametrize("d", [1, 2, 3])
def test_all_three_ways_meet_in_one_transform_at_any_thread_count(d, rng):
    sizes = {0: [1_300_000, 400_000, 60_000][d - 1], 300: 3000}
    X = np.vstack([place + rng.standard_normal((n, d)) / 3 for place, n in sizes.items()])
    X = np.vstack([X, 1e6 * rng.standard_normal((500, d))])
    v, some = rng.random(len(X)), [0, 1, -3000, -1000, -2, -1]
    plan, u = gauss_plan(X, X, True, 1.0, 1e-6, True), nbk.gauss_transform(X, X, v, gamma=1)
    assert len(plan.crowded) * len(plan.light) * plan.direct.sum() > 0
    np.testing.assert_allclose(u[some], direct(X[some], X, v, 1), rtol=1e-5, atol=1e-4)
    assert np.array_equal(u, nbk.gauss_transform(X, X, v, gamma=1, parallel=False))


@pytest.mark.parametrize(
    ("n", "m", "d"), [(0, 5, 2), (5, 0, 2), (1, 900, 1), (600, 500, 5), (600, 500, 2)]
)
def test_any_shape_and_format(n, m, d, rng):
    X, Y, v = np.float32(rng.random((n, d))), np.float32(rng.random((m, d))), rng.random(m)
    expected = direct(np.float64(X), np.float64(Y), v, 2.5)
    found = nbk.gauss_transform(
        np.asfortranarray(X), scipy.sparse.csr_array(Y), v, gamma=2.5, eps=1e-12
    )
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    assert nbk.gauss_transform(X, Y, np.float32(v), gamma=2.5).dtype == np.float32


@pytest.mark.cold
def test_in_compiled_code(rng):
    transform = numba.njit(lambda X, v: nbk.gauss_transform(X, X, v, gamma=3.0, eps=1e-9))
    X, v = rng.random((900, 2)), rng.random(900)
    np.testing.assert_allclose(transform(X, v), direct(X, X, v, 3), rtol=1e-8)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"gamma": 0}, "gamma must be positive"),
        ({"eps": -1}, "eps must be positive"),
        ({"Y": np.ones((3, 1))}, "X has 2 columns and Y has 1"),
        ({"v": [1, 2]}, "v has 2 rows"),
        ({"v": [1, np.inf, 2]}, "v has a NaN or an infinity in row 1"),
    ],
)
def test_bad_input_is_named(changed, message):
    with pytest.raises(ValueError, match=message):
        nbk.gauss_transform(
            **{"X": np.eye(2), "Y": np.ones((3, 2)), "v": np.ones(3), "gamma": 1} | changed
        )
