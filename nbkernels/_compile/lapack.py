"""The BLAS and LAPACK calls that Numba lacks, from Python or from compiled code.

They work in place on row-major matrices, in float32 or float64. Each matrix may be a slice of a
larger one, as long as its rows are contiguous.

Fortran sees the transpose of each matrix. So a lower triangle is passed as an upper one, left and
right are swapped, and a @ b is computed as b' a'. A routine's arguments are one tuple, since Numba
cannot unpack them into a call, and the comment on each is its name in the reference BLAS or LAPACK.

SciPy may be built for 32-bit or for 64-bit integers. Ours have 64 bits, which serves both: they are
passed by address, and Numba's machines are little-endian, so the first 32 bits hold the same
number.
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

from nbkernels._compile.decorators import jitable, overload
from nbkernels._compile.pointers import INT, as_integer
from nbkernels._compile.static import Static

Matrix = NDArray[Any]

CALL_OPERATIONS = 5e10  # The most to ask of one call, so that Python can answer Ctrl-C.

_PANEL = 32  # Columns reduced at a time, as in LAPACK's own `sytrd`.

# The values of the arguments that are characters.
_NO_TRANSPOSE = ord("N")
_TRANSPOSE = ord("T")
_UPPER = ord("U")
_LOWER = ord("L")
_LEFT = ord("L")
_RIGHT = ord("R")
_NON_UNIT_DIAGONAL = ord("N")
_TRIDIAGONAL_VECTORS = ord("I")

# An argument's name tells its kind. Any other is an array, and so is `info`, which is written to.
_SCALAR_ARGUMENTS = {
    "character": "compz diag side trans transa transb uplo",
    "integer": "incx incy k kd lda ldab ldb ldc ldw ldz liwork lwork m n nb nrhs",
    "real": "alpha beta",
}
_KINDS = {name: kind for kind, names in _SCALAR_ARGUMENTS.items() for name in names.split()}
_ADDRESSES: dict[str, int] = {}  # By the routine's full name, such as "dgemm".


def _declare(library: str, name: str, arguments: str) -> Static:
    """Find a routine in SciPy, in both precisions. Returns its name and its arguments' kinds.

    LLVM is given the addresses now, at import, because a cached caller is linked as it loads.
    """
    for full_name in "s" + name, "d" + name:
        address = get_cython_function_address(f"scipy.linalg.cython_{library}", full_name)
        _ADDRESSES[full_name] = address
        binding.add_symbol(f"nbkernels_{full_name}", address)
    kinds = tuple(_KINDS.get(argument, "array") for argument in arguments.split())
    return Static((name, kinds))


_GEMM = _declare("blas", "gemm", "transa transb m n k alpha a lda b ldb beta c ldc")
_SBMV = _declare("blas", "sbmv", "uplo n k alpha a lda x incx beta y incy")
_SYRK = _declare("blas", "syrk", "uplo trans n k alpha a lda beta c ldc")
_SYR2K = _declare("blas", "syr2k", "uplo trans n k alpha a lda b ldb beta c ldc")
_TRSM = _declare("blas", "trsm", "side uplo transa diag m n alpha a lda b ldb")
_LATRD = _declare("lapack", "latrd", "uplo n nb a lda e tau w ldw")
_ORMTR = _declare("lapack", "ormtr", "side uplo trans m n a lda tau c ldc work lwork info")
_PBTRF = _declare("lapack", "pbtrf", "uplo n kd ab ldab info")
_PBTRS = _declare("lapack", "pbtrs", "uplo n kd nrhs ab ldab b ldb info")
_POTRF = _declare("lapack", "potrf", "uplo n a lda info")
_POTRI = _declare("lapack", "potri", "uplo n a lda info")
_STEDC = _declare("lapack", "stedc", "compz n d e z ldz work lwork iwork liwork info")


@functools.cache
def _c_function(full_name: str, n_arguments: int) -> Any:
    """Return a routine as a function of so many pointers, which Python can call."""
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)
    return prototype(_ADDRESSES[full_name])


def _call(routine: Static, like: Matrix, arguments: tuple[Any, ...]) -> None:
    """Call a routine in the precision of `like`, passing every argument by reference."""
    name, kinds = routine.value
    is_float32 = like.itemsize == 4
    prefix = "s" if is_float32 else "d"
    scalar_types: dict[str, Any] = {
        "character": ctypes.c_byte,
        "integer": ctypes.c_int64,
        "real": ctypes.c_float if is_float32 else ctypes.c_double,
    }
    references = [
        value.ctypes.data if kind == "array" else ctypes.byref(scalar_types[kind](value))
        for kind, value in zip(kinds, arguments, strict=True)
    ]
    _c_function(prefix + name, len(kinds))(*references)


@intrinsic
def _generate_call(_: Any, routine: Any, like: Any, arguments: Any) -> Any:
    """Generate `_call` for compiled code, where the scalars are copied to the stack."""
    name, kinds = routine.value
    prefix = "s" if like.dtype == types.float32 else "d"
    symbol = f"nbkernels_{prefix}{name}"
    scalar_types = {"character": types.int8, "integer": types.int64, "real": like.dtype}

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        references = []
        values = cgutils.unpack_tuple(builder, args[2])
        for kind, given_type, value in zip(kinds, arguments, values, strict=True):
            if kind == "array":
                references.append(as_integer(context, builder, given_type, value))
            else:
                scalar = context.cast(builder, value, given_type, scalar_types[kind])
                on_stack = cgutils.alloca_once_value(builder, scalar)
                references.append(builder.ptrtoint(on_stack, INT))
        prototype = ir.FunctionType(ir.VoidType(), [INT] * len(references))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), references)
        return context.get_dummy_value()

    return types.none(routine, like, arguments), codegen


@overload(_call)
def _compiled_call(*_: Any) -> Any:
    return lambda routine, like, arguments: _generate_call(routine, like, arguments)


@jitable
def _stride(a: Matrix) -> int:
    """Return the leading dimension of `a`, raised for a degenerate shape to what BLAS accepts."""
    return max(a.strides[0] // a.itemsize, a.shape[1], 1)


@jitable
def subtract_product(
    c: Matrix, a: Matrix, b: Matrix, a_transposed: bool, b_transposed: bool
) -> None:
    """Subtract `a @ b` from c, with either factor transposed first."""
    a_operation = _TRANSPOSE if a_transposed else _NO_TRANSPOSE
    b_operation = _TRANSPOSE if b_transposed else _NO_TRANSPOSE
    inner_size = a.shape[0] if a_transposed else a.shape[1]
    arguments = (
        b_operation,  # transa
        a_operation,  # transb
        c.shape[1],  # m
        c.shape[0],  # n
        inner_size,  # k
        -1.0,  # alpha
        b,  # a
        _stride(b),  # lda
        a,  # b
        _stride(a),  # ldb
        1.0,  # beta
        c,  # c
        _stride(c),  # ldc
    )
    _call(_GEMM, c, arguments)


@jitable
def add_product(c: Matrix, a: Matrix, b: Matrix) -> None:
    """Add `a @ b` to c."""
    arguments = (
        _NO_TRANSPOSE,  # transa
        _NO_TRANSPOSE,  # transb
        c.shape[1],  # m
        c.shape[0],  # n
        a.shape[1],  # k
        1.0,  # alpha
        b,  # a
        _stride(b),  # lda
        a,  # b
        _stride(a),  # ldb
        1.0,  # beta
        c,  # c
        _stride(c),  # ldc
    )
    _call(_GEMM, c, arguments)


@jitable
def add_gram(c: Matrix, factor: float, a: Matrix) -> None:
    """Add `factor * a @ a.T` to the lower triangle of c."""
    arguments = (
        _UPPER,  # uplo
        _TRANSPOSE,  # trans
        len(c),  # n
        a.shape[1],  # k
        factor,  # alpha
        a,  # a
        _stride(a),  # lda
        1.0,  # beta
        c,  # c
        _stride(c),  # ldc
    )
    _call(_SYRK, c, arguments)


@jitable
def add_column_gram(c: Matrix, a: Matrix) -> None:
    """Add `a.T @ a` to the lower triangle of c."""
    arguments = (
        _UPPER,  # uplo
        _NO_TRANSPOSE,  # trans
        len(c),  # n
        len(a),  # k
        1.0,  # alpha
        a,  # a
        _stride(a),  # lda
        1.0,  # beta
        c,  # c
        _stride(c),  # ldc
    )
    _call(_SYRK, c, arguments)


@jitable
def solve_from_left(lower: Matrix, b: Matrix) -> None:
    """Overwrite b with `inv(lower) @ b`, for a lower triangular matrix."""
    arguments = (
        _RIGHT,  # side
        _UPPER,  # uplo
        _NO_TRANSPOSE,  # transa
        _NON_UNIT_DIAGONAL,  # diag
        b.shape[1],  # m
        b.shape[0],  # n
        1.0,  # alpha
        lower,  # a
        _stride(lower),  # lda
        b,  # b
        _stride(b),  # ldb
    )
    _call(_TRSM, b, arguments)


@jitable
def solve_from_right(b: Matrix, lower: Matrix, transposed: bool) -> None:
    """Overwrite b with `b @ inv(lower)`, or with `b @ inv(lower.T)`."""
    operation = _TRANSPOSE if transposed else _NO_TRANSPOSE
    arguments = (
        _LEFT,  # side
        _UPPER,  # uplo
        operation,  # transa
        _NON_UNIT_DIAGONAL,  # diag
        b.shape[1],  # m
        b.shape[0],  # n
        1.0,  # alpha
        lower,  # a
        _stride(lower),  # lda
        b,  # b
        _stride(b),  # ldb
    )
    _call(_TRSM, b, arguments)


@jitable
def factor_block(a: Matrix) -> bool:
    """Overwrite the lower triangle with its Cholesky factor. Returns whether there is one."""
    info = np.zeros(1, np.int64)
    arguments = (
        _UPPER,  # uplo
        len(a),  # n
        a,  # a
        _stride(a),  # lda
        info,  # info
    )
    _call(_POTRF, a, arguments)
    return bool(info[0] == 0)


@jitable
def invert_factored(a: Matrix) -> None:
    """Overwrite the Cholesky factor in the lower triangle with that triangle of the inverse."""
    arguments = (
        _UPPER,  # uplo
        len(a),  # n
        a,  # a
        _stride(a),  # lda
        np.zeros(1, np.int64),  # info
    )
    _call(_POTRI, a, arguments)


# A symmetric band matrix A is held as a C-ordered array, in which `band[j, k]` is A[j + k, j] and
# A[j, j + k]. Fortran sees that as its own storage of the lower triangle.


@jitable
def multiply_band(band: Matrix, x: Matrix, out: Matrix) -> None:
    """Write the band matrix times the vector x to `out`."""
    n, width = band.shape
    arguments = (
        _LOWER,  # uplo
        n,  # n
        width - 1,  # k
        1.0,  # alpha
        band,  # a
        width,  # lda
        x,  # x
        1,  # incx
        0.0,  # beta
        out,  # y
        1,  # incy
    )
    _call(_SBMV, band, arguments)


@jitable
def factor_band(band: Matrix) -> bool:
    """Overwrite a band matrix with its Cholesky factor. Returns whether there is one."""
    n, width = band.shape
    info = np.zeros(1, np.int64)
    arguments = (
        _LOWER,  # uplo
        n,  # n
        width - 1,  # kd
        band,  # ab
        width,  # ldab
        info,  # info
    )
    _call(_PBTRF, band, arguments)
    return bool(info[0] == 0)


@jitable
def solve_band(factor: Matrix, b: Matrix) -> None:
    """Multiply each row of b, in place, by the inverse of the band matrix that has this factor."""
    n, width = factor.shape
    info = np.zeros(1, np.int64)
    arguments = (
        _LOWER,  # uplo
        n,  # n
        width - 1,  # kd
        len(b),  # nrhs
        factor,  # ab
        width,  # ldab
        b,  # b
        n,  # ldb
        info,  # info
    )
    _call(_PBTRS, factor, arguments)


# The three stages of LAPACK's `syevd`, for Python only.


def _tridiagonalize(a: Matrix) -> tuple[Matrix, Matrix]:
    """Reduce `a` to the tridiagonal T = Q' a Q as `sytrd` does, with two calls for each panel.

    Overwrites `a` with T's diagonal, and with the Householder reflectors that make up Q. Returns
    T's off-diagonal, and the reflectors' scalar factors.
    """
    n = len(a)
    off_diagonal = np.zeros(n)
    tau = np.zeros(n)
    panel = np.zeros((_PANEL, n))
    for start in range(0, n, _PANEL):
        end = min(start + _PANEL, n)
        width = end - start
        arguments = (
            _LOWER,  # uplo
            n - start,  # n
            width,  # nb
            a[start:, start:],  # a
            n,  # lda
            off_diagonal[start:],  # e
            tau[start:],  # tau
            panel,  # w
            n,  # ldw
        )
        _call(_LATRD, a, arguments)
        if end < n:  # Apply the panel's reflectors to the rest of the matrix.
            update_arguments = (
                _LOWER,  # uplo
                _NO_TRANSPOSE,  # trans
                n - end,  # n
                width,  # k
                -1.0,  # alpha
                a[start:, end:],  # a
                n,  # lda
                panel[:, width:],  # b
                n,  # ldb
                1.0,  # beta
                a[end:, end:],  # c
                n,  # ldc
            )
            _call(_SYR2K, a, update_arguments)
    return off_diagonal, tau


def _tridiagonal_eigenvectors(diagonal: Matrix, off_diagonal: Matrix, work: Matrix) -> Matrix:
    """Return T's eigenvectors as rows, and overwrite `diagonal` with its rising eigenvalues."""
    n = len(diagonal)
    vectors = np.empty((n, n))
    integer_work = np.empty(5 * n + 3, np.int64)  # The size that `stedc` asks for.
    info = np.zeros(1, np.int64)
    arguments = (
        _TRIDIAGONAL_VECTORS,  # compz
        n,  # n
        diagonal,  # d
        off_diagonal,  # e
        vectors,  # z
        n,  # ldz
        work,  # work
        len(work),  # lwork
        integer_work,  # iwork
        len(integer_work),  # liwork
        info,  # info
    )
    _call(_STEDC, diagonal, arguments)
    if info[0]:
        raise np.linalg.LinAlgError("the eigenvalues did not converge")
    return vectors


