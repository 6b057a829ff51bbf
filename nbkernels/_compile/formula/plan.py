"""Split a formula into features, computed once for each point, and the work left for each pair.

Whatever depends on one point alone becomes a feature: selected and scaled columns, phi(x), f(x),
norms. Each sum over coordinates reads its own features, so centring the data for a distance never
disturbs a dot product in the same formula.

Features are computed in float64, and stored in the tile's precision. Most of the rest of this file
keeps that rounding, and the cancellation in |x|^2 + |y|^2 - 2 x.y, from showing in the result.

The pair's graph has these nodes besides those of `nodes`:

    view         the vector feature with the index `detail`, of x or of y
    number       the feature with the index `detail`, of x or of y, where that is one number
    distance     a squared distance between dense points. Its arguments are the same distance as a
                 sum of squared differences, the centred x and y, their squared norms, and the least
                 safe result. `detail` says whether each difference takes only one subtraction.
    sparse_sum   a sum over the non-zeros of x. Its arguments are the term, the view of x, the sum's
                 starting value and, if the sum can cancel, the least safe result.

A result below the least safe one has lost too many digits, and is computed again in a slower way.

A feature's graph has these nodes, each with one argument:

    rounded      the value, rounded to the tile's precision
    centred      the vector less the centre of the feature with the index `detail`, then rounded
    shifted      the vector less that centre, subtracted before any length scale divides it
"""

import functools
from typing import NamedTuple

from nbkernels._compile.formula.nodes import BOTH, POINT_X, POINT_Y, Node, X, Y, literal

# |x|^2 + |y|^2 - 2 x.y is wrong by a few ulps of the norms. Below this share of the norms, that
# would show in a kernel bounded by 1 as more than 2e-6 (float32) or 1e-13 (float64). By item size.
_SAFE_SHARE = {4: 1 / 8, 8: 1 / 128}
# Near-duplicates, below this share, are always redone, so that equal points are at distance 0.
_DUPLICATE_SHARE = {4: 2.0**-13, 8: 2.0**-30}
# Near 0, exp(-c d^2) and log1p(c d^2) need d^2 to be accurate only in comparison with 1 / c. So
# their least safe result is lower, by this over c.
_FLAT_RANGE = 0.5
# Each routine of a formula asks for its plan. This many are kept, which bounds their memory.
_REMEMBERED_PLANS = 256
# Operations that can tell one column from another, or count them. Foreign code may do either.
_COLUMN_AWARE = frozenset({"array", "take", "narrow", "member", "call", "map", "pair_call"})


class Plan(NamedTuple):
    """How a formula is computed.

    Attributes:
        features: The graph of each feature, written in terms of x. Both points have all of them.
        pair: The graph of the kernel's value, in terms of the features. It is None if the formula
            must take the scalar path.
    """

    features: tuple[Node, ...]
    pair: Node | None


# Patterns in a graph.


def _in_terms_of_x(node: Node) -> Node:
    return node.replace(POINT_Y, POINT_X)


def _is_difference(node: Node) -> bool:
    """Whether the node is f(x) - g(y) or g(y) - f(x)."""
    return node.op == "sub" and {argument.sides for argument in node.args} == {X, Y}


def _differenced_feature(node: Node) -> Node | None:
    """Return f(x) if the node is f(x) - f(y) or f(y) - f(x), and otherwise None."""
    if not _is_difference(node):
        return None
    of_x, of_y = node.args
    if of_x.sides == Y:
        of_x, of_y = of_y, of_x
    return of_x if of_x == _in_terms_of_x(of_y) else None


def _distance_feature(node: Node) -> Node | None:
    """Return f(x) if the node is the squared distance between f(x) and f(y), and otherwise None."""
    if node.op != "sum" or node.args[0].op != "mul":
        return None
    left, right = node.args[0].args
    if left != right or not left.is_vector:
        return None
    return _differenced_feature(left)


def _is_raw(node: Node) -> bool:
    """Whether these are the data's own numbers, which lose nothing in the tile's precision."""
    if node.op in ("take", "nonnegative", "narrow"):
        return _is_raw(node.args[0])
    return node.op == "point"


def commutes_with_difference(node: Node) -> bool:
    """Whether the node only picks or rescales coordinates, so that f(x) - f(y) is f(x - y)."""
    return node.op in ("div", "take", "narrow") and not node.args[1].sides


def _is_rescaled(node: Node) -> bool:
    """Whether a length scale has divided this vector.

    Far from the origin, the rounding of that division loses digits that a difference needs.
    """
    if not (node.is_vector and commutes_with_difference(node)):
        return False
    return node.op == "div" or _is_rescaled(node.args[0])


def differences_first(root: Node) -> Node:
    """Rewrite x / s - y / s as the more accurate (x - y) / s, for code that has both points."""

    def difference(a: Node, b: Node) -> Node:
        if commutes_with_difference(a) and a.op == b.op and a.args[1] == b.args[1]:
            return Node(a.op, difference(a.args[0], b.args[0]), a.args[1])
        return Node("sub", a, b)

    return root.rewrite(lambda node: difference(*node.args) if _is_difference(node) else None)


