"""Blocks of a Gram matrix whose columns are dense points.

Points are turned once into the features that the kernel's tile reads. Features are held as bytes,
whatever their float type, so that this code compiles once for both.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.arithmetic import add_in_any_order
from nbkernels._compile.faults import FAULT_KINDS, KernelInputError
from nbkernels._compile.formula.routines import Program
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.pointers import address, aligned_bytes, call, keep_alive, read_real
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record
from nbkernels._compile.slices import run_in_slices
from nbkernels._compile.threads import Queue, worker
from nbkernels._inputs.arrays import Bytes, Doubles, Integers
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.rows import Rows

_CENTRE_SAMPLE = 128
_FAR = 3.0  # Mean deviations from the mean. One sentinel must not pull the centre off the data.
_ROWS_PER_TASK = 256  # A multiple of every panel's width.
_THREADED_BYTES = 1 << 19
_GROUP_BYTES = 1 << 18  # The panels in use stay in the second-level cache,
_GROUP_ROW_BYTES = 2048  # and a strip of their kernel values in the first.


@dataclass(frozen=True, eq=False)
class Layout(Record):
    """Where each feature lies among a point's features, and the centre that distances use."""

    program: Program
    starts: Integers
    centre: Doubles
    width: int  # Of the data.
    point_bytes: int

    def prepare_one(self, row: Doubles, target: int) -> int:
        """Write a point's features at the address `target`. Returns a fault, or 0."""
        arguments = self.program.constants, row, self.width, self.starts, self.centre, target
        return call(self.program.prepare, arguments)

    def pack(self, points: int, count: int, panel: int) -> None:
        """Turn the features of `count` points, at one address, into a panel at another."""
        program = self.program
        length = self.point_bytes // program.itemsize
        call(program.blocks.transpose, (points, length, count, length, panel, program.lanes))
        for lane in range(count, program.lanes):  # Spare lanes repeat a point, so they stay finite.
            target = panel + lane * program.itemsize
            call(program.blocks.transpose, (points, length, 1, length, target, program.lanes))


@worker
def _prepare_tasks(
    queue: Queue, counted: Layout, source: Rows, chosen: Integers, packed: bool, out: Bytes
) -> int:
    layout, rows = borrowed(counted), borrowed(source)
    lanes, size = layout.program.lanes, layout.point_bytes
    row, staging = np.zeros(rows.width), np.empty(lanes * size, np.uint8)
    for task in queue:
        stop = min((task + 1) * _ROWS_PER_TASK, len(chosen))
        for first in range(task * _ROWS_PER_TASK, stop, lanes):
            count, place = min(lanes, stop - first), address(out) + first * size
            points = address(staging) if packed else place
            for lane in range(count):
                i = chosen[first + lane]
                rows.load(i, row)
                fault = layout.prepare_one(row, points + lane * size)
                rows.unload(i, row)
                if fault:
                    return i * FAULT_KINDS + fault
            if packed:
                layout.pack(points, count, place)
    keep_alive((counted, source, staging))
    return 0


