"""The routine that fills a block of kernel values from dense features, a register tile at a time.

The features of each x lie in a row. Those of y lie in panels of `lanes` points, coordinate by
coordinate, so that one load gives one coordinate of all those points. Each load then serves every
row of the tile, as in a blocked matrix product.

A tile first computes the formula's sums over coordinates, for all of its rows together. The rest of
the formula is elementwise, and is computed a row or two at a time as the results are stored.
"""

import functools
from collections.abc import Callable, Iterator

from nbkernels._compile import processor
from nbkernels._compile.faults import Fault
from nbkernels._compile.formula import point_code
from nbkernels._compile.formula.nodes import Node, X
from nbkernels._compile.formula.plan import plan, views_of
from nbkernels._compile.formula.point_code import Pair, Variant
from nbkernels._compile.formula.tile import RUN_LENGTH, TileRow
from nbkernels._compile.pointers import INT
from nbkernels._compile.simd.assembler import DOUBLE, FLOATS, Code, Value, Variable, routine
from nbkernels._compile.simd.vector_math import concatenate

# Up to this width a distance costs less by differences than by the expansion and its check.
_DIFFERENCES_UP_TO = 20 if processor.ADDS_APART else 6
# Above this squared norm, the expansion might overflow though the distance does not. By item size.
_LARGEST_SAFE_NORM = {4: 1e37, 8: 1e307}
_REGISTERS_TOGETHER = 4  # Enough independent results to hide the latency of a multiply-add.


def load_starts(starts: Value, feature_count: int) -> list[Value]:
    """Load the offset of each feature within a point, and last the length of all together."""
    return [starts.pointer_to(INT)[f] for f in range(feature_count + 1)]


def _view_width(starts: list[Value], view: Node) -> Value:
    return starts[view.detail + 1] - starts[view.detail]


class Tile:
    """Emits the code for some rows of features against one panel.

    Attributes:
        row: Emits the elementwise operations.
        starts: The result of `load_starts`.
        xs: For each row, a pointer to the features of its point x.
        panel: A pointer to the panel.
        known: For each row, the values that have been computed for all later code to use.
    """

    def __init__(self, row: TileRow, starts: list[Value], xs: list[Value], panel: Value) -> None:
        self.row = row
        self.code = row.code
        self.starts = starts
        self.xs = xs
        self.panel = panel
        self.known: list[dict[Node, Value]] = [{} for _ in xs]
        self._visited: set[Node] = set()

    def compute_sums(self, node: Node) -> None:
        """Compute every sum and distance in the graph, innermost first, into `known`."""
        if node in self._visited:
            return
        self._visited.add(node)
        if node.op == "distance":  # It computes the sum among its arguments only where it must.
            self._remember(node, self._distance(node))
            return
        for argument in node.args:
            self.compute_sums(argument)
        if node.op == "sum":
            self._remember(node, self._sum(node.args[0]))

    def evaluate(self, node: Node, r: int, k: Value | int = 0) -> Value:
        """Return a node's value in row r; for a vector, coordinate k. Its sums must be known."""
        # A copy, because what is emitted within a loop or a branch cannot be used after it.
        known = dict(self.known[r])
        return self.row.evaluate(node, known, functools.partial(self._load, r, k))

    def evaluate_rows(self, node: Node, wide_row: TileRow) -> Iterator[Value]:
        """Yield a number's value in each row. Its sums must be known.

        As many rows as fill the lanes of `wide_row` are computed as one vector.
        """
        lanes = self.row.lanes
        together = wide_row.lanes // lanes
        for first in range(0, len(self.xs), together):
            rows = range(first, first + together)
            known = {}
            for part in self.known[first]:
                known[part] = concatenate([self.known[r][part] for r in rows])
            results = wide_row.evaluate(node, known, functools.partial(self._load_rows, rows))
            for start in range(0, results.lanes, lanes):
                yield results.shuffle(range(start, start + lanes))

    def _load_rows(self, rows: range, feature: Node) -> Value:
        return concatenate([self._load(r, 0, feature) for r in rows])

    def _remember(self, node: Node, values: list[Value]) -> None:
        for known, value in zip(self.known, values, strict=True):
            known[node] = value

    def _load(self, r: int, k: Value | int, feature: Node) -> Value:
        lanes = self.row.lanes
        position = self.starts[feature.detail] + (k if feature.is_vector else 0)
        if feature.sides == X:
            return self.xs[r][position].broadcast(lanes)
        return (self.panel + position * lanes).load(lanes)

    def width(self, vector: Node) -> Value:
        """Return the number of a vector's coordinates."""
        return _view_width(self.starts, views_of(vector)[0])

    def _sum(self, term: Node) -> list[Value]:
        """Return the sum of `term` over the coordinates, for each row."""
        code = self.code
        width = self.width(term)
        rows = range(len(self.xs))

        def run(start: Value | int, stop: Value, initial: Callable[[int], Value]) -> list[Value]:
            """Return `initial(r)` plus the terms from `start` to `stop`, for each row r."""
            sums = [Variable(initial(r)) for r in rows]
            with code.loop(start, stop) as k:
                for r in rows:
                    sums[r].value += self.evaluate(term, r, k)
            return [total.value for total in sums]

        # The first run starts from its first term, not from zero, which saves an addition.
        first_stop = width.minimum(RUN_LENGTH)
        first_run = run(1, first_stop, initial=lambda r: self.evaluate(term, r, k=0))
        totals = [Variable(total) for total in first_run]
        with code.if_then(width > RUN_LENGTH):
            # The totals wait in memory, so that the registers are left to each later run.
            spilled = code.stack(self.row.zero().type, len(rows))
            code.keep_in_memory(spilled)
            for r in rows:
                spilled[r] = first_run[r]
            with code.loop(RUN_LENGTH, width, RUN_LENGTH) as start:
                stop = (start + RUN_LENGTH).minimum(width)
                later_run = run(start, stop, initial=lambda r: self.row.zero())
                for r in rows:
                    spilled[r] += later_run[r]
            for r in rows:
                totals[r].value = spilled[r]
        return [total.value for total in totals]

    def _distance(self, node: Node) -> list[Value]:
        """Return a `distance` for each row, as |x|^2 + |y|^2 - 2 x.y on centred points.

        The whole tile uses differences instead if the points are short, or if that expansion
        cancels or may overflow anywhere in it.
        """
        by_differences, x, y, x_norm, y_norm, least = node.args
        code = self.code
        results = [Variable(self.row.zero()) for _ in self.xs]
        differences_are_cheap = node.detail
        is_short = self.width(x) <= (_DIFFERENCES_UP_TO if differences_are_cheap else 0)
        use_differences = Variable(is_short)
        with code.if_then(~is_short):
            norms = Node("add", x_norm, y_norm)
            for r, dot in enumerate(self._sum(Node("mul", x, y))):
                results[r].value = self.evaluate(norms, r) + dot * -2.0
            cancels = self._cancels(results, least)
            use_differences.value = cancels | ~self._are_safe_norms(x_norm)
        with code.if_then(use_differences.value):
            for result, total in zip(results, self._sum(by_differences.args[0]), strict=True):
                result.value = total
        return [result.value for result in results]

    def _cancels(self, results: list[Variable], least: Node) -> Value:
        """Whether any result in the tile fails to exceed the least safe one."""
        smallest = results[0].value
        for result in results[1:]:
            smallest = smallest.minimum(result.value)
        is_safe = smallest > self.evaluate(least, r=0)  # It depends only on y, so any row will do.
        return (~is_safe).any()

    def _are_safe_norms(self, x_norm: Node) -> Value:
        """Whether the squared norm of every row's x is too small to overflow, and is not NaN."""
        position = self.starts[x_norm.detail]
        limit = _LARGEST_SAFE_NORM[self.row.itemsize]
        are_safe = self.xs[0][position] < limit
        for x in self.xs[1:]:
            are_safe &= x[position] < limit
        return are_safe


