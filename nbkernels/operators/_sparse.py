"""Blocks of a Gram matrix whose columns are sparse points. The methods are `DenseBlocks`'s.

Features stay sparse. A thread scatters one panel of columns at a time, and streams rows past it.
Entries that the tile leaves in doubt are computed again from the original rows.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile.faults import FAULT_KINDS, KernelInputError
from nbkernels._compile.formula.routines import Program
from nbkernels._compile.formula.sparse_tile import PANEL_BYTES
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.pointers import (
    address,
    aligned_bytes,
    call,
    read_real,
    stack_doubles,
    write_real,
)
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Bytes, Doubles, Integers
from nbkernels._inputs.rows import Rows
from nbkernels.operators._dense import measure


@dataclass(frozen=True, eq=False)
class SparsePoints(Record):
    """The features of some rows. Feature f of point i starts at entry `ends[i * features + f]`."""

    source: Rows
    chosen: Integers
    ends: Integers
    positions: Integers
    values: Bytes


class _Workspace(NamedTuple):
    lines: NDArray[np.int32]  # For each feature position, its line of the panel, or 0.
    in_use: Integers  # For each line, its position; the first entry counts the lines.
    panel: Bytes
    x: Doubles
    y: Doubles
    support: Integers


@jit
def _features(
    program: Program, starts: Integers, rows: Rows, chosen: Integers
) -> tuple[int, Integers, Integers, Bytes]:
    row, support = np.zeros(rows.width), np.empty(rows.width, np.int64)
    ends = np.zeros(len(chosen) * program.feature_count + 1, np.int64)
    positions, values, used = np.empty(0, np.int64), np.empty(0, np.uint8), 0
    for point, i in enumerate(chosen):
        if used + starts[-1] > len(positions):
            room = 2 * used + starts[-1]
            positions = _resized(positions, used, room)
            values = _resized(values, used * program.itemsize, room * program.itemsize)
        rows.load(i, row)
        given = program.constants, row, rows.width, support, rows.support(i, support, 0), starts
        fault = call(
            program.prepare, given + (ends[point * program.feature_count :], positions, values)
        )
        rows.unload(i, row)
        if fault:
            return i * FAULT_KINDS + fault, ends, positions, values
        used = ends[(point + 1) * program.feature_count]
    return 0, ends, positions[:used], values[: used * program.itemsize]


@jitable
def _resized(array: NDArray[Any], used: int, size: int) -> NDArray[Any]:
    larger = np.empty(size, array.dtype)
    for k in range(used):
        larger[k] = array[k]
    return larger


@shared
def _prepare(
    program: Program, starts: Integers, rows: Rows, chosen: Integers, name: str
) -> SparsePoints:
    fault, ends, positions, values = _features(program, starts, rows, chosen)
    if fault:
        raise KernelInputError(name, fault, True)
    return SparsePoints(rows, chosen, ends, positions, values)


@jit
def _taken(program: Program, points: SparsePoints, chosen: Integers) -> SparsePoints:
    """A copy of some of the points."""
    old, features, words = points.ends, program.feature_count, program.itemsize // 4
    ends = np.zeros(len(chosen) * features + 1, np.int64)
    for point, i in enumerate(chosen):
        for f in range(features):
            length = old[i * features + f + 1] - old[i * features + f]
            ends[point * features + f + 1] = ends[point * features + f] + length
    positions, values = np.empty(ends[-1], np.int64), np.empty(ends[-1] * words, np.uint32)
    old_positions, old_values = points.positions, points.values.view(np.uint32)
    for point, i in enumerate(chosen):
        source, target = old[i * features], ends[point * features]
        for k in range(ends[(point + 1) * features] - target):
            positions[target + k] = old_positions[source + k]
        for k in range(words * (ends[(point + 1) * features] - target)):
            values[words * target + k] = old_values[words * source + k]
    rows = points.chosen[chosen]
    return SparsePoints(points.source, rows, ends, positions, values.view(np.uint8))


@jitable
def sparse_value(
    program: Program, x: Doubles, Y: Rows, j: int, y: Doubles, support: Integers, found: int
) -> tuple[int, float]:
    """A fault and k(x, Y[j]), given x's `found` columns in `support`, and zeros in `y`."""
    total = found
    for entry in range(found, Y.support(j, support, found)):
        if x[support[entry]] == 0:
            support[total] = support[entry]
            total += 1
    Y.load(j, y)
    out = stack_doubles(1)
    fault = call(program.value, (program.constants, x, y, Y.width, support, total, out))
    Y.unload(j, y)
    return fault, out[0]


