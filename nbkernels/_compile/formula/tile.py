"""A formula on one row of a tile: one x against a vector of y. Dense and sparse tiles share it."""

from collections.abc import Callable, Iterable

from nbkernels._compile.formula import operations
from nbkernels._compile.formula.nodes import Node
from nbkernels._compile.formula.point_code import constant_array
from nbkernels._compile.pointers import INT
from nbkernels._compile.simd import vector_math
from nbkernels._compile.simd.assembler import DOUBLE, FLOATS, Code, Value

# A long sum is taken in runs of this many terms, whose totals are then added. That slows the growth
# of its rounding error. Shorter runs would spend more time on adding the totals.
RUN_LENGTH = 128


class TileRow:
    """Emits the elementwise part of a pair's graph, on vectors with one lane for each point y.

    Args:
        code: The routine being written.
        pair: The pair's graph.
        constants: The address of the formula's constants.
        itemsize: The size of the tile's floats.
        lanes: The number of points y.
    """

    def __init__(self, code: Code, pair: Node, constants: Value, itemsize: int, lanes: int) -> None:
        self.code = code
        self.constants = constants.pointer_to(DOUBLE)
        self.itemsize = itemsize
        self.real = FLOATS[itemsize]
        self.lanes = lanes
        # Loaded once, ahead of every loop: LLVM cannot know that the output leaves them alone.
        self._loaded_constants = {
            node: self.constants[node.detail].astype(self.real).broadcast(lanes)
            for node in pair.walk()
            if node.op == "constant"
        }

    def zero(self) -> Value:
        """A vector of zeros."""
        return self.code.real(0, self.real, self.lanes)

    def evaluate(
        self, node: Node, known: dict[Node, Value], load: Callable[[Node], Value]
    ) -> Value:
        """Return the value of a node in every lane.

        Args:
            node: Part of the pair's graph.
            known: The values of nodes so far, which must include every sum that is needed. Each
                new value is added to it.
            load: Emits the load of a `view` or a `number`.
        """
        if node.op == "constant":
            return self._loaded_constants[node]
        if node.op == "literal":
            return self.code.real(node.detail, self.real, self.lanes)
        if node in known:
            return known[node]
        if node.op in ("view", "number"):
            known[node] = load(node)
        elif node.op == "lookup":
            known[node] = self._lookup(node, known, load)
        else:
            operands = [self.evaluate(argument, known, load) for argument in node.args]
            known[node] = operations.apply(node.op, *operands)
        return known[node]

    def _lookup(self, node: Node, known: dict[Node, Value], load: Callable[[Node], Value]) -> Value:
        table, _ = constant_array(self.constants, node.args[0])

        def entry(size: Value, i: Value, j: Value) -> Value:
            return table[i.astype(INT) * size.astype(INT) + j.astype(INT)]

        indices = [self.evaluate(argument, known, load) for argument in node.args[1:]]
        return vector_math.by_lane(entry, *indices)

    def store(self, targets: list[Value], results: Iterable[Value], count: Value) -> None:
        """Write each row's result to its target, but no more than `count` lanes."""
        code = self.code
        # At a ragged edge the results go to the stack first. So the usual case has no masked
        # stores, and the code of the results is emitted only once.
        spare = code.stack(self.zero().type, len(targets)).pointer_to(self.real)
        is_whole = count >= self.lanes
        for r, (target, result) in enumerate(zip(targets, results, strict=True)):
            destination = is_whole.select(target, spare + r * self.lanes)
            destination.store(result)
        with code.if_then(~is_whole, likely=False):
            for r, target in enumerate(targets):
                result = (spare + r * self.lanes).load(self.lanes)
                target.store(result, count)
