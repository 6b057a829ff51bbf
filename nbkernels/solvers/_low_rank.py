"""A low-rank model of the Gram matrix, with which first-order solvers tame its top eigenvalues."""

import math
from typing import Any

from nbkernels._compile.faults import IndefiniteError
from nbkernels._compile.options import shared
from nbkernels.linalg import rpcholesky
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.report import Monitor, observe
from nbkernels.linalg.wrappers import KERNEL_MATRIX


@shared
def leading_part(
    K: Operator,
    most: int,
    negligible: float,
    seed: int,
    dtype: Any,
    monitor: Monitor | None,
    parallel: bool,
) -> tuple[rpcholesky.Factorization, int]:
    """F with K ~ F' F, and its rank: `most`, or less if the eigenvalues left are negligible."""
    work, rank = rpcholesky.begin(K, most, seed, dtype), 0
    while True:
        grown, won = rpcholesky.extend(K, work, rank, parallel)
        added, rank = grown - rank, grown
        if won <= negligible * added or observe(monitor, "factoring", rank, math.nan, rank / most):
            break
    if work.rows.itemsize == 8 and rpcholesky.is_indefinite(work):
        raise IndefiniteError(KERNEL_MATRIX)
    return work, rank
