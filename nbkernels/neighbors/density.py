"""Kernel density estimation (Rosenblatt, 1956; Parzen, 1962).

    p(x) = sum_j w_j shape(|x - x_j| / h) / (Z h^d),  where the weights w sum to 1.

One point: walk down a k-d tree, the nearer child first, and add up each leaf relative to its
largest term. So the logarithm is right however far out x is. A node is skipped if it could not
matter even with all the weight at its nearest corner (Gray and Moore, 2003).

Many points, from Python: the Gaussian and exponential shapes are kernels, so the sums are one
product with a Gram matrix, or a fast Gauss transform in up to three columns. The tree then redoes
those sums that are too small for that to be accurate.

Error: a relative 1e-8 of the density, at most.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.integrate import quad

from nbkernels import structured
from nbkernels._compile import (
    PYTHON_ONLY,
    REORDER_SUMS,
    InputError,
    Queue,
    Record,
    borrowed,
    entry_point,
    jitable,
    keep_alive,
    njit,
    overload,
    run_in_slices,
    stack_doubles,
    worker,
)
from nbkernels._inputs import (
    Doubles,
    Fitted,
    Floats,
    as_dense_doubles,
    as_rows,
    as_vector,
    by_name,
    check_choice,
    check_integer,
    check_point,
    check_positive,
    fetch,
    fits_table,
    no_number,
    on_any_backend,
    sample_weights,
    unchecked_shape,
    widened,
)
from nbkernels.kernels.matern import Matern
from nbkernels.kernels.rbf import RBF
from nbkernels.pairwise.kd_tree import LEAF_SIZE, build_tree, split_position
from nbkernels.pairwise.matvec import matvec

SHAPES = "gaussian", "exponential", "tophat", "epanechnikov", "linear", "cosine"
_GAUSSIAN, _EXPONENTIAL, _TOPHAT, _EPANECHNIKOV, _LINEAR, _COSINE = range(len(SHAPES))

_LOG_NEGLIGIBLE = math.log(1e-10)  # The share of a sum that the tree may skip.
_STACK_SIZE = 256  # Four numbers for each level of a tree.
_ROWS_PER_TASK = 32
_FIRST_SLICE_TASKS = 2
_GAUSS_EPS = 1e-13  # The transform's error, for weights that sum to 1.
_LEAST_GAUSS_SUM = 1e-5
_LEAST_SUM = 1e-200  # A smaller sum of kernel values may have lost terms to underflow.
_MOST_GAUSS_COLUMNS = 3
_PLAIN_BANDWIDTHS = 1e-100, 1e100  # Within these, a kernel's parameter is a finite number.


# Shapes


@jitable(inline=True)
def log_shape(shape: int, t: float) -> float:
    """Return the logarithm of a shape, at the squared distance t in bandwidths."""
    if shape == _GAUSSIAN:
        return -t / 2
    if shape == _EXPONENTIAL:
        return -math.sqrt(t)
    return math.log(_compact_shape(shape, t)) if t < 1 else -math.inf


@jitable(inline=True)
def _compact_shape(shape: int, t: float) -> float:
    """Return a shape that ends at one bandwidth, for a t below 1."""
    if shape == _TOPHAT:
        return 1.0
    if shape == _EPANECHNIKOV:
        return 1.0 - t
    return 1.0 - math.sqrt(t) if shape == _LINEAR else math.cos(math.pi / 2 * math.sqrt(t))


def log_integral(shape: int, d: int) -> float:
    """Return log Z, where Z is the shape's integral over d dimensions."""
    if shape == _GAUSSIAN:
        return d / 2 * math.log(2 * math.pi)
    log_unit_ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    if shape == _EXPONENTIAL:
        return log_unit_ball + math.lgamma(d + 1)
    # Within the ball, the volume v = r^d is uniform.
    mean, _ = quad(lambda v: _compact_shape(shape, v ** (2 / d)), 0, 1, epsabs=0, epsrel=1e-11)
    return log_unit_ball + math.log(mean)


def _radii(shape: int, d: int, count: int, generator: np.random.Generator) -> Doubles:
    """Draw distances from the centre, in bandwidths. Their density is r^(d - 1) shape(r)."""
    if shape == _GAUSSIAN:
        return np.sqrt(generator.chisquare(d, count))
    if shape == _EXPONENTIAL:
        return generator.gamma(d, size=count)
    if shape == _TOPHAT:
        return generator.beta(d, 1, count)
    if shape == _EPANECHNIKOV:
        return np.sqrt(generator.beta(d / 2, 2, count))
    radii = generator.beta(d, 2, count)
    if shape == _COSINE:  # By rejection, since cos(pi r / 2) is at most pi (1 - r) / 2.
        is_rejected = generator.random(count) > np.sinc((1 - radii) / 2)
        if is_rejected.any():
            radii[is_rejected] = _radii(shape, d, int(is_rejected.sum()), generator)
    return radii


# Sums by the tree


@dataclass(frozen=True, eq=False)
class _Leaves(Record):
    """The points in the order of their k-d tree, with a row for each column; and its boxes."""

    shape: int
    bandwidth: float
    columns: Doubles
    weights: Doubles
    boxes: Doubles


