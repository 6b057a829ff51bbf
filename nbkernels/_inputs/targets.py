"""Checks of what a supervised fit takes beside X."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, jitable
from nbkernels._inputs.arrays import Doubles, Floats, as_vectors, stacked, unstacked


@jitable
def as_targets(y: Any, count: int) -> Floats:
    """A target for each of `count` rows, or several as columns."""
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
def sample_weights(sample_weight: Any, count: int) -> Doubles:
    """The checked weights; ones if there are none."""
    if sample_weight is None:
        return np.ones(count)
    weights = as_column(sample_weight, "sample_weight", count)
    if weights.min() < 0:
        raise InputError("sample_weight is negative in row {}", weights.argmin())
    if weights.max() == 0:
        raise InputError("sample_weight is zero in every row")
    return weights


@by_type
def one_for_each_target(values: Doubles, y: Floats) -> Callable[..., Any]:
    """`values`, as a plain number if y is one vector."""
    return _only_value if y.ndim == 1 else _all_values


def _only_value(values: Doubles, y: Floats) -> float:
    return float(values[0])


def _all_values(values: Doubles, y: Floats) -> Doubles:
    return values


@jitable
def missing_coefficients(count: int, y: Floats) -> tuple[Doubles, Any]:
    """NaN for so many coefficients and for the intercept, shaped after the columns of y."""
    columns = 1 if y.ndim == 1 else y.shape[-1]
    coef = unstacked(np.full((columns, count), np.nan), y, np.float64)
    return coef, one_for_each_target(np.full(columns, np.nan), y)
