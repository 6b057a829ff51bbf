"""Errors that Numba would lose, raised in the main thread instead.

An exception in a `prange` iteration ends that thread's share of the loop. Unless the thread is the
caller's own, Numba then builds the exception and drops it, and the loop seems to have succeeded.
"""

import ctypes
import sys
import threading
import traceback
import warnings
from types import FrameType
from typing import Any, Self

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
# A pending call is a C function of one object, which returns -1 to raise. This one calls __bool__.
_TRUTH_TEST = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)
_MOST_ATTEMPTS = 100_000


class _Courier:
    """Holds lost errors until the main thread is back from its current call, and raises one."""

    def __init__(self) -> None:
        self._errors: list[tuple[int, BaseException]] = []  # Each with its thread.
        self._frame: FrameType | None = None  # Where the main thread made that call,
        self._line: int | None = None  # and on which line.
        self._attempts = 0
        self._is_pending = False

    def send(self, error: BaseException) -> None:
        self._errors.append((threading.get_ident(), error))
        self._frame = sys._current_frames().get(threading.main_thread().ident or 0)
        self._line = None if self._frame is None else self._frame.f_lineno
        self._attempts = 0
        self._schedule()

    def withdraw(self) -> None:
        """Forget this thread's latest error, which has been dealt with."""
        own = [entry for entry in self._errors if entry[0] == threading.get_ident()]
        if own:
            self._errors.remove(own[-1])

    def _schedule(self) -> None:
        if not self._is_pending:  # Python has room for only a few pending calls.
            self._is_pending = _add_pending_call(_TRUTH_TEST, self) == 0

    def __bool__(self) -> bool:
        """Python calls this in the main thread, between two of its instructions."""
        self._is_pending = False
        self._attempts += 1
        stack = list(traceback.walk_stack(sys._getframe(1))) if self._errors else []
        place = self._frame, self._line
        if place in stack[1:] and self._attempts < _MOST_ATTEMPTS:
            self._schedule()  # Numba is still boxing the result, and must not be interrupted.
            return False
        errors = [error for _, error in self._errors]
        self._errors = []
        self._frame = None
        if place in stack[:1]:  # On any other line, the call has ended in an exception already.
            raise errors[0]
        if errors and threading.active_count() > 1 and sys.exception() is None:
            # Or another thread ran the loop. Python has no safe way to raise an exception there.
            warnings.warn(f"A prange loop was cut short: {errors[0]}", RuntimeWarning, stacklevel=1)
        return False


COURIER = _Courier()


class NeverLostError(Exception):
    """Base of the errors that compiled code raises."""

    def __new__(cls, *args: Any) -> Self:
        error = Exception.__new__(cls, *args)
        if sys._getframe().f_back is None:  # No Python code is below: this is a pool's thread.
            COURIER.send(error)
        return error
