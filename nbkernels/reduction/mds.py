"""Metric multidimensional scaling: points z whose distances d match the kernel's distances e.

Minimise the stress, sum_{i<j} (d_ij - e_ij)^2. Classical scaling, which is kernel PCA, gives the
start. Each step is that of SMACOF (de Leeuw, 1977),

    z_i <- sum_j (e_ij / d_ij) (z_i - z_j) / n,

taken from a point ahead by Nesterov's momentum, which is dropped whenever the stress rises.

Cost: n^2 kernel values for each step, none of them stored.

Stopping: a step moves the points by at most `tol` of their spread.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import inlined, jitable, shared
from nbkernels._compile.pointers import writable
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import Rows, as_rows, unchecked_shape
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.lanczos import iteration_limits
from nbkernels.linalg.report import (
    CONVERGED,
    ITERATION_LIMIT,
    RUNNING,
    Monitor,
    Report,
    failed_report,
    new_report,
    observe,
    share_done,
    warn_unless_converged,
)
from nbkernels.linalg.structured import Limits
from nbkernels.neighbors.index import EUCLIDEAN
from nbkernels.operators.metric import (
    OVERFLOW,
    Metric,
    about_mean,
    kernel_and_rows,
    squared_metric,
    squared_unit,
)
from nbkernels.operators.operator import mixed_operator, square_blocks
from nbkernels.operators.sweep import Reader, sweep
from nbkernels.reduction.kernel_pca import centered_spectrum


@dataclass(frozen=True, eq=False)
class _Pull(Reader):
    """Row i of `sums` gets n times the new z_i, then the row's stress, then its sum of e^2."""

    factor: int
    offsets: Doubles
    z: Doubles
    sums: Doubles

    @inlined
    def read(self, i: int, j: int, values: Doubles, scratch: Doubles) -> None:
        count, sums = len(values), writable(self.sums)[i]
        offsets, own, factor = self.offsets[j:], self.offsets[i], float(self.factor)
        for c in range(count):
            scratch[c] = 0.0
        for axis in self.z:
            others, mine = axis[j:], axis[i]
            for c in range(count):
                scratch[c] += (mine - others[c]) ** 2
        stress, total = 0.0, 0.0
        for c in range(count):
            gap, apart = own + offsets[c] + factor * values[c], scratch[c] > 0
            gap = 0.0 if gap < 0 else gap
            values[c] = math.sqrt(gap / scratch[c]) if apart else 0.0
            stress = add_in_any_order(stress, scratch[c] * (values[c] - 1) ** 2 if apart else gap)
            total = add_in_any_order(total, gap)
        for a, axis in enumerate(self.z):
            others, mine, pull = axis[j:], axis[i], 0.0
            for c in range(count):
                pull = add_in_any_order(pull, values[c] * (mine - others[c]))
            sums[a] += pull
        sums[-2] += stress
        sums[-1] += total


class Placement(NamedTuple):
    """`relative_stress` is the root of `stress` over the sum of the squared distances."""

    embedding: Doubles
    stress: float
    relative_stress: float
    report: Report


@shared
def _majorize(metric: Metric, X: Rows, start: Doubles, limits: Limits) -> Placement:
    tol, max_iter, monitor, parallel = limits
    blocks, offsets = square_blocks(metric.program, X, parallel), metric.offsets(X, "X")
    z, previous, least, run, iterations = start, start, math.inf, 0, 0
    while True:
        sums = np.zeros((X.count, len(z) + 2))
        sweep(blocks, _Pull(metric.factor(), offsets, z, sums), False, parallel)
        stress, total = sums[:, -2].sum() / 2, sums[:, -1].sum() / 2
        if not math.isfinite(stress + total):
            raise InputError(OVERFLOW, "kernel")
        if stress > least and run > 1:
            z, run = previous, 0
            continue
        moved = sums[:, :-2].T.copy() / X.count
        residual = math.sqrt(((moved - z) ** 2).sum() / max((moved**2).sum(), 1e-300))
        stop = observe(monitor, "iterating", iterations, residual, share_done(residual, tol))
        stop = CONVERGED if residual <= tol else ITERATION_LIMIT if iterations == max_iter else stop
        if stop != RUNNING:
            report = new_report(stop, iterations, residual, "smacof")
            return Placement(z.T.copy(), stress, math.sqrt(stress / max(total, 1e-300)), report)
        z, previous = moved + run / (run + 3) * (moved - previous), moved
        least, run, iterations = stress, run + 1, iterations + 1


def _failed(reason: str, X: Any, n_components: int) -> Placement:
    embedding = np.full((unchecked_shape(X)[0], max(int(n_components), 0)), np.nan)
    return Placement(embedding, np.nan, np.nan, failed_report(reason))


@jitable
@on_failure(_failed)
def solve_mds(
    X: Any,
    kernel: Kernel,
    n_components: int = 2,
    tol: float = 1e-4,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> Placement:
    """The core."""
    rows, k = as_rows(X, "X"), whole(n_components, "n_components", 1)
    if k > rows.count:
        raise InputError("n_components is {}, and X has only {} rows", k, rows.count)
    limits = iteration_limits(tol, max_iter, _monitor, parallel)
    K = mixed_operator(kernel, rows, parallel)[0]
    found = centered_spectrum(
        K, k, whole(seed, "seed", 0), Limits(1e-4, 100, None, limits.parallel)
    )
    roots = np.sqrt(np.where(found.values > found.rounding, found.values, 0.0))
    unit = math.sqrt(squared_unit(kernel))
    start = found.vectors * (roots / unit).reshape(k, 1)
    fit = _majorize(squared_metric(kernel, rows, np.float64), rows, start, limits)
    return Placement(unit * fit.embedding, unit**2 * fit.stress, fit.relative_stress, fit.report)


@dataclass(frozen=True, eq=False)
class MDS(Record):
    """`relative_stress` is the root of `stress` over the sum of the squared distances."""

    embedding: Floats = field(repr=False)
    stress: float
    relative_stress: float
    report: Report


def fit_mds(
    X: Any,
    kernel: Kernel | Precomputed = EUCLIDEAN,
    *,
    n_components: int = 2,
    tol: float = 1e-4,
    max_iter: int = 1000,
    seed: int = 0,
    parallel: bool = True,
    progress: bool | None = None,
) -> MDS:
    """Place the rows in a few dimensions, keeping their distances as well as can be.

    For a matrix D of your own distances, pass `-D**2 / 2` and `Precomputed()`.
    """
    dtype = (given := as_rows(X, "X")).values.dtype
    formula, rows = kernel_and_rows(kernel, about_mean(kernel, given)[0])
    with Monitor(progress, None, None) as monitor:
        fit = solve_mds(rows, formula, n_components, tol, max_iter, seed, parallel, monitor)
    warn_unless_converged(fit.report, tol, has_lam=False)
    return MDS(fit.embedding.astype(dtype), float(fit.stress), fit.relative_stress, fit.report)
