"""The spread of a column, for a kernel's length scale, without sentinels such as -999."""

import numpy as np

from nbkernels._compile import jitable
from nbkernels._inputs import Doubles

# A value that is so many usual distances from the median is a sentinel or a gross error.
SENTINEL_DISTANCE = 30.0
_USUAL_QUANTILE = 0.7  # Of the distances from the median.
# A distance below this, and below this share of most others, is rounding error, as between 0.3 and
# 0.1 + 0.2. It must not make all the real distances look like sentinels.
_ROUNDING = 1e-9


@jitable
def weighted_quantile(values: Doubles, weights: Doubles, share: float) -> float:
    """Return the least value at which the cumulative weight reaches this share of the total."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return values[order[np.searchsorted(totals, share * totals[-1])]]


@jitable
def usual_distance(distances: Doubles, weights: Doubles) -> float:
    """Return how far most values that differ from the median lie from it; 0 if none does."""
    differs = (distances > 0) & (weights > 0)
    if not differs.any():
        return 0.0
    by_rows = weighted_quantile(distances[differs], weights[differs], _USUAL_QUANTILE)
    # A common sentinel would set that quantile. Among the distinct values, it counts only once.
    is_real = distances > _ROUNDING * min(by_rows, 1.0)
    distinct = np.unique(distances[differs & is_real])
    return min(by_rows, distinct[int(_USUAL_QUANTILE * (len(distinct) - 1))])


def robust_deviation(offsets: Doubles, least_share: float = 0.0) -> float:
    """Return the standard deviation of a column that varies, given its offsets from its median.

    The result is at least `least_share` of the usual distance.
    """
    distances = np.abs(offsets)
    usual = usual_distance(distances, np.ones(len(distances)))
    kept = offsets[distances <= SENTINEL_DISTANCE * usual] / usual  # Their squares cannot overflow.
    return float(usual * max(kept.std(), least_share))
