"""Records whose Numba type is known only at run time, and the Python objects behind records.

Which predictor a model has may depend on the data, while a compiled caller needs the model's type
beforehand. So the model holds its predictor as a `Hidden`, which has one type for all records. A
late call finds out what it is, and runs the code for that type.

A kernel or a model also has fields that stay in Python. Its `Origin` is what compiled code needs to
hand it back: the Python object itself, or else a hidden record whose `rebuilt()` makes one.
"""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    box,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    unbox,
)

from nbkernels._compile.cache import SharedInteger, digest, on_load
from nbkernels._compile.decorators import njit, overload
from nbkernels._compile.internals import lower_constant, type_calls
from nbkernels._compile.pointers import INT
from nbkernels._compile.record_layout import (
    HIDDEN,
    MEMINFO,
    PAYLOAD,
    HiddenType,
    RecordType,
    call_python,
    pinned,
)
from nbkernels._compile.static import Static, StaticType

# A hidden value has four words: a record's two; the number of its type in `KINDS`; and its Python
# object, which the first word keeps alive, or null.
_KIND = 2

KINDS: list[Any] = [None]  # The types that this process has hidden. An `Origin` has the number 0.
MOST_KINDS = 1 << 16  # Each formula adds two or three. Unused entries of a table take no memory.
_NO_FIELDS = (ctypes.c_int64 * 8)()  # Serves as the memory of a record that is all in its type.


@register_model(HiddenType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: HiddenType) -> None:
        members = [
            ("meminfo", types.MemInfoPointer(types.voidptr)),
            ("fields", types.voidptr),
            ("kind", types.int64),
            ("object", types.voidptr),
        ]
        super().__init__(manager, kind, members)


@functools.cache
def _number_of(record: RecordType) -> SharedInteger:
    """The type's place in `KINDS`. Cached code reads it by name, since processes differ."""
    if len(KINDS) == MOST_KINDS:
        raise MemoryError("one process cannot compile models of so many different formulas")
    number = SharedInteger(f"nbkernels.kind.{digest(record.name)}", len(KINDS))
    KINDS.append(record)
    return number


@dataclass(frozen=True)
class _Numbering:
    """Gives a type its number, as the action of a cache stamp."""

    record: RecordType

    def __call__(self) -> None:
        _number_of(self.record)


# Putting a record at a fixed address


@intrinsic
def _owner_and_address(_: Any, record: Any) -> Any:
    result = types.Tuple([types.MemInfoPointer(types.voidptr), types.intp])

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,) = args
        context.nrt.incref(builder, record, value)
        owner = builder.extract_value(value, MEMINFO)
        address = builder.ptrtoint(builder.extract_value(value, PAYLOAD), cgutils.intp_t)
        return context.make_tuple(builder, result, [owner, address])

    return result(record), codegen


@njit(hot=False)
def pin(record: Any) -> tuple[object, int]:
    """Put a record in native memory. Return an object that owns it, and its fields' address."""
    return _owner_and_address(record)


_GLOBAL_OWNERS: list[object] = []  # Keeps alive each record whose address is in machine code.


@lower_constant(RecordType)
def _global_record(context: Any, builder: Any, record: RecordType, value: Any) -> Any:
    """Generate a record that compiled code reads from a global variable or a closure."""
    owner, address = pin(value)
    _GLOBAL_OWNERS.append(owner)
    # A dynamic address keeps the caller out of the disk cache, where it would go stale.
    return pinned(builder, context.add_dynamic_addr(builder, address, info=record.name))


# From Python


class _Pinned:
    """A Python record, and the owner of its copy in native memory."""

    def __init__(self, record: Any, owner: object) -> None:
        self.record = record
        self.owner = owner


class Hidden:
    """A record, as compiled code receives it without its type. `hide` makes one in either world."""

    _numba_type_ = HIDDEN

    def __init__(self, record: Any) -> None:
        self.record = record

    @functools.cached_property
    def words(self) -> tuple[object, int, int]:
        """For unboxing: an object to keep alive, the fields' address, and the type's number."""
        kind = self.record._snapshot()[0]
        if all(isinstance(field, StaticType) for _, field in kind.layout):
            owner, address = None, ctypes.addressof(_NO_FIELDS)
        else:
            owner, address = pin(self.record)
        return _Pinned(self.record, owner), address, _number_of(kind).cell.value


