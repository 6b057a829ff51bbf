"""Elementary functions on whole vector registers, accurate to a few units in the last place.

Numba's wheels have no vector maths library, and a scalar `exp` would cost more than all the rest
of a tile. Single numbers, and the rarer functions, go to the C library.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from nbkernels._compile import processor
from nbkernels._compile.assembler import DOUBLE, INT32, SINGLE, Value
from nbkernels._compile.pointers import INT


class _Format(NamedTuple):
    integer: ir.IntType
    mantissa_bits: int
    bias: int
    numpy: type[np.floating]

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to a whole one, which the low bits then hold."""
        return float(1.5 * 2**self.mantissa_bits)


def _format(x: Value) -> _Format:
    if x.element == SINGLE:
        return _Format(INT32, 23, 127, np.float32)
    return _Format(INT, 52, 1023, np.float64)


@functools.cache
def _fit(function: Callable[..., Any], degree: int, low: float, high: float) -> list[float]:
    """Coefficients, lowest first, of a polynomial that is close to the best on the interval."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[low, high])
    return [float(c) for c in series.convert(kind=np.polynomial.Polynomial, domain=[-1, 1]).coef]


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result.llvm("fmuladd", x, coefficient)
    return result


def by_lane(function: Callable[..., Value], *vectors: Value) -> Value:
    """Apply a function of single numbers to each lane in turn."""
    first = vectors[0]
    if not first.lanes:
        return function(*vectors)
    places = [first.code.variable(vector).pointer_to(vector.element) for vector in vectors]
    with first.code.loop(0, first.lanes) as lane:
        places[0][lane] = function(*(place[lane] for place in places)).to(first.element)
    return places[0].load(first.lanes)


def from_c_library(name: str, x: Value) -> Value:
    """The C library's function of that name, in double precision."""
    return by_lane(lambda number: x.code.call(name, DOUBLE, number.to(DOUBLE)), x)


def _exp2_slope(f: np.ndarray) -> np.ndarray:
    return np.asarray(np.expm1(f * math.log(2)) / f)


def _exp2_slope_series(degree: int, reach: float) -> list[float]:
    # The interval is a hair lopsided so that no interpolation node falls on 0.
    return _fit(_exp2_slope, degree, -reach, reach * 1.0001)


def _exp2_avx512(x: Value) -> Value:
    """`exp2` of one register. A table of 2^(j/m), held in two more, shortens the polynomial."""
    code, form = x.code, _format(x)
    letters, entries = "ps" if x.element == SINGLE else "pd", 2 * x.lanes
    every_lane, default_rounding = Value(code, ir.IntType(x.lanes)(-1)), Value(code, INT32(4))

    def instruction(name: str, a: Value, b: Value) -> Value:
        name = f"llvm.x86.avx512.mask.{name}.{letters}.512"
        return code.call(name, x.type, a, b, a, every_lane, default_rounding)

    shifted = x + form.rounder / entries  # Its low bits are j.
    powers = [x.element(2 ** (j / entries)) for j in range(entries)]
    low, high = (Value(code, x.type(half)) for half in (powers[: x.lanes], powers[x.lanes :]))
    name = f"llvm.x86.avx512.vpermi2var.{letters}.512"
    entry = code.call(name, x.type, low, shifted.bits_as(form.integer), high)
    to_nearest_step = (entries.bit_length() - 1) << 4 | 8
    rest = instruction("reduce", x, Value(code, INT32(to_nearest_step)))
    slope = _horner(rest, _exp2_slope_series(1 if x.element == SINGLE else 5, 0.5 / entries))
    return instruction("scalef", entry + entry * rest * slope, shifted - form.rounder / entries)


def exp2(x: Value) -> Value:
    """2 ** x, exactly 1 at 0. Results too small to be normal are 0: they are slow to work with."""
    form = _format(x)
    lanes = 512 // form.integer.width
    if processor.FAMILY == "avx512" and x.lanes % lanes == 0:
        parts = [_exp2_avx512(x.shuffle(range(k, k + lanes))) for k in range(0, x.lanes, lanes)]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [left.shuffle(range(2 * left.lanes), right) for left, right in pairs]
        return Value.select(x < 2 - form.bias, 0.0, parts[0])
    x = x.at_least(-form.bias).at_most(form.bias + 1)
    shifted = x + (form.rounder + form.bias)
    rest = x - (shifted - (form.rounder + form.bias))
    scale = (shifted.bits_as(form.integer) << form.mantissa_bits).bits_as(x.element)
    return _horner(rest, [1.0, *_exp2_slope_series(4 if x.element == SINGLE else 10, 0.5)]) * scale


