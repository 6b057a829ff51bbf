"""Short errors, in a user's terms, for a wrong call in compiled code.

Numba would list every candidate at every level of the call, over several pages. The package gives
an argument's name one meaning throughout, so the name says what kind of value is wanted.
"""

import difflib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numba import types

from nbkernels._compile.faults import TypingError


def _is_number(kind: Any) -> bool:
    return isinstance(kind, types.Integer | types.Float | types.Boolean)


def _is_array(kind: Any) -> bool:
    return isinstance(kind, types.Array) and _is_number(kind.dtype)


def _is_point(kind: Any) -> bool:
    return _is_array(kind) and kind.ndim == 1


def _is_text(kind: Any) -> bool:
    return isinstance(kind, types.UnicodeType | types.StringLiteral)


def _is_one_of(*class_names: str) -> Callable[[Any], bool]:
    """Make a test for a record's type. The classes lie above this layer, so they go by name."""
    return lambda kind: bool(set(class_names) & set(getattr(kind, "class_names", ())))


def _is_matrix(kind: Any) -> bool:
    if _is_array(kind):
        return bool(kind.ndim == 2)
    return _is_one_of("DenseRows", "SparseRows", "FeatureRows", "Operator")(kind)


def _is_loss(kind: Any) -> bool:
    return "dual_step" in getattr(kind, "member_names", ())  # A user's loss has no class of ours.


# By an argument's name or else its annotation: a test of its type, and what the test asks for.
_MATRIX = _is_matrix, "a matrix of real numbers, with a row for each point"
_ARRAY = _is_array, "an array of real numbers"
_BY_NAME = {
    **dict.fromkeys(("X", "Y", "queries", "candidates"), _MATRIX),
    **dict.fromkeys(("v", "b", "x0", "sample_weight"), _ARRAY),
    **dict.fromkeys(("x", "z"), (_is_point, "a vector of real numbers")),
    "operator": (
        lambda kind: _is_matrix(kind) or isinstance(kind, types.Dispatcher),
        "a matrix, an Operator or an @njit function",
    ),
    "kernel": (_is_one_of("Kernel", "Precomputed"), "a kernel, such as RBF(gamma)"),
    "features": (_is_one_of("FeatureMap"), "a feature map, as from fit_kitchen_sinks"),
}
_BY_ANNOTATION = {
    **dict.fromkeys(("float", "int", "bool", "bool | int"), (_is_number, "a number")),
    "str": (_is_text, "a string"),
    "Any": _ARRAY,
    "Point": _BY_NAME["x"],
    "Loss": (_is_loss, "a loss, such as Hinge()"),
    "Loss | str": (lambda kind: _is_loss(kind) or _is_text(kind), "a loss, or the name of one"),
}


def _annotation(parameter: inspect.Parameter) -> str:
    """A parameter's annotation as its source spells it, without any `| None`."""
    annotation = parameter.annotation
    if not isinstance(annotation, str):
        annotation = getattr(annotation, "__name__", str(annotation))
    return str(annotation).removesuffix(" | None")


def _expectation(parameter: inspect.Parameter) -> tuple[Callable[[Any], bool], str] | None:
    annotation = _annotation(parameter)
    if annotation == "Any" and parameter.name != "y":  # Only for y does it always mean an array.
        annotation = ""
    return _BY_NAME.get(parameter.name) or _BY_ANNOTATION.get(annotation)


def described(kind: Any) -> str:
    """A Numba type, in a few plain words."""
    if isinstance(kind, types.Array):
        return f"a {kind.ndim}-dimensional array of {kind.dtype}"
    if _is_text(kind):
        return "a string"
    if _is_number(kind):
        return "a number"
    if isinstance(kind, types.NoneType):
        return "None"
    if hasattr(kind, "class_names"):
        return f"a {kind.class_names[0]}"
    if isinstance(kind, types.Callable):
        return "a function or a class"
    return str(kind)


def bound_arguments(function: Any, args: Sequence[Any], kws: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a call gives, by name. A wrong, missing or repeated name is refused.

    Compiled code may give any argument by position.
    """
    call = f"{function.__name__}()"
    parameters = inspect.signature(function).parameters
    if len(args) > len(parameters):
        raise TypingError(f"{call} takes at most {len(parameters)} arguments, not {len(args)}")
    given = dict(zip(parameters, args, strict=False))
    for name, kind in kws.items():
        if name not in parameters:
            similar = difflib.get_close_matches(name, parameters, n=1, cutoff=0.5)
            hint = f". Did you mean {similar[0]!r}?" if similar else ""
            raise TypingError(f"{call} has no argument {name!r}{hint}")
        if name in given:
            raise TypingError(f"{call} was given {name!r} twice")
        given[name] = kind
    for name, parameter in parameters.items():
        if name not in given and parameter.default is parameter.empty:
            raise TypingError(f"{call} needs the argument {name!r}")
    return given


def check_types(function: Any, given: dict[str, Any]) -> None:
    """Refuse the first of a call's arguments whose Numba type does not suit its parameter."""
    parameters = inspect.signature(function).parameters
    for name, kind in given.items():
        if isinstance(kind, types.Optional):
            kind = kind.type
        expectation = _expectation(parameters[name])
        is_left_out = isinstance(kind, types.NoneType) and (
            parameters[name].default is None or (name == "y" and "gradients" in given)
        )
        if expectation is None or is_left_out or isinstance(kind, types.Omitted):
            continue
        suits, wanted = expectation
        if not suits(kind):
            message = f"{name} must be {wanted}, not {described(kind)}"
            raise TypingError(f"{function.__name__}(): {message}")


def explain(function: Any, args: Sequence[Any], kws: dict[str, Any], error: Exception) -> None:
    """Raise a plain error for a call that has failed to compile, if its cause can be told."""
    latest = TypingError.latest
    parameters = inspect.signature(function).parameters.values()
    is_variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    is_public = not function.__name__.startswith(("_", "<"))
    try:
        if is_public and not is_variadic:
            check_types(function, bound_arguments(function, args, kws))
        if latest is not None and latest in str(error):
            raise TypingError(latest)
    except TypingError as plain:
        raise plain from None
