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
from nbkernels._compile.decorators import by_type, overload
from nbkernels._compile.faults import InputError, KernelInputError
from nbkernels._compile.formula import bound, dense_tile, point_code, sparse_tile
from nbkernels._compile.formula.nodes import BOTH, Node
from nbkernels._compile.formula.plan import (
    ignores_empty_columns,
    plan,
    runs_on_tiles,
    sees_only_differences,
)
from nbkernels._compile.formula.point_code import Pair, Variant
from nbkernels._compile.formula.tracing import Traceable, trace
from nbkernels._compile.pointers import call, keep_alive, stack_doubles
from nbkernels._compile.records import PYTHON_ONLY, Record, field_of
from nbkernels._compile.simd.block_routines import BlockRoutines, block_routines
from nbkernels._compile.static import Static, addresses, emit, itemsize_of, request

# A rough model of what one kernel value costs, in float32 vector operations per lane. Callers use
# it to size their tasks and to choose between methods.
_OVERHEAD = 4.0  # For loading, storing and looping, whatever the formula.
_SLOW_OPERATIONS = frozenset({"exp2", "sqrt", "div", "log1p"})
_SLOW_OPERATION_COST = 8
_COORDINATE_OPERATION_COST = 0.6  # Less than 1, because multiplications fuse with additions.
_SCALAR_SLOWDOWN = 40.0  # The scalar path against a float32 tile.


@dataclass(frozen=True, eq=False)
class Formula(Record):
    """A traced kernel, in a form that compiled code can receive.

    Attributes:
        graph: The root `Node`. It is part of the Numba type, so each graph gets its own code.
        constants: The numbers that the graph reads. New values need no compilation.
        has_user_code: Whether a user's class or function took part in the trace.
        obstacles: For each of a user's kernels that is left to the scalar path, the reason.
        flaw: The error of a kernel that was built from a bad value inside `prange`, or else "".
    """

    graph: Static
    constants: NDArray[np.float64]
    has_user_code: bool = field(default=False, metadata=PYTHON_ONLY)
    obstacles: tuple[str, ...] = field(default=(), metadata=PYTHON_ONLY)
    flaw: str = field(default="", metadata=PYTHON_ONLY)


def formula_of(kernel: Traceable) -> Formula:
    """Trace a kernel, with its parameters as they are now."""
    traced = trace(kernel)
    constants: Any = traced.constants
    return Formula(
        Static(traced.root), constants, traced.has_user_code, traced.obstacles, traced.flaw
    )


@dataclass(frozen=True, eq=False)
class CompiledKernel(Record):
    """A formula compiled for one precision, and for dense or for sparse points.

    Every kernel's has the same Numba type, since it holds only addresses of the generated code.

    Attributes:
        constants: The formula's constants, which are the first argument of each of its routines.
        itemsize: The size of the floats in features and in blocks of values.
        lanes: The number of points in a panel.
        feature_count: The number of features of a point, each a vector or one number.
        on_tiles: Whether blocks are filled by tiles, and not by the scalar path.
        is_stationary: Whether the graph shows that the kernel is a function of x - y, so that
            points far from the origin do no harm.
        is_compactable: Whether the graph shows that sparse points may be renumbered to the columns
            that they use (`_inputs/used_columns.py`).
        fixed_cost: The cost of one value, whatever the width, in float32 operations per lane.
        coordinate_cost: What each coordinate adds to that cost.
        blocks: The routines that multiply and copy blocks in this precision.
        measure: The address of `point_code.measure`.
        prepare: The address of `point_code.prepare_dense` or `point_code.prepare_sparse`.
        value: The address of `point_code.value`, for float64 rows.
        fill: The address of `dense_tile.fill` or `sparse_tile.fill`.
        fill_one: The address of the same routine, with tiles of one row.
        bound: The address of `bound.bound`; or 0, unless the formula runs on dense tiles.
    """

    constants: NDArray[np.float64]
    itemsize: int
    lanes: int
    feature_count: int
    on_tiles: bool
    is_stationary: bool
    is_compactable: bool
    fixed_cost: float
    coordinate_cost: float
    blocks: BlockRoutines
    measure: int
    prepare: int
    value: int
    fill: int
    fill_one: int
    bound: int


def _costs(root: Node, itemsize: int, on_tiles: bool) -> tuple[float, float]:
    """Return the fixed cost of one value, and its cost for each coordinate."""
    pair_work = [node for node in root.walk() if node.sides == BOTH]
    fixed = _OVERHEAD
    for node in pair_work:
        fixed += _SLOW_OPERATION_COST if node.op in _SLOW_OPERATIONS else 1
    vector_operations = sum(node.is_vector for node in pair_work)
    per_coordinate = max(1.0, _COORDINATE_OPERATION_COST * vector_operations)
    slowdown = itemsize / 4 if on_tiles else _SCALAR_SLOWDOWN
    return fixed * slowdown, per_coordinate * slowdown


