"""`Control`: when a solver stops, what it may use, and how Python watches it."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import Record, jitable
from nbkernels._inputs import Doubles, Integers, check_integer, check_positive
from nbkernels._iteration.report import CALLBACK, ITERATION_LIMIT, RUNNING, TIME_LIMIT

_BAR_DELAY = (
    2.0  # Seconds before an unrequested progress bar appears, so that short fits show none.
)


@dataclass(frozen=True)
class Progress:
    """What a callback receives after each step of a fit.

    Attributes:
        stage: "iterating", "learning", "factoring", "pairs" (of classes), "experts", "epochs" or
            "permuting".
        step: The iterations, factored rows, solved pairs, experts, epochs or permutations so far.
        residual: What the solver compares with its tolerance. It is NaN after the first two stages.
        seconds: The time since the fit began.
    """

    stage: str
    step: int
    residual: float
    seconds: float


class Monitor:
    """A progress bar, a callback and a time limit, for a solver whose outer loop runs in Python."""

    def __init__(
        self,
        progress: bool | None,
        callback: Callable[[Progress], object] | None = None,
        time_limit: float | None = None,
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, not {callback!r}")
        self._callback = callback
        self._started = time.monotonic()
        self._limit = math.inf if time_limit is None else check_positive(time_limit, "time_limit")
        self._bar_delay = _bar_delay(progress)
        self._bar: Any = None
        self._stop = RUNNING

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def observe(self, stage: str, step: int, residual: float, done: float) -> int:
        """Show a step, and return the code of a reason to stop, or `RUNNING`."""
        seconds = time.monotonic() - self._started
        if seconds >= self._bar_delay:
            self._draw(stage, step, residual, done)
        progress = Progress(stage, step, residual, seconds)
        if self._stop == RUNNING and self._callback is not None and self._callback(progress):
            self._stop = CALLBACK
        return self.poll()

    def poll(self) -> int:
        """Return the code of a reason to stop, or `RUNNING`, without showing a step."""
        if self._stop == RUNNING and time.monotonic() - self._started > self._limit:
            self._stop = TIME_LIMIT
        return self._stop

    def seconds_left(self) -> float:
        """Return the time until the limit, which may be infinite or negative."""
        return self._limit - (time.monotonic() - self._started)

    @contextlib.contextmanager
    def for_share(self, share: float) -> Iterator[None]:
        """Stop a first stage at this share of the time limit, and then let the rest go on."""
        whole = self._limit
        self._limit *= share
        try:
            yield
        finally:
            self._limit = whole
            self._stop = RUNNING if self._stop == TIME_LIMIT else self._stop

    def _draw(self, stage: str, step: int, residual: float, done: float) -> None:
        if self._bar is None:
            from tqdm import tqdm  # Here, since most programs never draw a bar.

            layout = "{percentage:3.0f}%|{bar:20}| {desc}"
            self._bar = tqdm(total=1.0, leave=False, bar_format=layout)
        detail = "" if math.isnan(residual) else f", residual {residual:.1e}"
        self._bar.n = min(max(done, 0.0), 1.0)
        self._bar.set_description_str(f"{stage}: step {step}{detail}")


def _bar_delay(progress: bool | None) -> float:
    """The seconds after which to draw a bar. By default, only a terminal or a notebook gets one."""
    if progress is not None:
        return 0.0 if progress else math.inf
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    return _BAR_DELAY if is_terminal or "ipykernel" in sys.modules else math.inf


@dataclass(frozen=True, eq=False)
class Control(Record):
    """The settings that every solver takes. `new_control` makes one, from checked values.

    Methods that return a code return `RUNNING`, or the reason to stop.
    """

    tol: float
    max_iter: int
    seed: int
    budget: float  # Bytes for the solver's own matrices.
    parallel: bool
    monitor: Monitor | None  # Always None in compiled code.

    def until(self, tol: float, max_iter: int) -> "Control":
        """The same, with another stopping rule, for an inner solver."""
        return Control(tol, max_iter, self.seed, self.budget, self.parallel, self.monitor)

    def within(self, budget: float) -> "Control":
        """The same, with another memory budget."""
        return Control(self.tol, self.max_iter, self.seed, budget, self.parallel, self.monitor)

    def unwatched(self) -> "Control":
        """The same, for an inner solver that shows no progress and is never interrupted."""
        return Control(self.tol, self.max_iter, self.seed, self.budget, self.parallel, None)

    def show_iteration(self, iterations: int, residual: float, stage: str = "iterating") -> int:
        """Show an iteration's residual. Returns a code, which ignores `tol` and `max_iter`."""
        return _show_iteration(self.monitor, stage, iterations, residual, self.tol)

    def after_iteration(self, iterations: int, residual: float) -> int:
        """`show_iteration`, which also stops at `max_iter`."""
        stop = self.show_iteration(iterations, residual)
        if stop == RUNNING and iterations >= self.max_iter:
            return ITERATION_LIMIT
        return stop

    def show_stage(self, stage: str, step: int, done: float) -> int:
        """Show a step that has no residual, with the share of its stage `done`. Returns a code."""
        return _show_stage(self.monitor, stage, step, done)

    def poll(self) -> int:
        """Return a code, between two steps that are shown."""
        return _poll(self.monitor)


