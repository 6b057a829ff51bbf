"""The encoder of Fourier features from a matrix of frequencies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import by_type, jit, shared
from nbkernels._compile.pointers import address, aligned_bytes, call, keep_alive
from nbkernels._compile.records import Record, is_a
from nbkernels._compile.waves import wave_routines
from nbkernels._inputs.arrays import Bytes, Doubles, Floats
from nbkernels._inputs.rows import DenseRows, Rows, SparseRows
from nbkernels.operators.encoder import Encoder

_GROUP_BYTES = 1 << 18  # The panels in use stay in the second-level cache.
WAVE_COST = 14.0


@dataclass(frozen=True, eq=False)
class Panels(Record):
    """Frequencies in turns, packed in one precision. The vectors are padded to whole panels."""

    frequencies: Bytes
    phases: Bytes
    centred_phases: Bytes  # With the centre's projection, less whole turns.
    amplitudes: Bytes
    depth: int
    count: int  # Of features.
    itemsize: int
    lanes: int
    many_rows: int
    one_row: int
    sparse_row: int

    def run(
        self, routine: int, xs: int, positions: int, width: int, rows: int, phases: int, out: int
    ) -> None:
        """Write the features of rows at the address `xs` to the address `out`."""
        size, cosines, sines = self.itemsize, (self.count + 1) // 2, self.count // 2
        group = max(_GROUP_BYTES // (max(self.depth, 1) * size * self.lanes), 1) * self.lanes
        for j in range(0, cosines, group):
            panels = address(self.frequencies) + j * self.depth * size, self.depth
            vectors = phases + j * size, address(self.amplitudes) + j * size
            first = out + j * size, min(group, cosines - j)
            second = out + (cosines + j) * size, min(group, sines - j), self.count
            call(routine, (xs, positions, width, rows) + panels + vectors + first + second)

    def turn_slopes(self, features: Doubles, weights: Doubles, last: float, out: Doubles) -> None:
        """The derivative of `weights @ features` for each angle in turns. `last` is the last."""
        cosines, sines = (self.count + 1) // 2, self.count // 2
        for j in range(sines):
            slope = weights[cosines + j] * features[j] - weights[j] * features[cosines + j]
            out[j] = 2 * math.pi * slope
        for j in range(sines, len(out)):
            out[j] = 0.0
        if cosines > sines:
            size = 2 * math.pi * weights[sines] * self.amplitudes.view(np.float64)[sines]
            out[sines] = -size * math.sin(2 * math.pi * last)


@jit
def _pack(
    frequencies: Doubles,
    amplitudes: Doubles,
    centre: Doubles,
    odd: bool,
    panels: Floats,
    vectors: Floats,
) -> None:
    lanes = panels.shape[2]
    for j in range(vectors.shape[1]):
        known, turns = j < len(amplitudes), 0.0
        for k in range(len(centre)):
            frequency = frequencies[j, k] / (2 * math.pi) if known else 0.0
            panels[j // lanes, k, j % lanes], turns = frequency, turns + frequency * centre[k]
        # A frequency with one feature gives cos + sin, whose extra term has a mean of zero.
        alone = odd and j == len(amplitudes) - 1
        vectors[0, j] = -0.125 * alone
        vectors[1, j] = turns - np.rint(turns) - 0.125 * alone
        vectors[2, j] = amplitudes[j] * (math.sqrt(2) if alone else 1.0) if known else 0.0


@shared
def panels_of(
    frequencies: Doubles, amplitudes: Doubles, centre: Doubles, count: int, dtype: Any
) -> Panels:
    """Pack a row of frequencies, and an amplitude, for each pair of `count` features."""
    lanes, many_rows, one_row, sparse_row = wave_routines(dtype)
    size, depth = np.empty(0, dtype).itemsize, len(centre)
    padded = -(-len(amplitudes) // lanes) * lanes
    packed, vectors = aligned_bytes(padded * depth * size), aligned_bytes(3 * padded * size)
    panels = packed.view(dtype).reshape(padded // lanes, depth, lanes)
    _pack(
        frequencies,
        amplitudes,
        centre,
        count % 2 == 1,
        panels,
        vectors.view(dtype).reshape(3, padded),
    )
    parts = vectors.reshape(3, padded * size)
    return Panels(
        packed,
        parts[0],
        parts[1],
        parts[2],
        depth,
        count,
        size,
        lanes,
        many_rows,
        one_row,
        sparse_row,
    )


@dataclass(frozen=True, eq=False)
class Waves(Encoder):
    """Dense rows are projected less a centre, so that float32 resolves their angles."""

    width: int
    count: int
    scratch: int
    cost: float
    centre: Doubles
    single: Panels
    double: Panels

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Doubles) -> None:
        panels, centre = self.double, self.centre
        for k in range(len(values)):
            scratch[k] = values[k] - centre[k]
        phases = address(panels.centred_phases)
        panels.run(panels.one_row, address(scratch), 0, len(values), 1, phases, address(out))

    def pull_scratch(self) -> int:
        return self.scratch + len(self.double.phases) // 8

    def pull_back(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        panels, d, lanes = self.double, self.width, self.double.lanes
        frequencies, j = panels.frequencies.view(np.float64), (self.count - 1) // 2
        last, slopes = panels.centred_phases.view(np.float64)[j], scratch[d : self.pull_scratch()]
        for k in range(d):
            last += frequencies[(j - j % lanes) * d + k * lanes + j % lanes] * scratch[k]
        panels.turn_slopes(features, weights, last, slopes)
        for k in range(d):
            total = 0.0
            for first in range(0, len(slopes), lanes):
                row, part = frequencies[first * d + k * lanes :], slopes[first:]
                for lane in range(lanes):
                    total = add_in_any_order(total, row[lane] * part[lane])
            out[k] += total

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        _fill(X, self.single if out.itemsize == 4 else self.double, self.centre, start, out)

    def height(self) -> int:
        return 48 if self.width > 32 else 12 * min(max(5000 // self.count, 1), 20)


def _fill_dense(X: DenseRows, panels: Panels, centre: Doubles, start: int, out: Floats) -> None:
    points, values = np.empty((len(out), X.width), out.dtype), X.values[start:]
    for i in range(len(points)):
        for k in range(len(centre)):
            points[i, k] = values[i, k] - centre[k]
    phases = address(panels.centred_phases)
    panels.run(panels.many_rows, address(points), 0, X.width, len(out), phases, address(out))
    keep_alive(points)


def _fill_sparse(X: SparseRows, panels: Panels, centre: Doubles, start: int, out: Floats) -> None:
    for i in range(len(out)):
        columns, values = X.entries(start + i)
        point = values.astype(out.dtype)
        panels.run(
            panels.sparse_row,
            address(point),
            address(columns),
            len(point),
            1,
            address(panels.phases),
            address(out[i]),
        )
        keep_alive(point)


@by_type
def _fill(X: Any, *_: Any) -> Callable[..., None]:
    return _fill_dense if is_a(X, DenseRows) else _fill_sparse


@shared
def waves(frequencies: Doubles, amplitudes: Doubles, centre: Doubles, count: int) -> Waves:
    """The encoder, if its parts fit together."""
    if frequencies.shape != (len(amplitudes), len(centre)) or (count + 1) // 2 != len(amplitudes):
        raise InputError("frequencies needs a row for each amplitude, and a column for each of X's")
    single = panels_of(frequencies, amplitudes, centre, count, np.float32)
    double = panels_of(frequencies, amplitudes, centre, count, np.float64)
    return Waves(
        len(centre), count, len(centre), WAVE_COST + len(centre) / 2, centre, single, double
    )
