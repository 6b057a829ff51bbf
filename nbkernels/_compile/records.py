"""Frozen dataclasses as Numba values: they nest, cross `prange` and hit the disk cache.

A record has three kinds of field. Compiled fields reach compiled code, where arrays are
read-only. Fields with `PYTHON_ONLY` metadata do not. Derived fields are cached properties named
in `_derived`: they reach compiled code, and are rebuilt after unpickling rather than stored.

A class whose arguments are not its fields has `_fields_from`, a `jitable` function from the one to
the other. Its `__init__` passes the result to `_assign`, and compiled code does the same.
"""

import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, lower_getattr_generic, typeof_impl

from nbkernels._compile.decorators import (
    call_resolver,
    generate_call,
    inner,
    lower_calls,
    optional_parameters,
)
from nbkernels._compile.faults import TypingError
from nbkernels._compile.hidden import Origin
from nbkernels._compile.internals import method_type, type_attributes, type_calls
from nbkernels._compile.record_layout import CLASSES, ORIGIN, RecordType, allocate, get_field

PYTHON_ONLY = {"python_only": True}
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}


class Record:
    """Base of the dataclasses that compiled code can receive, build and call methods on."""

    _derived: ClassVar[tuple[str, ...]] = ()
    _properties: ClassVar[tuple[str, ...]] = ()  # Those that compiled code computes as it reads.
    _has_origin: ClassVar[bool] = False  # Whether it needs an `Origin` to return to Python.
    _stays_native: ClassVar[bool] = False  # Whether Python gets None in its place.
    _class_key: ClassVar[str]

    @property
    def _may_change(self) -> bool:
        """Whether the compiled fields can change, so that each call needs a new snapshot."""
        return False

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("nbkernels."):
            return  # A user's subclass appears to compiled code as the class that it extends.
        cls._class_key = f"{cls.__module__}.{cls.__qualname__}"
        CLASSES[cls._class_key] = cls
        if "_fields_from" in vars(cls):
            _register_custom_constructor(cls)
        elif not cls._has_origin:
            _register_plain_constructor(cls)
        elif not hasattr(cls, "_literal_fields"):  # Kernels and losses have `constructors`.
            type_calls(cls, functools.partial(_refuse_to_construct, cls))
        for name, member in vars(cls).items():
            if inspect.isfunction(member) and not name.startswith("__"):
                _register_method(name)

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = {"_native", "_numba_type_", *self._derived}
        return {name: value for name, value in vars(self).items() if name not in rebuilt}

    def _check(self, check: Callable[[Any, str], Any], *names: str) -> None:
        """Replace each named field by what `check(value, name)` makes of it."""
        for name in names:
            object.__setattr__(self, name, check(getattr(self, name), name))

    def _with_derived_fields(self) -> Self:
        """Build the derived fields now, before a user's code can change. Return this record."""
        for name in self._derived:
            getattr(self, name)
        return self

    def _assign(self, values: tuple[Any, ...]) -> None:
        """Set the compiled fields, in order, although the dataclass is frozen."""
        vars(self).update(zip(_compiled_names(self._class_key), values, strict=True))

    def _coerced(self, name: str) -> Any:
        """An attribute, as a float if it is declared one: `Cauchy(1)` is then `Cauchy(1.0)`."""
        value = getattr(self, name)
        field = getattr(self, "__dataclass_fields__", {}).get(name)
        declared_float = field is not None and field.type in (float, "float")
        if declared_float and isinstance(value, numbers.Real):
            return float(value)
        if declared_float and isinstance(getattr(value, "_numba_type_", None), types.Integer):
            return +value  # This makes a float of an integer that compiled code will supply.
        return value

    def _compiled_fields(self) -> dict[str, Any]:
        """The fields that reach compiled code, derived ones included, by name."""
        names = (*_compiled_names(self._class_key), *self._derived)
        return {name: getattr(self, name) for name in names}

    def _fields_as(self, kind: RecordType | None = None) -> dict[str, Any]:
        """`_compiled_fields` and any origin, for a caller that may expect a given Numba type."""
        fields = self._compiled_fields()
        if self._has_origin:
            fields[ORIGIN] = Origin(self)
        return fields

    def _forget_snapshot(self) -> None:
        """Call this on changing a compiled field."""
        vars(self).pop("_native", None)
        vars(self).pop("_numba_type_", None)

    def _snapshot(self) -> tuple[RecordType, tuple[Any, ...], str]:
        """The Numba type, the values that unboxing will read for it, and the type's name.

        They are kept in the attribute `_native`, which is where unboxing looks for them.
        """
        if "_native" not in vars(self) or self._may_change:
            layout = []
            values = []
            for name, field in self._fields_as().items():
                kind, value = _type_and_value(field)
                layout.append((name, kind))
                values.append(value)
            record_type = _record_type(self._class_key, tuple(layout))
            vars(self)["_native"] = record_type, tuple(values), record_type.name
            if not self._may_change:
                # Numba's dispatcher then finds the type without calling Python.
                vars(self)["_numba_type_"] = record_type
        native: tuple[RecordType, tuple[Any, ...], str] = vars(self)["_native"]
        return native


