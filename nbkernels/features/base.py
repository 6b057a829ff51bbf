"""`FeatureMap`: what every map offers, given its `Encoder`.

Every map imports this file, so it loads other folders only in the functions that need them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import pairwise
from nbkernels._compile import (
    STACK_DOUBLES,
    InputError,
    borrowed,
    jitable,
    keep_alive,
    njit,
    stack_doubles,
)
from nbkernels._inputs import (
    Doubles,
    Fitted,
    Floats,
    Rows,
    as_rows,
    as_vector,
    buffered,
    by_name,
    check_integer,
    check_point,
    checked_out,
    filled_with_nan,
    float_type,
    flush_buffer,
    given_or_new,
    on_any_backend,
    refuse_integers,
    result_type,
    unchecked_floats,
    unchecked_shape,
    widened,
)
from nbkernels.features.encoder import Encoder
from nbkernels.features.feature_matrix import (
    FeatureRows,
    feature_rows,
    new_features,
    write_features,
)

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel
    from nbkernels.prediction.linear_map import LinearMap
    from nbkernels.prediction.predictor import Predictor


_MOST_FAILED_FEATURES = 1 << 20  # A count beyond this may be the very reason why a fit failed.


@jitable
def encode_rows(encoder: Encoder, X: Any, out: Any, parallel: bool) -> Floats:
    """Return the features of the rows of X, in X's float type. They overwrite `out`, if given."""
    rows = as_rows(X, "X")
    Z = feature_rows(encoder, rows)
    dtype = float_type(rows, rows, rows)
    if out is None:
        result = new_features(Z, dtype)
    else:
        result = checked_out(out, (Z.count, Z.width), dtype, rows.values)
    if result.flags.c_contiguous:
        write_features(Z, result, parallel)
        return result
    # Encoders write whole rows, so any other layout is filled by copying a few rows at a time.
    height = Z.window_height()
    symmetric = False
    check_finite = False
    for top in range(0, Z.count, height):
        window = Z.window(np.arange(top, min(top + height, Z.count)), parallel)
        pairwise.store_band(window.values, result, top, symmetric, check_finite)
    return result


@njit
def _encode_point(encoder: Encoder, x: Floats, out: Floats) -> None:
    """Check x, and overwrite `out` with its features, which are computed in float64."""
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


def _no_features(self: FeatureMap, x: Floats, out: Floats | None) -> Floats:
    """Mark a call to `transform_one` that failed inside `prange`."""
    return filled_with_nan(given_or_new(out, (self.n_features,), result_type(x)))


def _no_feature_matrix(self: FeatureMap, X: Any, out: Any) -> Floats:
    """Mark a call to `transform` that failed inside `prange`."""
    shape = unchecked_shape(X)[0], self.n_features
    return filled_with_nan(given_or_new(out, shape, unchecked_floats(X).dtype))


