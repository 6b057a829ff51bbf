"""Numba's cache entries: writing and reading them, and making them carry objects of ours.

`cache=True` offers no choice of how entries are named, and no hook that runs as one is loaded.
"""

import pickle
from collections.abc import Callable
from typing import Any

from numba.core import caching, cgutils, serialize
from numba.core.environment import Environment
from numba.core.runtime import rtsys

# Numba gives each function an "environment", whose address is in a global variable of the
# function's LLVM module. The names of those variables start with this.
ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"

NullCache = caching.NullCache  # The base of a dispatcher's cache, which saves nothing.
dumps = serialize.dumps  # Unlike `pickle`, it takes local functions, to which Numba types refer.


class Attachment:
    """An object that is pickled into the cache entry of every function whose code is marked by it.

    It poses as an environment. Numba saves each one that a function's module names, those of the
    callees included, and unpickles them before it links the machine code.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.env_name = ENVIRONMENT_PREFIX + name
        Environment._memo[self.env_name] = self  # This reference is weak.

    def can_cache(self) -> bool:
        return True

    def mark(self, module: Any) -> None:
        """Name this object in an LLVM module, by a variable that no optimisation removes."""
        if self.env_name not in module.globals:
            variable = cgutils.add_global_variable(module, cgutils.voidptr_t, self.env_name)
            variable.linkage = "common"
            variable.initializer = cgutils.voidptr_t(None)


class Serializer:
    """Turns the results of compiling one function into bytes and back.

    Making one raises `RuntimeError` if Numba finds no folder in which it may write.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._implementation = caching.CompileResultCacheImpl(function)
        self.folder: str = self._implementation.locator.get_cache_path()

    def can_save(self, compiled: Any) -> bool:
        return self._implementation.check_cachable(compiled)

    def dumps(self, compiled: Any) -> bytes:
        return dumps(self._implementation.reduce(compiled))

    def loads(self, payload: bytes, target_context: Any) -> Any:
        # Numba's own cache refreshes the whole context here, which takes a quarter of a first fit.
        # Our machine code needs only the run-time library.
        rtsys.initialize(target_context)
        return self._implementation.rebuild(target_context, pickle.loads(payload))


def set_cache(dispatcher: Any, cache: Any) -> None:
    """Have a dispatcher load and save through this subclass of `NullCache`."""
    dispatcher._cache = cache


def cache_entry_of(dispatcher: Any) -> bytes:
    """What `cache=True` would save of a function that has been compiled once."""
    (compiled,) = dispatcher.overloads.values()
    return dumps(compiled._reduce())
