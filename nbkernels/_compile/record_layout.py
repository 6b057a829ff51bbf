"""How a record lies in native memory, and how it gets there from Python and back.

A record is a counted pointer to its fields, which never change. Passing one costs two words
however deeply it nests, which keeps the code that Numba generates small.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    box,
    lower_builtin,
    models,
    register_model,
    type_callable,
    unbox,
)

from nbkernels._compile.cache import PACKAGE_HASH, digest
from nbkernels._compile.linking import Registry

CLASSES = Registry()  # The package's subclasses of `Record`.

# A record's two words. The first is Numba's reference count, which an array has in the same place.
# It is null in a borrowed record or array, whose references are not counted.
MEMINFO, PAYLOAD = range(2)
# A record with a hidden field of this name returns to Python as whatever that field holds.
ORIGIN = "_origin"

# Places in the tuple that `Record._snapshot` returns.
_SNAPSHOT_VALUES = 1
_SNAPSHOT_TYPE_NAME = 2


class RecordType(types.Type):
    """The Numba type of a record.

    It names its class and holds no reference to it, so that a cache entry never makes another
    program import that class.

    Attributes:
        class_key: The class's key in `CLASSES`.
        layout: The name and the Numba type of each field.
    """

    def __init__(self, class_key: str, layout: tuple[tuple[str, Any], ...]) -> None:
        self.class_key = class_key
        self.layout = layout
        _, _, class_name = class_key.rpartition(".")
        # With the package's hash in the name, a user's cached caller notices an upgrade.
        stamp = digest(PACKAGE_HASH, class_key, [(name, str(kind)) for name, kind in layout])
        super().__init__(f"{class_name}#{stamp}")

    @property
    def class_names(self) -> list[str]:
        """The name of the record's class, and then those of its bases."""
        return [cls.__name__ for cls in CLASSES[self.class_key].__mro__]

    @property
    def member_names(self) -> list[str]:
        """The names of the methods and other attributes of the record's class."""
        return dir(CLASSES[self.class_key])

    @property
    def payload(self) -> Any:
        """The Numba type of a tuple of the fields, which is how they lie in memory."""
        return types.Tuple([kind for _, kind in self.layout])


class HiddenType(types.Type):
    """The one Numba type of all hidden records. See `hidden`."""


HIDDEN = HiddenType("Hidden")


@register_model(RecordType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, record: RecordType) -> None:
        members = [("meminfo", types.MemInfoPointer(types.voidptr)), ("fields", types.voidptr)]
        super().__init__(manager, record, members)


# Making a record, and reading its fields.


def _payload_at(context: Any, builder: Any, record: RecordType, pointer: Any) -> Any:
    """An untyped pointer to a record's fields, as a pointer to their tuple."""
    return builder.bitcast(pointer, context.get_value_type(record.payload).as_pointer())


def _destructor(context: Any, module: Any, record: RecordType) -> Any:
    """The function that releases the fields when the last reference to a record goes."""
    parameters = [cgutils.voidptr_t, cgutils.intp_t, cgutils.voidptr_t]  # Data, size and context.
    prototype = ir.FunctionType(ir.VoidType(), parameters)
    function = cgutils.get_or_insert_function(module, prototype, f"nbkernels.release.{record.name}")
    if function.is_declaration:
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        fields = builder.load(_payload_at(context, builder, record, function.args[0]))
        context.nrt.decref(builder, record.payload, fields)
        builder.ret_void()
    return function


def allocate(context: Any, builder: Any, record: RecordType, fields: Sequence[Any]) -> Any:
    """Generate a new record, which takes over one reference to each field."""
    payload_size = context.get_abi_sizeof(context.get_value_type(record.payload))
    size = cgutils.intp_t(max(payload_size, 1))  # A record may have no fields.
    destructor = _destructor(context, builder.module, record)
    meminfo = context.nrt.meminfo_alloc_dtor_unchecked(builder, size, destructor)
    pointer = context.nrt.meminfo_data(builder, meminfo)
    payload = context.make_tuple(builder, record.payload, fields)
    builder.store(payload, _payload_at(context, builder, record, pointer))
    return cgutils.make_anonymous_struct(builder, [meminfo, pointer])


def load_field(context: Any, builder: Any, record: RecordType, value: Any, index: int) -> Any:
    """Generate a read of one field, without counting a new reference to it."""
    payload = _payload_at(context, builder, record, builder.extract_value(value, PAYLOAD))
    return builder.load(cgutils.gep_inbounds(builder, payload, 0, index))


def get_field(context: Any, builder: Any, record: RecordType, value: Any, name: str) -> Any:
    """Generate `record.name`. The arrays and records within a borrowed record are borrowed too."""
    kinds = dict(record.layout)
    field = load_field(context, builder, record, value, list(kinds).index(name))
    if isinstance(kinds[name], RecordType | HiddenType | types.Array):
        meminfo = builder.extract_value(field, MEMINFO)
        is_borrowed = cgutils.is_null(builder, builder.extract_value(value, MEMINFO))
        meminfo = builder.select(is_borrowed, meminfo.type(None), meminfo)
        field = builder.insert_value(field, meminfo, MEMINFO)
    context.nrt.incref(builder, kinds[name], field)
    return field


def borrowed(record: Any) -> Any:
    """The record with its references uncounted: threads that count the same one slow each other.

    The caller must keep the original alive, and must not return any array of it. In Python this
    is the record itself.
    """
    return record


type_callable(borrowed)(lambda context: lambda record: record)


