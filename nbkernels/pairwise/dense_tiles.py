"""Kernel evaluation on tiles: from a formula and dense points to any block of K(X, Y).

1. Split the formula. Whatever depends on one point alone is a *feature* of that point, and is
   computed once. For exp(-gamma |x - y|^2) the features include x - c and |x - c|^2, where c is a
   centre of Y. What is left for each pair is a dot product and an exponential. The compiler makes
   this split (`_compile/formula/plan.py`), and returns machine code for both parts in a
   `CompiledKernel`: `prepare` computes one point's features, and `fill` a block of K.

2. Prepare the points. A feature is a vector, such as x - c, or one number, such as |x - c|^2. A
   point's features are laid end to end, and x[k] below is *entry* k of them all. Those of X lie
   point after point. Those of Y lie in *panels*: a panel is `lanes` consecutive points, transposed.
   A *lane* is one position in a vector register, and a panel is two or four registers wide
   (`_compile/processor.py`). So two or four adjacent loads give the same entry of all of a panel's
   points. With 3 entries and 4 lanes:

       points:  x0[0] x0[1] x0[2] | x1[0] x1[1] x1[2] | ...
       panels:  y0[0] y1[0] y2[0] y3[0]  y0[1] y1[1] y2[1] y3[1]  y0[2] ... y3[2] | y4[0] ...

3. Fill a block, one *tile* at a time. A tile is 6 rows of X by one panel, and its sums stay in
   registers, as in the micro-kernel of a matrix product (Goto and van de Geijn, 2008). The
   generated loop (`_compile/formula/dense_tile.py`) is, in effect:

       for each tile of the block:
           for each entry k of the vector x - c:
               for each row r of the tile:
                   sums[r, :] += x_r[k] * panel[k, :]
           out[rows of the tile, columns of the panel] = the rest of the formula, on sums

   A squared distance is summed from differences instead if the points have only a few columns, or
   if |x|^2 + |y|^2 - 2 x.y has cancelled somewhere in the tile.

Callers take the columns one *group* at a time: as many panels as stay in the second-level cache
while all the rows go past. Most fill a *strip*, a few rows of one group, and use it while it is in
the first-level cache.

Features are held as bytes and routines are called by address, so this file compiles once for all
kernels and both float types. A routine cannot raise: it returns a *fault*, which is 0 or the code
of an error. A formula that cannot run on tiles has one lane, and is evaluated pair by pair.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    FAULT_KINDS,
    KernelInputError,
    Queue,
    Record,
    add_in_any_order,
    address,
    aligned_bytes,
    borrowed,
    call,
    copy_bytes,
    jitable,
    keep_alive,
    njit,
    read_real,
    run_in_slices,
    stack_doubles,
    worker,
)
from nbkernels._compile.formula.routines import CompiledKernel
from nbkernels._inputs import Bytes, Doubles, Integers, Rows, require_memory

# The centre need only lie among the points, so a small sample of them is enough to find it.
_CENTRE_SAMPLE = 128
# Values more than this many mean deviations from the mean are left out of the centre, so that one
# sentinel such as 99999 cannot pull it away from the data.
_OUTLIER_DEVIATIONS = 3.0
_ROWS_PER_TASK = 256  # A multiple of every panel's width, so that no two threads share a panel.
_FIRST_SLICE_TASKS = 64  # Tasks before Python first checks for Ctrl-C. Each is short.
_THREADED_BYTES = 1 << 19  # Fewer bytes of features than this do not repay waking the threads.
_GROUP_BYTES = 1 << 18  # The panels of a group stay in the second-level cache.
_STRIP_ROW_BYTES = 2048  # A strip with rows of this length stays in the first-level cache.
_LEAST_HEIGHT = 96  # Rows that repay bringing a group's panels into the cache.
_FEW_ROWS = 2  # For no more rows than this, most of a full tile's work would be wasted.


@dataclass(frozen=True, eq=False)
class Layout(Record):
    """How a point is turned into features, and where those lie.

    Attributes:
        compiled: The kernel's routines.
        starts: Where each feature starts among a point's entries, and then their total. Feature f
            is `entries[starts[f] : starts[f + 1]]`. A vector of 2 and then one number would have
            the starts [0, 2, 3].
        centre: What is subtracted from each entry that a distance reads. Centring keeps the
            expansion |x|^2 + |y|^2 - 2 x.y from cancelling on data far from the origin.
        width: The number of columns in the data.
        point_bytes: The size of one point's features.
    """

    compiled: CompiledKernel
    starts: Integers
    centre: Doubles
    width: int
    point_bytes: int

    def prepare_one(self, row: Doubles, target: int) -> int:
        """Write the features of `row` at the address `target`. Returns a fault, or 0."""
        arguments = (self.compiled.constants, row, self.width, self.starts, self.centre, target)
        return call(self.compiled.prepare, arguments)

    def pack(self, points: int, count: int, panel: int) -> None:
        """Transpose `count` points at the address `points` into a panel at the address `panel`."""
        compiled = self.compiled
        transpose = compiled.blocks.transpose
        length = self.point_bytes // compiled.itemsize
        call(transpose, (points, length, count, length, panel, compiled.lanes))
        # Spare lanes repeat the first point, so that the tile computes finite values in them.
        # That is the transpose of a block whose rows are 0 entries apart.
        spare = panel + count * compiled.itemsize
        call(transpose, (points, 0, compiled.lanes - count, length, spare, compiled.lanes))

    def pack_all(self, points: Bytes, count: int, panels: Bytes) -> None:
        """Transpose `count` points into as many panels as they need."""
        lanes = self.compiled.lanes
        for first in range(0, count, lanes):
            offset = first * self.point_bytes
            self.pack(address(points) + offset, min(lanes, count - first), address(panels) + offset)


@njit
def write_features(
    counted_layout: Layout, counted_rows: Rows, chosen: Integers, packed: bool, out: Bytes
) -> int:
    """Write the chosen rows' features to `out`: in panels if `packed`, else point after point.

    Returns 0, or the first row that fails and its fault, packed as `row * FAULT_KINDS + fault`.
    """
    # Numba counts references atomically, and threads that count the same array slow each other.
    # The `borrowed` views are not counted, so `keep_alive` holds the counted originals to the end.
    layout = borrowed(counted_layout)
    rows = borrowed(counted_rows)
    lanes = layout.compiled.lanes
    point_bytes = layout.point_bytes
    # One array holds a row, and then a panel's points before they are packed.
    row = np.empty(rows.width + (lanes * point_bytes // 8 + 1 if packed else 0))
    for k in range(rows.width):
        row[k] = 0.0
    for first in range(0, len(chosen), lanes):
        count = min(lanes, len(chosen) - first)
        target = address(out) + first * point_bytes
        points = address(row) + 8 * rows.width if packed else target
        for lane in range(count):
            i = chosen[first + lane]
            rows.load(i, row)
            fault = layout.prepare_one(row, points + lane * point_bytes)
            rows.unload(i, row)
            if fault:
                return i * FAULT_KINDS + fault
        if packed:
            layout.pack(points, count, target)
    keep_alive((counted_layout, counted_rows, row))
    return 0


@worker
def _prepare_tasks(
    queue: Queue, layout: Layout, rows: Rows, chosen: Integers, packed: bool, out: Bytes
) -> int:
    """Write the features of `_ROWS_PER_TASK` of the chosen rows for each task."""
    for task in queue:
        first = task * _ROWS_PER_TASK
        run = chosen[first : first + _ROWS_PER_TASK]
        fault = write_features(layout, rows, run, packed, out[first * layout.point_bytes :])
        if fault:
            return fault
    return 0


@jitable(cache=True)
def _prepare(
    layout: Layout, rows: Rows, chosen: Integers, name: str, packed: bool, parallel: bool
) -> Bytes:
    """Return the features of the chosen rows: in panels if `packed`, else point after point."""
    spare_points = layout.compiled.lanes if packed else 0  # The last panel is written whole.
    n_bytes = (len(chosen) + spare_points) * layout.point_bytes
    require_memory(n_bytes, "Preparing the points", "Use fewer rows at a time.")
    features = aligned_bytes(n_bytes)
    if n_bytes <= _THREADED_BYTES and len(chosen) <= _FIRST_SLICE_TASKS * _ROWS_PER_TASK:
        fault = write_features(layout, rows, chosen, packed, features)
    else:
        n_tasks = (len(chosen) + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
        job = (layout, rows, chosen, packed, features)
        threaded = parallel and n_bytes > _THREADED_BYTES
        fault = run_in_slices(_prepare_tasks, n_tasks, _FIRST_SLICE_TASKS, job, threaded)
    if fault:
        raise KernelInputError(name, fault, True)  # True: the fault names its row.
    return features


@jitable
def _measure(compiled: CompiledKernel, rows: Rows, starts: Integers) -> int:
    """Write where each feature of the first row starts. Returns a fault, or 0."""
    row = np.zeros(rows.width)
    rows.load(0, row)
    return call(compiled.measure, (compiled.constants, row, rows.width, starts))


@njit
def _measure_first_row(compiled: CompiledKernel, rows: Rows, starts: Integers) -> int:
    """`_measure`, for Python."""
    return _measure(compiled, rows, starts)


@jitable
def feature_starts(compiled: CompiledKernel, rows: Rows, name: str) -> Integers:
    """Return where each feature starts among a point's features, and then their total length."""
    starts = np.zeros(compiled.feature_count + 1, np.int64)
    if rows.count:
        fault = _measure_first_row(compiled, rows, starts)
        if fault:
            raise KernelInputError(name, fault, False)  # False: the fault names no row.
    return starts


