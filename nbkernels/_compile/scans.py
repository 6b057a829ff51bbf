"""Generated routines that find the best entry of a vector while they compute it.

LLVM does not vectorise a search for the position of a maximum, and greedy dual ascent is little
else. Vectors are padded to a multiple of `PADDING` entries; the rows of a matrix need not be.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from nbkernels._compile import processor
from nbkernels._compile.assembler import FLOATS, Code, Value, routine
from nbkernels._compile.options import by_type
from nbkernels._compile.pointers import INT
from nbkernels._compile.static import addresses, itemsize_of, request

PADDING = 32


def _best(code: Code, itemsize: int, size: Value, score: Callable[..., Value]) -> None:
    """Return the first position of the highest `score(start, lanes, lanes in use or None)`."""
    lanes, integer = 2 * processor.SHAPE.vector_bytes // itemsize, ir.IntType(8 * itemsize)
    best = code.variable(code.real(-math.inf, FLOATS[itemsize], lanes))
    place = code.variable(Value(code, ir.VectorType(integer, lanes)(list(range(lanes)))))
    best_place = code.variable(place[0])

    def visit(start: Value, left: Value | None) -> None:
        scores = score(start, lanes, left)
        better = scores > best[0]
        best[0] = better.select(scores, best[0])
        best_place[0] = better.select(place[0], best_place[0])
        place[0] += lanes

    whole = size & -lanes
    with code.loop(0, whole, lanes) as start:
        visit(start, None)
    with code.when(whole < size):
        visit(whole, size - whole)
    winners = best[0].equals(best[0].fold(Value.at_least)).select(best_place[0], 2**30)
    code.result[0] = winners.fold(Value.at_most).to(INT)


@routine
def update(
    code: Code,
    variant: tuple[int, bool],
    size: Value,
    errors: Value,
    up: Value,
    down: Value,
    first: Value,
    second: Value,
    numbers: Value,
) -> None:
    """`errors -= numbers[0] * first + numbers[1] * second`; returns where `up + errors` is highest.

    The variant's flag lets `down - errors` compete too, and leaves out `second`.
    """
    itemsize, either_way = variant
    places = errors, up, down, first, second, numbers
    errors, up, down, first, second, numbers = (p.pointer_to(FLOATS[itemsize]) for p in places)
    steps = numbers[0], numbers[1]

    def score(k: Value, lanes: int, left: Value | None) -> Value:
        error = (errors + k).load(lanes) - (first + k).load(lanes, left) * steps[0]
        if not either_way:
            error -= (second + k).load(lanes, left) * steps[1]
        (errors + k).store(error)
        rise = (up + k).load(lanes) + error
        return rise.at_least((down + k).load(lanes) - error) if either_way else rise

    _best(code, itemsize, size, score)


@routine
def partner(
    code: Code,
    itemsize: int,
    size: Value,
    errors: Value,
    down: Value,
    diagonal: Value,
    row: Value,
    numbers: Value,
) -> None:
    """Return where slope^2 / curvature is highest, and put the highest slope in `numbers[0]`.

    slope = numbers[0] + down - errors, at least 0
    curvature = numbers[1] + diagonal - 2 row, at least numbers[2]
    """
    places = errors, down, diagonal, row, numbers
    errors, down, diagonal, row, numbers = (p.pointer_to(FLOATS[itemsize]) for p in places)
    rise, own, least = numbers[0], numbers[1], numbers[2]
    steepest = code.variable(
        code.real(0, FLOATS[itemsize], 2 * processor.SHAPE.vector_bytes // itemsize)
    )

    def score(k: Value, lanes: int, left: Value | None) -> Value:
        slope = ((down + k).load(lanes) - (errors + k).load(lanes) + rise).at_least(0.0)
        curvature = (diagonal + k).load(lanes) + own - (row + k).load(lanes, left) * 2.0
        steepest[0] = steepest[0].at_least(slope)
        return slope * slope / curvature.at_least(least)

    _best(code, itemsize, size, score)
    numbers[0] = steepest[0].fold(Value.at_least)


@functools.cache
def _finder(itemsize: int) -> Callable[..., tuple[int, ...]]:
    wanted = request((update, (itemsize, False)), (update, (itemsize, True)), (partner, itemsize))
    return lambda dtype: addresses(wanted)


@by_type
def scans(dtype: Any) -> Callable[..., tuple[int, ...]]:
    """The addresses of `update`, of `update` either way, and of `partner`, for a float type."""
    return _finder(itemsize_of(dtype))
