"""Routines that add sum_j weight_j k(x, y_j) to a number, and its gradient in x to a vector.

Dense points take two stages. Tiles of one row find the derivative with respect to each feature of
x, at about the cost of the value. That is then carried back through the features, once.
"""

from collections.abc import Callable
from typing import Any

from nbkernels._compile import processor
from nbkernels._compile.assembler import DOUBLE, Code, Value, routine
from nbkernels._compile.formula.adjoints import adjoints, is_differentiable
from nbkernels._compile.formula.dense_tile import Tile
from nbkernels._compile.formula.nodes import POINT_X, POINT_Y, Node, X
from nbkernels._compile.formula.plan import plan
from nbkernels._compile.formula.point_code import Evaluator, Variant
from nbkernels._compile.formula.tile import TileRow
from nbkernels._compile.options import by_type
from nbkernels._compile.pointers import INT
from nbkernels._compile.static import Static, addresses, request

SUMS_EACH = 8  # Partial sums for each coordinate of a feature: a tile's row folds to this width.
_WEIGHT = Node("weight")


class _Backward(Evaluator):
    """An evaluator that also knows `scatter`."""

    def width(self, node: Node) -> Value:
        if node.op == "scatter" and node not in self.memory:
            source, positions, model = node.args
            length, count = self.width(model), self.width(source)
            self.width(positions)
            place = self.buffer(length)
            with self.code.loop(0, length) as k:
                place[k] = self.code.real(0)
            with self.code.loop(0, count) as k:
                place[self.position(positions, k, length)] += self.coordinate(source, k)
            self.memory[node] = place, length
        return super().width(node)

    def add_gradient(self, seeds: dict[Node, Node], out: Value) -> None:
        if gradient := adjoints(seeds).get(POINT_X):
            with self.code.loop(0, self.width(gradient)) as k:
                out.pointer_to(DOUBLE)[k] += self.coordinate(gradient, k)


def _add_folded(place: Value, vector: Value) -> None:
    total = place.load(SUMS_EACH)
    parts = [vector.shuffle(range(k, k + SUMS_EACH)) for k in range(0, vector.lanes, SUMS_EACH)]
    place.store(sum(parts, total))


def _settle(tile: Tile, node: Node) -> None:
    """Compute what the coordinates of a vector share, ahead of the loop over them."""
    if not node.is_vector:
        tile.known[0][node] = tile.evaluate(node, 0)
    for argument in dict.fromkeys(node.args if node.is_vector else ()):
        _settle(tile, argument)


def _add_panel(tile: Tile, pair: Node, slopes: dict[Node, Node], sums: Value) -> None:
    """Add one panel's share to the sums of each feature, and then to those of the value."""
    value = Node("mul", _WEIGHT, pair)
    for graph in value, *slopes.values():
        tile.reduce(graph, 8)
        _settle(tile, graph)
    _add_folded(sums + tile.starts[-1] * SUMS_EACH, tile.evaluate(value, 0))
    for feature, slope in slopes.items():
        start, stop = tile.starts[feature.detail : feature.detail + 2]
        with tile.code.loop(0, stop - start if feature.is_vector else 1) as k:
            _add_folded(sums + (start + k) * SUMS_EACH, tile.evaluate(slope, 0, k))


@routine
def _dense(
    code: Code,
    variant: Variant,
    constants: Value,
    starts: Value,
    x: Value,
    width: Value,
    point: Value,
    panels: Value,
    columns: Value,
    weights: Value,
    sums: Value,
    value: Value,
    out: Value,
) -> None:
    """`point` holds x's features. `sums` has `SUMS_EACH` doubles for each, and for one more."""
    features, pair = plan(variant.root, 8, False)
    assert pair is not None
    point, panels, weights, sums = (a.pointer_to(DOUBLE) for a in (point, panels, weights, sums))
    offsets = [starts.pointer_to(INT)[f] for f in range(len(features) + 1)]
    length, lanes = offsets[-1], variant.shape.columns(8)
    slopes = {f: s for f, s in adjoints({pair: _WEIGHT}).items() if features[f.detail].sides == X}
    row = TileRow(code, pair, constants.pointer_to(DOUBLE), 8, lanes)

    with code.loop(0, (length + 1) * SUMS_EACH) as k:
        sums[k] = code.real(0)
    with code.loop(0, columns, lanes) as j:
        tile = Tile(row, offsets, [point], panels + j * length)
        weight = code.variable(row.zero())
        with code.either(j + lanes <= columns, likely=True) as (whole, ragged):
            with whole:
                weight[0] = (weights + j).load(lanes)
            with ragged:
                weight[0] = (weights + j).load(lanes, columns - j)
        tile.known[0][_WEIGHT] = weight[0]
        _add_panel(tile, pair, slopes, sums)
    with code.loop(0, length + 1) as k:
        sums[k] = (sums + k * SUMS_EACH).load(SUMS_EACH).total()
    value.pointer_to(DOUBLE)[0] += sums[length]

    backward = _Backward(code, constants, {POINT_X: x.pointer_to(DOUBLE)}, width)
    for feature in slopes:
        start, stop = offsets[feature.detail : feature.detail + 2]
        if feature.is_vector:
            backward.memory[feature] = sums + start, stop - start
        else:
            backward.numbers[feature] = sums[start]
    backward.add_gradient({features[feature.detail]: feature for feature in slopes}, out)


@routine
def _one_pair(
    code: Code,
    root: Node,
    constants: Value,
    x: Value,
    y: Value,
    width: Value,
    weight: Value,
    value: Value,
    out: Value,
) -> None:
    """The same for one y, given as a row, and the weight at an address."""
    rows = {POINT_X: x.pointer_to(DOUBLE), POINT_Y: y.pointer_to(DOUBLE)}
    backward = _Backward(code, constants, rows, width)
    backward.numbers[_WEIGHT] = weight.pointer_to(DOUBLE)[0]
    value.pointer_to(DOUBLE)[0] += backward.number(Node("mul", _WEIGHT, root))
    backward.add_gradient({root: _WEIGHT}, out)


NO_GRADIENT_CODE = request()


def gradient_request(root: Node, sparse: bool) -> Static:
    """Name a formula's routine, which is compiled only if `gradient_routine` is called for it."""
    if not is_differentiable(root):
        return NO_GRADIENT_CODE
    if sparse:
        return request((_one_pair, root))
    return request((_dense, Variant(root, 8, False, processor.SHAPE)))


@by_type
def gradient_routine(wanted: Any) -> Callable[..., int]:
    """The address of the routine, or 0 if there is none."""
    return _first_address if wanted.value else _no_address


def _first_address(wanted: Static) -> int:
    return addresses(wanted)[0]


def _no_address(wanted: Static) -> int:
    return 0
