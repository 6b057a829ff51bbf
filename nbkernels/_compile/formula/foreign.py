"""A user's code that cannot be traced, compiled by Numba as it stands and called by address.

It sees real float64 rows, with bounds checked. It is compiled afresh in each process and reaches
cached code only as an address, so no edit to it can be missed.
"""

import functools
import hashlib
import inspect
import numbers
import types as python_types
import uuid
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import errors
from numba.extending import intrinsic

from nbkernels._compile.cache import PER_PROCESS
from nbkernels._compile.faults import Fault
from nbkernels._compile.formula.rebinding import is_ours, names_used, python_function, rebind
from nbkernels._compile.record_layout import pin, pinned
from nbkernels._compile.records import Record

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "boundscheck": True}
_ROW = types.Array(types.float64, 1, "C", readonly=True)
_DOUBLES, _INTEGERS = types.CPointer(types.float64), types.CPointer(types.int64)
_RAISED, _MEMORY = int(Fault.RAISED), int(Fault.MEMORY)
_malloc = types.ExternalFunction("malloc", types.voidptr(types.intp))


class Compiled(NamedTuple):
    """A C entry point to a user's code."""

    address: int
    returns_vector: bool
    entry: object


class State(NamedTuple):
    """A kernel's attributes in native memory, and what keeps them and their code alive."""

    address: int
    owners: object


def _needs_compiling(value: Any) -> bool:
    """Whether this is a plain Python helper, which Numba would refuse to call."""
    if not isinstance(value, python_types.FunctionType) or is_ours(value):
        return False
    return str(value.__module__).partition(".")[0] not in ("numpy", "numba")


