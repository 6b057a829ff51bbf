"""Routines that move numbers between points and a grid of three axes, through a Gaussian stencil.

The stencil is a product of one Gaussian for each axis. Along the last axis it is one vector, and
the routine's setting is the number of lanes. Along the other two it has `height` nodes. Points with
fewer than three coordinates use the last axes.

Both routines take these arguments:

    geometry      7 doubles: the grid's origin on each axis, then the four numbers named below
    layout        5 integers, named below
    grid          the float64 value at each node
    points        float64 rows
    numbers       one double for each point
    first, last   the range of points to visit
"""

import contextlib
from collections.abc import Iterator

from nbkernels._compile.pointers import INT
from nbkernels._compile.simd.assembler import DOUBLE, Code, Value, Variable, routine
from nbkernels._compile.simd.vector_math import exp2

_AXES = 3

# Positions in `geometry`.
DENSITY = 3  # Nodes for each unit of length.
_OFFSET = 4  # The distance in nodes from the stencil's first node to the one just below the point.
_RATE = 5  # A node that is t nodes from the point has the weight 2 ** (rate * t * t).
_FACTOR = 6  # It multiplies what is gathered.

# Positions in `layout`.
_DIMENSION = 0  # The number of coordinates of a point.
_HEIGHT = 1
_STRIDES = 2  # The grid's three strides start here.


class _Stencil:
    """The weights of the nodes around one point at a time."""

    def __init__(self, code: Code, lanes: int, geometry: Value, layout: Value) -> None:
        self.code = code
        self.lanes = lanes
        self.geometry = geometry.pointer_to(DOUBLE)
        self.layout = layout.pointer_to(INT)
        self.weights = code.stack(DOUBLE, _AXES * lanes)  # A row of `lanes` for each axis.
        for axis in range(_AXES - 1):
            self.weights[axis * lanes] = code.real(1)  # An unused axis has one node, of weight 1.

    def centre_on(self, points: Value, i: Value, grid: Value) -> tuple[Value, Value]:
        """Compute the weights around point i.

        Returns a pointer to the stencil's first node in the grid, and the last axis's weights.
        """
        code = self.code
        geometry = self.geometry
        d = self.layout[_DIMENSION]
        nodes = code.vector(DOUBLE, map(float, range(self.lanes)))
        corner_index = Variable(code.integer(0))
        with code.loop(_AXES - d, _AXES) as axis:
            coordinate = points.pointer_to(DOUBLE)[i * d + axis + d - _AXES]
            position = (coordinate - geometry[axis]) * geometry[DENSITY]
            floor = position.astype(INT)
            gaps = nodes - (position - floor.astype(DOUBLE) + geometry[_OFFSET])
            (self.weights + axis * self.lanes).store(exp2(gaps * gaps * geometry[_RATE]))
            corner_index.value += floor * self.layout[axis + _STRIDES]
        corner = grid.pointer_to(DOUBLE) + corner_index.value
        last_weights = (self.weights + (_AXES - 1) * self.lanes).load(self.lanes)
        return corner, last_weights

    @contextlib.contextmanager
    def along(self, axis: int, start: Value) -> Iterator[tuple[Value, Value]]:
        """Loop along axis 0 or 1 from the node at `start`. Yield each node's pointer and weight."""
        stride = self.layout[axis + _STRIDES]
        is_unused = self.layout[_DIMENSION] < _AXES - axis
        count = is_unused.select(1, self.layout[_HEIGHT])
        with self.code.loop(0, count) as k:
            yield start + k * stride, self.weights[k + axis * self.lanes]


@routine
def scatter(
    code: Code,
    lanes: int,
    geometry: Value,
    layout: Value,
    grid: Value,
    points: Value,
    numbers: Value,
    first: Value,
    last: Value,
) -> None:
    """Add each point's number, times its stencil, to the grid."""
    stencil = _Stencil(code, lanes, geometry, layout)
    with code.loop(first, last) as i:
        corner, last_weights = stencil.centre_on(points, i, grid)
        number = numbers.pointer_to(DOUBLE) + i
        terms = last_weights * number[0]
        with stencil.along(axis=0, start=corner) as (plane, plane_weight):
            plane_terms = terms * plane_weight
            with stencil.along(axis=1, start=plane) as (row, row_weight):
                row.store(row.load(lanes) + plane_terms * row_weight)


@routine
def gather(
    code: Code,
    lanes: int,
    geometry: Value,
    layout: Value,
    grid: Value,
    points: Value,
    numbers: Value,
    first: Value,
    last: Value,
) -> None:
    """Set each point's number to the sum of the grid times its stencil, times the factor."""
    stencil = _Stencil(code, lanes, geometry, layout)
    with code.loop(first, last) as i:
        corner, last_weights = stencil.centre_on(points, i, grid)
        number = numbers.pointer_to(DOUBLE) + i
        sums = Variable(last_weights.like(0))
        with stencil.along(axis=0, start=corner) as (plane, plane_weight):
            plane_sums = Variable(last_weights.like(0))
            with stencil.along(axis=1, start=plane) as (row, row_weight):
                plane_sums.value += row.load(lanes) * row_weight
            sums.value += plane_sums.value * plane_weight
        number[0] = (sums.value * last_weights).sum() * stencil.geometry[_FACTOR]