def _require_equal_widths(code: Code, pair: Node, starts: list[Value]) -> None:
    """Return a fault from the routine unless the features in each sum are equally long."""
    for node in pair.walk():
        if node.op == "sum":
            first, *others = [_view_width(starts, view) for view in views_of(node.args[0])]
            for other in others:
                code.require(first.equals(other), Fault.WIDTHS)


def _rows_together(variant: Variant) -> int:
    """Return how many rows of a tile go through the elementwise part as one vector.

    The long polynomials of float64 leave the processor waiting unless several registers share them.
    """
    shape = variant.shape
    is_narrow = variant.itemsize == 8 and shape.vectors < _REGISTERS_TOGETHER
    return 2 if is_narrow and shape.rows % 2 == 0 else 1


@routine
def fill(
    code: Code,
    variant: Variant,
    constants: Value,
    starts: Value,
    xs: Value,
    rows: Value,
    panels: Value,
    columns: Value,
    out: Value,
    stride: Value,
) -> None:
    """Set `out[i, j] = k(x_i, y_j)`. The features and the results are in the tile's precision.

    Args:
        code: The routine being written.
        variant: Its settings.
        constants: The formula's constants.
        starts: The offsets of a point's features, from `point_code.measure`.
        xs: The features of the points x, row by row.
        rows: The number of points x.
        panels: The features of the points y, padded to a whole number of panels.
        columns: The number of points y.
        out: Where to write the block.
        stride: The distance between its rows.
    """
    features, pair = plan(variant.root, variant.itemsize, sparse=False)
    real = FLOATS[variant.itemsize]
    xs = xs.pointer_to(real)
    panels = panels.pointer_to(real)
    out = out.pointer_to(real)
    offsets = load_starts(starts, len(features))
    width = offsets[-1]

    if pair is None:  # The scalar path: a panel is one point, and its one feature is its row.
        settings = Pair(variant.root, variant.itemsize, sparse=False)
        value = point_code.value(code.builder.module, settings)
        no_support = code.integer(0)
        result = code.stack(DOUBLE)
        with code.loop(0, rows) as i, code.loop(0, columns) as j:
            x = xs + i * width
            y = panels + j * width
            fault = code.call_routine(value, constants, x, y, width, no_support, no_support, result)
            code.require(fault.equals(Fault.NONE), fault)
            out[i * stride + j] = result[0].astype(real)
        return

    _require_equal_widths(code, pair, offsets)
    height = variant.shape.rows
    lanes = variant.shape.columns(variant.itemsize)
    row = TileRow(code, pair, constants, variant.itemsize, lanes)
    together = _rows_together(variant)
    wide_row = TileRow(code, pair, constants, variant.itemsize, together * lanes)
    with code.loop(0, rows, height) as i:
        # A tile that reaches past the last row computes that row again.
        row_indices = [(i + r).minimum(rows - 1) for r in range(height)]
        with code.loop(0, columns, lanes) as j:
            points = [xs + index * width for index in row_indices]
            tile = Tile(row, offsets, points, panels + j * width)
            tile.compute_sums(pair)
            targets = [out + (index * stride + j) for index in row_indices]
            results = tile.evaluate_rows(pair, wide_row)
            row.store(targets, results, count=columns - j)
