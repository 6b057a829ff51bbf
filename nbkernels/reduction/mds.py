"""Metric multidimensional scaling, by SMACOF (de Leeuw, 1977).

Minimise the stress,  sum_{i<j} (d_ij - e_ij)^2,  over a point z_i for each row. Here d_ij is
|z_i - z_j|, and e_ij is the kernel's distance between the rows. Classical scaling, which is kernel
PCA, gives the start.

Step: the Guttman transform,

    z_i <- sum_j (e_ij / d_ij) (z_i - z_j) / n,

taken from a point ahead by Nesterov's momentum, which restarts whenever the stress rises.

Stop: when a step moves the points by at most tol times their spread.

Cost: n^2 kernel values for each step, none of them stored.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import pairwise
from nbkernels._compile import InputError, Record, add_in_any_order, jitable, writable
from nbkernels._inputs import Doubles, Floats, Rows, as_rows, unchecked_shape
from nbkernels._iteration import (
    CONVERGED,
    RUNNING,
    Control,
    Monitor,
    Report,
    checked_control,
    failed_report,
    new_report,
    warn_unless_converged,
)
from nbkernels.kernels.linear import Linear
from nbkernels.linalg.lanczos import significant_values
from nbkernels.pairwise.metric import (
    OVERFLOW,
    Metric,
    kernel_and_rows,
    rows_about_mean,
    squared_metric,
    squared_unit,
)
from nbkernels.pairwise.sweep import Reader, sweep
from nbkernels.reduction.kernel_pca import centered_spectrum, checked_n_components

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed

_EUCLIDEAN = Linear()  # The kernel whose distance is the Euclidean one.
# Classical scaling gives only a start, so its eigensolver need not be accurate.
_START_TOL = 1e-4
_START_MAX_ITER = 100
_TINY = 1e-300  # Stands in for a divisor of zero.


class Placement(NamedTuple):
    """What `solve_mds` returns.

    Attributes:
        embedding: A point for each row.
        stress: The sum, over the pairs of rows, of the squared error in their distance.
        relative_stress: The root of `stress` over the sum of the pairs' squared kernel distances.
        report: How the solver ended.
    """

    embedding: Doubles
    stress: float
    relative_stress: float
    report: Report


@dataclass(frozen=True, eq=False)
class _GuttmanSums(Reader):
    """Adds up, in one sweep over the pairs, all that a step needs.

    Attributes:
        factor: e_ij^2 is this times the sweep's value, plus the `offsets` of both rows.
        offsets: One for each row.
        z: The points, with a row for each axis.
        sums: Row i gets n times the new z_i, then its sum of (d_ij - e_ij)^2, then that of e_ij^2.
    """

    factor: int
    offsets: Doubles
    z: Doubles
    sums: Doubles

    @jitable(inline=True)
    def read(self, i: int, j: int, values: Doubles, scratch: Doubles) -> None:
        # Each pass is a simple loop over the columns, so that it vectorises.
        count = len(values)
        sums = writable(self.sums)[i]
        offsets = self.offsets[j:]
        own_offset = self.offsets[i]
        factor = float(self.factor)

        # Put d^2 in scratch.
        for c in range(count):
            scratch[c] = 0.0
        for axis in self.z:
            others = axis[j:]
            own = axis[i]
            for c in range(count):
                scratch[c] += (own - others[c]) ** 2

        # Put e / d in values. Points that coincide do not move each other.
        stress = 0.0
        total = 0.0
        for c in range(count):
            e_squared = own_offset + offsets[c] + factor * values[c]
            e_squared = 0.0 if e_squared < 0 else e_squared  # Unlike `max`, this keeps a NaN.
            are_apart = scratch[c] > 0
            values[c] = math.sqrt(e_squared / scratch[c]) if are_apart else 0.0
            squared_error = scratch[c] * (values[c] - 1) ** 2 if are_apart else e_squared
            stress = add_in_any_order(stress, squared_error)
            total = add_in_any_order(total, e_squared)

        for a, axis in enumerate(self.z):
            others = axis[j:]
            own = axis[i]
            coordinate = 0.0
            for c in range(count):
                coordinate = add_in_any_order(coordinate, values[c] * (own - others[c]))
            sums[a] += coordinate
        sums[-2] += stress
        sums[-1] += total


@jitable(cache=True)
def _smacof(metric: Metric, X: Rows, start: Doubles, control: Control) -> Placement:
    """Minimise the stress, where e^2 is the metric's gap. `start` has a row for each axis."""
    tiles = pairwise.tile_square(metric.compiled, X, control.parallel)
    offsets = metric.offsets(X, "X")
    z = start  # Where the next step is taken from.
    previous = start  # Where the last step ended, before momentum was added.
    previous_stress = math.inf
    since_restart = 0
    iterations = 0
    while True:
        sums = np.zeros((X.count, len(z) + 2))
        reader = _GuttmanSums(metric.factor(), offsets, z, sums)
        sweep(tiles, reader, above=False, parallel=control.parallel)
        stress = sums[:, -2].sum() / 2  # The sweep meets each pair twice.
        total = sums[:, -1].sum() / 2
        if not math.isfinite(stress + total):
            raise InputError(OVERFLOW, "kernel")
        if stress > previous_stress and since_restart > 1:  # Momentum has overshot.
            z = previous
            since_restart = 0
            continue

        moved = sums[:, :-2].T.copy() / X.count
        residual = math.sqrt(((moved - z) ** 2).sum() / max((moved**2).sum(), _TINY))
        stop = control.after_iteration(iterations, residual)
        if residual <= control.tol:
            stop = CONVERGED
        if stop != RUNNING:
            report = new_report(stop, iterations, residual, "smacof")
            return Placement(z.T.copy(), stress, math.sqrt(stress / max(total, _TINY)), report)

        momentum = since_restart / (since_restart + 3)
        z = moved + momentum * (moved - previous)
        previous = moved
        previous_stress = stress
        since_restart += 1
        iterations += 1


