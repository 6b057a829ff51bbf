"""`Encoder`: what turns rows into features, a strip at a time, and the two that need no map."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import KernelInputError
from nbkernels._compile.options import inlined, jit, jitable
from nbkernels._compile.pointers import address, keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Floats
from nbkernels._inputs.rows import Rows, column_at
from nbkernels.kernels.base import Kernel
from nbkernels.operators._blocks import Blocks, column_blocks, program_for

_STRIP_ENTRIES = 1 << 16  # A strip of features stays in the second-level cache.


class Encoder(Record):
    """A subclass supplies these fields, and `encode`. Its methods run compiled, on one thread."""

    width: int  # Of the data.
    count: int  # Of features.
    scratch: int  # Doubles that `encode` needs.
    cost: float  # Of one feature, in float32 vector operations per lane.

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        """Write the features of one row, given as by `entries`. It allocates nothing."""
        raise TypeError(f"{type(self).__name__} has no features")

    def pull_back(
        self, x: Doubles, features: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
    ) -> None:
        """Add the gradient of `weights @ features` to `out`, right after `encode` has made them.

        It may overwrite the features. Those that change only by jumps need not define it.
        """

    def pull_scratch(self) -> int:
        """Doubles that `encode` and `pull_back` need together."""
        return self.scratch

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        """Write the features of as many rows, from `start`, as `out` has."""
        scratch, rows, encoder = np.empty(self.scratch), borrowed(X), borrowed(self)
        for k in range(len(out)):
            columns, values = rows.entries(start + k)
            encoder.encode(columns, values, scratch, out[k])
        keep_alive((self, X))

    def height(self) -> int:
        """The rows of a strip."""
        return 12 * min(max(_STRIP_ENTRIES // (12 * self.count), 1), 20)

    def uses_blas(self) -> bool:
        """Whether `fill` brings BLAS's threads, so that strips must take turns."""
        return False


@jit
def fill_features(encoder: Encoder, X: Rows, start: int, out: Floats) -> None:
    """`Encoder.fill`, for a loop that may run in Python."""
    encoder.fill(X, start, out)


@jitable
@inlined
def spread_out(columns: Any, values: Floats, out: Floats) -> None:
    """Write a row's entries into a dense vector."""
    for k in range(len(out) if len(values) < len(out) else 0):
        out[k] = 0.0
    for k in range(len(values)):
        out[column_at(columns, k)] = values[k]


@dataclass(frozen=True, eq=False)
class Unchanged(Encoder):
    """Rows that are features already."""

    width: int
    count: int
    scratch: int
    cost: float

    def encode(self, columns: Any, values: Floats, scratch: Doubles, out: Floats) -> None:
        spread_out(columns, values, out)


@dataclass(frozen=True, eq=False)
class KernelColumns(Encoder):
    """The kernel's values against some centres, in either precision. It has only `fill`."""

    width: int
    count: int
    scratch: int
    cost: float
    single: Blocks
    double: Blocks

    def fill(self, X: Rows, start: int, out: Floats) -> None:
        centres = self.single if out.itemsize == 4 else self.double
        blocks = centres.with_rows(X, start, start + len(out), "X", False)
        workspace, group, count = blocks.workspace(), blocks.group(), self.count
        for j in range(0, count, group):
            columns, place = min(group, count - j), address(out) + j * out.itemsize
            blocks.select(workspace, j, columns)
            fault = blocks.fill(workspace, 0, len(out), j, columns, place, count)
            if fault:
                raise KernelInputError("X", fault, False)

    def height(self) -> int:
        least = 24 if self.double.least_height() < 1000 else 384  # Sparse panels take long to set.
        return max(12 * min(_STRIP_ENTRIES // (12 * self.count), 20), least)


@jitable
def kernel_columns(kernel: Kernel, centers: Rows, parallel: bool) -> KernelColumns:
    """The encoder for these centres."""
    single = column_blocks(program_for(kernel, centers, np.float32), centers, "centers", parallel)
    double = column_blocks(program_for(kernel, centers, np.float64), centers, "centers", parallel)
    return KernelColumns(centers.width, centers.count, 0, single.cost(), single, double)
