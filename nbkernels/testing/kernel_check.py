"""Whether a kernel is one, and whether compiling it kept its values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import as_rows
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.operators.gram import gram, gram_diagonal

_MOST_ROWS = 100
_TOLERANCE = 1e-9  # Relative to the largest value.


@dataclass(frozen=True)
class KernelCheck:
    """What `check_kernel` found. Its three figures are relative to the kernel's largest value."""

    asymmetry: float
    least_eigenvalue: float
    compiled_error: float
    runs_on_tiles: bool
    obstacles: tuple[str, ...]
    """Why a part of the kernel takes the slower scalar path."""


def _default_points(seed: int) -> Doubles:
    """Points at three scales, since a function may be indefinite at only some, and a duplicate."""
    points = np.random.default_rng(whole(seed, "seed", 0)).random((60, 3))
    points *= np.repeat([0.3, 1.0, 4.0], 20)[:, None]
    return np.vstack([points, points[:1]])


def check_kernel(kernel: Kernel, X: Any = None, *, seed: int = 0) -> KernelCheck:
    """Check that a kernel is finite, symmetric, positive semi-definite and the same compiled.

    It uses up to 100 rows of X, or else seeded points with three positive coordinates, and raises
    an `AssertionError` that lists each failure. Passing is evidence, not proof.
    """
    name = type(as_kernel(kernel, "kernel")).__name__
    given = as_rows(_default_points(seed) if X is None else X, "X").matrix()[:_MOST_ROWS]
    points = np.array(given.toarray() if hasattr(given, "toarray") else given, np.float64)
    if len(points) == 0:
        raise ValueError("X has no rows")
    values = np.array([[kernel.value(x.copy(), y.copy()) for y in points] for x in points], float)
    if not np.isfinite(values).all():
        i, j = np.argwhere(~np.isfinite(values))[0]
        raise AssertionError(f"{name} is not finite on {points[i]} and {points[j]}")

    scale = np.abs(values).max() or 1.0
    errors = (
        gram(kernel, points, points.copy()) - values,
        gram_diagonal(kernel, points) - values.diagonal(),
    )
    obstacles = tuple(dict.fromkeys(kernel._formula.obstacles))
    check = KernelCheck(
        asymmetry=float(np.abs(values - values.T).max() / scale),
        least_eigenvalue=float(np.linalg.eigvalsh((values + values.T) / 2)[0] / scale),
        compiled_error=float(np.abs(np.vstack(errors)).max() / scale),
        runs_on_tiles=not obstacles,
        obstacles=obstacles,
    )
    failures = [
        f"{name} {problem} ({figure:.2g} of its largest value)"
        for problem, figure, passed in (
            ("is not symmetric", check.asymmetry, check.asymmetry <= _TOLERANCE),
            (
                "is not positive semi-definite",
                check.least_eigenvalue,
                check.least_eigenvalue >= -_TOLERANCE,
            ),
            (
                "differs compiled from in Python",
                check.compiled_error,
                check.compiled_error <= _TOLERANCE,
            ),
        )
        if not passed
    ]
    if failures:
        raise AssertionError("; ".join(failures))
    return check
