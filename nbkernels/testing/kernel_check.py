"""Whether a kernel is symmetric and positive semi-definite, and keeps its values when compiled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._inputs import Doubles, as_rows, check_integer, is_sparse
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.pairwise.gram import gram, gram_diagonal

_MAX_ROWS = 100  # The reference values take one Python call for each pair of rows.
_TOLERANCE = 1e-9  # Relative to the largest value: well above float64 rounding in a long formula.
# A function may be indefinite at some scales only, so the default points span several.
_SCALES = (0.3, 1.0, 4.0)
_POINTS_PER_SCALE = 20


@dataclass(frozen=True)
class KernelCheck:
    """What `check_kernel` found. Its three figures are relative to the kernel's largest value.

    Attributes:
        asymmetry: The largest |k(x, y) - k(y, x)|.
        least_eigenvalue: The smallest eigenvalue of the Gram matrix.
        compiled_error: The largest difference between a compiled value and that from Python.
        runs_on_tiles: Whether the whole formula is vectorised over blocks of pairs. If not, some
            part is called for one pair at a time, which is much slower.
        obstacles: For each such part, what kept it from being vectorised.
    """

    asymmetry: float
    least_eigenvalue: float
    compiled_error: float
    runs_on_tiles: bool
    obstacles: tuple[str, ...]


def _default_points(seed: int) -> Doubles:
    """Return random points with three positive coordinates. The last repeats the first."""
    rng = np.random.default_rng(check_integer(seed, "seed", least=0))
    scales = np.repeat(_SCALES, _POINTS_PER_SCALE)
    points = rng.random((len(scales), 3)) * scales[:, None]
    return np.vstack([points, points[:1]])


def _first_rows(X: Any) -> Doubles:
    """Return the rows of X on which to test, as a dense float64 copy."""
    matrix = as_rows(X, "X").matrix()[:_MAX_ROWS]
    if matrix.shape[0] == 0:
        raise ValueError("X has no rows")
    if is_sparse(matrix):
        matrix = matrix.toarray()
    return np.array(matrix, np.float64)


def _failures(check: KernelCheck) -> list[tuple[str, float]]:
    """Return each problem that was found, with its figure. A figure of NaN is a problem too."""
    failures = []
    if not check.asymmetry <= _TOLERANCE:
        failures.append(("is not symmetric", check.asymmetry))
    if not check.least_eigenvalue >= -_TOLERANCE:
        failures.append(("is not positive semi-definite", check.least_eigenvalue))
    if not check.compiled_error <= _TOLERANCE:
        failures.append(("differs compiled from in Python", check.compiled_error))
    return failures


def check_kernel(kernel: Kernel, X: Any = None, *, seed: int = 0) -> KernelCheck:
    """Check that a kernel is finite, symmetric, positive semi-definite and the same compiled.

    Passing is evidence, not proof.

    Args:
        kernel: The kernel to check.
        X: The points on which to check it, of which the first 100 rows are used. By default they
            are random points with three positive coordinates.
        seed: Seeds the default points.

    Returns:
        The measured errors, and whether the formula is vectorised.

    Raises:
        AssertionError: If any check fails. The message lists each failure.
    """
    name = type(as_kernel(kernel, "kernel")).__name__
    points = _first_rows(_default_points(seed) if X is None else X)
    # Each call gets copies, in case the kernel writes to its points.
    values = np.array([[kernel.value(x.copy(), y.copy()) for y in points] for x in points], float)
    if not np.isfinite(values).all():
        i, j = np.argwhere(~np.isfinite(values))[0]
        raise AssertionError(f"{name} is not finite on {points[i]} and {points[j]}")

    scale = np.abs(values).max()
    if scale == 0:
        scale = 1.0
    # With a copy as its second matrix, `gram` computes both triangles and does not mirror one.
    matrix_errors = gram(kernel, points, points.copy()) - values
    diagonal_errors = gram_diagonal(kernel, points) - values.diagonal()
    compiled_errors = np.vstack([matrix_errors, diagonal_errors])
    obstacles = tuple(dict.fromkeys(kernel._formula.obstacles))  # In order, without repeats.
    check = KernelCheck(
        asymmetry=float(np.abs(values - values.T).max() / scale),
        least_eigenvalue=float(np.linalg.eigvalsh((values + values.T) / 2)[0] / scale),
        compiled_error=float(np.abs(compiled_errors).max() / scale),
        runs_on_tiles=not obstacles,
        obstacles=obstacles,
    )
    messages = [
        f"{name} {problem} ({figure:.2g} of its largest value)"
        for problem, figure in _failures(check)
    ]
    if messages:
        raise AssertionError("; ".join(messages))
    return check
