"""Routines that evaluate a formula, or its features, on one real row at a time in float64.

A sparse row arrives scattered into a dense one, with its `support`: the list of its non-zero
columns. Sums whose terms vanish with the row then visit those columns only.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from llvmlite import ir

from nbkernels._compile.assembler import DOUBLE, FLOATS, Code, Value, routine
from nbkernels._compile.faults import Fault
from nbkernels._compile.formula import operations
from nbkernels._compile.formula.nodes import POINT_X, POINT_Y, Node
from nbkernels._compile.formula.plan import differences_first, passes_differences, plan
from nbkernels._compile.pointers import INT
from nbkernels._compile.processor import TileShape

_STACK_ROW = 1024  # Longer copies of a row go to the heap.


class Variant(NamedTuple):
    """One compiled form of a formula."""

    root: Node
    itemsize: int
    sparse: bool
    shape: TileShape


def constant_array(constants: Value, node: Node) -> tuple[Value, Value]:
    """The start and the length of an `array` node."""
    return constants + constants[node.detail].to(INT), constants[node.detail + 1].to(INT)


class Evaluator:
    """Emits the code of graphs, given where their points lie."""

    def __init__(
        self,
        code: Code,
        constants: Value,
        rows: dict[Node, Value],
        width: Value,
        support: tuple[Value, Value] | None = None,
    ) -> None:
        self.code, self.constants, self.support = code, constants.pointer_to(DOUBLE), support
        self.memory = {point: (row, width) for point, row in rows.items()}
        self.numbers: dict[Node, Value] = {}
        self.centres: dict[int, Value] = {}
        self.tile_real = DOUBLE

    def width(self, node: Node) -> Value:
        """A vector's length. This also emits all that its coordinates share, ahead of any loop."""
        if node.op == "array":
            self.memory[node] = constant_array(self.constants, node)
        elif node.op == "map" and node not in self.memory:
            out = self.code.stack(INT, 2)
            self._call_foreign(node, *self._materialise(node.args[0]), out)
            self.code.free_on_exit(out[0])
            self.code.require(out[1] > 0, Fault.WIDTHS)
            self.memory[node] = out[0].pointer_to(DOUBLE), out[1]
        if node in self.memory:
            return self.memory[node][1]
        for argument in node.args:
            if not argument.is_vector:
                self.number(argument)
        widths = [
            self.width(argument) for argument in dict.fromkeys(node.args) if argument.is_vector
        ]
        if node.op == "take":
            self.numbers[Node("length", node.args[0])] = widths[0]
            return widths[-1]
        if node.op == "narrow":
            self.code.require(widths[0].to(DOUBLE) <= self.number(node.args[1]), Fault.TOO_WIDE)
        for other in widths[1:]:
            self.code.require(widths[0].equals(other), Fault.WIDTHS)
        return widths[0]

    def coordinate(self, node: Node, k: Value, known: dict[Node, Value] | None = None) -> Value:
        """Coordinate `k` of a vector whose `width` has been emitted."""
        known = {} if known is None else known
        if not node.is_vector:
            return self.numbers[node]
        if node in self.memory:
            return self.memory[node][0][k].to(DOUBLE)
        if node.op == "take":
            length = self.numbers[Node("length", node.args[0])]
            return self.coordinate(node.args[0], self.position(node.args[1], k, length))
        if node.op == "shifted":
            return self._less(node.args[0], k, self.centres[node.detail][k])
        if node not in known:
            operands = [self.coordinate(argument, k, known) for argument in node.args]
            if node.op == "centred":
                operands[0] -= self.centres[node.detail][k]
            known[node] = self._apply(node, operands)
        return known[node]

    def _less(self, node: Node, k: Value, centre: Value) -> Value:
        """Coordinate `k` less the centre. They meet in the data's units, where that is exact."""
        if not (passes_differences(node) and node.args[0].is_vector):
            return self.coordinate(node, k) - centre
        inner, other = node.args
        if node.op == "div":
            scale = self.coordinate(other, k)
            return self._less(inner, k, centre * scale) / scale
        if node.op == "take":
            k = self.position(other, k, self.numbers[Node("length", inner)])
        return self._less(inner, k, centre)

    def position(self, positions: Node, k: Value, length: Value) -> Value:
        """Entry `k` of some positions, as a checked index into a vector of that length."""
        position = self.coordinate(positions, k).to(INT)
        position = (position < 0).select(position + length, position)
        self.code.require((position >= 0) & (position < length), Fault.COLUMN)
        return position

    @contextlib.contextmanager
    def each_nonzero(self, node: Node) -> Iterator[Value]:
        """A loop over the coordinates at which a vector may be non-zero."""
        width = self.width(node)
        aligned = not any(part.op in ("take", "map") for part in node.walk())
        if self.support and aligned and node.vanishes(lambda part: part.op == "point"):
            columns, count = self.support
            with self.code.loop(0, count) as entry:
                yield columns.pointer_to(INT)[entry]
        else:
            with self.code.loop(0, width) as k:
                yield k

    def number(self, node: Node) -> Value:
        if node not in self.numbers:
            self.numbers[node] = self._number(node)
        return self.numbers[node]

    def _number(self, node: Node) -> Value:
        code = self.code
        if node.op == "constant":
            return self.constants[node.detail]
        if node.op == "literal":
            return code.real(node.detail)
        if node.op == "sum":
            total = code.variable(code.real(0))
            with self.each_nonzero(node.args[0]) as k:
                term = self.coordinate(node.args[0], k)
                total[0] = Value(code, code.builder.fadd(total[0].ir, term.ir, flags=["reassoc"]))
            return total[0]
        if node.op == "member":
            code.require(self.width(node.args[0]).equals(1), Fault.WIDTHS)
            index, size = self.coordinate(node.args[0], code.integer(0)), self.number(node.args[1])
            whole = index.equals(index.llvm("floor"))
            code.require(whole & (index >= 0) & (index < size), Fault.MEMBER)
            return index
        if node.op == "lookup":
            size, row, column = (self.number(argument).to(INT) for argument in node.args[1:])
            return constant_array(self.constants, node.args[0])[0][row * size + column]
        if node.op in ("call", "pair_call"):
            state = [self.constants[node.detail + 1].to(INT)] if node.op == "pair_call" else []
            rows = [part for argument in node.args for part in self._materialise(argument)]
            out = code.stack(DOUBLE)
            self._call_foreign(node, *state, *rows, out)
            return out[0]
        return self._apply(node, [self.number(argument) for argument in node.args])

    def _apply(self, node: Node, operands: list[Value]) -> Value:
        if node.op in ("rounded", "centred"):
            return operands[0].to(self.tile_real).to(DOUBLE)
        if node.op == "nonnegative":
            self.code.require(~(operands[0] < 0), Fault.NEGATIVE)
        if node.op in ("nonnegative", "narrow"):
            return operands[0]
        return operations.apply(node.op, *operands)

    def _call_foreign(self, node: Node, *arguments: Value) -> None:
        fault = self.code.call_routine(self.constants[node.detail].to(INT), *arguments)
        self.code.require(fault.equals(0), fault)

    def buffer(self, width: Value) -> Value:
        """Room for so many doubles, until the routine returns."""
        code = self.code
        place = code.variable(code.stack(DOUBLE, _STACK_ROW))
        with code.when(width > _STACK_ROW, likely=False):
            place[0] = code.call("malloc", ir.IntType(8).as_pointer(), width * 8).pointer_to(DOUBLE)
            address = Value(code, code.builder.ptrtoint(place[0].ir, INT))
            code.require(address.differs(0), Fault.MEMORY)
            code.free_on_exit(address)
        return place[0]

    def _materialise(self, node: Node) -> tuple[Value, Value]:
        """A vector as float64 in memory, for foreign code."""
        width = self.width(node)
        if node in self.memory and self.memory[node][0].type.pointee == DOUBLE:
            return self.memory[node]
        place = self.buffer(width)
        with self.code.loop(0, width) as k:
            place[k] = self.coordinate(node, k)
        return place, width


