"""Threads, forks and nesting, on each threading layer and each instruction set."""

import gc
import importlib.util
import platform

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

import nbkernels as nbk
from nbkernels._compile import processor

SHARING = """
    import multiprocessing, sys
    from concurrent.futures import ThreadPoolExecutor
    import joblib, numba
    import numpy as np
    import nbkernels as nbk

    X = np.random.default_rng(0).standard_normal((3000, 4))
    kernel = nbk.RBF(0.3)

    def product(_=None):
        return nbk.matvec(kernel, X, X, X[:, 0])

    @numba.njit(parallel=True)
    def nested(kernel, X, parallel):
        out = np.empty((4, len(X)))
        for i in numba.prange(4):
            out[i] = nbk.matvec(kernel, X, X, X[:, 0], parallel=parallel)
        return out

    serial = nbk.matvec(kernel, X, X, X[:, 0], parallel=False)
    results = [product()]
    with ThreadPoolExecutor(2) as pool:
        results += pool.map(product, range(40))
    if sys.platform == "linux":  # Windows cannot fork, and on macOS it is not safe.
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results += pool.map_async(product, range(4)).get(120)
    if sys.platform != "win32":  # Under Wine, joblib hangs on its own pipes.
        results += joblib.Parallel(2)(joblib.delayed(product)() for _ in range(2))
    results += list(nested(kernel, X, False))
    results += list(nested(kernel, X, True))
    users_own = numba.njit(lambda v: np.sin(v).sum(), parallel=True, nogil=True)
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(lambda: [users_own(np.ones(10**6)) for _ in range(200)])
        while not busy.done():
            results.append(product())
    print(numba.threading_layer(), all(np.array_equal(result, serial) for result in results))
"""


def has_openmp():
    try:
        importlib.import_module("numba.np.ufunc.omppool")
    except ImportError:
        return False
    return True


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_every_way_of_sharing_gives_the_serial_result(programs, layer):
    if layer == "omp" and not has_openmp():
        pytest.skip("no OpenMP library")
    programs.write("sharing.py", SHARING)
    assert programs.run("sharing.py", NUMBA_THREADING_LAYER=layer) == f"{layer} True"


@pytest.mark.skipif(
    platform.machine() != "x86_64" or processor.FAMILY != "avx512",
    reason="AVX2 is not a step down here",
)
def test_avx2_code_on_an_avx512_machine(programs):
    programs.write(
        "avx2.py",
        """
        import numpy as np
        from scipy.spatial.distance import cdist
        import nbkernels as nbk
        from nbkernels._compile import processor

        X = np.random.default_rng(0).standard_normal((333, 20)).astype(np.float32)
        error = np.abs(nbk.gram(nbk.RBF(0.05), X) - np.exp(-0.05 * cdist(X, X) ** 2)).max()
        print(processor.FAMILY, error < 2e-6)
        """,
    )
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    assert programs.run("avx2.py", **target) == "avx2 True"


def test_compiling_leaves_the_garbage_collector_as_it_was():
    usual = gc.get_threshold()
    try:
        gc.set_threshold(701, 11, 12)
        with pytest.raises(TypingError):
            njit(lambda: nbk.centered("not an array"))()
        assert njit(lambda X: nbk.centered(X).size)(np.eye(2)) == 2
        assert gc.get_threshold() == (701, 11, 12)
    finally:
        gc.set_threshold(*usual)
