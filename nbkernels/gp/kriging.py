"""Local kriging: a Gaussian process's mean and variance at a point, given only the nearest rows.

Step: with A as the covariance of those rows and k as their kernel values against the point x, the
weights are w = inv(A) k. The mean is w . y, and the variance is k(x, x) - w . k.

That variance is right for that mean. For the mean given all the rows it is an upper bound, which
`tightening` lowers: see `posterior.Iterative`.

Cost: for m neighbours, m^2 / 2 kernel values and m^3 / 3 operations a point, and their search.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbkernels._compile import (
    FAULT_KINDS,
    InputError,
    KernelInputError,
    Queue,
    Record,
    address,
    aligned_bytes,
    borrowed,
    call,
    jitable,
    keep_alive,
    njit,
    run_in_slices,
    worker,
)
from nbkernels._inputs import (
    Bytes,
    DenseRows,
    Doubles,
    Floats,
    Integers,
    Rows,
    check_point,
    dense_chunk,
)
from nbkernels.gp.data import Data, dense_rows
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.small_cholesky import factor_small, padded_shape, substitute_backward
from nbkernels.neighbors.nearest import nearest_to
from nbkernels.neighbors.search import Searchable, searchable
from nbkernels.pairwise.dense_tiles import Layout, dense_layout, write_features
from nbkernels.pairwise.metric import euclidean_metric
from nbkernels.pairwise.tiled import compile_kernel
from nbkernels.prediction.predictor import Predictor

_POINTS_PER_TASK = 16
_FIRST_SLICE_TASKS = 16  # Tasks before Python first checks for Ctrl-C.
_BAND = 12  # Rows of a block that are filled together, from the panel of their diagonal on.
_MOST_NEIGHBOURS_HELD = 1 << 21
# If rounding leaves no factor, the diagonal is raised by each of these shares in turn.
_JITTERS = 0.0, 1e-13, 1e-11, 1e-9, 1e-7, 1e-5


@dataclass(frozen=True, eq=False)
class Observations(Record):
    """Noisy values of a process at the rows of X, with its kernel as a `Layout`.

    The noise of row i is `noise[i] + white + nugget k(x, x)`.
    """

    layout: Layout
    X: DenseRows
    values: Doubles  # A row for each target.
    noise: Doubles
    white: float
    nugget: float


def observations(kernel: Kernel, white: float, data: Data, values: Doubles) -> Observations:
    """Prepare these values, at the rows of the data."""
    X = dense_rows(data.X)
    layout = dense_layout(compile_kernel(kernel, X, np.float64), X, "X")
    return Observations(layout, X, values, data.noise, float(white), data.nugget)


class Conditionals(NamedTuple):
    """What some points' neighbours say of the process there."""

    means: Doubles  # A row for each target.
    variances: Doubles
    priors: Doubles  # k(x, x).


@njit
def _fill_upper(layout: Layout, points: Bytes, panels: Bytes, count: int, A: Doubles) -> int:
    """Write the upper triangle of the points' Gram matrix. Returns a fault, or 0."""
    compiled = layout.compiled
    layout.pack_all(points, count, panels)
    stride = A.shape[1]
    for top in range(0, count, _BAND):
        left = top - top % compiled.lanes
        rows = address(points) + top * layout.point_bytes, min(_BAND, count - top)
        columns = address(panels) + left * layout.point_bytes, count - left
        out = address(A) + 8 * (top * stride + left), stride
        fault = call(compiled.fill, (compiled.constants, layout.starts) + rows + columns + out)
        if fault:
            return fault
    return 0


