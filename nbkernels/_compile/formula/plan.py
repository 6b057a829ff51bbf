"""Split a formula into features, computed once for each point, and the work left for each pair.

Whatever depends on one point alone becomes a feature: selected and scaled columns, phi(x), f(x),
norms. Each sum over coordinates reads its own features, so centring the data for a distance never
disturbs a dot product in the same formula.

The pair's graph has these nodes besides those of `nodes`:

    view, number     a feature of x or y that is a vector, or one number; the detail is its index
    distance         (sum by differences, centred x, centred y, |x|^2, |y|^2, least safe result)
    sparse_sum       (term, view of x, start, least safe result): a sum over the non-zeros of x

and features have these:

    rounded          (value) in the tile's precision
    centred          (vector) less the centre of the feature in the detail, rounded
    shifted          (vector) the same, not rounded, and subtracted before any length scale divides
"""

import functools
from typing import NamedTuple

from nbkernels._compile.formula.nodes import BOTH, POINT_X, POINT_Y, Node, X, Y, literal

# |x|^2 + |y|^2 - 2 x.y is wrong by a few ulps of the norms. Below this share of the norms, that
# would show in a kernel bounded by 1 as more than 2e-6 (float32) or 1e-13 (float64).
_SAFE_SHARE = {4: 1 / 8, 8: 1 / 128}
# Near-duplicates are always redone, so that equal points are at distance 0 exactly.
_DUPLICATE_SHARE = {4: 2.0**-13, 8: 2.0**-30}
# exp(-c d^2) flattens at 0, so it forgives an error in a d^2 below about this over c.
_FORGIVEN = 0.5


class Plan(NamedTuple):
    """`features` are graphs of x. `pair` is None where the formula cannot run on tiles."""

    features: tuple[Node, ...]
    pair: Node | None


def _difference(node: Node) -> tuple[Node, Node] | None:
    """The two sides of f(x) - g(y) or f(y) - g(x), x's first."""
    if node.op == "sub" and {argument.sides for argument in node.args} == {X, Y}:
        return node.args[:: 1 if node.args[0].sides == X else -1]  # type: ignore[return-value]
    return None


def _of_x(node: Node) -> Node:
    return node.rewrite(lambda part: POINT_X if part == POINT_Y else None)


def _distance_view(node: Node) -> Node | None:
    """f, if `node` is the squared distance between f(x) and f(y)."""
    if node.op == "sum" and node.args[0].op == "mul" and len(set(node.args[0].args)) == 1:
        sides = _difference(node.args[0].args[0])
        if sides and sides[0].is_vector and sides[0] == _of_x(sides[1]):
            return sides[0]
    return None


def _is_raw(node: Node) -> bool:
    """Whether these are the data's own numbers, which lose nothing in the tile's precision."""
    return node.op == "point" or (
        node.op in ("take", "nonnegative", "narrow") and _is_raw(node.args[0])
    )


def passes_differences(node: Node) -> bool:
    """Whether the node only picks or rescales coordinates, so that f(x) - f(y) is f(x - y)."""
    return node.op in ("div", "take", "narrow") and not node.args[1].sides


def _is_rescaled(node: Node) -> bool:
    """Whether a length scale has divided this vector, which rounds away digits of an offset."""
    if not (node.is_vector and passes_differences(node)):
        return False
    return node.op == "div" or _is_rescaled(node.args[0])


def differences_first(root: Node) -> Node:
    """The formula with x / s - y / s as (x - y) / s, for code that has both points at hand."""

    def difference(a: Node, b: Node) -> Node:
        if passes_differences(a) and a.op == b.op and a.args[1] == b.args[1]:
            return Node(a.op, difference(a.args[0], b.args[0]), a.args[1])
        return Node("sub", a, b)

    return root.rewrite(lambda node: difference(*node.args) if _difference(node) else None)


def sees_only_differences(root: Node) -> bool:
    """Whether the formula is plainly a function of x - y."""
    plain = {Node("sub", POINT_X, POINT_Y), Node("sub", POINT_Y, POINT_X)}
    rest = differences_first(root).rewrite(lambda node: literal(0) if node in plain else None)
    return not rest.sides


def _squared_norm(vector: Node) -> Node:
    return Node("sum", Node("mul", vector, vector))


class _Planner:
    def __init__(self, root: Node, itemsize: int) -> None:
        self.root, self.itemsize = root, itemsize
        self.features: dict[Node, int] = {}

    def feature(self, node: Node, side: int) -> Node:
        index = self.features.setdefault(_of_x(node), len(self.features))
        return Node("view" if node.is_vector else "number", detail=index, side=side)

    def hoist(self, node: Node) -> Node | None:
        if node.op == "lookup":
            table, *rest = node.args
            return Node("lookup", table, *(self.split(argument) for argument in rest))
        if node.sides in (X, Y) or (node.is_vector and not node.sides):
            return self.feature(node, node.sides or X)
        return None

    def split(self, node: Node) -> Node:
        return node.rewrite(self.hoist)

    def least_safe(self, distance: Node, norm: Node) -> Node:
        """The least result that the expansion can be trusted with, given y's squared norm."""
        # Only a result far below the norms is in doubt, and then the two norms are alike.
        least = Node("mul", literal(2 * _SAFE_SHARE[self.itemsize]), norm)
        nodes = list(self.root.walk())
        scalings = [node for node in nodes if distance in node.args]
        uses = [node for node in nodes if any(scaling in node.args for scaling in scalings)]
        scaled = all(node.op == "mul" and node.args[0].op == "constant" for node in scalings)
        if uses and scaled and all(use.op in ("exp2", "log1p") for use in uses):
            rates = [Node("fabs", scaling.args[0]) for scaling in scalings]
            fastest = functools.reduce(functools.partial(Node, "maximum"), rates)
            least = Node("sub", least, Node("div", literal(_FORGIVEN), fastest))
        return Node("maximum", least, Node("mul", literal(_DUPLICATE_SHARE[self.itemsize]), norm))