class Origin:
    """The field `_origin` of a Python record. It is weak, or the record would refer to itself."""

    _numba_type_ = HIDDEN

    def __init__(self, record: Any) -> None:
        self._reference = weakref.ref(record)

    @property
    def words(self) -> tuple[object, int, int]:
        return self._reference(), 0, 0


def origin_of(record: Any) -> Any:
    """What compiled code must keep of a kernel, to hand it back to Python later."""
    origin = Origin(record)
    vars(origin)["record"] = record  # Nothing else need keep it alive until it is unboxed.
    return origin


overload(origin_of)(lambda _: lambda record: record._origin)


@unbox(HiddenType)
def _unbox(kind: HiddenType, obj: Any, c: Any) -> Any:
    builder = c.builder
    result = cgutils.alloca_once_value(builder, c.context.get_constant_null(kind))
    words = c.pyapi.object_getattr_string(obj, "words")
    with builder.if_then(cgutils.is_not_null(builder, words), likely=True):
        owner, address, number = [c.pyapi.tuple_getitem(words, index) for index in range(3)]
        members = [
            c.pyapi.nrt_meminfo_new_from_pyobject(owner, owner),
            c.pyapi.long_as_voidptr(address),
            c.pyapi.long_as_longlong(number),
            owner,
        ]
        builder.store(cgutils.make_anonymous_struct(builder, members), result)
        c.pyapi.decref(words)
    return NativeValue(builder.load(result), is_error=cgutils.is_null(builder, words))


# In compiled code


def generate_hidden(context: Any, builder: Any, record: RecordType, value: Any) -> Any:
    """Generate the hidden form of a record, which takes over one reference to it."""
    on_load(builder.module, _Numbering(record))
    number = builder.load(_number_of(record).pointer(builder.module))
    members = [*cgutils.unpack_tuple(builder, value, 2), number, cgutils.voidptr_t(None)]
    return cgutils.make_anonymous_struct(builder, members)


def hide(record: Any) -> Hidden:
    """Return the record, with its type hidden."""
    return Hidden(record)


def _generate_hide(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    context.nrt.incref(builder, signature.args[0], args[0])
    return generate_hidden(context, builder, signature.args[0], args[0])


type_calls(hide, lambda args, kws: HIDDEN(*args))
lower_builtin(hide, RecordType)(_generate_hide)


def kind_number(builder: Any, hidden: Any) -> Any:
    """Generate the place of a hidden record's type in `KINDS`."""
    return builder.extract_value(hidden, _KIND)


# Back to Python


@intrinsic
def _record_at(_: Any, kind: Any, meminfo: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = [builder.inttoptr(word, cgutils.voidptr_t) for word in args[1:]]
        record = cgutils.make_anonymous_struct(builder, words)
        context.nrt.incref(builder, kind.value, record)
        return record

    return kind.value(kind, types.int64, types.int64), codegen


@njit(hot=False)
def _revealed(kind: Static, meminfo: int, address: int) -> Any:
    """The record of a type that has these two words."""
    return _record_at(kind, meminfo, address)


def _python_record(words: tuple[int, int, int, int]) -> Any:
    """The Python object for a hidden value."""
    meminfo, address, number, python_object = words
    if python_object:
        known = ctypes.cast(python_object, ctypes.py_object).value
        return known.record if isinstance(known, _Pinned) else known
    kind = KINDS[number]
    return _revealed(Static(kind, kind.name), meminfo, address).rebuilt()


@box(HiddenType)
def _box(kind: HiddenType, value: Any, c: Any) -> Any:
    members = cgutils.unpack_tuple(c.builder, value, 4)
    integers = [word if word.type == INT else c.builder.ptrtoint(word, INT) for word in members]
    numbers = [c.pyapi.long_from_longlong(integer) for integer in integers]
    words = c.pyapi.tuple_pack(numbers)
    result = call_python(c.pyapi, _python_record, words)
    for reference in words, *numbers:
        c.pyapi.decref(reference)
    c.context.nrt.decref(c.builder, kind, value)
    return result
