"""A bound on a formula's values between two boxes of points, by interval arithmetic (Moore, 1966).

A *box* holds the least and the greatest value of each entry of some points' features. Each node of
the pair's graph (see `plan`) becomes two: the least and the greatest that it can be between the two
boxes. So nothing need be known of the kernel. Its bound is small wherever its formula makes it so.

An operation without a rule here may have any value. A NaN spreads to the bound, which is then not
below any tolerance.
"""

import functools
import math
from typing import NamedTuple

from nbkernels._compile.formula.dense_tile import load_starts
from nbkernels._compile.formula.nodes import Node, X, Y, literal
from nbkernels._compile.formula.plan import plan
from nbkernels._compile.formula.point_code import Evaluator, Variant
from nbkernels._compile.simd.assembler import DOUBLE, Code, Value, routine


class Interval(NamedTuple):
    """The graphs of the least and of the greatest value."""

    low: Node
    high: Node


_ZERO = literal(0)
_ONE = literal(1)
_ANYTHING = Interval(literal(-math.inf), literal(math.inf))
_INCREASING = frozenset(
    {"add", "minimum", "maximum", "sum", "exp2", "expm1", "erf", "sinh", "tanh", "atan", "asin"}
)
# The interval of an argument may reach below the domain of these increasing functions.
_LEAST_ARGUMENT = {"sqrt": 0.0, "log": 0.0, "log1p": -1.0}


def _hull(*values: Node) -> Interval:
    """Return the least interval that holds all the values."""
    low = functools.reduce(lambda a, b: Node("minimum", a, b), values)
    high = functools.reduce(lambda a, b: Node("maximum", a, b), values)
    return Interval(low, high)


def _either(condition: Node, a: Interval, b: Interval) -> Interval:
    return Interval(
        Node("where", condition, a.low, b.low), Node("where", condition, a.high, b.high)
    )


def _magnitude(a: Interval) -> Interval:
    low = Node("maximum", _ZERO, Node("maximum", a.low, Node("neg", a.high)))
    return Interval(low, Node("maximum", Node("neg", a.low), a.high))


def _excludes_zero(a: Interval) -> Node:
    return Node("less", _ZERO, _magnitude(a).low)


def _is_zero(a: Interval) -> Node:
    return Node("equal", _ZERO, _magnitude(a).high)


def _negation(condition: Node) -> Node:
    return Node("sub", _ONE, condition)


def _difference(a: Interval, b: Interval) -> Interval:
    return Interval(Node("sub", a.low, b.high), Node("sub", a.high, b.low))


def _rule(node: Node, *arguments: Interval) -> Interval:
    """Return the interval of an operation, given those of its arguments."""
    op = node.op
    a = arguments[0]
    b = arguments[-1]
    if op in _INCREASING:
        lows, highs = zip(*arguments, strict=True)
        return Interval(Node(op, *lows), Node(op, *highs))
    if op in _LEAST_ARGUMENT:
        low = Node("maximum", literal(_LEAST_ARGUMENT[op]), a.low)
        return Interval(Node(op, low), Node(op, a.high))
    match op:
        case "distance":  # Its first argument is the same distance, as a sum of squares.
            return a
        case "sub":
            return _difference(a, b)
        case "neg":
            return Interval(Node("neg", a.high), Node("neg", a.low))
        case "fabs":
            return _magnitude(a)
        case "cosh":
            return Interval(*(Node("cosh", end) for end in _magnitude(a)))
        case "sin" | "cos":
            return Interval(literal(-1), _ONE)
        case "mul" if node.args[0] == node.args[1]:
            return Interval(*(Node("mul", end, end) for end in _magnitude(a)))
        case "mul":
            return _hull(*(Node("mul", left, right) for left in a for right in b))
        case "div":
            quotients = _hull(*(Node("div", left, right) for left in a for right in b))
            return _either(_excludes_zero(b), quotients, _ANYTHING)
        # A condition is 1 or 0. Its low end says that it must hold, and its high end that it may.
        case "less":
            return Interval(Node(op, a.high, b.low), _negation(Node("less_equal", b.high, a.low)))
        case "less_equal":
            return Interval(Node(op, a.high, b.low), _negation(Node("less", b.high, a.low)))
        case "equal":
            difference = _difference(a, b)
            return Interval(_is_zero(difference), _negation(_excludes_zero(difference)))
        case "not_equal":
            difference = _difference(a, b)
            return Interval(_excludes_zero(difference), _negation(_is_zero(difference)))
        case "where":
            condition, if_true, if_false = arguments
            unknown = _either(_is_zero(condition), if_false, _hull(*if_true, *if_false))
            return _either(_excludes_zero(condition), if_true, unknown)
    return _ANYTHING


def _ends(feature: Node) -> Interval:
    """Return the leaves that read a feature's two ends in its point's box."""
    low, high = (
        Node(feature.op, detail=(feature.detail, end), side=feature.sides) for end in (0, 1)
    )
    return Interval(low, high)


def largest_magnitude(pair: Node) -> Node:
    """Return the graph of a bound on the magnitude of a pair's graph."""
    intervals: dict[Node, Interval] = {}
    for node in pair.walk():
        if node.op in ("view", "number"):
            intervals[node] = _ends(node)
        elif node.sides == 0:
            intervals[node] = Interval(node, node)
        else:
            interval = _rule(node, *(intervals[argument] for argument in node.args))
            if node.is_vector and not interval.low.is_vector:  # A sum needs the vector's length.
                zeros = next(intervals[part].low for part in node.args if part.is_vector)
                interval = Interval(*(Node("where", _ZERO, zeros, end) for end in interval))
            intervals[node] = interval
    return _magnitude(intervals[pair]).high


@routine
def bound(
    code: Code,
    variant: Variant,
    constants: Value,
    starts: Value,
    x_box: Value,
    y_box: Value,
    out: Value,
) -> None:
    """Write a bound on |k(x, y)| to the double at `out`, for a formula that runs on dense tiles.

    A box is the least of each entry of the features, and then the greatest, as doubles.
    """
    features, pair = plan(variant.root, variant.itemsize, sparse=False)
    assert pair is not None
    offsets = load_starts(starts, len(features))
    boxes = {X: x_box.pointer_to(DOUBLE), Y: y_box.pointer_to(DOUBLE)}
    evaluator = Evaluator(code, constants, rows={}, width=offsets[-1])
    for leaf in pair.walk():
        if leaf.op not in ("view", "number"):
            continue
        start = offsets[leaf.detail]
        for position, end in enumerate(_ends(leaf)):
            entries = boxes[leaf.sides] + (offsets[-1] * position + start)
            if leaf.is_vector:
                evaluator.in_memory[end] = entries, offsets[leaf.detail + 1] - start
            else:
                evaluator.numbers[end] = entries[0]
    out.pointer_to(DOUBLE)[0] = evaluator.number(largest_magnitude(pair))
