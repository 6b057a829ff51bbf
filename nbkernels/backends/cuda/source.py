"""The source of a GPU kernel, from the same plan of a formula as the CPU's tiles.

A warp of 32 lanes computes a tile of 32 rows by 32 columns, and then moves to the right. Lane
4 g + t holds the rows g + 8 r and the columns 2 t + e + 8 b, for r and b below 4 and e below 2.
That is 4 x 8 values in registers, laid out as the tensor cores leave them. For a large formula, a
lane holds only column t of 4, and the tensor cores are not used.

The points come *packed* by `tiles.packed`: each 32 of them together, coordinate by coordinate, with
point g + 8 r at the place 4 g + r. So one load gives a lane a coordinate of its four rows, and two
give that of its eight columns. Nothing is atomic, so results repeat exactly.

Wide inner products run on the tensor cores. In float32 each number is split into a high and a low
TF32 part, and three of their products keep float32's accuracy (Ootomo and Yokota, 2022). If any of
a lane's distances would cancel, the lane computes them all again, by differences.

The generated code has these names:

    A, B        the packed points of the rows and of the columns, of which there are n and m
    V           the packed vectors, which are zero past their end
    c, c0, ...  the formula's constants, and those that are used, in the tile's precision
    powers      the table of `exp2`
    top, left   the tile's first row and first column
    s0_0, ...   for each vector and each of the lane's rows, the sum so far
    v12, ...    any other value, named after its line
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nbkernels._compile.formula.nodes import Node, X, Y
from nbkernels._compile.formula.plan import views_of

WARP = 32  # Lanes, and also the side of a tile.
WARPS = 4  # In a block.
_DEPTH = 8  # Coordinates in one product of the tensor cores.
_CHAIN = 2 * _DEPTH  # Coordinates that they sum by themselves in float32, rounding towards zero.
_TENSOR_FROM = 6  # Coordinates. A shorter sum is faster by plain arithmetic.
_UNROLLED = 32  # Coordinates for the tensor cores, up to which a lane keeps its rows' in registers.
_MOST_NODES = 40  # A larger formula would spill registers, and compile for minutes.
_LARGEST_NORM = {4: 1e37, 8: 1e307}  # Squared, by the floats' size. Two of these do not overflow.
_ROWS = range(4)  # Of a lane.
_HIGH, _LOW = range(2)  # The two TF32 parts of a number.
_BITS_OF_G = 16, 8, 4  # In a lane's number.
_BITS_OF_T = 2, 1
_ALL_LANES = 0xFFFFFFFF

# The code of each operation that is not a function of one number, such as "sqrt".
_TEMPLATES = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "divide({}, {})",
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

Entry = tuple[int, int]  # (r, q): the lane's row r, against its column q = 2 b + e.
Number = tuple[str, ...]  # The names of a number's parts: its two in TF32, or itself in float64.


class Design(NamedTuple):
    """All that the generated code depends on."""

    pair: Node  # The part of the formula that is computed for each pair.
    starts: tuple[int, ...]  # Each feature's first row in the prepared points; and then their end.
    widths: tuple[int, ...]  # Each feature's coordinates, without the padding.
    itemsize: int
    tensor_cores: bool
    vectors: int = 0  # How many the values are multiplied by. With none, they are stored.
    symmetric: bool = False  # Whether each value also stands for its mirror image.


def padded_width(width: int) -> int:
    """Return the rows that a feature takes, so that a tensor core never reads the next one's."""
    if width < _TENSOR_FROM:
        return width
    return _DEPTH if width <= _DEPTH else width + -width % _CHAIN


def _hidden(length: int) -> str:
    """Return the code of a loop's length that the compiler cannot know, and so does not unroll."""
    return f"min({length}, len(A))"


