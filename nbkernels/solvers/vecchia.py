"""A sparse inverse Cholesky factor (Vecchia, 1988; Schäfer, Katzfuss and Owhadi, 2021).

Approximate inv(A) by U'U, where A = S K S + lam I, S is diagonal, and U has m + 1 entries a row.

Read A as a covariance, and put the points in a random order. Row i of the exact U is the error of
predicting point i from all of its predecessors, scaled to unit variance. Under a rough kernel a few
near ones *screen* the rest, so the row is taken from m of them alone.

Step: find the point's nearest predecessors, as *candidates*. Choose among them one at a time,
always the one that most lowers the point's conditional variance (Huan and others, 2023). That
passes over a candidate that stands behind a chosen one, and so takes half the iterations of the m
nearest. The choice is a pivoted Cholesky factorisation of the candidates' block, which stops after
m pivots; one substitution then gives the row.

Cost: for c candidates, c m kernel values and c m^2 operations a row. Memory: 12 m bytes a row.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile import (
    REORDER_SUMS,
    KernelInputError,
    Queue,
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
from nbkernels._inputs import DenseRows, Doubles, Integers
from nbkernels._iteration import RUNNING, Control, new_stream, shuffle
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.vectors import add_rows, dots
from nbkernels.neighbors.predecessors import nearest_predecessors, next_level
from nbkernels.pairwise.dense_tiles import DenseTiledGram
from nbkernels.pairwise.metric import Metric

CANDIDATES_PER_PIVOT = 4  # More gain little, since the far ones are seldom chosen.
_NOISE = 1e-13  # A conditional variance below this share of the plain one is rounding error.
_LEAST_GAIN = 1e-6  # The choice stops once no candidate removes this share of the variance.
_BATCH = 4096  # Points whose candidates are held at once.
_ROWS_PER_TASK = 16
_FIRST_SLICE_TASKS = 32  # Tasks before Python first checks for Ctrl-C.
_PADDING = 32  # Rows of a block are whole panels, so that the tiles may write past the last column.


class Covariance(NamedTuple):
    """A = S K S + lam I."""

    tiles: DenseTiledGram  # K, in float64.
    scales: Doubles  # The diagonal of S.
    diagonal: Doubles  # That of A.


class SparseFactor(NamedTuple):
    """Rows of U. A row's own point comes first, and a row with fewer entries ends in zeros."""

    columns: NDArray[np.int32]
    values: Doubles


# One row


@jitable(inline=True)
def _fill_row(block: DenseTiledGram, scales: Doubles, k: int, out: Doubles) -> int:
    """Write row k of the block's S K S to the only row of `out`. Returns a fault, or 0."""
    fault, _, _ = block.fill_run(k, 1, 0, len(scales), out)
    row = out[0]
    scale = scales[k]
    for j in range(len(scales)):
        row[j] *= scale * scales[j]
    return fault


@njit(fastmath=REORDER_SUMS)
def _best_candidate(
    covariances: Doubles, variances: Doubles, noise: Doubles, gains: Doubles
) -> tuple[int, float]:
    """Return the candidate that would remove most of point 0's variance, and that amount."""
    for j in range(len(variances)):
        gain = covariances[j] * covariances[j] / variances[j]
        gains[j] = gain if variances[j] > noise[j] else 0.0
    gains[0] = 0.0
    # Floats that are not negative are ordered as their bits, whose maximum can be vectorised.
    bits = gains.view(np.int64)
    most = 0
    for j in range(len(variances)):
        most = max(most, bits[j])
    best = 0
    while best + 1 < len(variances) and bits[best] != most:
        best += 1
    return best, gains[best]


@njit(fastmath=REORDER_SUMS)
def _condition(
    A: Covariance, members: Integers, work: Doubles, columns: NDArray[np.int32], values: Doubles
) -> int:
    """Write the row of U for `members[0]`, whose candidates are the rest. Returns a fault, or 0.

    `work` has a row for each entry of U's row and two more, and a column for each member.
    """
    block = A.tiles.take(members, True)
    scales = A.scales[members]
    variances = A.diagonal[members]  # These two are conditional on the pivots so far.
    covariances = work[-1]
    noise = _NOISE * variances
    factor = work  # Row t is the Cholesky factor's column for pivot t.
    weights = values[1:]
    pivots = columns[1:]
    fault = _fill_row(block, scales, 0, work[-1:])
    rank = 0
    while rank < len(pivots) and variances[0] > noise[0] and not fault:
        pivot, gain = _best_candidate(covariances, variances, noise, work[-2])
        if not gain > _LEAST_GAIN * variances[0]:
            break
        fault = _fill_row(block, scales, pivot, factor[rank : rank + 1])
        new = factor[rank]
        for t in range(rank):
            weights[t] = -factor[t, pivot]
        earlier = address(factor), factor.shape[1], rank, len(members)
        # new += weights @ factor[:rank]
        call(block.compiled().blocks.backward, earlier + (0, 0, address(weights), address(new)))
        new[pivot] = variances[pivot]  # This one has lam in it.
        inverse_root = 1 / math.sqrt(variances[pivot])
        own = new[0] * inverse_root
        for j in range(len(members)):
            new[j] *= inverse_root
            variances[j] -= new[j] * new[j]
            covariances[j] -= new[j] * own
        variances[pivot] = 0.0  # Exactly, so that it is not chosen again.
        pivots[rank] = pivot
        rank += 1

    # Back substitution gives the pivots' weights in the prediction of the point.
    for t in range(rank - 1, -1, -1):
        weight = factor[t, 0]
        for later in range(t + 1, rank):
            weight -= factor[t, pivots[later]] * weights[later]
        weights[t] = weight / factor[t, pivots[t]]
    variance = max(variances[0], noise[0])
    columns[0] = members[0]
    values[0] = 1 / math.sqrt(variance) if variance > 0 else 1.0
    for t in range(len(pivots)):
        pivots[t] = members[pivots[t] if t < rank else 0]
        weights[t] = -weights[t] * values[0] if t < rank else 0.0
    keep_alive(block)
    return fault


