"""Routines that evaluate a formula, or its features, on one real row at a time in float64.

Intermediate vectors are not stored. A sum is one loop, which computes each coordinate of its term
from the rows themselves.

A sparse row arrives scattered into a dense one, with its support: the list of its non-zero columns.
Sums whose terms vanish with the row then visit those columns only.

The routines' arguments have these meanings throughout:

    constants        the formula's float64 constants
    x, y, width      rows, and their length
    support, count   the support as int64 columns, and its length
    starts           int64 offsets: feature f of a point lies from `starts[f]` to `starts[f + 1]`
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from nbkernels._compile.faults import Fault
from nbkernels._compile.formula import operations
from nbkernels._compile.formula.nodes import POINT_X, POINT_Y, Node
from nbkernels._compile.formula.plan import commutes_with_difference, differences_first, plan
from nbkernels._compile.pointers import INT
from nbkernels._compile.processor import TileShape
from nbkernels._compile.simd.assembler import BYTE, DOUBLE, FLOATS, Code, Value, Variable, routine

# A buffer of up to this many doubles is on the stack. A longer one costs a call of `malloc`.
_STACK_ROW = 1024


class Variant(NamedTuple):
    """One compiled form of a formula: its graph, and the tiles and the points that it is for."""

    root: Node
    itemsize: int
    sparse: bool
    shape: TileShape


class Pair(NamedTuple):
    """One compiled form of `value`: a formula's graph, and the kind of rows that it is for."""

    root: Node
    itemsize: int
    sparse: bool


def constant_array(constants: Value, node: Node) -> tuple[Value, Value]:
    """Return a pointer to the contents of an `array` node, and their length."""
    offset = constants[node.detail].astype(INT)
    start = constants + offset
    length = constants[node.detail + 1].astype(INT)
    return start, length


