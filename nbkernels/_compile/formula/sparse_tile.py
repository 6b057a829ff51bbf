"""The routine that fills a block of kernel values from sparse rows and one scattered panel.

The panel holds a line of `lanes` numbers for each feature position at which any of its points is
non-zero. `lines[position]` finds that line; line 0 is all zeros. So the work for a pair of points
follows the non-zeros of x, and memory follows those of the panel, whatever the width.
"""

import functools
import math

from nbkernels._compile.assembler import BOOL, DOUBLE, FLOATS, INT32, Code, Value, routine
from nbkernels._compile.formula.nodes import Node, X
from nbkernels._compile.formula.plan import plan
from nbkernels._compile.formula.point_code import Variant
from nbkernels._compile.formula.tile import RUN, TileRow
from nbkernels._compile.pointers import INT

PANEL_BYTES = 256  # One row at a time needs this many independent sums to hide their latency.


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
    """`out[i, j] = k(x_i, y_j)`, or NaN where that is in doubt.

    An entry is in doubt where a sum has cancelled, and everywhere if the formula has no plan. It
    stops after the first row that has one, and returns how many rows it wrote; or else 0.
    """
    features, pair = plan(variant.root, variant.itemsize, True)
    real, lanes = FLOATS[variant.itemsize], PANEL_BYTES // variant.itemsize
    values, panel, out = (address.pointer_to(real) for address in (values, panel, out))
    starts, ends, positions = (address.pointer_to(INT) for address in (starts, ends, positions))
    if pair is None:
        with code.loop(0, columns) as j:
            out[j] = code.real(math.nan, real)
        code.result[0] = code.integer(1)
        return

    row = TileRow(code, pair, constants.pointer_to(DOUBLE), variant.itemsize, lanes)
    lines_of = [lines.pointer_to(INT32) + starts[f] for f in range(len(features))]
    with code.loop(0, rows) as i:
        bounds = ends + i * len(features)

        def load(entry: Value | None, feature: Node) -> Value:
            if feature.sides == X:
                return values[bounds[feature.detail] if entry is None else entry].repeat(lanes)
            line = lines_of[feature.detail][0 if entry is None else positions[entry]]
            return (panel + line.to(INT) * lanes).load(lanes)

        def evaluate(node: Node, entry: Value | None = None) -> Value:
            return row.evaluate(node, dict(known), functools.partial(load, entry))

        known: dict[Node, Value] = {}
        doubt = Value(code, BOOL(0)).repeat(lanes)
        for node in (part for part in pair.walk() if part.op == "sparse_sum"):
            term, x, start, *least = node.args
            total, stop = code.variable(evaluate(start)), bounds[x.detail + 1]
            with code.loop(bounds[x.detail], stop, RUN) as first:
                run = code.variable(row.zero())
                with code.loop(first, (first + RUN).at_most(stop)) as entry:
                    run[0] += evaluate(term, entry)
                total[0] += run[0]
            known[node] = total[0]
            if least:
                doubt |= ~(known[node].llvm("fabs") >= evaluate(least[0]))
        result, doubted = code.variable(evaluate(pair)), doubt.any()
        with code.when(doubted, likely=False):
            result[0] = doubt.select(math.nan, result[0])
        row.store([out + i * stride], lambda _: result[0], columns)
        code.require(~doubted, i + 1)
