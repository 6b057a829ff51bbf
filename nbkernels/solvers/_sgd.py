"""What the kernel and the linear SGD share: how they average, and when they warn.

Both return a mean of their iterates in which number t weighs t^2, so that the poor early ones are
soon forgotten.
"""

from nbkernels._compile import jitable
from nbkernels._iteration import Report

SGD_TOLERANCE = 1e-3  # The default for the relative duality gap. SGD is slow to get much further.


@jitable(inline=True)
def sum_of_weights(count: float) -> float:
    """The total weight of so many iterates: the sum of t^2 for t from 1 to `count`."""
    return count * (count + 1.0) * (2.0 * count + 1.0) / 6.0


@jitable
def newest_share(count: int) -> float:
    """The share of the newest iterate in the weighted mean of so many."""
    return float(count) ** 2 / sum_of_weights(count)


def is_unexpected(report: Report, tol: float | None) -> bool:
    """Whether to warn if the fit has not converged. `tol` is the user's, or None.

    A user who asked only for some epochs expects them to run out.
    """
    return tol is not None or report.reason != "iteration limit"