@jitable(inline=True)
def _gap_to_node(leaves: _Leaves, node: int, x: Floats) -> float:
    """Return the least squared distance, in bandwidths, from x to a point of this node."""
    total = 0.0
    for k in range(len(x)):
        gap = max(leaves.boxes[node, 0, k] - x[k], x[k] - leaves.boxes[node, 1, k], 0.0)
        total += (gap / leaves.bandwidth) ** 2
    return total


@njit(fastmath=REORDER_SUMS)
def _leaf_sum(leaves: _Leaves, left: int, right: int, x: Floats, t: Doubles) -> tuple[float, float]:
    """Return a leaf's sum as s exp(peak), by giving peak and s. t is scratch space."""
    count = right - left
    for j in range(count):
        t[j] = 0.0
    for k in range(len(x)):
        column = leaves.columns[k, left:right]
        for j in range(count):
            gap = (column[j] - x[k]) / leaves.bandwidth
            t[j] += gap * gap
    weights = leaves.weights[left:right]
    total = 0.0
    if leaves.shape > _EXPONENTIAL:
        for j in range(count):
            total += weights[j] * _compact_shape(leaves.shape, t[j]) if t[j] < 1 else 0.0
        return 0.0, total
    nearest = math.inf
    for j in range(count):
        nearest = min(nearest, t[j])
    peak = log_shape(leaves.shape, nearest)
    for j in range(count):
        total += weights[j] * math.exp(log_shape(leaves.shape, t[j]) - peak)
    return peak, total


@njit
def _log_sum_at(leaves: _Leaves, x: Floats) -> float:
    """Return log sum_j w_j shape(|x - x_j| / h). It allocates nothing."""
    t = stack_doubles(LEAF_SIZE)
    stack = stack_doubles(_STACK_SIZE)  # For each pending node: itself, its run and its gap.
    stack[0] = 1
    stack[1] = 0
    stack[2] = len(leaves.weights)
    stack[3] = _gap_to_node(leaves, 1, x)
    top = 4
    log_sum = -math.inf
    while top:
        top -= 4
        node = int(stack[top])
        left = int(stack[top + 1])
        right = int(stack[top + 2])
        if log_shape(leaves.shape, stack[top + 3]) <= log_sum + _LOG_NEGLIGIBLE:
            continue
        if right - left <= LEAF_SIZE:
            peak, total = _leaf_sum(leaves, left, right, x, t)
            if total > 0:
                log_sum = np.logaddexp(log_sum, peak + math.log(total))
            continue
        split = split_position(left, right, LEAF_SIZE)
        gaps = _gap_to_node(leaves, 2 * node, x), _gap_to_node(leaves, 2 * node + 1, x)
        nearer = 0 if gaps[0] <= gaps[1] else 1
        for side in 1 - nearer, nearer:
            stack[top] = 2 * node + side
            stack[top + 1] = split if side else left
            stack[top + 2] = right if side else split
            stack[top + 3] = gaps[side]
            top += 4
    return log_sum


@worker
def _log_sum_tasks(queue: Queue, shared: _Leaves, X: Doubles, out: Doubles) -> int:
    leaves = borrowed(shared)
    for task in queue:
        for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, len(X))):
            out[i] = _log_sum_at(leaves, X[i])
    return 0


