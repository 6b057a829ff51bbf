"""Errors that compiled code can raise, and the codes by which generated code reports them.

An exception in a `prange` iteration ends that thread's share of the loop. Numba then builds the
exception and may drop it, and the loop seems to have succeeded. The errors here notice when they
are built in such a loop, and are raised in the main thread once it has ended.
"""

import ctypes
import functools
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from enum import IntEnum
from types import CodeType, FrameType
from typing import Any, ClassVar, Self

from llvmlite import ir
from numba.core import cgutils, errors

from nbkernels._compile.cache import SharedInteger
from nbkernels._compile.internals.deferred import is_compiling_ours


class Fault(IntEnum):
    """What a generated routine or a worker thread returns in place of raising."""

    NONE = 0
    WIDTHS = 1
    COLUMN = 2
    NEGATIVE = 3
    MEMBER = 4
    RAISED = 5
    MEMORY = 6
    TOO_WIDE = 7


# A fault and the row that caused it are returned as one integer, `row * FAULT_KINDS + fault`.
FAULT_KINDS = 8

_CAUSES = {
    Fault.WIDTHS: "the kernel expects another number of columns (check its length scales, "
    "table or feature function)",
    Fault.COLUMN: "the kernel selects a column that is not there",
    Fault.NEGATIVE: "a value is negative, and the kernel is defined for non-negative data only",
    Fault.MEMBER: "the value is not a whole number that indexes the kernel's table",
    Fault.RAISED: "the kernel's own code raised an exception or indexed out of bounds",
    Fault.MEMORY: "memory ran out",
    Fault.TOO_WIDE: "a Wendland kernel sees more columns than it is positive definite for: raise "
    "its dimension",
}


_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
# A pending call is a C function of one object, which returns -1 to raise. This one calls __bool__.
_TRUTH_TEST = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)
# Each attempt to raise slows the main thread, so they stop if its call never seems to return.
_MOST_ATTEMPTS = 100_000


_CALLBACKS: set[CodeType] = set()


