"""A kernel expansion f(x) = sum_j coef_j k(x, centre_j) + intercept.

The coefficients of a closely fitted model are large and cancel, and float32 kernel values would
leave nothing of the sum. So it works in float64, unless the centres and X are both float32 and a
sample of the centres shows that float32 is accurate for this model.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.gradient_code import gradient_request
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._compile.static import Static
from nbkernels._inputs.arrays import Doubles, Floats, first_not_finite
from nbkernels._inputs.rows import Rows, SparseRows, as_rows
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.operators._blocks import Blocks, column_blocks, program_for
from nbkernels.operators.linear_map import as_rows_of_coef, linear_map
from nbkernels.operators.matvec import multiply_rows
from nbkernels.operators.one_point import (
    add_gradient,
    add_range,
    gradient_scratch,
    point_scratch,
    prepare_point,
)
from nbkernels.operators.predictor import Predictor, add_intercepts

_FEWEST_FOR_SINGLE = 256
_SAMPLE = 48
_SINGLE_ERROR = 1e-5  # The most that float32 may cost, as a share of the range of the scores.
_STEP = 1e-4  # Of a column's range, for differences of a formula that cannot be differentiated.
_STENCIL = (-2.0, 1 / 12), (-1.0, -8 / 12), (1.0, 8 / 12), (2.0, -1 / 12)  # Steps, and weights.


@dataclass(frozen=True, eq=False)
class Expansion(Predictor):
    """`coef` has a row for each output. `single` serves float32 rows, and may be `centres`.

    `steps` is empty unless gradients are taken by differences.
    """

    width: int
    outputs: int
    scratch: int
    centres: Blocks
    single: Blocks
    coef: Doubles
    intercept: Doubles
    steps: Doubles
    gradient_code: Static = field(metadata=PYTHON_ONLY)

    def sum_rows(self, X: Rows, parallel: bool) -> Doubles:
        centres = self.single if X.values.itemsize == 4 else self.centres
        sums = multiply_rows(centres, X, self.coef, parallel)
        if centres.program().itemsize == 4 and first_not_finite(sums) >= 0:  # It overflowed.
            sums = multiply_rows(self.centres, X, self.coef, parallel)
        return add_intercepts(sums, self.intercept)

    def sum_one(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        for t in range(len(scores)):
            scores[t] = self.intercept[t]
        fault = prepare_point(self.centres, x, scratch)
        return fault or add_range(self.centres, self.coef, 0, self.coef.shape[1], scratch, scores)

    def gradient_scratch(self) -> int:
        return gradient_scratch(self.centres) + self.width + self.outputs

    def add_gradient(
        self, routine: int, x: Doubles, t: int, scratch: Doubles, sums: Doubles
    ) -> int:
        if len(self.steps):
            return self.add_differences(x, t, scratch, sums)
        sums[0] += self.intercept[t]
        if self.centres.n_columns == 0:
            return 0
        fault = prepare_point(self.centres, x, scratch)
        return fault or add_gradient(self.centres, routine, self.coef[t], scratch, sums)

    def add_differences(self, x: Doubles, t: int, scratch: Doubles, sums: Doubles) -> int:
        """`add_gradient`, by central differences of the fourth order."""
        scores = scratch[self.scratch : self.scratch + self.outputs]
        fault = self.sum_one(x, scratch, scores)
        sums[0] += scores[t]
        for k, step in enumerate(self.steps):
            centre = x[k]
            for offset, weight in _STENCIL:
                x[k] = centre + offset * step
                fault = fault or self.sum_one(x, scratch, scores)
                sums[1 + k] += weight * scores[t] / step
            x[k] = centre
        return fault


def _single_if_accurate(kernel: Kernel, rows: Rows, centres: Blocks, coef: Doubles) -> Blocks:
    if rows.values.itemsize == 8 or rows.count < _FEWEST_FOR_SINGLE:
        return centres
    single = column_blocks(program_for(kernel, rows, np.float32), rows, "centers", True)
    sample = as_rows(rows.matrix()[:: rows.count // _SAMPLE], "centers")
    rough, true = (multiply_rows(blocks, sample, coef, True) for blocks in (single, centres))
    accurate = np.abs(rough - true).max(axis=1) <= _SINGLE_ERROR * np.ptp(true, axis=1)
    return single if accurate.all() else centres


def _difference_steps(centres: Rows) -> Doubles:
    matrix = centres.matrix()
    high, low = matrix.max(axis=0), matrix.min(axis=0)
    if isinstance(centres, SparseRows):
        high, low = high.toarray().ravel(), low.toarray().ravel()
    sizes = np.where(high > low, np.float64(high) - low, np.abs(high) + (high == 0))
    if not isinstance(centres, SparseRows):  # An outlier must not set the step.
        middle = np.ptp(np.percentile(matrix[:: len(matrix) // 4096 + 1], [25, 75], axis=0), axis=0)
        sizes = np.where(middle > 0, np.minimum(sizes, 4 * middle), sizes)
    return np.exp2(np.round(np.log2(_STEP * sizes)))  # A power of two is added without rounding.


def kernel_expansion(kernel: Kernel, centers: Any, coef: Doubles, intercept: Any) -> Expansion:
    """Pack a model's parts for this processor, after checking that they fit together."""
    (weights, offsets), rows = as_rows_of_coef(coef, intercept), as_rows(centers, "centers")
    if rows.count != weights.shape[1]:
        raise InputError("coef needs a row for each of the centers")
    centres = column_blocks(program_for(kernel, rows, np.float64), rows, "centers", True)
    scratch = point_scratch(centres)
    single = _single_if_accurate(kernel, rows, centres, weights)
    code = gradient_request(kernel._formula.graph.value, isinstance(rows, SparseRows))
    steps = np.empty(0) if code.value or rows.count == 0 else _difference_steps(rows)
    parts = centres, single, weights, offsets, steps, code
    return Expansion(rows.width, len(weights), scratch, *parts)


def expansion(
    kernel: Kernel | Precomputed, centers: Any, coef: Doubles, intercept: Any
) -> Predictor:
    """`kernel_expansion`; with `Precomputed()`, new rows hold a kernel value for each of `coef`."""
    if isinstance(kernel, Precomputed):
        return linear_map(coef, intercept)
    return kernel_expansion(kernel, centers, coef, intercept)
