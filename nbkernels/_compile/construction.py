"""Building a kernel or a loss inside compiled code, from numbers that are known only at run time.

As the caller is compiled, the class's own constructor runs in Python, with a `Parameter` for each
such number. Tracing then gives the record's Numba type, and each of its fields as an expression of
the arguments. The generated code evaluates those, and so needs neither Python nor the GIL.

The constructor's checks become *guards*: the conditions under which it did not raise. If a guard
fails at run time, Python builds the record, and raises its usual error. Python also builds any
record that needs its values in order to be traced. Inside `prange` an error gives a *flawed*
record, whose numbers are NaN, and from which every fit fails with that error's message.
"""

import copy
import dataclasses
import functools
import inspect
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nbkernels._compile.cache import PER_PROCESS, digest, on_load
from nbkernels._compile.constructors import USER_CLASSES, USER_KEYS
from nbkernels._compile.decorators import generate_call, inner, jitable, optional_parameters
from nbkernels._compile.faults import RelayedError, TypingError, callback
from nbkernels._compile.formula.parameter_code import ParameterCode
from nbkernels._compile.formula.parameters import Checks, NeedsValue, Parameter
from nbkernels._compile.formula.tracing import PendingConstants
from nbkernels._compile.hidden import Origin, generate_hidden
from nbkernels._compile.late_calls import LateCallee, generate_late_call
from nbkernels._compile.mistakes import bound_arguments, described
from nbkernels._compile.python_calls import generate_python_call
from nbkernels._compile.record_layout import CLASSES, RecordType, allocate
from nbkernels._compile.records import Record, is_ours
from nbkernels._compile.static import Static, StaticType

_MOST_ATTEMPTS = 200  # At finding outcomes of a constructor's checks with which it does not raise.
# A constructor that needs values is tried with each of these, to learn its type.
_EXAMPLES = 1.0, 0.5, 2.0, 1e-3, 1e3
_LEFT_OUT = types.Omitted(None)
_THIS_PROCESS = uuid.uuid4().hex + PER_PROCESS


@dataclass(frozen=True)
class _Recipe:
    """A call of a constructor or an operator, less the values that are known only at run time."""

    target: Any  # One of our classes, an operator's function, or the key of a user's class.
    literals: tuple[tuple[str, Any], ...]
    names: tuple[str, ...]  # Those of the other arguments,
    kinds: tuple[Any, ...]  # and their Numba types.
    process: str = ""  # Set if a literal is a function, which another process may define anew.

    @property
    def function(self) -> Any:
        return USER_CLASSES[self.target] if isinstance(self.target, str) else self.target

    def build(self, values: Sequence[Any]) -> Any:
        """Make the call, with these values for the other arguments."""
        arguments = dict(self.literals) | dict(zip(self.names, values, strict=True))
        if inspect.isclass(self.function):
            return self.function(**arguments)
        return self.function(arguments["left"], arguments["right"])


@dataclass(frozen=True, eq=False)
class _Construction(Record):
    """The origin of a record that compiled code has built."""

    recipe: Static
    arguments: tuple[Any, ...]

    def rebuilt(self) -> Any:
        return self.recipe.value.build(self.arguments)


# Tracing a constructor


class _Plan(NamedTuple):
    """How compiled code builds a record. Without `values`, it asks Python."""

    result_type: RecordType
    values: Any  # As in a snapshot, with parameters among them.
    checks: Checks
    needed: str  # The arguments whose values Python needs.

    @property
    def fingerprint(self) -> str:
        """Changes if the generated code would."""
        outcomes = list(zip(self.checks.conditions, self.checks.outcomes, strict=False))
        return digest(self.result_type.name, _flattened(self.values), outcomes)


def _flattened(values: Any) -> Any:
    """A snapshot's values, in a form whose representation is whole and has no addresses."""
    if isinstance(values, PendingConstants):
        return values.numbers, _flattened(tuple(values.arrays.values()))
    if isinstance(values, tuple):
        return [_flattened(value) for value in values]
    if isinstance(values, np.ndarray):
        return values.tolist()
    return None if isinstance(values, Origin | Static) else values


