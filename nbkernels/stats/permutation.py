"""What the permutation tests share: their result, their default kernel and low-rank features.

A test computes its statistic on the data, and again after each of many random permutations which,
under the null hypothesis, leave the data's distribution unchanged. The p-value is the share of all
those statistics, the observed one included, that are at least the observed one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import kernels, pairwise
from nbkernels._compile import InputError, Record, jitable, warn
from nbkernels._inputs import (
    Doubles,
    Rows,
    as_rows,
    check_integer,
    first_not_finite,
    is_sparse,
)
from nbkernels.linalg.centering import center_rows
from nbkernels.linalg.operator import GramOperator
from nbkernels.linalg.rpcholesky import pivoted_cholesky

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel

ROUNDING = 1e-14  # The error of a statistic, as a share of the size of its terms before centring.
# If counting ties to within rounding adds more than this to the p-value, most permutations tie.
_MOST_TIES = 0.75


@dataclass(frozen=True, eq=False)
class PermutationTest(Record):
    """The outcome of `mmd_test` or `hsic_test`.

    Attributes:
        statistic: The test's statistic on the data as they were given.
        p_value: (1 + the number of entries of `null` that are at least `statistic`) / (1 + the
            number of permutations). An entry that ties to within rounding error counts.
        null: The statistic after each random permutation.
    """

    statistic: float
    p_value: float
    null: Doubles = field(repr=False)


@jitable
def compare_with_null(statistics: Doubles, rounding: float) -> PermutationTest:
    """Make a test's outcome from the observed statistic, followed by the permuted ones.

    One that falls short of the observed statistic by at most `rounding` is a tie, and counts.
    """
    if first_not_finite(statistics) >= 0:
        raise InputError("kernel: the statistic is not finite. Scale the columns of X and Y.")
    observed = float(statistics[0])
    n_reached = (statistics >= observed - rounding).sum()
    return PermutationTest(observed, float(n_reached / len(statistics)), statistics[1:])


@jitable
def centered_features(K: GramOperator, rank: int, seed: int, parallel: bool) -> Doubles:
    """Return F, of n rows and at most `rank` columns, such that F F' approximates the centred K.

    The pivots are drawn without regard to the order of the rows. So a permutation test on F has the
    right rate of false positives, however poor the approximation.
    """
    most = check_integer(rank, "rank", 1)
    factor = pivoted_cholesky(K, most, seed=seed, parallel=parallel).factor
    return center_rows(factor.copy()).T.copy()


def as_sample(X: Any, name: str) -> Rows:
    """Return a sample as checked rows. A vector is taken to be one column."""
    is_vector = not is_sparse(X) and not isinstance(X, Record) and np.ndim(X) == 1
    return as_rows(np.asanyarray(X)[:, None] if is_vector else X, name)


def kernel_or_default(kernel: Any, name: str, X: Rows, seed: int) -> Kernel:
    """Return the checked kernel; or, for None, RBF with its bandwidth from the median rule on X."""
    if kernel is None:
        return kernels.RBF(kernels.median_gamma(X, seed=seed))
    return kernels.as_kernel(kernel, name)


def warn_if_powerless(result: PermutationTest, *samples: Rows) -> None:
    """Warn if the p-value is large only because the statistics tie to within rounding error."""
    without_rounding = np.mean(result.null >= result.statistic)
    if result.p_value <= without_rounding + _MOST_TIES:
        return
    # In a sample of one or two distinct rows, the ties may be real.
    if min(map(pairwise.distinct_rows, samples)) > 2:
        message = "Rounding outweighs the statistic, so the test has no power"
        warn(f"{message}: centre and scale the data.", RuntimeWarning)
