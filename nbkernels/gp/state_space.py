"""A Gaussian process on a line, exactly and in linear time, by a Kalman filter and smoother.

A Matern kernel, a damped cosine, and their sums and products are sums of *terms*

    k(t) = polynomial(r t) exp(-r t) cos(w t),  for a lag t >= 0.

So k(t) = h' F(t) g, for a small matrix with F(s + t) = F(s) F(t): the process has a few *states*
(Hartikainen and Särkkä, 2010). A term's block of F is a Jordan block, times a rotation if w > 0.

Filter: go through the sorted times. Keep the states' mean m, and the part D of their covariance
that the rows so far explain. At each row, with its noise e and its lag t,

    m = F m,   D = F D F',   s = k(0) + e - h'D h,   v = y - h'm,   gain = (g - D h) / s,
    m += gain v,   D += gain s gain'.

v is the row's prediction error and s its variance, from which `innovations.py` has the likelihood.

Smoother: go back, and keep what the later rows say of the states, as a vector r and a matrix N
(Bryson and Frazier; Bierman, 1973). A new point then needs only the row on each side of it.

Cost: for d states, about 2 d^3 operations a row. To predict, it keeps 2 d + 2 d^2 numbers a row.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import InputError, Static, by_type, jitable, njit, stack_doubles
from nbkernels._inputs import Doubles, Floats, Rows, dense_chunk, require_memory
from nbkernels.gp.data import Data
from nbkernels.gp.innovations import Errors
from nbkernels.kernels.base import Constant, Kernel, Power, Product, Sum
from nbkernels.kernels.columns import Columns, unwrapped
from nbkernels.kernels.damped_cosine import DampedCosine
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.matern import Matern
from nbkernels.prediction.predictor import Predictor

MOST_STATES = 24  # Beyond this, a row costs as much as its neighbours would in `vecchia.py`.
_ROOM = MOST_STATES * MOST_STATES
_RUN = 1 << 15  # Rows filtered at a time, whose errors stay in the cache.
_MATERN_POLYNOMIALS = {0.5: [1.0], 1.5: [1.0, 1.0], 2.5: [1.0, 1.0, 1 / 3]}
_MOST_DECAY = 800.0  # exp has underflowed by then. A longer lag could make a power overflow.


# From a kernel to a linear system


class _Term(NamedTuple):
    rate: float
    frequency: float
    coefficients: Doubles  # Of rising powers of the rate times the lag.


def _product(a: _Term, b: _Term) -> list[_Term]:
    rate = a.rate + b.rate
    shares = [(term.rate / (rate or 1)) ** np.arange(len(term.coefficients)) for term in (a, b)]
    coefficients = np.convolve(a.coefficients * shares[0], b.coefficients * shares[1])
    if a.frequency == 0 or b.frequency == 0:
        return [_Term(rate, a.frequency + b.frequency, coefficients)]
    # Equal frequencies leave a term that does not turn, but keeps its two states.
    frequencies = a.frequency + b.frequency, abs(a.frequency - b.frequency) or 1e-300
    return [_Term(rate, frequency, coefficients / 2) for frequency in frequencies]


def _terms(wrapped: Kernel, outer: Columns) -> list[_Term] | None:
    """Return the terms of a kernel that sees these columns, or None if it is not a sum of them."""
    kernel: Any
    kernel, columns, scale = unwrapped(wrapped, outer)
    unit = columns.factors[0]
    kind = type(kernel)  # A user's subclass may have another formula.
    if len(columns.factors) > 1:
        return None
    if kind is Constant:
        return [_Term(0.0, 0.0, np.array([scale * kernel.level]))]
    if kind is Laplacian:
        return [_Term(unit * kernel.gamma, 0.0, np.array([scale]))]
    if kind is Matern:
        rate = unit * math.sqrt(2 * kernel.nu) / kernel.length_scale
        return [_Term(rate, 0.0, scale * np.array(_MATERN_POLYNOMIALS[kernel.nu]))]
    if kind is DampedCosine:
        frequency = 2 * math.pi * unit / kernel.period
        return [_Term(unit / kernel.length_scale, frequency, np.array([scale]))]
    if kind is Power:
        rest = (
            kernel.kernel * kernel.kernel ** (kernel.exponent - 1)
            if kernel.exponent
            else Constant()
        )
        return _terms(scale * rest, columns)
    if kind not in (Sum, Product):
        return None
    left = _terms(scale * kernel.left, columns)
    right = _terms(scale * kernel.right if kind is Sum else kernel.right, columns)
    if left is None or right is None or len(left) * len(right) > _ROOM:
        return None
    if kind is Sum:
        return left + right
    return [term for a in left for b in right for term in _product(a, b)]


class System(NamedTuple):
    """k(t) = h' F(t) g. Its shape is part of its Numba type, so every small loop is unrolled."""

    h: tuple[float, ...]
    g: tuple[float, ...]
    rates: tuple[float, ...]  # One for each term.
    frequencies: tuple[float, ...]
    shapes: Static  # For each term, its number of coefficients, and 1 if it turns or else 0.


