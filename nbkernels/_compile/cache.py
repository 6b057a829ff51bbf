"""A disk cache that cannot serve stale or mismatched machine code.

Numba's own cache watches one source file, and numbers its data files through a shared index
that concurrent processes can corrupt. This one has no index: a file is named by a hash of all
that went into it, the whole package's source included, and appears atomically.

Numba has no public interface to its cache, so this file uses the private one. See also `internals`.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

_CHECKSUM_BYTES = 32  # A file starts with the SHA-256 of the rest, which shows up any damage.


def digest(*parts: object) -> str:
    """A short, stable hash of the parts' representations."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def _hash_package() -> str:
    """A hash of all the package's source files."""
    # Every import pays for this, and `Path.rglob` would take twice as long.
    sources = []
    for folder, subfolders, names in os.walk(Path(__file__).parents[1]):
        if "__pycache__" in subfolders:  # It has no source, and may have thousands of our files.
            subfolders.remove("__pycache__")
        sources += [folder + os.sep + name for name in names if name.endswith(".py")]
    if not sources:  # Zipped or frozen: an upgrade would go unseen, so share nothing.
        return uuid.uuid4().hex
    state = hashlib.sha256()  # Most processors have instructions for it.
    for source in sorted(sources):
        with open(source, "rb", buffering=0) as file:
            state.update(file.read())
    return state.hexdigest()[:16]


PACKAGE_HASH = _hash_package()
PER_PROCESS = "_per_process"  # No code is saved for an argument type with this in its name.


@dataclass(frozen=True)
class CacheStamp:
    """Stored in the cache entry of each function that contains our code, a user's included.

    Numba calls it, and so `action`, as it loads the entry. Under another version of the package it
    fails to unpickle with an `OSError`, which Numba takes for a missing file: it compiles again.
    """

    action: Callable[[], object] | None = None

    def __call__(self) -> None:
        if self.action is not None:
            self.action()

    def __reduce__(self) -> tuple[Any, ...]:
        # The action is pickled apart, so that only this version of the package ever unpickles it.
        # It may hold Numba types that refer to local functions, which `pickle` refuses.
        return board, (PACKAGE_HASH, serialize.dumps(self.action))


def board(package_hash: str, action: bytes) -> CacheStamp:
    """Unpickle a `CacheStamp`. Users' caches name this function: keep its name and its module."""
    if package_hash != PACKAGE_HASH:
        raise OSError("compiled with another version of nbkernels")
    return CacheStamp(pickle.loads(action))


def on_load(context: Any, action: Callable[[], object] | None) -> None:
    """Stamp the function being compiled. Call `action` now, and whenever a cache loads that one."""
    stamp = CacheStamp(action)
    stamp()
    # The only hook that runs as a cache entry loads. Numba starts its own thread pool by it.
    context.active_code_library._reload_init.add(stamp)


class ContentCache(caching.NullCache):
    """The cache of one function. A failure to read or write costs a compilation, never more."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _serializer(self) -> Any:
        """Numba's serialiser of machine code, which picks the folder; None if none is writable."""
        try:
            return caching.CompileResultCacheImpl(self._function)
        except (RuntimeError, AttributeError, OSError):
            return None

    @property
    def cache_path(self) -> str | None:
        if self._serializer is None:
            return None
        return self._serializer.locator.get_cache_path()

    @property
    def _stem(self) -> str:
        return f"{self._function.__module__}.{self._function.__name__}"

    def _path(self, signature: Any, codegen: Any) -> Path:
        """The file for these argument types, on this processor and with these libraries."""
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        settings = numba.config.BOUNDSCHECK, int(numba.config.OPT), codegen.magic_tuple()
        key = digest([str(argument) for argument in signature], versions, settings)
        return Path(str(self.cache_path), f"{self._stem}-{PACKAGE_HASH}-{key}.nbc")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The saved result of compiling for these argument types, or None."""
        # Numba's own cache refreshes the whole context here, which takes a quarter of a first fit.
        # Our machine code needs only the run-time library, and nothing public starts that alone.
        rtsys.initialize(target_context)
        if self._serializer is None:
            return None
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
            payload = stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() != stored[:_CHECKSUM_BYTES]:
                return None
            return self._serializer.rebuild(target_context, pickle.loads(payload))
        except (OSError, AttributeError, TypeError):
            return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Save a result of compiling, and delete those from other versions of the package."""
        # The type of a user's compiled function is named by its address, and not by its code.
        if self._serializer is None or PER_PROCESS in str(sig) or "Dispatcher" in str(sig):
            return
        with contextlib.suppress(OSError, AttributeError, TypeError):
            if not self._serializer.check_cachable(cres):
                return
            path = self._path(sig, cres.codegen)
            payload = serialize.dumps(self._serializer.reduce(cres))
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


def cached_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """`numba.njit(function, **options)`, with a `ContentCache`."""
    dispatcher = numba.njit(function, **options)
    dispatcher._cache = ContentCache(function)  # `cache=True` offers no choice of class.
    return dispatcher


def has_cached(dispatcher: Any, argument_types: tuple[Any, ...]) -> bool:
    """Whether the cache of a `cached_dispatcher` has a file for these types."""
    cache = dispatcher._cache
    return bool(cache._path(argument_types, dispatcher.targetctx.codegen()).exists())