def entry_costs(formula: Formula) -> tuple[float, float]:
    """Return a float32 value's fixed cost and its cost for each coordinate, without compiling."""
    root = formula.graph.value
    return _costs(root, itemsize=4, on_tiles=runs_on_tiles(root))


@functools.cache
def _compiler(variant: Variant) -> Callable[..., CompiledKernel]:
    """The body of `compile_for_dense` or `compile_for_sparse`, cached to compile only once."""
    root, itemsize, sparse, shape = variant
    features, pair = plan(root, itemsize, sparse=sparse)
    feature_count = len(features)
    on_tiles = pair is not None
    is_stationary = sees_only_differences(root)
    is_compactable = sparse and ignores_empty_columns(root, features)
    fixed_cost, coordinate_cost = _costs(root, itemsize, on_tiles)
    if sparse:
        lanes = sparse_tile.PANEL_LINE_BYTES // itemsize
        prepare_routine = point_code.prepare_sparse
        fill_routine = sparse_tile.fill
        one_row_variant = variant  # Sparse tiles have one row in any case.
    else:
        lanes = shape.columns(itemsize) if on_tiles else 1
        prepare_routine = point_code.prepare_dense
        fill_routine = dense_tile.fill
        one_row_variant = variant._replace(shape=shape._replace(rows=1))
    is_bounded = on_tiles and not sparse
    wanted = request(
        (point_code.measure, variant),
        (prepare_routine, variant),
        (point_code.value, Pair(root, itemsize=8, sparse=sparse)),
        (fill_routine, variant),
        (fill_routine, one_row_variant),
        *([(bound.bound, variant)] if is_bounded else []),
    )

    def compile_formula(formula: Formula, dtype: Any) -> CompiledKernel:
        blocks = block_routines(dtype, dtype)
        found = addresses(wanted)
        measure, prepare, value, fill, fill_one = found[:5]
        return CompiledKernel(
            formula.constants,
            itemsize,
            lanes,
            feature_count,
            on_tiles,
            is_stationary,
            is_compactable,
            fixed_cost,
            coordinate_cost,
            blocks,
            measure,
            prepare,
            value,
            fill,
            fill_one,
            found[-1] if is_bounded else 0,
        )

    return compile_formula


def _root_of(formula: Any) -> Node:
    """Return the graph of a `Formula`, given as a value or as its Numba type."""
    if isinstance(formula, Formula) and formula.flaw:
        raise InputError("{}", formula.flaw)
    return field_of(formula, "graph").value


@by_type
def compile_for_dense(formula: Formula, dtype: Any) -> Callable[..., CompiledKernel]:
    """Return the formula as a `CompiledKernel` for dense points, in the given float type."""
    variant = Variant(_root_of(formula), itemsize_of(dtype), sparse=False, shape=processor.SHAPE)
    return _compiler(variant)


@by_type
def compile_for_sparse(formula: Formula, dtype: Any) -> Callable[..., CompiledKernel]:
    """Return the formula as a `CompiledKernel` for sparse points, in the given float type."""
    variant = Variant(_root_of(formula), itemsize_of(dtype), sparse=True, shape=processor.SHAPE)
    return _compiler(variant)


def pair_value(formula: Formula, x: NDArray[Any], y: NDArray[Any]) -> float:
    """Return the formula's value on two points. For compiled code, into which it is inlined."""
    raise TypeError("only compiled code can call pair_value")


@overload(pair_value)
def _pair_value(formula: Any, x: Any, y: Any) -> Any:
    if not all(isinstance(point, types.Array) and point.ndim == 1 for point in (x, y)):
        return None
    have_one_float_type = x.dtype == y.dtype and isinstance(x.dtype, types.Float)
    are_contiguous = x.layout == "C" and y.layout == "C"
    if not (have_one_float_type and are_contiguous):
        return lambda formula, x, y: pair_value(formula, x.astype(np.float64), y.astype(np.float64))
    wanted = request((point_code.value, Pair(_root_of(formula), itemsize_of(x), sparse=False)))

    def evaluate(formula: Formula, x: NDArray[Any], y: NDArray[Any]) -> float:
        if len(x) != len(y) or len(x) == 0:
            raise InputError("x and y must have the same length, of at least 1")
        out = stack_doubles(1)
        # Unlike `addresses`, `emit` writes the routine into this function, for LLVM to inline.
        # The zeros stand for the support, which dense rows do not have.
        fault = call(emit(wanted)[0], (formula.constants, x, y, len(x), 0, 0, out))
        keep_alive((formula, x, y))
        if fault:
            raise KernelInputError("x or y", fault, False)
        return out[0]

    return evaluate
