"""How much memory there is, under cgroups and `ulimit`, and refusal of work that exceeds it."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import SharedInteger, TooLargeError, jitable, overload
from nbkernels._inputs.parameters import check_positive

if sys.platform == "linux":
    import resource

_ROOT = Path("/")
_ALWAYS_FITS = 1 << 26  # Asking the system costs more than a request this small risks.
_UNLIMITED = 1 << 62  # Version 1 of the control groups spells "no limit" as a number above this.
_LARGEST_HINT = 31 << 20  # glibc learns nothing from a block of 32 MiB or more.
# Some of the free memory is kept for the compiler, BLAS's buffers and the threads' stacks.
_RESERVE = 1 << 28
_MOST_SPARE = 0.9  # Where much is free, the reserve grows with it: our estimates are not exact.
_LEAST_SPARE = 0.25  # Where little is free, the reserve must not take it all.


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
    """The file's text, which is empty if the file cannot be read."""
    try:
        return path.read_text()
    except OSError:
        return ""


def _group_limit(folder: Path, files: _Cgroups) -> int:
    """The lowest of one control group's limits. A file may be missing, or say "max"."""
    texts = [_read(folder / name).strip() for name in files.limits]
    return min((int(text) for text in texts if text.isdigit()), default=_UNLIMITED)


def _group_usage(folder: Path, files: _Cgroups) -> int:
    """The bytes that one control group uses and cannot give back."""
    text = _read(folder / files.usage)
    usage = int(text) if text else 0
    for line in _read(folder / "memory.stat").splitlines():
        name, size = line.split()
        if name in files.page_cache:
            usage -= int(size)
    return usage


def _control_groups() -> Iterator[tuple[int, int]]:
    """The limit and the usage of each control group that holds this process and has a limit."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            files = _VERSION_2
        elif "memory" in controllers.split(","):
            files = _VERSION_1
        else:
            continue
        innermost = Path(group.lstrip("/"))
        for path in innermost, *innermost.parents:  # A group is bound by those around it too.
            folder = _ROOT / files.mount / path
            limit = _group_limit(folder, files)
            if limit < _UNLIMITED:
                yield limit, _group_usage(folder, files)


def _room_under_ulimit() -> Iterator[int]:
    """The bytes that `ulimit -v` and `ulimit -d` still allow. Only Linux enforces them."""
    import psutil  # Here, since it would double the time to import the package.

    if sys.platform == "linux":
        for kind, used in (resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data"):
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                yield limit - getattr(psutil.Process().memory_info(), used)


def _limit() -> int:
    """The least of the machine's memory, the control groups' limits and what `ulimit` allows."""
    import psutil

    limits = [limit for limit, _ in _control_groups()]
    return min([psutil.virtual_memory().total, *limits, *_room_under_ulimit()])


_LIMIT = SharedInteger("nbkernels_memory_limit", 0)  # Zero until it is first wanted.


def memory_limit() -> int:
    """The bytes that this process may ever have. Plans follow this, so that they are repeatable."""
    if not _LIMIT.cell.value:
        _LIMIT.cell.value = _limit()
    return _LIMIT.cell.value


_read_limit = _LIMIT.reader(memory_limit)


def free_memory() -> int:
    """The bytes that this process can have now. Compiled code knows only the limit."""
    import psutil

    rooms = [limit - usage for limit, usage in _control_groups()]
    least = min([psutil.virtual_memory().available, *rooms, *_room_under_ulimit()])
    return max(least, 0)


def _compiled_limit() -> Any:
    return lambda: _read_limit()


overload(memory_limit)(_compiled_limit)
overload(free_memory)(_compiled_limit)


@jitable
def require_memory(size: float, what: str, advice: str) -> None:
    """Raise, before any work is done, unless `size` bytes are free.

    The message starts with `what` needs them, and ends with `advice`.
    """
    if size > _ALWAYS_FITS:
        free = free_memory()
        if size > free:
            template = "{} needs {:.3g} GB of memory, and {:.3g} GB is available. {}"
            raise TooLargeError(template, what, size / 1e9, free / 1e9, advice)


@jitable
def _spare_memory() -> float:
    """The bytes that are free, less a reserve."""
    free = float(free_memory())
    spare = min(_MOST_SPARE * free, free - _RESERVE)
    return max(spare, _LEAST_SPARE * free)


@jitable
def budget_bytes(memory_budget: float | None) -> float:
    """The user's budget; by default half of what this process may have, if that much is spare."""
    if memory_budget is None:
        return min(memory_limit() / 2, _spare_memory())
    return check_positive(memory_budget, "memory_budget")


@jitable
def cache_bytes(budget: float) -> float:
    """The budget for a cache, which is optional, and so must never outgrow the memory there is."""
    if budget > _ALWAYS_FITS:
        return min(budget, _spare_memory())
    return budget


@jitable
def require_budget(size: float, budget: float, what: str) -> None:
    """Raise if the work that `what` names needs more bytes than the budget."""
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
