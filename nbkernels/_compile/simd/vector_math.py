"""Elementary functions on whole vector registers, accurate to a few units in the last place.

Numba's wheels have no vector maths library, and a scalar `exp` would cost more than all the rest
of a tile. Each function here reduces its argument to a short interval, and evaluates a polynomial
on that. Single numbers, and the rarer functions, go to the C library.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from nbkernels._compile import processor
from nbkernels._compile.pointers import INT
from nbkernels._compile.simd.assembler import DOUBLE, INT32, SINGLE, Value, Variable

# The degree of each polynomial, for float32 and for float64. A higher one is more accurate, and
# costs one more multiply-add for each value.
_EXP2_DEGREE = {SINGLE: 4, DOUBLE: 10}
_EXP2_DEGREE_WITH_TABLE = {SINGLE: 1, DOUBLE: 5}
_ATANH_DEGREE = {SINGLE: 4, DOUBLE: 9}
_SINE_DEGREE = {SINGLE: 4, DOUBLE: 7}
_HALF_ANGLE_DEGREE = {SINGLE: 4, DOUBLE: 8}

# A reduced angle's square is at most (pi / 2)^2 = 2.47. The rest is a margin for rounding.
_LARGEST_REDUCED_SQUARE = 2.6
# Reduction by a pi of two parts loses accuracy as the angle grows. Larger ones go to the C library.
_LARGEST_ANGLE = 1e5

_AVX512_BITS = 512
_CURRENT_ROUNDING = 4  # Intel's _MM_FROUND_CUR_DIRECTION.
_NEAREST_WITHOUT_EXCEPTION = 8  # Intel's _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC.


class _Format(NamedTuple):
    """An IEEE 754 format, with the integer type of the same size and NumPy's type for it."""

    integer: ir.IntType
    mantissa_bits: int
    bias: int
    numpy: type[np.floating]

    @property
    def rounder(self) -> float:
        """Adding this to a number rounds it to an integer, which the sum's low bits then hold."""
        return float(1.5 * 2**self.mantissa_bits)


_FORMATS = {
    SINGLE: _Format(INT32, mantissa_bits=23, bias=127, numpy=np.float32),
    DOUBLE: _Format(INT, mantissa_bits=52, bias=1023, numpy=np.float64),
}


@functools.cache
def _interpolate(function: Callable[..., Any], degree: int, low: float, high: float) -> list[float]:
    """Interpolate at Chebyshev points, which is nearly minimax. Coefficients come lowest first."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[low, high])
    polynomial = series.convert(kind=np.polynomial.Polynomial, domain=[-1, 1])
    return [float(coefficient) for coefficient in polynomial.coef]


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial whose coefficients come lowest first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.intrinsic("fmuladd", x, coefficient)
    return result


def _horner_in_halves(x: Value, coefficients: Sequence[float]) -> Value:
    """Do as `_horner`, with the even and the odd terms apart.

    Each step of Horner's rule waits for the last. Two chains cost one more multiplication, and
    halve the wait for a long polynomial.
    """
    square = x * x
    even = _horner(square, coefficients[0::2])
    odd = _horner(square, coefficients[1::2])
    return odd.intrinsic("fmuladd", x, even)


def by_lane(function: Callable[..., Value], *vectors: Value) -> Value:
    """Apply a function of single numbers to each lane in turn, in the first vector's type."""
    first = vectors[0]
    if not first.lanes:
        return function(*vectors)
    arrays = [Variable(vector).pointer.pointer_to(vector.element) for vector in vectors]
    results = arrays[0]
    with first.code.loop(0, first.lanes) as lane:
        arguments = [array[lane] for array in arrays]
        results[lane] = function(*arguments).astype(first.element)
    return results.load(first.lanes)


def _from_c_library(name: str, x: Value) -> Value:
    """Apply the C library's double-precision function of that name."""
    return by_lane(lambda number: x.code.call(name, DOUBLE, number.astype(DOUBLE)), x)


def _exp2_quotient(f: np.ndarray) -> np.ndarray:
    """q(f), where 2^f = 1 + f q(f). Approximating q leaves 2^0 exactly 1."""
    return np.asarray(np.expm1(f * math.log(2)) / f)


def _exp2_quotient_series(degree: int, radius: float) -> list[float]:
    # The interval is a hair lopsided so that no interpolation node falls on 0.
    return _interpolate(_exp2_quotient, degree, low=-radius, high=radius * 1.0001)


