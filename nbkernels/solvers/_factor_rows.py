"""A low-rank factor of a Gram matrix, as rows for the linear solvers.

With K = F' F + R by randomly pivoted Cholesky, the columns of F are Nystrom features of the points.

Cost: n k^2 operations for the rank k, and 8 n k bytes, or 12 n k if F must be made in float64.
"""

import math

import numpy as np

from nbkernels._compile import call, jitable, njit
from nbkernels._compile.simd.block_routines import block_routines
from nbkernels._inputs import DenseRows, Doubles, Floats
from nbkernels._iteration import Control
from nbkernels.linalg.operator import GramOperator
from nbkernels.linalg.rpcholesky import leading_part
from nbkernels.solvers._centered_rows import CenteredRows, centred, centred_about

_ENTRY_BYTES = 12  # Of F, while it is held both in float64 and transposed in float32.
_BAND = 128  # Columns of F transposed at a time, so that they stay in cache.
_BAND_PADDING = 16  # Added to a band's rows, to spread them over the sets of the cache.


@njit
def _transpose_band(factor: Floats, left: int, out: Floats) -> None:
    """Write the columns of the factor from `left` on to the float32 rows of `out`."""
    band = np.empty((len(factor), len(out) + _BAND_PADDING), np.float32)
    for k in range(len(factor)):
        source = factor[k, left:]
        target = band[k]
        for i in range(len(out)):
            target[i] = source[i]
    transpose = block_routines(np.float32, np.float32).transpose
    call(transpose, (band, band.shape[1], len(band), len(out), out, out.shape[1]))


@jitable
def _transposed(factor: Floats) -> Floats:
    """Return the transpose in float32, with at least one column. Its rounding only adds to R."""
    out = np.zeros((factor.shape[1], max(len(factor), 1)), np.float32)
    for top in range(0, len(out), _BAND):
        _transpose_band(factor, top, out[top : top + _BAND])
    return out


@jitable
def factor_rows(
    K: GramOperator, rank: int, smoothness: float, C: Doubles, fit_intercept: bool, control: Control
) -> tuple[CenteredRows, Doubles]:
    """Factor K, until the eigenvalues left are small beside the curvature that a loss adds.

    `rank` is the highest rank, if the budget allows it. Returns F', and the diagonal of R.
    """
    n = K.size
    most = int(min(n, rank, control.budget / (_ENTRY_BYTES * n)))
    negligible = 0.5 / (smoothness * C.mean()) if smoothness > 0 else math.inf
    float32_eigenvalues = K.float32_error() * math.sqrt(n)  # As for a matrix of random errors.
    if K.has_fast_product() and float32_eigenvalues < negligible:
        in_float32, reached = leading_part(K, most, negligible, np.float32, control)
        points = _transposed(in_float32.rows[:reached])
        remainder = in_float32.remainder
    else:
        in_float64, reached = leading_part(K, most, negligible, np.float64, control)
        points = _transposed(in_float64.rows[:reached])
        remainder = in_float64.remainder
    F = centred(DenseRows(points, n, points.shape[1]), C, fit_intercept, control.parallel)
    return F, np.maximum(remainder, 0.0)


@jitable
def leading_features(F: CenteredRows, count: int, parallel: bool) -> CenteredRows:
    """Return the first features of `factor_rows`, which are a factor of a lower rank."""
    if count >= F.rows.width:
        return F
    values = F.rows.values[:, :count].copy()  # type: ignore[union-attr]
    return centred_about(DenseRows(values, len(values), count), F.centre[:count].copy(), parallel)
