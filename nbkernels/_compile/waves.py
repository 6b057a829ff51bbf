"""Generated routines for Fourier features: a projection fused with sine and cosine, and Hadamard's.

Frequencies lie in panels of `lanes` of them, coordinate by coordinate, as points do for a kernel.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from nbkernels._compile import processor
from nbkernels._compile.assembler import DOUBLE, FLOATS, INT32, Code, Value, routine
from nbkernels._compile.options import by_type
from nbkernels._compile.pointers import INT
from nbkernels._compile.static import addresses, itemsize_of, request
from nbkernels._compile.vector_math import cosine_and_sine

_HEIGHT = 4  # Fewer rows than a kernel's tile, which leaves registers for two polynomials.
_HADAMARD_LANES = 8


class Tile(NamedTuple):
    """One compiled form of `waves`."""

    itemsize: int
    rows: int
    lanes: int
    sparse: bool


@routine
def waves(
    code: Code,
    tile: Tile,
    xs: Value,
    positions: Value,
    width: Value,
    rows: Value,
    panels: Value,
    depth: Value,
    phases: Value,
    amplitudes: Value,
    cosines: Value,
    cosine_count: Value,
    sines: Value,
    sine_count: Value,
    stride: Value,
) -> None:
    """Write amplitude * cos and amplitude * sin of `xs @ panels + phases`, which is in turns.

    A sparse row has `width` entries, at `positions` among the `depth` coordinates of a panel.
    """
    real, lanes = FLOATS[tile.itemsize], tile.lanes
    places = xs, panels, phases, amplitudes, cosines, sines
    xs, panels, phases, amplitudes, cosines, sines = (place.pointer_to(real) for place in places)
    with code.loop(0, rows, tile.rows) as i, code.loop(0, cosine_count, lanes) as j:
        # Past the last row, compute that row again.
        indices = [(i + r).at_most(rows - 1) for r in range(tile.rows)]
        angles = code.stack(ir.VectorType(real, lanes), tile.rows)
        sums = [code.variable((phases + j).load(lanes)) for _ in indices]
        with code.loop(0, width) as k:
            line = positions.pointer_to(INT32)[k].to(INT) if tile.sparse else k
            frequencies = (panels + (j * depth + line * lanes)).load(lanes)
            for total, index in zip(sums, indices, strict=True):
                total[0] += frequencies * xs[index * width + k]
        for r, total in enumerate(sums):
            angles[r] = total[0]
        with code.loop(0, (rows - i).at_most(tile.rows)) as row:
            cosine, sine = (w * (amplitudes + j).load(lanes) for w in cosine_and_sine(angles[row]))
            start = (i + row) * stride + j
            with code.either(sine_count - j >= lanes, likely=True) as (whole, ragged):
                with whole:
                    (cosines + start).store(cosine)
                    (sines + start).store(sine)
                with ragged:
                    (cosines + start).store(cosine, cosine_count - j)
                    (sines + start).store(sine, sine_count - j)


@routine
def hadamard(code: Code, _: None, values: Value, factors: Value, size: Value) -> None:
    """`values = H (factors * values)` in float64, unscaled, for a power of two of at least 8."""
    values, factors, lanes = values.pointer_to(DOUBLE), factors.pointer_to(DOUBLE), _HADAMARD_LANES
    with code.loop(0, size, lanes) as k:
        vector = (values + k).load(lanes) * (factors + k).load(lanes)
        for bit in 1, 2, 4:
            signs = Value(code, vector.type([-1.0 if lane & bit else 1.0 for lane in range(lanes)]))
            vector = vector * signs + vector.shuffle([lane ^ bit for lane in range(lanes)])
        (values + k).store(vector)
    half = code.variable(code.integer(lanes))
    with code.loop(0, code.call("llvm.cttz.i64", INT, size, Value(code, ir.IntType(1)(0))) - 3):
        span = half[0]
        with code.loop(0, size >> 1, lanes) as k:
            low = values + (k + (k & (0 - span)))
            a, b = low.load(lanes), (low + span).load(lanes)
            low.store(a + b)
            (low + span).store(a - b)
        half[0] = span + span


@functools.cache
def _finder(itemsize: int, lanes: int) -> Callable[..., tuple[int, ...]]:
    forms = (_HEIGHT, False), (1, False), (1, True)
    wanted = request(*((waves, Tile(itemsize, rows, lanes, sparse)) for rows, sparse in forms))
    return lambda dtype: (lanes,) + addresses(wanted)


@by_type
def wave_routines(dtype: Any) -> Callable[..., tuple[int, ...]]:
    """A panel's lanes, and the addresses of `waves`: for many rows, for one, and for sparse."""
    return _finder(itemsize_of(dtype), processor.SHAPE.columns(itemsize_of(dtype)))


HADAMARD = request((hadamard, None))