@jitable
def _trimmed_mean(features: Bytes, count: int, itemsize: int, centre: Doubles) -> None:
    """Overwrite `centre` with the mean of each entry over `count` points, without its outliers."""
    values = stack_doubles(_CENTRE_SAMPLE)
    for k in range(len(centre)):
        mean = 0.0
        for i in range(count):
            value = read_real(address(features) + (i * len(centre) + k) * itemsize, itemsize)
            values[i] = value if np.isfinite(value) else 0.0
            # Each term is scaled first, so that a sum of huge values cannot overflow.
            mean = add_in_any_order(mean, values[i] * (1 / count))
        deviation = 0.0
        for i in range(count):
            deviation = add_in_any_order(deviation, abs(values[i] - mean) * (1 / count))
        total = 0.0
        n_kept = 0
        for i in range(count):
            is_near = abs(values[i] - mean) <= _OUTLIER_DEVIATIONS * deviation
            total = add_in_any_order(total, values[i] * (1 / count) if is_near else 0.0)
            n_kept += is_near
        centre[k] = total * (count / n_kept) if n_kept else mean


@jitable
def every(step: int, count: int) -> Integers:
    """`np.arange(0, count, step)`, which Numba would take far longer to compile."""
    numbers = np.empty((count + step - 1) // step, np.int64)
    for k in range(len(numbers)):
        numbers[k] = k * step
    return numbers


@njit(hot=False)
def measure_and_centre(compiled: CompiledKernel, rows: Rows) -> tuple[Integers, Doubles, int]:
    """Return a `Layout`'s starts and centre for these rows, and a fault or 0.

    The centre is found from a sample. It is empty if the features could not even be measured.
    """
    starts = np.zeros(compiled.feature_count + 1, np.int64)
    fault = _measure(compiled, rows, starts) if rows.count else 0
    centre = np.zeros(0 if fault else starts[-1])
    if len(centre):
        uncentred = Layout(compiled, starts, centre, rows.width, len(centre) * compiled.itemsize)
        sample = every(rows.count // _CENTRE_SAMPLE + 1, rows.count)
        features = np.empty(len(sample) * uncentred.point_bytes, np.uint8)
        fault = write_features(uncentred, rows, sample, False, features)
        if not fault:
            _trimmed_mean(features, len(sample), compiled.itemsize, centre)
        keep_alive(features)
    return starts, centre, fault


@jitable
def dense_layout(compiled: CompiledKernel, rows: Rows, name: str) -> Layout:
    """Measure the features of these rows, and find their centre."""
    starts, centre, fault = measure_and_centre(compiled, rows)
    if fault:
        names_a_row = len(centre) > 0
        raise KernelInputError(name, fault, names_a_row)
    return Layout(compiled, starts, centre, rows.width, len(centre) * compiled.itemsize)


@njit(hot=False)
def gather_points(
    layout: Layout, points: Bytes, chosen: Integers, out: Bytes, panels: Bytes
) -> None:
    """Copy the chosen points to `out`, and also pack them into `panels` unless that is empty."""
    size = layout.point_bytes
    for i in range(len(chosen)):
        copy_bytes(address(out) + i * size, address(points) + chosen[i] * size, size)
    if len(panels):
        layout.pack_all(out, len(chosen), panels)


@dataclass(frozen=True, eq=False)
class DenseTiledGram(Record):
    """K(X, Y) for a dense Y, held as the features from which any block can be computed.

    Attributes:
        layout: The compiled kernel, and where the features lie.
        points: The features of X, point after point.
        panels: The features of Y, in panels.
        n_rows: The number of points in X.
        n_columns: The number of points in Y.
    """

    layout: Layout
    points: Bytes
    panels: Bytes
    n_rows: int
    n_columns: int

    # Computing a block. These three are for compiled code.

    def workspace(self) -> Any:
        """Return one thread's buffers for `select` and `fill`. Dense columns need none."""
        return 0

    def select(self, workspace: int, j: int, columns: int) -> None:
        """Get a group of columns, from j on, ready for `fill`. Dense panels always are."""

    def fill(
        self, workspace: int, i: int, rows: int, j: int, columns: int, out: int, stride: int
    ) -> int:
        """Write K[i : i + rows, j : j + columns] at the address `out`. Returns a fault, or 0.

        The columns must be those last selected, and j must start a panel. The block is written in
        the kernel's float type, with `stride` entries from the start of one row to the next.
        """
        layout = self.layout
        compiled = layout.compiled
        points = address(self.points) + i * layout.point_bytes
        panels = address(self.panels) + j * layout.point_bytes
        # `compiled.fill` pads a short tile by repeating its last row; `fill_one` has one-row tiles.
        # Callers cut most blocks into whole tiles, so that waste matters only for a single point.
        routine = compiled.fill_one if self.n_rows == 1 else compiled.fill
        arguments = (compiled.constants, layout.starts, points, rows, panels, columns, out, stride)
        return call(routine, arguments)

    def fill_run(
        self, i: int, rows: int, j: int, last: int, strip: Doubles
    ) -> tuple[int, int, int]:
        """Fill `strip` with rows from i on, for as many of the columns j to `last` as it holds.

        The strip is `group()` wide. Unlike in `fill`, j may be any column: the strip starts at the
        beginning of j's panel.

        Returns:
            A fault or 0; the position of column j in the strip; and the number of columns written
            from there on.
        """
        layout = self.layout
        compiled = layout.compiled
        group = strip.shape[1]
        skipped = j % compiled.lanes
        columns = min(last - j + skipped, group)
        points = address(self.points) + i * layout.point_bytes
        panels = address(self.panels) + (j - skipped) * layout.point_bytes
        # Unlike in `fill`, short blocks are common however many rows the matrix has: a block may be
        # the few points of one cell of a grid. So the routine is chosen for each block.
        routine = compiled.fill if rows > _FEW_ROWS else compiled.fill_one
        arguments = (compiled.constants, layout.starts, points, rows, panels, columns, strip, group)
        fault = call(routine, arguments)
        return fault, skipped, columns - skipped

    # Choosing rows and columns. Each of these returns another matrix, and leaves this one as it is.

    def with_rows(
        self, X: Rows, start: int, stop: int, name: str, parallel: bool
    ) -> "DenseTiledGram":
        """Prepare X[start:stop] as the rows, with the same columns. `name` is X's, for errors."""
        return self.with_chosen(X, np.arange(start, stop), name, parallel)

    def with_chosen(self, X: Rows, chosen: Integers, name: str, parallel: bool) -> "DenseTiledGram":
        """Prepare X[chosen] as the rows, with the same columns. `name` is X's, for errors."""
        points = _prepare(self.layout, X, chosen, name, packed=False, parallel=parallel)
        return DenseTiledGram(self.layout, points, self.panels, len(chosen), self.n_columns)

    def take(self, chosen: Integers, square: bool) -> "DenseTiledGram":
        """Return K(X[chosen], X[chosen]) if `square`, and otherwise K(X[chosen], Y)."""
        layout = self.layout
        count = len(chosen)
        packed_count = count + layout.compiled.lanes if square else 0
        points = aligned_bytes(count * layout.point_bytes)
        panels = aligned_bytes(packed_count * layout.point_bytes)
        gather_points(layout, self.points, chosen, points, panels)
        if square:
            return DenseTiledGram(layout, points, panels, count, count)
        return DenseTiledGram(layout, points, self.panels, count, self.n_columns)

    def against(self, chosen: Integers) -> "DenseTiledGram":
        """Return K(X, X[chosen])."""
        panels = self.take(chosen, square=True).panels
        return DenseTiledGram(self.layout, self.points, panels, self.n_rows, len(chosen))

    def columns(self, start: int, stop: int) -> "DenseTiledGram":
        """Return K(X, Y[start:stop]) without copying. `start` must start a panel."""
        panels = self.panels[start * self.layout.point_bytes :]
        return DenseTiledGram(self.layout, self.points, panels, self.n_rows, stop - start)

    # Sizes and costs, by which callers cut their work.

    def compiled(self) -> CompiledKernel:
        """Return the compiled kernel."""
        return self.layout.compiled

    def width(self) -> int:
        """Return the number of columns in the data."""
        return self.layout.width

    def cost(self) -> float:
        """Estimate the cost of one entry of K, in float32 vector operations per lane."""
        return self.compiled().fixed_cost + self.compiled().coordinate_cost * self.layout.width

    def group(self) -> int:
        """Return how many columns of K to work on at a time. It is a whole number of panels."""
        compiled = self.compiled()
        fit_in_panels = _GROUP_BYTES // max(self.layout.point_bytes, 1)
        fit_in_strip = _STRIP_ROW_BYTES // compiled.itemsize
        n_panels = max(min(fit_in_panels, fit_in_strip) // compiled.lanes, 1)
        return n_panels * compiled.lanes

    def min_task_rows(self) -> int:
        """Return the fewest rows that a task should compute against each group of columns."""
        return _LEAST_HEIGHT

    def row_bytes(self) -> int:
        """Return the size of one row's features."""
        return self.layout.point_bytes

    def point_scratch_doubles(self) -> int:
        """Return the doubles of scratch needed to compare one new point with the columns."""
        # The point, and its features at 8 bytes to a double.
        return self.layout.width + self.layout.point_bytes // 8


@jitable(cache=True)
def tile_dense_columns(
    compiled: CompiledKernel, Y: Rows, name: str, parallel: bool
) -> DenseTiledGram:
    """Pack Y into panels, as the columns of a Gram matrix with no rows yet."""
    layout = dense_layout(compiled, Y, name)
    panels = _prepare(layout, Y, np.arange(Y.count), name, packed=True, parallel=parallel)
    no_points = panels[:0]
    return DenseTiledGram(layout, no_points, panels, 0, Y.count)
