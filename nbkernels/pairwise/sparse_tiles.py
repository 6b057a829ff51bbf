"""Kernel evaluation on tiles for sparse points. Read `dense_tiles.py` first.

A point's features, the parts of the formula that depend on it alone, stay sparse. So the panels,
which hold `lanes` columns of K side by side for the vector registers, cannot be built ahead:

1. `select` scatters the features of one panel's points into a thread's workspace. It gives a
   *line* of `lanes` numbers to each feature position at which any of those points is non-zero.
   All other positions share line 0, which is all zeros.
2. `fill` takes the rows of X past that panel, one at a time. Each non-zero of a row meets one
   line, so the work follows the non-zeros and not the width.
3. Where a sum has cancelled, the generated routine writes NaN, and `repair` computes that entry
   again from the original rows. A formula that cannot run on tiles gets all its entries that way.

The workspace has an entry for each column of the data. So very wide rows are first renumbered to
the columns that they use (`_inputs/used_columns.py`), if the formula cannot tell the difference.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile import (
    FAULT_KINDS,
    KernelInputError,
    Record,
    address,
    aligned_bytes,
    by_type,
    call,
    is_a,
    jitable,
    njit,
    read_real,
    stack_doubles,
    write_real,
)
from nbkernels._compile.formula.routines import CompiledKernel
from nbkernels._compile.formula.sparse_tile import PANEL_LINE_BYTES
from nbkernels._inputs import (
    Bytes,
    Doubles,
    Integers,
    Rows,
    SparseRows,
    compacted,
    compacted_after,
    is_wide,
    with_width,
)
from nbkernels.pairwise.dense_tiles import feature_starts

_LEAST_HEIGHT = 1024  # Rows that repay scattering a panel, which is far dearer than loading one.
_ENTRY_BYTES = 16  # A stored non-zero is a position and a value.
_INDIRECTION_COST = 2  # A non-zero's line must be looked up, where a dense coordinate is loaded.


@dataclass(frozen=True, eq=False)
class SparsePoints(Record):
    """The features of some rows, compressed as in a CSR matrix with a row for each feature.

    Attributes:
        source: The rows, perhaps compact, from which doubtful entries are computed again.
        chosen: For each point, its row in `source`.
        ends: Feature f of point i has the entries from `ends[i * feature_count + f]` to the next.
        positions: For each entry, its position within its feature.
        values: For each entry, its value in the kernel's float type.
    """

    source: Rows
    chosen: Integers
    ends: Integers
    positions: Integers
    values: Bytes


class _Workspace(NamedTuple):
    """One thread's scattered panel, and its buffers for repairs."""

    lines: NDArray[np.int32]  # For each feature position, its line of the panel, or 0.
    in_use: Integers  # For each line, its position. The entry for line 0 counts the others.
    panel: Bytes
    x: Doubles  # Two original rows in dense form. Both are zero between repairs.
    y: Doubles
    support: Integers  # The columns in which either of those rows is non-zero.


@jitable
def _resized(array: NDArray[Any], used: int, size: int) -> NDArray[Any]:
    """Return a new array of length `size` that starts with the first `used` items of `array`."""
    larger = np.empty(size, array.dtype)
    for k in range(used):
        larger[k] = array[k]
    return larger


@njit
def _features(
    compiled: CompiledKernel, starts: Integers, rows: Rows, chosen: Integers
) -> tuple[int, Integers, Integers, Bytes]:
    """Return a fault or 0, and the `ends`, `positions` and `values` of the chosen rows."""
    row = np.zeros(rows.width)
    support = np.empty(rows.width, np.int64)
    ends = np.zeros(len(chosen) * compiled.feature_count + 1, np.int64)
    positions = np.empty(0, np.int64)
    values = np.empty(0, np.uint8)
    used = 0
    for point, i in enumerate(chosen):
        # A point has at most `starts[-1]` entries, if all of its features are dense.
        if used + starts[-1] > len(positions):
            capacity = 2 * used + starts[-1]
            positions = _resized(positions, used, capacity)
            values = _resized(values, used * compiled.itemsize, capacity * compiled.itemsize)
        rows.load(i, row)
        n_nonzero = rows.support(i, support, 0)
        inputs = (compiled.constants, row, rows.width, support, n_nonzero, starts)
        outputs = (ends[point * compiled.feature_count :], positions, values)
        fault = call(compiled.prepare, inputs + outputs)
        rows.unload(i, row)
        if fault:
            return i * FAULT_KINDS + fault, ends, positions, values
        used = ends[(point + 1) * compiled.feature_count]
    return 0, ends, positions[:used], values[: used * compiled.itemsize]