@jitable
def new_control(
    *,
    tol: float = 0.0,
    max_iter: int = 0,
    seed: int = 0,
    budget: float = math.inf,
    parallel: bool = True,
    monitor: Monitor | None = None,
) -> Control:
    """Make a `Control`. Its Numba type is the same whatever kinds of numbers it is given."""
    return Control(float(tol), int(max_iter), int(seed), float(budget), bool(parallel), monitor)


# Numba drops a branch on `is None` only for an argument, and not for a field. Hence these three.


@jitable
def _show_iteration(
    monitor: Monitor | None, stage: str, iterations: int, residual: float, tol: float
) -> int:
    if monitor is None:
        return RUNNING
    # The bar shows how far the residual has come from 1 towards tol, on a logarithmic scale.
    done = math.log(min(max(residual, 1e-300), 1.0)) / math.log(min(max(tol, 1e-16), 0.5))
    return monitor.observe(stage, iterations, residual, done)


@jitable
def _show_stage(monitor: Monitor | None, stage: str, step: int, done: float) -> int:
    if monitor is None:
        return RUNNING
    return monitor.observe(stage, step, math.nan, done)


@jitable
def _poll(monitor: Monitor | None) -> int:
    if monitor is None:
        return RUNNING
    return monitor.poll()


class StallCounter(NamedTuple):
    """For each of several problems, how many checks in a row have failed to improve on the best."""

    best: Doubles
    failures: Integers
    gain: float  # A measure improves on the best if it is below this share of it.


@jitable
def new_stall_counter(size: int, gain: float) -> StallCounter:
    """Make a counter for so many problems."""
    return StallCounter(np.full(size, math.inf), np.zeros(size, np.int64), gain)


@jitable
def count_stalls(counter: StallCounter, problem: int, measure: float, has_gained: bool) -> int:
    """Record a check of one problem, and return its count.

    `has_gained` says that the solver has seen progress of another kind, which also resets it.
    """
    if has_gained or measure < counter.gain * counter.best[problem]:
        counter.failures[problem] = 0
    else:
        counter.failures[problem] += 1
    counter.best[problem] = min(counter.best[problem], measure)
    return int(counter.failures[problem])


@jitable
def checked_control(
    tol: float, max_iter: int, seed: int, parallel: bool, monitor: Monitor | None
) -> Control:
    """Make a `Control` from a user's arguments, for a solver that needs a tolerance above zero."""
    return new_control(
        tol=check_positive(tol, "tol"),
        max_iter=check_integer(max_iter, "max_iter", 1),
        seed=check_integer(seed, "seed", 0),
        parallel=parallel,
        monitor=monitor,
    )
