"""All that needs numba-cuda's compiler or a real GPU: the names that tiles use, and a launch."""

import math
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np
from llvmlite import ir

from nbkernels._compile.formula.operations import ELEMENTARY

if find_spec("numba_cuda") is None:
    raise ModuleNotFoundError('A GPU needs the extra: pip install "nbkernels[cuda]"')
vars(np).setdefault("row_stack", np.vstack)  # Gone from NumPy 2.5, and named by numba-cuda 0.30.

from numba import cuda
from numba.cuda import types
from numba.cuda.extending import intrinsic

_SINGLE, _WORD = ir.FloatType(), ir.IntType(32)
_MMA = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"


@intrinsic
def _tf32(_: Any, x: Any) -> Any:
    """The nearest number with the 11 bits that the tensor cores read."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_WORD, [_SINGLE])
        return builder.bitcast(
            builder.asm(kind, "cvt.rna.tf32.f32 $0, $1;", "=r,f", args, False), _SINGLE
        )

    return types.float32(types.float32), codegen


@intrinsic
def _mma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """A lane's 4 entries of A B + C, from its 4 of the 16 x 8 A, 2 of the 8 x 8 B, and 4 of C."""
    four, two = types.UniTuple(types.float32, 4), types.UniTuple(types.float32, 2)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_value(arg, k) for arg in args for k in range(arg.type.count)]
        parts[:6] = [builder.bitcast(part, _WORD) for part in parts[:6]]
        kind = ir.FunctionType(ir.LiteralStructType([_SINGLE] * 4), [part.type for part in parts])
        text = _MMA + " {$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};"
        code = ir.InlineAsm(kind, text, ",".join(["=f"] * 4 + ["r"] * 6 + ["f"] * 4), True)
        result = builder.call(code, parts, attrs=("convergent",))
        return context.make_tuple(
            builder, four, [builder.extract_value(result, k) for k in range(4)]
        )

    return four(four, two, four), codegen


def names(itemsize: int) -> dict[str, Any]:
    """The globals of generated code."""
    functions = {name: getattr(math, name) for name in (*ELEMENTARY.values(), "fmod")}
    kinds = {"real": np.float32 if itemsize == 4 else np.float64, "index": np.uint64}
    return functions | kinds | {"cuda": cuda, "tf32": _tf32, "mma": _mma}


def has_tensor_cores() -> bool:
    """Whether the current GPU multiplies TF32."""
    return bool(cuda.get_current_device().compute_capability >= (8, 0))


def launch(kernel: Any, grid: tuple[int, int], threads: int, stream: int, *args: Any) -> None:
    """Queue a kernel on the stream with this address, which already orders its arrays."""
    views = [a if isinstance(a, int) else cuda.as_cuda_array(a, sync=False) for a in args]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # Small products are needed too.
        configured = kernel[grid, threads, cuda.external_stream(stream) if stream else 0]
    configured(*views)
