"""The code by which a user's compiled function calls an entry point. `entry_points` has the plan.

The caller packs its arguments in a tuple, and makes a late call to one of three functions here. All
take a `Static` description of the call and that tuple, and are cached on disk for each description.
"""

import collections
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nbkernels._compile import linking, vector_functions
from nbkernels._compile.decorators import (
    call_resolver,
    generate_call,
    inner,
    jitable,
    optional_parameters,
)
from nbkernels._compile.entry_points import (
    COMPILES_AT_ONCE,
    ENTRY_POINTS,
    MOST_ENTRIES,
    TAKES_SHORTCUTS,
    EntryPoint,
    setting,
)
from nbkernels._compile.fallbacks import borrowed_argument
from nbkernels._compile.faults import (
    CALLER_WARNS,
    LOST_ERRORS,
    RelayedError,
    TypingError,
    callback,
    holds_gil,
)
from nbkernels._compile.internals import without_literals
from nbkernels._compile.internals.deferred import is_compiling_ours
from nbkernels._compile.late_calls import LateCallee, generate_late_call
from nbkernels._compile.mistakes import bound_arguments, check_types
from nbkernels._compile.python_calls import KEPT_FIELDS, example_of, generate_python_call, unboxable
from nbkernels._compile.record_layout import CLASSES
from nbkernels._compile.static import Static, StaticType
from nbkernels._compile.threads import blas_threads

# A call that has come this often is in a loop, which is likely to repay compiling the solver.
_CALLS_BEFORE_COMPILING = 256
_calls: collections.Counter["_Call"] = collections.Counter()

_LEFT_OUT = types.Omitted(None)  # Stands for each argument that a call does not give.
_NO_ARGS = types.Tuple(())
_DECIDE_THE_TYPE = "loss", "variance"  # As a string, a bool or a number, these must be literals.


@dataclass(frozen=True)
class _Call:
    """An entry point by name, with the names and types of a call's arguments, and its result's."""

    name: str
    names: tuple[str, ...]
    kinds: tuple[Any, ...]
    result_type: Any

    @property
    def entry_point(self) -> EntryPoint:
        found: EntryPoint = ENTRY_POINTS[self.name]
        return found

    @property
    def can_be_compiled(self) -> bool:
        body = inspect.unwrap(self.entry_point.function)
        are_known = set(self.names) <= set(inspect.signature(body).parameters)
        return self.entry_point.is_compilable and are_known

    def callee(
        self, through: Callable[..., Any], kind: type[LateCallee] = LateCallee
    ) -> LateCallee:
        """This call, as a late one to one of this module's three functions."""
        argument_types = numba.typeof(Static(self)), types.Tuple(self.kinds)
        return kind(f"{__name__}.{through.__name__}", argument_types, self.result_type)


class _EitherWay(LateCallee):
    """A late call whose table starts with `_in_python`, and is later given `_in_machine_code`.

    It starts with the second if that is in the disk cache already, or if `precompile` asks.
    """

    @property
    def symbol(self) -> str:
        return f"{super().symbol}.either"

    def address(self, kind_number: int) -> int:
        call = self.argument_types[0].value
        if call.can_be_compiled:
            compiled = call.callee(_in_machine_code)
            if COMPILES_AT_ONCE.get() or linking.is_on_disk(compiled.name, self.argument_types):
                return int(compiled.address(0))
        return super().address(0)


