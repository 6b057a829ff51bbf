"""A Gaussian process given its data, by each of four methods. All answer the same questions.

`Exact` factors the covariance. `Series` runs the smoother of `state_space.py`. `Local` conditions
each point on its nearest rows. `Iterative` has the exact mean from conjugate gradients, and the
variance of `Local`, lowered to match.
"""

import abc
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.optimize import brentq

from nbkernels._compile import lapack
from nbkernels._inputs import Backend, Doubles, Floats, Integers, Rows, backend_for, require_memory
from nbkernels._iteration import Control, Report, new_control
from nbkernels.gp.data import Data, dense_rows
from nbkernels.gp.innovations import Evidence, evidence_of
from nbkernels.gp.kriging import (
    Conditionals,
    LocalKriging,
    condition,
    observations,
    stretched_index,
    tightened,
)
from nbkernels.gp.learning import VECCHIA_LEVEL_ROWS, VECCHIA_NEIGHBOURS
from nbkernels.gp.state_space import filter_errors, smoother
from nbkernels.gp.vecchia import sampled_levels, vecchia_errors
from nbkernels.kernels.base import Kernel
from nbkernels.linalg import cholesky
from nbkernels.models.variance import Variance, fit_variance, variance_at, variances
from nbkernels.neighbors.nearest import nearest_to
from nbkernels.neighbors.search import Searchable
from nbkernels.pairwise.gram import gram
from nbkernels.pairwise.tiled import TiledGram, compile_kernel, tile_columns
from nbkernels.prediction.expansion import kernel_expansion
from nbkernels.prediction.predictor import Predictor
from nbkernels.solvers.ridge import RidgeProblem, fit_without_trends

_LEAST_NOISE_SHARE = 1e-14  # Of the largest noise. Ridge regression cannot weigh a row infinitely.
_MOST_VALUES = 1 << 22  # Of kernel values that a series smooths at a time.

_NEIGHBOUR_COUNTS = 32, 64, 128, 256
_WORTHWHILE = 0.005  # Twice the neighbours must lower the variance of a new y by this share.
_TRIAL_ROWS = 128
_COVARIANCE_ROWS = 3000  # A local covariance is conditioned on about so many rows in all.

# The residual for CG loosens as the cube of n, between these. Even the looser leaves a prediction's
# error far within its error bar.
_CG_TOLERANCES = 1e-6, 1e-3
_CG_ROWS = 60_000  # Where it reaches the looser.
_CG_ITERATIONS = 1000
_CG_BYTES = 1.2e9  # More would buy a preconditioner that saves little time.
_PROBE_SHARE = 20  # One row in so many is probed,
_MOST_PROBES = 1000  # up to this number.
_MOST_TIGHTENING = 3.0
_DETERMINANT_ROWS = 256  # Of each level, for the estimate of the log determinant.


class Posterior(abc.ABC):
    """What the methods share.

    Args:
        kernel: The covariance of the process.
        data: The rows, with all of their noise. y is centred if it has an intercept.
    """

    def __init__(self, kernel: Kernel, data: Data) -> None:
        self.kernel = kernel
        self.data = data

    def solve(self, values: Doubles, parallel: bool) -> Doubles:
        """Return whatever `mean` needs for these values at the rows: a row for each target."""
        return values

    @abc.abstractmethod
    def mean(self, solved: Doubles, intercepts: Doubles) -> Predictor:
        """Return the predictor of the intercepts plus the posterior means of solved values."""

    @abc.abstractmethod
    def variance(self, intercept_variance: float) -> Predictor:
        """Return the predictor of the variance, without noise."""

    @abc.abstractmethod
    def covariance(self, points: Doubles, intercept_variance: float) -> Doubles:
        """Return the covariance between the points, without noise."""

    def _as_ridge(self) -> tuple[float, Doubles]:
        """Return a lam and weights for which the noise is lam / weights."""
        lam = float(self.data.noise.max())
        if lam == 0:
            return lam, np.ones(len(self.data.X))
        return lam, lam / np.maximum(self.data.noise, _LEAST_NOISE_SHARE * lam)

    def _evidence(self, solved: Doubles, log_determinant: float) -> tuple[Evidence, Doubles]:
        """Return the evidence and the coefficients, given inv(A) times `data.with_ones()`."""
        y = self.data.y
        variance = 1 / solved[-1].sum() if self.data.fit_intercept else 0.0
        intercepts = variance * solved[: len(y)].sum(axis=1)
        coef = solved[: len(y)] - np.outer(intercepts, solved[-1])
        constant = log_determinant + y.shape[1] * math.log(2 * math.pi)
        value = -(np.vdot(y, coef) + len(y) * constant) / 2
        return Evidence(float(value), intercepts, float(variance)), coef


