"""The GPU's float64 power of two is plain Python, so it is tested here on the CPU."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from nbkernels.backends.cuda.exp2 import POWERS, exp2


def test_it_is_within_a_few_units_in_the_last_place(rng):
    x = np.r_[rng.uniform(-1, 1, 3000), rng.uniform(-1021, 1024, 3000)]
    found = np.array([exp2(value, POWERS) for value in x])
    assert np.abs(found / np.exp2(x) - 1).max() < 3 * np.finfo(float).eps


@given(st.floats())
@example(0.0)
@example(np.nextafter(1024, 0))
@example(1024.0)
@example(-1021.0)
@example(-np.inf)
@example(np.inf)
@example(np.nan)
def test_the_ends_of_the_range(x):
    with np.errstate(all="ignore"):
        found = exp2(x, POWERS)
        expected = 0.0 if x < -1021 else np.exp2(x)
    np.testing.assert_allclose(found, expected, rtol=0 if x == 0 else 1e-15)
