"""Many predictions at once from many centres, through the structure that they have together."""

import numpy as np

from nbkernels._compile.formula.routines import entry_costs
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.rows import DenseRows, Rows
from nbkernels.kernels.base import Kernel
from nbkernels.structure._found import Gram
from nbkernels.structure.finding import checked_product, fastest

FEWEST_PAIRS = 5000  # For each point. With fewer, the search itself would slow the prediction.
_ERROR = 1e-9  # Of the spread of the predictions,
_ROUNDING = 1e-14  # beside this share of the terms that cancel in them.


def structured_product(
    kernel: Kernel, centers: Rows, coef: Doubles, X: Rows, parallel: bool
) -> Doubles | None:
    """The kernel between X and the centres, times each row of `coef`; None if that is no faster."""
    pairs, count = float(centers.count) * X.count, centers.count + X.count
    if pairs < FEWEST_PAIRS * count or not (
        isinstance(centers, DenseRows) and isinstance(X, DenseRows)
    ):
        return None
    both = DenseRows(np.concatenate([centers.values, X.values], dtype=np.float64), count, X.width)
    K = Gram(kernel, both, False, budget_bytes(None), parallel)
    found = fastest(K, lambda found: found.product)
    fixed, each = entry_costs(kernel._formula)
    if found is None or found.product * len(coef) ** 0.5 > pairs * (fixed + each * X.width):
        return None
    padded = np.zeros((len(coef), count))
    padded[:, : centers.count] = coef
    whole, typical, suspect = checked_product(K, found, found.build(), padded)
    product = whole[:, centers.count :].copy()
    size = abs(kernel.value(centers.values[0], centers.values[0]))
    allowed = _ERROR * product.std(axis=1) + _ROUNDING * size * np.abs(coef).sum(axis=1)
    return product if (np.maximum(typical, suspect) <= allowed).all() else None
