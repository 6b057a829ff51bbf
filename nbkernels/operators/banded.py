"""A symmetric band matrix: the Gram matrix of a compactly supported kernel on sorted points.

Cost, for p diagonals on each side: 4 n p operations for a product. A solve is by Cholesky, in
n p^2 operations and another 8 n p bytes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles, as_finite
from nbkernels._inputs.memory import require_memory
from nbkernels.linalg.structured import (
    LEAST_SHIFT,
    NEGATIVE,
    Limits,
    Outcome,
    Structured,
    directly,
)


@jit
def _weigh(band: Doubles, roots: Doubles, lam: float, jitter: float, out: Doubles) -> None:
    """Write the band of R A R + lam I, its diagonal raised by this share of its greatest entry."""
    largest = 0.0
    for j in range(len(band)):
        largest = max(largest, roots[j] ** 2 * abs(band[j, 0]))
    for j in range(len(band)):
        for k in range(min(band.shape[1], len(band) - j)):
            out[j, k] = roots[j] * band[j, k] * roots[j + k]
        out[j, 0] += lam + jitter * (largest or 1.0)


@dataclass(frozen=True, eq=False, init=False)
class Banded(Structured):
    """The matrix whose entries [j + k, j] and [j, j + k] are `bands[k, j]`.

    That is the lower form of `scipy.linalg.solveh_banded`. The last k entries of row k are unused,
    but must be finite.
    """

    size: int
    _band: Doubles  # The transpose, as LAPACK wants it.

    def __init__(self, bands: Any) -> None:
        self._assign(self._fields_from(bands))

    @staticmethod
    @jitable
    def _fields_from(bands: Any) -> tuple[int, Doubles]:
        given = as_finite(bands, "bands")
        if given.ndim != 2 or given.size == 0:
            raise InputError("bands must be a matrix, with the main diagonal as its first row")
        n = given.shape[-1]
        return n, np.ascontiguousarray(given.reshape(len(given), n)[:n].T.astype(np.float64))

    @classmethod
    def _of_band(cls, band: Doubles) -> "Banded":
        """From the transpose, unchecked and with no copy. Python only."""
        matrix = object.__new__(cls)
        matrix._assign((len(band), band))
        return matrix

    def op_method(self) -> str:
        return "banded"

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        source, result = np.ascontiguousarray(vectors), np.zeros(vectors.shape)
        for r in range(len(source)):
            lapack.multiply_band(self._band, source[r], result[r])
        return result

    def op_solve(self, roots: Doubles, lam: float, b: Doubles, limits: Limits) -> Outcome:
        require_memory(8.0 * self._band.size, "The banded factor", "Narrow the band.")
        factor, jitter = np.zeros(self._band.shape), 0.0
        while jitter <= 100 * NEGATIVE:
            _weigh(self._band, roots, lam, jitter, factor)
            if lapack.factor_band(factor):
                lapack.solve_band(factor, b)
                return directly(b)
            jitter = max(100 * jitter, LEAST_SHIFT)
        raise IndefiniteError("the banded matrix")
