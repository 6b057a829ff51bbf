"""The predictor of a linear model on a map's features."""

from dataclasses import dataclass

from nbkernels._compile import add_in_any_order
from nbkernels._inputs import Doubles, Floats, Rows
from nbkernels.features.encoder import Encoder
from nbkernels.features.feature_matrix import feature_rows, forward_product
from nbkernels.prediction.linear_map import LinearMap
from nbkernels.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False)
class OnFeatures(Predictor):
    """Scores that are a linear map of a point's features. The feature matrix is never stored."""

    width: int
    outputs: int
    scratch: int  # The encoder's own, and then the features.
    encoder: Encoder
    linear: LinearMap

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        Z = feature_rows(self.encoder, X)
        return forward_product(Z, self.linear.coef, self.linear.intercept, parallel)

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        features = scratch[self.encoder.scratch : self.scratch]
        self.encoder.encode(None, x, scratch, features)
        return self.linear.score_point(features, scratch, scores)

    def gradient_scratch(self) -> int:
        return self.encoder.count + self.encoder.gradient_scratch_size()

    def add_gradient(
        self, routine: int, x: Doubles, output: int, scratch: Doubles, sums: Doubles
    ) -> int:
        encoder = self.encoder
        coef = self.linear.coef[output]
        features = scratch[: encoder.count]
        encoder_scratch = scratch[encoder.count :]
        encoder.encode(None, x, encoder_scratch, features)
        score = 0.0
        for j in range(len(coef)):
            score = add_in_any_order(score, coef[j] * features[j])
        sums[0] += score + self.linear.intercept[output]
        encoder.add_input_gradient(x, features, coef, encoder_scratch, sums[1:])
        return 0