def sees_only_differences(root: Node) -> bool:
    """Whether the graph shows that the formula is a function of x - y."""
    differences = {Node("sub", POINT_X, POINT_Y), Node("sub", POINT_Y, POINT_X)}
    rest = differences_first(root).rewrite(lambda node: literal(0) if node in differences else None)
    return rest.sides == 0


def runs_on_tiles(root: Node) -> bool:
    """Whether the formula is free of foreign code that needs both points."""
    return not any(node.op == "pair_call" for node in root.walk())


def views_of(term: Node) -> list[Node]:
    """Return the views whose coordinates make up those of a vector in a pair's graph."""
    if term.op == "view":
        return [term]
    views = []
    for argument in term.distinct_args():
        if argument.is_vector:
            views += views_of(argument)
    return views


def _squared_norm(vector: Node) -> Node:
    return Node("sum", Node("mul", vector, vector))


# The planners.


class _Planner:
    """Rewrites a formula in terms of features, and collects those as it goes.

    Attributes:
        root: The whole formula.
        itemsize: The size of the tile's floats.
        features: The index of each feature so far, under its graph.
    """

    def __init__(self, root: Node, itemsize: int) -> None:
        self.root = root
        self.itemsize = itemsize
        self.features: dict[Node, int] = {}

    def split(self, node: Node) -> Node:
        """Return the graph in terms of features."""
        return node.rewrite(self.hoist)

    def hoist(self, node: Node) -> Node | None:
        """Return what replaces the node in the pair's graph, or None to look into its arguments."""
        if node.op == "lookup":  # The table stays among the constants, not copied for each point.
            table, *indices = node.args
            return Node("lookup", table, *map(self.split, indices))
        if node.sides in (X, Y):
            return self.feature(node, node.sides)
        if node.is_vector and node.sides == 0:  # A tile loads vectors only from features.
            return self.feature(node, X)
        return None

    def feature(self, node: Node, side: int) -> Node:
        """Make the graph a feature, unless it is one already, and return a leaf that reads it."""
        index = self.features.setdefault(_in_terms_of_x(node), len(self.features))
        return Node("view" if node.is_vector else "number", detail=index, side=side)

    def least_safe(self, distance: Node, norm: Node) -> Node:
        """Return the least value of a squared distance for which its expansion can be trusted.

        `norm` is the squared norm of one point. A result is in doubt only if it is far below the
        norms, and then the two are alike, so twice one of them stands for their sum.
        """
        least = Node("mul", literal(2 * _SAFE_SHARE[self.itemsize]), norm)
        rate = self._fastest_rate(distance)
        if rate is not None:
            least = Node("sub", least, Node("div", literal(_FLAT_RANGE), rate))
        duplicates = Node("mul", literal(_DUPLICATE_SHARE[self.itemsize]), norm)
        return Node("maximum", least, duplicates)

    def _fastest_rate(self, distance: Node) -> Node | None:
        """Return the largest |c| if d^2 appears only in exp2(c d^2) and log1p(c d^2), else None."""
        nodes = list(self.root.walk())
        scalings = [node for node in nodes if distance in node.args]
        if not all(node.op == "mul" and node.args[0].op == "constant" for node in scalings):
            return None
        uses = [node for node in nodes if any(scaling in node.args for scaling in scalings)]
        if not uses or not all(use.op in ("exp2", "log1p") for use in uses):
            return None
        rates = [Node("fabs", scaling.args[0]) for scaling in scalings]
        return functools.reduce(lambda a, b: Node("maximum", a, b), rates)


