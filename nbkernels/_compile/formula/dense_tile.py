"""The routine that fills a block of kernel values from dense features, a register tile at a time.

The features of x lie in rows. Those of y lie in panels of `lanes` points, feature by feature, so
that one load gives one coordinate of a whole tile row. Each load then serves every row of the tile.
"""

import functools
import operator
from collections.abc import Callable

from nbkernels._compile.assembler import DOUBLE, FLOATS, Code, Value, routine
from nbkernels._compile.faults import Fault
from nbkernels._compile.formula import point_code
from nbkernels._compile.formula.nodes import Node, X
from nbkernels._compile.formula.plan import plan, views_of
from nbkernels._compile.formula.point_code import Pair, Variant
from nbkernels._compile.formula.tile import RUN, TileRow
from nbkernels._compile.pointers import INT

# Up to this width a distance costs less by differences than by the expansion and its check.
_DIFFERENCES_UP_TO = 6
_LARGEST_SAFE_NORM = {4: 1e37, 8: 1e307}


class Tile:
    """Some rows of features against one panel."""

    def __init__(self, row: TileRow, starts: list[Value], xs: list[Value], panel: Value) -> None:
        self.row, self.code, self.starts, self.xs, self.panel = row, row.code, starts, xs, panel
        self.known: list[dict[Node, Value]] = [{} for _ in xs]
        self._visited: set[Node] = set()

    def load(self, r: int, k: Value | int, feature: Node) -> Value:
        position = self.starts[feature.detail] + (k if feature.is_vector else 0)
        if feature.sides == X:
            return self.xs[r][position].repeat(self.row.lanes)
        return (self.panel + position * self.row.lanes).load(self.row.lanes)

    def evaluate(self, node: Node, r: int, k: Value | int = 0) -> Value:
        return self.row.evaluate(node, dict(self.known[r]), functools.partial(self.load, r, k))

    def width(self, term: Node) -> Value:
        view = views_of(term)[0]
        return self.starts[view.detail + 1] - self.starts[view.detail]

    def sum(self, term: Node) -> list[Value]:
        """The sum of `term` over the coordinates, for each row."""
        code, width, rows = self.code, self.width(term), range(len(self.xs))

        def run(start: Value | int, stop: Value, first: Callable[[int], Value]) -> list[Value]:
            sums = [code.variable(first(r)) for r in rows]
            with code.loop(start, stop) as k:
                for r in rows:
                    sums[r][0] += self.evaluate(term, r, k)
            return [total[0] for total in sums]

        first_run = run(1, width.at_most(RUN), lambda r: self.evaluate(term, r))
        totals = [code.variable(total) for total in first_run]
        with code.when(width > RUN):
            # In memory, so that the registers are left to the run.
            spilled = code.stack(self.row.zero().type, len(rows))
            code.escape(spilled)
            for r in rows:
                spilled[r] = first_run[r]
            with code.loop(RUN, width, RUN) as start:
                sums = run(start, (start + RUN).at_most(width), lambda _: self.row.zero())
                for r in rows:
                    spilled[r] += sums[r]
            for r in rows:
                totals[r][0] = spilled[r]
        return [total[0] for total in totals]

    def distance(self, node: Node, itemsize: int) -> list[Value]:
        """|x|^2 + |y|^2 - 2 x.y on centred points, or differences where that would cancel."""
        by_differences, x, y, x_norm, y_norm, least = node.args
        code, rows = self.code, range(len(self.xs))
        results = [code.variable(self.row.zero()) for _ in rows]
        narrow = self.width(x) <= (_DIFFERENCES_UP_TO if node.detail else 0)
        use_differences = code.variable(narrow)
        with code.when(~narrow):
            norms = Node("add", x_norm, y_norm)
            for r, dot in enumerate(self.sum(Node("mul", x, y))):
                results[r][0] = self.evaluate(norms, r) + dot * -2.0
            smallest = functools.reduce(Value.at_most, (result[0] for result in results))
            finite = (
                row[self.starts[x_norm.detail]] < _LARGEST_SAFE_NORM[itemsize] for row in self.xs
            )
            cancels = (~(smallest > self.evaluate(least, 0))).any()
            use_differences[0] = cancels | ~functools.reduce(operator.and_, finite)
        with code.when(use_differences[0]):
            for result, total in zip(results, self.sum(by_differences.args[0]), strict=True):
                result[0] = total
        return [result[0] for result in results]

    def reduce(self, node: Node, itemsize: int) -> None:
        """Compute every sum in the graph, innermost first."""
        if node in self._visited:
            return
        self._visited.add(node)
        if node.op != "distance":
            for argument in node.args:
                self.reduce(argument, itemsize)
        if node.op in ("sum", "distance"):
            sums = self.sum(node.args[0]) if node.op == "sum" else self.distance(node, itemsize)
            for known, total in zip(self.known, sums, strict=True):
                known[node] = total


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
    """`out[i, j] = k(x_i, y_j)` for `rows` rows of features and `columns` points in panels."""
    features, pair = plan(variant.root, variant.itemsize, False)
    real, height = FLOATS[variant.itemsize], variant.shape.rows
    xs, panels, out = (address.pointer_to(real) for address in (xs, panels, out))
    offsets = [starts.pointer_to(INT)[f] for f in range(len(features) + 1)]
    width = offsets[-1]
    if pair is None:  # The scalar path: a panel is one point, and its one feature is its row.
        value = point_code.value(code.builder.module, Pair(variant.root, variant.itemsize, False))
        result = code.stack(DOUBLE)
        with code.loop(0, rows) as i, code.loop(0, columns) as j:
            x, y = xs + i * width, panels + j * width
            fault = code.call_routine(value, constants, x, y, width, 0, 0, result)
            code.require(fault.equals(0), fault)
            out[i * stride + j] = result[0].to(real)
        return

    for term in (node.args[0] for node in pair.walk() if node.op == "sum"):
        first, *others = (offsets[v.detail + 1] - offsets[v.detail] for v in views_of(term))
        for other in others:
            code.require(first.equals(other), Fault.WIDTHS)
    lanes = variant.shape.columns(variant.itemsize)
    row = TileRow(code, pair, constants.pointer_to(DOUBLE), variant.itemsize, lanes)
    with code.loop(0, rows, height) as i:
        # Past the last row, compute that row again.
        indices = [(i + r).at_most(rows - 1) for r in range(height)]
        with code.loop(0, columns, lanes) as j:
            tile = Tile(row, offsets, [xs + index * width for index in indices], panels + j * width)
            tile.reduce(pair, variant.itemsize)
            targets = [out + (index * stride + j) for index in indices]
            row.store(targets, functools.partial(tile.evaluate, pair), columns - j)
