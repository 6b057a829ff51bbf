"""Forward-mode differentiation of a traced formula, along a direction that is itself traced.

A node's *tangent* is its derivative along that direction. The rules for elementwise operations are
those of `adjoints`, since multiplying by a slope is the same in either mode.
"""

import functools
from typing import Any

from nbkernels._compile.formula.adjoints import PIECEWISE_CONSTANT, chain_rule
from nbkernels._compile.formula.nodes import Node, literal
from nbkernels._compile.formula.symbols import Symbol


def _is_square(node: Node) -> bool:
    return node.op == "mul" and node.args[0] == node.args[1]


def derivative_along(value: Symbol, point: Symbol, direction: Symbol) -> Any:
    """Return the derivative of a value, as one of the vectors in its formula moves this way."""
    tape = value._tape

    @functools.cache
    def tangent(node: Node) -> Any:
        """Return a node, or None for zero."""
        if node == point._node:
            return direction._node
        if node.op in PIECEWISE_CONSTANT or all(tangent(part) is None for part in node.args):
            return None
        if node in tape.known_slopes:
            argument, slope = tape.known_slopes[node]
            return Node("mul", slope()._node, tangent(argument._node))
        if node.op == "sum" and _is_square(node.args[0]):  # The factor 2 stays out of the loop.
            base = node.args[0].args[0]
            return Node("mul", literal(2), Node("sum", Node("mul", base, tangent(base))))
        if node.op in ("sum", "take"):
            return Node(node.op, tangent(node.args[0]), *node.args[1:])

        shares = []
        for part in node.distinct_args():
            if (own := tangent(part)) is not None:
                # A guard would hide the slope of a tangent that passes through zero.
                rule = chain_rule(node, own, is_guarded=False)
                shares += [share for argument, share in rule if argument == part]
        if not shares:
            return None
        total = functools.reduce(functools.partial(Node, "add"), shares)
        if node.is_vector and not total.is_vector:  # It is the same in every coordinate.
            return Node("where", literal(1), total, node)
        return total

    result = tangent(value._node)
    return Symbol(tape, literal(0) if result is None else result)