def _exp2_portable(x: Value) -> Value:
    """2^x = 2^k 2^f, where k is the nearest integer, and 2^k is made by setting exponent bits."""
    form = _FORMATS[x.element]
    x = x.maximum(-form.bias).minimum(form.bias + 1)  # At these limits, 2^k has the bits of 0, inf.
    shift = form.rounder + form.bias
    biased_k = x + shift
    f = x - (biased_k - shift)
    two_to_k = (biased_k.bitcast(form.integer) << form.mantissa_bits).bitcast(x.element)
    quotient_series = _exp2_quotient_series(_EXP2_DEGREE[x.element], radius=0.5)
    evaluate = _horner if x.element == SINGLE else _horner_in_halves
    return evaluate(f, quotient_series).intrinsic("fmuladd", f, 1.0) * two_to_k


def _exp2_avx512(x: Value) -> Value:
    """2^x = 2^k 2^(j / m) 2^f for one register, with integers k and 0 <= j < m, and |f| <= 1 / 2m.

    The m values of 2^(j / m) are a table in two registers, which shortens the polynomial for 2^f.
    """
    code = x.code
    form = _FORMATS[x.element]
    suffix = "ps.512" if x.element == SINGLE else "pd.512"
    m = 2 * x.lanes

    def unmasked(instruction: str, a: Value, b: Value) -> Value:
        every_lane = Value(code, ir.IntType(x.lanes)(-1))
        rounding = Value(code, INT32(_CURRENT_ROUNDING))
        name = f"llvm.x86.avx512.mask.{instruction}.{suffix}"
        return code.call(name, x.type, a, b, a, every_lane, rounding)

    shift = form.rounder / m
    shifted = x + shift  # This rounds x to k + j / m, and leaves j in the low bits.
    table = [2 ** (j / m) for j in range(m)]
    low_half = code.vector(x.element, table[: x.lanes])
    high_half = code.vector(x.element, table[x.lanes :])
    permute = f"llvm.x86.avx512.vpermi2var.{suffix}"
    entry = code.call(permute, x.type, low_half, shifted.bitcast(form.integer), high_half)

    # VREDUCE gives x less its nearest multiple of 1 / m, and VSCALEF(a, b) gives a 2^floor(b).
    log2_m = m.bit_length() - 1
    f = unmasked("reduce", x, Value(code, INT32(log2_m << 4 | _NEAREST_WITHOUT_EXCEPTION)))
    quotient_series = _exp2_quotient_series(_EXP2_DEGREE_WITH_TABLE[x.element], radius=0.5 / m)
    quotient = _horner(f, quotient_series)
    return unmasked("scalef", entry + entry * f * quotient, shifted - shift)


