"""SciPy's wheels have a LAPACK with 32-bit integers. NumPy's has 64-bit ones, and stands in."""

import ctypes

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from nbkernels._compile import lapack


@pytest.fixture(params=[32, 64])
def integer_bits(request, monkeypatch):
    if request.param == 64:
        paths = [item["filepath"] for item in threadpool_info() if "openblas64" in item["filepath"]]
        if not paths:
            pytest.skip("this NumPy has no OpenBLAS with 64-bit integers")
        library = ctypes.CDLL(paths[0])
        for name in lapack._ADDRESSES:
            routine = getattr(library, f"scipy_{name}_64_")
            monkeypatch.setitem(
                lapack._ADDRESSES, name, ctypes.cast(routine, ctypes.c_void_p).value
            )
    lapack._c_function.cache_clear()
    yield
    lapack._c_function.cache_clear()


@pytest.mark.usefixtures("integer_bits")
def test_either_width_of_integer_gives_numpys_results(rng):
    factor = rng.standard_normal((70, 90))
    A = np.zeros((70, 70))
    lapack.add_gram(A, 1.0, factor)
    A += np.tril(A, -1).T
    np.testing.assert_allclose(A, factor @ factor.T, atol=1e-12)

    lower = A.copy()
    assert lapack.factor_block(lower)
    np.testing.assert_allclose(np.tril(lower), np.linalg.cholesky(A), atol=1e-11)
    assert not lapack.factor_block(-A)

    values, vectors = lapack.eigenpairs_in_steps(A.copy())
    np.testing.assert_allclose(vectors.T * values @ vectors, A, atol=1e-11)
