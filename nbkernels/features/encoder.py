"""`Encoder`: the compiled part of a feature map, which turns rows into features.

A map supplies `encode`, for one row. `feature_matrix.py` asks for a strip of rows at a time,
through `fill`, which a map overrides if it can do better than one row after another.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import Record, borrowed, jitable, keep_alive, njit
from nbkernels._inputs import Doubles, Floats, Rows, column_at

STRIP_ENTRIES = 1 << 16  # A strip of features stays in the second-level cache.
ROW_GROUP = 12  # Strips are whole groups, which register tiles of 4 rows and of 6 both divide.
MOST_ROW_GROUPS = 20  # Taller strips would leave too few of them to share among the threads.


class Encoder(Record):
    """A subclass supplies these fields, and `encode`. Its methods run compiled, on one thread.

    Attributes:
        width: The number of columns in a row of the data.
        count: The number of features.
        scratch: The number of doubles that `encode` needs as working space.
        cost: The rough cost of one feature, in float32 vector operations per lane. It decides
            whether to use threads, and whether storing the features is worth the memory.
    """

    width: int
    count: int
    scratch: int
    cost: float

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        """Write the features of one row to `out`, without allocating. Overwrites `scratch`.

        `columns` and `values` are as from `Rows.entries`, so `columns` is None for a dense row.
        """
        raise TypeError(f"{type(self).__name__} has no features")

    def add_input_gradient(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        """Add the gradient in x of `weights @ features` to `out`.

        `features` and `scratch` must be as `encode` left them for x, and both may be overwritten.
        The default adds nothing, which is right for features that change only by jumps.
        """

    def gradient_scratch_size(self) -> int:
        """Return the number of doubles that `encode` and `add_input_gradient` need together."""
        return self.scratch

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        """Write the features of the rows of X from `start` to `start + len(out)`."""
        scratch = np.empty(self.scratch)
        rows = borrowed(X)
        encoder = borrowed(self)
        for k in range(len(out)):
            columns, values = rows.entries(start + k)
            encoder.encode(columns, values, scratch, out[k])
        keep_alive((self, X))

    def strip_height(self) -> int:
        """Return the number of rows to give to `fill` at a time."""
        n_groups = STRIP_ENTRIES // (ROW_GROUP * self.count)
        return ROW_GROUP * min(max(n_groups, 1), MOST_ROW_GROUPS)

    def uses_blas(self) -> bool:
        """Whether `fill` runs on BLAS's threads, so that strips must be filled one at a time."""
        return False


@njit
def fill_features(encoder: Encoder, X: Rows, start: int, out: Floats) -> None:
    """Call `encoder.fill` in compiled code, for a loop that may itself run in Python."""
    encoder.fill(X, start, out)


@jitable(inline=True)
def write_dense_row(columns: Any, values: Floats, out: Floats) -> None:
    """Write a dense or sparse row into `out`, with zeros wherever it has no entry."""
    if len(values) < len(out):
        for k in range(len(out)):
            out[k] = 0.0
    for k in range(len(values)):
        out[column_at(columns, k)] = values[k]


@dataclass(frozen=True, eq=False)
class IdentityEncoder(Encoder):
    """The encoder for rows that are features already."""

    width: int
    count: int
    scratch: int
    cost: float

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        write_dense_row(columns, values, out)