def concatenate(parts: list[Value]) -> Value:
    """Join vectors of one length end to end. Their number must be a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [left.shuffle(range(2 * left.lanes), right) for left, right in pairs]
    return parts[0]


def exp2(x: Value) -> Value:
    """2^x, exactly 1 at 0. Results too small to be normal become 0, as subnormals are slow."""
    form = _FORMATS[x.element]
    register_lanes = _AVX512_BITS // form.integer.width
    if processor.FAMILY != "avx512" or x.lanes % register_lanes != 0:
        return _exp2_portable(x)
    parts = []
    for start in range(0, x.lanes, register_lanes):
        register = x.shuffle(range(start, start + register_lanes))
        parts.append(_exp2_avx512(register))
    result = concatenate(parts)
    underflows = x < 2 - form.bias
    return underflows.select(0.0, result)


def log(x: Value) -> Value:
    """ln x = k ln 2 + 2 atanh(s), where x = m 2^k and s = (m - 1) / (m + 1).

    k is chosen so that sqrt(1/2) <= m < sqrt(2), which keeps s small.
    """
    form = _FORMATS[x.element]
    # A subnormal number has no exponent of its own. It is scaled up, and k is corrected for that.
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = is_subnormal.select(x * 2.0**form.mantissa_bits, x).bitcast(form.integer)
    least_m_bits = x.like(math.sqrt(0.5)).bitcast(form.integer)
    exponent = (bits - least_m_bits) >> form.mantissa_bits
    m = (bits - (exponent << form.mantissa_bits)).bitcast(x.element)
    k = exponent.astype(INT32).astype(x.element)  # AVX2 cannot convert from 64-bit integers.
    k -= is_subnormal.select(x.like(form.mantissa_bits), 0.0)

    s = (m - 1.0) / (m + 1.0)
    taylor_series = [2 / (2 * i + 1) for i in range(_ATANH_DEGREE[x.element] + 1)]
    result = s * _horner(s * s, taylor_series) + k * math.log(2)

    is_zero = x.equals(0.0)
    special = (x < 0.0).select(math.nan, x)  # NaN and +inf are their own logarithms.
    special = is_zero.select(-math.inf, special)
    return _is_positive_and_finite(x).select(result, special)


def log1p(x: Value) -> Value:
    """ln(1 + x), with a first-order correction for what the addition rounded away."""
    u = x + 1.0
    correction = (x - (u - 1.0)) / u
    return _is_positive_and_finite(u).select(correction, 0.0) + log(u)


def _is_positive_and_finite(x: Value) -> Value:
    return (x > 0.0) & (x < math.inf)


def _sine_quotient(z: np.ndarray) -> np.ndarray:
    """q(z), where sin r = r + r^3 q(r^2)."""
    return np.asarray((np.sinc(np.sqrt(z) / np.pi) - 1) / z)


def _shifted_sine(x: Value, phase: float, c_name: str) -> Value:
    """sin(x + phase pi), which the C library calls `c_name`.

    It equals (-1)^n sin r, where r = x + (phase - n) pi, and the integer n makes |r| <= pi / 2.
    Pi is held as the sum of two floats, so that r keeps its digits (Cody and Waite's reduction).
    """
    form = _FORMATS[x.element]
    shifted_n = x.intrinsic("fmuladd", 1 / math.pi, phase) + form.rounder
    multiple = phase - (shifted_n - form.rounder)
    pi_high = float(form.numpy(math.pi))
    pi_low = (math.pi - pi_high) + math.sin(math.pi)  # sin(math.pi) is what math.pi lacks of pi.
    r = multiple.intrinsic("fma", pi_high, x)
    r = multiple.intrinsic("fma", pi_low, r)

    degree = _SINE_DEGREE[x.element]
    series = _interpolate(_sine_quotient, degree, low=0.0, high=_LARGEST_REDUCED_SQUARE)
    sine = r + r * (r * r) * _horner(r * r, series)
    sign_bit = shifted_n.bitcast(form.integer) << (form.integer.width - 1)  # The parity of n.
    result = Variable((sine.bitcast(form.integer) ^ sign_bit).bitcast(x.element))

    is_too_large = x.intrinsic("fabs") > _LARGEST_ANGLE
    with x.code.if_then(is_too_large.any(), likely=False):
        result.value = _from_c_library(c_name, x)
    return result.value


_ON_VECTORS: dict[str, Callable[[Value], Value]] = {
    "exp2": exp2,
    "log": log,
    "log1p": log1p,
    "sin": functools.partial(_shifted_sine, phase=0.0, c_name="sin"),
    "cos": functools.partial(_shifted_sine, phase=0.5, c_name="cos"),
}


def elementary(name: str, x: Value) -> Value:
    """Apply the function that the C library calls `name` to a number or a vector."""
    if name in ("sqrt", "fabs"):  # Each is one instruction.
        return x.intrinsic(name)
    if x.lanes and name in _ON_VECTORS:
        return _ON_VECTORS[name](x)
    return _from_c_library(name, x)


def _half_angle_sine(z: np.ndarray) -> np.ndarray:
    """sin(pi r) / r, as a function of z = r^2."""
    return np.asarray(np.pi * np.sinc(np.sqrt(z)))


def _half_angle_cosine(z: np.ndarray) -> np.ndarray:
    """cos(pi r), as a function of z = r^2."""
    return np.asarray(np.cos(np.pi * np.sqrt(z)))


def cosine_and_sine(turns: Value) -> tuple[Value, Value]:
    """The cosine and the sine of 2 pi `turns`, by the double-angle formulas.

    Subtracting whole turns is exact, so this needs no fallback for large angles.
    """
    r = turns - turns.intrinsic("rint")
    degree = _HALF_ANGLE_DEGREE[turns.element]
    sine_series = _interpolate(_half_angle_sine, degree, low=0.0, high=0.25)  # As |r| <= 1 / 2.
    cosine_series = _interpolate(_half_angle_cosine, degree, low=0.0, high=0.25)
    half_sine = r * _horner(r * r, sine_series)
    half_cosine = _horner(r * r, cosine_series)
    cosine = 1.0 - (half_sine + half_sine) * half_sine
    sine = (half_sine + half_sine) * half_cosine
    return cosine, sine
