"""Predictions and transforms on the GPU. A model stays on the host, and is sent for each call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles, require_memory
from nbkernels.backends.cuda.arrays import (
    Array,
    begin_output,
    cupy,
    dense_floats,
    finish_output,
    finite_on_device,
    like_inputs,
    on_device,
    runs,
    to_host,
    write,
)
from nbkernels.backends.cuda.products import product
from nbkernels.backends.cuda.tiles import Tiles
from nbkernels.features._rotations import Rotations
from nbkernels.features.base import FeatureMap
from nbkernels.features.jl import Projection
from nbkernels.features.kitchen_sinks import KitchenSinks
from nbkernels.features.nystrom import Nystrom
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.points import Point, as_point, dot
from nbkernels.linalg import dense
from nbkernels.models.base import Classifier, Model, write_probabilities
from nbkernels.models.kernel import PairwiseClassifier
from nbkernels.prediction.expansion import Expansion
from nbkernels.prediction.linear_map import LinearMap
from nbkernels.prediction.link import without_link
from nbkernels.prediction.predictor import refuse_nan_scores
from nbkernels.prediction.votes import combine_groups
from nbkernels.reduction.base import Embedding
from nbkernels.tables.calibration import linked
from nbkernels.tables.experts import Experts
from nbkernels.tables.model import TableClassifier, TableRegressor

_METHODS = "transform", "predict", "decision_function", "predict_proba"

# It takes finite rows on the device, and the number that an error gives to the first of them.
RowFunction = Callable[[Array, int], Array]


def _map_rows(
    function: RowFunction, X: Any, width: int, n_columns: int, dtype: Any, out: Any = None
) -> Any:
    """Write the function's columns for each row of X to the target of `begin_output`.

    `width` is that of the widest array that the function makes.
    """
    target = begin_output(out, (len(X), n_columns), dtype, "The result", "Use fewer rows.")
    for run in runs(len(X), max(width, X.shape[1])):
        rows = finite_on_device(X[run], "X", run.start)
        write(target[run], function(rows, run.start))
    return target


# Feature maps


def _projection_matrix(projection: Projection) -> Doubles:
    """Return any kind of projection as a dense matrix, by applying it to the identity."""
    width = projection.width
    size = 8.0 * width * projection.n_features
    require_memory(size, "The projection as a matrix", "Use the CPU.")
    parts = (np.eye(run.stop - run.start, width, run.start) for run in runs(width, width))
    return np.vstack([projection.transform(part) for part in parts])


def _projection_encoder(projection: Projection, dtype: Any) -> RowFunction:
    matrix = on_device(_projection_matrix(projection).astype(dtype))
    return lambda rows, first_row: rows @ matrix


def _nystrom_encoder(nystrom: Nystrom) -> RowFunction:
    centers = on_device(dense_floats(nystrom.centers, "centers"))
    lower = on_device(nystrom.factor)
    tiles = Tiles(nystrom.kernel, centers, "centers", np.float64)  # inv(L) amplifies errors.
    columns = tiles.prepare(centers, "centers")

    def encode(rows: Array, first_row: int) -> Array:
        Z = tiles.fill(tiles.prepare(rows, "X", first_row), columns)
        dense.solve_from_right(Z, lower, True)
        return Z

    return encode


@dataclass(frozen=True)
class _Wave(Kernel):
    """A Fourier feature, written as a kernel so that tiles can compute it.

    y holds a frequency of `width` entries, a phase and an amplitude. x is padded to that length.
    """

    width: int

    def value(self, x: Point, y: Point) -> Any:
        x = as_point(x)
        y = as_point(y)
        columns = np.arange(self.width)
        amplitude = y[self.width + 1]
        return amplitude * np.cos(dot(x[columns], y[columns]) + y[self.width])


def _waves(sinks: KitchenSinks) -> Doubles:
    """Return `_Wave`'s y for each feature, for rows from which the map's centre is subtracted."""
    n_frequencies = len(sinks.amplitudes)
    n_sines = sinks.n_features // 2
    frequencies = sinks.frequencies
    if isinstance(frequencies, Rotations):
        projection = Projection(sinks.width, n_frequencies, "hadamard", 0, frequencies)
        frequencies = _projection_matrix(projection).T
    phases = frequencies @ sinks.centre
    amplitudes = sinks.amplitudes.copy()
    # As on the CPU, an odd last feature is cos(a) + sin(a), which is sqrt(2) cos(a - pi / 4).
    phases[n_sines:] -= np.pi / 4
    amplitudes[n_sines:] *= np.sqrt(2)
    cosines = np.c_[frequencies, np.mod(phases, 2 * np.pi), amplitudes]
    sines = np.c_[frequencies, np.mod(phases - np.pi / 2, 2 * np.pi), amplitudes]
    return np.vstack((cosines, sines[:n_sines]))


def _fourier_encoder(sinks: KitchenSinks, dtype: Any) -> RowFunction:
    waves = on_device(_waves(sinks))
    centre = on_device(sinks.centre)
    tiles = Tiles(_Wave(sinks.width), waves, "frequencies", dtype)
    columns = tiles.prepare(waves, "frequencies")

    def encode(rows: Array, first_row: int) -> Array:
        padded = cupy.pad(rows - centre, ((0, 0), (0, 2)))
        return tiles.fill(tiles.prepare(padded, "X", first_row), columns)

    return encode


def _encoder(features: FeatureMap, dtype: Any) -> RowFunction:
    """Return the map as a function on the device, which computes in at least this float type."""
    if isinstance(features, Projection):
        return _projection_encoder(features, dtype)
    if isinstance(features, Nystrom):
        return _nystrom_encoder(features)
    if isinstance(features, KitchenSinks):
        return _fourier_encoder(features, dtype)
    raise InputError(f"{type(features).__name__} is for the CPU only")


# Scores


def _kernel_sums(kernel: Any, centers: Any, coef: Doubles, X: Any, dtype: Any) -> Array:
    """Return K(X, centers) times each row of `coef`."""
    return product(kernel, X, on_device(dense_floats(centers, "centers")), on_device(coef), dtype)


def _votes(model: PairwiseClassifier, X: Any) -> Array:
    """Sum over each class's centres on the device, and count the votes on the host."""
    n_classes = len(model.classes)
    sums = []
    for label in range(n_classes):
        own = model.support_classes == label
        part = _kernel_sums(model.kernel, model.centers[own], model.coef[own].T, X, np.float64)
        sums.append(to_host(part))
    votes = np.empty((n_classes, len(X)))
    by_pair = False
    first_column = 0
    combine_groups(np.vstack(sums), model.intercept, n_classes, by_pair, votes, first_column)
    return on_device(votes.T)


