"""All that needs numba-cuda's compiler or a real GPU: the names that tiles use, and a launch.

The tests replace this module, and so run the rest without either.
"""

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

_FLOAT = ir.FloatType()
_WORD = ir.IntType(32)
# The operands are the result, A, B and C. A and B are TF32 numbers, which go in integer registers.
_MMA = (
    "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
    " {$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};"
)
_MMA_REGISTERS = "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f"


@intrinsic
def _tf32(_: Any, x: Any) -> Any:
    """Round a float32 to the 11 bits that the tensor cores read."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        prototype = ir.FunctionType(_WORD, [_FLOAT])
        bits = builder.asm(prototype, "cvt.rna.tf32.f32 $0, $1;", "=r,f", args, side_effect=False)
        return builder.bitcast(bits, _FLOAT)

    return types.float32(types.float32), codegen


@intrinsic
def _mma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a lane's 4 entries of A B + C, from its 4 of the 16 x 8 A, 2 of the 8 x 8 B, 4 of C.

    All 32 lanes of a warp must call it together.
    """
    four = types.UniTuple(types.float32, 4)
    two = types.UniTuple(types.float32, 2)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def entries(value: Any, count: int) -> list[Any]:
            return [builder.extract_value(value, k) for k in range(count)]

        factors = entries(args[0], 4) + entries(args[1], 2)
        operands = [builder.bitcast(entry, _WORD) for entry in factors] + entries(args[2], 4)
        result_type = ir.LiteralStructType([_FLOAT] * 4)
        prototype = ir.FunctionType(result_type, [operand.type for operand in operands])
        assembly = ir.InlineAsm(prototype, _MMA, _MMA_REGISTERS, side_effect=True)
        result = builder.call(assembly, operands, attrs=("convergent",))
        return context.make_tuple(builder, four, entries(result, 4))

    return four(four, two, four), codegen


def names(itemsize: int) -> dict[str, Any]:
    """Return the globals of generated code whose floats have this size."""
    functions = {name: getattr(math, name) for name in (*ELEMENTARY.values(), "fmod")}
    number_types = {"real": np.float32 if itemsize == 4 else np.float64, "index": np.uint64}
    return functions | number_types | {"cuda": cuda, "tf32": _tf32, "mma": _mma}


def has_tensor_cores() -> bool:
    """Whether the current GPU multiplies TF32."""
    return bool(cuda.get_current_device().compute_capability >= (8, 0))


def launch(kernel: Any, grid: tuple[int, int], threads: int, stream: int, *args: Any) -> None:
    """Queue a kernel on the stream with this address, which already orders its arrays."""
    views = [arg if isinstance(arg, int) else cuda.as_cuda_array(arg, sync=False) for arg in args]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # Small products are needed too.
        configured = kernel[grid, threads, cuda.external_stream(stream) if stream else 0]
    configured(*views)
