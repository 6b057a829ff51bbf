"""The package's one parallel loop, and its division into slices between which Ctrl-C works.

Workers are serial functions that draw task numbers from a shared queue. That balances uneven
tasks, lets a worker reuse its buffers, and means Numba's slow parallel pass runs only once.
Tasks never depend on the thread that takes them, so neither do results.

`pool` has the threads. A program whose work is all too small for them never loads it.
"""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model

from nbkernels._compile.cache import SharedInteger
from nbkernels._compile.decorators import inner, jitable, njit, overload
from nbkernels._compile.faults import Fault
from nbkernels._compile.pointers import INT
from nbkernels._compile.static import Static

# Set while one caller has the threads. A second caller then works alone.
POOL_BUSY = SharedInteger("nbkernels_pool_busy", 0)
_POOL_SIZE = SharedInteger("nbkernels_pool_size", numba.config.NUMBA_NUM_THREADS)
_read_pool_size = _POOL_SIZE.reader()
USES_HELPERS = SharedInteger("nbkernels_uses_helpers", 0)

Queue = Iterable[int]
# A queue is the address of three integers: the next task, the end of the tasks, the least fault.
_NEXT, _STOP, _FAULT = range(3)
_NO_FAULT = 2**62  # Above every fault, so that an atomic minimum can record them.

# How long a slice should take. Shorter ones answer Ctrl-C sooner, but at the end of each one the
# threads wait for the slowest.
_SLICE_SECONDS = 0.2
_MOST_GROWTH = 4  # From one slice to the next, since a very short time predicts little.


def pool_size() -> int:
    """The most threads there can be. `numba.get_num_threads` would stop a caller being cached."""
    return _POOL_SIZE.cell.value


overload(pool_size)(lambda: lambda: _read_pool_size())


def thread_count(parallel: bool) -> int:
    """How many threads Python code should start: as many as the user lets Numba have, or one."""
    return int(numba.get_num_threads()) if parallel else 1


def running_layer() -> str | None:
    """The name of Numba's threading layer, or None if its pool has not started."""
    try:
        return numba.threading_layer()
    except ValueError:
        return None


POOL_MAY_BE_INHERITED = running_layer() == "omp"


def _after_fork() -> None:
    """Set up a forked child, which has none of its parent's threads."""
    if running_layer() == "omp":
        POOL_BUSY.cell.value = 1  # For good, so that every loop runs in its caller's thread.
        return
    POOL_BUSY.cell.value = 0
    if USES_HELPERS.cell.value:
        from nbkernels._compile.helper_threads import start_helpers  # The parent has loaded it.

        start_helpers()


if hasattr(os, "register_at_fork"):
    # Starting the helpers may compile. The handler in `internals`, which was registered before
    # this one, has released the compiler's lock by then.
    os.register_at_fork(after_in_child=_after_fork)


def worker(function: Callable[..., int]) -> Any:
    """Mark `function(queue, ...)` for `parallel_for` to run on each thread.

    It loops over the queue to get its tasks, and returns a fault, or 0.
    """
    return Static(function, identity=(function.__module__, function.__name__))


def _slot(builder: Any, queue: Any, index: int) -> Any:
    """Generate a pointer to one of a queue's three integers."""
    return builder.gep(builder.inttoptr(queue, INT.as_pointer()), [INT(index)])


def _is_task(builder: Any, queue: Any, number: Any) -> Any:
    """Generate a test of whether a number lies before the end of the queue's tasks."""
    stop = builder.load(_slot(builder, queue, _STOP))
    return builder.icmp_signed("<", number, stop)


class _QueueType(types.SimpleIteratorType):
    """Iterating over a queue gives the numbers of tasks that no other thread has."""


_QUEUE = _QueueType("TaskQueue", types.int64)
register_model(_QueueType)(lambda manager, kind: models.PrimitiveModel(manager, kind, INT))


