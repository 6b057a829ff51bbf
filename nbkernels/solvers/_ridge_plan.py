"""Which way to solve a ridge problem: the method, the precision, and what to keep in memory."""

from typing import NamedTuple

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.routines import Program
from nbkernels._compile.options import jitable, shared
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.memory import require_budget
from nbkernels._inputs.rows import Rows
from nbkernels.operators.operator import GramOperator

ALWAYS_DIRECT = 3000  # Up to here Cholesky takes about a tenth of a second.
_TINY_LAM = 1e-9  # Of the trace. Below it, CG may need thousands of iterations.
_SINGLE_LAM = 1e-7  # Of the trace. Below it, a float32 preconditioner is too coarse.


class Options(NamedTuple):
    """The caller's settings, checked."""

    lam: float
    fit_intercept: bool
    tol: float
    max_iter: int
    method: int  # One of the codes below.
    store: int  # 1, 0, or -1 to let the plan choose.
    budget: float
    parallel: bool


AUTO, CHOLESKY, CG = range(3)


@shared
def method_code(method: str) -> int:
    """The code of a method's name."""
    if method == "auto":
        return AUTO
    if method == "cholesky":
        return CHOLESKY
    if method == "cg":
        return CG
    template = 'method must be "auto", "cholesky" or "cg", not {!r}'
    raise InputError(template, method)


@jitable
def is_direct(n: int, targets: int, trace: float, options: Options) -> bool:
    """Whether to use Cholesky: it wins on few rows, on many targets, and where lam is tiny."""
    if not trace < 1e300:
        raise InputError("The weighted kernel matrix overflows: scale down X or sample_weight.")
    size = 8.0 * n * n
    if options.method == CHOLESKY:
        require_budget(size, options.budget, 'method="cholesky"')
        return True
    suits = n <= ALWAYS_DIRECT or n <= 200 * targets or options.lam < _TINY_LAM * trace
    return options.method == AUTO and options.store < 0 and suits and size <= options.budget


@jitable
def allows_single(trace: float, options: Options) -> bool:
    """Whether lam is large enough, and the matrix's scale ordinary enough, for float32."""
    return options.lam >= _SINGLE_LAM * trace and 1e-15 < trace < 1e15 and options.lam < 1e15


@jitable
def allowed_noise(trace: float, scales: Doubles, options: Options) -> float:
    """The typical error of an entry that leaves a product's error well below lam."""
    # The norm of a matrix of random errors is about twice that of one of its rows.
    gain = 2 * scales.max() ** 2 * np.sqrt(len(scales))
    return 0.05 * options.lam / gain if allows_single(trace, options) else 0.0


@jitable
def with_single(
    operator: GramOperator, program: Program, X: Rows, noise: float, parallel: bool
) -> GramOperator:
    """The operator with a float32 product, if a few rows show that it has less noise than this."""
    mixed = operator.with_single(program, X, parallel)
    return mixed if mixed.noise(parallel) < noise else operator


@jitable
def most_rank(n: int, targets: int, itemsize: int, spent: float, options: Options) -> int:
    """The largest preconditioner that the budget has room for, beside `spent` bytes."""
    vectors = 8.0 * n * (10 * targets + 4)
    require_budget(spent + vectors, options.budget, "Conjugate gradients")
    room = options.budget - spent - vectors
    # The factor takes itemsize * n * k bytes, and its core (8 + itemsize) * k^2.
    linear, square = float(itemsize) * n, 8.0 + itemsize
    rank = (np.sqrt(linear**2 + 4 * square * room) - linear) / (2 * square)
    return int(min(rank, n, 30 * np.sqrt(n)))
