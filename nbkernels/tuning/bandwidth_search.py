"""A search over one parameter of a kernel, for the least leave-one-out error at the best lam.

A grid of logarithms finds the valley, and Brent's method its floor.

Cost: about 15 calls of `leave_one_out` on a sample of the rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError, warn
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.remote import paired
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels._inputs.targets import as_targets, sample_weights
from nbkernels.kernels.bandwidth import median_distance, median_gamma
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.rbf import RBF
from nbkernels.solvers._task import as_task
from nbkernels.tuning.leave_one_out import LeaveOneOut, leave_one_out

_GRID = 8
_REACH = 1e-3, 1e2  # Of the median rule's gamma.
_PRECISION = 0.05  # Of the logarithm.


@dataclass(frozen=True, eq=False)
class BandwidthSearch:
    """The best `kernel`, which is `family(value)`, and its `lam`.

    `values` are all that were tried, in rising order. `errors` are theirs, each at its best lam;
    for several targets, their geometric mean.
    """

    kernel: Kernel
    value: float
    lam: float
    values: Doubles = field(repr=False)
    errors: Doubles = field(repr=False)


def _log_bounds(X: Rows, family: Any, bounds: Any, seed: int) -> tuple[float, float]:
    if bounds is None:
        if family is not RBF and family is not Laplacian:
            raise InputError("bounds are needed, unless family is RBF or Laplacian")
        middle = (
            median_gamma(X, seed=seed)
            if family is RBF
            else 1 / median_distance(X, norm=1, seed=seed)
        )
        bounds = [middle * reach for reach in _REACH]
    if np.shape(bounds) != (2,) or positive(bounds[0], "bounds") >= positive(bounds[1], "bounds"):
        raise InputError(f"bounds must be a low and a higher value, not {bounds!r}")
    return math.log(bounds[0]), math.log(bounds[1])


def _log_error(path: LeaveOneOut) -> float:
    return float(np.log(path.errors[np.argmax(path.lams == path.lam)] + 1e-300).mean())


def search_bandwidth(
    X: Any,
    y: Any,
    family: Callable[[float], Kernel] = RBF,
    *,
    bounds: tuple[float, float] | None = None,
    lams: Any = None,
    classify: bool = False,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    max_rows: int = 2000,
    seed: int = 0,
    parallel: bool = True,
) -> BandwidthSearch:
    """Choose a kernel's bandwidth, and lam with it. It warns if the best lies at a bound.

    Args:
        family: Makes a kernel from a positive number: `RBF`, `Laplacian`, or a function of yours.
        bounds: The range of that number. For those two, by default, from 1e-3 to 100 times the
            median rule's gamma.
        classify: Whether y holds labels. The errors are then those of ridge on -1 and +1.
        max_rows: Above this, a seeded sample stands for X.

    The other arguments are those of `leave_one_out`.
    """
    X, y, sample_weight = paired(X, y, sample_weight)
    from scipy.optimize import minimize_scalar

    if not callable(family):
        raise TypeError(f"family must make a kernel from a number, as RBF does, not be {family!r}")
    rows, generator = as_rows(X, "X"), np.random.default_rng(whole(seed, "seed", 0))
    weights = sample_weights(sample_weight, rows.count)
    targets = (
        as_task(y, rows.count, "hinge", weights, None).targets()
        if classify
        else as_targets(y, rows.count)
    )
    chosen = np.sort(
        generator.permutation(np.flatnonzero(weights))[: whole(max_rows, "max_rows", 2)]
    )
    sample = as_rows(rows.matrix()[chosen], "X")
    options = {
        "fit_intercept": fit_intercept,
        "sample_weight": weights[chosen],
        "parallel": parallel,
    }
    paths: dict[float, LeaveOneOut] = {}

    def log_error(log_value: float) -> float:
        kernel = as_kernel(family(math.exp(log_value)), "family's result")
        paths[log_value] = leave_one_out(sample, targets[chosen], kernel, lams, **options)
        return _log_error(paths[log_value])

    grid = np.linspace(*_log_bounds(sample, family, bounds, seed), _GRID).tolist()
    lowest = int(np.argmin([log_error(point) for point in grid]))
    valley = grid[max(lowest - 1, 0)], grid[min(lowest + 1, _GRID - 1)]
    minimize_scalar(log_error, bounds=valley, method="bounded", options={"xatol": _PRECISION})

    tried = sorted(paths)
    errors = np.exp([_log_error(paths[point]) for point in tried])
    best = tried[errors.argmin()]
    if best in (grid[0], grid[-1]):
        message = (
            f"The least error is at the bound {math.exp(best):.3g}: wider bounds may do better."
        )
        warn(message)
    value = math.exp(best)
    return BandwidthSearch(family(value), value, paths[best].lam, np.exp(tried), errors)
