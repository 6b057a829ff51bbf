"""A formula on one row of a tile: one x against a vector of y. Dense and sparse tiles share it."""

from collections.abc import Callable

from nbkernels._compile import vector_math
from nbkernels._compile.assembler import FLOATS, Code, Value
from nbkernels._compile.formula import operations
from nbkernels._compile.formula.nodes import Node
from nbkernels._compile.formula.point_code import constant_array
from nbkernels._compile.pointers import INT

# Summing in runs keeps the rounding error of a long sum from growing with its length.
RUN = 128


class TileRow:
    """Evaluates graphs in vectors of `lanes` numbers."""

    def __init__(self, code: Code, pair: Node, constants: Value, itemsize: int, lanes: int) -> None:
        self.code, self.constants, self.real, self.lanes = code, constants, FLOATS[itemsize], lanes
        # Loaded once, ahead of every loop: LLVM cannot know that the output leaves them alone.
        self._numbers = {
            node: constants[node.detail].to(self.real).repeat(lanes)
            for node in pair.walk()
            if node.op == "constant"
        }

    def zero(self) -> Value:
        return self.code.real(0, self.real, self.lanes)

    def evaluate(
        self, node: Node, known: dict[Node, Value], load: Callable[[Node], Value]
    ) -> Value:
        """The value of `node`, given its sums in `known` and a way to load its features."""
        if node.op == "constant":
            return self._numbers[node]
        if node.op == "literal":
            return self.code.real(node.detail, self.real, self.lanes)
        if node not in known:
            if node.op in ("view", "number"):
                known[node] = load(node)
            elif node.op == "lookup":
                indices = (self.evaluate(argument, known, load) for argument in node.args[1:])
                table, _ = constant_array(self.constants, node.args[0])
                known[node] = vector_math.by_lane(
                    lambda size, i, j: table[i.to(INT) * size.to(INT) + j.to(INT)], *indices
                )
            else:
                operands = (self.evaluate(argument, known, load) for argument in node.args)
                known[node] = operations.apply(node.op, *operands)
        return known[node]

    def store(self, targets: list[Value], results: Callable[[int], Value], left: Value) -> None:
        """Write each row's result, or only its first `left` numbers at a ragged edge."""
        code = self.code
        spare = code.stack(self.zero().type, len(targets)).pointer_to(self.real)
        whole = left >= self.lanes
        for r, target in enumerate(targets):
            whole.select(target, spare + r * self.lanes).store(results(r))
        with code.when(~whole, likely=False):
            for r, target in enumerate(targets):
                target.store((spare + r * self.lanes).load(self.lanes), left)
