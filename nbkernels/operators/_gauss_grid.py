"""The Gauss transform within one box of cells, through a regular grid.

A Gaussian is the integral of the product of two narrower ones,

    exp(-g (x - y)^2) = sqrt(4 g / pi) integral exp(-2 g (x - t)^2) exp(-2 g (t - y)^2) dt,

and the trapezoid rule at the step h = pi / (2 sqrt(g L)) errs by a share of 2 exp(-L). So sources
are scattered onto nodes t, and targets gather from them, with nothing to do in between. Cutting
each factor off at 0.9 L nodes errs by as much again, so L = ln(4 d / eps) holds the error within
eps.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import gauss_code
from nbkernels._compile.options import jit, jitable
from nbkernels._compile.pointers import call
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record
from nbkernels._compile.slices import run_tasks, slices
from nbkernels._compile.static import addresses, request
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels.operators._cells import Cells

LEAST_EPS = 1e-14  # Its stencil just fills the widest routine.
_ROUTINES = request(*((r, n) for n in (16, 32) for r in (gauss_code.scatter, gauss_code.gather)))
_MOST_NODES = 150  # Along an axis of a box's grid in three dimensions: 27 MB.
_MOST_CELLS = 32  # Along an axis of a box. More would blur a point's place among the nodes.
_TASK_NANOSECONDS = 1e7
_PRIVATE_GRIDS = 4  # For the sources of a crowded box. Fixed, so that threads change no sum.


@dataclass(frozen=True, eq=False)
class Stencil(Record):
    """`geometry` is as in `gauss_code`, with its origin at 0. A box has `cells` along each axis."""

    d: int
    height: int
    lanes: int
    cells: int
    geometry: Doubles
    scatter: int
    gather: int

    def nanoseconds(self) -> float:
        """For one point."""
        return self.lanes * (self.d + 0.15 * self.height ** (self.d - 1))


@jitable
def stencil_for(d: int, gamma: float, eps: float, radius: float) -> Stencil:
    """The stencil that keeps within eps, on cells of this radius."""
    L = math.log(4 * d / eps)
    height, density = (
        math.ceil(2 * math.sqrt(2) * L / math.pi),
        2 * math.sqrt(gamma) * math.sqrt(L) / math.pi,
    )
    rate, factor = -(math.pi**2) / (2 * L * math.log(2)), (math.pi / L) ** (d / 2)
    geometry = np.array([0.0, 0.0, 0.0, density, height / 2 - 1, rate, factor])
    fitting = int((_MOST_NODES - height) / (radius * density)) - 2
    cells, found = (
        min(max(fitting, 2), _MOST_CELLS) if d == 3 else _MOST_CELLS,
        addresses(_ROUTINES),
    )
    if height <= 16:
        return Stencil(d, height, 16, cells, geometry, found[0], found[1])
    return Stencil(d, height, 32, cells, geometry, found[2], found[3])


@dataclass(frozen=True, eq=False)
class Box(Record):
    """The runs of sorted targets in a box and of sources in and around it, and their grid."""

    sources: Integers
    targets: Integers
    geometry: Doubles
    layout: Integers
    nodes: int
    nanoseconds: float


@jitable
def _runs(cells: Cells, key: Integers, side: int, d: int, halo: int) -> Integers:
    low, high = key * side - halo, (key + 1) * side + halo
    for axis in range(3 - d):
        low[axis], high[axis] = 0, 1
    runs, count = np.empty(((high[0] - low[0]) * (high[1] - low[1]), 2), np.int64), 0
    for a in range(low[0], high[0]):
        for b in range(low[1], high[1]):
            runs[count, 0], runs[count, 1] = cells.run(a, b, low[2], high[2])
            count += runs[count, 1] > runs[count, 0]
    return runs[:count]


@jitable
def _widen(points: Doubles, runs: Integers, low: Doubles, high: Doubles) -> int:
    count = 0
    for run in runs:
        count += run[1] - run[0]
        for k in range(len(low)):
            least, most = low[k], high[k]
            for i in range(run[0], run[1]):
                least, most = min(least, points[i, k]), max(most, points[i, k])
            low[k], high[k] = least, most
    return count


@dataclass(frozen=True, eq=False)
class Gridding(Record):
    """Sorted targets x and sources y, with their cells."""

    stencil: Stencil
    x: Doubles
    y: Doubles
    targets: Cells
    sources: Cells

    def box(self, key: Integers) -> Box:
        """For compiled code."""
        stencil, d = self.stencil, self.stencil.d
        sources = _runs(self.sources, key, stencil.cells, d, 1)
        targets = _runs(self.targets, key, stencil.cells, d, 0)
        low, high = np.full(d, np.inf), np.full(d, -np.inf)
        count = _widen(self.y, sources, low, high) + _widen(self.x, targets, low, high)
        geometry, layout, nodes = stencil.geometry.copy(), np.zeros(5, np.int64), 1
        layout[0], layout[1] = d, stencil.height
        for k in range(d - 1, -1, -1):
            geometry[k + 3 - d], layout[k + 5 - d] = low[k], nodes
            margin = stencil.lanes if k == d - 1 else stencil.height
            nodes *= (
                int((high[k] - low[k]) * geometry[3]) + margin | 1
            )  # Odd, to spread over caches.
        return Box(sources, targets, geometry, layout, nodes, nodes + count * stencil.nanoseconds())

    def move(
        self, box: Box, gathering: bool, grid: Doubles, numbers: Doubles, part: int, parts: int
    ) -> None:
        """Scatter or gather one of so many equal parts of each run. For compiled code."""
        routine = self.stencil.gather if gathering else self.stencil.scatter
        given = box.geometry, box.layout, grid, self.x if gathering else self.y, numbers
        for run in box.targets if gathering else box.sources:
            first, size = run[0], run[1] - run[0]
            call(
                routine, given + (first + size * part // parts, first + size * (part + 1) // parts)
            )


@jit
def box_of(gridding: Gridding, key: Integers) -> Box:
    """The box with this key."""
    return gridding.box(key)


@worker
def _whole_boxes(queue: Queue, shared: Gridding, keys: Integers, v: Doubles, out: Doubles) -> int:
    gridding = borrowed(shared)
    for task in queue:
        box = gridding.box(keys[task])
        grid = np.zeros(box.nodes)
        gridding.move(box, False, grid, v, 0, 1)
        gridding.move(box, True, grid, out, 0, 1)
    return 0


@worker
def _parts_of_a_box(
    queue: Queue,
    gridding: Gridding,
    box: Box,
    gathering: bool,
    grids: Doubles,
    numbers: Doubles,
    parts: int,
) -> int:
    for part in queue:
        grid = grids[0 if gathering else part % len(grids)]
        borrowed(gridding).move(borrowed(box), gathering, grid, numbers, part, parts)
    return 0


@jitable
def _run(tasks: Any, first: int, last: int, job: Any, parallel: bool) -> None:
    if run_tasks(tasks, first, last, job, parallel):
        raise MemoryError("memory ran out in the Gauss transform")


@jitable
def _crowded_box(gridding: Gridding, box: Box, v: Doubles, out: Doubles, parallel: bool) -> None:
    grids = np.zeros((_PRIVATE_GRIDS, box.nodes))
    parts = _PRIVATE_GRIDS * math.ceil(box.nanoseconds / (2 * _PRIVATE_GRIDS * _TASK_NANOSECONDS))
    for first in range(0, parts, _PRIVATE_GRIDS):
        job = gridding, box, False, grids, v, parts
        _run(_parts_of_a_box, first, first + _PRIVATE_GRIDS, job, parallel)
    total = grids.sum(axis=0).reshape(1, box.nodes)
    for first, last in slices(parts, 8):
        _run(_parts_of_a_box, first, last, (gridding, box, True, total, out, parts), parallel)


@jitable
def is_crowded(box: Box) -> bool:
    """Whether threads should share this box."""
    return box.nanoseconds > max(2 * _TASK_NANOSECONDS, 8.0 * _PRIVATE_GRIDS * box.nodes)


@jitable
def through_grids(
    gridding: Gridding, light: Integers, crowded: Integers, v: Doubles, out: Doubles, parallel: bool
) -> None:
    """Set `out` for the targets in the boxes with these keys."""
    for first, last in slices(len(light), 8):
        _run(_whole_boxes, first, last, (gridding, light, v, out), parallel)
    for key in crowded:
        _crowded_box(gridding, box_of(gridding, key), v, out, parallel)
