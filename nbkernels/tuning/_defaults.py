"""What `fit` chooses when it is not told: the loss, from y, and the kernel, from X. Python only."""

import numbers
from typing import Any

import numpy as np
import scipy.sparse

from nbkernels._compile import InputError, jitable, njit
from nbkernels._inputs import (
    Doubles,
    Rows,
    SparseRows,
    column_dtypes,
    column_ranges,
    compact_if_wide,
    is_wide,
    sparse_rows,
)
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.rules import LengthScaled
from nbkernels.kernels.spread import SENTINEL_DISTANCE, usual_distance, weighted_quantile
from nbkernels.losses.base import Loss
from nbkernels.solvers._task import named_loss
from nbkernels.tuning._adequacy import random_rows

_LOSS_OF_TASK = {"regression": "squared", "classification": "hinge"}
_MOST_CLASSES = 50  # Up to so many distinct whole numbers may be classes, if they repeat.
_SAMPLE_ROWS = 10_000  # For the columns' scales, which need not be precise. Each column is sorted.
_COMMON_SHARE = 0.5  # If this share of a column differs from its median, it is simply standardised.
_MOST_SCALES = 1 << 16  # A scale for each of more columns costs more than a small fit.
# Of two ways to share the variance among columns. Normal entries in rare columns give about 1 / 2,
# and a column in other units than the rest gives nearly 0.
_LEAST_OVERLAP = 1 / 3


def _task_of(y: Any) -> str:
    """Return "regression" or "classification", or raise if y could be meant for either."""
    if [str(dtype) for dtype in column_dtypes(y)] == ["category"]:
        return "classification"
    values = np.asarray(y)
    if values.dtype.kind == "O" and all(isinstance(value, numbers.Number) for value in values.flat):
        values = values.astype(np.float64)  # Such as a database's `Decimal`s.
    if values.dtype.kind in "mM":
        raise InputError("y holds times. Convert them to numbers, in the unit that you mean.")
    if values.shape[1:] not in ((), (1,)):  # Several columns.
        return "regression"
    if values.dtype.kind not in "iuf":  # Text or booleans.
        return "classification"

    distinct = np.unique(values)
    if len(distinct) == 2:
        return "classification"
    are_whole = np.isfinite(distinct).all() and not (distinct % 1).any()
    if len(distinct) < 2 or not are_whole:
        return "regression"
    are_few = len(distinct) <= min(_MOST_CLASSES, len(values) / 2)
    are_codes = len(distinct) < len(values) and (np.diff(distinct) == 1).all()
    if are_few or are_codes:
        raise InputError(
            f"y has {len(distinct)} whole numbers from {distinct[0]:.0f} to {distinct[-1]:.0f}, "
            'which could be counts or classes: pass task="regression" or task="classification"'
        )
    return "regression"


def chosen_loss(y: Any, task: str | None, loss: Loss | str | None) -> Loss:
    """Return the named loss, or else the usual one for the task, which is by default that of y."""
    if task is not None and not (isinstance(task, str) and task in _LOSS_OF_TASK):
        raise InputError(f'task must be "regression" or "classification", not {task!r}')
    if loss is None:
        return named_loss(_LOSS_OF_TASK[_task_of(y) if task is None else task])
    named = named_loss(loss)
    if task is not None and named.classifies != (task == "classification"):
        raise InputError(f'task is "{task}", and the loss {type(named).__name__} is for the other')
    return named


@jitable
def _column_spread(values: Doubles, weights: Doubles) -> tuple[float, float]:
    """Return a column's variance, and the share of its weight that differs from its median.

    Both leave out sentinels.
    """
    offsets = values - weighted_quantile(values, weights, share=0.5)
    distances = np.abs(offsets)
    usual = usual_distance(distances, weights)
    if usual == 0:
        return 0.0, 0.0
    kept = np.where(distances <= SENTINEL_DISTANCE * usual, weights, 0.0)
    kept /= kept.sum()
    offsets = np.where(kept > 0, offsets, 0.0)  # The square of a sentinel could overflow.
    mean = (kept * offsets).sum()
    variance = (kept * (offsets - mean) ** 2).sum()
    return variance, np.where(distances > 0, kept, 0.0).sum()


@njit
def _column_spreads(columns: SparseRows, weights: Doubles) -> tuple[Doubles, Doubles]:
    """Return `_column_spread` for each column of the data, which `columns` holds as a row."""
    variances = np.empty(columns.count)
    shares = np.empty(columns.count)
    total_weight = weights.sum()
    for k in range(columns.count):
        rows, entries = columns.entries(k)
        # One more entry, the last, stands for all the zeros.
        values = np.zeros(len(rows) + 1)
        value_weights = np.zeros(len(rows) + 1)
        for e in range(len(rows)):
            values[e] = entries[e]
            value_weights[e] = weights[rows[e]]
        if len(rows) < columns.width:
            value_weights[-1] = max(total_weight - value_weights.sum(), 0.0)
        variances[k], shares[k] = _column_spread(values, value_weights)
    return variances, shares


def _variances(X: Rows, weights: Doubles) -> tuple[Doubles, Doubles]:
    """Return each column's variance, and the variance that its own scale should give it."""
    # Dense rows are made sparse too, so that the scales do not depend on how X is stored.
    columns = sparse_rows(scipy.sparse.csr_array(X.matrix().T, dtype=np.float64))
    variances, shares = _column_spreads(columns, weights)
    return variances, np.where(variances > 0, np.minimum(shares / _COMMON_SHARE, 1.0), 0.0)


def _are_alike(variances: Doubles, scaled_variances: Doubles) -> bool:
    """Return whether the columns share the total variance much as they would once scaled."""
    if not 0 < variances.sum() < np.inf:
        return False
    common = np.minimum(variances / variances.sum(), scaled_variances / scaled_variances.sum())
    return bool(common.sum() >= _LEAST_OVERLAP)


def default_kernel(X: Rows, weights: Doubles) -> Kernel:
    """Make an RBF kernel with a scale for each column, and gamma one over their summed variance.

    A column's scale is its standard deviation, unless it mostly has one value, as an indicator or a
    word's count does. Dividing by that column's tiny deviation would let a rare value dominate the
    distance. So it is given a variance below 1, in proportion to the share of its other values.

    Very wide sparse columns that are alike, as hashed features are, get no scales of their own.
    """
    chosen = np.sort(random_rows(weights, _SAMPLE_ROWS))
    sample = X.take(chosen)
    if X.width > _MOST_SCALES and is_wide(X):
        variances, scaled_variances = _variances(compact_if_wide(sample), weights[chosen])
        if _are_alike(variances, scaled_variances):
            return RBF(1 / variances.sum())

    variances, scaled_variances = _variances(sample, weights[chosen])
    varies = variances > 0
    scales = np.sqrt(variances / np.where(varies, scaled_variances, 1.0))
    if not varies.all():  # The sample may have missed a column's few other values.
        weighted = X if weights.all() else X.take(np.flatnonzero(weights))
        scales = np.where(varies, scales, column_ranges(weighted))
    total_variance = scaled_variances.sum()
    gamma = 1 / total_variance if total_variance > 0 else 1.0
    return LengthScaled(RBF(gamma), scales.tolist())
