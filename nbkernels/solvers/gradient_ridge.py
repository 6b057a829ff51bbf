"""Ridge regression on values and gradients (Solak and others, 2003): `fit_ridge(gradients=G)`.

The equations are the n values, if there are any, and then the d derivatives at each row in turn.
Each is an *observation*, and `kernels/differentiated.py` has the kernel between two of them.

Product: a vector holds a coefficient a_j and a row u_j for each point, and so defines the function
f(x) = sum_j (a_j + u_j . grad_y) k(x, y_j). The product is f and its gradient at every point. So it
takes about d operations for each pair of points, where the matrix has d^2 entries for that pair.

Solve: by `ridge.py`, on that operator. CG runs for about as long as a Cholesky factor would take,
if there is memory for one, and that factor then takes over.

Cost: memory for the n d observations. Python only.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    Rows,
    as_dense,
    as_dense_doubles,
    as_finite,
    as_rows,
    fetch,
    is_frame,
    matched_to,
    require_memory,
)
from nbkernels._iteration import Control
from nbkernels.kernels.base import Kernel, Precomputed, as_kernel
from nbkernels.kernels.differentiated import BetweenObservations, ToObservation, require_smooth
from nbkernels.linalg.cholesky import FAST_UP_TO
from nbkernels.linalg.operator import GramOperator
from nbkernels.models.ridge import RidgeModel
from nbkernels.pairwise.operator import as_gram
from nbkernels.prediction.gradient import write_gradients
from nbkernels.prediction.observations import observations_predictor
from nbkernels.solvers.ridge import RidgeProblem, method_code, ridge
from nbkernels.solvers.ridge_model import RidgeFit, ridge_model

_PRECONDITIONER_BYTES = 5e8  # Products are so cheap that a larger one would not pay.
_FACTORING_ITERATIONS = 3e-6  # Times K's entries: the iterations that factoring it would take.


@dataclass(frozen=True, eq=False)
class GradientGram(GramOperator):
    """The covariances of all the observations.

    Attributes:
        size: The number of equations.
        n_values: How many of those are values: n or 0.
        kernel: That between a point and an observation.
        points: The n rows of X.
        entries: The same matrix by tiles, whose own product would cost d^2 times too much.
        parallel: Whether to use threads.
    """

    size: int
    n_values: int
    kernel: ToObservation
    points: Doubles
    entries: GramOperator
    parallel: bool

    def split(self, vector: Doubles) -> tuple[Doubles, Doubles]:
        """Return a vector's entry for each point's value, and its row for each gradient."""
        of_values = vector[: self.n_values] if self.n_values else np.zeros(len(self.points))
        return of_values, vector[self.n_values :].reshape(self.points.shape)

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        rows = as_rows(self.points, "X")
        product = np.empty(vectors.shape)
        for vector, out in zip(vectors, product, strict=True):
            centres = np.column_stack([self.points, *self.split(vector)])
            f = observations_predictor(self.kernel, centres, 0.0)
            gradients = out[self.n_values :].reshape(self.points.shape)
            values = write_gradients(f, f.gradient_routine(), rows, gradients, self.parallel)
            out[: self.n_values] = values[: self.n_values]
        return product

    def n_with_intercept(self) -> int:
        return self.n_values

    def diagonal(self) -> Doubles:
        return self.entries.diagonal()

    def fill_block(self, rows: Integers, columns: Integers, out: Floats) -> None:
        self.entries.fill_block(rows, columns, out)

    def fill_square(self, rows: Integers, out: Floats) -> None:
        self.entries.fill_square(rows, out)

    def fill_rows(self, rows: Integers, out: Floats) -> None:
        self.entries.fill_rows(rows, out)

    def cost(self) -> float:
        return self.entries.cost() * (len(self.points) / self.size) ** 2


def observations_gram(
    kernel: Kernel, points: Doubles, has_values: bool, parallel: bool
) -> GradientGram:
    """Make the matrix for the gradients at these points, and their values if it `has_values`."""
    require_smooth(kernel, points)
    n, d = points.shape
    n_values = n if has_values else 0
    size = n_values + n * d
    require_memory(24.0 * size * (2 * d + 1), "The gradients' equations", "Use fewer rows.")
    observations = np.zeros((size, 2 * d + 1))
    observations[:n_values, :d] = points[:n_values]
    observations[:n_values, d] = 1.0
    of_gradients = observations[n_values:].reshape(n, d, 2 * d + 1)
    of_gradients[:, :, :d] = points[:, np.newaxis]
    of_gradients[:, :, d + 1 :] = np.eye(d)
    entries = as_gram(BetweenObservations(kernel, d), as_rows(observations, "X"), parallel)
    return GradientGram(size, n_values, ToObservation(kernel, d), points, entries, parallel)


def _solve(K: GradientGram, problem: RidgeProblem, method: str, control: Control) -> RidgeFit:
    def by(method: str, control: Control) -> RidgeFit:
        return ridge(K, Precomputed(), None, problem, method_code(method), None, control)

    if method != "auto" or K.size <= FAST_UP_TO:
        return by(method, control)
    can_factor = 8.0 * K.size**2 <= control.budget
    trial = control.within(min(control.budget, _PRECONDITIONER_BYTES))
    if can_factor:
        patience = min(int(_FACTORING_ITERATIONS * K.size**2), control.max_iter)
        trial = trial.until(control.tol, patience).within(min(trial.budget, K.size**2))
    fit = by("cg", trial)
    if can_factor and fit.report.reason in ("iteration limit", "stalled"):
        return by("cholesky", control)
    return fit


def fit_gradients(
    X: Rows,
    G: Doubles,
    kernel: Any,
    has_values: bool,
    problem: RidgeProblem,
    method: str,
    control: Control,
) -> RidgeModel:
    """Fit the gradients G, and the problem's targets too if it `has_values`."""
    if problem.targets.ndim > 1:
        raise InputError("with gradients, y must be a vector")
    points = as_dense_doubles(X).values.copy()
    K = observations_gram(kernel, points, has_values, control.parallel)
    of_values = slice(K.n_values)
    whole = problem._replace(
        targets=np.concatenate([problem.targets[of_values], G.ravel()]),
        weights=np.concatenate([problem.weights[of_values], problem.weights.repeat(G.shape[1])]),
        fit_intercept=problem.fit_intercept and has_values,
    )
    fit = _solve(K, whole, method, control.until(control.tol, control.max_iter * (G.shape[1] + 1)))
    coef, gradient_coef = K.split(fit.coef)
    return ridge_model(
        kernel, points, problem.lam, fit._replace(coef=coef), gradient_coef=gradient_coef
    )


def refuse_beside_gradients(kernel: Any, variance: Any, start: Any, store: Any) -> None:
    """Refuse the options of `fit_ridge` that a fit to gradients cannot honour."""
    if isinstance(kernel, Precomputed):
        raise InputError("gradients need a kernel with a formula, and not Precomputed()")
    as_kernel(kernel, "kernel")
    for name, value in {"variance": variance, "start": start, "store": store}.items():
        if value:
            raise InputError(f"gradients cannot be combined with {name}")


def checked_gradients(gradients: Any, X: Any) -> Doubles:
    """Return the gradients as a matrix of X's shape. A frame with X's column names goes by name."""
    if is_frame(gradients) and is_frame(X) and set(gradients.columns) == set(X.columns):
        gradients = matched_to(X, gradients)
    shape = as_rows(X, "X").matrix().shape
    G = as_finite(as_dense(fetch(gradients)), "gradients").astype(np.float64)
    if G.shape == shape[:1] and shape[1] == 1:
        G = G[:, np.newaxis]
    if G.shape != shape:
        raise InputError(f"gradients must have the shape of X, {shape}, and not {G.shape}")
    return G