@lower_builtin("iternext", _QueueType)
def _next_task(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Draw a number. A step of an iterator is a pair: the item, and whether there was one."""
    (queue,) = args
    task = builder.atomic_rmw("add", _slot(builder, queue, _NEXT), INT(1), "monotonic")
    return cgutils.make_anonymous_struct(builder, [task, _is_task(builder, queue, task)])


def _define_entry(context: Any, module: Any, compiled: Any, job_type: Any) -> Any:
    """Generate a C function `(queue, job)` that runs a worker if tasks remain, and notes its fault.

    `job` is the address of a tuple of the worker's other arguments.
    """
    entry = ir.Function(module, ir.FunctionType(INT, [INT, INT]), module.get_unique_name("entry"))
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    queue, job = entry.args
    next_task = builder.load_atomic(_slot(builder, queue, _NEXT), "monotonic", align=8)
    with builder.if_then(_is_task(builder, queue, next_task)):
        job_pointer = builder.inttoptr(job, context.get_value_type(job_type).as_pointer())
        args = [queue, *cgutils.unpack_tuple(builder, builder.load(job_pointer))]
        status, fault = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, args
        )
        fault = context.cast(builder, fault, compiled.signature.return_type, types.int64)
        # Workers return their faults, so an exception is taken for a failed allocation.
        fault = builder.select(status.is_error, INT(int(Fault.MEMORY)), fault)
        with builder.if_then(builder.icmp_signed("!=", fault, INT(0))):
            builder.atomic_rmw("min", _slot(builder, queue, _FAULT), fault, "monotonic")
    builder.ret(INT(0))
    return entry


def _address_on_stack(builder: Any, value: Any) -> Any:
    """Generate a copy of a value on the stack, and return its address."""
    return builder.ptrtoint(cgutils.alloca_once_value(builder, value), INT)


@intrinsic
def parallel_for(
    typing: Any, function: Any, start: Any, stop: Any, arguments: Any, parallel: Any
) -> Any:
    """Have the worker `function(queue, *arguments)` do the tasks in `range(start, stop)`.

    Returns the least fault that any thread returned, or 0. For compiled code only.
    """
    from nbkernels._compile import pool  # It imports this module.

    job_type = types.Tuple([types.unliteral(argument) for argument in arguments])
    compiled = inner(function.value).compile((_QUEUE, *job_type))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, first, last, job_value, is_parallel = args
        context.add_linking_libs([compiled.library])
        function = _define_entry(context, builder.module, compiled, job_type)
        entry = builder.ptrtoint(function, INT)
        slots = cgutils.pack_array(builder, [first, last, INT(_NO_FAULT)])
        queue = _address_on_stack(builder, slots)
        job = _address_on_stack(builder, job_value)
        n_tasks = builder.sub(last, first)
        has_many_tasks = builder.icmp_signed(">", n_tasks, INT(1))
        with builder.if_else(builder.and_(is_parallel, has_many_tasks)) as (on_threads, alone):
            with on_threads:
                pool.generate_run(context, builder, [entry, queue, job, n_tasks])
            with alone:
                builder.call(function, [queue, job])
        fault = builder.load(_slot(builder, queue, _FAULT))
        succeeded = builder.icmp_signed("==", fault, INT(_NO_FAULT))
        return builder.select(succeeded, INT(0), fault)

    return types.int64(function, types.int64, types.int64, job_type, types.boolean), codegen


@njit
def run_tasks(function: Any, start: int, stop: int, arguments: Any, parallel: bool) -> int:
    """`parallel_for`, in a form that Python can call too."""
    return parallel_for(function, start, stop, arguments, parallel)


def slices(count: int, guess: int) -> Iterator[tuple[int, int]]:
    """Ranges `(start, stop)` that cover `count` tasks, each taking the caller about 0.2 seconds.

    `guess` is the length of the first. The lengths of the others follow the clock, so a result must
    not depend on them. Compiled code cannot answer Ctrl-C, and gets a single range.
    """
    start = 0
    length = guess
    while start < count:
        length = max(length, numba.config.NUMBA_NUM_THREADS)
        started = time.perf_counter()
        yield start, min(start + length, count)
        seconds = max(time.perf_counter() - started, _SLICE_SECONDS / _MOST_GROWTH)
        start += length
        length = int(length * _SLICE_SECONDS / seconds)


def _single_slice(count: int, guess: int) -> tuple[tuple[int, int]]:
    return ((0, count),)


overload(slices)(lambda *_: _single_slice)


@jitable
def run_in_slices(tasks: Any, count: int, guess: int, job: Any, parallel: bool) -> int:
    """Have the worker `tasks(queue, *job)` do `count` tasks, a slice at a time.

    `guess` is the length of the first slice. Returns a fault as soon as there is one, or 0.
    """
    for start, stop in slices(count, guess):
        fault = run_tasks(tasks, start, stop, job, parallel)
        if fault:
            return fault
    return 0


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Hold the calling thread to serial work, as a task must where one runs on each core."""
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(threads)


# BLAS's threads


class _OneThread:
    """Holds BLAS to one thread for as long as any caller is within. The limit is process-wide."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limits: Any = None

    @functools.cached_property
    def _controller(self) -> Any:
        from threadpoolctl import ThreadpoolController  # It takes milliseconds to make.

        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._limits = self._controller.limit(limits=1, user_api="blas")
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                self._limits.restore_original_limits()


_ONE_THREAD = _OneThread()
_ANY_THREADS = contextlib.nullcontext()


def blas_threads(parallel: bool) -> contextlib.AbstractContextManager[None]:
    """Return a context in which BLAS works on the caller's thread alone, unless `parallel`."""
    return _ANY_THREADS if parallel else _ONE_THREAD
