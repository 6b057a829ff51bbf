"""A kernel expansion f(x) = sum_j coef_j k(x, centre_j) + intercept.

The coefficients of a closely fitted model are large and cancel, and float32 kernel values would
leave nothing of the sum. So it works in float64, unless the centres and X are both float32 and a
sample of the centres shows that float32 is accurate for this model.

The gradient comes from differentiating the kernel's formula. Where that cannot be done, it comes
from central differences of the fourth order, at the cost of four predictions for each column.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile import PYTHON_ONLY, InputError, Static
from nbkernels._compile.formula.gradient_code import NO_GRADIENT_CODE, gradient_request
from nbkernels._compile.formula.pair_gradient import RELATIVE_STEP, STENCIL
from nbkernels._inputs import (
    Doubles,
    Floats,
    Rows,
    SparseRows,
    as_rows,
    column_ranges,
    first_not_finite,
)
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.pairwise.matvec import multiply_rows
from nbkernels.pairwise.tiled import TiledGram, compile_kernel, tile_columns
from nbkernels.prediction.linear_map import linear_map, stack_by_output
from nbkernels.prediction.one_point import (
    add_term_gradients,
    add_terms,
    point_gradient_scratch,
    point_scratch,
    prepare_point,
)
from nbkernels.prediction.predictor import Predictor, add_intercepts

_MIN_FLOAT32_CENTRES = 256  # With fewer, float32 saves too little to pay for its trial.
_FLOAT32_TRIAL_POINTS = 48  # About so many centres are scored in both precisions, at each packing.
_MAX_FLOAT32_ERROR = 1e-5  # As a share of the range of the scores in that trial.

_MAX_RANGE_IN_IQRS = 4  # Caps a column's range, so that an outlier does not set its step.
_QUARTILE_SAMPLE = 4096  # The most rows to take quartiles from. They need only be rough.


@dataclass(frozen=True, eq=False)
class Expansion(Predictor):
    """The predictor of a kernel expansion.

    Attributes:
        centres: The centres, packed for float64 kernel values.
        single: The centres as packed for float32 rows. It is `centres` if float32 is inaccurate.
        coef: A row for each output, and a column for each centre.
        intercept: One for each output.
        steps: The step of the differences in each column. It is empty if there is `gradient_code`.
        gradient_code: Names the routine for the kernel's gradient, which is compiled on first use.
    """

    width: int
    outputs: int
    scratch: int
    centres: TiledGram
    single: TiledGram
    coef: Doubles
    intercept: Doubles
    steps: Doubles
    gradient_code: Static = field(default=NO_GRADIENT_CODE, metadata=PYTHON_ONLY)

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        centres = self.single if X.values.itemsize == 4 else self.centres
        sums = multiply_rows(centres, X, self.coef, parallel)
        overflowed_float32 = centres.compiled().itemsize == 4 and first_not_finite(sums) >= 0
        if overflowed_float32:
            sums = multiply_rows(self.centres, X, self.coef, parallel)
        return add_intercepts(sums, self.intercept)

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        for output in range(len(scores)):
            scores[output] = self.intercept[output]
        fault = prepare_point(self.centres, x, scratch)
        if fault:
            return fault
        return add_terms(self.centres, self.coef, 0, self.coef.shape[1], scratch, scores)

    def gradient_scratch(self) -> int:
        return point_gradient_scratch(self.centres) + self.width + self.outputs

    def add_gradient(
        self, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        if len(self.steps) > 0:
            return self.add_gradient_by_differences(x, output, scratch, sums)
        sums[0] += self.intercept[output]
        if self.centres.n_columns == 0:
            return 0
        fault = prepare_point(self.centres, x, scratch)
        if fault:
            return fault
        return add_term_gradients(self.centres, routine, self.coef[output], scratch, sums)

    def add_gradient_by_differences(
        self, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        """Do as `add_gradient` does, by central differences. It moves x, and puts it back."""
        scores = scratch[self.scratch : self.scratch + self.outputs]
        fault = self.score_point(x, scratch, scores)
        sums[0] += scores[output]
        for k, step in enumerate(self.steps):
            original = x[k]
            for offset, weight in STENCIL:
                x[k] = original + offset * step
                if not fault:
                    fault = self.score_point(x, scratch, scores)
                sums[1 + k] += weight * scores[output] / step
            x[k] = original
        return fault


def _pack_centres(kernel: Kernel, rows: Rows, dtype: Any) -> TiledGram:
    """Return the rows as the columns of a Gram matrix, whose values will have this float type."""
    parallel = True
    return tile_columns(compile_kernel(kernel, rows, dtype), rows, "centers", parallel)


def _float32_if_accurate(kernel: Kernel, rows: Rows, double: TiledGram, coef: Doubles) -> TiledGram:
    """Return the centres packed in float32 if that changes the scores little, and else `double`."""
    if rows.values.itemsize == 8 or rows.count < _MIN_FLOAT32_CENTRES:
        return double
    single = _pack_centres(kernel, rows, np.float32)
    sample = as_rows(rows.matrix()[:: rows.count // _FLOAT32_TRIAL_POINTS], "centers")
    rough_scores = multiply_rows(single, sample, coef, parallel=True)
    true_scores = multiply_rows(double, sample, coef, parallel=True)
    errors = np.abs(rough_scores - true_scores).max(axis=1)
    allowed = _MAX_FLOAT32_ERROR * np.ptp(true_scores, axis=1)
    return single if (errors <= allowed).all() else double


def _difference_steps(centres: Rows) -> Doubles:
    """Return the step of the differences in each column, in proportion to that column's range."""
    ranges = column_ranges(centres)
    if not isinstance(centres, SparseRows):
        sample = centres.matrix()[:: centres.count // _QUARTILE_SAMPLE + 1]
        lower_quartile, upper_quartile = np.percentile(sample, [25, 75], axis=0)
        iqr = upper_quartile - lower_quartile
        ranges = np.where(iqr > 0, np.minimum(ranges, _MAX_RANGE_IN_IQRS * iqr), ranges)
    # A power of two is added to a coordinate without rounding.
    return np.exp2(np.round(np.log2(RELATIVE_STEP * ranges)))


def kernel_expansion(kernel: Kernel, centers: Any, coef: Doubles, intercept: Any) -> Expansion:
    """Pack a model's parts for this processor, after checking that they fit together.

    `coef` has a row for each of the centers, and a column for each intercept if there are several.
    """
    coef_rows, intercepts = stack_by_output(coef, intercept)
    rows = as_rows(centers, "centers")
    if rows.count != coef_rows.shape[1]:
        raise InputError("coef needs a row for each of the centers")
    centres = _pack_centres(kernel, rows, np.float64)
    gradient_code = gradient_request(kernel._formula.graph.value, isinstance(rows, SparseRows))
    needs_differences = not gradient_code.value and rows.count > 0
    return Expansion(
        width=rows.width,
        outputs=len(coef_rows),
        scratch=point_scratch(centres),
        centres=centres,
        single=_float32_if_accurate(kernel, rows, centres, coef_rows),
        coef=coef_rows,
        intercept=intercepts,
        steps=_difference_steps(rows) if needs_differences else np.empty(0),
        gradient_code=gradient_code,
    )


def expansion_predictor(
    kernel: Kernel | Precomputed, centers: Any, coef: Doubles, intercept: Any
) -> Predictor:
    """Return the predictor of a kernel expansion, for a kernel or for `Precomputed()`.

    With `Precomputed()`, a new row holds its kernel value against each centre, so the scores are
    linear in the row and `centers` is not used.
    """
    if isinstance(kernel, Precomputed):
        return linear_map(coef, intercept)
    return kernel_expansion(kernel, centers, coef, intercept)