# By a Cholesky factor


@dataclass(frozen=True, eq=False)
class _FactoredVariance(Predictor):
    width: int
    outputs: int
    scratch: int
    variance: Variance
    centres: TiledGram

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        return variances(self.variance, self.centres, X, parallel).reshape(1, X.count)

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        scores[0] = variance_at(self.variance, self.centres, x)
        return 0


class Exact(Posterior):
    """Everything from a Cholesky factor, in 8 n^2 bytes."""

    @cached_property
    def _factor(self) -> Variance:
        lam, weights = self._as_ridge()
        rows = dense_rows(self.data.X)
        has_intercept = self.data.fit_intercept
        return fit_variance(rows, self.kernel, lam, weights, has_intercept, rows.count, 1.0, True)

    def fit(self) -> tuple[Evidence, Doubles]:
        """Return the exact evidence, and the coefficients of the mean."""
        factor = self._factor
        log_determinant = 2 * np.log(factor.factor.diagonal() / factor.roots).sum()
        return self._evidence(self.solve(self.data.with_ones(), True), log_determinant)

    def left_out_precisions(self, count: int) -> Doubles:
        """Return 1 over the variance of y given all the other rows, for each of the last rows.

        Those are on the diagonal of inv(A), whose last block takes only that of the factor.
        """
        factor = self._factor
        inverse, _ = dtrtri(factor.factor[-count:, -count:], lower=True)
        precisions = np.square(inverse).sum(axis=0)
        if len(factor.ones):  # The other rows must also estimate the intercept.
            precisions -= np.square(factor.ones[-count:] @ inverse) / (factor.ones @ factor.ones)
        return precisions * np.square(factor.roots[-count:])

    def solve(self, values: Doubles, parallel: bool) -> Doubles:
        roots = self._factor.roots
        inverse = cholesky.CholeskyInverse(len(roots), self._factor.factor)
        return inverse.multiply(values * roots, True) * roots

    def mean(self, solved: Doubles, intercepts: Doubles) -> Predictor:
        return kernel_expansion(self.kernel, self.data.X, solved.T, intercepts)

    def variance(self, intercept_variance: float) -> Predictor:
        rows = dense_rows(self.data.X)
        centres = tile_columns(compile_kernel(self.kernel, rows, np.float64), rows, "X", True)
        return _FactoredVariance(rows.width, 1, 0, self._factor, centres)

    def covariance(self, points: Doubles, intercept_variance: float) -> Doubles:
        factor = self._factor
        whitened = gram(self.kernel, points, self.data.X) * factor.roots
        lapack.solve_from_right(whitened, factor.factor, True)
        unexplained = 1 - whitened @ factor.ones if len(factor.ones) else np.zeros(len(points))
        own = gram(self.kernel, points) - whitened @ whitened.T
        return own + intercept_variance * np.outer(unexplained, unexplained)


# By the smoother