@worker
def _point_tasks(
    queue: Queue, counted: Observations, points: DenseRows, neighbours: Integers, out: Conditionals
) -> int:
    """Condition a few points for each task. A row of `neighbours` may hold -1, for none."""
    seen = borrowed(counted)
    layout = seen.layout
    size = neighbours.shape[1] + 1
    height, stride = padded_shape(size, size)
    A, U = aligned_bytes(16 * height * stride).view(np.float64).reshape(2, height, stride)
    features = aligned_bytes(size * layout.point_bytes)
    panels = aligned_bytes((size + layout.compiled.lanes) * layout.point_bytes)
    diagonal = np.empty(size)
    weights = np.empty(size)
    for task in queue:
        for i in range(task * _POINTS_PER_TASK, min((task + 1) * _POINTS_PER_TASK, points.count)):
            near = neighbours[i][neighbours[i] >= 0]
            m = len(near)
            own_features = features[m * layout.point_bytes :]
            fault = write_features(layout, points, np.full(1, i), False, own_features)
            fault = fault or write_features(layout, seen.X, near, False, features)
            fault = fault % FAULT_KINDS or _fill_upper(layout, features, panels, m + 1, A)
            if fault:
                return fault

            # The point is the last column, which the factorisation turns into inv(U') k.
            for j, row in enumerate(near):
                diagonal[j] = (1 + seen.nugget) * A[j, j] + seen.white + seen.noise[row]
            out.priors[i] = A[m, m]
            out.variances[i] = math.nan
            for jitter in _JITTERS:
                for j in range(m):
                    A[j, j] = (1 + jitter) * diagonal[j]
                if factor_small(A, U, m, m + 1):
                    out.variances[i] = A[m, m]
                    break
            for j in range(m):
                weights[j] = U[j, m]
                out.variances[i] -= weights[j] * weights[j]
            if m:
                substitute_backward(layout.compiled.blocks, U, m, weights)
            for t in range(len(seen.values)):
                mean = 0.0
                for j, row in enumerate(near):
                    mean += weights[j] * seen.values[t, row]
                out.means[t, i] = mean
    keep_alive((counted, features, panels))
    return 0


@jitable(cache=True)
def condition(
    seen: Observations, points: DenseRows, neighbours: Integers, parallel: bool
) -> Conditionals:
    """Condition each point on the observations that its row of `neighbours` lists."""
    n = points.count
    out = Conditionals(np.empty((len(seen.values), n)), np.empty(n), np.empty(n))
    n_tasks = (n + _POINTS_PER_TASK - 1) // _POINTS_PER_TASK
    job = seen, points, neighbours, out
    fault = run_in_slices(_point_tasks, n_tasks, _FIRST_SLICE_TASKS, job, parallel)
    if fault:
        raise KernelInputError("X", fault, False)
    return out


def stretched_index(points: Doubles, parallel: bool) -> Searchable:
    """Prepare stretched rows to be searched."""
    rows = dense_rows(points)
    return searchable(euclidean_metric(None, rows, np.float64), rows, "X", parallel)


@jitable
def tightened(variances: Doubles, priors: Doubles, tightening: float) -> Doubles:
    """Lower each variance by a power of its share of the prior's, so not where no row is near."""
    shares = np.maximum(variances, 0.0) / np.maximum(priors, 1e-300)
    return priors * shares ** (1 + tightening)


@dataclass(frozen=True, eq=False)
class LocalKriging(Predictor):
    """Scores a point by its mean for each target, or else by its variance.

    Attributes:
        seen: The targets, less their intercepts. For variances, only a row of ones.
        index: The rows of `seen`, times `stretch`.
    """

    width: int
    outputs: int
    scratch: int
    seen: Observations
    index: Searchable
    stretch: Doubles
    n_neighbors: int
    intercepts: Doubles
    gives_variance: bool
    intercept_variance: float
    tightening: float

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        scores = np.empty((self.outputs, X.count))
        height = _MOST_NEIGHBOURS_HELD // max(self.n_neighbors, X.width)
        for top in range(0, X.count, height):
            scores[:, top : top + height] = _scores(self, dense_chunk(X, top, height), parallel)
        return scores

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        check_point(x, self.width)
        scores[:] = _scores(self, x.astype(np.float64).reshape(1, -1), False)[:, 0]
        return 0

    def check_differentiable(self) -> None:
        raise InputError("a model that predicts from the nearest rows has no gradient")


@jitable(cache=True)
def _scores(kriging: LocalKriging, points: Doubles, parallel: bool) -> Doubles:
    n, width = points.shape
    stretched = DenseRows(points * kriging.stretch, n, width)
    neighbours = nearest_to(kriging.index, stretched, kriging.n_neighbors, parallel).indices
    found = condition(kriging.seen, DenseRows(points, n, width), neighbours, parallel)
    if not kriging.gives_variance:
        return found.means + kriging.intercepts.reshape(-1, 1)
    unexplained = 1 - found.means  # The share of an error in the intercept that reaches the mean.
    own = tightened(found.variances, found.priors, kriging.tightening)
    return own + kriging.intercept_variance * unexplained * unexplained
