"""Bounds checks cannot see generated code, so its arrays are put against unreadable pages."""

import gc
import sys

import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

import nbkernels as nbk

GUARDED = """
    import ctypes, itertools, mmap, sys
    import numpy as np
    import scipy.sparse
    import nbkernels as nbk
    from nbkernels._compile import pointers
    from nbkernels._inputs import as_rows
    from nbkernels.pairwise.lopsided import fill_lopsided
    from nbkernels.pairwise.matvec import _multiply_by_matrix_products

    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    PAGE = mmap.PAGESIZE

    def fenced(size, at_end):
        pages = np.frombuffer(mmap.mmap(-1, (size // PAGE + 3) * PAGE), np.uint8)
        for place in 0, len(pages) - PAGE:
            assert protect(pages.ctypes.data + place, PAGE, 0) == 0
        return pages[len(pages) - PAGE - size if at_end else PAGE :][:size]

    def guarded(array, at_end):
        copy = fenced(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def run(n, m, d, dtype, at_end):
        rng = np.random.default_rng(0)
        X, Y, v = (guarded(dtype(rng.random(s)), at_end) for s in ((n, d), (m, d), (m, 2)))
        kernel, out = nbk.RBF(0.1) + nbk.Linear(), lambda *s: guarded(np.zeros(s, dtype), at_end)
        K = nbk.gram(kernel, X, Y, out=out(n, m))
        nbk.gram(kernel, Y, out=out(m, m))
        nbk.gram(kernel, X, scipy.sparse.csr_array(Y), out=out(n, m))
        assert np.allclose(nbk.matvec(kernel, X, Y, v), K @ v, rtol=1e-4)
        nbk.matvec(kernel, Y, Y, v)
        blocks = nbk.gram_operator(kernel, Y).fast
        _multiply_by_matrix_products(blocks, guarded(np.ones((n, m)), at_end), True)
        for pair in (X, Y), (Y, X):
            rows = [as_rows(part, "X") for part in pair]
            assert fill_lopsided(kernel._formula, *rows, out(*map(len, pair)), True)
        nbk.fit_neighbors(Y).query(X, 1)
        sinks = nbk.fit_kitchen_sinks(X, nbk.RBF(), n_features=m, variant="random")
        sinks.transform(X, out=out(n, m))
        nbk.gram_operator(nbk.Precomputed(), guarded(np.eye(m, dtype=dtype), at_end)) @ v

    for dtype in np.float32, np.float64:  # Compile first, with the true allocator.
        run(97, 259, 3, dtype, False)
    usual = pointers.aligned_bytes
    for module in list(sys.modules.values()):
        if module.__name__.startswith("nbkernels.") and vars(module).get("aligned_bytes") is usual:
            module.aligned_bytes = lambda size: fenced(-(-int(size) // 64) * 64, True)[:size]
    sizes = [1, 5, 13, 97], [1, 15, 17, 63, 65, 259], [1, 7, 129, 1100]
    for case in itertools.product(*sizes, [np.float32, np.float64], [False, True]):
        run(*case)
    print("done")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_ragged_edges_stay_within_their_arrays(programs):
    programs.write("guarded.py", GUARDED)
    assert programs.run("guarded.py") == "done"


@pytest.mark.cold
def test_many_calls_leak_no_memory_and_no_references(rng):
    X = rng.random((20, 3))
    model, index = nbk.fit_ridge(X, X[:, 0], nbk.RBF(), lam=1), nbk.fit_neighbors(X)
    sinks = nbk.fit_kitchen_sinks(X, nbk.RBF(), n_features=4)

    def after(calls):
        for _ in range(calls):
            model.predict_one(X[0]), model.gradient_one(X[0]), sinks.transform_one(X[0])
        for _ in range(calls // 100):
            model.predict(X), index.query(X), sinks.transform(X), nbk.matvec(model.kernel, X, X, X)
            nbk.fit_ridge(X, X[:, 0], nbk.RBF(rng.random()), lam=1)
            with pytest.raises(ValueError, match="NaN"):
                model.predict_one([np.nan] * 3)
        gc.collect()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        counts = rtsys.get_allocation_stats()
        held = sys.getrefcount(X), sys.getrefcount(model._predictor.coef)
        return np.array([counts.mi_alloc - counts.mi_free, *held, sys.getallocatedblocks()])

    _nrt_python.memsys_enable_stats()
    before = after(1000)
    growth = after(34_000) - before
    _nrt_python.memsys_disable_stats()
    assert growth[:3].tolist() == [0, 0, 0]
    assert growth[3] < 300
