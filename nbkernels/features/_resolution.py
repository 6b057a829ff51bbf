"""Whether a kernel's values can resolve the data at all, beside a `Linear` term. Python only."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.rows import is_sparse
from nbkernels.features._columns import Columns, unwrapped
from nbkernels.kernels.base import Constant, Kernel, Sum
from nbkernels.kernels.linear import Linear

_RESOLUTION = 1e-14  # Of a kernel value: what is left of it after a solver's own rounding.
_LEAST_SIZE = 1e9  # Of x . x. Below it, whatever is lost is far too small for any lam to fit.
_SAMPLE = 64


def _summands(
    kernel: Kernel, columns: Columns, scale: float
) -> Iterator[tuple[Kernel, Columns, float]]:
    """The kernels that are added up in this one, the columns that each sees, and its factor."""
    inner, seen, factor = unwrapped(kernel, columns)
    if type(inner) is Sum:
        yield from _summands(inner.left, seen, scale * factor)
        yield from _summands(inner.right, seen, scale * factor)
    else:
        yield inner, seen, scale * factor


def refuse_swamping(kernel: Any, X: Any) -> None:
    """Refuse a `Linear` term whose rounding error outweighs a column of X, or another term."""
    if not isinstance(kernel, Kernel) or X.count < 2:
        return
    summands = list(_summands(kernel, Columns.every(X.width), 1.0))
    linear = [scale * seen.totals(2) for inner, seen, scale in summands if type(inner) is Linear]
    if not linear:
        return
    weights = np.sum(linear, axis=0)
    sample = X.take(np.arange(0, X.count, X.count // _SAMPLE + 1)).matrix().astype(np.float64)
    used = np.flatnonzero(weights * abs(sample).sum(axis=0))
    columns = sample[:, used].toarray() if is_sparse(sample) else sample[:, used]
    sizes = weights[used] * np.median(np.abs(columns), axis=0) ** 2
    others = [scale for inner, _, scale in summands if type(inner) not in (Linear, Constant)]
    details = np.append(weights[used] * columns.var(axis=0), others)
    finest = details[details > 0].min(initial=np.inf)
    if sizes.sum() > max(_LEAST_SIZE, finest / _RESOLUTION):
        raise InputError(
            f"kernel has a Linear term of about {sizes.sum():.1g}, from column "
            f"{used[sizes.argmax()]} of X, whose rounding error hides the differences between "
            "rows. Centre and scale that column."
        )