@dataclass(frozen=True, eq=False)
class SparseBlocks(Record):
    """K(X, Y), from which any block can be computed."""

    code: Program
    starts: Integers
    left: SparsePoints
    right: SparsePoints
    n_rows: int
    n_columns: int

    def program(self) -> Program:
        return self.code

    def width(self) -> int:
        return self.right.source.width

    def cost(self) -> float:
        entries = self.right.source.entries_per_row()
        return self.code.fixed_cost + 2 * self.code.coordinate_cost * entries

    def group(self) -> int:
        return self.code.lanes

    def least_height(self) -> int:
        return 1024

    def row_bytes(self) -> int:
        return 16 * len(self.right.positions) // max(self.n_columns, 1)

    def point_doubles(self) -> int:
        return 4 * self.width() + 1

    def with_rows(
        self, X: Rows, start: int, stop: int, name: str, parallel: bool
    ) -> "SparseBlocks":
        return self.with_chosen(X, np.arange(start, stop), name, parallel)

    def with_chosen(self, X: Rows, chosen: Integers, name: str, parallel: bool) -> "SparseBlocks":
        left = _prepare(self.code, self.starts, X, chosen, name)
        return SparseBlocks(self.code, self.starts, left, self.right, len(chosen), self.n_columns)

    def take(self, chosen: Integers, square: bool) -> "SparseBlocks":
        left = _taken(self.code, self.left, chosen)
        right = left if square else self.right
        return SparseBlocks(self.code, self.starts, left, right, len(chosen), len(right.chosen))

    def against(self, chosen: Integers) -> "SparseBlocks":
        right = self.take(chosen, True).right
        return SparseBlocks(self.code, self.starts, self.left, right, self.n_rows, len(chosen))

    def columns(self, start: int, stop: int) -> "SparseBlocks":
        whole, features = self.right, self.code.feature_count
        chosen, ends = whole.chosen[start:stop], whole.ends[start * features : stop * features + 1]
        right = SparsePoints(whole.source, chosen, ends, whole.positions, whole.values)
        return SparseBlocks(self.code, self.starts, self.left, right, self.n_rows, stop - start)

    def workspace(self) -> Any:
        ends, step, most = self.right.ends, max(self.code.lanes * self.code.feature_count, 1), 0
        for first in range(0, len(ends), step):
            most = max(most, ends[min(first + step, len(ends) - 1)] - ends[first])
        lines, width = min(most, self.starts[-1]) + 1, self.width()
        panel = aligned_bytes(lines * PANEL_BYTES)
        panel[:PANEL_BYTES] = 0
        rows = np.zeros(width), np.zeros(width), np.empty(2 * width, np.int64)
        return _Workspace(
            np.zeros(self.starts[-1], np.int32), np.zeros(lines, np.int64), panel, *rows
        )

    def select(self, workspace: _Workspace, j: int, columns: int) -> None:
        lines, in_use, panel = workspace[:3]
        points, features, size = self.right, self.code.feature_count, self.code.itemsize
        for line in range(1, in_use[0] + 1):
            lines[in_use[line]] = 0
        in_use[0] = 0
        for lane in range(self.code.lanes):
            first = (j + min(lane, columns - 1)) * features  # Spare lanes repeat a point.
            for f in range(features):
                for entry in range(points.ends[first + f], points.ends[first + f + 1]):
                    position = self.starts[f] + points.positions[entry]
                    if lines[position] == 0:
                        in_use[0] += 1
                        lines[position], in_use[in_use[0]] = in_use[0], position
                        panel[in_use[0] * PANEL_BYTES :][:PANEL_BYTES] = 0
                    place = address(panel) + lines[position] * PANEL_BYTES + lane * size
                    write_real(place, size, read_real(address(points.values) + entry * size, size))

    def fill(
        self, workspace: _Workspace, i: int, rows: int, j: int, columns: int, out: int, stride: int
    ) -> int:
        code, left, step, done = self.code, self.left, stride * self.code.itemsize, 0
        while done < rows:
            ends = address(left.ends) + 8 * (i + done) * code.feature_count
            points = ends, left.positions, left.values, rows - done
            block = workspace.lines, workspace.panel, columns, out + done * step, stride
            written = call(code.fill, (code.constants, self.starts) + points + block)
            if written == 0:
                break
            done += written
            fault = self.repair(workspace, i + done - 1, j, columns, out + (done - 1) * step)
            if fault:
                return fault
        return 0

    def repair(self, workspace: _Workspace, i: int, j: int, columns: int, out: int) -> int:
        """Compute again, from the original rows, each NaN in one row of a block."""
        x, y, support = workspace[3:]
        X, Y, size = self.left.source, self.right.source, self.code.itemsize
        found, fault = -1, 0
        for lane in range(columns):
            if not fault and np.isnan(read_real(out + lane * size, size)):
                if found < 0:
                    X.load(self.left.chosen[i], x)
                    found = X.support(self.left.chosen[i], support, 0)
                fault, value = sparse_value(
                    self.code, x, Y, self.right.chosen[j + lane], y, support, found
                )
                write_real(out + lane * size, size, value)
        X.unload(self.left.chosen[i], x)
        return fault


@shared
def sparse_blocks(program: Program, Y: Rows, name: str, parallel: bool) -> SparseBlocks:
    """Blocks with Y as their columns, and no rows yet."""
    starts = np.zeros(program.feature_count + 1, np.int64)
    fault = measure(program, Y, starts) if Y.count else 0
    if fault:
        raise KernelInputError(name, fault, False)
    right = _prepare(program, starts, Y, np.arange(Y.count), name)
    return SparseBlocks(program, starts, right, right, 0, Y.count)