def log(x: Value) -> Value:
    """The natural logarithm: with x = m 2^k and s = (m - 1) / (m + 1), k ln 2 + 2 atanh(s)."""
    form = _format(x)
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = subnormal.select(x * 2.0**form.mantissa_bits, x).bits_as(form.integer)
    exponent = (bits - x.like(math.sqrt(0.5)).bits_as(form.integer)) >> form.mantissa_bits
    mantissa = (bits - (exponent << form.mantissa_bits)).bits_as(x.element)
    k = exponent.to(INT32).to(x.element) - subnormal.select(x.like(form.mantissa_bits), 0.0)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = [2 / (2 * i + 1) for i in range(5 if x.element == SINGLE else 10)]
    result = s * _horner(s * s, series) + k * math.log(2)
    special = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return Value.select((x > 0.0) & (x < math.inf), result, special)


def log1p(x: Value) -> Value:
    """log(1 + x), corrected for what the addition rounded away."""
    u = x + 1.0
    lost = (x - (u - 1.0)) / u
    return Value.select((u > 0.0) & (u < math.inf), lost, 0.0) + log(u)


def _sine_ratio(z: np.ndarray) -> np.ndarray:
    return np.asarray((np.sinc(np.sqrt(z) / np.pi) - 1) / z)


def _sine(name: str, x: Value, half_turns: float) -> Value:
    """sin(x + half_turns * pi), reduced to [-pi/2, pi/2] by a multiple of pi held in parts."""
    form = _format(x)
    shifted = x.llvm("fmuladd", 1 / math.pi, half_turns) + form.rounder
    multiple = half_turns - (shifted - form.rounder)
    head = float(form.numpy(math.pi))
    tail = (math.pi - head) + math.sin(math.pi)  # sin(pi) is what the double pi lacks.
    r = multiple.llvm("fma", tail, multiple.llvm("fma", head, x))
    series = _fit(_sine_ratio, 4 if x.element == SINGLE else 7, 0.0, 2.6)
    sine = r + r * (r * r) * _horner(r * r, series)
    sign = shifted.bits_as(form.integer) << (form.integer.width - 1)
    result = x.code.variable((sine.bits_as(form.integer) ^ sign).bits_as(x.element))
    with x.code.when((x.llvm("fabs") > 1e5).any(), likely=False):
        result[0] = from_c_library(name, x)
    return result[0]


_ON_VECTORS: dict[str, Callable[[Value], Value]] = {
    "exp2": exp2,
    "log": log,
    "log1p": log1p,
    "sin": lambda x: _sine("sin", x, 0.0),
    "cos": lambda x: _sine("cos", x, 0.5),
}


def elementary(name: str, x: Value) -> Value:
    """The function that the C library calls `name`, on a number or a vector."""
    if name in ("sqrt", "fabs"):
        return x.llvm(name)
    if x.lanes and name in _ON_VECTORS:
        return _ON_VECTORS[name](x)
    return from_c_library(name, x)


def _half_sine(z: np.ndarray) -> np.ndarray:
    return np.asarray(np.pi * np.sinc(np.sqrt(z)))


def _half_cosine(z: np.ndarray) -> np.ndarray:
    return np.asarray(np.cos(np.pi * np.sqrt(z)))


def cosine_and_sine(turns: Value) -> tuple[Value, Value]:
    """Of 2 pi turns, from the half angle. Counted in turns, an angle is reduced without error."""
    r = turns - turns.llvm("rint")
    degree = 4 if turns.element == SINGLE else 8
    sine = r * _horner(r * r, _fit(_half_sine, degree, 0.0, 0.25))
    cosine = _horner(r * r, _fit(_half_cosine, degree, 0.0, 0.25))
    return 1.0 - (sine + sine) * sine, (sine + sine) * cosine
