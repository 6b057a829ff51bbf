"""One SVM for each pair of k classes, each solved by `smo.py`. Python only.

Coefficients lie as in LIBSVM: a row of class a has k - 1 of them, and the one against class b is
at b if b < a, else at b - 1. Pairs are in the order (0, 1), (0, 2), ...; the later class is +1.

Small pairs are solved by greedy steps on their whole Gram matrix, a pair to a thread. That matrix
has a block within each of its two classes, and those are computed once for all pairs. The blocks
between one class and several later ones are computed together, as a *slab*.

Larger pairs, and any small one that is left unsolved, take turns in the two-class solver.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile import (
    Queue,
    address,
    aligned_bytes,
    call,
    jitable,
    keep_alive,
    njit,
    parallel_for,
    worker,
)
from nbkernels._compile.simd.block_routines import block_routines
from nbkernels._inputs import Doubles, Floats, Integers
from nbkernels._iteration import CONVERGED, RUNNING, Control, Result, new_result
from nbkernels.linalg import stored
from nbkernels.linalg.operator import GramOperator
from nbkernels.losses.hinge import Hinge
from nbkernels.solvers._dual import (
    Box,
    box_of,
    gap_and_primal,
    kkt_violation,
    make_feasible,
    product_error,
)
from nbkernels.solvers.smo import MARGIN, greedy_steps, needs_float64, smo

_SMALL_PAIR = 2048  # The most rows. Each thread holds the square of this in entries.
_SLAB_ENTRIES = 1 << 22  # Enough to give every thread some pairs, in a modest amount of memory.
_MOST_ROUNDS = 20  # Of greedy steps on a small pair. One that needs more is left to `smo`.
_HINGE = Hinge()

# Solves a pair, given its K, y and C, with a lam of its own choice by which it divides C. Returns
# the result, f = K c, and that lam.
PairSolver = Callable[[GramOperator, Doubles, Doubles, Control], tuple[Result, Doubles, float]]


class _Pairs(NamedTuple):
    """The problem, with its rows sorted by class; and the outcome for each pair, at [a, b]."""

    bounds: Integers  # Class a has the rows from bounds[a] to bounds[a + 1].
    C: Doubles
    fit_intercept: bool
    coef: Doubles  # (k - 1) x n
    intercept: Doubles
    violation: Doubles  # Infinite until the pair has been tried, and wherever a >= b.
    gap: Doubles
    iterations: Integers


@njit
def _problem_of(pairs: _Pairs, a: int, b: int) -> tuple[Integers, Doubles, Doubles, Doubles]:
    """Return the pair's rows, and new arrays of their y, C and coefficients."""
    bounds = pairs.bounds
    size_a = bounds[a + 1] - bounds[a]
    size = size_a + bounds[b + 1] - bounds[b]
    rows = np.empty(size, np.int64)
    y = np.empty(size)
    C = np.empty(size)
    c = np.empty(size)
    for k in range(size):
        if k < size_a:
            i = bounds[a] + k
            y[k] = -1.0
            c[k] = pairs.coef[b - 1, i]
        else:
            i = bounds[b] + k - size_a
            y[k] = 1.0
            c[k] = pairs.coef[a, i]
        rows[k] = i
        C[k] = pairs.C[i]
    return rows, y, C, c


@njit
def _record(
    pairs: _Pairs, loss: Hinge, a: int, b: int, rows: Integers, box: Box, c: Doubles, f: Doubles
) -> None:
    """Store the pair's coefficients c, and the intercept, violation and gap that f = K c gives."""
    for k, i in enumerate(rows):
        against = b - 1 if box.y[k] < 0 else a
        pairs.coef[against, i] = c[k]
    violation, intercept = kkt_violation(box, c, f, pairs.fit_intercept)
    C = box.high - box.low
    pairs.violation[a, b] = violation
    pairs.intercept[a, b] = intercept
    pairs.gap[a, b] = gap_and_primal(loss, box.y, C, c, f, intercept)[0]