class _DensePlanner(_Planner):
    def hoist(self, node: Node) -> Node | None:
        if node.sides == BOTH and (view := _distance_view(node)):
            return self._distance(node, view)
        sides = _difference(node)
        if sides and _is_rescaled(sides[0]) and sides[0] == _of_x(sides[1]):
            return self.split(Node("sub", *map(self._shifted, node.args)))
        if self.itemsize == 4 and sides and not all(map(_is_raw, node.args)):
            # Rounding f(x) to float32 would spoil the difference of near points: keep the rest.
            rests = (Node("sub", value, Node("rounded", value)) for value in node.args)
            parts = [Node("sub", *map(self.split, pair)) for pair in (node.args, rests)]
            return Node("add", *parts)
        return super().hoist(node)

    def _shifted(self, view: Node) -> Node:
        """A rescaled vector of either point, less its centre."""
        own = _of_x(view)
        known = (f for f in self.features if f.op == "shifted" and f.args[0] == own)
        shifted = next(known, None) or Node("shifted", own, detail=len(self.features))
        self.feature(shifted, X)
        return Node("shifted", view, detail=shifted.detail)

    def _distance(self, node: Node, view: Node) -> Node:
        by_differences = Node("sum", self.split(node.args[0]))
        if _is_rescaled(view):
            centred = self._shifted(view)
            norm = _squared_norm(Node("rounded", centred))
        else:
            known = (f for f in self.features if f.op == "centred" and f.args[0] == view)
            centred = next(known, None) or Node("centred", view, detail=len(self.features))
            norm = _squared_norm(centred)
        operands = [self.feature(part, side) for part in (centred, norm) for side in (X, Y)]
        least = self.feature(self.least_safe(node, norm), Y)
        cheap_differences = self.itemsize == 8 or _is_raw(view)
        return Node("distance", by_differences, *operands, least, detail=cheap_differences)


class _NotSparseError(Exception):
    """A sum in the formula is not confined to the non-zeros of its points."""


class _SparsePlanner(_Planner):
    def hoist(self, node: Node) -> Node | None:
        if node.op != "sum" or node.sides != BOTH:
            return super().hoist(node)
        if view := _distance_view(node):
            x, y, norm = self.feature(view, X), self.feature(view, Y), _squared_norm(view)
            start = Node("add", self.feature(norm, X), self.feature(norm, Y))
            term = Node("mul", Node("mul", literal(-2), x), y)
            return Node("sparse_sum", term, x, start, self.feature(self.least_safe(node, norm), Y))
        term = self.split(node.args[0])
        leaves = [part for part in term.walk() if part.op in ("view", "number", "sparse_sum")]
        views = {leaf.sides: leaf for leaf in leaves if leaf.op == "view"}
        if len(leaves) != 2 or len(views) != 2 or not term.vanishes(leaves.__contains__):
            raise _NotSparseError
        if term.vanishes(views[X].__eq__):
            return Node("sparse_sum", term, views[X], literal(0))
        # Start as if x were all zeros, and correct that at each of its non-zeros.
        alone = term.rewrite(lambda part: literal(0) if part == views[X] else None)
        source = list(self.features)[views[Y].detail]
        start = Node("sum", alone.rewrite(lambda part: source if part == views[Y] else None))
        least = Node("mul", literal(2 * _SAFE_SHARE[self.itemsize]), Node("fabs", start))
        features = self.feature(start, Y), self.feature(least, Y)
        return Node("sparse_sum", Node("sub", term, alone), views[X], *features)


def views_of(term: Node) -> list[Node]:
    """The features whose coordinates make up those of a vector."""
    if term.op == "view":
        return [term]
    return [view for part in dict.fromkeys(term.args) if part.is_vector for view in views_of(part)]


def runs_on_tiles(root: Node) -> bool:
    """Whether the formula is free of foreign code that needs both points."""
    return not any(node.op == "pair_call" for node in root.walk())


@functools.lru_cache(maxsize=256)
def plan(root: Node, itemsize: int, sparse: bool) -> Plan:
    """The plan for one precision and one format of data."""
    if runs_on_tiles(root):
        planner = (_SparsePlanner if sparse else _DensePlanner)(root, itemsize)
        try:
            pair = planner.split(root)
        except _NotSparseError:
            return Plan((), None)
        return Plan(tuple(planner.features), pair)
    return Plan(() if sparse else (POINT_X,), None)
