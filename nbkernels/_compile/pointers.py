"""Operations that LLVM has and Numba lacks: addresses, atomics, prefetches and stack buffers.

An `@intrinsic` is for compiled code only. Its first parameter is Numba's typing context, which a
caller does not pass, and the others receive the Numba types of the arguments.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable
from numpy.typing import NDArray

from nbkernels._compile.decorators import jitable

INT = ir.IntType(64)
CACHE_LINE = 64  # In bytes. It is also the size of the widest vector.
_PREFETCH_BYTES = 2048  # Beyond this, the processor's own prefetcher has seen the pattern.
STACK_DOUBLES = 16384  # 128 KiB: a quarter of the smallest thread stack in common use.


def _data_pointer(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def as_integer(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Generate an array's address, or an integer widened to 64 bits."""
    if isinstance(kind, types.Array):
        return builder.ptrtoint(_data_pointer(context, builder, kind, value), INT)
    return context.cast(builder, value, kind, types.int64)


@intrinsic
def address(_: Any, array: Any) -> Any:
    """Where the array's data starts. The caller must keep the array alive."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return as_integer(context, builder, array, args[0])

    return types.int64(array), codegen


def keep_alive(value: Any) -> None:
    """Count as a use of `value`: Numba frees an array after its last use, addresses or not."""


type_callable(keep_alive)(lambda context: lambda value: types.none)
lower_builtin(keep_alive, types.Any)(lambda context, *_: context.get_dummy_value())


@intrinsic
def writable(_: Any, array: Any) -> Any:
    """A writable view of a record's array, which compiled code otherwise sees as read-only."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        context.nrt.incref(builder, array, args[0])
        return args[0]

    return array.copy(readonly=False)(array), codegen


def present(value: Any) -> Any:
    """The value, which the caller has tested. Numba goes on taking it to be perhaps None."""
    return value


@type_callable(present)
def _type_present(context: Any) -> Any:
    return lambda value: value.type if isinstance(value, types.Optional) else value


@lower_builtin(present, types.Any)
def _present(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = context.cast(builder, args[0], signature.args[0], signature.return_type)
    context.nrt.incref(builder, signature.return_type, value)
    return value


@intrinsic
def compare_and_swap(_: Any, array: Any, i: Any, expected: Any, new: Any) -> Any:
    """Atomically, write `new` to `array[i]` if that holds `expected`. Returns whether it did."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, index, expected_value, new_value = args
        pointer = builder.gep(_data_pointer(context, builder, array, values), [index])
        old_value_and_success = builder.cmpxchg(pointer, expected_value, new_value, "seq_cst")
        return builder.extract_value(old_value_and_success, 1)

    return types.boolean(array, types.int64, types.int64, types.int64), codegen


@intrinsic
def call(_: Any, routine: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of integers and arrays.

    The function receives each array as its address, and returns a 64-bit integer.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        routine_address, packed = args
        values = cgutils.unpack_tuple(builder, packed)
        integers = [
            as_integer(context, builder, kind, value)
            for kind, value in zip(arguments, values, strict=True)
        ]
        prototype = ir.FunctionType(INT, [INT] * len(integers))
        return builder.call(builder.inttoptr(routine_address, prototype.as_pointer()), integers)

    return types.int64(types.int64, arguments), codegen


@intrinsic
def _prefetch_line(_: Any, place: Any) -> Any:
    """Start reading the cache line at an address."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int32 = cgutils.int32_t
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        for_reading = int32(0)
        into_nearest_cache = int32(3)
        as_data = int32(1)
        builder.call(function, [pointer, for_reading, into_nearest_cache, as_data])
        return context.get_dummy_value()

    return types.none(types.int64), codegen


@jitable(inline=True)
def prefetch(array: NDArray[Any], start: int, stop: int) -> None:
    """Start reading items `start` to `stop` of a C-ordered array into the cache. Compiled only."""
    first = address(array) + start * array.itemsize
    size = min((stop - start) * array.itemsize, _PREFETCH_BYTES)
    for offset in range(0, size, CACHE_LINE):
        _prefetch_line(first + offset)


def _each_precision(builder: Any, place: Any, itemsize: Any) -> Iterator[Any]:
    """Branch on `itemsize`, and within each branch yield `place` as a pointer to its float type."""
    is_float32 = builder.icmp_signed("==", itemsize, INT(4))
    with builder.if_else(is_float32) as (if_float32, if_float64):
        with if_float32:
            yield builder.inttoptr(place, ir.FloatType().as_pointer())
        with if_float64:
            yield builder.inttoptr(place, ir.DoubleType().as_pointer())


@intrinsic
def read_real(_: Any, place: Any, itemsize: Any) -> Any:
    """The float of `itemsize` bytes at the address `place`, as a float64."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = cgutils.alloca_once(builder, ir.DoubleType())
        for pointer in _each_precision(builder, *args):
            builder.store(builder.fpext(builder.load(pointer), ir.DoubleType()), result)
        return builder.load(result)

    return types.float64(types.int64, types.int64), codegen


@intrinsic
def write_real(_: Any, place: Any, itemsize: Any, number: Any) -> Any:
    """Write `number` at the address `place`, as a float of `itemsize` bytes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, size, value = args
        for pointer in _each_precision(builder, target, size):
            builder.store(builder.fptrunc(value, pointer.type.pointee), pointer)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.float64), codegen


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy so many bytes from one address to another. The two runs must not overlap."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = [builder.inttoptr(place, cgutils.voidptr_t) for place in args[:2]]
        cgutils.raw_memcpy(builder, *pointers, args[2], itemsize=1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), codegen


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
        shape = [INT(count.literal_value)]
        itemsize = INT(8)
        context.populate_array(
            array, data=data, shape=shape, strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return array._getvalue()  # Despite its name, this is how Numba's manual reads a struct.

    return kind(count), codegen


@jitable
def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Uninitialised memory that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(size + CACHE_LINE, np.uint8)
    start = CACHE_LINE - np.int64(spare.ctypes.data) % CACHE_LINE
    return spare[start : start + size]


@intrinsic
def add_in_any_order(_: Any, total: Any, term: Any) -> Any:
    """`total + term`, in a sum that may be reordered so that it vectorises.

    Unlike `fastmath=REORDER_SUMS`, this leaves the rest of the function's arithmetic as written.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["reassoc"])

    return types.float64(types.float64, types.float64), codegen
