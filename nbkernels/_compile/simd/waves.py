"""Generated routines for Fourier features.

`waves` fuses the projection on the frequencies with the cosine and the sine. `hadamard` is the fast
Walsh-Hadamard transform, with which structured features project instead.

Frequencies lie in panels, as the points y of a kernel's tile do: a panel holds `lanes` of them,
coordinate by coordinate. Angles are in turns, not radians.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from nbkernels._compile import processor
from nbkernels._compile.decorators import by_type
from nbkernels._compile.pointers import INT
from nbkernels._compile.simd.assembler import DOUBLE, FLOATS, INT32, Code, Value, Variable, routine
from nbkernels._compile.simd.vector_math import cosine_and_sine
from nbkernels._compile.static import addresses, itemsize_of, request

_TILE_ROWS = 4  # Fewer rows than a kernel's tile, which leaves registers for two polynomials.
# This many stages of the transform stay within one vector, of 8 doubles: a cache line.
_STAGES_IN_VECTOR = 3


class WaveTile(NamedTuple):
    """One compiled form of `waves`: `rows` points at a time, against `lanes` frequencies."""

    itemsize: int
    rows: int
    lanes: int
    sparse: bool


@routine
def waves(
    code: Code,
    tile: WaveTile,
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
    """Write `amplitudes` times the cosines and the sines of `2 pi (xs @ frequencies + phases)`.

    Args:
        code: The routine being written.
        tile: Its settings.
        xs: The points, row by row. For a sparse point, its non-zeros.
        positions: The int32 columns of those non-zeros. Dense points ignore it.
        width: The number of entries in each row of `xs`.
        rows: The number of points.
        panels: The frequencies.
        depth: The number of coordinates of each frequency.
        phases: One for each frequency, padded to whole panels.
        amplitudes: One for each frequency, padded to whole panels.
        cosines: Where to write a row of cosines for each point.
        cosine_count: The number of frequencies.
        sines: Where to write a row of sines for each point.
        sine_count: The number of sines in a row. It is one fewer for an odd number of features.
        stride: The distance between rows, in both outputs.
    """
    real = FLOATS[tile.itemsize]
    lanes = tile.lanes
    xs = xs.pointer_to(real)
    panels = panels.pointer_to(real)
    phases = phases.pointer_to(real)
    amplitudes = amplitudes.pointer_to(real)
    cosines = cosines.pointer_to(real)
    sines = sines.pointer_to(real)
    with code.loop(0, rows, tile.rows) as i, code.loop(0, cosine_count, lanes) as j:
        # A tile that reaches past the last row computes that row again.
        row_indices = [(i + r).minimum(rows - 1) for r in range(tile.rows)]
        angles = code.stack(ir.VectorType(real, lanes), tile.rows)
        sums = [Variable((phases + j).load(lanes)) for _ in row_indices]
        with code.loop(0, width) as k:
            coordinate = positions.pointer_to(INT32)[k].astype(INT) if tile.sparse else k
            frequencies = (panels + (j * depth + coordinate * lanes)).load(lanes)
            for total, index in zip(sums, row_indices, strict=True):
                total.value += frequencies * xs[index * width + k]

        # Through memory, one loop serves every row, and the polynomials are written only once.
        for r, total in enumerate(sums):
            angles[r] = total.value
        with code.loop(0, (rows - i).minimum(tile.rows)) as row:
            cosine, sine = cosine_and_sine(angles[row])
            cosine *= (amplitudes + j).load(lanes)
            sine *= (amplitudes + j).load(lanes)
            start = (i + row) * stride + j
            with code.if_else(sine_count - j >= lanes, likely=True) as (whole, ragged):
                with whole:
                    (cosines + start).store(cosine)
                    (sines + start).store(sine)
                with ragged:
                    (cosines + start).store(cosine, cosine_count - j)
                    (sines + start).store(sine, sine_count - j)


@functools.cache
def _wave_routines_for(itemsize: int, lanes: int) -> Callable[..., tuple[int, ...]]:
    """The body of `wave_routines`. It is cached so that Numba compiles it only once."""
    wanted = request(
        (waves, WaveTile(itemsize, rows=_TILE_ROWS, lanes=lanes, sparse=False)),
        (waves, WaveTile(itemsize, rows=1, lanes=lanes, sparse=False)),
        (waves, WaveTile(itemsize, rows=1, lanes=lanes, sparse=True)),
    )
    return lambda dtype: (lanes,) + addresses(wanted)


@by_type
def wave_routines(dtype: Any) -> Callable[..., tuple[int, ...]]:
    """Return the lanes of a panel, and then three addresses of `waves` for this float type.

    The three take many dense rows, one dense row, and one sparse row.
    """
    itemsize = itemsize_of(dtype)
    return _wave_routines_for(itemsize, processor.SHAPE.columns(itemsize))


@routine
def hadamard(code: Code, _: None, values: Value, factors: Value, size: Value) -> None:
    """Overwrite `values` with `H @ (factors * values)`, where H is the unscaled Hadamard matrix.

    Both vectors are float64. `size` must be a power of two, and at least 8.
    """
    values = values.pointer_to(DOUBLE)
    factors = factors.pointer_to(DOUBLE)
    lanes = 2**_STAGES_IN_VECTOR

    # Each stage replaces pairs (a, b) by (a + b, a - b). At first a pair is two lanes of a vector.
    with code.loop(0, size, lanes) as k:
        vector = (values + k).load(lanes) * (factors + k).load(lanes)
        for stage in range(_STAGES_IN_VECTOR):
            bit = 1 << stage
            signs = code.vector(DOUBLE, [-1.0 if lane & bit else 1.0 for lane in range(lanes)])
            partners = [lane ^ bit for lane in range(lanes)]
            vector = vector * signs + vector.shuffle(partners)
        (values + k).store(vector)

    # In the later stages a pair is two vectors, `span` items apart.
    next_span = Variable(code.integer(lanes))
    stages = size.trailing_zeros(may_be_zero=True)
    with code.loop(0, stages - _STAGES_IN_VECTOR):
        span = next_span.value
        with code.loop(0, size >> 1, lanes) as k:
            # k counts only the a's. Each whole span of them is followed by a span of b's.
            skipped = k & (0 - span)
            first = values + (k + skipped)
            a = first.load(lanes)
            b = (first + span).load(lanes)
            first.store(a + b)
            (first + span).store(a - b)
        next_span.value = span + span


HADAMARD = request((hadamard, None))
