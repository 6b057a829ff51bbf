"""The graph of a formula. It holds no parameter values: those are slots in an array of constants.

So one piece of machine code serves every `gamma`, and the graph's hash says exactly when new code
is needed, whatever helpers and constants the formula's author used.

Besides the elementwise operations of `operations`, a node is one of these:

    op            arguments                     value
    point                                       x or y; `sides` says which
    constant                                    the number in the slot `detail`
    literal                                     the number `detail`
    array                                       constants whose offset and length are in the slots
                                                `detail` and `detail + 1`
    take          vector, positions             `vector[positions]`
    sum           vector                        the sum of its coordinates
    nonnegative   vector                        the vector, checked to have no negative coordinate
    narrow        vector, limit                 the vector, checked to be no longer than the limit
    member        vector, size                  its one coordinate, checked to be in `range(size)`
    lookup        array, size, row, column      `array[row * size + column]`
    call          vector                        the number that foreign code returns
    map           vector                        the vector that foreign code returns
    pair_call     vector, vector                the value of a foreign kernel

The address of foreign code is in the slot `detail`, and that of a kernel's state in the next.
`plan` and `adjoints` describe the further nodes that they make.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from nbkernels._compile.cache import digest

# The bits of `Node.sides`.
X = 1
Y = 2
BOTH = X | Y

# Any other operation gives a vector if and only if one of its arguments is a vector.
_ALWAYS_VECTORS = frozenset({"point", "array", "map", "view"})
_ALWAYS_NUMBERS = frozenset(
    {"sum", "member", "lookup", "call", "pair_call", "distance", "sparse_sum"}
)

_ZERO_IF_ALL_ARE = frozenset({"add", "sub", "minimum", "maximum"})
_ZERO_IF_FIRST_IS = frozenset(
    {"div", "take", "nonnegative", "narrow", "rounded", "neg", "fabs", "sqrt", "log1p", "expm1"}
    | {"fmod", "sin", "tan", "asin", "atan", "sinh", "tanh", "erf"}
)


class Node:
    """One operation, and through its arguments a whole graph.

    Nodes are immutable, and equal when their graphs are. So a dictionary of nodes finds common
    subexpressions.

    Attributes:
        op: The name of the operation.
        args: The nodes that it applies to.
        detail: A slot, an index or a number, whose meaning depends on `op`.
        sides: The points on which the value depends: `X`, `Y`, `BOTH`, or 0 for neither. A leaf
            takes it from the argument `side`, and any other node from its `args`.
        is_vector: Whether the value is a vector, and not one number.
        key: A hash of the whole graph, which is the same in every process.
    """

    def __init__(self, op: str, *args: Node, detail: Any = None, side: int = 0) -> None:
        self.op = op
        self.args = args
        self.detail = detail
        self.sides = side
        for argument in args:
            self.sides |= argument.sides
        inherits_vector = op not in _ALWAYS_NUMBERS and any(argument.is_vector for argument in args)
        self.is_vector: bool = op in _ALWAYS_VECTORS or inherits_vector
        self.key: str = digest(op, detail, self.sides, *(argument.key for argument in args))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{self.op}#{self.key}"

    def distinct_args(self) -> list[Node]:
        """The arguments in order, with repeats left out."""
        return list(dict.fromkeys(self.args))

    def walk(self, seen: set[Node] | None = None) -> Iterator[Node]:
        """Yield each node of the graph once, after its arguments.

        Nodes in `seen` are skipped, and the others are added to it.
        """
        if seen is None:
            seen = set()
        if self not in seen:
            seen.add(self)
            for argument in self.args:
                yield from argument.walk(seen)
            yield self

    def rewrite(self, rule: Callable[[Node], Node | None]) -> Node:
        """Return this graph with the outermost nodes replaced for which `rule` returns a node."""
        rewritten: dict[Node, Node] = {}

        def visit(node: Node) -> Node:
            if node not in rewritten:
                replacement = rule(node)
                if replacement is not None:
                    rewritten[node] = replacement
                elif node.args:
                    rewritten[node] = Node(node.op, *map(visit, node.args), detail=node.detail)
                else:
                    rewritten[node] = node
            return rewritten[node]

        return visit(self)

    def replace(self, old: Node, new: Node) -> Node:
        """Return this graph with `new` wherever it has `old`."""
        return self.rewrite(lambda node: new if node == old else None)

    def vanishes(self, is_zero: Callable[[Node], bool]) -> bool:
        """Whether the value is certainly zero when all the nodes picked by `is_zero` are."""
        zero: dict[Node, bool] = {}
        for node in self.walk():
            zero_args = [zero[argument] for argument in node.args]
            zero[node] = is_zero(node) or _gives_zero(node, zero_args)
        return zero[self]


def _gives_zero(node: Node, zero_args: list[bool]) -> bool:
    """Whether an operation certainly gives zero, given which of its arguments are zero."""
    if node.op == "literal":
        return node.detail == 0
    if node.op == "mul":
        return any(zero_args)
    if node.op == "where":
        return all(zero_args[1:])
    if node.op in _ZERO_IF_ALL_ARE:
        return all(zero_args)
    return node.op in _ZERO_IF_FIRST_IS and zero_args[0]


POINT_X = Node("point", side=X)
POINT_Y = Node("point", side=Y)


def literal(number: float) -> Node:
    """A number that is part of the graph, and so is compiled into the code."""
    return Node("literal", detail=float(number))
