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
from numba.core.cgutils import unpack_tuple
from numba.core.imputils import lower_builtin
from numba.core.typing import templates
from numba.extending import infer_getattr, typeof_impl

from nbkernels._compile.options import call_template, inner, lower_calls
from nbkernels._compile.record_layout import CLASSES, RecordType, allocate

PYTHON_ONLY = {"python_only": True}
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}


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
            CLASSES[cls._class_key] = cls
            (_register_builder if "_fields_from" in vars(cls) else _register_constructor)(cls)
            for name, member in vars(cls).items():
                if inspect.isfunction(member) and not name.startswith("__"):
                    _register_method(name)

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = {"_native", *self._derived}
        return {name: value for name, value in vars(self).items() if name not in rebuilt}

    def _check(self, check: Callable[[Any, str], Any], *names: str) -> None:
        """Replace each named field by what `check(value, name)` makes of it."""
        for name in names:
            object.__setattr__(self, name, check(getattr(self, name), name))

    def _packed(self) -> Self:
        """This record with its derived fields built now, before a user's code can change."""
        for name in self._derived:
            getattr(self, name)
        return self

    def _assign(self, values: tuple[Any, ...]) -> None:
        vars(self).update(zip(_compiled_names(self._class_key), values, strict=True))

    def _coerced(self, name: str) -> Any:
        """An attribute, as a float if it is declared one: `Cauchy(1)` is then `Cauchy(1.0)`."""
        value, field = getattr(self, name), getattr(self, "__dataclass_fields__", {}).get(name)
        declared_float = field is not None and field.type in (float, "float")
        return float(value) if declared_float and isinstance(value, numbers.Real) else value

    def _compiled_fields(self) -> dict[str, Any]:
        names = (*_compiled_names(self._class_key), *self._derived)
        return {name: getattr(self, name) for name in names}

    def _snapshot(self) -> tuple[RecordType, tuple[Any, ...], str]:
        """The Numba type, the values that unboxing will read for it, and the type's name."""
        if "_native" not in vars(self) or self._may_change:
            fields = self._compiled_fields()
            pairs = [_type_and_value(value) for value in fields.values()]
            layout = tuple(zip(fields, (kind for kind, _ in pairs), strict=True))
            values = tuple(value for _, value in pairs)
            record_type = _record_type(self._class_key, layout)
            vars(self)["_native"] = record_type, values, record_type.name
        native: tuple[RecordType, tuple[Any, ...], str] = vars(self)["_native"]
        return native


_record_type = functools.cache(RecordType)


def is_a(value: Any, cls: type) -> bool:
    """`isinstance`, for a record or for its Numba type."""
    if isinstance(value, RecordType):
        return issubclass(CLASSES[value.class_key], cls)
    return isinstance(value, cls)


def field_of(value: Any, name: str) -> Any:
    """A record's field, or the field's type for a record's Numba type."""
    return dict(value.layout)[name] if isinstance(value, RecordType) else getattr(value, name)


@functools.cache
def _compiled_names(class_key: str) -> tuple[str, ...]:
    return tuple(
        f.name for f in dataclasses.fields(CLASSES[class_key]) if f.metadata != PYTHON_ONLY
    )


@functools.cache
def _array_type(dtype: np.dtype[Any], ndim: int) -> Any:
    return types.Array(numba.from_dtype(dtype), ndim, "C", readonly=True)


def _type_and_value(value: Any) -> tuple[Any, Any]:
    if type(value) in _SCALARS:
        return _SCALARS[type(value)], value
    if isinstance(value, Record):
        return value._snapshot()[:2]
    if isinstance(value, np.ndarray):
        plain = np.asarray(value, order="C")
        plain = plain if plain.flags.aligned else plain.copy()
        return _array_type(value.dtype, value.ndim), plain
    if isinstance(value, np.bool_):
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


@infer_getattr
class _Fields(templates.AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        if name in dict(record.layout):
            return dict(record.layout)[name]
        return _bound_method(record, name) if _method(name, record) else None


def _method(name: str, record: RecordType, *args: Any, **kwargs: Any) -> Any:
    """The code of a method: `_compiled_<name>` where Python needs another body. No wrappers."""
    cls = CLASSES[record.class_key]
    method = getattr(cls, f"_compiled_{name}", None) or getattr(cls, name, None)
    return inspect.unwrap(method) if inspect.isfunction(method) else None


@functools.cache
def _bound_method(record: RecordType, name: str) -> Any:
    template = call_template((RecordType, name), functools.partial(_method, name), record)
    return types.BoundFunction(template, record)


@functools.cache
def _register_method(name: str) -> None:
    lower_calls((RecordType, name), functools.partial(_method, name))


def _type_with(cls: type[Record], fields: Any) -> RecordType:
    layout = zip(_compiled_names(cls._class_key), map(_field_type, fields), strict=True)
    return _record_type(cls._class_key, tuple(layout))


def _register_builder(cls: type[Record]) -> None:
    """Let compiled code build the record by `_fields_from`, which gets any `*args` as a tuple."""
    variadic = cls.__init__.__code__.co_flags & inspect.CO_VARARGS

    def compiled(args: Any) -> Any:
        kinds = tuple(types.unliteral(kind) for kind in args)
        given = (types.Tuple(kinds),) if variadic else kinds
        return kinds, inner(vars(cls)["_fields_from"].__func__).compile(given)

    class Builder(templates.AbstractTemplate):
        key = cls

        def generic(self, args: Any, kws: Any) -> Any:
            if kws:
                return None
            kinds, function = compiled(args)
            return _type_with(cls, function.signature.return_type)(*kinds)

    templates.infer_global(cls, types.Function(Builder))

    @lower_builtin(cls, types.VarArg(types.Any))
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = compiled(signature.args)[1]
        context.add_linking_libs([function.library])
        if variadic:
            args = [context.make_tuple(builder, function.signature.args[0], args)]
        fields = context.call_internal(builder, function.fndesc, function.signature, args)
        return allocate(context, builder, signature.return_type, unpack_tuple(builder, fields))


def _register_constructor(cls: type[Record]) -> None:
    """Let compiled code build the record, from positional arguments."""

    class Constructor(templates.AbstractTemplate):
        key = cls

        def generic(self, args: Any, kws: Any) -> Any:
            if kws or cls._derived or len(args) != len(_compiled_names(cls._class_key)):
                return None
            record = _type_with(cls, args)
            return record(*record.payload)

    templates.infer_global(cls, types.Function(Constructor))

    @lower_builtin(cls, types.VarArg(types.Any))
    def construct(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for kind, value in zip(signature.args, args, strict=True):
            context.nrt.incref(builder, kind, value)
        return allocate(context, builder, signature.return_type, args)