class Series(Posterior):
    """Everything exactly, for sorted times and a kernel with a state-space form."""

    def fit(self) -> Evidence:
        """Return the exact evidence."""
        errors = filter_errors(self.data, self.data.with_ones(), self.kernel, 0.0)
        return evidence_of(errors, self.data)[0]

    def mean(self, solved: Doubles, intercepts: Doubles) -> Predictor:
        return smoother(self.kernel, self.data._replace(y=solved), intercepts)

    def variance(self, intercept_variance: float) -> Predictor:
        ones = self.data._replace(y=np.ones((1, len(self.data.X))))
        return smoother(self.kernel, ones, np.zeros(1), intercept_variance)

    def covariance(self, points: Doubles, intercept_variance: float) -> Doubles:
        # What the rows explain of k(x, .) is the posterior mean of its values at the rows.
        def explained(values: Any) -> Doubles:
            return self.mean(values, np.zeros(len(values))).evaluate(dense_rows(points), True)

        result: Any = gram(self.kernel, points)
        height = max(_MOST_VALUES // len(self.data.X), 1)
        for top in range(0, len(points), height):
            part = slice(top, top + height)
            result[part] -= explained(gram(self.kernel, points[part], self.data.X))
        unexplained = 1 - explained(np.ones((1, len(self.data.X))))
        return (result + result.T) / 2 + intercept_variance * (unexplained.T @ unexplained)


# By the nearest rows


class Local(Posterior):
    """Everything from each point's nearest rows.

    Attributes:
        stretch: The factor on each column, for finding those rows.
        n_neighbors: How many they are.
        tightening: See `kriging.tightened`.
    """

    def __init__(
        self, kernel: Kernel, data: Data, stretch: Doubles, n_neighbors: int, tightening: float
    ) -> None:
        super().__init__(kernel, data)
        self.stretch = stretch
        self.n_neighbors = n_neighbors
        self.tightening = tightening

    @cached_property
    def _index(self) -> Searchable:
        return stretched_index(self.data.X * self.stretch, True)

    def _nearest(self, points: Doubles, count: int) -> Integers:
        count = min(count, len(self.data.X))
        return nearest_to(self._index, dense_rows(points * self.stretch), count, True).indices

    def left_out(self, rows: Integers, count: int, parallel: bool) -> Conditionals:
        """Condition each of these rows on so many others."""
        points = self.data.X[rows]
        neighbours = self._nearest(points, count + 1)
        neighbours[neighbours == rows[:, np.newaxis]] = -1
        seen = observations(self.kernel, 0.0, self.data, self.data.y)
        return condition(seen, dense_rows(points), neighbours, parallel)

    def choose_neighbours(self, parallel: bool) -> None:
        """Double the neighbours for as long as that improves the predictions of a few rows."""
        n = len(self.data.X)
        rows = np.arange(0, n, n // _TRIAL_ROWS + 1)
        last = np.full(len(rows), math.inf)
        for count in _NEIGHBOUR_COUNTS:
            total = self.left_out(rows, count, parallel).variances + self.data.noise[rows]
            if np.mean(total / (last + 1e-300)) > 1 - _WORTHWHILE:
                return
            self.n_neighbors = min(count, n)
            last = total

    def _vecchia(
        self, neighbours: int, level_rows: int, control: Control
    ) -> tuple[Evidence, float]:
        data = self.data
        parallel = control.parallel
        levels = sampled_levels(
            data.X * self.stretch, neighbours, level_rows, control.seed, parallel
        )
        errors = vecchia_errors(data, data.with_ones(), levels, parallel, self.kernel, 0.0)
        return evidence_of(errors, data)

    def fit(self, control: Control) -> Evidence:
        """Return Vecchia's approximation to the evidence."""
        return self._vecchia(VECCHIA_NEIGHBOURS, 2 * VECCHIA_LEVEL_ROWS, control)[0]

    def _kriging(self, values: Doubles, intercepts: Doubles, variance: float | None) -> Predictor:
        return LocalKriging(
            width=len(self.stretch),
            outputs=len(values),
            scratch=0,
            seen=observations(self.kernel, 0.0, self.data, values),
            index=self._index,
            stretch=self.stretch,
            n_neighbors=self.n_neighbors,
            intercepts=intercepts,
            gives_variance=variance is not None,
            intercept_variance=variance or 0.0,
            tightening=self.tightening,
        )

    def mean(self, solved: Doubles, intercepts: Doubles) -> Predictor:
        return self._kriging(solved, intercepts, None)

    def variance(self, intercept_variance: float) -> Predictor:
        return self._kriging(np.ones((1, len(self.data.X))), np.zeros(1), intercept_variance)

    def covariance(self, points: Doubles, intercept_variance: float) -> Doubles:
        # The correlations are those given all the points' neighbours, and the variances their own.
        count = max(_COVARIANCE_ROWS // len(points), _NEIGHBOUR_COUNTS[0] // 4)
        rows = np.unique(self._nearest(points, count))
        require_memory(8.0 * len(rows) ** 2, "The covariance", "Use fewer points.")
        result = Exact(self.kernel, self.data.take(rows)).covariance(points, intercept_variance)
        wanted = self.variance(intercept_variance).evaluate(dense_rows(points), True)[0]
        scales = np.sqrt(wanted / np.maximum(result.diagonal(), 1e-300))
        return result * np.outer(scales, scales)


# By conjugate gradients


class Iterative(Local):
    """The exact mean, in linear memory, with the variance from the nearest rows."""

    def _solved(
        self, values: Doubles, backend: Backend, control: Control
    ) -> tuple[Doubles, Report]:
        lam, weights = self._as_ridge()
        rows = dense_rows(self.data.X)
        tol = float(np.clip(_CG_TOLERANCES[1] * (rows.count / _CG_ROWS) ** 3, *_CG_TOLERANCES))
        problem = RidgeProblem(values.T.copy(), weights, lam, False, np.empty((0, rows.count)))
        settings = control.until(tol, _CG_ITERATIONS).within(
            min(control.budget, _CG_BYTES + 200 * values.size)
        )
        fit = fit_without_trends(backend, self.kernel, rows, problem, "cg", None, settings)
        return fit.coef.T.copy(), fit.report

    def solve(self, values: Doubles, parallel: bool) -> Doubles:
        return self._solved(values, backend_for(values), new_control(parallel=parallel))[0]

    def mean(self, solved: Doubles, intercepts: Doubles) -> Predictor:
        return kernel_expansion(self.kernel, self.data.X, solved.T, intercepts)

    def fit_mean(self, backend: Backend, control: Control) -> tuple[Evidence, Doubles, Report]:
        """Return the evidence, the coefficients of the mean, and how CG ended. Sets `tightening`.

        The variance of row i, given all the others, is 1 / inv(A)[i, i]. One more target, with
        random signs on a few scattered rows, gives those entries without bias, and the tightening
        is chosen to match them. The log determinant is Vecchia's, on a sample.
        """
        n = len(self.data.X)
        generator = np.random.default_rng(control.seed)
        rows = generator.choice(n, min(n // _PROBE_SHARE + 1, _MOST_PROBES), replace=False)
        probe = np.zeros(n)
        probe[rows] = generator.choice([-1.0, 1.0], len(rows))
        solved, report = self._solved(np.vstack([probe, self.data.with_ones()]), backend, control)
        precisions = (probe * solved[0])[rows]
        local = self.left_out(rows, self.n_neighbors, control.parallel)

        def excess(tightening: float) -> float:
            latent = tightened(local.variances, local.priors, tightening)
            return float(np.mean(precisions * (latent + self.data.noise[rows])) - 1)

        if excess(0.0) > 0:
            is_bracketed = excess(_MOST_TIGHTENING) < 0
            self.tightening = brentq(excess, 0.0, _MOST_TIGHTENING) if is_bracketed else 0.0
        _, log_determinant = self._vecchia(self.n_neighbors, _DETERMINANT_ROWS, control)
        return *self._evidence(solved[1:], log_determinant), report
