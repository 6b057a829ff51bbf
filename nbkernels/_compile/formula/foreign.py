"""A user's code that cannot be traced, compiled by Numba as it stands and called by address.

It sees read-only float64 rows, with bounds checked. It is compiled afresh in each process and
reaches cached code only as an address, so no edit to it can be missed. Within a process it is
compiled again whenever a global that it reads has changed, because Numba freezes globals.

A function of one point needs only a C entry point. A kernel's `value` also needs its `self`, so the
kernel gets a twin: a `Record` with compiled copies of its methods, and copies of its attributes.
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
from nbkernels._compile.formula.rebinding import names_used, python_function, rebind
from nbkernels._compile.hidden import pin
from nbkernels._compile.internals import compiled_for
from nbkernels._compile.record_layout import pinned
from nbkernels._compile.records import Record, is_ours

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "boundscheck": True}
# The size of each cache here. A larger one compiles less often, but keeps more of a user's objects.
_REMEMBERED = 256

_ROW = types.Array(types.float64, 1, "C", readonly=True)
_DOUBLES = types.CPointer(types.float64)
_INTEGERS = types.CPointer(types.int64)
_REAL_NUMBER = types.Integer | types.Float | types.Boolean
_RAISED = int(Fault.RAISED)
_MEMORY = int(Fault.MEMORY)
_malloc = types.ExternalFunction("malloc", types.voidptr(types.intp))


class EntryPoint(NamedTuple):
    """A C function that calls a user's code and returns a `Fault`. `owner` keeps it loaded."""

    address: int
    returns_vector: bool
    owner: object


class State(NamedTuple):
    """A kernel's attributes in native memory. `owners` keeps them, and the kernel's code, alive."""

    address: int
    owners: object


# Compiling a function together with the helpers that it calls.


def _is_plain_helper(value: Any) -> bool:
    """Whether this is a user's plain Python function, which Numba would refuse to call."""
    if not isinstance(value, python_types.FunctionType) or is_ours(value):
        return False
    package = str(value.__module__).partition(".")[0]
    return package not in ("numpy", "numba")


def _fingerprint(value: Any, names: set[str], enclosing: tuple[object, ...] = ()) -> object:
    """Summarise what Numba would freeze of `value`, in a hashable form that changes when it does.

    Args:
        value: A function, or anything that one reads.
        names: The names in the function that reads `value`. Only these members of a module count.
        enclosing: The functions and modules through which `value` was reached, to stop at a cycle.
    """
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hashlib.blake2b(value.tobytes()).digest()
    if isinstance(value, numbers.Number | str):
        return repr(value)  # Unlike the values, this tells 1 from 1.0, and NaN equals itself.
    if isinstance(value, tuple):
        return tuple(_fingerprint(item, names, enclosing) for item in value)
    if any(value is outer for outer in enclosing):
        return None
    if isinstance(value, python_types.ModuleType):
        reached = [vars(value)[name] for name in sorted(names & vars(value).keys())]
    elif _is_plain_helper(value):
        names = set(names_used(value.__code__))
        reached = [value.__globals__.get(name) for name in sorted(names)]
        reached += [cell.cell_contents for cell in value.__closure__ or ()]
    elif callable(value) and isinstance(value, Hashable):
        return value
    else:
        return repr(value)
    return value, _fingerprint(tuple(reached), names, (*enclosing, value))


def _dispatcher(function: python_types.FunctionType) -> Any:
    """Give `function` and its helpers to Numba, with their globals as they are now."""
    return _cached_dispatcher(function, _fingerprint(function, names=set()))