@by_type
def _constant(static: Any) -> Any:
    """Return the value of a `Static`, which the compiler then knows."""
    value = static.value
    return lambda static: value


def as_system(kernel: Kernel) -> System | None:
    """Return the system of a kernel on one column, or None if it has no small one."""
    terms = _terms(kernel, Columns.every(1))
    if terms is None:
        return None
    h: list[float] = []
    g: list[float] = []
    for term in terms:
        first = len(h)
        for power, coefficient in enumerate(term.coefficients.tolist()):
            g += [coefficient * math.factorial(power), 0.0][: 2 if term.frequency else 1]
        h += [1.0] + [0.0] * (len(g) - first - 1)
    if len(h) > MOST_STATES:
        return None
    return System(
        h=tuple(h),
        g=tuple(g),
        rates=tuple(float(term.rate) for term in terms),
        frequencies=tuple(float(term.frequency) for term in terms),
        shapes=Static(tuple((len(term.coefficients), int(term.frequency > 0)) for term in terms)),
    )


# Small matrices, held row after row in vectors on the stack


@jitable(inline=True)
def _write_transition(system: System, lag: float, F: Doubles) -> None:
    """Write the diagonal blocks of F(lag). The rest of F must be zero."""
    d = len(system.h)
    first = 0
    for term in range(len(system.rates)):
        decay = min(system.rates[term] * lag, _MOST_DECAY)
        order, turns = _constant(system.shapes)[term]
        entry = math.exp(-decay)
        if not turns:
            for power in range(order):
                for row in range(first, first + order - power):
                    F[row * d + row + power] = entry
                entry *= decay / (power + 1)
            first += order
        else:
            cosine = math.cos(system.frequencies[term] * lag)
            sine = math.sin(system.frequencies[term] * lag)
            for power in range(order):
                for row in range(first, first + 2 * (order - power), 2):
                    corner = row * d + row + 2 * power
                    F[corner] = entry * cosine
                    F[corner + 1] = entry * sine
                    F[corner + d] = -entry * sine
                    F[corner + d + 1] = entry * cosine
                entry *= decay / (power + 1)
            first += 2 * order


@jitable(inline=True)
def _carry_vector(d: int, F: Doubles, transposed: bool, v: Doubles, work: Doubles) -> None:
    """Overwrite v with F v, or with F' v."""
    for row in range(d):
        total = 0.0
        for k in range(d):
            total += F[k * d + row if transposed else row * d + k] * v[k]
        work[row] = total
    for row in range(d):
        v[row] = work[row]


@jitable(inline=True)
def _carry_matrix(d: int, F: Doubles, transposed: bool, S: Doubles, work: Doubles) -> None:
    """Overwrite the symmetric S with F S F', or with F' S F."""
    for row in range(d):
        for column in range(d):
            total = 0.0
            for k in range(d):
                total += F[k * d + row if transposed else row * d + k] * S[k * d + column]
            work[row * d + column] = total
    for row in range(d):
        for column in range(row + 1):
            total = 0.0
            for k in range(d):
                total += work[row * d + k] * F[k * d + column if transposed else column * d + k]
            S[row * d + column] = total
            S[column * d + row] = total


@jitable(inline=True)
def _dot(d: int, a: Any, b: Any) -> float:
    total = 0.0
    for k in range(d):
        total += a[k] * b[k]
    return total


@jitable(inline=True)
def _write_unexplained(system: System, D: Doubles, u: Doubles) -> float:
    """Write u = g - D h, the states' remaining covariance with the process. Returns h'u."""
    d = len(system.h)
    for row in range(d):
        remaining = system.g[row]
        for k in range(d):
            remaining -= D[row * d + k] * system.h[k]
        u[row] = remaining
    return _dot(d, system.h, u)


