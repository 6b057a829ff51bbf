"""One SVM for each pair of classes. Python only.

Coefficients lie as in LIBSVM: a row of class a has k - 1 of them, and the one against class b is
at b if b < a, else at b - 1. Pairs are in the order (0, 1), (0, 2), ...; the later class is +1.

All pairs share the points' features. Small pairs are solved on their whole Gram matrix, a pair to a
thread. Half of that matrix lies within its two classes, and those blocks are computed once for all
pairs. Larger pairs, and any small one left unsolved, take turns on the two-class solver.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nbkernels._compile.block_routines import block_routines
from nbkernels._compile.options import jit, jitable
from nbkernels._compile.pointers import address, aligned_bytes, call, keep_alive
from nbkernels._compile.threads import Queue, spread, worker
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels.linalg import stored
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import CONVERGED, Monitor, observe
from nbkernels.losses.hinge import Hinge
from nbkernels.solvers._ascent.box_loop import ascend_box, needs_doubles
from nbkernels.solvers._ascent.box_steps import solve_box
from nbkernels.solvers._ascent.settings import Settings, single_error
from nbkernels.solvers._dual import Box, box_of, gap_and_primal, kkt, make_feasible
from nbkernels.solvers._problem import Solved

_SMALL_PAIR = 2048
_SLAB_ENTRIES = 1 << 22  # Computed at a time, between one class and those that follow it.
_MOST_ROUNDS = 20
_HINGE = Hinge()


class _Pairs(NamedTuple):
    """The rows, sorted by class, and the outcome for each pair [a, b]."""

    bounds: Integers
    C: Doubles
    coef: Doubles  # (k - 1) x n
    intercept: Doubles
    violation: Doubles
    gap: Doubles
    iterations: Integers


@jit
def _problem_of(pairs: _Pairs, a: int, b: int) -> tuple[Integers, Doubles, Doubles, Doubles]:
    """The pair's rows, labels, C and coefficients."""
    bounds = pairs.bounds
    first, second = bounds[a + 1] - bounds[a], bounds[b + 1] - bounds[b]
    rows, values = np.empty(first + second, np.int64), np.empty((3, first + second))
    for k in range(len(rows)):
        rows[k] = i = bounds[a] + k if k < first else bounds[b] + k - first
        values[0, k], values[1, k] = -1.0 if k < first else 1.0, pairs.C[i]
        values[2, k] = pairs.coef[b - 1 if k < first else a, i]
    return rows, values[0], values[1], values[2]


@jit
def _record(
    pairs: _Pairs,
    loss: Hinge,
    a: int,
    b: int,
    rows: Integers,
    box: Box,
    c: Doubles,
    f: Doubles,
    paired: bool,
) -> None:
    for k, i in enumerate(rows):
        pairs.coef[b - 1 if box.y[k] < 0 else a, i] = c[k]
    violation, intercept = kkt(box, c, f, paired)
    pairs.violation[a, b], pairs.intercept[a, b] = violation, intercept
    pairs.gap[a, b] = gap_and_primal(loss, box.y, box.high - box.low, c, f, intercept)[0]


@jitable
def _copy(source: Floats, left: int, target: Floats, top: int, start: int, width: int) -> None:
    for i in range(len(source)):
        row, place = source[i, left : left + width], target[top + i, start : start + width]
        for j in range(width):
            place[j] = row[j]


@jitable
def _assemble(own: Floats, other: Floats, slab: Floats, left: int, block: Floats) -> None:
    """The pair's Gram matrix, from its classes' own blocks and the slab's columns from `left`."""
    first, second, size = len(own), len(other), block.itemsize
    _copy(own, 0, block, 0, 0, first)
    _copy(slab, left, block, 0, first, second)
    _copy(other, 0, block, first, first, second)
    source, target = address(block) + first * size, address(block) + first * len(block) * size
    transpose = block_routines(block.dtype, block.dtype).transpose
    call(transpose, (source, len(block), first, second, target, len(block)))
    keep_alive(block)


@jitable
def _product(block: Floats, c: Doubles) -> Doubles:
    used = np.flatnonzero(c)
    return stored.combine_rows(stored.stored(block), used, c[used], False)


@worker
def _small_tasks(
    queue: Queue,
    pairs: _Pairs,
    loss: Hinge,
    a: int,
    others: Integers,
    lefts: Integers,
    slab: Floats,
    within: Floats,
    places: Integers,
    settings: Settings,
) -> int:
    space = aligned_bytes(_SMALL_PAIR**2 * slab.itemsize).view(slab.dtype)
    first, paired = len(slab), settings.fit_intercept
    own = within[places[a] : places[a + 1]].reshape(first, first)
    for task in queue:
        b = others[task]
        rows, y, C, c = _problem_of(pairs, a, b)
        size, box = len(rows), box_of(loss, y, C)
        block = space[: size * size].reshape(size, size)
        other = within[places[b] : places[b + 1]].reshape(size - first, size - first)
        _assemble(own, other, slab, lefts[task], block)
        make_feasible(loss, box, C, c, paired)
        f, steps = _product(block, c), 0
        while (
            steps < min(settings.max_iter, _MOST_ROUNDS)
            and kkt(box, c, f, paired)[0] > settings.tol
        ):
            solve_box(box, block, c, f, paired, 0.0, 0.9 * settings.tol)
            f, steps = _product(block, c), steps + 1
        pairs.iterations[a, b] = steps
        _record(pairs, loss, a, b, rows, box, c, f, paired)
        if slab.itemsize == 4 and single_error(c, settings.noise) > settings.tol:
            pairs.violation[a, b] = np.inf
    return 0


