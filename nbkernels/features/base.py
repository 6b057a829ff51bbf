"""`FeatureMap`: what every map offers, given its `Encoder`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._compile.pointers import STACK_DOUBLES, keep_alive, stack_doubles
from nbkernels._compile.record_layout import borrowed
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.fitted import Fitted, by_name
from nbkernels._inputs.outputs import checked_out
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.points import (
    as_vector,
    check_out,
    check_point,
    filled_with_nan,
    given_or_new,
    refuse_integers,
)
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import Rows, as_rows, float_type
from nbkernels.kernels.base import Kernel
from nbkernels.operators.encoder import Encoder
from nbkernels.operators.feature_matrix import (
    FeatureRows,
    feature_rows,
    forward_product,
    new_features,
    write_features,
)
from nbkernels.operators.gram import gram, store_band
from nbkernels.operators.linear_map import LinearMap
from nbkernels.operators.predictor import Predictor


@jitable
def encoded(encoder: Encoder, X: Any, out: Any, parallel: bool) -> Floats:
    """The features of the rows of X, in X's float type."""
    rows = as_rows(X, "X")
    Z, dtype = feature_rows(encoder, rows), float_type(rows, rows, rows)
    if out is None:
        result = new_features(Z, dtype)
    else:
        result = checked_out(out, (Z.count, Z.width), dtype, rows.values)
    if result.flags.c_contiguous:
        write_features(Z, result, parallel)
        return result
    height = Z.window_height()
    for top in range(0, Z.count, height):
        window = Z.window(np.arange(top, min(top + height, Z.count)), parallel)
        store_band(window.values, result, top, False, False)
    return result


@jit
def _encode_point(encoder: Encoder, x: Floats, out: Floats) -> None:
    check_point(x, encoder.width)
    refuse_integers(out)
    if len(out) != encoder.count:
        raise InputError("out must have one entry for each feature")
    needed = encoder.scratch + encoder.count
    work = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    features = work[encoder.scratch : needed]
    encoder.encode(None, x, work, features)
    for k in range(len(out)):
        out[k] = features[k]


def _no_features(self: "FeatureMap", x: Floats, out: Floats | None) -> Floats:
    return filled_with_nan(given_or_new(out, (self.n_features,), float_type(x, x, x)))


class FeatureMap(Fitted):
    """A fitted map from points of `width` columns to `n_features` numbers."""

    width: int
    n_features: int
    _encoder: Any
    _derived = ("_encoder",)

    @by_name
    @row_by_row
    def transform(self, X: Any, *, out: Any = None, parallel: bool = True) -> Floats:
        """A row of features for each row of X, in X's float type. `out` may be a memory map."""
        return encoded(self._encoder, X, out, parallel)

    @by_name
    def transform_one(self, x: Any, out: Floats | None = None) -> Floats:
        """The features of one point, on one thread. Compiled, with `out`, it allocates nothing."""
        point = as_vector(x, self.width)
        result = given_or_new(check_out(out, (self.n_features,)), (self.n_features,), point.dtype)
        features = np.empty(self.n_features)
        _encode_point(self._encoder, point.astype(np.float64), features)
        result[:] = features
        return result

    @on_failure(_no_features)
    def _compiled_transform_one(self, x: Floats, out: Floats | None = None) -> Floats:
        result = given_or_new(out, (self.n_features,), float_type(x, x, x))
        _encode_point(borrowed(self)._encoder, x, result)
        keep_alive(self)
        return result

    @by_name
    def rows(self, X: Any) -> FeatureRows:
        """X as features that are recomputed whenever read. The linear cores take it as their X."""
        return feature_rows(self._encoder, as_rows(X, "X"))

    def _unwhitened(self) -> tuple[Encoder, Doubles]:
        """A cheaper encoder, and the L whose inverse gives the features from it; or an empty L."""
        return self._encoder, np.empty((0, 0))

    def _followed_by(self, linear: LinearMap) -> Predictor:
        """The scores that are this linear map of the features."""
        encoder = self._encoder
        scratch = encoder.scratch + encoder.count
        return OnFeatures(encoder.width, linear.outputs, scratch, encoder, linear)


class KernelMap(FeatureMap):
    """A map whose features' inner products stand for a kernel."""

    kernel: Kernel

    @by_name
    def kernel_error(self, X: Any, *, n_samples: int = 1000, seed: int = 0) -> float:
        """|Z Z' - K| / |K| in the Frobenius norm, on a sample of the rows of X. Python only."""
        sample = sample_of(as_rows(X, "X"), whole(n_samples, "n_samples", 1), seed).astype(float)
        Z, K = self.transform(sample), gram(self.kernel, sample)
        return float(np.linalg.norm(Z @ Z.T - K) / (np.linalg.norm(K) or 1.0))


def sample_of(X: Rows, count: int, seed: int) -> Any:
    """A matrix of so many distinct rows, in their order, or of all if there are fewer."""
    if X.count == 0:
        raise InputError("X has no rows")
    generator = np.random.default_rng(whole(seed, "seed", 0))
    return X.take(np.sort(generator.choice(X.count, min(count, X.count), replace=False))).matrix()


def as_feature_map(value: Any) -> FeatureMap:
    """`value`, if it is a fitted map."""
    if not isinstance(value, FeatureMap):
        raise TypeError(f"features must be a map, as from fit_kitchen_sinks, not {value!r}")
    return value


@dataclass(frozen=True, eq=False)
class OnFeatures(Predictor):
    """A linear map of a point's features, which are never stored."""

    width: int
    outputs: int
    scratch: int
    encoder: Encoder
    linear: LinearMap

    def sum_rows(self, X: Rows, parallel: bool) -> Doubles:
        Z = feature_rows(self.encoder, X)
        return forward_product(Z, self.linear.coef, self.linear.intercept, parallel)

    def sum_one(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        features = scratch[self.encoder.scratch : self.scratch]
        self.encoder.encode(None, x, scratch, features)
        return self.linear.sum_one(features, scratch, scores)

    def gradient_scratch(self) -> int:
        return self.encoder.count + self.encoder.pull_scratch()

    def add_gradient(
        self, routine: int, x: Doubles, t: int, scratch: Doubles, sums: Doubles
    ) -> int:
        encoder, weights = self.encoder, self.linear.coef[t]
        features, rest, score = scratch[: encoder.count], scratch[encoder.count :], 0.0
        encoder.encode(None, x, rest, features)
        for j in range(len(weights)):
            score = add_in_any_order(score, weights[j] * features[j])
        sums[0] += score + self.linear.intercept[t]
        encoder.pull_back(x, features, weights, rest, sums[1:])
        return 0