@jitable(cache=True)
def _prepare(
    compiled: CompiledKernel, starts: Integers, rows: Rows, chosen: Integers, name: str
) -> SparsePoints:
    """Return the features of the chosen rows. Errors call the rows `name`."""
    fault, ends, positions, values = _features(compiled, starts, rows, chosen)
    if fault:
        raise KernelInputError(name, fault, True)
    return SparsePoints(rows, chosen, ends, positions, values)


@njit
def _gather(compiled: CompiledKernel, points: SparsePoints, chosen: Integers) -> SparsePoints:
    """Return a copy of the chosen points."""
    old_ends = points.ends
    n_features = compiled.feature_count
    words = compiled.itemsize // 4  # Values are copied in 4-byte words, for both float types.
    ends = np.zeros(len(chosen) * n_features + 1, np.int64)
    for point, i in enumerate(chosen):
        for f in range(n_features):
            length = old_ends[i * n_features + f + 1] - old_ends[i * n_features + f]
            ends[point * n_features + f + 1] = ends[point * n_features + f] + length
    positions = np.empty(ends[-1], np.int64)
    values = np.empty(ends[-1] * words, np.uint32)
    old_positions = points.positions
    old_values = points.values.view(np.uint32)
    for point, i in enumerate(chosen):
        source = old_ends[i * n_features]
        target = ends[point * n_features]
        n_entries = ends[(point + 1) * n_features] - target
        for k in range(n_entries):
            positions[target + k] = old_positions[source + k]
        for k in range(words * n_entries):
            values[words * target + k] = old_values[words * source + k]
    rows = points.chosen[chosen]
    return SparsePoints(points.source, rows, ends, positions, values.view(np.uint8))


@jitable
def sparse_value(
    compiled: CompiledKernel, x: Doubles, Y: Rows, j: int, y: Doubles, support: Integers, found: int
) -> tuple[int, float]:
    """Return a fault or 0, and k(x, Y[j]) in float64 from the non-zeros of both points.

    `x` is in dense form, and `support[:found]` lists its non-zero columns. The rest of `support`
    is overwritten. `y` is scratch that must be all zeros, and is left so.
    """
    n_support = found
    for entry in range(found, Y.support(j, support, found)):
        if x[support[entry]] == 0:  # A column that both points have must be listed only once.
            support[n_support] = support[entry]
            n_support += 1
    Y.load(j, y)
    out = stack_doubles(1)
    fault = call(compiled.value, (compiled.constants, x, y, Y.width, support, n_support, out))
    Y.unload(j, y)
    return fault, out[0]


