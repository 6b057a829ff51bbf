"""A pytest plugin that stands in for CuPy and the tensor cores, under Numba's CUDA simulator.

Its arrays are as strict as CuPy's: they do not mix with NumPy's, or turn into them unasked. The
simulator is slow, so with TILES_ON_CPU=1 the tiles are compiled for the CPU, and real sizes run.
"""

import contextlib
import functools
import inspect
import math
import os
import re
import sys
import threading
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.special
from numba import njit

from nbkernels._compile.formula.operations import ELEMENTARY
from nbkernels.backends.cuda import source
from nbkernels.backends.cuda.exp2 import exp2
from nbkernels.backends.cuda.numba_cuda import cuda

TRANSFERS = []  # The entries of each copy to or from the device.
WAITS = []
CARD = SimpleNamespace(free=10**9, tensor_products=0)
# CuPy passes a NumPy function on to its own of the same name, if it has one. It has these. Look
# any other up in CuPy's manual before adding it.
DISPATCHED = {np.concatenate, np.diag, np.tril, np.triu, np.where, np.zeros_like}


def unwrap(value, strict=True):
    if isinstance(value, tuple | list):
        return type(value)(unwrap(item, strict) for item in value)
    if strict and isinstance(value, np.ndarray):
        raise TypeError("a NumPy array among arrays on the device")
    return value.data if isinstance(value, Array) else value


