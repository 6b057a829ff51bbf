"""Routines that add sum_j weight_j k(x, y_j) to a number, and its gradient in x to a vector.

Dense points take two stages. Tiles of one row find the derivative with respect to each feature of
x, at about the cost of the value. That is then carried back through the features, once.

Sparse points are taken one pair at a time, as dense rows. Everything here is in float64.
"""

from collections.abc import Callable
from typing import Any

from nbkernels._compile import processor
from nbkernels._compile.decorators import by_type
from nbkernels._compile.formula.adjoints import adjoints, is_differentiable
from nbkernels._compile.formula.dense_tile import Tile, load_starts
from nbkernels._compile.formula.nodes import POINT_X, POINT_Y, Node, X
from nbkernels._compile.formula.plan import plan
from nbkernels._compile.formula.point_code import Evaluator, Variant
from nbkernels._compile.formula.tile import TileRow
from nbkernels._compile.simd.assembler import DOUBLE, Code, Value, Variable, routine
from nbkernels._compile.static import Static, addresses, request

# Each coordinate of a feature has this many partial sums, to which a tile's row is folded. Adding
# up a vector's lanes is slow, so it waits for the last panel. More would take more memory.
SUMS_EACH = 8
_ITEMSIZE = 8
_WEIGHT = Node("weight")  # A leaf for weight_j, whose value each routine supplies.


class _Backward(Evaluator):
    """An evaluator for the graphs of adjoints, which may hold `scatter` nodes."""

    def width(self, node: Node) -> Value:
        if node.op == "scatter" and node not in self.in_memory:
            self.in_memory[node] = self._scatter(*node.args)
        return super().width(node)

    def _scatter(self, source: Node, positions: Node, model: Node) -> tuple[Value, Value]:
        """Compute a `scatter` into a buffer, and return a pointer to that and its length."""
        length = self.width(model)
        count = self.width(source)
        self.width(positions)  # It must be emitted before its coordinates are.
        result = self.buffer(length)
        with self.code.loop(0, length) as k:
            result[k] = self.code.real(0)
        with self.code.loop(0, count) as k:
            result[self.position(positions, k, length)] += self.coordinate(source, k)
        return result, length

    def add_gradient(self, seeds: dict[Node, Node], out: Value) -> None:
        """Add the gradient in x to the vector at `out`, given the adjoint of each output."""
        gradient = adjoints(seeds).get(POINT_X)
        if gradient is not None:
            with self.code.loop(0, self.width(gradient)) as k:
                out.pointer_to(DOUBLE)[k] += self.coordinate(gradient, k)


def _add_folded(sums: Value, vector: Value) -> None:
    """Add a vector to the `SUMS_EACH` partial sums at a pointer, that many lanes at a time."""
    total = sums.load(SUMS_EACH)
    parts = [vector.shuffle(range(k, k + SUMS_EACH)) for k in range(0, vector.lanes, SUMS_EACH)]
    for part in parts:
        total += part
    sums.store(total)


def settle(tile: Tile, node: Node) -> None:
    """Compute the numbers that a vector's coordinates share, ahead of the loop over those."""
    if node.is_vector:
        for argument in node.distinct_args():
            settle(tile, argument)
    else:
        tile.known[0][node] = tile.evaluate(node, r=0)


def _add_panel(tile: Tile, pair: Node, slopes: dict[Node, Node], sums: Value) -> None:
    """Add one panel's terms to the partial sums: those of each feature's slope, and the value's."""
    value = Node("mul", _WEIGHT, pair)
    for graph in [value, *slopes.values()]:
        tile.compute_sums(graph)
        settle(tile, graph)
    value_sums = sums + tile.starts[-1] * SUMS_EACH
    _add_folded(value_sums, tile.evaluate(value, r=0))
    for feature, slope in slopes.items():
        start = tile.starts[feature.detail]
        length = tile.starts[feature.detail + 1] - start if feature.is_vector else 1
        with tile.code.loop(0, length) as k:
            slope_sums = sums + (start + k) * SUMS_EACH
            _add_folded(slope_sums, tile.evaluate(slope, r=0, k=k))


