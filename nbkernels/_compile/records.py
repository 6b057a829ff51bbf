"""Frozen dataclasses as Numba values: they nest, cross `prange` and hit the disk cache.

A record has three kinds of field. Compiled fields reach compiled code, where arrays are
read-only. Fields declared with `python_only()` do not. Derived fields are cached properties named
in `_derived`: they reach compiled code, and are rebuilt after unpickling rather than stored.

A record's type names its class and holds no reference to it, so a cache entry never makes
another program import that class.
"""

import dataclasses
import functools
import inspect
import numbers
from typing import Any, ClassVar

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed, lower_builtin, lower_constant
from numba.core.typing import templates
from numba.extending import (
    NativeValue,
    box,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from nbkernels._compile.cache import PACKAGE_HASH, digest
from nbkernels._compile.options import call_template, lower_calls

_CLASSES: dict[str, type["Record"]] = {}


def python_only() -> Any:
    """Declare a dataclass field that compiled code does not see."""
    return dataclasses.field(metadata={"python_only": True})


class Record:
    """Base of the dataclasses that compiled code can receive, build and call methods on."""

    _derived: ClassVar[tuple[str, ...]] = ()
    _class_key: ClassVar[str]

    @property
    def _may_change(self) -> bool:
        return False

    def __init_subclass__(cls) -> None:
        # A user's subclass appears to compiled code as the package's class that it extends.
        if cls.__module__.startswith("nbkernels."):
            cls._class_key = f"{cls.__module__}.{cls.__qualname__}"
            _CLASSES[cls._class_key] = cls
            _register_constructor(cls)
            for name, member in vars(cls).items():
                if inspect.isfunction(member) and not name.startswith("__"):
                    _register_method(name)

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = {"_native", *self._derived}
        return {name: value for name, value in vars(self).items() if name not in rebuilt}

    def _compiled_fields(self) -> dict[str, Any]:
        names = (*_compiled_names(type(self)), *self._derived)
        return {name: getattr(self, name) for name in names}

    def _snapshot(self) -> tuple["RecordType", tuple[Any, ...]]:
        """The Numba type, with the values that unboxing will read for it."""
        if "_native" not in vars(self) or self._may_change:
            fields = self._compiled_fields()
            pairs = [_type_and_value(value) for value in fields.values()]
            layout = tuple(zip(fields, (kind for kind, _ in pairs), strict=True))
            values = tuple(value for _, value in pairs)
            vars(self)["_native"] = _record_type(self._class_key, layout), values
        native: tuple[RecordType, tuple[Any, ...]] = vars(self)["_native"]
        return native


class RecordType(types.Type):
    """The Numba type of a record."""

    def __init__(self, class_key: str, layout: tuple[tuple[str, Any], ...]) -> None:
        self.class_key, self.layout = class_key, layout
        # With the package's hash in the name, a user's cached caller notices an upgrade.
        stamp = digest(PACKAGE_HASH, class_key, [(name, str(kind)) for name, kind in layout])
        super().__init__(f"{class_key.rpartition('.')[2]}#{stamp}")


_record_type = functools.cache(RecordType)


def is_a(value: Any, cls: type) -> bool:
    """`isinstance`, for a record or for its Numba type."""
    if isinstance(value, RecordType):
        return issubclass(_CLASSES[value.class_key], cls)
    return isinstance(value, cls)


def field_of(value: Any, name: str) -> Any:
    """A record's field, or the field's type for a record's Numba type."""
    return dict(value.layout)[name] if isinstance(value, RecordType) else getattr(value, name)


@functools.cache
def _compiled_names(cls: Any) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(cls) if not f.metadata.get("python_only"))


@functools.cache
def _array_type(dtype: np.dtype[Any], ndim: int) -> Any:
    return types.Array(numba.from_dtype(dtype), ndim, "C", readonly=True)


def _type_and_value(value: Any) -> tuple[Any, Any]:
    if isinstance(value, Record):
        return value._snapshot()
    if isinstance(value, np.ndarray):
        plain = np.require(value, requirements=["C", "A", "E"])
        return _array_type(value.dtype, value.ndim), plain
    if isinstance(value, bool | np.bool_):
        return types.boolean, value
    if isinstance(value, numbers.Integral):
        return types.int64, value
    if isinstance(value, numbers.Real):
        return types.float64, value
    return numba.typeof(value), value


def _field_type(given: Any) -> Any:
    """What `_type_and_value` would say, for a field that compiled code supplies."""
    if isinstance(given, types.Array):
        return given.copy(readonly=True)
    return types.int64 if isinstance(given, types.Integer) else types.unliteral(given)


