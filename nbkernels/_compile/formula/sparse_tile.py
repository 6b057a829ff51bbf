"""The routine that fills a block of kernel values from sparse rows and one scattered panel.

The panel holds a line of `lanes` numbers for each feature position at which any of its points is
non-zero. `lines[position]` finds that line; line 0 is all zeros. So the work for a pair of points
follows the non-zeros of x, and memory follows those of the panel, whatever the width.

No two rows have the same non-zeros, so they can share no loads, and a tile has only one row.
"""

import functools
import math
from dataclasses import dataclass, field

from nbkernels._compile.formula.nodes import Node, X
from nbkernels._compile.formula.plan import plan
from nbkernels._compile.formula.point_code import Variant
from nbkernels._compile.formula.tile import RUN_LENGTH, TileRow
from nbkernels._compile.pointers import INT
from nbkernels._compile.simd.assembler import BOOL, FLOATS, INT32, Code, Value, Variable, routine

# The size of a line. A single row needs several registers of independent sums, to hide the latency
# of each addition.
PANEL_LINE_BYTES = 256


@dataclass
class _SparseTile:
    """Emits the code for one sparse point x against the panel.

    Attributes:
        row: Emits the elementwise operations.
        bounds: Feature f of x has the entries from `bounds[f]` to `bounds[f + 1]`.
        positions: The position of each entry within its feature.
        values: The value of each entry.
        lines: For each feature, a pointer to the line of each of its positions.
        panel: A pointer to the panel.
        sums: The value of each `sparse_sum` so far.
    """

    row: TileRow
    bounds: Value
    positions: Value
    values: Value
    lines: list[Value]
    panel: Value
    sums: dict[Node, Value] = field(default_factory=dict)

    def compute_sums(self, pair: Node) -> Value:
        """Compute every sum in the graph, and return a mask of the lanes where one cancelled."""
        cancelled = Value(self.row.code, BOOL(0)).broadcast(self.row.lanes)
        for node in pair.walk():
            if node.op == "sparse_sum":
                term, x, start, *least = node.args
                total = self._sum(term, x, start)
                self.sums[node] = total
                if least:
                    is_safe = total.intrinsic("fabs") >= self.evaluate(least[0])
                    cancelled |= ~is_safe
        return cancelled

    def evaluate(self, node: Node, entry: Value | None = None) -> Value:
        """Return a node's value; for a vector, the coordinate at which x has this entry."""
        # A copy, because what is emitted within a loop cannot be used after it.
        known = dict(self.sums)
        return self.row.evaluate(node, known, functools.partial(self._load, entry))

    def _load(self, entry: Value | None, feature: Node) -> Value:
        """Load a vector feature at an entry of x or, with no entry, a feature of one number."""
        lanes = self.row.lanes
        if feature.sides == X:
            index = self.bounds[feature.detail] if entry is None else entry
            return self.values[index].broadcast(lanes)
        position = 0 if entry is None else self.positions[entry]
        line = self.lines[feature.detail][position].astype(INT)
        return (self.panel + line * lanes).load(lanes)

    def _sum(self, term: Node, x: Node, start: Node) -> Value:
        """Return `start` plus the sum of `term` over the non-zeros of the view `x`."""
        code = self.row.code
        total = Variable(self.evaluate(start))
        end = self.bounds[x.detail + 1]
        with code.loop(self.bounds[x.detail], end, RUN_LENGTH) as run_start:
            run_total = Variable(self.row.zero())
            run_end = (run_start + RUN_LENGTH).minimum(end)
            with code.loop(run_start, run_end) as entry:
                run_total.value += self.evaluate(term, entry)
            total.value += run_total.value
        return total.value


@routine
def fill(
    code: Code,
    variant: Variant,
    constants: Value,
    starts: Value,
    ends: Value,
    positions: Value,
    values: Value,
    rows: Value,
    lines: Value,
    panel: Value,
    columns: Value,
    out: Value,
    stride: Value,
) -> None:
    """Set `out[i, j] = k(x_i, y_j)`, or NaN where the caller must compute that by the scalar path.

    It must do so where a sum has cancelled, and everywhere if the formula has no plan for sparse
    tiles. The routine stops after the first row with such a NaN, and returns the number of rows
    that it has written. If there is no such row, it returns 0.

    Args:
        code: The routine being written.
        variant: Its settings.
        constants: The formula's constants.
        starts: The offsets of a point's features, from `point_code.measure`.
        ends: Where each feature of each x ends, from `point_code.prepare_sparse`.
        positions: The int64 position of each of their entries within its feature.
        values: The value of each of their entries.
        rows: The number of points x.
        lines: The int32 line of the panel for position p of feature f, at `starts[f] + p`.
        panel: The lines of the points y.
        columns: The number of points y, which is at most the number of lanes.
        out: Where to write the block.
        stride: The distance between its rows.
    """
    features, pair = plan(variant.root, variant.itemsize, sparse=True)
    real = FLOATS[variant.itemsize]
    lanes = PANEL_LINE_BYTES // variant.itemsize
    values = values.pointer_to(real)
    panel = panel.pointer_to(real)
    out = out.pointer_to(real)
    starts = starts.pointer_to(INT)
    ends = ends.pointer_to(INT)
    positions = positions.pointer_to(INT)

    if pair is None:
        with code.loop(0, columns) as j:
            out[j] = code.real(math.nan, real)
        code.result.value = code.integer(1)
        return

    row = TileRow(code, pair, constants, variant.itemsize, lanes)
    feature_lines = [lines.pointer_to(INT32) + starts[f] for f in range(len(features))]
    with code.loop(0, rows) as i:
        bounds = ends + i * len(features)
        tile = _SparseTile(row, bounds, positions, values, feature_lines, panel)
        cancelled = tile.compute_sums(pair)
        result = Variable(tile.evaluate(pair))
        any_cancelled = cancelled.any()
        with code.if_then(any_cancelled, likely=False):
            result.value = cancelled.select(math.nan, result.value)
        row.store([out + i * stride], [result.value], count=columns)
        code.require(~any_cancelled, otherwise=i + 1)
