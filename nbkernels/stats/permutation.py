"""What the permutation tests share: their result, their default kernel and low-rank features."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError, warn
from nbkernels._compile.options import jitable
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, first_not_finite
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import Rows, as_rows, is_sparse
from nbkernels.kernels.bandwidth import median_gamma
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.rbf import RBF
from nbkernels.linalg.centering import center_rows
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.rpcholesky import pivoted_cholesky
from nbkernels.operators.metric import distinct_rows


@dataclass(frozen=True, eq=False)
class PermutationTest(Record):
    """`p_value` is (1 + the entries of `null` that reach `statistic`) / (1 + their number).

    `null` has the statistic after each random permutation.
    """

    statistic: float
    p_value: float
    null: Doubles = field(repr=False)


@jitable
def verdict(statistics: Doubles, rounding: float) -> PermutationTest:
    """From the observed statistic, and then the permuted ones. A tie to within rounding counts."""
    if first_not_finite(statistics) >= 0:
        raise InputError("kernel: the statistic is not finite. Scale the columns of X and Y.")
    reached = (statistics >= statistics[0] - rounding).sum()
    return PermutationTest(float(statistics[0]), float(reached / len(statistics)), statistics[1:])


@jitable
def centered_features(K: Operator, rank: int, seed: int, parallel: bool) -> Doubles:
    """F with H K H ~ F F'. Its pivots ignore the rows' order, so a test on it keeps its level."""
    factor = pivoted_cholesky(K, whole(rank, "rank", 1), seed=seed, parallel=parallel).factor
    return center_rows(factor.copy()).T.copy()


def as_sample(X: Any, name: str) -> Rows:
    """Rows, where a vector is one column."""
    one_column = not is_sparse(X) and not isinstance(X, Record) and np.ndim(X) == 1
    return as_rows(np.asanyarray(X)[:, None] if one_column else X, name)


def kernel_for(kernel: Any, name: str, X: Rows, seed: int) -> Kernel:
    """The kernel; or, for None, RBF with the median rule."""
    return RBF(median_gamma(X, seed=seed)) if kernel is None else as_kernel(kernel, name)


def warn_if_blurred(result: PermutationTest, *samples: Rows) -> PermutationTest:
    """The result, with a warning if it is rounding that made the p-value large."""
    strict = np.mean(result.null >= result.statistic)
    if result.p_value > strict + 0.75 and min(map(distinct_rows, samples)) > 2:
        message = "Rounding outweighs the statistic, so the test has no power"
        warn(f"{message}: centre and scale the data.", RuntimeWarning)
    return result