@dataclass(frozen=True, eq=False)
class SparseTiledGram(Record):
    """K(X, Y) for a sparse Y. It can stand wherever a `DenseTiledGram` can, but for `fill_run`.

    Attributes:
        code: The compiled kernel.
        Y: The rows of Y, on their true columns.
        used: The true column behind each of the points' columns, or empty if those are the same.
        starts: Feature f has the positions from `starts[f]` to `starts[f + 1]`.
        left: The features of X.
        right: The features of Y.
        n_rows: The number of points in X.
        n_columns: The number of points in Y.
    """

    code: CompiledKernel
    Y: Rows
    used: Integers
    starts: Integers
    left: SparsePoints
    right: SparsePoints
    n_rows: int
    n_columns: int

    # Computing a block. These four are for compiled code.

    def workspace(self) -> Any:
        """Return one thread's buffers for `select` and `fill`, with room for the fullest panel."""
        ends = self.right.ends
        ends_per_panel = max(self.code.lanes * self.code.feature_count, 1)
        most_entries = 0
        for first in range(0, len(ends), ends_per_panel):
            last = min(first + ends_per_panel, len(ends) - 1)
            most_entries = max(most_entries, ends[last] - ends[first])
        n_positions = self.starts[-1]
        n_lines = min(most_entries, n_positions) + 1
        panel = aligned_bytes(n_lines * PANEL_LINE_BYTES)
        panel[:PANEL_LINE_BYTES] = 0
        width = self.right.source.width
        return _Workspace(
            lines=np.zeros(n_positions, np.int32),
            in_use=np.zeros(n_lines, np.int64),
            panel=panel,
            x=np.zeros(width),
            y=np.zeros(width),
            support=np.empty(2 * width, np.int64),
        )

    def select(self, workspace: _Workspace, j: int, columns: int) -> None:
        """Scatter Y[j : j + columns] into the workspace's panel, in place of what it held."""
        lines = workspace.lines
        in_use = workspace.in_use
        panel = workspace.panel
        points = self.right
        n_features = self.code.feature_count
        itemsize = self.code.itemsize
        for line in range(1, in_use[0] + 1):
            lines[in_use[line]] = 0
        in_use[0] = 0
        for lane in range(self.code.lanes):
            first = (j + min(lane, columns - 1)) * n_features  # Spare lanes repeat the last point.
            for f in range(n_features):
                for entry in range(points.ends[first + f], points.ends[first + f + 1]):
                    position = self.starts[f] + points.positions[entry]
                    if lines[position] == 0:
                        in_use[0] += 1
                        new_line = in_use[0]
                        lines[position] = new_line
                        in_use[new_line] = position
                        panel[new_line * PANEL_LINE_BYTES :][:PANEL_LINE_BYTES] = 0
                    target = address(panel) + lines[position] * PANEL_LINE_BYTES + lane * itemsize
                    value = read_real(address(points.values) + entry * itemsize, itemsize)
                    write_real(target, itemsize, value)

    def fill(
        self, workspace: _Workspace, i: int, rows: int, j: int, columns: int, out: int, stride: int
    ) -> int:
        """Write K[i : i + rows, j : j + columns] at the address `out`. Returns a fault, or 0.

        The columns must be those last selected. The block is written in the kernel's float type,
        with `stride` entries from the start of one row to the next.
        """
        code = self.code
        left = self.left
        stride_bytes = stride * code.itemsize
        done = 0
        while done < rows:
            ends = address(left.ends) + 8 * (i + done) * code.feature_count
            points = (ends, left.positions, left.values, rows - done)
            block = (workspace.lines, workspace.panel, columns, out + done * stride_bytes, stride)
            # The routine stops after a row with a doubtful entry, and returns how many rows it has
            # written. It returns 0 if it reaches the end with no doubt.
            written = call(code.fill, (code.constants, self.starts) + points + block)
            if written == 0:
                break
            done += written
            doubtful_row = out + (done - 1) * stride_bytes
            fault = self.repair(workspace, i + done - 1, j, columns, doubtful_row)
            if fault:
                return fault
        return 0

    def repair(self, workspace: _Workspace, i: int, j: int, columns: int, out: int) -> int:
        """Recompute each NaN of K[i, j : j + columns] at address `out`. Returns a fault, or 0."""
        x = workspace.x
        y = workspace.y
        support = workspace.support
        X = self.left.source
        Y = self.right.source
        itemsize = self.code.itemsize
        n_nonzero = -1  # Row i is not loaded until the first NaN.
        fault = 0
        for lane in range(columns):
            entry = out + lane * itemsize
            if not fault and np.isnan(read_real(entry, itemsize)):
                if n_nonzero < 0:
                    X.load(self.left.chosen[i], x)
                    n_nonzero = X.support(self.left.chosen[i], support, 0)
                y_row = self.right.chosen[j + lane]
                fault, value = sparse_value(self.code, x, Y, y_row, y, support, n_nonzero)
                write_real(entry, itemsize, value)
        X.unload(self.left.chosen[i], x)
        return fault

    # Choosing rows and columns. Each of these returns another matrix, and leaves this one as it is.

    def with_rows(
        self, X: Rows, start: int, stop: int, name: str, parallel: bool
    ) -> "SparseTiledGram":
        """Prepare X[start:stop] as the rows, against the same columns. Errors call X `name`."""
        return self.with_chosen(X, np.arange(start, stop), name, parallel)

    def with_chosen(
        self, X: Rows, chosen: Integers, name: str, parallel: bool
    ) -> "SparseTiledGram":
        """Prepare X[chosen] as the rows, against the same columns. Errors call X `name`."""
        rows, used, starts, right = _on_common_columns(self, X, chosen)
        left = _prepare(self.code, starts, rows, chosen, name)
        n_rows = len(chosen)
        return SparseTiledGram(self.code, self.Y, used, starts, left, right, n_rows, self.n_columns)

    def _between(self, left: SparsePoints, right: SparsePoints, n_rows: int) -> "SparseTiledGram":
        """Return the matrix of other points, which were prepared as these were."""
        n_columns = len(right.chosen)
        return SparseTiledGram(
            self.code, self.Y, self.used, self.starts, left, right, n_rows, n_columns
        )

    def take(self, chosen: Integers, square: bool) -> "SparseTiledGram":
        """Return K(X[chosen], X[chosen]) if `square`, and otherwise K(X[chosen], Y)."""
        left = _gather(self.code, self.left, chosen)
        right = left if square else self.right
        return self._between(left, right, len(chosen))

    def against(self, chosen: Integers) -> "SparseTiledGram":
        """Return K(X, X[chosen])."""
        right = self.take(chosen, square=True).right
        return self._between(self.left, right, self.n_rows)

    def columns(self, start: int, stop: int) -> "SparseTiledGram":
        """Return K(X, Y[start:stop]) without copying."""
        whole = self.right
        n_features = self.code.feature_count
        chosen = whole.chosen[start:stop]
        ends = whole.ends[start * n_features : stop * n_features + 1]
        right = SparsePoints(whole.source, chosen, ends, whole.positions, whole.values)
        return self._between(self.left, right, self.n_rows)

    # Sizes and costs, by which callers cut their work.

    def compiled(self) -> CompiledKernel:
        """Return the compiled kernel."""
        return self.code

    def width(self) -> int:
        """Return the number of columns in the data."""
        return self.Y.width

    def cost(self) -> float:
        """Estimate the cost of one entry of K, in float32 vector operations per lane."""
        n_nonzero = self.right.source.entries_per_row()
        return self.code.fixed_cost + _INDIRECTION_COST * self.code.coordinate_cost * n_nonzero

    def group(self) -> int:
        """Return how many columns of K to work on at a time: the one panel of a workspace."""
        return self.code.lanes

    def min_task_rows(self) -> int:
        """Return the fewest rows that a task should compute against each group of columns."""
        return _LEAST_HEIGHT

    def row_bytes(self) -> int:
        """Estimate the size of one row's features, from the average over Y."""
        return _ENTRY_BYTES * len(self.right.positions) // max(self.n_columns, 1)

    def point_scratch_doubles(self) -> int:
        """Return the doubles of scratch needed to compare one new point with the columns."""
        return 4 * self.width() + 1  # Two dense points, the support of each, and a count.


