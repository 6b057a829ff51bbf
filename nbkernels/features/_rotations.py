"""Random rotations in d log d operations, for kitchen sinks and Johnson-Lindenstrauss projections.

A block is H D3 H D2 H D1, where H is the normalised Hadamard matrix and each D is a diagonal matrix
of random signs (Yu and others, 2016). Its rows are orthogonal, and close to uniformly random
directions. More outputs than a block has come from further, independent blocks.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import InputError, Record, address, call
from nbkernels._inputs import Doubles, Floats, Integers
from nbkernels.features.encoder import write_dense_row

_ROUNDS = 3  # Each flips signs and transforms. Fewer would be faster, and less uniform.
_LEAST_BLOCK = 64  # A smaller block has too few distinct rows to pass for random.
_STAGE_COST = 4  # Of one entry in one of a transform's stages, in the units of `Encoder.cost`.


def block_size(width: int) -> int:
    """Return the power of two to which rows of this width are padded."""
    return max(1 << (width - 1).bit_length(), _LEAST_BLOCK)


@dataclass(frozen=True, eq=False)
class Rotations(Record):
    """A matrix whose rows are orthogonal within each block, and which is never stored.

    The methods are for compiled code. Their `hadamard` is the address of the routine that replaces
    a vector v by H (factors * v), where H is the Hadamard matrix with entries of +-1.

    Attributes:
        diagonals: The D of each block and round, as an array of blocks x 3 x block size. Each
            carries H's factor 1 / sqrt(size), and the first of a block any scales of the columns.
        counts: How many outputs each block gives: the first so many of its rows.
        lengths: The factor of each output.
    """

    diagonals: Doubles
    counts: Integers
    lengths: Doubles

    def apply(
        self, hadamard: int, columns: Any, values: Floats, work: Doubles, out: Floats
    ) -> None:
        """Write the matrix times one row to `out`. Overwrites a block's length of `work`."""
        diagonals = self.diagonals
        size = diagonals.shape[2]
        first = 0
        for block, count in enumerate(self.counts):
            write_dense_row(columns, values, work[:size])
            for step in range(_ROUNDS):
                diagonal = address(diagonals) + 8 * size * (_ROUNDS * block + step)
                call(hadamard, (work, diagonal, size))
            lengths = self.lengths[first:]
            outputs = out[first:]
            for k in range(count):
                outputs[k] = lengths[k] * work[k]
            first += count

    def add_transposed(self, hadamard: int, weights: Doubles, work: Doubles, out: Doubles) -> None:
        """Add the transpose times `weights` to `out`. Overwrites two blocks' length of `work`."""
        diagonals = self.diagonals
        size = diagonals.shape[2]
        ones = work[size : 2 * size]
        first = 0
        for block, count in enumerate(self.counts):
            for k in range(size):
                work[k] = self.lengths[first + k] * weights[first + k] if k < count else 0.0
                ones[k] = 1.0
            # H is symmetric, so a block's transpose is D1 (H D2) (H D3) H.
            call(hadamard, (work, ones, size))
            for step in 2, 1:
                call(hadamard, (work, diagonals[block, step], size))
            for k in range(len(out)):
                out[k] += diagonals[block, 0, k] * work[k]
            first += count


def draw_rotations(generator: np.random.Generator, scales: Doubles, lengths: Doubles) -> Rotations:
    """Draw directions of these lengths, for rows that are first multiplied by `scales`."""
    size = block_size(len(scales))
    starts = np.arange(0, len(lengths), size)
    counts = np.minimum(size, len(lengths) - starts)
    diagonals = generator.choice([-1.0, 1.0], (len(counts), _ROUNDS, size)) / math.sqrt(size)
    diagonals[:, 0, : len(scales)] *= scales
    return Rotations(diagonals, counts, lengths)


def check_rotations(rotations: Rotations, width: int, n_outputs: int) -> None:
    """Refuse rotations whose shapes would take compiled code out of bounds."""
    counts = rotations.counts
    size = block_size(width)
    has_shape = rotations.diagonals.shape == (len(counts), _ROUNDS, size)
    fits_blocks = ((counts >= 0) & (counts <= size)).all()
    has_outputs = counts.sum() == len(rotations.lengths) == n_outputs
    if not (has_shape and fits_blocks and has_outputs):
        raise InputError("the parts of this Hadamard map do not fit together")


def rotation_cost(rotations: Rotations) -> float:
    """Estimate the cost of one output, in the units of `Encoder.cost`."""
    entries = rotations.diagonals.size
    n_stages = math.log2(rotations.diagonals.shape[2])
    return _STAGE_COST * entries * n_stages / len(rotations.lengths)
