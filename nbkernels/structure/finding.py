"""The structures that a Gram matrix has, and the operator of the best.

Cost: a few sorts of the rows. A kernel of no known form is turned down before they are read.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.memory import budget_bytes, require_budget
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.linalg.interface import Operator
from nbkernels.operators._blocks import Blocks, column_blocks, program_for
from nbkernels.operators.matvec import multiply_rows
from nbkernels.structure._found import Found, Gram, MissingError
from nbkernels.structure._grids import find_kronecker, find_toeplitz
from nbkernels.structure._neighbours import find_banded, find_gauss, find_sparse
from nbkernels.structure._sums import find_diagonal, find_low_rank

_SOLVABLE = [find_diagonal, find_banded, find_sparse, find_toeplitz, find_kronecker]
FINDERS: dict[str, Callable[[Gram], Found]] = {
    "diagonal": find_diagonal,
    "banded": find_banded,
    "sparse": find_sparse,
    "low rank": lambda K: find_low_rank(K, _SOLVABLE),
    "toeplitz": find_toeplitz,
    "kronecker": find_kronecker,
    "gauss": find_gauss,
}
_CHECKED_ROWS = 48


def structures(K: Gram) -> list[Found]:
    """All that the matrix has, whether or not they fit in memory."""
    found = []
    for find in FINDERS.values():
        with contextlib.suppress(MissingError):
            found.append(find(K))
    return found


def fastest(K: Gram, cost: Callable[[Found], float]) -> Found | None:
    """The structure of the least cost, among those that fit in memory."""
    return min(
        (found for found in structures(K) if found.bytes <= K.budget), key=cost, default=None
    )


def required(K: Gram, name: str, argument: str) -> Found:
    """The named structure, or an error that says what is missing."""
    try:
        found = FINDERS[name](K)
    except MissingError as reason:
        raise InputError(f'{argument}="{name}" does not apply: {reason}') from None
    require_budget(found.bytes, K.budget, f'{argument}="{name}"')
    return found


def checked_product(
    K: Gram, found: Found, A: Operator, coef: Doubles
) -> tuple[Doubles, Doubles, Doubles]:
    """A times each row of `coef`; its typical error; and the norm of what the suspects add to that.

    Rounded coordinates are not quite on a grid, and large coefficients can make that matter.
    """
    X, product = K.X, A.op_multiply(coef, True, K.parallel)
    program = program_for(K.kernel, X, np.float64)
    every = column_blocks(program, X, "X", False)

    def error(columns: Blocks, vectors: Doubles, rows: Rows, fast: Doubles) -> Doubles:
        return np.hypot.reduce(multiply_rows(columns, rows, vectors, False) - fast, 1, initial=0)

    sample = np.random.default_rng(0).choice(X.count, min(_CHECKED_ROWS, X.count), replace=False)
    typical = error(every, coef, X.take(sample), product[:, sample]) / np.sqrt(len(sample))
    if not found.suspects:
        return product, typical, np.zeros(len(coef))
    odd, alone = np.array(found.suspects), np.zeros(coef.shape)
    alone[:, odd] = theirs = coef[:, odd].copy()
    as_points = error(every, coef, X.take(odd), product[:, odd])
    few = column_blocks(program, X.take(odd), "X", False)
    as_centres = error(few, theirs, X, A.op_multiply(alone, True, K.parallel))
    return product, typical, np.hypot(as_points, as_centres)


def structured_operator(
    kernel: Kernel,
    X: Any,
    structure: str = "auto",
    *,
    memory_budget: float | None = None,
    parallel: bool = True,
) -> Operator:
    """The Gram matrix of X as a structured operator, in the order of X's rows. Python only.

    `structure` is "diagonal", "banded", "sparse", "low rank", "toeplitz", "kronecker" or "gauss";
    by default, the fastest to solve. If the matrix lacks it, the error says what is missing.
    "toeplitz" moves each point onto its grid, by at most 1e-6 of a step or its own rounding.
    """
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    K = Gram(as_kernel(kernel, "kernel"), rows, False, budget_bytes(memory_budget), parallel)
    if isinstance(structure, str) and structure in FINDERS:
        return required(K, structure, "structure").build()
    if not isinstance(structure, str) or structure != "auto":
        raise InputError(
            f"structure must be auto or one of {', '.join(FINDERS)}; not {structure!r}"
        )
    if found := fastest(K, lambda found: found.solve):
        return found.build()
    if too_large := structures(K):
        require_budget(min(found.bytes for found in too_large), K.budget, "The smallest structure")
    reasons = []
    for name, find in FINDERS.items():
        try:
            find(K)
        except MissingError as reason:
            reasons.append(f"\n  {name}: {reason}")
    raise InputError(
        f"X and kernel have no known structure; gram_operator takes any.{''.join(reasons)}"
    )