def stand_in(kind: Any, path: tuple[Any, ...]) -> Any:
    """What a constructor receives for the argument or field at a path, of a Numba type."""
    if isinstance(kind, RecordType):
        record = CLASSES[kind.class_key]._stand_in(kind, path)
        vars(record)["_native"] = kind, Parameter("field", detail=path), kind.name
        return record
    if isinstance(kind, types.Array) and kind.ndim != 1:
        raise NeedsValue({path})
    parameter = Parameter("field", detail=path, is_vector=isinstance(kind, types.Array))
    if not isinstance(kind, types.Float):
        parameter._numba_type_ = kind
    return parameter


def _traced(recipe: _Recipe) -> _Plan:
    """Run the constructor on stand-ins. Search depth first for outcomes that pass its checks."""
    arguments = [stand_in(kind, (position,)) for position, kind in enumerate(recipe.kinds)]
    outcomes: list[bool] = []
    for _ in range(_MOST_ATTEMPTS):
        checks = Checks(outcomes)
        try:
            with checks.recording():
                record = recipe.build(arguments)
        except Exception:
            if all(outcomes):
                raise
            while outcomes.pop():  # Back to the last condition that has not yet been tried as true.
                pass
            outcomes.append(True)
        else:
            result_type, values, _ = record._snapshot()
            return _Plan(result_type, values, checks, needed=" or ".join(recipe.names))
    raise NeedsValue({(position,) for position in range(len(arguments))})


def _examples(recipe: _Recipe, given: Sequence[Any]) -> Iterator[Any]:
    """Build one or more records from harmless numbers and arrays, and the `given` records."""

    def harmless(kind: Any, value: Any, number: float) -> Any:
        if isinstance(kind, types.Array):
            shape = (2,) * kind.ndim if value is None else value.shape
            return np.eye(max(shape)) if kind.ndim == 2 else np.full(max(*shape, 2), number)
        return value if isinstance(kind, RecordType) else kind.cast_python_value(number)

    refusals = []
    for number in _EXAMPLES:
        try:
            pairs = zip(recipe.kinds, given, strict=True)
            yield recipe.build([harmless(kind, value, number) for kind, value in pairs])
        except ValueError as error:
            refusals.append(error)
    if len(refusals) == len(_EXAMPLES):
        raise refusals[-1]


def _plan(recipe: _Recipe) -> _Plan:
    """Find how to build a record, or raise a plain error."""
    name = recipe.function.__name__ if inspect.isclass(recipe.function) else "Combining kernels"
    try:
        try:
            return _traced(recipe)
        except NeedsValue as error:
            positions = sorted({path[0] for path in error.args[0]})
        needed = " or ".join(recipe.names[position] for position in positions)
        has_matrix = any(getattr(kind, "ndim", 0) == 2 for kind in recipe.kinds)
        has_record = any(isinstance(kind, RecordType) for kind in recipe.kinds)
        if has_record or (is_ours(recipe.function) and not has_matrix):
            needed = "exponent" if needed == "right" else needed
            raise TypingError(f"{name}: {needed} decides the formula, so it must be a literal")
        examples = _examples(recipe, [None] * len(recipe.kinds))
        result_type, *others = {numba.typeof(example) for example in examples}
        if others:  # Its formula branches on a value.
            raise TypingError(f"{name}: {needed} decides the formula, so it must be a literal")
        return _Plan(result_type, None, Checks([]), needed)
    except (TypeError, ValueError) as error:
        raise TypingError(f"{name}: {error}") from None


