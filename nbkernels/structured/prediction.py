"""Many predictions at once from many centres, through the structure that they have together.

Stack the centres and the new points. Their Gram matrix, times the coefficients padded with zeros,
has the predictions as its last entries. Python only.
"""

import numpy as np

from nbkernels._compile import with_threads
from nbkernels._compile.formula.routines import entry_costs
from nbkernels._inputs import DenseRows, Doubles, Rows, budget_bytes
from nbkernels.kernels.base import Kernel
from nbkernels.structured._found import ImplicitGram
from nbkernels.structured.finding import cheapest_structure, product_with_errors

FEWEST_PAIRS_PER_POINT = (
    5000  # For each point. With fewer, the search itself would slow the prediction.
)
# The error allowed is a share of the spread of the predictions, plus a share of the terms that
# cancel in them. The direct sum loses about that much to rounding.
_SPREAD_SHARE = 1e-9
_TERMS_SHARE = 1e-14


def predict_by_structure(
    kernel: Kernel, centers: Rows, coef: Doubles, X: Rows, parallel: bool
) -> Doubles | None:
    """Return K(X, centers) times each row of `coef`.

    Returns None if no structure is faster than the direct sum, or if its answer is not accurate.
    """
    n_pairs = float(centers.count) * X.count
    n_points = centers.count + X.count
    if n_pairs < FEWEST_PAIRS_PER_POINT * n_points:
        return None
    if not (isinstance(centers, DenseRows) and isinstance(X, DenseRows)):
        return None

    points = np.concatenate([centers.values, X.values], dtype=np.float64)
    rows = DenseRows(points, n_points, X.width)
    K = ImplicitGram(kernel, rows, weighted=False, budget=budget_bytes(None), parallel=parallel)
    found = cheapest_structure(K, lambda found: found.product)
    if found is None:
        return None
    fixed_cost, coordinate_cost = entry_costs(kernel._formula)
    direct_cost = n_pairs * (fixed_cost + coordinate_cost * X.width)
    # Further vectors cost the direct sum little. A structure pays for each, but is built only once.
    if found.product * len(coef) ** 0.5 > direct_cost:
        return None

    padded = np.zeros((len(coef), n_points))
    padded[:, : centers.count] = coef
    A = with_threads(found.build(), parallel)
    whole, typical_errors, suspect_errors = product_with_errors(K, found, A, padded)
    product = whole[:, centers.count :].copy()

    kernel_size = abs(kernel.value(centers.values[0], centers.values[0]))
    rounding = _TERMS_SHARE * kernel_size * np.abs(coef).sum(axis=1)
    allowed = _SPREAD_SHARE * product.std(axis=1) + rounding
    is_accurate = (np.maximum(typical_errors, suspect_errors) <= allowed).all()
    return product if is_accurate else None
