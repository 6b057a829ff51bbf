"""How a solver ended, and how Python watches it while it runs."""

import math
import sys
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from nbkernels._compile.faults import warn
from nbkernels._compile.options import compiled_as, jitable
from nbkernels._compile.records import Record
from nbkernels._inputs.parameters import positive

RUNNING, CONVERGED, ITERATION_LIMIT, TIME_LIMIT, CALLBACK, STALLED = range(6)
_REASONS = "running", "converged", "iteration limit", "time limit", "callback", "stalled"
_ADVICE = {
    "iteration limit": "Raise {} or {}, or scale the columns of X.",
    "time limit": "Raise time_limit.",
    "callback": "The callback asked to stop.",
    "stalled": "Rounding errors allow no more: raise {2}, or scale the columns of X.",
}
_BAR_DELAY = 2.0
# Set by a caller that warns in its own terms. `catch_warnings` would affect other threads too.
CALLER_WARNS = ContextVar("caller_warns", default=False)


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance."""


@dataclass(frozen=True)
class Report(Record):
    """How a solver ended.

    `reason` is "converged", "iteration limit", "time limit", "callback" or "stalled"; or,
    inside `prange`, the message of an error. `residual` is what the solver compares with its
    tolerance, freshly computed.
    """

    converged: bool
    reason: str
    iterations: int
    residual: float
    method: str


@jitable
def new_report(stop: int, iterations: int, residual: float, method: str) -> Report:
    """The report for one of this module's codes."""
    return Report(stop == CONVERGED, _REASONS[stop], int(iterations), float(residual), method)


@jitable
def failed_report(reason: str) -> Report:
    """The report of a solver that met an error inside `prange`, and has no result."""
    return Report(False, reason, 0, math.nan, "")


@jitable
def is_interrupted(stop: int) -> bool:
    """Whether the caller asked for this stop, through the monitor."""
    return stop in (TIME_LIMIT, CALLBACK)


def warn_unless_converged(
    report: Report, tol: float, effort: str = "max_iter", has_lam: bool = True
) -> None:
    """Warn the caller's caller. Compiled code cannot warn: it must read the report."""
    if not report.converged and not CALLER_WARNS.get():
        outcome = f"residual {report.residual:.2g}, for a tolerance of {tol:.2g}"
        advice = _ADVICE[report.reason].format(
            effort, *(("lam", "lam or tol") if has_lam else ("tol", "tol"))
        )
        message = f"The solver did not converge ({report.reason}): {outcome}. {advice}"
        warn(message, ConvergenceWarning)


compiled_as(warn_unless_converged)(lambda *_: lambda report, tol, effort="", has_lam=True: None)


@dataclass(frozen=True)
class Progress:
    """What a callback receives.

    `stage` is "iterating"; or one in which `residual` is NaN: "factoring", where `step` counts
    rows, "pairs", where it counts the pairs of classes solved, "epochs" or "permuting".
    """

    stage: str
    step: int
    residual: float
    seconds: float


class Monitor:
    """A progress bar, a callback and a time limit, for a solver that runs in Python."""

    def __init__(
        self,
        progress: bool | None,
        callback: Callable[[Progress], object] | None,
        time_limit: float | None,
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, not {callback!r}")
        self._callback, self._started = callback, time.monotonic()
        self._limit = math.inf if time_limit is None else positive(time_limit, "time_limit")
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._delay = 0.0 if progress else _BAR_DELAY if progress is None and watched else math.inf
        self._bar: Any = None
        self._stop = RUNNING

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def observe(self, stage: str, step: int, residual: float, done: float) -> int:
        """Note a step, and give the code of a reason to stop, or `RUNNING`."""
        seconds = time.monotonic() - self._started
        if seconds >= self._delay:
            self._draw(stage, step, residual, done)
        if (
            not self._stop
            and self._callback
            and self._callback(Progress(stage, step, residual, seconds))
        ):
            self._stop = CALLBACK
        return self.poll()

    def poll(self) -> int:
        """The code of a reason to stop, or `RUNNING`, between the steps that `observe` notes."""
        if not self._stop and time.monotonic() - self._started > self._limit:
            self._stop = TIME_LIMIT
        return self._stop

    def _draw(self, stage: str, step: int, residual: float, done: float) -> None:
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                total=1.0, leave=False, bar_format="{percentage:3.0f}%|{bar:20}| {desc}"
            )
        detail = "" if math.isnan(residual) else f", residual {residual:.1e}"
        self._bar.n = min(max(done, 0.0), 1.0)
        self._bar.set_description_str(f"{stage}: step {step}{detail}")


@jitable
def share_done(residual: float, tol: float) -> float:
    """How far a residual has come from 1 towards `tol`, on a logarithmic scale."""
    return math.log(min(max(residual, 1e-300), 1.0)) / math.log(min(max(tol, 1e-16), 0.5))


@jitable
def observe(monitor: Monitor | None, stage: str, step: int, residual: float, done: float) -> int:
    """`Monitor.observe`, where compiled code has None for a monitor."""
    if monitor is None:
        return RUNNING
    return monitor.observe(stage, step, residual, done)


@jitable
def stop_requested(monitor: Monitor | None) -> int:
    """`Monitor.poll`, likewise."""
    if monitor is None:
        return RUNNING
    return monitor.poll()
