"""Scores that are linear in the columns of X, be they features or precomputed kernel values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbkernels._compile import InputError, add_in_any_order
from nbkernels._inputs import Doubles, Floats, Integers, Rows, on_all_columns, stacked
from nbkernels.linalg.products import row_products
from nbkernels.prediction.link import with_link, without_link
from nbkernels.prediction.predictor import Predictor, add_intercepts


@dataclass(frozen=True, eq=False)
class LinearMap(Predictor):
    """The scores `coef @ x + intercept`, where `coef` has a row for each output."""

    width: int
    outputs: int
    scratch: int
    coef: Doubles
    intercept: Doubles

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        return add_intercepts(row_products(X, self.coef, parallel), self.intercept)

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        coef = self.coef
        for output in range(len(scores)):
            total = 0.0
            for k in range(len(x)):
                total = add_in_any_order(total, coef[output, k] * x[k])
            scores[output] = total + self.intercept[output]
        return 0

    def add_gradient(
        self, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        sums[0] += self.intercept[output]
        for k, weight in enumerate(self.coef[output]):
            sums[0] += weight * x[k]
            sums[1 + k] += weight
        return 0


def stack_by_output(coef: Any, intercept: Any) -> tuple[Doubles, Doubles]:
    """Return a model's coefficients with a row for each output, and a vector of its intercepts.

    A model holds `coef` as a vector, or with a column for each output.
    """
    coef_rows = stacked(np.asarray(coef, np.float64))
    intercepts = np.array(intercept, np.float64).reshape(-1)
    if len(coef_rows) == 0 or len(intercepts) != len(coef_rows):
        raise InputError("coef needs a column for each intercept")
    return coef_rows, intercepts


def linear_map(coef: Doubles, intercept: Any) -> LinearMap:
    """Return the predictor for a vector of coefficients, or for a column of them for each score."""
    coef_rows, intercepts = stack_by_output(coef, intercept)
    outputs, width = coef_rows.shape
    return LinearMap(width, outputs, scratch=0, coef=coef_rows, intercept=intercepts)


def on_true_columns(compact: Any, used: Integers, width: int, **fields: Any) -> Any:
    """Turn a linear model of compact rows (`_inputs/used_columns.py`) into one of the true rows.

    `fields` replace those that have an entry for each column. The predictor is spread too, since
    packing it from those fields would read and write every column. The model remembers `used`.
    """
    model = replace(compact, **fields)
    linear = without_link(compact._predictor)
    if "coef" in fields and model.coef.ndim == 1:  # Each page that is written takes microseconds.
        coef = model.coef[np.newaxis]
    else:
        coef = on_all_columns(linear.coef, used, width, axis=1)
    spread = replace(linear, width=width, coef=coef)
    vars(model)["_predictor"] = with_link(getattr(model, "loss", None), spread)
    vars(model)["_used_columns"] = used
    return model
