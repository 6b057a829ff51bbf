"""A symmetric Toeplitz matrix: the Gram matrix of a stationary kernel on evenly spaced points.

It is the corner of a circulant matrix, so a product is two Fourier transforms.

A solve first finds x, the first column of the inverse. The formula of Gohberg and Semencul then
gives the whole inverse from two triangular Toeplitz matrices:

    inv(T) = (L(x) L(x)' - L(z) L(z)') / x[0],    z = (0, x[n - 1], ..., x[1]).

`reweighting` builds on that for unequal weights, and so for missing points.

x comes from conjugate gradients. Their preconditioner is a circulant too, of the column times a
smooth window that keeps it positive definite. That blurs the sharp spectrum of a periodic or very
wide kernel, which would then take thousands of iterations. So if a few do not suffice, the size is
doubled from 1, each time with the formula on the last x as the preconditioner.

Cost: n log n operations an iteration; about 300 n bytes. There are usually 5 to 50 iterations, but
hundreds or thousands for a sharp periodic kernel with almost no shift.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile.faults import IndefiniteError, InputError
from nbkernels._compile.fourier import Spectra, fast_length, signals, spectra
from nbkernels._compile.options import jit, jitable
from nbkernels._inputs.arrays import Doubles, add_into, copied_vector
from nbkernels._inputs.memory import expect_temporaries
from nbkernels.linalg import cg
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import CONVERGED, ITERATION_LIMIT, STALLED, is_interrupted
from nbkernels.linalg.reweighting import shift_for, solve_reweighted
from nbkernels.linalg.structured import (
    LEAST_SHIFT,
    NEGATIVE,
    Limits,
    Outcome,
    Structured,
    continued,
    directly,
)
from nbkernels.linalg.vectors import dots

_BYTES_A_ROW = 300
_NEGLIGIBLE = 1e-17  # Of the first entry: the sum of the tail that is dropped.
_COLUMN_TOL = 1e-2  # Of the caller's.
_FINEST_TOL = 1e-13
_TRIAL_STEPS, _PROMISING = 5, 1e-1  # The circulant goes on, if that many reach this residual,
_CIRCULANT_STEPS = 23  # for at most so many more.
_MOST_ROUNDING = 1e-6
_DOUBLING_STEPS, _DOUBLING_TOL = 100, 1e-3  # For each size.
_LEAST_GROWTH = 1 + 1e-4
_HOPELESS = 2e4  # A rounding error of so many tolerances is more than refinement can make up for.
_USUAL_TOL = 1e-8
_EPSILON = 2.2e-16


@jit
def _reach(column: Doubles) -> int:
    """How many entries matter."""
    count, tail = len(column), abs(column[-1])
    while count > 1 and tail <= _NEGLIGIBLE * abs(column[0]):
        count -= 1
        tail += abs(column[count - 1])
    return count


@jit
def _wrapped(column: Doubles, length: int, window: int) -> Doubles:
    """A circulant's first row. Unless the window is 0, it is times Wendland's of that radius."""
    row = np.zeros((1, length))
    for k, entry in enumerate(column):
        r = k / window if window else 0.0
        row[0, k] = row[0, -k] = entry * (1 - r) ** 5 * (1 + r * (5 + 8 * r))
    return row


@jit
def _times(waves: Spectra, factors: Any) -> Spectra:
    for r in range(len(waves)):
        for k in range(len(factors)):
            waves[r, k] *= factors[k]
    return waves


@dataclass(frozen=True, eq=False)
class Circulant(Operator):
    """The leading block of the circulant matrix with these real eigenvalues."""

    size: int
    eigenvalues: Doubles

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        waves = spectra(vectors, 2 * len(self.eigenvalues) - 2, parallel)
        return signals(_times(waves, self.eigenvalues), self.size, parallel)


@jitable
def _eigenvalues(column: Doubles, windowed: bool) -> Doubles:
    n, reach = len(column), _reach(column)
    length = fast_length(n + reach - 1)
    return spectra(_wrapped(column[:reach], length, n * windowed), length, False)[0].real.copy()


@dataclass(frozen=True, eq=False)
class ToeplitzInverse(Operator):
    """L(x) L(x)' - L(z) L(z)', from the transforms of x and z."""

    size: int
    generators: Spectra

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        n, length = self.size, 2 * self.generators.shape[1] - 2
        result = np.zeros(vectors.shape)
        for r in range(len(vectors)):
            waves = _times(self.generators.conj(), spectra(vectors[r : r + 1], length, False)[0])
            halves = spectra(signals(waves, n, parallel), length, parallel)
            add_into(result[r : r + 1], 0, signals(_difference(halves, self.generators), n, False))
        return result


@jit
def _difference(halves: Spectra, generators: Spectra) -> Spectra:
    for k in range(halves.shape[1]):
        halves[0, k] = halves[0, k] * generators[0, k] - halves[1, k] * generators[1, k]
    return halves[:1]


@jit
def _generators(x: Doubles) -> Doubles:
    rows, scale = np.zeros((2, len(x))), 1 / math.sqrt(x[0])
    for k in range(len(x)):
        rows[0, k], rows[1, k] = scale * x[k], scale * x[-k] if k else 0.0
    return rows


@jitable
def _inverse_from(x: Doubles, parallel: bool) -> ToeplitzInverse:
    return ToeplitzInverse(len(x), spectra(_generators(x), fast_length(2 * len(x) - 1), parallel))


@jitable
def _first_column(
    T: Circulant, preconditioner: Operator, shift: float, x: Doubles, limits: Limits
) -> Outcome:
    """That of inv(T + shift I), from x."""
    unit = np.zeros((1, T.size))
    unit[0, 0] = 1.0
    outcome = cg.iterate(T, preconditioner, shift, unit, x.reshape(1, T.size), x[0] > 0, limits)
    if outcome.curvature < -NEGATIVE * np.abs(T.eigenvalues).max():
        raise IndefiniteError("the Toeplitz matrix")
    return outcome


@jitable
def _by_doubling(whole: Circulant, column: Doubles, shift: float, limits: Limits) -> Outcome:
    n, (_, max_iter, monitor, parallel) = len(column), limits
    outcome = directly(np.full((1, 1), 1 / (abs(column[0]) + shift)))
    for level in range(math.ceil(math.log2(n)) - 1, -1, -1):
        size = -(-n >> level)
        x = np.concatenate((outcome.x[0], np.zeros(size - outcome.x.size)))
        T = Circulant(size, _eigenvalues(column[:size], False)) if level else whole
        # Smaller sizes can afford more steps, which are not counted.
        steps = _DOUBLING_STEPS << min(level, 4) if level else min(_DOUBLING_STEPS, max_iter)
        rough = Limits(_DOUBLING_TOL, steps, monitor, parallel)
        outcome = _first_column(T, _inverse_from(x, parallel), shift, x, rough)
        if is_interrupted(outcome.stop) or not outcome.x[0, 0] > 0:
            stop = outcome.stop if is_interrupted(outcome.stop) else STALLED
            return Outcome(np.zeros((1, n)), stop, 0, math.inf, math.inf)
    return _by_refreshing(whole, shift, outcome, limits)


@jitable
def _by_refreshing(T: Circulant, shift: float, outcome: Outcome, limits: Limits) -> Outcome:
    """Go on in ever longer rounds, each with the formula on the last x as its preconditioner.

    The residual can rise for hundreds of steps. x[0] rises as the error's energy falls, and so
    shows progress until it has all its leading digits.

    No residual can fall far below the rounding error of T x. That is known from the size of x,
    which is right to a small factor after the first round, on any processor. Where it is hopelessly
    large, the rounds stop at once, although x[0] could creep on for thousands of steps.
    """
    (tol, max_iter, monitor, parallel), steps = limits, _DOUBLING_STEPS
    while outcome.iterations < max_iter:
        x, left = outcome.x[0], max_iter - outcome.iterations
        fine = Limits(tol, min(steps, left), monitor, parallel)
        better = _first_column(T, _inverse_from(x, parallel), shift, x.copy(), fine)
        if better.stop != ITERATION_LIMIT:
            return continued(better, better.x, outcome.iterations)
        growth = better.x[0, 0] / x[0]
        gained = growth > _LEAST_GROWTH or (growth > 0 and better.residual < outcome.residual / 2)
        rounding = _EPSILON * np.abs(T.eigenvalues).max() * np.sqrt(dots(better.x, better.x)[0])
        is_hopeless = rounding > _HOPELESS * max(tol, _USUAL_TOL)
        if (is_hopeless or not gained) and steps < left:
            return Outcome(
                outcome.x, STALLED, outcome.iterations + steps, outcome.residual, math.inf
            )
        outcome, steps = continued(better, better.x, outcome.iterations), 2 * steps
    return Outcome(outcome.x, ITERATION_LIMIT, max_iter, outcome.residual, math.inf)


@dataclass(frozen=True, eq=False, init=False)
class Toeplitz(Structured):
    """The matrix whose entry [i, j] is `first_column[abs(i - j)]`."""

    size: int
    first_column: Doubles
    _embedding: Circulant

    def __init__(self, first_column: Any) -> None:
        self._assign(self._fields_from(first_column))

    @staticmethod
    @jitable
    def _fields_from(first_column: Any) -> tuple[int, Doubles, Circulant]:
        column = copied_vector(first_column, "first_column")
        eigenvalues = _eigenvalues(column, False)
        if not np.isfinite(eigenvalues).all():
            raise InputError("first_column overflows when summed: scale it down")
        return len(column), column, Circulant(len(column), eigenvalues)

    def op_method(self) -> str:
        return "toeplitz"

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return self._embedding.op_multiply(vectors, exact, parallel)

    def _inverse_column(self, shift: float, largest: float, limits: Limits) -> Outcome:
        n, (tol, max_iter, monitor, parallel) = self.size, limits
        circulant = Circulant(
            n, 1 / (np.maximum(_eigenvalues(self.first_column, True), 0.0) + shift)
        )
        brief = Limits(tol, min(max_iter, _TRIAL_STEPS), monitor, parallel)
        first = _first_column(self._embedding, circulant, shift, np.zeros(n), brief)
        if first.stop == ITERATION_LIMIT and first.residual < _PROMISING:
            left = min(max_iter - first.iterations, _CIRCULANT_STEPS)
            longer = Limits(tol, left, monitor, parallel)
            more = _first_column(self._embedding, circulant, shift, first.x[0], longer)
            first = continued(more, more.x, first.iterations)
        rounding = LEAST_SHIFT * largest * np.abs(first.x).max()
        if first.stop != ITERATION_LIMIT or first.iterations == max_iter:
            return first
        if first.residual <= min(rounding, _MOST_ROUNDING):
            return Outcome(first.x, STALLED, first.iterations, first.residual, math.inf)
        rest = Limits(tol, max_iter - first.iterations, monitor, parallel)
        second = _by_doubling(self._embedding, self.first_column, shift, rest)
        return continued(
            second, second.x if second.residual < first.residual else first.x, first.iterations
        )

    def op_solve(self, roots: Doubles, lam: float, b: Doubles, limits: Limits) -> Outcome:
        (tol, max_iter, monitor, parallel), largest = (
            limits,
            np.abs(self._embedding.eigenvalues).max(),
        )
        expect_temporaries(_BYTES_A_ROW * self.size)
        shift = shift_for(roots, lam, largest)
        finer = max(_COLUMN_TOL * tol * (roots.min() == roots.max()), _FINEST_TOL)
        first = self._inverse_column(shift, largest, Limits(finer, max_iter, monitor, parallel))
        if not first.x[0, 0] > 0:
            return continued(first, np.zeros(b.shape), 0)
        finished = first.stop == CONVERGED or first.stop == STALLED
        rest = Limits(tol, (max_iter - first.iterations) * finished, monitor, parallel)
        outcome = solve_reweighted(
            _inverse_from(first.x[0], parallel), shift, largest, roots, b, rest
        )
        if finished:
            return continued(outcome, outcome.x, first.iterations)
        return continued(first, outcome.x, 0)
