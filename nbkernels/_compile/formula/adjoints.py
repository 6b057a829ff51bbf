"""Reverse-mode differentiation of a graph, in x or in its constants. The results are graphs too.

A node's adjoint is the derivative of the output with respect to that node.

Where a formula has no derivative, a value is chosen: 0 for |a| and for sqrt(a) at a = 0. The second
makes the gradient of a function of distance 0 at distance 0, which is right if it is smooth there.

One more kind of node appears, as the adjoint of `take`:

    scatter      Its arguments are a vector, positions and a model. Its value is zeros as long as
                 the model, with the vector's coordinates added at those positions.
"""

import math
from collections.abc import Callable

from nbkernels._compile.formula.nodes import Node, X, literal

_ZERO = literal(0)
_ONE = literal(1)
_FOREIGN = frozenset({"call", "map", "pair_call"})
PIECEWISE_CONSTANT = frozenset({"less", "less_equal", "equal", "not_equal", "member", "lookup"})
_UNBOUNDED_SLOPE = frozenset({"div", "log", "log1p", "asin", "acos", "tan"})


def _times(a: Node, b: Node) -> Node:
    return Node("mul", a, b)


def _over(a: Node, b: Node) -> Node:
    return Node("div", a, b)


def _only_if(condition: Node, value: Node) -> Node:
    """The value where the condition holds, and 0 elsewhere."""
    return Node("where", condition, value, _ZERO)


def _unless(condition: Node, value: Node) -> Node:
    """0 where the condition holds, and the value elsewhere."""
    return Node("where", condition, _ZERO, value)


def _one_minus_square(a: Node) -> Node:
    return Node("sub", _ONE, _times(a, a))


def _sign(a: Node) -> Node:
    return Node("sub", Node("less", _ZERO, a), Node("less", a, _ZERO))


def _erf_slope(a: Node) -> Node:
    """2 exp(-a^2) / sqrt(pi)."""
    bell = Node("exp2", _times(literal(-math.log2(math.e)), _times(a, a)))
    return _times(literal(2 / math.sqrt(math.pi)), bell)


# The derivative of each function f of one number, from its argument a and its result f(a).
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "fabs": lambda a, f: _sign(a),
    "sqrt": lambda a, f: _unless(Node("equal", f, _ZERO), _over(literal(0.5), f)),
    "exp2": lambda a, f: _times(literal(math.log(2)), f),
    "expm1": lambda a, f: Node("add", f, _ONE),
    "log": lambda a, f: _over(_ONE, a),
    "log1p": lambda a, f: _over(_ONE, Node("add", a, _ONE)),
    "erf": lambda a, f: _erf_slope(a),
    "sin": lambda a, f: Node("cos", a),
    "cos": lambda a, f: Node("neg", Node("sin", a)),
    "tan": lambda a, f: Node("add", _ONE, _times(f, f)),
    "sinh": lambda a, f: Node("cosh", a),
    "cosh": lambda a, f: Node("sinh", a),
    "tanh": lambda a, f: _one_minus_square(f),
    "asin": lambda a, f: _over(_ONE, Node("sqrt", _one_minus_square(a))),
    "acos": lambda a, f: _over(literal(-1), Node("sqrt", _one_minus_square(a))),
    "atan": lambda a, f: _over(_ONE, Node("add", _ONE, _times(a, a))),
}


def is_differentiable(root: Node) -> bool:
    """Whether the formula is free of foreign code, whose insides are unknown."""
    return not any(node.op in _FOREIGN for node in root.walk())


def chain_rule(node: Node, adjoint: Node, is_guarded: bool) -> list[tuple[Node, Node]]:
    """Return each argument of a node, with what the node adds to that argument's adjoint.

    If it `is_guarded`, an adjoint of 0 gives 0, even where the slope is not finite.
    """

    def scaled(slope: Node) -> Node:
        product = _times(adjoint, slope)
        return _unless(Node("equal", adjoint, _ZERO), product) if is_guarded else product

    a = node.args[0]
    b = node.args[-1]
    match node.op:
        case "sum":
            repeated = Node("where", _ONE, adjoint, a)  # The adjoint, as many times as a is long.
            return [(a, repeated)]
        case "distance":  # Its first argument is the same value, as a sum of squared differences.
            return [(a, adjoint)]
        case "nonnegative" | "narrow" | "shifted":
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
        case "fmod":  # It is a - n b for an integer n, so its slope in b is -n.
            return [(a, adjoint), (b, scaled(_over(Node("sub", node, a), b)))]
        case "minimum" | "maximum":
            chose_b = Node("less", b, a) if node.op == "minimum" else Node("less", a, b)
            return [(a, _unless(chose_b, adjoint)), (b, _only_if(chose_b, adjoint))]
        case "where":
            condition, if_true, if_false = node.args
            return [
                (if_true, _only_if(condition, adjoint)),
                (if_false, _unless(condition, adjoint)),
            ]
    return [(a, scaled(_SLOPES[node.op](a, node)))]


def _backwards(seeds: dict[Node, Node], matters: Callable[[Node], bool]) -> dict[Node, Node]:
    """Carry the outputs' adjoints in `seeds` back to each node that `matters`."""
    seen: set[Node] = set()
    order = [node for output in seeds for node in output.walk(seen)]
    has_branches = any(node.op in ("where", "log") for node in order)  # log(0) makes 0 ** p.
    totals = dict(seeds)
    for node in reversed(order):  # A node comes after all that use it, so its adjoint is complete.
        is_flat = node.op in PIECEWISE_CONSTANT or not any(map(matters, node.args))
        if node not in totals or is_flat:
            continue
        # A slope may be infinite, or a NaN in a branch that was not taken.
        is_guarded = has_branches or node.op in _UNBOUNDED_SLOPE
        for argument, share in chain_rule(node, totals[node], is_guarded):
            if not matters(argument):
                continue
            if share.is_vector and not argument.is_vector:  # A number that was broadcast.
                share = Node("sum", share)
            if argument in totals:
                share = Node("add", totals[argument], share)
            totals[argument] = share
    return totals


def adjoints(seeds: dict[Node, Node]) -> dict[Node, Node]:
    """Return the adjoint of each leaf on x's side, given the adjoint of each output in `seeds`.

    The leaves are x itself, or in a pair's graph the features of x. Those on which no output
    depends are left out.
    """
    totals = _backwards(seeds, matters=lambda node: bool(node.sides & X))
    return {node: total for node, total in totals.items() if not node.args and node.sides & X}


def adjoints_of(root: Node, leaves: set[Node]) -> dict[Node, Node] | None:
    """Return the derivative of a formula in each of these nodes, where it is not plainly zero.

    The nodes count as leaves even if they have arguments. Returns None if any of them reaches the
    result through foreign code.
    """
    stand_ins = {leaf: Node("leaf", detail=leaf.key) for leaf in leaves}
    for leaf, stand_in in stand_ins.items():
        stand_in.is_vector = leaf.is_vector
    cut = root.rewrite(stand_ins.get)
    affected = set(stand_ins.values())
    for node in cut.walk():
        if affected.intersection(node.args):
            if node.op in _FOREIGN:
                return None
            affected.add(node)
    totals = _backwards({cut: _ONE}, matters=affected.__contains__)
    originals = {stand_in: leaf for leaf, stand_in in stand_ins.items()}
    return {
        originals[node]: total.rewrite(originals.get)
        for node, total in totals.items()
        if node in originals
    }
