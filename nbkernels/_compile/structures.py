"""Structures whose fields compiled code can assign, and that Python holds by an opaque handle.

A `Record` is copied each time that it enters compiled code. One of these is shared. They are
Numba's own `StructRef`s.
"""

from typing import Any, TypeVar, dataclass_transform

from numba import types
from numba.experimental import structref

Class = TypeVar("Class", bound=type)


@structref.register
class MutableType(types.StructRef):
    """The Numba type of such a structure."""

    def preprocess_fields(self, fields: Any) -> Any:
        return tuple((name, types.unliteral(kind)) for name, kind in fields)


class Handle(structref.StructRefProxy):
    """What Python has of such a structure. It can only pass that to compiled code."""


structref.define_boxing(MutableType, Handle)


@dataclass_transform()
def mutable(cls: Class) -> Class:
    """Let compiled code make a structure with the fields that a class annotates, by calling it."""
    structref.define_constructor(cls, MutableType, list(cls.__annotations__))
    return cls
