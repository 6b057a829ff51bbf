"""Random rotations in d log d operations, and the encoders built on them.

A block is H D3 H D2 H D1, where H is Hadamard's matrix and each D holds random signs (Yu and
others, 2016). Its rows are orthogonal, and close to uniformly random directions.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.pointers import address, call
from nbkernels._compile.records import Record
from nbkernels._compile.static import addresses
from nbkernels._compile.waves import HADAMARD
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels.features._waves import WAVE_COST, Panels, panels_of
from nbkernels.operators.encoder import Encoder, spread_out

_LEAST_BLOCK = 64  # A smaller block has too few distinct rows to pass for random.


def block_size(width: int) -> int:
    """The power of two that rows of this width are padded to."""
    return max(1 << (width - 1).bit_length(), _LEAST_BLOCK)


@dataclass(frozen=True, eq=False)
class Rotations(Record):
    """Block b gives the next `counts[b]` outputs, each then multiplied by its entry of `lengths`.

    `diagonals` is blocks x 3 x size. Each carries 1 / sqrt(size), and the first any column scales.
    """

    diagonals: Doubles
    counts: Integers
    lengths: Doubles

    def apply(
        self, hadamard: int, columns: Any, values: Floats, work: Doubles, out: Floats
    ) -> None:
        """Write a row's projections. `work` has room for a block. For compiled code."""
        diagonals, size, done = self.diagonals, self.diagonals.shape[2], 0
        for b, count in enumerate(self.counts):
            spread_out(columns, values, work[:size])
            for step in range(3):
                call(hadamard, (work, address(diagonals) + 8 * size * (3 * b + step), size))
            lengths, target = self.lengths[done:], out[done:]
            for k in range(count):
                target[k] = lengths[k] * work[k]
            done += count

    def add_transposed(self, hadamard: int, weights: Doubles, work: Doubles, out: Doubles) -> None:
        """Add the transpose of `apply` times the weights. `work` has room for two blocks."""
        diagonals, size, done = self.diagonals, self.diagonals.shape[2], 0
        ones = work[size : 2 * size]
        for b, count in enumerate(self.counts):
            for k in range(size):
                work[k] = self.lengths[done + k] * weights[done + k] if k < count else 0.0
                ones[k] = 1.0
            call(hadamard, (work, ones, size))
            for step in 2, 1:
                call(hadamard, (work, diagonals[b, step], size))
            for k in range(len(out)):
                out[k] += diagonals[b, 0, k] * work[k]
            done += count


def draw_rotations(generator: np.random.Generator, scales: Doubles, lengths: Doubles) -> Rotations:
    """Orthogonal directions of these lengths, for rows whose columns are first scaled."""
    size = block_size(len(scales))
    counts = np.diff(np.r_[np.arange(0, len(lengths), size), len(lengths)])
    diagonals = generator.choice([-1.0, 1.0], (len(counts), 3, size)) / math.sqrt(size)
    diagonals[:, 0, : len(scales)] *= scales
    return Rotations(diagonals, counts, lengths)


def _checked_cost(rotations: Rotations, width: int, outputs: int) -> float:
    blocks, rounds, size = rotations.diagonals.shape
    counts = rotations.counts
    fits = (rounds, size, len(counts)) == (3, block_size(width), blocks)
    if not (
        fits
        and ((counts >= 0) & (counts <= size)).all()
        and counts.sum() == len(rotations.lengths) == outputs
    ):
        raise InputError("the parts of this Hadamard map do not fit together")
    return float(12 * blocks * size * math.log2(size) / outputs)


@dataclass(frozen=True, eq=False)
class Rotated(Encoder):
    """The projections themselves."""

    width: int
    count: int
    scratch: int
    cost: float
    rotations: Rotations
    hadamard: int

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        self.rotations.apply(self.hadamard, columns, values, scratch, out)

    def pull_scratch(self) -> int:
        return 2 * self.scratch

    def pull_back(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        self.rotations.add_transposed(self.hadamard, weights, scratch, out)


def rotated(rotations: Rotations, width: int, count: int) -> Rotated:
    """The encoder of a projection."""
    cost = _checked_cost(rotations, width, count)
    return Rotated(width, count, block_size(width), cost, rotations, addresses(HADAMARD)[0])


@dataclass(frozen=True, eq=False)
class RotatedWaves(Encoder):
    """Cosines and sines of the projections. They stand as the phases of panels with no depth."""

    width: int
    count: int
    scratch: int
    cost: float
    rotations: Rotations
    hadamard: int
    panels: Panels

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        panels, phases = self.panels, self.panels.phases.view(np.float64)
        turns, rest = scratch[: len(phases)], scratch[len(phases) :]
        self.rotations.apply(self.hadamard, columns, values, rest, turns)
        for j in range(len(turns)):
            turns[j] = turns[j] / (2 * math.pi) + phases[j] if 2 * j < len(out) else 0.0
        panels.run(panels.one_row, 0, 0, 0, 1, address(turns), address(rest))
        for j in range(len(out)):
            out[j] = rest[j]

    def pull_scratch(self) -> int:
        return 2 * self.scratch

    def pull_back(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        pairs = (self.count + 1) // 2
        slopes = scratch[:pairs]
        self.panels.turn_slopes(features, weights, slopes[-1], slopes)
        for j in range(pairs):
            slopes[j] /= 2 * math.pi
        self.rotations.add_transposed(self.hadamard, slopes, scratch[pairs:], out)


def rotated_waves(
    rotations: Rotations, amplitudes: Doubles, width: int, count: int
) -> RotatedWaves:
    """The encoder of `count` Fourier features."""
    cost = _checked_cost(rotations, width, (count + 1) // 2) / 2 + 2 * WAVE_COST
    if len(amplitudes) != len(rotations.lengths):
        raise InputError("amplitudes needs an entry for each frequency")
    panels = panels_of(np.empty((len(amplitudes), 0)), amplitudes, np.empty(0), count, np.float64)
    scratch = len(panels.phases) // 8 + max(block_size(width), count)
    return RotatedWaves(width, count, scratch, cost, rotations, addresses(HADAMARD)[0], panels)
