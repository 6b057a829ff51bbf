"""A symmetric band matrix: the Gram matrix of a compactly supported kernel on sorted points.

A solve is by LAPACK's banded Cholesky factorisation. If rounding makes that fail, it is tried again
with a little jitter on the diagonal, which iterative refinement then makes up for.

Cost, for p diagonals on each side: 4 n p operations for a product; n p^2 operations and another
8 n p bytes for a solve.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import IndefiniteError, InputError, jitable, lapack, njit
from nbkernels._inputs import Doubles, as_finite, require_memory
from nbkernels._iteration import Control, Result
from nbkernels.linalg.refinement import LEAST_SHIFT, NEGATIVE, Structured, directly

# Jitter is a share of the largest diagonal entry. It starts at the rounding error of float64.
_JITTER_GROWTH = 100  # Large, since each try costs a factorisation.
_MOST_JITTER = 100 * NEGATIVE  # A matrix that needs more is indefinite beyond any rounding.


@njit
def _weighted_band(band: Doubles, roots: Doubles, lam: float, jitter: float, out: Doubles) -> None:
    """Write the band of R A R + lam I to `out`, with the jitter added to its diagonal."""
    n, width = band.shape
    largest = 0.0
    for j in range(n):
        largest = max(largest, roots[j] ** 2 * abs(band[j, 0]))
    if largest == 0:
        largest = 1.0
    for j in range(n):
        for k in range(min(width, n - j)):
            out[j, k] = roots[j] * band[j, k] * roots[j + k]
        out[j, 0] += lam + jitter * largest


@dataclass(frozen=True, eq=False, init=False)
class Banded(Structured):
    """The symmetric matrix whose entries [j + k, j] and [j, j + k] are `bands[k, j]`.

    `solve_cg` solves it by a banded Cholesky factorisation.

    Args:
        bands: The main diagonal as its first row, and each further diagonal as another. That is
            the lower form of `scipy.linalg.solveh_banded`. The last k entries of row k are unused,
            but must be finite. It is copied.

    Attributes:
        size: The number of rows and of columns, which is the width of `bands`.
    """

    size: int
    _band: Doubles  # The transpose of `bands`, as LAPACK wants it.

    def __init__(self, bands: Any) -> None:
        self._assign(self._fields_from(bands))

    @staticmethod
    @jitable
    def _fields_from(bands: Any) -> tuple[int, Doubles]:
        given = as_finite(bands, "bands")
        if given.ndim != 2 or given.size == 0:
            raise InputError("bands must be a matrix, with the main diagonal as its first row")
        n = given.shape[-1]
        # The reshape lets Numba type this for any number of dimensions. No matrix has more than n
        # diagonals on a side.
        diagonals = given.reshape(len(given), n)[:n]
        return n, np.ascontiguousarray(diagonals.T.astype(np.float64))

    @classmethod
    def _from_transpose(cls, band: Doubles) -> "Banded":
        """Wrap the transpose of `bands`, with no check and no copy. Python only."""
        matrix = object.__new__(cls)
        matrix._assign((len(band), band))
        return matrix

    def method_name(self) -> str:
        return "banded"

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        source = np.ascontiguousarray(vectors)
        result = np.zeros(vectors.shape)
        for r in range(len(source)):
            lapack.multiply_band(self._band, source[r], result[r])
        return result

    def solve(self, roots: Doubles, lam: float, b: Doubles, control: Control) -> Result:
        require_memory(8.0 * self._band.size, "The banded factor", "Narrow the band.")
        factor = np.zeros(self._band.shape)
        jitter = 0.0
        while jitter <= _MOST_JITTER:
            _weighted_band(self._band, roots, lam, jitter, factor)
            if lapack.factor_band(factor):
                lapack.solve_band(factor, b)
                return directly(b)
            jitter = max(_JITTER_GROWTH * jitter, LEAST_SHIFT)
        raise IndefiniteError("the banded matrix")
