"""The source of a GPU kernel, from the same plan of a formula as the CPU's tiles.

A warp takes 32 rows, and walks along the columns 32 at a time. Lane 4 g + t holds the rows g + 8 r
and the columns 2 t + e + 8 b: 4 x 8 values in registers, which is how the tensor cores leave them.
For a large formula it holds only column t of 4, and the tensor cores are not used.
Features lie feature by feature, so that a warp's loads are contiguous. Nothing is shared or
atomic, so results repeat exactly.

A wide float32 inner product is split into high and low TF32 parts, and three of their products keep
float32's accuracy (Ootomo and Yokota, 2022). A distance that would cancel is redone by differences.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nbkernels._compile.formula.nodes import Node, X
from nbkernels._compile.formula.plan import views_of

WARP, WARPS = 32, 4
DEPTH = 8  # Of a tensor core's product. Vector features are padded to a multiple, with zeros.
_TENSOR_FROM = 16
_MOST_NODES = 40  # A larger formula would spill registers, and compile for minutes.
_FORMS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "fmod": "fmod({}, {})",
    "neg": "-{}",
    "minimum": "{1} if {1} < {0} or {1} != {1} else {0}",
    "maximum": "{1} if {1} > {0} or {1} != {1} else {0}",
    "less": "real({} < {})",
    "less_equal": "real({} <= {})",
    "equal": "real({} == {})",
    "not_equal": "real({} != {})",
    "where": "{1} if {0} != 0 else {2}",
}


class Design(NamedTuple):
    """Feature f has `widths[f]` rows from `starts[f]`. With no `vectors`, the values are stored."""

    pair: Node
    starts: tuple[int, ...]
    widths: tuple[int, ...]
    itemsize: int
    tensor_cores: bool
    vectors: int


class _Writer:
    def __init__(self, design: Design) -> None:
        self.design, self.depth = design, 0
        self.is_wide = len(list(design.pair.walk())) <= _MOST_NODES
        wide = [f"2 * t + {q % 2 + 8 * (q // 2)}" for q in range(8)]
        self.columns = wide if self.is_wide else ["t"]
        self.entries = list(itertools.product(range(4), range(len(self.columns))))
        self.lines: list[str] = []
        self.known: dict[tuple[Node, int, int], str] = {}

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def named(self, text: str) -> str:
        self.line(f"{(name := f'v{len(self.lines)}')} = {text}")
        return name

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        """What is computed within it is forgotten after it."""
        self.line(head + ":")
        known, self.depth = dict(self.known), self.depth + 1
        yield
        self.known, self.depth = known, self.depth - 1

    def load(self, feature: Node, coordinate: str, point: str) -> str:
        start = self.design.starts[feature.detail]
        return f"{'A' if feature.sides == X else 'B'}[index({start} + {coordinate}), {point}]"

    def value(self, node: Node, r: int, q: int) -> str:
        """For row r and column q of the lane; for a vector, its coordinate k."""
        if node.op == "constant":
            return f"c{node.detail}"
        if node.op == "literal":
            return f"real({node.detail!r})"
        is_feature = node.op in ("view", "number")
        key = (node, r, q) if not is_feature else (node, r if node.sides == X else q, -1)
        if key not in self.known:
            if is_feature:
                point = f"i{r}" if node.sides == X else f"j{q}"
                text = self.load(node, "k" if node.is_vector else "0", point)
            elif node.op == "lookup":
                size, i, j = (f"int({self.value(part, r, q)})" for part in node.args[1:])
                text = f"real(c[int(c[{node.args[0].detail}]) + {i} * {size} + {j}])"
            else:
                operands = [self.value(part, r, q) for part in node.args]
                text = _FORMS.get(node.op, node.op + "({})").format(*operands)
            self.known[key] = self.named(text)
        return self.known[key]

    def width(self, term: Node) -> int:
        return self.design.widths[views_of(term)[0].detail]

    def plain_sums(self, term: Node, entries: list[tuple[int, int]]) -> list[str]:
        totals = [self.named("real(0)") for _ in entries]
        width = self.width(term)  # The compiler unrolls a loop whose length it knows.
        length = width if width < _TENSOR_FROM else f"min({width}, len(A))"
        with self.block(f"for k in range({length})"):
            for total, (r, q) in zip(totals, entries, strict=True):
                self.line(f"{total} += {self.value(term, r, q)}")
        return totals

    def halves(self, feature: Node, coordinate: str, point: str) -> tuple[str, str]:
        whole = self.named(self.load(feature, coordinate, point))
        high = self.named(f"tf32({whole})")
        return high, self.named(f"tf32({whole} - {high})")

    def tensor_dots(self, x: Node, y: Node) -> list[str]:
        totals = {entry: self.named("real(0)") for entry in self.entries}
        points = [self.named(f"index(min(left + {8 * b} + g, m - 1))") for b in range(4)]
        self.line("cuda.syncwarp()")
        with self.block(f"for k in range(0, {self.width(x)}, {DEPTH})"):
            depths = "k + t", "k + t + 4"
            xs = [[self.halves(x, k, f"i{r + h}") for k in depths for h in (0, 1)] for r in (0, 2)]
            for b, point in enumerate(points):
                ys = [self.halves(y, k, point) for k in depths]
                for a, fragment in enumerate(xs):
                    # The cores round towards zero, so the long sum is kept outside them.
                    part = "(real(0), real(0), real(0), real(0))"
                    for own, other in (1, 0), (0, 1), (0, 0):
                        left, right = (
                            ", ".join(p[own] for p in fragment),
                            ", ".join(p[other] for p in ys),
                        )
                        part = self.named(f"mma(({left}), ({right}), {part})")
                    for e in range(4):
                        self.line(f"{totals[2 * a + e // 2, 2 * b + e % 2]} += {part}[{e}]")
        return list(totals.values())

    def suits_cores(self, term: Node) -> bool:
        usable = self.is_wide and self.design.tensor_cores and self.design.itemsize == 4
        return usable and self.width(term) >= _TENSOR_FROM

    def sums(self, node: Node) -> list[str]:
        if node.op == "sum":
            term = node.args[0]
            sides = sorted(term.args, key=lambda part: part.sides)
            is_dot = term.op == "mul" and [(p.op, p.sides) for p in sides] == [
                ("view", 1),
                ("view", 2),
            ]
            suits = is_dot and self.suits_cores(term)
            return self.tensor_dots(*sides) if suits else self.plain_sums(term, self.entries)
        by_differences, x, y, *numbers = node.args
        if not self.suits_cores(x):
            return self.plain_sums(by_differences.args[0], self.entries)
        totals = self.tensor_dots(x, y)
        for total, (r, q) in zip(totals, self.entries, strict=True):
            x_norm, y_norm, least = (self.value(part, r, q) for part in numbers)
            self.line(f"{total} = {x_norm} + {y_norm} - real(2) * {total}")
            with self.block(f"if not {least} < {total} < real(1e37)"):
                self.line(f"{total} = {self.plain_sums(by_differences.args[0], [(r, q)])[0]}")
        return totals

    def reduce(self, node: Node) -> None:
        """Compute every sum in the graph, innermost first."""
        if node.op != "distance":
            for part in dict.fromkeys(node.args):
                self.reduce(part)
        if node.op in ("sum", "distance") and (node, 0, 0) not in self.known:
            totals = self.sums(node)
            self.known |= {
                (node, r, q): name for (r, q), name in zip(self.entries, totals, strict=True)
            }

    def emit_values(self) -> None:
        count = self.design.vectors
        values = {(r, q): self.value(self.design.pair, r, q) for r, q in self.entries}
        for r, q in [] if count else self.entries:
            self.line(f"out[i{r}, j{q}] = {values[r, q]}")
        for u in range(count):
            parts = [self.named("real(0)") for _ in range(4)]
            for q, column in enumerate(self.columns):
                with self.block(f"if left + {column} < m"):
                    weight = self.named(f"v[{u}, j{q}]")
                    for r, part in enumerate(parts):
                        self.line(f"{part} += {values[r, q]} * {weight}")
            for r, part in enumerate(parts):
                self.line(f"s{u}_{r} += {part}")


def source(design: Design) -> str:
    """It defines `tiles(A, B, c, v, out, span)`, for A's points against B's, with constants c.

    Block (x, y) takes `span` columns from y span. With vectors v, each of its lanes writes float64
    sums to a row of `out`: row (4 y + t) len(v) + u for vector u. Past an edge, a lane repeats the
    last point.
    """
    code = _Writer(design)
    sums = list(itertools.product(range(design.vectors), range(4)))
    with code.block("def tiles(A, B, c, v, out, span)"):
        code.line("thread, n, m = cuda.threadIdx.x, A.shape[1], B.shape[1]")
        code.line(f"top = {WARP} * ({WARPS} * cuda.blockIdx.x + thread // {WARP})")
        code.line(f"g, t, share = thread % {WARP} // 4, thread % 4, cuda.blockIdx.y")
        with code.block("if top >= n"):
            code.line("return")
        for r in range(4):
            code.line(f"i{r} = index(min(top + g + {8 * r}, n - 1))")
        for slot in sorted({node.detail for node in design.pair.walk() if node.op == "constant"}):
            code.line(f"c{slot} = real(c[{slot}])")
        for u, r in sums:
            code.line(f"s{u}_{r} = float64(0)")
        step = 4 * len(code.columns)
        with code.block(f"for left in range(share * span, min((share + 1) * span, m), {step})"):
            for q, column in enumerate(code.columns):
                code.line(f"j{q} = index(min(left + {column}, m - 1))")
            code.reduce(design.pair)
            code.emit_values()
        for u, r in sums:
            with code.block(f"if top + g + {8 * r} < n"):
                code.line(f"out[(4 * share + t) * {design.vectors} + {u}, i{r}] = s{u}_{r}")
    return "\n".join(code.lines)