@lower_builtin(borrowed, RecordType)
def _borrow(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return pinned(builder, builder.extract_value(args[0], PAYLOAD))


# From Python to compiled code, and back. Numba's argument `c` holds the context, the builder and
# the interface to Python's C API.


def call_python(api: Any, function: Callable[[Any], Any], argument: Any) -> Any:
    """Generate a call to a picklable Python function. Returns a new reference, or null on error."""
    callee = api.unserialize(api.serialize_object(function))
    result = api.call_function_objargs(callee, [argument])
    api.decref(callee)
    return result


def _unbox_values(kind: Any, values: Any, c: Any, failed: Any) -> Any:
    """Unbox one value, or a record from the nested tuple of its values. An error sets `failed`."""
    if not isinstance(kind, RecordType):
        native = c.unbox(kind, values)
        c.builder.store(c.builder.or_(c.builder.load(failed), native.is_error), failed)
        return native.value
    fields = [
        _unbox_values(field_kind, c.pyapi.tuple_getitem(values, index), c, failed)
        for index, (_, field_kind) in enumerate(kind.layout)
    ]
    return allocate(c.context, c.builder, kind, fields)


def _checked_snapshot(name: str, value: Any) -> Any:
    """The snapshot of a value that was declared to have the named type."""
    actual = numba.typeof(value)
    if actual.name != name:
        raise TypeError(f"a value of the type {actual} was declared to be a {name}")
    return value._snapshot()


def _names_another_type(snapshot: Any, record: RecordType, c: Any) -> Any:
    """Generate a test of whether a snapshot was taken of a record of another type."""
    module = c.builder.module
    prototype = ir.FunctionType(cgutils.int32_t, [c.pyapi.pyobj, c.pyapi.cstring])
    compare = cgutils.get_or_insert_function(module, prototype, "PyUnicode_CompareWithASCIIString")
    expected = c.context.insert_const_string(module, record.name)
    actual = c.pyapi.tuple_getitem(snapshot, _SNAPSHOT_TYPE_NAME)
    return cgutils.is_not_null(c.builder, c.builder.call(compare, [actual, expected]))


def _snapshot_of(record: RecordType, obj: Any, c: Any) -> Any:
    """A new reference to the object's snapshot; null, with an error set, if it has another type.

    `typeof` has left a snapshot on every argument. What `objmode` hands over may have none.
    """
    builder = c.builder
    stored = c.pyapi.object_getattr_string(obj, "_native")
    result = cgutils.alloca_once_value(builder, stored)
    is_unusable = cgutils.alloca_once_value(builder, cgutils.true_bit)
    with builder.if_then(cgutils.is_not_null(builder, stored), likely=True):
        builder.store(_names_another_type(stored, record, c), is_unusable)
    with builder.if_then(builder.load(is_unusable), likely=False):
        c.pyapi.err_clear()
        c.pyapi.decref(stored)
        take_snapshot = functools.partial(_checked_snapshot, record.name)
        builder.store(call_python(c.pyapi, take_snapshot, obj), result)
    return builder.load(result)


@unbox(RecordType)
def _unbox(record: RecordType, obj: Any, c: Any) -> Any:
    builder = c.builder
    snapshot = _snapshot_of(record, obj, c)
    failed = cgutils.alloca_once_value(builder, cgutils.is_null(builder, snapshot))
    result = cgutils.alloca_once_value(builder, c.context.get_constant_null(record))
    with builder.if_then(cgutils.is_not_null(builder, snapshot), likely=True):
        values = c.pyapi.tuple_getitem(snapshot, _SNAPSHOT_VALUES)
        builder.store(_unbox_values(record, values, c, failed), result)
        c.pyapi.decref(snapshot)
    return NativeValue(builder.load(result), is_error=builder.load(failed))


def _rebuild(class_key: str, values: tuple[Any, ...]) -> Any:
    """The Python object for a record that compiled code returns, from the values of its fields."""
    cls = CLASSES[class_key]
    if not hasattr(cls, "_fields_from"):
        return cls(*values)
    record = object.__new__(cls)  # Its `__init__` takes other arguments than its fields.
    record._assign(values)
    return record


@box(RecordType)
def _box(record: RecordType, value: Any, c: Any) -> Any:
    builder = c.builder
    names = [name for name, _ in record.layout]
    if CLASSES[record.class_key]._stays_native:
        c.context.nrt.decref(builder, record, value)
        return c.pyapi.make_none()
    if ORIGIN in names:
        origin = load_field(c.context, builder, record, value, names.index(ORIGIN))
        c.context.nrt.incref(builder, HIDDEN, origin)
        result = c.box(HIDDEN, origin)
        c.context.nrt.decref(builder, record, value)
        return result

    fields = []
    for index, (_, kind) in enumerate(record.layout):
        field = load_field(c.context, builder, record, value, index)
        c.context.nrt.incref(builder, kind, field)  # Boxing uses up a reference.
        fields.append(c.box(kind, field))
    c.context.nrt.decref(builder, record, value)
    result = cgutils.alloca_once_value(builder, c.pyapi.get_null_object())
    with builder.if_then(builder.not_(c.pyapi.c_api_error())):
        values = c.pyapi.tuple_pack(fields)
        rebuild = functools.partial(_rebuild, record.class_key)
        builder.store(call_python(c.pyapi, rebuild, values), result)
        c.pyapi.decref(values)
    for field in fields:
        c.pyapi.decref(field)
    return builder.load(result)


def pinned(builder: Any, fields: Any) -> Any:
    """Generate a borrowed record from its fields' address, which is an integer or a pointer."""
    if fields.type != cgutils.voidptr_t:
        fields = builder.inttoptr(fields, cgutils.voidptr_t)
    return cgutils.make_anonymous_struct(builder, [cgutils.voidptr_t(None), fields])
