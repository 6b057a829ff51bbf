"""The disk cache, across real processes."""

import shutil
import sys
from pathlib import Path

import pytest

import nbkernels

KERNELS = """
    from dataclasses import dataclass
    import nbkernels as nbk
    import helpers

    CONSTANT = {constant}

    @dataclass(frozen=True)
    class Traced(nbk.Kernel):
        def value(self, x, y):
            return helpers.adjust(nbk.dot(x, y)) {operator} CONSTANT

    @dataclass(frozen=True)
    class Scalar(nbk.Kernel):
        def value(self, x, y):
            return helpers.adjust(nbk.dot(x, y) * len(x)) {operator} CONSTANT
"""
CALLER = """
    import numpy as np
    from numba import njit
    import nbkernels as nbk
    from kernels import Scalar, Traced

    @njit(cache=True)
    def value(kernel, x):
        return kernel.value(x, x)

    for kernel in Traced(), Scalar():
        print(int(nbk.gram(kernel, [[2.0]])[0, 0]), int(value(kernel, np.array([2.0]))))
"""


def test_edits_to_a_users_kernel_are_seen(programs):
    programs.write("caller.py", CALLER)
    for constant, operator, helper, expected in [
        (3, "+", "v", 7),
        (5, "+", "v", 9),
        (5, "*", "v", 20),
        (5, "*", "v * v", 80),
    ]:
        programs.write("kernels.py", KERNELS.format(constant=constant, operator=operator))
        programs.write("helpers.py", f"def adjust(v): return {helper}")
        assert programs.run("caller.py").split() == [str(expected)] * 4

    # Another program shares the package's cache, and has no such module.
    (programs.folder / "kernels.py").unlink()
    programs.write("other.py", "import nbkernels as nbk; print(nbk.gram(nbk.Linear(), [[3.0]]))")
    assert programs.run("other.py") == "[[9.]]"


def test_a_users_cached_code_loads_and_runs_in_a_second_process(programs):
    programs.write(
        "caller.py",
        """
        import pickle, sys
        import numpy as np
        from numba import njit, prange
        import nbkernels as nbk
        from nbkernels.solvers.ridge import solve_ridge

        @njit(cache=True)
        def refit(X, y, kernel):  # LAPACK and threads, through the cache.
            return nbk.matvec(kernel, X, X, solve_ridge(X, y, kernel, 1e-6, False).coef)

        @njit(cache=True, parallel=True)
        def simulate(model, X):
            out = np.empty(len(X))
            for i in prange(len(X)):
                out[i] = model.predict_one(X[i])
            return out

        X = np.linspace(0, 3, 900)[:, None]
        y = np.sin(X[:, 0])
        assert np.abs(refit(X, y, nbk.RBF()) - y).max() < 1e-3
        assert np.abs(simulate(nbk.fit_ridge(X, y, nbk.RBF(), lam=1e-6), X) - y).max() < 1e-3
        print(len(refit.stats.cache_hits), len(simulate.stats.cache_hits))
        """,
    )
    assert programs.run("caller.py", PYTHONWARNINGS="error") == "0 0"
    assert programs.run("caller.py") == "1 1"


def copy_package(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(nbkernels.__file__).parent, folder / "nbkernels", ignore=ignore)
    return {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": ""}


def test_an_upgrade_reaches_every_cache(programs):
    environment = copy_package(programs.folder)
    programs.write(
        "caller.py",
        """
        import numpy as np
        from numba import njit
        import nbkernels as nbk
        from nbkernels.linalg.vectors import dots

        x = np.array([[3.0]])
        with_a_record = njit(cache=True)(lambda kernel, x: nbk.dot(x, x))
        with_arrays_only = njit(cache=True)(lambda x: nbk.dot(x, x) + dots(x[None], x[None])[0])
        print(with_a_record(nbk.RBF(), x[0]), with_arrays_only(x[0]), dots(x, x)[0])
        """,
    )
    assert programs.run("caller.py", **environment) == "9.0 18.0 9.0"
    for name, old, new in (
        ("kernels/points.py", "a * b", "a + b"),
        ("linalg/vectors.py", "] * other", "] - other"),
    ):
        source = programs.folder / "nbkernels" / name
        source.write_text(source.read_text().replace(old, new))
    assert programs.run("caller.py", **environment) == "6.0 6.0 0.0"


PRODUCT = """
    import sys
    import numpy as np
    from numba.core import event
    with event.install_recorder("numba:run_pass") as compilations:
        import nbkernels as nbk
        from nbkernels import *
        assert not compilations.buffer
        assert not {"sklearn", "matplotlib", "dask", "numba.cuda", "tqdm"} & set(sys.modules)
        degree = int(sys.argv[1])
        X = np.full((3, 1), 2, "f4" if degree % 2 else "f8")
        print(int(nbk.gram_diagonal(nbk.Polynomial(degree, 1, 0), X)[0]), bool(compilations.buffer))
"""


def test_eight_processes_on_an_empty_cache_then_a_damaged_one(programs):
    programs.write("product.py", PRODUCT)
    cache = programs.folder / "cache"

    def round_of(degrees):
        processes = [
            programs.start("product.py", str(d), NUMBA_CACHE_DIR=str(cache)) for d in degrees
        ]
        values, compiled = zip(*(programs.output(p).split() for p in processes), strict=True)
        assert values == tuple(str(4**degree) for degree in degrees)
        return set(compiled)

    assert round_of(range(1, 9)) == {"True"}
    assert round_of(range(1, 9)) == {"False"}
    for path in cache.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:-9])
    assert round_of([1]) == {"True"}


