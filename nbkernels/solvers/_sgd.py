"""What the kernel and the linear SGD share: how they average, and when they warn."""

from nbkernels._compile.options import inlined, jitable
from nbkernels.linalg.report import Report

SGD_TOLERANCE = 1e-3


@jitable
@inlined
def mass(count: float) -> float:
    """The total weight of so many iterates, when number t weighs t^2."""
    return count * (count + 1.0) * (2.0 * count + 1.0) / 6.0


@jitable
def newest_share(count: int) -> float:
    """The share of the newest iterate in that mean."""
    return float(count) ** 2 / mass(count)


def is_unexpected(report: Report, tol: float | None) -> bool:
    """Whether to warn of a gap. A user who only asked for some epochs expects one."""
    return tol is not None or report.reason != "iteration limit"
