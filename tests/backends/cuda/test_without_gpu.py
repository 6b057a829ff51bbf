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
    for fit in nbk.fit, nbk.fit_gp:
        with pytest.raises(ModuleNotFoundError, match=r"nbkernels\[cuda\]"):
            fit(np.eye(2), [0.5, 1], device="cuda")


@needs_compiler
@pytest.mark.parametrize(
    ("mode", "chosen"),
    [("NUMBA_ENABLE_CUDASIM", ""), ("TILES_ON_CPU", "_ridge or _classifiers or _at_size")],
)
def test_the_gpu_tests_pass_on_a_stand_in(mode, chosen, programs):
    command = "-m pytest -p tests.backends.cuda.simulated -p no:cacheprovider -n0 -mgpu -k"
    tests = str(ROOT / "tests/backends/cuda/test_on_device.py")
    process = programs.start(*command.split(), chosen, tests, **{mode: "1"})
    out, errors = process.communicate(timeout=900)
    assert process.returncode == 0, out[-6000:] + errors


@needs_compiler
def test_cubins_build_in_their_own_precision(programs):
    lines = programs.run("-m", "tests.backends.cuda.cubins", "wide", "rules", "fit", "fit_gp")
    *tiles, forward, backward = lines.splitlines()
    on_tensor_cores = ["mma.sync ex2.approx", "mma.sync fma.rn.f64"]
    plain = ["ex2.approx", "fma.rn.f64"]
    instructions = [line.partition("| ")[2] for line in tiles]
    assert instructions == on_tensor_cores + plain + plain + on_tensor_cores
    assert "spilled=0" in forward
    assert "spilled=0" in backward