@jitable
def _place_rows(X: Rows, kernel: Kernel, k: int, control: Control) -> Placement:
    """Place checked rows in k dimensions by classical scaling, and improve on that by SMACOF."""
    K = pairwise.fast_gram(kernel, X, control.parallel)
    spectrum = centered_spectrum(K, k, control.until(_START_TOL, _START_MAX_ITER).unwatched())
    roots = np.sqrt(significant_values(spectrum))
    unit = math.sqrt(squared_unit(kernel))  # The kernel's distance for a gap of 1.
    start = spectrum.vectors * (roots / unit).reshape(k, 1)
    fit = _smacof(squared_metric(kernel, X, np.float64), X, start, control)
    return Placement(unit * fit.embedding, unit**2 * fit.stress, fit.relative_stress, fit.report)


def _failed(reason: str, X: Any, n_components: int) -> Placement:
    """Mark a call that failed inside `prange`."""
    k = max(int(n_components), 0)
    embedding = np.full((unchecked_shape(X)[0], k), np.nan)
    return Placement(embedding, np.nan, np.nan, failed_report(reason))


@jitable(on_failure=_failed)
def solve_mds(
    X: Any,
    kernel: Kernel,
    n_components: int = 2,
    tol: float = 1e-4,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
) -> Placement:
    """Solve multidimensional scaling, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`.
        kernel: The kernel whose distances are to be kept. Those of `Linear()` are Euclidean.
        n_components: The number of dimensions, which is at most that of the rows.
        tol: It stops once a step moves the points by at most this share of their spread.
        max_iter: The most steps.
        seed: For the eigensolver that gives the start.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of the `embedding`, with a point for each row, its `stress` and
        `relative_stress`, and a `report`.
    """
    rows = as_rows(X, "X")
    k = checked_n_components(n_components, rows.count, "X")
    control = checked_control(tol, max_iter, seed, parallel, monitor=None)
    return _place_rows(rows, kernel, k, control)


def fit_mds(
    X: Any,
    kernel: Kernel | Precomputed = _EUCLIDEAN,
    *,
    n_components: int = 2,
    tol: float = 1e-4,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
    progress: bool | None = None,
) -> MDS:
    """Place the rows in a few dimensions, keeping their distances as well as can be.

    It finds a local minimum of the stress, and warns if it stops short of `tol`.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix. For a matrix
            D of your own distances, pass `-D**2 / 2`.
        kernel: The kernel whose distances are to be kept, or `Precomputed()`. By default they are
            the Euclidean distances.
        n_components: The number of dimensions, which is at most that of the rows.
        tol: It stops once a step moves the points by at most this share of their spread.
        max_iter: The most steps.
        seed: For the eigensolver that gives the start.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.

    Returns:
        An `MDS`, with the `embedding` and its stress. It cannot place new rows.
    """
    given = as_rows(X, "X")
    shifted, _ = rows_about_mean(kernel, given)
    kernel, rows = kernel_and_rows(kernel, shifted)
    k = checked_n_components(n_components, rows.count, "X")
    with Monitor(progress) as monitor:
        control = checked_control(tol, max_iter, seed, parallel, monitor)
        fit = _place_rows(rows, kernel, k, control)
    warn_unless_converged(fit.report, control.tol, has_lam=False)
    embedding = fit.embedding.astype(given.values.dtype)
    return MDS(embedding, float(fit.stress), fit.relative_stress, fit.report)


@dataclass(frozen=True, eq=False)
class MDS(Record):
    """What `fit_mds` returns.

    Attributes:
        embedding: A point for each row, in X's float type.
        stress: The sum, over the pairs of rows, of the squared error in their distance.
        relative_stress: The root of `stress` over the sum of the pairs' squared kernel distances.
        report: How the solver ended.
    """

    embedding: Floats = field(repr=False)
    stress: float
    relative_stress: float
    report: Report
