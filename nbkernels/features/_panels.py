"""Frequencies laid out for the vector routine that computes Fourier features.

The routine, `waves` in `_compile/simd/waves.py`, works on `lanes` frequencies at a time. A panel
holds that many, column by column, so that one vector load reads a column of them all: entry k of
frequency j is `panels[j // lanes, k, j % lanes]`. The last panel is padded with zeros.

Angles are in turns, and not radians, so that rounding to an integer reduces them exactly.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import Record, add_in_any_order, address, aligned_bytes, call, jitable, njit
from nbkernels._compile.simd.waves import wave_routines
from nbkernels._inputs import Bytes, Doubles, Floats

_GROUP_BYTES = 1 << 18  # The panels in use stay in the second-level cache.


@dataclass(frozen=True, eq=False)
class Panels(Record):
    """Frequencies, phases and amplitudes in one precision. The methods are for compiled code.

    The arrays are held as bytes, so that both precisions have one Numba type.

    Attributes:
        frequencies: The panels, in turns for each unit of X.
        phases: What is added to each angle of a row that has not been centred.
        centred_phases: What is added to each angle of a row less the centre.
        amplitudes: The factor of each cosine and sine.
        width: The number of columns in a frequency.
        n_features: The number of features. If it is odd, the last frequency has no sine.
        itemsize: The bytes in one number.
        lanes: The number of frequencies in a panel.
        many_rows_routine: The address of the routine for several dense rows.
        one_row_routine: The address of the routine for one dense row.
        sparse_row_routine: The address of the routine for one sparse row.
    """

    frequencies: Bytes
    phases: Bytes
    centred_phases: Bytes
    amplitudes: Bytes
    width: int
    n_features: int
    itemsize: int
    lanes: int
    many_rows_routine: int
    one_row_routine: int
    sparse_row_routine: int

    def write_features(
        self,
        routine: int,
        points: int,
        columns: int,
        n_entries: int,
        n_rows: int,
        phases: int,
        out: int,
    ) -> None:
        """Write a cos(angles) and a sin(angles), for angles = points @ frequencies.T + phases.

        Args:
            routine: One of this record's three routines.
            points: The address of the rows' values.
            columns: The address of a sparse row's column numbers, or 0.
            n_entries: The number of values in each row.
            n_rows: The number of rows.
            phases: The address of a phase for each frequency, padding included.
            out: The address of the `n_rows` x `n_features` result.
        """
        itemsize = self.itemsize
        n_cosines = (self.n_features + 1) // 2
        n_sines = self.n_features // 2
        panel_bytes = max(self.width, 1) * itemsize * self.lanes
        group = max(_GROUP_BYTES // panel_bytes, 1) * self.lanes
        for j in range(0, n_cosines, group):
            offset = j * itemsize
            arguments = (
                points,
                columns,
                n_entries,
                n_rows,
                address(self.frequencies) + offset * self.width,
                self.width,
                phases + offset,
                address(self.amplitudes) + offset,
                out + offset,  # The group's cosines, and their number.
                min(group, n_cosines - j),
                out + n_cosines * itemsize + offset,  # Its sines, and their number.
                min(group, n_sines - j),
                self.n_features,  # The stride between rows of the result.
            )
            call(routine, arguments)

    def angle_slopes(
        self, features: Doubles, weights: Doubles, last_angle: float, out: Doubles
    ) -> None:
        """Write the derivative of `weights @ features` in each angle, for float64 panels.

        A cosine's derivative comes from its sine, and the reverse. An odd last feature has no such
        partner, so its angle must be given.
        """
        n_cosines = (self.n_features + 1) // 2
        n_sines = self.n_features // 2
        for j in range(n_sines):
            sine = n_cosines + j
            out[j] = 2 * math.pi * (weights[sine] * features[j] - weights[j] * features[sine])
        for j in range(n_sines, len(out)):
            out[j] = 0.0
        if n_cosines > n_sines:
            last = n_sines
            factor = 2 * math.pi * weights[last] * self.amplitudes.view(np.float64)[last]
            out[last] = -factor * math.sin(2 * math.pi * last_angle)

    def add_gradient(
        self, centred: Doubles, features: Doubles, weights: Doubles, slopes: Doubles, out: Doubles
    ) -> None:
        """Add the gradient of `weights @ features` in x to `out`, for float64 panels.

        `centred` starts with x - centre. `slopes` is overwritten, and has an entry for each
        frequency, padding included.
        """
        width = self.width
        lanes = self.lanes
        frequencies = self.frequencies.view(np.float64)

        last = (self.n_features - 1) // 2
        last_lane = last % lanes
        last_panel = (last - last_lane) * width
        last_angle = self.centred_phases.view(np.float64)[last]
        for k in range(width):
            last_angle += frequencies[last_panel + k * lanes + last_lane] * centred[k]
        self.angle_slopes(features, weights, last_angle, slopes)

        for k in range(width):  # out += slopes @ frequencies
            total = 0.0
            for first in range(0, len(slopes), lanes):
                column = frequencies[first * width + k * lanes :]
                panel_slopes = slopes[first:]
                for lane in range(lanes):
                    total = add_in_any_order(total, column[lane] * panel_slopes[lane])
            out[k] += total


@njit
def _pack(
    frequencies: Doubles,
    amplitudes: Doubles,
    centre: Doubles,
    is_odd: bool,
    panels: Floats,
    vectors: Floats,
) -> None:
    """Fill `panels`, and the rows of `vectors`: phases, centred phases and amplitudes."""
    lanes = panels.shape[2]
    for j in range(vectors.shape[1]):
        is_padding = j >= len(amplitudes)
        centre_angle = 0.0
        for k in range(len(centre)):
            frequency = 0.0 if is_padding else frequencies[j, k] / (2 * math.pi)
            panels[j // lanes, k, j % lanes] = frequency
            centre_angle += frequency * centre[k]
        amplitude = 0.0 if is_padding else amplitudes[j]
        phase = 0.0
        if is_odd and j == len(amplitudes) - 1:
            # A frequency with one feature gives cos + sin, which is sqrt(2) cos(angle - 1/8 turn).
            # That adds sin(w . (x + y)) to the inner product, and its mean is zero.
            amplitude *= math.sqrt(2)
            phase = -1 / 8
        vectors[0, j] = phase
        vectors[1, j] = centre_angle - np.rint(centre_angle) + phase
        vectors[2, j] = amplitude


@jitable(cache=True)
def pack_panels(
    frequencies: Doubles, amplitudes: Doubles, centre: Doubles, n_features: int, dtype: Any
) -> Panels:
    """Pack frequencies, given as rows in radians, and their amplitudes, in this float type."""
    lanes, many_rows_routine, one_row_routine, sparse_row_routine = wave_routines(dtype)
    itemsize = np.empty(0, dtype).itemsize
    width = len(centre)
    n_panels = (len(amplitudes) + lanes - 1) // lanes
    padded = n_panels * lanes
    panel_bytes = aligned_bytes(padded * width * itemsize)
    vector_bytes = aligned_bytes(3 * padded * itemsize)
    panels = panel_bytes.view(dtype).reshape(n_panels, width, lanes)
    vectors = vector_bytes.view(dtype).reshape(3, padded)
    is_odd = n_features % 2 == 1
    _pack(frequencies, amplitudes, centre, is_odd, panels, vectors)
    vector_rows = vector_bytes.reshape(3, padded * itemsize)
    return Panels(
        panel_bytes,
        vector_rows[0],
        vector_rows[1],
        vector_rows[2],
        width,
        n_features,
        itemsize,
        lanes,
        many_rows_routine,
        one_row_routine,
        sparse_row_routine,
    )