class _DensePlanner(_Planner):
    """Plans for dense points, which can be centred."""

    def hoist(self, node: Node) -> Node | None:
        vector = _distance_feature(node)
        if vector is not None:
            return self._distance(node, vector)
        if not _is_difference(node):
            return super().hoist(node)
        a, b = node.args
        differenced = _differenced_feature(node)
        if differenced is not None and _is_rescaled(differenced):
            return self.split(Node("sub", self._shifted(a), self._shifted(b)))
        if self.itemsize == 4 and not (_is_raw(a) and _is_raw(b)):
            return self._compensated_difference(a, b)
        return None

    def _compensated_difference(self, a: Node, b: Node) -> Node:
        """Return a - b in float32, with what rounding takes from each kept as a second feature.

        Rounding f(x) and f(y) alone would spoil the difference of near points.
        """
        a_low = Node("sub", a, Node("rounded", a))
        b_low = Node("sub", b, Node("rounded", b))
        high = Node("sub", self.split(a), self.split(b))
        low = Node("sub", self.split(a_low), self.split(b_low))
        return Node("add", high, low)

    def _less_own_centre(self, op: str, vector: Node) -> Node:
        """Return the `centred` or `shifted` feature of a vector of x.

        Its `detail` is its own index. So if it is new, it must be the next feature to be made.
        """
        for feature in self.features:
            if feature.op == op and feature.args[0] == vector:
                return feature
        return Node(op, vector, detail=len(self.features))

    def _shifted(self, vector: Node) -> Node:
        """Return a rescaled vector of either point less its centre, which both points share."""
        shifted = self._less_own_centre("shifted", _in_terms_of_x(vector))
        self.feature(shifted, X)
        return Node("shifted", vector, detail=shifted.detail)

    def _distance(self, node: Node, vector: Node) -> Node:
        """Return the `distance` node for the squared distance `node`, given its vector f(x).

        Centring leaves the distance as it is and shrinks the norms, so the expansion cancels less.
        The norm is that of the rounded vector, to match the dot product that the tile computes.
        """
        by_differences = Node("sum", self.split(node.args[0]))
        if _is_rescaled(vector):
            centred = self._shifted(vector)
            norm = _squared_norm(Node("rounded", centred))
        else:
            centred = self._less_own_centre("centred", vector)
            norm = _squared_norm(centred)
        x = self.feature(centred, X)
        y = self.feature(centred, Y)
        x_norm = self.feature(norm, X)
        y_norm = self.feature(norm, Y)
        least = self.feature(self.least_safe(node, norm), Y)
        uncompensated = self.itemsize == 8 or _is_raw(vector)
        return Node("distance", by_differences, x, y, x_norm, y_norm, least, detail=uncompensated)


class _NotSparseError(Exception):
    """A sum in the formula is not confined to the non-zeros of its points."""


class _SparsePlanner(_Planner):
    """Plans for sparse points, where each sum over a pair may visit only the non-zeros of x."""

    def hoist(self, node: Node) -> Node | None:
        if node.op != "sum" or node.sides != BOTH:
            return super().hoist(node)
        vector = _distance_feature(node)
        if vector is not None:
            return self._distance(node, vector)
        return self._sum(self.split(node.args[0]))

    def _distance(self, node: Node, vector: Node) -> Node:
        """Return the squared distance `node` as |x|^2 + |y|^2 - 2 x.y, given its vector f(x)."""
        x = self.feature(vector, X)
        y = self.feature(vector, Y)
        norm = _squared_norm(vector)
        start = Node("add", self.feature(norm, X), self.feature(norm, Y))
        term = Node("mul", Node("mul", literal(-2), x), y)
        least = self.feature(self.least_safe(node, norm), Y)
        return Node("sparse_sum", term, x, start, least)

    def _sum(self, term: Node) -> Node:
        """Return the sum of a term t(x_k, y_k), which must read nothing else and be 0 at (0, 0)."""
        leaves = [part for part in term.walk() if part.op in ("view", "number", "sparse_sum")]
        views = {leaf.sides: leaf for leaf in leaves if leaf.op == "view"}
        if len(leaves) != 2 or len(views) != 2 or not term.vanishes(lambda part: part in leaves):
            raise _NotSparseError
        x = views[X]
        y = views[Y]
        if term.vanishes(lambda part: part == x):
            return Node("sparse_sum", term, x, literal(0))

        # Start from the sum of t(0, y_k), which is a feature of y. Then correct it at each non-zero
        # of x, by t(x_k, y_k) - t(0, y_k). Those corrections may cancel the start.
        without_x = term.replace(x, literal(0))
        y_graph = list(self.features)[y.detail]
        start = Node("sum", without_x.replace(y, y_graph))
        least = Node("mul", literal(2 * _SAFE_SHARE[self.itemsize]), Node("fabs", start))
        correction = Node("sub", term, without_x)
        return Node("sparse_sum", correction, x, self.feature(start, Y), self.feature(least, Y))


@functools.lru_cache(maxsize=_REMEMBERED_PLANS)
def plan(root: Node, itemsize: int, sparse: bool) -> Plan:
    """Plan the formula `root` for tiles of `itemsize`-byte floats, and dense or sparse points."""
    if not runs_on_tiles(root):
        # The scalar path reads a dense point as its only feature, and a sparse one from the data.
        return Plan(features=() if sparse else (POINT_X,), pair=None)
    planner = _SparsePlanner(root, itemsize) if sparse else _DensePlanner(root, itemsize)
    try:
        pair = planner.split(root)
    except _NotSparseError:
        return Plan(features=(), pair=None)
    return Plan(tuple(planner.features), pair)


def ignores_empty_columns(root: Node, features: tuple[Node, ...]) -> bool:
    """Whether the columns may be reordered, and those dropped in which both points are zero.

    That holds if the formula treats all columns alike, and if zeros add nothing to its sums and
    give zeros in its vector features.
    """
    nodes = [node for graph in (root, *features) for node in graph.walk()]
    if any(node.op in _COLUMN_AWARE for node in nodes):
        return False
    terms = [node.args[0] for node in nodes if node.op == "sum"]
    vectors = terms + [feature for feature in features if feature.is_vector]
    return all(vector.vanishes(lambda part: part.op == "point") for vector in vectors)
