"""The spread of a column, for a kernel's length scale, without sentinels such as -999."""

import numpy as np

from nbkernels._compile import jitable
from nbkernels._inputs import Doubles

# A value that is so many usual distances from the median is a sentinel or a gross error.
SENTINEL_DISTANCE = 30.0
_BULK = 0.7  # This quantile of the distances from the median is the usual one.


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
    # However many rows have a sentinel, it is only one of the distinct values.
    distinct = np.unique(distances[differs])
    by_values = distinct[int(_BULK * (len(distinct) - 1))]
    return min(weighted_quantile(distances[differs], weights[differs], _BULK), by_values)


def robust_deviation(offsets: Doubles, least_share: float = 0.0) -> float:
    """Return the standard deviation of a column that varies, given its offsets from its median.

    The result is at least `least_share` of the usual distance.
    """
    distances = np.abs(offsets)
    usual = usual_distance(distances, np.ones(len(distances)))
    kept = offsets[distances <= SENTINEL_DISTANCE * usual] / usual  # Their squares cannot overflow.
    return float(usual * max(kept.std(), least_share))