def _with_defaults(entry_point: EntryPoint, other: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that the function `other` names: those given, or else the entry point's own."""
    parameters = inspect.signature(entry_point.function).parameters
    wanted = inspect.signature(other).parameters
    return {name: given[name] if name in given else parameters[name].default for name in wanted}


def _failed(entry_point: EntryPoint, reason: str, given: dict[str, Any]) -> Any:
    """The marked result of a call with these arguments."""
    make = entry_point.on_failure
    return make(**_with_defaults(entry_point, make, {**given, "reason": reason}))


def _is_in_the_type(name: str, value: Any) -> bool:
    """Whether a literal argument is passed as a `Static`, so that a shortcut can see its value."""
    return isinstance(value, str) or name == "variance"


# The first way: by the shortcut


@intrinsic
def _try_shortcut(_: Any, static: Any, arguments: Any) -> Any:
    call = static.value
    path = call.entry_point.shortcut
    defaults = {
        name: Static(value) if _is_in_the_type(name, value) else value
        for name, value in _with_defaults(call.entry_point, path.body, {}).items()
        if name not in call.names
    }
    given = dict(zip(call.names, call.kinds, strict=True))
    given |= {name: numba.typeof(value) for name, value in defaults.items()}
    kinds = {name: given[name] for name in inspect.signature(path.body).parameters}
    folded = inner(path.body).signature((), kinds)
    optional = types.Optional(call.result_type)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = dict(zip(call.names, cgutils.unpack_tuple(builder, args[1]), strict=True))
        for name, value in defaults.items():
            values[name] = context.get_constant_generic(builder, kinds[name], value)
        in_order = [values[name] for name in kinds]
        returned = generate_call(context, builder, path.body, folded, in_order)
        cast = context.cast(builder, returned, folded.return_type, optional)
        outcome = context.make_helper(builder, optional, cast)
        result = cgutils.alloca_once_value(builder, outcome.data)
        with cgutils.if_unlikely(
            builder, builder.not_(cgutils.as_bool_bit(builder, outcome.valid))
        ):
            callee = call.callee(_in_python, _EitherWay)
            builder.store(generate_late_call(context, builder, callee, args), result)
        return builder.load(result)

    return call.result_type(static, arguments), codegen


@jitable(cache=True, hot=False)
def _by_shortcut(call: Static, arguments: tuple[Any, ...]) -> Any:
    return _try_shortcut(call, arguments)


# The second way: in Python


def _count(call: _Call) -> None:
    """Count a call, and send all later ones to machine code once there have been enough."""
    _calls[call] += 1
    if _calls[call] == _CALLS_BEFORE_COMPILING and call.can_be_compiled:
        table = call.callee(_in_python, _EitherWay).table()
        table[0] = call.callee(_in_machine_code).address(0)


@callback
def _run(call: _Call, caller_holds_gil: bool, arguments: tuple[Any, ...]) -> Any:
    """Run a call. Return what compiled code is to unbox, or hold an error and return None."""
    entry_point = call.entry_point
    values = [value.value if isinstance(value, Static) else value for value in arguments]
    given = dict(zip(call.names, values, strict=True))
    try:
        try:
            _count(call)
            # Machine code cannot warn, and whether a call does must not depend on the way it goes.
            # Inside `prange`, a warning has no line to point at, and all threads are at work.
            is_quiet = entry_point.is_compilable or not caller_holds_gil
            with setting(CALLER_WARNS, is_quiet), blas_threads(caller_holds_gil):
                return unboxable(entry_point.function(**given), call.result_type)
        except BaseException as error:
            if caller_holds_gil:
                raise
            if not isinstance(error, Exception):  # Ctrl-C must still reach the user.
                LOST_ERRORS.add(error, None)
            return unboxable(_failed(entry_point, str(error), given), call.result_type)
    except BaseException as error:
        RelayedError.hold(error)
        return None


@intrinsic
def _try_in_python(_: Any, static: Any, arguments: Any) -> Any:
    call = static.value

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        result_class = CLASSES.get(getattr(call.result_type, "class_key", ""))
        kept = getattr(result_class, "_kept_fields", KEPT_FIELDS)
        own = {
            name: value
            for name, kind, value in zip(call.names, call.kinds, values, strict=True)
            if name in kept and kind != types.none
        }
        run = functools.partial(_run, call)
        return generate_python_call(
            context, builder, run, arguments, args[1], call.result_type, own
        )

    return types.Tuple([types.boolean, call.result_type])(static, arguments), codegen


@jitable(cache=True, hot=False)
def _in_python(call: Static, arguments: tuple[Any, ...]) -> Any:
    has_succeeded, result = _try_in_python(call, arguments)
    if not has_succeeded:
        raise RelayedError
    return result


# The third way: in machine code


@intrinsic
def _try_in_machine_code(_: Any, static: Any, arguments: Any) -> Any:
    call = static.value
    kinds = dict(zip(call.names, call.kinds, strict=True))
    literals = {name: kind.value for name, kind in kinds.items() if isinstance(kind, StaticType)}
    kinds |= {name: numba.typeof(value) for name, value in literals.items()}
    body = inner(inspect.unwrap(call.entry_point.function))
    folded = body.signature((), kinds)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = dict(zip(call.names, cgutils.unpack_tuple(builder, args[1]), strict=True))
        for name, literal in literals.items():
            given[name] = context.get_constant_generic(builder, kinds[name], literal)
        values = [
            borrowed_argument(builder, name, kind, given.get(name, context.get_dummy_value()))
            for name, kind in zip(folded.pysig.parameters, folded.args, strict=True)
        ]
        compiled = body.compile(folded.args)
        context.add_linking_libs([compiled.library])
        status, value = context.call_internal_no_propagate(builder, compiled.fndesc, folded, values)

        result = cgutils.alloca_once(builder, context.get_value_type(call.result_type))
        with builder.if_else(status.is_error, likely=False) as (has_failed, has_succeeded):
            with has_failed:  # Python meets the same error, and makes the marked result.
                with builder.if_then(holds_gil(builder)):
                    context.call_conv.return_status_propagate(builder, status)
                again = call.callee(_in_python)
                builder.store(generate_late_call(context, builder, again, args), result)
            with has_succeeded:
                cast = context.cast(builder, value, folded.return_type, call.result_type)
                builder.store(cast, result)
        return builder.load(result)

    return call.result_type(static, arguments), codegen


@jitable(cache=True, hot=False)
def _in_machine_code(call: Static, arguments: tuple[Any, ...]) -> Any:
    return _try_in_machine_code(call, arguments)


# In the caller


def _result_type(entry_point: EntryPoint, given: dict[str, Any]) -> Any:
    """The type of the marked result for arguments of these types, which is that of any result."""
    for name in _DECIDE_THE_TYPE:
        if given.get(name) in (types.unicode_type, types.boolean, types.int64):
            function = entry_point.function.__name__
            message = f"{name} decides the model's type, so it must be a literal"
            raise TypingError(f"{function}(): {message}")
    examples = {name: example_of(kind) for name, kind in given.items()}
    try:
        result = _failed(entry_point, "", examples)
    except ValueError as error:  # A literal is wrong.
        raise TypingError(f"{entry_point.function.__name__}(): {error}") from None
    if "out" in given and result is examples["out"]:
        return given["out"]
    return numba.typeof(result)


def _is_direct(entry_point: EntryPoint) -> bool:
    return entry_point.is_compilable and is_compiling_ours()


def signature_of(name: str, args: Any, kws: Any) -> Any:
    """Type a call to the named entry point, or refuse it in plain words."""
    entry_point = ENTRY_POINTS[name]
    function = entry_point.function
    if _is_direct(entry_point):
        body = inspect.unwrap(function)
        return without_literals(call_resolver(lambda *_, **__: body, function))(args, kws)
    given = bound_arguments(function, args, kws)
    check_types(function, given)
    for parameter, kind in given.items():
        if isinstance(kind, types.Dispatcher):
            vector_functions.check(parameter, kind, types.unliteral(given.get("args", _NO_ARGS)))
    kinds = []
    parameters = inspect.signature(function).parameters
    for parameter in parameters:
        kind = given.get(parameter, _LEFT_OUT)
        is_kept = isinstance(kind, types.Literal) and _is_in_the_type(parameter, kind.literal_value)
        kinds.append(kind if is_kept else types.unliteral(kind))
    # Numba can fold only parameters that may all be given by position, or left out.
    return _result_type(entry_point, given)(*kinds).replace(pysig=optional_parameters(parameters))


def _packable(
    context: Any, builder: Any, given: dict[str, tuple[Any, Any]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments' types and values, in forms for which a callee can be cached on disk.

    A literal becomes a `Static`. A compiled function, with any `args`, becomes a `VectorFunction`.
    """
    args = given.pop("args", (_NO_ARGS, context.make_tuple(builder, _NO_ARGS, [])))
    kinds = {}
    values = {}
    for name, (kind, value) in given.items():
        if isinstance(kind, types.Literal):
            kind, value = numba.typeof(Static(kind.literal_value)), context.get_dummy_value()
        elif isinstance(kind, types.Dispatcher):
            kind, value = vector_functions.generate(context, builder, kind, *args)
        kinds[name] = kind
        values[name] = value
    return kinds, values


def _is_small(
    context: Any, builder: Any, most_rows: int, kinds: dict[str, Any], values: dict[str, Any]
) -> Any:
    """Generate the test of sizes that `tries_first` makes in Python."""
    arrays = {
        name: context.make_array(kind)(context, builder, values[name])
        for name, kind in kinds.items()
        if isinstance(kind, types.Array)
    }
    n_rows = builder.extract_value(arrays["X"].shape, 0)
    is_small = builder.icmp_signed("<=", n_rows, cgutils.intp_t(most_rows))
    for array in arrays.values():
        has_few = builder.icmp_signed("<=", array.nitems, cgutils.intp_t(MOST_ENTRIES))
        is_small = builder.and_(is_small, has_few)
    return is_small


def generate(name: str, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    """Generate a call that `signature_of` has typed."""
    entry_point = ENTRY_POINTS[name]
    if _is_direct(entry_point):
        return generate_call(
            context, builder, inspect.unwrap(entry_point.function), signature, args
        )
    parameters = inspect.signature(entry_point.function).parameters
    given = {
        parameter: (kind, value)
        for parameter, kind, value in zip(parameters, signature.args, args, strict=True)
        if kind != _LEFT_OUT
    }
    kinds, values = _packable(context, builder, given)
    call = _Call(name, tuple(kinds), tuple(kinds.values()), signature.return_type)
    packed = context.make_tuple(builder, types.Tuple(call.kinds), list(values.values()))
    late_args = context.get_dummy_value(), packed

    general = call.callee(_in_python, _EitherWay)
    path = entry_point.shortcut
    if path is None or not (TAKES_SHORTCUTS.get() and path.accepts(kinds)):
        return generate_late_call(context, builder, general, late_args)
    is_small = _is_small(context, builder, path.most_rows, kinds, values)
    result = cgutils.alloca_once(builder, context.get_value_type(call.result_type))
    with builder.if_else(is_small) as branches:
        for branch, callee in zip(branches, (call.callee(_by_shortcut), general), strict=True):
            with branch:
                builder.store(generate_late_call(context, builder, callee, late_args), result)
    return builder.load(result)
