"""The package's one parallel loop.

Workers are serial functions that draw task numbers from a shared queue. That balances uneven
tasks, lets a worker reuse its buffers, and means Numba's slow parallel pass runs only once.
Tasks never depend on the thread that takes them, so neither do results.

The threads are Numba's, but for two cases in which `helper_threads` serve. The workqueue layer
aborts the process if two callers meet in it, and we cannot see a user's own parallel code. And GNU
OpenMP kills a forked child that uses its parent's pool, as one started before our import may be.
"""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import RefType, iternext_impl, lower_builtin
from numba.extending import intrinsic, models, register_model

from nbkernels._compile.cache import on_load
from nbkernels._compile.faults import Fault
from nbkernels._compile.helper_threads import run_with_helpers, start_helpers
from nbkernels._compile.options import compiled_as, inner, jit
from nbkernels._compile.pointers import INT, SharedInteger, call
from nbkernels._compile.static import Static

# Set while one caller has the threads. A second caller then works alone.
_POOL_BUSY = SharedInteger("nbkernels_pool_busy", 0)
_POOL_SIZE = SharedInteger("nbkernels_pool_size", numba.config.NUMBA_NUM_THREADS)
_read_pool_size = _POOL_SIZE.reader()
_USES_HELPERS = SharedInteger("nbkernels_uses_helpers", 0)
_uses_helpers = _USES_HELPERS.reader()
# What `numba.get_num_threads` reads. That function would stop a caller being cached.
_allowed_threads = types.ExternalFunction("get_num_threads", types.intp())
_NO_FAULT = 2**62

Queue = Iterable[int]
# A queue is the address of three integers.
_NEXT, _STOP, _FAULT = range(3)


def pool_size() -> int:
    """The most threads there can be. `numba.get_num_threads` would stop a caller being cached."""
    return _POOL_SIZE.cell.value


compiled_as(pool_size)(lambda: lambda: _read_pool_size())


def _running_layer() -> str | None:
    try:
        return numba.threading_layer()
    except ValueError:  # The pool has not started.
        return None


_MAY_BE_INHERITED = _running_layer() == "omp"


def choose_threads() -> None:
    """Start the helpers, if they are needed. This runs as a parallel loop is compiled or loaded."""
    numba.get_num_threads()  # Makes Numba choose its layer.
    if not _USES_HELPERS.cell.value and (_MAY_BE_INHERITED or _running_layer() == "workqueue"):
        start_helpers()
        _USES_HELPERS.cell.value = 1


def _after_fork() -> None:
    """A child has none of its parent's threads."""
    global_compiler_lock.release()
    _POOL_BUSY.cell.value = int(_running_layer() == "omp")
    if _USES_HELPERS.cell.value and not _POOL_BUSY.cell.value:
        start_helpers()


if hasattr(os, "register_at_fork"):
    # A fork waits for any compilation, or the child would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=_after_fork,
    )


def worker(function: Callable[..., int]) -> Any:
    """Mark `function(queue, ...)` as a worker. It returns a fault, or 0."""
    return Static(function, (function.__module__, function.__name__))


def _slot(builder: Any, queue: Any, index: int) -> Any:
    return builder.gep(builder.inttoptr(queue, INT.as_pointer()), [INT(index)])


class _QueueType(types.SimpleIteratorType):
    """Iterating over a queue gives the numbers of tasks that no other thread has."""


_QUEUE = _QueueType("TaskQueue", types.int64)
register_model(_QueueType)(lambda manager, kind: models.PrimitiveModel(manager, kind, INT))


@lower_builtin("iternext", _QueueType)
@iternext_impl(RefType.UNTRACKED)
def _next_task(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    task = builder.atomic_rmw("add", _slot(builder, args[0], _NEXT), INT(1), "monotonic")
    result.set_valid(builder.icmp_signed("<", task, builder.load(_slot(builder, args[0], _STOP))))
    result.yield_(task)


@intrinsic
def _set_pool_busy(_: Any, busy: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("xchg", _POOL_BUSY.pointer(builder.module), args[0], "acq_rel")

    return types.int64(types.int64), codegen


def _run_workers(entry: int, queue: int, job: int, tasks: int, parallel: bool) -> None:
    if parallel and tasks > 1 and not _set_pool_busy(1):
        if _uses_helpers():
            run_with_helpers(entry, queue, job, min(tasks, _allowed_threads()) - 1)
        else:
            for _ in prange(tasks):
                call(entry, (queue, job))
        _set_pool_busy(0)
    else:
        call(entry, (queue, job))


_run = jit(_run_workers, parallel=True)


def _define_entry(context: Any, module: Any, compiled: Any, arguments: Any) -> Any:
    """A C function `(queue, job)` that runs the worker if tasks remain, and notes its fault."""
    entry = ir.Function(module, ir.FunctionType(INT, [INT, INT]), module.get_unique_name("entry"))
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    queue, job = entry.args
    task = builder.load_atomic(_slot(builder, queue, _NEXT), "monotonic", 8)
    with builder.if_then(
        builder.icmp_signed("<", task, builder.load(_slot(builder, queue, _STOP)))
    ):
        packed = builder.load(builder.inttoptr(job, context.get_value_type(arguments).as_pointer()))
        values = [queue, *cgutils.unpack_tuple(builder, packed)]
        status, fault = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, values
        )
        fault = context.cast(builder, fault, compiled.signature.return_type, types.int64)
        fault = builder.select(status.is_error, INT(int(Fault.MEMORY)), fault)
        with builder.if_then(builder.icmp_signed("!=", fault, INT(0))):
            builder.atomic_rmw("min", _slot(builder, queue, _FAULT), fault, "monotonic")
    builder.ret(INT(0))
    return entry


@intrinsic
def spread(typing: Any, function: Any, start: Any, stop: Any, arguments: Any, parallel: Any) -> Any:
    """Have `function(queue, *arguments)` do tasks `start` to `stop`; return the least fault."""
    arguments = types.Tuple([types.unliteral(argument) for argument in arguments])
    compiled = inner(function.value).compile((_QUEUE, *arguments))
    run = typing.resolve_value_type(_run)
    run_signature = run.get_call_type(typing, (*[types.int64] * 4, types.boolean), {})

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, first, last, job, threaded = args
        context.add_linking_libs([compiled.library])
        on_load(context, choose_threads)
        entry = _define_entry(context, builder.module, compiled, arguments)
        slots = cgutils.pack_array(builder, [first, last, INT(_NO_FAULT)])
        places = entry, *(cgutils.alloca_once_value(builder, value) for value in (slots, job))
        entry, queue, job = (builder.ptrtoint(place, INT) for place in places)
        tasks = builder.sub(last, first)
        context.get_function(run, run_signature)(builder, [entry, queue, job, tasks, threaded])
        fault = builder.load(_slot(builder, queue, _FAULT))
        return builder.select(builder.icmp_signed("==", fault, INT(_NO_FAULT)), INT(0), fault)

    return types.int64(function, types.int64, types.int64, arguments, types.boolean), codegen