class _Writer:
    """Writes the lines that compute a lane's entries, and remembers which variable holds what."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.height = design.starts[-1]
        self.has_eight_columns = len(list(design.pair.walk())) <= _MOST_NODES
        self.columns = ["t"]  # The code of each of the lane's columns, counted from `left`.
        if self.has_eight_columns:
            self.columns = [f"2 * t + {e + 8 * b}" for b in range(4) for e in range(2)]
        self.entries = list(itertools.product(_ROWS, range(len(self.columns))))
        self.lines: list[str] = []
        self.indent = 0
        self.known: dict[tuple[Node, int, int] | str, str] = {}

    # Lines

    def line(self, text: str) -> None:
        self.lines.append("    " * self.indent + text)

    def assign(self, expression: str) -> str:
        """Write a new variable with this value, and return its name."""
        name = f"v{len(self.lines)}"
        self.line(f"{name} = {expression}")
        return name

    def once(self, expression: str) -> str:
        """Return the name of a variable with this value, which is written unless there is one."""
        if expression not in self.known:
            self.known[expression] = self.assign(expression)
        return self.known[expression]

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        """Indent lines under this head. What is computed within them is forgotten after them."""
        self.line(head + ":")
        known_before = dict(self.known)
        self.indent += 1
        yield
        self.indent -= 1
        self.known = known_before

    # Loads, from a packed array with `height` coordinates for each point

    def load_four(self, array: str, height: int, coordinate: str, first: str, lane: str) -> str:
        """Return the name of a coordinate of the points `first + lane + 8 r`, as a tuple."""
        place = f"{first} * {height} + {WARP} * ({coordinate}) + 4 * ({lane})"
        return self.once(f"four({array}, {place})")

    def load_for_row(self, array: str, height: int, coordinate: str, r: int) -> str:
        return self.once(f"{self.load_four(array, height, coordinate, 'top', 'g')}[{r}]")

    def load_for_column(self, array: str, height: int, coordinate: str, q: int) -> str:
        if self.has_eight_columns:
            b, e = divmod(q, 2)
            four = self.load_four(array, height, coordinate, "left", f"2 * t + {e}")
            return self.once(f"{four}[{b}]")
        place = f"(left & -{WARP}) * {height} + 4 * ((left + t) & 7) + (left >> 3 & 3)"
        return self.once(f"{array}[index({place} + {WARP} * ({coordinate}))]")

    # Single values

    def value(self, node: Node, r: int, q: int) -> str:
        """Return the name of the node's value at an entry: for a vector, of its coordinate k."""
        if node.op == "constant":
            return f"c{node.detail}"
        if node.op == "literal":
            return f"real({node.detail!r})"
        if node.op in ("view", "number"):
            coordinate = f"{self.design.starts[node.detail]} + {'k' if node.is_vector else 0}"
            if node.sides == X:
                return self.load_for_row("A", self.height, coordinate, r)
            return self.load_for_column("B", self.height, coordinate, q)
        if (node, r, q) not in self.known:
            self.known[node, r, q] = self.assign(self.expression(node, r, q))
        return self.known[node, r, q]

    def expression(self, node: Node, r: int, q: int) -> str:
        """Write the node's operands, and return the code that computes it from them."""
        if node.op == "lookup":
            table, *indices = node.args
            size, i, j = (f"int({self.value(part, r, q)})" for part in indices)
            return f"real(c[int(c[{table.detail}]) + {i} * {size} + {j}])"
        operands = [self.value(part, r, q) for part in node.args]
        if node.op == "exp2" and self.design.itemsize == 8:
            operands.append("powers")
        if node.op in _TEMPLATES:
            return _TEMPLATES[node.op].format(*operands)
        return f"{node.op}({', '.join(operands)})"

    # Sums over the coordinates. Each method returns the names of the sums, one for each entry.

    def width(self, vector: Node) -> int:
        return self.design.widths[views_of(vector)[0].detail]

    def suits_tensor_cores(self, vector: Node) -> bool:
        usable = self.has_eight_columns and self.design.tensor_cores
        return usable and self.width(vector) >= _TENSOR_FROM

    def plain_sums(self, term: Node) -> list[str]:
        """Sum any vector, by one loop for all of the entries."""
        totals = [self.assign("real(0)") for _ in self.entries]
        width = self.width(term)
        with self.block(f"for k in range({width if width < _TENSOR_FROM else _hidden(width)})"):
            for total, (r, q) in zip(totals, self.entries, strict=True):
                self.line(f"{total} += {self.value(term, r, q)}")
        return totals

    def fragment(self, feature: Node, first: str) -> list[list[Number]]:
        """Load what the lane gives the tensor cores, of the 8 coordinates from `first` on.

        That is the coordinates t and t + 4 of those, for each of the points g + 8 r.
        """
        array, corner = ("A", "top") if feature.sides == X else ("B", "left")
        start = self.design.starts[feature.detail]
        points: list[list[Number]] = [[] for _ in _ROWS]
        for half in 0, 4:
            four = self.load_four(array, self.height, f"{start + half} + {first} + t", corner, "g")
            for r, numbers in enumerate(points):
                whole = self.assign(f"{four}[{r}]")
                if self.design.itemsize == 8:
                    numbers.append((whole,))
                else:
                    high = self.assign(f"tf32({whole})")
                    numbers.append((high, self.assign(f"{whole} - {high}")))
        return points

    def chain(self, x: Node, y: Node, first: str) -> list[str]:
        """Sum the products of up to 16 coordinates from `first` on, within the tensor cores."""
        offsets = range(0, min(self.width(x), _CHAIN), _DEPTH)
        firsts = [f"{first} + {offset}" for offset in offsets]
        fragments = [(self.fragment(x, k), self.fragment(y, k)) for k in firsts]
        terms = [(_HIGH, _HIGH)]
        if self.design.itemsize == 4:  # The smallest come first, and so lose nothing to rounding.
            terms = [(_LOW, _HIGH), (_HIGH, _LOW), (_HIGH, _HIGH)]
        sums = {}
        for r, b in itertools.product((0, 2), range(4)):  # A block of 16 rows by 8 columns.
            results = self.once("(real(0), real(0), real(0), real(0))")
            for (x_part, y_part), (xs, ys) in itertools.product(terms, fragments):
                rows = xs[r][0], xs[r + 1][0], xs[r][1], xs[r + 1][1]
                left = ", ".join(number[x_part] for number in rows)
                right = ", ".join(number[y_part] for number in ys[b])
                results = self.assign(f"mma(({left}), ({right}), {results})")
            for place, entry in enumerate(itertools.product((r, r + 1), (2 * b, 2 * b + 1))):
                sums[entry] = f"{results}[{place}]"
        return [sums[entry] for entry in self.entries]

    def tensor_dots(self, x: Node, y: Node) -> list[str]:
        """Take the inner products of two features."""
        self.line("cuda.syncwarp()")
        width = self.width(x)
        if width <= _UNROLLED:
            chains = [self.chain(x, y, str(first)) for first in range(0, width, _CHAIN)]
            return [self.assign(" + ".join(parts)) for parts in zip(*chains, strict=True)]
        totals = [self.assign("real(0)") for _ in self.entries]
        with self.block(f"for k in range(0, {_hidden(width)}, {_CHAIN})"):
            for total, part in zip(totals, self.chain(x, y, "k"), strict=True):
                self.line(f"{total} += {part}")
        return totals

    def sums(self, node: Node) -> list[str]:
        """Compute a "sum" node."""
        term = node.args[0]
        factors = sorted(term.args, key=lambda part: part.sides)
        kinds = [(factor.op, factor.sides) for factor in factors]
        is_dot = term.op == "mul" and kinds == [("view", X), ("view", Y)]
        if is_dot and self.suits_tensor_cores(term):
            return self.tensor_dots(*factors)
        return self.plain_sums(term)

    def distances(self, node: Node) -> list[str]:
        """Compute a "distance" node: as |x|^2 + |y|^2 - 2 x . y where that is faster, and safe."""
        by_differences, x, y, *numbers = node.args
        squared_differences = by_differences.args[0]
        if not self.suits_tensor_cores(x):
            return self.plain_sums(squared_differences)
        totals = self.tensor_dots(x, y)
        checks = []
        for total, (r, q) in zip(totals, self.entries, strict=True):
            x_norm, y_norm, least_safe = (self.value(number, r, q) for number in numbers)
            self.line(f"{total} = cuda.fma(real(-2), {total}, {x_norm} + {y_norm})")
            checks.append(f"({total} > {least_safe})")
            for norm in x_norm, y_norm:
                checks.append(f"({norm} < real({_LARGEST_NORM[self.design.itemsize]}))")
        # One branch for them all, since a branch costs more than the rest of an entry.
        with self.block(f"if not {' & '.join(dict.fromkeys(checks))}"):
            for total, redone in zip(totals, self.plain_sums(squared_differences), strict=True):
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
        for r in _ROWS:
            row = f"top + g + {8 * r}"
            for q, column in enumerate(self.columns):
                with self.block(f"if ({row} < n) & (left + {column} < m)"):
                    self.line(f"out[index(({row}) * m + left + {column})] = {values[r, q]}")

    def multiply(self, values: dict[Entry, str], vector: int) -> None:
        """Sum each row's products in the tile's precision, and add those to the float64 sums."""
        height = self.design.vectors
        weights = [
            self.load_for_column("V", height, str(vector), q) for q in range(len(self.columns))
        ]
        for r in _ROWS:
            products = (f"{values[r, q]} * {weight}" for q, weight in enumerate(weights))
            self.line(f"s{vector}_{r} += {' + '.join(products)}")

    def multiply_mirrored(self, values: dict[Entry, str], vector: int) -> None:
        """Add the products of the tile's transpose to the sums of this warp's band of rows."""
        weights = [self.load_for_row("V", self.design.vectors, str(vector), r) for r in _ROWS]
        sums = []
        for q in range(len(self.columns)):
            products = (f"{values[r, q]} * {weight}" for r, weight in enumerate(weights))
            sums.append(self.assign(" + ".join(products)))
        column = "2 * t + (g & 1) + 8 * (g >> 1)" if self.has_eight_columns else "t"
        is_wanted = "band < share" if self.has_eight_columns else "(band < share) & (g == 0)"
        place = f"(band * {self.design.vectors} + {vector}) * n + left + {column}"
        total = self.across_lanes(sums, _BITS_OF_G)
        with self.block(f"if ({is_wanted}) & (left + {column} < n)"):
            self.line(f"out[index({place})] += {total}")

    def write_row_sums(self, vector: int) -> None:
        place = f"(share * {self.design.vectors} + {vector}) * n + top + g + 8 * t"
        total = self.across_lanes([f"s{vector}_{r}" for r in _ROWS], _BITS_OF_T)
        with self.block("if top + g + 8 * t < n"):
            self.line(f"out[index({place})] = {total}")

    def across_lanes(self, values: list[str], bits: tuple[int, ...]) -> str:
        """Sum each value over the lanes that differ in these bits. Returns the name of one sum.

        The lane in which the bits spell k gets that of `values[k]`. For each bit, two lanes swap
        halves of their values, so eight sums take seven exchanges.
        """
        self.line("cuda.syncwarp()")
        for bit in bits:
            half = len(values) // 2
            pairs = zip(values[:half], values[half:], strict=True) if half else [values * 2]
            values = []
            for first, second in pairs:
                kept = self.assign(f"{second} if lane & {bit} else {first}")
                sent = self.assign(f"{first} if lane & {bit} else {second}")
                received = f"cuda.shfl_xor_sync({_ALL_LANES}, {sent}, {bit})"
                values.append(self.assign(f"{kept} + {received}"))
        return values[0]