def _count_solved(violations: Doubles, control: Control) -> int:
    return int(np.count_nonzero(violations <= control.tol))


def _show_progress(pairs: _Pairs, solved: int, control: Control) -> int:
    """Show how many pairs are solved. Returns the code of a reason to stop, or `RUNNING`."""
    return control.show_stage("pairs", solved, solved / math.comb(len(pairs.violation), 2))


# Small pairs


class _Batch(NamedTuple):
    """The pairs of class a with some later classes, and the blocks of K that they need."""

    a: int
    others: Integers
    slab: Floats  # Between the rows of class a and those of the others.
    lefts: Integers  # The slab's first column for each of the others.
    own_blocks: Floats  # The block within each class, flattened, and all in one vector.
    own_starts: Integers  # Class b's block lies from own_starts[b] to own_starts[b + 1].
    float32_error: float


@jitable
def _own_block(batch: _Batch, b: int, size: int) -> Floats:
    """The block within class b, which has `size` rows."""
    return batch.own_blocks[batch.own_starts[b] : batch.own_starts[b + 1]].reshape(size, size)


@jitable
def _copy_columns(
    source: Floats, first: int, width: int, target: Floats, top: int, left: int
) -> None:
    """Copy `width` columns of the source, from `first` on, to the target at [top, left]."""
    for i in range(len(source)):
        source_row = source[i, first : first + width]
        target_row = target[top + i, left : left + width]
        for j in range(width):
            target_row[j] = source_row[j]


@jitable
def _assemble(batch: _Batch, task: int, block: Floats) -> None:
    """Write the Gram matrix of the batch's pair number `task` to `block`."""
    size = len(block)
    size_a = len(batch.slab)
    size_b = size - size_a
    within_a = _own_block(batch, batch.a, size_a)
    within_b = _own_block(batch, batch.others[task], size_b)
    _copy_columns(within_a, first=0, width=size_a, target=block, top=0, left=0)
    _copy_columns(within_b, first=0, width=size_b, target=block, top=size_a, left=size_a)
    _copy_columns(batch.slab, batch.lefts[task], width=size_b, target=block, top=0, left=size_a)
    upper_right = address(block) + size_a * block.itemsize
    lower_left = address(block) + size_a * size * block.itemsize
    transpose = block_routines(block.dtype, block.dtype).transpose
    call(transpose, (upper_right, size, size_a, size_b, lower_left, size))
    keep_alive(block)


@jitable
def _product(block: Floats, c: Doubles) -> Doubles:
    """Return block @ c on this thread, from the rows whose coefficients are not zero."""
    used = np.flatnonzero(c)
    return stored.combine_rows(stored.stored(block), used, c[used], parallel=False)


@worker
def _small_pair_tasks(
    queue: Queue, pairs: _Pairs, loss: Hinge, batch: _Batch, control: Control
) -> int:
    """Solve a pair of the batch for each task. A round of greedy steps counts as an iteration."""
    a = batch.a
    fit_intercept = pairs.fit_intercept
    most_rounds = min(control.max_iter, _MOST_ROUNDS)
    space = aligned_bytes(_SMALL_PAIR**2 * batch.slab.itemsize).view(batch.slab.dtype)
    for task in queue:
        b = batch.others[task]
        rows, y, C, c = _problem_of(pairs, a, b)
        size = len(rows)
        block = space[: size * size].reshape(size, size)
        _assemble(batch, task, block)
        box = box_of(loss, y, C)
        make_feasible(loss, box, C, c, fit_intercept)

        f = _product(block, c)
        rounds = 0
        while rounds < most_rounds and kkt_violation(box, c, f, fit_intercept)[0] > control.tol:
            greedy_steps(box, block, c, f, fit_intercept, 0.0, MARGIN * control.tol)
            f = _product(block, c)
            rounds += 1

        pairs.iterations[a, b] = rounds
        _record(pairs, loss, a, b, rows, box, c, f)
        if block.itemsize == 4 and product_error(c, batch.float32_error) > control.tol:
            pairs.violation[a, b] = np.inf  # This f proves nothing, so `smo` must check it.
    return 0


