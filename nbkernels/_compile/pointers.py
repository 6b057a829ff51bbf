"""Raw memory for compiled code: addresses, calls through them, and aligned or stack buffers."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from nbkernels._compile.cache import on_load
from nbkernels._compile.options import inlined, jitable

INT = ir.IntType(64)
CACHE_LINE = 64
_PREFETCH_BYTES = 2048  # Beyond this, the processor has seen the pattern.
STACK_DOUBLES = 16384  # 128 KiB: a quarter of the smallest thread stack in common use.


def as_integer(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """An array's address, or an integer widened to 64 bits."""
    if isinstance(kind, types.Array):
        return builder.ptrtoint(context.make_array(kind)(context, builder, value).data, INT)
    return context.cast(builder, value, kind, types.int64)


@intrinsic
def address(_: Any, array: Any) -> Any:
    """Where the array's data starts. The caller must keep the array alive."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return as_integer(context, builder, array, args[0])

    return types.int64(array), codegen


@intrinsic
def keep_alive(_: Any, value: Any) -> Any:
    """Count as a use of `value`: Numba frees an array after its last use, addresses or not."""
    return types.none(value), lambda context, *_: context.get_dummy_value()


@intrinsic
def writable(_: Any, array: Any) -> Any:
    """A record's array, which compiled code sees as read-only, for the record to write to."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        context.nrt.incref(builder, array, args[0])
        return args[0]

    return array.copy(readonly=False)(array), codegen


@intrinsic
def replace_if(_: Any, array: Any, i: Any, expected: Any, new: Any) -> Any:
    """Atomically, write `new` to `array[i]` if that holds `expected`. Returns whether it did."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        return builder.extract_value(builder.cmpxchg(place, *args[2:], "seq_cst"), 1)

    return types.boolean(array, *[types.int64] * 3), codegen


@intrinsic
def call(_: Any, routine: Any, arguments: Any) -> Any:
    """Call the generated routine at an address with a tuple of integers and arrays."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        integers = [as_integer(context, builder, *p) for p in zip(arguments, values, strict=True)]
        pointer = ir.FunctionType(INT, [INT] * len(integers)).as_pointer()
        return builder.call(builder.inttoptr(args[0], pointer), integers)

    return types.int64(types.int64, arguments), codegen


@intrinsic
def _prefetch_line(_: Any, place: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        small = ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, small, small, small])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        to_read, near, as_data = small(0), small(3), small(1)
        builder.call(
            function, [builder.inttoptr(args[0], cgutils.voidptr_t), to_read, near, as_data]
        )
        return context.get_dummy_value()

    return types.none(types.int64), codegen


@jitable
@inlined
def prefetch(array: NDArray[Any], start: int, stop: int) -> None:
    """Start bringing these items of a C-ordered array into the cache. For compiled code."""
    first = address(array) + start * array.itemsize
    for offset in range(0, min((stop - start) * array.itemsize, _PREFETCH_BYTES), CACHE_LINE):
        _prefetch_line(first + offset)


def _each_precision(builder: Any, place: Any, itemsize: Any) -> Iterator[Any]:
    """`place` as a pointer to each float type, within the branch for that type."""
    with builder.if_else(builder.icmp_signed("==", itemsize, INT(4))) as branches:
        for branch, real in zip(branches, (ir.FloatType(), ir.DoubleType()), strict=True):
            with branch:
                yield builder.inttoptr(place, real.as_pointer())


@intrinsic
def read_real(_: Any, place: Any, itemsize: Any) -> Any:
    """The float32 or float64 at an address."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = cgutils.alloca_once(builder, ir.DoubleType())
        for pointer in _each_precision(builder, *args):
            builder.store(builder.fpext(builder.load(pointer), ir.DoubleType()), result)
        return builder.load(result)

    return types.float64(types.int64, types.int64), codegen


@intrinsic
def write_real(_: Any, place: Any, itemsize: Any, number: Any) -> Any:
    """Write a float32 or a float64 at an address."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for pointer in _each_precision(builder, *args[:2]):
            builder.store(builder.fptrunc(args[2], pointer.type.pointee), pointer)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.float64), codegen


@intrinsic(prefer_literal=True)
def stack_doubles(_: Any, count: Any) -> Any:
    """An array of a constant length on the caller's stack. It must not outlive the caller."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = types.Array(types.float64, 1, "C")

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(ir.DoubleType(), count.literal_value)
        data.align = CACHE_LINE
        array = context.make_array(kind)(context, builder)
        shape, step = [INT(count.literal_value)], INT(8)
        context.populate_array(
            array, data=data, shape=shape, strides=[step], itemsize=step, meminfo=None
        )
        return array._getvalue()

    return kind(count), codegen


@jitable
def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Uninitialised memory that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(size + CACHE_LINE, np.uint8)
    start = CACHE_LINE - np.int64(spare.ctypes.data) % CACHE_LINE
    return spare[start : start + size]


class SharedInteger:
    """One 64-bit integer for the whole process, which cached machine code finds by name.

    `import nbkernels` must make it: a cached caller crashes, as it loads, on an unknown name.
    """

    def __init__(self, symbol: str, value: int) -> None:
        self.symbol, self.cell = symbol, ctypes.c_int64(value)
        binding.add_symbol(symbol, ctypes.addressof(self.cell))

    def pointer(self, module: Any) -> Any:
        """The integer's address in an LLVM module."""
        known = module.globals.get(self.symbol)
        return ir.GlobalVariable(module, INT, self.symbol) if known is None else known

    def reader(self, prepare: Callable[[], object] = tuple) -> Any:
        """A function with which compiled code reads the integer, once `prepare` has run."""

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            on_load(context, prepare)
            return builder.load(self.pointer(builder.module))

        return intrinsic(lambda _: (types.int64(), codegen))