@functools.lru_cache(maxsize=_REMEMBERED)
def _cached_dispatcher(function: python_types.FunctionType, fingerprint: object) -> Any:
    """Make the dispatcher. `fingerprint` serves only as part of the cache's key."""
    names = set(names_used(function.__code__))

    def compiled_form(value: Any) -> Any:
        if isinstance(value, python_types.ModuleType):
            return with_compiled_helpers(value)
        if _is_plain_helper(value) and value is not function:
            return _dispatcher(value)
        return value

    def with_compiled_helpers(module: python_types.ModuleType) -> python_types.ModuleType:
        members = {name: vars(module)[name] for name in names & vars(module).keys()}
        helpers = [name for name, member in members.items() if _is_plain_helper(member)]
        if not helpers:
            return module
        for name in helpers:
            members[name] = compiled_form(members[name])
        module_copy = python_types.ModuleType(module.__name__)
        vars(module_copy).update(members)
        return module_copy

    copy = rebind(function, compiled_form)
    dispatcher = numba.njit(copy, **_OPTIONS)
    # A recursive function must find its own dispatcher, which did not exist until now.
    for name, value in copy.__globals__.items():
        if value is function:
            copy.__globals__[name] = dispatcher
    return dispatcher


def _result_type(dispatcher: Any, name: str, *argument_types: Any) -> Any:
    """Compile for these arguments, and return the result's type. An error calls the code `name`."""
    try:
        compiled = compiled_for(dispatcher, argument_types)
    except Exception as error:  # Numba raises many kinds.
        raise TypeError(
            f"kernel: {name} must be code that Numba can compile, on read-only points.\n{error}"
        ) from error
    return compiled.signature.return_type


@intrinsic
def _read_only(_: Any, row: Any) -> Any:
    """The same row, typed so that a user's code that writes to it does not compile."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0]

    return _ROW(_ROW), codegen


@intrinsic
def _as_integer(_: Any, pointer: Any) -> Any:
    """The address that a pointer holds."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], context.get_value_type(types.int64))

    return types.int64(pointer), codegen


# Functions of one point.


def compile_point_function(function: python_types.FunctionType) -> EntryPoint:
    """Compile a function of one point as the C function `entry(x, width, out)`.

    If it returns a number, that goes to `out[0]` as a double. If it returns a vector, `out` gets
    two integers: the address of a float64 copy, which the caller must free, and its length.
    """
    return _point_entry(_dispatcher(function))


@functools.lru_cache(maxsize=_REMEMBERED)
def _point_entry(dispatcher: Any) -> EntryPoint:
    def to_number(x: Any, width: int, out: Any) -> int:
        try:
            out[0] = dispatcher(_read_only(numba.carray(x, width)))
        except Exception:
            return _RAISED
        return 0

    def to_vector(x: Any, width: int, out: Any) -> int:
        try:
            vector = dispatcher(_read_only(numba.carray(x, width)))
        except Exception:
            return _RAISED
        memory = _malloc(8 * len(vector) + 8)  # Never 0 bytes, for which it may return null.
        if not _as_integer(memory):
            return _MEMORY
        copy = numba.carray(memory, len(vector), np.float64)
        for k in range(len(vector)):
            copy[k] = vector[k]
        out[0] = _as_integer(memory)
        out[1] = len(vector)
        return 0

    name = dispatcher.__name__
    result = _result_type(dispatcher, name, _ROW)
    if isinstance(result, _REAL_NUMBER):
        entry = numba.cfunc(types.int64(_DOUBLES, types.int64, _DOUBLES))(to_number)
        return EntryPoint(entry.address, returns_vector=False, owner=entry)
    if getattr(result, "ndim", 0) == 1 or isinstance(result, types.UniTuple | types.List):
        entry = numba.cfunc(types.int64(_DOUBLES, types.int64, _INTEGERS))(to_vector)
        return EntryPoint(entry.address, returns_vector=True, owner=entry)
    raise TypeError(f"kernel: {name} must return a number or a vector, not {result}")


# Methods of a user's objects.


def compiled_twin(original: Any, entries: Sequence[str]) -> Record:
    """Return a record on which compiled code can call the named methods of a user's object.

    The record has every method that the `entries` reach, and every attribute that those methods
    name and that Numba has a type for.
    """
    methods, other_names = _reachable_members(type(original), entries)
    twin = _twin_class(type(original).__name__, tuple(methods.items()))()
    for name in other_names:
        if not name.startswith("__") and hasattr(original, name):
            value = _attribute_for_numba(original, name)
            if isinstance(value, Record) or python_function(value) or _has_numba_type(value):
                vars(twin)[name] = value
    return twin


