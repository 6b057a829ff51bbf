"""Checks of what a supervised fit takes beside X."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile import InputError, by_type, jitable
from nbkernels._inputs.arrays import Doubles, Floats, as_vectors, stacked, unstacked


@jitable
def as_targets(y: Any, count: int) -> Floats:
    """y as finite floats: a target for each of `count` rows, or several as columns."""
    if count == 0:
        raise InputError("X has no rows")
    targets = as_vectors(y, "y", count)
    if targets.size == 0:
        raise InputError("y has no columns")
    return targets


@jitable
def as_column(values: Any, name: str, count: int) -> Doubles:
    """A float64 copy of one number for each of `count` rows."""
    columns = stacked(as_vectors(values, name, count))
    if len(columns) != 1:
        raise InputError("{} must have one entry for each row", name)
    return columns[0]


@jitable
def as_start(start: Any, count: int, y: Floats) -> Doubles:
    """A first guess of `count` coefficients, with a row for each column of y; or none, for None."""
    if start is None:
        return np.empty((0, count))
    rows = stacked(as_vectors(start, "start", count))
    n_targets = 1 if y.ndim == 1 else y.shape[-1]
    if len(rows) != n_targets:
        raise InputError("start has {} columns and y has {}", len(rows), n_targets)
    return rows


@jitable
def sample_weights(sample_weight: Any, count: int) -> Doubles:
    """A float64 copy of the checked weights of `count` rows, or ones if they are None."""
    if sample_weight is None:
        return np.ones(count)
    weights = as_column(sample_weight, "sample_weight", count)
    if weights.min() < 0:
        raise InputError("sample_weight is negative in row {}", weights.argmin())
    if weights.max() == 0:
        raise InputError("sample_weight is zero in every row")
    return weights


@jitable
def usable_weights(sample_weight: Doubles | None, count: int) -> Doubles:
    """A copy of `count` positive weights, or ones for None; otherwise none. For compiled code."""
    weights = np.empty(count)
    if sample_weight is not None and len(sample_weight) != count:
        return np.empty(0)
    for i in range(count):
        weights[i] = 1.0 if sample_weight is None else sample_weight[i]
        if not 0 < weights[i] < np.inf:
            return np.empty(0)
    return weights


@by_type
def one_for_each_target(values: Doubles, y: Floats) -> Callable[..., Any]:
    """`values`, which has an entry for each column of y; or a plain number if y is a vector."""
    return _only_value if y.ndim == 1 else _all_values


def _only_value(values: Doubles, y: Floats) -> float:
    return float(values[0])


def _all_values(values: Doubles, y: Floats) -> Doubles:
    return values


@jitable
def nan_coefficients(count: int, y: Floats) -> tuple[Doubles, Any]:
    """The result of a failed fit to y: NaN for `count` coefficients, and for the intercept."""
    n_targets = 1 if y.ndim == 1 else y.shape[-1]
    coef = np.empty((n_targets, count))
    intercept = np.empty(n_targets)
    for t in range(n_targets):  # Every caller of a core compiles this, and `np.full` takes longer.
        intercept[t] = np.nan
        for i in range(count):
            coef[t, i] = np.nan
    return unstacked(coef, y, np.float64), one_for_each_target(intercept, y)
