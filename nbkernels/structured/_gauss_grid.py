"""The Gauss transform within one box of cells, through a regular grid.

A Gaussian is the integral of the product of two narrower ones,

    exp(-g (x - y)^2) = sqrt(4 g / pi) integral exp(-2 g (x - t)^2) exp(-2 g (t - y)^2) dt,

and the trapezoid rule at the step h = pi / (2 sqrt(g L)) errs by a share of 2 exp(-L). So sources
are scattered onto the nodes t, and targets gather from them, with nothing to do in between.

Each narrow Gaussian is cut off to a *stencil* of 2 sqrt(2) L / pi, or 0.9 L, nodes along each axis.
That errs by as much again, so in d dimensions L = ln(4 d / eps) holds the error within eps.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    Queue,
    Record,
    addresses,
    borrowed,
    call,
    jitable,
    njit,
    request,
    run_tasks,
    slices,
    worker,
)
from nbkernels._compile.simd import gauss_code
from nbkernels._inputs import Doubles, Integers
from nbkernels.structured._cells import Cells

# Along the last axis, a stencil is one vector. The routines come in two widths of that vector.
_NARROW = 16
_WIDE = 32
_ROUTINES = request(
    (gauss_code.scatter, _NARROW),
    (gauss_code.gather, _NARROW),
    (gauss_code.scatter, _WIDE),
    (gauss_code.gather, _WIDE),
)
LEAST_EPS = 1e-14  # Its stencil just fills the wide routines.

# Along an axis of a box. A larger box has fewer sources around it for each one inside.
_MOST_CELLS = 32  # More would blur a point's place among the nodes, by rounding.
_MOST_NODES = 150  # In three dimensions, where a grid of this side takes 27 MB.
_FEWEST_CELLS = 2

_NODE_NANOSECONDS = 0.15  # For one node of a point's stencil. A weight along an axis takes about 1.
_TASK_NANOSECONDS = 1e7  # For a part of a crowded box: short enough to balance the threads.
_PRIVATE_GRIDS = 4  # For the sources of a crowded box. Fixed, so that threads change no sum.
_PRIVATE_NODE_NANOSECONDS = 8.0  # What a box must cost for each node of those, to be worth them.
_FIRST_SLICE = 8  # Tasks before Python's first chance to answer Ctrl-C.


@dataclass(frozen=True, eq=False)
class Stencil(Record):
    """How a point is spread over the nodes around it, and the routines that do so."""

    d: int
    height: int  # Its nodes along each axis but the last.
    lanes: int  # Its nodes along the last axis: the height, rounded up to a whole vector.
    box_cells: int  # The cells along each axis of a box.
    geometry: Doubles  # As `gauss_code` describes it, with the origin at 0.
    scatter: int  # The addresses of the two routines.
    gather: int

    def nanoseconds(self) -> float:
        """Estimate the time to scatter or gather one point."""
        return self.lanes * (self.d + _NODE_NANOSECONDS * self.height ** (self.d - 1))


@jitable
def stencil_for(d: int, gamma: float, eps: float, radius: float) -> Stencil:
    """Make the stencil that keeps the error within eps, for cells as wide as this radius."""
    L = math.log(4 * d / eps)
    height = math.ceil(2 * math.sqrt(2) * L / math.pi)
    density = 2 * math.sqrt(gamma) * math.sqrt(L) / math.pi  # 1 / h.
    offset = height / 2 - 1  # From the stencil's first node to the last one before its point.
    rate = -(math.pi**2) / (2 * L * math.log(2))  # -2 g h^2, for powers of 2 in place of e.
    factor = (math.pi / L) ** (d / 2)  # h sqrt(4 g / pi), for each axis.
    geometry = np.array([0.0, 0.0, 0.0, density, offset, rate, factor])

    box_cells = _MOST_CELLS
    if d == 3:
        # The grid also covers a cell of sources on each side of the box, and a stencil.
        fitting = int((_MOST_NODES - height) / (radius * density)) - 2
        box_cells = min(max(fitting, _FEWEST_CELLS), _MOST_CELLS)

    narrow_scatter, narrow_gather, wide_scatter, wide_gather = addresses(_ROUTINES)
    if height <= _NARROW:
        return Stencil(d, height, _NARROW, box_cells, geometry, narrow_scatter, narrow_gather)
    return Stencil(d, height, _WIDE, box_cells, geometry, wide_scatter, wide_gather)


@dataclass(frozen=True, eq=False)
class Box(Record):
    """The points that one grid serves, and where its nodes lie."""

    source_runs: Integers  # The start and the stop of each run of sources in and around the box.
    target_runs: Integers  # Those of the targets in it.
    geometry: Doubles  # The stencil's, with this grid's origin.
    layout: Integers  # As `gauss_code` reads it: d, the stencil's height, and the three strides.
    n_nodes: int
    nanoseconds: float  # The estimated time of its transform.


@jitable
def _runs_in_box(cells: Cells, key: Integers, side: int, d: int, halo: int) -> Integers:
    """Return the runs in the box with this key and `side` cells, and within `halo` cells of it."""
    low = key * side - halo
    high = (key + 1) * side + halo
    for unused_axis in range(3 - d):
        low[unused_axis] = 0
        high[unused_axis] = 1
    runs = np.empty(((high[0] - low[0]) * (high[1] - low[1]), 2), np.int64)
    count = 0
    for a in range(low[0], high[0]):
        for b in range(low[1], high[1]):
            start, stop = cells.run(a, b, low[2], high[2])
            if stop > start:
                runs[count, 0] = start
                runs[count, 1] = stop
                count += 1
    return runs[:count]


@jitable
def _widen_bounds(points: Doubles, runs: Integers, low: Doubles, high: Doubles) -> int:
    """Widen the bounds `low` and `high` to hold the points in the runs. Returns their number."""
    count = 0
    for run in runs:
        count += run[1] - run[0]
        for k in range(len(low)):
            least = low[k]
            most = high[k]
            for i in range(run[0], run[1]):
                least = min(least, points[i, k])
                most = max(most, points[i, k])
            low[k] = least
            high[k] = most
    return count


@dataclass(frozen=True, eq=False)
class Gridding(Record):
    """The targets x and the sources y, each sorted as its cells are. Only compiled code uses it."""

    stencil: Stencil
    x: Doubles
    y: Doubles
    targets: Cells
    sources: Cells

    def box(self, key: Integers) -> Box:
        """Lay out the smallest grid that serves the box with this key."""
        stencil = self.stencil
        d = stencil.d
        source_runs = _runs_in_box(self.sources, key, stencil.box_cells, d, halo=1)
        target_runs = _runs_in_box(self.targets, key, stencil.box_cells, d, halo=0)
        low = np.full(d, np.inf)
        high = np.full(d, -np.inf)
        n_points = _widen_bounds(self.y, source_runs, low, high)
        n_points += _widen_bounds(self.x, target_runs, low, high)

        geometry = stencil.geometry.copy()
        layout = np.zeros(5, np.int64)
        layout[0] = d
        layout[1] = stencil.height
        n_nodes = 1
        for k in range(d - 1, -1, -1):
            axis = 3 - d + k
            geometry[axis] = low[k]
            layout[2 + axis] = n_nodes  # The stride.
            margin = stencil.lanes if k == d - 1 else stencil.height
            length = int((high[k] - low[k]) * geometry[gauss_code.DENSITY]) + margin
            n_nodes *= (
                length | 1
            )  # Odd, so that the rows of a stencil spread over the cache's sets.
        nanoseconds = n_nodes + n_points * stencil.nanoseconds()  # About 1 to clear each node.
        return Box(source_runs, target_runs, geometry, layout, n_nodes, nanoseconds)

    def transfer(
        self, box: Box, gathering: bool, grid: Doubles, vector: Doubles, part: int, n_parts: int
    ) -> None:
        """Scatter the sources' entries of `vector` onto the grid, or gather the targets' from it.

        Each run of points is cut into `n_parts` equal parts, and only the one `part` is done.
        """
        routine = self.stencil.gather if gathering else self.stencil.scatter
        points = self.x if gathering else self.y
        runs = box.target_runs if gathering else box.source_runs
        for run in runs:
            length = run[1] - run[0]
            start = run[0] + length * part // n_parts
            stop = run[0] + length * (part + 1) // n_parts
            call(routine, (box.geometry, box.layout, grid, points, vector, start, stop))


@njit
def _box_of(gridding: Gridding, key: Integers) -> Box:
    """Call `Gridding.box` as machine code, for a caller that may be Python."""
    return gridding.box(key)


@jitable
def is_crowded(box: Box) -> bool:
    """Whether threads should share this box: it makes several tasks, and repays private grids."""
    private_grids = _PRIVATE_NODE_NANOSECONDS * _PRIVATE_GRIDS * box.n_nodes
    return box.nanoseconds > max(2 * _TASK_NANOSECONDS, private_grids)


@worker
def _light_box_tasks(
    queue: Queue, shared_gridding: Gridding, keys: Integers, v: Doubles, out: Doubles
) -> int:
    """Each task is the whole transform of one box."""
    gridding = borrowed(shared_gridding)
    for task in queue:
        box = gridding.box(keys[task])
        grid = np.zeros(box.n_nodes)
        gridding.transfer(box, gathering=False, grid=grid, vector=v, part=0, n_parts=1)
        gridding.transfer(box, gathering=True, grid=grid, vector=out, part=0, n_parts=1)
    return 0


@worker
def _crowded_box_tasks(
    queue: Queue,
    gridding: Gridding,
    box: Box,
    gathering: bool,
    grids: Doubles,
    vector: Doubles,
    n_parts: int,
) -> int:
    """Each task scatters or gathers one part of a box. Parts take the grids in rotation."""
    for part in queue:
        grid = grids[part % len(grids)]
        borrowed(gridding).transfer(borrowed(box), gathering, grid, vector, part, n_parts)
    return 0


@jitable
def _run_or_raise(tasks: Any, first: int, last: int, job: Any, parallel: bool) -> None:
    if run_tasks(tasks, first, last, job, parallel):
        raise MemoryError("memory ran out in the Gauss transform")


@jitable
def _transform_crowded_box(
    gridding: Gridding, box: Box, v: Doubles, out: Doubles, parallel: bool
) -> None:
    """Scatter onto private grids, add those up, and gather from the sum."""
    # Scattering and gathering each take about half of the box's time.
    n_rounds = math.ceil(box.nanoseconds / (2 * _PRIVATE_GRIDS * _TASK_NANOSECONDS))
    n_parts = _PRIVATE_GRIDS * n_rounds
    grids = np.zeros((_PRIVATE_GRIDS, box.n_nodes))
    scattering = (gridding, box, False, grids, v, n_parts)
    for first in range(0, n_parts, _PRIVATE_GRIDS):  # In a round, no two parts share a grid.
        _run_or_raise(_crowded_box_tasks, first, first + _PRIVATE_GRIDS, scattering, parallel)

    total = grids.sum(axis=0).reshape(1, box.n_nodes)
    gathering = (gridding, box, True, total, out, n_parts)
    for first, last in slices(n_parts, _FIRST_SLICE):
        _run_or_raise(_crowded_box_tasks, first, last, gathering, parallel)


@jitable
def transform_by_grids(
    gridding: Gridding, light: Integers, crowded: Integers, v: Doubles, out: Doubles, parallel: bool
) -> None:
    """Write the transform of v to `out`, for the targets in the boxes with these keys."""
    for first, last in slices(len(light), _FIRST_SLICE):
        _run_or_raise(_light_box_tasks, first, last, (gridding, light, v, out), parallel)
    for key in crowded:
        _transform_crowded_box(gridding, _box_of(gridding, key), v, out, parallel)
