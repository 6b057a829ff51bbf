"""A check that a large `Linear` term does not round away the rest of a kernel's values.

If a column of X is far from zero, as timestamps are, then x . y is huge and nearly the same for all
pairs. Its rounding error may then exceed a column's variance, or the whole of another term such as
an `RBF`. No solver can recover what is lost there, so the fit is refused. Python only.
"""

from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import as_dense, compacted, is_wide
from nbkernels.kernels.base import Constant, Kernel
from nbkernels.kernels.columns import Columns, innermost, names_columns, terms, unwrapped
from nbkernels.kernels.linear import Linear

# The smallest share of a kernel value that survives a solver's own rounding in float64.
_RESOLUTION = 1e-14
# While x . x is below this, whatever is lost is far too small for any lam to fit.
_HARMLESS_SIZE = 1e9
# Only orders of magnitude matter, so this many evenly spaced rows stand for X.
_SAMPLE_ROWS = 64


def check_linear_term(kernel: Any, X: Any) -> None:
    """Refuse a `Linear` term whose rounding error outweighs a column of X, or another term.

    Args:
        kernel: The kernel of a fit. Anything that is not a `Kernel`, such as `Precomputed`, passes.
        X: The `Rows` on which it will be evaluated.
    """
    if not isinstance(kernel, Kernel) or X.count < 2:
        return
    inner_types = [type(innermost(term, X.width)[0]) for term in terms(kernel)]
    if Linear not in inner_types:
        return
    if is_wide(X) and not any(map(names_columns, terms(kernel))):
        X, column_numbers = compacted(X)
    else:
        column_numbers = np.arange(X.width)
    all_columns = Columns.every(X.width)
    linear_weights = []  # For each linear term, the w in sum_k w_k x_k y_k.
    other_scales = []  # The factor on each other term, which stands for the size of its values.
    for term in terms(kernel):
        inner, columns, scale = unwrapped(term, all_columns)
        if type(inner) is Linear:
            linear_weights.append(scale * columns.totals(power=2))
        elif type(inner) is not Constant:
            other_scales.append(scale)
    weights = np.sum(linear_weights, axis=0)

    stride = X.count // _SAMPLE_ROWS + 1
    sample = X.take(np.arange(0, X.count, stride)).matrix().astype(np.float64)
    # Only the columns that contribute are made dense.
    used = np.flatnonzero(weights * abs(sample).sum(axis=0))
    values = as_dense(sample[:, used])

    # What each column adds to a typical x . x, and the signals that must show beside their sum.
    sizes = weights[used] * np.median(np.abs(values), axis=0) ** 2
    signals = np.append(weights[used] * values.var(axis=0), other_scales)
    weakest_signal = signals[signals > 0].min(initial=np.inf)
    if sizes.sum() > max(_HARMLESS_SIZE, weakest_signal / _RESOLUTION):
        raise InputError(
            f"kernel has a Linear term of about {sizes.sum():.1g}, from column "
            f"{column_numbers[used[sizes.argmax()]]} of X, whose rounding error hides the "
            "differences between rows. Centre and scale that column."
        )