@routine
def _dense(
    code: Code,
    variant: Variant,
    constants: Value,
    starts: Value,
    x: Value,
    width: Value,
    x_features: Value,
    panels: Value,
    columns: Value,
    weights: Value,
    sums: Value,
    value: Value,
    out: Value,
) -> None:
    """Add sum_j weights[j] k(x, y_j) to `value[0]`, and its gradient in x to `out`.

    Args:
        code: The routine being written.
        variant: Its settings.
        constants: The formula's constants.
        starts: The offsets of a point's features, from `point_code.measure`.
        x: The point.
        width: Its length.
        x_features: Its features, from `point_code.prepare_dense`.
        panels: The features of the points y, padded to a whole number of panels.
        columns: The number of points y.
        weights: One for each point y.
        sums: Scratch space of `SUMS_EACH` doubles for each number in `x_features`, and as many
            again for the value.
        value: One double.
        out: A vector as long as x.
    """
    features, pair = plan(variant.root, _ITEMSIZE, sparse=False)
    assert pair is not None
    x_features = x_features.pointer_to(DOUBLE)
    panels = panels.pointer_to(DOUBLE)
    weights = weights.pointer_to(DOUBLE)
    sums = sums.pointer_to(DOUBLE)
    offsets = load_starts(starts, len(features))
    length = offsets[-1]
    lanes = variant.shape.columns(_ITEMSIZE)
    row = TileRow(code, pair, constants, _ITEMSIZE, lanes)
    slopes = {
        leaf: slope
        for leaf, slope in adjoints({pair: _WEIGHT}).items()
        if features[leaf.detail].sides == X  # Constant vectors are features too, but need none.
    }

    # The first stage leaves the derivative for each number in `x_features` at its index in `sums`.
    with code.loop(0, (length + 1) * SUMS_EACH) as k:
        sums[k] = code.real(0)
    with code.loop(0, columns, lanes) as j:
        tile = Tile(row, offsets, [x_features], panels + j * length)
        panel_weights = Variable(row.zero())
        with code.if_else(j + lanes <= columns, likely=True) as (whole, ragged):
            with whole:
                panel_weights.value = (weights + j).load(lanes)
            with ragged:  # The padding gets weights of zero.
                panel_weights.value = (weights + j).load(lanes, columns - j)
        tile.known[0][_WEIGHT] = panel_weights.value
        _add_panel(tile, pair, slopes, sums)
    with code.loop(0, length + 1) as k:
        sums[k] = (sums + k * SUMS_EACH).load(SUMS_EACH).sum()
    value.pointer_to(DOUBLE)[0] += sums[length]

    # In the second stage, a feature's leaf stands for its derivative, which seeds its graph.
    backward = _Backward(code, constants, {POINT_X: x.pointer_to(DOUBLE)}, width)
    for leaf in slopes:
        start = offsets[leaf.detail]
        stop = offsets[leaf.detail + 1]
        if leaf.is_vector:
            backward.in_memory[leaf] = (sums + start, stop - start)
        else:
            backward.numbers[leaf] = sums[start]
    seeds = {features[leaf.detail]: leaf for leaf in slopes}
    backward.add_gradient(seeds, out)


@routine
def one_pair(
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
    """Add weight[0] k(x, y) to `value[0]`, and its gradient in x to `out`, for two dense rows."""
    rows = {POINT_X: x.pointer_to(DOUBLE), POINT_Y: y.pointer_to(DOUBLE)}
    backward = _Backward(code, constants, rows, width)
    backward.numbers[_WEIGHT] = weight.pointer_to(DOUBLE)[0]
    value.pointer_to(DOUBLE)[0] += backward.number(Node("mul", _WEIGHT, root))
    backward.add_gradient({root: _WEIGHT}, out)


NO_GRADIENT_CODE = request()


def gradient_request(root: Node, sparse: bool) -> Static:
    """Name the gradient routine of a formula, for dense or for sparse points y.

    The routine is compiled only if `gradient_routine` is called on the result. A formula with
    foreign code has no such routine, and gets `NO_GRADIENT_CODE`.
    """
    if not is_differentiable(root):
        return NO_GRADIENT_CODE
    if sparse:
        return request((one_pair, root))
    return request((_dense, Variant(root, _ITEMSIZE, sparse=False, shape=processor.SHAPE)))


@by_type
def gradient_routine(wanted: Any) -> Callable[..., int]:
    """Return the address of the routine that `gradient_request` named, or 0 if it named none."""
    return _first_address if wanted.value else _no_address


def _first_address(wanted: Static) -> int:
    return addresses(wanted)[0]


def _no_address(wanted: Static) -> int:
    return 0