@pytest.mark.skipif(sys.platform == "win32", reason="it cannot redirect the user's own cache")
def test_no_writable_folder(programs):
    environment = copy_package(programs.folder)
    programs.write("product.py", PRODUCT)
    # A file where each folder should be stops even a superuser.
    for package in list(programs.folder.rglob("__init__.py")):
        (package.parent / "__pycache__").touch()
    blocked = str(programs.folder / "product.py")
    assert (
        programs.run("product.py", "2", **environment, HOME=blocked, XDG_CACHE_HOME=blocked)
        == "16 True"
    )
    assert not list(programs.folder.rglob("*.nbc"))


LATE_NAMES = """
    import sys
    import numpy as np
    from numba import njit
    import nbkernels as nbk

    @njit(cache=True)
    def solve(column, b):  # Nothing has imported these names when it compiles, or loads.
        T = nbk.Toeplitz(column)
        return T, nbk.solve_cg(T, b).x

    assert "nbkernels.structured.toeplitz" not in sys.modules
    T, x = solve(np.array([2.0, 1.0]), np.array([3.0, 3.0]))
    print(type(T).__name__, x.round(6), len(solve.stats.cache_hits))
"""


def test_compiled_code_may_be_the_first_to_use_a_name(programs):
    programs.write("caller.py", LATE_NAMES)
    assert programs.run("caller.py") == "Toeplitz [1. 1.] 0"
    assert programs.run("caller.py") == "Toeplitz [1. 1.] 1"


def test_every_symbol_is_defined_before_any_machine_code_loads(programs):
    programs.write(
        "caller.py",
        """
        import nbkernels as nbk
        from llvmlite import binding
        from numba.core.registry import cpu_target
        from numba.core.runtime import rtsys

        rtsys.initialize(cpu_target.target_context)
        late, add = [], binding.add_symbol
        binding.add_symbol = lambda name, address: (late.append(name), add(name, address))
        from nbkernels import *
        cpu_target.target_context.refresh()
        print({name.rpartition("_hashsecret_")[1] for name in late})
        """,
    )
    assert programs.run("caller.py") == "{'_hashsecret_'}"  # For text, which we never hash.


def test_a_filled_cache_serves_every_model_without_starting_the_compiler(programs):
    programs.write(
        "caller.py",
        """
        from numba.core import event
        from tests import saved_models

        with event.install_recorder("numba:compile") as compiled:
            for name in sorted(saved_models.MAKERS.keys() - {"ridge_custom"}):
                saved_models.outputs(saved_models.MAKERS[name]())
        print(len(compiled.buffer))
        """,
    )
    programs.run("caller.py")
    assert programs.run("caller.py") == "0"


def test_a_caller_of_a_function_from_the_cache_can_be_loaded_alone(programs):
    programs.write(
        "caller.py",
        """
        import sys
        import numpy as np
        from numba import njit
        import nbkernels as nbk

        @njit(cache=True)
        def inner(X):
            return nbk.gram(nbk.Linear(), X)[0, 0]

        @njit(cache=True)
        def outer(X):
            return inner(X) + 1

        function = globals()[sys.argv[1]]
        print(function(np.array([[3.0]])), len(function.stats.cache_hits))
        """,
    )
    assert programs.run("caller.py", "inner") == "9.0 0"
    assert programs.run("caller.py", "outer") == "10.0 0"
    assert programs.run("caller.py", "outer") == "10.0 1"