def _back_transform(reflectors: Matrix, tau: Matrix, vectors: Matrix, work: Matrix) -> None:
    """Multiply each row of `vectors` by Q in place, with a call for each band of rows."""
    n = len(reflectors)
    info = np.zeros(1, np.int64)
    height = max(int(CALL_OPERATIONS / (2 * n * n)), _PANEL)
    for top in range(0, n, height):
        rows = vectors[top : top + height]
        arguments = (
            _LEFT,  # side
            _LOWER,  # uplo
            _NO_TRANSPOSE,  # trans
            n,  # m
            len(rows),  # n
            reflectors,  # a
            n,  # lda
            tau,  # tau
            rows,  # c
            n,  # ldc
            work,  # work
            len(work),  # lwork
            info,  # info
        )
        _call(_ORMTR, reflectors, arguments)


def eigenpairs_in_steps(a: Matrix) -> tuple[Matrix, Matrix]:
    """Return the rising eigenvalues of a symmetric matrix, and its eigenvectors as rows.

    This is LAPACK's `syevd`, in calls short enough for Python to answer Ctrl-C between them. It
    reads the upper triangle of `a`, which must be C-ordered and float64, and overwrites it.
    """
    n = len(a)
    off_diagonal, tau = _tridiagonalize(a)
    values = a.diagonal().copy()
    work = np.empty(n * n + 4 * n + 1)  # The size that `stedc` asks for, which `ormtr` reuses.
    vectors = _tridiagonal_eigenvectors(values, off_diagonal, work)
    _back_transform(a, tau, vectors, work)
    return values, vectors
