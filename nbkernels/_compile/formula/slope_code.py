"""The derivatives of a formula in its constants, for every pair of points, on tiles.

Reverse-mode differentiation gives one graph for each constant, number or vector, that is asked for.
Together they are planned as one formula, a `slopes` node, so they share their work for each pair,
and whatever depends on one point becomes a feature. The routine writes them a row at a time.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile import processor
from nbkernels._compile.formula import point_code
from nbkernels._compile.formula.adjoints import adjoints_of
from nbkernels._compile.formula.dense_tile import Tile, load_starts
from nbkernels._compile.formula.gradient_code import settle
from nbkernels._compile.formula.nodes import BOTH, Node, literal
from nbkernels._compile.formula.plan import plan, runs_on_tiles
from nbkernels._compile.formula.point_code import Variant
from nbkernels._compile.formula.routines import CompiledKernel, Formula, compile_for_dense
from nbkernels._compile.formula.tile import TileRow
from nbkernels._compile.simd.assembler import DOUBLE, Code, Value, routine
from nbkernels._compile.static import addresses, request

_ITEMSIZE = 8
_NOT_ELEMENTWISE = frozenset({"take", "map"})


def _taken(vector: Node, positions: Node) -> Node:
    """Return `vector[positions]`, with the picking done before any elementwise operation."""
    if not vector.is_vector:
        return vector
    if not vector.args or vector.op in _NOT_ELEMENTWISE:
        return Node("take", vector, positions)
    arguments = [_taken(argument, positions) for argument in vector.args]
    return Node(vector.op, *arguments, detail=vector.detail)


def _difference(a: Node, b: Node) -> Node:
    """Return a - b, with x / s - y / s as (x - y) (1 / s), whose derivative does not cancel."""
    if a.op == b.op == "div" and a.args[1] == b.args[1] and not a.args[1].sides:
        return Node("mul", _difference(a.args[0], b.args[0]), Node("div", literal(1), a.args[1]))
    return Node("sub", a, b)


def _differentiable_form(root: Node) -> Node:
    """Rewrite a formula so that its adjoints need no `scatter`, which a tile cannot do."""
    rewritten: dict[Node, Node] = {}
    for node in root.walk():
        arguments = [rewritten[argument] for argument in node.args]
        if node.op == "take":
            rewritten[node] = _taken(*arguments)
        elif node.op == "sub" and node.sides == BOTH:
            rewritten[node] = _difference(*arguments)
        else:
            rewritten[node] = Node(node.op, *arguments, detail=node.detail, side=node.sides)
    return rewritten[root]


def _places(node: Node, constants: NDArray[np.float64]) -> NDArray[np.int64] | None:
    """Return where a node's numbers lie among the constants; or None, if it computes them."""
    if node.op == "constant":
        return np.array([node.detail])
    if node.op == "array":
        offset, length = constants[node.detail : node.detail + 2]
        return np.arange(int(offset), int(offset + length))
    if node.op == "take":
        vector, positions = (_places(argument, constants) for argument in node.args)
        if vector is not None and positions is not None:
            return vector[constants[positions].astype(np.int64)]
    return None


@routine
def fill(
    code: Code,
    variant: Variant,
    constants: Value,
    starts: Value,
    x: Value,
    panels: Value,
    columns: Value,
    out: Value,
    stride: Value,
) -> None:
    """Set `out[e, j]` to the derivative of k(x, y_j) in the constant e, in whole panels.

    x and `panels` hold features, as for `dense_tile.fill`.
    """
    features, pair = plan(variant.root, _ITEMSIZE, sparse=False)
    assert pair is not None
    offsets = load_starts(starts, len(features))
    lanes = variant.shape.columns(_ITEMSIZE)
    row = TileRow(code, pair, constants, _ITEMSIZE, lanes)
    with code.loop(0, columns, lanes) as j:
        tile = Tile(
            row, offsets, [x.pointer_to(DOUBLE)], panels.pointer_to(DOUBLE) + j * offsets[-1]
        )
        for slope in pair.args:
            tile.compute_sums(slope)
            settle(tile, slope)
        target = out.pointer_to(DOUBLE) + j
        for slope in pair.args:
            length = tile.width(slope) if slope.is_vector else code.integer(1)
            with code.loop(0, length) as k:
                (target + k * stride).store(tile.evaluate(slope, r=0, k=k))
            target += length * stride


class CompiledSlopes(NamedTuple):
    """A formula's derivatives, as machine code.

    Attributes:
        compiled: Prepares points as a kernel does, but its `fill` is this module's.
        places: For each derivative that it writes, the constant's index. One may occur twice.
    """

    compiled: CompiledKernel
    places: NDArray[np.int64]


@functools.cache
def _slopes(root: Node, leaves: tuple[Node, ...]) -> dict[Node, Node] | None:
    return adjoints_of(root, set(leaves))


def compile_slopes(formula: Formula, varies: NDArray[np.bool_]) -> CompiledSlopes | None:
    """Compile the derivatives in the constants that `varies` marks.

    Returns None if foreign code hides any of them.
    """
    if not runs_on_tiles(formula.graph.value):
        return None
    root = _differentiable_form(formula.graph.value)
    places = {node: _places(node, formula.constants) for node in root.walk() if not node.sides}
    leaves = {node: at for node, at in places.items() if at is not None and varies[at].any()}
    slopes = _slopes(root, tuple(leaves))
    if slopes is None:
        return None
    variant = Variant(Node("slopes", *slopes.values()), _ITEMSIZE, False, processor.SHAPE)
    wanted = request(
        (point_code.measure, variant), (point_code.prepare_dense, variant), (fill, variant)
    )
    measure, prepare, fill_address = addresses(wanted)
    compiled = dataclasses.replace(
        compile_for_dense(formula, np.float64),
        feature_count=len(plan(variant.root, _ITEMSIZE, sparse=False).features),
        measure=measure,
        prepare=prepare,
        fill=fill_address,
    )
    none = np.empty(0, np.int64)
    return CompiledSlopes(compiled, np.concatenate([none, *(leaves[leaf] for leaf in slopes)]))
