"""Routines that move numbers between points and a grid of three axes, through a Gaussian stencil.

Points with fewer coordinates use the last axes. A row of the stencil along the last axis is one
vector, of as many lanes as the routine's setting; along the others it has `height` nodes.

`geometry` holds the grid's origin, then: its nodes per unit, the distance in nodes from a point's
floor to its first node, the Gaussian's rate in base 2, and a factor for what is gathered.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from nbkernels._compile.assembler import DOUBLE, Code, Value, routine
from nbkernels._compile.pointers import INT
from nbkernels._compile.vector_math import exp2

_DENSITY, _OFFSET, _RATE, _FACTOR = range(3, 7)


class _Stencil:
    def __init__(self, code: Code, lanes: int, geometry: Value, layout: Value) -> None:
        """`layout` holds the coordinates of a point, the height, and the grid's three strides."""
        self.code, self.lanes = code, lanes
        self.geometry, self.layout = geometry.pointer_to(DOUBLE), layout.pointer_to(INT)
        self.weights = code.stack(DOUBLE, 3 * lanes)
        for axis in range(2):
            self.weights[axis * lanes] = code.real(1)

    def centre_on(self, points: Value, i: Value, grid: Value) -> Value:
        """Compute the weights about point i, and return those along the last axis."""
        code, geometry, d = self.code, self.geometry, self.layout[0]
        nodes = Value(code, ir.VectorType(DOUBLE, self.lanes)(list(map(float, range(self.lanes)))))
        corner = code.variable(code.integer(0))
        with code.loop(3 - d, 3) as axis:
            x = points.pointer_to(DOUBLE)[i * d + axis + d - 3]
            position = (x - geometry[axis]) * geometry[_DENSITY]
            floor = position.to(INT)
            gaps = nodes - (position - floor.to(DOUBLE) + geometry[_OFFSET])
            (self.weights + axis * self.lanes).store(exp2(gaps * gaps * geometry[_RATE]))
            corner[0] += floor * self.layout[axis + 2]
        self.corner = grid.pointer_to(DOUBLE) + corner[0]
        return (self.weights + 2 * self.lanes).load(self.lanes)

    @contextlib.contextmanager
    def along(self, axis: int, start: Value) -> Iterator[tuple[Value, Value]]:
        """A loop over the nodes of one of the first two axes: their places, and their weights."""
        stride, unused = self.layout[axis + 2], self.layout[0] < 3 - axis
        with self.code.loop(0, unused.select(1, self.layout[1])) as k:
            yield start + k * stride, self.weights[k + axis * self.lanes]


def _for_each_point(body: Callable[[_Stencil, Value, Value], None]) -> Callable[..., Any]:
    def loop(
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
        stencil = _Stencil(code, lanes, geometry, layout)
        with code.loop(first, last) as i:
            body(stencil, stencil.centre_on(points, i, grid), numbers.pointer_to(DOUBLE) + i)

    loop.__name__ = body.__name__
    return routine(loop)


@_for_each_point
def scatter(stencil: _Stencil, row: Value, number: Value) -> None:
    """Add each point's number, times the stencil, to the grid."""
    row *= number[0]
    with stencil.along(0, stencil.corner) as (plane, outer):
        scaled = row * outer
        with stencil.along(1, plane) as (place, inner):
            place.store(place.load(stencil.lanes) + scaled * inner)


@_for_each_point
def gather(stencil: _Stencil, row: Value, number: Value) -> None:
    """Set each point's number to the sum of the grid times the stencil."""
    total = stencil.code.variable(row.like(0))
    with stencil.along(0, stencil.corner) as (plane, outer):
        part = stencil.code.variable(row.like(0))
        with stencil.along(1, plane) as (place, inner):
            part[0] += place.load(stencil.lanes) * inner
        total[0] += part[0] * outer
    number[0] = (total[0] * row).total() * stencil.geometry[_FACTOR]
