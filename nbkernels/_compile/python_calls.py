"""Calling Python from compiled code, on any thread, for a result whose Numba type is declared."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nbkernels._compile.faults import RelayedError, holds_gil
from nbkernels._compile.record_layout import RecordType, allocate
from nbkernels._compile.records import Record
from nbkernels._compile.static import Static, StaticType

# A result's field of such a name takes the caller's own argument of that name, if there is one.
# Python traces a kernel afresh, and its graph, which is in its type, may come out a little changed.
KEPT_FIELDS = "kernel", "features"


class _Example(Record):
    """Stands for any record of a Numba type, and has an example of each of its fields."""

    def __init__(self, kind: RecordType) -> None:
        self._stands_for = kind

    def __getattr__(self, name: str) -> Any:
        fields = dict(self._stands_for.layout)
        if name in fields:
            return example_of(fields[name])
        raise AttributeError(name)

    def _snapshot(self) -> tuple[RecordType, tuple[Any, ...], str]:
        return self._stands_for, (), self._stands_for.name


def example_of(kind: Any) -> Any:
    """A value of a Numba type. Numbers and lengths are 1, unless the type says what they are."""
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, StaticType):
        return Static(kind.value)
    if isinstance(kind, types.Optional):
        return example_of(kind.type)
    if isinstance(kind, types.Array):
        return np.ones((1,) * kind.ndim, kind.dtype.name)
    if isinstance(kind, types.Number | types.Boolean):
        return kind.cast_python_value(1)
    if isinstance(kind, RecordType):
        return _Example(kind)
    return None


def _checked(value: Any, kind: Any) -> Any:
    """A value that is safe to unbox as this type. Numba checks neither layout nor item type."""
    if isinstance(kind, types.BaseTuple):
        return tuple(_checked(item, item_type) for item, item_type in zip(value, kind, strict=True))
    if isinstance(kind, types.Array):
        dtype = kind.dtype.name
        return np.asarray(value, dtype, order="C" if kind.layout == "C" else None)
    return value


def unboxable(result: Any, kind: Any) -> tuple[Any, ...]:
    """What a function that `generate_python_call` calls must return for a result of this type."""
    if isinstance(kind, RecordType):
        fields = result._fields_as(kind)
        # The record goes too, since its `Origin` does not keep it alive.
        return (*(_checked(fields[name], field_type) for name, field_type in kind.layout), result)
    return (_checked(result, kind),)


def _unbox_result(api: Any, kind: Any, packed: Any, own: dict[str, Any]) -> tuple[Any, Any]:
    """Generate the result from what `unboxable` gave. Return it, and whether unboxing failed."""
    context = api.context
    builder = api.builder
    if not isinstance(kind, RecordType):
        native = api.to_native_value(kind, api.tuple_getitem(packed, 0))
        return native.value, native.is_error

    has_failed = cgutils.false_bit
    fields = []
    for index, (name, field_type) in enumerate(kind.layout):
        if name in own:
            context.nrt.incref(builder, field_type, own[name])
            fields.append(own[name])
        else:
            native = api.to_native_value(field_type, api.tuple_getitem(packed, index))
            has_failed = builder.or_(has_failed, native.is_error)
            fields.append(native.value)
    return allocate(context, builder, kind, fields), has_failed


def _hold_current_error(api: Any) -> None:
    """Generate the handing of Python's current exception, if there is one, to `RelayedError`."""
    builder = api.builder
    with cgutils.if_unlikely(builder, api.c_api_error()):
        slots = [cgutils.alloca_once(builder, api.pyobj) for _ in range(3)]
        api.err_fetch(*slots)
        kind, error, traceback = [builder.load(slot) for slot in slots]
        hold = api.unserialize(api.serialize_object(_hold))
        held = api.call_function_objargs(hold, [kind, error])
        for reference in hold, held, kind, error, traceback:
            api.decref(reference)


def _hold(kind: type[BaseException], error: Any = None) -> None:
    """Python may keep a pending exception as its class and its argument."""
    RelayedError.hold(error if isinstance(error, kind) else kind(error))


def generate_python_call(
    context: Any,
    builder: Any,
    function: Callable[[bool, Any], Any],
    argument_type: Any,
    argument: Any,
    result_type: Any,
    own: dict[str, Any],
) -> Any:
    """Generate `function(caller_holds_gil, argument)`. Return whether it succeeded, and its result.

    The function must be picklable. It returns `unboxable(result, result_type)`; or None, having
    given an error to `RelayedError`. `own` has the caller's values for some of the result's fields.
    """
    api = context.get_python_api(builder)
    has_succeeded = cgutils.alloca_once_value(builder, cgutils.false_bit)
    result = cgutils.alloca_once_value(builder, context.get_constant_null(result_type))
    caller_holds_gil = holds_gil(builder)
    environment = context.get_env_manager(builder)
    gil = api.gil_ensure()

    context.nrt.incref(builder, argument_type, argument)  # Boxing uses up a reference.
    boxed = api.from_native_value(argument_type, argument, environment)
    with builder.if_then(builder.not_(api.c_api_error()), likely=True):
        callee = api.unserialize(api.serialize_object(function))
        flag = api.bool_from_bool(caller_holds_gil)
        packed = api.call_function_objargs(callee, [flag, boxed])
        is_none = builder.icmp_unsigned("==", packed, api.borrow_none())
        with builder.if_then(builder.not_(builder.or_(is_none, cgutils.is_null(builder, packed)))):
            value, has_failed = _unbox_result(api, result_type, packed, own)
            builder.store(value, result)
            builder.store(builder.not_(has_failed), has_succeeded)
        for reference in callee, flag, packed:
            api.decref(reference)
    api.decref(boxed)
    _hold_current_error(api)
    api.gil_release(gil)

    pair = types.Tuple([types.boolean, result_type])
    return context.make_tuple(builder, pair, [builder.load(has_succeeded), builder.load(result)])