_Common = tuple[Rows, Integers, Integers, SparsePoints]


@by_type
def _on_common_columns(tiles: Any, X: Any, chosen: Integers) -> Callable[..., _Common]:
    """Return X, and the tiles' `used`, `starts` and `right`, with one numbering of the columns."""
    return _with_new_columns if is_a(X, SparseRows) else _on_true_columns


def _with_new_columns(tiles: SparseTiledGram, X: SparseRows, chosen: Integers) -> _Common:
    """Number after those of Y the columns that only X uses. The features of Y stay as they are."""
    right = tiles.right
    if len(tiles.used) == 0:
        return X, tiles.used, tiles.starts, right
    rows, used = compacted_after(X, chosen, tiles.used)
    source: Any = right.source
    wider = with_width(source, rows.width)
    right = SparsePoints(wider, right.chosen, right.ends, right.positions, right.values)
    return rows, used, feature_starts(tiles.code, wider, "Y"), right


def _on_true_columns(tiles: SparseTiledGram, X: Rows, chosen: Integers) -> _Common:
    """Prepare a compact Y again at its true width, which dense rows have paid for in any case."""
    if len(tiles.used) == 0:
        return X, tiles.used, tiles.starts, tiles.right
    starts = feature_starts(tiles.code, tiles.Y, "Y")
    return X, tiles.used[:0], starts, _prepare(tiles.code, starts, tiles.Y, tiles.right.chosen, "Y")


@jitable(cache=True)
def tile_sparse_columns(
    compiled: CompiledKernel, Y: SparseRows, name: str, parallel: bool
) -> SparseTiledGram:
    """Prepare Y, on one thread, as the columns of a Gram matrix with no rows yet."""
    rows = Y
    used = np.empty(0, np.int64)
    if compiled.is_compactable and is_wide(Y):
        rows, used = compacted(Y)
    starts = feature_starts(compiled, rows, name)
    right = _prepare(compiled, starts, rows, np.arange(Y.count), name)
    return SparseTiledGram(compiled, Y, used, starts, right, right, 0, Y.count)
