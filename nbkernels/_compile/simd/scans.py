"""Generated routines that choose the coordinates of a step of greedy dual ascent, as in SMO.

LLVM does not vectorise a search for the position of a maximum, and greedy dual ascent is little
else. Each routine here computes a score for every variable, and finds the highest in the same pass.

The dual objective has the slope `up[k] + errors[k]` as variable k rises, and `down[k] - errors[k]`
as it falls. Where it cannot move that way, `up[k]` or `down[k]` is -inf.

All arrays have one float type. The vectors are padded to a multiple of `PADDING` entries, with -inf
in `up` and `down`. The rows of the Gram matrix need no padding.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from nbkernels._compile import processor
from nbkernels._compile.decorators import by_type
from nbkernels._compile.pointers import INT
from nbkernels._compile.simd.assembler import FLOATS, Code, Value, Variable, routine
from nbkernels._compile.static import addresses, itemsize_of, request

_REGISTERS = 2  # Scanned at once, so that one comparison need not wait for the one before.
PADDING = 32  # The most lanes that a scan has: those of float32 with AVX-512.
_BEYOND_ANY_POSITION = 2**30


def _lanes(itemsize: int) -> int:
    return _REGISTERS * processor.SHAPE.vector_bytes // itemsize


def _argmax(
    code: Code, itemsize: int, size: Value, score: Callable[[Value, Value | None], Value]
) -> Value:
    """The first position of the highest of `size` scores.

    `score(start, count)` computes one vector of them. Its arguments are those that
    `Code.for_each_vector` gives.
    """
    lanes = _lanes(itemsize)
    position_type = ir.IntType(8 * itemsize)  # As wide as a score, so one mask selects both.
    best_scores = Variable(code.real(-math.inf, FLOATS[itemsize], lanes))
    positions = Variable(code.vector(position_type, range(lanes)))
    best_positions = Variable(positions.value)

    def keep_best_of_each_lane(start: Value, count: Value | None) -> None:
        scores = score(start, count)
        is_better = scores > best_scores.value
        best_scores.value = is_better.select(scores, best_scores.value)
        best_positions.value = is_better.select(positions.value, best_positions.value)
        positions.value += lanes

    code.for_each_vector(keep_best_of_each_lane, lanes, size.round_down(lanes), size)
    is_highest = best_scores.value.equals(best_scores.value.reduce(Value.maximum))
    winners = is_highest.select(best_positions.value, _BEYOND_ANY_POSITION)
    return winners.reduce(Value.minimum).astype(INT)


class Step(NamedTuple):
    """The item size, and whether a step moves a pair of variables or only one."""

    itemsize: int
    paired: bool


@routine
def update(
    code: Code,
    step: Step,
    size: Value,
    errors: Value,
    up: Value,
    down: Value,
    first_row: Value,
    second_row: Value,
    changes: Value,
) -> None:
    """Bring `errors` up to date after a step, and return the variable with the steepest slope.

    For pairs, `errors -= changes[0] * first_row + changes[1] * second_row`, and only the slopes of
    rising compete: `partner` then finds the variable that falls. For single variables, the second
    term is left out, and the slopes of falling compete too.
    """
    real = FLOATS[step.itemsize]
    lanes = _lanes(step.itemsize)
    errors = errors.pointer_to(real)
    up = up.pointer_to(real)
    down = down.pointer_to(real)
    first_row = first_row.pointer_to(real)
    second_row = second_row.pointer_to(real)
    changes = changes.pointer_to(real)
    first_change = changes[0]
    second_change = changes[1]

    def slope(k: Value, count: Value | None) -> Value:
        error = (errors + k).load(lanes)
        error -= (first_row + k).load(lanes, count) * first_change
        if step.paired:
            error -= (second_row + k).load(lanes, count) * second_change
        (errors + k).store(error)
        rise = (up + k).load(lanes) + error
        if step.paired:
            return rise
        fall = (down + k).load(lanes) - error
        return rise.maximum(fall)

    code.result.value = _argmax(code, step.itemsize, size, slope)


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
    """Return the variable j whose fall gains most as variable i rises (Fan, Chen and Lin, 2005).

    `row` is K[i]. `numbers` holds i's slope of rising, K[i, i], and a floor on the curvature. The
    gain is proportional to slope^2 / curvature, where

        slope = max(numbers[0] + down[j] - errors[j], 0)
        curvature = max(K[i, i] + K[j, j] - 2 K[i, j], floor)

    Overwrites `numbers[0]` with the highest slope of any j.
    """
    real = FLOATS[itemsize]
    lanes = _lanes(itemsize)
    errors = errors.pointer_to(real)
    down = down.pointer_to(real)
    diagonal = diagonal.pointer_to(real)
    row = row.pointer_to(real)
    numbers = numbers.pointer_to(real)
    rise = numbers[0]
    own_diagonal = numbers[1]
    least_curvature = numbers[2]
    steepest = Variable(code.real(0, real, lanes))

    def gain(j: Value, count: Value | None) -> Value:
        fall = (down + j).load(lanes) - (errors + j).load(lanes)
        slope = (fall + rise).maximum(0.0)
        curvature = (diagonal + j).load(lanes) + own_diagonal - (row + j).load(lanes, count) * 2.0
        steepest.value = steepest.value.maximum(slope)
        return slope * slope / curvature.maximum(least_curvature)

    code.result.value = _argmax(code, itemsize, size, gain)
    numbers[0] = steepest.value.reduce(Value.maximum)


@functools.cache
def _scans_for(itemsize: int) -> Callable[..., tuple[int, ...]]:
    """The body of `scans`. It is cached so that Numba compiles it only once."""
    wanted = request(
        (update, Step(itemsize, paired=True)),
        (update, Step(itemsize, paired=False)),
        (partner, itemsize),
    )
    return lambda dtype: addresses(wanted)


@by_type
def scans(dtype: Any) -> Callable[..., tuple[int, ...]]:
    """Return the addresses of `update` for pairs, `update` for single variables, and `partner`."""
    return _scans_for(itemsize_of(dtype))
