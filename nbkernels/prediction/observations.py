"""The predictor of a fit to gradients: f(x) = sum_j (a_j + u_j . grad_y) k(x, y_j) + intercept.

That is an ordinary expansion in the kernel `ToObservation`, on the centres [y_j, a_j, u_j]. Points
are padded with zeros to the width of those.
"""

from dataclasses import dataclass, field

import numpy as np

from nbkernels._compile import PYTHON_ONLY, Static, jitable
from nbkernels._inputs import DenseRows, Doubles, Floats, Rows
from nbkernels.kernels.differentiated import ToObservation
from nbkernels.prediction.expansion import Expansion, kernel_expansion
from nbkernels.prediction.predictor import Predictor

_CHUNK_ROWS = 4096  # Padded at a time.


@jitable
def _pad(x: Floats, out: Doubles) -> None:
    for k in range(len(out)):
        out[k] = x[k] if k < len(x) else 0.0


@jitable(cache=True)
def _padded_rows(X: Rows, top: int, width: int) -> DenseRows:
    padded = np.zeros((min(_CHUNK_ROWS, X.count - top), width))
    for i in range(len(padded)):
        X.load(top + i, padded[i])
    return DenseRows(padded, len(padded), width)


@dataclass(frozen=True, eq=False)
class Padded(Predictor):
    """Scores points by a wider predictor, whose own scratch comes first."""

    width: int
    outputs: int
    scratch: int
    wide: Expansion
    gradient_code: Static = field(metadata=PYTHON_ONLY)

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        scores = np.empty((self.outputs, X.count))
        for top in range(0, X.count, _CHUNK_ROWS):
            padded = _padded_rows(X, top, self.wide.width)
            scores[:, top : top + _CHUNK_ROWS] = self.wide.score_rows(padded, parallel)
        return scores

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        padded = scratch[self.wide.scratch : self.scratch]
        _pad(x, padded)
        return self.wide.score_point(padded, scratch, scores)

    def gradient_scratch(self) -> int:
        return self.wide.gradient_scratch() + 2 * self.wide.width + 1

    def add_gradient(
        self, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        start = self.wide.gradient_scratch()
        padded = scratch[start : start + self.wide.width]
        wide_sums = scratch[start + self.wide.width : self.gradient_scratch()]
        _pad(x, padded)
        _pad(sums, wide_sums)
        fault = self.wide.add_gradient(routine, padded, output, scratch, wide_sums)
        for k in range(len(sums)):
            sums[k] = wide_sums[k]
        return fault


def observations_predictor(kernel: ToObservation, centres: Doubles, intercept: float) -> Padded:
    """Pack the sum over these centres, each of which is a row [y, a, u]."""
    wide = kernel_expansion(kernel, centres, np.ones(len(centres)), intercept)
    return Padded(kernel.width, 1, wide.scratch + wide.width, wide, wide.gradient_code)
