"""The planner's count of the operations and the bytes that each solver needs.

An operation is one float32 vector operation on one lane, as in `Operator.op_cost`. The counts of
iterations are those that standardised data and a moderate lam have needed.
"""

import math
from typing import NamedTuple

from nbkernels._compile import processor
from nbkernels._compile.formula.routines import entry_costs
from nbkernels._compile.threads import pool_size
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.stored import COST_PER_BYTE
from nbkernels.losses.base import Loss
from nbkernels.losses.squared import Squared
from nbkernels.solvers._dual import is_piecewise_linear
from nbkernels.solvers._ridge_plan import ALWAYS_DIRECT
from nbkernels.solvers._sketched import sketch_height

FRUGAL_BYTES_A_ROW = 3072.0  # What `fit_sdca` is given when nothing is to be stored.
_WRITE = 12.0  # Of one byte of new memory.
_DENSE = 1.4  # Of a float32 multiplication in a factorisation.
CALL = 1e8  # Of any fit, for its checks and its calls from Python.
_CORE = 9.0  # Of the cube of a preconditioner's rank: its rounds of pivots, and its inverse.
_MONOMIAL = 70.0
_STEP = 60.0  # Of a linear solver, for each feature. It waits on memory, on one thread.
_FULL_EPOCHS = 25.0
_SUPPORT = 0.3  # The share of rows that are support vectors.


class Sizes(NamedTuple):
    """`entry` is the cost of one float32 kernel value."""

    n: int
    entry: float
    loss: Loss
    budget: float


def rate() -> float:
    """Operations a second, roughly."""
    return 0.85e9 * processor.SHAPE.vector_bytes * pool_size()


def entry_cost(kernel: Kernel, d: int, nonzeros: float | None) -> float:
    """Of one float32 kernel value."""
    fixed, per_coordinate = entry_costs(kernel._formula)
    return fixed + per_coordinate * (d if nonzeros is None else 2 * nonzeros)


def target_bytes(n: int, count: int, dual: bool) -> float:
    """For each further target or class: its vectors over the rows, and over the features."""
    return 120.0 * n if dual else 40.0 * n + 320.0 * count


def is_direct(n: int) -> bool:
    """Whether exact ridge takes Cholesky's way."""
    return n <= ALWAYS_DIRECT


def _ridge_with_kernel(n: float, entry: float, stored: bool) -> tuple[float, float]:
    if stored and n <= ALWAYS_DIRECT:
        return _DENSE * n**3 / 3 + n * n * (4 * entry + 8 * _WRITE), 8 * n * n
    rank, iterations = min(n, 600 + 8 * math.sqrt(n)), 4 * n**0.15
    factoring = (_DENSE * n + _CORE * rank) * rank**2 + n * rank * (entry + 4 * _WRITE)
    product = 4 * COST_PER_BYTE * n * n if stored else n * n * entry / 2
    storing = n * n * (entry / 2 + 4 * _WRITE) * stored
    iterating = iterations * (product + 8 * COST_PER_BYTE * n * rank) + 3 * n * n * entry
    total = factoring + storing + iterating
    return total, 4 * n * n * stored + 4 * n * rank + 200 * n


def general_ridge(n: int, entry: float) -> float:
    """The operations of `fit_ridge` on a matrix with no structure."""
    return CALL + min(_ridge_with_kernel(n, entry, stored)[0] for stored in (True, False))


def with_kernel(sizes: Sizes, count: int, stored: bool) -> tuple[float, float]:
    """For `fit_ridge` or `fit_sdca`. The second stores as much as the budget allows."""
    n, entry = float(sizes.n), sizes.entry
    if type(sizes.loss) is Squared:
        operations, memory = _ridge_with_kernel(n, entry, stored)
        return CALL + operations, memory
    least = FRUGAL_BYTES_A_ROW * n
    if is_piecewise_linear(sizes.loss):
        entries = _SUPPORT * n * n
        cached = entry + 4 * _WRITE + 12 * COST_PER_BYTE
        operations = entries * (cached if stored else 3 * entry) + 2e3 * n * entry
        return CALL + operations, least + 4 * entries * stored
    rank = min(n, max(1024, 4 * math.sqrt(n)) if stored else FRUGAL_BYTES_A_ROW / 12)
    products = (5 if stored else 12) * n * n * entry / 2
    modelling = n * rank * (_DENSE * rank + _FULL_EPOCHS * _STEP)
    return CALL + products + modelling, max(12 * n * rank, least)


def _tall_ridge(n: int, m: int, entry: float, stored: bool, whitened: bool) -> tuple[float, float]:
    height = float(sketch_height(n, m, 12.0 if stored else entry))
    passes = 4.0 if height == n else 6 + 20 / math.log2(height / m)
    dense = _DENSE * (height * m * m * (0.5 + 0.5 * whitened) * (2 if height == n else 1) + m**3)
    one_pass = 8 + (8 * COST_PER_BYTE if stored else entry) * 1.3
    storing = (2 * entry + 8 * _WRITE) * stored
    memory = 8.0 * n * m * stored + 8 * height * m + 32.0 * m * m + 50.0 * n
    return CALL + dense + float(n) * m * (storing + passes * one_pass), memory


def _linear_sdca(n: int, m: int, entry: float, stored: bool) -> tuple[float, float]:
    computing = entry + 8 * _WRITE if stored else _FULL_EPOCHS * 2 * entry
    operations = CALL + float(n) * (m + 40) * (computing + _FULL_EPOCHS * _STEP)
    return operations, 8.0 * n * m * stored + 100.0 * n


def with_exact_map(sizes: Sizes, count: int, stored: bool) -> tuple[float, float]:
    """For `fit_feature_ridge` or `fit_linear_sdca`."""
    if type(sizes.loss) is Squared:
        return _tall_ridge(sizes.n, count, _MONOMIAL, stored, False)
    return _linear_sdca(sizes.n, count, _MONOMIAL, stored)


def with_centers(sizes: Sizes, count: int, stored: bool) -> tuple[float, float]:
    """For `fit_nystrom_ridge`, or `fit_linear_sdca` on Nystrom features."""
    if type(sizes.loss) is Squared:
        return _tall_ridge(sizes.n, count, sizes.entry, stored, True)
    operations, memory = _linear_sdca(sizes.n, count, 2 * sizes.entry + _DENSE * count, stored)
    return operations, memory + 24.0 * count**2
