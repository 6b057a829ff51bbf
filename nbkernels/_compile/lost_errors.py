"""Errors that Numba would lose, raised in the main thread instead.

An exception in a `prange` iteration ends that thread's share of the loop. Unless the thread is the
caller's own, Numba then builds the exception and drops it, and the loop seems to have succeeded.
"""

import ctypes
import sys
import threading
import traceback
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
        self._errors: list[BaseException] = []
        self._frame: FrameType | None = None  # Where the main thread made that call,
        self._line: int | None = None  # and on which line.
        self._attempts = 0
        self._is_pending = False

    def send(self, error: BaseException) -> None:
        self._errors.append(error)
        self._frame = sys._current_frames().get(threading.main_thread().ident or 0)
        self._line = None if self._frame is None else self._frame.f_lineno
        self._attempts = 0
        self._schedule()

    def withdraw(self, error: BaseException) -> None:
        self._errors = [other for other in self._errors if other is not error]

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
        errors = self._errors
        self._errors = []
        self._frame = None
        if place in stack[:1]:  # On any other line, the call has ended in an exception already.
            raise errors[0]
        return False


COURIER = _Courier()


class NeverLostError(Exception):
    """Base of the errors that compiled code raises."""

    def __new__(cls, *args: Any) -> Self:
        error = Exception.__new__(cls, *args)
        if sys._getframe().f_back is None:  # No Python code is below: this is a pool's thread.
            COURIER.send(error)
        return error
