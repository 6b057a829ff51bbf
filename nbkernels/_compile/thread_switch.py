"""Turning the threads of a record on or off, however deeply its `parallel` fields are nested."""

from typing import Any, TypeVar

from numba import types
from numba.extending import lower_builtin, type_callable

from nbkernels._compile.record_layout import RecordType, allocate
from nbkernels._compile.records import Record

AnyRecord = TypeVar("AnyRecord", bound=Record)


def with_threads(record: AnyRecord, parallel: bool) -> AnyRecord:
    """Return the record with `parallel` set, in it and in every record that it holds.

    Arrays are shared with the original, so this takes no time to speak of.
    """
    changed: dict[str, Any] = {}
    for name, value in vars(record).items():
        if name == "parallel" and value != parallel:
            changed[name] = bool(parallel)
        elif isinstance(value, Record) and (inner := with_threads(value, parallel)) is not value:
            changed[name] = inner
    if not changed:
        return record
    result = object.__new__(type(record))
    vars(result).update(record.__getstate__() | changed)
    return result


type_callable(with_threads)(lambda context: lambda record, parallel: record)


def _has_threads(kind: Any) -> bool:
    """Whether a value of this Numba type has a `parallel` field at any depth."""
    if not isinstance(kind, RecordType):
        return False
    return any(name == "parallel" or _has_threads(field) for name, field in kind.layout)


def _rebuild(context: Any, builder: Any, kind: Any, value: Any, parallel: Any) -> Any:
    """Generate a new reference to `value`, or to a copy with its `parallel` fields replaced."""
    if not _has_threads(kind):
        context.nrt.incref(builder, kind, value)
        return value
    fields = []
    for name, field_kind in kind.layout:
        if name == "parallel":
            fields.append(parallel)
        else:
            field = context.get_getattr(kind, name)(context, builder, kind, value, name)
            fields.append(_rebuild(context, builder, field_kind, field, parallel))
            context.nrt.decref(builder, field_kind, field)
    return allocate(context, builder, kind, fields)


@lower_builtin(with_threads, RecordType, types.Any)
def _with_threads(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    parallel = context.cast(builder, args[1], signature.args[1], types.boolean)
    return _rebuild(context, builder, signature.args[0], args[0], parallel)