def callback(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function by which compiled code enters Python, perhaps in the middle of a `prange`."""
    _CALLBACKS.add(function.__code__)
    return function


def _outside_callbacks(frame: FrameType | None) -> FrameType | None:
    """This frame; or, if compiled code has called back into Python, the frame that called that."""
    outside = frame
    while frame is not None:
        if frame.f_code in _CALLBACKS:
            outside = frame.f_back
        frame = frame.f_back
    return outside


class _LostErrors:
    """Holds lost errors until the main thread is back from its current call, and raises one."""

    def __init__(self) -> None:
        self._errors: list[tuple[int, BaseException]] = []  # Each with its thread's identifier.
        self._frame: FrameType | None = None  # Where the main thread made that call,
        self._line: int | None = None  # and on which line.
        self._attempts = 0
        self._is_pending = False

    def add(self, error: BaseException, caller: FrameType | None) -> None:
        """Have the main thread raise this error once its current call returns.

        `caller` is the frame that made that call, if the error is the main thread's own.
        """
        self._errors.append((threading.get_ident(), error))
        main_thread: Any = threading.main_thread().ident
        self._frame = _outside_callbacks(caller or sys._current_frames().get(main_thread))
        self._line = None if self._frame is None else self._frame.f_lineno
        self._attempts = 0
        if not self._is_pending:  # Python has room for only a few pending calls.
            self._is_pending = self._queue_pending_call == 0

    def withdraw(self) -> None:
        """Forget this thread's error, which has been dealt with. Python may have made it twice."""
        for entry in list(self._errors):
            thread, error = entry
            if thread == threading.get_ident() and isinstance(error, Exception):  # Not a Ctrl-C.
                self._errors.remove(entry)

    # Queues `__bool__` as a pending call, and gives 0 if that succeeds. It is a property so that
    # `__bool__` can use it without a call in its bytecode. After each call Python polls for pending
    # calls, and from 3.13 a poll within one makes it forget that another is waiting.
    _queue_pending_call = property(functools.partial(_add_pending_call, _TRUTH_TEST))

    def __bool__(self) -> bool:
        """The pending call. Python makes it in the main thread, between two of its instructions."""
        self._is_pending = False
        stack = list(traceback.walk_stack(sys._getframe(1))) if self._errors else []
        if not any(frame.f_code in _CALLBACKS for frame, _ in stack):
            self._attempts += 1
        call_site = self._frame, self._line
        if call_site in stack[1:] and self._attempts < _MOST_ATTEMPTS:
            # Numba is still boxing the result, and must not be interrupted. Try again later.
            self._is_pending = self._queue_pending_call == 0
            return False
        errors = [error for _, error in self._errors]
        is_from_other_thread = any(thread != threading.get_ident() for thread, _ in self._errors)
        self._errors = []
        self._frame = None
        if call_site in stack[:1]:
            raise errors[0]
        # The main thread is elsewhere. Either its call has ended in an exception already, or
        # another thread ran the loop, and Python has no safe way to raise an exception there.
        if is_from_other_thread and threading.active_count() > 1 and sys.exception() is None:
            warnings.warn(f"A prange loop was cut short: {errors[0]}", RuntimeWarning, stacklevel=1)
        return False


LOST_ERRORS = _LostErrors()

# It is 1 if our code has just passed an error to a user's function that does not hold the GIL, as
# the body of a `prange` loop does not.
_LEFT_WITHOUT_GIL = SharedInteger("nbkernels_left_without_gil", 0)


def holds_gil(builder: Any) -> Any:
    """Generate a test of whether the running thread holds the GIL."""
    prototype = ir.FunctionType(cgutils.int32_t, [])
    check = cgutils.get_or_insert_function(builder.module, prototype, "PyGILState_Check")
    return cgutils.is_not_null(builder, builder.call(check, []))


def pass_on_error(context: Any, builder: Any, status: Any) -> None:
    """Generate the return of a call's exception, if its status has one, from the caller."""
    with cgutils.if_unlikely(builder, status.is_error):
        if not is_compiling_ours():
            lacks_gil = builder.zext(builder.not_(holds_gil(builder)), ir.IntType(64))
            builder.store(lacks_gil, _LEFT_WITHOUT_GIL.pointer(builder.module))
        context.call_conv.return_status_propagate(builder, status)


def _hold_if_at_risk(error: BaseException, caller: FrameType | None) -> None:
    """Hand a new error to `LOST_ERRORS`, if Numba may lose it. `caller` is the frame below it.

    A pool's thread has no such frame, and nobody reads its errors. If the main thread fails in its
    own share of a loop, Numba goes on to box the result, and that may clear the error.
    """
    is_main = threading.get_ident() == threading.main_thread().ident
    # The flag is stale if the user's compiled code has caught an error, and our Python makes one.
    is_ours = caller is not None and caller.f_globals.get("__name__", "").startswith("nbkernels.")
    if caller is None or (is_main and _LEFT_WITHOUT_GIL.cell.value and not is_ours):
        LOST_ERRORS.add(error, caller)
    _LEFT_WITHOUT_GIL.cell.value = 0


class _NeverLostError(Exception):
    """Base of the errors that compiled code raises."""

    def __new__(cls, *args: Any) -> Self:
        error = Exception.__new__(cls, *args)
        _hold_if_at_risk(error, sys._getframe().f_back)
        return error


class RelayedError(Exception):
    """What compiled code raises to pass on an exception that Python has met on its behalf.

    Numba can raise only a class that it knew as it compiled. So that class raises the held error
    when Numba comes to make an instance of it, which it does on the same thread.
    """

    _held: ClassVar[dict[int, BaseException]] = {}  # By the thread's identifier.

    @classmethod
    def hold(cls, error: BaseException) -> None:
        """Keep the error, for this thread's compiled code to raise."""
        cls._held[threading.get_ident()] = error

    def __new__(cls, *args: Any) -> Self:
        error = cls._held.pop(threading.get_ident(), KeyboardInterrupt())
        _hold_if_at_risk(error, sys._getframe().f_back)
        raise error


class _FormattedError(_NeverLostError):
    """An error that formats its own message, because compiled code cannot format numbers."""

    def __init__(self, template: str, *values: object) -> None:
        super().__init__(template.format(*values) if values else template)


class InputError(_FormattedError, ValueError):
    """Bad input. It takes a message, or a template for `str.format` and then its values."""


class TooLargeError(_FormattedError, MemoryError):
    """Work that cannot fit in memory. It takes a message, or a template and then its values."""


class IndefiniteError(InputError):
    """The named matrix is not positive semi-definite. `detail` is formatted with the values."""

    def __init__(self, name: str, detail: str = "", *values: object) -> None:
        super().__init__(f"{name} is not positive semi-definite{detail.format(*values)}")

    def __reduce__(self) -> tuple[type[InputError], tuple[object, ...]]:
        return InputError, self.args  # This class would add its words to the message again.


class TypingError(errors.TypingError):
    """Refuses a call as it is compiled. The user sees this message, and not Numba's additions."""

    latest: ClassVar[str | None] = None  # Numba passes on only the text of an error, wrapped.

    def __init__(self, message: str) -> None:
        super().__init__(message, highlighting=False)
        TypingError.latest = message


class KernelInputError(_NeverLostError, ValueError):
    """The kernel cannot be evaluated on the argument `name`.

    `fault` is `row * FAULT_KINDS + kind`, and the message names that row if `has_row` is true.
    """

    def __init__(self, name: str, fault: int, has_row: bool) -> None:
        super().__init__(name, fault, has_row)

    def __str__(self) -> str:
        name, fault, has_row = self.args
        row, kind = divmod(fault, FAULT_KINDS)
        place = f"{name}, row {row}" if has_row else name
        return f"{place}: {_CAUSES[Fault(kind)]}"


# Set by a caller that must not warn, or that warns in its own terms. `catch_warnings` would affect
# other threads too.
CALLER_WARNS = ContextVar("caller_warns", default=False)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however many of the package's frames lie below it."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("nbkernels."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