@typeof_impl.register(Record)
def _typeof(value: Record, _: Any) -> RecordType:
    return value._snapshot()[0]


@register_model(RecordType)
class _Model(models.TupleModel):
    def __init__(self, manager: Any, record: RecordType) -> None:
        members = [(f"f{i}", kind) for i, (_, kind) in enumerate(record.layout)]
        models.StructModel.__init__(self, manager, record, members)


@infer_getattr
class _Fields(templates.AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        if name in dict(record.layout):
            return dict(record.layout)[name]
        return _bound_method(record, name) if _method(name, record) else None


@lower_getattr_generic(RecordType)
def _get_field(context: Any, builder: Any, record: RecordType, value: Any, name: str) -> Any:
    index = list(dict(record.layout)).index(name)
    field = builder.extract_value(value, index)
    return impl_ret_borrowed(context, builder, record.layout[index][1], field)


def _method(name: str, record: RecordType, *args: Any, **kwargs: Any) -> Any:
    """The code of a method: `_compiled_<name>` where Python needs another body."""
    cls = _CLASSES[record.class_key]
    method = getattr(cls, f"_compiled_{name}", None) or getattr(cls, name, None)
    return method if inspect.isfunction(method) else None


@functools.cache
def _bound_method(record: RecordType, name: str) -> Any:
    template = call_template((RecordType, name), functools.partial(_method, name), record)
    return types.BoundFunction(template, record)


@functools.cache
def _register_method(name: str) -> None:
    lower_calls((RecordType, name), functools.partial(_method, name))


def _register_constructor(cls: type[Record]) -> None:
    """Let compiled code build the record, from positional arguments."""

    class Constructor(templates.AbstractTemplate):
        key = cls

        def generic(self, args: Any, kws: Any) -> Any:
            if kws or cls._derived or len(args) != len(_compiled_names(cls)):
                return None
            kinds = [_field_type(argument) for argument in args]
            layout = tuple(zip(_compiled_names(cls), kinds, strict=True))
            return _record_type(cls._class_key, layout)(*kinds)

    templates.infer_global(cls, types.Function(Constructor))

    @lower_builtin(cls, types.VarArg(types.Any))
    def construct(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        record = context.make_tuple(builder, signature.return_type, args)
        return impl_ret_borrowed(context, builder, signature.return_type, record)


def _unbox_values(kind: Any, values: Any, c: Any, failed: Any) -> Any:
    if not isinstance(kind, RecordType):
        native = c.unbox(kind, values)
        c.builder.store(c.builder.or_(c.builder.load(failed), native.is_error), failed)
        return native.value
    fields = [
        _unbox_values(field, c.pyapi.tuple_getitem(values, i), c, failed)
        for i, (_, field) in enumerate(kind.layout)
    ]
    return c.context.make_tuple(c.builder, kind, fields)


@unbox(RecordType)
def _unbox(record: RecordType, obj: Any, c: Any) -> Any:
    snapshot = c.pyapi.object_getattr_string(obj, "_native")  # Left there by `_typeof`.
    failed = cgutils.alloca_once_value(c.builder, cgutils.false_bit)
    value = _unbox_values(record, c.pyapi.tuple_getitem(snapshot, 1), c, failed)
    c.pyapi.decref(snapshot)
    return NativeValue(value, is_error=c.builder.load(failed))


def _rebuild(class_key: str, values: tuple[Any, ...]) -> Record:
    cls = _CLASSES[class_key]
    if cls._derived:
        raise TypeError(f"compiled code cannot return a {cls.__name__}; keep the original")
    return cls(*values)


@box(RecordType)
def _box(record: RecordType, value: Any, c: Any) -> Any:
    fields = [
        c.box(kind, c.builder.extract_value(value, i)) for i, (_, kind) in enumerate(record.layout)
    ]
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


_FROZEN_GLOBALS: list[object] = []


@lower_constant(RecordType)
def _constant(context: Any, builder: Any, record: RecordType, value: Record) -> Any:
    # Records hold addresses of this process; a dynamic address keeps the caller off the disk.
    context.add_dynamic_addr(builder, id(value), info=record.name)
    values = vars(value)["_native"][1]
    _FROZEN_GLOBALS.append(values)

    def lower(kind: Any, item: Any) -> Any:
        if not isinstance(kind, RecordType):
            return context.get_constant_generic(builder, kind, item)
        fields = [lower(field, v) for (_, field), v in zip(kind.layout, item, strict=True)]
        return context.make_tuple(builder, kind, fields)

    return lower(record, values)