# The filter


class _States(NamedTuple):
    """m and D, or r and N, at one or more rows."""

    vectors: Doubles  # With the axes: row, target, state.
    matrices: Doubles  # A row for each row.


def _new_states(n: int, n_targets: int, d: int) -> _States:
    return _States(np.zeros((n, n_targets, d)), np.zeros((n, d * d)))


@njit(fastmath={"contract"})
def _filter(
    system: System,
    times: Doubles,
    values: Doubles,
    noise: Doubles,
    white: float,
    start: int,
    states: _States,
    errors: Errors,
    gains: Doubles | None,
) -> None:
    """Take in the rows from `start` on, as many as `errors` has room for.

    Without `gains`, `states` has one row, which is carried from call to call. With them, both are
    written for every row.
    """
    d = len(system.h)
    residuals, variances, _ = errors
    F = stack_doubles(_ROOM)
    D = stack_doubles(_ROOM)
    u = stack_doubles(_ROOM)
    m = stack_doubles(_ROOM)
    work = stack_doubles(_ROOM)
    for k in range(d * d):
        F[k] = 0.0
        D[k] = states.matrices[0, k]
    means = states.vectors[0].copy()
    previous = times[max(start - 1, 0)]
    for step in range(len(variances)):
        i = np.uint64(start + step)  # Numba need not then test it for a negative index.
        _write_transition(system, times[i] - previous, F)
        previous = times[i]
        _carry_matrix(d, F, False, D, work)
        s = _write_unexplained(system, D, u) + (noise[i] + white)
        variances[step] = s
        precision = 1 / s
        for row in range(d):
            for column in range(d):
                D[row * d + column] += u[row] * u[column] * precision
        for t in range(len(values)):
            for row in range(d):
                m[row] = means[t, row]
            _carry_vector(d, F, False, m, work)
            v = values[t, i] - _dot(d, system.h, m)
            residuals[t, step] = v
            for row in range(d):
                means[t, row] = m[row] + u[row] * precision * v
        if gains is not None:
            _store(d, means, D, states, start + step)
            for row in range(d):
                gains[i, row] = u[row] * precision
    if gains is None:
        _store(d, means, D, states, 0)


@jitable(inline=True)
def _store(d: int, vectors: Doubles, matrix: Doubles, states: _States, i: int) -> None:
    for t in range(len(vectors)):
        for k in range(d):
            states.vectors[i, t, k] = vectors[t, k]
    for k in range(d * d):
        states.matrices[i, k] = matrix[k]


def _system_of(kernel: Kernel) -> System:
    system = as_system(kernel)
    if system is None:
        raise InputError("this kernel has no state-space form")
    return system


def filter_errors(data: Data, values: Doubles, kernel: Kernel, white: float) -> Iterator[Errors]:
    """Yield the prediction errors of a sorted series. `values` is `data.with_ones()`."""
    system = _system_of(kernel)
    white += data.nugget * np.dot(system.h, system.g)
    states = _new_states(1, len(values), len(system.h))
    times = data.X.ravel()
    for start in range(0, len(times), _RUN):
        count = min(_RUN, len(times) - start)
        errors = Errors(np.empty((len(values), count)), np.empty(count), 1.0)
        _filter(system, times, values, data.noise, white, start, states, errors, None)
        yield errors


# The smoother


@njit(fastmath={"contract"})
def _smooth(system: System, times: Doubles, errors: Errors, gains: Doubles, out: _States) -> None:
    """Write r and N for each row, counting that row and all later ones."""
    d = len(system.h)
    h = system.h
    F = stack_doubles(_ROOM)
    N = stack_doubles(_ROOM)
    pull = stack_doubles(_ROOM)
    work = stack_doubles(_ROOM)
    F[: d * d] = 0.0
    N[: d * d] = 0.0
    r = np.zeros((len(errors.residuals), d))
    for i in range(len(times) - 1, -1, -1):
        gain = gains[i]
        precision = 1 / errors.variances[i]
        _write_transition(system, times[min(i + 1, len(times) - 1)] - times[i], F)
        for t in range(len(r)):  # r = h v / s + (I - h gain') F' r
            _carry_vector(d, F, True, r[t], work)
            own = errors.residuals[t, i] * precision - _dot(d, gain, r[t])
            for row in range(d):
                r[t, row] += h[row] * own
        _carry_matrix(d, F, True, N, work)  # N = h h' / s + (I - h gain') F' N F (I - gain h')
        for row in range(d):
            pull[row] = _dot(d, N[row * d :], gain)
        own = precision + _dot(d, gain, pull)
        for row in range(d):
            for column in range(d):
                crossed = h[row] * pull[column] + pull[row] * h[column]
                N[row * d + column] += h[row] * h[column] * own - crossed
        _store(d, r, N, out, i)


