"""All that needs numba-cuda's compiler or a real GPU: the names that tiles use, and a launch.

The tests replace this module, and so run the rest without either.
"""

import math
import operator
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np
from llvmlite import ir

from nbkernels._compile.formula.operations import ELEMENTARY
from nbkernels.backends.cuda.exp2 import exp2

if find_spec("numba_cuda") is None:
    raise ModuleNotFoundError('A GPU needs the extra: pip install "nbkernels[cuda]"')

from nbkernels.backends.cuda.numba_cuda import cuda  # It must come first.

# isort: split
from numba.cuda import types
from numba.cuda.extending import intrinsic, register_jitable

_WORD = ir.IntType(32)
_TF32_UNIT = 1 << 13  # The last of a float32's bits that the tensor cores read.
_REGISTERS = {4: 168, 8: 255}  # For each lane, by the floats' size. Fewer let more warps run.
# The operands are the result, A, B and C.
_MMA = (
    "mma.sync.aligned.m16n8k8.row.col.{types}"
    " {{$0,$1,$2,$3}}, {{$4,$5,$6,$7}}, {{$8,$9}}, {{$10,$11,$12,$13}};"
)


@intrinsic
def _four(_: Any, array: Any, place: Any) -> Any:
    """Load `array[place : place + 4]` at once. `place` is a multiple of 4; no one writes there."""
    four = types.UniTuple(array.dtype, 4)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        vector_type = ir.VectorType(context.get_value_type(array.dtype), 4)
        pointer = builder.bitcast(builder.gep(data, [args[1]]), vector_type.as_pointer())
        vector = builder.load(pointer, align=16)
        vector.set_metadata("invariant.load", builder.module.add_metadata([]))
        entries = [builder.extract_element(vector, _WORD(k)) for k in range(4)]
        return context.make_tuple(builder, four, entries)

    return four(array, types.int64), codegen


@intrinsic
def _tf32(_: Any, x: Any) -> Any:
    """Round a float32 to the 11 bits that the tensor cores read."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.add(builder.bitcast(args[0], _WORD), _WORD(_TF32_UNIT // 2))
        return builder.bitcast(builder.and_(bits, _WORD(-_TF32_UNIT)), args[0].type)

    return types.float32(types.float32), codegen


@intrinsic
def _mma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a lane's 4 entries of A B + C, from its 4 of the 16 x 8 A, 2 of the 8 x 8 B, 4 of C.

    All 32 lanes of a warp must call it together. A float32 factor is cut to TF32.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def entries(value: Any, count: int) -> list[Any]:
            return [builder.extract_value(value, k) for k in range(count)]

        factors = entries(args[0], 4) + entries(args[1], 2)
        if c.dtype == types.float32:  # TF32 numbers go in integer registers.
            factors = [builder.bitcast(entry, _WORD) for entry in factors]
            instruction = _MMA.format(types="f32.tf32.tf32.f32")
            registers = "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f"
        else:
            instruction = _MMA.format(types="f64.f64.f64.f64")
            registers = "=d,=d,=d,=d,d,d,d,d,d,d,d,d,d,d"
        operands = factors + entries(args[2], 4)
        result_type = ir.LiteralStructType([context.get_value_type(c.dtype)] * 4)
        prototype = ir.FunctionType(result_type, [operand.type for operand in operands])
        assembly = ir.InlineAsm(prototype, instruction, registers, side_effect=True)
        result = builder.call(assembly, operands, attrs=("convergent",))
        return context.make_tuple(builder, c, entries(result, 4))

    return c(a, b, c), codegen


def _float32_instruction(builder: Any, name: str, args: Any) -> Any:
    """Call a PTX instruction whose operands and result are float32."""
    operands = ", ".join(f"${k}" for k in range(len(args) + 1))
    prototype = ir.FunctionType(args[0].type, [arg.type for arg in args])
    registers = "=f" + ",f" * len(args)
    return builder.asm(prototype, f"{name}.f32 {operands};", registers, args, side_effect=False)


def _unary(name: str) -> Any:
    @intrinsic
    def function(_: Any, x: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _float32_instruction(builder, name, args)

        return types.float32(types.float32), codegen

    return function


@intrinsic
def _divide(_: Any, x: Any, y: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _float32_instruction(builder, "div.full", args)

    return types.float32(types.float32, types.float32), codegen


# The hardware's own instructions are within two units in the last place, and several times faster
# than the correctly rounded ones. As on the CPU, a power too small to be normal becomes 0.
_FLOAT32_NAMES = {
    "real": np.float32,
    "exp2": _unary("ex2.approx.ftz"),
    "sqrt": _unary("sqrt.approx"),
    "divide": _divide,
}
_FLOAT64_NAMES = {"real": np.float64, "exp2": register_jitable(exp2), "divide": operator.truediv}


def names(itemsize: int) -> dict[str, Any]:
    """Return the globals of generated code whose floats have this size."""
    functions = {name: getattr(math, name) for name in (*ELEMENTARY.values(), "fmod")}
    warp = {"cuda": cuda, "four": _four, "tf32": _tf32, "mma": _mma}
    return functions | warp | (_FLOAT32_NAMES if itemsize == 4 else _FLOAT64_NAMES)


def compile_kernel(function: Any, itemsize: int) -> Any:
    """Return the function as a kernel for `launch`. It compiles when it is first launched."""
    return cuda.jit(function, max_registers=_REGISTERS[itemsize])


def has_tensor_cores(itemsize: int) -> bool:
    """Whether the current GPU has `mma` for floats of this size."""
    least = (8, 0) if itemsize == 4 else (9, 0)
    return bool(cuda.get_current_device().compute_capability >= least)


def launch(kernel: Any, grid: tuple[int, int], threads: int, stream: int, *args: Any) -> None:
    """Queue a kernel on the stream with this address, which already orders its arrays."""
    views = [arg if isinstance(arg, int) else cuda.as_cuda_array(arg, sync=False) for arg in args]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # Small products are needed too.
        configured = kernel[grid, threads, cuda.external_stream(stream) if stream else 0]
    configured(*views)