def lifted(function):
    def call(*args, **options):
        with np.errstate(all="ignore"):
            result = function(*unwrap(args), **{key: unwrap(v) for key, v in options.items()})
        return Array(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result

    return call


class Array(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, data):
        self.data = data

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        member = getattr(self.data, name)
        return lifted(member) if callable(member) else Array(member) if name == "T" else member

    def __array__(self, *args, **options):
        raise TypeError("an implicit copy from the device")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return lifted(getattr(ufunc, method))(*args, **options)

    def __array_function__(self, function, types, args, options):
        return lifted(function)(*args, **options) if function in DISPATCHED else NotImplemented

    def __getitem__(self, key):
        return Array(np.asarray(self.data[unwrap(key, False)]))

    def __setitem__(self, key, value):
        self.data[unwrap(key, False)] = unwrap(value)

    def __dlpack_device__(self):
        return 2, 0

    def __len__(self):
        return len(self.data)

    def __bool__(self):
        return bool(self.data)

    def __float__(self):
        return float(self.data)

    def __int__(self):
        return int(self.data)


def asarray(value, dtype=None):
    if isinstance(value, Array):
        return value
    if hasattr(value, "__cuda_array_interface__"):
        return value.array
    TRANSFERS.append(np.size(value))
    return Array(np.array(value, dtype))


def asnumpy(array):
    TRANSFERS.append(array.size)
    return array.data.copy()


def tf32(x):
    bits = np.array(x, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)[()]


WARPS = [
    (threading.Barrier(32, timeout=120), np.empty((16, 8)), np.empty((8, 8))) for _ in range(4)
]


def mma(a, b, c):
    """With the fragments of mma.m16n8k8, as the PTX manual lays them out."""
    warp, lane = divmod(threading.current_thread().threadIdx.x, 32)
    (barrier, A, B), (group, member) = WARPS[warp], divmod(lane, 4)
    real = type(c[0])
    if real is np.float32:  # The cores read only the first 11 bits.
        a, b = ((np.float32(x).view(np.uint32) >> 13 << 13).view(np.float32) for x in (a, b))
    A[[group, group + 8] * 2, [member] * 2 + [member + 4] * 2] = a
    B[[member, member + 4], group] = b
    barrier.wait()
    product = (A @ B)[[group] * 2 + [group + 8] * 2, [2 * member, 2 * member + 1] * 2]
    barrier.wait()
    CARD.tensor_products += 1
    return tuple(real(product + c))


def shuffle(cuda, mask, value, bit):
    warp, lane = divmod(threading.current_thread().threadIdx.x, 32)
    barrier, A, _ = WARPS[warp]
    A.flat[lane] = value
    barrier.wait()
    received = type(value)(A.flat[lane ^ bit])
    barrier.wait()
    return received


def four(array, place):
    if place % 4 != 0 or place < 0:
        raise IndexError("a load of four numbers is out of line")
    return array[place], array[place + 1], array[place + 2], array[place + 3]


def names(itemsize):
    functions = {
        c_name: getattr(np, name, scipy.special.erf) for name, c_name in ELEMENTARY.items()
    }
    functions |= {"divide": np.divide, "fmod": np.fmod, "real": np.float32}
    if itemsize == 8:
        functions |= {"exp2": exp2, "real": np.float64}
    return functions | {"cuda": cuda, "four": four, "tf32": tf32, "mma": mma}


def launch(kernel, grid, threads, stream, *args):
    assert all(isinstance(a, int) or a.data.flags.c_contiguous for a in args)
    kernel[grid, threads](*unwrap(args))


def in_turn(text, scope):
    """A kernel's source with a thread's numbers as arguments, in a loop over the threads."""
    text = re.sub(r"\)( -> None)?:", ", threadIdx_x, blockIdx_x, blockIdx_y):", text, count=1)
    exec(re.sub(r"cuda\.(\w+)\.", r"\1_", text), scope)
    name = re.match(r"def (\w+)", text)[1]
    one_thread = njit(scope[name], error_model="numpy", boundscheck=True)

    @njit
    def run(grid, threads, *args):
        for place in np.ndindex((threads,) + grid):
            one_thread(*(args + place))

    return run


def compiled_for_cpu(design):
    scope = names(design.itemsize) | {"erf": math.erf, "four": njit(four, boundscheck=True)}
    scope |= {"float64": np.float64, "index": np.uint64, "inf": math.inf}
    if design.itemsize == 8:
        scope["exp2"] = njit(exp2)
    return in_turn(source.source(design), scope)


def add_row_sums_in_turn(code, vector):
    """Lanes that run one after another cannot exchange their sums, and need not."""
    for r in range(4):
        with code.block(f"if top + g + {8 * r} < n"):
            place = f"(share * {code.design.vectors} + {vector}) * n + top + g + {8 * r}"
            code.line(f"out[{place}] += s{vector}_{r}")


def launch_on_cpu(kernel, grid, threads, stream, *args):
    kernel(grid, threads, *unwrap(args))


def solve_triangular(a, b, **options):
    return scipy.linalg.solve_triangular(a, b.astype(a.dtype), **options)  # SciPy would promote.


def install(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members)
    return module


STREAM = SimpleNamespace(ptr=0, synchronize=lambda: WAITS.append(1))
runtime = SimpleNamespace(
    getDeviceCount=lambda: 1, getDevice=lambda: 0, memGetInfo=lambda: (CARD.free, 0)
)
cupy = install(
    "cupy",
    ndarray=Array,
    asarray=asarray,
    empty=lambda shape, dtype=float: Array(np.full(shape, np.nan, dtype)),
    asnumpy=asnumpy,
    linalg=SimpleNamespace(cholesky=lifted(np.linalg.cholesky)),
    cuda=SimpleNamespace(runtime=runtime, get_current_stream=lambda: STREAM),
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    __getattr__=lambda name: lifted(getattr(np, name)) if name[0] != "_" else getattr(None, name),
)
install("cupyx", errstate=lambda linalg: contextlib.nullcontext())
install("cupyx.scipy.linalg", solve_triangular=lifted(solve_triangular))
install("cupyx.scipy.special", erf=lifted(scipy.special.erf))
if os.environ.get("NUMBA_ENABLE_CUDASIM"):
    from numba.cuda.simulator.kernelapi import FakeCUDAModule

    FakeCUDAModule.syncwarp = lambda self: None  # `mma` has its own barrier.
    FakeCUDAModule.shfl_xor_sync = shuffle
    install(
        "nbkernels.backends.cuda.primitives",
        names=names,
        launch=launch,
        has_tensor_cores=lambda itemsize: True,
        compile_kernel=lambda function, itemsize: cuda.jit(function),
    )
elif os.environ.get("TILES_ON_CPU"):
    install(
        "nbkernels.backends.cuda.primitives",
        compile_kernel=lambda f, itemsize: in_turn(inspect.getsource(f), dict(f.__globals__)),
        launch=launch_on_cpu,
        has_tensor_cores=lambda itemsize: False,
    )
    from nbkernels.backends.cuda import tiles

    source._MOST_NODES = 0  # Narrow tiles compile faster.
    source._Writer.write_row_sums = add_row_sums_in_turn
    tiles._LEAST_BANDS = math.inf
    tiles._compiled = functools.cache(compiled_for_cpu)