class Pair(NamedTuple):
    """A formula on two rows of the given item size."""

    root: Node
    itemsize: int
    sparse: bool


@routine
def value(
    code: Code,
    pair: Pair,
    constants: Value,
    x: Value,
    y: Value,
    width: Value,
    support: Value,
    count: Value,
    out: Value,
) -> None:
    """The kernel's value on two rows. If they are sparse, the support covers both."""
    real = FLOATS[pair.itemsize]
    rows = {POINT_X: x.pointer_to(real), POINT_Y: y.pointer_to(real)}
    evaluator = Evaluator(code, constants, rows, width, (support, count) if pair.sparse else None)
    out.pointer_to(DOUBLE)[0] = evaluator.number(differences_first(pair.root))


def _features(variant: Variant) -> tuple[Node, ...]:
    return plan(variant.root, variant.itemsize, variant.sparse).features


@routine
def measure(
    code: Code, variant: Variant, constants: Value, x: Value, width: Value, starts: Value
) -> None:
    """Lay the features end to end: feature f lies from `starts[f]` to `starts[f + 1]`."""
    evaluator = Evaluator(code, constants, {POINT_X: x.pointer_to(DOUBLE)}, width)
    starts = starts.pointer_to(INT)
    starts[0] = code.integer(0)
    for f, feature in enumerate(_features(variant)):
        starts[f + 1] = starts[f] + (evaluator.width(feature) if feature.is_vector else 1)


