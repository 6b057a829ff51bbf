"""The graph of a formula. It holds no parameter values: those are slots in an array of constants.

So one piece of machine code serves every `gamma`, and the graph's hash says exactly when new code
is needed, whatever helpers and constants the formula's author used.

Besides the lane-by-lane operations of `operations`, a node is one of:

    point            x or y; the detail says which
    constant         the number in a slot
    literal          the number in the detail
    array            constants whose offset and length are in two slots
    take             (vector, array of positions)
    sum              (vector)
    nonnegative      (vector), checked
    narrow           (vector, limit), checked to have no more coordinates than that
    member           (vector, size): its one coordinate, checked to be an index
    lookup           (array, size, row, column)
    call             (vector): foreign code that returns a number; its address is in a slot
    map              (vector): foreign code that returns a vector
    pair_call        (vector, vector): a foreign kernel
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from nbkernels._compile.cache import digest

X, Y, BOTH = 1, 2, 3

_VECTORS = frozenset({"point", "array", "map", "view"})
_NUMBERS = frozenset({"sum", "member", "lookup", "call", "pair_call", "distance", "sparse_sum"})
_ZERO_IF_FIRST_IS = frozenset(
    {"div", "take", "nonnegative", "narrow", "rounded", "neg", "fabs", "sqrt", "log1p", "expm1"}
    | {"fmod", "sin", "tan", "asin", "atan", "sinh", "tanh", "erf"}
)


class Node:
    """One operation. Nodes are immutable, and equal when their graphs are."""

    def __init__(self, op: str, *args: Node, detail: Any = None, side: int = 0) -> None:
        self.op, self.args, self.detail = op, args, detail
        self.sides = side
        for argument in args:
            self.sides |= argument.sides
        inherited = op not in _NUMBERS and any(argument.is_vector for argument in args)
        self.is_vector: bool = op in _VECTORS or inherited
        self.key: str = digest(op, detail, self.sides, *(argument.key for argument in args))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{self.op}#{self.key}"

    def walk(self, seen: set[Node] | None = None) -> Iterator[Node]:
        """Each node of the graph once, after its arguments."""
        seen = set() if seen is None else seen
        if self not in seen:
            seen.add(self)
            for argument in self.args:
                yield from argument.walk(seen)
            yield self

    def rewrite(self, rule: Callable[[Node], Node | None]) -> Node:
        """Replace the outermost nodes for which `rule` gives a replacement."""
        done: dict[Node, Node] = {}

        def visit(node: Node) -> Node:
            if node not in done:
                done[node] = rule(node) or (
                    Node(node.op, *map(visit, node.args), detail=node.detail) if node.args else node
                )
            return done[node]

        return visit(self)

    def vanishes(self, is_zero: Callable[[Node], bool]) -> bool:
        """Whether this is certainly zero where the nodes picked by `is_zero` are."""
        zero: dict[Node, bool] = {}
        for node in self.walk():
            args = [zero[argument] for argument in node.args]
            zero[node] = (
                is_zero(node)
                or (node.op == "literal" and node.detail == 0)
                or (node.op == "mul" and any(args))
                or (node.op in ("add", "sub", "minimum", "maximum") and all(args))
                or (node.op == "where" and all(args[1:]))
                or (node.op in _ZERO_IF_FIRST_IS and args[0])
            )
        return zero[self]


POINT_X, POINT_Y = Node("point", side=X), Node("point", side=Y)


def literal(number: float) -> Node:
    return Node("literal", detail=float(number))
