"""Threads of our own, for where Numba's pool is not safe to use. `threads` says when that is.

Each helper sleeps on a lock, runs one job when that is released, and releases a second lock. The
locks are CPython's, which are portable and need no GIL.
"""

import ctypes
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nbkernels._compile.decorators import jitable
from nbkernels._compile.pointers import INT, call
from nbkernels._compile.simd.assembler import Code, Value, routine
from nbkernels._compile.static import addresses, request

# A helper's mailbox holds its two locks, and the call that it is to make.
_SLOTS = 5
_WAKE, _DONE, _ENTRY, _QUEUE, _JOB = range(_SLOTS)
_MAILBOXES = np.zeros((numba.config.NUMBA_NUM_THREADS - 1, _SLOTS), np.int64)
_MAILBOXES_SYMBOL = "nbkernels_mailboxes"
binding.add_symbol(_MAILBOXES_SYMBOL, _MAILBOXES.ctypes.data)

_FOREVER = 2**62  # More jobs than any process will run.
_WAIT = 1  # CPython's WAIT_LOCK: block until the lock is free.

# CPython's locks and threads, as Python calls them.
_POINTER = ctypes.c_void_p
_new_lock = ctypes.PYFUNCTYPE(_POINTER)(("PyThread_allocate_lock", ctypes.pythonapi))
_take_lock = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, _POINTER, _POINTER)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)

# The same locks, as compiled code calls them.
_acquire = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.int64, types.intc))
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.int64))

_holds_gil = types.ExternalFunction("PyGILState_Check", types.intc())
_release_gil = types.ExternalFunction("PyEval_SaveThread", types.int64())
_restore_gil = types.ExternalFunction("PyEval_RestoreThread", types.void(types.int64))


@routine
def _serve(code: Code, settings: None, mailbox: Value) -> None:
    """The loop that a helper runs: wait to be woken, make the call, and report that it is done."""
    slots = mailbox.pointer_to(INT)
    c_int = ir.IntType(32)
    with code.loop(0, _FOREVER):
        code.call("PyThread_acquire_lock", c_int, slots[_WAKE], Value(code, c_int(_WAIT)))
        code.call_routine(slots[_ENTRY], slots[_QUEUE], slots[_JOB])
        code.call("PyThread_release_lock", ir.VoidType(), slots[_DONE])


def start_helpers() -> None:
    """Start one thread fewer than Numba's most, since the caller works too."""
    (serve,) = addresses(request((_serve, None)))
    for mailbox in _MAILBOXES:
        for slot in _WAKE, _DONE:
            lock = _new_lock()
            _take_lock(lock, _WAIT)  # Releasing it is the signal, so it starts out held.
            mailbox[slot] = lock
        if _start_thread(serve, mailbox.ctypes.data) == -1:
            raise RuntimeError("a thread could not be started: lower NUMBA_NUM_THREADS")


@intrinsic
def _mailboxes(_: Any) -> Any:
    """A pointer to `_MAILBOXES`, found by name so that the caller can be cached."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.add_global_variable(builder.module, INT, _MAILBOXES_SYMBOL)

    return types.CPointer(types.int64)(), codegen


@jitable(hot=False, late_returns=None)
def run_with_helpers(entry: int, queue: int, job: int, helpers: int) -> None:
    """Call `entry(queue, job)` on this thread and on `helpers` others, and wait for them all.

    For compiled code only.
    """
    mailboxes = numba.carray(_mailboxes(), (helpers, _SLOTS))
    for k in range(helpers):
        mailboxes[k, _ENTRY] = entry
        mailboxes[k, _QUEUE] = queue
        mailboxes[k, _JOB] = job
        _release(mailboxes[k, _WAKE])
    # A helper that is the first to reach a late call takes the GIL, so this thread lets it go.
    state = _release_gil() if _holds_gil() else 0
    call(entry, (queue, job))
    for k in range(helpers):
        _acquire(mailboxes[k, _DONE], _WAIT)
    if state:
        _restore_gil(state)
