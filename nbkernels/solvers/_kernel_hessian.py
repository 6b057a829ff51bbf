"""The solve for a kernel machine's Newton step, by preconditioned CG. The symbols are `newton`'s.

Solve  (I + A' K A) v = b.  A change in an intercept would add a multiple of A' 1 to b, and must
keep v at right angles to that vector. So it is projected out of both. A vector has an entry for
each output and row.

The preconditioner replaces K by a low-rank factor F' F, whose pivots are drawn by the rows'
curvatures, and inverts by Woodbury's identity. With several outputs, all share that factor.

Cost: for m rows, T outputs and the rank k, m (T k)^2 operations; and a few products with K.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import jitable, lapack
from nbkernels._inputs import Doubles
from nbkernels._iteration import Control
from nbkernels.linalg import cholesky
from nbkernels.linalg.cg import truncated_cg
from nbkernels.linalg.operator import GramOperator, Operator
from nbkernels.linalg.vectors import project_out
from nbkernels.linalg.weighted import WeightedGram
from nbkernels.linalg.woodbury import woodbury_inverse
from nbkernels.solvers._terms import Hessian, inner
from nbkernels.solvers.preconditioning import cheapest_factor, most_rank

_MOST_CG_ITERATIONS = 500
_FLOAT32_ERROR = 0.05  # The norm of the error that float32 adds to A' K A may be this large,
_FLOAT32_TRACE = 1e7  # and a float32 preconditioner is too coarse beyond this trace.
_CORE_PRODUCTS = 6.0  # Several outputs' core may cost about as much as so many products with K.
_CHEAP_CORE_ENTRIES = 1.5e6  # A core of this size takes only milliseconds.
_BAND = 512  # Rows that are added to that core at a time.
_NULL_SHARE = 1e-12  # A smaller share of the largest eigenvalue of a sum of blocks is rounding.


@jitable
def intercept_inverse(H: Hessian, fit_intercept: bool) -> Doubles:
    """Return the pseudo-inverse of the Hessian in the intercepts; or zeros, if there are none."""
    return np.linalg.pinv(H.total(), _NULL_SHARE) * fit_intercept


@dataclass(frozen=True, eq=False)
class _Projected(Operator):
    """A matrix on the vectors at right angles to each A' 1."""

    size: int
    matrix: Operator
    H: Hessian
    inverse: Doubles  # From `intercept_inverse`.

    def project(self, vectors: Doubles) -> Doubles:
        v = vectors.reshape(self.H.h.shape)
        shifts = self.inverse @ self.H.spread(v).sum(axis=1)
        return (v - self.H.collect(np.ones(v.shape) * shifts.reshape(-1, 1))).reshape(1, self.size)

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return self.project(self.matrix.multiply(vectors, exact))


@dataclass(frozen=True, eq=False)
class _CurvedGram(Operator):
    """A' K A."""

    size: int
    K: GramOperator
    H: Hessian

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        c = self.H.spread(vectors.reshape(self.H.h.shape))
        return self.H.collect(self.K.multiply(c, exact)).reshape(1, self.size)


@dataclass(frozen=True, eq=False)
class _SharedWoodbury(Operator):
    """inv(I + A' F' F A) for several outputs. The core is I + F A A' F', with F for each output."""

    size: int
    F: Doubles
    H: Hessian
    core: cholesky.CholeskyInverse

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        along = self.H.spread(vectors.reshape(self.H.h.shape)) @ self.F.T
        solved = self.core.multiply(along.reshape(1, along.size), True).reshape(along.shape)
        return vectors - self.H.collect(solved @ self.F).reshape(1, self.size)


@jitable
def _shared_woodbury(F: Doubles, H: Hessian) -> _SharedWoodbury:
    """Make the inverse, from the rows' blocks diag(h) - u u', where u = sqrt(h p)."""
    n_outputs, m = H.h.shape
    k = len(F)
    core = np.eye(n_outputs * k)
    for t in range(n_outputs):
        lapack.add_gram(core[t * k : (t + 1) * k, t * k : (t + 1) * k], 1.0, F * np.sqrt(H.h[t]))
    u = np.sqrt(H.h * H.p)
    for left in range(0, m, _BAND):
        band = u[:, left : left + _BAND].copy()
        products = band.reshape(n_outputs, 1, -1) * F[:, left : left + _BAND]
        lapack.add_gram(core, -1.0, products.reshape(len(core), -1))
    return _SharedWoodbury(H.h.size, F, H, cholesky.raised_inverse(core))


@jitable
def _solve(
    K: GramOperator,
    H: Hessian,
    b: Doubles,
    fit_intercept: bool,
    goal: float,
    dtype: Any,
    control: Control,
) -> Doubles:
    n_outputs, m = b.shape
    inverse = intercept_inverse(H, fit_intercept)
    A = _Projected(b.size, _CurvedGram(b.size, K, H), H, inverse)
    r = A.project(b)
    if not inner(r, r) > goal:
        return np.zeros(b.shape)

    itemsize = np.empty(0, dtype).itemsize
    most = most_rank(m, n_outputs, itemsize if n_outputs == 1 else 24, 0.0, control.budget)
    if n_outputs > 1:
        core_entries = max(_CORE_PRODUCTS * m * (K.cost() + n_outputs), _CHEAP_CORE_ENTRIES)
        core_rows = min(core_entries, control.budget / 32) ** 0.5
        most = min(most, int(core_rows / n_outputs))
    scales = np.sqrt(H.diagonal().sum(axis=0))
    digits = math.log10(inner(r, r) / goal) / 2
    weighted = WeightedGram(m, K, scales)
    F, _, _ = cheapest_factor(weighted, 1.0, digits, most, dtype, False, control.unwatched())

    limit = math.sqrt(goal)
    exact = itemsize == 8
    if n_outputs == 1:
        project_out(F, scales * math.sqrt(inverse[0, 0]))
        M = _Projected(m, woodbury_inverse(F, 1.0, control.parallel), H, inverse)
        return truncated_cg(A, M, 1.0, r, limit, _MOST_CG_ITERATIONS, exact, control)
    features = F / scales
    if fit_intercept:  # A constant feature that outweighs the others stands in for the projection.
        features = np.concatenate((features, np.full((1, m), math.sqrt(K.diagonal().max() * m))))
    shared = _Projected(b.size, _shared_woodbury(features, H), H, inverse)
    v = truncated_cg(A, shared, 1.0, r, limit, _MOST_CG_ITERATIONS, exact, control)
    return v.reshape(b.shape)


@jitable
def solve_curved(
    K: GramOperator, H: Hessian, b: Doubles, fit_intercept: bool, goal: float, control: Control
) -> Doubles:
    """Return v, for which the square of the residual is at most the goal."""
    curvatures = H.diagonal()
    # The norm of a matrix of random errors is about twice that of one of its rows.
    error = 2 * K.float32_error() * math.sqrt(inner(curvatures, curvatures) / len(b))
    trace = (curvatures * K.diagonal()).sum() / len(b)
    if K.has_float32_entries() and error < _FLOAT32_ERROR and trace < _FLOAT32_TRACE:
        return _solve(K, H, b, fit_intercept, goal, np.float32, control)
    return _solve(K, H, b, fit_intercept, goal, np.float64, control)
