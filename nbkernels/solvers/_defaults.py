"""What `fit` chooses when it is not told: the loss, from y, and the kernel, from X. Python only."""

import numbers
from typing import Any

import numpy as np
import scipy.sparse

from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.frames import is_frame
from nbkernels._inputs.rows import Rows, SparseRows, is_sparse, sparse_rows
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.rules import LengthScaled
from nbkernels.losses.base import Loss
from nbkernels.solvers._task import named_loss

_LOSS_OF_TASK = {"regression": "squared", "classification": "hinge"}
_FEW_VALUES = 50  # Up to so many distinct whole numbers may be classes, if they repeat.
_SAMPLE = 10_000
_BULK = 0.7  # This quantile of a column's distances from its median is its ordinary spread.
_SENTINEL_DISTANCE = 30.0  # In those spreads. An entry beyond it is left out of the column's scale.


def _task_of(y: Any) -> str:
    dtypes = y.dtypes if is_frame(y) else [getattr(y, "dtype", None)]
    if list(map(str, dtypes)) == ["category"]:
        return "classification"
    values = np.asarray(y)
    if values.dtype.kind == "O" and all(isinstance(value, numbers.Number) for value in values.flat):
        values = values.astype(np.float64)  # Decimals too.
    if values.ndim > 2 or values.shape[1:] not in ((), (1,)):
        return "regression"
    if values.dtype.kind not in "iuf":
        return "classification"
    distinct = np.unique(values)
    if len(distinct) == 2:
        return "classification"
    if len(distinct) < 2 or not np.isfinite(distinct).all() or (distinct % 1).any():
        return "regression"
    are_few = len(distinct) <= min(_FEW_VALUES, len(values) / 2)
    are_codes = len(distinct) < len(values) and (np.diff(distinct) == 1).all()
    if are_few or are_codes:
        raise InputError(
            f"y has {len(distinct)} whole numbers from {distinct[0]:.0f} to {distinct[-1]:.0f}, "
            'which could be counts or classes: pass task="regression" or task="classification"'
        )
    return "regression"


def chosen_loss(y: Any, task: str | None, loss: Loss | str | None) -> Loss:
    """The named loss; or the usual one for the task, which y settles if it is not given."""
    if task is not None and not (isinstance(task, str) and task in _LOSS_OF_TASK):
        raise InputError(f'task must be "regression" or "classification", not {task!r}')
    if loss is None:
        return named_loss(_LOSS_OF_TASK[task or _task_of(y)])
    named = named_loss(loss)
    if task is not None and named.classifies != (task == "classification"):
        raise InputError(f'task is "{task}", and the loss {type(named).__name__} is for the other')
    return named


@jitable
def _quantile(values: Doubles, weights: Doubles, share: float) -> float:
    """The least value at which the weights reach this share of their sum."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return values[order[np.searchsorted(totals, share * totals[-1])]]


@jitable
def _column_spread(values: Doubles, weights: Doubles) -> tuple[float, float]:
    """The variance without sentinels, and the share of the weight that differs from the median."""
    offsets = values - _quantile(values, weights, 0.5)
    distances = np.abs(offsets)
    differing = weights * (distances > 0)
    if differing.sum() == 0:
        return 0.0, 0.0
    kept = weights * (distances <= _SENTINEL_DISTANCE * _quantile(distances, differing, _BULK))
    kept /= kept.sum()
    offsets = np.where(kept > 0, offsets, 0.0)
    mean = (kept * offsets).sum()
    return (kept * (offsets - mean) ** 2).sum(), (kept * (distances > 0)).sum()


@jit
def _spreads(columns: SparseRows, weights: Doubles) -> tuple[Doubles, Doubles]:
    """`_column_spread` for each column of the data, which here is a row."""
    variances, shares = np.empty(columns.count), np.empty(columns.count)
    total = weights.sum()
    for k in range(columns.count):
        rows, entries = columns.entries(k)
        values, own = np.zeros(len(rows) + 1), np.zeros(len(rows) + 1)
        for e in range(len(rows)):
            values[e] = entries[e]
            own[e] = weights[rows[e]]
        if len(rows) < columns.width:  # The last entry stands for all the zeros.
            own[-1] = max(total - own.sum(), 0.0)
        variances[k], shares[k] = _column_spread(values, own)
    return variances, shares


def default_kernel(X: Rows, weights: Doubles) -> Kernel:
    """RBF on columns that each have their own scale, with gamma one over their summed variance.

    The scale is the standard deviation. In a column that mostly has one value, as an indicator or a
    word's count does, that would blow up the rare others. There it follows the size of those.
    """
    counted = np.flatnonzero(weights)
    if len(counted) > _SAMPLE:
        counted = np.sort(np.random.default_rng(0).choice(counted, _SAMPLE, replace=False))
    sample = X.take(counted).matrix()
    columns = sparse_rows(scipy.sparse.csr_array(sample.T, dtype=np.float64))
    variances, shares = _spreads(columns, weights[counted])
    varies = variances > 0
    scaled_variances = np.minimum(2 * shares, 1.0) * varies
    scales = np.sqrt(variances / np.where(varies, scaled_variances, 1.0))
    if not varies.all():  # The sample may have missed a column's few other values.
        matrix = X.matrix() if weights.all() else X.take(np.flatnonzero(weights)).matrix()
        high, low = (
            np.float64(bound.toarray() if is_sparse(bound) else bound).ravel()
            for bound in (matrix.max(axis=0), matrix.min(axis=0))
        )
        sizes = np.where(high > low, high - low, np.abs(high) + (high == 0))
        scales = np.where(varies, scales, sizes)
    return LengthScaled(RBF(1 / (scaled_variances.sum() or 1.0)), scales.tolist())
