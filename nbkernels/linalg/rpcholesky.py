"""Randomly pivoted Cholesky: A ~ F' F for a positive semi-definite A, from a few of its rows.

Each pivot is drawn in proportion to the diagonal of the remainder A - F' F (Chen, Epperly, Tropp
and Webber, 2022). To work in blocks, a batch is proposed from one diagonal and thinned by
rejection sampling, which leaves the same distribution (Epperly, Tropp and Webber, 2024).

Cost: k rows of A and n k^2 operations for rank k; memory for n k numbers.

Stopping: at the rank asked for, or when the remainder is no more than rounding error.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.options import jit, jit_sums, jitable, shared
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import whole
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.random import Stream, new_stream, uniforms
from nbkernels.linalg.vectors import dots
from nbkernels.linalg.wrappers import as_operator

_PROPOSALS = 384
_PROBE_RANK = 128


class Factorization(NamedTuple):
    """F under construction. Rows that are never reached take no physical memory."""

    rows: Floats
    pivots: Integers
    remainder: Doubles  # Its diagonal.
    noise: Doubles  # For each entry of that, the level below which it is rounding error.
    stream: Stream


@jit
def _propose(remainder: Doubles, noise: Doubles, draws: Doubles) -> Integers:
    """Draw in proportion to the remainder's diagonal; draw nothing if only noise is left."""
    cumulative, total = np.empty(len(remainder)), 0.0
    for i in range(len(remainder)):
        total += remainder[i] if remainder[i] > noise[i] else 0.0
        cumulative[i] = total
    drawn = np.empty(len(draws) if 0 < total < math.inf else 0, np.int64)
    for draw in range(len(drawn)):
        low, high = 0, len(remainder) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (low, middle) if cumulative[middle] > draws[draw] * total else (middle + 1, high)
            )
        drawn[draw] = low
    return drawn


@jit
def _columns(rows: Floats, chosen: Integers) -> Floats:
    out = np.empty((len(rows), len(chosen)), rows.dtype)
    for i in range(len(rows)):
        for j in range(len(chosen)):
            out[i, j] = rows[i, chosen[j]]
    return out


@jit_sums
def _thin(
    block: Floats, proposed: Integers, work: Factorization, draws: Doubles, room: int
) -> tuple[Integers, Floats]:
    """Accept each proposal with the share of its diagonal that those accepted before it leave.

    `block` is the remainder on the proposals. Returns the pivots, and their Cholesky factor.
    """
    accepted, lower, count = np.empty(len(block), np.int64), np.zeros(block.shape), 0
    for j in range(len(block)):
        row, left = lower[count], np.float64(block[j, j])
        for i in range(count):
            entry, earlier = np.float64(block[j, accepted[i]]), lower[i]
            for k in range(i):
                entry -= row[k] * earlier[k]
            row[i] = entry / earlier[i]
            left -= row[i] ** 2
        if not work.noise[proposed[j]] < block[j, j] < math.inf:  # Never propose it again.
            work.remainder[proposed[j]] = block[j, j] if block[j, j] < 0 else 0.0
        elif count < room and left > max(draws[j] * block[j, j], work.noise[proposed[j]]):
            row[count], accepted[count] = math.sqrt(left), j
            count += 1
    for i in range(count):
        accepted[i] = proposed[accepted[i]]
    return accepted[:count], lower[:count, :count].astype(block.dtype)


@jit_sums
def _deflate(work: Factorization, first: int, pivots: Integers) -> float:
    """Take the new rows of F off the remainder, and return the trace that they remove."""
    removed, remainder = 0.0, work.remainder
    for i in range(len(pivots)):
        row = work.rows[first + i]
        for j in range(len(row)):
            remainder[j] -= np.float64(row[j]) ** 2
            removed += np.float64(row[j]) ** 2
        work.pivots[first + i] = pivots[i]
    for pivot in pivots:
        remainder[pivot] = 0.0
    return removed


@shared
def begin(A: Operator, most: int, seed: int, dtype: Any) -> Factorization:
    """A factorisation of rank 0, with room for rank `most`."""
    rows, diagonal = A.op_empty(most, dtype), A.op_diagonal()
    noise = np.abs(diagonal) * (2e-6 if rows.itemsize == 4 else 1e-14)
    return Factorization(rows, np.empty(most, np.int64), diagonal, noise, new_stream(seed))