def _expert_scores(model: Experts, X: Array) -> Array:
    """Find each row's expert on the host, and sum over that expert's centres on the device."""
    experts = model.experts_of(to_host(X))
    coef = model.coef.reshape(*model.members.shape, -1)
    scores = cupy.empty((len(X), coef.shape[2]))
    for expert in np.unique(experts):
        rows = on_device(np.flatnonzero(experts == expert))
        centers = model.centers[model.members[expert]]
        sums = _kernel_sums(model.kernel, centers, coef[expert].T.copy(), X[rows], np.float64)
        scores[rows] = sums.T + on_device(model.intercept[expert])
    return scores


def _expansion_scores(expansion: Expansion, kernel: Kernel, centers: Any, X: Any) -> Array:
    # The model has already judged whether float32 is accurate enough for float32 rows.
    in_float32 = X.itemsize == 4 and expansion.single.compiled().itemsize == 4
    dtype = np.float32 if in_float32 else np.float64
    sums = _kernel_sums(kernel, centers, expansion.coef, X, dtype)
    return sums.T + on_device(expansion.intercept)


def _linear_scores(linear: LinearMap, features: FeatureMap | None, X: Any) -> Array:
    encode = None if features is None else _encoder(features, np.float64)
    coef = on_device(linear.coef.T)
    intercept = on_device(linear.intercept)

    def scores(rows: Array, first_row: int) -> Array:
        Z = rows if encode is None else encode(rows, first_row)
        return Z @ coef + intercept

    return _map_rows(scores, X, linear.width, linear.outputs, np.float64)


