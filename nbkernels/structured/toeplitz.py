"""A symmetric Toeplitz matrix: the Gram matrix of a stationary kernel on evenly spaced points.

T is the leading block of a circulant matrix, so a product is two Fourier transforms.

A solve first finds x, the first column of inv(T + s I) for a shift s. The formula of Gohberg and
Semencul then gives the whole inverse from two lower triangular Toeplitz matrices L:

    inv(T + s I) = (L(x) L(x)' - L(z) L(z)') / x[0],    z = (0, x[n - 1], ..., x[1]).

`reweighting` builds on that inverse for unequal weights, and so for missing points.

x comes from conjugate gradients, with up to three preconditioners in turn:

1. `_by_circulant`: the inverse of a circulant matrix, made from T's column times a smooth window
   that keeps it positive definite. That is usually enough. But the window blurs the sharp spectrum
   of a periodic or very wide kernel, which would then take thousands of iterations.
2. `_by_doubling`: solve leading blocks of about the sizes 1, 2, 4, ..., n. Each is preconditioned
   by the formula above, on the x of the block before.
3. `_by_refreshing`: go on at the full size, with the formula on the latest x.

Cost: n log n operations an iteration; about 300 n bytes. There are usually 5 to 50 iterations, but
hundreds or thousands for a sharp periodic kernel with almost no shift.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    IndefiniteError,
    InputError,
    Spectra,
    fast_length,
    irfft_rows,
    jitable,
    njit,
    rfft_rows,
)
from nbkernels._inputs import Doubles, add_into, copied_vector, expect_temporaries
from nbkernels._iteration import (
    CONVERGED,
    ITERATION_LIMIT,
    STALLED,
    Control,
    Result,
    is_interrupted,
    new_result,
)
from nbkernels.linalg.cg import conjugate_gradients
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.refinement import LEAST_SHIFT, NEGATIVE, Structured, continued, directly
from nbkernels.linalg.reweighting import equal_weight_shift, solve_reweighted
from nbkernels.linalg.vectors import dots

_BYTES_PER_ROW = 300  # Of the temporary arrays of an iteration.
_NO_THREADS = False  # For the transform of a single row, since each thread takes whole rows.
_NEGLIGIBLE_TAIL = 1e-17  # Of the first entry. A tail that sums to less changes no product.

# The tolerance for x. An error in x enters the whole inverse, so it is a share of the caller's.
_COLUMN_TOL = 1e-2
_FINEST_TOL = 1e-13  # About as far as rounding lets a residual fall.

# The circulant preconditioner gets a short trial. It goes on only if it has reached the promising
# residual by then, and only for a few more steps, since otherwise doubling is faster.
_TRIAL_STEPS = 5
_PROMISING_RESIDUAL = 1e-1
_FURTHER_STEPS = 23
_MOST_BLAMED_ON_ROUNDING = 1e-6  # A larger residual is always worth a try at doubling.

# Each size in the doubling only makes the next one's preconditioner, so a rough x will do.
_DOUBLING_TOL = 1e-3
_DOUBLING_STEPS = 100  # At the full size. Each halving of the size doubles them, at equal cost,
_MOST_STEP_DOUBLINGS = 4  # up to so many times.

_LEAST_GROWTH = 1 + 1e-4  # A round of refreshing has gained if x[0] grew by more than this factor.
_HOPELESS = 2e4  # A rounding error of so many tolerances is more than refinement can make up for.
_USUAL_TOL = 1e-8  # That for x, by default. A finer one does not make a system hopeless.
_EPSILON = 2.2e-16  # Of float64.


# Products


@njit
def _significant_length(column: Doubles) -> int:
    """Return the length of the column without its negligible tail."""
    length = len(column)
    tail = abs(column[-1])
    while length > 1 and tail <= _NEGLIGIBLE_TAIL * abs(column[0]):
        length -= 1
        tail += abs(column[length - 1])
    return length


@njit
def _circulant_row(column: Doubles, length: int, radius: int) -> Doubles:
    """Return the first row of a symmetric circulant matrix of this length, as a 1 x length array.

    Unless `radius` is 0, the column is tapered by Wendland's C4 function of that radius.
    """
    row = np.zeros((1, length))
    for k, entry in enumerate(column):
        r = k / radius if radius > 0 else 0.0
        tapered = entry * (1 - r) ** 5 * (1 + r * (5 + 8 * r))
        row[0, k] = tapered
        row[0, -k] = tapered
    return row


@jitable
def _circulant_eigenvalues(column: Doubles, windowed: bool) -> Doubles:
    """Return the distinct eigenvalues of a circulant matrix whose leading block has this column."""
    n = len(column)
    significant = _significant_length(column)
    length = fast_length(n + significant - 1)  # Long enough that nothing wraps into the block.
    radius = n if windowed else 0
    row = _circulant_row(column[:significant], length, radius)
    return rfft_rows(row, length, _NO_THREADS)[0].real.copy()


@njit
def _scale_spectra(rows: Spectra, factors: Any) -> None:
    """Multiply each row by the factors, which may be real or complex, in place."""
    for r in range(len(rows)):
        for k in range(len(factors)):
            rows[r, k] *= factors[k]


@dataclass(frozen=True, eq=False)
class Circulant(Operator):
    """The leading block of a symmetric circulant matrix of even length."""

    size: int
    eigenvalues: Doubles  # Those of the frequencies from zero to Nyquist's. The rest repeat them.
    parallel: bool

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        length = 2 * len(self.eigenvalues) - 2
        transformed = rfft_rows(vectors, length, self.parallel)
        _scale_spectra(transformed, self.eigenvalues)
        return irfft_rows(transformed, self.size, self.parallel)


# The formula of Gohberg and Semencul


@njit
def _generators(x: Doubles) -> Doubles:
    """Return x and z as two rows, each divided by sqrt(x[0])."""
    rows = np.zeros((2, len(x)))
    scale = 1 / math.sqrt(x[0])
    rows[0, 0] = scale * x[0]
    for k in range(1, len(x)):
        rows[0, k] = scale * x[k]
        rows[1, k] = scale * x[-k]
    return rows


@njit
def _difference_of_products(terms: Spectra, generators: Spectra) -> Spectra:
    """Overwrite `terms[0]` with the spectrum of L(x) terms[0] - L(z) terms[1]. Returns that row."""
    for k in range(terms.shape[1]):
        terms[0, k] = terms[0, k] * generators[0, k] - terms[1, k] * generators[1, k]
    return terms[:1]


@dataclass(frozen=True, eq=False)
class ToeplitzInverse(Operator):
    """(L(x) L(x)' - L(z) L(z)') / x[0]. A product takes six Fourier transforms."""

    size: int
    generators: Spectra  # The transforms of `_generators(x)`.
    parallel: bool

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        n = self.size
        length = 2 * self.generators.shape[1] - 2
        result = np.zeros(vectors.shape)
        for r in range(len(vectors)):
            # The two rows of `terms` become L(x)' v and L(z)' v. A transpose is a conjugate here.
            terms = self.generators.conj()
            _scale_spectra(terms, rfft_rows(vectors[r : r + 1], length, _NO_THREADS)[0])
            terms = rfft_rows(
                irfft_rows(terms, n, self.parallel), length, self.parallel
            )  # Cut to n.
            difference = _difference_of_products(terms, self.generators)
            add_into(result[r : r + 1], 0, irfft_rows(difference, n, _NO_THREADS))
        return result


@jitable
def _gohberg_semencul(x: Doubles, parallel: bool) -> ToeplitzInverse:
    """Make the inverse whose first column is x. It needs x[0] > 0."""
    n = len(x)
    return ToeplitzInverse(n, rfft_rows(_generators(x), fast_length(2 * n - 1), parallel), parallel)


# Finding x. In each result, `x` has it as its only row.


@jitable
def _solve_first_column(
    T: Circulant, preconditioner: Operator, shift: float, x: Doubles, control: Control
) -> Result:
    """Solve (T + shift I) x = (1, 0, ..., 0) by conjugate gradients, from x. Overwrites x."""
    unit = np.zeros((1, T.size))
    unit[0, 0] = 1.0
    result = conjugate_gradients(T, preconditioner, shift, unit, x.reshape(1, T.size), control)
    if result.curvature < -NEGATIVE * np.abs(T.eigenvalues).max():
        raise IndefiniteError("the Toeplitz matrix")
    return result


@jitable
def _by_circulant(T: Circulant, column: Doubles, shift: float, control: Control) -> Result:
    """Find x with the circulant preconditioner, if a few iterations suffice."""
    smoothed = np.maximum(_circulant_eigenvalues(column, windowed=True), 0.0)
    preconditioner = Circulant(T.size, 1 / (smoothed + shift), T.parallel)
    brief = control.until(control.tol, min(control.max_iter, _TRIAL_STEPS))
    trial = _solve_first_column(T, preconditioner, shift, np.zeros(T.size), brief)
    if not (trial.stop == ITERATION_LIMIT and trial.residual < _PROMISING_RESIDUAL):
        return trial
    longer = control.until(control.tol, min(control.max_iter - trial.iterations, _FURTHER_STEPS))
    result = _solve_first_column(T, preconditioner, shift, trial.x[0], longer)
    return continued(result, result.x, trial.iterations)


@jitable
def _by_doubling(T: Circulant, column: Doubles, shift: float, control: Control) -> Result:
    """Find x roughly for ever larger leading blocks of T, and then refine it at the full size.

    Only iterations at the full size count towards `max_iter`.
    """
    n = T.size
    result = directly(np.full((1, 1), 1 / (abs(column[0]) + shift)))  # For the 1 x 1 block.
    for halvings in range(math.ceil(math.log2(n)) - 1, -1, -1):
        if halvings > 0:
            size = -(-n >> halvings)  # Rounded up.
            block = Circulant(
                size, _circulant_eigenvalues(column[:size], windowed=False), T.parallel
            )
            steps = _DOUBLING_STEPS << min(halvings, _MOST_STEP_DOUBLINGS)
        else:
            block = T
            steps = min(_DOUBLING_STEPS, control.max_iter)
        x = np.concatenate((result.x[0], np.zeros(block.size - result.x.size)))
        preconditioner = _gohberg_semencul(x, T.parallel)
        rough = control.until(_DOUBLING_TOL, steps)
        result = _solve_first_column(block, preconditioner, shift, x, rough)
        if is_interrupted(result.stop) or not result.x[0, 0] > 0:
            stop = result.stop if is_interrupted(result.stop) else STALLED
            return new_result(np.zeros((1, n)), stop, 0, math.inf)
    return _by_refreshing(T, shift, result, control)


@jitable
def _by_refreshing(T: Circulant, shift: float, result: Result, control: Control) -> Result:
    """Improve `result` in ever longer rounds, each preconditioned by the formula on the last x.

    The residual can rise for hundreds of steps. x[0] rises as the error's energy falls, and so
    shows progress until it has all its leading digits.

    No residual can fall far below the rounding error of T x. That is known from the size of x,
    which is right to a small factor after the first round, on any processor. Where it is hopelessly
    large, the rounds stop at once, although x[0] could creep on for thousands of steps.
    """
    steps = _DOUBLING_STEPS
    while result.iterations < control.max_iter:
        x = result.x[0]
        steps_left = control.max_iter - result.iterations
        one_round = control.until(control.tol, min(steps, steps_left))
        preconditioner = _gohberg_semencul(x, T.parallel)
        better = _solve_first_column(T, preconditioner, shift, x.copy(), one_round)
        if better.stop != ITERATION_LIMIT:
            return continued(better, better.x, result.iterations)

        growth = better.x[0, 0] / x[0]
        has_halved_residual = growth > 0 and better.residual < result.residual / 2
        has_gained = growth > _LEAST_GROWTH or has_halved_residual
        rounding = _EPSILON * np.abs(T.eigenvalues).max() * np.sqrt(dots(better.x, better.x)[0])
        is_hopeless = rounding > _HOPELESS * max(control.tol, _USUAL_TOL)
        if (is_hopeless or not has_gained) and steps < steps_left:
            return new_result(result.x, STALLED, result.iterations + steps, result.residual)
        result = continued(better, better.x, result.iterations)
        steps *= 2
    return new_result(result.x, ITERATION_LIMIT, control.max_iter, result.residual)


@dataclass(frozen=True, eq=False, init=False)
class Toeplitz(Structured):
    """The symmetric matrix whose entry [i, j] is `first_column[abs(i - j)]`.

    A product takes n log n operations, and so does each iteration of `solve_cg`.

    Args:
        first_column: One or more finite numbers. They are copied.

    Attributes:
        size: n, the number of rows and of columns.
        first_column: That column, in float64.
    """

    size: int
    first_column: Doubles
    _embedding: Circulant

    def __init__(self, first_column: Any) -> None:
        self._assign(self._fields_from(first_column))

    @staticmethod
    @jitable
    def _fields_from(first_column: Any) -> tuple[int, Doubles, Circulant]:
        column = copied_vector(first_column, "first_column")
        eigenvalues = _circulant_eigenvalues(column, windowed=False)
        if not np.isfinite(eigenvalues).all():
            raise InputError("first_column overflows when summed: scale it down")
        parallel = True
        return len(column), column, Circulant(len(column), eigenvalues, parallel)

    def method_name(self) -> str:
        return "toeplitz"

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return self._embedding.multiply(vectors, exact)

    def solve(self, roots: Doubles, lam: float, b: Doubles, control: Control) -> Result:
        expect_temporaries(_BYTES_PER_ROW * self.size)
        largest_eigenvalue = np.abs(self._embedding.eigenvalues).max()
        shift = equal_weight_shift(roots, lam, largest_eigenvalue)
        column_tol = _FINEST_TOL  # Reweighting iterates on the inverse, and takes it to be exact.
        if roots.min() == roots.max():
            column_tol = max(_COLUMN_TOL * control.tol, _FINEST_TOL)
        finer = control.until(column_tol, control.max_iter)
        column = self._inverse_column(shift, largest_eigenvalue, finer)
        if not column.x[0, 0] > 0:  # The formula does not apply.
            return continued(column, np.zeros(b.shape), 0)

        # If the search for x was cut short, its inverse still gives a rough answer at no more cost.
        has_finished = column.stop == CONVERGED or column.stop == STALLED
        steps_left = control.max_iter - column.iterations if has_finished else 0
        inverse = _gohberg_semencul(column.x[0], self._embedding.parallel)
        rest = control.until(control.tol, steps_left)
        result = solve_reweighted(inverse, shift, largest_eigenvalue, roots, b, rest)
        if has_finished:
            return continued(result, result.x, column.iterations)
        return continued(column, result.x, 0)

    def _inverse_column(self, shift: float, largest_eigenvalue: float, control: Control) -> Result:
        """Find x with the circulant preconditioner, and by doubling if that falls short."""
        first = _by_circulant(self._embedding, self.first_column, shift, control)
        if first.stop != ITERATION_LIMIT or first.iterations == control.max_iter:
            return first
        rounding = LEAST_SHIFT * largest_eigenvalue * np.abs(first.x).max()
        if first.residual <= min(rounding, _MOST_BLAMED_ON_ROUNDING):
            return new_result(first.x, STALLED, first.iterations, first.residual)
        rest = control.until(control.tol, control.max_iter - first.iterations)
        second = _by_doubling(self._embedding, self.first_column, shift, rest)
        best = second.x if second.residual < first.residual else first.x
        return continued(second, best, first.iterations)