@jitable
def remainder_block(A: Operator, work: Factorization, rank: int, chosen: Integers) -> Floats:
    """A - F' F on the chosen rows and columns."""
    block = np.empty((len(chosen), len(chosen)), work.rows.dtype)
    A.op_block(chosen, block, False)
    known = _columns(work.rows[:rank], chosen)
    lapack.subtract_product(block, known, known, True, False)
    return block


@jitable
def append(
    A: Operator, work: Factorization, rank: int, pivots: Integers, lower: Floats, parallel: bool
) -> float:
    """Add these pivots, given the Cholesky factor of their remainder. Returns the trace won."""
    new, known = work.rows[rank : rank + len(pivots)], _columns(work.rows[:rank], pivots)
    A.op_rows(pivots, new, parallel)
    width = int(lapack.CALL_OPERATIONS / (2 * len(pivots) * (rank + len(pivots))))
    for j in range(0, A.size, width):
        part = new[:, j : j + width]
        lapack.subtract_product(part, known, work.rows[:rank, j : j + width], True, False)
        lapack.solve_from_left(lower, part)
    return _deflate(work, rank, pivots)


@shared
def extend(A: Operator, work: Factorization, rank: int, parallel: bool) -> tuple[int, float]:
    """Add a batch of pivots, if any is left. Returns the new rank, and the trace won."""
    room = len(work.rows) - rank
    while room > 0:
        count = min(_PROPOSALS, 2 * room + 8, 4 * A.size)
        proposed = _propose(work.remainder, work.noise, uniforms(work.stream, count))
        if len(proposed) == 0:
            break
        block = remainder_block(A, work, rank, proposed)
        pivots, lower = _thin(block, proposed, work, uniforms(work.stream, count), room)
        if len(pivots):
            return rank + len(pivots), append(A, work, rank, pivots, lower, parallel)
    return rank, 0.0


@jitable
def complete(A: Operator, work: Factorization, parallel: bool) -> int:
    """Add pivots to a new factorisation until there is no room, or only noise. Returns the rank."""
    rank, previous = 0, -1
    while rank > previous:
        previous, (rank, _) = rank, extend(A, work, rank, parallel)
    return rank


@jit
def is_indefinite(work: Factorization) -> bool:
    """Whether the remainder has a diagonal entry that is negative beyond any rounding error."""
    scale = 0.0
    for level in work.noise:
        scale = max(scale, level)
    scale /= 2e-6 if work.rows.itemsize == 4 else 1e-14
    for entry in work.remainder:  # noqa: SIM110
        if entry < -0.01 * scale:
            return True
    return False


@shared
def refuse_indefinite(A: Operator, name: str, least_pivot: float, parallel: bool) -> None:
    """Refuse a matrix that a short factorisation shows to be indefinite. Passing is no proof.

    Pivots below this share of their diagonal entry would amplify the matrix's own rounding.
    """
    work = begin(A, min(A.size, _PROBE_RANK), 0, np.float64)
    np.multiply(np.abs(work.remainder), least_pivot, work.noise)
    complete(A, work, parallel)
    if work.remainder.min() < -10 * work.noise.max():
        raise IndefiniteError(name)


@dataclass(frozen=True, eq=False)
class LowRank(Record):
    """A ~ factor.T @ factor, exact on the rows and columns in `pivots`.

    `factor` is rank x n. `trace_error` is the trace of what is left out.
    """

    factor: Doubles
    pivots: Integers
    trace_error: float


@jitable
def pivoted_cholesky(operator: Any, rank: int, *, seed: int = 0, parallel: bool = True) -> LowRank:
    """A low-rank approximation of a `gram_operator` or a dense positive semi-definite matrix.

    Its rank is less than `rank` if that already reproduces the matrix to rounding error.
    """
    A = as_operator(operator, "operator")
    most = min(whole(rank, "rank", 0), A.size)
    require_memory(8.0 * most * A.size, "The factor", "Lower the rank.")
    work = begin(A, most, whole(seed, "seed", 0), np.float64)
    reached = complete(A, work, parallel)
    if is_indefinite(work):
        raise IndefiniteError("operator")
    left_out = dots(work.remainder.reshape(1, A.size), np.ones((1, A.size)))[0]
    if not math.isfinite(left_out):
        raise InputError("operator has a trace that overflows: scale it down")
    return LowRank(work.rows[:reached], work.pivots[:reached], max(float(left_out), 0.0))
