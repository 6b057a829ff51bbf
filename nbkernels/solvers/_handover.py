"""When linear SDCA, SAG and coordinate descent leave a problem to Newton's method.

The epochs that those solvers take grow in proportion to C |x|^2, and Newton's steps hardly do. So a
problem for which many epochs are forecast goes to `linear_newton` at once. Any other goes there,
from the weights so far, if it is not solved by the time that Newton's method would have taken.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from nbkernels import solvers
from nbkernels._compile import jitable
from nbkernels._inputs import Doubles, copied_into
from nbkernels._iteration import CONVERGED, NO_RESULT, RUNNING, Control, Result, new_result
from nbkernels.solvers._centered_rows import CenteredRows
from nbkernels.solvers._convergence import (
    ConvergenceState,
    final_result,
    new_convergence_state,
    running_targets,
)
from nbkernels.solvers._problem import Problem, greatest_curvature

if TYPE_CHECKING:
    from nbkernels.losses.base import Loss

NEWTON = "linear newton"  # Its name in a report.
RELUCTANCE = 4.0  # For a solver that users choose for its own sake, and not as the default.

# Costs are in passes over X, as a product makes one.
MOST_FACTORING_PASSES = 100.0  # Beyond this, Newton's steps are left to CG.
MOST_FACTORED_COLUMNS = 5000  # Where CG fails, a Hessian of this size is factored at any cost.
_CG_PASSES = 35.0  # Of a typical step by CG.
_SPARSE_PAIR_COST = 1.0  # Of adding the product of two entries of a row to the Hessian.
_BLAS_COST = 0.06  # Of a multiplication and an addition in BLAS.
_ROW_PASSES = 2.5  # Of an epoch, and of the rest of a step.
_EPOCH_ROW_ENTRIES = 130.0  # An epoch's fixed cost for each row, counted in entries.
_STEP_ROW_ENTRIES = 25.0  # The same for a step.
# Less work than this many entries of X would not repay compiling Newton's method at once.
_LEAST_WORK = 1e5
_SMALL_PATIENCE = 200  # Epochs.
_LONG_PATIENCE = 2000.0
_LEAST_EPOCHS = 10.0  # Of SDCA, with its checks.


class _Forecast(NamedTuple):
    """What a kind of loss typically takes."""

    epochs_per_stiffness: float  # Of SDCA, for each unit of C |x|^2 times the loss's curvature.
    steps: int  # Of Newton's method.
    curved_share: float  # Of the rows, which enter the Hessian.


_SMOOTH = _Forecast(epochs_per_stiffness=5.0, steps=8, curved_share=1.0)
_KINKED = _Forecast(epochs_per_stiffness=25.0, steps=50, curved_share=0.1)


@jitable
def factoring_passes(X: CenteredRows, share: float) -> float:
    """Return the cost of forming the Hessian from this share of the rows, and of factoring it."""
    layout = X.layout()
    length = max(layout.entries_per_row, 1.0)
    forming = (_SPARSE_PAIR_COST if layout.is_sparse else _BLAS_COST) * share * length / 2
    return forming + _BLAS_COST * float(X.rows.width) ** 3 / (6 * X.rows.count * length)


@jitable
def epochs_before_newton(X: CenteredRows, loss: Loss, problem: Problem, reluctance: float) -> float:
    """Return after how many epochs to hand over. It may be 0, or infinite.

    Newton's method must be forecast to be `reluctance` times faster, for it to start at once.
    """
    curvature = greatest_curvature(loss, problem.y)
    is_smooth = curvature < math.inf
    forecast = _SMOOTH if is_smooth else _KINKED
    solve_passes = factoring_passes(X, forecast.curved_share)
    if solve_passes > MOST_FACTORING_PASSES:
        if not is_smooth:
            # CG is slow on a rounded kink, where SDCA can skip most rows. So it is a last resort.
            return _LONG_PATIENCE if X.rows.width <= MOST_FACTORED_COLUMNS else math.inf
        solve_passes = _CG_PASSES
    length = max(X.layout().entries_per_row, 1.0)
    step_passes = solve_passes + _ROW_PASSES + _STEP_ROW_ENTRIES / length
    newton_epochs = forecast.steps * step_passes / (_ROW_PASSES + _EPOCH_ROW_ENTRIES / length)
    if X.rows.count * length < _LEAST_WORK:
        return max(newton_epochs, _SMALL_PATIENCE)
    stiffness = (curvature if is_smooth else 1.0) * float((problem.C * X.norms).mean())
    epochs = _LEAST_EPOCHS + forecast.epochs_per_stiffness * stiffness
    return 0.0 if epochs > reluctance * newton_epochs else 2 * reluctance * newton_epochs


@jitable(late_returns=NO_RESULT)
def _by_newton(
    convergence: ConvergenceState, X: CenteredRows, loss: Loss, problem: Problem, control: Control
) -> Result:
    """Solve for the targets that are still running, and record them in `convergence`."""
    C = problem.C
    stop = CONVERGED
    steps = 0
    for t in running_targets(convergence):
        y = problem.y[t : t + 1]
        w = convergence.w[t : t + 1]
        result = solvers.newton_for_loss(X, loss, y, C, w, problem.fit_intercept, control)
        copied_into(w, result.x)
        convergence.b[t] = result.intercept[0]
        convergence.residual[t] = result.residual
        convergence.gap[t] = result.gap
        convergence.stop[t] = result.stop
        stop = max(stop, result.stop)
        steps = max(steps, result.iterations)
    return final_result(convergence, X, stop, steps)


@jitable
def by_newton_alone(
    X: CenteredRows, loss: Loss, problem: Problem, control: Control, start: Doubles
) -> tuple[Result, str]:
    """Hand over at once. `start` has a row of weights for each target, or no rows."""
    convergence = new_convergence_state(X, len(problem.y), control.tol)
    copied_into(convergence.w[: len(start)], start)
    return _by_newton(convergence, X, loss, problem, control), NEWTON


@jitable
def finish(
    convergence: ConvergenceState,
    X: CenteredRows,
    loss: Loss,
    problem: Problem,
    control: Control,
    stop: int,
    epochs: int,
    method: str,
) -> tuple[Result, str]:
    """Hand over, unless the solver has finished or was stopped. Returns the result and its method.

    Each of Newton's steps counts as an epoch.
    """
    if stop != RUNNING or len(running_targets(convergence)) == 0:
        return final_result(convergence, X, stop, epochs), method
    remaining = control.until(control.tol, control.max_iter - epochs)
    result = _by_newton(convergence, X, loss, problem, remaining)
    steps = epochs + result.iterations
    return new_result(
        result.x, result.stop, steps, result.residual, result.intercept, result.gap
    ), NEWTON
