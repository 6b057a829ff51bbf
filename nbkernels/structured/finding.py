"""Find the structures that a Gram matrix has, from its kernel's form and its rows. Python only.

Each finder looks for one structure, and estimates what it would cost. No kernel value is computed
until the chosen one is built.

Cost: a few sorts of the rows. A kernel of no known form is turned down before they are read.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles, Rows, as_rows, budget_bytes, require_budget
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.linalg.operator import Operator
from nbkernels.pairwise.matvec import multiply_rows
from nbkernels.pairwise.tiled import compile_kernel, tile_columns
from nbkernels.structured._found import ImplicitGram, MissingError, Structure
from nbkernels.structured._grids import find_kronecker, find_toeplitz
from nbkernels.structured._near import find_banded, find_gauss, find_sparse
from nbkernels.structured._sums import find_diagonal, find_low_rank

# These find operators with a solver of their own, to which low-rank terms can be added.
_BASE_FINDERS = (find_diagonal, find_banded, find_sparse, find_toeplitz, find_kronecker)
STRUCTURE_FINDERS: dict[str, Callable[[ImplicitGram], Structure]] = {
    "diagonal": find_diagonal,
    "banded": find_banded,
    "sparse": find_sparse,
    "low rank": functools.partial(find_low_rank, finders=_BASE_FINDERS),
    "toeplitz": find_toeplitz,
    "kronecker": find_kronecker,
    "gauss": find_gauss,
}
_CHECKED_ROWS = 48  # Enough for the size of a typical error. Each costs n kernel values.


def _search(K: ImplicitGram) -> tuple[list[Structure], list[str]]:
    """Run every finder. Returns the structures found, and a line on why each other one is not."""
    found = []
    reasons = []
    for name, find in STRUCTURE_FINDERS.items():
        try:
            found.append(find(K))
        except MissingError as reason:
            reasons.append(f"{name}: {reason}")
    return found, reasons


def find_structures(K: ImplicitGram) -> list[Structure]:
    """Return every structure that the matrix has, whether or not it fits in memory."""
    return _search(K)[0]


def cheapest_structure(K: ImplicitGram, cost: Callable[[Structure], float]) -> Structure | None:
    """Return the structure of the least cost among those within the budget, or None."""
    affordable = [found for found in find_structures(K) if found.bytes <= K.budget]
    return min(affordable, key=cost, default=None)


def require_structure(K: ImplicitGram, name: str, argument: str) -> Structure:
    """Return the named structure, or raise an error that says what is missing.

    `argument` is the one by which the user asked for it.
    """
    try:
        found = STRUCTURE_FINDERS[name](K)
    except MissingError as reason:
        raise InputError(f'{argument}="{name}" does not apply: {reason}') from None
    require_budget(found.bytes, K.budget, f'{argument}="{name}"')
    return found


def _error_norms(K: ImplicitGram, X: Rows, Y: Rows, vectors: Doubles, product: Doubles) -> Doubles:
    """For each row of `vectors`, return the distance of `product` from K(X, Y) times that row."""
    parallel = False  # X or Y has few rows.
    tiles = tile_columns(compile_kernel(K.kernel, K.X, np.float64), Y, "X", parallel)
    errors = multiply_rows(tiles, X, vectors, parallel) - product
    return np.hypot.reduce(errors, axis=1, initial=0)  # Safe from overflow.


def product_with_errors(
    K: ImplicitGram, found: Structure, A: Operator, coef: Doubles
) -> tuple[Doubles, Doubles, Doubles]:
    """Multiply by A, the operator that `found` built, and check that against the kernel itself.

    Rounded coordinates are not quite on a grid, and large coefficients can make that matter.

    Returns:
        A times each row of `coef`; and two errors for each such row. The first is the root mean
        square error of an entry, on a random sample. The second is the norm of the errors that the
        suspects cause, which a sample would miss.
    """
    X = K.X
    product = A.multiply(coef, exact=True)
    sample = np.random.default_rng(0).choice(X.count, min(_CHECKED_ROWS, X.count), replace=False)
    sample_errors = _error_norms(K, X.take(sample), X, coef, product[:, sample])
    typical_errors = sample_errors / np.sqrt(len(sample))
    if not found.suspects:
        return product, typical_errors, np.zeros(len(coef))

    # A suspect's row of the matrix is wrong, and so is its column.
    suspects = np.array(found.suspects)
    suspect_rows = X.take(suspects)
    row_errors = _error_norms(K, suspect_rows, X, coef, product[:, suspects])
    suspect_coef = coef[:, suspects].copy()
    padded = np.zeros(coef.shape)
    padded[:, suspects] = suspect_coef
    column_errors = _error_norms(K, X, suspect_rows, suspect_coef, A.multiply(padded, exact=True))
    return product, typical_errors, np.hypot(row_errors, column_errors)


def _fastest_to_solve(K: ImplicitGram) -> Structure:
    """Return the structure that is fastest to solve, or raise an error that says why none is."""
    best = cheapest_structure(K, lambda found: found.solve)
    if best is not None:
        return best
    too_large, reasons = _search(K)
    if too_large:
        require_budget(min(found.bytes for found in too_large), K.budget, "The smallest structure")
    headline = "X and kernel have no known structure; gram_operator takes any."
    raise InputError("\n  ".join([headline, *reasons]))


def structured_operator(
    kernel: Kernel,
    X: Any,
    structure: str = "auto",
    *,
    memory_budget: float | None = None,
    parallel: bool = True,
) -> Operator:
    """Make the Gram matrix of X into a structured operator, in the order of X's rows. Python only.

    If the matrix lacks the structure, the `ValueError` says what is missing.

    Args:
        kernel: The kernel.
        X: The points as rows, dense or sparse. They may be in any order, and may repeat.
        structure: "diagonal", "banded", "sparse", "low rank", "toeplitz", "kronecker" or "gauss";
            or "auto", for the one that is fastest to solve. "toeplitz" moves each point onto its
            grid, by at most 1e-6 of a step or by the rounding error of its float type.
        memory_budget: The most bytes that the operator and a solve with it may take. By default,
            half of what this process may have, or what is free if that is less.
        parallel: Whether to use Numba's threads while the operator is made.

    Returns:
        An `Operator`, for `solve_cg`, or for `fit_ridge` with `Precomputed()` as the kernel.
    """
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    checked_kernel = as_kernel(kernel, "kernel")
    budget = budget_bytes(memory_budget)
    if not isinstance(structure, str) or structure not in ("auto", *STRUCTURE_FINDERS):
        known = ", ".join(STRUCTURE_FINDERS)
        raise InputError(f"structure must be auto or one of {known}; not {structure!r}")

    K = ImplicitGram(checked_kernel, rows, weighted=False, budget=budget, parallel=parallel)
    found = (
        _fastest_to_solve(K)
        if structure == "auto"
        else require_structure(K, structure, "structure")
    )
    return found.build()
