"""The BLAS and LAPACK calls that Numba lacks, in place on row-major blocks, from both worlds.

Each matrix may be a slice of a larger one, as long as its rows are contiguous. Fortran sees the
transpose, which is why sides and triangles look swapped below.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from numpy.typing import NDArray

from nbkernels._compile.options import compiled_as, jitable, replaceable
from nbkernels._compile.pointers import INT, as_integer
from nbkernels._compile.static import Static

Matrix = NDArray[Any]

CALL_OPERATIONS = 5e10  # The most to ask of one call, so that Python can answer Ctrl-C.

_LIBRARIES = dict.fromkeys(["gemm", "sbmv", "syrk", "trsm"], "blas")
_LIBRARIES |= dict.fromkeys(["pbtrf", "pbtrs", "potrf"], "lapack")
_PYTHON_ONLY = {"syr2k": "blas", "latrd": "lapack", "ormtr": "lapack", "stedc": "lapack"}
_ADDRESSES = {
    prefix + name: get_cython_function_address(f"scipy.linalg.cython_{library}", prefix + name)
    for name, library in _LIBRARIES.items()
    for prefix in "sd"
}
for _name, _address in _ADDRESSES.items():  # At import: a cached caller is linked as it loads.
    binding.add_symbol(f"nbkernels_{_name}", _address)

# The letters spell each routine's arguments: a character, an integer, a real or an array.
_GEMM, _SYRK = Static(("gemm", "cciiiraiairai")), Static(("syrk", "cciirairai"))
_TRSM, _POTRF = Static(("trsm", "cccciiraiai")), Static(("potrf", "ciaia"))
_SBMV, _PBTRF = Static(("sbmv", "ciiraiairai")), Static(("pbtrf", "ciiaia"))
_PBTRS = Static(("pbtrs", "ciiiaiaia"))
_LATRD, _SYR2K = Static(("latrd", "ciiaiaaai")), Static(("syr2k", "cciiraiairai"))
_STEDC, _ORMTR = Static(("stedc", "ciaaaiaiaia")), Static(("ormtr", "ccciiaiaaiaia"))
_N, _T, _U, _L, _R, _I = b"NTULRI"
_PANEL = 32  # Columns reduced at a time, as in LAPACK's own `sytrd`.


@functools.cache
def _c_function(name: str, arity: int) -> Any:
    library = _LIBRARIES.get(name[1:]) or _PYTHON_ONLY[name[1:]]
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(address)


def _fortran(routine: Static, like: Matrix, arguments: tuple[Any, ...]) -> None:
    """Call a routine in the precision of `like`, passing every argument by reference."""
    name, letters = routine.value
    prefix, real = ("s", ctypes.c_float) if like.itemsize == 4 else ("d", ctypes.c_double)
    scalars: dict[str, Any] = {"c": ctypes.c_byte, "i": ctypes.c_int, "r": real}
    references = [
        value.ctypes.data if letter == "a" else ctypes.byref(scalars[letter](value))
        for letter, value in zip(letters, arguments, strict=True)
    ]
    _c_function(prefix + name, len(letters))(*references)


@intrinsic
def _fortran_intrinsic(_: Any, routine: Any, like: Any, arguments: Any) -> Any:
    name, letters = routine.value
    symbol = f"nbkernels_{'s' if like.dtype == types.float32 else 'd'}{name}"
    scalars = {"c": types.int8, "i": types.intc, "r": like.dtype}

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        references = []
        values = cgutils.unpack_tuple(builder, args[2])
        for letter, kind, value in zip(letters, arguments, values, strict=True):
            if letter == "a":
                references.append(as_integer(context, builder, kind, value))
            else:
                scalar = context.cast(builder, value, kind, scalars[letter])
                references.append(builder.ptrtoint(cgutils.alloca_once_value(builder, scalar), INT))
        prototype = ir.FunctionType(ir.VoidType(), [INT] * len(references))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), references)
        return context.get_dummy_value()

    return types.none(routine, like, arguments), codegen


compiled_as(_fortran)(
    lambda *_: lambda routine, like, args: _fortran_intrinsic(routine, like, args)
)


@jitable
def _stride(a: Matrix) -> int:
    return max(a.strides[0] // a.itemsize, a.shape[1], 1)


@replaceable
def subtract_product(
    c: Matrix, a: Matrix, b: Matrix, a_transposed: bool, b_transposed: bool
) -> None:
    """`c -= a @ b`, with either factor transposed first."""
    flags = _T if b_transposed else _N, _T if a_transposed else _N
    sizes = c.shape[1], c.shape[0], a.shape[0] if a_transposed else a.shape[1]
    _fortran(_GEMM, c, flags + sizes + (-1.0, b, _stride(b), a, _stride(a), 1.0, c, _stride(c)))


@jitable
def add_product(c: Matrix, a: Matrix, b: Matrix) -> None:
    """`c += a @ b`."""
    sizes = _N, _N, c.shape[1], c.shape[0], a.shape[1]
    _fortran(_GEMM, c, sizes + (1.0, b, _stride(b), a, _stride(a), 1.0, c, _stride(c)))


@replaceable
def add_gram(c: Matrix, factor: float, a: Matrix) -> None:
    """`c += factor * a @ a.T`, on the lower triangle only."""
    _fortran(_SYRK, c, (_U, _T, len(c), a.shape[1], factor, a, _stride(a), 1.0, c, _stride(c)))


@replaceable
def add_column_gram(c: Matrix, a: Matrix) -> None:
    """`c += a.T @ a`, on the lower triangle only."""
    _fortran(_SYRK, c, (_U, _N, len(c), len(a), 1.0, a, _stride(a), 1.0, c, _stride(c)))


@replaceable
def solve_from_left(lower: Matrix, b: Matrix) -> None:
    """`b = inv(lower) @ b`."""
    sizes = b.shape[1], b.shape[0]
    _fortran(_TRSM, b, (_R, _U, _N, _N) + sizes + (1.0, lower, _stride(lower), b, _stride(b)))


@replaceable
def solve_from_right(b: Matrix, lower: Matrix, transposed: bool) -> None:
    """`b = b @ inv(lower)`, or `b @ inv(lower.T)`."""
    flags, sizes = (_L, _U, _T if transposed else _N, _N), (b.shape[1], b.shape[0])
    _fortran(_TRSM, b, flags + sizes + (1.0, lower, _stride(lower), b, _stride(b)))


@replaceable
def factor_block(a: Matrix) -> bool:
    """Replace the lower triangle by its Cholesky factor. False if `a` is not positive definite."""
    info = np.zeros(1, np.intc)
    _fortran(_POTRF, a, (_U, len(a), a, _stride(a), info))
    return bool(info[0] == 0)


@jitable
def multiply_band(band: Matrix, x: Matrix, out: Matrix) -> None:
    """`out = A @ x` for one vector, where `band[j, k]` is `A[j + k, j]` and `A[j, j + k]`."""
    n, width = band.shape
    _fortran(_SBMV, band, (_L, n, width - 1, 1.0, band, width, x, 1, 0.0, out, 1))


@jitable
def factor_band(band: Matrix) -> bool:
    """`factor_block` for such a band."""
    (n, width), info = band.shape, np.zeros(1, np.intc)
    _fortran(_PBTRF, band, (_L, n, width - 1, band, width, info))
    return bool(info[0] == 0)


@jitable
def solve_band(factor: Matrix, b: Matrix) -> None:
    """Multiply each row of b by the inverse of the matrix that has this factor."""
    (n, width), info = factor.shape, np.zeros(1, np.intc)
    _fortran(_PBTRS, factor, (_L, n, width - 1, len(b), factor, width, b, n, info))


def eigenpairs_in_steps(a: Matrix) -> tuple[Matrix, Matrix]:
    """The rising eigenvalues of a symmetric matrix, and its vectors as rows. Python only.

    These are the three stages of LAPACK's `syevd`, in calls short enough for Python to answer
    Ctrl-C between them. It reads the upper triangle of `a`, and overwrites it.
    """
    n = len(a)
    off_diagonal, reflectors = np.zeros(n), np.zeros(n)
    panel = np.zeros((_PANEL, n))
    for i in range(0, n, _PANEL):
        width = min(_PANEL, n - i)
        rest = n - i - width
        outputs = off_diagonal[i:], reflectors[i:], panel, n
        _fortran(_LATRD, a, (_L, n - i, width, a[i:, i:], n, *outputs))
        if rest:
            update = -1.0, a[i:, i + width :], n, panel[:, width:], n
            _fortran(_SYR2K, a, (_L, _N, rest, width, *update, 1.0, a[i + width :, i + width :], n))

    values, vectors = a.diagonal().copy(), np.empty((n, n))
    work, integers = np.empty(n * n + 4 * n + 1), np.empty(5 * n + 3, np.intc)
    info = np.zeros(1, np.intc)
    spaces = work, len(work), integers, len(integers)
    _fortran(_STEDC, a, (_I, n, values, off_diagonal, vectors, n, *spaces, info))
    if info[0]:
        raise np.linalg.LinAlgError("the eigenvalues did not converge")

    height = max(int(CALL_OPERATIONS / (2 * n * n)), _PANEL)
    for top in range(0, n, height):
        rows = vectors[top : top + height]
        given = n, len(rows), a, n, reflectors, rows, n
        _fortran(_ORMTR, a, (_L, _L, _N, *given, work, len(work), info))
    return values, vectors
