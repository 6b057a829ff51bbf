"""How a record lies in native memory, and how it gets there from Python and back.

A record is a counted pointer to its fields, which never change. Passing one costs two words
however deeply it nests, which keeps the code that Numba generates small.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed, lower_constant
from numba.extending import (
    NativeValue,
    box,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from nbkernels._compile.cache import PACKAGE_HASH, digest
from nbkernels._compile.linking import Registry

CLASSES = Registry()


class RecordType(types.Type):
    """The Numba type of a record.

    It names its class and holds no reference to it, so that a cache entry never makes another
    program import that class.
    """

    def __init__(self, class_key: str, layout: tuple[tuple[str, Any], ...]) -> None:
        self.class_key, self.layout = class_key, layout
        # With the package's hash in the name, a user's cached caller notices an upgrade.
        stamp = digest(PACKAGE_HASH, class_key, [(name, str(kind)) for name, kind in layout])
        super().__init__(f"{class_key.rpartition('.')[2]}#{stamp}")

    @property
    def payload(self) -> Any:
        """The type of the fields together."""
        return types.Tuple([kind for _, kind in self.layout])


@register_model(RecordType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, record: RecordType) -> None:
        members = [("meminfo", types.MemInfoPointer(types.voidptr)), ("fields", types.voidptr)]
        super().__init__(manager, record, members)


def _payload_at(context: Any, builder: Any, record: RecordType, pointer: Any) -> Any:
    return builder.bitcast(pointer, context.get_value_type(record.payload).as_pointer())


def _destructor(context: Any, module: Any, record: RecordType) -> Any:
    signature = ir.FunctionType(
        ir.VoidType(), [cgutils.voidptr_t, cgutils.intp_t, cgutils.voidptr_t]
    )
    function = cgutils.get_or_insert_function(module, signature, f"nbkernels.release.{record.name}")
    if function.is_declaration:
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        fields = builder.load(_payload_at(context, builder, record, function.args[0]))
        context.nrt.decref(builder, record.payload, fields)
        builder.ret_void()
    return function


def allocate(context: Any, builder: Any, record: RecordType, fields: Sequence[Any]) -> Any:
    """A new record, which takes over one reference to each field."""
    size = cgutils.intp_t(context.get_abi_sizeof(context.get_value_type(record.payload)) or 1)
    destructor = _destructor(context, builder.module, record)
    meminfo = context.nrt.meminfo_alloc_dtor_unchecked(builder, size, destructor)
    pointer = context.nrt.meminfo_data(builder, meminfo)
    payload = context.make_tuple(builder, record.payload, fields)
    builder.store(payload, _payload_at(context, builder, record, pointer))
    return cgutils.make_anonymous_struct(builder, [meminfo, pointer])


def _field(context: Any, builder: Any, record: RecordType, value: Any, index: int) -> Any:
    payload = _payload_at(context, builder, record, builder.extract_value(value, 1))
    return builder.load(cgutils.gep_inbounds(builder, payload, 0, index))


@lower_getattr_generic(RecordType)
def _get_field(context: Any, builder: Any, record: RecordType, value: Any, name: str) -> Any:
    index = list(dict(record.layout)).index(name)
    kind, field = record.layout[index][1], _field(context, builder, record, value, index)
    if isinstance(kind, RecordType | types.Array):  # What is borrowed lends its fields in turn.
        meminfo = builder.extract_value(field, 0)
        lent = cgutils.is_null(builder, builder.extract_value(value, 0))
        field = builder.insert_value(field, builder.select(lent, meminfo.type(None), meminfo), 0)
    return impl_ret_borrowed(context, builder, kind, field)


@intrinsic
def borrowed(_: Any, record: Any) -> Any:
    """The record with its references uncounted: threads that count the same one slow each other.

    The caller must keep the original alive, and must not return any array of it.
    """
    return record(record), lambda context, builder, _, args: pinned(
        builder, builder.extract_value(args[0], 1)
    )


def _unbox_values(kind: Any, values: Any, c: Any, failed: Any) -> Any:
    if not isinstance(kind, RecordType):
        native = c.unbox(kind, values)
        c.builder.store(c.builder.or_(c.builder.load(failed), native.is_error), failed)
        return native.value
    fields = [
        _unbox_values(field, c.pyapi.tuple_getitem(values, i), c, failed)
        for i, (_, field) in enumerate(kind.layout)
    ]
    return allocate(c.context, c.builder, kind, fields)


def _checked_snapshot(name: str, value: Any) -> Any:
    """The snapshot of a value that was declared to have the named type."""
    actual = numba.typeof(value)
    if actual.name != name:
        raise TypeError(f"a value of the type {actual} was declared to be a {name}")
    return value._snapshot()


def _snapshot_of(record: RecordType, obj: Any, c: Any) -> Any:
    """A new reference to the object's snapshot; null, with an error set, if it has another type.

    `typeof` has left a snapshot on every argument. What `objmode` hands over may have none.
    """
    builder, api = c.builder, c.pyapi
    result = cgutils.alloca_once_value(builder, api.object_getattr_string(obj, "_native"))
    differs = cgutils.alloca_once_value(builder, cgutils.true_bit)
    with builder.if_then(cgutils.is_not_null(builder, builder.load(result)), likely=True):
        prototype = ir.FunctionType(cgutils.int32_t, [api.pyobj, api.cstring])
        compare = api._get_function(prototype, "PyUnicode_CompareWithASCIIString")
        name = c.context.insert_const_string(builder.module, record.name)
        order = builder.call(compare, [api.tuple_getitem(builder.load(result), 2), name])
        builder.store(cgutils.is_not_null(builder, order), differs)
    with builder.if_then(builder.load(differs), likely=False):
        api.err_clear()
        api.decref(builder.load(result))
        check = api.unserialize(
            api.serialize_object(functools.partial(_checked_snapshot, record.name))
        )
        builder.store(api.call_function_objargs(check, [obj]), result)
        api.decref(check)
    return builder.load(result)


@unbox(RecordType)
def _unbox(record: RecordType, obj: Any, c: Any) -> Any:
    snapshot = _snapshot_of(record, obj, c)
    failed = cgutils.alloca_once_value(c.builder, cgutils.is_null(c.builder, snapshot))
    value = cgutils.alloca_once_value(c.builder, c.context.get_constant_null(record))
    with c.builder.if_then(cgutils.is_not_null(c.builder, snapshot), likely=True):
        c.builder.store(_unbox_values(record, c.pyapi.tuple_getitem(snapshot, 1), c, failed), value)
        c.pyapi.decref(snapshot)
    return NativeValue(c.builder.load(value), is_error=c.builder.load(failed))


def _rebuild(class_key: str, values: tuple[Any, ...]) -> Any:
    cls = CLASSES[class_key]
    if not hasattr(cls, "_fields_from"):
        return cls(*values)
    record = object.__new__(cls)
    record._assign(values)
    return record


@box(RecordType)
def _box(record: RecordType, value: Any, c: Any) -> Any:
    if CLASSES[record.class_key]._derived:
        raise TypeError(
            "compiled code cannot return a kernel, a loss or a model: keep the original"
        )
    fields = []
    for index, (_, kind) in enumerate(record.layout):
        field = _field(c.context, c.builder, record, value, index)
        fields.append(c.box(kind, impl_ret_borrowed(c.context, c.builder, kind, field)))
    c.context.nrt.decref(c.builder, record, value)
    result = cgutils.alloca_once_value(c.builder, c.pyapi.get_null_object())
    with c.builder.if_then(c.builder.not_(c.pyapi.c_api_error())):
        rebuild = functools.partial(_rebuild, record.class_key)
        function = c.pyapi.unserialize(c.pyapi.serialize_object(rebuild))
        values = c.pyapi.tuple_pack(fields)
        c.builder.store(c.pyapi.call_function_objargs(function, [values]), result)
        c.pyapi.decref(function)
        c.pyapi.decref(values)
    for field in fields:
        c.pyapi.decref(field)
    return c.builder.load(result)


@functools.cache
def _locator() -> Any:
    @intrinsic
    def locate(_: Any, record: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            context.nrt.incref(builder, record, args[0])
            fields = builder.ptrtoint(builder.extract_value(args[0], 1), cgutils.intp_t)
            return context.make_tuple(
                builder, signature.return_type, [builder.extract_value(args[0], 0), fields]
            )

        return types.Tuple([types.MemInfoPointer(types.voidptr), types.intp])(record), codegen

    return numba.njit(lambda record: locate(record))


def pin(record: Any) -> tuple[object, int]:
    """Put a record in native memory: an object that owns it, and the address of its fields."""
    return _locator()(record)


def pinned(builder: Any, fields: Any) -> Any:
    """The record whose fields `pin` put at this address. It counts no references."""
    pointer = (
        fields if fields.type == cgutils.voidptr_t else builder.inttoptr(fields, cgutils.voidptr_t)
    )
    return cgutils.make_anonymous_struct(builder, [cgutils.voidptr_t(None), pointer])


_GLOBALS: list[object] = []


@lower_constant(RecordType)
def _constant(context: Any, builder: Any, record: RecordType, value: Any) -> Any:
    owner, fields = pin(value)
    _GLOBALS.append(owner)
    # A dynamic address keeps the caller out of the disk cache, where it would go stale.
    return pinned(builder, context.add_dynamic_addr(builder, fields, info=record.name))
