"""Predictions and transforms on the GPU. A model stays on the host, and is sent for each call."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.memory import require_memory
from nbkernels.cuda import steps  # noqa: F401  For `lapack`.
from nbkernels.cuda.arrays import (
    Array,
    cupy,
    delivered,
    finite,
    floats,
    on_device,
    returned,
    room_for,
    runs,
    to_host,
    write,
)
from nbkernels.cuda.products import product
from nbkernels.cuda.tiles import Tiles
from nbkernels.features._rotations import Rotations
from nbkernels.features.base import FeatureMap
from nbkernels.features.jl import Projection
from nbkernels.features.kitchen_sinks import KitchenSinks
from nbkernels.features.nystrom import Nystrom
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point, dot
from nbkernels.operators.expansion import Expansion
from nbkernels.operators.linear_map import LinearMap
from nbkernels.operators.predictor import refuse_nan_scores
from nbkernels.operators.votes import combine_groups
from nbkernels.reduction.base import Embedding
from nbkernels.solvers._model import Classifier, Model, probabilities
from nbkernels.solvers.kernel_models import PairwiseClassifier

_METHODS = "transform", "predict", "decision_function", "predict_proba"


@dataclass(frozen=True)
class _Wave(Kernel):
    """A Fourier feature of a padded x, where y is its frequency, phase and amplitude."""

    width: int

    def value(self, x: Point, y: Point) -> Any:
        x, y, own = as_point(x), as_point(y), np.arange(self.width)
        return y[self.width + 1] * np.cos(dot(x[own], y[own]) + y[self.width])


def _matrix_of(projection: Projection) -> Doubles:
    d, count = projection.width, projection.n_features
    require_memory(8.0 * d * count, "The projection as a matrix", "Use the CPU.")
    return np.vstack(
        [projection.transform(np.eye(r.stop - r.start, d, r.start)) for r in runs(d, d)]
    )


def _waves(sinks: KitchenSinks) -> Doubles:
    """The y of each feature, for points less the centre."""
    w, pairs, sines = sinks.frequencies, len(sinks.amplitudes), sinks.n_features // 2
    if isinstance(w, Rotations):
        w = _matrix_of(Projection(sinks.width, pairs, "hadamard", 0, w)).T
    alone = np.arange(pairs) >= sines  # As on the CPU, an odd feature is cos + sin.
    phases, sizes = w @ sinks.centre - np.pi / 4 * alone, sinks.amplitudes * np.sqrt(1 + alone)
    rows = [np.c_[w, np.mod(phases - shift, 2 * np.pi), sizes] for shift in (0, np.pi / 2)]
    return np.vstack((rows[0], rows[1][:sines]))


def _encoder(features: FeatureMap, dtype: Any) -> Any:
    """A function from finite rows on the GPU, and the number of the first, to their features."""
    if isinstance(features, Projection):
        matrix = on_device(_matrix_of(features).astype(dtype))
        return lambda rows, top: rows @ matrix
    if isinstance(features, Nystrom):
        centers, lower = on_device(floats(features.centers, "centers")), on_device(features.factor)
        tiles = Tiles(features.kernel, centers, "centers", np.float64)
    elif isinstance(features, KitchenSinks):
        centers = on_device(_waves(features))
        tiles = Tiles(_Wave(features.width), centers, "frequencies", dtype)
    else:
        raise InputError(f"{type(features).__name__} is for the CPU only")
    columns = tiles.features(centers, "centers")

    def encode(rows: Array, top: int) -> Array:
        if isinstance(features, KitchenSinks):
            rows = cupy.pad(rows - on_device(features.centre), ((0, 0), (0, 2)))
        Z = tiles.fill(tiles.features(rows, "X", top), columns)
        if isinstance(features, Nystrom):
            lapack.solve_from_right(Z, lower, True)
        return Z

    return encode


def _by_runs(X: Any, width: int, count: int, dtype: Any, function: Any, out: Any = None) -> Any:
    target = room_for(out, (len(X), count), dtype, "The result", "Use fewer rows.")
    for run in runs(len(X), max(width, X.shape[1])):
        write(target[run], function(finite(X[run], "X", run.start), run.start))
    return target


def _expanded(kernel: Any, centers: Any, coef: Doubles, X: Any, dtype: Any) -> Array:
    return product(kernel, X, on_device(floats(centers, "centers")), on_device(coef), dtype)


def _scores(model: Any, X: Any) -> Array:
    """A float64 column for each output."""
    predictor, features = model._predictor, getattr(model, "features", None)
    if isinstance(model, PairwiseClassifier) and model.centers is not None:
        members = [model.support_classes == label for label in range(len(model.classes))]
        parts = (
            _expanded(model.kernel, model.centers[m], model.coef[m].T, X, np.float64)
            for m in members
        )
        sums, out = np.vstack(list(map(to_host, parts))), np.empty((len(members), len(X)))
        combine_groups(sums, model.intercept, len(members), False, out, 0)
        return on_device(out.T)
    if isinstance(predictor, Expansion):
        source = features or model
        single = X.itemsize == predictor.single.program().itemsize == 4
        sums = _expanded(
            source.kernel, source.centers, predictor.coef, X, np.float32 if single else np.float64
        )
        return sums.T + on_device(predictor.intercept)
    linear = predictor if features is None else predictor.linear
    if not isinstance(linear, LinearMap):
        raise InputError(f"this {type(model).__name__} is for the CPU only")
    encode = _encoder(features, np.float64) if features else lambda rows, top: rows
    coef, intercept = on_device(linear.coef.T), on_device(linear.intercept)
    return _by_runs(
        X, linear.width, linear.outputs, np.float64, lambda *run: encode(*run) @ coef + intercept
    )


def mapped(model: Any, method: str, X: Any, options: dict[str, Any]) -> Any:
    """A model's method. Its call on no rows, on the host, checks the arguments."""
    if method not in _METHODS or not isinstance(model, Model | FeatureMap | Embedding):
        raise InputError(f"{type(model).__name__}.{method} is for the CPU only")
    rows, out = floats(X, "X"), options.pop("out", None) if isinstance(model, FeatureMap) else None
    empty = getattr(model, method)(to_host(rows[:0]), **options)
    if isinstance(model, FeatureMap):
        count, encode = model.n_features, _encoder(model, rows.dtype)
        return delivered(_by_runs(rows, count, count, rows.dtype, encode, out), out, X)
    scores = _scores(getattr(model, "model", model), rows)  # A planned model wraps another.
    if method == "predict_proba":
        shares = np.empty((len(rows), empty.shape[1]), empty.dtype)
        probabilities(np.ascontiguousarray(to_host(scores).T), shares)
        return returned(on_device(shares), X)
    if method == "predict" and isinstance(model, Classifier):
        if cupy.isnan(scores).any():
            refuse_nan_scores(np.ascontiguousarray(to_host(scores).T))
        chosen = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)
        if model.classes.dtype.kind not in "biuf":  # A GPU has no arrays of these.
            return model.classes[to_host(chosen)]
        return returned(on_device(model.classes)[chosen], X)
    return returned(
        cupy.ascontiguousarray(scores.reshape(len(rows), *empty.shape[1:]), empty.dtype), X
    )