@dataclass(frozen=True, eq=False)
class Smoother(Predictor):
    """Scores a time by its mean for each target, or else by its variance.

    For variances, its only target is a row of ones.
    """

    width: int
    outputs: int
    scratch: int
    system: System
    times: Doubles
    m: Doubles
    D: Doubles
    r: Doubles
    N: Doubles
    intercepts: Doubles
    gives_variance: bool
    intercept_variance: float

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        return _score_times(self, dense_chunk(X, 0, X.count))

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        _score_time(self, np.float64(x[0]), scores)
        return 0

    def check_differentiable(self) -> None:
        raise InputError('a state-space model has no gradient: fit it with method="exact"')


@njit(fastmath={"contract"})
def _score_time(smoother: Smoother, time: float, scores: Doubles) -> None:
    system = smoother.system
    d = len(system.h)
    F = stack_doubles(_ROOM)
    D = stack_doubles(_ROOM)
    work = stack_doubles(_ROOM)
    m = stack_doubles(MOST_STATES)
    u = stack_doubles(MOST_STATES)
    F[: d * d] = 0.0
    D[: d * d] = 0.0
    scores[:] = 0.0
    later = np.searchsorted(smoother.times, time)
    if later > 0:
        _write_transition(system, time - smoother.times[later - 1], F)
        for k in range(d * d):
            D[k] = smoother.D[later - 1, k]
        _carry_matrix(d, F, False, D, work)
        for t in range(len(scores)):
            for k in range(d):
                m[k] = smoother.m[later - 1, t, k]
            _carry_vector(d, F, False, m, work)
            scores[t] = _dot(d, system.h, m)
    variance = _write_unexplained(system, D, u)
    if later < len(smoother.times):
        _write_transition(system, smoother.times[later] - time, F)
        _carry_vector(d, F, False, u, work)
        for t in range(len(scores)):
            scores[t] += _dot(d, u, smoother.r[later, t])
        for row in range(d):
            variance -= u[row] * _dot(d, smoother.N[later, row * d :], u)
    if smoother.gives_variance:
        unexplained = 1 - scores[0]  # The share of an error in the intercept that reaches the mean.
        scores[0] = max(variance, 0.0) + smoother.intercept_variance * unexplained * unexplained
    else:
        for t in range(len(scores)):
            scores[t] += smoother.intercepts[t]


@njit
def _score_times(smoother: Smoother, points: Doubles) -> Doubles:
    scores = np.empty((len(points), smoother.outputs))
    for i in range(len(points)):
        _score_time(smoother, points[i, 0], scores[i])
    return scores.T.copy()


def smoother(
    kernel: Kernel, data: Data, intercepts: Doubles, intercept_variance: float | None = None
) -> Smoother:
    """Smooth a sorted series whose targets are less their intercepts.

    Given an `intercept_variance`, the result gives variances, and the target must be all ones.
    """
    system = _system_of(kernel)
    times = data.X.ravel()
    n_targets, n = data.y.shape
    d = len(system.h)
    require_memory(16.0 * n * (d + 1) * (n_targets + d), "The smoother", "Use fewer targets.")
    forward = _new_states(n, n_targets, d)
    backward = _new_states(n, n_targets, d)
    errors = Errors(np.empty((n_targets, n)), np.empty(n), 1.0)
    gains = np.empty((n, d))
    white = data.nugget * np.dot(system.h, system.g)
    _filter(system, times, data.y, data.noise, white, 0, forward, errors, gains)
    _smooth(system, times, errors, gains, backward)
    return Smoother(
        width=1,
        outputs=n_targets,
        scratch=0,
        system=system,
        times=times,
        m=forward.vectors,
        D=forward.matrices,
        r=backward.vectors,
        N=backward.matrices,
        intercepts=intercepts,
        gives_variance=intercept_variance is not None,
        intercept_variance=intercept_variance or 0.0,
    )