@njit
def _solve_batch(pairs: _Pairs, loss: Hinge, batch: _Batch, control: Control) -> None:
    job = (pairs, loss, batch, control)
    if parallel_for(_small_pair_tasks, 0, len(batch.others), job, control.parallel):
        raise MemoryError("there is no memory for the Gram matrix of a pair of classes")


def _batches(sizes: Integers) -> Iterator[tuple[int, Integers]]:
    """Yield a class, and later ones that each make a small pair with it and that fill one slab.

    A slab may exceed `_SLAB_ENTRIES` by one pair's block, which is smaller than that.
    """
    for a, size in enumerate(sizes):
        later = sizes[a + 1 :]
        is_small = (size > 0) & (later > 0) & (size + later <= _SMALL_PAIR)
        others = a + 1 + np.flatnonzero(is_small)
        slab_numbers = np.cumsum(size * sizes[others]) // _SLAB_ENTRIES
        for number in np.unique(slab_numbers):
            yield a, others[slab_numbers == number]


def _solve_small_pairs(K: GramOperator, order: Integers, pairs: _Pairs, control: Control) -> None:
    """Try every small pair, if the budget allows. `order` sorts the rows of K by class."""
    members = np.split(order, pairs.bounds[1:-1])
    sizes = np.diff(pairs.bounds)
    is_in_small_pair = sizes + sizes[sizes > 0].min() <= _SMALL_PAIR
    own_entries = np.where(is_in_small_pair, sizes**2, 0)

    # One float type serves all pairs, so it must do for the most rows with the widest boxes.
    most_rows = 2 * sizes[own_entries > 0].max(initial=1)
    widths = np.sort(pairs.C)[-most_rows:]
    dtype = np.dtype(np.float64 if needs_float64(K, widths, control.tol) else np.float32)
    slab_room = 2 * _SLAB_ENTRIES
    if dtype.itemsize * (own_entries.sum() + slab_room) > control.budget:
        return

    own_starts = np.r_[0, np.cumsum(own_entries)]
    own_blocks = np.empty(own_starts[-1], dtype)
    for a in np.flatnonzero(own_entries).tolist():
        block = own_blocks[own_starts[a] : own_starts[a + 1]].reshape(sizes[a], sizes[a])
        K.fill_square(members[a], block)

    space = np.empty(slab_room, dtype)
    unwatched = control.unwatched()
    solved = _count_solved(pairs.violation, control)
    for a, others in _batches(sizes):
        lefts = np.cumsum(sizes[others]) - sizes[others]
        shifts = np.repeat(pairs.bounds[others] - lefts, sizes[others])
        columns = order[np.arange(len(shifts)) + shifts]  # The members of the others, end to end.
        slab = space[: sizes[a] * len(columns)].reshape(sizes[a], len(columns))
        K.fill_block(members[a], columns, slab)
        batch = _Batch(a, others, slab, lefts, own_blocks, own_starts, float(K.float32_error()))
        _solve_batch(pairs, _HINGE, batch, unwatched)
        solved += _count_solved(pairs.violation[a, others], control)
        if _show_progress(pairs, solved, control) != RUNNING:
            return


# All pairs


def _pairs_where(is_wanted: NDArray[np.bool_]) -> list[list[int]]:
    """List in order the pairs a < b that a k x k mask picks."""
    return np.argwhere(np.triu(is_wanted, 1)).tolist()