def _scores(model: Any, X: Any) -> Array:
    """Return a float64 column for each of the model's outputs."""
    if isinstance(model, PairwiseClassifier) and model.centers is not None:
        return _votes(model, X)
    if isinstance(model, Experts):
        return _expert_scores(model, X)
    predictor = without_link(model._predictor)
    scores = _fitted_scores(model, predictor, X)
    return scores if predictor is model._predictor else cupy.exp(scores)


def _fitted_scores(model: Any, predictor: Any, X: Any) -> Array:
    features = getattr(model, "features", None)
    if isinstance(predictor, Expansion):  # A kernel model, or a linear one on Nystrom features.
        owner = model if features is None else features
        return _expansion_scores(predictor, owner.kernel, owner.centers, X)
    linear = predictor if features is None else predictor.linear
    if not isinstance(linear, LinearMap):
        raise InputError(f"this {type(model).__name__} is for the CPU only")
    return _linear_scores(linear, features, X)


def _table_scores(model: TableRegressor | TableClassifier, X: Any) -> Array:
    """Encode and link on the host, which takes no time beside the kernel's sums."""
    scores = _scores(model.model, on_device(model.as_features(to_host(X))))
    link = getattr(model, "link", None)
    return scores if link is None else on_device(linked(link, _as_host_rows(scores)).T)


# From scores to what a method returns


def _as_host_rows(scores: Array) -> Doubles:
    """Return the scores as the CPU's routines take them: with a row for each output."""
    return np.ascontiguousarray(to_host(scores).T)


def _labels(classes: Any, scores: Array, X: Any) -> Any:
    if cupy.isnan(scores).any():
        refuse_nan_scores(_as_host_rows(scores))
    is_binary = scores.shape[1] == 1
    chosen = (scores[:, 0] > 0).astype(int) if is_binary else scores.argmax(axis=1)
    if classes.dtype.kind not in "biuf":  # A GPU has no arrays of these.
        return classes[to_host(chosen)]
    return like_inputs(on_device(classes)[chosen], X)


def call_method(method: str, model: Any, X: Any, **options: Any) -> Any:
    """Compute the model's method of this name, and return the result in the library of X."""
    if method not in _METHODS or not isinstance(model, Model | FeatureMap | Embedding):
        raise InputError(f"{type(model).__name__}.{method} is for the CPU only")
    rows = dense_floats(X, "X")
    out = options.pop("out", None) if isinstance(model, FeatureMap) else None
    # A call on the host with no rows checks the arguments, and gives the result's type and columns.
    empty = getattr(model, method)(to_host(rows[:0]), **options)

    if isinstance(model, FeatureMap):
        m = model.n_features
        target = _map_rows(_encoder(model, rows.dtype), rows, m, m, rows.dtype, out)
        return finish_output(target, out, X)

    if isinstance(model, TableRegressor | TableClassifier):
        scores = _table_scores(model, rows)
    else:
        scores = _scores(getattr(model, "model", model), rows)  # A planned model wraps another.
    shape = len(rows), *empty.shape[1:]
    if method == "predict_proba" and isinstance(model, Classifier):
        shares = np.empty(shape, empty.dtype)
        write_probabilities(_as_host_rows(scores), model.is_multinomial, shares)
        return like_inputs(on_device(shares), X)
    if method == "predict" and isinstance(model, Classifier):
        return _labels(model.classes, scores, X)
    return like_inputs(cupy.ascontiguousarray(scores.reshape(shape), empty.dtype), X)