_record_type = functools.cache(RecordType)


def numba_type(record: Record) -> Any:
    """Return the type that compiled code sees."""
    return numba.typeof(record)


def is_a(value: Any, cls: type) -> bool:
    """`isinstance`, for a record or for its Numba type."""
    if isinstance(value, RecordType):
        return issubclass(CLASSES[value.class_key], cls)
    return isinstance(value, cls)


def field_of(value: Any, name: str) -> Any:
    """A record's field, or the field's type for a record's Numba type."""
    if isinstance(value, RecordType):
        return dict(value.layout)[name]
    return getattr(value, name)


@functools.cache
def _compiled_names(class_key: str) -> tuple[str, ...]:
    """The names of a class's compiled fields, without the derived ones."""
    fields = dataclasses.fields(CLASSES[class_key])
    return tuple(field.name for field in fields if field.metadata != PYTHON_ONLY)


@functools.cache
def _array_type(dtype: np.dtype[Any], ndim: int) -> Any:
    return types.Array(numba.from_dtype(dtype), ndim, "C", readonly=True)


def _type_and_value(value: Any) -> tuple[Any, Any]:
    """A field's Numba type, and the value to unbox for it.

    Numbers are widened to 64 bits and arrays are made C-ordered and read-only, so that records of
    one class have few types, and their methods are compiled few times.
    """
    if type(value) in _SCALARS:  # The common case first: the tests below are slower.
        return _SCALARS[type(value)], value
    if isinstance(value, Record):
        kind, values, _ = value._snapshot()
        return kind, values
    if isinstance(value, np.ndarray):
        plain = np.asarray(value, order="C")
        if not plain.flags.aligned:
            plain = plain.copy()
        return _array_type(value.dtype, value.ndim), plain
    if hasattr(value, "_numba_type_"):
        return value._numba_type_, value
    if isinstance(value, np.bool_):
        return types.boolean, value
    if isinstance(value, numbers.Integral):
        return types.int64, value
    if isinstance(value, numbers.Real):
        return types.float64, value
    return numba.typeof(value), value


def _field_type(given: Any) -> Any:
    """The type of a field that compiled code supplies. It must agree with `_type_and_value`."""
    if isinstance(given, types.Array):
        return given.copy(readonly=True)
    if isinstance(given, types.Integer):
        return types.int64
    return types.unliteral(given)


@typeof_impl.register(Record)
def _typeof(value: Record, _: Any) -> RecordType:
    return value._snapshot()[0]


def _attribute_type(record: RecordType, name: str) -> Any:
    """The Numba type of a field, a property or a method; None if the record has none such."""
    fields = dict(record.layout)
    if name in fields:
        return fields[name]
    cls = CLASSES[record.class_key]
    if name in cls._properties:
        return inner(getattr(cls, name).fget).compile((record,)).signature.return_type
    if _method_body(name, record) is None:
        is_field = name in getattr(cls, "__dataclass_fields__", ())
        if is_field or isinstance(getattr(cls, name, None), property):
            raise TypingError(f"{cls.__name__}.{name} can be read only in Python")
        return None
    return _method_type(record, name)


type_attributes(RecordType, _attribute_type)


@lower_getattr_generic(RecordType)
def _get_attribute(context: Any, builder: Any, record: RecordType, value: Any, name: str) -> Any:
    if name in dict(record.layout):
        return get_field(context, builder, record, value, name)
    getter = getattr(CLASSES[record.class_key], name).fget
    return generate_call(context, builder, getter, _attribute_type(record, name)(record), [value])


def _method_body(name: str, record: RecordType, /, *args: Any, **kwargs: Any) -> Any:
    """The function to compile for a method, without its decorators; None if there is none.

    A class whose method needs another body in compiled code gives that as `_compiled_<name>`.
    """
    cls = CLASSES[record.class_key]
    method = getattr(cls, f"_compiled_{name}", None) or getattr(cls, name, None)
    return inspect.unwrap(method) if inspect.isfunction(method) else None


