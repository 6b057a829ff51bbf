"""Kernel methods on Numba: fast, small in memory, and usable inside your own compiled code."""

import ast
from importlib import resources

# A user's cached function is linked to these modules' symbols as it loads, and `threads` must see
# every fork. The rest can wait.
from nbkernels._compile import fourier, lapack, linking, threads  # noqa: F401
from nbkernels._inputs import memory  # noqa: F401

__version__ = "0.1.0"

_HOMES = {
    alias.name: str(statement.module)
    for statement in ast.parse((resources.files(__name__) / "__init__.pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = [*sorted(_HOMES), "__version__"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(linking.import_late(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
