"""Build the GPU's machine code for every kernel, with no GPU: python -m tests.backends.cuda.cubins

The solvers launch only the tiles, in the four forms below, and the two mixed-precision products.
Names as arguments choose among the kernels. It prints a line for each cubin.
"""

import re
import sys
from types import SimpleNamespace

import numpy as np
from cuda.bindings import nvjitlink

import nbkernels as nbk
from nbkernels.backends.cuda import primitives
from nbkernels.backends.cuda.numba_cuda import cuda
from tests import reference, saved_models
from tests.tables.frames import noisy, raw_table

# As (vectors, symmetric): a block of the matrix; CG's product; and products with other rows.
FORMS = [(0, False), (1, True), (1, False), (4, False)]
CAPABILITIES = [(7, 5), (8, 0), (9, 0), (12, 0)]
H100 = (9, 0)


def learned_from_table():
    frame, truth = raw_table(150)
    model = nbk.fit(frame, noisy(truth))
    return model.kernel, model.as_features(frame)


def learned_process(n_columns):
    X = np.random.default_rng(0).random((60, n_columns))
    return nbk.fit_gp(X, noisy(np.sin(3 * X[:, 0]))).kernel, X


def cases():
    """For each name, a function that returns a kernel and rows for it."""
    from nbkernels.backends.cuda.models import _Wave

    few = reference.points(np.random.default_rng(0), 2)
    rules = saved_models.MAKERS["kernel"]() + nbk.OnColumns(nbk.Table(np.eye(2)), [0])
    return {name: lambda k=kernel: (k, few) for name, (kernel, _) in reference.KERNELS.items()} | {
        "wide": lambda: (nbk.RBF(), np.ones((2, 64))),
        "rules": lambda: (rules, np.ones((2, 6))),
        "weighted": lambda: (nbk.Weighted(nbk.RBF(), lambda x: np.sum(x)), few),
        "damped": lambda: (nbk.DampedCosine(), few[:, :1]),
        "wave": lambda: (_Wave(8), np.ones((2, 10))),
        "fit": learned_from_table,
        "fit_gp": lambda: learned_process(8),
        "fit_gp-wide": lambda: learned_process(24),
        "fit_gp-series": lambda: learned_process(1),
    }


def build(function, signature, capability, itemsize):
    """Return the PTX of a function, and the linker's account of its registers and spills."""

    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    ptx = cuda.compile_ptx(function, signature, cc=capability)[0]
    options = [
        "-arch=sm_{}{}".format(*capability),
        f"-maxrregcount={primitives._REGISTERS[itemsize]}",
        "-Xptxas=-v",
        "-no-cache",
    ]
    linker = nvjitlink.create(len(options), options)
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "tiles")
    nvjitlink.complete(linker)
    assert nvjitlink.get_linked_cubin_size(linker) > 0
    log = bytearray(nvjitlink.get_info_log_size(linker))
    nvjitlink.get_info_log(linker, log)
    nvjitlink.destroy(linker)
    registers = re.search(rb"Used (\d+) registers", log)[1].decode()
    spilled = re.search(rb"(\d+) bytes spill stores", log)[1].decode()
    return ptx, f"registers={registers} spilled={spilled}"


def build_tiles(kernel, X, dtype, form, capability):
    from numba.cuda import types

    from nbkernels.backends.cuda.arrays import cupy
    from nbkernels.backends.cuda.tiles import Tiles, python_kernel

    cuda.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    vectors, symmetric = form
    design = Tiles(kernel, cupy.asarray(X), "X", dtype)._design
    design = design._replace(vectors=vectors, symmetric=symmetric)
    real = getattr(types, dtype)[::1]
    doubles = types.float64[::1]
    arrays = real, real, doubles, doubles, real, doubles if vectors else real
    signature = arrays + (types.int64,) * 4
    return build(python_kernel(design), signature, capability, design.itemsize)


def main(names):
    from numba.cuda import types

    import tests.backends.cuda.simulated  # noqa: F401 - It stands in for CuPy.
    from nbkernels.backends.cuda import mixed

    every = cases()
    for name in names or every:
        kernel, X = every[name]()
        # The code differs between GPUs only in whether it uses the tensor cores.
        for capability in CAPABILITIES if name == "wide" and not names else [H100]:
            for dtype in "float32", "float64":
                for form in FORMS[1:2] if names else FORMS:
                    ptx, resources = build_tiles(kernel, X, dtype, form, capability)
                    used = [
                        op for op in ("mma.sync", "ex2.approx", "fma.rn.f64", "atom.") if op in ptx
                    ]
                    print(name, dtype, form, capability, resources, "|", *used, flush=True)
    signature = types.float32[:, :], types.float64[::1], types.float64[:, ::1]
    for function in mixed._forward, mixed._backward:
        print(function.__name__, build(function, signature, H100, 8)[1])


if __name__ == "__main__":
    main(sys.argv[1:])