@jit
def _solve_small(
    pairs: _Pairs,
    loss: Hinge,
    a: int,
    others: Integers,
    lefts: Integers,
    slab: Floats,
    within: Floats,
    places: Integers,
    settings: Settings,
) -> None:
    job = pairs, loss, a, others, lefts, slab, within, places, settings
    if spread(_small_tasks, 0, len(others), job, settings.parallel):
        raise MemoryError("there is no memory for the Gram matrix of a pair of classes")


def _small_batches(sizes: Integers) -> Iterator[tuple[int, Integers]]:
    """A class, and later ones that each make a small pair with it."""
    for a, size in enumerate(sizes):
        later = sizes[a + 1 :]
        others = a + 1 + np.flatnonzero((size * later > 0) & (size + later <= _SMALL_PAIR))
        slabs = np.cumsum(size * sizes[others]) // _SLAB_ENTRIES  # Each may run over by one class.
        yield from ((a, others[slabs == slab]) for slab in np.unique(slabs))


def _all_small(K: Operator, pairs: _Pairs, order: Integers, settings: Settings) -> Iterator[None]:
    """Solve the small pairs, if the budget allows, and pause after each batch."""
    members, sizes = np.split(order, pairs.bounds[1:-1]), np.diff(pairs.bounds)
    areas = np.where(sizes + sizes[sizes > 0].min() <= _SMALL_PAIR, sizes**2, 0)
    widest = np.sort(pairs.C)[-2 * sizes[areas > 0].max(initial=1) :]
    doubles = needs_doubles(K, Box(widest, 0 * widest, widest, 0.0), settings)
    dtype = np.dtype(np.float64 if doubles else np.float32)
    if dtype.itemsize * (areas.sum() + 2 * _SLAB_ENTRIES) > settings.budget:
        return
    places, space = np.r_[0, np.cumsum(areas)], np.empty(2 * _SLAB_ENTRIES, dtype)
    within = np.empty(places[-1], dtype)
    for a in np.flatnonzero(areas).tolist():
        block = within[places[a] : places[a + 1]].reshape(sizes[a], sizes[a])
        K.op_block(members[a], block, settings.parallel)
    for a, others in _small_batches(sizes):
        columns = np.concatenate([members[b] for b in others])
        slab = space[: sizes[a] * len(columns)].reshape(sizes[a], len(columns))
        K.op_cross(members[a], columns, slab, settings.parallel)
        lefts = np.cumsum(sizes[others]) - sizes[others]
        _solve_small(pairs, _HINGE, a, others, lefts, slab, within, places, settings)
        yield


def _settle_uncontested(pairs: _Pairs) -> None:
    """A class with no rows loses each of its pairs, by a constant margin of 1."""
    present = np.diff(pairs.bounds) > 0
    for a, b in itertools.combinations(range(len(present)), 2):
        if not (present[a] and present[b]):
            pairs.coef[b - 1, pairs.bounds[a] : pairs.bounds[a + 1]] = 0.0
            pairs.coef[a, pairs.bounds[b] : pairs.bounds[b + 1]] = 0.0
            pairs.intercept[a, b] = 1.0 if present[b] else -1.0
            pairs.violation[a, b] = 0.0
            pairs.gap[a, b] = 0.0


def ascend_pairs(
    K: Operator, labels: Integers, C: Doubles, start: Doubles, settings: Settings, monitor: Monitor
) -> Solved:
    """Solve every pair from `start`. The iterations and the violation are the largest of any."""
    order, k = np.argsort(labels, kind="stable"), len(start) + 1
    bounds, upper = np.searchsorted(labels[order], np.arange(k + 1)), np.triu_indices(k, 1)
    outcomes = np.zeros((k, k)), np.full((k, k), np.inf), np.full((k, k), np.inf)
    coef = np.ascontiguousarray(start[:, order])
    pairs, stop = _Pairs(bounds, C[order], coef, *outcomes, np.zeros((k, k), np.int64)), CONVERGED

    def is_stopped() -> int:
        solved = pairs.violation[upper] <= settings.tol
        return observe(monitor, "pairs", int(solved.sum()), np.nan, float(solved.mean()))

    _settle_uncontested(pairs)
    any(is_stopped() for _ in _all_small(K, pairs, order, settings))
    for a, b in itertools.combinations(range(k), 2):
        if pairs.violation[a, b] > settings.tol:
            rows, y, C, c = _problem_of(pairs, a, b)
            box, left = box_of(_HINGE, y, C), settings.max_iter - int(pairs.iterations[a, b])
            make_feasible(_HINGE, box, C, c, settings.fit_intercept)
            asked = is_stopped()  # Even then, each pair needs its intercept and its gap.
            limited = settings._replace(max_iter=0 if asked else left)
            end = ascend_box(K.op_restricted(order[rows]), box, c, limited, monitor)
            _record(pairs, _HINGE, a, b, rows, box, c, end.f, settings.fit_intercept)
            pairs.iterations[a, b] += end.iterations
            stop = stop if end.stop == CONVERGED else asked or end.stop
    worst = int(pairs.iterations.max()), float(pairs.violation[upper].max())
    restored = np.ascontiguousarray(coef[:, np.argsort(order)])
    return Solved(restored, pairs.intercept[upper], stop, *worst, float(pairs.gap[upper].sum()))
