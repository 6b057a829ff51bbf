"""A likelihood, and its derivatives, from the errors of predicting each row from earlier ones.

If row i has the error v and that has the variance s, the log likelihood is the sum over the rows of
-(v^2 / s + log s + log 2 pi) / 2. With d and e for the derivatives in two parameters,

    information = sum(dv ev / s + ds es / (2 s^2)).

A series or a map has few parameters, so the derivatives are differences: all the values of theta go
through the data side by side, on several threads, a run of rows at a time.

The errors are linear in y. So those of a column of ones give the best intercept afterwards.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import REORDER_SUMS, njit, thread_count
from nbkernels._inputs import Doubles
from nbkernels.gp.data import Data
from nbkernels.gp.family import Build
from nbkernels.gp.scoring import Score
from nbkernels.kernels.base import Kernel

# A difference's step in theta is a share of that entry's standard deviation, once that is known.
_FIRST_STEP = 1e-5
_STEP_SHARE = 0.03
_LONGEST_STEP = 1e-3


class Errors(NamedTuple):
    """The prediction errors of a run of rows."""

    residuals: Doubles  # With the rows of `Data.with_ones`.
    variances: Doubles
    weight: float  # How many rows of the data each of these stands for.


# From a kernel and the white noise, to the errors of all the runs in turn.
ErrorStream = Callable[[Kernel, float], Iterator[Errors]]


class Evidence(NamedTuple):
    """What the data say under one covariance."""

    log_likelihood: float
    intercepts: Doubles
    intercept_variance: float  # 0 if there is no intercept.


@njit(fastmath=REORDER_SUMS)
def _add_moments(residuals: Doubles, variances: Doubles, weight: float, sums: Doubles) -> None:
    """For each row r of the residuals, add the sums of r^2 / s and of r times the last row / s."""
    last = residuals[-1]
    for t in range(len(residuals)):
        row = residuals[t]
        square = 0.0
        product = 0.0
        for i in range(len(variances)):
            scaled = row[i] / variances[i]
            square += scaled * row[i]
            product += scaled * last[i]
        sums[0, t] += weight * square
        sums[1, t] += weight * product


class _Totals:
    """The sums over a stream of errors so far."""

    def __init__(self, stream: Iterator[Errors], data: Data) -> None:
        self.stream = stream
        self.data = data
        self.moments = np.zeros((2, len(data.y) + data.fit_intercept))
        self.log_determinant = 0.0

    def advance(self) -> Errors | None:
        """Add the next run and return it; or None, at the end."""
        errors = next(self.stream, None)
        if errors is not None:
            _add_moments(*errors, self.moments)
            with np.errstate(invalid="ignore", divide="ignore"):  # Then there is no likelihood.
                self.log_determinant += errors.weight * np.log(errors.variances).sum()
        return errors

    def evidence(self) -> Evidence:
        n_targets, n = self.data.y.shape
        squares, products = self.moments[:, :n_targets]
        variance = 1 / self.moments[0, -1] if self.data.fit_intercept else 0.0
        misfit = np.sum(squares - variance * products * products)
        value = -(misfit + n_targets * (self.log_determinant + n * math.log(2 * math.pi))) / 2
        return Evidence(float(value), variance * products, float(variance))


def evidence_of(stream: Iterator[Errors], data: Data) -> tuple[Evidence, float]:
    """Return what one stream of errors says, and the log determinant of its covariance."""
    totals = _Totals(stream, data)
    while totals.advance():
        pass
    return totals.evidence(), totals.log_determinant


@njit(fastmath=REORDER_SUMS)
def _write_changes(base: Errors, moved: Errors, n_targets: int, out: Doubles) -> None:
    """Write the changes in v and in s, scaled so that their products add up to the information."""
    n = len(base.variances)
    weight = math.sqrt(base.weight)
    for t in range(n_targets):
        for i in range(n):
            change = moved.residuals[t, i] - base.residuals[t, i]
            out[t * n + i] = weight * change / math.sqrt(base.variances[i])
    weight *= math.sqrt(n_targets / 2)
    for i in range(n):
        out[n_targets * n + i] = weight * (moved.variances[i] / base.variances[i] - 1)


@njit(fastmath=REORDER_SUMS)
def _add_products(rows: Doubles, sums: Doubles) -> None:
    """Add `rows @ rows.T`. BLAS would wake its threads beside ours, for a handful of rows."""
    for p in range(len(rows)):
        for q in range(p + 1):
            total = 0.0
            for i in range(rows.shape[1]):
                total += rows[p, i] * rows[q, i]
            sums[p, q] += total
            sums[q, p] = sums[p, q]


class InnovationsLikelihood:
    """The likelihood as a function of theta. Its value is NaN if a variance is not positive."""

    def __init__(self, build: Build, errors: ErrorStream, data: Data, parallel: bool) -> None:
        self.build = build
        self.errors = errors
        self.data = data
        self.n_threads = thread_count(parallel)
        self.steps: Any = _FIRST_STEP

    def __call__(self, theta: Doubles) -> Score:
        n_targets = len(self.data.y)
        steps = self.steps * np.ones(len(theta))
        points = [theta, *(theta + np.diag(steps))]
        totals = [_Totals(self.errors(*self.build(point)), self.data) for point in points]
        products = np.zeros((len(theta), len(theta)))
        with ThreadPoolExecutor(self.n_threads) as pool:
            while runs := list(filter(None, pool.map(_Totals.advance, totals))):
                base, *others = runs
                changes = np.empty((len(theta), (n_targets + 1) * len(base.variances)))
                for moved, row in zip(others, changes, strict=True):
                    _write_changes(base, moved, n_targets, row)
                _add_products(changes, products)
        information = products / np.outer(steps, steps)
        value, *moved_values = [total.evidence().log_likelihood for total in totals]
        # A forward difference is the gradient halfway along its step. The curvature takes it back.
        gradient = (np.array(moved_values) - value) / steps + steps / 2 * information.diagonal()
        if np.isfinite(information).all():
            deviations = 1 / np.sqrt(information.diagonal() + 1e-300)
            self.steps = np.minimum(_STEP_SHARE * deviations, _LONGEST_STEP)
        return Score(value, gradient, information)
