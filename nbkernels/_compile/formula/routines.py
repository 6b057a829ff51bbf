"""A traced formula as a compiled value, and the machine code made from it.

Only these routines depend on the kernel. The rest of the package reaches them by address, so it
compiles once for all kernels, and no type of a user's enters its cache.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from nbkernels._compile import processor
from nbkernels._compile.block_routines import BlockRoutines, block_routines
from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._compile.formula import dense_tile, point_code, sparse_tile
from nbkernels._compile.formula.nodes import BOTH, Node
from nbkernels._compile.formula.plan import plan, runs_on_tiles, sees_only_differences
from nbkernels._compile.formula.point_code import Pair, Variant
from nbkernels._compile.formula.tracing import Traceable, trace
from nbkernels._compile.options import by_type, compiled_as
from nbkernels._compile.pointers import call, keep_alive, stack_doubles
from nbkernels._compile.records import PYTHON_ONLY, Record, field_of
from nbkernels._compile.static import Static, addresses, emit, itemsize_of, request

_SCALAR_SLOWDOWN = 40.0  # Of the scalar path against a float32 tile, roughly.


@dataclass(frozen=True, eq=False)
class Formula(Record):
    """A graph, which is part of the Numba type, and its constants, which are not."""

    graph: Static
    constants: NDArray[np.float64]
    has_user_code: bool = field(default=False, metadata=PYTHON_ONLY)
    obstacles: tuple[str, ...] = field(default=(), metadata=PYTHON_ONLY)


def formula_of(kernel: Traceable) -> Formula:
    """Trace a kernel."""
    root, *rest = trace(kernel)
    return Formula(Static(root), *rest)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Program(Record):
    """A formula compiled for one precision and one format of data."""

    constants: NDArray[np.float64]
    itemsize: int
    lanes: int  # Points in a panel.
    feature_count: int
    on_tiles: bool
    is_stationary: bool  # Plainly a function of x - y, so that large points do no harm.
    fixed_cost: float  # Of one kernel value, in float32 vector operations per lane,
    coordinate_cost: float  # and the same for each coordinate.
    blocks: BlockRoutines
    measure: int
    prepare: int
    value: int
    fill: int
    fill_one: int  # `fill` with tiles of one row; dense data only.


def _costs(root: Node, itemsize: int, on_tiles: bool) -> tuple[float, float]:
    work = [node for node in root.walk() if node.sides == BOTH]
    fixed = 4.0 + sum(8 if node.op in ("exp2", "sqrt", "div", "log1p") else 1 for node in work)
    per_coordinate = max(1.0, 0.6 * sum(node.is_vector for node in work))
    scale = itemsize / 4 if on_tiles else _SCALAR_SLOWDOWN
    return fixed * scale, per_coordinate * scale


def entry_costs(formula: Formula) -> tuple[float, float]:
    """A float32 `Program`'s fixed cost and its cost for each coordinate, without compiling it."""
    return _costs(formula.graph.value, 4, runs_on_tiles(formula.graph.value))


@functools.cache
def _compiler(variant: Variant) -> Callable[..., Program]:
    root, itemsize, sparse, shape = variant
    features, pair = plan(root, itemsize, sparse)
    fill = sparse_tile.fill if sparse else dense_tile.fill
    wanted = request(
        (point_code.measure, variant),
        (point_code.prepare_sparse if sparse else point_code.prepare_dense, variant),
        (point_code.value, Pair(root, 8, sparse)),
        (fill, variant),
        (fill, variant if sparse else variant._replace(shape=shape._replace(rows=1))),
    )
    dense_lanes = shape.columns(itemsize) if pair else 1
    lanes = sparse_tile.PANEL_BYTES // itemsize if sparse else dense_lanes
    facts = (
        itemsize,
        lanes,
        len(features),
        pair is not None,
        sees_only_differences(root),
        *_costs(root, itemsize, pair is not None),
    )

    def compile_formula(formula: Formula, dtype: Any) -> Program:
        blocks = block_routines(dtype, dtype)
        return Program(formula.constants, *facts, blocks, *addresses(wanted))

    return compile_formula


def _variant(formula: Any, dtype: Any, sparse: bool) -> Variant:
    return Variant(field_of(formula, "graph").value, itemsize_of(dtype), sparse, processor.SHAPE)


@by_type
def dense_program(formula: Formula, dtype: Any) -> Callable[..., Program]:
    """The formula compiled for dense points, in the given float type."""
    return _compiler(_variant(formula, dtype, sparse=False))


@by_type
def sparse_program(formula: Formula, dtype: Any) -> Callable[..., Program]:
    """The formula compiled for sparse points, in the given float type."""
    return _compiler(_variant(formula, dtype, sparse=True))


def pair_value(formula: Formula, x: NDArray[Any], y: NDArray[Any]) -> float:
    """The formula on two points, inlined into the compiled caller."""
    raise TypeError("only compiled code can call pair_value")


@compiled_as(pair_value)
def _pair_value(formula: Any, x: Any, y: Any) -> Any:
    if not all(isinstance(point, types.Array) and point.ndim == 1 for point in (x, y)):
        return None
    if x.dtype != y.dtype or not isinstance(x.dtype, types.Float) or {x.layout, y.layout} != {"C"}:
        return lambda formula, x, y: pair_value(formula, x.astype(np.float64), y.astype(np.float64))
    wanted = request(
        (point_code.value, Pair(field_of(formula, "graph").value, itemsize_of(x), False))
    )

    def evaluate(formula: Formula, x: NDArray[Any], y: NDArray[Any]) -> float:
        if len(x) != len(y) or len(x) == 0:
            raise InputError("x and y must have the same length, of at least 1")
        out = stack_doubles(1)
        fault = call(emit(wanted)[0], (formula.constants, x, y, len(x), 0, 0, out))
        keep_alive((formula, x, y))
        if fault:
            raise KernelInputError("x or y", fault, False)
        return out[0]

    return evaluate
