"""The fast Gauss transform: u_i = sum_j v_j exp(-gamma |x_i - y_j|^2), in one to three dimensions.

A source farther than sqrt(ln(1 / eps) / gamma) from a target adds less than eps |v_j|, so points
are sorted into cells of that size, and cells into boxes. Each box takes the cheaper of two ways:
the direct tile on the neighbouring cells, or a grid (`_gauss_grid`). The first suits narrow
bandwidths and outliers, and the second wide ones.

Cost: at most about ln(1 / eps)^d operations for each point, whatever the bandwidth.

Error: at most eps sum_j |v_j|, beside rounding.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.formula.routines import Formula, Program, dense_program
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Floats, Integers, as_vectors, stacked, unstacked
from nbkernels._inputs.fitted import pairs_tables
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import positive
from nbkernels._inputs.rows import DenseRows, as_dense_doubles, as_rows, float_type, is_same
from nbkernels.kernels.rbf import RBF
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.vectors import gathered, scattered
from nbkernels.operators._blocks import check_widths
from nbkernels.operators._cells import candidates, cell_numbers, sorted_into_cells
from nbkernels.operators._dense import DenseBlocks, dense_blocks
from nbkernels.operators._gauss_grid import (
    LEAST_EPS,
    Gridding,
    is_crowded,
    stencil_for,
    through_grids,
)
from nbkernels.operators._near import add_near_product
from nbkernels.operators.matvec import multiply_rows

_PAIR, _RUN = 0.6, 40.0  # Nanoseconds of the direct tile, for a pair and for a run of them.
_FEWEST_FOR_A_GRID = 32  # Targets in a box.
_FEWEST_TO_SORT = 200  # Pairs for each point.
# Compiled code cannot make a kernel; but RBF's constants are in proportion to gamma.
_GRAPH, _UNIT_CONSTANTS = RBF(1.0)._formula.graph, RBF(1.0)._formula.constants.copy()


@jitable
def _program(gamma: float) -> Program:
    return dense_program(Formula(_GRAPH, gamma * _UNIT_CONSTANTS), np.float64)


@dataclass(frozen=True, eq=False)
class GaussPlan(Record):
    """The boxes that take a grid, by their keys; and the cells of targets that are `direct`."""

    gridding: Gridding
    light: Integers
    crowded: Integers
    direct: Any
    blocks: DenseBlocks
    nanoseconds: float

    def multiply(self, vectors: Doubles, parallel: bool) -> Doubles:
        """The transform of each row of `vectors`."""
        sources, targets = self.gridding.sources, self.gridding.targets
        v, out = gathered(vectors, sources.order), np.zeros((len(vectors), len(targets.order)))
        for r in range(len(v)):
            through_grids(self.gridding, self.light, self.crowded, v[r], out[r], parallel)
            if self.blocks.n_rows:
                add_near_product(self.blocks, sources, targets, self.direct, v[r], out[r], parallel)
        return scattered(out, targets.order, len(targets.order))


@jit
def _choose(gridding: Gridding) -> tuple[Integers, Integers, Any, float]:
    """Each box's cheaper way, as the fields of a plan."""
    targets, side = gridding.targets, gridding.stencil.cells
    boxes = sorted_into_cells(np.ascontiguousarray(targets.keys.T) // side)
    ways, direct, total = (
        np.zeros(len(boxes.keys), np.int8),
        np.ones(len(targets.keys), np.bool_),
        0.0,
    )
    for k, key in enumerate(boxes.keys):
        cells, count = boxes.order[boxes.starts[k] : boxes.starts[k + 1]], 0
        for cell in cells:
            count += targets.starts[cell + 1] - targets.starts[cell]
        if count < _FEWEST_FOR_A_GRID:
            total += count * 3 * _RUN
            continue
        sample = cells[:: 1 if count > 4 * len(cells) else len(cells) // 64 + 1].copy()
        pairs, runs = candidates(gridding.sources, targets, sample)
        cost = (_PAIR * pairs + _RUN * runs) * len(cells) / len(sample)
        if cost > count * gridding.stencil.nanoseconds():
            box = gridding.box(key)
            if box.nanoseconds < cost:
                cost, ways[k] = box.nanoseconds, 1 + is_crowded(box)
                for cell in cells:
                    direct[cell] = False
        total += cost
    return boxes.keys[ways == 1], boxes.keys[ways == 2], direct, total


@jit
def _rows_in(points: Doubles, order: Integers) -> Doubles:
    out = np.empty(points.shape)
    for k, i in enumerate(order):
        for j in range(points.shape[1]):
            out[k, j] = points[i, j]
    return out


@shared
def gauss_plan(
    X: Doubles, Y: Doubles, same: bool, gamma: float, eps: float, parallel: bool
) -> GaussPlan:
    """The plan for targets X and sources Y, which have rows."""
    (n, d), eps = X.shape, min(max(eps, LEAST_EPS), 0.1)
    require_memory(200.0 * (n + len(Y)), "The Gauss transform", "Use fewer rows at a time.")
    radius = math.sqrt(math.log(1 / eps)) / math.sqrt(gamma)
    numbers = cell_numbers(X if same else np.concatenate((X, Y)), np.full(d, radius))
    targets = sorted_into_cells(np.ascontiguousarray(numbers[:, :n]))
    sources = targets if same else sorted_into_cells(np.ascontiguousarray(numbers[:, n:]))
    x = _rows_in(X, targets.order)
    y = x if same else _rows_in(Y, sources.order)
    gridding = Gridding(stencil_for(d, gamma, eps, radius), x, y, targets, sources)
    light, crowded, direct, nanoseconds = _choose(gridding)
    used = direct.any()
    blocks = dense_blocks(_program(gamma), DenseRows(y, len(y) * used, d), "Y", parallel)
    blocks = blocks.with_rows(DenseRows(x, n, d), 0, n * used, "X", parallel)
    return GaussPlan(gridding, light, crowded, direct, blocks, nanoseconds)


@pairs_tables
def gauss_transform(
    X: Any, Y: Any, v: Any, *, gamma: float, eps: float = 1e-6, parallel: bool = True
) -> Floats:
    """`matvec(RBF(gamma), X, Y, v)`, with each entry within `eps * sum(abs(v))`, in linear time.

    With more than three columns, or with few rows on either side, it is that direct product.
    """
    left, right = as_rows(X, "X"), as_rows(Y, "Y")
    check_widths(left, right)
    vectors, rate, error = (
        as_vectors(v, "v", right.count),
        positive(gamma, "gamma"),
        positive(eps, "eps"),
    )
    x, y = as_dense_doubles(left), as_dense_doubles(right)
    if left.width > 3 or float(x.count) * y.count <= _FEWEST_TO_SORT * (x.count + y.count):
        product = multiply_rows(
            dense_blocks(_program(rate), y, "Y", parallel), x, stacked(vectors), parallel
        )
    else:
        plan = gauss_plan(x.values, y.values, is_same(X, Y), rate, error, parallel)
        product = plan.multiply(stacked(vectors), parallel)
    return unstacked(product, vectors, float_type(left, right, vectors))


@dataclass(frozen=True, eq=False)
class GaussOperator(Operator):
    """A Gram matrix that is `scale` times the plan's. Its entries come from `gram`."""

    size: int
    gram: Operator
    plan: GaussPlan
    scale: float

    def op_method(self) -> str:
        return "gauss"

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return self.scale * self.plan.multiply(vectors, parallel)

    def op_cost(self) -> float:
        return 50 * self.plan.nanoseconds / self.size**2

    def op_diagonal(self) -> Doubles:
        return self.gram.op_diagonal()

    def op_rows(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.gram.op_rows(chosen, out, parallel)

    def op_block(self, chosen: Integers, out: Floats, parallel: bool) -> None:
        self.gram.op_block(chosen, out, parallel)
