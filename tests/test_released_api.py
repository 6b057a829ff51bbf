"""A program that follows a released manual keeps working.

`released_api.json` has each name, import path, member and signature in the manual of 0.1.0.
A release may add to them: a member anywhere, and a parameter that has a default and displaces none.
"""

import dataclasses
import importlib
import inspect
import json
from pathlib import Path

import pytest

RELEASED = json.loads(Path(__file__).with_name("released_api.json").read_text())


def found_at(path):
    module, name = path.split(":")
    thing = importlib.import_module(module)
    for part in name.split("."):
        thing = getattr(thing, part)
    return thing


def parameters_of(function):
    """Each public parameter as it is written, such as "lam=0.0"; "*" precedes the keyword-only."""
    written = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "self" or parameter.name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in written:
            written.append("*")
        written.append(str(parameter.replace(annotation=parameter.empty)))
    return written


def positional(parameters):
    return parameters[: parameters.index("*")] if "*" in parameters else parameters


def members_of(cls):
    """Its public fields and attributes. A named tuple's fields come first, in their order."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = [*getattr(cls, "_fields", ()), *(field.name for field in fields), *dir(cls)]
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


@pytest.mark.parametrize("path", RELEASED["signatures"])
def test_every_released_call_still_binds(path):
    released = RELEASED["signatures"][path].split("; ") if RELEASED["signatures"][path] else []
    current = parameters_of(found_at(path))
    assert positional(current)[: len(positional(released))] == positional(released)
    assert set(released) - {"*"} <= set(current)
    assert all("=" in added or added.startswith("*") for added in set(current) - set(released))


@pytest.mark.parametrize("path", RELEASED["members"])
def test_every_released_member_is_still_there(path):
    cls = found_at(path)
    released = RELEASED["members"][path].split()
    assert set(released) <= set(members_of(cls))
    if issubclass(cls, tuple):  # Users unpack these.
        assert list(cls._fields) == released
