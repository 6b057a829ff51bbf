"""How much memory there is, under cgroups and `ulimit`, and refusal of work that exceeds it."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.faults import TooLargeError
from nbkernels._compile.options import compiled_as, jitable
from nbkernels._compile.pointers import SharedInteger
from nbkernels._inputs.parameters import positive

if sys.platform == "linux":
    import resource

_ROOT = Path("/")
_ALWAYS_FITS = 1 << 26  # Asking the system costs more than a request this small risks.
_UNLIMITED = 1 << 62
_LARGEST_HINT = 31 << 20  # glibc learns nothing from a block of 32 MiB or more.
_RESERVE = 1 << 28  # Kept free for the compiler, BLAS's buffers and the threads' stacks.


class _Cgroups(NamedTuple):
    """Where a version of Linux's control groups keeps its figures. psutil does not read them."""

    mount: str
    limits: tuple[str, ...]
    usage: str
    page_cache: tuple[str, ...]  # Entries of memory.stat. It counts as used, but is given back.


_VERSION_2 = _Cgroups(
    "sys/fs/cgroup",
    ("memory.max", "memory.high"),
    "memory.current",
    ("inactive_file", "active_file"),
)
_VERSION_1 = _Cgroups(
    "sys/fs/cgroup/memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _containers() -> Iterator[tuple[int, int]]:
    """The limit and the usage of each control group that holds this process."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _VERSION_1 if controllers else _VERSION_2
        leaf = Path(group.lstrip("/"))
        for folder in (_ROOT / files.mount / part for part in (leaf, *leaf.parents)):
            texts = (_read(folder / name).strip() for name in files.limits)
            limit = min((int(text) for text in texts if text.isdigit()), default=_UNLIMITED)
            if limit < _UNLIMITED:
                entries = map(str.split, _read(folder / "memory.stat").splitlines())
                cached = sum(int(size) for name, size in entries if name in files.page_cache)
                yield limit, int(_read(folder / files.usage) or 0) - cached


def _room_under_ulimit() -> Iterator[int]:
    """The bytes that `ulimit -v` and `ulimit -d` still allow. Only Linux enforces them."""
    import psutil  # Here, since it would double the time to import the package.

    if sys.platform == "linux":
        for kind, used in (resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data"):
            limit = resource.getrlimit(kind)[0]
            if limit != resource.RLIM_INFINITY:
                yield limit - getattr(psutil.Process().memory_info(), used)


def _limit() -> int:
    import psutil

    limits = [limit for limit, _ in _containers()]
    return min([psutil.virtual_memory().total, *limits, *_room_under_ulimit()])


_LIMIT = SharedInteger("nbkernels_memory_limit", 0)


def memory_limit() -> int:
    """The bytes that this process may ever have. Plans follow this, so that they are repeatable."""
    if not _LIMIT.cell.value:
        _LIMIT.cell.value = _limit()
    return _LIMIT.cell.value


_read_limit = _LIMIT.reader(memory_limit)


def free_memory() -> int:
    """The bytes that this process can have now. Compiled code knows only the limit."""
    import psutil

    rooms = [limit - usage for limit, usage in _containers()]
    return max(min([psutil.virtual_memory().available, *rooms, *_room_under_ulimit()]), 0)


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
def _spare_memory() -> float:
    """What is free, less a reserve."""
    free = float(free_memory())
    return max(min(0.9 * free, free - _RESERVE), free / 4)


@jitable
def budget_bytes(memory_budget: float | None) -> float:
    """The user's budget, or half of what this process may have."""
    if memory_budget is None:
        return min(memory_limit() / 2, _spare_memory())
    return positive(memory_budget, "memory_budget")


@jitable
def cache_bytes(budget: float) -> float:
    """The budget for a cache, which is optional, and so must never outgrow the memory there is."""
    return min(budget, _spare_memory()) if budget > _ALWAYS_FITS else budget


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
