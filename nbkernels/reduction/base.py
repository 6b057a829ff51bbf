"""`Reducer`: a fitted map to a few coordinates. `Embedding` is one made of kernel expansions."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.options import jitable
from nbkernels._compile.pointers import keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats, unstacked
from nbkernels._inputs.fitted import Fitted, by_name
from nbkernels._inputs.points import filled_with_nan, given_or_new
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import as_rows, float_type
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.operators.expansion import expansion
from nbkernels.operators.matvec import matvec
from nbkernels.operators.predictor import Predictor, evaluate_point


@jitable
def mapped(predictor: Predictor, X: Any, parallel: bool) -> Floats:
    """A row of outputs for each row of X, in X's float type."""
    rows = as_rows(X, "X")
    values = predictor.evaluate(rows, parallel)
    return unstacked(values, values, float_type(rows, rows, rows))


def _no_components(self: "Reducer", x: Floats, out: Floats | None) -> Floats:
    return filled_with_nan(given_or_new(out, (self._predictor.outputs,), float_type(x, x, x)))


class Reducer(Fitted):
    """A subclass supplies `_predictor`, with an output for each component."""

    _predictor: Any
    _derived: ClassVar[tuple[str, ...]] = ("_predictor",)

    @by_name
    @row_by_row
    def transform(self, X: Any, *, parallel: bool = True) -> Floats:
        """The components of each row of X, in X's float type."""
        return mapped(self._predictor, X, parallel)

    @by_name
    def transform_one(self, x: Any, out: Floats | None = None) -> Floats:
        """Those of one point, on one thread. Compiled, with `out`, it allocates nothing."""
        return self._predictor.evaluate_in_python(x, out, True)

    @on_failure(_no_components)
    def _compiled_transform_one(self, x: Floats, out: Floats | None = None) -> Floats:
        predictor = borrowed(self)._predictor
        result = given_or_new(out, (predictor.outputs,), float_type(x, x, x))
        evaluate_point(predictor, x, result)
        keep_alive(self)
        return result


@dataclass(frozen=True, eq=False)
class Embedding(Reducer):
    """Component c of x is `sum_j coef[j, c] k(x, centers[j]) + intercept[c]`."""

    kernel: Kernel | Precomputed
    centers: Any = field(metadata=PYTHON_ONLY, repr=False)
    coef: Doubles = field(repr=False)
    intercept: Doubles = field(repr=False)

    @cached_property
    def _predictor(self) -> Predictor:
        return expansion(self.kernel, self.centers, self.coef, self.intercept)


def effect_of_offset(kernel: Any, offset: Doubles, centers: Any, coef: Doubles) -> Any:
    """What an offset from `about_mean` adds to each component. The kernel is then linear in x."""
    if not offset.any():
        return 0.0
    at_offset, at_zero = matvec(kernel, np.stack([offset, 0 * offset]), centers, coef)
    return at_offset - at_zero