class FeatureMap(Fitted):
    """A fitted map from points to features, on which a linear model can be fitted.

    Attributes:
        width: The number of columns of a point.
        n_features: The number of features of a point.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    width: int
    n_features: int
    _encoder: Any  # A subclass supplies it.
    _derived = ("_encoder",)

    def _compiled_fields(self) -> dict[str, Any]:
        from nbkernels.features.any_encoder import any_encoder

        return super()._compiled_fields() | {"_encoder": any_encoder(self._encoder)}

    @by_name
    @on_any_backend
    @jitable(on_failure=_no_feature_matrix)
    def transform(self, X: Any, *, out: Any = None, parallel: bool = True) -> Floats:
        """Compute the features of each row of X.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. A Dask
                collection gives a lazy Dask array.
            out: An array of the result's shape and type, to be overwritten with it. It may be a
                memory map. It must not overlap X, and cannot be given with Dask input.
            parallel: Whether to use several threads.
            device: "cpu", or "cuda" to compute on a GPU, which an X that is already there implies.
                Exact features are for the CPU only.

        Returns:
            `out`, or a new matrix, of the shape (n, n_features) and of X's float type.
        """
        return encode_rows(self._encoder, X, out, parallel)

    @by_name
    @jitable(on_failure=_no_features)
    def transform_one(self, x: Any, out: Floats | None = None) -> Floats:
        """Compute the features of one point, on one thread.

        In compiled code, with `out`, it allocates nothing.

        Args:
            x: The point, as a vector of `width` numbers.
            out: A float vector of `n_features` entries, to be overwritten with the features.

        Returns:
            `out`, or a new vector of x's float type. Inside `prange`, an error fills it with NaN
            instead of raising.
        """
        feature_map = borrowed(self)
        shape = (feature_map.n_features,)
        point = as_vector(x, feature_map.width)
        result = given_or_new(out, shape, result_type(point))
        buffer, destination = buffered(result, shape)
        _encode_point(feature_map._encoder, widened(point), buffer)
        keep_alive(self)
        return flush_buffer(buffer, destination)

    @by_name
    def rows(self, X: Any) -> FeatureRows:
        """Stand in for the feature matrix of X without storing it.

        Args:
            X: The points, as the rows of a dense or sparse matrix, or of a frame.

        Returns:
            Rows whose features are recomputed whenever they are read. `solve_feature_ridge` and the
            linear cores take them as their X.
        """
        return feature_rows(self._encoder, as_rows(X, "X"))

    def _unwhitened(self) -> tuple[Encoder, Doubles]:
        """Return an encoder and a lower triangular L, such that the features are inv(L) times its.

        That encoder is cheaper than the map's own. A map with no such factor returns its own
        encoder and an empty L.
        """
        return self._encoder, np.empty((0, 0))

    def _linear_predictor(self, linear: LinearMap) -> Predictor:
        """Return the predictor whose scores are this linear map of the features."""
        from nbkernels.features.on_features import OnFeatures

        encoder = self._encoder
        scratch = encoder.scratch + encoder.count
        return OnFeatures(encoder.width, linear.outputs, scratch, encoder, linear)


class KernelMap(FeatureMap):
    """A map whose features' inner products approximate a kernel, or equal it.

    Attributes:
        kernel: That kernel.
    """

    kernel: Kernel

    @by_name
    def kernel_error(self, X: Any, *, n_samples: int = 1000, seed: int = 0) -> float:
        """Measure how well the features reproduce the kernel, on a sample of rows. Python only.

        Args:
            X: The points to sample, as the rows of a dense or sparse matrix, or of a frame.
            n_samples: The most rows to sample. Time and memory grow with its square.
            seed: Chooses the sample.

        Returns:
            |Z Z' - K| / |K| in the Frobenius norm, where Z holds the sample's features and K is its
            Gram matrix. If K is zero, the error is not divided by it.
        """
        from nbkernels.pairwise.gram import gram

        rows = as_rows(X, "X")
        count = check_integer(n_samples, "n_samples", 1)
        sample = sampled_rows(rows, count, seed).astype(np.float64)
        Z = self.transform(sample)
        K = gram(self.kernel, sample)
        error = float(np.linalg.norm(Z @ Z.T - K))
        norm = float(np.linalg.norm(K))
        return error if norm == 0 else error / norm


def sampled_rows(X: Rows, count: int, seed: int) -> Any:
    """Return a matrix of `count` rows of X, or of all if it has fewer, in their original order.

    The rows are drawn at random, without replacement.
    """
    if X.count == 0:
        raise InputError("X has no rows")
    generator = np.random.default_rng(check_integer(seed, "seed", 0))
    chosen = generator.choice(X.count, min(count, X.count), replace=False)
    return X.take(np.sort(chosen)).matrix()


def as_feature_map(value: Any) -> FeatureMap:
    """Return a `features` argument, after checking that it is a fitted map."""
    if not isinstance(value, FeatureMap):
        raise TypeError(f"features must be a map, as from fit_kitchen_sinks, not {value!r}")
    return value


def failed_map(cls: type, X: Any, count: Any, **fields: Any) -> Any:
    """Mark a fit that failed inside `prange`, by a map of this class whose features are all NaN."""
    from nbkernels.features.any_encoder import NanEncoder

    _, width = unchecked_shape(X)
    n_features = int(count) if count is not None and 0 < count <= _MOST_FAILED_FEATURES else 1
    features = cls(width=width, n_features=n_features, **fields)
    vars(features)["_encoder"] = NanEncoder(width, n_features, scratch=0, cost=1.0)
    return features