def _reachable_members(cls: type, entries: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Return a dispatcher for each method that the `entries` reach, and the other names in them."""
    methods: dict[str, Any] = {}
    other_names = set()
    pending = list(entries)
    while pending:
        name = pending.pop()
        member = inspect.getattr_static(cls, name, None)
        if not isinstance(member, python_types.FunctionType):
            other_names.add(name)
        elif name not in methods:
            methods[name] = _dispatcher(member)
            pending += names_used(member.__code__)
    return methods, sorted(other_names)


@functools.lru_cache(maxsize=_REMEMBERED)
def _twin_class(name: str, methods: tuple[tuple[str, Any], ...]) -> type[Record]:
    """Make a record class with these methods, whose fields are whatever an instance is given."""
    namespace = {method: _forwarding_method(dispatcher) for method, dispatcher in methods}
    namespace["__module__"] = __name__
    namespace["_compiled_fields"] = lambda self: dict(vars(self))
    # No other process has this name, so no cached code can be mistaken for this class's.
    unique_name = f"{name}_{uuid.uuid4().hex}{PER_PROCESS}"
    return type(unique_name, (Record,), namespace)


def _forwarding_method(dispatcher: Any) -> Any:
    """Make a plain function that calls `dispatcher`, since a record's methods must be plain.

    It is built from source because it needs the same parameter names, for keywords to bind.
    """
    parameters = ", ".join(inspect.signature(dispatcher.py_func).parameters)
    scope = {"_method": dispatcher, "__name__": __name__}
    method = eval(f"lambda {parameters}: _method({parameters})", scope)
    method.__defaults__ = dispatcher.py_func.__defaults__
    return method


def _attribute_for_numba(original: Any, name: str) -> Any:
    """Return an attribute in a form that Numba accepts, and that later changes cannot reach."""
    value = original._coerced(name)
    if isinstance(value, python_types.FunctionType):
        return _dispatcher(value)
    if isinstance(value, list) and all(isinstance(item, numbers.Real) for item in value):
        return np.array(value)
    if isinstance(value, np.ndarray):
        return value.copy()
    return value


def _has_numba_type(value: Any) -> bool:
    try:
        numba.typeof(value)
    except (ValueError, errors.NumbaError):
        return False
    return True


def compile_kernel_value(kernel: Any) -> tuple[EntryPoint, State]:
    """Compile a kernel's `value` as the C function `entry(state, x, x_width, y, y_width, out)`.

    Returns that function, which writes the value to `out[0]`, and the state to call it with.
    """
    twin = compiled_twin(kernel, ["value"])
    entry = _kernel_entry(numba.typeof(twin), f"{type(kernel).__name__}.value")
    owner, fields_address = pin(twin)
    return entry, State(fields_address, owners=(owner, entry))


@functools.lru_cache(maxsize=_REMEMBERED)
def _kernel_entry(twin_type: Any, name: str) -> EntryPoint:
    @intrinsic
    def twin_at(_: Any, address: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return pinned(builder, args[0])

        return twin_type(types.int64), codegen

    value = numba.njit(lambda kernel, x, y: kernel.value(x, y), **_OPTIONS)
    result = _result_type(value, name, twin_type, _ROW, _ROW)
    if not isinstance(result, _REAL_NUMBER):
        raise TypeError(f"kernel: {name} must return one real number, not {result}")

    def call(state: int, x: Any, x_width: int, y: Any, y_width: int, out: Any) -> int:
        try:
            x_row = _read_only(numba.carray(x, x_width))
            y_row = _read_only(numba.carray(y, y_width))
            out[0] = value(twin_at(state), x_row, y_row)
        except Exception:
            return _RAISED
        return 0

    signature = types.int64(types.int64, _DOUBLES, types.int64, _DOUBLES, types.int64, _DOUBLES)
    entry = numba.cfunc(signature)(call)
    return EntryPoint(entry.address, returns_vector=False, owner=entry)