@functools.cache
def _method_type(record: RecordType, name: str) -> Any:
    chooser = functools.partial(_method_body, name)
    method = getattr(CLASSES[record.class_key], name)
    return method_type((RecordType, name), record, call_resolver(chooser, method, receiver=record))


@functools.cache
def _register_method(name: str) -> None:
    """Let compiled code call the methods of this name, on a record of any class."""
    lower_calls((RecordType, name), functools.partial(_method_body, name))


def _constructed_type(cls: type[Record], field_types: Any) -> RecordType:
    """The type of the record that compiled code builds from fields of these types."""
    layout = zip(_compiled_names(cls._class_key), map(_field_type, field_types), strict=True)
    return _record_type(cls._class_key, tuple(layout))


def _refuse_to_construct(cls: type[Record], args: Any, kws: Any) -> Any:
    raise TypingError(f"compiled code gets a {cls.__name__} from a fit, and cannot call its class")


def _register_plain_constructor(cls: type[Record]) -> None:
    """Let compiled code build the record from its fields, given as positional arguments."""

    def resolve(args: Any, kws: Any) -> Any:
        if kws or cls._derived or len(args) != len(_compiled_names(cls._class_key)):
            return None
        record = _constructed_type(cls, args)
        return record(*record.payload)

    type_calls(cls, resolve)

    @lower_builtin(cls, types.VarArg(types.Any))
    def construct(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for kind, value in zip(signature.args, args, strict=True):
            context.nrt.incref(builder, kind, value)
        return allocate(context, builder, signature.return_type, args)


def _register_custom_constructor(cls: type[Record]) -> None:
    """Let compiled code build the record by `_fields_from`, which gets any `*args` as a tuple."""
    is_variadic = cls.__init__.__code__.co_flags & inspect.CO_VARARGS

    def compile_fields_from(argument_types: Any) -> Any:
        if is_variadic:
            argument_types = [types.Tuple(argument_types)]
        return inner(vars(cls)["_fields_from"].__func__).compile(argument_types)

    def resolve(args: Any, kws: Any) -> Any:
        if kws:
            return None
        argument_types = tuple(types.unliteral(kind) for kind in args)
        field_types = compile_fields_from(argument_types).signature.return_type
        return _constructed_type(cls, field_types)(*argument_types)

    type_calls(cls, resolve)

    @lower_builtin(cls, types.VarArg(types.Any))
    def construct(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compiled = compile_fields_from(signature.args)
        context.add_linking_libs([compiled.library])
        if is_variadic:
            args = [context.make_tuple(builder, compiled.signature.args[0], args)]
        packed = context.call_internal(builder, compiled.fndesc, compiled.signature, args)
        fields = cgutils.unpack_tuple(builder, packed)
        return allocate(context, builder, signature.return_type, fields)


def assembled(cls: type[Record], **fields: Any) -> Any:
    """In compiled code, build a record that has an origin, from all its fields in their order."""
    raise TypeError("only compiled code can call assembled")


def _type_assembly(args: Any, kws: Any) -> Any:
    (class_type,) = args
    cls = class_type.typing_key
    layout = tuple((name, _field_type(kind)) for name, kind in kws.items())
    record = _record_type(cls._class_key, layout)
    return record(class_type, *record.payload).replace(pysig=optional_parameters(("cls", *kws)))


type_calls(assembled, _type_assembly)


@lower_builtin(assembled, types.VarArg(types.Any))
def _assemble(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    for kind, value in zip(signature.args, args, strict=True):
        context.nrt.incref(builder, kind, value)
    return allocate(context, builder, signature.return_type, args[1:])


def is_ours(value: Any) -> bool:
    """Whether this function or class belongs to the package."""
    return str(getattr(value, "__module__", "")).startswith("nbkernels.")


@dataclasses.dataclass(frozen=True, eq=False)
class NativeOnly(Record):
    """A part of a result that only compiled callers want. Python gets None, which costs nothing."""

    content: Any

    _stays_native = True


@dataclasses.dataclass(frozen=True)
class VectorFunction(Record):
    """A C function `(args, source, target, length)` on float64 vectors, which returns a `Fault`.

    It is how a solver receives a user's compiled function. `vector_functions` makes one.
    """

    address: int
    args: int  # The address of a tuple of the further arguments, in the caller.
