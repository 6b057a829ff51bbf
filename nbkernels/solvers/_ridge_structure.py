"""Whether ridge should go through a structure of its Gram matrix, and the check of that answer.

A structure is found for rounded coordinates, and so may differ a little from the true matrix. That
is why its answer is checked against the kernel itself. Python only.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels._compile import InputError, with_threads
from nbkernels._inputs import Doubles, SparseRows, is_wide, stacked
from nbkernels._iteration import Control
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.columns import names_columns, terms
from nbkernels.linalg.operator import Operator
from nbkernels.solvers import _costs
from nbkernels.structured._found import ImplicitGram, Structure
from nbkernels.structured._grids import snap_to_even_grid
from nbkernels.structured.finding import (
    STRUCTURE_FINDERS,
    cheapest_structure,
    product_with_errors,
    require_structure,
)

if TYPE_CHECKING:
    from nbkernels.solvers.ridge import RidgeProblem
    from nbkernels.solvers.ridge_model import RidgeFit

FEWEST_ROWS = 1000  # Below this, Cholesky takes milliseconds.
_MOST_REDONE = 50_000  # Rows for which the general solver can take over from one that fell short.
_NEGLIGIBLE = 0.01  # Of the misfit: an error in the predictions that no user could tell from it.


def check_structure_name(method: Any, kernel: Any, X: Any, store: bool | None) -> None:
    """Refuse a `method` that names no structure, or one that cannot be looked for here."""
    if not (isinstance(method, str) and method in STRUCTURE_FINDERS):
        known = ", ".join(f'"{name}"' for name in STRUCTURE_FINDERS)
        raise InputError(f'method must be "auto", "cholesky", "cg", {known}; not {method!r}')
    if not isinstance(kernel, Kernel) or isinstance(X, Operator) or store is not None:
        raise InputError(f'method="{method}" needs rows as X, a Kernel, and no store')


def snapped_to_grid(kernel: Any, X: Any, method: str) -> Any:
    """X; or, if it is an even grid but for float32's rounding, that grid in float64."""
    return snap_to_even_grid(kernel, X, FEWEST_ROWS if method == "auto" else 0)


@dataclass(frozen=True)
class Attempt:
    """A structure that was `found` in the Gram matrix K, and its operator."""

    K: ImplicitGram
    found: Structure
    operator: Operator

    def checked(self, fit: RidgeFit, problem: RidgeProblem, tol: float) -> RidgeFit:
        """Return the fit; marked as stalled, if the kernel shows that its residual is above tol."""
        if not fit.converged:
            return fit
        y = stacked(problem.targets)
        w = problem.weights
        coef = stacked(fit.coef)
        product, typical, suspect = product_with_errors(self.K, self.found, self.operator, coef)
        errors = np.hypot(math.sqrt(w.sum()) * typical, math.sqrt(w.mean()) * suspect)
        centred = y - np.average(y, 1, w, keepdims=True) if problem.fit_intercept else y
        sizes = _weighted_norms(centred, w)

        # Times that are known only to a share of a step fix the targets only to about that share.
        allowed = max(tol, self.found.rounding) * sizes
        if self.found.rounding and self.operator.size > _MOST_REDONE:
            misfit = y - product - np.reshape(fit.intercept, (-1, 1))
            allowed = np.maximum(allowed, _NEGLIGIBLE * _weighted_norms(misfit, w))
        if ((errors <= allowed) | (sizes == 0)).all():
            return fit
        residual = float((errors / np.where(sizes > 0, sizes, np.inf)).max())
        report = dataclasses.replace(
            fit.report, converged=False, reason="stalled", residual=residual
        )
        return fit._replace(converged=False, report=report)

    def should_redo(self, fit: RidgeFit) -> bool:
        """Whether the general solver should try, because this fit fell short."""
        fell_short = fit.report.reason in ("stalled", "iteration limit")
        return fell_short and (self.operator.size <= _MOST_REDONE or self.found.rounding > 0)


def _weighted_norms(rows: Doubles, weights: Doubles) -> Doubles:
    return np.hypot.reduce(rows * np.sqrt(weights), axis=1, initial=0)  # Safe from overflow.


def _faster_than_general(K: ImplicitGram) -> Structure | None:
    X = K.X
    if X.count < FEWEST_ROWS:
        return None
    if is_wide(X) and not any(map(names_columns, terms(K.kernel))):  # Structures need few columns.
        return None
    found = cheapest_structure(K, lambda found: found.solve)
    nonzeros = X.entries_per_row() if isinstance(X, SparseRows) else None
    general = _costs.general_ridge(X.count, _costs.entry_cost(K.kernel, X.width, nonzeros))
    return found if found is not None and found.solve < general else None


def find_structure(
    kernel: Any, X: Any, weights: Doubles, method: str, control: Control
) -> Attempt | None:
    """The structure that `method` names; or, for "auto", one that beats the general solver."""
    if not isinstance(kernel, Kernel) or isinstance(X, Operator):
        return None
    K = ImplicitGram(kernel, X, bool(np.ptp(weights)), control.budget, control.parallel)
    found = _faster_than_general(K) if method == "auto" else require_structure(K, method, "method")
    if found is None:
        return None
    return Attempt(K, found, with_threads(found.build(), control.parallel))
