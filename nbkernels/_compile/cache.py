"""A disk cache that cannot serve stale or mismatched machine code.

Numba's own cache watches one source file, and numbers its data files through a shared index
that concurrent processes can corrupt. This one has no index: a file is named by a hash of all
that went into it, the whole package's source included, and appears atomically.

Addresses change from one process to the next, so cached code refers to things by name. `on_load`
and `SharedInteger` define those names before the code is linked.
"""

import contextlib
import ctypes
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from nbkernels._compile.internals import target_context
from nbkernels._compile.internals.cache_entries import Attachment, NullCache, Serializer, dumps

_CHECKSUM_BYTES = 32  # A file starts with the SHA-256 of the rest, which shows up any damage.


def digest(*parts: object) -> str:
    """A short, stable hash of the parts' representations."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def _source_files() -> list[str]:
    """The paths of the package's source files. A zipped or frozen package has none."""
    # Every import pays for this, and `Path.rglob` would take twice as long.
    sources = []
    for folder, subfolders, names in os.walk(Path(__file__).parents[1]):
        if "__pycache__" in subfolders:  # It has no source, and may have thousands of our files.
            subfolders.remove("__pycache__")
        sources += [folder + os.sep + name for name in names if name.endswith(".py")]
    return sorted(sources)


def _hash_files(paths: list[str]) -> str:
    state = hashlib.sha256()  # Most processors have instructions for it.
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            state.update(file.read())
    return state.hexdigest()[:16]


_SOURCES = _source_files()
# With no source an upgrade would go unseen, so each process then counts as a version of its own.
PACKAGE_HASH = _hash_files(_SOURCES) if _SOURCES else uuid.uuid4().hex
PER_PROCESS = "_per_process"  # No code is saved for an argument type with this in its name.


Action = Callable[[], object] | None


class _CacheStamp(Attachment):
    """Stored in the cache entry of each function that contains our code, a user's included.

    Loading the entry calls `action`. Under another version of the package the stamp fails to
    unpickle with an `OSError`, which Numba takes for a missing file: it compiles again.
    """

    def __init__(self, name: str, action: Action) -> None:
        super().__init__(name)
        self.action = action

    def __reduce__(self) -> tuple[Any, ...]:
        # The action is pickled apart, so that only this version of the package ever unpickles it.
        return board, (PACKAGE_HASH, dumps((self.name, self.action)))


# Numba holds a stamp only weakly, so these keep alive the ones that this process has made, by their
# actions; and the ones that it has loaded, by name, for any new caller of the loaded function.
_NEW_STAMPS: dict[Action, _CacheStamp] = {}
_LOADED_STAMPS: dict[str, _CacheStamp] = {}


def board(package_hash: str, content: bytes) -> _CacheStamp:
    """Unpickle a stamp. Users' caches name this function: keep its name and its module."""
    if package_hash != PACKAGE_HASH:
        raise OSError("compiled with another version of nbkernels")
    name, action = pickle.loads(content)
    if action is not None:
        action()
    _LOADED_STAMPS[name] = _CacheStamp(name, action)
    return _LOADED_STAMPS[name]


def on_load(module: Any, action: Action = None) -> None:
    """Stamp an LLVM module. Call `action` now, and whenever a cache loads code from the module."""
    if action is not None:
        action()
    if action not in _NEW_STAMPS:
        _NEW_STAMPS[action] = _CacheStamp(uuid.uuid4().hex, action)
    _NEW_STAMPS[action].mark(module)


class SharedInteger:
    """One 64-bit integer for the whole process, which cached machine code finds by name.

    `import nbkernels` must make it: a cached caller crashes, as it loads, on an unknown name.
    """

    def __init__(self, symbol: str, value: int) -> None:
        self.symbol = symbol
        self.cell = ctypes.c_int64(value)
        binding.add_symbol(symbol, ctypes.addressof(self.cell))

    def pointer(self, module: Any) -> Any:
        """The integer's address in an LLVM module."""
        known = module.globals.get(self.symbol)
        return ir.GlobalVariable(module, ir.IntType(64), self.symbol) if known is None else known

    def reader(self, prepare: Callable[[], object] | None = None) -> Any:
        """A function with which compiled code reads the integer, once `prepare` has run."""

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            on_load(builder.module, prepare)
            return builder.load(self.pointer(builder.module))

        return intrinsic(lambda _: (types.int64(), codegen))


class ContentCache(NullCache):
    """The cache of one function. A failure to read or write costs a compilation, never more."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _serializer(self) -> Serializer | None:
        """None if no folder is writable, or if no later process could load what is saved."""
        # A bundle's functions still name the source files that it was built from. Numba would pick
        # the cache folder of those, and saving there would delete that installation's entries.
        if not _SOURCES:
            return None
        try:
            return Serializer(self._function)
        except (RuntimeError, OSError):
            return None

    @property
    def cache_path(self) -> str | None:
        return None if self._serializer is None else self._serializer.folder

    @property
    def _stem(self) -> str:
        """The start of its files' names. It is short, since a path on Windows has 260 letters."""
        name = self._function.__name__
        return f"{name[:16]}.{digest(self._function.__module__, name)[:8]}"

    def path(self, signature: Any) -> Path:
        """The file for these argument types, on this processor and with these libraries."""
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        processor = target_context.codegen().magic_tuple()
        settings = numba.config.BOUNDSCHECK, int(numba.config.OPT), processor
        key = digest([str(argument) for argument in signature], versions, settings)
        return Path(str(self.cache_path), f"{self._stem}-{PACKAGE_HASH}-{key}.nbc")

    def load_overload(self, sig: Any, context: Any) -> Any:
        """The saved result of compiling for these argument types, or None."""
        if self._serializer is None:
            return None
        try:
            stored = self.path(sig).read_bytes()
            payload = stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() != stored[:_CHECKSUM_BYTES]:
                return None
            return self._serializer.loads(payload, context)
        except (OSError, AttributeError, TypeError):
            return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Save a result of compiling, and delete those from other versions of the package."""
        # The type of a user's compiled function is named by its address, and not by its code.
        if self._serializer is None or PER_PROCESS in str(sig) or "Dispatcher" in str(sig):
            return
        with contextlib.suppress(OSError, AttributeError, TypeError):
            if not self._serializer.can_save(cres):
                return
            path = self.path(sig)
            payload = self._serializer.dumps(cres)
            _write_atomically(path, hashlib.sha256(payload).digest() + payload)
            for other in path.parent.glob(f"{self._stem}-*.nbc"):
                if PACKAGE_HASH not in other.name:
                    other.unlink()


def _write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that another process sees all of it or none."""
    draft = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
    try:
        draft.write_bytes(content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
