"""The Gram matrix of values and gradients, on which `fit_ridge(..., gradients=G)` solves.

The equations are the n values, if there are any, and then the d derivatives at each row in turn.
Each is an *observation*, and `kernels/differentiated.py` has the kernel between two of them.

Product: a vector holds a coefficient a_j and a row u_j for each point, and so defines the function
f(x) = sum_j (a_j + u_j . grad_y) k(x, y_j). The product is f and its gradient at every point. So it
takes about d operations for each pair of points, where the matrix has d^2 entries for that pair.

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
    as_finite,
    as_rows,
    fetch,
    is_sparse,
    matched_to,
    require_memory,
)
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.differentiated import BetweenObservations, ToObservation, require_smooth
from nbkernels.linalg.operator import GramOperator
from nbkernels.pairwise.operator import as_gram
from nbkernels.prediction.gradient import write_gradients
from nbkernels.prediction.observations import observations_predictor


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


def checked_gradients(gradients: Any, X: Any) -> Doubles:
    """Return the gradients as a matrix of X's shape. A frame with X's column names goes by name."""
    if set(getattr(gradients, "columns", [None])) == set(getattr(X, "columns", [])):
        gradients = matched_to(X, gradients)
    shape = as_rows(X, "X").matrix().shape
    G = as_finite(
        gradients.toarray() if is_sparse(gradients) else fetch(gradients), "gradients"
    ).astype(np.float64)
    if G.shape == shape[:1] and shape[1] == 1:
        G = G[:, np.newaxis]
    if G.shape != shape:
        raise InputError(f"gradients must have the shape of X, {shape}, and not {G.shape}")
    return G