class Evaluator:
    """Emits the scalar code of graphs, given where their points lie.

    `number` emits a node that is one number. A vector takes two steps: `width` emits all that its
    coordinates share, ahead of any loop, and `coordinate` then emits one of them within the loop.

    Args:
        code: The routine being written.
        constants: The address of the formula's constants.
        rows: A pointer to the row of `POINT_X`, and of `POINT_Y` if the graphs use it.
        width: The length of those rows.
        support: For sparse rows, the address of their support and its length.

    Attributes:
        in_memory: A pointer and a length for each vector that is stored.
        numbers: Each number that has been emitted.
        centres: A pointer to the centre of each feature, by index, for `centred` and `shifted`.
        tile_real: The float type to which `rounded` and `centred` round.
    """

    def __init__(
        self,
        code: Code,
        constants: Value,
        rows: dict[Node, Value],
        width: Value,
        support: tuple[Value, Value] | None = None,
    ) -> None:
        self.code = code
        self.constants = constants.pointer_to(DOUBLE)
        self.support = support
        self.in_memory = {point: (row, width) for point, row in rows.items()}
        self.numbers: dict[Node, Value] = {}
        self.centres: dict[int, Value] = {}
        self.tile_real = DOUBLE
        self._indexed_widths: dict[Node, Value] = {}  # Of the vectors that a `take` reads.

    # Numbers.

    def number(self, node: Node) -> Value:
        """Return the value of a node that is one number, and emit it if it is new."""
        if node not in self.numbers:
            self.numbers[node] = self._emit_number(node)
        return self.numbers[node]

    def _emit_number(self, node: Node) -> Value:
        match node.op:
            case "constant":
                return self.constants[node.detail]
            case "literal":
                return self.code.real(node.detail)
            case "sum":
                return self._sum(node.args[0])
            case "member":
                return self._member(*node.args)
            case "lookup":
                size, row, column = [self.number(part).astype(INT) for part in node.args[1:]]
                table, _ = constant_array(self.constants, node.args[0])
                return table[row * size + column]
            case "call" | "pair_call":
                return self._foreign_number(node)
        return self._apply(node, [self.number(argument) for argument in node.args])

    def _sum(self, vector: Node) -> Value:
        code = self.code
        total = Variable(code.real(0))
        with self.each_nonzero(vector) as k:
            term = self.coordinate(vector, k)
            # "reassoc" lets LLVM add the terms in any order, and so vectorise the loop.
            added = code.builder.fadd(total.value.ir, term.ir, flags=["reassoc"])
            total.value = Value(code, added)
        return total.value

    def _member(self, vector: Node, size: Node) -> Value:
        """Return a vector's only coordinate, checked to be in `range(size)`."""
        self.code.require(self.width(vector).equals(1), Fault.WIDTHS)
        index = self.coordinate(vector, self.code.integer(0))
        limit = self.number(size)
        is_integer = index.equals(index.intrinsic("floor"))
        self.code.require(is_integer & (index >= 0) & (index < limit), Fault.MEMBER)
        return index

    def _apply(self, node: Node, operands: list[Value]) -> Value:
        """Emit an elementwise node, given its arguments as single numbers."""
        first = operands[0]
        match node.op:
            case "rounded" | "centred":
                return first.astype(self.tile_real).astype(DOUBLE)
            case "nonnegative":
                self.code.require(~(first < 0), Fault.NEGATIVE)  # A NaN passes.
                return first
            case "narrow":  # `width` has made its check.
                return first
        return operations.apply(node.op, *operands)

    # Vectors.

    def width(self, node: Node) -> Value:
        """Return a vector's length, after emitting all that its coordinates share."""
        if node.op == "array":
            self.in_memory[node] = constant_array(self.constants, node)
        elif node.op == "map" and node not in self.in_memory:
            self.in_memory[node] = self._foreign_vector(node)
        if node in self.in_memory:
            _, length = self.in_memory[node]
            return length

        for argument in node.args:
            if not argument.is_vector:
                self.number(argument)
        widths = [self.width(argument) for argument in node.distinct_args() if argument.is_vector]
        if node.op == "take":
            self._indexed_widths[node.args[0]] = widths[0]
            return widths[-1]
        if node.op == "narrow":
            fits = widths[0].astype(DOUBLE) <= self.number(node.args[1])
            self.code.require(fits, Fault.TOO_WIDE)
        for other in widths[1:]:
            self.code.require(widths[0].equals(other), Fault.WIDTHS)
        return widths[0]

    def coordinate(self, node: Node, k: Value, known: dict[Node, Value] | None = None) -> Value:
        """Return coordinate `k` of a vector whose `width` has been emitted.

        `known` holds coordinate `k` of other nodes, so that none is emitted twice.
        """
        if known is None:
            known = {}
        if not node.is_vector:
            return self.numbers[node]
        if node in self.in_memory:
            pointer, _ = self.in_memory[node]
            return pointer[k].astype(DOUBLE)
        if node.op == "take":
            vector, positions = node.args
            position = self.position(positions, k, self._indexed_widths[vector])
            return self.coordinate(vector, position)
        if node.op == "shifted":
            return self._shifted_coordinate(node.args[0], k, self.centres[node.detail][k])
        if node not in known:
            operands = [self.coordinate(argument, k, known) for argument in node.args]
            if node.op == "centred":
                operands[0] -= self.centres[node.detail][k]
            known[node] = self._apply(node, operands)
        return known[node]

    def _shifted_coordinate(self, node: Node, k: Value, centre: Value) -> Value:
        """Return coordinate `k` less `centre`, with x / s - c computed as (x - c s) / s.

        In the data's own units the subtraction is exact for points near the centre.
        """
        if not (commutes_with_difference(node) and node.args[0].is_vector):
            return self.coordinate(node, k) - centre
        vector, parameter = node.args
        if node.op == "div":
            scale = self.coordinate(parameter, k)
            return self._shifted_coordinate(vector, k, centre * scale) / scale
        if node.op == "take":
            k = self.position(parameter, k, self._indexed_widths[vector])
        return self._shifted_coordinate(vector, k, centre)

    def position(self, positions: Node, k: Value, length: Value) -> Value:
        """Return `positions[k]` as a checked index into a vector of that length.

        A negative position counts from the end, as in NumPy.
        """
        position = self.coordinate(positions, k).astype(INT)
        position = (position < 0).select(position + length, position)
        self.code.require((position >= 0) & (position < length), Fault.COLUMN)
        return position

    @contextlib.contextmanager
    def each_nonzero(self, node: Node) -> Iterator[Value]:
        """Loop over the coordinates at which a vector may be non-zero."""
        width = self.width(node)
        keeps_columns = not any(part.op in ("take", "map") for part in node.walk())
        if self.support and keeps_columns and node.vanishes(lambda part: part.op == "point"):
            columns, count = self.support
            with self.code.loop(0, count) as entry:
                yield columns.pointer_to(INT)[entry]
        else:
            with self.code.loop(0, width) as k:
                yield k

    def buffer(self, length: Value) -> Value:
        """Return a pointer to room for `length` doubles, which lasts until the routine returns."""
        code = self.code
        pointer = Variable(code.stack(DOUBLE, _STACK_ROW))
        with code.if_then(length > _STACK_ROW, likely=False):
            pointer.value = code.call("malloc", BYTE.as_pointer(), length * 8).pointer_to(DOUBLE)
            address = Value(code, code.builder.ptrtoint(pointer.value.ir, INT))
            code.require(address.differs(0), Fault.MEMORY)
            code.free_on_exit(address)
        return pointer.value

    # Foreign code. `foreign` describes its arguments.

    def _foreign_number(self, node: Node) -> Value:
        arguments = []
        if node.op == "pair_call":
            state = self.constants[node.detail + 1].astype(INT)
            arguments.append(state)
        for vector in node.args:
            arguments.extend(self._materialise(vector))
        out = self.code.stack(DOUBLE)
        self._call_foreign(node, *arguments, out)
        return out[0]

    def _foreign_vector(self, node: Node) -> tuple[Value, Value]:
        out = self.code.stack(INT, 2)  # For the address of the result, and its length.
        row, width = self._materialise(node.args[0])
        self._call_foreign(node, row, width, out)
        self.code.free_on_exit(out[0])
        self.code.require(out[1] > 0, Fault.WIDTHS)
        return out[0].pointer_to(DOUBLE), out[1]

    def _call_foreign(self, node: Node, *arguments: Value) -> None:
        address = self.constants[node.detail].astype(INT)
        fault = self.code.call_routine(address, *arguments)
        self.code.require(fault.equals(Fault.NONE), fault)

    def _materialise(self, node: Node) -> tuple[Value, Value]:
        """Return a pointer to a vector as float64, copying it if need be, and its length."""
        width = self.width(node)
        if node in self.in_memory:
            pointer, _ = self.in_memory[node]
            if pointer.type.pointee == DOUBLE:
                return pointer, width
        copy = self.buffer(width)
        with self.code.loop(0, width) as k:
            copy[k] = self.coordinate(node, k)
        return copy, width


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
    """Write k(x, y) to the double at `out`.

    The support of sparse rows must cover both of them. Dense rows ignore it.
    """
    real = FLOATS[pair.itemsize]
    rows = {POINT_X: x.pointer_to(real), POINT_Y: y.pointer_to(real)}
    evaluator = Evaluator(code, constants, rows, width, (support, count) if pair.sparse else None)
    out.pointer_to(DOUBLE)[0] = evaluator.number(differences_first(pair.root))


