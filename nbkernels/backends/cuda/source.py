"""The source of a GPU kernel, from the same plan of a formula as the CPU's tiles.

A warp of 32 lanes takes 32 rows, and walks along the columns 32 at a time. Lane 4 g + t holds the
rows g + 8 r and the columns 2 t + e + 8 b, for r and b below 4 and e below 2. That is 4 x 8 values
in registers, laid out as the tensor cores leave them. For a large formula, a lane holds only column
t of 4, and the tensor cores are not used.

Prepared points lie feature by feature, so that a warp's loads are contiguous. Nothing is shared or
atomic, so results repeat exactly.

A wide float32 inner product is split into high and low TF32 parts, and three of their products keep
float32's accuracy (Ootomo and Yokota, 2022). A distance that would cancel is redone by differences.

The generated code has these names:

    A, B        the prepared points of the rows and of the columns, of which there are n and m
    c, c0, ...  the formula's constants, and those that are used, in the tile's precision
    top, left   the warp's first row, and the first column of its current step
    i0 to i3    the lane's rows
    j0 to j7    the lane's columns
    s0_0, ...   for each vector and each of the lane's rows, the sum so far
    v12, ...    any other value, named after its line
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nbkernels._compile.formula.nodes import Node, X, Y
from nbkernels._compile.formula.plan import views_of

WARP = 32  # Lanes, and also the rows that they take.
WARPS = 4  # In a block.
LANES_PER_ROW = 4  # Those that differ only in t. Each has its own part of the row's sums.
DEPTH = 8  # Of a tensor core's product. Vector features are padded to a multiple, with zeros.
_LANE_ROWS = 4
_TENSOR_FROM = 16  # Coordinates. A shorter sum does not repay the splitting of its numbers.
_MOST_NODES = 40  # A larger formula would spill registers, and compile for minutes.
_HIGH, _LOW = range(2)  # The two TF32 parts of a number.

# The code of each operation that is not a function of one number, such as "sqrt".
_TEMPLATES = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "fmod": "fmod({}, {})",
    "neg": "-{}",
    "minimum": "{1} if {1} < {0} or {1} != {1} else {0}",  # It keeps a NaN, as NumPy's does.
    "maximum": "{1} if {1} > {0} or {1} != {1} else {0}",
    "less": "real({} < {})",
    "less_equal": "real({} <= {})",
    "equal": "real({} == {})",
    "not_equal": "real({} != {})",
    "where": "{1} if {0} != 0 else {2}",
}

Entry = tuple[int, int]  # (r, q): the lane's row i{r}, against its column j{q}.


class Design(NamedTuple):
    """All that the generated code depends on."""

    pair: Node  # The part of the formula that is computed for each pair.
    starts: tuple[int, ...]  # Each feature's first row in the prepared points; and then their end.
    widths: tuple[int, ...]  # Each feature's coordinates, without the padding.
    itemsize: int
    tensor_cores: bool
    vectors: int  # How many the values are multiplied by. With none, they are stored.


class _Writer:
    """Writes the lines that compute a lane's entries, and remembers which variable holds what."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.has_eight_columns = len(list(design.pair.walk())) <= _MOST_NODES
        self.columns = ["t"]  # The code of each of the lane's columns, counted from `left`.
        if self.has_eight_columns:
            self.columns = [f"2 * t + {e + 8 * b}" for b in range(4) for e in range(2)]
        self.entries = list(itertools.product(range(_LANE_ROWS), range(len(self.columns))))
        self.lines: list[str] = []
        self.indent = 0
        self.known: dict[tuple[Node, int, int], str] = {}

    # Lines

    def line(self, text: str) -> None:
        self.lines.append("    " * self.indent + text)

    def assign(self, expression: str) -> str:
        """Write a new variable with this value, and return its name."""
        name = f"v{len(self.lines)}"
        self.line(f"{name} = {expression}")
        return name

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        """Indent lines under this head. What is computed within them is forgotten after them."""
        self.line(head + ":")
        known_before = dict(self.known)
        self.indent += 1
        yield
        self.indent -= 1
        self.known = known_before

    # Single values

    def load(self, feature: Node, coordinate: str, point: str) -> str:
        """Return the code that reads one coordinate of a point's feature."""
        array = "A" if feature.sides == X else "B"
        start = self.design.starts[feature.detail]
        return f"{array}[index({start} + {coordinate}), {point}]"

    def value(self, node: Node, r: int, q: int) -> str:
        """Return the name of the node's value at an entry: for a vector, of its coordinate k."""
        if node.op == "constant":
            return f"c{node.detail}"
        if node.op == "literal":
            return f"real({node.detail!r})"
        key = node, r, q
        if node.op in ("view", "number"):  # A feature is shared along a row, or down a column.
            key = node, r if node.sides == X else q, -1
        if key not in self.known:
            self.known[key] = self.assign(self.expression(node, r, q))
        return self.known[key]

    def expression(self, node: Node, r: int, q: int) -> str:
        """Write the node's operands, and return the code that computes it from them."""
        if node.op in ("view", "number"):
            point = f"i{r}" if node.sides == X else f"j{q}"
            return self.load(node, "k" if node.is_vector else "0", point)
        if node.op == "lookup":
            table, *indices = node.args
            size, i, j = (f"int({self.value(part, r, q)})" for part in indices)
            return f"real(c[int(c[{table.detail}]) + {i} * {size} + {j}])"
        operands = [self.value(part, r, q) for part in node.args]
        return _TEMPLATES.get(node.op, node.op + "({})").format(*operands)

    # Sums over the coordinates. Each method returns the names of the sums, one for each entry.

    def width(self, vector: Node) -> int:
        return self.design.widths[views_of(vector)[0].detail]

    def suits_tensor_cores(self, vector: Node) -> bool:
        usable = self.has_eight_columns and self.design.tensor_cores and self.design.itemsize == 4
        return usable and self.width(vector) >= _TENSOR_FROM

    def plain_sums(self, term: Node, entries: list[Entry]) -> list[str]:
        """Sum any vector, by one loop for all of these entries."""
        totals = [self.assign("real(0)") for _ in entries]
        width = self.width(term)
        # The compiler unrolls a loop whose length it knows, so a long one's is hidden from it.
        length = width if width < _TENSOR_FROM else f"min({width}, len(A))"
        with self.block(f"for k in range({length})"):
            for total, (r, q) in zip(totals, entries, strict=True):
                self.line(f"{total} += {self.value(term, r, q)}")
        return totals

    def fragment(self, feature: Node, points: list[str]) -> list[tuple[str, str]]:
        """Load what the lane gives a tensor core of these points, each number in its two parts."""
        numbers = []
        for coordinate in "k + t", "k + t + 4":
            for point in points:
                whole = self.assign(self.load(feature, coordinate, point))
                high = self.assign(f"tf32({whole})")
                low = self.assign(f"tf32({whole} - {high})")
                numbers.append((high, low))
        return numbers

    def split_product(self, xs: list[tuple[str, str]], ys: list[tuple[str, str]]) -> str:
        """Multiply two fragments, smallest terms first. Returns the name of the four results."""
        result = "(real(0), real(0), real(0), real(0))"
        for x_part, y_part in (_LOW, _HIGH), (_HIGH, _LOW), (_HIGH, _HIGH):
            left = ", ".join(number[x_part] for number in xs)
            right = ", ".join(number[y_part] for number in ys)
            result = self.assign(f"mma(({left}), ({right}), {result})")
        return result

    def tensor_dots(self, x: Node, y: Node) -> list[str]:
        """Take the inner products of two features, in blocks of 16 rows by 8 columns."""
        totals = {entry: self.assign("real(0)") for entry in self.entries}
        # A lane loads column g of each block, which is not one of those whose results it holds.
        loaded = [self.assign(f"index(min(left + {8 * b} + g, m - 1))") for b in range(4)]
        self.line("cuda.syncwarp()")
        with self.block(f"for k in range(0, {self.width(x)}, {DEPTH})"):
            row_fragments = {r: self.fragment(x, [f"i{r}", f"i{r + 1}"]) for r in (0, 2)}
            for b, point in enumerate(loaded):
                ys = self.fragment(y, [point])
                for r, xs in row_fragments.items():
                    results = self.split_product(xs, ys)
                    # The cores round towards zero, so the long sum is kept outside them.
                    entries = itertools.product((r, r + 1), (2 * b, 2 * b + 1))
                    for place, entry in enumerate(entries):
                        self.line(f"{totals[entry]} += {results}[{place}]")
        return list(totals.values())

    def sums(self, node: Node) -> list[str]:
        """Compute a "sum" node."""
        term = node.args[0]
        factors = sorted(term.args, key=lambda part: part.sides)
        kinds = [(factor.op, factor.sides) for factor in factors]
        is_dot = term.op == "mul" and kinds == [("view", X), ("view", Y)]
        if is_dot and self.suits_tensor_cores(term):
            return self.tensor_dots(*factors)
        return self.plain_sums(term, self.entries)

    def distances(self, node: Node) -> list[str]:
        """Compute a "distance" node: as |x|^2 + |y|^2 - 2 x . y where that is faster, and safe."""
        by_differences, x, y, *numbers = node.args
        squared_differences = by_differences.args[0]
        if not self.suits_tensor_cores(x):
            return self.plain_sums(squared_differences, self.entries)
        totals = self.tensor_dots(x, y)
        for total, (r, q) in zip(totals, self.entries, strict=True):
            x_norm, y_norm, least_safe = (self.value(number, r, q) for number in numbers)
            self.line(f"{total} = {x_norm} + {y_norm} - real(2) * {total}")
            with self.block(f"if not {least_safe} < {total} < real(1e37)"):
                (redone,) = self.plain_sums(squared_differences, [(r, q)])
                self.line(f"{total} = {redone}")
        return totals

    def compute_sums(self, node: Node) -> None:
        """Compute every sum in the graph, innermost first, so that `value` finds it known."""
        if node.op != "distance":  # Whose own sum is needed only where it is redone.
            for part in dict.fromkeys(node.args):
                self.compute_sums(part)
        if node.op in ("sum", "distance") and (node, 0, 0) not in self.known:
            totals = self.sums(node) if node.op == "sum" else self.distances(node)
            for (r, q), total in zip(self.entries, totals, strict=True):
                self.known[node, r, q] = total

    # What becomes of the kernel's values

    def store(self, values: dict[Entry, str]) -> None:
        for (r, q), value in values.items():
            self.line(f"out[i{r}, j{q}] = {value}")

    def multiply(self, values: dict[Entry, str], vector: int) -> None:
        """Sum this step's products in the tile's precision, and add those to the float64 sums."""
        parts = [self.assign("real(0)") for _ in range(_LANE_ROWS)]
        for q, column in enumerate(self.columns):
            with self.block(f"if left + {column} < m"):
                weight = self.assign(f"v[{vector}, j{q}]")
                for r, part in enumerate(parts):
                    self.line(f"{part} += {values[r, q]} * {weight}")
        for r, part in enumerate(parts):
            self.line(f"s{vector}_{r} += {part}")


