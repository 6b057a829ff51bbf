"""How much memory there is, a container's limit included, and refusal of work that exceeds it."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nbkernels._compile.faults import TooLargeError
from nbkernels._compile.options import compiled_as, jitable
from nbkernels._compile.pointers import SharedInteger
from nbkernels._inputs.parameters import positive

_ROOT = Path("/")
_ALWAYS_FITS = 1 << 26  # Asking the system costs more than a request this small risks.
_UNLIMITED = 1 << 62
_LARGEST_HINT = 31 << 20  # glibc learns nothing from a block of 32 MiB or more.
# Where each version of control groups keeps its limit, its usage, and the usage it can reclaim.
_VERSION_2 = "sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"
_VERSION_1 = (
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_inactive_file",
)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _entry(text: str, key: str) -> int | None:
    lines = (line.split() for line in text.splitlines())
    return next((int(words[1]) for words in lines if words[:1] == [key]), None)


def _containers() -> Iterator[tuple[int, int]]:
    """The limit and the usage of each control group that holds this process."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, reclaimable = _VERSION_1 if controllers else _VERSION_2
        leaf = Path(group.lstrip("/"))
        for folder in (_ROOT / mount / part for part in (leaf, *leaf.parents)):
            with contextlib.suppress(ValueError):  # No file, or "max".
                if (limit := int(_read(folder / limit_file))) < _UNLIMITED:
                    usage = int(_read(folder / usage_file) or 0)
                    yield limit, usage - (_entry(_read(folder / "memory.stat"), reclaimable) or 0)


def _physical() -> int:
    if sys.platform == "win32":
        kilobytes = ctypes.c_uint64()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value * 1024 or 1 << 33
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _limit() -> int:
    return min([_physical(), *(limit for limit, _ in _containers())])


_LIMIT = SharedInteger("nbkernels_memory_limit", _limit())
_read_limit = _LIMIT.reader()


def memory_limit() -> int:
    """The bytes that this process may ever have. Plans follow this, so that they are repeatable."""
    return _LIMIT.cell.value


def free_memory() -> int:
    """The bytes that this process can have now. Compiled code knows only the limit."""
    kilobytes = _entry(_read(_ROOT / "proc/meminfo"), "MemAvailable:")
    system = memory_limit() if kilobytes is None else kilobytes * 1024
    return min([memory_limit(), system, *(limit - usage for limit, usage in _containers())])


def _compiled_limit() -> Any:
    return lambda: _read_limit()


compiled_as(memory_limit)(_compiled_limit)
compiled_as(free_memory)(_compiled_limit)


@jitable
def require_memory(size: float, what: str, advice: str) -> None:
    """Refuse, before any work is done, to allocate `size` bytes that are not there."""
    if size > _ALWAYS_FITS:
        free = free_memory()
        if size > free:
            template = "{} needs {:.3g} GB of memory, and {:.3g} GB is available. {}"
            raise TooLargeError(template, what, size / 1e9, free / 1e9, advice)


@jitable
def budget_bytes(memory_budget: float | None) -> float:
    """The user's budget, or half of what this process may have."""
    if memory_budget is None:
        return min(memory_limit() / 2, 0.9 * free_memory())
    return positive(memory_budget, "memory_budget")


@jitable
def require_budget(size: float, budget: float, what: str) -> None:
    """Refuse work that needs more bytes than the budget."""
    if size > budget:
        template = "{} needs {:.3g} GB, and memory_budget is {:.3g} GB."
        raise TooLargeError(template, what, size / 1e9, budget / 1e9)


@jitable
def expect_temporaries(size: int) -> None:
    """Have the allocator keep about this many freed bytes, for a loop that will ask for them again.

    glibc keeps twice the largest block yet freed and returns the rest to the system, which then
    zeroes each page anew. One block, never touched, raises that mark.
    """
    np.empty(min(size // 2, _LARGEST_HINT), np.uint8)