def _features(variant: Variant) -> tuple[Node, ...]:
    return plan(variant.root, variant.itemsize, sparse=variant.sparse).features


@routine
def measure(
    code: Code, variant: Variant, constants: Value, x: Value, width: Value, starts: Value
) -> None:
    """Fill `starts` from the lengths of the features of the float64 row x, laid end to end."""
    evaluator = Evaluator(code, constants, {POINT_X: x.pointer_to(DOUBLE)}, width)
    starts = starts.pointer_to(INT)
    starts[0] = code.integer(0)
    for f, feature in enumerate(_features(variant)):
        start = starts[f]
        length = evaluator.width(feature) if feature.is_vector else 1
        starts[f + 1] = start + length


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
    """Write the features of the float64 row x to `out`, in the tile's precision.

    `centre` is laid out as the features are, in float64. Only centred and shifted features read it.
    """
    real = FLOATS[variant.itemsize]
    starts = starts.pointer_to(INT)
    evaluator = Evaluator(code, constants, {POINT_X: x.pointer_to(DOUBLE)}, width)
    evaluator.tile_real = real
    for f, feature in enumerate(_features(variant)):
        target = out.pointer_to(real) + starts[f]
        if feature.is_vector:
            evaluator.centres[f] = centre.pointer_to(DOUBLE) + starts[f]
            length = evaluator.width(feature)
            # Foreign code may give this row another length than the one that was measured.
            code.require(length.equals(starts[f + 1] - starts[f]), Fault.WIDTHS)
            with code.loop(0, length) as k:
                target[k] = evaluator.coordinate(feature, k).astype(real)
        else:
            target[0] = evaluator.number(feature).astype(real)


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
    """Append the features of the float64 row x to `positions` and `values`, as in a CSR matrix.

    A vector adds an entry for each non-zero, and a number always adds one, at position 0. The first
    entry goes to the index `ends[0]`, and `ends[f + 1]` is set to where those of feature f end.
    """
    real = FLOATS[variant.itemsize]
    starts = starts.pointer_to(INT)
    ends = ends.pointer_to(INT)
    positions = positions.pointer_to(INT)
    values = values.pointer_to(real)
    evaluator = Evaluator(code, constants, {POINT_X: x.pointer_to(DOUBLE)}, width, (support, count))
    end = Variable(ends[0])

    def append(position: Value, number: Value) -> None:
        rounded = number.astype(real)
        positions[end.value] = position
        values[end.value] = rounded
        end.value += 1

    for f, feature in enumerate(_features(variant)):
        if feature.is_vector:
            length = evaluator.width(feature)
            code.require(length.equals(starts[f + 1] - starts[f]), Fault.WIDTHS)
            with evaluator.each_nonzero(feature) as k:
                number = evaluator.coordinate(feature, k)
                with code.if_then(number.differs(0)):
                    append(k, number)
        else:
            append(code.integer(0), evaluator.number(feature))
        ends[f + 1] = end.value