def source(design: Design) -> str:
    """Return the code of `tiles(A, B, c, powers, V, out, n, m, depth, span)`. Its arrays are flat.

    Each warp takes a *band* of `depth` rows, and a *share* of `span` columns. With no vectors, it
    writes the kernel's values to `out`. Otherwise `out` holds float64 sums, for the caller to add
    up: n for each share and each vector.

    If the design is symmetric, `depth` must equal `span`, and `out` must start as zeros. Only the
    squares on and above the diagonal are computed. Each one's transpose gives the sums for the
    square below the diagonal, which no other warp writes.
    """
    code = _Writer(design)
    slots = sorted({node.detail for node in design.pair.walk() if node.op == "constant"})
    with code.block("def tiles(A, B, c, powers, V, out, n, m, depth, span)"):
        code.line(f"lane = cuda.threadIdx.x & {WARP - 1}")
        code.line("g = lane >> 2")
        code.line("t = lane & 3")
        code.line(f"band = {WARPS} * cuda.blockIdx.x + cuda.threadIdx.x // {WARP}")
        code.line("share = cuda.blockIdx.y")
        if design.symmetric:
            with code.block("if band > share"):
                code.line("return")
        for slot in slots:
            code.line(f"c{slot} = real(c[{slot}])")

        step = 4 * len(code.columns)
        with code.block(f"for top in range(band * depth, min((band + 1) * depth, n), {WARP})"):
            for u, r in itertools.product(range(design.vectors), _ROWS):
                code.line(f"s{u}_{r} = float64(0)")
            with code.block(f"for left in range(share * span, min((share + 1) * span, m), {step})"):
                code.compute_sums(design.pair)
                values = {(r, q): code.value(design.pair, r, q) for r, q in code.entries}
                if design.vectors == 0:
                    code.store(values)
                for u in range(design.vectors):
                    code.multiply(values, u)
                    if design.symmetric:
                        code.multiply_mirrored(values, u)
            for u in range(design.vectors):
                code.write_row_sums(u)
    return "\n".join(code.lines)
