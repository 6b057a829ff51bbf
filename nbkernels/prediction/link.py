"""Predictions of counts, from scores that are their logarithms."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels import losses
from nbkernels._compile import PYTHON_ONLY, Static
from nbkernels._compile.formula.gradient_code import NO_GRADIENT_CODE
from nbkernels._inputs import Doubles, Floats, Rows
from nbkernels.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Exponential(Predictor):
    """The exponential of another predictor's scores."""

    width: int
    outputs: int
    scratch: int
    logarithm: Predictor
    gradient_code: Static = field(metadata=PYTHON_ONLY)

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        return np.exp(self.logarithm.score_rows(X, parallel))

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        fault = self.logarithm.score_point(x, scratch, scores)
        for output in range(len(scores)):
            scores[output] = math.exp(scores[output])
        return fault

    def check_differentiable(self) -> None:
        self.logarithm.check_differentiable()

    def gradient_scratch(self) -> int:
        return self.logarithm.gradient_scratch() + self.width + 1

    def add_gradient(
        self, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        own = scratch[self.logarithm.gradient_scratch() :]
        for k in range(len(sums)):
            own[k] = 0.0
        fault = self.logarithm.add_gradient(routine, x, output, scratch, own[: len(sums)])
        value = math.exp(own[0])
        sums[0] += value
        for k in range(1, len(sums)):
            sums[k] += value * own[k]
        return fault


def with_link(loss: Any, scores: Predictor) -> Predictor:
    """Return the predictor of a model that has this loss, from that of the scores it fitted."""
    if not isinstance(loss, losses.Poisson):
        return scores
    gradient_code = getattr(scores, "gradient_code", NO_GRADIENT_CODE)
    return Exponential(scores.width, scores.outputs, scores.scratch, scores, gradient_code)


def without_link(predictor: Any) -> Any:
    """Undo `with_link`."""
    return predictor.logarithm if isinstance(predictor, Exponential) else predictor