def source(design: Design) -> str:
    """Return the code of `tiles(A, B, c, v, out, span)`.

    Block (x, y) of the grid takes `span` columns, starting at y span. With no vectors, it writes
    the kernel's values to `out`. Otherwise each lane writes its float64 sums for the vector v[u] to
    row (4 y + t) len(v) + u of `out`, for the caller to add up. Past an edge of the matrix, a lane
    repeats the last point.
    """
    code = _Writer(design)
    sums = list(itertools.product(range(design.vectors), range(_LANE_ROWS)))
    slots = sorted({node.detail for node in design.pair.walk() if node.op == "constant"})
    with code.block("def tiles(A, B, c, v, out, span)"):
        code.line("thread, n, m = cuda.threadIdx.x, A.shape[1], B.shape[1]")
        code.line(f"top = {WARP} * ({WARPS} * cuda.blockIdx.x + thread // {WARP})")
        code.line(f"g, t, share = thread % {WARP} // 4, thread % 4, cuda.blockIdx.y")
        with code.block("if top >= n"):
            code.line("return")
        for r in range(_LANE_ROWS):
            code.line(f"i{r} = index(min(top + g + {8 * r}, n - 1))")
        for slot in slots:
            code.line(f"c{slot} = real(c[{slot}])")
        for u, r in sums:
            code.line(f"s{u}_{r} = float64(0)")

        step = LANES_PER_ROW * len(code.columns)
        with code.block(f"for left in range(share * span, min((share + 1) * span, m), {step})"):
            for q, column in enumerate(code.columns):
                code.line(f"j{q} = index(min(left + {column}, m - 1))")
            code.compute_sums(design.pair)
            values = {(r, q): code.value(design.pair, r, q) for r, q in code.entries}
            if design.vectors == 0:
                code.store(values)
            for u in range(design.vectors):
                code.multiply(values, u)

        for u, r in sums:
            with code.block(f"if top + g + {8 * r} < n"):
                code.line(f"out[(4 * share + t) * {design.vectors} + {u}, i{r}] = s{u}_{r}")
    return "\n".join(code.lines)
