"""Errors that compiled code can raise, and the codes by which generated code reports them."""

import sys
import warnings
from enum import IntEnum
from typing import Any

from nbkernels._compile.lost_errors import NeverLostError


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


# A fault and the row that caused it travel together as `row * FAULT_KINDS + fault`.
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


class InputError(NeverLostError, ValueError):
    """Bad input. The message is formatted here because compiled code formats no numbers."""

    def __init__(self, template: str, *values: object) -> None:
        super().__init__(template.format(*values) if values else template)


class IndefiniteError(InputError):
    """The named matrix is not positive semi-definite. `detail` is formatted with the values."""

    def __init__(self, name: str, detail: str = "", *values: object) -> None:
        super().__init__(f"{name} is not positive semi-definite{detail.format(*values)}")

    def __reduce__(self) -> tuple[type[InputError], tuple[object, ...]]:
        return InputError, self.args


class TooLargeError(NeverLostError, MemoryError):
    """Work that cannot fit in memory, formatted as `InputError` is."""

    def __init__(self, template: str, *values: object) -> None:
        super().__init__(template.format(*values) if values else template)


class KernelInputError(NeverLostError, ValueError):
    """A `Fault` in words: the kernel cannot be evaluated on the argument `name`."""

    def __init__(self, name: str, fault: int, has_row: bool) -> None:
        super().__init__(name, fault, has_row)

    def __str__(self) -> str:
        name, fault, has_row = self.args
        row, kind = divmod(fault, FAULT_KINDS)
        place = f"{name}, row {row}" if has_row else name
        return f"{place}: {_CAUSES[Fault(kind)]}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however many of the package's frames lie below it."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("nbkernels."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
