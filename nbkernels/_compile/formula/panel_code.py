"""The routine that takes dense rows straight to panels of features, a whole panel at a time.

`point_code.prepare_dense` works along one row, and a short row leaves the vector registers nearly
empty. Here the rows are transposed first, so that each lane is one point and every operation of the
formula is a vector operation, whatever the width.
"""

from typing import NamedTuple

from nbkernels._compile.faults import FAULT_KINDS, Fault
from nbkernels._compile.formula.nodes import POINT_X, POINT_Y, Node
from nbkernels._compile.formula.plan import plan
from nbkernels._compile.formula.point_code import Evaluator, Variant
from nbkernels._compile.pointers import CACHE_LINE, INT
from nbkernels._compile.simd.assembler import DOUBLE, FLOATS, Code, Value, Variable, routine
from nbkernels._compile.simd.block_routines import transpose

_BY_POINT = frozenset({"member", "lookup", "call", "map", "pair_call"})  # They take single numbers.
_NOT_FINITE = FAULT_KINDS  # What `prepare_panels` returns for such a row. It is above every fault.


class Source(NamedTuple):
    """One compiled form of `prepare_panels`: the formula's, and the item size of the rows."""

    variant: Variant
    itemsize: int


def runs_on_panels(root: Node) -> bool:
    """Whether all of the formula's features can be computed for several points at once."""
    for node in root.walk():
        if node.op in _BY_POINT or (node.op == "take" and node.args[1].sides):
            return False
    return True


def with_points_swapped(root: Node) -> Node:
    """Return the graph of k(y, x)."""
    return root.rewrite({POINT_X: POINT_Y, POINT_Y: POINT_X}.get)


class _PanelEvaluator(Evaluator):
    """An `Evaluator` in which whatever depends on the point has a lane for each point of a panel.

    Args:
        code: The routine being written.
        constants: The address of the formula's constants.
        panel: A pointer to the rows, transposed.
        width: The length of a row.
        lanes: The number of rows.

    Attributes:
        panels: A pointer to each vector that is stored in panel form, and need only be loaded.
    """

    def __init__(
        self, code: Code, constants: Value, panel: Value, width: Value, lanes: int
    ) -> None:
        super().__init__(code, constants, {POINT_X: panel}, width)
        self.lanes = lanes
        self.panels = {POINT_X: panel}

    def in_lanes(self, value: Value) -> Value:
        """Return the value as a vector, even if it is the same for all the points."""
        return value if value.lanes else value.broadcast(self.lanes)

    def coordinate(self, node: Node, k: Value, known: dict[Node, Value] | None = None) -> Value:
        if node in self.panels:
            return (self.panels[node] + k * self.lanes).load(self.lanes).astype(DOUBLE)
        return super().coordinate(node, k, known)

    def _sum(self, vector: Node) -> Value:
        if not vector.sides:
            return super()._sum(vector)
        total = Variable(self.code.real(0, DOUBLE, self.lanes))
        with self.each_nonzero(vector) as k:
            total.value += self.coordinate(vector, k)
        return total.value

    def _apply(self, node: Node, operands: list[Value]) -> Value:
        if not node.sides:
            return super()._apply(node, operands)
        vectors = [self.in_lanes(operand) for operand in operands]
        if node.op == "nonnegative":
            self.code.require(~(vectors[0] < 0).any(), Fault.NEGATIVE)
            return vectors[0]
        return super()._apply(node, vectors)


@routine
def prepare_panels(
    code: Code,
    source: Source,
    constants: Value,
    rows: Value,
    count: Value,
    width: Value,
    starts: Value,
    centre: Value,
    scratch: Value,
    out: Value,
) -> None:
    """Write the features of `count` rows to `out`, in panels. Returns 0 unless that fails.

    The rows need not have been checked. `scratch` has room for one panel of them. The other
    arguments are as in `point_code.prepare_dense`.
    """
    variant = source.variant
    features = plan(variant.root, variant.itemsize, sparse=False).features
    lanes = variant.shape.columns(variant.itemsize)
    real = FLOATS[variant.itemsize]
    given = FLOATS[source.itemsize]
    rows = rows.pointer_to(given)
    panel = scratch.pointer_to(given)
    starts = starts.pointer_to(INT)
    transposer = transpose(code.builder.module, source.itemsize)

    with code.loop(0, count, lanes) as first:
        n_points = (count - first).minimum(lanes)
        points = rows + first * width
        code.call_routine(transposer, points, width, n_points, width, panel, lanes)
        # Spare lanes repeat the first point, as in `Layout.pack`.
        with code.if_then(n_points < lanes, likely=False):
            n_spare = lanes - n_points
            code.call_routine(transposer, points, 0, n_spare, width, panel + n_points, lanes)

        zeros = Variable(code.real(0, given, lanes))  # Only a finite number times zero is zero.
        with code.loop(0, width) as k:
            zeros.value += (panel + k * lanes).load(lanes) * 0.0
            # The rows of the next panel arrive from memory while this one is worked on.
            for lane in range(0, lanes, CACHE_LINE // source.itemsize):
                (points + ((width + k) * lanes + lane)).prefetch()
        code.require(~zeros.value.differs(0.0).any(), code.integer(_NOT_FINITE))

        evaluator = _PanelEvaluator(code, constants, panel, width, lanes)
        evaluator.tile_real = real
        for f, feature in enumerate(features):
            target = out.pointer_to(real) + (first * starts[len(features)] + starts[f] * lanes)
            if feature.is_vector:
                evaluator.centres[f] = centre.pointer_to(DOUBLE) + starts[f]
                with code.loop(0, evaluator.width(feature)) as k:
                    entry = evaluator.in_lanes(evaluator.coordinate(feature, k))
                    (target + k * lanes).store(entry.astype(real))
                if feature.op == "centred":  # It is rounded already, so its norm can read it back.
                    evaluator.panels[feature] = target
            else:
                target.store(evaluator.in_lanes(evaluator.number(feature)).astype(real))
