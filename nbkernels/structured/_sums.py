"""Finders for a kernel that is white noise, and for a sum with terms of low rank."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nbkernels import structured
from nbkernels._inputs import Doubles, as_rows
from nbkernels.features.exact import exact_size, fit_exact_features
from nbkernels.kernels.base import Constant, Kernel
from nbkernels.kernels.columns import terms, unwrapped
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.refinement import Structured
from nbkernels.pairwise.gram import gram_diagonal
from nbkernels.structured._forms import reach
from nbkernels.structured._found import ImplicitGram, MissingError, Structure

# Diagonal

# Its costs, for each row. Most of both is the sorting that finds equal rows.
_DIAGONAL_PRODUCT_COST = 3e4
_DIAGONAL_SOLVE_COST = 4e4
_DIAGONAL_ROW_BYTES = 200.0


def find_diagonal(K: ImplicitGram) -> Structure:
    """Look for a kernel that is 0 between any two points that it can tell apart."""
    n = K.X.count
    columns = K.columns_read_by(K.kernel)
    if not columns or reach(K.kernel, K.columns)[columns].any():
        raise MissingError("the kernel is not known to be 0 between unequal rows, as Identity is")
    equal_rows = K.group_by(columns)

    def build() -> Operator:
        values = gram_diagonal(K.kernel, K.points[equal_rows.representatives])
        return structured.in_cells(structured.Diagonal(values), equal_rows.labels)

    return Structure(
        name="diagonal",
        product=_DIAGONAL_PRODUCT_COST * n,
        solve=_DIAGONAL_SOLVE_COST * n,
        bytes=_DIAGONAL_ROW_BYTES * n,
        build=build,
    )


# Low rank

_MOST_RANK = 10**9  # A polynomial's features can be too many for their cost to fit in a float.

# Its costs. An entry is one of the n x rank features, and the core is Woodbury's small matrix.
_ZERO_BASE_ROW_COST = 1e4  # In a fit whose kernel has no other terms.
_ZERO_BASE_ROW_BYTES = 100.0
_PRODUCT_ENTRY_COST = 1500  # To compute an entry and multiply by it.
_SOLVE_ENTRY_COST = 3000  # To compute it, and for its copies and passes in a fit.
_CORE_COST = 3.0  # For each of n rank^2 to form the core, and of rank^3 to solve it.
_CORE_ENTRY_BYTES = 32.0
_DIRECT_ENTRY_BYTES = 32  # If the base is diagonal.
_ITERATIVE_ENTRY_BYTES = 150  # Otherwise the base's solver keeps several vectors for each feature.
_BASE_RIGHT_HAND_SIDES = 2  # Those that the base's cost covers. Each feature is another.


def _sum_of(kernels: Sequence[Kernel]) -> Kernel | None:
    return functools.reduce(operator.add, kernels) if kernels else None


def terms_without_features(kernel: Kernel, width: int) -> Kernel | None:
    """Return the sum of the kernel's terms that have no exact features, or None if all have."""
    return _sum_of([term for term in terms(kernel) if exact_size(term, width) is None])


def _term_rank(K: ImplicitGram, term: Kernel) -> int | None:
    """Return the number of a term's exact features, or None if it has none."""
    inner, _, _ = unwrapped(term, K.columns)
    return 1 if type(inner) is Constant else exact_size(term, K.X.width)


def _term_features(K: ImplicitGram, term: Kernel) -> Doubles:
    """Return a term's exact features, with a column for each row of X."""
    inner, _, scale = unwrapped(term, K.columns)
    if type(inner) is Constant:
        return np.full((1, K.X.count), np.sqrt(scale * inner.level))
    rows = as_rows(K.X.matrix().astype(np.float64, copy=False), "X")
    return fit_exact_features(rows, term).transform(rows, parallel=K.parallel).T


def _find_base(
    K: ImplicitGram, rest: Kernel | None, finders: Sequence[Callable[[ImplicitGram], Structure]]
) -> Structure:
    """Find the structure of the remaining terms that is fastest to solve. No terms make zero."""
    n = K.X.count
    if rest is None:
        return Structure(
            name="diagonal",
            product=0.0,
            solve=_ZERO_BASE_ROW_COST * n,
            bytes=_ZERO_BASE_ROW_BYTES * n,
            build=lambda: structured.Diagonal(np.zeros(n)),
        )
    rest_gram = replace(K, kernel=rest)
    bases = []
    for find in finders:
        with contextlib.suppress(MissingError):
            bases.append(find(rest_gram))
    if not bases:
        raise MissingError(
            "the kernel's terms without exact features have no structure of their own"
        )
    return min(bases, key=lambda found: found.solve)


def find_low_rank(
    K: ImplicitGram, finders: Sequence[Callable[[ImplicitGram], Structure]]
) -> Structure:
    """Look for terms with exact features, where one of the finders knows the sum of any others.

    The finders must be those whose operators have a solver of their own.
    """
    n = K.X.count
    low_rank_terms = []
    other_terms = []
    for term in terms(K.kernel):
        term_rank = _term_rank(K, term)
        if term_rank is None:
            other_terms.append(term)
        elif term_rank > 0:
            low_rank_terms.append((term, term_rank))
    rank = sum(term_rank for _, term_rank in low_rank_terms)
    if not 0 < rank < _MOST_RANK:
        raise MissingError("no term of the kernel has a few exact features, as Linear has")
    base = _find_base(K, _sum_of(other_terms), finders)

    def build() -> Operator:
        factor = np.empty((rank, n))
        top = 0
        for term, term_rank in low_rank_terms:
            factor[top : top + term_rank] = _term_features(K, term)
            top += term_rank
        inner = base.build()
        assert isinstance(inner, Structured)
        return structured.PlusLowRank(n, inner, factor, bool(K.parallel))

    if base.name == "diagonal":
        name = "low rank"
        base_cost = base.solve
        entry_bytes = _DIRECT_ENTRY_BYTES
    else:
        name = f"{base.name} + low rank"
        base_cost = base.solve * (1 + rank / _BASE_RIGHT_HAND_SIDES)
        entry_bytes = _ITERATIVE_ENTRY_BYTES
    n_entries = float(n) * rank
    entry_cost = _SOLVE_ENTRY_COST + _CORE_COST * rank
    return Structure(
        name=name,
        product=base.product + _PRODUCT_ENTRY_COST * n_entries,
        solve=base_cost + n_entries * entry_cost + _CORE_COST * rank**3,
        bytes=base.bytes + n_entries * entry_bytes + _CORE_ENTRY_BYTES * rank**2,
        build=build,
        suspects=base.suspects,
        rounding=base.rounding,
    )
