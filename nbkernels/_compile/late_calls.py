"""Calls whose callee is compiled, or loaded from the disk cache, only when they are first reached.

Numba compiles every branch of a function, and most of a solver's code is in branches that one
program never takes. A late call goes through a table of addresses, which start as zero. At a zero,
the caller takes the GIL once, and Python fills that entry in. The price is that the callee's result
type must be declared, since nothing has been compiled from which to infer it.

One argument may be `Hidden`. The table then has an entry for each type of record that it may be,
and the callee receives the record itself, borrowed. So its result must not refer to that record.
"""

import ctypes
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from nbkernels._compile import hidden, linking
from nbkernels._compile.cache import digest, on_load
from nbkernels._compile.faults import RelayedError, callback, pass_on_error
from nbkernels._compile.internals import target_context
from nbkernels._compile.pointers import INT
from nbkernels._compile.record_layout import HIDDEN, PAYLOAD, RecordType, pinned

_RESOLVER_SYMBOL = "nbkernels_resolve"
_ANY_RECORD = RecordType("any", ())  # All records are passed alike.

# By its address: each table, and its callee.
_TABLES: dict[int, tuple[Any, "LateCallee"]] = {}


@dataclass(frozen=True)
class LateCallee:
    """A function in `linking.FUNCTIONS`, for given types of arguments and of result."""

    name: str
    argument_types: tuple[Any, ...]
    result_type: Any

    @property
    def symbol(self) -> str:
        """The name of its table."""
        return f"{self.name}.table.{digest([str(kind) for kind in self.argument_types])}"

    def table(self) -> Any:
        """Return its table of addresses, whose own address LLVM is given first."""
        return _table_of(self)

    def __call__(self) -> None:
        """Make its table. This is the action of its callers' cache stamp."""
        self.table()

    def address(self, kind_number: int) -> int:
        """Compile or load it, with any hidden argument of the type that has this number."""
        revealed = hidden.KINDS[kind_number]
        kinds = tuple(revealed if kind == HIDDEN else kind for kind in self.argument_types)
        address, result_type = linking.load(self.name, kinds)
        models = target_context.data_model_manager
        if models[result_type].get_return_type() != models[self.result_type].get_return_type():
            raise TypeError(f"{self.name} returns {result_type}, and not {self.result_type}")
        return address


@functools.cache
def _table_of(callee: LateCallee) -> Any:
    table = np.zeros(hidden.MOST_KINDS if HIDDEN in callee.argument_types else 1, np.int64)
    binding.add_symbol(callee.symbol, table.ctypes.data)
    binding.add_symbol(_RESOLVER_SYMBOL, ctypes.cast(_resolve, ctypes.c_void_p).value)
    _TABLES[table.ctypes.data] = table, callee
    return table


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
@callback
def _resolve(table_address: int, index: int) -> int:
    """Fill in an entry of a table, and return it; or hold an error, and return 0."""
    try:
        table, callee = _TABLES[table_address]
        table[index] = callee.address(index)
        return int(table[index])
    except BaseException as error:
        RelayedError.hold(error)
        return 0


def generate_late_call(context: Any, builder: Any, callee: LateCallee, args: Sequence[Any]) -> Any:
    """Generate a late call, and pass on any exception from it."""
    on_load(builder.module, callee)
    kinds = list(callee.argument_types)
    args = list(args)
    index = INT(0)
    if HIDDEN in kinds:  # The callee takes the record itself, borrowed.
        position = kinds.index(HIDDEN)
        index = hidden.kind_number(builder, args[position])
        args[position] = pinned(builder, builder.extract_value(args[position], PAYLOAD))
        kinds[position] = _ANY_RECORD

    module = builder.module
    table = module.globals.get(callee.symbol) or ir.GlobalVariable(module, INT, callee.symbol)
    entry = builder.load_atomic(builder.gep(table, [index]), "acquire", align=8)
    address = cgutils.alloca_once_value(builder, entry)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, entry)):
        prototype = ir.FunctionType(INT, [INT, INT])
        resolve = cgutils.get_or_insert_function(module, prototype, _RESOLVER_SYMBOL)
        builder.store(builder.call(resolve, [builder.ptrtoint(table, INT), index]), address)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(address))):
            context.call_conv.return_user_exc(builder, RelayedError)

    convention = context.call_conv
    prototype = convention.get_function_type(callee.result_type, kinds)
    function = builder.inttoptr(builder.load(address), prototype.as_pointer())
    status, result = convention.call_function(builder, function, callee.result_type, kinds, args)
    pass_on_error(context, builder, status)
    return result
