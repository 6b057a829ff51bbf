"""How a solver ended: the `Result` that solvers hand to each other, and the user's `Report`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbkernels._compile import CALLER_WARNS, Record, jitable, overload, warn
from nbkernels._inputs import Doubles

# Why a solver stopped. Compiled code works with these codes, and `Report` has their names.
RUNNING, CONVERGED, ITERATION_LIMIT, TIME_LIMIT, CALLBACK, STALLED = range(6)
_REASONS = "running", "converged", "iteration limit", "time limit", "callback", "stalled"
_ADVICE = {
    "iteration limit": "Raise {effort} or {easier}, or scale the columns of X.",
    "time limit": "Raise time_limit.",
    "callback": "The callback asked to stop.",
    "stalled": "Rounding errors allow no more: raise {looser}, or scale the columns of X.",
}


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance."""


class Result(NamedTuple):
    """What an iterative solver returns. `new_result` fills in the fields that do not apply."""

    x: Doubles  # The solution or the coefficients, with a row for each target.
    stop: int  # One of the codes above.
    iterations: int
    residual: float  # What the solver compared with its tolerance.
    intercept: Doubles  # One for each target.
    gap: float  # The duality gap over lam, summed over the targets.
    curvature: float  # The least p'Ap / p'p that CG met. If negative, A is not definite.


@jitable
def new_result(
    x: Doubles,
    stop: int,
    iterations: int,
    residual: float,
    intercept: Doubles | None = None,
    gap: float = math.nan,
    curvature: float = math.inf,
) -> Result:
    """Make a `Result`. By default it has no intercept, duality gap or curvature."""
    return Result(
        x=x,
        stop=int(stop),
        iterations=int(iterations),
        residual=float(residual),
        intercept=np.zeros(len(x)) if intercept is None else intercept,
        gap=float(gap),
        curvature=float(curvature),
    )


NO_RESULT = new_result(np.empty((0, 0)), RUNNING, 0, math.nan)  # An example of the Numba type.


@dataclass(frozen=True)
class Report(Record):
    """How a solver ended.

    Attributes:
        converged: Whether the solver reached its tolerance.
        reason: "converged", "iteration limit", "time limit", "callback" or "stalled". For a call
            that failed inside `prange`, it is the message of the error.
        iterations: How many the solver took.
        residual: What the solver compares with its tolerance, computed afresh from the answer.
        method: The algorithm that ran, such as "cholesky" or "cg".
    """

    converged: bool
    reason: str
    iterations: int
    residual: float
    method: str


@jitable
def new_report(stop: int, iterations: int, residual: float, method: str) -> Report:
    """Make the report of a solver that ended with the code `stop`."""
    return Report(stop == CONVERGED, _REASONS[stop], int(iterations), float(residual), method)


@jitable
def failed_report(reason: str) -> Report:
    """Make the report of a solver that met an error inside `prange`, and has no result."""
    return Report(False, reason, 0, math.nan, "")


@jitable
def is_interrupted(stop: int) -> bool:
    """Whether the user asked for this stop, by a time limit or a callback."""
    return stop in (TIME_LIMIT, CALLBACK)


def warn_unless_converged(
    report: Report, tol: float, effort: str = "max_iter", has_lam: bool = True
) -> None:
    """Warn, with advice, if the solver stopped short. In compiled code this does nothing.

    `effort` names the argument that allows more work, and `has_lam` says whether there is a
    penalty that the user could raise.
    """
    if report.converged or CALLER_WARNS.get():
        return
    advice = _ADVICE[report.reason].format(
        effort=effort,
        easier="lam" if has_lam else "tol",
        looser="lam or tol" if has_lam else "tol",
    )
    outcome = f"residual {report.residual:.2g}, for a tolerance of {tol:.2g}"
    warn(f"The solver did not converge ({report.reason}): {outcome}. {advice}", ConvergenceWarning)


overload(warn_unless_converged)(lambda *_, **__: lambda report, tol, effort="", has_lam=True: None)