@dataclass(frozen=True)
class _Unchanged:
    """In a caller's cache stamp: makes Numba compile it again if a user's code has been edited."""

    recipe: _Recipe
    fingerprint: str

    def __call__(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return _if_unchanged, (self.recipe, self.fingerprint)


def _if_unchanged(recipe: _Recipe, fingerprint: str) -> _Unchanged:
    is_defined = not isinstance(recipe.target, str) or recipe.target in USER_CLASSES
    is_current = recipe.process in ("", _THIS_PROCESS)
    if not (is_defined and is_current and _plan(recipe).fingerprint == fingerprint):
        raise OSError("a kernel or a loss has changed")  # Numba takes this for a missing file.
    return _Unchanged(recipe, fingerprint)


# Building in Python


def _flawed(record: Any, error: Exception) -> Any:
    """A copy of a record with NaN for its numbers, and the error that a real one would raise."""
    flawed = copy.copy(record)
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if field.name in getattr(record, "_literal_fields", ()):
            continue
        if isinstance(value, float | np.ndarray):
            vars(flawed)[field.name] = value * math.nan
        elif isinstance(value, tuple) and all(isinstance(item, float) for item in value):
            vars(flawed)[field.name] = (math.nan,) * len(value)
    vars(flawed)["_flaw"] = str(error)
    return flawed


@callback
def _build(
    recipe: _Recipe, result_type: RecordType, needed: str, caller_holds_gil: bool, values: Any
) -> Any:
    """Build a record for compiled code, as `generate_python_call` asks."""
    try:
        try:
            record = recipe.build(values)
            if numba.typeof(record) != result_type:
                name = type(record).__name__
                raise TypeError(f"{name}: {needed} decides the formula, so it must be a literal")
        except Exception as error:
            if caller_holds_gil:
                raise
            record = _flawed(next(_examples(recipe, values)), error)
        return ((record,),)
    except BaseException as error:
        RelayedError.hold(error)
        return None


@intrinsic
def _try_in_python(_: Any, static: Any, arguments: Any) -> Any:
    recipe, result_type, needed = static.value
    alone = types.Tuple([result_type])  # In a tuple, the whole record's type is checked.

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        build = functools.partial(_build, recipe, result_type, needed)
        return generate_python_call(context, builder, build, arguments, args[1], alone, own={})

    return types.Tuple([types.boolean, alone])(static, arguments), codegen


@jitable(cache=True, hot=False)
def _in_python(request: Static, arguments: tuple[Any, ...]) -> Any:
    has_succeeded, result = _try_in_python(request, arguments)
    if not has_succeeded:
        raise RelayedError
    return result[0]


# Building in compiled code


def _new_record(code: ParameterCode, kind: Any, value: Any, origin: Callable[[], Any]) -> Any:
    """Generate a new reference to a value of a snapshot. `origin` generates the record's own."""
    context = code.context
    builder = code.builder
    if isinstance(value, Origin):
        return origin()
    if isinstance(value, PendingConstants):
        return code.constants(value)
    if isinstance(value, Parameter) and value.op == "field" and kind != types.float64:
        given_type, given = code.field(value.detail)
        context.nrt.incref(builder, given_type, given)
        return context.cast(builder, given, given_type, kind)
    if isinstance(value, Parameter):
        return code.number(value)
    if isinstance(kind, RecordType):
        pairs = zip(kind.layout, value, strict=True)
        fields = [_new_record(code, field, item, origin) for (_, field), item in pairs]
        return allocate(context, builder, kind, fields)
    if isinstance(value, np.ndarray):
        _CONSTANTS.append(value)
    return context.get_constant_generic(builder, kind, value)


# A formula's constants own the foreign code whose addresses they hold, so they are kept alive.
_CONSTANTS: list[object] = []


def _copied(values: Any) -> Any:
    """A copy of an array, a list or a tuple, as an array that the caller cannot change."""
    return np.asarray(values).copy()


def _kept_type(kind: Any) -> Any:
    """The type in which a record keeps an argument."""
    if isinstance(kind, types.Array | types.List | types.BaseTuple):
        array = inner(_copied).compile((kind,)).signature.return_type
        return array.copy(readonly=True)
    return types.int64 if isinstance(kind, types.Integer) else kind


def _kept(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Generate a new reference to an argument, in its `_kept_type`."""
    kept_type = _kept_type(kind)
    if isinstance(kept_type, types.Array):
        return generate_call(context, builder, _copied, kept_type(kind), [value])
    context.nrt.incref(builder, kind, value)
    return context.cast(builder, value, kind, kept_type)


def _is_literal(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(isinstance(item, types.Literal) for item in kind)
    return isinstance(kind, types.Literal | StaticType | types.NoneType | types.Dispatcher)


def _literal(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return tuple(item.literal_value for item in kind)
    if isinstance(kind, types.Dispatcher):
        return kind.dispatcher
    if isinstance(kind, StaticType):
        return kind.value
    return getattr(kind, "literal_value", None)


def _recipe(function: Any, given: dict[str, Any]) -> _Recipe:
    """The recipe of a call whose arguments have these Numba types."""
    literals = tuple((name, _literal(kind)) for name, kind in given.items() if _is_literal(kind))
    others = {name: kind for name, kind in given.items() if not _is_literal(kind)}
    for name, kind in others.items():
        kept = (
            types.Number | types.Boolean | types.Array | types.List | types.BaseTuple | RecordType
        )
        if not isinstance(kind, kept):
            raise TypingError(
                f"{function.__name__}: {name} must be a literal, not {described(kind)}"
            )
    is_per_process = any(callable(value) for _, value in literals)
    return _Recipe(
        target=USER_KEYS.get(function, function),
        literals=literals,
        names=tuple(others),
        kinds=tuple(_kept_type(types.unliteral(kind)) for kind in others.values()),
        process=_THIS_PROCESS if is_per_process else "",
    )


def generate(
    function: Any, names: Sequence[str], context: Any, builder: Any, signature: Any, args: Any
) -> Any:
    """Generate a call that `signature_of` has typed."""
    kind_of = dict(zip(names, signature.args, strict=True))
    value_of = dict(zip(names, args, strict=True))
    recipe = _recipe(function, {name: kind for name, kind in kind_of.items() if kind != _LEFT_OUT})
    plan = _plan(recipe)
    if isinstance(recipe.target, str) or recipe.process:
        on_load(builder.module, _Unchanged(recipe, plan.fingerprint))
    values = [_kept(context, builder, kind_of[name], value_of[name]) for name in recipe.names]
    arguments_type = types.Tuple(recipe.kinds)
    arguments = context.make_tuple(builder, arguments_type, values)
    code = ParameterCode(context, builder, recipe.kinds, values)

    def origin() -> Any:
        layout = ("recipe", numba.typeof(Static(recipe))), ("arguments", arguments_type)
        kind = RecordType(_Construction._class_key, layout)
        context.nrt.incref(builder, arguments_type, arguments)
        construction = allocate(context, builder, kind, [context.get_dummy_value(), arguments])
        return generate_hidden(context, builder, kind, construction)

    is_sound = cgutils.true_bit if plan.values is not None else cgutils.false_bit
    for condition, outcome in zip(plan.checks.conditions, plan.checks.outcomes, strict=False):
        holds = code.condition(condition)
        is_sound = builder.and_(is_sound, holds if outcome else builder.not_(holds))

    result = cgutils.alloca_once(builder, context.get_value_type(plan.result_type))
    with builder.if_else(is_sound, likely=True) as (if_sound, otherwise):
        with if_sound:
            if plan.values is not None:
                builder.store(_new_record(code, plan.result_type, plan.values, origin), result)
        with otherwise:
            request = numba.typeof(Static((recipe, plan.result_type, plan.needed)))
            callee = LateCallee(
                f"{__name__}._in_python", (request, arguments_type), plan.result_type
            )
            late_args = context.get_dummy_value(), arguments
            builder.store(generate_late_call(context, builder, callee, late_args), result)
    context.nrt.decref(builder, arguments_type, arguments)
    return builder.load(result)


def signature_of(function: Any, names: Sequence[str], given: dict[str, Any]) -> Any:
    """Type a call of a constructor or an operator, whose parameters have these names."""
    kinds = [given.get(name, _LEFT_OUT) for name in names]
    result_type = _plan(_recipe(function, given)).result_type
    return result_type(*kinds).replace(pysig=optional_parameters(names))


def constructor_signature(cls: type, args: Any, kws: Any) -> Any:
    """Type a call of a class."""
    names = list(inspect.signature(cls).parameters)
    return signature_of(cls, names, bound_arguments(cls, args, kws))
