"""What can be checked with no GPU: the errors, the simulator, and compilation for an H100."""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import nbkernels as nbk

ROOT = Path(__file__).parents[3]
needs_compiler = pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs the extra test-cuda")


def test_a_missing_extra_or_a_wrong_device_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "nbkernels.backends.cuda.arrays", raising=False)
    for fit in nbk.fit_ridge, nbk.fit_sdca, nbk.fit_kernel_sgd, nbk.fit_nystrom_ridge:
        with pytest.raises(ModuleNotFoundError, match=r"nbkernels\[cuda\]"):
            fit(np.eye(2), [0, 1], nbk.RBF(), lam=1, device="cuda")
        with pytest.raises(ValueError, match="device must be"):
            fit(np.eye(2), [0, 1], nbk.RBF(), lam=1, device="gpu")


@needs_compiler
@pytest.mark.parametrize(
    ("mode", "chosen"), [("NUMBA_ENABLE_CUDASIM", ""), ("TILES_ON_CPU", "_ridge or _classifiers")]
)
def test_the_gpu_tests_pass_on_a_stand_in(mode, chosen, programs):
    command = "-m pytest -p tests.backends.cuda.simulated -p no:cacheprovider -n0 -mgpu -k"
    tests = str(ROOT / "tests/backends/cuda/test_on_device.py")
    process = programs.start(*command.split(), chosen, tests, **{mode: "1"})
    out, errors = process.communicate(timeout=900)
    assert process.returncode == 0, out[-6000:] + errors


COMPILE = """
    import sys
    from types import SimpleNamespace
    import numpy as np
    import nbkernels as nbk
    import scipy.special, sklearn.metrics
    vars(np).pop("row_stack", None)  # As in NumPy 2.5.
    sys.path.append(sys.argv[1])
    from nbkernels.backends.cuda import primitives
    from tests.backends.cuda.simulated import cupy
    from numba import cuda
    from numba.cuda import types
    from nbkernels.backends.cuda.tiles import Tiles, python_kernel
    from tests.saved_models import MAKERS

    primitives.has_tensor_cores = lambda itemsize: True
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
    every = MAKERS["kernel"]() + nbk.OnColumns(nbk.Table(np.eye(2)), [0])
    for kernel, d, name, vectors in [
        (nbk.RBF(), 3, "float32", 1),
        (nbk.RBF(), 64, "float32", 4),
        (nbk.Matern(), 64, "float64", 0),
        (every, 6, "float32", 1),
    ]:
        design = Tiles(kernel, cupy.ones((2, d)), "X", name)._design
        design = design._replace(vectors=vectors, symmetric=vectors == 1)
        real, doubles = getattr(types, name)[::1], types.float64[::1]
        arrays = real, real, doubles, doubles, real, doubles if vectors else real
        signature = arrays + (types.int64,) * 4
        ptx = cuda.compile_ptx(python_kernel(design), signature, cc=(9, 0))[0]
        print("mma.sync" in ptx, "ex2.approx" in ptx, "fma.rn.f64" in ptx, "atom." in ptx)
"""


@needs_compiler
def test_tiles_compile_to_ptx_in_their_own_precision(programs):
    programs.write("compile.py", COMPILE)
    assert programs.run("compile.py", str(ROOT)).splitlines() == [
        "False True False False",
        "True True False False",
        "True False True False",
        "False True False False",
    ]