@worker
def _row_tasks(
    queue: Queue, counted: Covariance, members: Integers, rows: Integers, U: SparseFactor
) -> int:
    """Write U's row `rows[k]` from `members[k]`, which may hold -1, for a few k in each task."""
    A = Covariance(borrowed(counted.tiles), counted.scales, counted.diagonal)
    height = U.values.shape[1] + 1
    width = members.shape[1] + -members.shape[1] % _PADDING + 8
    work = aligned_bytes(8 * height * width).view(np.float64).reshape(height, width)
    for task in queue:
        for k in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, len(rows))):
            present = members[k][members[k] >= 0]
            fault = _condition(A, present, work, U.columns[rows[k]], U.values[rows[k]])
            if fault:
                return fault
    keep_alive(counted)
    return 0


@jitable
def new_factor(n: int, m: int) -> SparseFactor:
    """Make room for n rows with m pivots each."""
    return SparseFactor(np.zeros((n, m + 1), np.int32), np.zeros((n, m + 1)))


@jitable
def write_rows(
    A: Covariance, members: Integers, rows: Integers, U: SparseFactor, parallel: bool
) -> None:
    """Write these rows of U. Each has a row of `members`: its point, and then its candidates."""
    n_tasks = (len(rows) + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    fault = run_in_slices(_row_tasks, n_tasks, _FIRST_SLICE_TASKS, (A, members, rows, U), parallel)
    if fault:
        raise KernelInputError("X", fault, False)


# The factor


@njit
def _members(order: Integers, points: Integers, candidates: Integers) -> Integers:
    """Put each point before its candidates, and turn their places in `order` into rows of A."""
    members = np.empty((len(points), candidates.shape[1] + 1), np.int64)
    for k, point in enumerate(points):
        members[k, 0] = order[point]
        for j, candidate in enumerate(candidates[k]):
            members[k, j + 1] = order[candidate] if candidate >= 0 else -1
    return members


@jitable(cache=True)
def vecchia_factor(
    A: Covariance, metric: Metric, X: DenseRows, m: int, control: Control
) -> SparseFactor:
    """Make U, with m pivots a row. Candidates are those rows of X that are nearest in the metric.

    If the user stops it, the remaining rows are zero.
    """
    order = np.arange(X.count)
    shuffle(new_stream(control.seed), order)
    ordered = X.take(order)
    U = new_factor(X.count, m)
    done = 0
    while done < X.count:
        index, level = next_level(metric, ordered, done, control.parallel)
        for first in range(0, len(level), _BATCH):
            points = level[first : first + _BATCH]
            count = CANDIDATES_PER_PIVOT * m - 1
            candidates = nearest_predecessors(index, ordered, points, count, control.parallel)
            write_rows(A, _members(order, points, candidates), order[points], U, control.parallel)
            done += len(points)
            if control.show_stage("factoring", done, done / X.count) != RUNNING:
                return U
    return U


# The preconditioner


@njit(fastmath=REORDER_SUMS)
def _multiply(U: SparseFactor, vectors: Doubles) -> Doubles:
    """Return U'U times each row of `vectors`, in one pass over U."""
    product = np.zeros(vectors.shape)
    for i in range(len(U.values)):
        columns = U.columns[i]
        values = U.values[i]
        for r in range(len(vectors)):
            error = 0.0
            for t in range(len(values)):
                error += values[t] * vectors[r, np.uint32(columns[t])]
            for t in range(len(values)):
                product[r, np.uint32(columns[t])] += values[t] * error
    return product


@dataclass(frozen=True, eq=False)
class VecchiaInverse(Operator):
    """M - w w', for M = U'U and w = M d / sqrt(d' M d). It maps to vectors at right angles to d."""

    size: int
    columns: NDArray[np.int32]
    values: Doubles
    w: Doubles  # As one row.

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        product = _multiply(SparseFactor(self.columns, self.values), vectors)
        along = dots(vectors, self.w)
        for r in range(len(vectors)):
            add_rows(product[r : r + 1], -along[r : r + 1], self.w)
        return product


@jitable
def vecchia_inverse(U: SparseFactor, direction: Doubles) -> VecchiaInverse:
    """Make the preconditioner for vectors at right angles to `direction`, which may be zero."""
    d = direction.reshape(1, len(direction))
    w = _multiply(U, d)
    curvature = dots(w, d)[0]
    if curvature > 0:
        w /= math.sqrt(curvature)
    return VecchiaInverse(len(direction), U.columns, U.values, w)