def _fingerprint(value: Any, names: set[str], within: tuple[object, ...] = ()) -> object:
    """What Numba would freeze of `value`, in a form that changes when it does."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hashlib.blake2b(value.tobytes()).digest()
    if isinstance(value, numbers.Number | str):
        return repr(value)
    if isinstance(value, tuple):
        return tuple(_fingerprint(item, names, within) for item in value)
    if any(value is outer for outer in within):
        return None
    if isinstance(value, python_types.ModuleType):
        read = [vars(value)[name] for name in sorted(names & vars(value).keys())]
    elif _needs_compiling(value):
        names = set(names_used(value.__code__))
        read = [value.__globals__.get(name) for name in sorted(names)]
        read += [cell.cell_contents for cell in value.__closure__ or ()]
    else:
        return value if callable(value) and isinstance(value, Hashable) else repr(value)
    return value, _fingerprint(tuple(read), names, (*within, value))


def _dispatcher(function: python_types.FunctionType) -> Any:
    """`function` for Numba, with its helpers compiled too, and their globals as they are now."""
    return _dispatcher_as_of(function, _fingerprint(function, set()))


@functools.lru_cache(maxsize=256)
def _dispatcher_as_of(function: python_types.FunctionType, fingerprint: object) -> Any:
    names = set(names_used(function.__code__))

    def replace(value: Any) -> Any:
        if isinstance(value, python_types.ModuleType):
            members = {name: vars(value)[name] for name in names & vars(value).keys()}
            helpers = {name: replace(v) for name, v in members.items() if _needs_compiling(v)}
            if helpers:
                value = python_types.ModuleType(value.__name__)
                vars(value).update(members, **helpers)
        return _dispatcher(value) if _needs_compiling(value) and value is not function else value

    copy = rebind(function, replace)
    dispatcher = numba.njit(copy, **_OPTIONS)
    copy.__globals__.update({k: dispatcher for k, v in copy.__globals__.items() if v is function})
    return dispatcher


def _result_type(dispatcher: Any, name: str, *arguments: Any) -> Any:
    try:
        dispatcher.compile(arguments)
    except Exception as error:  # Numba raises many kinds.
        raise TypeError(
            f"kernel: {name} must be code that Numba can compile, on read-only points.\n{error}"
        ) from error
    return dispatcher.overloads[arguments].signature.return_type


@intrinsic
def _read_only(_: Any, row: Any) -> Any:
    return _ROW(_ROW), lambda context, builder, _, args: args[0]


@intrinsic
def _integer(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda c, b, _, a: b.ptrtoint(a[0], c.get_value_type(types.int64))


def point_function(function: python_types.FunctionType) -> Compiled:
    """`entry(x, width, out)`: a number goes to `out`, a vector as its heap address and length."""
    return _point_entry(_dispatcher(function))


@functools.lru_cache(maxsize=256)
def _point_entry(compiled: Any) -> Compiled:
    result = _result_type(compiled, compiled.__name__, _ROW)

    def to_number(x: Any, width: int, out: Any) -> int:
        try:
            out[0] = compiled(_read_only(numba.carray(x, width)))
        except Exception:
            return _RAISED
        return 0

    def to_vector(x: Any, width: int, out: Any) -> int:
        try:
            vector = compiled(_read_only(numba.carray(x, width)))
        except Exception:
            return _RAISED
        memory = _malloc(8 * len(vector) + 8)
        if not _integer(memory):
            return _MEMORY
        copy = numba.carray(memory, len(vector), np.float64)
        for k in range(len(vector)):
            copy[k] = vector[k]
        out[0], out[1] = _integer(memory), len(vector)
        return 0

    if isinstance(result, types.Integer | types.Float | types.Boolean):
        entry = numba.cfunc(types.int64(_DOUBLES, types.int64, _DOUBLES))(to_number)
        return Compiled(entry.address, False, entry)
    if getattr(result, "ndim", 0) == 1 or isinstance(result, types.UniTuple | types.List):
        entry = numba.cfunc(types.int64(_DOUBLES, types.int64, _INTEGERS))(to_vector)
        return Compiled(entry.address, True, entry)
    raise TypeError(f"kernel: {compiled.__name__} must return a number or a vector, not {result}")


def _forwarder(dispatcher: Any) -> Any:
    """A method that calls `dispatcher`. It needs the same parameters, for keywords to bind."""
    names = ", ".join(inspect.signature(dispatcher.py_func).parameters)
    method = eval(
        f"lambda {names}: _method({names})", {"_method": dispatcher, "__name__": __name__}
    )
    method.__defaults__ = dispatcher.py_func.__defaults__
    return method


def _members(cls: type, entries: Sequence[str]) -> tuple[tuple[tuple[str, Any], ...], list[str]]:
    """The methods that the `entries` reach, compiled, and the other names that they use."""
    methods: dict[str, Any] = {}
    attributes, pending = set(), list(entries)
    while pending:
        name = pending.pop()
        member = inspect.getattr_static(cls, name, None)
        if not isinstance(member, python_types.FunctionType):
            attributes.add(name)
        elif name not in methods:
            methods[name] = _dispatcher(member)
            pending += names_used(member.__code__)
    return tuple(methods.items()), sorted(attributes)


@functools.lru_cache(maxsize=256)
def _twin_class(name: str, methods: tuple[tuple[str, Any], ...]) -> type[Record]:
    """A record class with these methods, whose fields are whatever an instance is given."""
    namespace = {key: _forwarder(dispatcher) for key, dispatcher in methods}
    namespace.update(__module__=__name__, _compiled_fields=lambda self: dict(vars(self)))
    # No other process has this name, so no cached code can be mistaken for this class's.
    return type(f"{name}_{uuid.uuid4().hex}{PER_PROCESS}", (Record,), namespace)


def _attribute(original: Any, name: str) -> Any:
    value = original._coerced(name)
    if isinstance(value, python_types.FunctionType):
        return _dispatcher(value)
    if isinstance(value, list) and all(isinstance(item, numbers.Real) for item in value):
        return np.array(value)
    return value.copy() if isinstance(value, np.ndarray) else value


@functools.lru_cache(maxsize=256)
def _method_entry(record: Any, name: str) -> Compiled:
    @intrinsic
    def load(_: Any, address: Any) -> Any:
        return record(types.int64), lambda context, builder, _, args: pinned(builder, args[0])

    compiled = numba.njit(lambda kernel, x, y: kernel.value(x, y), **_OPTIONS)
    result = _result_type(compiled, name, record, _ROW, _ROW)
    if not isinstance(result, types.Integer | types.Float | types.Boolean):
        raise TypeError(f"kernel: {name} must return one real number, not {result}")

    def call(state: int, x: Any, x_width: int, y: Any, y_width: int, out: Any) -> int:
        try:
            rows = _read_only(numba.carray(x, x_width)), _read_only(numba.carray(y, y_width))
            out[0] = compiled(load(state), rows[0], rows[1])
        except Exception:
            return _RAISED
        return 0

    row = _DOUBLES, types.int64
    entry = numba.cfunc(types.int64(types.int64, *row, *row, _DOUBLES))(call)
    return Compiled(entry.address, False, entry)


def twin_of(original: Any, entries: Sequence[str]) -> Record:
    """A record on which compiled code can call these methods of a user's object."""
    methods, names = _members(type(original), entries)
    twin = _twin_class(type(original).__name__, methods)()
    for name in names:
        if not name.startswith("__") and hasattr(original, name):
            value = _attribute(original, name)
            if isinstance(value, Record) or python_function(value) or _has_numba_type(value):
                vars(twin)[name] = value
    return twin


def kernel_method(kernel: Any) -> tuple[Compiled, State]:
    """`entry(state, x, x_width, y, y_width, out)`, and the state to call it with."""
    twin = twin_of(kernel, ["value"])
    code = _method_entry(numba.typeof(twin), f"{type(kernel).__name__}.value")
    owner, fields = pin(twin)
    return code, State(fields, (owner, code))


def _has_numba_type(value: Any) -> bool:
    try:
        numba.typeof(value)
    except (ValueError, errors.NumbaError):
        return False
    return True
