import numpy as np
import pytest

from nbkernels.kernels.spread import robust_deviation


@pytest.mark.parametrize(
    "levels",
    [(0.3, 0.1 + 0.2, 1.0), (0.0, np.sin(np.pi), 1.0), (1000.3, 1000.1 + 0.2 + 2e-13, 1001)],
)
def test_rounding_error_does_not_set_a_columns_scale(levels):
    column = np.repeat(levels, [50, 10, 40])
    assert robust_deviation(column - np.median(column)) == pytest.approx(column.std())


@pytest.mark.parametrize("sentinel", [-999, 3e38])
@pytest.mark.parametrize("unit", [1e-6, 1])
def test_nor_does_a_common_sentinel(sentinel, unit, rng):
    sound = unit * rng.integers(1, 6, 600)
    column = np.r_[sound, np.full(400, sentinel)]
    assert robust_deviation(column - np.median(column)) == pytest.approx(sound.std())