@jitable(cache=True)
def _by_tree(leaves: _Leaves, X: Doubles, parallel: bool) -> Doubles:
    out = np.empty(len(X))
    n_tasks = (len(X) + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    run_in_slices(_log_sum_tasks, n_tasks, _FIRST_SLICE_TASKS, (leaves, X, out), parallel)
    return out


def _log_sums(model: "Density", X: Doubles, parallel: bool) -> Doubles:
    """Do as `_by_tree`, by a product where there is one. Compiled code always takes the tree."""
    h = model.bandwidth
    least = _LEAST_SUM
    is_plain = _PLAIN_BANDWIDTHS[0] < h < _PLAIN_BANDWIDTHS[1]
    if model.shape not in ("gaussian", "exponential") or not is_plain:
        return _by_tree(model._leaves, X, parallel)
    if model.shape == "gaussian" and X.shape[1] <= _MOST_GAUSS_COLUMNS:
        least = _LEAST_GAUSS_SUM
        sums = structured.gauss_transform(
            X, model.points, model.weights, gamma=0.5 / h**2, eps=_GAUSS_EPS, parallel=parallel
        )
    else:
        kernel = RBF(0.5 / h**2) if model.shape == "gaussian" else Matern(0.5, h)
        sums = matvec(kernel, X, model.points, model.weights, parallel=parallel)
    is_small = ~(sums >= least)
    logs = np.log(np.where(is_small, 1.0, sums))
    if is_small.any():
        logs[is_small] = _by_tree(model._leaves, X[is_small], parallel)
    return logs


@overload(_log_sums)
def _log_sums_by_tree(model: Any, X: Any, parallel: Any) -> Any:
    return lambda model, X, parallel: _by_tree(model._leaves, X, parallel)


# The model


def _no_densities(X: Any) -> Doubles:
    return np.full(unchecked_shape(X)[0], math.nan)


@dataclass(frozen=True, eq=False)
class Density(Fitted):
    """A kernel density estimate. `fit_density` makes one.

    Attributes:
        points: The fitted rows that have a weight, as a dense float64 matrix.
        weights: Their weights, which sum to 1.
        bandwidth: The unit of distance of the shape.
        shape: "gaussian", "exponential", "tophat", "epanechnikov", "linear" or "cosine".
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    points: Doubles = field(repr=False)
    weights: Doubles = field(repr=False)
    bandwidth: float
    shape: str = field(metadata=PYTHON_ONLY)

    _derived = ("_leaves", "_log_scale")

    @cached_property
    def _leaves(self) -> _Leaves:
        tree = build_tree(self.points)
        columns = np.ascontiguousarray(self.points[tree.order].T)
        shape = SHAPES.index(self.shape)
        return _Leaves(shape, self.bandwidth, columns, self.weights[tree.order], tree.boxes)

    @cached_property
    def _log_scale(self) -> float:
        d = self.points.shape[1]
        return log_integral(SHAPES.index(self.shape), d) + d * math.log(self.bandwidth)

    @by_name
    @on_any_backend
    @jitable(on_failure=_no_densities)
    def log_density(self, X: Any, *, parallel: bool = True) -> Doubles:
        """Compute the logarithm of the density at each row of X.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. A Dask
                collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            A float64 vector. It is minus infinity beyond the reach of a shape that ends.
        """
        rows = as_rows(X, "X")
        width = self.points.shape[1]
        if rows.width != width:
            raise InputError("X has {} columns, and the model was fitted for {}", rows.width, width)
        return _log_sums(self, as_dense_doubles(rows).values, parallel) - self._log_scale

    @by_name
    @jitable(on_failure=no_number)
    def log_density_one(self, x: Any) -> float:
        """Compute the logarithm of the density at one point. In compiled code it allocates nothing.

        Args:
            x: The point, as a vector of the d columns that a row of X has.

        Returns:
            The logarithm. Inside `prange`, an error gives NaN instead of raising.
        """
        model = borrowed(self)
        point = widened(as_vector(x, model.points.shape[1]))
        check_point(point, model.points.shape[1], False)
        result = _log_sum_at(model._leaves, point) - model._log_scale
        keep_alive(self)
        return result

    def sample(self, n: int = 1, seed: int = 0) -> Doubles:
        """Draw points from the density. Python only.

        Args:
            n: How many.
            seed: The same seed gives the same points.

        Returns:
            A matrix with a row for each point.
        """
        count = check_integer(n, "n", 0)
        generator = np.random.default_rng(check_integer(seed, "seed", 0))
        centres = self.points[generator.choice(len(self.points), count, p=self.weights)]
        directions = generator.standard_normal(centres.shape)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        radii = _radii(SHAPES.index(self.shape), centres.shape[1], count, generator)
        return np.asarray(centres + self.bandwidth * radii[:, np.newaxis] * directions)


def _scott_bandwidth(points: Doubles, weights: Doubles) -> float:
    """Scott's rule, for the root mean variance of the columns and the effective number of rows."""
    variances = weights @ (points - weights @ points) ** 2
    if np.ptp(points, axis=0).max() == 0:
        raise InputError("X has only one distinct row, so it needs a bandwidth")
    return math.sqrt(variances.mean()) * float(weights @ weights) ** (1 / (points.shape[1] + 4))


def _failed(X: Any) -> Density:
    model = Density(np.zeros((1, unchecked_shape(X)[1])), np.ones(1), 1.0, "gaussian")
    vars(model)["_log_scale"] = math.nan
    return model


@entry_point(_failed)
@fits_table
def fit_density(
    X: Any, *, bandwidth: float | None = None, shape: str = "gaussian", sample_weight: Any = None
) -> Density:
    """Estimate the density from which the rows were drawn.

    Args:
        X: The rows: dense, sparse or a frame.
        bandwidth: The width of the bump on each row, in X's units, and the same for all columns. By
            default it is the root of the columns' mean variance, times n^(-1 / (d + 4)).
        shape: That of the bump: "gaussian" or "exponential"; or, to end at one bandwidth, "tophat",
            "epanechnikov", "linear" or "cosine".
        sample_weight: A weight, not negative, for each row.

    Returns:
        A `Density`, which keeps a copy of the rows.
    """
    rows = as_dense_doubles(as_rows(fetch(X), "X"))
    if rows.count == 0:
        raise InputError("X has no rows")
    check_choice(shape, "shape", SHAPES)
    weights = sample_weights(fetch(sample_weight), rows.count)
    weights = weights / weights.max()
    points = rows.values[weights > 0]
    weights = weights[weights > 0] / weights.sum()
    if bandwidth is None:
        bandwidth = _scott_bandwidth(points, weights)
    return Density(points, weights, check_positive(bandwidth, "bandwidth"), shape)
