"""Reverse-mode differentiation of a graph with respect to x. The results are graphs too.

Where a formula has no derivative, a value is chosen: 0 for |a| and for sqrt(a) at a = 0. The second
makes the gradient of a function of distance 0 at distance 0, which is right if it is smooth there.

One more kind of node appears:

    scatter          (vector, positions, model): zeros like the model, with the vector added in
"""

import math
from collections.abc import Callable

from nbkernels._compile.formula.nodes import Node, X, literal

_ZERO, _ONE = literal(0), literal(1)
_FOREIGN = frozenset({"call", "map", "pair_call"})
_FLAT = frozenset({"less", "less_equal", "equal", "not_equal", "member", "lookup"})
_UNBOUNDED = frozenset({"div", "log", "log1p", "asin", "acos", "tan"})


def _times(a: Node, b: Node) -> Node:
    return Node("mul", a, b)


def _over(a: Node, b: Node) -> Node:
    return Node("div", a, b)


def _unless(condition: Node, value: Node) -> Node:
    return Node("where", condition, _ZERO, value)


def _one_minus_square(a: Node) -> Node:
    return Node("sub", _ONE, _times(a, a))


def _sign(a: Node) -> Node:
    return Node("sub", Node("less", _ZERO, a), Node("less", a, _ZERO))


def _erf_slope(a: Node) -> Node:
    bell = Node("exp2", _times(literal(-math.log2(math.e)), _times(a, a)))
    return _times(literal(2 / math.sqrt(math.pi)), bell)


# The derivative of each function of one number, from its argument and its result.
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "fabs": lambda a, r: _sign(a),
    "sqrt": lambda a, r: _unless(Node("equal", r, _ZERO), _over(literal(0.5), r)),
    "exp2": lambda a, r: _times(literal(math.log(2)), r),
    "expm1": lambda a, r: Node("add", r, _ONE),
    "log": lambda a, r: _over(_ONE, a),
    "log1p": lambda a, r: _over(_ONE, Node("add", a, _ONE)),
    "erf": lambda a, r: _erf_slope(a),
    "sin": lambda a, r: Node("cos", a),
    "cos": lambda a, r: Node("neg", Node("sin", a)),
    "tan": lambda a, r: Node("add", _ONE, _times(r, r)),
    "sinh": lambda a, r: Node("cosh", a),
    "cosh": lambda a, r: Node("sinh", a),
    "tanh": lambda a, r: _one_minus_square(r),
    "asin": lambda a, r: _over(_ONE, Node("sqrt", _one_minus_square(a))),
    "acos": lambda a, r: _over(literal(-1), Node("sqrt", _one_minus_square(a))),
    "atan": lambda a, r: _over(_ONE, Node("add", _ONE, _times(a, a))),
}


def is_differentiable(root: Node) -> bool:
    """Whether the formula is free of foreign code, whose insides are unknown."""
    return not any(node.op in _FOREIGN for node in root.walk())


def _parts(node: Node, adjoint: Node, has_choices: bool) -> list[tuple[Node, Node]]:
    """What a node hands to each of its arguments."""

    def scaled(slope: Node) -> Node:
        # A branch that is not taken may hold a NaN, and 0 must win over an infinite slope.
        careful = has_choices or node.op in _UNBOUNDED
        product = _times(adjoint, slope)
        return _unless(Node("equal", adjoint, _ZERO), product) if careful else product

    a, b = node.args[0], node.args[-1]
    match node.op:
        case "sum":
            return [(a, Node("where", _ONE, adjoint, a))]  # The adjoint, as long as the vector.
        case "distance" | "nonnegative" | "narrow" | "shifted":
            return [(a, adjoint)]
        case "take":
            return [(a, Node("scatter", adjoint, b, a))]
        case "add":
            return [(a, adjoint), (b, adjoint)]
        case "sub":
            return [(a, adjoint), (b, Node("neg", adjoint))]
        case "neg":
            return [(a, Node("neg", adjoint))]
        case "mul" if a == b:
            return [(a, scaled(Node("add", a, a)))]
        case "mul":
            return [(a, scaled(b)), (b, scaled(a))]
        case "div":
            return [(a, scaled(_over(_ONE, b))), (b, scaled(Node("neg", _over(node, b))))]
        case "fmod":
            return [(a, adjoint), (b, scaled(_over(Node("sub", node, a), b)))]
        case "minimum" | "maximum":
            second = Node("less", b, a) if node.op == "minimum" else Node("less", a, b)
            return [(a, _unless(second, adjoint)), (b, Node("where", second, adjoint, _ZERO))]
        case "where":
            return [(node.args[1], Node("where", a, adjoint, _ZERO)), (b, _unless(a, adjoint))]
    return [(a, scaled(_SLOPES[node.op](a, node)))]


def adjoints(seeds: dict[Node, Node]) -> dict[Node, Node]:
    """The derivative of the sum of `node * seeds[node]` with respect to each leaf on x's side."""
    seen: set[Node] = set()
    order = [node for root in seeds for node in root.walk(seen)]
    has_choices, totals = any(node.op == "where" for node in order), dict(seeds)
    for node in reversed(order):
        if node not in totals or not node.args or node.op in _FLAT:
            continue
        for argument, part in _parts(node, totals[node], has_choices):
            if argument.sides & X:
                share = Node("sum", part) if part.is_vector and not argument.is_vector else part
                known = totals.get(argument)
                totals[argument] = Node("add", known, share) if known else share
    return {node: total for node, total in totals.items() if not node.args and node.sides & X}