@shared
def _prepare(
    layout: Layout, rows: Rows, chosen: Integers, name: str, packed: bool, parallel: bool
) -> Bytes:
    """The features of the chosen rows: one after another, or `packed` in panels."""
    size = (len(chosen) + layout.program.lanes * packed) * layout.point_bytes
    require_memory(size, "Preparing the points", "Use fewer rows at a time.")
    out, parallel = aligned_bytes(size), parallel and size > _THREADED_BYTES
    tasks, job = -(-len(chosen) // _ROWS_PER_TASK), (layout, rows, chosen, packed, out)
    fault = run_in_slices(_prepare_tasks, tasks, 64, job, parallel)
    if fault:
        raise KernelInputError(name, fault, True)
    return out


@jit
def measure(program: Program, rows: Rows, starts: Integers) -> int:
    """Fill in where each feature starts, from the first row. Returns a fault, or 0."""
    row = np.zeros(rows.width)
    rows.load(0, row)
    return call(program.measure, (program.constants, row, rows.width, starts))


@jit
def _typical(features: Bytes, count: int, itemsize: int, centre: Doubles) -> None:
    """Write each feature's mean over the points, leaving out any that lie far from the rest."""
    values = np.empty(count)
    for k in range(len(centre)):
        mean = 0.0
        for i in range(count):
            value = read_real(address(features) + (i * len(centre) + k) * itemsize, itemsize)
            values[i] = value if np.isfinite(value) else 0.0
            mean = add_in_any_order(mean, values[i] * (1 / count))
        deviation = 0.0
        for i in range(count):
            deviation = add_in_any_order(deviation, abs(values[i] - mean) * (1 / count))
        total = 0.0
        kept = 0
        for i in range(count):
            is_near = abs(values[i] - mean) <= _FAR * deviation
            total = add_in_any_order(total, values[i] * (1 / count) if is_near else 0.0)
            kept += is_near
        centre[k] = total * (count / kept) if kept else mean


@jitable
def _layout(program: Program, rows: Rows, name: str) -> Layout:
    starts = np.zeros(program.feature_count + 1, np.int64)
    fault = measure(program, rows, starts) if rows.count else 0
    if fault:
        raise KernelInputError(name, fault, False)
    length = int(starts[-1])
    uncentred = Layout(program, starts, np.zeros(length), rows.width, length * program.itemsize)
    sample = np.arange(0, rows.count, rows.count // _CENTRE_SAMPLE + 1)
    centre = np.zeros(length)
    _typical(
        _prepare(uncentred, rows, sample, name, False, False), len(sample), program.itemsize, centre
    )
    return Layout(program, starts, centre, rows.width, length * program.itemsize)


@jit
def _gather(layout: Layout, points: Bytes, chosen: Integers, out: Bytes, panels: Bytes) -> None:
    """Copy the chosen points to `out`, and pack them too unless `panels` is empty."""
    size, lanes = layout.point_bytes, layout.program.lanes
    source, target, words = points.view(np.uint32), out.view(np.uint32), np.uint64(size // 4)
    for i in range(len(chosen)):
        old, new = np.uint64(chosen[i]) * words, np.uint64(i) * words  # No test of their signs.
        for k in range(words):
            target[new + k] = source[old + k]
    for i in range(0, len(chosen) if len(panels) else 0, lanes):
        layout.pack(
            address(out) + i * size, min(lanes, len(chosen) - i), address(panels) + i * size
        )


@dataclass(frozen=True, eq=False)
class DenseBlocks(Record):
    """K(X, Y), from which any block can be computed."""

    layout: Layout
    points: Bytes  # X's features.
    panels: Bytes  # Y's.
    n_rows: int
    n_columns: int

    def program(self) -> Program:
        return self.layout.program

    def width(self) -> int:
        return self.layout.width

    def cost(self) -> float:
        """Of one entry, in float32 vector operations per lane."""
        return self.program().fixed_cost + self.program().coordinate_cost * self.layout.width

    def group(self) -> int:
        """How many columns to work on at a time."""
        program = self.program()
        fits = min(
            _GROUP_BYTES // max(self.layout.point_bytes, 1), _GROUP_ROW_BYTES // program.itemsize
        )
        return max(fits // program.lanes, 1) * program.lanes

    def least_height(self) -> int:
        """The fewest rows over which it pays to take up a group of columns."""
        return 96

    def row_bytes(self) -> int:
        return self.layout.point_bytes

    def point_doubles(self) -> int:
        """The room that one point needs, to be compared with the columns."""
        return self.layout.width + self.layout.point_bytes // 8

    def with_rows(self, X: Rows, start: int, stop: int, name: str, parallel: bool) -> "DenseBlocks":
        """The same columns, against these rows of X."""
        return self.with_chosen(X, np.arange(start, stop), name, parallel)

    def with_chosen(self, X: Rows, chosen: Integers, name: str, parallel: bool) -> "DenseBlocks":
        points = _prepare(self.layout, X, chosen, name, False, parallel)
        return DenseBlocks(self.layout, points, self.panels, len(chosen), self.n_columns)

    def take(self, chosen: Integers, square: bool) -> "DenseBlocks":
        """The chosen rows: against the same columns, or, if `square`, against themselves."""
        layout, count = self.layout, len(chosen)
        points = aligned_bytes(count * layout.point_bytes)
        panels = aligned_bytes((count + layout.program.lanes) * layout.point_bytes * square)
        _gather(layout, self.points, chosen, points, panels)
        if square:
            return DenseBlocks(layout, points, panels, count, count)
        return DenseBlocks(layout, points, self.panels, count, self.n_columns)

    def against(self, chosen: Integers) -> "DenseBlocks":
        """The same rows, against the chosen ones among them."""
        panels = self.take(chosen, True).panels
        return DenseBlocks(self.layout, self.points, panels, self.n_rows, len(chosen))

    def columns(self, start: int, stop: int) -> "DenseBlocks":
        """The same rows, against the columns from `start`, which begins a panel, to `stop`."""
        panels = self.panels[start * self.layout.point_bytes :]
        return DenseBlocks(self.layout, self.points, panels, self.n_rows, stop - start)

    def workspace(self) -> Any:
        """What a thread needs for `select` and `fill`: nothing."""
        return 0

    def select(self, workspace: int, j: int, columns: int) -> None:
        """Make ready a group of columns, for `fill`."""

    def fill(
        self, workspace: int, i: int, rows: int, j: int, columns: int, out: int, stride: int
    ) -> int:
        """Write a block of the selected columns at the address `out`. Returns a fault, or 0."""
        layout = self.layout
        points = address(self.points) + i * layout.point_bytes
        panels = address(self.panels) + j * layout.point_bytes
        block = points, rows, panels, columns, out, stride
        routine = layout.program.fill_one if self.n_rows == 1 else layout.program.fill
        return call(routine, (layout.program.constants, layout.starts) + block)

    def fill_run(
        self, i: int, rows: int, j: int, last: int, strip: Doubles
    ) -> tuple[int, int, int]:
        """Write a few rows, from any column j to at most `last`, into a strip `group` wide.

        Returns a fault or 0, where in the strip column j lies, and how many columns there are.
        """
        layout, program, group = self.layout, self.layout.program, strip.shape[1]
        skipped = j % program.lanes
        columns = min(last - j + skipped, group)
        points = address(self.points) + i * layout.point_bytes
        panels = address(self.panels) + (j - skipped) * layout.point_bytes
        block = program.constants, layout.starts, points, rows, panels, columns, strip, group
        return (
            call(program.fill if rows > 2 else program.fill_one, block),
            skipped,
            columns - skipped,
        )


@shared
def dense_blocks(program: Program, Y: Rows, name: str, parallel: bool) -> DenseBlocks:
    """Blocks with Y as their columns, and no rows yet."""
    layout = _layout(program, Y, name)
    panels = _prepare(layout, Y, np.arange(Y.count), name, True, parallel)
    return DenseBlocks(layout, panels[:0], panels, 0, Y.count)
