"""A disk cache that cannot serve stale or mismatched machine code.

Numba's own cache watches one source file, and numbers its data files through a shared index
that concurrent processes can corrupt. This one has no index: a file is named by a hash of all
that went into it, the whole package's source included, and appears atomically.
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
from numba.core import caching, config, serialize
from numba.core.runtime import rtsys


def digest(*parts: object) -> str:
    """A short, stable hash of the parts' representations."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def _hash_package() -> str:
    # Every import pays for this, and pathlib would take twice as long.
    sources = sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(Path(__file__).parents[1])
        for name in names
        if name.endswith(".py")
    )
    if not sources:  # Zipped or frozen: an upgrade would go unseen, so share nothing.
        return uuid.uuid4().hex
    state = hashlib.blake2b(digest_size=8)
    for source in sources:
        with open(source, "rb", buffering=0) as file:
            state.update(file.read())
    return state.hexdigest()


PACKAGE_HASH = _hash_package()
PER_PROCESS = "_per_process"  # In the name of a type whose code is not worth saving.


@dataclass(frozen=True)
class Passenger:
    """Rides in the cache entry of each function that contains our code, a user's included.

    Numba calls it, and so `action`, as it loads the entry. Under another version of the package it
    fails to unpickle with an `OSError`, which Numba takes for a missing file: it compiles again.
    """

    action: Callable[[], object] = tuple

    def __call__(self) -> None:
        self.action()

    def __reduce__(self) -> tuple[Any, ...]:
        return board, (PACKAGE_HASH, serialize.dumps(self.action))


def board(package_hash: str, action: bytes) -> Passenger:
    """Users' caches name this function: it must keep its name and its module."""
    if package_hash != PACKAGE_HASH:
        raise OSError("compiled with another version of nbkernels")
    return Passenger(pickle.loads(action))


class ContentCache(caching.NullCache):
    """The cache of one function. A failure to read or write costs a compilation, never more."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _format(self) -> Any:
        """Numba's serialiser and its choice of folder; None where no folder is writable."""
        try:
            return caching.CompileResultCacheImpl(self._function)
        except (RuntimeError, AttributeError, OSError):
            return None

    @property
    def cache_path(self) -> str | None:
        return self._format and self._format.locator.get_cache_path()

    def _path(self, signature: Any, codegen: Any) -> Path:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        settings = config.BOUNDSCHECK, int(config.OPT), codegen.magic_tuple()
        key = digest([str(argument) for argument in signature], versions, settings)
        return Path(str(self.cache_path), f"{self._stem}-{PACKAGE_HASH}-{key}.nbc")

    @property
    def _stem(self) -> str:
        return f"{self._function.__module__}.{self._function.__name__}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own cache refreshes the whole context here, which takes a quarter of a first fit.
        # Our machine code needs only the run-time library.
        rtsys.initialize(target_context)
        if self._format is None:
            return None
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
            checksum, payload = stored[:32], stored[32:]
            if hashlib.sha256(payload).digest() != checksum:
                return None
            return self._format.rebuild(target_context, pickle.loads(payload))
        except (OSError, AttributeError, TypeError):
            return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if self._format is None or PER_PROCESS in str(sig):
            return
        with contextlib.suppress(OSError, AttributeError, TypeError):
            if not self._format.check_cachable(cres):
                return
            path = self._path(sig, cres.codegen)
            payload = serialize.dumps(self._format.reduce(cres))
            draft = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
            try:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                os.replace(draft, path)
            finally:
                draft.unlink(missing_ok=True)
            for other in path.parent.glob(f"{self._stem}-*.nbc"):
                if PACKAGE_HASH not in other.name:
                    other.unlink()


def on_load(context: Any, action: Callable[[], object]) -> None:
    """Call `action` now, and whenever the function being compiled is loaded from a cache."""
    action()
    context.active_code_library._reload_init.add(Passenger(action))
