"""Whether ridge goes through a structure, and the check of that answer. Python only."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, stacked
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.rows import Rows, is_sparse
from nbkernels._inputs.targets import as_targets
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.interface import Operator
from nbkernels.solvers import _costs
from nbkernels.solvers.ridge_model import RidgeFit
from nbkernels.structure._found import Found, Gram
from nbkernels.structure.finding import FINDERS, checked_product, fastest, required

FEWEST_ROWS = 1000  # Below this, Cholesky takes milliseconds.
_MOST_REDONE = 50_000  # Rows for which the general solver takes over from one that fell short.

_NEGLIGIBLE = 0.01  # Of the misfit: an error in the predictions that no user could tell from it.


class Request(NamedTuple):
    """Some of the arguments of `fit_ridge`. X is rows, or an operator."""

    X: Any
    y: Any
    kernel: Kernel | Precomputed
    weights: Any
    fit_intercept: bool
    tol: float
    memory_budget: float | None
    parallel: bool


# `solve_ridge` for a request and a method.
Solve = Callable[[Request, str], RidgeFit]


def _worthwhile(K: Gram) -> Found | None:
    X: Rows = K.X
    if X.count < FEWEST_ROWS:
        return None
    found = fastest(K, lambda found: found.solve)
    nonzeros = X.entries_per_row() if is_sparse(X.matrix()) else None
    general = _costs.general_ridge(X.count, _costs.entry_cost(K.kernel, X.width, nonzeros))
    return found if found and found.solve < general else None


def _checked(fit: RidgeFit, found: Found, A: Operator, K: Gram, request: Request) -> RidgeFit:
    """The fit, unless the kernel itself shows that its residual is above tol."""
    y, w = stacked(as_targets(request.y, A.size)), request.weights
    coef: Doubles = stacked(fit.coef)
    product, typical, suspect = checked_product(K, found, A, coef)
    misfit = y - product - np.reshape(fit.intercept, (-1, 1))
    errors = np.hypot(math.sqrt(w.sum()) * typical, math.sqrt(w.mean()) * suspect)
    y -= np.average(y, 1, w, keepdims=True) * bool(request.fit_intercept)
    sizes = np.hypot.reduce(y * np.sqrt(w), axis=1, initial=0)
    residual = float((errors / np.where(sizes > 0, sizes, np.inf)).max())
    # Times that are known only to a share of a step fix the targets only to about that share.
    allowed = max(request.tol, found.rounding) * sizes
    if found.rounding and A.size > _MOST_REDONE:
        allowed = np.maximum(allowed, _NEGLIGIBLE * np.hypot.reduce(misfit * np.sqrt(w), axis=1))
    if not fit.converged or ((errors <= allowed) | (sizes == 0)).all():
        return fit
    report = dataclasses.replace(fit.report, converged=False, reason="stalled", residual=residual)
    return fit._replace(converged=False, report=report)


def _through(found: Found, K: Gram, request: Request, solve: Solve) -> RidgeFit:
    A = found.build()
    fit = solve(
        request._replace(X=A, kernel=Precomputed()), "cg" if found.name == "gauss" else "auto"
    )
    return _checked(fit, found, A, K, request)


def solve_best(request: Request, method: str, store: bool | None, solve: Solve) -> RidgeFit:
    """Solve by the method asked for; with "auto", through a structure if that is faster."""
    X, kernel, named = request.X, request.kernel, isinstance(method, str) and method in FINDERS
    if not named and not (isinstance(method, str) and method in ("auto", "cholesky", "cg")):
        known = ", ".join(f'"{name}"' for name in FINDERS)
        raise InputError(f'method must be "auto", "cholesky", "cg", {known}; not {method!r}')
    searchable = isinstance(kernel, Kernel) and not isinstance(X, Operator) and store is None
    if named and not searchable:
        raise InputError(f'method="{method}" needs rows as X, a Kernel, and no store')
    if not (searchable and X.count and (named or method == "auto")):
        return solve(request, "auto" if named else method)
    assert isinstance(kernel, Kernel)
    as_targets(request.y, X.count)
    weighted, budget = bool(np.ptp(request.weights)), budget_bytes(request.memory_budget)
    K = Gram(kernel, X, weighted, budget, request.parallel)
    if named:
        return _through(required(K, method, "method"), K, request, solve)
    found = _worthwhile(K)
    if found is None:
        return solve(request, method)
    fit = _through(found, K, request, solve)
    fell_short = fit.report.reason in ("stalled", "iteration limit")
    if not fell_short or (X.count > _MOST_REDONE and not found.rounding):
        return fit
    return min(fit, solve(request, method), key=lambda fit: fit.report.residual)