@routine
def prepare_dense(
    code: Code,
    variant: Variant,
    constants: Value,
    x: Value,
    width: Value,
    starts: Value,
    centre: Value,
    out: Value,
) -> None:
    """Write the features of one row, in the tile's precision."""
    real, starts = FLOATS[variant.itemsize], starts.pointer_to(INT)
    evaluator = Evaluator(code, constants, {POINT_X: x.pointer_to(DOUBLE)}, width)
    evaluator.tile_real = real
    for f, feature in enumerate(_features(variant)):
        place = out.pointer_to(real) + starts[f]
        if not feature.is_vector:
            place[0] = evaluator.number(feature).to(real)
            continue
        evaluator.centres[f] = centre.pointer_to(DOUBLE) + starts[f]
        length = evaluator.width(feature)
        code.require(length.equals(starts[f + 1] - starts[f]), Fault.WIDTHS)
        with code.loop(0, length) as k:
            place[k] = evaluator.coordinate(feature, k).to(real)


@routine
def prepare_sparse(
    code: Code,
    variant: Variant,
    constants: Value,
    x: Value,
    width: Value,
    support: Value,
    count: Value,
    starts: Value,
    ends: Value,
    positions: Value,
    values: Value,
) -> None:
    """Append the features of one row: the non-zeros of each vector, and each number.

    Entries are written from `ends[0]` on, and those of feature f end at `ends[f + 1]`.
    """
    real, starts, ends = FLOATS[variant.itemsize], starts.pointer_to(INT), ends.pointer_to(INT)
    positions, values = positions.pointer_to(INT), values.pointer_to(real)
    evaluator = Evaluator(code, constants, {POINT_X: x.pointer_to(DOUBLE)}, width, (support, count))
    end = code.variable(ends[0])

    def append(position: Value, number: Value) -> None:
        positions[end[0]], values[end[0]] = position, number.to(real)
        end[0] += 1

    for f, feature in enumerate(_features(variant)):
        if feature.is_vector:
            code.require(evaluator.width(feature).equals(starts[f + 1] - starts[f]), Fault.WIDTHS)
            with evaluator.each_nonzero(feature) as k:
                number = evaluator.coordinate(feature, k)
                with code.when(number.differs(0)):
                    append(k, number)
        else:
            append(code.integer(0), evaluator.number(feature))
        ends[f + 1] = end[0]
