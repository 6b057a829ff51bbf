"""Keeping a benchmark's history when its file is renamed."""

import functools
import inspect
import types

BENCHMARK_PREFIXES = ("time_", "timeraw_", "peakmem_", "track_")


def formerly_in(module):
    """Make a class decorator that names the class's benchmarks as if they were still in `module`.

    asv files results under `module.Class.method`, so a renamed file would otherwise start a new
    history. The source of the methods, which asv hashes as their version, is left as it is.
    """

    def keep_names(suite):
        for name, method in inspect.getmembers(suite, inspect.isfunction):
            if name.startswith(BENCHMARK_PREFIXES):
                # An inherited method is shared with other classes, so the name goes on a copy.
                renamed = _copy_of(method)
                renamed.benchmark_name = f"{module}.{suite.__name__}.{name}"
                setattr(suite, name, renamed)
        return suite

    return keep_names


def _copy_of(function):
    copy = types.FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
    )
    return functools.update_wrapper(copy, function)
