"""Running a worker on every thread.

The threads are Numba's, but for two cases in which `helper_threads` serve:

- The workqueue layer aborts the process if two callers use it at once, and we cannot see when a
  user's own parallel code does.
- GNU OpenMP kills a forked child that uses its parent's pool. If the pool was running before the
  package was imported, we cannot tell whether it is a parent's.
"""

from collections.abc import Sequence
from typing import Any

import numba
from numba import prange, types
from numba.extending import intrinsic

from nbkernels._compile.decorators import njit
from nbkernels._compile.helper_threads import run_with_helpers, start_helpers
from nbkernels._compile.internals import allowed_threads
from nbkernels._compile.late_calls import LateCallee, generate_late_call
from nbkernels._compile.pointers import call
from nbkernels._compile.threads import POOL_BUSY, POOL_MAY_BE_INHERITED, USES_HELPERS, running_layer


def _choose_threads() -> None:
    """Start the helpers, if they are needed. This runs as `_run_workers` is compiled or loaded."""
    numba.get_num_threads()  # Makes Numba choose its layer.
    needs_helpers = POOL_MAY_BE_INHERITED or running_layer() == "workqueue"
    if needs_helpers and not USES_HELPERS.cell.value:
        start_helpers()
        USES_HELPERS.cell.value = 1


_uses_helpers = USES_HELPERS.reader(_choose_threads)


@intrinsic
def _swap_pool_busy(_: Any, busy: Any) -> Any:
    """Set `POOL_BUSY` atomically, and return what it was."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("xchg", POOL_BUSY.pointer(builder.module), args[0], "acq_rel")

    return types.int64(types.int64), codegen


@njit(parallel=True)
def _run_workers(entry: int, queue: int, job: int, n_tasks: int) -> None:
    """Call `entry(queue, job)` on each thread, or on this one alone if the others are in use."""
    if _swap_pool_busy(1):
        call(entry, (queue, job))
        return
    if _uses_helpers():
        n_helpers = min(n_tasks, allowed_threads()) - 1
        run_with_helpers(entry, queue, job, n_helpers)
    else:
        for _ in prange(n_tasks):  # A thread's first call empties the queue; the rest return.
            call(entry, (queue, job))
    _swap_pool_busy(0)


def generate_run(context: Any, builder: Any, arguments: Sequence[Any]) -> None:
    """Generate a late call to `_run_workers`."""
    callee = LateCallee(f"{__name__}._run_workers", (types.int64,) * 4, types.none)
    generate_late_call(context, builder, callee, arguments)
