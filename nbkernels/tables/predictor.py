"""The scores of a table's rows: encode them, score the features, and apply the link, if any.

The gradient comes from central differences. The features and the rough kernel both have kinks, and
there a difference gives the mean of the two slopes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import jitable
from nbkernels._inputs import DenseRows, Doubles, Floats, Rows, dense_chunk
from nbkernels.prediction.predictor import Predictor
from nbkernels.tables.calibration import Link, link_terms
from nbkernels.tables.encoding import Encoding, encode_rows, feature_at

_CHUNK_ENTRIES = 1 << 22  # Of the features that are held at once.
_RELATIVE_STEP = 1e-6  # Of the interquartile range of a feature's knots.


@dataclass(frozen=True, eq=False)
class OnTable(Predictor):
    """A predictor for rows of numbers, in which NaN is a gap.

    Attributes:
        encoding: Turns a row into features.
        inner: Scores those. Its own scratch comes first, and the features after it.
        weights: Those of the link. It is empty if there is none.
        offsets: Those of the link.
        steps: The step of the differences in each column. It is 0 where there is no slope.
    """

    width: int
    outputs: int
    scratch: int
    encoding: Encoding
    inner: Predictor
    weights: Doubles
    offsets: Doubles
    steps: Doubles

    def takes_gaps(self) -> bool:
        return True

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        scores = np.empty((self.outputs, X.count))
        height = _CHUNK_ENTRIES // self.inner.width + 1
        for top in range(0, X.count, height):
            features = encode_rows(self.encoding, dense_chunk(X, top, height))
            rows = DenseRows(features, len(features), self.inner.width)
            scores[:, top : top + height] = self.inner.score_rows(rows, parallel)
        for output in range(len(self.offsets)):
            scores[output] = _log_odds(self, output, scores[output])
        return scores

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        features = scratch[self.inner.scratch : self.scratch]
        for k in range(len(features)):
            features[k] = feature_at(self.encoding, k, x)
        fault = self.inner.score_point(features, scratch, scores)
        for output in range(len(self.offsets)):
            scores[output] = _log_odds(self, output, scores[output])
        return fault

    def check_differentiable(self) -> None:
        self.inner.check_differentiable()

    def gradient_scratch(self) -> int:
        return self.scratch + self.outputs

    def add_gradient(
        self, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        scores = scratch[self.scratch : self.scratch + self.outputs]
        fault = self.score_point(x, scratch, scores)
        sums[0] += scores[output]
        for k, step in enumerate(self.steps):
            original = x[k]
            for side in -1.0, 1.0:
                x[k] = original + side * step
                if step > 0 and not fault:
                    fault = self.score_point(x, scratch, scores)
                    sums[1 + k] += side * scores[output] / (2 * step)
            x[k] = original
        return fault


@jitable
def _log_odds(predictor: OnTable, output: int, score: Any) -> Any:
    terms = link_terms(score)
    log_odds = predictor.offsets[output] + predictor.weights[0] * terms[0]
    for k in range(1, len(terms)):
        log_odds += predictor.weights[k] * terms[k]
    return log_odds


def _difference_steps(encoding: Encoding) -> Doubles:
    steps = np.full(encoding.width, np.inf)
    for k in np.flatnonzero(~encoding.are_lookups):
        knots = encoding.knots[encoding.ends[k] : encoding.ends[k + 1]]
        spread = np.ptp(np.quantile(knots, [0.25, 0.75]))
        if spread > 0:
            # A power of two is added without rounding, unless it is lost in the number altogether.
            least = 4 * np.spacing(np.abs(np.median(knots)))
            step = np.exp2(np.ceil(np.log2(max(_RELATIVE_STEP * spread, least))))
            steps[encoding.sources[k]] = min(steps[encoding.sources[k]], step)
    return np.where(np.isfinite(steps), steps, 0.0)


def on_table(encoding: Encoding, inner: Predictor, link: Link | None) -> OnTable:
    """Make the predictor of a table, from that of its features."""
    weights, offsets = link or (np.empty(0), np.empty(0))
    return OnTable(
        width=encoding.width,
        outputs=inner.outputs,
        scratch=inner.scratch + inner.width,
        encoding=encoding,
        inner=inner,
        weights=weights,
        offsets=offsets,
        steps=_difference_steps(encoding),
    )