def _settle_uncontested(pairs: _Pairs) -> None:
    """Make a class with no rows lose each of its pairs, by a constant margin of 1."""
    present = np.diff(pairs.bounds) > 0
    for a, b in _pairs_where(~np.outer(present, present)):
        pairs.coef[b - 1, pairs.bounds[a] : pairs.bounds[a + 1]] = 0.0
        pairs.coef[a, pairs.bounds[b] : pairs.bounds[b + 1]] = 0.0
        pairs.intercept[a, b] = 1.0 if present[b] else -1.0
        pairs.violation[a, b] = 0.0
        pairs.gap[a, b] = 0.0


def _solve_pair(
    K: GramOperator,
    order: Integers,
    pairs: _Pairs,
    a: int,
    b: int,
    shrinking: bool,
    control: Control,
    solver: PairSolver | None,
) -> int:
    """Run `smo` on one pair, from where it was left. Returns the code of how that ended."""
    rows, y, C, c = _problem_of(pairs, a, b)
    if len(rows) == K.size:  # No other class has rows, and `restricted` cannot reorder all of K.
        as_in_K = np.argsort(order[rows])
        rows = rows[as_in_K]
        y = y[as_in_K]
        C = C[as_in_K]
        c = c[as_in_K]

    # After an interruption a pair takes no steps, but it still needs its intercept and its gap.
    interruption = _show_progress(pairs, _count_solved(pairs.violation, control), control)
    max_iter = control.max_iter - int(pairs.iterations[a, b]) if interruption == RUNNING else 0
    limited = control.until(control.tol, max_iter)
    part = K.restricted(order[rows])
    if solver is None:
        box = box_of(_HINGE, y, C)
        make_feasible(_HINGE, box, C, c, pairs.fit_intercept)
        result, f = smo(part, box, c, pairs.fit_intercept, shrinking, limited)
    else:
        result, f, lam = solver(part, y, C, limited)
        box = box_of(_HINGE, y, C / lam)

    _record(pairs, _HINGE, a, b, rows, box, result.x[0], f)
    pairs.intercept[a, b] = result.intercept[0]
    pairs.violation[a, b] = result.residual
    pairs.iterations[a, b] += result.iterations
    if result.stop != CONVERGED and interruption != RUNNING:
        return interruption
    return result.stop


def smo_each_pair(
    K: GramOperator,
    labels: Integers,
    C: Doubles,
    start: Doubles,
    fit_intercept: bool,
    shrinking: bool,
    control: Control,
    solver: PairSolver | None = None,
) -> Result:
    """Solve every pair from the (k - 1) x n coefficients `start`, which do not change.

    `labels` numbers the class of each row. The result has an intercept for each pair, the sum of
    their gaps, and the most iterations and the largest violation of any. A `solver` takes the
    place of the ordinary SVM's, and of `start`.
    """
    k = len(start) + 1
    order = np.argsort(labels, kind="stable")
    pairs = _Pairs(
        bounds=np.searchsorted(labels[order], np.arange(k + 1)),
        C=C[order],
        fit_intercept=fit_intercept,
        coef=np.ascontiguousarray(start[:, order]),
        intercept=np.zeros((k, k)),
        violation=np.full((k, k), np.inf),
        gap=np.full((k, k), np.inf),
        iterations=np.zeros((k, k), np.int64),
    )
    _settle_uncontested(pairs)
    if solver is None:
        _solve_small_pairs(K, order, pairs, control)
    stop = CONVERGED
    for a, b in _pairs_where(pairs.violation > control.tol):
        pair_stop = _solve_pair(K, order, pairs, a, b, shrinking, control, solver)
        if pair_stop != CONVERGED:
            stop = pair_stop

    upper = np.triu_indices(k, 1)
    return new_result(
        x=np.ascontiguousarray(pairs.coef[:, np.argsort(order)]),
        stop=stop,
        iterations=pairs.iterations.max(),
        residual=pairs.violation[upper].max(),
        intercept=pairs.intercept[upper],
        gap=pairs.gap[upper].sum(),
    )
